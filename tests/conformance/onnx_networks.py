"""Checks `kiln run` against ONNX Runtime on whole networks, each from both of PyTorch's exporters
and at two sizes of input, and on the published all-MiniLM-L6-v2. KILN_DEVICE chooses the device.
"""

import argparse
import contextlib
import io
import logging
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnx_zoo import NETWORKS

TOLERANCE = 2e-4  # of an output's largest magnitude


def disagreement(kiln, path, inputs):
    """The largest relative error, or the text of a failure."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    inputs = {port.name: inputs[port.name] for port in session.get_inputs()}
    worst = 0.0
    with tempfile.TemporaryDirectory() as work:
        command = [kiln, "run", path, "--out", work]
        for i, (name, array) in enumerate(inputs.items()):
            np.save(f"{work}/{i}.npy", array)
            command += ["--input", f"{name}={work}/{i}.npy"]
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
        if done.returncode:
            return f"exit code {done.returncode}: {done.stderr.strip()}"
        for i, expected in enumerate(session.run(None, inputs)):
            got = np.load(f"{work}/output_{i}.npy")
            if (got.shape, got.dtype) != (expected.shape, expected.dtype):
                return (
                    f"output {i} is {got.dtype} {got.shape}, not {expected.dtype} {expected.shape}"
                )
            error = np.abs(got.astype(float) - expected).max() / np.abs(expected).max()
            if len(got) > 1 and np.ptp(expected, 0).max() < 20 * TOLERANCE * np.abs(expected).max():
                return f"output {i} hardly depends on the input, so it shows nothing"
            worst = max(worst, np.nan_to_num(error, nan=np.inf))
    return worst


def report(name, results):
    is_right = all(not isinstance(r, str) and r <= TOLERANCE for r in results)
    shown = ", ".join(r if isinstance(r, str) else f"{r:.1e}" for r in results)
    print(f"{'ok    ' if is_right else 'FAILED'} {name}: {shown}", flush=True)
    return is_right


def export(network, path, dynamo):
    torch.manual_seed(0)
    model, inputs = network.build().eval(), network.inputs(2, 0)
    # Fresh norms and biases are all ones and zeros, which would hide a mix-up among them.
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and tensor.ndim == 1 and "freq" not in name:
            tensor.add_(0.2 * torch.rand_like(tensor))
    names = [f"input_{i}" for i in range(len(inputs))]
    if dynamo:
        axes = dict.fromkeys(network.dynamic_axes, torch.export.Dim.AUTO)
        options = {"dynamic_shapes": tuple(axes for _ in inputs), "verbose": False}
    else:
        axes = {axis: f"size_{axis}" for axis in network.dynamic_axes}
        options = {"dynamic_axes": dict.fromkeys(names, axes), "opset_version": network.opset}
        model = torch.jit.script(model) if network.is_scripted else model
    with contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(model, inputs, path, input_names=names, dynamo=dynamo, **options)


def check_network(kiln, name, folder, dynamo):
    network, title = NETWORKS[name], f"{name}-{'dynamo' if dynamo else 'script'}"
    path = folder / f"{title}.onnx"
    if not path.exists():
        export(network, path, dynamo)
    torch.manual_seed(1)
    sizes = [(2, 0), (3, 1)] if network.dynamic_axes else [(2, 0)]
    feeds = [{f"input_{i}": x.numpy() for i, x in enumerate(network.inputs(*s))} for s in sizes]
    return report(title, [disagreement(kiln, path, feed) for feed in feeds])


def check_minilm(kiln):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    random, results = np.random.default_rng(0), []
    for batch, length in [(1, 1), (1, 128), (3, 17), (8, 40)]:
        # Rows are padded to differing degrees; the last of several is all padding.
        lengths = np.linspace(length, 0, batch).astype(int)
        feed = {
            "input_ids": random.integers(0, 30522, (batch, length)),
            "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
            "token_type_ids": random.integers(0, 2, (batch, length)),
        }
        results.append(disagreement(kiln, path, feed))
    return report("all-MiniLM-L6-v2", results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kiln", help="the kiln program")
    parser.add_argument("folder", type=Path, help="where exported models are kept")
    parser.add_argument("pattern", nargs="?", default="", help="check only names that match")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    torch.set_num_threads(1)
    options.folder.mkdir(parents=True, exist_ok=True)
    results = [
        check_network(options.kiln, name, options.folder, dynamo)
        for name in NETWORKS
        for dynamo in (False, True)
        if re.search(options.pattern, name)
    ]
    if re.search(options.pattern, "minilm"):
        results.append(check_minilm(options.kiln))
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
