import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import transformers as hf
from frontend import (
    Frontend,
    assert_same_prompt,
    call_without_reference_code,
    create_profiling_request,
    measure_cost,
    render_chat,
    render_chats,
    render_completion,
)
from references import checkpoints
from vllm.exceptions import VLLMValidationError

FAMILIES = list(checkpoints.FAMILIES)
# These have Qwen3-VL's processor. The front end reads no weights, so default configs suffice.
RELATED_MODELS = ["Qwen3VLMoe", "Qwen3_5", "Qwen3_5Moe"]
# Its processor is Qwen3-VL's too, but the plug-in does not replace it.
UNSUPPORTED_MODEL = "Cosmos3Omni"

each_family = pytest.mark.parametrize("model", FAMILIES, indirect=True)
qwen3 = pytest.mark.parametrize("model", ["qwen3-vl"], indirect=True)


@pytest.fixture(scope="session")
def plugin():
    with Frontend(is_plugin_enabled=True) as frontend:
        yield frontend


@pytest.fixture(scope="session")
def baseline():
    with Frontend(is_plugin_enabled=False) as frontend:
        yield frontend


@pytest.fixture
def model(request, tmp_path_factory):
    def save_model(name):
        directory = tmp_path_factory.getbasetemp() / name
        if directory.exists():
            return directory
        if name in FAMILIES:
            return checkpoints.save_checkpoint(directory, name)
        tiny_config = hf.AutoConfig.from_pretrained(
            shutil.copytree(save_model("qwen3-vl"), directory)
        )
        ids = {key: value for key, value in vars(tiny_config).items() if key.endswith("_token_id")}
        config = getattr(hf, f"{name}Config")(**ids)
        config.architectures = [f"{name.removesuffix('Omni')}ForConditionalGeneration"]
        config.save_pretrained(directory)
        return directory

    return save_model(request.param)


@pytest.fixture
def encode_video(tmp_path):
    def encode_file(name, size, rate, frame_count, *options):
        source = ["-f", "lavfi", "-i", f"testsrc2=size={size}:rate={rate}"]
        output = ["-frames:v", str(frame_count), *options, tmp_path / name]
        subprocess.run(["ffmpeg", "-v", "error", *source, *output], check=True)
        return tmp_path / name

    return encode_file


@pytest.fixture
def assert_matches_vllm(plugin, baseline, model):
    """Returns a function that asserts that the plug-in matches vLLM, and returns the prompt."""

    def compare_results(*arguments, **keywords):
        actual = plugin.run(call_without_reference_code, model, *arguments, **keywords)
        assert_same_prompt(actual, baseline.run(arguments[0], model, *arguments[1:], **keywords))
        return actual

    return compare_results


def test_disabled_plugin_imports_nothing():
    program = """
import sys
from importlib.metadata import entry_points
entry_points(group="vllm.general_plugins")["framefeed"].load()()
print({"torch", "transformers", "vllm"} & sys.modules.keys())
"""
    environment = {name: value for name, value in os.environ.items() if name != "VLLM_PLUGINS"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"set()\n"


@each_family
def test_disabled_plugin_uses_vllm_code(baseline, model, clip_path, image_directory):
    for file in clip_path, image_directory / "420.jpg":
        with pytest.raises(Exception, match="left to vLLM"):
            baseline.run(call_without_reference_code, model, render_chat, file)


@pytest.mark.parametrize("model", FAMILIES + RELATED_MODELS, indirect=True)
def test_mixed_request_matches_vllm(assert_matches_vllm, clip_path, image_directory, encode_video):
    photos = [
        image_directory / name for name in ("420.jpg", "oriented.jpg", "rgba.png", "grey.jpg")
    ]
    actual = assert_matches_vllm(
        render_chat,
        photos[0],
        clip_path,
        *photos[1:],
        encode_video("b.mp4", "322x182", "30000/1001", 110),
    )
    assert [item["pixel_values"][0] for item in actual["items"]["image"]] == ["torch.uint8"] * 4
    assert [item["pixel_values_videos"][0] for item in actual["items"]["video"]] == [
        "torch.uint8"
    ] * 2


@each_family
def test_containers_and_rotated_video_match_vllm(
    assert_matches_vllm, clip_path, encode_video, tmp_path
):
    rotation_options = ["-c", "copy", "-metadata:s:v", "rotate=90", tmp_path / "rotated.mp4"]
    subprocess.run(["ffmpeg", "-v", "error", "-i", clip_path, *rotation_options], check=True)
    others = [encode_video(name, "160x90", 25, 70) for name in ("a.webm", "a.mkv", "a.mov")]
    assert_matches_vllm(render_chat, tmp_path / "rotated.mp4", *others)


@each_family
@pytest.mark.parametrize(
    "sampling", [{"fps": 3}, {"fps": 30}, {"max_frames": 4}, {"min_frames": 12}, {"num_frames": 8}]
)
def test_frame_sampling_matches_vllm(assert_matches_vllm, clip_path, sampling):
    assert_matches_vllm(render_chat, clip_path, media_io_kwargs={"video": sampling})


@qwen3
def test_loader_accepts_options_of_encode_only_instance(plugin, model, clip_path):
    def render_with(**options):
        flags = {"media_io_kwargs": {"video": {"video_backend": "framefeed", **options}}}
        return plugin.run(call_without_reference_code, model, render_chat, clip_path, flags=flags)

    assert_same_prompt(render_with(backend="torchcodec", device="cuda"), render_with())
    with pytest.raises((ValueError, VLLMValidationError), match="does not take backend"):
        render_with(backend="opencv")


@qwen3
def test_sampling_in_processor_matches_vllm(assert_matches_vllm, clip_path):
    assert_matches_vllm(
        render_chat,
        clip_path,
        media_io_kwargs={"video": {"fps": 30}},
        mm_processor_kwargs={"fps": 5},
    )


@each_family
@pytest.mark.parametrize(
    "options",
    [
        {"max_pixels": 70_000},
        {"min_pixels": 200_000, "max_pixels": 300_000},
        {"size": {"shortest_edge": 4096, "longest_edge": 20_000}},
        {"videos_kwargs": {"max_pixels": 20_000}},
    ],
)
def test_size_options_match_vllm(assert_matches_vllm, encode_video, options):
    files = encode_video("a.mp4", "480x270", 10, 20), encode_video("a.png", "480x270", 1, 1)
    assert_matches_vllm(render_chat, *files, mm_processor_kwargs=options)


@each_family
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_host_normalization_matches_vllm(assert_matches_vllm, clip_path, image_directory, dtype):
    flags = {"mm_device_do_normalize": False, "dtype": dtype}
    actual = assert_matches_vllm(render_chat, clip_path, image_directory / "420.jpg", flags=flags)
    assert actual["items"]["video"][0]["pixel_values_videos"][0] == f"torch.{dtype}"


@each_family
def test_disabled_cache_matches_vllm(assert_matches_vllm, clip_path):
    assert_matches_vllm(render_chat, clip_path, flags={"mm_processor_cache_gb": 0})


@each_family
def test_profiling_request_matches_vllm(assert_matches_vllm):
    flags = {"max_model_len": 512, "mm_processor_kwargs": {"max_pixels": 100_000}}
    assert_matches_vllm(
        create_profiling_request,
        flags=flags,
        environment={"VLLM_MAX_MEDIA_PREPROCESSING_BYTES": "1"},
    )


@each_family
def test_decoded_media_match_vllm(assert_matches_vllm, plugin, baseline, model, clip_frames):
    metadata = {"fps": 10, "total_num_frames": 30, "frames_indices": [0, 7, 14, 21, 28]}
    assert_matches_vllm(render_completion, image=clip_frames[0], video=(clip_frames[::7], metadata))
    floats = {"video": (clip_frames[::7].astype(np.float32), metadata)}
    assert_same_prompt(
        plugin.run(render_completion, model, **floats),
        baseline.run(render_completion, model, **floats),
    )


@each_family
def test_cache_key_depends_on_content_and_frames(plugin, model, clip_path, encode_video, tmp_path):
    duplicate, other = (
        shutil.copy(clip_path, tmp_path / "twin.mp4"),
        encode_video("other.mp4", "96x64", 10, 30),
    )
    faster = {"media_io_kwargs": {"video": {"fps": 4}}}
    results = plugin.run(
        render_chats, model, ([clip_path], {}), ([duplicate, other], {}), ([clip_path], faster)
    )
    first, repeated, *others = [key for result in results for key in result["hashes"]["video"]]
    assert first == repeated
    assert len({first, *others}) == 3
    np.testing.assert_equal(
        results[1]["items"]["video"][1], plugin.run(render_chat, model, other)["items"]["video"][0]
    )


@each_family
def test_full_size_frames_are_not_accumulated(plugin, baseline, model, clip_path, encode_video):
    video = encode_video("large.mp4", "1920x1080", 2, 64, "-preset", "ultrafast")
    decoded_bytes = 64 * 1920 * 1080 * 3
    small = {"mm_processor_kwargs": {"size": {"shortest_edge": 4096, "longest_edge": 100_000}}}
    peaks = []
    for frontend in plugin, baseline:
        frontend.run(render_chat, model, clip_path, **small)
        peaks.append(frontend.run(measure_cost, model, video, **small)[1])
    assert peaks[0] < decoded_bytes / 2 < decoded_bytes < peaks[1]


@qwen3
def test_environment_variable_does_not_select_loader(plugin, model, clip_path):
    variable = {"VLLM_VIDEO_LOADER_BACKEND": "framefeed"}
    with pytest.raises(Exception, match="left to vLLM"):
        plugin.run(
            call_without_reference_code,
            model,
            render_chat,
            clip_path,
            flags={"media_io_kwargs": {}},
            environment=variable,
        )


@each_family
def test_default_loader_matches_vllm(plugin, baseline, model, clip_path):
    actual = plugin.run(render_chat, model, clip_path, flags={"media_io_kwargs": {}})
    assert_same_prompt(actual, baseline.run(render_chat, model, clip_path))


@pytest.mark.parametrize("model", [UNSUPPORTED_MODEL], indirect=True)
def test_unsupported_model_keeps_processor_and_rejects_loader(
    plugin, model, clip_path, image_directory
):
    with pytest.raises(Exception, match="left to vLLM"):
        plugin.run(call_without_reference_code, model, render_chat, image_directory / "420.jpg")
    with pytest.raises(ValueError, match="choose another video_backend"):
        plugin.run(render_chat, model, clip_path)


@each_family
def test_invalid_requests_are_rejected(plugin, model, clip_path, corrupt_clip, tmp_path):
    def assert_rejected(message, file=clip_path, **keywords):
        with pytest.raises((ValueError, VLLMValidationError), match=message):
            plugin.run(render_chat, model, file, **keywords)

    (tmp_path / "text.mp4").write_text("no video")
    (tmp_path / "corrupt.mp4").write_bytes(corrupt_clip)
    assert_rejected("cannot read the video", tmp_path / "text.mp4")
    assert_rejected("MediaError", tmp_path / "corrupt.mp4", media_io_kwargs={"video": {"fps": 9.5}})
    assert_rejected(
        "does not take frame_recovery", media_io_kwargs={"video": {"frame_recovery": True}}
    )
    assert_rejected("VLLM_MAX_IMAGE_PIXELS", environment={"VLLM_MAX_IMAGE_PIXELS": "6000"})
    assert_rejected("10000", environment={"VLLM_MAX_MEDIA_PREPROCESSING_BYTES": "10000"})
