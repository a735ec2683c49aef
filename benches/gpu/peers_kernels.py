"""Sums each implementation's kernel times with torch's profiler, with a cold L2 cache."""

from functools import partial
from pathlib import Path

from harness import run_experiment
from implementations import IMPLEMENTATIONS
from inputs import MEDIA_DIRECTORY, import_torch
from report import format_duration
from run import prepare_job
from workloads import WORKLOADS

CALL_COUNT = 20
L2_FLUSH_BYTES = 256 << 20


def measure_kernels(name: str) -> str:
    torch = import_torch()
    call = IMPLEMENTATIONS[name](
        prepare_job(WORKLOADS["resident-1080p"].job, MEDIA_DIRECTORY, "", Path.cwd())
    )
    flush_buffer = torch.zeros(L2_FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")
    call()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(CALL_COUNT):
            # No implementation uses this operation, so its kernel can be excluded by name.
            flush_buffer.bitwise_not_()
            torch.cuda.synchronize()
            call()
    events = [
        event
        for event in profile.events()
        if event.device_type == torch.autograd.DeviceType.CUDA and "bitwise_not" not in event.name
    ]
    assert events, "the profiler recorded no kernel"
    print(f"{name}: {sorted({event.name[:60] for event in events})}")
    seconds = sum(event.time_range.elapsed_us() for event in events) / 1e6 / CALL_COUNT
    event_count = len(events) / CALL_COUNT
    return f"{format_duration(seconds)} in {event_count:g} kernels and copies, on 1080p RGB"


if __name__ == "__main__":
    names = "framefeed Python, CUDA", "SGLang, CUDA", "transformers, CUDA"
    run_experiment({name: partial(measure_kernels, name) for name in names}, case_timeout=25)
