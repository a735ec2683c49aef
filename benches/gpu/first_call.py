"""Times the first call of a process, with the driver's JIT cache empty, warm and disabled."""

import ctypes
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import framefeed
from harness import run_experiment
from inputs import MODEL, compute_patches, generate_pixels
from report import format_duration


def create_context() -> None:
    """Creates the primary context, which a process that runs a model already has."""
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    status = driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert status == 0, f"creating the primary context failed with CUresult {status}"


def measure_first_call(disable_cache: bool) -> str:
    os.environ["CUDA_CACHE_DISABLE"] = str(int(disable_cache))
    os.environ["CUDA_CACHE_PATH"] = str(Path("jit-cache").resolve())
    pixels = generate_pixels(0)
    processors: list[framefeed.Processor] = []

    def create_processor() -> None:
        processors.append(framefeed.Processor(MODEL, device="cuda"))

    def send_request() -> None:
        compute_patches(processors[0], pixels).wait()

    stages: dict[str, Callable[[], None]] = {
        "context": create_context,
        "Processor": create_processor,
        "call 1": send_request,
        "call 2": send_request,
        "Processor 2": create_processor,
    }
    figures = []
    for name, stage in stages.items():
        start = time.perf_counter()
        stage()
        figures.append(f"{name} {format_duration(time.perf_counter() - start)}")
    return ", ".join(figures)


if __name__ == "__main__":
    # The cases share a working directory, so the first one fills the cache for the second.
    cases = {"empty-cache": False, "warm-cache": False, "disabled-cache": True}
    run_experiment({name: partial(measure_first_call, value) for name, value in cases.items()})
