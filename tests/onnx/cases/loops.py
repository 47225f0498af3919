"""Recurrences, Scan and Loop. In each, x is [steps, 2, 3]: test_onnx_loops.c runs those named
*planned_* at other lengths, and expects no plan to grow."""

import numpy as np
from onnx_case import Case

X = {"x": (12, 2, 3)}
CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1},
    bool yes = {1}, float[2, 3] start = {0, 0, 0, 0, 0, 0}"""


def weights(**shapes):
    """Small ones, so that rounding errors fade from step to step."""
    random = np.random.default_rng(1)
    return {name: np.float32(random.uniform(-0.6, 0.6, shape)) for name, shape in shapes.items()}


def graph(outputs, nodes):
    ports = ", ".join(f"float[] {name}" for name in outputs.split())
    return f"""g (float[n, 2, 3] x) => ({ports}) <{CONSTANTS}> {{
        sizes = Shape(x)
        steps = Gather(sizes, zero)
        {nodes}
    }}"""


def case_smooth_planned_lstm():
    nodes = """
        fewer = Sub(steps, one)
        a = Unsqueeze(steps, first)
        b = Unsqueeze(fewer, first)
        both = Concat<axis = 0>(a, b)
        lengths = Cast<to = 6>(both)
        y, h, c = LSTM<hidden_size = 2, direction = "bidirectional">
            (x, w, r, bias, lengths, "", "", peepholes)"""
    given = weights(w=(2, 8, 3), r=(2, 8, 2), bias=(2, 16), peepholes=(2, 6))
    return Case(graph("y h c", nodes), X, given, is_large=True)


def case_planned_variants():
    nodes = """
        coupled = LSTM<hidden_size = 2, input_forget = 1, clip = 0.5>(x, lw, lr)
        gated, last = GRU<hidden_size = 2, direction = "reverse">(x, gw, gr, gb)
        plain = RNN<hidden_size = 2, activations = ["Softsign"]>(x, w, r)"""
    given = weights(
        lw=(1, 8, 3), lr=(1, 8, 2), gw=(1, 6, 3), gr=(1, 6, 2), gb=(1, 12), w=(1, 2, 3), r=(1, 2, 2)
    )
    return Case(graph("coupled gated last plain", nodes), X, given, is_large=True)


def case_smooth_planned_scan():
    nodes = """
        turned = Transpose<perm = [1, 0, 2]>(x)
        last, all, back = Scan(start, x, turned) <num_scan_inputs = 2, scan_input_axes = [0, 1],
            scan_input_directions = [0, 1], scan_output_axes = [0, -1],
            scan_output_directions = [0, 1], body = body (float[2, 3] state, float[2, 3] a,
            float[2, 3] b) => (float[2, 3] next, float[2, 3] seen, float[2, 3] mixed) {
            product = MatMul(state, w)
            sum = Add(product, a)
            next = Tanh(sum)
            seen = Identity(next)
            mixed = Mul(next, b)
        }>"""
    return Case(graph("last all back", nodes), X, weights(w=(3, 3)))


def case_smooth_planned_loop():
    """As PyTorch writes `for`. The rows are picked by the trip's number, by arithmetic on it, and
    by a carried counter."""
    nodes = """
        last, count, all = Loop(steps, yes, start, zero) <body = body
            (int64 i, bool go, float[2, 3] state, int64 k)
            => (bool on, float[2, 3] next, int64 more, float[2, 3] seen) {
            on = Identity(yes)
            more = Add(k, one)
            row = Gather(x, i)
            negated = Neg(i)
            from_end = Sub(negated, one)
            mirrored = Gather(x, from_end)
            counted = Gather(x, k)
            product = MatMul(state, w)
            sum = Add(product, row)
            shape = Shape(sum)
            same = Reshape(sum, shape)
            next = Tanh(same)
            scaled = Mul(next, mirrored)
            seen = Add(scaled, counted)
        }>"""
    return Case(graph("last all", nodes), X, weights(w=(3, 3)))


def case_smooth_planned_nest():
    """The inner loop picks by both trip numbers, and a state passes through both unchanged."""
    nodes = """
        ten = Constant<value = int64 {10}>()
        last, kept = Loop(steps, "", start, w) <body = outer
            (int64 i, bool go, float[2, 3] state, float[10, 3] table)
            => (bool on, float[2, 3] next, float[10, 3] same) {
            on = Identity(go)
            same = Identity(table)
            next = Loop(ten, go, state) <body = inner (int64 j, bool still, float[2, 3] old)
                => (bool again, float[2, 3] new) {
                again = Identity(still)
                row = Gather(x, i)
                gain = Gather(table, j)
                scaled = Mul(old, gain)
                sum = Add(scaled, row)
                new = Tanh(sum)
            }>
        }>"""
    return Case(graph("last kept", nodes), X, weights(w=(10, 3)), is_large=True)


def case_smooth_unrolled_loops():
    """Each has a reason to run step by step: a Slice at the trip's number, a state that grows, and
    a condition that is false at once or that depends on the trip."""
    nodes = """
        sliced = Loop(steps, yes, start) <body = a (int64 i, bool go, float[2, 3] state)
            => (bool on, float[2, 3] next) {
            on = Identity(go)
            product = MatMul(state, w)
            begin = Unsqueeze(i, first)
            end = Add(begin, second)
            part = Slice(x, begin, end)
            row = Squeeze(part, first)
            sum = Add(product, row)
            next = Tanh(sum)
        }>
        grown = Loop(steps, yes, start) <body = b (int64 bi, bool bgo, float[] rows)
            => (bool bon, float[] longer) {
            bon = Identity(bgo)
            item = Gather(x, bi)
            longer = Concat<axis = 0>(rows, item)
        }>
        once = Loop(steps, yes, sliced) <body = c (int64 ci, bool cgo, float[2, 3] cstate)
            => (bool con, float[2, 3] cnext) {
            con = Not(yes)
            cnext = Add(cstate, cstate)
        }>
        twice = Loop(steps, yes, sliced) <body = d (int64 di, bool dgo, float[2, 3] dstate)
            => (bool don, float[2, 3] dnext) {
            don = Less(di, one)
            dnext = Add(dstate, dstate)
        }>"""
    return Case(graph("sliced grown once twice", nodes), X, weights(w=(3, 3)), is_large=True)


def case_loop_edges():
    """Arithmetic on shapes must not wait, and a state may be empty, bool, or set to a constant."""
    nodes = """
        size = Loop(steps, yes, first) <body = a (int64 i, bool go, int64[1] sum)
            => (bool on, int64[1] more) {
            on = Identity(go)
            more = Add(sum, second)
        }>
        ones = ConstantOfShape<value = float[1] {1}>(size)
        none = Slice(start, first, first)
        empty, flag, reset, flags, nothing = Loop(steps, yes, none, yes, start) <body = b
            (int64 j, bool still, float[0, 3] e, bool f, float[2, 3] r)
            => (bool again, float[0, 3] e2, bool f2, float[2, 3] r2, float seen, float[0, 3] e3) {
            again = Identity(still)
            e2 = Tanh(e)
            e3 = Neg(e)
            f2 = Not(f)
            r2 = Constant<value = float[2, 3] {1, 2, 3, 4, 5, 6}>()
            seen = Cast<to = 1>(f)
        }>"""
    return Case(graph("ones empty reset flags nothing", nodes), X)


def case_smooth_loop_that_reads():
    """Its body waits for a value that is the same in all trips."""
    nodes = """
        last = Loop(steps, yes, start) <body = body (int64 i, bool go, float[2, 3] state)
            => (bool on, float[2, 3] next) {
            on = Identity(go)
            row = Gather(x, i)
            product = MatMul(state, w)
            top = ReduceMax<keepdims = 0>(x)
            is_set = Cast<to = 9>(top)
            sum = If(is_set) <then_branch = a () => (float[2, 3] p) { p = Add(product, row) },
                else_branch = b () => (float[2, 3] q) { q = Sub(product, row) }>
            next = Tanh(sum)
        }>"""
    return Case(graph("last", nodes), X, weights(w=(3, 3)), waits=True)


def case_counted_by_data():
    """The size of each output depends on how many of x are positive."""
    text = """g (float[64] x) => (int64[] places, float[] kept, float[] distinct, float[] best,
            int64[] chosen)
        <float nought = {0}, int64[3] row = {1, 1, 64}, int64[1] most = {64}, float[1] all = {1},
         float[1] least = {0}> {
        mask = Greater(x, nought)
        places = NonZero(mask)
        picked = Compress(x, mask)
        kept = Tanh(picked)
        positive = Relu(x)
        values = Unique(positive)
        distinct = Tanh(values)
        ones = Cast<to = 7>(mask)
        k = ReduceSum(ones)
        best, order = TopK(x, k)
        scores = Reshape(x, row)
        boxes_left = NonMaxSuppression(boxes, scores, most, all, least)
        chosen = Add(boxes_left, boxes_left)
    }"""
    return Case(text, {"x": (64,)}, {"boxes": (1, 64, 4)}, waits=True)
