"""Operators at opsets that ONNX Runtime does not run yet, with answers from their definitions."""

import numpy as np
from onnx_case import Case


def case_opset_29():
    text = """g (float[1, 2, 2, 2] x, float[2, 3] w) => (float[] relu, float[] depth, float[] gemm,
            float[] normal, float[] window, float[] expm1, float[] log1p) <int64 size = {4}> {
        relu = Relu(x)
        depth = SpaceToDepth<blocksize = 2, mode = "CRD">(x)
        gemm = Gemm<transA = 1>(x, w)
        normal = MeanVarianceNormalization<epsilon = 0.5>(x)
        window = HammingWindow(size)
        expm1 = Expm1(x)
        log1p = Log1p(relu)
    }"""
    x = np.float32([3, -1, 0.5, 2, -2, 1, 0, 4]).reshape(1, 2, 2, 2)
    w = np.arange(6, dtype=np.float32).reshape(2, 3)
    relu, axes = np.maximum(x, 0), (0, 2, 3)
    outputs = [
        relu,
        x.reshape(1, 8, 1, 1),
        x.swapaxes(-1, -2) @ w,
        (x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + 0.5),
        np.hamming(5)[:4],
        np.expm1(x),
        np.log1p(relu),
    ]
    return Case(text, {"x": x, "w": w}, opset=29, outputs=[np.float32(y) for y in outputs])
