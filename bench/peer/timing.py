"""Times a peer's step as ../timing.c times Kiln's, and captures one as a CUDA graph."""

import statistics
import time
from collections.abc import Callable

import torch

Step = Callable[[], object]


def mean_ms(step: Step, count: int, sync: Step = lambda: None) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    sync()
    return (time.perf_counter() - start) * 1e3 / count


def median_of_rounds(step: Step, seconds: float, sync: Step = lambda: None) -> float:
    """Milliseconds a step, from five rounds that take about `seconds` together."""
    count = max(1, int(seconds * 200 / mean_ms(step, 2, sync)))
    return statistics.median(mean_ms(step, count, sync) for _ in range(5))


def captured(step: Step) -> Step:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def replay(_owner: Step = step) -> None:  # the step owns the tensors that the graph works on
        graph.replay()

    return replay
