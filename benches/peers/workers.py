"""Runs each implementation in a persistent worker process.

A worker receives its job as a JSON argument, and prints a line when it is ready. It then answers
each input line with a JSON line. A number requests that many calls, and the reply has their
"seconds". A path requests one call, and the worker writes the bytes of its patches, followed by any
token ids, to that file.
"""

import json
import os
import re
import select
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from implementations import COMMAND
from workloads import LOWER_BOUND, Job

PROGRAMS = {
    "framefeed Rust": "peer-framefeed",
    LOWER_BOUND: "peer-framefeed",
    "llm-multimodal": "peer-llm-multimodal",
}


class UnavailableError(Exception):
    """The implementation is not installed, or failed."""


class Worker:
    """The constructor does not wait, so that workers load their libraries concurrently."""

    def __init__(self, name: str, job: Job, timeout: float | None = None) -> None:
        """`timeout` is the seconds to wait for each reply, after which the process is killed."""
        self.timeout = timeout
        command = [sys.executable, str(Path(__file__).with_name("implementations.py")), name]
        if name in PROGRAMS:
            command = [PROGRAMS[name]]
        program = "framefeed" if name == COMMAND else command[0]
        if not shutil.which(program):
            raise UnavailableError(f"the program {program} is not on PATH")
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        cores = sorted(os.sched_getaffinity(0))[: job.core_count]
        self.process = subprocess.Popen(
            [*command, json.dumps(asdict(job)), name],
            env=os.environ | ({"ATEN_CPU_CAPABILITY": "avx2"} if job.avx2 else {}),
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
        )
        self.seconds: list[float] = []
        self.reported_peak_bytes: int | None = None
        self.baseline_bytes = 0
        self.first_seconds = 0.0

    def save_first_output(self, path: Path) -> None:
        """Times the first call, and writes its output to `path`."""
        self.baseline_bytes = self.read_status_bytes("VmRSS")
        [self.first_seconds] = self.send_request(path)["seconds"]
        # Resets the peak RSS, to exclude writing the file.
        with suppress(OSError):
            Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def time_calls(self, call_count: int) -> list[float]:
        reply = self.send_request(call_count)
        self.reported_peak_bytes = reply.get("peak_bytes")
        return list(reply["seconds"])

    def read_peak_bytes(self) -> int:
        """Returns the peak RSS, minus the RSS after loading the libraries and the input."""
        return self.reported_peak_bytes or max(
            self.read_status_bytes("VmHWM") - self.baseline_bytes, 0
        )

    def close(self) -> None:
        if not self.log.closed:
            try:
                self.process.communicate(timeout=self.timeout)
            except subprocess.TimeoutExpired:
                self.process.kill()
            self.log.close()

    def send_request(self, request: int | Path) -> dict[str, Any]:
        print(request, file=self.process.stdin, flush=True)
        return self.read_reply()

    def read_reply(self) -> dict[str, Any]:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], self.timeout)[0]:
            self.process.kill()
            self.close()
            raise UnavailableError(f"no reply within {self.timeout} s")
        if line := self.process.stdout.readline():
            return dict(json.loads(line))
        self.log.seek(0)
        lines = [
            line for line in self.log.read().splitlines() if re.search("Error|Exception", line)
        ]
        self.close()
        raise UnavailableError(lines[-1][:200] if lines else f"exit code {self.process.returncode}")

    def read_status_bytes(self, field: str) -> int:
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(text.split(f"{field}:")[1].split()[0]) * 1024
