"""Writes the first digits of four classes of the MNIST sample as PNG files, a folder a class."""

import gzip
import struct
import zlib
from pathlib import Path

HERE = Path(__file__).parent
CLASSES = {0: "zero", 1: "one", 2: "two", 3: "three"}
PER_CLASS = 40
SIDE = 28


def grey_png(pixels: bytes) -> bytes:
    rows = b"".join(b"\0" + pixels[y * SIDE : (y + 1) * SIDE] for y in range(SIDE))
    header = struct.pack(">2I5B", SIDE, SIDE, 8, 0, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows, 9), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def main() -> None:
    mnist = HERE.parent / "mnist"
    images = gzip.decompress((mnist / "train-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((mnist / "train-labels-idx1-ubyte.gz").read_bytes())[8:]
    for digit, name in CLASSES.items():
        (HERE / name).mkdir(exist_ok=True)
        for index in [i for i, label in enumerate(labels) if label == digit][:PER_CLASS]:
            pixels = images[index * SIDE * SIDE : (index + 1) * SIDE * SIDE]
            (HERE / name / f"{index:03}.png").write_bytes(grey_png(pixels))


if __name__ == "__main__":
    main()
