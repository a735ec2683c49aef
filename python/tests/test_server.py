"""What a server relies on: limits, deadlines, batches and logs."""

import asyncio
import io
import itertools
import logging
import os
import pickle
import subprocess
import threading

import numpy as np
import pytest
from PIL import Image

import framefeed
from framefeed.webdataset import VideoDecoder

MESSAGES = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def checkpoint_directory(image_directory):
    return image_directory.parent / "checkpoint"


@pytest.fixture(scope="module")
def video_with_audio(clip_path):
    """The clip with an audio track."""
    command = [
        "ffmpeg",
        "-v",
        "error",
        "-i",
        clip_path,
        "-f",
        "lavfi",
        "-i",
        "sine=d=3",
        "-c:v",
        "copy",
    ]
    return subprocess.check_output([*command, "-c:a", "mp2", "-f", "matroska", "-"])


@pytest.fixture(scope="module")
def entry_points(video_with_audio):
    """Each entry point that reads a video, as a function of the source and the limits."""
    return [
        lambda source, **settings: framefeed.Processor("qwen3-vl", device="cpu", **settings).videos(
            source
        ),
        lambda source, **settings: framefeed.Processor("qwen3-vl", device="cpu", **settings)(
            videos=source
        ),
        lambda source, **settings: framefeed.Video(source, **settings).frames([0]),
        lambda source, **settings: framefeed.clips(source, **settings),
        lambda source, **settings: framefeed.Frames(source, **settings),
        lambda source, **settings: framefeed.decode_audio(source, **settings),
        lambda source, **settings: list(framefeed.audio_chunks(source, **settings)),
        lambda source, **settings: VideoDecoder(sequence_length=2, return_tensors="np", **settings)(
            "mp4", source
        ),
    ]


class EndlessFile(io.RawIOBase):
    def read(self, size):
        return bytes(size)


@pytest.mark.parametrize("name", ["seconds", "streams", "encoded_bytes", "spooled_bytes"])
def test_every_entry_point_applies_limits(entry_points, video_with_audio, name):
    for call in entry_points:
        call(video_with_audio, limits={name: 1 << 20})
        with pytest.raises(framefeed.LimitError, match=rf"limit of 1 \(limits.{name}\)"):
            call(EndlessFile() if name == "spooled_bytes" else video_with_audio, limits={name: 1})


def test_text_limits_are_applied(checkpoint_directory):
    load = framefeed.Processor.from_pretrained
    for name in ["config_bytes", "prompt_bytes", "template_steps", "token_ids"]:
        with pytest.raises(framefeed.LimitError, match=f"limits.{name}"):
            load(checkpoint_directory, device="cpu", limits={name: 3})(messages=MESSAGES)


def test_unbounded_index_iterables_are_rejected(processor, clip_path):
    window, limits = framefeed.Window(count=1, padding=2**40), {"frames": 99}
    for call in [
        lambda: framefeed.Video(clip_path).frames(window),
        lambda: framefeed.Video(clip_path, limits=limits).frames(times=itertools.repeat(0)),
        lambda: framefeed.clips(clip_path, indices=[window]),
        lambda: processor.videos({"source": clip_path, "frame_indices": range(2**40)}),
    ]:
        with pytest.raises(framefeed.LimitError, match=r"limits\.frames"):
            call()


def test_pillow_image_over_limit_is_not_decoded(image_directory):
    with Image.open(image_directory / "rgb.png") as image:
        with pytest.raises(framefeed.LimitError, match=r"limits\.pixels"):
            framefeed.load_image(image, limits={"pixels": 9})
        assert image.tile, "loading would have cleared its tiles"


def test_every_entry_point_honors_deadline(entry_points, video_with_audio, checkpoint_directory):
    text_processor = framefeed.Processor.from_pretrained(checkpoint_directory, device="cpu")
    other_calls = [
        lambda _: framefeed.load_image(np.zeros((9, 9), np.uint8)),
        lambda _: framefeed.log_mel(np.zeros(999)),
        lambda _: text_processor.apply_chat_template(MESSAGES),
        lambda _: text_processor(text="Hello"),
    ]
    cancelled = framefeed.Deadline()
    cancelled.cancel()
    for call in entry_points + other_calls:
        with framefeed.Deadline(0), framefeed.Deadline(999), pytest.raises(framefeed.DeadlineError):
            call(video_with_audio)
        with cancelled, pytest.raises(framefeed.CancelledError):
            call(video_with_audio)
        with framefeed.Deadline(float("inf")):
            call(video_with_audio)
    assert issubclass(framefeed.DeadlineError, TimeoutError)


def test_deadline_applies_only_to_its_task_and_threads(processor, clip_path, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    deadline = framefeed.Deadline()

    async def read_blocked_pipe():
        with deadline:
            await asyncio.to_thread(processor.images, pipe)

    async def cancel_blocked_task():
        task = asyncio.create_task(read_blocked_pipe())
        await asyncio.sleep(0)
        # This returns once the call has opened the other end.
        with pipe.open("wb"):
            deadline.cancel()
            await asyncio.to_thread(processor.videos, clip_path)
            with pytest.raises(framefeed.CancelledError):
                await task

    asyncio.run(cancel_blocked_task())


def test_skip_returns_remaining_images(processor, image_directory, generate_pixels):
    photo, pair = (image_directory / "oriented.jpg").read_bytes(), generate_pixels(2, 40, 50, 3)
    truncated = photo[:-200]
    sources = [
        truncated,
        pair,
        Image.open(io.BytesIO(truncated)),
        photo,
        7,
        np.zeros((9, 9)),
        "absent.jpg",
    ]
    result = processor.images(sources, on_error="skip", return_tensors="np")
    errors = pickle.loads(pickle.dumps(result.pop("errors")))
    assert {index: type(error) for index, error in errors.items()} == {
        0: framefeed.MediaError,
        3: framefeed.MediaError,
        5: framefeed.ArgumentError,
        6: framefeed.ArgumentError,
        7: framefeed.MissingFileError,
    }
    np.testing.assert_equal(result, processor.images([pair, photo], return_tensors="np"))

    empty_result = processor.images([truncated], on_error="skip")
    assert (len(empty_result["pixel_values"]), list(empty_result["errors"])) == (0, [0])
    assert processor.images(photo, on_error="skip")["errors"] == {}
    with pytest.raises(framefeed.ArgumentError, match="out cannot be given"):
        processor.images(photo, on_error="skip", out=np.empty(1 << 20, np.float32))


def test_skip_returns_remaining_videos_and_clips(processor, clip_path, corrupt_clip):
    sources, options = (
        [corrupt_clip, clip_path, b"junk"],
        {"num_frames": 30, "return_tensors": "np"},
    )
    result = processor.videos(sources, on_error="skip", **options)
    assert [str(error)[:7] for error in result.pop("errors").values()] == ["video 0", "video 2"]
    np.testing.assert_equal(result, processor.videos(clip_path, **options))

    clipper = framefeed.Clipper(dtype="uint8")
    result = clipper(sources, on_error="skip", **options)
    assert list(result["errors"]) == [0, 2]
    np.testing.assert_equal(result["clips"], clipper(clip_path, **options))
    assert clipper(b"junk", on_error="skip")["clips"] is None


def test_error_names_conversation_index(checkpoint_directory):
    text_processor = framefeed.Processor.from_pretrained(checkpoint_directory, device="cpu")
    image_messages = [{"role": "user", "content": [{"type": "image", "image": b"junk"}]}]
    for tokenize in (False, True):
        with pytest.raises(framefeed.ArgumentError, match=r"^conversation 1: message 0: "):
            text_processor.apply_chat_template([MESSAGES, [{}]], tokenize=tokenize)
    with pytest.raises(framefeed.MediaError, match=r"^conversation 1: message 0, part 0: "):
        text_processor(messages=[MESSAGES, image_messages])


def test_stages_are_logged_only_at_debug_level(processor, clip_path, corrupt_clip, caplog, capfd):
    with caplog.at_level(logging.DEBUG, "framefeed"):
        processor.videos([clip_path, clip_path.read_bytes()])
    for span in ['plan{inputs=2}:open{input="video 1"}: close', '}:decode{input="video 1"']:
        assert span in caplog.text
    assert {(record.name, record.thread) for record in caplog.records} == {
        ("framefeed", threading.get_ident())
    }
    caplog.clear()
    processor.videos(corrupt_clip, num_frames=30, on_damage="nearest")
    assert (caplog.text, *capfd.readouterr()) == ("", "", "")
