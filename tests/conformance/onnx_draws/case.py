"""What the generators of random ONNX models share: Draw, a seeded source of random choices and
tensors, and Case, one operator with its inputs and attributes."""

import random

import numpy as np
from onnx import helper, numpy_helper

DRAWERS = {}


def drawer(function):
    DRAWERS[function.__name__] = function
    return function


def ints(values):
    return np.array(values, np.int64)


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(self.getrandbits(64))

    def coin(self, probability=0.5):
        return self.random() < probability

    def pick(self, *choices):
        return self.choice(choices)

    def maybe(self, value):
        return value if self.coin() else None

    def flag(self):
        return self.pick(None, 0, 1, 1)

    def sizes(self, count, low=1, high=4):
        return [self.randint(low, high) for _ in range(count)]

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def axes(self, rank):
        return [a - rank * self.coin() for a in self.sample(range(rank), self.randint(1, rank))]

    def floats(self, *shape, low=-1.0, high=1.0):
        return np.asarray(self.numbers.uniform(low, high, shape), np.float32)

    def integers(self, *shape, low, high, dtype=np.int64):
        return np.asarray(self.numbers.integers(low, high + 1, shape), dtype)

    def whole_range(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return self.integers(*shape, low=limits.min, high=limits.max, dtype=dtype)


class Case:
    """An input or an attribute of None is left out. `outputs` is a count, or a list of places."""

    def __init__(self, op, opset, inputs, /, outputs=1, **attributes):
        self.op, self.opset, self.inputs, self.outputs = op, opset, list(inputs), outputs
        self.attributes = {k: v for k, v in attributes.items() if v is not None}
        while self.inputs[-1] is None:
            self.inputs.pop()
        self.slack = 0.0
        self.constants = set()

    def within(self, slack):
        """Allows an absolute error, for an operator that rounds to steps."""
        self.slack = slack
        return self

    def storing(self, *places):
        """Makes initialisers of these inputs, always."""
        self.constants = {f"x{i}" for i in places}
        return self

    def arrays(self):
        return {f"x{i}": x for i, x in enumerate(self.inputs) if x is not None}

    def feeds(self):
        return {name: x for name, x in self.arrays().items() if name not in self.constants}

    def model(self, stores_inputs=False):
        feeds = self.arrays()
        names = [f"x{i}" if f"x{i}" in feeds else "" for i in range(len(self.inputs))]
        named = range(self.outputs) if isinstance(self.outputs, int) else self.outputs
        results = [f"y{i}" if i in named else "" for i in range(max(named) + 1)]
        domain, _, op = self.op.rpartition(".")
        node = helper.make_node(op, names, results, domain=domain, **self.attributes)
        graph = helper.make_graph(
            [node], op, [], [helper.make_empty_tensor_value_info(y) for y in results if y]
        )
        for name, x in feeds.items():
            if stores_inputs or name in self.constants:
                graph.initializer.append(numpy_helper.from_array(x, name))
            else:
                element = helper.np_dtype_to_tensor_dtype(x.dtype)
                graph.input.append(helper.make_tensor_value_info(name, element, x.shape))
        opsets = {"": 21, domain: self.opset}
        return helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()]
        )

    def __str__(self):
        inputs = [
            x if x is None else x.tolist() if x.size <= 8 and x.ndim < 2 else f"{x.dtype}{x.shape}"
            for x in self.inputs
        ]
        return f"{self.op}-{self.opset} {inputs} {self.attributes}"
