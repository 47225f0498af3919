"""The grouped linear function and the mixture of experts, as plain loops over the groups."""

import torch
import torch.nn.functional as F
from torch_cases import case, pattern

ROUNDS = 3
F32, F64, BF16 = torch.float32, torch.float64, torch.bfloat16


def grouped_linear(x, weight, bias, sizes):
    parts = enumerate(x.split(sizes.tolist()))
    return torch.cat([F.linear(p, weight[i], None if bias is None else bias[i]) for i, p in parts])


def second_order(x, weight, bias, sizes):
    """The gradients of a loss that is not linear, which the case then differentiates."""
    y = grouped_linear(x, weight, bias, sizes)
    return torch.autograd.grad(y.square().sum(), [x, weight, bias], create_graph=True)


def linear_case(sizes, inputs, outputs, has_bias=True, dtype=F32, size_type=torch.int64, name=None):
    operands = [
        pattern(1, sum(sizes), inputs, dtype=dtype),
        pattern(2, len(sizes), outputs, inputs, dtype=dtype, scale=0.25),
        pattern(3, len(sizes), outputs, dtype=dtype) if has_bias else None,
        torch.tensor(sizes, dtype=size_type),
    ]
    return case(name or "grouped_linear", second_order if name else grouped_linear, operands)


def mixture_case(shape, hidden, experts, top_k, gated=False, plain_softmax=False, no_bias=False):
    width = shape[-1]
    sizes = [(experts, width), *[(experts, hidden, width)] * (1 + gated), (experts, width, hidden)]
    shapes = [s for size in sizes for s in ([size] if no_bias else [size, size[:-1]])]
    # Patterns would tie the router's scores.
    parameters = [
        torch.randn(shape) if i == 0 else pattern(i, *shape, scale=0.5)
        for i, shape in enumerate(shapes)
    ]

    def mixture(x, *values):
        weights = values if no_bias else values[::2]
        biases = [None] * len(values) if no_bias else values[1::2]

        def linear(layer, expert, row):
            bias = None if no_bias else biases[layer][expert]
            return F.linear(row, weights[layer][expert], bias)

        def expert(i, row):
            if gated:
                return linear(3, i, F.silu(linear(1, i, row)) * linear(2, i, row))
            return linear(2, i, F.gelu(linear(1, i, row)))

        tokens = x.reshape(-1, width)
        probabilities = F.linear(tokens, weights[0], biases[0]).softmax(-1)
        shares, chosen = probabilities.topk(top_k)
        if not plain_softmax:
            shares = shares / shares.sum(-1, keepdim=True)
        rows = [
            sum(shares[t, j] * expert(int(chosen[t, j]), row) for j in range(top_k))
            for t, row in enumerate(tokens)
        ]
        counts = chosen.flatten().bincount(minlength=experts)
        loss = experts * (counts / len(tokens) * probabilities.mean(0)).sum()
        return torch.stack(rows).reshape(shape), loss, counts

    numbers = [hidden, experts, top_k, gated, plain_softmax, no_bias]
    return case("mixture", mixture, [torch.randn(shape), *parameters], numbers)


def fixed():
    yield linear_case([3, 0, 5, 1], 4, 3)
    yield linear_case([0, 0, 9, 0], 4, 3, size_type=torch.int32)
    yield linear_case([5], 3, 2, has_bias=False, size_type=torch.uint8)
    yield linear_case([0, 1, 0, 0, 1, 0], 3, 2)
    yield linear_case([0, 0], 3, 2)
    yield linear_case([2, 1], 0, 2)
    yield linear_case([2, 1], 2, 0)
    yield linear_case([2, 4], 3, 2, dtype=F64)
    yield linear_case([2, 4], 3, 2, has_bias=False, dtype=BF16)
    yield linear_case([3, 0, 4], 3, 2, name="second_order")
    yield mixture_case((2, 4, 4), 5, 4, 2)
    yield mixture_case((7, 4), 3, 3, 2, gated=True, no_bias=True)
    yield mixture_case((6, 3), 4, 3, 1, plain_softmax=True)
    yield mixture_case((3,), 2, 5, 5, gated=True)


def drawn(draw):
    sizes = [draw.choice([0, 1, draw.randint(2, 12)]) for _ in range(draw.randint(1, 6))]
    yield linear_case(sizes, draw.randint(1, 6), draw.randint(1, 6), draw.random() < 0.7)
    experts = draw.randint(2, 5)
    options = [draw.random() < 0.5 for _ in range(3)]
    shape = (draw.randint(1, 9), draw.randint(2, 5))
    yield mixture_case(shape, draw.randint(1, 5), experts, draw.randint(2, experts), *options)
