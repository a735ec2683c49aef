"""Random sizes are bit-exact with the three references.

FRAMEFEED_REFERENCE_ROUNDS sets the number of sizes for each, and FRAMEFEED_SEED the seed.
"""

import importlib.util
import math
import os
import random
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

import framefeed

ROUND_COUNT = int(os.environ.get("FRAMEFEED_REFERENCE_ROUNDS", "12"))
SEED = os.environ.get("FRAMEFEED_SEED", "0")
DTYPES = {torch.bfloat16: torch.int16, torch.float16: torch.int16, torch.float32: torch.int32}

_spec = importlib.util.spec_from_file_location(
    "make", Path(__file__).parents[3] / "tests/references/generate.py"
)
reference_generator = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(reference_generator)


@pytest.fixture(scope="module")
def mlx_vlm():
    path = distribution("mlx-vlm").locate_file("mlx_vlm/models/qwen3_vl/processing_qwen3_vl.py")
    return reference_generator.load_port(path)


def generate_random_pixels(seed, min_side, frames=()):
    """Returns a random generator, and random pixels with sides from `min_side` to 2,500."""
    rng = random.Random(f"{SEED} {seed}")
    uniform_size = rng.randint(min_side, 2500), rng.randint(min_side, 2500)
    log_uniform_size = (
        round(min_side * math.exp(rng.uniform(0, math.log(2500 / min_side)))) for _ in "hw"
    )
    shape = (*frames, *map(rng.choice, zip(uniform_size, log_uniform_size, strict=True)), 3)
    return rng, np.random.default_rng(rng.getrandbits(32)).integers(0, 256, shape, np.uint8)


def assert_bit_exact(model, reference, call, expected):
    patches, grid = (torch.as_tensor(value) for value in expected.values())
    for dtype, bits in DTYPES.items():
        processor = framefeed.Processor(model, device="cpu", dtype=dtype, reference=reference)
        actual = call(processor)
        actual_patches, actual_grid = (actual[name] for name in expected)
        assert actual_patches.dtype == dtype
        assert torch.equal(actual_grid, grid)
        assert torch.equal(actual_patches.view(bits), patches.to(dtype).view(bits))


def create_reference(processor_class, model, reference, limits):
    min_pixels, max_pixels = limits.values()
    size = {"size": {"shortest_edge": min_pixels, "longest_edge": max_pixels}}
    return processor_class(
        **reference_generator.PRESETS[model], **(limits if reference == "mlx-vlm" else size)
    )


@pytest.mark.parametrize("seed", range(ROUND_COUNT))
@pytest.mark.parametrize("reference", reference_generator.REFERENCES)
def test_images_are_bit_exact(mlx_vlm, reference, seed):
    rng, pixels = generate_random_pixels(f"{reference} {seed}", 16)
    model, image = rng.choice(list(reference_generator.PRESETS)), Image.fromarray(pixels)
    limits = {"min_pixels": 65_536, "max_pixels": rng.choice([200_000, 1_310_720, 16_777_216])}
    processor_classes = (
        hf.Qwen2VLImageProcessor,
        hf.Qwen2VLImageProcessorPil,
        mlx_vlm.Qwen3VLImageProcessor,
    )
    expected = create_reference(
        processor_classes[reference_generator.REFERENCES.index(reference)], model, reference, limits
    )([image])
    source = rng.choice([pixels, image, torch.from_numpy(pixels).permute(2, 0, 1).contiguous()])
    assert_bit_exact(
        model,
        reference,
        lambda native: native.images(source, **limits, return_tensors="pt"),
        expected,
    )


@pytest.mark.parametrize("seed", range(ROUND_COUNT // 2))
@pytest.mark.parametrize("reference", ["transformers", "mlx-vlm"])
def test_decoded_video_is_bit_exact(mlx_vlm, reference, seed):
    # mlx-vlm rejects a side below 32.
    rng, frames = generate_random_pixels(
        f"video {reference} {seed}", 32 if reference == "mlx-vlm" else 16, [3]
    )
    limits = {"min_pixels": 4096, "max_pixels": rng.choice([200_000, 3_000_000])}
    if reference == "mlx-vlm":
        model, processor_class, options = "qwen3-vl", mlx_vlm.Qwen3VLVideoProcessor, {}
    else:
        model = rng.choice(list(reference_generator.PRESETS))
        processor_class, options = (
            reference_generator.get_video_processor_class(model),
            {"do_sample_frames": False},
        )
    expected = create_reference(processor_class, model, reference, limits)(
        [frames.transpose(0, 3, 1, 2)], **options
    )
    assert_bit_exact(
        model,
        reference,
        lambda native: native.videos(frames, **limits, return_tensors="pt"),
        expected,
    )


@pytest.mark.parametrize("model", reference_generator.PRESETS)
def test_video_file_is_bit_exact(clip_path, model):
    limits = {"min_pixels": 3136, "max_pixels": 20_000}
    processor = create_reference(
        reference_generator.get_video_processor_class(model), model, "transformers", limits
    )
    expected = processor([str(clip_path)], do_sample_frames=True, fps=2)
    assert_bit_exact(
        model,
        "transformers",
        lambda native: native.videos(clip_path, **limits, return_tensors="pt"),
        expected,
    )
