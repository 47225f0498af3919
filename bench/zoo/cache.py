"""Keeps the zoo in a folder: NAME/model.onnx, and input i of each set as NAME/inputs/SET/i.npy."""

import logging
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
from catalog import MODELS
from feeds import Feeder

UNSEEN_SHAPES = 3


def input_names(path: Path) -> list[str]:
    import onnx

    graph = onnx.load(path).graph
    stored = {tensor.name for tensor in graph.initializer}
    return [port.name for port in graph.input if port.name not in stored]


def write_inputs(feeder: Feeder, names: list[str], folder: Path) -> None:
    """A model of fixed sizes gets only the first set."""
    random, usual = np.random.default_rng(0), None
    for step in range(1 + UNSEEN_SHAPES):
        feed = feeder(random, step)
        shapes = [feed[name].shape for name in names]
        if shapes == usual:
            return
        usual = usual or shapes
        (folder / str(step)).mkdir(parents=True)
        for i, name in enumerate(names):
            np.save(folder / str(step) / f"{i}.npy", feed[name])


def prepare(name: str, cache: Path) -> Path:
    """The model's folder, which is made if need be. It gets its name only once it is whole."""
    model, folder, partial = MODELS[name], cache / name, cache / f"{name}.partial"
    if folder.exists():
        return folder
    if model.source:
        prepare(model.source, cache)
    print(f"Making {folder}", file=sys.stderr)
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    model.make(partial / "model.onnx")
    write_inputs(model.feeder, input_names(partial / "model.onnx"), partial / "inputs")
    return partial.rename(folder)
