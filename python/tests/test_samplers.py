import copy
import pickle

import numpy as np
import pytest

import framefeed
from framefeed import Sampler, Window


def test_window_is_sequence_of_frame_indices(clip_path, clip_frames):
    window = Window(start=10, stride=2, count=3, padding=1)
    assert list(window) == np.array(window).tolist() == [10, 12, 14, 14]
    assert (len(window), window[1], window[-1], window.stop) == (4, 12, 14, 16)
    for index in 4, -5:
        with pytest.raises(IndexError):
            window[index]
    np.testing.assert_array_equal(
        framefeed.Video(clip_path).frames(window), clip_frames[[10, 12, 14, 14]]
    )


@pytest.mark.parametrize(
    "value",
    [
        Window(count=1),
        Window(start=3, stride=2, count=5, padding=1, chunk=4, fps=7.5),
        Sampler.controlled_rate(length=4, chunk_size=9, draw_fps=(2, 8), low_fps_bias=1.5),
        Sampler.lower_rate(length=4, fps=[2.5, 8]),
        Sampler.basic(length=4, accept_fps=(2, 8)),
        Sampler.still_padding(length=4),
        Sampler.whole_clip(fps=24),
        Sampler.first_frame(),
    ],
    ids=repr,
)
def test_windows_and_samplers_pickle_compare_and_hash(value):
    for duplicate in pickle.loads(pickle.dumps(value)), copy.deepcopy(value), eval(repr(value)):
        assert duplicate == value
        assert hash(duplicate) == hash(value)
    assert value not in (Window(count=1, chunk=1), Sampler.basic(length=4))


def test_window_depends_only_on_seed():
    sampler = Sampler.controlled_rate(length=8, chunk_size=100, draw_fps=(4, 24))
    windows = [sampler.window(900, 29.97, seed=seed) for seed in range(50)]
    assert windows == [sampler.window(900, 29.97, seed=seed) for seed in range(50)]
    assert len(set(windows)) > 45
    for window in windows:
        assert window.chunk == window[0] // 100 == window[-1] // 100
        assert (len(window), window.fps) == (8, 30 / window.stride)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: Window(start=1), "count must be given"),
        (lambda: Window(count=2, stride=0), "at least 1, got 0 and 2"),
        (lambda: Window(count=2, start=-1), "start must be a non-negative integer"),
        (lambda: Window(count=2**40, stride=2**40), "exceed isize::MAX"),
        (lambda: Window(count=2, fps=0), "fps must be a number above 0"),
        (lambda: Sampler.basic(chunk_size=4), 'unknown keyword "chunk_size"'),
        (lambda: Sampler.basic(draw_fps=4), "draw_fps must be two integers"),
        (
            lambda: Sampler.basic(draw_fps=(8, 4)),
            "draw_fps must contain a rate above 0, got 8 to 4",
        ),
        (lambda: Sampler.basic(low_fps_bias=1), "low_fps_bias requires draw_fps"),
        (lambda: Sampler.lower_rate(length=4), "fps must be given"),
        (lambda: Sampler.first_frame().window(0, 24, seed=0), "frames must be at least 1"),
        (lambda: Sampler.first_frame().window(9, 24, seed=-1), "seed must be an integer"),
        (lambda: Sampler.controlled_rate(length=10).window(9, 24, seed=0), "too short"),
    ],
)
def test_invalid_arguments_are_rejected(invalid_call, message):
    with pytest.raises(framefeed.ArgumentError, match=message):
        invalid_call()
