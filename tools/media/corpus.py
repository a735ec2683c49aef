"""The manifest under construction, and the ffmpeg and ffprobe calls that all generators share."""

from __future__ import annotations

import json
import random
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def run_ffmpeg(*args: str | Path, stdin: bytes = b"") -> None:
    """Run ffmpeg. Strings are split on spaces; each path is one argument."""
    words = [w for arg in args for w in (arg.split() if isinstance(arg, str) else [str(arg)])]
    process = subprocess.run(
        ["ffmpeg", "-v", "error", "-y", *words], input=stdin, capture_output=True
    )
    if process.returncode:
        raise RuntimeError(f"ffmpeg {' '.join(words)}\n{process.stderr.decode(errors='replace')}")


def probe_packet_ranges(path: Path) -> list[tuple[int, int]]:
    """Return the byte offset and size of each packet of the first stream, in file order."""
    command = [
        "ffprobe",
        "-v",
        "error",
        "-select_streams",
        "0",
        "-show_entries",
        "packet=pos,size",
        "-of",
        "json",
    ]
    packets = json.loads(subprocess.check_output([*command, str(path)]))["packets"]
    return [(int(p["pos"]), int(p["size"])) for p in packets]


class Corpus:
    """The output directory, a scratch directory, the random generator and the manifest entries."""

    def __init__(self, output_directory: Path, scratch_directory: Path, seed: int) -> None:
        self.output_directory, self.scratch_directory = output_directory, scratch_directory
        self.rng = random.Random(seed)
        self.entries: list[dict[str, Any]] = []

    def add_entry(
        self, name: str, kind: str, description: str, expect: str = "ok", **properties: Any
    ) -> Path:
        """Record a file in the manifest and return the path it must be written to."""
        entry = {"file": name, "kind": kind, "description": description, "expect": expect}
        self.entries.append(entry | properties)
        return self.output_directory / name

    def choose_size(self) -> tuple[int, int]:
        return 16 * self.rng.randint(11, 15), 16 * self.rng.randint(7, 9)


def create_overwriter(offset: int, new: bytes) -> Callable[[bytes], bytes]:
    return lambda body: body[:offset] + new + body[offset + len(new) :]
