"""Draws an argument of any public type, plausible or hostile, as a Python expression."""

import ctypes
import math
import re

LISTED = 4  # Arrays have so many items, and no count claims more.
VAST = 1 << 50
SIZES = [
    (2, 3),
    (2, 3),
    (3, 3),
    (3,),
    (2,),
    (),
    (2, 2, 4),
    (2, 2, 2),
    (2, 2, 4, 4),
    (2, 2, 2, 2, 2),
]
ODD_SIZES = [(0,), (0, 3), (2, 0), (2, 0, 4), (2, 2, 0, 4), (0, 2, 4, 4), (1,) * 8]
VAST_SIZES = [(VAST,), (2, VAST), (VAST, 3), (2, 2, VAST), (VAST, 2, 4), (2, 2, 1 << 25, 1 << 25)]
INT64S = [-(1 << 63), (1 << 63) - 1, 1 << 62, -(1 << 62), 1 << 40, 1 << 32, -1, 0]
INTS = [-(1 << 31), (1 << 31) - 1, -1, 0, 9, -9]

# For each type, the plausible values and the hostile ones.
VALUES = {
    "bool": ([False, True], [True]),
    "char": ([0], [-1, 10, 34]),
    "int": ([0, 1, 1, 2, -1], INTS),
    "int32_t": ([0], INTS),
    "uint32_t": ([0], [1, (1 << 32) - 1]),
    "int64_t": ([0, 1, 1, 2, 2, 2, 3, 4], INT64S),
    "uint64_t": ([0, 7], [(1 << 64) - 1]),
    "size_t": ([1, 2, LISTED], [0]),
    "double": ([0.0, 0.5, 1.0, 2.0], ["nan", "inf", "-inf", 1e300, -1e300, 1e-320, -1.0, 1e19]),
    "const char *": ([b"x", b"weight", b"ij"], [None, b"", "b'y' * 5000", b"\xff\n", b"a.b"]),
    "kn_shape": (
        [f"kn.shape{sizes}" for sizes in [*SIZES, (2,), (2, 2), (4,)]],
        [f"kn.shape{sizes}" for sizes in [*ODD_SIZES, *VAST_SIZES, (-1, -1), (-5,), (1 << 62,) * 3]]
        + [f"make('kn_shape', {rank})" for rank in (-1, 9, (1 << 31) - 1)],
    ),
    "kn_axes": (
        ["make('kn_axes', 1)", "make('kn_axes', 2, (1, 0))"],
        [f"make('kn_axes', {count})" for count in INTS]
        + [f"make('kn_axes', 1, ({axis},))" for axis in INT64S],
    ),
    "kn_optional": (["make('kn_optional')"], []),
    "kn_tensor": (
        [f"ones({sizes})" for sizes in SIZES * 2]
        + [f"ones({sizes}, kn.{dtype})" for sizes in SIZES[1:6] for dtype in ("I64", "BOOL")]
        + ["kn.absent()", "kn.variable_new(ones((2, 3)), None)"],
        ["kn.absent()", "stale()", "failed()", "make('kn_tensor', 12345678, 9)"] * 5
        + [f"ones({sizes})" for sizes in ODD_SIZES + VAST_SIZES]
        + [f"ones((2, 3), kn.{dtype})" for dtype in ("U64", "I8", "F16", "F64")],
    ),
}
VALUES["kn_optional"][1].extend(f"kn.optional_of({value})" for value in [0, *VALUES["double"][1]])

LAYERS = ["linear_new({}, 3, 3, None)", "gru_new({}, 3, 2, None)", "lstm_cell_new({}, 3, 2, None)"]
LAYERS += ["multihead_attention_new({}, 3, 1, None)", "sequential_new({})"]
LAYERS += ["mixture_of_experts_new({}, 3, 2, 3, 2, None)"]
OBJECTS = {
    "kn_module": ["kn." + layer.format("kn.root(), None") for layer in LAYERS] + ["kn.root()"],
    "kn_optimizer": ["kn.adam_new(linear(), None)"],
    "kn_lbfgs": ["kn.lbfgs_new(linear(), None)"],
    "kn_dataset": ["dataset()"],
    "kn_loader": ["kn.loader_new(dataset(), 2, None)"],
    "kn_metric": ["kn.metric_new(kn.METRIC_ACCURACY, None)", "kn.metric_new(kn.METRIC_SSIM, None)"],
    "kn_weights": ["kn.weights_new()", "weights()"],
    "kn_kv_cache": ["kn.kv_cache_new(2, kn.shape(2, 2, 4, 4), None)"],
    "kn_context": ["kn.context_new()"],
    "kn_events": ["kn.events_open(b'events', None)"],
    "kn_dashboard": ["kn.dashboard_open(kn.options('dashboard', mode=kn.DASHBOARD_PLAIN))"],
    "kn_learner": ["learner()"],
    "kn_config_schema": ["schema()"],
}

# Calls that succeed, and that chance seldom finds.
IMAGE, VOLUME, PAIR = "ones((2, 2, 4, 4))", "ones((2, 2, 2, 2, 2))", "ones((2,))"
STATISTIC, LABELS = f"kn.variable_new({PAIR}, None)", "ones((2,), kn.I64)"
PACKED = "kn.quantize(ones((2, 32)), kn.QUANTIZE_INT8, None)"
NARROW = "kn.options('transformer', feedforward_width=4)"
STACK = f"kn.transformer_{{}}_new(kn.root(), None, 4, 2, 1, {NARROW}); ones((2, 2, 4))"
RIGHT_CALLS = {
    "kn_affine_grid": "ones((2, 2, 3)); kn.shape(2, 2, 4, 4); None",
    "kn_batch_norm": f"{IMAGE}; {STATISTIC}; {STATISTIC}; {PAIR}; {PAIR}; None",
    "kn_instance_norm": f"{IMAGE}; {STATISTIC}; {STATISTIC}; {PAIR}; {PAIR}; None",
    "kn_cached_attention": f"{OBJECTS['kn_kv_cache'][0]}; 0; {IMAGE}; {IMAGE}; {IMAGE}; None",
    "kn_conv2d": f"{IMAGE}; {IMAGE}; {PAIR}; None",
    "kn_conv3d": f"{VOLUME}; {VOLUME}; {PAIR}; None",
    "kn_conv_transpose2d": f"{IMAGE}; {IMAGE}; {PAIR}; None",
    "kn_ctc_loss": f"ones((2, 2, 4)); ones((2, 3), kn.I64); {LABELS}; {LABELS}; None",
    "kn_deform_conv2d": f"{IMAGE}; {IMAGE}; ones((2, 2, 1, 1)); {PAIR}; None",
    "kn_dequantize": PACKED,
    "kn_fold2d": "ones((2, 2, 4)); 2; 2; kn.shape(1); None",
    "kn_grid_sample": f"{IMAGE}; ones((2, 3, 3, 2)); None",
    "kn_grouped_linear": f"ones((2, 3)); ones((2, 2, 3)); ones((2, 2)); {LABELS}",
    "kn_interpolate": f"{IMAGE}; kn.options('interpolate', size=(3, 5))",
    "kn_istft": "ones((3, 2, 2)); 4; None",
    "kn_quantized_embedding": f"{LABELS}; {PACKED}",
    "kn_quantized_linear": f"ones((3, 32)); {PACKED}; {PAIR}",
    "kn_transformer_decoder_forward": f"{STACK.format('decoder')}; ones((2, 2, 4)); None",
    "kn_transformer_encoder_forward": f"{STACK.format('encoder')}; None",
}


class Drawer:
    def __init__(self, api, random):
        self.api, self.random = api, random

    def draw(self, kind, is_hostile):
        if kind in VALUES:
            return str(self.random.choice(VALUES[kind][is_hostile]))
        if kind in self.api.enums:
            constants = list(self.api.enums[kind].values())
            return str(self.random.choice([*INTS, 99] if is_hostile else constants))
        if kind in self.api.structs:
            return self.struct(kind, is_hostile)
        if "(" in kind or kind in self.api.callbacks or kind in ("FILE *", "kn_onnx_info *"):
            return "None"
        return self.pointer(re.sub(r"^const | ?(const )?\*$", "", kind), is_hostile)

    def pointer(self, target, is_hostile):
        target = target.removesuffix("const").strip()
        if is_hostile and self.random.random() < 0.25:
            return "None"
        if target in OBJECTS:
            return "None" if is_hostile else self.random.choice(OBJECTS[target])
        if target in ("void", "char", "float"):
            return "zeros()"
        if target.startswith("kn_") and "*" not in target and target not in self.api.structs:
            return "None"
        kind = target if "*" not in target or target.strip(" *") in OBJECTS else "void *"
        item = self.draw(kind, is_hostile and kind != "void *")
        return f"array('{kind}', lambda: {item})"

    def struct(self, kind, is_hostile):
        """Zeroed, with a few fields drawn. Pointers to arrays stay NULL, whatever their counts."""
        fields = [f for f in self.api.structs[kind] if "*" not in f.type or f.type in VALUES]
        if not fields:
            return f"make('{kind}')"
        is_options = kind.endswith("_options")
        chosen = self.random.sample(fields, min(len(fields), 2) if is_options else len(fields))
        values = []
        for i, field in enumerate(chosen if is_hostile or not is_options else []):
            value = self.draw(field.type, is_hostile and i == 0)
            values.append(
                f"{field.name}=({value}, {value})" if field.length else f"{field.name}={value}"
            )
        return f"make({', '.join([repr(kind), *values])})"


def names_for(kn):
    """What the expressions refer to."""
    alive = []

    def make(kind, /, *values, **fields):
        return kn.type_of(kind)(*values, **fields)

    def zeros():
        alive.append(ctypes.create_string_buffer(1 << 16))
        return ctypes.addressof(alive[-1])

    def array(kind, item):
        return (kn.type_of(kind) * 16)(*(item() for _ in range(LISTED)))

    def ones(sizes, dtype=0):
        return kn.ones(kn.shape(*sizes), kn.options("tensor", dtype=dtype))

    def stale():
        scope = kn.scope_open()
        tensor = ones((2, 3))
        kn.scope_close(scope)
        return tensor

    def failed():
        return kn.tensor_fail(kn.ERROR_ARGUMENT, b"failed on purpose")

    def linear():
        return kn.linear_new(kn.root(), None, 3, 3, None)

    def dataset():
        field = make("kn_field", b"x", kn.F32, kn.shape(1, 4, 4))
        return kn.dataset_from_memory(4, ctypes.byref(field), 1, array("void *", zeros))

    def weights():
        named = make("kn_named_module", None, linear())
        made = kn.weights_new()
        kn.weights_add_modules(made, ctypes.byref(named), 1)
        return made

    def schema():
        alive.append(make("kn_config_field", b"x", kn.CONFIG_INT, 0, 4, b"1", None, b"A number."))
        return ctypes.byref(make("kn_config_schema", ctypes.addressof(alive[-1]), 1))

    def learner():
        """One that has failed, since ctypes cannot make a step function that returns a struct."""
        model = linear()
        made = kn.learner_new(model, kn.adam_new(model, None), kn.absent, None)
        kn.learner_add_metric(made, None)
        return made

    return {**locals(), "nan": math.nan, "inf": math.inf}
