"""Cuts the sample in this folder out of the four gzip files of the whole MNIST set."""

import argparse
import gzip
import math
import struct
from pathlib import Path

ITEMS = {
    "train-images-idx3-ubyte.gz": 10_000,
    "train-labels-idx1-ubyte.gz": 10_000,
    "t10k-images-idx3-ubyte.gz": 2_000,
    "t10k-labels-idx1-ubyte.gz": 2_000,
}


def evenly_spaced(idx: bytes, count: int) -> bytes:
    """An IDX file of `count` items spread over `idx`, whose easy and hard digits lie in runs."""
    rank = idx[3]
    length, *item_shape = struct.unpack_from(f">{rank}I", idx, 4)
    size = math.prod(item_shape)
    body = idx[4 + 4 * rank :]
    starts = (i * length // count * size for i in range(count))
    header = idx[:4] + struct.pack(f">{rank}I", count, *item_shape)
    return header + b"".join(body[start : start + size] for start in starts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the whole set")
    folder = parser.parse_args().folder
    for name, count in ITEMS.items():
        sample = evenly_spaced(gzip.decompress((folder / name).read_bytes()), count)
        Path(__file__).with_name(name).write_bytes(gzip.compress(sample, mtime=0))


if __name__ == "__main__":
    main()
