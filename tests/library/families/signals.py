"""Fourier transforms and window functions."""

import math

import torch
from torch_cases import case, pattern, refused

ROUNDS = 0
F32, F64 = torch.float32, torch.float64
NORMS = ["backward", "forward", "ortho"]
PAD_MODES = ["constant", "reflect", "replicate", "circular"]
WINDOWS = ["hann_window", "hamming_window", "blackman_window", "bartlett_window"]


def as_complex(x):
    return torch.view_as_complex(x.double().contiguous())


def fft(name, x, axis=-1, length=0, norm=0, line=case):
    def function(x):
        given = x.double() if name == "rfft" else as_complex(x)
        y = getattr(torch.fft, name)(given, length or None, axis, NORMS[norm])
        return (y if name == "irfft" else torch.view_as_real(y)).to(x.dtype)

    return line(name, function, [x], [axis, length, norm])


def short_time(name, x, n, window=None, line=case, **options):
    chosen = {"hop": 0, "center": 1, "mode": math.nan, "normalized": 0, "onesided": 1, "length": 0}
    chosen |= options

    def function(x, window):
        common = {
            "hop_length": chosen["hop"] or None,
            "win_length": None if window is None else len(window),
            "window": None if window is None else window.double(),
            **{key: bool(chosen[key]) for key in ("center", "normalized", "onesided")},
        }
        if name == "istft":
            y = torch.istft(as_complex(x), n, length=chosen["length"] or None, **common)
            return y.to(x.dtype)
        mode = PAD_MODES[options.get("mode", 1)]
        y = torch.stft(x.double(), n, pad_mode=mode, return_complex=True, **common)
        return torch.view_as_real(y).to(x.dtype)

    return line(name, function, [x, window], [n, *chosen.values()])


def window(name, length, symmetric, dtype):
    def function(like):
        return getattr(torch, name)(length, not symmetric, dtype=F64).to(like.dtype)

    return case(name, function, [torch.zeros(0, dtype=dtype)], [length, symmetric], False)


def values_only(name, function, inputs, numbers):
    return case(name, function, inputs, numbers, gradients=False)


def fixed():
    """Most are in f64, which a device that compiles its kernels slowly does not have."""

    def wide(*shape):
        return pattern(1, *shape, dtype=F64)

    for n in 1, 2, 7, 36, 37, 67:
        yield fft("rfft", wide(n))
        yield fft("irfft", wide(n // 2 + 1, 2), length=n)
    yield fft("rfft", wide(5, 2), 0, 8, 1)
    yield fft("rfft", pattern(1, 2, 5, dtype=torch.bfloat16), 1, 4, 2)
    yield fft("irfft", wide(3, 2, 2), -2, 0, 2)
    yield fft("fft", wide(2, 3, 2), 0, 3)
    yield from (fft(name, pattern(1, 2, 6, 2)) for name in ("fft", "ifft"))
    yield fft("rfft", torch.zeros(2, 0), line=refused)
    yield fft("rfft", torch.tensor(1.0), line=refused)
    yield fft("rfft", wide(3), length=-1, line=refused)
    yield fft("irfft", wide(1, 2), line=refused)
    yield fft("irfft", wide(3, 3), line=refused)
    yield fft("fft", wide(3, 2), axis=1, line=refused)

    hann = torch.hann_window(8, dtype=F64)
    yield short_time("stft", pattern(1, 9), 8, hann.float(), values_only, hop=4)
    yield short_time("stft", wide(2, 9), 8, hann)
    yield short_time("stft", wide(9), 5, wide(2), center=0, normalized=1, onesided=0)
    yield short_time("stft", wide(5), 4, mode=0)
    yield short_time("istft", pattern(1, 5, 3, 2), 8, hann.float(), values_only, hop=4)
    yield short_time("istft", wide(2, 5, 3, 2), 8, hann)
    yield short_time("istft", wide(5, 3, 2), 5, hop=3, center=0, onesided=0, length=13)
    yield short_time("stft", wide(4), 8, line=refused)
    yield short_time("stft", wide(9), 4, hann, line=refused)
    yield short_time("stft", wide(9), 3, line=refused)
    yield short_time("istft", wide(5, 3, 2), 8, hann, center=0, line=refused)
    yield short_time("istft", wide(5, 3, 2), 8, hop=9, line=refused)
    yield short_time("istft", wide(4, 3, 2), 8, line=refused)
    for name in WINDOWS:
        yield from (window(name, n, n == 5, F32 if n == 5 else F64) for n in (0, 1, 2, 5, 6))


def drawn(draw):
    def flip():
        return draw.random() < 0.5

    def noise(*shape):
        """Scaled so that the transform's values, and their rounding, stay near 1."""
        return (torch.randn(shape) / math.sqrt(max(shape))).to(draw.choice([F32, F32, F64]))

    def length():
        return draw.randint(2, draw.choice([12, 70, 300, 2500]))

    for name in "rfft", "irfft", "fft", "ifft":
        shape = [draw.randint(1, 2) for _ in range(draw.randint(1, 3))]
        axis = draw.randrange(-len(shape), len(shape))
        shape[axis] = length()
        x = noise(*shape, *([] if name == "rfft" else [2]))
        yield fft(name, x, axis, length() if flip() else 0, draw.randrange(3))

    n = draw.randint(4, draw.choice([12, 80]))
    batch = [draw.randint(1, 3)] if flip() else []
    width = draw.randint(n // 2 + 2, n) if flip() else n
    options = {
        "hop": draw.randint(0, width // 2),
        "center": flip(),
        "normalized": flip(),
        "onesided": flip(),
    }
    x = noise(*batch, n + draw.randint(0, 40))
    weights = (torch.rand(width) + 0.5).to(x.dtype) if flip() else None
    yield short_time("stft", x, n, weights, mode=draw.randrange(4), **options)
    frames = draw.randint(2, 6)
    x = noise(*batch, n // 2 + 1 if options["onesided"] else n, frames, 2).to(x.dtype)
    if weights is not None and width < n:
        options["center"] = True
    elif flip():
        options["length"] = draw.randint(1, n * frames)
    yield short_time("istft", x, n, weights, **options)
    yield window(draw.choice(WINDOWS), length(), flip(), draw.choice([F32, F64, torch.float16]))
