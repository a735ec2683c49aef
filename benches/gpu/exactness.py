"""Compares `framefeed encode --device cuda` with the installed transformers, run on the CPU."""

import subprocess
from functools import partial
from typing import Any

import framefeed
from harness import Case, run_experiment
from implementations import create_reference_processor
from inputs import MEDIA_DIRECTORY
from workloads import MEGAPIXELS_1_3, Job, create_image_job, create_video_job


def encode_on_cuda(job: Job) -> Any:
    import torch
    from safetensors import deserialize

    command = ["framefeed", "encode", job.path, "--device=cuda", f"--max-pixels={job.max_pixels}"]
    dtypes = {"BF16": torch.bfloat16, "I64": torch.int64}
    return {
        name: torch.frombuffer(entry["data"], dtype=dtypes[entry["dtype"]]).view(entry["shape"])
        for name, entry in deserialize(subprocess.check_output([*command, "-o", "-"]))
        if entry["dtype"] in dtypes
    }


def assert_equal_tensors(actual: Any, expected: Any) -> str:
    import torch
    import transformers

    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    is_different = actual.view(torch.int16) != expected.bfloat16().view(torch.int16)
    assert not is_different.any(), f"{is_different.sum()} of {actual.numel()} values differ"
    return f"{actual.numel():,} values equal transformers {transformers.__version__}"


def check_photo(max_pixels: int) -> str:
    from transformers.image_utils import load_image

    job = create_image_job(str(MEDIA_DIRECTORY / "photo-12mp.jpg"), max_pixels)
    expected = create_reference_processor(job)(load_image(job.path), return_tensors="pt")
    return assert_equal_tensors(encode_on_cuda(job)["pixel_values"], expected["pixel_values"])


def check_video() -> str:
    """transformers is given the frames of framefeed's CPU decoder, so it needs no torchcodec."""
    job, key = create_video_job(str(MEDIA_DIRECTORY / "phone-1080p.mp4")), "pixel_values_videos"
    actual = encode_on_cuda(job)
    frames = framefeed.Video(job.path).frames(actual["frame_indices"].tolist(), return_tensors="np")
    processor = create_reference_processor(job)
    expected = processor([frames], do_sample_frames=False, return_tensors="pt")
    return f"{assert_equal_tensors(actual[key], expected[key])}, on framefeed's decoded frames"


if __name__ == "__main__":
    cases: dict[str, Case] = {
        "photo-12mp": partial(check_photo, Job.max_pixels),
        "photo-1.3mp": partial(check_photo, MEGAPIXELS_1_3),
        "phone-video": check_video,
    }
    run_experiment(cases, parallel=True, case_timeout=90)
