"""Host tensors, and caller-provided `out` buffers."""

import gc
import weakref

import numpy as np
import pytest

import framefeed


def test_tensor_reports_shape_dtype_and_device(generate_pixels):
    tensor = framefeed.load_image(generate_pixels(5, 7, 3))
    assert repr(tensor) == "Tensor(shape=(5, 7, 3), dtype='uint8', device='cpu')"
    assert (len(tensor), tensor.nbytes, tensor.__dlpack_device__()) == (5, 105, (1, 0))


def test_numpy_conversion_is_zero_copy_unless_copy_is_requested(generate_pixels):
    tensor = framefeed.load_image(generate_pixels(5, 7, 3))
    shared = np.from_dlpack(tensor)
    for view in (np.from_dlpack(tensor), np.asarray(tensor), tensor.numpy(), tensor.cpu().numpy()):
        assert np.shares_memory(view, shared)
    for copy in (np.from_dlpack(tensor, copy=True), np.array(tensor), np.asarray(tensor, float)):
        assert not np.shares_memory(copy, shared)
        np.testing.assert_array_equal(copy, shared)
    assert tensor.tobytes() == shared.tobytes()


def test_dlpack_capsule_has_requested_version(generate_pixels):
    tensor = framefeed.load_image(generate_pixels(5, 7, 3))
    assert '"dltensor"' in repr(tensor.__dlpack__())
    assert '"dltensor_versioned"' in repr(tensor.__dlpack__(max_version=(1, 0)))
    with pytest.raises(BufferError, match="on cpu"):
        tensor.__dlpack__(dl_device=(2, 0))


def test_tensor_outlives_its_processor_and_later_calls(generate_pixels):
    processor = framefeed.Processor("qwen3-vl", device="cpu", dtype="float16")
    retained = np.from_dlpack(processor.images(generate_pixels(64, 64, 3))["pixel_values"])
    expected = retained.copy()
    for _ in range(5):
        processor.images(generate_pixels(64, 64, 3))
    del processor
    gc.collect()
    np.testing.assert_array_equal(retained, expected)


def test_memory_is_reused_after_all_exports_are_released(generate_pixels):
    processor = framefeed.Processor("qwen3-vl", device="cpu", dtype="uint8")
    addresses = set()
    for _ in range(20):
        tensor = processor.images(generate_pixels(64, 64, 3))["pixel_values"]
        tensor.__dlpack__(), tensor.__dlpack__(max_version=(1, 0))
        addresses.add(tensor.numpy().ctypes.data)
        del tensor
    assert len(addresses) == 1


def test_result_holds_no_reference_to_source(processor, generate_pixels):
    pixels = generate_pixels(64, 64, 3)
    result, weak_reference = processor.images(pixels), weakref.ref(pixels)
    del pixels
    assert result
    assert weak_reference() is None


def test_bfloat16_to_numpy_error_names_alternative(generate_pixels):
    processor = framefeed.Processor("qwen3-vl", device="cpu")
    with pytest.raises(framefeed.ArgumentError, match="dtype='float32'"):
        processor.images(generate_pixels(64, 64, 3), return_tensors="np")
    with pytest.raises(framefeed.ArgumentError, match=r"torch\.from_dlpack"):
        np.asarray(processor.images(generate_pixels(64, 64, 3))["pixel_values"])


def test_out_of_exact_shape_is_returned(processor, clip_path, clip_frames, generate_pixels):
    pixels = generate_pixels(64, 64, 3)
    out = np.empty(processor.plan(images=pixels).shapes["pixel_values"], np.float32)
    assert processor.images(pixels, out=out)["pixel_values"] is out
    np.testing.assert_array_equal(out, processor.images(pixels)["pixel_values"])
    out = np.empty((2, 64, 96, 3), np.uint8)
    assert framefeed.Video(clip_path).frames([5, 1], out=out) is out
    np.testing.assert_array_equal(out, clip_frames[[5, 1]])


def test_larger_out_is_written_from_offset_zero(generate_pixels):
    pixels, out = generate_pixels(5, 7, 3), np.full((2, 100), 9, np.uint8)
    result = framefeed.load_image(pixels, out=out)
    assert result.ctypes.data == out.ctypes.data
    np.testing.assert_array_equal(result, pixels)
    assert (out.ravel()[105:] == 9).all()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.empty(104, np.uint8), "has 104 bytes"),
        (np.empty(0, np.uint8), "has 0 bytes"),
        (np.empty(105, np.float32), "must be uint8, not float32"),
        (np.empty(210, np.uint8)[::2], "contiguous"),
        (np.empty((3, 7, 5), np.uint8).T, "contiguous"),
        (np.frombuffer(bytes(105), np.uint8), "writable"),
        (bytearray(105), "must have the shape"),
        ([0] * 105, "must be an array"),
    ],
)
def test_invalid_out_is_rejected(generate_pixels, out, message):
    with pytest.raises(framefeed.ArgumentError, match=message):
        framefeed.load_image(generate_pixels(5, 7, 3), out=out)


def test_out_that_overlaps_source_is_rejected(generate_pixels):
    pixels = generate_pixels(5, 7, 3)
    with pytest.raises(framefeed.ArgumentError, match="shares memory with out"):
        framefeed.load_image(pixels[::-1], out=pixels)
