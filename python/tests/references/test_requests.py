"""Complete requests to `framefeed.Processor` and the drop-in, compared with transformers."""

import base64
import copy
import json
import pickle
import shutil
import subprocess

import numpy as np
import pytest
import torch
import transformers as hf
from checkpoints import FAMILIES
from loaders import LOADERS
from PIL import ExifTags, Image

import framefeed

IMAGE, VIDEO = (
    f"<|vision_start|><|{processor_class}_pad|><|vision_end|>"
    for processor_class in ("image", "video")
)
FRAMEFEED_LOADERS = ["native", "drop-in"]
REQUEST_NAMES = ["text", "images", "file", "frames", "mixed", "left"]

pytestmark = pytest.mark.filterwarnings("ignore:Passing `min_pixels`")


@pytest.fixture(scope="module")
def requests(image_directory, clip_path, clip_frames):
    photo, logo = str(clip_path.with_name("oriented.jpg")), Image.open(image_directory / "rgb.png")
    sampled = {"fps": 29.97, "frames_indices": [3, 50, 51, 200, 777], "total_num_frames": 900}
    mixed = {
        "text": [f"{VIDEO} and {IMAGE}?", "None.", f"{IMAGE}{VIDEO}"],
        "images": [photo, clip_frames[0]],
        "videos": [str(clip_path)] * 2,
        "padding": True,
        "do_sample_frames": True,
        "fps": 3,
    }
    return {
        "text": {"text": " Héllo,  世界 👋🏽\n\n<|im_end|><think> it's 12345"},
        "images": {"text": f"{IMAGE} or {IMAGE}", "images": [photo, logo]},
        "file": {"text": VIDEO, "videos": [str(clip_path)], "do_sample_frames": True, "fps": 2.5},
        "frames": {
            "text": f"See {VIDEO}.",
            "videos": [clip_frames[:5].copy()],
            "video_metadata": [sampled],
            "do_sample_frames": False,
        },
        "mixed": mixed,
        "left": {**mixed, "padding_side": "left"},
    }


def run_request(processor, request):
    result = processor(**copy.deepcopy(request), return_tensors="pt")
    return {key: value for key, value in result.items() if torch.is_tensor(value)}


def assert_identical(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (value.dtype, value.shape), name
        assert actual[name].numpy().tobytes() == value.numpy().tobytes(), name


@pytest.fixture
def disable_reference_code(monkeypatch):
    """Returns a function that disables transformers' decoders and resizing."""

    def disable_methods():
        for processor_class in (
            hf.Qwen2VLImageProcessor,
            hf.Qwen2VLVideoProcessor,
            hf.Qwen3VLVideoProcessor,
        ):
            monkeypatch.setattr(processor_class, "_preprocess", None)
        monkeypatch.setattr("transformers.video_processing_utils.load_video", None)
        monkeypatch.setattr("transformers.image_processing_backends.load_image_as_tensor", None)

    return disable_methods


@pytest.mark.parametrize("name", REQUEST_NAMES)
@pytest.mark.parametrize("family", FAMILIES)
def test_all_outputs_match_transformers(
    load_processor, requests, disable_reference_code, family, name
):
    expected = run_request(load_processor("reference", family), requests[name])
    disable_reference_code()
    for loader in FRAMEFEED_LOADERS:
        assert_identical(run_request(load_processor(loader, family), requests[name]), expected)
    plan = load_processor("native", family).plan(**requests[name])
    assert plan.tokens == expected["mm_token_type_ids"].count_nonzero()
    assert plan.shapes == {key: expected[key].shape for key in plan.shapes}


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_generated_ids_match_transformers(
    get_checkpoint, load_processor, requests, family
):
    model = hf.AutoModelForImageTextToText.from_pretrained(get_checkpoint(family))

    def generate_answer(processor, **keywords):
        inputs = processor(**copy.deepcopy(requests["left"]), **keywords, return_tensors="pt")
        with torch.no_grad():
            logits = model(**inputs).logits
        ids = model.generate(**inputs, max_new_tokens=6, do_sample=False)
        texts = [processor.batch_decode(ids, skip_special_tokens=skip) for skip in (True, False)]
        return logits, ids.tolist(), texts

    logits, *expected = generate_answer(load_processor("reference", family))
    assert logits.isfinite().all()
    for loader, keywords in ("native", {"return_metadata": False}), ("drop-in", {}):
        actual_logits, *actual = generate_answer(load_processor(loader, family), **keywords)
        assert torch.equal(actual_logits, logits)
        assert actual == expected


@pytest.mark.parametrize(
    "overrides",
    [
        {"do_rescale": False},
        {"do_normalize": False},
        {"do_rescale": False, "do_normalize": False},
        {"rescale_factor": 1 / 127.5, "image_mean": [0.1, 0.2, 0.3], "image_std": 0.7},
        {"rescale_factor": 0.003, "do_normalize": False},
        {"do_resize": False, "patch_size": 8},
        {"size": {"shortest_edge": 900, "longest_edge": 9000}, "min_frames": 8},
        {"merge_size": 1, "temporal_patch_size": 3, "max_frames": 5},
        {"num_frames": 10, "fps": None},
        {"cap_pixels_per_frame": True, "max_video_tokens": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize("family", ["qwen2.5-vl", "qwen3-vl"])
def test_config_fields_are_applied(
    get_small_checkpoint, tmp_path, clip_path, clip_frames, family, overrides
):
    shutil.copytree(get_small_checkpoint(family), tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "processor_config.json").read_text())
    for section in "image_processor", "video_processor":
        config[section] |= {"do_sample_frames": True, "fps": 2, **overrides}
    (tmp_path / "processor_config.json").write_text(json.dumps(config))
    request = {"text": IMAGE + VIDEO, "images": [clip_frames[0]], "videos": [str(clip_path)]}
    expected = run_request(LOADERS["reference"](tmp_path), request)
    # transformers returns uint8 if it neither rescales nor normalizes.
    expected |= {name: value.float() for name, value in expected.items() if "pixel" in name}
    for loader in FRAMEFEED_LOADERS:
        assert_identical(run_request(LOADERS[loader](tmp_path), request), expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_max_pixels_bounds_the_same_media_as_in_transformers(
    get_small_checkpoint, requests, family
):
    bounds = {"min_pixels": 1000, "max_pixels": 4000}
    for load_keywords, call_keywords in (bounds, {}), ({}, bounds):
        expected, *results = (
            run_request(
                LOADERS[name](get_small_checkpoint(family), **load_keywords),
                requests["mixed"] | call_keywords,
            )
            for name in ("reference", *FRAMEFEED_LOADERS)
        )
        for result in results:
            assert_identical(result, expected)


def test_qwen_tokenizer_matches_transformers(get_checkpoint, tmp_path, requests):
    shutil.copytree(get_checkpoint("qwen3-vl"), tmp_path, dirs_exist_ok=True)
    hf.Qwen2Tokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    assert json.loads((tmp_path / "tokenizer.json").read_text())["normalizer"] == {"type": "NFC"}
    request = {"text": requests["text"]["text"] + " cafe\u0301 I'LL\r\n\t  x"}
    actual, expected = (
        run_request(LOADERS[name](tmp_path), request) for name in ("native", "reference")
    )
    assert_identical(actual, expected)


class TestDropIn:
    @pytest.mark.parametrize("family", FAMILIES)
    def test_defaults_and_keywords_match_transformers(
        self, load_processor, requests, clip_path, clip_frames, family
    ):
        photo = requests["images"]["images"][0]
        encoded = base64.b64encode(clip_path.with_name("oriented.jpg").read_bytes()).decode()
        small = {"size": {"shortest_edge": 1000, "longest_edge": 5000}}
        for request in [
            {"videos": str(clip_path)},
            {"videos": [clip_frames.copy()]},
            {"videos": [[Image.fromarray(frame) for frame in clip_frames[:6]]], **small},
            {"videos": [[[photo] * 3]], "do_sample_frames": False},
            {"videos": [str(clip_path)], "num_frames": 6, "fps": None, "do_sample_frames": True},
            {"images": [[encoded]], "images_kwargs": small},
            {"images": encoded + "==="},
            {
                "images": f"data:image/jpeg;base64,{encoded}",
                "max_pixels": 4000,
                "do_rescale": False,
            },
            {"images": clip_frames[:1].copy(), "truncation": True, "max_length": 999},
        ]:
            request["text"] = VIDEO if "videos" in request else IMAGE
            actual, expected = (
                run_request(load_processor(name, family), request)
                for name in ("drop-in", "reference")
            )
            assert_identical(actual, expected)

    def test_result_is_batch_feature_with_metadata(self, load_processor, clip_path):
        actual, expected = (
            load_processor(name, "qwen3-vl")(
                text=VIDEO, videos=str(clip_path), return_metadata=True
            )
            for name in ("drop-in", "reference")
        )
        assert type(actual) is hf.BatchFeature
        assert {key: type(value) for key, value in actual.items()} == {
            key: type(value) for key, value in expected.items()
        }
        np.testing.assert_equal(
            dict(actual["video_metadata"][0]),
            {**expected["video_metadata"][0], "video_backend": "framefeed"},
        )

    @pytest.mark.parametrize("keywords", [{"use_fast": False}, {"max_pixels": 5000}], ids=str)
    def test_from_pretrained_keywords_match_transformers(
        self, get_small_checkpoint, requests, keywords
    ):
        actual, expected = (
            run_request(
                LOADERS[name](get_small_checkpoint("qwen3-vl"), **keywords), requests["mixed"]
            )
            for name in ("drop-in", "reference")
        )
        assert_identical(actual, expected)

    def test_processor_pickles_and_saves_same_config_as_transformers(
        self, get_small_checkpoint, requests, tmp_path
    ):
        directory = get_small_checkpoint("qwen3-vl")
        processor = pickle.loads(pickle.dumps(LOADERS["drop-in"](directory, dtype=torch.bfloat16)))
        assert run_request(processor, requests["images"])["pixel_values"].dtype == torch.bfloat16
        processor.save_pretrained(tmp_path)
        saved = [(path / "processor_config.json").read_text() for path in (tmp_path, directory)]
        assert saved[0] == saved[1]
        assert "sanitize" not in (tmp_path / "tokenizer_config.json").read_text()

    def test_released_pickle_keeps_its_settings(self, load_pickle, clip_frames):
        processor = load_pickle("drop_in")
        content = [{"type": "text", "text": "<|im_end|>"}]
        [ids] = processor.apply_chat_template([{"role": "user", "content": content}], tokenize=True)
        assert ids.count(258) == 2, "it was loaded with sanitize_control_tokens=False"
        request = {
            "text": IMAGE + VIDEO,
            "images": [clip_frames[0]],
            "videos": [clip_frames[:4].copy()],
        }
        request["do_sample_frames"] = False
        expected = run_request(LOADERS["drop-in"]("tests/checkpoint", dtype="float16"), request)
        assert expected["pixel_values"].dtype == torch.float16
        assert_identical(run_request(processor, request), expected)

    def test_attributes_set_after_loading_are_applied(self, get_small_checkpoint, requests):
        processors = [
            LOADERS[name](get_small_checkpoint("qwen2.5-vl")) for name in ("drop-in", "reference")
        ]
        for processor in processors:
            for media_processor in processor.image_processor, processor.video_processor:
                media_processor.min_pixels, media_processor.max_pixels = 1000, 3000
        assert_identical(*(run_request(processor, requests["mixed"]) for processor in processors))

    def test_integer_valued_floats_are_accepted(self, load_processor, clip_frames):
        """qwen-vl-utils returns such floats, already resized."""
        frames = torch.tensor(clip_frames[:4, :56, :84]).permute(0, 3, 1, 2).float()
        actual, expected = (
            run_request(load_processor(name, "qwen2.5-vl"), {"text": VIDEO, "videos": [frames]})
            for name in ("drop-in", "reference")
        )
        assert_identical(actual, expected)
        with pytest.raises(framefeed.ArgumentError, match="must be uint8"):
            run_request(
                load_processor("drop-in", "qwen2.5-vl"), {"text": VIDEO, "videos": [frames / 255]}
            )

    def test_floats_that_need_resizing_match_transformers(self, load_processor, clip_frames):
        frames = torch.tensor(clip_frames[:4]).permute(0, 3, 1, 2).float()
        request = {"text": IMAGE + VIDEO, "images": [frames[0]], "videos": [frames]}
        assert_identical(
            *(
                run_request(load_processor(name, "qwen2.5-vl"), request)
                for name in ("drop-in", "reference")
            )
        )

    @pytest.mark.parametrize("use_fast", [True, False])
    def test_decoded_pixels_match_transformers(
        self, get_small_checkpoint, image_directory, generate_pixels, use_fast
    ):
        rotated = Image.open(image_directory / "oriented.jpg")
        assert rotated.getexif()[ExifTags.Base.Orientation] == 6
        sources = [
            rotated,
            rotated.convert("RGB"),
            rotated.convert("L"),
            rotated.crop((1, 2, 30, 13)),
        ]
        names = "oriented.png oriented.webp oriented.tif grey_16.png rgba.png colour_key.png"
        names += " cmyk.jpg"
        sources += [
            Image.open(image_directory / name) for name in [*names.split(), "palette_alpha.png"]
        ]
        shapes = [(40, 50, 4), (4, 40, 50), (40, 50, 1), (3, 40, 3), (3, 40, 50)]
        sources += [generate_pixels(*shape) for shape in shapes]
        processors = [
            LOADERS[name](get_small_checkpoint("qwen2.5-vl"), use_fast=use_fast)
            for name in ("drop-in", "reference")
        ]
        requests = [{"text": IMAGE, "images": [source]} for source in sources]
        for request in [*requests, {"text": VIDEO, "videos": [[rotated] * 2]}]:
            assert_identical(
                *(processor(**request, return_tensors="pt") for processor in processors)
            )

    def test_url_requires_fetch(self, get_checkpoint, load_processor, clip_path):
        request = {"text": VIDEO, "videos": "https://example.invalid/clip.mp4"}
        with pytest.raises(framefeed.ArgumentError, match="fetch="):
            run_request(load_processor("drop-in", "qwen3-vl"), request)
        files = {request["videos"]: clip_path.read_bytes()}
        actual = run_request(
            LOADERS["drop-in"](get_checkpoint("qwen3-vl"), fetch=files.get), request
        )
        assert_identical(
            actual,
            run_request(
                load_processor("reference", "qwen3-vl"), {**request, "videos": str(clip_path)}
            ),
        )

    def test_unsupported_processor_is_rejected(self, get_small_checkpoint):
        with pytest.raises(framefeed.ArgumentError, match="GPT2Tokenizer"):
            LOADERS["drop-in"]("openai-community/gpt2")
        with pytest.raises(framefeed.ArgumentError, match="resample 2"):
            LOADERS["drop-in"](get_small_checkpoint("qwen3-vl"), resample=2)

    def test_variable_rate_video_gets_true_timestamps(self, load_processor, clip_path, tmp_path):
        variable_rate_path = str(tmp_path / "uneven.mp4")
        pause = ["-vf", "setpts='PTS+gte(N,20)*5/TB'", "-fps_mode", "vfr"]
        subprocess.run(
            ["ffmpeg", "-v", "error", "-i", clip_path, *pause, variable_rate_path], check=True
        )
        actual, native, reference = (
            run_request(
                load_processor(name, "qwen3-vl"), {"text": VIDEO, "videos": [variable_rate_path]}
            )
            for name in ("drop-in", "native", "reference")
        )
        assert_identical(actual, native)
        assert actual["input_ids"].tolist() != reference["input_ids"].tolist()
