"""A small model with its inputs."""

from dataclasses import dataclass, field

import numpy as np
import onnx


def parse(text, opset=20):
    other = "com.microsoft" if "com.microsoft." in text else "own"
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "{other}": 1]>{text}'
    )


@dataclass
class Case:
    text: str
    inputs: dict  # each an array, or a shape to draw f32 numbers for
    weights: dict = field(default_factory=dict)  # initialisers, likewise
    opset: int = 20
    nodes: str = ""  # the operators that are left after loading, if that matters
    waits: bool = False  # a value from the device decides a shape or a branch
    is_large: bool = False  # it has many kernels, so it is skipped where they compile
    outputs: list = field(default_factory=list)  # if ONNX Runtime cannot give them
    about: dict = field(default_factory=dict)  # further fields of the ModelProto

    def build(self, random):
        def array(given):
            is_shape = isinstance(given, tuple)
            return random.standard_normal(given).astype(np.float32) if is_shape else np.array(given)

        model = parse(self.text, self.opset)
        model.MergeFrom(onnx.ModelProto(**self.about))
        for name, given in self.weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array(given), name))
        return model, {name: array(given) for name, given in self.inputs.items()}
