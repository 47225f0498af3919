"""Writes fixtures/models/NAME.onnx, with its inputs and ONNX Runtime's outputs in NAME.safetensors,
for each case in the named modules of cases/; and the files of fixtures/refused.

A case is a function case_NAME that returns a Case, whose model is in ONNX's text syntax."""

import importlib
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import save_file

HERE = Path(__file__).parent


def run(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def write(name, case):
    model, inputs = case.build(np.random.default_rng(0))
    onnx.save(model, HERE / f"fixtures/models/{name}.onnx")
    outputs = {f"output.{i}": y for i, y in enumerate(case.outputs or run(model, inputs))}
    metadata = {"nodes": case.nodes} if case.nodes else {}
    metadata |= {"waits": "yes"} if case.waits else {}
    metadata |= {"large": "yes"} if case.is_large else {}
    tensors = {key: np.array(x, order="C") for key, x in (inputs | outputs).items()}
    save_file(tensors, HERE / f"fixtures/models/{name}.safetensors", metadata or None)


def main():
    (HERE / "fixtures/models").mkdir(parents=True, exist_ok=True)
    for family in sys.argv[1:] or [*(path.stem for path in HERE.glob("cases/*.py")), "refused"]:
        if family == "refused":
            importlib.import_module("refused").write_all(HERE / "fixtures/refused")
            continue
        module = importlib.import_module(f"cases.{family}")
        for name, function in vars(module).items():
            if name.startswith("case_"):
                write(name.removeprefix("case_"), function())


if __name__ == "__main__":
    main()
