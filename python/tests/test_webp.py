"""Animated WebP is composited as in Pillow."""

import io

import numpy as np
import pytest
from PIL import Image, ImageSequence

import framefeed


@pytest.mark.parametrize("options", [{"lossless": True}, {"quality": 60}, {"minimize_size": True}])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_animated_webp_matches_pillow(generate_pixels, mode, options):
    pixels, frames = generate_pixels(40, 50, len(mode)), []
    for index in range(8):
        pixels = pixels.copy()
        if mode == "RGBA" and index % 3 == 2:
            pixels[..., 3] = 0
        pixels[2 * index :][:9, 3 * index :][:, :11] = generate_pixels(9, 11, len(mode))
        frames.append(Image.fromarray(pixels))
    output = io.BytesIO()
    frames[0].save(output, "WEBP", save_all=True, append_images=frames[1:], duration=50, **options)
    data = bytearray(output.getvalue())
    flag_offsets = [offset + 23 for offset in range(len(data)) if data.startswith(b"ANMF", offset)]
    # The first iteration has the encoder's blend and disposal flags, and the others random ones.
    for _ in range(8):
        # Without the header's alpha flag, Pillow shows a cleared canvas as black.
        flagged = data[:20] + bytes([data[20] | 0x10]) + data[21:]
        with Image.open(io.BytesIO(flagged)) as image:
            frames = [np.asarray(frame) for frame in ImageSequence.Iterator(image)]
        expected = [framefeed.load_image(frame, return_tensors="np") for frame in frames]
        np.testing.assert_array_equal(framefeed.Video(bytes(data)).frames().numpy(), expected)
        np.testing.assert_array_equal(framefeed.load_image(bytes(data)).numpy(), expected[0])
        for offset in flag_offsets:
            data[offset] = generate_pixels(1)[0] % 4
