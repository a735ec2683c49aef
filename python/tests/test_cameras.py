import io
import pickle

import numpy as np
import pytest
from PIL import Image

import framefeed
from framefeed import cameras


def load_cameras(frames, size=None, crop=False, **keywords):
    clipper = framefeed.Clipper(dtype="float32", size=size, crop=crop)
    return clipper.cameras(frames, **keywords, return_tensors="np")


def load_single_frame(frame, **keywords):
    return load_cameras({(0, "a"): frame}, **keywords)["clips"][0, :, 0]


def encode_png(array):
    file = io.BytesIO()
    Image.fromarray(array).save(file, "png")
    return file.getvalue()


def test_frames_are_ordered_by_time_and_padded():
    keys = [
        (6, "b"),
        (4, "a"),
        (2, "b"),
        (3, "a"),
        (2, "a"),
        (8, "a"),
        (0, "b"),
        (6, "a"),
        (9, "c"),
    ]
    frames = {key: np.full((5, 6), key[0], np.uint8) for key in keys}
    actual = load_cameras(frames, cameras=["b", "c", "a", "d"], start=2, end=8, stride=2, length=4)
    assert (actual["cameras"], actual["missing"]) == (["b", "a"], ["c", "d"])
    assert actual["times"] == [[2, 2, 6, 6], [2, 4, 6, 6]]
    assert actual["stand_ins"] == [{4: 2}, {}]
    expected = np.float32(actual["times"])[:, None, :, None, None] / np.float32(255)
    np.testing.assert_array_equal(actual["clips"], np.broadcast_to(expected, (2, 3, 4, 5, 6)))
    assert load_cameras(frames)["cameras"] == ["a", "b", "c"]
    assert load_cameras(frames, start=99)["clips"] is None


@pytest.mark.parametrize("kind", ["rgb", "depth"])
@pytest.mark.parametrize("convert", [np.asarray, encode_png])
def test_previous_frame_fills_a_dropped_frame(kind, convert):
    times = {"a": [0, 1, 2, 3, 4], "b": [1, 2, 4]}
    frames = {
        (time, name): convert(np.full((5, 6), time, np.uint8))
        for name in times
        for time in times[name]
    }
    result = load_cameras(frames, kind=kind)
    assert result["times"] == [[0, 1, 2, 3, 4], [1, 1, 2, 2, 4]]
    assert result["stand_ins"] == [{}, {0: 1, 3: 2}]
    np.testing.assert_array_equal(np.rint(result["clips"][:, 0, :, 0, 0] * 255), result["times"])


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_depth_is_float32_unless_a_dtype_is_given(dtype):
    depth = np.arange(8192).reshape(64, 128).astype(dtype)
    frames, clipper = {(0, "a"): depth}, pickle.loads(pickle.dumps(framefeed.Clipper()))
    clips = clipper.cameras(frames, kind="depth", unit=1, return_tensors="np")["clips"]
    np.testing.assert_array_equal(clips[0, 0, 0], np.float32(depth), strict=True)
    assert clipper.cameras(frames)["clips"].dtype == "bfloat16"
    for name in "bfloat16", "float16":
        assert framefeed.Clipper(dtype=name).cameras(frames, kind="depth")["clips"].dtype == name


@pytest.mark.parametrize("kind", ["rgb", "depth"])
@pytest.mark.parametrize(
    ("dtype", "unit"), [("uint8", 255), ("uint16", 65535), ("float16", 1), ("float64", 1)]
)
@pytest.mark.parametrize("max_value", [1, 200])
def test_scale_depends_on_dtype_and_not_on_values(kind, dtype, unit, max_value):
    frame = np.linspace(0, max_value, 30).reshape(5, 6).astype(dtype)
    actual = load_single_frame(frame, kind=kind)
    assert actual.shape == (3 if kind == "rgb" else 1, 5, 6)
    np.testing.assert_array_equal(actual[-1], frame.astype(np.float32) / np.float32(unit))


def test_depth_keeps_all_16_bits_in_any_form():
    depth = np.arange(65536, dtype=np.uint16).reshape(128, 512)
    for frame in depth, depth[None], depth[..., None], Image.fromarray(depth), encode_png(depth):
        np.testing.assert_array_equal(
            np.rint(load_single_frame(frame, kind="depth")[0] * 65535.0), depth
        )
    millimetres = depth[::-1, ::-2].astype(np.int32)
    np.testing.assert_array_equal(
        load_single_frame(millimetres, kind="depth", unit=1000)[0], np.float32(millimetres / 1000)
    )


@pytest.mark.parametrize("size", [(7, 11), (50, 90), (21, 32)])
def test_depth_is_resized_with_nearest_neighbor(size):
    depth = np.random.default_rng(0).random((21, 32), np.float32) * 80
    rows, columns = (
        (2 * np.arange(target) + 1) * source // (2 * target)
        for source, target in zip(depth.shape, size, strict=True)
    )
    np.testing.assert_array_equal(
        load_single_frame(depth, kind="depth", size=size)[0], depth[np.ix_(rows, columns)]
    )


def test_depth_and_rgb_have_same_crop(generate_pixels):
    gray = generate_pixels(20, 37)
    np.testing.assert_array_equal(
        load_single_frame(gray, kind="depth", size=(20, 20), crop=True)[0],
        load_single_frame(gray, size=(20, 20), crop=True)[0],
    )


@pytest.mark.parametrize(
    ("frames", "keywords", "message"),
    [
        ({"a": 0}, {}, r"keys of \(integer time, camera\)"),
        ({(0, "a"): np.ones((5, 5))}, {"stride": 0}, "stride"),
        ({(0, "a"): np.ones((5, 5))}, {"length": 2**40}, "exceed the limit"),
        ({(0, "a"): np.ones((5, 5))}, {"unit": 0}, "unit of 0"),
        ({(0, "a"): np.ones((5, 5), np.int32)}, {"kind": "depth"}, "need a unit"),
        ({(0, "a"): np.ones((5, 5, 4))}, {}, "1 or 3 channels"),
        ({(0, "a"): np.ones((0, 5))}, {}, "no samples"),
        ({(0, "a"): b"text"}, {"kind": "depth"}, "camera a.*PNG"),
        ({(0, "a"): np.ones((5, 5)), (3, "a"): None}, {}, "camera a at 3"),
    ],
)
def test_invalid_frames_are_rejected(frames, keywords, message):
    with pytest.raises(framefeed.Error, match=message):
        load_cameras(frames, **keywords)


def test_rgb_to_byte_array_matches_pillow(clip_frames):
    frame, pillow_file = clip_frames[0], io.BytesIO()
    Image.fromarray(frame).save(pillow_file, "jpeg", quality=80)
    for keywords, expected in (
        ({"quality": 80}, Image.open(pillow_file)),
        ({"format": "PNG"}, frame),
    ):
        file = cameras.rgb_to_byte_array(frame, **keywords)
        np.testing.assert_array_equal(Image.open(io.BytesIO(file)), expected)
    for keywords, message in ({"quality": 300}, "between 1 and 100"), ({"format": "gif"}, "gif"):
        with pytest.raises(framefeed.ArgumentError, match=message):
            cameras.rgb_to_byte_array(frame, **keywords)


def test_mask_to_byte_array_encodes_gray_png():
    levels = np.arange(256).reshape(16, 16)
    for mask, expected in [
        (levels > 99, (levels > 99) * 255),
        (levels[None], levels),
        (levels.tolist(), levels),
        (np.float32(levels / 255), levels),
        (Image.fromarray(levels > 99), (levels > 99) * 255),
        (Image.fromarray(np.uint16(levels)), levels),
        (Image.fromarray(np.float32(levels / 255)), levels),
    ]:
        np.testing.assert_array_equal(
            Image.open(io.BytesIO(cameras.mask_to_byte_array(mask))), expected
        )
    for mask in levels + 1, levels / 100, levels * np.nan, Image.fromarray(np.uint16(levels + 1)):
        with pytest.raises(framefeed.ArgumentError, match="must be between 0 and"):
            cameras.mask_to_byte_array(mask)


def test_resolution_and_matrix_checks_detect_invalid_values():
    assert [
        cameras.check_invalid_resolution(np.ones((3, 4, 5)), target)
        for target in (None, (4, 5), [5, 4])
    ] == [False, False, True]
    invalid, valid = (
        [np.zeros((3, 3)), [1, np.nan], [[np.inf]]],
        [np.eye(3), np.diag([1, -1]), "text", None],
    )
    assert list(map(cameras.check_invalid_matrix, invalid + valid)) == [True] * 3 + [False] * 4
