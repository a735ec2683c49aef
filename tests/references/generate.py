"""Write the references' outputs for small inputs, which `tests/api/references.rs` compares with.

    uv run tests/references/generate.py [--port qwen3_vl_processor.py]

`--port` is mlx-vlm's processor, by default that of the installed `mlx_vlm`. Needs `ffmpeg` too.
"""

# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "numpy", "safetensors", "pillow==13.1.0", "torchcodec==1.0.0", "torchvision==0.29.2",
#   "transformers==5.27.1",
# ]
# ///

from __future__ import annotations

import argparse
import json
import random
import subprocess
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import transformers as hf
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors.torch import save_file
from transformers.video_utils import VideoMetadata

OUTPUT_DIRECTORY = Path(__file__).parent
OPENAI_CLIP = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "patch_size": 14,
}
PRESETS: dict[str, dict[str, Any]] = {
    "qwen2-vl": OPENAI_CLIP,
    "qwen3-vl": {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "patch_size": 16},
}
REFERENCES = ["transformers", "transformers-pil", "mlx-vlm"]
DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}
Case = dict[str, Any]


def generate_hashed_pixels(*shape: int) -> NDArray[np.uint8]:
    """Return a hash of each sample's index, which the Rust test can reproduce."""
    index = np.arange(np.prod(shape), dtype=np.uint32)
    return (index * index * np.uint32(2654435761) >> 24).astype(np.uint8).reshape(shape)


def write_media() -> None:
    Image.fromarray(generate_hashed_pixels(37, 45, 4)).save(OUTPUT_DIRECTORY / "transparent.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = Image.fromarray(generate_hashed_pixels(12, 20, 3)).resize((75, 49))
    photo.save(OUTPUT_DIRECTORY / "oriented.jpg", exif=exif, quality=90)
    source = "-f lavfi -i testsrc2=size=96x64:rate=10:duration=3"
    codec = "-c:v libx264 -crf 30 -g 12 -pix_fmt yuv420p -colorspace bt709"
    command = ["ffmpeg", "-v", "error", "-y", *source.split(), *codec.split()]
    subprocess.run([*command, OUTPUT_DIRECTORY / "clip.mp4"], check=True)


def load_port(path: Path) -> SimpleNamespace:
    """Execute only the file at `path`: its package needs MLX, and the processors do not."""
    namespace: dict[str, Any] = {"__name__": "port"}
    source = path.read_text().split("\ndef _load_qwen_vl_json")[0]
    exec(source.replace("from ..base import", "# "), namespace)
    return SimpleNamespace(**namespace)


def load_image(name: str) -> Image.Image:
    """Return the image oriented and composited over white, as qwen-vl-utils does."""
    image = ImageOps.exif_transpose(Image.open(OUTPUT_DIRECTORY / name)).convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image.getchannel("A"))
    return white


def compute_patches(case: Case, port: SimpleNamespace) -> tuple[Any, Any]:
    min_pixels, max_pixels = case["pixels"]
    settings, source = PRESETS[case["model"]], case["source"]
    size = {"size": {"shortest_edge": min_pixels, "longest_edge": max_pixels}}
    pixels = {"min_pixels": min_pixels, "max_pixels": max_pixels}
    if case["kind"] == "image":
        image = (
            load_image(source)
            if isinstance(source, str)
            else Image.fromarray(generate_hashed_pixels(*source))
        )
        processor_class, limits = {
            "transformers": (hf.Qwen2VLImageProcessor, size),
            "transformers-pil": (hf.Qwen2VLImageProcessorPil, size),
            "mlx-vlm": (port.Qwen3VLImageProcessor, pixels),
        }[case["reference"]]
        output = processor_class(**settings, **limits)([image])
        return output["pixel_values"], output["image_grid_thw"]
    if case["reference"] == "mlx-vlm":
        frames = generate_hashed_pixels(*source).transpose(0, 3, 1, 2)
        output = port.Qwen3VLVideoProcessor(**settings, **pixels)([frames])
    else:
        is_file = isinstance(source, str)
        video = str(OUTPUT_DIRECTORY / source) if is_file else generate_hashed_pixels(*source)
        processor = get_video_processor_class(case["model"])(**settings, **size)
        output = processor([video], do_sample_frames=is_file, **case["sampling"])
    return output["pixel_values_videos"], output["video_grid_thw"]


def get_video_processor_class(model: str) -> Any:
    return hf.Qwen3VLVideoProcessor if model == "qwen3-vl" else hf.Qwen2VLVideoProcessor


def list_tensor_cases() -> list[Case]:
    # Downscaled, upscaled, one axis unchanged, and a shape that Pillow resizes vertically first.
    images = [[75, 131, 3], [9, 14, 3], [32, 45, 3], [43, 28, 3], [300, 33, 3]]
    rows: list[tuple[str, str, Any, dict[str, Any]]] = [
        *(("image", reference, source, {}) for reference in REFERENCES for source in images),
        *(("image", reference, "oriented.jpg", {}) for reference in REFERENCES),
        ("image", "transformers", "transparent.png", {}),
        *(("video", reference, [3, 40, 70, 3], {}) for reference in REFERENCES),
        ("video", "transformers", "clip.mp4", {"fps": 1}),
        ("video", "transformers", "clip.mp4", {"fps": None, "num_frames": 3}),
    ]
    cases = []
    for index, (kind, reference, source, sampling) in enumerate(rows):
        only_qwen3 = kind == "video" and reference == "mlx-vlm"
        model = "qwen3-vl" if only_qwen3 or index % 2 else "qwen2-vl"
        budget = 8200 if (kind, model) == ("video", "qwen3-vl") else 2100
        case = {"kind": kind, "reference": reference, "source": source, "sampling": sampling}
        dtype = list(DTYPES)[index % 3]
        cases.append(case | {"model": model, "dtype": dtype, "pixels": [700, budget]})
    # Every byte of every channel, through each reference's arithmetic.
    all_bytes = {"kind": "image", "source": [56, 56, 3], "sampling": {}, "pixels": [700, 4000]}
    float32 = {"model": "qwen2-vl", "dtype": "float32"}
    return cases + [all_bytes | float32 | {"reference": reference} for reference in REFERENCES]


def generate_size_cases(rng: random.Random, port: SimpleNamespace) -> list[list[Any]]:
    """Return rows of model, reference, frame count (0: an image), size, pixel bounds and result."""
    image_rule = hf.models.qwen2_vl.image_processing_qwen2_vl.smart_resize
    video_rule = hf.models.qwen3_vl.video_processing_qwen3_vl.smart_resize
    rows = []
    while len(rows) < 150:
        height, width = (rng.choice([16 * rng.randint(1, 99), rng.randint(8, 5000)]) for _ in "hw")
        min_pixels = rng.choice([3136, 65536, 400_000])
        limits = {"min_pixels": min_pixels, "max_pixels": min_pixels * rng.choice([1, 3, 60])}
        frames = rng.choice([0, 0, 2, 3, 7, 31])
        model = "qwen3-vl" if frames else rng.choice(list(PRESETS))
        reference = rng.choice(["transformers", "mlx-vlm"])
        settings = limits | {"factor": 2 * PRESETS[model]["patch_size"]}
        rule = port._smart_resize_video if reference == "mlx-vlm" else video_rule
        try:
            size = rule(frames, height, width, **settings) if frames else None
            size = size or image_rule(height, width, **settings)
        except ValueError:
            continue
        rows.append([model, reference, frames, height, width, *limits.values(), *size])
    return rows


def generate_sampling_cases(rng: random.Random) -> tuple[list[list[Any]], torch.Tensor]:
    """Return rows of model, frame count, fps, option and index count, and all their indices."""
    rows, indices = [], []
    for _ in range(80):
        model, frame_count = (
            rng.choice(list(PRESETS)),
            rng.randint(4, rng.choice([40, 3000, 100_000])),
        )
        rate = rng.choice([24, 30000 / 1001, 27.019111078567768])
        option: dict[str, Any] = {"fps": rng.choice([2, 0.3]) if frame_count < 3000 else 0.03}
        option = rng.choice([option, {"num_frames": rng.randint(2, min(frame_count - 1, 90))}])
        metadata = VideoMetadata(total_num_frames=frame_count, fps=rate)
        selected = get_video_processor_class(model)().sample_frames(metadata, **option).tolist()
        # Qwen2's rule sometimes adds an index past the end, on which transformers fails.
        selected = [index for index in selected if index < frame_count]
        rows.append([model, frame_count, rate, option, len(selected)])
        indices += selected
    return rows, torch.tensor(indices, dtype=torch.int32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=Path)
    installed = "mlx_vlm/models/qwen3_vl/processing_qwen3_vl.py"
    path = parser.parse_args().port or Path(str(distribution("mlx-vlm").locate_file(installed)))
    port, rng = load_port(path), random.Random(0)
    write_media()
    cases, tensors = list_tensor_cases(), {}
    for index, case in enumerate(cases):
        values, grid = compute_patches(case, port)
        tensors[str(index)] = torch.as_tensor(values).to(DTYPES[case["dtype"]]).contiguous()
        case["grid"] = np.asarray(grid)[0].tolist()
    samplings, tensors["indices"] = generate_sampling_cases(rng)
    tables = {"tensors": cases, "sizes": generate_size_cases(rng, port), "samplings": samplings}
    save_file(
        tensors, OUTPUT_DIRECTORY / "expected.safetensors", metadata={"cases": json.dumps(tables)}
    )


if __name__ == "__main__":
    main()
