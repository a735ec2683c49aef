"""Benchmarks framefeed against other libraries on real media, after comparing their outputs.

It needs NumPy and framefeed. A missing implementation is reported as skipped.
"""

import argparse
import json
import os
import platform
import re
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np

import audio
import framefeed
from media import get_media_path
from report import Result, draw_chart, format_summary, format_table
from workers import UnavailableError, Worker
from workloads import LOWER_BOUND, QUESTION, WORKLOADS, Job

IDENTICAL = "identical"
NVDEC = "framefeed Python, NVDEC and CUDA"
PYNVVIDEOCODEC = [f"PyNvVideoCodec ×{count} + SGLang, CUDA" for count in (1, 7)]
ROUND_SECONDS = 0.2
# Thread pools spin for a while before they sleep.
PAUSE_SECONDS = 0.05


def list_implementations(job: Job, gpu: bool) -> list[str]:
    """The reference is first. Outputs are compared with the first implementation that runs."""
    rust, python, command = "framefeed Rust", "framefeed Python", "framefeed command"
    if job.kind in audio.IMPLEMENTATIONS:
        return [*audio.IMPLEMENTATIONS[job.kind], rust] + [command] * (job.kind == "audio")
    if job.kind == "request":
        return ["transformers", rust, python, "framefeed drop-in", command]
    reference, *peers = {
        "clip": ["torchcodec + torchvision", "decord + torchvision"],
        "video": ["torchcodec + transformers", "decord + transformers"],
        "image": ["transformers", "Pillow + transformers", "llm-multimodal"],
        "pixels": ["transformers", "llm-multimodal"],
    }[job.kind]
    if (job.model, job.dtype) != ("qwen3-vl", "bfloat16"):
        peers, gpu = [], False
    on_gpu = {
        "clip": [NVDEC],
        "video": [NVDEC, f"{reference}, CUDA", *PYNVVIDEOCODEC],
        "image": [f"{reference}, CUDA"] + ["nvJPEG + SGLang, CUDA"] * job.path.endswith(".jpg"),
        "pixels": [f"{reference}, CUDA", "SGLang, CUDA"],
    }[job.kind]
    on_gpu = ["framefeed Python, CUDA", *on_gpu] if gpu else []
    if job.resident:
        return [reference, *on_gpu]
    # Only Rust can choose the instruction set.
    framefeed_names = (
        [rust]
        + [python] * (not job.avx2)
        + [command] * (job.kind != "pixels" and job.caller_count == 1)
    )
    return [reference, *framefeed_names, *peers, *on_gpu, LOWER_BOUND]


def prepare_job(job: Job, media_directory: Path, checkpoint: str, scratch_directory: Path) -> Job:
    path = get_media_path(media_directory, job.path)
    if job.kind == "request":
        kind = "image" if path.suffix == ".jpg" else "video"
        content = [{"type": kind, "path": str(path.resolve())}, {"type": "text", "text": QUESTION}]
        path = scratch_directory / "messages.json"
        path.write_text(json.dumps([{"role": "user", "content": content}]))
        job = replace(job, checkpoint=checkpoint, media_directory=str(media_directory))
    if job.kind == "pixels":
        photo = np.asarray(framefeed.load_image(path))
        top, left = (photo.shape[0] - job.height) // 2, (photo.shape[1] - job.width) // 2
        path = scratch_directory / "pixels"
        photo[top : top + job.height, left : left + job.width].copy().tofile(path)
    return replace(job, path=str(path))


def compare_outputs(path: Path, reference_path: Path) -> str:
    """Describes the difference between two files. Its magnitude, in 8-bit levels, assumes bf16."""
    actual, expected = np.fromfile(path, np.uint16), np.fromfile(reference_path, np.uint16)
    if actual.size != expected.size:
        raise UnavailableError(f"output has {actual.size} values, expected {expected.size}")
    is_different = actual != expected
    if not is_different.any():
        return IDENTICAL
    a, b = (
        (bits[is_different].astype(np.uint32) << 16).view(np.float32) for bits in (actual, expected)
    )
    return f"{is_different.mean():.2%} differ, by up to {np.abs(a - b).max() * 127.5:.0f} levels"


def start_workers(
    job: Job, names: list[str], stack: ExitStack, timeout: float | None, failures: list[str]
) -> dict[str, Worker]:
    workers = {}
    for name in names:
        try:
            workers[name] = Worker(name, job, timeout)
            stack.callback(workers[name].close)
        except UnavailableError as error:
            print(f"Skipped: {name} ({error})\n")
    # Waits for all workers, so that no first call competes with a worker that is loading.
    for name, worker in list(workers.items()):
        try:
            worker.read_reply()
        except UnavailableError as error:
            report_error(name, error, failures)
            del workers[name]
    return workers


def report_error(name: str, error: object, failures: list[str]) -> None:
    """An error of a peer skips it. An error of framefeed is also appended to `failures`."""
    is_failure = name.startswith("framefeed")
    print(f"{'Failed' if is_failure else 'Skipped'}: {name} ({error})\n")
    if is_failure:
        failures.append(name)


def run_comparison(
    job: Job,
    exact: bool,
    names: list[str],
    scratch_directory: Path,
    arguments: argparse.Namespace,
    failures: list[str],
) -> list[Result]:
    active_workers: dict[str, tuple[Worker, str]] = {}
    reference_path = scratch_directory / "reference"
    with ExitStack() as stack:
        for name, worker in start_workers(job, names, stack, arguments.timeout, failures).items():
            must_match = exact and name.startswith("framefeed")
            is_first = not active_workers
            output = reference_path if is_first else scratch_directory / "output"
            try:
                worker.save_first_output(output)
                verdict = "the reference" if name == names[0] else "unchecked"
                if name == LOWER_BOUND:
                    verdict = ""
                elif not is_first and job.kind in audio.IMPLEMENTATIONS:
                    verdict = audio.compare_outputs(job, output, reference_path) or IDENTICAL
                elif not is_first:
                    verdict = compare_outputs(output, reference_path)
            except UnavailableError as error:
                report_error(name, error, failures)
                continue
            if must_match and not is_first and verdict not in (IDENTICAL, audio.WITHIN_TOLERANCE):
                report_error(
                    name, f"not equal to {next(iter(active_workers))}: {verdict}", failures
                )
            active_workers[name] = worker, verdict

        for _ in range(arguments.rounds):
            for name, (worker, _verdict) in list(active_workers.items()):
                time.sleep(PAUSE_SECONDS)
                try:
                    call_seconds = min(worker.seconds or worker.time_calls(1))
                    worker.seconds += worker.time_calls(max(int(ROUND_SECONDS / call_seconds), 1))
                except UnavailableError as error:
                    report_error(name, error, failures)
                    del active_workers[name]
        results = []
        for name, (worker, verdict) in active_workers.items():
            times = statistics.median(worker.seconds), min(worker.seconds), worker.first_seconds
            divisor = count_usable_cores(job) if name == LOWER_BOUND else 1
            median, best, first = (seconds / divisor for seconds in times)
            results.append(Result(name, median, best, first, worker.read_peak_bytes(), verdict))
        return results


def count_usable_cores(job: Job) -> int:
    """Returns the divisor of the single-threaded lower bound. An image file uses one core."""
    core_count = job.core_count or len(os.sched_getaffinity(0))
    return min(core_count, job.batch_size * job.caller_count) if job.kind == "image" else core_count


def measure_thread_scaling(media_directory: Path, round_count: int) -> str:
    """Compares the throughput of one and two Python threads, on a processor with `threads=1`."""
    processor = framefeed.Processor("qwen3-vl", device="cpu", threads=1)

    # Voluntary context switches per call distinguish lock contention from a busy machine.
    switch_counts = []

    def process_photos(thread_count: int) -> None:
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        for _ in range(50):
            processor.images(media_directory / "photo-1024.jpg")
        if thread_count > 1:
            switch_counts.append(
                (resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before) / 50
            )

    def measure_throughput(thread_count: int) -> float:
        with ThreadPoolExecutor(thread_count) as pool:
            start = time.perf_counter()
            list(pool.map(process_photos, [thread_count] * thread_count))
            return 50 * thread_count / (time.perf_counter() - start)

    single, dual = np.max(
        [(measure_throughput(1), measure_throughput(2)) for _ in range(round_count)], axis=0
    )
    return (
        f"{single:.0f} photos/s on one thread, and {dual:.0f} on two: {dual / single:.2f}×. "
        f"Each of the two blocked {statistics.mean(switch_counts):.2f} times per call."
    )


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


def has_gpu() -> bool:
    try:
        framefeed.Processor("qwen3-vl", device="cuda")
    except framefeed.DeviceError as error:
        print(f"Skipped: all GPU implementations ({error})")
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    selected = [*WORKLOADS, "threads"]
    parser.add_argument("workloads", nargs="*", help=f"names or prefixes: {', '.join(selected)}")
    parser.add_argument("--media", type=Path, required=True, help="from scripts/fetch-media")
    parser.add_argument("--checkpoint", default="", help="a Qwen3-VL directory, for requests")
    parser.add_argument(
        "--programs", action="append", default=[], help="a directory of executables"
    )
    parser.add_argument("--rounds", type=int, default=5, help="rounds per implementation (5)")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw")
    parser.add_argument("--gpu", action="store_true", help="skip most CPU implementations")
    parser.add_argument("--timeout", type=float, help="seconds to wait for a worker's reply")
    arguments = parser.parse_args()
    for prefix in arguments.workloads:
        if not any(name.startswith(prefix) for name in selected):
            parser.error(f"no workload starts with {prefix!r}")
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {arguments.rounds}")
    selected = [name for name in selected if name.startswith(tuple(arguments.workloads) or "")]
    os.environ["PATH"] = os.pathsep.join([*arguments.programs, os.environ["PATH"]])

    print(f"{describe_machine()}; FFmpeg {framefeed.ffmpeg_version()}", end="")
    for package in ("framefeed", "transformers", "torch", "torchvision", "torchcodec", "decord"):
        with suppress(metadata.PackageNotFoundError):
            print(f", {package} {metadata.version(package)}", end="")
    print("\nSpeedup is the fastest peer's median time divided by the implementation's.")
    gpu, charted_results, all_results = has_gpu(), {}, {}
    failures: list[str] = []
    for workload in (WORKLOADS[name] for name in selected if name in WORKLOADS):
        if workload.job.resident and not gpu:
            continue
        print(f"\n## {workload.title}\n", flush=True)
        if not get_media_path(arguments.media, workload.job.path).exists():
            print(f"Skipped: {arguments.media / workload.job.path} does not exist")
            continue
        if workload.job.kind == "request" and not arguments.checkpoint:
            print("Skipped: --checkpoint is not set")
            continue
        with tempfile.TemporaryDirectory() as scratch_directory:
            job = prepare_job(
                workload.job, arguments.media, arguments.checkpoint, Path(scratch_directory)
            )
            names = list_implementations(job, gpu)
            if arguments.gpu:
                names[1:] = [
                    name for name in names[1:] if name.endswith(("CUDA", "framefeed Python"))
                ]
            results = run_comparison(
                job, workload.exact, names, Path(scratch_directory), arguments, failures
            )
        print(format_table(results), flush=True)
        all_results[workload.title] = results
        if workload.charted:
            charted_results[workload.title] = results
    print(f"\n## Summary\n\n{format_summary(all_results)}")
    if "threads" in selected:
        print(f"\n## Python threads\n\n{measure_thread_scaling(arguments.media, arguments.rounds)}")
    if failures:
        sys.exit(f"Failed: {'; '.join(failures)}")
    if arguments.chart:
        arguments.chart.write_text(draw_chart(charted_results, describe_machine()))


if __name__ == "__main__":
    main()
