"""The drop-in's use of torch's devices, allocator and streams."""

import json
from types import SimpleNamespace

import pytest
import torch

import framefeed
import framefeed.transformers

TEXT = "<|image_pad|><|vision_start|><|video_pad|><|vision_end|>"
PATCH_NAMES = ["pixel_values", "pixel_values_videos"]


@pytest.fixture
def request_keywords(clip_path, clip_frames):
    return {
        "text": TEXT,
        "images": [clip_frames[0]],
        "videos": [str(clip_path)],
        "return_tensors": "pt",
    }


@pytest.fixture
def mock_cuda(monkeypatch):
    """Runs CUDA requests on the CPU, and records their devices, allocations and streams."""
    state = SimpleNamespace(current_device=0, devices=[], allocations=[], streams=[])
    allocate = torch.empty

    def allocate_on_host(shape, *, dtype, device):
        state.allocations.append((device, allocate(shape, dtype=dtype)))
        return state.allocations[-1][1]

    def create_processor(description):
        model, keywords = json.loads(description)
        state.devices.append(keywords["device"])
        processor = framefeed.Processor(model, **keywords | {"device": "cpu"})

        def create_plan(**request):
            plan = processor.plan(**request)

            def execute_plan(stream, **options):
                state.streams.append(stream)
                return plan.execute(**options)

            return SimpleNamespace(
                shapes=plan.shapes, images=plan.images, videos=plan.videos, execute=execute_plan
            )

        if keywords["device"] == "cpu":
            return processor
        return SimpleNamespace(device=keywords["device"], dtype=processor.dtype, plan=create_plan)

    torch_mock = SimpleNamespace(**vars(torch) | {"empty": allocate_on_host})
    torch_mock.cuda = SimpleNamespace(
        is_available=lambda: True,
        current_device=lambda: state.current_device,
        current_stream=lambda device: f"stream of {device}",
    )
    monkeypatch.setattr("framefeed._adapter.processors.torch", torch_mock)
    monkeypatch.setattr("framefeed._adapter.processors._create_processor", create_processor)
    return state


@pytest.mark.parametrize("device", ["cuda", torch.device("cuda")], ids=repr)
def test_cuda_is_current_device_at_each_call(
    get_small_checkpoint, request_keywords, mock_cuda, device
):
    processor = framefeed.transformers.from_pretrained(
        get_small_checkpoint("qwen3-vl"), device=device
    )
    assert set(mock_cuda.devices) == {"cpu"}
    for current_device, overrides, expected in [
        (2, {}, "cuda:2"),
        (1, {}, "cuda:1"),
        (0, {"device": device}, "cuda:0"),
        (1, {"device": "cuda:3"}, "cuda:3"),
        (1, {"device": "cpu"}, "cpu"),
    ]:
        mock_cuda.current_device, mock_cuda.devices = current_device, []
        processor(**request_keywords, **overrides)
        assert mock_cuda.devices == [expected] * 2


def test_cuda_patches_use_torch_allocator_and_stream(
    get_small_checkpoint, request_keywords, mock_cuda
):
    processor = framefeed.transformers.from_pretrained(
        get_small_checkpoint("qwen3-vl"), dtype="bfloat16"
    )
    expected = processor(**request_keywords)
    actual = processor(**request_keywords, device="cuda:1")
    assert mock_cuda.streams == ["stream of cuda:1"] * 2
    for name, (device, tensor) in zip(PATCH_NAMES, mock_cuda.allocations, strict=True):
        assert device == "cuda:1"
        assert actual[name] is tensor
    torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=0)


def test_unusable_device_is_rejected_at_load(get_small_checkpoint, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(framefeed.DeviceError, match="is_available"):
        framefeed.transformers.from_pretrained(get_small_checkpoint("qwen3-vl"), device="cuda")
    with pytest.raises(framefeed.ArgumentError, match="meta"):
        framefeed.transformers.from_pretrained(get_small_checkpoint("qwen3-vl"), device="meta")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no CUDA device")
def test_cuda_patches_match_cpu_on_side_stream(get_small_checkpoint, request_keywords):
    processor = framefeed.transformers.from_pretrained(get_small_checkpoint("qwen3-vl"))
    expected, allocated_bytes = processor(**request_keywords), torch.cuda.memory_allocated()
    with torch.cuda.stream(torch.cuda.Stream()):
        actual = processor(**request_keywords, device="cuda")
        for name in PATCH_NAMES:
            assert torch.equal(actual[name].cpu(), expected[name])
    patch_bytes = sum(actual[name].nbytes for name in PATCH_NAMES)
    assert torch.cuda.memory_allocated() - allocated_bytes >= patch_bytes
