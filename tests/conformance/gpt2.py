#!/usr/bin/env python3
"""Checks examples/gpt2 against transformers and tokenizers, on KILN_DEVICE."""

import argparse
import json
import math
import os
import random
import subprocess
import tempfile
from pathlib import Path

import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

MODEL = "openai-community/gpt2"
PROMPT = "The kiln had cooled by morning, and"
TOKENS = 50
FORMATS = {0: "none", 8: "int8", 4: "int4"}
AWKWARD = [
    *[
        "I'm",
        "'S",
        "'ll",
        "\u2019s",
        "don't",
        "''re",
        "12,345.6",
        "a" * 300,
        "=" * 70,
        "\0",
        "\x7f",
    ],
    *[" ", "  ", "\n", "\n\n", "\r\n", "\t", "\v", "\f", "\x1c", "\x1f", "\x85", "\xa0", "\xad"],
    *["\u1680", "\u180e", "\u2003", "\u200b", "\u2028", "\u2029", "\u202f", "\u3000", "\ufeff"],
    *["é", "e\u0301", "ß", "İ", "ǅ", "ʰ", "Ⅷ", "½", "²", "٣٤", "๓", "日本語", "한국어", "мир"],
    *[
        "नमस्ते",
        "שָׁלוֹם",
        "مرحبا",
        "👩‍👩‍👧",
        "🇳🇴",
        "❤️",
        "\U0001d518",
        "𠀀",
        "\ue000",
        "\ufffd",
        "\U0010ffff",
    ],
    *["<|endoftext|>", "<|endoftext", "<|", "Ġ", "word", " word", "_", "#version"],
]


def run(program, model, *options):
    command = [program, "--model", model, *map(str, options)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def require(is_met, text):
    print(("ok: " if is_met else "FAILED: ") + text, flush=True)
    if not is_met:
        raise SystemExit(1)


def check_tokenizer(program, folder):
    draw = random.Random(0)
    pairs = [a + b for a in AWKWARD for b in AWKWARD]
    text = "".join(pairs + draw.choices(AWKWARD, k=20000)) + "  "
    (folder / "awkward").write_bytes(text.encode())
    expected = AutoTokenizer.from_pretrained(MODEL).backend_tokenizer.encode(text).ids
    actual = [int(word) for word in run(program, MODEL, "--encode", folder / "awkward").split()]
    require(actual == expected, f"{len(expected)} tokens of awkward text")


def rounded(weight, bits):
    """What a matrix [outputs, inputs] becomes, by docs/topics/weights.md#quantized-files."""
    blocks, limit = weight.reshape(-1, 32), 2 ** (bits - 1)
    high, low = blocks.amax(1, keepdim=True), blocks.amin(1, keepdim=True)
    scales = torch.where(high > -low, high, low) / -limit
    integers = (blocks / scales).nan_to_num().round().clamp(-limit, limit - 1)
    return (integers * scales).reshape(weight.shape)


def load(name, bits):
    model = GPT2LMHeadModel.from_pretrained(name).eval()
    for path, weight in model.named_parameters() if bits else []:
        if "wte" in path:
            balance = model.transformer.ln_f.weight.abs().clamp(min=1).sqrt()
            weight.copy_(rounded(weight * balance, 8) / balance)
        elif ".c_" in path and weight.dim() == 2:
            weight.copy_(rounded(weight.T, bits).T)
    return model


def check_tokens(program, name, prompt, formats):
    """One pass over Kiln's tokens shows whether each was the likeliest after those before it."""
    for bits in formats:
        model, word = load(name, bits), FORMATS[bits]
        output = run(program, name, "--prompt", PROMPT, "--quantize", word, "--numbers")
        tokens = [int(word) for word in output.splitlines()[0].split()]
        logits = model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
        gaps = logits.amax(1) - logits[range(len(tokens)), tokens]
        same = int((gaps == 0).sum())
        # The CPU's quantized kernel rounds its input, which may turn a near tie.
        is_met = len(tokens) == TOKENS and float(gaps.max()) <= (0.01 if bits else 0)
        require(is_met, f"--quantize {word}: {same} are the likeliest; {output.splitlines()[-1]}")


def check_perplexity(program, folder):
    source = Path(__file__).parents[2] / "examples/data/text/genesis.txt"
    text = " ".join(source.read_text().split()[-1500:])
    (folder / "text").write_text(text)
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL).backend_tokenizer.encode(text).ids)
    model, total = load(MODEL, 0), 0.0
    for given, wanted in zip(tokens[:-1].split(1024), tokens[1:].split(1024), strict=True):
        logits = model(given[None]).logits[0]
        total += float(torch.nn.functional.cross_entropy(logits, wanted, reduction="sum"))
    expected = math.exp(total / (len(tokens) - 1))
    for word, share in [("none", 0.001), ("int8", 0.02), ("int4", 0.25)]:
        output = run(program, MODEL, "--perplexity", folder / "text", "--quantize", word)
        actual = float(output.split()[4])
        is_met = abs(actual / expected - 1) < share
        require(is_met, f"--quantize {word}: perplexity {actual}, transformers {expected:.3f}")


def write_random_model(folder):
    """Full size, with weights large enough that the tokens vary. Returns the prompt's tokens."""
    torch.manual_seed(0)
    GPT2LMHeadModel(GPT2Config(initializer_range=0.06)).save_pretrained(folder)
    letters = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({word: i for i, word in enumerate(letters)}))
    (folder / "merges.txt").write_text("")
    return [letters.index(letter) for letter in PROMPT.replace(" ", "Ġ")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--random", action="store_true", help="a random model, for want of network")
    parser.add_argument("--bits", type=int, choices=FORMATS, help="only the tokens of one format")
    arguments = parser.parse_args()
    formats = list(FORMATS) if arguments.bits is None else [arguments.bits]
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.random:
            check_tokens(arguments.program, scratch, write_random_model(Path(scratch)), formats)
            return
        check_tokens(
            arguments.program, MODEL, AutoTokenizer.from_pretrained(MODEL).encode(PROMPT), formats
        )
        if arguments.bits is not None:
            return
        check_tokenizer(arguments.program, Path(scratch))
        if os.environ.get("KILN_DEVICE", "").startswith("webgpu"):
            print("skipped: perplexity, which takes a software GPU too long")
        else:
            check_perplexity(arguments.program, Path(scratch))


if __name__ == "__main__":
    main()
