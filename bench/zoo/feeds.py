"""Inputs for the zoo's models. Step 0 has the usual sizes, and each later step has others.

Language models get prose and their own cache of it: on noise, they amplify every rounding.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

Feed = dict[str, Any]
Feeder = Callable[[np.random.Generator, int], Feed]

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROSE = (
    "The potter opened the kiln early in the morning, when the bricks were still warm. Most of the "
    "bowls had come through the night unharmed, and their glaze had turned from grey to a deep "
    "green. She carried them to the long table by the window and looked at each one in the light. "
    "Two had cracked, and one had stuck to the shelf, so she put those aside. The rest would go to "
    "the market on Saturday, together with the cups that she had made the week before. Her father "
    "had built the kiln forty years ago, and he had taught her to judge the heat by the colour of "
    "the flame. Now she had a thermometer, but she still trusted her eyes more. After breakfast "
    "she swept the floor, fetched clay from the cellar, and sat down at the wheel to begin again."
)


@functools.cache
def prose_ids(repository: str) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(repository)(PROSE, return_tensors="np").input_ids


@functools.cache
def smollm2_cache() -> list[dict[str, Any]]:
    import torch
    from transformers import AutoModel

    with torch.no_grad():
        model = AutoModel.from_pretrained(SMOLLM2, dtype=torch.float32)
        layers = model(torch.from_numpy(prose_ids(SMOLLM2))).past_key_values.layers
    return [{"key": layer.keys.numpy(), "value": layer.values.numpy()} for layer in layers]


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


def tokens(repository: str, length: int) -> Feeder:
    def feed(_: np.random.Generator, step: int) -> Feed:
        ids = prose_ids(repository)[:, : length - 3 * step]
        return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}

    return feed


def smollm2(length: int, past: int) -> Feeder:
    """New tokens after `past` cached ones. The cache grows if there is one, else the prompt."""

    def feed(_: np.random.Generator, step: int) -> Feed:
        new, old = (length, past + step) if past else (length - 3 * step, 0)
        inputs = {
            "input_ids": prose_ids(SMOLLM2)[:, old : old + new],
            "attention_mask": np.ones((1, old + new), np.int64),
            "position_ids": np.arange(old, old + new)[None],
        }
        for layer, parts in enumerate(smollm2_cache()):
            for name, part in parts.items():
                inputs[f"past_key_values.{layer}.{name}"] = part[:, :, :old].copy()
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


def kokoro(_: np.random.Generator, step: int) -> Feed:
    """The phonemes of "hello world", in a style of zeros, since voices are files of their own."""
    ids = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, *[4] * step, 0]])
    style = np.zeros((1, 256), np.float32)
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def silero(random: np.random.Generator, step: int) -> Feed:
    return {
        "input": 0.1 * noise(random, 1 + step, 576),
        "state": 0.1 * noise(random, 2, 1 + step, 128),
        "sr": np.array(16000),
    }
