"""The wheel at $FRAMEFEED_WHEEL, which is also installed here with other FFmpeg-based packages."""

import itertools
import os
import subprocess
import sys
import zipfile

import pytest

WHEEL = os.environ["FRAMEFEED_WHEEL"]

EXAMPLE = r"""
import re, sys, framefeed
inputs = framefeed.Processor("qwen3-vl", device="cpu").videos([sys.argv[1]], fps=2)
assert inputs["pixel_values_videos"].shape == (72, 1536)
maps = open("/proc/self/maps").read()
print(*set(re.findall(r"/\S*/lib(?:av|sw|dav1d|jpeg|turbojpeg)\S*", maps)))
"""

# Each imports its library and decodes the clip's first frame.
READERS = {
    "framefeed": "import framefeed; frame = framefeed.Video(clip).frames([0]).numpy()[0]",
    "av": "import av; frame = next(av.open(clip).decode()).to_ndarray(format='rgb24')",
    "torchcodec": "import torchcodec.decoders as d; frame = d.VideoDecoder(clip)[0].permute(1,2,0)",
    "cv2": "import cv2; frame = cv2.VideoCapture(clip).read()[1][..., ::-1]",
    "decord": "import decord; frame = decord.VideoReader(clip)[0].asnumpy()",
}
PAIRS = [order for order in itertools.permutations(READERS, 2) if "framefeed" in order]


def test_wheel_contains_type_stubs_and_license_notices():
    names = "\n".join(zipfile.ZipFile(WHEEL).namelist())
    for name in ("py.typed", "_native.pyi", "ffmpeg.COPYING.LGPLv2.1", "SOURCES", "README.ijg"):
        assert name in names


def test_wheel_runs_in_fresh_environment_with_bundled_ffmpeg(clip_path, tmp_path):
    python = tmp_path / "bin/python"
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", WHEEL], check=True)
    libraries = subprocess.check_output(
        [python, "-c", EXAMPLE, clip_path], cwd=tmp_path, env={}
    ).split()
    assert len(libraries) >= 4
    assert all(library.startswith(os.fsencode(tmp_path)) for library in libraries)


@pytest.mark.parametrize("scope", ["RTLD_LOCAL", "RTLD_GLOBAL"])
@pytest.mark.parametrize("order", [*PAIRS, tuple(READERS), tuple(READERS)[::-1]], ids="-".join)
def test_wheel_loads_alongside_other_ffmpeg_builds(clip_path, clip_frames, order, scope):
    """RTLD_GLOBAL is tested because some host programs load extensions with it."""
    lines = ["import os, sys, numpy", "clip, default_flags = sys.argv[1], sys.getdlopenflags()"]
    for name in order * 2:
        flags = f"os.RTLD_NOW | os.{scope}" if name == "framefeed" else "default_flags"
        lines += [f"sys.setdlopenflags({flags})", READERS[name]]
        lines += ["sys.stdout.buffer.write(numpy.asarray(frame).tobytes())"]
    lines += ["sys.stdout.write(framefeed.ffmpeg_version())"]
    output = subprocess.check_output(
        [sys.executable, "-c", "\n".join(lines), clip_path], timeout=120
    )
    version_program = "import framefeed; print(end=framefeed.ffmpeg_version())"
    version = subprocess.check_output([sys.executable, "-c", version_program])
    assert output == clip_frames[0].tobytes() * len(order) * 2 + version


def test_process_exits_cleanly_during_call_on_daemon_thread(clip_path):
    program = """
import sys, threading, time, framefeed
video = framefeed.Video(sys.argv[1])
threading.Thread(target=lambda: all(video.frames([9]) for _ in iter(int, 1)), daemon=True).start()
time.sleep(0.1)
"""
    for _ in range(10):
        subprocess.run([sys.executable, "-c", program, clip_path], check=True, timeout=60)
