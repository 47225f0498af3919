"""The layers of layers.c in PyTorch, with the same operands."""

import math
import time
import warnings
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from cases import Case
from torch import Tensor

PRIME = 2147483647
GRADIENT_SALT, INDEX_SALT = 5, 6
MIN_ROUNDS = 4
SECONDS_EACH = 0.02
GPU_ROUND_SECONDS = 0.005

Run = Callable[[], Sequence[Tensor]]


def hashes(shape: Sequence[int], salt: int, device: str) -> Tensor:
    mixed = torch.arange(1, math.prod(shape) + 1, device=device) * 48271 % PRIME
    return (mixed * (mixed + salt * 1000003) % PRIME).reshape(shape)


class Layer:
    """Operands are made at their first use. The first is the input."""

    def __init__(self, case: Case, device: str) -> None:
        self.device = device
        self.dtype = torch.bfloat16 if case.precision == "bf16" else torch.float32
        self.x = self.scrambled(case.shape, 0, case.channels_last).detach().requires_grad_()
        self.operands = [self.x]
        self.index: dict[int, Tensor] = {}
        self.module: torch.nn.Module | None = None

    def scrambled(self, shape: Sequence[int], salt: int, channels_last: bool = False) -> Tensor:
        if channels_last:
            return self.scrambled((shape[0], *shape[2:], shape[1]), salt).movedim(-1, 1)
        return (hashes(shape, salt, self.device).float() * (2 / PRIME) - 1).to(self.dtype)

    def weight(self, slot: int, *shape: int) -> Tensor:
        if slot == len(self.operands):
            self.operands.append(self.scrambled(shape, slot).requires_grad_())
        return self.operands[slot]

    def indices(self, shape: Sequence[int], limit: int, slot: int = 0) -> Tensor:
        if slot not in self.index:
            self.index[slot] = hashes(shape, INDEX_SALT + slot, self.device) % limit
        return self.index[slot]

    def resized(self, axis: int, size: int) -> list[int]:
        return [size if i == axis else old for i, old in enumerate(self.x.shape)]

    def affine(self, axis: int) -> tuple[Tensor, Tensor]:
        return self.weight(1, self.x.shape[axis]), self.weight(2, self.x.shape[axis])


def conv(at: Layer, x: Tensor, outputs: int, side: int, *rest: int) -> Tensor:
    weight = at.weight(1, outputs, x.shape[1] // rest[-1], *[side] * (x.dim() - 2))
    function = (F.conv1d, F.conv2d, F.conv3d)[x.dim() - 3]
    return function(x, weight, at.weight(2, outputs), *rest)


def conv_transpose(at: Layer, x: Tensor, outputs: int, side: int, *rest: int) -> Tensor:
    weight = at.weight(1, x.shape[1], outputs, *[side] * (x.dim() - 2))
    function = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[x.dim() - 3]
    return function(x, weight, at.weight(2, outputs), *rest)


def attention(at: Layer, x: Tensor, keys: int, is_causal: int = 0, percent: int = 0) -> Tensor:
    key, value = (at.weight(slot, *at.resized(2, keys)) for slot in (1, 2))
    return F.scaled_dot_product_attention(
        x, key, value, dropout_p=percent / 100, is_causal=bool(is_causal)
    )


def recurrent(at: Layer, kind: Callable[..., torch.nn.Module], hidden: int) -> Tensor:
    if at.module is None:
        at.module = kind(at.x.shape[-1], hidden, device=at.device, dtype=at.dtype)
        for slot, parameter in enumerate(at.module.parameters(), 1):
            parameter.detach().copy_(at.scrambled(parameter.shape, slot) / math.sqrt(hidden))
            at.operands.append(parameter)
    return at.module(at.x)[0]


def neighbour_sum(at: Layer, x: Tensor, edges: int) -> Tensor:
    sources, targets = (at.indices([edges], len(x), slot) for slot in (0, 1))
    return torch.zeros_like(x).index_add_(0, targets, x.index_select(0, sources))


def scatter_operands(at: Layer, axis: int, size: int) -> tuple[Tensor, int, Tensor, Tensor]:
    return at.weight(1, *at.resized(axis, size)), axis, at.indices(at.x.shape, size), at.x


KINDS: dict[str, Callable[..., Tensor]] = {
    "conv": conv,
    "conv_transpose": conv_transpose,
    "linear": lambda at, x, n: F.linear(x, at.weight(1, n, x.shape[-1]), at.weight(2, n)),
    "matmul": lambda at, x, n: x @ at.weight(1, x.shape[0], x.shape[-1], n),
    "attention": attention,
    "lstm": lambda at, _, hidden: recurrent(at, torch.nn.LSTM, hidden),
    "gru": lambda at, _, hidden: recurrent(at, torch.nn.GRU, hidden),
    "batch_norm": lambda at, x: F.batch_norm(x, None, None, *at.affine(1), training=True),
    "group_norm": lambda at, x, groups: F.group_norm(x, groups, *at.affine(1)),
    "layer_norm": lambda at, x: F.layer_norm(x, x.shape[-1:], *at.affine(-1)),
    "rms_norm": lambda at, x: F.rms_norm(x, x.shape[-1:], at.weight(1, x.shape[-1]), 2**-23),
    "cross_entropy": lambda at, x: F.cross_entropy(x, at.indices(x.shape[:1], x.shape[1])),
    "gather": lambda at, x, axis, n: x.gather(axis, at.indices(at.resized(axis, n), x.shape[axis])),
    "index_select": lambda at, x, axis, n: x.index_select(axis, at.indices([n], x.shape[axis])),
    "scatter_add": lambda at, _, *s: torch.scatter_add(*scatter_operands(at, *s)),
    "scatter_max": lambda at, _, *s: torch.scatter_reduce(*scatter_operands(at, *s), "amax"),
    "index_add": lambda at, x, n: at.weight(1, *at.resized(0, n)).index_add(
        0, at.indices(x.shape[:1], n), x
    ),
    "embedding": lambda at, x, n: F.embedding(at.indices([n], len(x)), x),
    "neighbour_sum": neighbour_sum,
    "max_pool": lambda _, x, *s: F.max_pool2d(x, *s),
    "avg_pool": lambda _, x, *s: F.avg_pool2d(x, *s),
    "adaptive_avg_pool": lambda _, x, *size: F.adaptive_avg_pool2d(x, size),
    "adaptive_max_pool": lambda _, x, *size: F.adaptive_max_pool2d(x, size),
    "nearest": lambda _, x, *size: F.interpolate(x, size),
    "bilinear": lambda _, x, *size: F.interpolate(x, size, mode="bilinear"),
    "pad": lambda _, x, n: F.pad(x, [n] * 4),
    "unfold": lambda _, x, side, stride, padding: F.unfold(x, side, 1, padding, stride),
    "pixel_shuffle": lambda _, x, factor: F.pixel_shuffle(x, factor),
    "sum": lambda _, x, axis: x.sum(axis),
    "amax": lambda _, x, axis: x.amax(axis),
    "var": lambda _, x, axis: x.var(axis),
    "softmax": lambda _, x, axis: x.softmax(axis),
    "cumsum": lambda _, x, axis: x.cumsum(axis),
    "sort": lambda _, x, axis: x.sort(axis).values,
    "topk": lambda _, x, axis, k: x.topk(k, axis).values,
    "cat": lambda _, x, axis: torch.cat([x, F.silu(x)], axis),
    "gelu": lambda _, x: F.gelu(x),
}


def configure(precision: str) -> None:
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.benchmark = True
    # PyTorch cannot keep bf16 weights in the one block that cuDNN wants, and says so at each call.
    warnings.filterwarnings("ignore", "RNN module weights are not part")


def forward_and_backward(case: Case, device: str) -> Run:
    """No tape outlives a run, since one from another stream would break a capture."""
    layer = Layer(case, device)
    shape = KINDS[case.kind](layer, layer.x, *case.settings).shape
    keeps_layout = case.channels_last and len(shape) == len(case.shape)
    gradient = layer.scrambled(shape, GRADIENT_SALT, keeps_layout)

    def run() -> Sequence[Tensor]:
        y = KINDS[case.kind](layer, layer.x, *case.settings)
        gradients = torch.autograd.grad(y, layer.operands, gradient)
        # A sum's gradient is only a broadcast view. Kiln stores it, as `backward` would.
        return (y.detach(), *(g.contiguous() if 0 in g.stride() else g for g in gradients))

    return run


def captured(run: Run) -> Run:
    """The caller must keep `run`, which owns the tensors that the graph reads."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
        run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        results = run()

    def replay() -> Sequence[Tensor]:
        graph.replay()
        return results

    return replay


def measure(case: Case, device: str) -> list[float]:
    """As kiln-sweep does: the best time in ms, then the sum of each result's magnitudes."""
    configure(case.precision)
    on_gpu = device == "cuda"
    eager = forward_and_backward(case, device)
    run = captured(eager) if on_gpu else eager
    results = run()
    best, total, rounds, count = math.inf, 0.0, 0, 1
    while rounds < MIN_ROUNDS or total < SECONDS_EACH:
        start = time.perf_counter()
        for _ in range(count):
            results = run()
        if on_gpu:
            torch.cuda.synchronize()
        taken = time.perf_counter() - start
        best, total, rounds = min(best, taken / count), total + taken, rounds + 1
        count = math.ceil(GPU_ROUND_SECONDS / best) if on_gpu else 1
    return [1e3 * best, *(t.abs().sum(dtype=torch.float64).item() for t in results)]
