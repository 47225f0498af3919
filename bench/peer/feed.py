"""Fresh host data for each step, the same as ../twins/feed.c gives.

The nth draw of a step is a slice of the nth pool, at an offset that depends on the step.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

OFFSETS, OFFSET_STRIDE, OFFSET_UNIT, POOL_SHIFT = 4096, 67, 16, 40

# The bound of integers that are later taken modulo a size.
ANY_INTEGER = 1 << 30


def random_bits(n: Tensor) -> Tensor:
    """The top 31 bits of SplitMix64's outputs, in int64 arithmetic that wraps."""

    def shifted(bits: Tensor, places: int) -> Tensor:
        return (bits >> places) & ((1 << (64 - places)) - 1)

    bits = (n + 1) * (0x9E3779B97F4A7C15 - 2**64)
    bits = (bits ^ shifted(bits, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = (bits ^ shifted(bits, 27)) * (0x94D049BB133111EB - 2**64)
    return shifted(bits ^ shifted(bits, 31), 33)


class Feed:
    def __init__(self) -> None:
        self.pools: dict[int, Tensor] = {}
        self.draws = self.offset = 0

    def begin_step(self, step: int) -> None:
        self.draws, self.offset = 0, step * OFFSET_STRIDE % OFFSETS * OFFSET_UNIT

    def draw(self, shape: tuple[int, ...], convert: Callable[[Tensor], Tensor]) -> Tensor:
        index, count = self.draws, math.prod(shape)
        self.draws += 1
        needed = count + OFFSETS * OFFSET_UNIT
        if index not in self.pools or len(self.pools[index]) < needed:
            self.pools[index] = convert(random_bits(torch.arange(needed) + (index << POOL_SHIFT)))
        # Detached, so that torch.compile does not take the pool for a part of its input.
        return self.pools[index][self.offset : self.offset + count].view(shape).detach()

    def floats(self, *shape: int) -> Tensor:
        return self.draw(shape, lambda bits: (bits >> 7).float() / (1 << 22) - 2)

    def integers(self, bound: int, *shape: int) -> Tensor:
        return self.draw(shape, lambda bits: bits % bound)

    def lengths(self, count: int, least: int, most: int) -> Tensor:
        return least + self.integers(ANY_INTEGER, count) % (most - least + 1)

    def images(self, count: int, height: int, width: int) -> Tensor:
        """Bytes, channels last; `pixels` converts them on the device."""
        return self.draw((count, height, width, 3), lambda bits: (bits & 255).to(torch.uint8))


def pixels(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2).float() / 64 - 2
