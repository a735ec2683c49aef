import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import framefeed

ROOT = Path(__file__).parents[2]

# With PYTHONDONTWRITEBYTECODE, every subprocess would compile NumPy or torch from source again.
if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
    os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix = str(ROOT / ".pytest_cache/bytecode")
    sys.dont_write_bytecode = False


@pytest.fixture(scope="session")
def image_directory():
    """The directory of small image files of every format."""
    return ROOT / "tests/images"


@pytest.fixture(scope="session")
def clip_path():
    """A video of 30 frames of 96x64 at 10 fps."""
    return ROOT / "tests/references/clip.mp4"


@pytest.fixture(scope="session")
def clip_frames(clip_path):
    """The frames of the clip, as the ffmpeg command decodes them."""
    command = ["ffmpeg", "-v", "error", "-i", clip_path, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    return np.frombuffer(subprocess.check_output(command), np.uint8).reshape(30, 64, 96, 3)


@pytest.fixture(scope="session")
def corrupt_clip(clip_path):
    """The clip with its last packet overwritten."""
    probe = [
        "ffprobe",
        "-v",
        "error",
        "-show_entries",
        "packet=size,pos",
        "-of",
        "csv=p=0",
        clip_path,
    ]
    size, position = map(int, subprocess.check_output(probe).split()[-1].split(b",")[:2])
    data = bytearray(clip_path.read_bytes())
    data[position : position + size] = b"\xff" * size
    return bytes(data)


@pytest.fixture(scope="session")
def read_examples():
    """Returns a function from the path of a manual page to its Python code blocks."""
    return lambda page: re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def load_pickle(monkeypatch):
    """Returns a function that loads a pickle of version 0.1.0. Its paths are relative to `ROOT`."""
    monkeypatch.chdir(ROOT)
    return lambda name: pickle.loads(Path(f"python/tests/pickles/{name}.pickle").read_bytes())


@pytest.fixture
def generate_pixels():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.integers(0, 256, shape, dtype=np.uint8)


@pytest.fixture(scope="session")
def processor():
    return framefeed.Processor("qwen3-vl", device="cpu", dtype="float32")
