"""Writes the lines that torch_cases.h describes."""

import math
from pathlib import Path

import torch

DTYPE_NAMES = {
    torch.bool: "bool",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}


def pattern(number, *shape, dtype=torch.float32):
    """The values of pattern_tensor. As an input, the tensor is written by its number alone."""
    i = torch.arange(math.prod(shape))
    values = ((i * i * 7 + i * 23 + number * 17) % 62 * 2 - 61) / 32
    result = values.reshape(shape).to(dtype)
    result.pattern = number
    return result


def format_number(value, digits=9):
    return str(int(value)) if isinstance(value, int) else f"{value:.{digits}g}"


def format_tensor(x, f32_digits):
    if x is None:
        return "none"
    head = f"{DTYPE_NAMES[x.dtype]}[{','.join(map(str, x.shape))}]"
    if hasattr(x, "pattern"):
        return f"{head}~{x.pattern}"
    digits = {torch.float64: 17, torch.float32: f32_digits}.get(x.dtype, 5)
    return " ".join([head, *(format_number(v, digits) for v in x.flatten().tolist())])


def format_case(name, numbers, inputs, outputs):
    return " ".join(
        [name, *map(format_number, numbers), ":"]
        + [format_tensor(x, 9) for x in inputs]
        + ["=>"]
        + [format_tensor(x, 7) for x in outputs]
    )


def write_cases(script, name, lines):
    """Writes cases/NAME.txt beside the script."""
    path = Path(script).parent / "cases" / f"{name}.txt"
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(line + "\n" for line in lines))
