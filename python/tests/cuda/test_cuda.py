"""CUDA equals the CPU, and follows DLPack's stream protocol in both directions."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import driver
import framefeed
from driver import Array, ExchangingArray, Stream, StreamBlocker, allocate_pinned, consume_tensor
from framefeed.cameras import rgb_to_byte_array

SMALL_OUTPUT = {"min_pixels": 1024}


@pytest.fixture(scope="module")
def cuda_processor():
    try:
        processor = framefeed.Processor("qwen3-vl", device="cuda", dtype="float32")
    except framefeed.DeviceError as error:
        if os.environ.get("FRAMEFEED_REQUIRE_GPU"):
            raise
        pytest.skip(str(error))
    driver.initialize_context()
    return processor


@pytest.fixture(autouse=True)
def warm_up_pools(cuda_processor, generate_pixels):
    """Allocating may wait for the device, so the pools are filled before a stream is blocked."""
    for result in [
        cuda_processor.images(generate_pixels(40, 70, 3), **SMALL_OUTPUT) for _ in range(4)
    ]:
        result["pixel_values"].wait()


@pytest.fixture
def pixels(generate_pixels):
    return generate_pixels(40, 70, 3)


def compute_patches(processor, source, **options):
    return processor.images(source, **SMALL_OUTPUT, **options)["pixel_values"]


def test_result_reports_device_and_copies_to_host(cuda_processor, processor, pixels):
    tensor, expected = (
        compute_patches(cuda_processor, pixels),
        compute_patches(processor, pixels).numpy(),
    )
    assert (cuda_processor.device, tensor.device, tensor.__dlpack_device__()) == (
        "cuda:0",
        "cuda:0",
        (2, 0),
    )
    fetched = tensor.cpu(), np.from_dlpack(tensor, device="cpu"), np.asarray(tensor)
    for copy in (*fetched, compute_patches(cuda_processor, pixels, return_tensors="np")):
        np.testing.assert_array_equal(copy, expected)
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=(1, 0), copy=False)


def test_video_and_raw_pixels_match_cpu(
    cuda_processor, processor, clip_path, clip_frames, image_directory
):
    actual, expected = (
        backend.videos(clip_path, num_frames=2)["pixel_values_videos"]
        for backend in (cuda_processor, processor)
    )
    assert actual.tobytes() == expected.tobytes()
    frames = framefeed.Video(clip_path, device="cuda").frames([7])
    image = framefeed.load_image(image_directory / "oriented.jpg", device="cuda")
    assert frames.device == image.device == "cuda:0"
    np.testing.assert_array_equal(frames, clip_frames[[7]])
    np.testing.assert_array_equal(image, framefeed.load_image(image_directory / "oriented.jpg"))


def test_memory_budgets_are_enforced_and_reported(processor, generate_pixels):
    budgets = {"device_memory": 2 << 20, "pinned_memory": 1 << 20}
    bounded = framefeed.Processor("qwen3-vl", device="cuda", dtype="float32", **budgets)
    initial_usage, pixels = bounded.usage(), generate_pixels(64, 64, 3)
    with pytest.raises(framefeed.OutOfMemoryError, match="device_memory"):
        compute_patches(bounded, generate_pixels(512, 512, 3))
    assert (
        compute_patches(bounded, pixels).tobytes() == compute_patches(processor, pixels).tobytes()
    )
    assert initial_usage["device_bytes"] < bounded.usage()["device_bytes"] <= 2 << 20
    assert 0 < bounded.usage()["pinned_bytes"] <= 1 << 20
    bounded.trim()
    assert bounded.usage()["device_bytes"] == initial_usage["device_bytes"]


def test_result_lists_nvdec_frames(processor, clip_path):
    nvdec_processor = framefeed.Processor("qwen3-vl", device="cuda", dtype="float32", nvdec=True)
    actual, expected = (
        backend.videos(clip_path, num_frames=2) for backend in (nvdec_processor, processor)
    )
    assert actual["pixel_values_videos"].tobytes() == expected["pixel_values_videos"].tobytes()
    expected_nvdec_frames = [[]] if os.environ.get("CUDASIM") else actual["frame_indices"]
    assert actual["nvdec_frames"] == expected_nvdec_frames
    read = framefeed.Video(clip_path, device="cuda", nvdec=True).read(actual["frame_indices"][0])
    assert [read["nvdec_frames"]] == expected_nvdec_frames


def test_missing_nvdec_is_logged_once(cuda_processor, clip_path, tmp_path):
    # This unloadable file hides NVIDIA's library on a machine that has it.
    (tmp_path / "libnvcuvid.so.1").touch()
    library_path = f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    program = """
import sys, framefeed
processor = framefeed.Processor("qwen3-vl", device="cuda", nvdec=True)
for _ in range(2):
    assert processor.videos(sys.argv[1], num_frames=2)["nvdec_frames"] == [[]]
"""
    environment = os.environ | {"LD_LIBRARY_PATH": library_path}
    command = [sys.executable, "-c", program, clip_path]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert process.stderr.count("NVIDIA_DRIVER_CAPABILITIES") == 1, process.stderr


@pytest.mark.parametrize("handle", [None, 1, 2])
@pytest.mark.parametrize("channels_first", [False, True])
def test_producer_and_consumer_streams_are_ordered_without_host_wait(
    cuda_processor, processor, pixels, handle, channels_first
):
    expected = compute_patches(processor, pixels).tobytes()
    values = pixels.transpose(2, 0, 1).copy() if channels_first else pixels
    producer, consumer, copy = Stream(), Stream(handle), allocate_pinned(len(expected))
    array = Array(values, producer)
    array.overwrite()
    with StreamBlocker(producer):
        array.upload()
        consume_tensor(compute_patches(cuda_processor, array), consumer, copy)
    consumer.synchronize()
    assert copy.tobytes() == expected


def test_memory_is_reused_only_after_each_live_stream_has_read_it(
    cuda_processor, processor, pixels
):
    expected = compute_patches(processor, pixels).tobytes()
    reads = [(Stream(handle), allocate_pinned(len(expected))) for handle in (None, 1)]
    last = allocate_pinned(len(expected))
    with StreamBlocker(reads[0][0]):
        tensor = compute_patches(cuda_processor, pixels, stream=reads[0][0])
        addresses = {consume_tensor(tensor, stream, copy) for stream, copy in reads}
        del tensor
        reader = Stream(1)
        addresses.add(consume_tensor(compute_patches(cuda_processor, ~pixels), reader, last))
    reader.synchronize()
    assert len(addresses) == 1
    assert last.tobytes() == compute_patches(processor, ~pixels).tobytes()
    assert [copy.tobytes() for _, copy in reads] == [expected] * 2


@pytest.mark.parametrize("declared_stream_kind", ["its stream", "another stream", "no stream"])
def test_memory_with_an_untracked_reader_is_not_overwritten(
    cuda_processor, processor, pixels, declared_stream_kind
):
    """CuPy destroys the stream that it names, and JAX names one that its kernels do not run on."""
    expected = compute_patches(processor, pixels).tobytes()
    reader, copy = Stream(), allocate_pinned(len(expected))
    declared_stream = Stream() if declared_stream_kind == "another stream" else reader
    tensor = compute_patches(cuda_processor, pixels)
    tensor.wait()
    with StreamBlocker(reader):
        consume_tensor(
            tensor,
            reader,
            copy,
            -1 if declared_stream_kind == "no stream" else declared_stream.cuda_stream,
        )
        if declared_stream is not reader:
            declared_stream.destroy()
        del tensor
        assert (
            compute_patches(cuda_processor, ~pixels).tobytes()
            == compute_patches(processor, ~pixels).tobytes()
        )
    assert copy.tobytes() == expected


def test_trim_waits_for_an_untracked_reader(cuda_processor, processor, pixels):
    expected = compute_patches(processor, pixels).tobytes()
    reader, copy = Stream(), allocate_pinned(len(expected))
    tensor, blocker = compute_patches(cuda_processor, pixels), StreamBlocker(reader)
    with blocker:
        consume_tensor(tensor, reader, copy)
        del tensor
        threading.Timer(0.1, blocker.released.set).start()
        cuda_processor.trim()
        assert copy.tobytes() == expected


def test_result_outlives_stream_passed_by_handle(cuda_processor, processor, pixels):
    stream = Stream()
    tensor = compute_patches(cuda_processor, pixels, stream=stream.cuda_stream)
    stream.destroy()
    assert tensor.tobytes() == compute_patches(processor, pixels).tobytes()


@pytest.mark.parametrize("includes_invalid_source", [False, True])
def test_input_is_retained_until_it_has_been_read(
    cuda_processor, processor, pixels, includes_invalid_source
):
    array, stream = Array(pixels, Stream()), Stream()
    with StreamBlocker(stream):
        tensor = compute_patches(cuda_processor, array, stream=stream)
        if includes_invalid_source:
            with pytest.raises(framefeed.MediaError):
                compute_patches(cuda_processor, [array, b"junk"], stream=stream)
        assert array.borrow_count == 1 + includes_invalid_source
    assert tensor.tobytes() == compute_patches(processor, pixels).tobytes()
    del tensor
    assert array.borrow_count == 0


@pytest.mark.parametrize("stream_source", ["default stream", "stream=", "exchange"])
def test_producer_with_known_stream_may_overwrite_immediately(
    cuda_processor, processor, pixels, stream_source
):
    stream = Stream(1 if stream_source == "default stream" else None)
    array = (ExchangingArray if stream_source == "exchange" else Array)(pixels, stream)
    tensor = compute_patches(
        cuda_processor, array, stream=stream if stream_source == "stream=" else None
    )
    array.overwrite()
    stream.synchronize()
    assert tensor.tobytes() == compute_patches(processor, pixels).tobytes()


@pytest.mark.parametrize(
    "view",
    [
        lambda array: array,
        lambda array: array[3:, 5:-1, :3],
        lambda array: array[::-1, ::-2, 2::-1],
        lambda array: array[..., 3],
        lambda array: np.rot90(array[..., 1:]),
        lambda array: np.broadcast_to(array[-1:, :, :3], (40, 70, 3)),
        lambda array: array.reshape(2, 4, 20, 70),
    ],
)
def test_strided_device_pixels_match_cpu(cuda_processor, processor, generate_pixels, view):
    pixels = generate_pixels(40, 70, 4)
    expected = compute_patches(processor, view(pixels).copy()).tobytes()
    assert compute_patches(cuda_processor, Array(pixels, Stream(), view=view)).tobytes() == expected


def test_device_result_is_accepted_as_source(cuda_processor, processor, pixels):
    on_device = framefeed.load_image(pixels, device="cuda")
    assert (
        compute_patches(cuda_processor, on_device).tobytes()
        == compute_patches(processor, pixels).tobytes()
    )


@pytest.mark.parametrize("array_class", [Array, ExchangingArray])
def test_out_is_ready_on_its_stream_without_host_wait(
    cuda_processor, processor, pixels, array_class
):
    expected, stream = compute_patches(processor, pixels).numpy(), Stream()
    out = array_class(np.zeros_like(expected), stream, reuse=False)
    with StreamBlocker(stream):
        handle = stream.cuda_stream if array_class is Array else None
        assert compute_patches(cuda_processor, pixels, out=out, stream=handle) is out
    assert out.read(stream) == expected.tobytes()


def test_out_is_synchronized_if_no_stream_is_known(cuda_processor, processor, pixels):
    expected = compute_patches(processor, pixels).numpy()
    out = Array(np.zeros_like(expected), Stream(), reuse=False)
    compute_patches(cuda_processor, pixels, out=out)
    assert out.read(Stream()) == expected.tobytes()


def test_memory_on_other_device_is_rejected(cuda_processor, processor, pixels):
    array = Array(pixels, Stream())
    with pytest.raises(framefeed.ArgumentError, match="on cuda:0, but the work is on cpu"):
        compute_patches(processor, array)
    assert array.borrow_count == 0
    with pytest.raises(framefeed.ArgumentError, match="on cpu, but the work is on cuda:0"):
        compute_patches(cuda_processor, pixels, out=np.empty(99_999, np.float32))
    with pytest.raises(framefeed.ArgumentError, match="stream must be"):
        compute_patches(cuda_processor, pixels, stream="default")


def test_camera_frames_on_device_match_cpu(cuda_processor, pixels):
    on_device = framefeed.load_image(pixels, device="cuda")
    actual, expected = (
        framefeed.Clipper(device=device, size=(9, 9)).cameras({(0, 0): frame}, kind="depth")[
            "clips"
        ]
        for device, frame in (("cuda", on_device), ("cpu", pixels))
    )
    assert (actual.device, actual.tobytes()) == ("cuda:0", expected.tobytes())
    assert rgb_to_byte_array(on_device) == rgb_to_byte_array(pixels)


def test_log_mel_on_device_matches_cpu(cuda_processor):
    # More than one staging buffer holds.
    batch = np.random.default_rng(0).uniform(-1, 1, (9, 4000))
    features = framefeed.log_mel(batch, device="cuda")
    assert features.device == "cuda:0"
    np.testing.assert_array_equal(features, framefeed.log_mel(batch))

    expected, stream = framefeed.log_mel(batch[0], whole=True).numpy(), Stream()
    out = Array(np.zeros_like(expected), stream, reuse=False)
    with StreamBlocker(stream):
        framefeed.log_mel(batch[0], whole=True, device="cuda", out=out, stream=stream.cuda_stream)
    assert out.read(stream) == expected.tobytes()
