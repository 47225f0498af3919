"""Matmul, einsum, factorisations and solvers."""

import math

import torch
from torch_cases import case, pattern, refused

ROUNDS = 0
NAN, INF = math.nan, math.inf
F32, F64 = torch.float32, torch.float64

# The same list is in test_linalg.c.
EQUATIONS = [
    "ij,jk",
    "ii",
    "iji->j",
    "...ij,...jk->...ik",
    "b h q d, b h k d -> b h q k",
    "bA",
    "i,j,k->kji",
    "ab,bc,cd,de->ea",
    "bn,anm,bm->ba",
    "i...i,...->...i",
    "...a,a...->",
    "aab,bcc,b->cb",
    ",ij->j",
]
MALFORMED = [
    "ij,jk->il",
    "ij,jk->ii",
    "ij",
    "ij,jk,kl",
    "i1,jk",
    "i..j,jk",
    "ijk,jk",
    "ii,jk",
    "ij,ik",
]


def exactly(name, function, inputs, numbers=(), gradients=True):
    """PyTorch computes in f64, so that its own rounding does not count against Kiln."""

    def call(*xs):
        ys = function(*(x.double() for x in xs))
        return [y.to(xs[0].dtype) for y in ([ys] if isinstance(ys, torch.Tensor) else ys)]

    return case(name, call, inputs, numbers, gradients)


def matrices(*shape, dtype=F32):
    """Well conditioned, with singular values that are well apart."""
    u, s, vh = torch.linalg.svd(torch.randn(shape, dtype=F64), full_matrices=False)
    s = 2 ** torch.linspace(1, -1, s.shape[-1], dtype=F64)
    return ((u * s @ vh * 4096).round() / 4096).to(dtype)


def svd(a, reduced):
    """Only what does not depend on the signs, or on the choice of the extra vectors."""
    u, s, vh = torch.linalg.svd(a, full_matrices=not reduced)
    k = s.shape[-1]
    return u[..., :k] * vh[..., :k, :1].mT, s, vh[..., :k, :] * vh[..., :k, :1], (u.mT @ u).detach()


def svd_case(a, reduced, gradients=True):
    return exactly("svd", lambda a: svd(a, reduced), [a], [reduced], gradients)


def qr(a, complete=False, gradients=True):
    mode = "complete" if complete else "reduced"
    return exactly("qr", lambda a: torch.linalg.qr(a, mode), [a], [complete], gradients)


def solve(a, b, right=False):
    return exactly("solve", lambda a, b: torch.linalg.solve(a, b, left=not right), [a, b], [right])


def triangular(a, b, upper, right, unit):
    def function(a, b):
        return torch.linalg.solve_triangular(a, b, upper=upper, left=not right, unitriangular=unit)

    return exactly("solve_triangular", function, [a, b], [upper, right, unit])


def cholesky(a, upper):
    return exactly("cholesky", lambda a: torch.linalg.cholesky(a, upper=upper), [a], [upper])


def matrix_norm(a, order, keeps):
    numbers = [keeps, NAN if isinstance(order, str) else order, order == "nuc"]
    return exactly(
        "matrix_norm", lambda a: torch.linalg.matrix_norm(a, order, keepdim=keeps), [a], numbers
    )


def second_order(name, function, a):
    """The gradient of a sum of cubes, which the harness differentiates again."""

    def gradient(a):
        ys = function(a)
        total = sum((y**3).sum() for y in ([ys] if isinstance(ys, torch.Tensor) else ys))
        return torch.autograd.grad(total, a, create_graph=True)

    return exactly(f"{name}_twice", gradient, [a])


def einsum(number, inputs):
    return case("einsum", lambda *xs: torch.einsum(EQUATIONS[number], *xs), inputs, [number])


def einsum_operands(number, size_of, dtype):
    sizes, batch = {}, [size_of(), size_of()]
    for i, term in enumerate(EQUATIONS[number].replace(" ", "").split("->")[0].split(",")):
        shape = []
        for letter in term.replace("...", "."):
            shape += batch[i:] if letter == "." else [sizes.setdefault(letter, size_of())]
        yield pattern(i + 1, *shape, dtype=dtype)


SIMPLE = {
    "lu": torch.linalg.lu,
    "det": torch.linalg.det,
    "slogdet": torch.linalg.slogdet,
    "inverse": torch.linalg.inv,
    "svdvals": torch.linalg.svdvals,
}


def one_of_each(x):
    """They have one shape, and so share most of their kernels."""
    wide = x.dtype == F64
    yield from (exactly(name, function, [x], (), wide) for name, function in SIMPLE.items())
    yield from (qr(x), svd_case(x, True, wide), cholesky(x @ x.mT, False), solve(x, x))
    yield from (triangular(x, x, False, False, True), matrix_norm(x, 1, True))
    yield from (case(name, getattr(torch, name), [x[0], x[1]]) for name in ("dot", "outer"))
    yield case("cross", torch.linalg.cross, [x, x.flip(0)], [1])
    yield case("trace", torch.trace, [x])
    yield case("matmul", torch.matmul, [x, x])
    yield case("linear", torch.nn.functional.linear, [x, x, None])
    yield einsum(0, [x, x])


def fixed():
    """Most are in f64, which a device that compiles its kernels slowly does not have."""
    yield from one_of_each(matrices(3, 3))
    yield from one_of_each(matrices(3, 3, dtype=F64))
    for number in range(len(EQUATIONS)):
        sizes = iter([2, 3, 2, 3, 2, 2] * 3)
        yield einsum(number, list(einsum_operands(number, sizes.__next__, F64)))
    a, b = pattern(1, 2, 3), pattern(2, 3, 2)
    yield einsum(3, [pattern(1, 2, 1, 2, 1, dtype=F64), pattern(2, 3, 3, 2, dtype=F64)])
    yield einsum(0, [torch.zeros(2, 0), torch.zeros(0, 3)])
    for number, text in enumerate(MALFORMED):
        yield refused(
            "einsum", lambda *xs, text=text: torch.einsum(text, *xs), [a, b], [-1 - number]
        )

    for shape in (0, 0), (0, 2, 2), (1, 1):
        x = torch.full(shape, -2.0, dtype=F64)
        yield from (exactly(name, function, [x]) for name, function in SIMPLE.items())
        yield from (qr(x), svd_case(x, True), cholesky(-x, False), solve(x, x))
    for shape in (3, 0), (0, 3):
        x = torch.zeros(shape, dtype=F64)
        yield exactly("lu", torch.linalg.lu, [x], gradients=False)
        yield qr(x, True, False)
    for shape in (4, 2), (2, 4):
        x = matrices(*shape, dtype=F64)
        yield from (exactly("lu", torch.linalg.lu, [x]), qr(x), svd_case(x, False))
        yield qr(x, True, shape[0] < shape[1])
    x = matrices(3, 3, dtype=F64)
    for order in "fro", "nuc", 1, -1, 2, -2, INF, -INF:
        yield matrix_norm(x, order, False)
    for form in range(8):
        yield triangular(x + torch.eye(3) * 3, x, form & 1 > 0, form & 2 > 0, form & 4 > 0)
    yield solve(matrices(2, 3, 3, dtype=F64), pattern(1, 2, 3, dtype=F64))
    yield solve(matrices(2, 3, 3, dtype=F64), pattern(1, 3, dtype=F64))
    yield solve(x, pattern(1, 2, 2, 3, dtype=F64), True)
    yield exactly("det", torch.linalg.det, [x.bfloat16()])
    yield cholesky(matrices(2, 3, 3, dtype=F64) + torch.eye(3) * 5, True)
    for name, function in SIMPLE.items():
        yield second_order(name, function, x)
    yield second_order("qr", torch.linalg.qr, x)
    yield second_order("solve", lambda a: torch.linalg.solve(a, a.mT), x)
    yield second_order("cholesky", lambda a: torch.linalg.cholesky(a @ a.mT), x)

    singular = torch.tensor([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]], dtype=F64)
    for name in "lu", "det", "slogdet":
        yield exactly(name, SIMPLE[name], [singular], gradients=False)
    yield qr(singular.triu(), gradients=False)
    yield refused("inverse", torch.linalg.inv, [singular])
    yield refused("solve", torch.linalg.solve, [singular, x], [0])
    yield refused("solve", torch.linalg.solve, [x, x[:2]], [0])
    yield refused("solve", torch.linalg.solve, [x, x.float()], [0])
    yield refused("cholesky", torch.linalg.cholesky, [singular], [0])
    yield refused("svdvals", torch.linalg.svdvals, [x * NAN])
    yield refused("det", torch.linalg.det, [a])
    yield refused("slogdet", torch.linalg.slogdet, [x.int()])
    yield refused("lu", torch.linalg.lu, [x[0]])
    yield refused("qr", torch.linalg.qr, [x[0]], [0])
    yield refused("matrix_norm", lambda a: torch.linalg.matrix_norm(a, 3), [x], [0, 3, 0])
    yield refused("dot", torch.dot, [a[0], b[0]])
    yield refused("outer", torch.outer, [a, b[0]])
    yield refused("cross", torch.linalg.cross, [b, b], [-1])
    yield refused("trace", torch.trace, [a[0]])


def drawn(draw):
    def flip():
        return draw.random() < 0.5

    def size(most=9):
        return draw.randint(1, draw.choice([4, 4, most]))

    def batch():
        return [draw.randint(1, 3) for _ in range(draw.choice([0, 0, 1, 2]))]

    def broadcast(shape):
        return [n if flip() else 1 for n in shape[draw.randint(0, len(shape)) :]]

    def numbers(number, shape, dtype):
        if dtype.is_floating_point:
            return pattern(number, *shape, dtype=dtype)
        return torch.randint(-4, 5, shape, dtype=dtype)

    def any_type():
        return draw.choice([F32, F32, F32, F64, torch.float16, torch.bfloat16, torch.int64])

    for _ in range(2):
        m, k, n, whole, dtype = size(40), size(70), size(40), batch(), any_type()
        left = [k] if draw.random() < 0.2 else [*broadcast(whole), m, k]
        right = [k] if draw.random() < 0.2 else [*broadcast(whole), k, n]
        function = exactly if dtype.is_floating_point else case
        yield function("matmul", torch.matmul, [numbers(1, left, dtype), numbers(2, right, dtype)])
    k, n = size(70), size(40)
    inputs = [pattern(1, *batch(), k), pattern(2, n, k), pattern(3, n) if flip() else None]
    yield case("linear", torch.nn.functional.linear, inputs)
    n, dtype = size(300), any_type()
    yield case("dot", torch.dot, [numbers(1, [n], dtype), numbers(2, [n], dtype)])
    yield case("outer", torch.outer, [numbers(1, [size()], dtype), numbers(2, [size()], dtype)])
    # The gradient of torch.trace itself is wrong for a tall matrix.
    x = numbers(1, [*batch(), size(), size()], draw.choice([F32, torch.int32]))
    yield case("trace", lambda a: a.diagonal(0, -2, -1).sum(-1), [x])
    left = [*batch(), 3]
    draw.shuffle(left)
    axis = left.index(3)
    right = [n if i == axis or flip() else 1 for i, n in enumerate(left)]
    inputs = [pattern(1, *left), pattern(2, *right)]
    yield case("cross", lambda a, b: torch.linalg.cross(a, b, dim=axis), inputs, [axis])
    number = draw.randrange(len(EQUATIONS))
    yield einsum(number, list(einsum_operands(number, lambda: size(5), draw.choice([F32, F64]))))

    def sides():
        """Past one block only in f64, since rounding grows with the size."""
        if draw.random() > 0.93:
            return [], draw.randint(30, 70), draw.randint(30, 70), F64
        return batch(), size(), size(), draw.choice([F32, F32, F64])

    for name, function in SIMPLE.items():
        whole, m, n, dtype = sides()
        n = n if name in ("lu", "svdvals") else m
        yield exactly(name, function, [matrices(*whole, m, n, dtype=dtype)])
    whole, m, n, dtype = sides()
    complete = flip()
    yield qr(matrices(*whole, m, n, dtype=dtype), complete, not complete or m <= n)
    whole, m, n, dtype = sides()
    yield svd_case(matrices(*whole, m, n, dtype=dtype), flip())
    order = draw.choice(["fro", "nuc", 1, -1, 2, -2, INF, -INF])
    yield matrix_norm(matrices(*batch(), size(), size()), order, flip())
    whole, n, _, dtype = sides()
    a = matrices(*whole, n, n, dtype=dtype)
    yield cholesky(a @ a.mT, flip())
    for is_triangular in False, True:
        (whole, n, k, dtype), right = sides(), flip()
        a = matrices(*broadcast(whole), n, n, dtype=dtype)
        b = pattern(1, *broadcast(whole), *([k, n] if right else [n, k]), dtype=dtype)
        if is_triangular:
            yield triangular(a / 2 + torch.eye(n) * 2, b, flip(), right, flip())
        elif not right or b.shape != a.shape[:-1]:
            yield solve(a, b, right)
