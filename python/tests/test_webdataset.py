import pickle
import random

import numpy as np
import pytest

import framefeed
from framefeed.webdataset import VIDEO_DECODER_OPTIONS, VideoDecoder


@pytest.fixture
def decoder():
    return VideoDecoder(sequence_length=4, use_fps_control=True, return_tensors="np")


@pytest.fixture
def data(clip_path):
    return clip_path.read_bytes()


def test_result_metadata_matches_its_frames(decoder, data, clip_frames):
    result = decoder(".left.MP4", data)
    frames = clip_frames[result["frame_start"] : result["frame_end"] : result["stride"]]
    np.testing.assert_array_equal(result["video"], frames.transpose(3, 0, 1, 2), strict=True)
    assert (result["fps"], result["num_frames"]) == (10 / result["stride"], 4)


@pytest.mark.parametrize("name", VIDEO_DECODER_OPTIONS)
def test_non_video_keys_are_ignored(name):
    decoder = VIDEO_DECODER_OPTIONS[name]()
    assert decoder(".mp4.json", b"{}") is None
    sample = {"__key__": "a", "__url__": "shard.mp4", "json": b"{}"}
    assert decoder.decode_sample(sample) == sample


@pytest.mark.parametrize("keys", [("depth.mp4", "mp4"), ("mp4", "depth.mp4", "side.mov")])
def test_videos_of_a_sample_share_a_window(decoder, data, keys):
    random.seed(0)
    samples = [decoder.decode_sample(dict.fromkeys(keys, data)) for _ in range(6)]
    assert len({sample["mp4"]["frame_start"] for sample in samples}) > 1
    for sample in samples:
        assert tuple(sample) == keys
        for key in keys:
            np.testing.assert_equal(sample[key], sample["mp4"])


def test_depth_key_requires_window(decoder, data):
    window = decoder.draw_window(data)
    np.testing.assert_equal(*(decoder(key, data, window=window) for key in (".depth.mp4", ".mp4")))
    with pytest.raises(framefeed.ArgumentError, match="decode_sample"):
        decoder(".depth.mp4", data)


def test_error_names_key_and_sample(decoder, data):
    with pytest.raises(framefeed.MediaError, match=r"^depth\.mp4 of 017: "):
        decoder.decode_sample({"__key__": "017", "depth.mp4": b"no video", "mp4": data})


def test_pickled_decoder_draws_same_windows(decoder, data):
    def draw_windows(decoder):
        random.seed(3)
        return [decoder.draw_window(data) for _ in range(5)]

    assert draw_windows(pickle.loads(pickle.dumps(decoder))) == draw_windows(decoder)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"video_decoder_name": "basic"}, "the choices are .*video_decoder_basic"),
        ({"chunk_size": 16}, "chunk_size=16.* length must be at most chunk_size 16, got 34"),
        ({"sequence_length": "8"}, "sequence_length='8'"),
    ],
)
def test_invalid_config_is_rejected_at_construction(keywords, message):
    with pytest.raises(framefeed.ArgumentError, match=message):
        VideoDecoder(**keywords)
