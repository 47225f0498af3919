"""Pools. A case's numbers start with the axes and whether it is a layer."""

import math

import torch
import torch.nn.functional as F
from draws import FLOATS, any_tensor
from torch_cases import case, pattern, refused

ROUNDS = 1


def three(values):
    return [*values, 0, 0][:3]


def wide(function):
    """PyTorch lacks some pools in 16 bits, and sums the gradients of others in them."""

    def call(x):
        y = function(x if x.dtype == torch.float64 else x.float())
        return (y[0].to(x.dtype), y[1]) if isinstance(y, tuple) else y.to(x.dtype)

    return call


def max_pool(x, kernel, stride, padding, dilation=None, ceil=False, form="", make=case):
    axes = len(kernel)
    dilation = dilation or [1] * axes
    pool = getattr(F, f"max_pool{axes}d")

    def function(x):
        y = pool(x, kernel, stride, padding, dilation, ceil, True)
        return y if form == "_with_indices" else y[0]

    numbers = [axes, form == "layer", *three(kernel), *three(stride), *three(padding), ceil]
    name = "max_pool" + form.replace("layer", "")
    return make(name, wide(function), [x], numbers + three(dilation))


def avg_pool(x, kernel, stride, padding, ceil=False, exclude=False, divisor=0, layer=False):
    axes = len(kernel)
    options = [kernel, stride, padding, ceil, not exclude] + ([divisor] if divisor else [])
    numbers = [axes, layer, *three(kernel), *three(stride), *three(padding), ceil, exclude, divisor]
    pool = getattr(F, f"avg_pool{axes}d")
    return case("avg_pool", wide(lambda x: pool(x, *options)), [x], numbers)


def adaptive(kind, x, size, form=""):
    pool = getattr(F, f"adaptive_{kind}_pool{len(size)}d")
    options = [size, True] if form == "_with_indices" else [size]
    name = f"adaptive_{kind}_pool" + form.replace("layer", "")
    numbers = [len(size), form == "layer", *three(size)]
    return case(name, wide(lambda x: pool(x, *options)), [x], numbers)


def gradient_of_pools(x):
    y = F.avg_pool1d(F.max_pool1d(x, 3, 2, 1), 2, 1, 1)
    return torch.autograd.grad((y**3).sum(), x, create_graph=True)[0]


def fixed():
    nan, inf = math.nan, math.inf
    corners = torch.tensor([[-inf, -inf, -inf, 2, 2, nan, 1, nan, 0, inf]])
    long = torch.cat([torch.full((1, 10), -inf), pattern(1, 1, 12), corners], 1)
    yield max_pool(corners, [3], [2], [1], form="_with_indices")
    yield max_pool(corners, [2], [1], [1], [2], form="_with_indices")
    yield max_pool(long, [17], [1], [8], form="_with_indices")
    yield max_pool(pattern(2, 1, 2, 20), [20], [20], [0])
    yield max_pool(pattern(2, 1, 303), [2], [1], [0], [300])
    yield max_pool(torch.ones(1, 2, 4, 4), [3, 3], [2, 2], [1, 1], form="_with_indices")
    yield max_pool(pattern(3, 0, 2, 4, 4), [2, 2], [2, 2], [0, 0])
    yield max_pool(pattern(3, 1, 2), [3], [2], [0], ceil=True)
    steps = torch.arange(16 * 5 * 4).reshape(1, 16, 5, 4) * 37
    yield max_pool((steps % 256).to(torch.uint8), [3, 3], [2, 2], [1, 1])
    yield max_pool((steps % 100 - 128).to(torch.int8), [3, 2], [1, 2], [1, 1])
    yield max_pool(
        (steps[:, :1] % 3 - 128).to(torch.int8), [3, 3], [2, 2], [1, 1], form="_with_indices"
    )
    yield max_pool((steps.reshape(1, 16, 20) % 9 - 128).to(torch.int8), [17], [9], [8])
    yield max_pool(pattern(3, 1, 2), [3], [1], [0], make=refused)
    yield max_pool(pattern(3, 1, 8), [3], [1], [2], make=refused)
    yield max_pool(pattern(3, 8, 8), [3, 3], [1, 1], [0, 0], make=refused)
    yield max_pool(pattern(3, 1, 8), [2], [-1], [0], make=refused)
    yield avg_pool(long.nan_to_num(0, 0, 0), [18], [1], [3], exclude=True)
    yield avg_pool(pattern(4, 1, 4, 5), [3, 2], [2, 2], [1, 0], ceil=True)
    yield avg_pool(pattern(4, 1, 2, 4), [2, 2], [2, 1], [0, 0], divisor=3)
    yield avg_pool(torch.full((1, 40), 6e4, dtype=torch.float16), [4], [4], [0])
    yield adaptive("max", corners, [4], "_with_indices")
    yield adaptive("avg", pattern(5, 2, 2, 3, 3), [1, 1])
    yield case("second_derivative", gradient_of_pools, [pattern(6, 1, 2, 7)])
    # Each public function and layer, on sizes that share their kernels.
    for axes in (1, 2, 3):
        x, ones = pattern(axes, 2, *[1] * (axes - 1), 4), [1] * (axes - 1)
        window = [[*ones, 2], [*ones, 2], [0] * axes]
        for form in ("", "layer", "_with_indices"):
            yield max_pool(x, *window, form=form)
            yield adaptive("max", x, [*ones, 2], form)
        for form in ("", "layer"):
            yield avg_pool(x, *window, layer=form == "layer")
            yield adaptive("avg", x, [*ones, 2], form)


def draw_image(draw, sizes):
    leading = [draw.randint(1, 2) for _ in range(draw.randint(1, 2))]
    if draw.random() < 0.25:
        leading[-1] = 9  # enough channels for the CPU's own kernels
    return any_tensor(draw, leading + sizes, draw.choice(FLOATS))


def draw_windows(draw, dilates):
    """Size, kernel, stride, padding and dilation for each axis. No window is all padding."""
    axes = draw.randint(1, 3)
    rows = []
    for _ in range(axes):
        kernel = draw.randint(1, [draw.choice([6, 24]), 4, 3][axes - 1])
        dilation = draw.choice([1, 1, 2, 3][: 5 - axes]) if dilates else 1
        padding = draw.randint(0, kernel // 2)
        least = max((kernel - 1) * dilation + 1 - 2 * padding, dilation, kernel * (axes == 3))
        size = least + draw.randint(0, [9, 5, 2][axes - 1])
        rows.append([size, kernel, draw.choice([1, 2, 3, 5, kernel]), padding, dilation])
    return map(list, zip(*rows, strict=True))


def drawn(draw):
    forms = ["", "layer", "_with_indices"]
    sizes, *window = draw_windows(draw, True)
    yield max_pool(draw_image(draw, sizes), *window, draw.random() < 0.5, draw.choice(forms))
    sizes, *window, _ = draw_windows(draw, False)
    divisor = draw.choice([0, 0, 0, 5]) * (len(sizes) > 1)
    flags = [draw.random() < 0.5 for _ in range(3)]
    yield avg_pool(draw_image(draw, sizes), *window, *flags[:2], divisor, flags[2])
    for kind in ("max", "avg"):
        axes = draw.randint(1, 3)
        sizes, counts = ([draw.randint(1, [25, 7, 4][axes - 1]) for _ in range(axes)] for _ in "ab")
        form = draw.choice(forms[: 3 if kind == "max" else 2])
        yield adaptive(kind, draw_image(draw, sizes), counts, form)
