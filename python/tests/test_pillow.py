import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import framefeed


def composite_over_white(image):
    white = Image.new("RGB", image.size, "white")
    layer = image.convert("RGBA")
    white.paste(layer, mask=layer.getchannel("A"))
    return np.asarray(white)


@pytest.mark.parametrize("mode", [mode for mode in Image.MODES if not mode.startswith("I;16")])
def test_every_mode_matches_pillow_composite(generate_pixels, mode):
    image = Image.frombytes(mode, (21, 13), generate_pixels(21 * 13 * 4).tobytes())
    if mode in ("P", "PA"):
        image.putpalette(generate_pixels(768).tobytes())
    if mode in ("I", "F"):
        image = Image.fromarray(generate_pixels(13, 21)).convert(mode)
    convertible_mode = {"La": "LA", "LAB": "RGB"}.get(mode, mode)
    np.testing.assert_array_equal(
        framefeed.load_image(image), composite_over_white(image.convert(convertible_mode))
    )


@pytest.mark.parametrize(("mode", "dtype"), [("I;16", "<u2"), ("I;16B", ">u2"), ("I;16N", "=u2")])
def test_16_bit_samples_keep_high_byte(mode, dtype):
    image = Image.frombytes(mode, (3, 1), np.array([0x00FF, 0x1234, 0xFF00], dtype).tobytes())
    assert framefeed.load_image(image).numpy()[0, :, 0].tolist() == [0x00, 0x12, 0xFF]
    image.info["transparency"] = 0x1234
    assert framefeed.load_image(image).numpy()[0, :, 0].tolist() == [0x00, 0xFF, 0xFF]


def test_floats_are_not_scaled():
    image = Image.fromarray(np.array([[0, 1]], np.float32))
    assert framefeed.load_image(image).numpy()[0, :, 0].tolist() == [0, 1]


@pytest.mark.parametrize(
    "name",
    [
        *("cmyk.jpg", "oriented.jpg", "oriented.tif", "oriented.webp", "oriented_late.png"),
        *("colour_key.png", "palette_alpha.png", "grey_16.png", "transparent.gif"),
        *("rgb.bmp", "uncompressed.tif"),
    ],
)
def test_opened_image_matches_its_file(processor, image_directory, name):
    with Image.open(image_directory / name) as image:
        actual, expected = processor.images(image), processor.images(image_directory / name)
    np.testing.assert_array_equal(actual["pixel_values"], expected["pixel_values"])


def test_transposed_image_is_not_rotated_again(image_directory):
    with Image.open(image_directory / "oriented.jpg") as image:
        upright = ImageOps.exif_transpose(image)
    np.testing.assert_array_equal(framefeed.load_image(upright), upright)


def test_unreadable_exif_is_ignored(generate_pixels):
    image = Image.fromarray(generate_pixels(5, 7, 3))
    image.info["exif"] = b"Exif\0\0nonsense"
    np.testing.assert_array_equal(framefeed.load_image(image), image)


@pytest.mark.parametrize("shape", [(3, 3, 3), (1, 1, 3), (2100, 2100, 3)])
def test_tiny_and_multi_block_images_are_loaded(generate_pixels, shape):
    pixels = generate_pixels(*shape)
    image = Image.fromarray(pixels)
    np.testing.assert_array_equal(framefeed.load_image(image, channels_first=True), pixels)


def test_truncated_file_is_rejected(generate_pixels):
    file = io.BytesIO()
    Image.fromarray(generate_pixels(40, 40, 3)).save(file, "PNG")
    image = Image.open(io.BytesIO(file.getvalue()[:2000]))
    with pytest.raises(framefeed.MediaError, match="truncated"):
        framefeed.load_image(image)


def test_file_closed_before_load_is_rejected(processor, image_directory):
    with Image.open(image_directory / "rgb.png") as image:
        pass
    with pytest.raises(framefeed.MediaError, match=r"^image 0: Pillow cannot read"):
        processor.images([image])


@pytest.mark.parametrize("markers", [{"restart_marker_rows": 1}, {"restart_marker_blocks": 25}])
@pytest.mark.parametrize(("mode", "sampling"), [("RGB", 0), ("RGB", 1), ("RGB", 2), ("L", 2)])
def test_jpeg_with_restart_markers_matches_pillow_on_several_threads(
    generate_pixels, markers, mode, sampling
):
    file = io.BytesIO()
    image = Image.fromarray(generate_pixels(4203, 1109, 3)).convert(mode)
    image.save(file, "JPEG", subsampling=sampling, **markers)
    processor = framefeed.Processor("qwen3-vl", device="cpu", dtype="uint8", threads=5)
    data, decoded = file.getvalue(), Image.open(file)
    for max_pixels in (2**20, 2**24):
        actual, expected = (
            processor.images(source, max_pixels=max_pixels) for source in (data, decoded)
        )
        assert actual["pixel_values"].tobytes() == expected["pixel_values"].tobytes()
    offset = data.index(b"\xff\xd3", len(data) * 3 // 4)
    with pytest.raises(framefeed.MediaError, match="corrupt JPEG file"):
        processor.images(data[: offset - 200] + data[offset:])


@pytest.mark.parametrize("markers", [{"restart_marker_rows": 1}, {"restart_marker_blocks": 8}])
def test_corrupt_jpeg_result_is_independent_of_thread_count(generate_pixels, markers):
    file, rng = io.BytesIO(), np.random.default_rng(0)
    Image.fromarray(generate_pixels(700, 250, 3)).save(file, "JPEG", quality=20, **markers)
    valid_data = file.getvalue()
    marker_offsets = [
        offset
        for offset in range(len(valid_data) - 1)
        if valid_data[offset] == 0xFF and valid_data[offset + 1]
    ]
    single_threaded, multithreaded = (
        framefeed.Processor("qwen3-vl", device="cpu", threads=thread_count)
        for thread_count in (1, 4)
    )

    def try_preprocess(processor, data):
        try:
            return processor.images(data, max_pixels=2**18)["pixel_values"].tobytes()
        except (framefeed.MediaError, framefeed.LimitError, framefeed.ArgumentError):
            return None

    for _ in range(100):
        data, offset = bytearray(valid_data), rng.choice(marker_offsets) + rng.integers(0, 12)
        data[offset : offset + rng.integers(0, 3)] = rng.bytes(rng.integers(0, 3))
        is_equal = try_preprocess(single_threaded, data) == try_preprocess(multithreaded, data)
        assert is_equal, f"corruption at offset {offset}"
