"""Models in the QDQ format: what becomes integer arithmetic, and near misses that must not."""

import ml_dtypes
import numpy as np
from onnx_case import Case

SETTINGS = """<float s = {0.02}, uint8 z = {120}, float t = {0.11}, uint8 u = {7}, int8 v = {7}>"""
CHANNELS = 66  # more than fit the host


def weights(shape, channels, bias_step=0.02, zeros=0):
    random = np.random.default_rng(1)
    scales = random.uniform(0.002, 0.01, channels).astype(np.float32)
    return {
        "w": random.integers(-127, 128, shape, np.int8),
        "ws": scales,
        "wz": random.integers(-zeros, zeros + 1, channels, np.int8),
        "b": random.integers(-3000, 3000, channels, np.int32),
        "bs": scales * np.float32(bias_step),
    }


def product(x, y, operator, axis, tail="y = QuantizeLinear(p, t, u)"):
    return f"""g ({x} x) => ({y} y) {SETTINGS} {{
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        f = DequantizeLinear<axis = {axis}>(w, ws, wz)  c = DequantizeLinear<axis = 0>(b, bs)
        p = {operator}  {tail}
    }}"""


def convolution(nodes, **options):
    conv = "Conv<pads = [1, 0, 1, 1], strides = [1, 2]>(d, f, c)"
    text = product("float[1, 2, 4, 4]", "uint8[1, ?, 4, 2]", conv, 0)
    stored = weights((CHANNELS, 2, 3, 3), CHANNELS, **options)
    return Case(text, {"x": (1, 2, 4, 4)}, stored, nodes=nodes)


def case_qdq_conv():
    return convolution("QuantizeLinear integer Conv")


def case_qdq_conv_with_zero_points():
    return convolution("QuantizeLinear integer Conv", zeros=9)


def case_qdq_conv_with_other_bias_steps():
    nodes = "QuantizeLinear DequantizeLinear integer Conv QuantizeLinear"
    return convolution(nodes, bias_step=0.03)


def case_qdq_gemm():
    text = product("float[3, 9]", "uint8[3, 5]", "Gemm<transB = 1>(d, f, c)", 0)
    return Case(text, {"x": (3, 9)}, weights((5, 9), 5), nodes="QuantizeLinear integer Gemm")


def case_qdq_matmul():
    text = product("float[2, 3, 70]", "float[2, 3, ?]", "MatMul(d, f)", 1, "y = Relu(p)")
    stored = weights((70, CHANNELS), CHANNELS)
    return Case(text, {"x": (2, 3, 70)}, stored, nodes="QuantizeLinear integer MatMul Relu")


def case_qdq_matmul_by_a_transpose():
    text = product("float[2, 3, 9]", "uint8[2, 3, 5]", "MatMul(d, r)", 0)
    text = text.replace("p = ", "r = Transpose(f)  p = ")
    return Case(text, {"x": (2, 3, 9)}, weights((5, 9), 5), nodes="QuantizeLinear integer MatMul")


def case_qdq_weight_in_floating_point():
    text = product("float[3, 9]", "uint8[3, 5]", "Gemm<transB = 1>(d, f, c)", 0)
    text = text.replace("f = ", "w = QuantizeLinear<axis = 0>(trained, ws, wz)  f = ")
    stored = weights((5, 9), 5)
    stored["trained"] = stored.pop("w") * np.float32(0.004)
    return Case(text, {"x": (3, 9)}, stored, nodes="QuantizeLinear QuantizeLinear integer Gemm")


def case_qdq_matmul_scaled_along_its_sums():
    text = product("float[3, 9]", "float[3, 9]", "MatMul(d, f)", 0, "y = Relu(p)")
    nodes = "QuantizeLinear Mul DequantizeLinear MatMul Relu"
    return Case(text, {"x": (3, 9)}, weights((9, 9), 9), nodes=nodes)


def case_qdq_activation():
    """The convolution's result is dequantized for one operator, and the activation's for two."""
    tail = """a = QuantizeLinear(p, t, u)  e = DequantizeLinear(a, t, u)  h = HardSwish(e)
        i = QuantizeLinear(h, s, z)  j = DequantizeLinear(i, s, z)  y = Mul(j, j)"""
    text = product("float[1, 2, 4, 4]", "float[1, 5, 2, 2]", "Conv(d, f, c)", 0, tail)
    nodes = "QuantizeLinear integer Conv Mul HardSwish QuantizeLinear DequantizeLinear Mul"
    return Case(text, {"x": (1, 2, 4, 4)}, weights((5, 2, 3, 3), 5), nodes=nodes)


def case_qdq_with_another_zero_point():
    text = f"""g (float[9] x) => (float[9] y) {SETTINGS} {{
        a = QuantizeLinear(x, t, u)  b = DequantizeLinear(a, t, z)  y = Neg(b)
    }}"""
    return Case(text, {"x": (9,)}, nodes="QuantizeLinear DequantizeLinear Neg")


def round_trip(y, settings, nodes):
    text = f"""g (float[1, 2, 4, 4] x) => ({y}[1, 8] y) {SETTINGS} {{
        a = QuantizeLinear(x, t, u)  b = DequantizeLinear(a, t, u)
        c = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(b)
        d = QuantizeLinear(c, t, u)  e = DequantizeLinear(d, t, u)
        f = QuantizeLinear(e, t, u)  g = DequantizeLinear(f, t, u)
        h = Flatten(g)  y = QuantizeLinear(h, {settings})
    }}"""
    return Case(text, {"x": (1, 2, 4, 4)}, nodes=f"QuantizeLinear MaxPool Identity {nodes}")


def case_qdq_round_trips():
    return round_trip("uint8", "t, u", "Flatten")


def case_qdq_to_another_scale():
    return round_trip("uint8", "s, u", "DequantizeLinear Flatten QuantizeLinear")


def case_qdq_to_another_type():
    return round_trip("int8", "t, v", "DequantizeLinear Flatten QuantizeLinear")


def blocked(dtype, has_zeros, use="MatMul(x, f)", nodes="blocked MatMul"):
    """The count of columns is odd, so that rows do not begin at whole bytes."""
    text = f"""g (float[2, 64] x) => (float[?, ?] y) {{
        f = DequantizeLinear<axis = 0, block_size = 32>(w, ws{", wz" * has_zeros})  y = {use}
    }}"""
    random, low = np.random.default_rng(1), ml_dtypes.iinfo(dtype).min
    stored = {
        "w": random.integers(low, low + 16, (64, 35)).astype(dtype),
        "ws": random.uniform(0.001, 0.004, (2, 35)).astype(np.float32),
        "wz": random.integers(low, low + 16, (2, 35)).astype(dtype),
    }
    return Case(text, {"x": (2, 64)}, stored, opset=21, nodes=nodes)


def case_blocked_int4():
    return blocked(ml_dtypes.int4, has_zeros=False)


def case_blocked_uint4():
    return blocked(ml_dtypes.uint4, has_zeros=False)


def case_blocked_uint4_with_zero_points():
    return blocked(ml_dtypes.uint4, has_zeros=True)


def case_blocked_uint4_in_gemm():
    return blocked(ml_dtypes.uint4, True, "Gemm(x, f)", "DequantizeLinear Gemm")


def tied(bits, block):
    """As ONNX Runtime GenAI's builder ties a language model's embeddings."""
    settings = f"bits = {bits}, block_size = {block}"
    text = f"""g (int64[3] ids) => (float[3, 40] y) <int64[2] flat = {{40, {8 * bits}}}> {{
        table = Reshape(w, flat)
        x = com.microsoft.GatherBlockQuantized<{settings}>(table, ids, ws, wz)
        y = com.microsoft.MatMulNBits<{settings}, K = 64, N = 40>(x, w, ws, wz)
    }}"""
    random, blocks = np.random.default_rng(1), 64 // block
    stored = {
        "w": random.integers(0, 256, (40, blocks, block * bits // 8), np.uint8),
        "ws": random.uniform(0.05, 0.1, (40, blocks)).astype(np.float32) / 2**bits,
        "wz": random.integers(0, 256, (40, blocks * bits // 8), np.uint8),
    }
    nodes = "com.microsoft.GatherBlockQuantized com.microsoft.MatMulNBits"
    return Case(text, {"ids": [39, 0, 7]}, stored, opset=21, nodes=nodes)


def case_tied_int4():
    return tied(4, 32)


def case_tied_int8():
    return tied(8, 32)


def case_tied_in_small_blocks():
    return tied(4, 16)
