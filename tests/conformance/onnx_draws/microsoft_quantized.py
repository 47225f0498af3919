"""ONNX Runtime's own quantized operators."""

import ml_dtypes
import numpy as np

from .case import drawer
from .microsoft import contrib, embedding_inputs, int32


def scale(d, *shape, most=0.05):
    return d.floats(*shape, low=most / 5, high=most)


def quantized(d, dtype, *shape):
    return [d.whole_range(dtype, *shape), scale(d), d.whole_range(dtype)]


def weight(d, dtype, *shape):
    """Of 7 bits, since ONNX Runtime's products of u8 and i8 saturate on some processors."""
    low = -64 if dtype == np.int8 else 0
    return d.integers(*shape, low=low, high=low + 127, dtype=dtype)


@drawer
def qlinear(d):
    dtype, shape = d.pick(np.uint8, np.int8), d.sizes(4, 2, 4)
    x, y = quantized(d, dtype, *shape), [scale(d), d.whole_range(dtype)]
    other = quantized(d, dtype, *d.pick(shape, shape[2:], [1]))
    gentle = [x[0], scale(d, most=0.01), x[2]]  # ONNX Runtime wraps a probability of 1 around
    unit = [np.array(1 / 256, np.float32), np.array(np.iinfo(dtype).min, dtype)]
    window = {"kernel_shape": [2, 2], "pads": d.maybe([1, 0, 0, 1]), "count_include_pad": d.flag()}
    condition = d.integers(*shape, low=0, high=1, dtype=bool)
    return d.pick(
        contrib(d.pick("QLinearAdd", "QLinearMul"), x + other + y),
        contrib("QLinearLeakyRelu", x + y, alpha=d.maybe(0.3)),
        contrib("QLinearSigmoid", x + y),
        contrib("QLinearSoftmax", gentle + unit, axis=d.maybe(d.axis(4)), opset=d.pick(11, 13)),
        contrib("QLinearGlobalAveragePool", x + y, channels_last=d.flag()),
        contrib("QLinearAveragePool", x + y, channels_last=d.flag(), **window),
        contrib("QLinearConcat", y + x + quantized(d, dtype, *shape), axis=d.axis(4)),
        contrib("QLinearWhere", [condition, *x, *quantized(d, dtype, *shape), *y]),
    ).within(1)


@drawer
def microsoft_integer_product(d):
    m, n, k = d.randint(1, 5), d.pick(3, 70), d.pick(1, 9, 40)
    dtype, each = d.pick(np.uint8, np.int8), [n] * d.coin()
    b, b_scale, b_zero = weight(d, dtype, k, n), scale(d, *each), weight(d, dtype, *each)
    b_zero *= d.coin()
    a, a_scale, a_zero = quantized(d, np.uint8, *d.sizes(d.randint(0, 1)), m, k)
    bias, kind = d.maybe(d.floats(n)), d.randrange(3)
    if kind == 0:
        inputs = [d.floats(*a.shape), b, b_scale, d.maybe(b_zero), bias]
        return contrib("DynamicQuantizeMatMul", inputs)
    if kind == 1:
        inputs = [a, b, a_scale, b_scale, d.maybe(a_zero), d.maybe(b_zero), bias]
        return contrib("MatMulIntegerToFloat", inputs)
    a, turns_a, turns_b = d.whole_range(np.uint8, m, k), d.coin(), d.coin()
    inputs = [a.T.copy() if turns_a else a, a_scale, a_zero, b.T.copy() if turns_b else b]
    inputs += [b_scale, b_zero, d.maybe(int32(d, *d.pick([n], [m, n]), low=-999, high=999))]
    result = [d.floats(low=0.2), d.whole_range(np.uint8)] * d.coin()
    settings = {"transA": int(turns_a), "transB": int(turns_b), "alpha": d.maybe(0.5)}
    return contrib("QGemm", inputs + result, **settings).within(1 if result else 0)


@drawer
def matmul_n_bits(d):
    bits, block, n = d.pick(4, 4, 8, 2), d.pick(16, 32, 32, 64), d.pick(1, 5, 40)
    k = d.pick(block, 3 * block, 2 * block + 8)
    blocks = -(-k // block)
    packed_zeros = d.whole_range(np.uint8, n, -(-blocks * bits // 8))
    float_zeros = [d.floats(n, blocks, low=5, high=9)] * (bits == 4)
    inputs = [
        d.floats(*d.sizes(d.randint(0, 1)), d.pick(1, 3, 40), k),
        d.whole_range(np.uint8, n, blocks, block * bits // 8),
        scale(d, n, blocks) / 2 ** (bits - 2),
        d.pick(None, packed_zeros, *float_zeros),
        None,
        d.maybe(d.floats(n)),
    ]
    case = contrib("MatMulNBits", inputs, K=k, N=n, bits=bits, block_size=block)
    return case.storing(1, 2, 3).within(1e-4)


@drawer
def gather_block_quantized(d):
    block, rank = d.pick(16, 32), d.pick(2, 2, 3)
    dtype, bits = d.pick((ml_dtypes.int4, 4), (ml_dtypes.uint4, 4), (np.uint8, 4), (np.uint8, 8))
    is_bytes = dtype == np.uint8
    axis = 0 if is_bytes or d.coin() else d.randrange(rank)
    along = rank - 1 if is_bytes or d.coin() else d.randrange(rank)
    shape = d.sizes(rank, 2, 9)
    shape[along] = d.pick(2 * block, 4 * block, 4 * block - 2)
    each = [-(-size // block) if i == along else size for i, size in enumerate(shape)]

    def integers(sizes):
        if is_bytes:
            return d.whole_range(np.uint8, *sizes[:-1], sizes[-1] * bits // 8)
        low = -8 * (dtype == ml_dtypes.int4)
        return d.integers(*sizes, low=low, high=low + 15).astype(dtype)

    indices = d.integers(*d.sizes(d.randint(1, 2)), low=-shape[axis], high=shape[axis] - 1)
    inputs = [integers(shape), indices, scale(d, *each), d.maybe(integers(each))]
    settings = {"bits": bits, "block_size": block, "gather_axis": axis, "quantize_axis": along}
    return contrib("GatherBlockQuantized", inputs, **settings).storing(0, 2, 3)


@drawer
def quantized_attention(d):
    batch, length, heads, width, size = d.sizes(5)
    past, dtype, columns = d.pick(0, 2), d.pick(np.uint8, np.int8), 3 * heads * width
    x, x_zero = d.whole_range(np.uint8, batch, length, size), d.whole_range(np.uint8)
    each = [columns] * d.coin()
    inputs = [x, weight(d, dtype, size, columns), d.floats(columns)]
    inputs += [scale(d, most=0.01), scale(d, *each, most=0.01)]
    inputs += [d.maybe(int32(d, batch, low=1, high=past + length))]
    inputs += [d.maybe(x_zero), d.maybe(weight(d, dtype, *each))]
    inputs += [d.floats(2, batch, heads, past, width) if past else None]
    return contrib("QAttention", inputs, 1 + bool(past), num_heads=heads, unidirectional=d.flag())


@drawer
def quantized_embed_norm(d):
    inputs = embedding_inputs(d, lambda *shape: d.whole_range(np.uint8, *shape))
    scales = [None if table is None else scale(d) for table in inputs[2:7]]
    zeros = [None if table is None else d.whole_range(np.uint8) for table in inputs[2:7]]
    return contrib("QEmbedLayerNormalization", inputs + scales + zeros, 2, epsilon=d.maybe(0.01))


@drawer
def quantized_lstm(d):
    steps, batch, size, hidden = d.pick(1, 3, 6), d.randint(1, 2), *d.sizes(2, 2, 5)
    direction = d.pick("forward", "reverse", "bidirectional")
    count = 1 + (direction == "bidirectional")
    each = [count, *[4 * hidden] * d.coin()]
    inputs = [d.floats(steps, batch, size)]
    inputs += [weight(d, np.int8, count, rows, 4 * hidden) for rows in (size, hidden)]
    inputs += [d.maybe(d.floats(count, 8 * hidden)), None]
    inputs += [d.maybe(d.floats(count, batch, hidden)) for _ in range(2)]
    inputs += [d.maybe(d.floats(count, 3 * hidden))]
    for _ in range(2):
        inputs += [scale(d, *each, most=0.01), np.zeros(each, np.int8)]
    return contrib("DynamicQuantizeLSTM", inputs, 3, hidden_size=hidden, direction=direction)
