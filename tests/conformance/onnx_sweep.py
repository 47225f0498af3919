"""Checks `kiln run` against ONNX Runtime on random models of one operator.

Where ONNX Runtime lacks a case or answers otherwise, ONNX's reference evaluator decides. With
--damage, a part of each case is made absurd, and Kiln must answer or refuse in one line.
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnx_draws import DRAWERS, Draw

ABSURD = [0, -1, 1, 2, 9, -9, 2**31, 2**40, -(2**40), 2**63 - 1, -(2**63)]
ABSURD_FLOATS = [0.0, -1.0, 1e-30, 1e30, np.inf, -np.inf, np.nan]


def ask_runtime(case):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(case.model().SerializeToString(), options)
    return session.run(None, case.feeds())


def ask_reference(case):
    return [np.asarray(y) for y in ReferenceEvaluator(case.model()).run(None, case.feeds())]


def answers(case):
    """Each oracle that can run the case, with its outputs."""
    for name, ask in ("ONNX Runtime", ask_runtime), ("the reference", ask_reference):
        try:
            yield name, ask(case)
        except Exception as error:  # Both raise many kinds.
            yield name, str(error)[-200:]


def limit_memory():
    """A damaged case may rightly ask for a huge result. A sanitizer needs its address space."""
    if "ASAN_OPTIONS" not in os.environ:
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))


def run_kiln(kiln, case, stores_inputs, prepare):
    """The outputs, or the finished process if it failed."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        onnx.save(case.model(stores_inputs), work / "model.onnx")
        command = [kiln, "run", work / "model.onnx", "--out", work]
        for port, x in ({} if stores_inputs else case.feeds()).items():
            np.save(work / f"{port}.npy", x)
            command += ["--input", f"{port}={work}/{port}.npy"]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=120, check=False, preexec_fn=prepare
        )
        if done.returncode:
            return done
        return [np.load(path) for path in sorted(work.glob("output_*.npy"))]


def difference(outputs, expected, slack):
    if len(outputs) != len(expected):
        return f"{len(outputs)} outputs, not {len(expected)}"
    for i, (got, wanted) in enumerate(zip(outputs, expected, strict=True)):
        if got.dtype != wanted.dtype or got.shape != wanted.shape:
            return f"output {i} is {got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
        is_float = got.dtype.kind == "f"
        close = np.isclose(got, wanted, 1e-4, 2e-5, equal_nan=True) if is_float else got == wanted
        if slack:
            close |= np.abs(got.astype(float) - wanted) <= slack
        if not close.all():
            return f"output {i} has {got[~close][:3]}, not {wanted[~close][:3]}"
    return None


def judge(outputs, case):
    if not isinstance(outputs, list):
        return "left out" if "has no f64" in outputs.stderr else "FAILED", outputs.stderr.strip()
    outcome, notes = "with no oracle", []
    for oracle, expected in answers(case):
        wrong = expected if isinstance(expected, str) else difference(outputs, expected, case.slack)
        if not wrong:
            return f"as {oracle}", "; ".join(notes)
        notes.append(f"{oracle}: {wrong}")
        if not isinstance(expected, str):
            outcome = "WRONG"
    return outcome, "; ".join(notes)


def absurd(d, value):
    if isinstance(value, list):
        place = d.randrange(len(value))
        changed = [*value[:place], absurd(d, value[place]), *value[place + 1 :]]
        return d.pick(changed, changed, value[1:] or value * 2, value * 5)
    return (
        "other"
        if isinstance(value, str)
        else d.choice(ABSURD if isinstance(value, int) else ABSURD_FLOATS)
    )


def damage(d, case):
    if case.attributes and d.coin(0.4):
        name = d.choice(list(case.attributes))
        case.attributes[name] = absurd(d, case.attributes[name])
        if d.coin(0.1):
            del case.attributes[name]
        return
    place = d.choice([i for i, x in enumerate(case.inputs) if x is not None])
    x = case.inputs[place]
    changed = x.copy()
    if x.size:
        changed.flat[d.randrange(x.size)] = np.array(
            absurd(d, 0.0 if x.dtype.kind == "f" else 0)
        ).astype(x.dtype)
    resized = [d.pick(n, n, 0, 1, n + 1) for n in x.shape]
    case.inputs[place] = d.pick(
        *[changed] * 3,
        *[np.resize(x, resized)] * 3,
        np.resize(x, d.sizes(d.randint(0, 8), 1, 2)),
        x.astype(d.pick(bool, "u1", "i8", "f2", "f8")),
        None,
    )


def judge_damaged(outputs):
    if isinstance(outputs, list):
        return "answered", ""
    if outputs.returncode == 1 and outputs.stderr.count("\n") == 1:
        return "refused", ""
    return "FAILED", f"{outputs.returncode}: {outputs.stderr[:1500]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kiln", help="the kiln program")
    parser.add_argument("pattern", nargs="?", default="", help="run only kinds whose names match")
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=100, help="cases of each kind")
    parser.add_argument("--damage", action="store_true")
    parser.add_argument("--verbose", action="store_true", help="also list the oracles' faults")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    tally = Counter()
    for name, drawer in DRAWERS.items():
        for seed in range(options.seed, options.seed + options.rounds):
            if not re.search(options.pattern, name):
                break
            d = Draw(f"{name} {seed}")
            case = drawer(d)
            if options.damage:
                damage(d, case)
            outputs = run_kiln(
                options.kiln, case, d.coin(), limit_memory if options.damage else None
            )
            outcome, detail = judge_damaged(outputs) if options.damage else judge(outputs, case)
            tally[outcome] += 1
            if outcome.isupper() or (detail and options.verbose):
                print(f"{outcome} {name} {seed}: {case}: {detail}", flush=True)
    print(f"Of {tally.total()} cases:", ", ".join(f"{n} {k}" for k, n in tally.most_common()))
    sys.exit(1 if tally["WRONG"] or tally["FAILED"] or not tally else 0)


if __name__ == "__main__":
    main()
