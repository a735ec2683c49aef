"""The implementations of the audio workloads, and the comparison of their outputs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workloads import Job

Call = Callable[[], Any]

SAMPLE_RATE = 16_000
WITHIN_TOLERANCE = "within 1e-4"


def decode_window(job: Job) -> Any:
    import framefeed

    return framefeed.decode_audio(job.path, end=30)


def create_framefeed_decode_call(job: Job) -> Call:
    import framefeed

    return lambda: framefeed.decode_audio(job.path)


def create_faster_whisper_call(job: Job) -> Call:
    """Loads only its audio module, and drops `metadata_errors`, which this PyAV rejects."""
    import runpy
    from importlib.metadata import distribution

    import av

    real_open = av.open
    av.open = lambda file, mode, metadata_errors: real_open(file, mode)
    path = distribution("faster-whisper").locate_file("faster_whisper/audio.py")
    decode = runpy.run_path(str(path))["decode_audio"]
    return lambda: decode(job.path)


def create_torchcodec_call(job: Job) -> Call:
    from torchcodec.decoders import AudioDecoder

    return lambda: (
        AudioDecoder(job.path, sample_rate=SAMPLE_RATE, num_channels=1).get_all_samples().data
    )


def create_framefeed_log_mel_call(job: Job) -> Call:
    import framefeed

    samples = decode_window(job)
    return lambda: framefeed.log_mel(samples)


def create_transformers_call(job: Job) -> Call:
    import torch
    from transformers import WhisperFeatureExtractor

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    extractor, samples = WhisperFeatureExtractor(), decode_window(job)
    return lambda: extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="np")[
        "input_features"
    ]


IMPLEMENTATIONS: dict[str, dict[str, Callable[[Job], Call]]] = {
    "audio": {
        "faster-whisper": create_faster_whisper_call,
        "framefeed Python": create_framefeed_decode_call,
        "torchcodec": create_torchcodec_call,
    },
    "log-mel": {
        "transformers": create_transformers_call,
        "framefeed Python": create_framefeed_log_mel_call,
    },
}
"""Keyed by job kind, with the reference first."""


def compare_outputs(job: Job, path: Path, reference_path: Path) -> str | None:
    """Describes the difference between two float32 files, or returns None if they are equal."""
    import numpy as np

    actual, expected = np.fromfile(path, np.float32), np.fromfile(reference_path, np.float32)
    if actual.size != expected.size:
        return f"{actual.size} values, expected {expected.size}"
    if not (error := np.abs(actual - expected).max()):
        return None
    return (
        WITHIN_TOLERANCE
        if job.kind == "log-mel" and error <= 1e-4
        else f"differs by up to {error:.1e}"
    )
