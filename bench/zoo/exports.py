"""Exports PyTorch models to ONNX. Each function gives a module whose arguments are named as in the
model's feed."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
import transformers
from feeds import Feed, pictures
from torch import nn


def export(model: nn.Module, first: Feed, second: Feed, path: Path) -> None:
    """An axis is dynamic if the two feeds differ in it."""
    arguments = inspect.getfullargspec(model.forward)
    names = list(first) if arguments.varargs else arguments.args[1:]
    axes = {
        name: [i for i, size in enumerate(first[name].shape) if size != second[name].shape[i]]
        for name in names
    }
    inputs = tuple(torch.from_numpy(first[name]) for name in names)
    with torch.no_grad():
        torch.onnx.export(
            model.eval(),
            inputs,
            path,
            input_names=names,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


class OfOne(nn.Module):
    """A model of one input, and the entries `keys` of the dictionary that it gives."""

    def __init__(self, model: nn.Module, *keys: str) -> None:
        super().__init__()
        self.model, self.keys = model, keys

    def forward(self, x: Any) -> Any:
        y = self.model(x)
        y = y[0] if isinstance(y, list) else y
        return tuple(y[key] for key in self.keys) if self.keys else y


def timm_model(name: str) -> nn.Module:
    return OfOne(timm.create_model(name, pretrained=True))


def torchvision_model(name: str, *keys: str) -> nn.Module:
    """Its weights are random. With fresh running statistics, the signal would die out."""
    torch.manual_seed(0)
    options = {"weights_backbone": None} if keys else {}
    model = torchvision.models.get_model(name, weights=None, **options)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # or the exporter would merge the equal biases
            parameter.data += 0.05 * torch.rand_like(parameter)
    for layer in model.eval().modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1.0
    random = np.random.default_rng(1)
    batch = np.concatenate([pictures(160, 160)(random, 0)["x"] for _ in range(8)])
    with torch.no_grad():
        model(torch.from_numpy(batch))
    return OfOne(model, *keys)


def hub_model(name: str, kind: str = "AutoModel") -> Any:
    loader = getattr(transformers, kind)
    return loader.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")


def of_signal(name: str, kind: str, *keys: str) -> nn.Module:
    return OfOne(hub_model(name, kind), *keys)


def whisper_encoder(name: str) -> nn.Module:
    return OfOne(hub_model(name).encoder, "last_hidden_state")


def mask_bias(attention_mask: Any, is_causal: bool, positions: Any = None) -> Any:
    """The library's own code for masks cannot be traced, but passes this form through."""
    seen = attention_mask[:, None, None, :].bool()
    if is_causal:
        keys = torch.arange(attention_mask.shape[1])
        seen = seen & ((keys if positions is None else positions[0])[:, None] >= keys)
    return torch.where(seen, 0.0, torch.finfo(torch.float32).min)


class OfText(nn.Module):
    def __init__(self, model: nn.Module, is_causal: bool) -> None:
        super().__init__()
        self.model, self.is_causal = model, is_causal

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        bias = mask_bias(attention_mask, self.is_causal)
        return self.model(input_ids=input_ids, attention_mask=bias)[0]


def text_encoder(name: str, kind: str = "AutoModel") -> nn.Module:
    return OfText(hub_model(name, kind), is_causal=False)


def text_decoder(name: str) -> nn.Module:
    model = hub_model(name, "AutoModelForCausalLM")
    model.config.use_cache = False
    return OfText(model, is_causal=True)


class WhisperDecoder(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = hub_model(name, "WhisperForConditionalGeneration")

    def forward(self, input_ids: Any, audio: Any) -> Any:
        states = self.model.model.decoder(
            input_ids=input_ids,
            attention_mask=mask_bias(torch.ones_like(input_ids), is_causal=True),
            encoder_hidden_states=audio,
            use_cache=False,
        )[0]
        return self.model.proj_out(states)


class CachedDecoder(nn.Module):
    """A language model that takes and gives its keys and values, as the hub's ONNX files do."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = hub_model(name, "AutoModelForCausalLM")

    def forward(self, input_ids: Any, attention_mask: Any, position_ids: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
            cache.layers[layer].keys, cache.layers[layer].values = past[2 * layer : 2 * layer + 2]
        logits = self.model(
            input_ids=input_ids,
            attention_mask=mask_bias(attention_mask, True, position_ids),
            position_ids=position_ids,
            past_key_values=cache,
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))
