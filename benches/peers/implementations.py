"""The Python implementations, each with its fastest settings that give the same patches.

`implementations.py NAME JOB` runs one of them as a worker of `workers.py`. Imports are local, so
that the threads and memory of other libraries do not affect its measurements.
"""

import json
import operator
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import audio
from gpu_peers import create_pynvvideocodec_call, create_sglang_call
from workloads import Job

Call = Callable[[], Any]
"""The timed operation. Returns the patches, or for a request a dict of the model's inputs."""

COMMAND = "framefeed command"


def read_pixels(job: Job) -> Any:
    import numpy as np

    return np.fromfile(job.path, np.uint8).reshape(job.height, job.width, 3)


def create_framefeed_call(job: Job, device: str = "cpu", nvdec: bool = False) -> Call:
    import framefeed

    if job.kind == "request":
        chat_processor = framefeed.Processor.from_pretrained(job.checkpoint, device=device)
        messages = json.loads(Path(job.path).read_text())
        return lambda: chat_processor(
            messages=messages, add_generation_prompt=True, media_dir=job.media_directory
        )
    processor = framefeed.Processor(
        job.model, device=device, dtype=job.dtype, reference=job.reference, nvdec=nvdec
    )
    source = read_pixels(job) if job.kind == "pixels" else job.path
    if job.resident:
        source = framefeed.load_image(source, device=device)
    min_pixels, max_pixels = job.min_pixels, job.max_pixels
    clipper = framefeed.Clipper(size=(job.height or 1, job.width or 1), device=device, nvdec=nvdec)

    def compute_patches() -> Any:
        if job.kind == "clip":
            return clipper(source, indices=range(*job.frame_range))
        if job.kind != "video":
            return processor.images(
                [source] * job.batch_size, min_pixels=min_pixels, max_pixels=max_pixels
            )["pixel_values"]
        return processor.videos(
            [source],
            min_pixels=min_pixels,
            max_pixels=max_pixels,
            fps=job.fps,
            num_frames=job.num_frames,
        )["pixel_values_videos"]

    def compute_and_wait() -> Any:
        tensor = compute_patches()
        tensor.wait()
        return tensor

    return compute_patches if device == "cpu" else compute_and_wait


def create_command_call(job: Job) -> Call:
    """The time includes process startup and writing the file, to /dev/shm if that has space."""
    shared_memory = Path("/dev/shm")
    has_space = (
        os.access(shared_memory, os.W_OK) and shutil.disk_usage(shared_memory).free > 1 << 30
    )
    output_directory = tempfile.TemporaryDirectory(dir=shared_memory if has_space else None)
    names = "min_pixels", "max_pixels", "fps", "num_frames"
    options = {name: getattr(job, name) for name in names}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value]
    flags += [job.path] * job.batch_size
    subcommand = {"clip": "clips", "audio": "audio"}.get(job.kind, "encode")
    if job.kind == "clip":
        indices = ",".join(map(str, range(*job.frame_range)))
        flags = [job.path, f"--height={job.height}", f"--width={job.width}", f"--indices={indices}"]
    if job.kind == "request":
        flags = ["--model", job.checkpoint, "--messages", job.path]
        flags += ["--media-dir", job.media_directory]
    flags = [job.path] if job.kind == "audio" else [*flags, "--device=cpu"]

    def run_command() -> Path:
        output = Path(output_directory.name, "out.safetensors")
        command = ["framefeed", subcommand, "-o", str(output), *flags]
        subprocess.run(command, check=True, capture_output=True)
        return output

    return run_command


def create_drop_in_call(job: Job) -> Call:
    from framefeed.transformers import from_pretrained

    return create_chat_call(job, from_pretrained(job.checkpoint, dtype="bfloat16"))


def create_chat_call(job: Job, processor: Any) -> Call:
    messages = json.loads(Path(job.path).read_text())
    options = {"tokenize": True, "return_dict": True, "add_generation_prompt": True}

    def compute_inputs() -> Any:
        inputs = processor.apply_chat_template(messages, **options, return_tensors="pt")
        return {
            name: value.bfloat16() if "pixel" in name else value for name, value in inputs.items()
        }

    return compute_inputs


def create_reference_processor(job: Job) -> Any:
    """Returns transformers' image or video processor with the settings of `job`."""
    import transformers as hf

    size = {"shortest_edge": job.min_pixels, "longest_edge": job.max_pixels}
    processor_class: Any = (
        hf.Qwen3VLVideoProcessor if job.kind == "video" else hf.Qwen2VLImageProcessor
    )
    if job.reference == "transformers-pil":
        processor_class = hf.Qwen2VLImageProcessorPil
    qwen3 = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "patch_size": 16}
    scaling = {"do_rescale": job.dtype != "uint8", "do_normalize": job.dtype != "uint8"}
    return processor_class(size=size, **scaling, **(qwen3 if job.model == "qwen3-vl" else {}))


def create_transformers_call(job: Job, device: str = "cpu", reader: str = "torchcodec") -> Call:
    import torch
    import transformers as hf

    if device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError("torch finds no GPU")
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_grad_enabled(False)
    if job.kind == "request":
        return create_chat_call(job, hf.AutoProcessor.from_pretrained(job.checkpoint))
    processor = create_reference_processor(job)
    options: dict[str, Any] = {"return_tensors": "pt"} | (
        {"device": device} if device == "cuda" else {}
    )
    if job.kind == "video":
        name, read_input = (
            "pixel_values_videos",
            create_video_reader(job, processor, reader, device),
        )
        options["do_sample_frames"] = False
    else:
        name, read_input = "pixel_values", create_image_reader(job, device, reader)

    def compute_patches() -> Any:
        tensor = processor([read_input() for _ in range(job.batch_size)], **options)[name]
        tensor = tensor.to(getattr(torch, job.dtype))
        if device == "cuda":
            torch.cuda.synchronize()
        return tensor

    return compute_patches


def create_sglang_image_call(job: Job) -> Call:
    """A JPEG is decoded by nvJPEG, through torchvision."""
    source = read_pixels(job) if job.kind == "pixels" else job.path
    return create_sglang_call(job, source, create_image_reader(job, "cuda"))


def create_image_reader(job: Job, device: str, reader: str = "") -> Call:
    """The reader returns a channels-last tensor, or a PIL image if the pipeline needs one."""
    import torch
    from PIL import Image
    from torchvision.io import decode_image, decode_jpeg, read_file

    if job.reference == "transformers-pil":
        image = Image.fromarray(read_pixels(job))
        return lambda: image
    if reader == "Pillow":
        return lambda: Image.open(job.path)
    if job.kind == "image" and job.path.endswith(".jpg"):
        return lambda: decode_jpeg(read_file(job.path), device=device)
    if job.kind == "image":
        return lambda: decode_image(job.path, mode="RGB")
    pixels = torch.from_numpy(read_pixels(job)).to(device if job.resident else "cpu")
    return lambda: pixels.permute(2, 0, 1)


def create_video_reader(job: Job, processor: Any, reader: str, device: str) -> Call:
    """The reader opens the file in each call, with minimal scanning, and decodes on all cores."""
    import torch
    from transformers.video_utils import VideoMetadata

    def sample_indices(frame_count: int, fps: float) -> Any:
        metadata = VideoMetadata(total_num_frames=frame_count, fps=fps)
        return processor.sample_frames(metadata, fps=job.fps, num_frames=job.num_frames).tolist()

    def read_with_torchcodec() -> Any:
        from torchcodec.decoders import VideoDecoder

        video = VideoDecoder(job.path, seek_mode="approximate", num_ffmpeg_threads=0, device=device)
        return video.get_frames_at(sample_indices(len(video), video.metadata.average_fps)).data

    def read_with_decord() -> Any:
        import decord

        video = decord.VideoReader(job.path, num_threads=0)
        frames = video.get_batch(sample_indices(len(video), video.get_avg_fps()))
        return torch.from_dlpack(frames.to_dlpack()).permute(0, 3, 1, 2)

    return read_with_torchcodec if reader == "torchcodec" else read_with_decord


def create_torchvision_call(job: Job, reader: str = "torchcodec") -> Call:
    import torch
    from torchvision.transforms.v2 import InterpolationMode, functional

    torch.set_num_threads(len(os.sched_getaffinity(0)))

    def read_frames() -> Any:
        if reader == "torchcodec":
            from torchcodec.decoders import VideoDecoder

            video = VideoDecoder(job.path, seek_mode="approximate", num_ffmpeg_threads=0)
            return video.get_frames_in_range(*job.frame_range).data
        import decord

        frames = decord.VideoReader(job.path, num_threads=0).get_batch(range(*job.frame_range))
        return torch.from_dlpack(frames.to_dlpack()).permute(0, 3, 1, 2)

    def compute_clip() -> Any:
        resized = functional.resize(
            read_frames(), [job.height, job.width], InterpolationMode.BICUBIC
        )
        # uint8 values are exact in bfloat16, so this rounds once, as dividing in float32 would.
        planes = resized.transpose(0, 1).contiguous()
        return planes.to(torch.bfloat16).div_(255)

    return compute_clip


IMPLEMENTATIONS: dict[str, Callable[[Job], Call]] = {
    "framefeed Python": create_framefeed_call,
    "framefeed Python, CUDA": partial(create_framefeed_call, device="cuda"),
    "framefeed Python, NVDEC and CUDA": partial(create_framefeed_call, device="cuda", nvdec=True),
    "framefeed drop-in": create_drop_in_call,
    COMMAND: create_command_call,
    "transformers": create_transformers_call,
    "transformers, CUDA": partial(create_transformers_call, device="cuda"),
    "Pillow + transformers": partial(create_transformers_call, reader="Pillow"),
    "SGLang, CUDA": create_sglang_image_call,
    "nvJPEG + SGLang, CUDA": create_sglang_image_call,
    "PyNvVideoCodec ×1 + SGLang, CUDA": partial(create_pynvvideocodec_call, decoder_count=1),
    "PyNvVideoCodec ×7 + SGLang, CUDA": partial(create_pynvvideocodec_call, decoder_count=7),
    "torchcodec + transformers": create_transformers_call,
    "torchcodec + transformers, CUDA": partial(create_transformers_call, device="cuda"),
    "torchcodec + torchvision": create_torchvision_call,
    "decord + torchvision": partial(create_torchvision_call, reader="decord"),
    "decord + transformers": partial(create_transformers_call, reader="decord"),
}


def convert_to_bytes(patches: Any) -> Any:
    if isinstance(patches, Path):
        from safetensors import deserialize

        tensors = deserialize(patches.read_bytes())
        return convert_to_bytes({name: memoryview(tensor["data"]) for name, tensor in tensors})
    if isinstance(patches, dict):
        names = ["samples", "clips", "pixel_values", "pixel_values_videos", "input_ids"]
        return b"".join(convert_to_bytes(patches[name]) for name in names if name in patches)
    if hasattr(patches, "tobytes"):
        return patches.tobytes()
    import torch

    return patches.cpu().contiguous().view(torch.uint8).numpy()


def call_concurrently(call: Call, caller_count: int) -> Any:
    with ThreadPoolExecutor(caller_count) as pool:
        return list(pool.map(operator.call, [call] * caller_count)).pop()


def serve_requests(name: str, job: Job) -> None:
    # Replies use a private descriptor, because libraries may print to standard output.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    call = (IMPLEMENTATIONS | audio.IMPLEMENTATIONS.get(job.kind, {}))[name](job)
    if job.caller_count > 1:
        call = partial(call_concurrently, call, job.caller_count)
    peak_bytes = None
    if name == COMMAND:
        # Measured first: a child inherits its parent's peak RSS, which saving the output raises.
        call()
        peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print("{}", file=replies)
    for line in map(str.strip, sys.stdin):
        seconds = []
        if not line.isdigit():
            start = time.perf_counter()
            output = call()
            seconds.append(time.perf_counter() - start)
            Path(line).write_bytes(convert_to_bytes(output))
            del output
        for _ in range(int(line) if line.isdigit() else 0):
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
        print(json.dumps({"seconds": seconds, "peak_bytes": peak_bytes}), file=replies)


if __name__ == "__main__":
    serve_requests(sys.argv[1], Job(**json.loads(sys.argv[2])))
