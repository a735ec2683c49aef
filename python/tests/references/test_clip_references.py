"""Clips against torchcodec and torchvision, a real VAE, and the programs that they replace."""

import io
import random

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLWan
from originals import import_upstream
from PIL import Image
from torchcodec.decoders import VideoDecoder
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as transforms

import framefeed
from framefeed import cameras


def preprocess_with_torchvision(frames, size, crop=False):
    """Converts (T, C, H, W) uint8 `frames` to a clip with values from 0 to 1."""
    (height, width), scaled = frames.shape[-2:], size
    if crop:
        scaled = (
            max(size[0], -(-height * size[1] // width)),
            max(size[1], -(-width * size[0] // height)),
        )
    resized = transforms.resize(frames, scaled, InterpolationMode.BICUBIC, antialias=True)
    return transforms.center_crop(resized, size).transpose(0, 1)[None] / 255


@pytest.mark.parametrize("seed", range(30))
def test_random_sizes_match_torchvision(seed):
    rng = random.Random(seed)
    source, size = ([rng.randint(5, rng.choice([60, 900])) for _ in "hw"] for _ in "ab")
    frames = torch.randint(
        256, (2, 3, *source), generator=torch.manual_seed(seed), dtype=torch.uint8
    )
    for crop in False, True:
        expected = preprocess_with_torchvision(frames, size, crop)
        for dtype in torch.bfloat16, torch.float16, torch.float32:
            keywords = {"size": size, "crop": crop, "dtype": dtype, "return_tensors": "pt"}
            assert torch.equal(framefeed.clips(frames, **keywords), expected.to(dtype))
        signed = framefeed.clips(frames, **keywords, value_range=(-1, 1))
        assert torch.equal(signed, expected * 2 - 1)


def test_vae_latents_match_torchvision_path(clip_path):
    torch.manual_seed(0)
    vae = AutoencoderKLWan(base_dim=4, z_dim=16, dim_mult=[1, 1, 1, 1], num_res_blocks=1).bfloat16()
    indices, size = list(range(3, 21, 2)), (32, 40)
    frames = VideoDecoder(clip_path).get_frames_at(indices).data
    reference = (preprocess_with_torchvision(frames, size, crop=True) * 2 - 1).bfloat16()
    actual_input = framefeed.clips(
        clip_path, indices=indices, size=size, crop=True, value_range=(-1, 1)
    )
    with torch.no_grad():
        actual, expected = (
            vae.encode(source).latent_dist.mode()
            for source in (torch.from_dlpack(actual_input), reference)
        )
    assert actual.shape == (1, 16, 3, 4, 5)
    assert actual.std() > 0
    assert torch.equal(actual, expected)


class IdentityVae:
    """Its latents are its input, with one row for each clip or for each frame."""

    def encode_single_video_rgb(self, clips):
        return clips

    def encode_single_video_depth(self, clips):
        return clips.transpose(1, 2).flatten(0, 1)


@pytest.mark.parametrize(
    ("label", "convert"),
    [
        ("rgb", np.asarray),
        ("rgb", Image.fromarray),
        ("rgb", lambda pixels: pixels[..., 0]),
        ("rgb", lambda pixels: torch.tensor(pixels).permute(2, 0, 1) / 255),
        ("depth", np.asarray),
        ("depth", lambda pixels: pixels[..., 0] / 255),
    ],
)
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_latents_match_upstream(monkeypatch, generate_pixels, label, convert):
    reference = import_upstream("multicamera_latents", monkeypatch)
    times = {"left": range(12), "right": range(6), "late": range(20, 22)}
    data = {
        label: {
            (time, name): convert(generate_pixels(8, 12, 3))
            for name in times
            for time in times[name]
        }
    }
    arguments = data, 2, 10, ["right", "late", "left"], label, IdentityVae(), 4, 2, "cpu"
    actual, expected = cameras.encode_latents(*arguments), reference.encode_latents(*arguments)
    assert list(actual) == list(expected)
    assert len(actual) == (2 if label == "rgb" else 10)
    assert all(torch.equal(actual[key], value) for key, value in expected.items())


def test_depth_is_bfloat16_for_a_vae_and_for_a_bfloat16_buffer():
    frames = {(0, "a"): np.full((8, 12), 65535, np.uint16)}
    arguments = {"depth": frames}, 0, 1, ["a"], "depth", IdentityVae(), 0, 1, "cpu"
    assert cameras.encode_latents(*arguments)[0, "a"].dtype == torch.bfloat16
    assert cameras.encode_latents(*arguments, dtype="float32")[0, "a"].dtype == torch.float32
    out = torch.zeros(1, 1, 1, 8, 12, dtype=torch.bfloat16)
    assert framefeed.Clipper().cameras(frames, kind="depth", out=out)["clips"] is out
    assert (out == 1).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_encoded_files_match_upstream(monkeypatch, clip_frames):
    reference = import_upstream("multicamera_latents", monkeypatch)
    gray = clip_frames[0, ..., 0].copy()
    masks = gray > 99, gray / 256, torch.tensor(gray[None]).long(), torch.rand(9, 9)
    for name, sources in (
        ("rgb_to_byte_array", [clip_frames[0], gray]),
        ("mask_to_byte_array", masks),
    ):
        for source in sources:
            files = (io.BytesIO(getattr(module, name)(source)) for module in (cameras, reference))
            np.testing.assert_array_equal(*map(Image.open, files))


def test_frames_match_upstream(monkeypatch, processor, clip_path):
    reference = import_upstream("frames_as_images", monkeypatch).sample_video_frames(clip_path, 7)
    frames = framefeed.Frames(clip_path, 7)
    assert (frames.indices, frames.names) == (reference.frame_indices, reference.frame_names)
    actual, expected = (
        processor.images(source)["pixel_values"] for source in (frames.images, reference.frames)
    )
    assert actual.tobytes() == expected.tobytes()
