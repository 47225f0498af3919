"""Records what PyTorch's layers and optimizers do, for the tests of this folder.

PYTHONPATH=tests/support python tests/nn/make_cases.py
"""

from math import nan

import torch
import torch.nn.functional as F
from torch import nn
from torch_cases import format_case, pattern, write_cases

BATCHES = 7


def set_patterns(model):
    with torch.no_grad():
        for i, parameter in enumerate(model.parameters()):
            parameter.copy_(pattern(i + 1, *parameter.shape) / 2)
    return model


def layer_cases():
    """The outputs are the result and each parameter's gradient of sum(result * pattern 0)."""

    def case(name, numbers, model, x):
        y = set_patterns(model)(x)
        (y * pattern(0, *y.shape)).sum().backward()
        return format_case(name, numbers, [x], [y, *(p.grad for p in model.parameters())])

    yield case("linear", [3, 2, 0], nn.Linear(3, 2), pattern(9, 2, 2, 3))
    yield case("linear", [3, 2, 1], nn.Linear(3, 2, bias=False), pattern(9, 3))
    yield case("conv2d", [2, 3, 0], nn.Conv2d(2, 3, 2), pattern(9, 2, 2, 3, 4))
    options = {"stride": (2, 1), "padding": (0, 2), "dilation": (1, 2), "groups": 2, "bias": False}
    yield case("odd_conv2d", [4, 2, 1], nn.Conv2d(4, 2, (2, 3), **options), pattern(9, 1, 4, 5, 4))
    network = nn.Sequential(
        nn.Conv2d(1, 2, 2),
        nn.ReLU(),
        nn.Dropout(0.5).eval(),
        nn.Conv2d(2, 3, 2),
        nn.AdaptiveAvgPool2d((2, 3)),
        nn.Flatten(1, -1),
        nn.Linear(18, 2),
    )
    yield case("network", [], network, pattern(9, 2, 1, 7, 6))


def train(name, settings, max_value=0, max_norm=0, accumulate=1, decay=1, skips=False):
    """The outputs are the parameters after BATCHES batches.

    The rate is multiplied by `decay` after each update. With `skips`, the middle layer takes part
    only in every second batch, so that it has fewer updates than the others.
    """
    first, middle, last = model = set_patterns(
        nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 2, bias=False), nn.Linear(2, 2))
    )
    keywords = dict(settings)
    if "beta1" in keywords:
        keywords["betas"] = (keywords.pop("beta1"), keywords.pop("beta2"))
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name]
    optimizer = kind(model.parameters(), **keywords)
    for batch in range(BATCHES):
        hidden = torch.tanh(first(pattern(10 + batch, 4, 3)))
        if not skips or batch % 2 == 1:
            hidden = middle(hidden)
        F.mse_loss(last(hidden), pattern(20 + batch, 4, 2)).backward()
        if (batch + 1) % accumulate and batch + 1 < BATCHES:
            continue
        if max_value:
            nn.utils.clip_grad_value_(model.parameters(), max_value)
        if max_norm:
            nn.utils.clip_grad_norm_(model.parameters(), max_norm)
        optimizer.step()
        optimizer.zero_grad()
        optimizer.param_groups[0]["lr"] *= decay
    if name == "sgd":
        own = [settings.get(k, 0) for k in ("momentum", "dampening", "weight_decay", "nesterov")]
    else:
        own = [settings.get(k, nan) for k in ("beta1", "beta2", "eps", "weight_decay")]
        own.append(settings.get("amsgrad", 0))
    numbers = [max_value, max_norm, accumulate, decay, skips, settings.get("lr", 0), *own]
    return format_case(name, numbers, [], list(model.parameters()))


def optimizer_cases():
    rate = {"lr": 0.05}
    momentum = rate | {"momentum": 0.9}
    yield train("sgd", {})
    yield train("sgd", rate | {"weight_decay": 0.1})
    yield train("sgd", rate | {"dampening": 0.5})
    yield train("sgd", momentum)
    yield train("sgd", momentum | {"dampening": 0.3, "weight_decay": 0.1})
    yield train("sgd", momentum | {"nesterov": True, "weight_decay": 0.1})
    for name in ("adam", "adamw"):
        yield train(name, {})
        yield train(name, rate)
        yield train(name, rate | {"beta1": 0.5, "beta2": 0.7, "eps": 0.01, "weight_decay": 0.2})
        yield train(name, rate | {"beta1": 0.0, "beta2": 0.0, "eps": 0.0, "weight_decay": 0.0})
        yield train(name, rate | {"beta1": 0.9, "beta2": 0.5, "amsgrad": True})
    for name, settings in (("sgd", momentum | {"dampening": 0.3}), ("adam", rate)):
        settings = settings | {"weight_decay": 0.1}
        yield train(name, settings, max_value=0.1)
        yield train(name, settings, max_norm=0.5)
        yield train(name, settings, max_norm=100)
        yield train(name, settings, max_value=0.3, max_norm=0.6, accumulate=2)
        yield train(name, settings, accumulate=3)
        yield train(name, settings, decay=0.7)
        yield train(name, settings, skips=True)
        yield train(name, settings, skips=True, accumulate=3)
    yield train("adamw", rate, decay=0.7, skips=True)


if __name__ == "__main__":
    write_cases(__file__, "layers", layer_cases())
    write_cases(__file__, "optimizers", optimizer_cases())
