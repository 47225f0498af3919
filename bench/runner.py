"""Runs one side of a comparison as a process with a time limit, and reads its JSON line."""

import json
import os
import signal
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any


class RunError(Exception):
    """Its text, "failed" or "timed out", stands in a table in place of the figure."""


@dataclass(frozen=True)
class Runner:
    """A program that takes a workload's name and prints a JSON line."""

    label: str
    command: list[str]
    time_limit: float
    environment: dict[str, str] = field(default_factory=dict)

    def run(self, *arguments: str) -> tuple[str, float]:
        """Its output, and its peak resident size in MiB."""
        timed_out = threading.Event()
        with subprocess.Popen(
            [*self.command, *arguments],
            env={**os.environ, **self.environment},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # so that torch.compile's workers can be ended with it
        ) as process:

            def end() -> None:
                timed_out.set()
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

            timer = threading.Timer(self.time_limit, end)
            timer.start()
            try:
                output = process.stdout.read() if process.stdout else ""
                _, status, usage = os.wait4(process.pid, 0)
            except KeyboardInterrupt:
                end()
                raise
            finally:
                timer.cancel()
        if status != 0:
            raise RunError("timed out" if timed_out.is_set() else "failed")
        return output, usage.ru_maxrss / 1024

    def line(self, *arguments: str) -> dict[str, Any]:
        try:
            return json.loads(self.run(*arguments)[0].splitlines()[-1])
        except (IndexError, ValueError) as error:
            raise RunError("failed") from error
