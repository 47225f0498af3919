"""Arithmetic on shapes, indexing, control flow and functions."""

import numpy as np
from onnx_case import Case


def case_host_arithmetic():
    text = """g (float[a, b, c] x) => (float[n, m] y, int64[k] ints, float[j] floats, bool[i] flags)
        <int64 one = {1}, int64[1] zero = {0}, int64[1] last = {-1}, int64[1] far = {-99},
         int64[3] signed = {-7, 2, 5}, int64[2] two_by = {2, 1}, float half = {0.5}> {
        s = Shape(x)
        b = Gather(s, one)
        b1 = Unsqueeze(b, zero)
        target = Concat<axis = 0>(last, b1)
        y = Reshape(x, target)
        reversed = Slice(s, last, far, zero, last)
        quotient = Div(signed, s)
        rest = Mod(signed, s)
        less = Less(signed, s)
        chosen = Where(less, reversed, signed)
        count = Size(x)
        counted = Range(one, count, b)
        grid = Expand(s, two_by)
        turned = Transpose(grid)
        wide = Concat<axis = 1>(turned, turned)
        column = Gather<axis = 1>(wide, last)
        flat = Squeeze(column)
        head, tail = Split<num_outputs = 2>(reversed)
        filled = ConstantOfShape<value = int64[1] {9}>(tail)
        negated = Neg(s)
        largest = Max(negated, signed)
        clipped = Clip(signed, one, b)
        ints = Concat<axis = 0>(quotient, rest, chosen, counted, flat, head, filled, largest,
                                clipped)
        real = Cast<to = 1>(s)
        root = Sqrt(real)
        scaled = Mul(root, half)
        floored = Floor(root)
        floats = Concat<axis = 0>(scaled, floored)
        equal = Equal(reversed, s)
        differs = Not(equal)
        flags = Xor(differs, less)
    }"""
    return Case(text, {"x": (2, 3, 4)})


def case_folding():
    text = """g (float[2, 3] x) => (float[2, 3] y) {
        c = Constant<value = float[3] {1, 2, 3}>()
        d = Constant<value_floats = [0.5, 1.5, 2.5]>()
        e = Exp(c)
        f = Add(e, d)
        unused = Sin(x)
        same = Identity(x)
        y = Mul(same, f)
    }"""
    return Case(text, {"x": (2, 3)}, nodes="Mul")


def case_indexing():
    text = """g (float[3, 4] x, int64[2, 2] i)
        => (float[] taken, float[] picked, float[] placed, float[] padded, float[] cut, float[] hot)
        <int64[4] pads = {0, 2, 1, -1}, int64[1] from = {9223372036854775807}, int64 depth = {4},
         int64[1] to = {-9223372036854775807}, int64[1] axis = {-1}, int64[1] step = {-3},
         float[2] values = {-1, 2}> {
        taken = Gather<axis = 1>(x, i)
        picked = GatherND(x, i)
        placed = ScatterND<reduction = "add">(x, i, picked)
        padded = Pad<mode = "edge">(x, pads)
        cut = Slice(x, from, to, axis, step)
        hot = OneHot<axis = 1>(i, depth, values)
    }"""
    return Case(text, {"x": (3, 4), "i": [[0, -1], [-2, 2]]})


def case_old_opset():
    text = """g (float[2, 3, 2] x) => (float[] y) {
        soft = Softmax<axis = 1>(x)
        cut = Slice<starts = [1], ends = [9], axes = [1]>(soft)
        wide = Unsqueeze<axes = [0]>(cut)
        padded = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 1], value = 7.0>(wide)
        y = Clip<min = 0.1, max = 5.0>(padded)
    }"""
    return Case(text, {"x": (2, 3, 2)}, opset=7)


def case_types():
    text = """g (int8[3] a, float16[3] h, bool b, float[n, 2] empty)
        => (int8[3] quotient, float16[3] chosen, uint16[3] wide, float[n, 2] nothing)
        <int8 two = {2}> {
        quotient = Div(a, two)
        small = Cast<to = 10>(a)
        chosen = Where(b, small, h)
        size = Abs(a)
        wide = Cast<to = 4>(size)
        nothing = Relu(empty)
    }"""
    inputs = {"a": np.int8([-7, 7, 100]), "h": np.float16([1, 2, 3]), "b": True, "empty": (0, 2)}
    return Case(text, inputs)


def case_counted_loop():
    text = """g (float[n, 2] x) => (float[2] last, float[] all, float[] joined)
        <int64 zero = {0}, int64 two = {2}, float[2] start = {0, 0}, bool yes = {1}> {
        s = Shape(x)
        n = Gather(s, zero)
        none = SequenceEmpty()
        last, list, all = Loop(n, yes, start, none) <body = body
            (int64 i, bool go, float[2] state, seq(float[2]) items)
            => (bool on, float[2] next, seq(float[2]) more, float[2] seen) {
            on = Identity(go)
            row = Gather(x, i)
            odd = Mod(i, two)
            is_odd = Cast<to = 9>(odd)
            next = If(is_odd) <
                then_branch = a () => (float[2] sum) { sum = Add(state, row) },
                else_branch = b () => (float[2] product) { product = Mul(row, w) }>
            more = SequenceInsert(items, next, zero)
            seen = Tanh(next)
        }>
        fewer = SequenceErase(list)
        joined = ConcatFromSequence<axis = 1, new_axis = 1>(fewer)
    }"""
    return Case(text, {"x": (4, 2)}, {"w": (2,)})


def case_while_loop():
    text = """g (float x) => (float y, float[] none) <float limit = {20}, int64 zero = {0}> {
        go = Less(x, limit)
        y = Loop("", go, x) <body = a (int64 i, bool c, float v) => (bool on, float twice) {
            twice = Add(v, v)
            on = Less(twice, limit)
        }>
        none = Loop(zero, go) <body = b (int64 j, bool d) => (bool e, float[1] row) {
            e = Identity(d)
            row = Constant<value = float[1] {1}>()
        }>
    }"""
    return Case(text, {"x": np.float32(1.5)}, waits=True)


def case_scan():
    text = """g (float[2] start, float[2, 3] x) => (float[2] last, float[2, 3] sums) {
        last, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
            body = body (float[2] state, float[2] column) => (float[2] next, float[2] seen) {
            next = Add(state, column)
            seen = Identity(next)
        }>
    }"""
    return Case(text, {"start": (2,), "x": (2, 3)})


def case_sequences():
    text = """g (float[5, 2] x) => (float[] y, float[] last, int64 count, bool has, float[] same)
        <int64 two = {2}, int64 end = {-1}> {
        parts = SplitToSequence(x, two)
        mapped = SequenceMap(parts, x) <body = body (float[a, 2] part, float[5, 2] all)
            => (float[a, 5] scores) { scores = Gemm<transB = 1>(part, all) }>
        y = ConcatFromSequence<axis = 0>(mapped)
        last = SequenceAt(parts, end)
        count = SequenceLength(mapped)
        maybe = Optional(x)
        has = OptionalHasElement(maybe)
        same = OptionalGetElement(maybe)
    }"""
    return Case(text, {"x": (5, 2)})


def case_functions():
    header = '<domain: "own", opset_import: ["": 20, "own": 1]>'
    text = f"""g (float[4] x) => (float[4] y) {{
        a = own.Outer<slope = 0.5>(x)
        y = own.Leak(a)
    }}
    {header} Leak <alpha: float = 0.25> (x, low) => (y) {{
        a = LeakyRelu<alpha: float = @alpha>(x)
        y = Clip(a, low)
    }}
    {header} Outer <slope> (x) => (y) {{
        low = Constant<value = float {{-1}}>()
        y = own.Leak<alpha: float = @slope>(x, low)
    }}"""
    return Case(text, {"x": np.float32([-8, -1, 0, 2])}, nodes="LeakyRelu Clip LeakyRelu Clip")


def case_linear():
    """test_onnx_module.c knows these numbers."""
    text = """g (float[batch, 2] x, float[batch, 1] shift) => (float[batch, 1] y, float[batch, 2] z)
        <float[1, 2] "fc.weight" = {2, -1}, float[1] "fc.bias" = {0.5}, float[1] gain = {3},
         float[2] mask = {0, -1e30}, int64[2] shape = {-1, 1}, float[2] spare = {1, 2}> {
        [head] a = Gemm<transB = 1>(x, "fc.weight", "fc.bias")
        b = Mul(a, gain)
        c = Reshape(b, shape)
        y = Add(c, shift)
        z = Add(x, mask)
    }"""
    return Case(text, {"x": (3, 2), "shift": (3, 1)})


def case_described():
    about = {
        "producer_version": "2.1",
        "domain": "org.example",
        "model_version": 7,
        "doc_string": "Two\nlines\x1b[2J",
        "metadata_props": [
            {"key": "rate", "value": "8000"},
            {"key": "\x1b]0;key\x07", "value": "a\nb"},
            {"key": "rate", "value": "22050"},
        ],
    }
    return Case("negate (float[2] x) => (float[2] y) { y = Neg(x) }", {"x": (2,)}, about=about)
