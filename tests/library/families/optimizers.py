"""Several updates of a small network by each optimizer. The inputs are its parameters."""

from contextlib import nullcontext
from math import inf, isnan, nan
from unittest import mock

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import swa_utils
from torch_cases import format_case, pattern

ROUNDS = 2
BATCHES, OVERFLOWING_BATCH = 7, 3

# The options that follow the rate in a case's numbers. NaN leaves one at its default.
OPTIONS = {
    "sgd": ["momentum", "dampening", "weight_decay", "nesterov"],
    "adam": ["beta1", "beta2", "eps", "weight_decay", "amsgrad"],
    "adamw": ["beta1", "beta2", "eps", "weight_decay", "amsgrad"],
    "sparse_adam": ["beta1", "beta2", "eps"],
    "adagrad": ["lr_decay", "weight_decay", "initial_accumulator_value", "eps"],
    "rmsprop": ["alpha", "eps", "weight_decay", "momentum", "centered"],
    "adan": ["beta1", "beta2", "beta3", "eps", "weight_decay"],
    "muon": ["momentum", "weight_decay", "nesterov", "match", "ns_steps", "eps", "cubic", "wide"],
    "lbfgs": [
        "max_iter",
        "max_eval",
        "history_size",
        "tolerance_grad",
        "tolerance_change",
        "wolfe",
    ],
}
LOOP = {
    "max_value": 0,
    "max_norm": 0,
    "accumulate": 1,
    "decay": 1,  # multiplies the rate after each update
    "skips": False,  # the middle layer takes part only in every second batch
    "scale": 0,  # the first loss scale; one batch overflows
    "average": -1,  # the decay of a weight average, or NaN for equal weights
    "start": 0,
}


class Adan(torch.optim.Optimizer):
    """Algorithm 1 of Xie et al. (2022) in its own betas, with moments that start at 0, debiased."""

    def __init__(self, parameters, lr=1e-3, betas=(0.98, 0.92, 0.99), eps=1e-8, weight_decay=0):
        super().__init__(parameters, {"lr": lr})
        self.betas, self.eps, self.decay = [1 - beta for beta in betas], eps, weight_decay

    @torch.no_grad()
    def step(self):
        b1, b2, b3 = self.betas
        rate = self.param_groups[0]["lr"]
        for p in self.param_groups[0]["params"]:
            if p.grad is None:
                continue
            g = p.grad.clone()
            k, m, v, n, last = self.state[p].get("all", (1, 0, 0, 0, g))
            m = (1 - b1) * m + b1 * g
            v = (1 - b2) * v + b2 * (g - last)
            n = (1 - b3) * n + b3 * (g + (1 - b2) * (g - last)) ** 2
            self.state[p]["all"] = (k + 1, m, v, n, g)
            m, v, n = (x / (1 - (1 - b) ** k) for x, b in ((m, b1), (v, b2), (n, b3)))
            p.copy_(
                (p - rate / (n.sqrt() + self.eps) * (m + (1 - b2) * v)) / (1 + self.decay * rate)
            )


class SparseAdamOfRows(torch.optim.SparseAdam):
    """Takes dense gradients, as their rows that are not all zeros."""

    def step(self):
        for p in self.param_groups[0]["params"]:
            p.grad = None if p.grad is None else p.grad.to_sparse(1)
        super().step()


class MuonThenAdamW(torch.optim.Optimizer):
    """`wide` iterates in the parameters' type, and `cubic` with the classical polynomial."""

    def __init__(self, parameters, match=False, cubic=False, wide=False, **options):
        if cubic:
            options["ns_coefficients"] = (1.5, -0.5, 0)
        scaling = "match_rms_adamw" if match else None
        super().__init__(parameters, {})
        self.wide, self.parts = (
            wide,
            [
                torch.optim.Muon(
                    [p for p in parameters if p.dim() == 2], adjust_lr_fn=scaling, **options
                ),
                torch.optim.AdamW([p for p in parameters if p.dim() == 1], 0.02),
            ],
        )
        self.param_groups = [part.param_groups[0] for part in self.parts]

    def step(self):
        with (
            mock.patch("torch.Tensor.bfloat16", lambda x: x.clone()) if self.wide else nullcontext()
        ):
            for part in self.parts:
                part.step()


def optimizer_of(name, parameters, settings):
    options = {key: value for key, value in settings.items() if not key.startswith("beta")}
    if "beta1" in settings:
        options["betas"] = [settings[key] for key in OPTIONS[name] if key.startswith("beta")]
    if options.pop("wolfe", False):
        options["line_search_fn"] = "strong_wolfe"
    own = {"adan": Adan, "muon": MuonThenAdamW, "sparse_adam": SparseAdamOfRows}
    kinds = {key.lower(): value for key, value in vars(torch.optim).items() if key[0].isupper()}
    return (kinds | own)[name](parameters, **options)


def network(sizes, dtype):
    a, b, c = sizes
    shapes = [(b, a), (b,), (b, b), (c, b), (c,)]
    inputs = [pattern(i + 1, *shape, dtype=dtype, scale=0.5) for i, shape in enumerate(shapes)]
    return inputs, nn.ParameterList(x.clone() for x in inputs)


def batch_loss(model, batch, skips):
    first, first_bias, middle, last, last_bias = model
    x = pattern(10 + batch, 4, first.shape[1], dtype=first.dtype)
    hidden = torch.tanh(F.linear(x, first, first_bias))
    if not skips or batch % 2 == 1:
        hidden = F.linear(hidden, middle)
    y = F.linear(hidden, last, last_bias)
    return F.mse_loss(y, pattern(20 + batch, *y.shape, dtype=y.dtype))


def line(name, settings, loop, inputs, outputs):
    own = [settings.get(key, nan) for key in ["lr", *OPTIONS[name]]]
    return format_case(name, [*loop.values(), *own], inputs, outputs)


def train(name, settings, sizes=(3, 2, 2), dtype=torch.float32, **changes):
    """The outputs are the parameters, or their averages, and then any loss scale."""
    loop = LOOP | changes
    inputs, model = network(sizes, dtype)
    optimizer = optimizer_of(name, list(model), settings)
    scaler = torch.amp.GradScaler("cpu", loop["scale"], 4.0, 0.25, 2, enabled=loop["scale"] > 0)
    exponential = swa_utils.get_ema_avg_fn(loop["average"]) if loop["average"] >= 0 else None
    averaged, updates = swa_utils.AveragedModel(model, avg_fn=exponential), 0
    for batch in range(BATCHES):
        factor = inf if loop["scale"] and batch == OVERFLOWING_BATCH else 1
        scaler.scale(batch_loss(model, batch, loop["skips"]) * factor).backward()
        if (batch + 1) % loop["accumulate"] and batch + 1 < BATCHES:
            continue
        scaler.unscale_(optimizer)
        if loop["max_value"]:
            nn.utils.clip_grad_value_(model, loop["max_value"])
        if loop["max_norm"]:
            nn.utils.clip_grad_norm_(model, loop["max_norm"])
        scale = scaler.get_scale()
        scaler.step(optimizer)
        scaler.update()
        model.zero_grad()
        for group in optimizer.param_groups:
            group["lr"] *= loop["decay"]
        if scaler.get_scale() >= scale:
            updates += 1
            if updates > loop["start"]:
                averaged.update_parameters(model)
    averages = (isnan(loop["average"]) or exponential) and updates > loop["start"]
    outputs = list(averaged.module if averages else model)
    if loop["scale"]:
        outputs.append(torch.tensor(scaler.get_scale()))
    return line(name, settings, loop, inputs, outputs)


def minimise(settings, sizes=(3, 2, 2), dtype=torch.float64):
    """Two steps of L-BFGS. After the parameters come both losses and the count of evaluations."""
    inputs, model = network(sizes, dtype)
    optimizer, calls = optimizer_of("lbfgs", list(model), settings), []

    def closure():
        model.zero_grad()
        calls.append(batch_loss(model, 0, False))
        calls[-1].backward()
        return calls[-1]

    losses = [optimizer.step(closure).item() for _ in range(2)]
    summary = torch.tensor([*losses, len(calls)], dtype=dtype)
    return line("lbfgs", settings, LOOP, inputs, [*model, summary])


def fixed():
    """Most are in f64, which shows a small slip and spares a device that compiles its kernels."""
    rate, exact = {"lr": 0.05}, {"dtype": torch.float64}
    momentum = rate | {"momentum": 0.9}
    betas = rate | {"beta1": 0.5, "beta2": 0.7, "eps": 0.01, "weight_decay": 0.2}
    for name in ("sgd", "adam", "adamw", "adagrad", "rmsprop", "adan"):
        yield train(name, {}, **exact)
    yield train("sgd", rate | {"dampening": 0.5, "weight_decay": 0.1}, **exact)
    yield train("sgd", momentum | {"dampening": 0.3, "weight_decay": 0.1}, skips=True, accumulate=3)
    yield train("sgd", momentum | {"nesterov": True}, max_value=0.3, max_norm=0.6, accumulate=2)
    yield train("sgd", momentum, max_norm=100, average=nan, start=2, **exact)
    yield train("adam", betas, max_norm=0.5, scale=1024, average=0.75)
    yield train("adam", betas | {"beta1": 0.0, "beta2": 0.0, "eps": 0.0}, max_value=0.1, **exact)
    yield train("adam", rate, scale=8, accumulate=2, average=nan, skips=True, **exact)
    yield train("adamw", betas | {"amsgrad": True}, decay=0.7, skips=True)
    yield train("adagrad", {"lr_decay": 0.5, "weight_decay": 0.1, "initial_accumulator_value": 2})
    yield train("rmsprop", momentum | {"lr": 0.01, "alpha": 0.8, "eps": 0.1, "centered": True})
    yield train("adan", betas | {"beta3": 0.9})
    yield train("muon", {})
    yield train("muon", {"wide": True}, (2, 5, 3), **exact)
    options = {"nesterov": False, "match": True, "ns_steps": 2, "cubic": True, "wide": True}
    yield train("muon", momentum | options | {"weight_decay": 0.0}, decay=0.5, **exact)
    yield minimise({"max_iter": 4, "lr": 0.5})
    yield minimise({"max_iter": 8, "history_size": 3, "wolfe": True, "lr": 30})
    yield minimise({"wolfe": True, "lr": 0.001, "tolerance_change": 0.01})
    yield minimise({"wolfe": True, "tolerance_grad": 0.05})
    yield minimise(
        {"max_iter": 3, "max_eval": 6, "history_size": 2, "wolfe": True}, dtype=torch.float32
    )
    yield train("sparse_adam", {}, **exact)
    yield train("sparse_adam", rate | {"beta1": 0.5, "beta2": 0.7, "eps": 0.01}, skips=True)


def drawn(draw):
    def some(choices):
        return {key: draw.choice(row) for key, row in choices.items() if draw.random() < 0.5}

    sizes = [draw.choice([1, 2, 3, 5, 9]) for _ in range(3)]
    shares, flag = [0.0, 0.3, 0.8, 0.95], [False, True]
    common = {"lr": [0.003, 0.03, 0.1], "weight_decay": [0.0, 0.02, 0.5]}
    eps = {"eps": [1e-6, 1e-3, 0.1]}
    for name, choices in {
        "sgd": {"momentum": shares[1:], "dampening": shares},
        draw.choice(["adam", "adamw"]): eps | {"amsgrad": flag},
        "adagrad": eps | {"lr_decay": shares, "initial_accumulator_value": shares},
        "rmsprop": eps | {"alpha": shares[1:], "momentum": shares, "centered": flag},
        "adan": eps,
        "muon": eps
        | {"momentum": shares, "ns_steps": [1, 3, 6]}
        | dict.fromkeys(["nesterov", "match", "cubic"], flag),
    }.items():
        settings = some(common | choices) | ({"wide": True} if name == "muon" else {})
        if draw.random() < 0.7:
            # Squares with no memory let one small gradient magnify rounding without bound.
            settings |= {key: draw.choice(shares[1:]) for key in OPTIONS[name] if "beta" in key}
        if name == "sgd" and "momentum" in settings and "dampening" not in settings:
            settings["nesterov"] = draw.choice(flag)
        loop = {"max_value": [0.05, 1], "max_norm": [0.2, 2], "accumulate": [2, 3, 8]}
        loop |= {"decay": [0.5, 1.25], "skips": flag, "scale": [2, 65536]}
        loop |= {"average": [nan, *shares], "start": [1, 3]}
        yield train(name, settings, sizes, torch.float64, **some(loop))
    settings = some({"max_eval": [2, 5, 30], "history_size": [1, 2, 5], "lr": [0.01, 0.3]})
    settings |= some({"tolerance_grad": [0.1, 0.01], "tolerance_change": [0.01, 1e-4]})
    settings["max_iter"] = draw.randint(2, 6)
    yield minimise({"lr": 0.2} | settings, sizes)
    yield minimise(settings | {"wolfe": True} | some({"lr": [3, 50]}), sizes)
