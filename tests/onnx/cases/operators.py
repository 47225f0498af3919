"""The network operators. test_onnx_gradients.c also differentiates the cases named smooth_*."""

import numpy as np
from onnx_case import Case


def whole(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(1).integers(limits.min, limits.max, shape, dtype)


def case_smooth_convolutions():
    text = """g (float[1, 2, 5, 4] x) => (float[a, b, c, d] same, float[e, f, g, h] grown,
            float[i, j, k, l] cut) {
        same = Conv<auto_pad = "SAME_LOWER", strides = [2, 2], group = 2>(x, w, bias)
        grown = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1],
            group = 2>(x, w, bias)
        cut = ConvTranspose<pads = [0, 1, 1, 0], dilations = [1, 2], group = 2>(x, w, bias)
    }"""
    return Case(text, {"x": (1, 2, 5, 4)}, {"w": (2, 1, 3, 3), "bias": (2,)})


def case_smooth_pools():
    text = """g (float[1, 2, 5, 4] x) => (float[a, b, c, d] largest, int64[a, b, c, d] places,
            float[e, f, g, h] mean, float[i, j, k, l] norm, float[1, 2, 1, 1] whole) {
        largest, places = MaxPool<kernel_shape = [3, 2], pads = [2, 0, 0, 1], strides = [2, 2],
            storage_order = 1>(x)
        mean = AveragePool<kernel_shape = [2, 3], dilations = [2, 1], pads = [1, 0, 0, 2],
            strides = [2, 2], ceil_mode = 1>(x)
        norm = LpPool<kernel_shape = [2, 2], auto_pad = "SAME_UPPER">(x)
        whole = GlobalAveragePool(x)
    }"""
    return Case(text, {"x": (1, 2, 5, 4)})


def case_smooth_norms():
    text = """g (float[2, 4, 2, 4] x) => (float[2, 4, 2, 4] batch, float[2, 4, 2, 4] item,
            float[2, 4, 2, 4] group,
            float[2, 4, 2, 4] layer, float[2, 4, 2, 4] rms, float[2, 4, 2, 4] local)
            <float[4] variance = {1, 2, 0.5, 3}> {
        batch = BatchNormalization(x, w, b, mean, variance)
        item = InstanceNormalization(x, w, b)
        group = GroupNormalization<num_groups = 2>(x, w, b)
        layer = LayerNormalization<axis = 2>(x, w, b)
        rms = RMSNormalization(x, w)
        local = LRN<size = 3, alpha = 0.5>(x)
    }"""
    return Case(
        text, {"x": (2, 4, 2, 4)}, {"w": (4,), "b": (4,), "mean": (4,)}, opset=23, is_large=True
    )


def case_smooth_images():
    text = """g (float[1, 4, 3, 4] x) => (float[1, 4, 6, 6] near, float[1, 4, 2, 7] cubic,
            float[1, 4, 2, 2] sampled,
            float[1, 1, 6, 8] spread, float[1, 1, 4, 5] folded, float[2, 4, 2, 2] regions)
        <float[4] scales = {1, 1, 2, 1.5}, int64[2] sizes = {2, 7}, int64[3] flat = {1, 4, 12},
            int64[2] image = {4, 5},
         int64[2] block = {2, 2}, float[2, 4] boxes = {0, 0, 3, 2, 1, -1, 6, 4},
            int64[2] images = {0, 0}> {
        near = Resize(x, "", scales)
        cubic = Resize<mode = "cubic", antialias = 1, exclude_outside = 1, axes = [2, 3]>(x, "",
            "", sizes)
        sampled = GridSample<padding_mode = "reflection">(x, grid)
        spread = DepthToSpace<blocksize = 2>(x)
        columns = Reshape(x, flat)
        folded = Col2Im(columns, image, block)
        regions = RoiAlign<output_height = 2, output_width = 2>(x, boxes, images)
    }"""
    return Case(text, {"x": (1, 4, 3, 4)}, {"grid": (1, 2, 2, 2)}, is_large=True)


def case_smooth_attention():
    text = """g (float[1, 2, 8] x) => (float[1, 2, 8] y, float[1, 1, 5, 4] keys,
            float[1, 1, 5, 4] values, float[1, 2, 8] capped)
        <int64[1, 2] positions = {3, 4}> {
        q = RotaryEmbedding<num_heads = 2, interleaved = 1>(x, cosines, sines, positions)
        y, keys, values = Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1>(q, k, k, "",
            past, past)
        capped = Attention<q_num_heads = 2, kv_num_heads = 2, softcap = 1.5>(q, x, x)
    }"""
    weights = {"cosines": (5, 2), "sines": (5, 2), "k": (1, 2, 4), "past": (1, 1, 3, 4)}
    return Case(text, {"x": (1, 2, 8)}, weights, opset=23, is_large=True)


def case_smooth_recurrent():
    text = """g (float[3, 2, 2] x) => (float[3, 2, 2, 2] y, float[2, 2, 2] h, float[2, 2, 2] c,
            float[3, 1, 2, 2] gated)
        <int32[2] lengths = {3, 2}> {
        y, h, c = LSTM<hidden_size = 2, direction = "bidirectional">(x, w, r, b, lengths)
        gated = GRU<hidden_size = 2, direction = "reverse",
            activations = ["Sigmoid", "Softsign"]>(x, gw, gr, "", lengths)
    }"""
    weights = {"w": (2, 8, 2), "r": (2, 8, 2), "b": (2, 16), "gw": (1, 6, 2), "gr": (1, 6, 2)}
    return Case(text, {"x": (3, 2, 2)}, weights, is_large=True)


def case_smooth_reductions():
    text = """g (float[2, 3] x) => (float[2] norm, float[2, 3] running, float[2, 2] best,
            int64[2, 2] places,
            float[2, 2] gram, float loss, int64 count)
        <int64[1] last = {-1}, int64 one = {1}, int64[1] two = {2}, int64[2] labels = {2, 0}> {
        norm = ReduceL2<keepdims = 0>(x, last)
        running = CumSum<exclusive = 1, reverse = 1>(x, one)
        best, places = TopK(x, two)
        gram = Einsum<equation = "ik, jk -> ij">(x, x)
        dropped = Dropout(x)
        loss = SoftmaxCrossEntropyLoss(dropped, labels)
        shape = Shape(x)
        count = ReduceProd<keepdims = 0>(shape)
    }"""
    return Case(text, {"x": (2, 3)}, is_large=True)


def case_smooth_signals():
    text = """g (float[1, 10, 1] x) => (float[1, 3, 3, 2] frames, float[1, 6, 2] spectrum,
            float[9, 3] bank)
        <int64 three = {3}, int64 four = {4}, int64 length = {16}, int64 rate = {8000},
            float low = {100}, float high = {3900}> {
        window = HannWindow(four)
        frames = STFT(x, three, window)
        spectrum = DFT<onesided = 1>(x)
        bank = MelWeightMatrix(three, length, rate, low, high)
    }"""
    return Case(text, {"x": (1, 10, 1)}, is_large=True)


def case_quantized_operators():
    """The sums of `exact` are beyond what f32 holds."""
    text = """g (float[2, 3] x, uint8[1, 600] a, uint8[1, 2, 3, 3] image) => (float[2, 3] y,
            uint8[2, 3] dynamic,
            float step, uint8 zero, int32[1, 2] exact, uint8[1, 2, 2, 2] convolved)
        <float[2] scales = {0.01, 0.003}, int8[2] zeros = {3, -5}, float scale = {0.02},
            float wide = {0.17}, uint8 middle = {120}> {
        q = QuantizeLinear<axis = 0>(x, scales, zeros)
        y = DequantizeLinear<axis = 0>(q, scales, zeros)
        dynamic, step, zero = DynamicQuantizeLinear(x)
        exact = MatMulInteger(a, b)
        convolved = QLinearConv(image, scale, middle, w, scale, middle, wide, middle)
    }"""
    inputs = {"x": (2, 3), "a": whole("u1", 1, 600) | 192, "image": whole("u1", 1, 2, 3, 3)}
    return Case(text, inputs, {"b": whole("u1", 600, 2) | 192, "w": whole("u1", 2, 2, 2, 2)})


def case_selections():
    text = """g (float[1, 9, 4] boxes, float[1, 2, 9] scores, int64[8] tokens)
            => (int64[n, 3] kept, int64[m] distinct,
            int64[m] firsts, int64[8] groups, int64[m] sizes, float[3] grams)
            <int64[1] most = {4}, float[1] overlap = {0.1}> {
        kept = NonMaxSuppression(boxes, scores, most, overlap)
        distinct, firsts, groups, sizes = Unique<sorted = 0>(tokens)
        grams = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 2,
            max_skip_count = 1,
            pool_int64s = [2, 2, 7, 7, -1], ngram_counts = [0, 1],
            ngram_indexes = [2, 0, 1]>(tokens)
    }"""
    inputs = {"boxes": (1, 9, 4), "scores": (1, 2, 9), "tokens": [7, 2, 7, -1, 2, 2, 7, 5]}
    return Case(text, inputs, waits=True)


def case_ignored_labels():
    text = """g (float[4, 3] x, int64[4] labels) => (float zero, float two, float none) {
        zero = NegativeLogLikelihoodLoss<ignore_index = 0>(x, labels)
        two = SoftmaxCrossEntropyLoss<ignore_index = 2>(x, labels)
        none = SoftmaxCrossEntropyLoss(x, labels)
    }"""
    return Case(text, {"x": (4, 3), "labels": [0, 2, 1, 2]})


def case_many_boxes():
    """Enough for several strips, with boxes that span many of them and ones that are empty."""
    text = """g (float[2, 300, 4] boxes, float[2, 2, 300] scores) => (int64[?, 3] y)
        <int64[1] most = {200}, float[1] overlap = {0.2}, float[1] least = {-1.5}> {
        y = NonMaxSuppression(boxes, scores, most, overlap, least)
    }"""
    random = np.random.default_rng(1)
    corners = random.uniform(0, 40, (2, 300, 2))
    sides = random.choice([0, -3, 2, 4, 5, 30], (2, 300, 2))
    boxes = np.concatenate([corners, corners + sides], 2).astype(np.float32)
    return Case(text, {"boxes": boxes, "scores": (2, 2, 300)}, waits=True)
