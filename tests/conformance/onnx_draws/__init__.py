"""Random models of one ONNX operator. Each of DRAWERS makes a Case from a Draw."""

from . import images, microsoft, microsoft_quantized, sequences, tensors
from .case import DRAWERS, Case, Draw

__all__ = [
    "DRAWERS",
    "Case",
    "Draw",
    "images",
    "microsoft",
    "microsoft_quantized",
    "sequences",
    "tensors",
]
