"""Times the CPU path with default settings, in processes restricted to 1, 2, 4, 8 and 16 cores."""

import os
import statistics
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness import run_experiment
from inputs import MEDIA_DIRECTORY
from report import format_duration
from run import prepare_job
from workers import Worker
from workloads import WORKLOADS, Job

CORE_COUNTS = 1, 2, 4, 8, 16
MEASUREMENT_SECONDS = 0.5
MAX_WARMUP_SECONDS = 2


def measure_job(job: Job) -> tuple[float, int]:
    """Returns the median seconds of a call, and the peak RSS of the process in bytes."""
    with closing(Worker("framefeed Python", job)) as worker:
        worker.read_reply()
        seconds = worker.time_calls(1)
        # A longer first call is its own measurement, because warm-up is a small part of it.
        if seconds[0] < MAX_WARMUP_SECONDS:
            seconds = worker.time_calls(max(int(MEASUREMENT_SECONDS / seconds[0]), 1))
        return statistics.median(seconds), worker.read_status_bytes("VmHWM")


def measure_scaling(workload_name: str) -> str:
    job = prepare_job(WORKLOADS[workload_name].job, MEDIA_DIRECTORY, "", Path.cwd())
    core_counts = [count for count in CORE_COUNTS if count <= len(os.sched_getaffinity(0))]
    results = [measure_job(replace(job, core_count=count)) for count in core_counts]
    seconds, peak_bytes = zip(*results, strict=True)
    line = ", ".join(
        f"{n}: {format_duration(t)}" for n, t in zip(core_counts, seconds, strict=True)
    )
    line += f" ({seconds[0] / seconds[-1]:.1f}×)"
    if job.kind == "video":
        line += f"; peak RSS {'/'.join(f'{peak / 1e6:.0f}' for peak in peak_bytes)} MB"
    return line


if __name__ == "__main__":
    workload_names = "pixels-4k", "jpeg-12mp", "audio-mp3", "video-60s"
    run_experiment({name: partial(measure_scaling, name) for name in workload_names})
