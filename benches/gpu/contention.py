"""Times framefeed while two seconds of matrix products are queued on torch's default stream."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

import framefeed
from harness import run_experiment
from inputs import MODEL, compute_patches, generate_pixels, import_torch
from report import format_duration

LOAD_SECONDS = 2
PAUSE_SECONDS = 0.005


class MatrixLoad:
    """Replays a graph of bf16 products. Separate launches would fill the queue and block."""

    def __init__(self, size: int) -> None:
        self.torch = torch = import_torch()
        self.matrix = torch.randn(size, size, dtype=torch.bfloat16, device="cuda")
        self.product = self.matrix @ self.matrix
        self.graph = torch.cuda.CUDAGraph()
        self.products_per_graph = 64 * (8192 // size) ** 3
        with torch.cuda.graph(self.graph):
            for _ in range(self.products_per_graph):
                torch.mm(self.matrix, self.matrix, out=self.product)
        self.start, self.end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.replay_count = 4
        self.enqueue_work()
        self.replay_count = max(round(4 * LOAD_SECONDS / self.wait_for_seconds()), 1)
        self.enqueue_work()
        self.baseline_seconds = self.wait_for_seconds()

    def enqueue_work(self) -> None:
        self.start.record()
        for _ in range(self.replay_count):
            self.graph.replay()
        self.end.record()

    def wait_for_seconds(self) -> float:
        self.end.synchronize()
        return float(self.start.elapsed_time(self.end)) / 1e3


def time_calls(
    call: Callable[[], object], setup: Callable[[], object], is_done: Callable[[], bool]
) -> str:
    """Repeats `setup` and `call` until `is_done`, and formats the wall and CPU time of `call`."""
    wall_seconds: list[float] = []
    cpu_seconds = 0.0
    while not (wall_seconds and is_done()):
        setup()
        start, cpu_start = time.perf_counter(), time.process_time()
        call()
        wall_seconds.append(time.perf_counter() - start)
        cpu_seconds += time.process_time() - cpu_start
        time.sleep(PAUSE_SECONDS)
    p50, p99 = map(format_duration, np.percentile(wall_seconds, [50, 99]))
    count = len(wall_seconds)
    return f"p50 {p50}, p99 {p99}, CPU {format_duration(cpu_seconds / count)} per call, n={count}"


def measure_contention(matrix_size: int, operation_names: list[str]) -> str:
    processor, pixels = framefeed.Processor(MODEL, device="cuda"), generate_pixels(0)

    def send_request() -> None:
        compute_patches(processor, pixels).wait()

    def create_processor() -> None:
        compute_patches(framefeed.Processor(MODEL, device="cuda"), pixels).wait()

    operations = {
        "1080p request": (send_request, lambda: None),
        "trim()": (processor.trim, send_request),
        "new Processor + request": (create_processor, lambda: None),
    }
    load = MatrixLoad(matrix_size)
    for name in operation_names:
        send_request()
        call, setup = operations[name]
        deadline = time.monotonic() + 0.3
        idle = time_calls(call, setup, partial(has_expired, deadline))
        send_request()
        load.enqueue_work()
        busy = time_calls(call, setup, load.end.query)
        slowdown = load.wait_for_seconds() / load.baseline_seconds - 1
        print(f"=> {name}: {busy}; model time {slowdown:+.1%}; idle {idle.partition(',')[0]}")
        print(f"{name} on an idle GPU: {idle}")
    product_seconds = load.baseline_seconds / load.replay_count / load.products_per_graph
    return f"the above ran beside products of {format_duration(product_seconds)} each"


def has_expired(deadline: float) -> bool:
    return time.monotonic() > deadline


if __name__ == "__main__":
    names = ["1080p request", "trim()", "new Processor + request"]
    cases = {
        "8192": partial(measure_contention, 8192, names),
        "4096": partial(measure_contention, 4096, names[:1]),
    }
    run_experiment(cases, case_timeout=30)
