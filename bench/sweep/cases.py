"""A layer of the sweep, and the layers that are drawn for a CPU."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

# Bounds that keep a layer to some milliseconds.
MAX_ELEMENTS = 1_000_000
MAX_PRODUCTS = 200_000_000


@dataclass(frozen=True)
class Case:
    kind: str
    shape: tuple[int, ...]
    settings: tuple[int, ...] = ()
    channels_last: bool = False
    precision: str = "f32"  # or tf32 or bf16

    def line(self) -> str:
        """As kiln-sweep reads it."""
        numbers = [int(self.channels_last), len(self.shape), *self.shape, *self.settings]
        return " ".join([self.kind, self.precision, *map(str, numbers)])


def image(draw: random.Random, channels: int, axes: int = 2, growth: int = 1) -> tuple[int, ...]:
    """A shape that has room for so much work or so many results for each element."""
    low, high = {1: (100, 3000), 2: (9, 70), 3: (6, 20)}[axes]
    sizes = [draw.randint(low, high) for _ in range(axes)]
    batch = draw.choice([1, 1, 2, 3, 5, 8])
    while batch > 1 and batch * channels * math.prod(sizes) * growth > MAX_ELEMENTS:
        batch -= 1
    return (batch, channels, *sizes)


def convolutions(draw: random.Random) -> Iterator[Case]:
    def conv(axes: int, inputs: int, outputs: int, side: int, **options: int) -> Case:
        stride, dilation, groups = (options.get(key, 1) for key in ("stride", "dilation", "groups"))
        work = outputs // groups * side**axes * MAX_ELEMENTS // MAX_PRODUCTS
        shape = image(draw, inputs, axes, max(work, outputs // inputs, 1))
        settings = (outputs, side, stride, side // 2 * dilation, dilation, groups)
        return Case("conv", shape, settings, axes > 1 and draw.random() < 0.5)

    def width() -> int:
        return draw.choice([5, 12, 17, 24, 32, 40, 48, 72, 96])

    yield conv(2, width(), width(), 3)
    yield conv(2, width(), width(), draw.choice([1, 5]), stride=draw.choice([1, 2]))
    yield conv(2, draw.choice([1, 3, 4]), width(), draw.choice([3, 5]), stride=draw.choice([1, 2]))
    yield conv(2, width(), width(), 3, dilation=draw.choice([2, 3]))
    channels, groups = width(), draw.choice([2, 4, 8])
    side, stride = draw.choice([3, 5, 7]), draw.choice([1, 2])
    yield conv(2, channels, channels, side, stride=stride, groups=channels)
    inputs, outputs = (groups * draw.choice([4, 8, 12]) for _ in range(2))
    yield conv(2, inputs, outputs, 3, groups=groups)
    yield conv(1, width(), width(), draw.choice([3, 7, 15]), dilation=draw.choice([1, 4]))
    yield conv(3, draw.choice([2, 8, 16]), draw.choice([8, 20]), 3, stride=draw.choice([1, 2]))
    for axes in (1, 2):
        settings = (width(), *draw.choice([(2, 2, 0), (4, 2, 1), (3, 2, 1)]))
        shape = image(draw, width(), axes, 8)
        yield Case("conv_transpose", shape, settings, axes > 1 and draw.random() < 0.5)


def products(draw: random.Random) -> Iterator[Case]:
    rows = draw.choice([1, 3, 7, 13, 30])
    yield Case("linear", (rows, draw.randint(200, 1500)), (draw.randint(200, 1500),))
    yield Case("linear", (draw.randint(50, 900), draw.randint(10, 500)), (draw.randint(3, 500),))
    m, k, n = (draw.randint(3, 90) for _ in range(3))
    yield Case("matmul", (draw.randint(4, 100), m, k), (n,))
    queries = (draw.randint(1, 3), draw.randint(2, 6), draw.randint(20, 200))
    yield Case("attention", (*queries, draw.choice([24, 40, 64])), (draw.randint(20, 300),))


def image_layers(draw: random.Random) -> Iterator[Case]:
    def case(kind: str, *settings: int, growth: int = 1) -> Case:
        shape = image(draw, draw.choice([8, 16, 24, 32, 48, 64]), growth=growth)
        return Case(kind, shape, settings, draw.random() < 0.5)

    for kind in ("max_pool", "avg_pool"):
        yield case(kind, *draw.choice([(2, 2, 0), (3, 2, 1), (3, 1, 1)]))
    for kind in ("adaptive_avg_pool", "adaptive_max_pool"):
        yield case(kind, draw.randint(2, 8), draw.randint(2, 8))
    for kind in ("nearest", "bilinear"):
        small = case(kind, growth=4)
        scale = draw.choice([2, 2, 1.5, 0.6])
        sizes = tuple(int(size * scale) for size in small.shape[2:])
        yield Case(kind, small.shape, sizes, small.channels_last)
    yield case("pad", draw.randint(1, 3))
    yield case("unfold", *draw.choice([(3, 1, 1), (3, 2, 0), (4, 4, 0)]), growth=9)
    yield case("pixel_shuffle", 2)
    yield case("batch_norm")
    yield case("group_norm", draw.choice([2, 4, 8]))


def table_layers(draw: random.Random) -> Iterator[Case]:
    def table(elements: int = 300_000) -> tuple[int, int]:
        """From a few long rows to many short ones."""
        columns = int(math.exp(draw.uniform(math.log(3), math.log(elements / 3))))
        return (elements // columns, columns)

    for kind in ("sum", "amax", "var", "softmax", "cumsum", "cat"):
        yield Case(kind, table(), (draw.randint(0, 1),))
    for kind in ("layer_norm", "cross_entropy", "gelu"):
        yield Case(kind, table())
    for kind in ("gather", "index_select", "scatter_add", "scatter_max"):
        shape, axis = table(100_000), draw.randint(0, 1)
        yield Case(kind, shape, (axis, max(2, int(shape[axis] * draw.uniform(0.2, 1.5)))))
    yield Case("sort", table(50_000), (draw.randint(0, 1),))
    shape = table(100_000)
    yield Case("topk", shape, (1, min(shape[1] - 1, draw.randint(1, 50))))


def draw_cpu_cases(seed: int, rounds: int) -> list[Case]:
    draw = random.Random(seed)
    families = (convolutions, products, image_layers, table_layers)
    return [case for _ in range(rounds) for family in families for case in family(draw)]
