#!/usr/bin/env python3
"""Writes fixtures/ with PyTorch and the safetensors package."""

import struct
import zlib
from pathlib import Path

import torch
from safetensors.torch import save_file, save_model
from torch import nn

FIXTURES = Path(__file__).parent / "fixtures"
TYPES = {
    "bool": torch.bool,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "u8": torch.uint8,
    "u16": torch.uint16,
    "u32": torch.uint32,
    "u64": torch.uint64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}


def every_type():
    """Each tensor is named after its type and holds 0 to 5, less 2 if the type has a sign."""
    counts = torch.arange(6).reshape(2, 3)
    tensors = {name: (counts - 2 * kind.is_signed).to(kind) for name, kind in TYPES.items()}
    tensors["scalar"] = torch.tensor(2**62 + 1)
    tensors["empty"] = torch.zeros(0, 4)
    save_file(tensors, FIXTURES / "types.safetensors", {"author": 'Zoë "Z"\n', "format": "pt"})


def network():
    """A model, and in another file an input with its output."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 3, (2, 3)), nn.ReLU(), nn.Flatten(), nn.Linear(18, 4))
    x = torch.randn(2, 2, 4, 4)
    save_file(model.state_dict(), FIXTURES / "network.safetensors")
    save_file({"x": x, "y": model(x).detach()}, FIXTURES / "network_run.safetensors")


def quantized():
    """Version 1 of the layout, packed as docs/topics/weights.md says."""
    counts = torch.arange(128).reshape(2, 64)
    fields = (counts % 15 - 8) & 15
    pairs = (fields[:, 0::2] | fields[:, 1::2] << 4).to(torch.uint8)
    tensors = {
        "eight.weight.int8_v1": (2 * counts - 128).to(torch.int8).view(torch.int32),
        "eight.weight.scales": torch.tensor([[1.0, 2], [3, 4]]),
        "four.weight.int4_v1": pairs.view(torch.int32),
        "four.weight.scales": torch.tensor([[1.0, 2], [3, 4]]),
    }
    save_file(tensors, FIXTURES / "quantized_v1.safetensors")


def tied():
    """save_model keeps only one name of a tied parameter."""
    model = nn.ModuleDict({"second": nn.Linear(2, 2, False), "first": nn.Linear(2, 2, False)})
    model["first"].weight = model["second"].weight = nn.Parameter(torch.tensor([[1.0, 2], [3, 4]]))
    save_model(model, FIXTURES / "tied.safetensors")


def checksummed():
    """The checksum as docs/topics/weights.md defines it."""
    values = torch.tensor([[1.5, -2, 3]])
    crc = zlib.crc32(b"w\0F32\0" + struct.pack("<2q", 1, 3) + values.numpy().tobytes())
    checksum = (crc + zlib.crc32(b"epoch\x007\0")) % 2**32
    metadata = {"epoch": "7", "kiln.checksum": f"crc32:{checksum:08x}"}
    save_file({"w": values}, FIXTURES / "checksummed.safetensors", metadata)


def one_tensor():
    """With one tensor and one metadata entry there is only one way to write the file."""
    values = torch.tensor([[1.5, -2, 3]])
    save_file({"w": values}, FIXTURES / "one_tensor.safetensors", {"epoch": "7"})


if __name__ == "__main__":
    for write in (every_type, network, quantized, tied, checksummed, one_tensor):
        write()
