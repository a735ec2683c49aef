"""Signals, forks and threads, each tested in a subprocess."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, signal, sys, threading
import numpy as np
import framefeed

clip = sys.argv[1]
processor = framefeed.Processor("qwen3-vl", device="cpu", threads=3)
"""


@pytest.fixture
def run_program(clip_path, tmp_path):
    def run_program(code, **variables):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), clip_path]
        process = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr[-3000:]
        return process

    return run_program


@pytest.mark.parametrize(
    "call", ["processor.videos([clip, 'pipe'])", "framefeed.decode_audio('pipe')"]
)
def test_sigint_stops_call_and_returning_handler_does_not(run_program, call):
    process = run_program(f"""
        handled = threading.Event()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGUSR1, lambda *_: (framefeed.Video(clip).frames([0]), handled.set()))

        def interrupt():
            with open("pipe", "wb"):
                os.kill(os.getpid(), signal.SIGUSR1)
                handled.wait()
                os.kill(os.getpid(), signal.SIGINT)
                threading.Event().wait()

        os.mkfifo("pipe")
        threading.Thread(target=interrupt, daemon=True).start()
        try:
            {call}
        except KeyboardInterrupt:
            print(processor.videos(clip)["video_grid_thw"].shape)
    """)
    assert process.stdout == "(1, 3)\n"


def test_child_forked_during_calls_gives_identical_output(run_program):
    process = run_program("""
        video, pixels = framefeed.Video(clip), np.arange(90_000, dtype=np.uint8).reshape(300, 300)
        plan = processor.plan(videos=clip)

        def compute_outputs():
            tensors = [
                video.frames([3, 29]),
                plan.execute()["pixel_values_videos"],
                processor.images([pixels] * 4)["pixel_values"],
                framefeed.clips(video, num_frames=2, size=(20, 20)),
                framefeed.log_mel(np.ones(999)),
            ]
            return [tensor.tobytes() for tensor in tensors]

        def compute_until_stopped():
            while not stop.is_set():
                compute_outputs()

        expected, stop = compute_outputs(), threading.Event()
        threads = [threading.Thread(target=compute_until_stopped) for _ in range(2)]
        for thread in threads:
            thread.start()
        for _ in range(int(os.environ.get("FRAMEFEED_FORKS", 20))):
            if not (child := os.fork()):
                signal.alarm(120)  # A child that hangs must not outlive the test.
                os._exit(compute_outputs() != expected)
            print(os.waitpid(child, 0)[1])
        stop.set()
    """)
    assert set(process.stdout.split()) == {"0"}


def test_thread_count_follows_affinity_or_threads_setting(run_program):
    process = run_program("""
        def count_started_threads(call):
            before = set(os.listdir("/proc/self/task"))
            call([np.zeros((600, 600), np.uint8)] * 8)
            return len(set(os.listdir("/proc/self/task")) - before)

        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        default = framefeed.Processor("qwen3-vl", device="cpu")
        calls = default.images, processor.images, processor.images
        print(*map(count_started_threads, calls))
    """)
    assert process.stdout == "0 2 0\n"


def test_cpu_calls_do_not_load_libcuda(run_program):
    calls = "processor.videos(clip), framefeed.clips(clip), framefeed.log_mel(np.ones(999))"
    assert "library=libcuda" not in run_program(calls, LD_DEBUG="libs").stderr
    assert (
        "library=libcuda" in run_program("framefeed.Processor('qwen3-vl')", LD_DEBUG="libs").stderr
    )
