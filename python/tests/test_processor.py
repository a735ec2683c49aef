import os
import pickle
import subprocess
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import framefeed


def compute_patches(frames):
    """Qwen3-VL's layout and values, for frames that need no resizing."""
    frame_count, height, width, _ = frames.shape
    blocks = frames.reshape(frame_count // 2, 2, height // 32, 2, 16, width // 32, 2, 16, 3)
    rows = blocks.transpose(0, 2, 5, 3, 6, 8, 1, 4, 7).reshape(-1, 1536)
    return (rows.astype(np.float32) - np.float32(127.5)) / np.float32(127.5)


def test_images_returns_patches_and_grids(processor, generate_pixels):
    sources = [generate_pixels(64, 96, 3), generate_pixels(32, 32, 3)]
    result = processor.images(sources, min_pixels=1)
    assert list(result) == ["pixel_values", "image_grid_thw"]
    assert result["image_grid_thw"].dtype == np.int64
    assert result["image_grid_thw"].tolist() == [[1, 4, 6], [1, 2, 2]]
    expected = np.concatenate([compute_patches(np.stack([image] * 2)) for image in sources])
    np.testing.assert_array_equal(result["pixel_values"], expected)


@pytest.mark.parametrize(
    "create_batch", [tuple, deque, iter, np.asarray, lambda array: array.transpose(0, 3, 1, 2)]
)
def test_all_batch_types_give_same_patches(processor, generate_pixels, create_batch):
    sources = generate_pixels(3, 40, 50, 3)
    expected = np.concatenate([processor.images(image)["pixel_values"] for image in sources])
    np.testing.assert_array_equal(processor.images(create_batch(sources))["pixel_values"], expected)


def test_empty_batch_gives_empty_tensors(processor):
    result = processor.images([], return_tensors="np")
    assert (result["pixel_values"].shape, result["image_grid_thw"].shape) == ((0, 1536), (0, 3))


@pytest.mark.parametrize(
    ("options", "indices"),
    [
        ({}, [0, 6, 12, 17, 23, 29]),
        ({"fps": 1}, [0, 10, 19, 29]),
        ({"num_frames": 2, "fps": None}, [0, 29]),
        ({"num_frames": 2, "start": 1, "end": 2}, [10, 20]),
    ],
)
def test_video_file_is_sampled_by_options(processor, clip_path, clip_frames, options, indices):
    result = processor.videos([clip_path], **options)
    assert list(result) == ["pixel_values_videos", "video_grid_thw", "frame_indices", "timestamps"]
    assert result["frame_indices"] == [indices]
    assert result["timestamps"][0] == pytest.approx([index / 10 for index in indices])
    assert result["video_grid_thw"].tolist() == [[len(indices) // 2, 4, 6]]
    np.testing.assert_array_equal(
        result["pixel_values_videos"], compute_patches(clip_frames[indices])
    )


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        list,
        lambda frames: [frames],
        lambda frames: [list(frames)],
        lambda frames: [[Image.fromarray(frame) for frame in frames]],
        lambda frames: frames.transpose(0, 3, 1, 2).copy(),
    ],
)
def test_decoded_frames_are_not_sampled(processor, clip_frames, convert):
    result = processor.videos(convert(clip_frames))
    assert (result["frame_indices"], result["timestamps"]) == ([list(range(30))], [[]])
    np.testing.assert_array_equal(result["pixel_values_videos"], compute_patches(clip_frames))


def test_video_metadata_sets_rate_of_decoded_frames(processor, clip_path, clip_frames):
    result = processor.videos([clip_frames, clip_path], fps=1, video_metadata=[{"fps": 10}, None])
    assert result["frame_indices"] == [[0, 10, 19, 29]] * 2
    assert result["timestamps"][0] == pytest.approx(result["timestamps"][1])


def test_substituted_frames_are_listed(processor, clip_path, corrupt_clip, clip_frames):
    result = processor.videos([clip_path, corrupt_clip], num_frames=30, on_damage="nearest")
    intact, corrupt = result["stand_ins"]
    assert (bool(intact), bool(corrupt)) == (False, True)
    frames = [*range(30), *(corrupt.get(index, index) for index in range(30))]
    np.testing.assert_array_equal(
        result["pixel_values_videos"], compute_patches(clip_frames[frames])
    )


def test_plan_reports_shapes_and_tokens(processor, image_directory, clip_path):
    sources = {"images": [image_directory / "rgb.png"] * 2, "videos": clip_path}
    plan = processor.plan(**sources, fps=1)
    result = processor.images(sources["images"]) | processor.videos(clip_path, fps=1)
    assert plan.shapes == {name: result[name].shape for name in result if "pixel" in name}
    assert plan.tokens == sum(rows for rows, _ in plan.shapes.values()) // 4 > 0


def test_processor_pickles_with_its_settings(generate_pixels):
    settings = {"dtype": np.float16, "reference": "mlx-vlm", "pillow_version": 12, "threads": 1}
    original = framefeed.Processor("qwen2-vl", device="cpu", **settings)
    copy, image = pickle.loads(pickle.dumps(original)), generate_pixels(300, 33, 3)
    assert repr(copy) == "Processor('qwen2-vl', device='cpu', dtype='float16')"
    default = framefeed.Processor("qwen2-vl", device="cpu", dtype="float16")
    results = [
        processor.images(image)["pixel_values"].tobytes() for processor in (original, copy, default)
    ]
    assert results[0] == results[1] != results[2]


def test_threads_can_share_a_processor(processor, generate_pixels):
    sources = [generate_pixels(40 + index, 300, 3) for index in range(32)]

    def preprocess(image):
        return processor.images(image)["pixel_values"].tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(preprocess, sources)) == list(map(preprocess, sources))


@pytest.mark.parametrize(
    "call", ["Processor('qwen3-vl', device='cpu').videos", "Video", "load_image"]
)
def test_gil_is_released(clip_path, image_directory, tmp_path, call):
    """The call reads a pipe that only another Python thread can fill."""
    os.mkfifo(tmp_path / "pipe")
    program = f"""if True:
        import sys, threading, pathlib, framefeed
        pipe, media = map(pathlib.Path, sys.argv[1:])
        threading.Thread(target=pipe.write_bytes, args=[media.read_bytes()]).start()
        print(len(framefeed.{call}(pipe)) > 0)
    """
    media = image_directory / "rgb.png" if call == "load_image" else clip_path
    command = [sys.executable, "-c", program, tmp_path / "pipe", media]
    assert subprocess.check_output(command, timeout=60, text=True) == "True\n"


def test_torch_and_pillow_are_not_imported(image_directory):
    program = """if True:
        import sys, framefeed
        framefeed.Processor("qwen3-vl", device="cpu").images(sys.argv[1])
        print({"torch", "PIL"} & set(sys.modules))
    """
    command = [sys.executable, "-c", program, image_directory / "rgb.png"]
    assert subprocess.check_output(command, text=True) == "set()\n"
