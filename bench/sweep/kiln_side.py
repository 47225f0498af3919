"""Runs the layers of the sweep in kiln-sweep."""

import os
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue

from cases import Case


@dataclass
class Kiln:
    """One process for all layers. A layer that fails ends it, and the next starts another."""

    program: Path
    device: str
    threads: int
    flags: tuple[str, ...] = ()
    process: subprocess.Popen[str] | None = None

    def measure(self, case: Case) -> list[float]:
        """The kernels of a run, its best time in ms, then the sum of each result's magnitudes."""
        self.process = self.process or subprocess.Popen(
            [self.program.resolve(), *self.flags],
            env={**os.environ, "KILN_DEVICE": self.device, "KILN_THREADS": str(self.threads)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        with suppress(BrokenPipeError):
            print(case.line(), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline() if self.process.stdout else ""
        if not answer:
            raise RuntimeError(f"kiln-sweep ended with status {self.close()}")
        return [float(word) for word in answer.split()]

    def close(self) -> int:
        process, self.process = self.process, None
        if process:
            process.communicate()
        return process.returncode if process else 0


def fill_kernel_cache(program: Path, device: str, cases: Sequence[Case], jobs: int) -> None:
    """Compiles and tunes in several processes, which takes far longer than the timed runs."""
    waiting: SimpleQueue[Case] = SimpleQueue()
    for case in cases:
        waiting.put(case)

    def work(_: int) -> None:
        kiln = Kiln(program, device, threads=2, flags=("--once",))
        with suppress(Empty):
            while True:
                with suppress(RuntimeError):  # the timed run reports it
                    kiln.measure(waiting.get_nowait())
        kiln.close()

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(work, range(jobs)))
