#!/usr/bin/env python3
"""resnet.py EXAMPLE [MODEL...]: checks the ResNet example's logits against timm, from a JPEG on."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

CAT = Path(__file__).resolve().parents[2] / "examples/data/imagenet/cat.jpg"
TOLERANCE = 1e-3


def difference(example, name, photo, folder):
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        expected = model(prepare(Image.open(photo).convert("RGB"))[None]).numpy()
    logits = folder / "logits.npy"
    command = [example, "--model", name, "--image", photo, "--logits", logits]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return np.abs(np.load(logits) - expected).max()


def main():
    example, *names = sys.argv[1:]
    agrees = True
    with tempfile.TemporaryDirectory() as scratch:
        upright = Path(scratch) / "upright.jpg"
        Image.open(CAT).resize((1203, 802)).transpose(Image.Transpose.ROTATE_90).save(upright)
        for name in names or ["timm/resnet18.a1_in1k"]:
            for photo in (CAT, upright):
                worst = difference(example, name, photo, Path(scratch))
                print(f"{name} on {photo.name}: the logits differ by at most {worst:.1e}")
                agrees &= bool(worst <= TOLERANCE)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
