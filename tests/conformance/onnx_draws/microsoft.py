"""ONNX Runtime's own floating-point operators."""

import numpy as np

from .case import Case, drawer


def contrib(op, inputs, outputs=1, **attributes):
    return Case(f"com.microsoft.{op}", 1, inputs, outputs, **attributes)


def int32(d, *shape, low, high):
    return d.integers(*shape, low=low, high=high, dtype=np.int32)


@drawer
def microsoft_gelu(d):
    x = d.floats(*d.sizes(d.randint(1, 3)), low=-4, high=4)
    bias = d.floats(x.shape[-1])
    return d.pick(
        contrib("Gelu", [x]),
        contrib("BiasGelu", [x, bias]),
        contrib("FastGelu", [x, d.maybe(bias)]),
        contrib("QuickGelu", [x], alpha=d.maybe(0.7)),
    )


@drawer
def fused_matmul(d):
    batch, (m, n, k) = d.sizes(d.randint(0, 2)), d.sizes(3)
    operands, attributes = [], {"alpha": d.maybe(0.5)}
    for name, shape in ("A", [m, k]), ("B", [k, n]):
        transposes, moves = d.coin(), bool(batch) and d.coin()
        rows, columns = shape[::-1] if transposes else shape
        operands.append(d.floats(*([rows, *batch] if moves else [*batch, rows]), columns))
        attributes |= {f"trans{name}": int(transposes), f"transBatch{name}": int(moves)}
    return contrib("FusedMatMul", operands, **attributes)


@drawer
def fused_product(d):
    names = {"Relu": [], "Tanh": [], "Sigmoid": [], "LeakyRelu": [0.2], "HardSigmoid": [0.3, 0.4]}
    if d.coin():
        name, numbers = d.choice([*names.items(), ("Clip", [-0.2, 0.5])])
        inputs = [d.floats(2, 3, 5, 4), d.floats(2, 3, 3, 3), d.maybe(d.floats(2))]
        inputs.append(d.maybe(d.floats(2, 2, 5, 4)))
        settings = {"activation": name, "activation_params": numbers or None}
        return contrib("FusedConv", inputs, pads=[1] * 4, **settings)
    others = {"Elu": [0.5], "Softplus": [], "Softsign": [], "ScaledTanh": [2.0, 0.5]}
    name, numbers = d.choice([*(names | others).items()])
    settings = dict(zip(("activation_alpha", "activation_beta"), numbers, strict=False))
    inputs = [d.floats(3, 4), d.floats(4, 4), d.maybe(d.floats(4))]
    return contrib("FusedGemm", inputs, activation=name, transB=d.flag(), **settings)


@drawer
def skip_norm(d):
    shape = [*d.sizes(d.randint(1, 2)), d.randint(3, 9)]
    x, row = d.floats(*shape), shape[-1]
    skip = d.floats(*d.pick(shape, shape, shape[-2:]))
    gamma, beta, bias = d.floats(row), d.maybe(d.floats(row)), d.maybe(d.floats(row))
    outputs, epsilon = d.pick([0], [0, 3]), d.maybe(0.01)
    return d.pick(
        contrib("SkipLayerNormalization", [x, skip, gamma, beta, bias], outputs, epsilon=epsilon),
        contrib(
            "SkipSimplifiedLayerNormalization", [x, skip, gamma, bias], outputs, epsilon=epsilon
        ),
        Case("SimplifiedLayerNormalization", 21, [x, gamma], d.randint(1, 2), epsilon=epsilon),
    )


def embedding_inputs(d, draw_table):
    batch, length, width, has_segments = *d.sizes(2), d.randint(3, 8), d.coin()
    tables = [draw_table(rows, width) for rows in (9, 6, 2)]
    mask = (np.arange(length) < int32(d, batch, 1, low=1, high=length)).astype(np.int32)
    return [
        int32(d, batch, length, low=0, high=8),
        int32(d, batch, length, low=0, high=1) if has_segments else None,
        *tables[:2],
        tables[2] if has_segments else None,
        draw_table(width),
        draw_table(width),
        d.maybe(mask),
    ]


@drawer
def embed_norm(d):
    inputs = embedding_inputs(d, d.floats)
    batch, length = inputs[0].shape
    positions = d.maybe(int32(d, d.pick(1, batch), length, low=0, high=5))
    outputs = d.randint(2, 3)
    return contrib("EmbedLayerNormalization", [*inputs, positions], outputs, epsilon=d.maybe(0.01))


def padding_mask(d, batch, queries, keys, has_starts):
    """Every query sees a key: with a large filter value, one that sees none is all rounding."""
    ends = int32(d, batch, low=1, high=keys)
    raw = int32(d, *d.pick([batch, keys], [batch, queries, keys]), low=0, high=1)
    raw[..., 0] = 1
    starts = [np.concatenate([ends, int32(d, batch, low=0, high=9) % ends])] * has_starts
    return d.pick(None, ends, raw, raw, *starts)


def attention_settings(d, heads):
    return {"num_heads": heads, "scale": d.maybe(0.3), "mask_filter_value": d.pick(None, -3.0)}


@drawer
def microsoft_attention(d):
    batch, length, heads, width, inputs = d.sizes(5)
    past, is_causal = d.pick(0, 0, 1, 3), d.coin()
    sizes = [heads * width] * 2 + [heads * (width if past else d.randint(1, 4))]
    keys = past + length
    return contrib(
        "Attention",
        [
            d.floats(batch, length, inputs),
            d.floats(inputs, sum(sizes)),
            d.floats(sum(sizes)),
            padding_mask(d, batch, length, keys, not is_causal),
            d.floats(2, batch, heads, past, width) if past else None,
            None if past else d.maybe(d.floats(d.pick(1, batch), d.pick(1, heads), length, keys)),
        ],
        2 if past else 1,
        unidirectional=int(is_causal),
        qkv_hidden_sizes=sizes if sizes[0] != sizes[2] else None,
        **attention_settings(d, heads),
    )


@drawer
def multi_head_attention(d):
    batch, length, heads, width = d.sizes(4)
    kind = d.pick("self", "past", "cross", "cached cross")
    new = d.randint(1, 5) if "cross" in kind else length
    past = d.randint(1, 3) if kind == "past" else 0
    shape = [batch, heads, new, width] if kind == "cached cross" else [batch, new, heads * width]
    return contrib(
        "MultiHeadAttention",
        [
            d.floats(batch, length, heads * width),
            d.floats(*shape),
            d.floats(*shape),
            d.maybe(d.floats(3 * heads * width)),
            padding_mask(d, batch, length, past + new, has_starts=False),
            d.maybe(d.floats(d.pick(1, batch), d.pick(1, heads), length, past + new)),
            *(d.floats(batch, heads, past, width) for _ in range(2 if past else 0)),
        ],
        3 if past or (kind == "self" and d.coin()) else 1,
        unidirectional=None if "cross" in kind else d.flag(),
        **attention_settings(d, heads),
    )


@drawer
def microsoft_rotary(d):
    batch, length, heads, pairs = d.sizes(4)
    turned = d.pick(pairs, d.randint(1, pairs))
    shape = d.pick([batch, length, heads * 2 * pairs], [batch, heads, length, 2 * pairs])
    positions = d.integers(*d.pick([1], [batch, length]), low=0, high=4)
    sizes = {"rotary_embedding_dim": 2 * turned, "num_heads": heads}
    return contrib(
        "RotaryEmbedding",
        [d.floats(*shape), positions, d.floats(9, turned), d.floats(9, turned)],
        interleaved=d.flag(),
        **(sizes if turned < pairs or d.coin() else {}),
    )


@drawer
def group_query_attention(d):
    batch, groups, sharing = d.sizes(3, 1, 2)
    heads, width, past = groups * sharing, d.pick(16, 32), d.pick(0, 1, 5)
    length = 1 if past and batch > 1 else d.randint(1, 4)
    total = past + length
    lasts = int32(d, batch, low=length - 1 if d.coin() else total - 1, high=total - 1)
    parts = [d.floats(batch, length, count * width) for count in (heads, groups, groups)]
    held = past + d.pick(0, 0, 0, 6)
    rotates, pairs = d.coin(), d.pick(8, width // 2)
    return contrib(
        "GroupQueryAttention",
        [
            *d.pick(parts, [np.concatenate(parts, 2), None, None]),
            *(d.floats(batch, groups, held, width) for _ in range(2)),
            lasts,
            np.array(total, np.int32),
            *(d.floats(16, pairs) if rotates else None for _ in range(2)),
            d.maybe(d.integers(batch, length, low=0, high=9)) if rotates else None,
            d.maybe(d.floats(d.pick(1, batch), d.pick(1, heads), length, total)),
            d.pick(None, None, d.floats(heads)),
        ],
        3,
        num_heads=heads,
        kv_num_heads=groups,
        do_rotary=int(rotates),
        rotary_interleaved=d.flag(),
        scale=d.maybe(0.3),
        smooth_softmax=d.pick(None, None, 1),
        softcap=d.pick(None, None, 0.8),
        local_window_size=d.pick(None, -1, 1, 3),
    )
