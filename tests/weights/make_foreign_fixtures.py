#!/usr/bin/env python3
"""Writes fixtures/foreign with PyTorch and NumPy, and fixtures/damaged by hand."""

import argparse
import collections
import io
import json
import os
import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np
import torch
from make_fixtures import FIXTURES, TYPES

FOREIGN = FIXTURES / "foreign"
DAMAGED = FIXTURES / "damaged"


def views():
    storage = torch.arange(6.0)
    cube = torch.arange(24, dtype=torch.int16).reshape(2, 3, 4)
    tagged = torch.tensor([8.0])
    tagged.note = "an attribute"
    model = collections.OrderedDict(
        strided=storage.as_strided((2, 3), (1, 2)),
        offset=storage[3:5],
        stepped=storage[1::2],
        expanded=storage[4].expand(2, 2),
        permuted=cube.permute(2, 0, 1)[1:3, :, ::2],
        parameter=torch.nn.Parameter(torch.tensor([7.0])),
        tagged=tagged,
        empty=storage[6:],
    )
    state = {0: {"moments": [storage[0], storage[5]]}}
    return {"model": model, "state": state, "epoch": -7, "loss": 0.25, "run": "a", "rates": [1]}


def rezip(source, target, method=zipfile.ZIP_STORED, change=lambda _, data: data):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            data = change(name.partition("/")[2], old.read(name))
            if data is not None:
                new.writestr(zipfile.ZipInfo(name), data, method)


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return file


def torch_files():
    legacy = {"_use_new_zipfile_serialization": False}
    torch.save(views(), FOREIGN / "views.pt")
    torch.save(views(), FOREIGN / "views_legacy.pt", **legacy)
    torch.save(views(), FOREIGN / "views_protocol_4.pt", pickle_protocol=4, **legacy)
    rezip(saved(views()), FOREIGN / "views_deflated.pt", zipfile.ZIP_DEFLATED)
    counts = torch.arange(6).reshape(2, 3)
    typed = {name: (counts - 2 * kind.is_signed).to(kind) for name, kind in TYPES.items()}
    torch.save(typed, FOREIGN / "types.pt")
    big = {"byteorder": b"big", "data/0": struct.pack(">2f", 1, 2)}
    rezip(saved(torch.zeros(2)), FOREIGN / "big_endian.pt", change=lambda n, d: big.get(n, d))
    torch.save({"w": torch.ones(1), "args": argparse.Namespace(a=1)}, FOREIGN / "namespace.pt")


def save_by_hand(tensors, path):
    """Takes (type, tensor) pairs, since the safetensors package lacks some types."""
    header, data = {}, b""
    for name, (kind, tensor) in tensors.items():
        content = tensor.contiguous().view(torch.uint8).numpy().tobytes()
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": kind, "shape": list(tensor.shape), "data_offsets": offsets}
        data += content
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def float8_files():
    kinds = {
        "F8_E4M3": torch.float8_e4m3fn,
        "F8_E5M2": torch.float8_e5m2,
        "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
        "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
        "F8_E8M0": torch.float8_e8m0fnu,
    }
    tensors = {}
    for name, kind in kinds.items():
        narrow = torch.arange(256).to(torch.uint8).view(kind).reshape(16, 16).T
        tensors |= {name: (name, narrow), f"{name}.wide": ("F32", narrow.float())}
    torch.save({name: pair[1] for name, pair in tensors.items()}, FOREIGN / "float8.pt")
    save_by_hand(tensors, FOREIGN / "float8.safetensors")


def strange_files():
    w = torch.tensor([1.0, 2.0])
    dense = {"complex": w.to(torch.complex64), "deep": torch.ones((1,) * 9), "w": w}
    kinds = {"complex": "C64", "deep": "F32", "w": "F32"}
    save_by_hand({k: (kinds[k], x) for k, x in dense.items()}, FOREIGN / "strange.safetensors")
    others = {
        "sparse": w.to_sparse(),
        "quantized": torch.quantize_per_tensor(w, 1.0, 0, torch.qint8),
        "meta": w.to("meta"),
    }
    torch.save(others | dense, FOREIGN / "strange.pt")
    torch.save(others | dense, FOREIGN / "strange_legacy.pt", _use_new_zipfile_serialization=False)
    arrays = {name: x.numpy() for name, x in dense.items()}
    np.savez(FOREIGN / "strange.npz", names=np.array(["a"]), **arrays)


def numpy_files():
    counts = np.arange(6).reshape(2, 3)
    arrays = {
        "plain": counts.astype("<f4"),
        "big": counts.astype(">i2"),
        "fortran": np.asfortranarray(counts.reshape(2, 1, 3).astype(">f8")),
        "scalar": np.float16(3),
    }
    np.savez(FOREIGN / "arrays.npz", **arrays)
    np.savez_compressed(FOREIGN / "arrays_deflated.npz", **arrays)
    np.save(FOREIGN / "fortran.npy", arrays["fortran"])


def with_pickle(name, data):
    rezip(saved(torch.zeros(2)), DAMAGED / name, zipfile.ZIP_DEFLATED, {"data.pkl": data}.get)


def with_view(name, offset, sizes, strides):
    class View:
        def __reduce__(self):
            function, arguments = torch.zeros(2).__reduce_ex__(2)
            return function, (arguments[0], offset, sizes, strides, *arguments[4:])

    rezip(saved({"w": View()}), DAMAGED / name)


def damaged_files():
    class Command:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    with_pickle("command.pt", pickle.dumps(Command(), 2))
    with_pickle("deep.pt", b"\x80\x02N" + b"\x85" * 100000 + b".")
    with_pickle("long.pt", b"\x80\x02" + b"N0" * (1 << 20) + b"N.")
    with_pickle("memo.pt", b"\x80\x02Nr\xff\xff\xff\x7f.")
    cycle, doubling = [], []
    cycle.append(cycle)
    for _ in range(30):
        doubling = [doubling, doubling]
    with_pickle("cycle.pt", pickle.dumps(cycle, 2))
    with_pickle("doubling.pt", pickle.dumps(doubling, 2))
    with_view("offset.pt", 1, (2,), (1,))
    with_view("stride.pt", 0, (5,), (1 << 62,))
    with_view("negative.pt", 1, (2,), (-1,))
    with_view("expanded.pt", 0, (1 << 40,), (0,))
    one = torch.ones(1)
    rezip(saved({"a.b": one, "a": {"b": one}}), DAMAGED / "twice.pt")
    rezip(saved(torch.nn.ReLU()), DAMAGED / "module.pt")
    rezip(saved(torch._neg_view(one)), DAMAGED / "negated.pt")
    rezip(saved(one.to(torch.complex64)), DAMAGED / "complex.pt")
    rezip(saved(one), DAMAGED / "storage.pt", change=lambda n, d: None if n == "data/0" else d)

    deflated = (FOREIGN / "arrays_deflated.npz").read_bytes()
    size = deflated.index(b"PK\x01\x02") + 24
    for name, claim in (("bomb.npz", 1 << 31), ("longer.npz", 140), ("shorter.npz", 1000)):
        (DAMAGED / name).write_bytes(
            deflated[:size] + struct.pack("<I", claim) + deflated[size + 4 :]
        )
    plain = (FOREIGN / "arrays.npz").read_bytes()
    (DAMAGED / "flipped.npz").write_bytes(plain.replace(struct.pack("<f", 5), bytes(4), 1))
    np.savez(DAMAGED / "objects.npz", **{"a\x1b[2J\n": np.array([None])})
    array = (FOREIGN / "fortran.npy").read_bytes()
    (DAMAGED / "claim.npy").write_bytes(array.replace(b"3), }" + b" " * 9, b"3000000000), }"))


if __name__ == "__main__":
    for folder in (FOREIGN, DAMAGED):
        Path.mkdir(folder, exist_ok=True)
    torch_files()
    float8_files()
    strange_files()
    numpy_files()
    damaged_files()
