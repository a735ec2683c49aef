import inspect
import pickle

import numpy as np
import pytest
from PIL import Image

import framefeed

FRAMES = np.zeros((2, 32, 32, 3), np.uint8)


@pytest.mark.parametrize(
    ("source", "error_classes", "message"),
    [
        (b"<html>404</html>", [framefeed.MediaError], "image 1: .*HTML"),
        (b"", [framefeed.MediaError], "image 1: .*empty"),
        ("absent.jpg", [framefeed.ReadError, FileNotFoundError], "absent.jpg: No such file"),
        (
            np.broadcast_to(np.uint8(0), (20_000, 20_000)),
            [framefeed.LimitError],
            "image 1: .*limit",
        ),
        (object(), [framefeed.ArgumentError, TypeError, ValueError], "image 1: .*not object"),
    ],
)
def test_error_has_class_of_cause_and_index_of_item(processor, source, error_classes, message):
    with pytest.raises(framefeed.Error, match=message) as caught:
        processor.images([FRAMES[0], source])
    error = pickle.loads(pickle.dumps(caught.value))
    assert all(isinstance(error, error_class) for error_class in error_classes)
    assert str(error) == str(caught.value)


def test_explicit_device_never_falls_back():
    with pytest.raises(framefeed.DeviceError, match="CUDA is unavailable"):
        framefeed.Processor("qwen3-vl", device="cuda:99")


def test_limits_can_be_set():
    with pytest.raises(framefeed.LimitError, match="1024 pixels exceed the limit of 1000"):
        framefeed.load_image(FRAMES[0], limits={"pixels": 1000})
    with pytest.raises(framefeed.LimitError, match="bytes of output"):
        framefeed.Processor("qwen3-vl", device="cpu", limits={"output_bytes": 9}).videos(FRAMES)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "llava"}, "the choices are qwen2-vl"),
        ({"model": 3}, "model must be a name"),
        ({"dtype": float}, 'unknown dtype "float"'),
        ({"device": "gpu"}, "unknown device"),
        ({"reference": "opencv"}, "unknown reference"),
        ({"threads": 0}, "1 to 4096 threads"),
        ({"corrections": "no"}, "corrections must be True or False"),
        ({"limits": {"weight": 1}}, 'limits: unknown keyword "weight"'),
        ({"colour": None}, 'unknown keyword "colour"'),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(framefeed.ArgumentError, match=message):
        framefeed.Processor(**{"model": "qwen3-vl", "device": "cpu"} | settings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_pixels": -1}, "max_pixels must be a non-negative integer, got -1"),
        ({"min_pixels": 9, "max_pixels": 8}, "min_pixels 9 is above"),
        ({"fps": "2"}, "fps must be a number"),
        ({"fps": 2}, "needs the rate"),
        ({"on_damage": "skip"}, "'fail' or 'nearest'"),
        ({"return_tensors": "tf"}, "'pt' or 'np'"),
        ({"stream": 1}, "the work is on cpu"),
        ({"video_metadata": [{}, {}]}, "for 2 of 1 videos"),
        ({"video_metadata": {"fps": 2, "frames_indices": [0, 9]}}, "frames_indices"),
        ({"sources": FRAMES[0]}, "four axes"),
        ({"sources": {"source": FRAMES, "frame_indices": [99]}}, "no frame 99"),
    ],
)
def test_invalid_options_are_rejected(processor, options, message):
    with pytest.raises(framefeed.ArgumentError, match=message):
        processor.videos(**{"sources": FRAMES} | options)


def test_signature_lists_all_accepted_keywords(processor, clip_path):
    video = framefeed.Video(clip_path)
    calls = {
        framefeed.Processor: ["qwen3-vl"],
        framefeed.Video: [clip_path],
        framefeed.load_image: [FRAMES[0]],
        **{call: [FRAMES] for call in (processor.images, processor.videos)},
        **{call: [] for call in (video.frames, video.read, video.indices)},
    }
    for call, arguments in calls.items():
        parameters = inspect.signature(call).parameters.values()
        keywords = {
            parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY
        }
        with pytest.raises(framefeed.ArgumentError, match="the choices are") as caught:
            call(*arguments, unknown=1)
        assert set(str(caught.value).split("choices are ")[1].split(", ")) == keywords


def test_panic_raises_internal_error_and_later_calls_succeed(monkeypatch):
    image = Image.fromarray(FRAMES[0])
    with monkeypatch.context() as patch:
        patch.setattr("framefeed._pillow.get_pixels", lambda _: (None, 1))
        with pytest.raises(framefeed.InternalError, match="a bug in framefeed"):
            framefeed.load_image(image)
    assert framefeed.load_image(image).shape == (32, 32, 3)
