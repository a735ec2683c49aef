"""Working memory, failed allocations and descriptors, each measured in a subprocess."""

import json
import subprocess
import sys
import textwrap

import bombs
import pytest

import framefeed

# From this side on, WebP and AVIF are decoded on a separate thread.
SIDE = 4096
# Half the pixels, for slow cases whose decoder is also tested at `SIDE` or has no such threshold.
SMALL_SIDE = 2880

PRELUDE = """
import ctypes, json, os, resource, sys, threading
from pathlib import Path
import framefeed

# Transparent huge pages would round resident memory up by a machine-dependent amount.
PR_SET_THP_DISABLE = 41
ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)

def read_status_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))

def measure_peak_bytes(call):
    Path("/proc/self/clear_refs").write_text("5")
    before = read_status_bytes("VmRSS")
    call()
    return read_status_bytes("VmHWM") - before

def create_processor(**settings):
    return framefeed.Processor("qwen3-vl", device="cpu", **settings)
"""

IMAGES = {
    "lossless WebP": lambda: bombs.create_webp(SIDE),
    "lossy WebP": lambda: bombs.create_with_pillow(SMALL_SIDE, "RGBA", "WEBP", method=0),
    "animated WebP": lambda: bombs.create_animated_webp(SIDE),
    "WebP canvas": lambda: bombs.create_animated_webp(SMALL_SIDE, frame_side=2),
    "interlaced PNG": lambda: bombs.create_interlaced_png(SIDE),
    "PNG": lambda: bombs.create_with_pillow(SIDE, "RGB", "PNG"),
    "progressive JPEG": lambda: bombs.create_with_pillow(SIDE, "RGB", "JPEG", progressive=True),
    "restart JPEG": lambda: bombs.create_with_pillow(SIDE, "RGB", "JPEG", restart_marker_rows=1),
    "GIF": lambda: bombs.create_with_pillow(SIDE, "P", "GIF", interlace=True),
    "BMP": lambda: bombs.create_run_length_bmp(SIDE),
    "TIFF": lambda: bombs.create_with_pillow(
        SIDE, "RGB", "TIFF", compression="tiff_adobe_deflate", strip_size=1 << 30
    ),
    "AVIF": lambda: bombs.create_with_pillow(SIDE, "RGB", "AVIF", speed=10, max_threads=1),
}

VIDEOS = {
    "GIF": lambda path: bombs.create_with_ffmpeg(
        path / "a.gif", SMALL_SIDE, "-frames 2 -pix_fmt gray"
    ),
    "H.264": lambda path: bombs.create_with_ffmpeg(
        path / "a.mp4", 1536, "-frames 12 -c:v libx264 -preset superfast -threads 1"
    ),
    "animated WebP": lambda _: bombs.create_animated_webp(SMALL_SIDE),
    "WebP canvas": lambda _: bombs.create_animated_webp(SMALL_SIDE, frame_side=512),
}


@pytest.fixture(scope="module")
def get_path(tmp_path_factory):
    """Returns a function from a kind and a name to the path of that file, which is created once."""
    directory = tmp_path_factory.mktemp("bombs")

    def get_path(kind, name):
        path = directory / f"{kind} {name}"
        if not path.exists():
            path.write_bytes(IMAGES[name]() if kind == "images" else VIDEOS[name](directory))
        return str(path)

    return get_path


def run_in_subprocess(code, **variables):
    """Runs `code` with `variables`, and returns what it assigns to `result`."""
    parts = [PRELUDE, f"globals().update({variables!r})", textwrap.dedent(code)]
    script = "\n".join([*parts, "print(json.dumps(result))"])
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    return json.loads(process.stdout)


CASES = [("images", name) for name in IMAGES] + [("videos", name) for name in VIDEOS]


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_working_bytes_is_within_a_factor_of_two_of_the_peak(get_path, kind, name):
    estimated, measured = run_in_subprocess(
        """
        plan = create_processor(threads=1).plan(**{kind: path}, max_pixels=65536)
        result = plan.working_bytes, measure_peak_bytes(plan.execute) - plan.nbytes
        """,
        kind=kind,
        path=get_path(kind, name),
    )
    # The code that a first call pages in is resident too.
    assert (measured - (6 << 20)) / 2 <= estimated <= 2 * measured


@pytest.mark.parametrize("kind", ["images", "videos"])
def test_concurrent_items_and_calls_share_decoder_memory(tmp_path, kind):
    # Each buffer must exceed 32 MiB, or glibc keeps it in the arena of its thread after use.
    (path := tmp_path / "a.webp").write_bytes(bombs.create_animated_webp(3000))
    single, estimated, measured = run_in_subprocess(
        """
        processor = create_processor(threads=3, decoder_memory=64 << 20)
        single, pair = (processor.plan(**{kind: [path] * n}, max_pixels=65536) for n in (1, 2))
        def execute_concurrently():
            thread = threading.Thread(target=single.execute)
            thread.start()
            pair.execute()
            thread.join()
        result = single.working_bytes, pair.working_bytes, measure_peak_bytes(execute_concurrently)
        """,
        kind=kind,
        path=str(path),
    )
    assert max(estimated, measured) < 1.5 * single


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_failed_allocation_is_an_out_of_memory_error(get_path, kind, name):
    outcomes = run_in_subprocess(
        """
        processor, result = create_processor(threads=1), []
        for headroom_megabytes in (6, 20, 35, 60, 85, 110, 160, 4096):
            limit = read_status_bytes("VmSize") + (headroom_megabytes << 20)
            _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
            resource.setrlimit(resource.RLIMIT_AS, (limit, hard_limit))
            try:
                processor(**{kind: path}, max_pixels=4096)
            except framefeed.OutOfMemoryError:
                result.append("out of memory")
            else:
                result.append("success")
                break
        """,
        kind=kind,
        path=get_path(kind, name),
    )
    assert (outcomes[0], outcomes[-1]) == ("out of memory", "success")


def test_skip_omits_item_that_exceeds_memory(image_directory):
    result = run_in_subprocess(
        """
        processor = create_processor(threads=1)
        limit = read_status_bytes("VmSize") + (200 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        batch = processor.images([photo, bomb, photo], max_pixels=65536, on_error="skip")
        errors = [[index, type(error).__name__] for index, error in batch["errors"].items()]
        result = errors, len(batch["image_grid_thw"])
        """,
        photo=str(image_directory / "420.jpg"),
        bomb=bombs.create_webp(16_000),
    )
    assert result == [[[1, "OutOfMemoryError"]], 2]


def test_working_bytes_limit_rejects_an_item_when_it_is_planned(get_path):
    limits = {"working_bytes": 20 << 20}
    processor = framefeed.Processor("qwen3-vl", device="cpu", limits=limits)
    image, video = get_path("images", "lossless WebP"), get_path("videos", "H.264")
    for call in [
        lambda: processor.plan(images=image),
        lambda: processor.plan(videos=video),
        lambda: processor.plan(videos=[[image, image]]),
        lambda: processor.plan(videos=framefeed.Video(video)),
        lambda: framefeed.load_image(image, limits=limits),
        lambda: framefeed.Video(video, limits=limits).frames([0]),
        lambda: framefeed.clips(video, size=(8, 8), limits=limits),
    ]:
        with pytest.raises(framefeed.LimitError, match=r"limits\.working_bytes"):
            call()


def test_operations_page_recipe_rejects_bombs(read_examples, clip_path):
    def run_recipe(upload):
        variables = {"framefeed": framefeed, "upload": upload, "budget": 1 << 20}
        exec(read_examples("docs/operations.md")[0], variables)
        return variables

    assert "pixel_values_videos" in run_recipe(clip_path)["inputs"]
    processor = run_recipe(clip_path)["processor"]
    for side in (8000, 16_000):
        with pytest.raises(framefeed.LimitError):
            run_recipe(bombs.create_animated_webp(side))
        with pytest.raises(framefeed.LimitError):
            processor.images(bombs.create_webp(side))


def test_large_webp_is_decoded_on_a_thread_that_a_deadline_can_abandon():
    result = run_in_subprocess(
        """
        deadline = framefeed.Deadline()
        plan = create_processor(threads=1).plan(images=bomb, max_pixels=65536)
        tasks = set(os.listdir("/proc/self/task"))
        def cancel_when_decoding():
            tasks.add(str(threading.get_native_id()))
            while not set(os.listdir("/proc/self/task")) - tasks:
                if is_finished.wait(0.001):
                    return
            deadline.cancel()
        is_finished, result = threading.Event(), "not cancelled"
        threading.Thread(target=cancel_when_decoding).start()
        try:
            with deadline:
                plan.execute()
        except framefeed.CancelledError:
            result = "cancelled"
        is_finished.set()
        """,
        bomb=bombs.create_webp(8000),
    )
    assert result == "cancelled"


def test_trim_releases_memory_after_a_burst():
    retained_bytes = run_in_subprocess(
        """
        initial_thread_count = len(os.listdir("/proc/self/task"))
        processor = create_processor(threads=4)
        def run_burst(image):
            barrier = threading.Barrier(4)
            def call():
                processor.images([image] * 2, max_pixels=65536)
                barrier.wait()
            callers = [threading.Thread(target=call) for _ in range(4)]
            for step in (threading.Thread.start, threading.Thread.join):
                for caller in callers:
                    step(caller)
        run_burst(small)
        before = read_status_bytes("VmRSS")
        run_burst(large)
        # join returns before a thread has exited, which is when it releases its arena.
        deadline = os.times().elapsed + 60
        while len(os.listdir("/proc/self/task")) > initial_thread_count + 3:
            assert os.times().elapsed < deadline, "a caller's thread has not exited"
            os.sched_yield()
        processor.trim()
        result = read_status_bytes("VmRSS") - before
        """,
        small=bombs.create_webp(64),
        large=bombs.create_webp(1500),
    )
    # Each of the seven arenas has held 18 MB.
    assert retained_bytes < 12 << 20


@pytest.mark.parametrize(
    "source",
    [
        "path",
        "framefeed.Video(path)",
        "open(path, 'rb')",
        "copy_to(tempfile.TemporaryFile(), 0)",
        "copy_to(tempfile.SpooledTemporaryFile(), 4 << 20)",
    ],
)
def test_source_count_can_exceed_descriptor_limit(clip_path, source):
    shape = run_in_subprocess(
        f"""
        import tempfile
        def copy_to(file, padding_bytes):
            file.write(Path(path).read_bytes() + bytes(padding_bytes))
            return file
        resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
        processor = create_processor(threads=2)
        sources = ({source} for _ in range(30))
        result = processor.videos(sources, num_frames=2)["video_grid_thw"].shape
        """,
        path=str(clip_path),
    )
    assert shape == [30, 3]
