"""What is recognised as a composite, and near misses that must not be."""

import numpy as np
from onnx_case import Case

NUMBERS = """<float half = {0.5}, float one = {1}, float two = {2}, float three = {3},
    float root_two = {1.4142135}, float cubic = {0.044715}, float slope = {0.7978846},
    float epsilon = {0.01}, float lowest = {-3.4028235e38}, float zero = {0}>"""


def gelu(divisor):
    text = f"""g (float[5] x) => (float[5] y) {NUMBERS} {{
        a = Div(x, {divisor})  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)
    }}"""
    return text, {"x": (5,)}


def case_gelu():
    return Case(*gelu("root_two"), nodes="GELU")


def case_nearly_gelu():
    return Case(*gelu("two"), nodes="Div Erf Add Mul Mul")


def case_gelu_tanh():
    text = f"""g (float[5] x) => (float[5] y) {NUMBERS} {{
        h = Mul(half, x)  p = Pow(x, three)  a = Mul(p, cubic)  b = Add(x, a)  c = Mul(slope, b)
        d = Tanh(c)  e = Add(one, d)  y = Mul(h, e)
    }}"""
    return Case(text, {"x": (5,)}, nodes="GELU")


def layer_norm(first_axis, second_axis):
    text = f"""g (float[2, 4, 4] x) => (float[2, 4, 4] y) {NUMBERS} {{
        m = ReduceMean<axes = [{first_axis}]>(x)  d = Sub(x, m)  p = Pow(d, two)
        v = ReduceMean<axes = [{second_axis}]>(p)  e = Add(v, epsilon)  r = Sqrt(e)
        n = Div(d, r)  s = Mul(n, w)  y = Add(s, b)
    }}"""
    return text, {"x": (2, 4, 4)}, {"w": (4,), "b": (4,)}, 13


def case_layer_norm():
    return Case(*layer_norm(-1, -1), nodes="layer norm")


def case_layer_norm_of_channels():
    return Case(*layer_norm(1, 1), nodes="layer norm")


def case_nearly_layer_norm():
    return Case(*layer_norm(1, 2), nodes="ReduceMean Sub RMS norm Add")


def case_rms_norm():
    text = f"""g (float[3, 4] x) => (float[3, 4] y) {NUMBERS} {{
        last = Constant<value_ints = [-1]>()  p = Mul(x, x)  v = ReduceMean(p, last)
        e = Add(v, epsilon)  r = Sqrt(e)  i = Reciprocal(r)  n = Mul(x, i)  y = Mul(w, n)
    }}"""
    return Case(text, {"x": (3, 4)}, {"w": (4,)}, nodes="RMS norm")


HEADS = {"q": (2, 2, 3, 4), "k": (2, 2, 4, 3), "v": (2, 2, 3, 5)}


def attention(axis, bias):
    text = f"""g (float[] q, float[] k, float[] v, float[] bias) => (float[] y) {NUMBERS} {{
        a = MatMul(q, k)  b = Div(a, three)  c = Add(b, bias)  p = Softmax<axis = {axis}>(c)
        y = MatMul(p, v)
    }}"""
    return Case(text, HEADS | {"bias": bias}, nodes="attention")


def case_attention():
    """The second sequence is all padding."""
    return attention(3, np.float32([[[[0, 0, 1]]], [[[1, 1, 1]]]]) * np.finfo(np.float32).min)


def case_attention_over_queries():
    return attention(2, (3, 3))


def case_attention_with_more_axes():
    return attention(-1, (2, 1, 1, 3, 3))


def case_attention_masked():
    text = f"""g (float[] q, float[] k, float[] v, bool[3, 3] seen) => (float[] y) {NUMBERS} {{
        sq = Mul(q, half)  sk = Mul(k, slope)  a = MatMul(sq, sk)  b = Where(seen, a, lowest)
        p = Softmax(b)  n = IsNaN(p)  z = Where(n, zero, p)  y = MatMul(z, v)
    }}"""
    return Case(text, HEADS | {"seen": np.tri(3, k=-1, dtype=bool)}, nodes="attention")


def spoilt(shape, place, value):
    x = np.random.default_rng(1).standard_normal(shape).astype(np.float32)
    x[place] = value
    return x


def replacing(mask, **changed):
    text = """g (float[] q, float[] k, float[] v, bool[] hidden) => (float[] y)
        <float fill = {-1e9}> {
        a = MatMul(q, k)  b = Where(hidden, fill, a)  p = Softmax(b)  y = MatMul(p, v)
    }"""
    return Case(text, HEADS | changed | {"hidden": np.array(mask, bool)}, nodes="attention")


def case_attention_hides_a_nan_key():
    return replacing([0, 1, 0], k=spoilt(HEADS["k"], np.s_[..., 1], np.nan))


def case_attention_hides_a_huge_key():
    return replacing([0, 1, 0], k=spoilt(HEADS["k"], np.s_[..., 1], 1e30))


def case_attention_hides_a_nan_key_from_some():
    return replacing(1 - np.tri(3), k=spoilt(HEADS["k"], np.s_[..., 2], np.nan))


def case_attention_fills_a_row():
    return replacing(1 - np.tri(3, k=-1), q=spoilt(HEADS["q"], np.s_[..., 0, :], 500))


def case_attention_fills_a_sequence():
    return replacing([[[[1, 1, 1]]], [[[0, 0, 1]]]], q=spoilt(HEADS["q"], 0, np.inf))


def case_attention_sees_nothing():
    return attention(-1, np.where(np.tri(3, k=-1), 0, -np.inf).astype(np.float32))


def case_attention_zeroes_nan_weights():
    text = f"""g (float[] q, float[] k, float[] v) => (float[] y) {NUMBERS} {{
        a = MatMul(q, k)  p = Softmax(a)  n = IsNaN(p)  z = Where(n, zero, p)  y = MatMul(z, v)
    }}"""
    changed = {
        "q": spoilt(HEADS["q"], (0, 0, 1), np.nan),
        "v": spoilt(HEADS["v"], (1, 0, 0, 2), np.nan),
    }
    return Case(text, HEADS | changed, nodes="attention")


def case_attention_over_queries_keeps_nan():
    case = attention(2, (3, 3))
    case.inputs["q"] = spoilt(HEADS["q"], (0, 0, 1), np.nan)
    return case


def case_attention_with_rounded_scores():
    """In f16 the two scores are equal. ONNX Runtime drops such casts on a CPU."""
    text = """g (float[] q, float[] k, float[] v) => (float[] y) {
        a = MatMul(q, k)  b = Cast<to = 10>(a)  p = Softmax(b)  c = Cast<to = 1>(p)
        y = MatMul(c, v)
    }"""
    inputs = {"q": [[1]], "k": [[2048, 2049]], "v": [[1], [3]]}
    return Case(
        text, {name: np.float32(x) for name, x in inputs.items()}, outputs=[np.float32([[2]])]
    )


def angle(condition):
    return f"""g (float[7] y, float[7] x) => (float[7] z)
        <float pi = {{3.1415927}}, float zero = {{0}}> {{
        q = Div(y, x)  a = Atan(q)  up = Greater(y, zero)  b = Add(a, pi)  c = Sub(a, pi)
        moved = Where(up, b, c)  left = Less({condition}, zero)  z = Where(left, moved, a)
    }}"""


def case_atan2():
    y, x = np.float32([[1, 1, -2, -2, 0, 0, 3], [2, -2, 1, -1, 0, -1, 0]])
    return Case(angle("x"), {"y": y, "x": x}, nodes="atan2", outputs=[np.arctan2(y, x)])


def case_nearly_atan2():
    return Case(
        angle("y"), {"y": (7,), "x": (7,)}, nodes="Div Atan Greater Add Sub Where Less Where"
    )


def grouped(place):
    """With `place` 2, query head h uses group h // 2. With 1 it uses h % 2."""
    text = f"""g (float[1, 4, 3, 8] q, float[1, 2, 5, 8] k, float[1, 2, 5, 8] v)
        => (float[1, 4, 3, 8] y)
        <int64[1] at = {{{place}}}, int64[5] wide = {{1, 2, 2, 5, 8}},
         int64[4] heads = {{1, 4, 5, 8}},
         float zero = {{0}}> {{
        k1 = Unsqueeze(k, at)  k2 = Expand(k1, wide)  k3 = Reshape(k2, heads)
        v1 = Unsqueeze(v, at)  v2 = Expand(v1, wide)  v3 = Reshape(v2, heads)
        t = Transpose<perm = [0, 1, 3, 2]>(k3)  s = MatMul(q, t)  p = Softmax(s)
        n = IsNaN(p)  w = Where(n, zero, p)  y = MatMul(w, v3)
    }}"""
    nodes = "Unsqueeze Expand Reshape Unsqueeze Expand Reshape Transpose attention"
    return Case(text, {"q": (1, 4, 3, 8), "k": (1, 2, 5, 8), "v": (1, 2, 5, 8)}, nodes=nodes)


def case_attention_in_groups():
    return grouped(2)


def case_attention_with_tiled_heads():
    return grouped(1)
