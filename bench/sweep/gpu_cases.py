"""Draws the layers of the sweep for a GPU."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace

from cases import Case

# Of a layer's largest tensor: enough that the GPU, and not the host, sets the pace.
ELEMENTS = 16_000_000
MAX_PRODUCTS_PER_ELEMENT = 600

PRODUCTS = {"conv", "conv_transpose", "linear", "matmul", "attention", "lstm", "gru"}
# PyTorch rounds each partial sum of these to bf16, and so gets another result.
F32_ONLY = {"cumsum", "index_add", "scatter_max"}


class Drawer:
    def __init__(self, seed: int, elements: int) -> None:
        self.random, self.elements = random.Random(seed), elements

    def one_of(self, *choices: int) -> int:
        return self.random.choice(choices)

    def between(self, low: float, high: float) -> int:
        """Each doubling is as likely as the next."""
        return round(math.exp(self.random.uniform(math.log(low), math.log(max(low, high)))))

    def fitting(self, each: float) -> int:
        """How many items of so many elements fill most of a tensor."""
        return max(1, int(self.elements * self.random.uniform(0.6, 1) / each))

    def image(self, channels: int, axes: int = 2, growth: float = 1) -> tuple[int, ...]:
        low, high = {1: (400, 8000), 2: (13, 120), 3: (8, 36)}[axes]
        room = (self.elements / (2 * channels * max(growth, 1))) ** (1 / axes)
        sizes = [self.between(low, min(high, room)) for _ in range(axes)]
        return (self.fitting(channels * math.prod(sizes) * max(growth, 1)), channels, *sizes)

    def channels_last(self, axes: int = 2) -> bool:
        return axes > 1 and self.random.random() < 0.5

    def width(self) -> int:
        return self.one_of(24, 40, 64, 72, 96, 128, 144, 200, 256)

    def table(self, share: float = 1) -> tuple[int, int]:
        """From a few long rows to many short ones."""
        columns = self.between(3, self.elements * share / 16)
        return (self.fitting(columns / share), columns)

    def conv(self, axes: int, inputs: int, outputs: int, side: int, **options: int) -> Case:
        stride, dilation, groups = (options.get(key, 1) for key in ("stride", "dilation", "groups"))
        products = outputs / groups * (side / stride) ** axes
        growth = max(products / MAX_PRODUCTS_PER_ELEMENT, outputs / inputs / stride**axes)
        settings = (outputs, side, stride, side // 2 * dilation, dilation, groups)
        return Case("conv", self.image(inputs, axes, growth), settings, self.channels_last(axes))

    def dense_convolutions(self) -> Iterator[Case]:
        width, one_of = self.width, self.one_of
        yield self.conv(2, width(), width(), 3, dilation=one_of(1, 1, 2))
        yield self.conv(2, width(), width(), one_of(1, 5), stride=one_of(1, 2))
        yield self.conv(2, one_of(1, 3, 4), one_of(32, 64), one_of(3, 7), stride=2)
        yield self.conv(1, width(), width(), one_of(3, 7, 15), dilation=one_of(1, 4))
        yield self.conv(3, one_of(8, 16, 32), one_of(20, 32), 3, stride=one_of(1, 2))

    def grouped_convolutions(self) -> Iterator[Case]:
        one_of = self.one_of
        for axes, side, stride, multiplier in (
            (1, one_of(3, 4, 15, 31), 1, 1),
            (2, 3, 1, 1),
            (2, one_of(5, 7), 1, 1),
            (2, one_of(3, 5), 2, one_of(1, 2)),
            (3, 3, one_of(1, 2), 1),
        ):
            groups = self.width()
            yield self.conv(axes, groups, groups * multiplier, side, stride=stride, groups=groups)
        for axes in (1, 2, 3):
            groups = one_of(8, 16, 32)
            channels = groups * one_of(2, 4, 8)
            yield self.conv(axes, channels, channels, 3, stride=one_of(1, 1, 2), groups=groups)

    def transposed_convolutions(self) -> Iterator[Case]:
        one_of = self.one_of
        for axes, stride, outputs in (
            (1, one_of(4, 5, 8), self.width()),
            (1, one_of(64, 128, 160), one_of(1, 2)),
            (2, 2, self.width()),
            (2, one_of(4, 8), one_of(3, 21)),
            (3, 2, one_of(16, 32)),
        ):
            inputs, overlap = self.width(), one_of(1, 2)
            shape = self.image(inputs, axes, outputs * stride**axes / inputs)
            settings = (outputs, overlap * stride, stride, (overlap - 1) * stride // 2)
            yield Case("conv_transpose", shape, settings, self.channels_last(axes))

    def products(self) -> Iterator[Case]:
        between, side = self.between, math.sqrt(self.elements)
        inputs = between(side / 2, side * 2)
        yield Case("linear", (self.one_of(1, 3, 13, 30), inputs), (self.fitting(inputs),))
        for step in (1, 64):
            k, n = (step * between(100 / step, side / 2 / step) for _ in range(2))
            yield Case("linear", (self.fitting(max(k, n)), k), (n,))
        m, k, n = (between(8, 200) for _ in range(3))
        yield Case("matmul", (self.fitting(max(m * k, k * n, m * n)), m, k), (n,))

    def sequence_layers(self) -> Iterator[Case]:
        between, one_of, side = self.between, self.one_of, math.sqrt(self.elements)
        for length, head, is_causal, dropout in (
            (between(50, 300), one_of(40, 64, 80), 0, 0),
            (between(100, 600), 64, 0, 10),
            (between(side / 4, side), one_of(64, 128), 1, 0),
            (between(side / 16, side / 4), one_of(96, 160, 256), one_of(0, 1), 0),
        ):
            heads = one_of(4, 6, 12)
            shape = (self.fitting(4 * heads * length * head), heads, length, head)
            yield Case("attention", shape, (length, is_causal, dropout))
        for kind in ("lstm", "gru"):
            inputs, hidden = (8 * between(side / 400, side / 40) for _ in range(2))
            yield Case(kind, (between(30, 200), between(4, 128), inputs), (hidden,))

    def image_layers(self) -> Iterator[Case]:
        def case(kind: str, *settings: int, growth: int = 1) -> Case:
            return Case(kind, self.image(self.width(), 2, growth), settings, self.channels_last())

        for kind in ("max_pool", "avg_pool"):
            yield case(kind, *self.random.choice([(2, 2, 0), (3, 2, 1), (3, 1, 1)]))
        for kind in ("adaptive_avg_pool", "adaptive_max_pool"):
            yield case(kind, self.between(1, 8), self.between(1, 8))
        for kind in ("nearest", "bilinear"):
            small, scale = case(kind, growth=4), self.random.choice([2, 2, 1.5, 0.6])
            yield replace(small, settings=tuple(int(size * scale) for size in small.shape[2:]))
        yield case("pad", self.between(1, 3))
        yield case("unfold", *self.random.choice([(3, 1, 1), (3, 2, 0), (4, 4, 0)]), growth=9)
        yield case("pixel_shuffle", 2)
        yield case("batch_norm")
        yield case("group_norm", self.one_of(2, 4, 8))

    def table_layers(self) -> Iterator[Case]:
        for kind in ("sum", "amax", "var", "softmax", "cumsum", "cat"):
            yield Case(kind, self.table(), (self.one_of(0, 1),))
        for kind in ("layer_norm", "rms_norm"):
            width = self.between(48, 8192)
            yield Case(kind, (self.fitting(width), width))
        for kind in ("cross_entropy", "gelu"):
            yield Case(kind, self.table())

    def index_layers(self) -> Iterator[Case]:
        between, one_of = self.between, self.one_of
        for kind in ("gather", "index_select", "scatter_add", "scatter_max"):
            shape, axis = self.table(1 / 4), one_of(0, 1)
            yield Case(kind, shape, (axis, max(2, between(shape[axis] / 5, shape[axis] * 1.5))))
        for are_few in (True, False):
            width = one_of(1, 16, 50, 128)
            rows = self.fitting(max(width, 16))
            yield Case("index_add", (rows, width), (between(2, 100) if are_few else rows // 3 + 1,))
        for are_few in (True, False):
            width = one_of(32, 100, 256, 768)
            rows = between(2, 500) if are_few else self.fitting(width)
            yield Case("embedding", (rows, width), (self.fitting(2 * width),))
        width, degree = one_of(32, 100, 256), between(4, 30)
        nodes = self.fitting(width * degree / 2)
        yield Case("neighbour_sum", (nodes, width), (nodes * degree,))

    def sorting_layers(self) -> Iterator[Case]:
        between, long = self.between, self.elements / 100
        for columns in (between(8, 2000), between(long / 10, long * 10)):
            yield Case("sort", (self.fitting(4 * columns), columns), (1,))
        for columns, k in ((between(8, 256), between(1, 8)), (between(long / 8, long), 50)):
            yield Case("topk", (self.fitting(2 * columns), columns), (1, min(k, columns)))

    def cases(self) -> Iterator[Case]:
        yield from self.dense_convolutions()
        yield from self.grouped_convolutions()
        yield from self.transposed_convolutions()
        yield from self.products()
        yield from self.sequence_layers()
        yield from self.image_layers()
        yield from self.table_layers()
        yield from self.index_layers()
        yield from self.sorting_layers()

    def in_some_precision(self, case: Case) -> Case:
        if case.kind in PRODUCTS:
            return replace(case, precision=self.random.choice(["f32", "tf32", "bf16", "bf16"]))
        if case.kind in F32_ONLY:
            return case
        return replace(case, precision=self.random.choice(["f32", "bf16"]))


def draw_gpu_cases(seed: int, rounds: int, elements: int, f32_only: bool) -> list[Case]:
    """A seed gives the same sizes with and without `f32_only`."""
    drawer = Drawer(seed, elements)
    cases = [case for _ in range(rounds) for case in drawer.cases()]
    return cases if f32_only else [drawer.in_some_precision(case) for case in cases]
