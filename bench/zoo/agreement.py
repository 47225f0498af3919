"""How far Kiln's outputs are from ONNX Runtime's."""

import math
from pathlib import Path
from typing import Any

import numpy as np

FRAME = 2048
BANDS = 16


def band_levels(audio: Any) -> Any:
    """log10 of the typical energy in each of some bands of frequencies."""
    samples = audio.ravel()
    frames = samples[: samples.size // FRAME * FRAME].reshape(-1, FRAME)
    energy = np.abs(np.fft.rfft(frames * np.hanning(FRAME)))[:, 1:] ** 2
    return np.log10(energy.reshape(len(frames), BANDS, -1).sum(2)).mean(0)


def error_of(ours: Any, theirs: Any, compared: str) -> float:
    """Sounds are compared by their lengths and their bands' levels, where 1 is 10 dB."""
    if compared == "sounds":
        levels = np.abs(band_levels(ours) - band_levels(theirs)).mean()
        error = float(levels + abs(math.log(ours.size / theirs.size)))
    elif (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype):
        ours, theirs = ours.astype(float), theirs.astype(float)
        error = float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1))
    else:
        return math.inf
    return error if math.isfinite(error) else math.inf


def worst_error(ours: Path, theirs: Path, compared: str) -> float:
    """Over the outputs that the two sides wrote into these folders, relative to each one's norm."""
    files = theirs.iterdir()
    return max(error_of(np.load(ours / file.name), np.load(file), compared) for file in files)
