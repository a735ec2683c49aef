import pickle

import numpy as np
import pytest
from PIL import Image

import framefeed


def load_clips(sources, **keywords):
    return np.asarray(framefeed.clips(sources, **{"dtype": "uint8"} | keywords))


def stack_channels_first(*videos):
    return np.stack(videos).transpose(0, 4, 1, 2, 3)


def test_all_source_types_give_same_clip(clip_path, clip_frames, tmp_path):
    files = [tmp_path / f"{index}.png" for index in range(30)]
    for frame, path in zip(clip_frames, files, strict=True):
        Image.fromarray(frame).save(path)
    sources = [
        clip_path,
        clip_path.read_bytes(),
        framefeed.Video(clip_path),
        clip_frames,
        list(clip_frames),
        files,
    ]
    np.testing.assert_array_equal(load_clips(sources), stack_channels_first(*[clip_frames] * 6))
    np.testing.assert_array_equal(
        load_clips(sources, indices=[9, 2, 2]), stack_channels_first(*[clip_frames[[9, 2, 2]]] * 6)
    )


@pytest.mark.parametrize(
    ("options", "indices"),
    [
        ({"indices": range(4, 9, 2)}, [[4, 6, 8]] * 2),
        ({"indices": np.array([[0, 1], [29, 5]])}, [[0, 1], [29, 5]]),
        ({"indices": [range(2), iter([7, 8])]}, [[0, 1], [7, 8]]),
        ({"fps": 2, "start": 1, "end": 2}, [[10, 15, 20]] * 2),
        ({"num_frames": 2}, [[0, 29]] * 2),
    ],
)
def test_options_select_frames(clip_path, clip_frames, options, indices):
    np.testing.assert_array_equal(
        load_clips([clip_path] * 2, **options), stack_channels_first(*clip_frames[indices])
    )


def test_float_clip_is_scaled_and_normalized(clip_frames):
    scaled = stack_channels_first(clip_frames).astype(np.float32) / np.float32(255)
    mean, std = np.float32([0.1, 0.2, 0.3]), np.float32(0.7)
    for keywords, expected in [
        ({}, scaled),
        ({"value_range": (-1, 1)}, scaled * 2 - 1),
        ({"mean": mean.tolist(), "std": 0.7}, (scaled - mean[:, None, None, None]) / std),
    ]:
        np.testing.assert_array_equal(
            load_clips(clip_frames, dtype="float32", **keywords), expected
        )


def test_center_crop_of_large_file_skips_rows(generate_pixels, tmp_path):
    """The file is decoded in strips, and the crop excludes the first strips."""
    image = generate_pixels(3000, 400, 3)
    Image.fromarray(image).save(tmp_path / "tall.png", compress_level=0)
    actual = load_clips([[tmp_path / "tall.png"]], size=(2000, 400), crop=True)
    np.testing.assert_array_equal(actual, stack_channels_first(image[None, 500:2500]))


def test_decoder_memory_is_validated_and_changes_no_pixel(clip_path):
    np.testing.assert_array_equal(
        load_clips(clip_path, decoder_memory=1 << 20), load_clips(clip_path)
    )
    with pytest.raises(ValueError, match="decoder_memory is in bytes"):
        load_clips(clip_path, decoder_memory=200)


def test_pickled_clipper_writes_to_out(clip_path):
    clipper = pickle.loads(pickle.dumps(framefeed.Clipper(size=(20, 30), dtype="uint8", threads=1)))
    out = np.empty((1, 3, 30, 20, 30), np.uint8)
    assert clipper(clip_path, out=out) is out
    np.testing.assert_array_equal(out, load_clips(clip_path, size=(20, 30)))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"indices": [30]}, "no frame 30 among 30"),
        ({"indices": [-1]}, "non-negative"),
        ({"indices": []}, "at least one frame"),
        ({"indices": [[0], [0, 1]]}, "gives 2 frames and the first clip 1"),
        ({"indices": [[0]] * 3}, "3 lists of indices for 2 videos"),
        ({"indices": [0], "fps": 1}, "not both"),
        ({"size": (0, 5)}, "cannot resize"),
        ({"size": 5}, r"size must be \(height, width\)"),
        ({"size": (20_000, 20_000)}, "exceed the limit"),
        ({"crop": True}, "needs a size"),
        ({"mean": 0.5}, "both mean and std"),
        ({"mean": 0, "std": 0}, "cannot normalise"),
        ({"value_range": (0, 255)}, "value_range"),
        ({"sources": []}, "nothing to make a clip of"),
        ({"sources": [np.zeros((1, n, 8, 3), np.uint8) for n in (8, 9)]}, "a size must be given"),
    ],
)
def test_invalid_request_is_rejected(clip_path, keywords, message):
    with pytest.raises(framefeed.Error, match=message):
        load_clips(**{"sources": [clip_path] * 2} | keywords)


class TestFramesAsImages:
    def test_indices_are_truncated(self, clip_path):
        for max_frames in range(1, 40):
            expected = np.linspace(0, 29, min(max_frames, 30)).astype(int).tolist()
            assert framefeed.Frames(clip_path, max_frames).indices == expected
        assert framefeed.Frames(clip_path, 2).names == ["frame_000000.png", "frame_000029.png"]

    def test_one_decode_gives_patches_and_clip(self, processor, clip_path, clip_frames):
        frames, clipper = (
            framefeed.Frames(clip_path, 5),
            framefeed.Clipper(size=(40, 40), crop=True),
        )
        actual = processor(images=frames.images, min_pixels=1, max_pixels=3000, clip=clipper)
        expected = processor.images(clip_frames[frames.indices], min_pixels=1, max_pixels=3000)
        assert actual["image_grid_thw"].tolist() == [[1, 2, 4]] * 5
        assert actual["pixel_values"].tobytes() == expected["pixel_values"].tobytes()
        assert actual["clip"].shape == (1, 3, 5, 40, 40)
        assert actual["clip"].tobytes() == clipper(clip_path, indices=frames.indices).tobytes()

    def test_message_accepts_files_of_different_sizes(self, image_directory, clip_path):
        processor = framefeed.Processor.from_pretrained(image_directory.with_name("checkpoint"))
        paths = [clip_path.with_name("oriented.jpg"), image_directory / "rgb.png"]
        frames, clipper = framefeed.Frames(paths), framefeed.Clipper(size=(9, 13), crop=True)
        message = {"role": "user", "content": frames.content(max_pixels=2048)}
        actual, expected = (
            processor(messages=[message], clip=clipper),
            processor.images(paths, max_pixels=2048),
        )
        assert (frames.names, frames.indices) == (["oriented.jpg", "rgb.png"], [0, 1])
        assert actual["pixel_values"].tobytes() == expected["pixel_values"].tobytes()
        assert actual["clip"].tobytes() == clipper([paths]).tobytes()
        assert (processor.patch_size, processor.merge_size, processor.cell_size) == (16, 2, 32)

    def test_substituted_frame_is_listed(self, processor, corrupt_clip):
        sources = framefeed.Frames(corrupt_clip).images
        with pytest.raises(framefeed.MediaError):
            processor(images=sources)
        assert processor(images=sources, on_damage="nearest")["image_stand_ins"]

    def test_video_is_rejected_as_image(self, processor, clip_path):
        for call in processor.images, framefeed.load_image:
            with pytest.raises(framefeed.ArgumentError, match="expected an image"):
                call(framefeed.Video(clip_path))
