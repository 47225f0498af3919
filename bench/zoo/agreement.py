"""How far Kiln's outputs are from ONNX Runtime's."""

import math
from pathlib import Path
from typing import Any

import numpy as np

FRAME = 2048


def spectra(audio: Any) -> Any:
    """A vocoder sums phases over a whole utterance, so rounding shifts its waves."""
    samples = audio.ravel()
    frames = samples[: samples.size // FRAME * FRAME].reshape(-1, FRAME)
    return np.abs(np.fft.rfft(frames * np.hanning(FRAME)))


def error_of(ours: Any, theirs: Any, compared: str) -> float:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return math.inf
    if compared == "spectra":
        ours, theirs = spectra(ours), spectra(theirs)
    ours, theirs = ours.astype(float), theirs.astype(float)
    error = float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1))
    return error if math.isfinite(error) else math.inf


def worst_error(ours: Path, theirs: Path, compared: str) -> float:
    """Over the outputs that the two sides wrote into these folders, relative to each one's norm."""
    files = theirs.iterdir()
    return max(error_of(np.load(ours / file.name), np.load(file), compared) for file in files)
