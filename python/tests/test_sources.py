"""Each source type yields the expected pixels."""

import ctypes
import gzip
import io
import mmap
import os
import tempfile

import numpy as np
import pytest

import framefeed


def load_array(source, **options):
    return framefeed.load_image(source, return_tensors="np", **options)


def composite_over_white(color, alpha):
    return (color.astype(int) * alpha + 255 * (255 - alpha.astype(int)) + 127) // 255


class DLPackExporter:
    """Exposes only the DLPack methods of an array."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class UnversionedExporter(DLPackExporter):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


class UnseekableFile:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


ENCODED = {
    "bytes": bytes,
    "bytearray": bytearray,
    "memoryview": lambda data: memoryview(b"junk" + data)[4:],
    "ctypes": lambda data: (ctypes.c_char * len(data)).from_buffer_copy(data),
    "numpy": lambda data: np.frombuffer(data, np.uint8),
    "dlpack": lambda data: DLPackExporter(np.array(list(data), np.uint8)),
    "BytesIO": io.BytesIO,
    "unseekable": UnseekableFile,
}


@pytest.mark.parametrize("wrap", ENCODED.values(), ids=ENCODED)
def test_encoded_bytes_match_path(image_directory, wrap):
    path = image_directory / "420.jpg"
    np.testing.assert_array_equal(load_array(wrap(path.read_bytes())), load_array(path))


def test_non_utf8_path_is_opened(image_directory, tmp_path):
    non_utf8_path = tmp_path / os.fsdecode(b"caf\xe9: 1.txt")
    non_utf8_path.write_bytes((image_directory / "rgb.png").read_bytes())
    for path in (non_utf8_path, str(non_utf8_path)):
        np.testing.assert_array_equal(load_array(path), load_array(image_directory / "rgb.png"))


@pytest.mark.parametrize(
    "open_file",
    [
        lambda path: path.open("w+b"),
        lambda path: path.open("w+b", buffering=0),
        lambda _: io.BytesIO(),
        lambda path: tempfile.SpooledTemporaryFile(dir=path.parent),  # noqa: SIM115
    ],
)
def test_file_is_read_from_start_and_position_is_restored(image_directory, tmp_path, open_file):
    data = (image_directory / "rgb.png").read_bytes()
    with open_file(tmp_path / "file") as file:
        file.write(data)
        np.testing.assert_array_equal(load_array(file), load_array(data))
        assert file.tell() == len(data)


def test_wrapper_is_read_instead_of_its_descriptor(image_directory, tmp_path):
    data = (image_directory / "rgb.png").read_bytes()
    (tmp_path / "packed").write_bytes(gzip.compress(data))
    with gzip.open(tmp_path / "packed") as file:
        np.testing.assert_array_equal(load_array(io.BufferedReader(file)), load_array(data))


def test_mapped_file_buffer_is_released(image_directory):
    path = image_directory / "rgb.png"
    # Closing the map fails while its buffer is borrowed.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        np.testing.assert_array_equal(load_array(mapped), load_array(path))


VIEWS = {
    "contiguous": lambda array: array,
    "cropped": lambda array: array[5:-3, 7:-9],
    "strided": lambda array: array[::2, ::3],
    "flipped": lambda array: array[::-1],
    "mirrored": lambda array: array[:, ::-1],
    "bgr": lambda array: array[..., ::-1],
    "rotated": np.rot90,
    "fortran": np.asfortranarray,
    "one row, broadcast": lambda array: np.broadcast_to(array[:1], array.shape),
    "one column, broadcast": lambda array: np.broadcast_to(array[:, :1], array.shape),
    "one channel, broadcast": lambda array: np.broadcast_to(array[..., :1], array.shape),
    "read-only": lambda array: np.frombuffer(array.tobytes(), np.uint8).reshape(array.shape),
}


@pytest.mark.parametrize("create_view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("wrap", [np.asarray, memoryview, DLPackExporter])
def test_strided_pixels_match_contiguous_copy(processor, generate_pixels, create_view, wrap):
    pixels = create_view(generate_pixels(70, 101, 3))
    expected = processor.images(pixels.copy(order="C"))["pixel_values"]
    for array in (pixels, pixels.transpose(2, 0, 1), pixels.transpose(2, 0, 1).copy(order="C")):
        np.testing.assert_array_equal(load_array(wrap(array)), pixels)
        np.testing.assert_array_equal(processor.images(wrap(array))["pixel_values"], expected)


def test_unversioned_dlpack_producer_is_accepted(generate_pixels):
    pixels = generate_pixels(9, 8, 3)
    np.testing.assert_array_equal(load_array(UnversionedExporter(pixels)), pixels)


def test_gray_is_replicated_and_alpha_is_composited(generate_pixels):
    pixels = generate_pixels(9, 8, 4)
    gray, alpha = pixels[..., :1].repeat(3, axis=2), pixels[..., 3:]
    np.testing.assert_array_equal(load_array(pixels[..., 0]), gray)
    np.testing.assert_array_equal(load_array(pixels[..., :1]), gray)
    np.testing.assert_array_equal(load_array(pixels[..., ::3]), composite_over_white(gray, alpha))
    np.testing.assert_array_equal(load_array(pixels), composite_over_white(pixels[..., :3], alpha))


def test_ambiguous_shape_is_channels_last(generate_pixels):
    pixels = generate_pixels(3, 20, 3)
    np.testing.assert_array_equal(load_array(pixels), pixels)
    np.testing.assert_array_equal(
        load_array(pixels, channels_first=True), pixels.transpose(1, 2, 0)
    )
    with pytest.raises(framefeed.ArgumentError, match="1 to 4 channels"):
        load_array(generate_pixels(3, 20, 20), channels_first=False)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((8, 8, 3), np.float32), "must be uint8, not float32; scale them"),
        (DLPackExporter(np.zeros((8, 8, 3), np.int64)), "must be uint8, not int64"),
        (np.zeros((8, 8), bool), "must be uint8, not bool"),
        (np.zeros((8, 8), object), "must be uint8"),
        (np.zeros((8, 8, 8), np.uint8), r"shape \[8, 8, 8\]"),
        (np.zeros((1, 1, 8, 8, 3), np.uint8), "2, 3 or 4 axes"),
        (np.zeros((0, 8, 3), np.uint8), "at least 1x1"),
        (np.zeros(64, np.uint8)[::2], "contiguous bytes"),
        (np.uint8(1), "cannot borrow"),
        (io.StringIO("text"), "mode 'rb'"),
        (None, "not NoneType"),
        (7, "not int"),
    ],
)
def test_non_image_source_is_rejected(source, message):
    with pytest.raises(framefeed.ArgumentError, match=message):
        load_array(source)


def test_closed_file_is_rejected(image_directory):
    with (image_directory / "rgb.png").open("rb") as file:
        pass
    with pytest.raises(framefeed.ReadError, match="closed"):
        load_array(file)
