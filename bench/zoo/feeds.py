"""Inputs for the zoo's models. Step 0 has the usual sizes, and each later step has others."""

from collections.abc import Callable
from typing import Any

import numpy as np

Feed = dict[str, Any]
Feeder = Callable[[np.random.Generator, int], Feed]


def noise(random: np.random.Generator, *shape: int) -> Any:
    return random.standard_normal(shape, np.float32)


def pictures(height: int, width: int, growth: int = 0, name: str = "x") -> Feeder:
    """Noise on coarse blocks, so that pictures differ in more than their texture."""

    def feed(random: np.random.Generator, step: int) -> Feed:
        rows, columns = height, width + growth * step
        coarse = noise(random, 1, 3, rows // 16 + 1, columns // 16 + 1).repeat(16, 2).repeat(16, 3)
        return {name: coarse[..., :rows, :columns] + 0.3 * noise(random, 1, 3, rows, columns)}

    return feed


def signal(*shape: int, growth: int = 0) -> Feeder:
    return lambda random, step: {"x": noise(random, *shape[:-1], shape[-1] + growth * step)}


def tokens(length: int) -> Feeder:
    def feed(random: np.random.Generator, step: int) -> Feed:
        ids = random.integers(1000, 20000, (1, length - 3 * step))
        return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}

    return feed


def smollm2(length: int, past: int) -> Feeder:
    """New tokens after `past` cached ones. The cache grows if there is one, else the prompt."""

    def feed(random: np.random.Generator, step: int) -> Feed:
        new, old = (length, past + step) if past else (length - 3 * step, 0)
        inputs = {
            "input_ids": random.integers(1000, 20000, (1, new)),
            "attention_mask": np.ones((1, old + new), np.int64),
            "position_ids": np.arange(old, old + new)[None],
        }
        for layer in range(30):
            for part in ("key", "value"):
                inputs[f"past_key_values.{layer}.{part}"] = 0.3 * noise(random, 1, 3, old, 64)
        return inputs

    return feed


def transcript(random: np.random.Generator, step: int) -> Feed:
    return {
        "input_ids": random.integers(1000, 20000, (1, 24 + step)),
        "audio": noise(random, 1, 1500, 384),
    }


def piper(random: np.random.Generator, step: int) -> Feed:
    ids = random.integers(14, 60, (1, 40 + 3 * step))
    scales = np.array([0, 1, 0], np.float32)  # no noise, so that both sides say the same
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def kokoro(random: np.random.Generator, step: int) -> Feed:
    ids = np.pad(random.integers(43, 69, (1, 10 + step)), ((0, 0), (1, 1)))
    style = 0.1 * noise(random, 1, 256)
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def silero(random: np.random.Generator, step: int) -> Feed:
    return {
        "input": 0.1 * noise(random, 1 + step, 576),
        "state": 0.1 * noise(random, 2, 1 + step, 128),
        "sr": np.array(16000),
    }
