import multiprocessing
import pickle
import subprocess

import numpy as np
import pytest

import framefeed


@pytest.fixture
def video(clip_path):
    return framefeed.Video(clip_path)


def test_video_reports_stream_properties(video):
    assert (len(video), video.width, video.height, video.codec) == (30, 96, 64, "h264")
    assert video.fps == pytest.approx(10)
    assert video.times == pytest.approx(np.arange(30) / 10)
    assert "clip.mp4" in repr(video)


@pytest.mark.parametrize("indices", [[29, 0, 7, 7], range(3, 20, 5), np.array([4, 2]), (-1,), []])
def test_frames_are_returned_in_requested_order(video, clip_frames, indices):
    np.testing.assert_array_equal(np.from_dlpack(video.frames(indices)), clip_frames[list(indices)])


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({}, list(range(30))),
        ({"times": [1.25, 0.0]}, [12, 0]),
        ({"fps": 1}, [0, 10, 20]),
        ({"num_frames": 2}, [0, 29]),
        ({"start": 0.45, "end": 0.75}, [5, 6, 7]),
        ({"start": 1, "end": 2, "num_frames": 3}, [10, 15, 20]),
    ],
)
def test_selection_options_select_frames(video, clip_frames, selection, expected):
    assert video.indices(**selection) == expected
    np.testing.assert_array_equal(video.frames(**selection), clip_frames[expected])
    result = video.read(**selection, return_tensors="np")
    np.testing.assert_array_equal(result["frames"], clip_frames[expected])
    assert (result["frame_indices"], result["stand_ins"]) == (expected, {})
    assert result["timestamps"] == pytest.approx([index / 10 for index in expected])


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"indices": [30]}, "no frame 30 among 30"),
        ({"indices": [-31]}, "no frame -31 among 30"),
        ({"indices": [1.5]}, "indices must be a list of integers"),
        ({"indices": 3}, "indices must be a list"),
        ({"indices": [True, False]}, "indices must be a list of integers"),
        ({"indices": [0], "fps": 1}, "in one way"),
        ({"times": [0], "start": 1}, "in one way"),
        ({"fps": 1, "num_frames": 2}, "not both"),
        ({"fps": 0}, "fps must be"),
    ],
)
def test_invalid_selection_is_rejected(video, selection, message):
    with pytest.raises(framefeed.ArgumentError, match=message):
        video.frames(**selection)


def test_pixel_array_is_rejected(generate_pixels):
    with pytest.raises(framefeed.ArgumentError, match="not pixels"):
        framefeed.Video(generate_pixels(2, 8, 8, 3))


def test_corruption_raises_or_lists_substituted_frames(corrupt_clip, clip_frames):
    with pytest.raises(framefeed.MediaError, match=r"frame \d+ is corrupt"):
        framefeed.Video(corrupt_clip).frames()
    video = framefeed.Video(corrupt_clip, on_damage="nearest")
    result = video.read()
    assert result["stand_ins"]
    substituted_indices = [result["stand_ins"].get(index, index) for index in range(30)]
    np.testing.assert_array_equal(result["frames"], clip_frames[substituted_indices])
    with pytest.warns(UserWarning, match="damaged frames were replaced"):
        video.frames()


def test_video_outlives_its_source_object(clip_path, clip_frames):
    with clip_path.open("rb") as file:
        videos = [framefeed.Video(file), framefeed.Video(bytearray(clip_path.read_bytes()))]
    for video in videos:
        np.testing.assert_array_equal(video.frames([9]), clip_frames[[9]])


def test_video_pickles(video, clip_frames):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(video)).frames([3]), clip_frames[[3]])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_video_decodes_after_fork(video, clip_frames):
    def assert_frames_match():
        np.testing.assert_array_equal(video.frames(), clip_frames)

    assert_frames_match()
    child = multiprocessing.get_context("fork").Process(target=assert_frames_match, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.flv"])
def test_truncated_video_logs_a_warning(clip_path, tmp_path, caplog, name):
    path = tmp_path / name
    command = [
        "ffmpeg",
        "-v",
        "error",
        "-i",
        clip_path,
        "-c",
        "copy",
        "-movflags",
        "+faststart",
        path,
    ]
    subprocess.run(command, check=True)
    assert len(framefeed.Video(path)) == 30
    assert not caplog.records

    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    frame_count = len(framefeed.Video(path))
    expected = f"{path}: the file is truncated, and ends after {frame_count} frames"
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("WARNING", expected)
    ]
