"""ort_side.py THREADS FOLDER [SECONDS [OUTPUTS]]: times one model of the zoo in ONNX Runtime.

It prints a JSON line, as kiln-zoo does. The first set of inputs gives the first run, the steady
time (a median) and the memory; each further set has shapes never seen, and is run once.
"""

import json
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

LEAST_RUNS = 9
MOST_RUNS = 4096


def peak_resident_mib() -> float:
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


class Session:
    def __init__(self, folder: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        self.folder = folder
        self.model = onnxruntime.InferenceSession(
            folder / "model.onnx", options, ["CPUExecutionProvider"]
        )
        self.feed: dict[str, Any] = {}
        self.outputs: list[Any] = []

    def read_inputs(self, index: int) -> bool:
        folder = self.folder / "inputs" / str(index)
        if folder.exists():
            ports = enumerate(self.model.get_inputs())
            self.feed = {port.name: np.load(folder / f"{i}.npy") for i, port in ports}
        return folder.exists()

    def write_outputs(self, folder: str | None, index: int) -> None:
        for i, output in enumerate(self.outputs if folder else []):
            np.save(f"{folder}/{index}-{i}.npy", output)

    def run_ms(self) -> float:
        self.outputs = []
        start = time.perf_counter()
        self.outputs = self.model.run(None, self.feed)
        return 1e3 * (time.perf_counter() - start)

    def steady_ms(self, seconds: float) -> float:
        times: list[float] = []
        while len(times) < LEAST_RUNS or (sum(times) < 1e3 * seconds and len(times) < MOST_RUNS):
            times.append(self.run_ms())
        return statistics.median(times)


def main(threads: str, folder: str, seconds: str = "1", outputs: str | None = None) -> None:
    idle_mib, start = peak_resident_mib(), time.perf_counter()
    session = Session(Path(folder), int(threads))
    figures = {"load_ms": 1e3 * (time.perf_counter() - start)}
    session.read_inputs(0)
    figures["first_ms"] = session.run_ms()
    figures["steady_ms"] = session.steady_ms(float(seconds))
    figures["peak_mib"] = peak_resident_mib() - idle_mib
    session.write_outputs(outputs, 0)

    unseen: list[float] = []
    while session.read_inputs(len(unseen) + 1):
        unseen.append(session.run_ms())
    if unseen:
        session.write_outputs(outputs, len(unseen))
    figures["unseen_ms"] = statistics.mean(unseen) if unseen else 0
    print(json.dumps({name: round(figure, 4) for name, figure in figures.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:]) if 3 <= len(sys.argv) <= 5 else sys.exit(__doc__)
