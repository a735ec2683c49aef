"""The pickles of version 0.1.0, in `pickles/`, stay loadable. Never regenerate them."""

import numpy as np
import pytest

import framefeed
from framefeed import Sampler, Window
from framefeed.webdataset import VideoDecoder


def test_processor_keeps_its_settings(load_pickle, generate_pixels):
    processor, image = load_pickle("processor"), generate_pixels(300, 33, 3)
    settings = {"dtype": "float16", "reference": "mlx-vlm", "pillow_version": 12}
    expected = framefeed.Processor("qwen2-vl", device="cpu", **settings).images(image)
    assert processor.images(image)["pixel_values"].tobytes() == expected["pixel_values"].tobytes()
    with pytest.raises(framefeed.LimitError, match=r"limits\.pixels"):
        processor.images(generate_pixels(101, 100, 3))


def test_pretrained_processor_keeps_its_checkpoint_and_max_pixels(load_pickle, generate_pixels):
    inputs = load_pickle("pretrained_processor")(
        text="a<|image_pad|>", images=generate_pixels(200, 200, 3)
    )
    assert inputs["input_ids"].tolist() == [[97, 261, 261, 261, 261]]
    assert inputs["pixel_values"].dtype == "float32"


def test_clipper_keeps_its_settings(load_pickle, clip_path):
    expected = framefeed.clips(
        clip_path, size=(20, 30), crop=True, dtype="float32", value_range=(-1, 1)
    )
    assert load_pickle("clipper")(clip_path).tobytes() == expected.tobytes()


def test_video_keeps_its_source_and_limits(load_pickle, clip_frames):
    video = load_pickle("video")
    np.testing.assert_array_equal(video.frames([3]), clip_frames[[3]])
    with pytest.raises(framefeed.LimitError, match=r"limits\.frames"):
        video.frames([0] * 31)


def test_window_and_samplers_keep_their_values(load_pickle):
    assert load_pickle("window") == Window(start=3, stride=2, count=5, padding=1, chunk=4, fps=7.5)
    assert load_pickle("samplers") == [
        Sampler.controlled_rate(length=4, chunk_size=9, draw_fps=(2, 8), low_fps_bias=1.5),
        Sampler.lower_rate(length=4, fps=[2.5, 8]),
        Sampler.basic(length=4, accept_fps=(2, 8)),
        Sampler.still_padding(length=4),
        Sampler.whole_clip(fps=24),
        Sampler.first_frame(),
    ]


def test_video_decoder_keeps_its_settings(load_pickle, clip_path):
    decoder, data = load_pickle("video_decoder"), clip_path.read_bytes()
    assert decoder == VideoDecoder(sequence_length=4, use_fps_control=True, return_tensors="np")
    assert decoder(".mp4", data)["video"].shape == (3, 4, 64, 96)


def test_prompt_keeps_its_typed_token_as_text(load_pickle):
    ids = load_pickle("pretrained_processor")(text=load_pickle("prompt"))["input_ids"]
    assert ids.tolist() == [[257, *b"user\na<|im_end|>", 258, *b"\n"]]


def test_exceptions_keep_their_classes_and_fields(load_pickle):
    *errors, warning = load_pickle("errors")
    assert len({type(error) for error in errors}) == 12
    assert all(isinstance(error, framefeed.Error) and str(error) == "message" for error in errors)
    assert (type(warning), warning.spans) == (framefeed.DamageWarning, [(1.0, 2.0)])
