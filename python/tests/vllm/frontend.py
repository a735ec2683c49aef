"""vLLM's front end, from a request to the engine's input. It needs no GPU.

A plug-in cannot be unloaded, so each `Frontend` runs in its own process.
"""

import asyncio
import ctypes
import functools
import json
import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

OFFLINE_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOGGING_LEVEL": "ERROR",
}
FRAMEFEED_LOADER_FLAGS = {"media_io_kwargs": {"video": {"video_backend": "framefeed"}}}


class Frontend(ProcessPoolExecutor):
    def __init__(self, is_plugin_enabled):
        spawn = multiprocessing.get_context("spawn")
        super().__init__(1, spawn, initializer=_set_environment, initargs=(is_plugin_enabled,))
        self.flags = FRAMEFEED_LOADER_FLAGS if is_plugin_enabled else {}

    def run(self, function, model, *arguments, flags=None, environment=None, **keywords):
        """Calls `function` in the subprocess, with the renderer of a server with `flags`."""
        server = json.dumps({"model": str(model), **self.flags, **(flags or {})})
        return self.submit(
            _call_with_renderer, function, server, environment or {}, arguments, keywords
        ).result()


def _set_environment(is_plugin_enabled):
    os.environ.pop("VLLM_PLUGINS", None)
    os.environ.update(
        OFFLINE_ENVIRONMENT, **({"VLLM_PLUGINS": "framefeed"} if is_plugin_enabled else {})
    )


def _call_with_renderer(function, server, environment, arguments, keywords):
    renderer = _create_renderer(server)
    renderer.clear_mm_cache()
    with mock.patch.dict(os.environ, environment):
        return function(renderer, *arguments, **keywords)


@functools.cache
def _create_renderer(server):
    from vllm.config import DeviceConfig, VllmConfig
    from vllm.engine.arg_utils import EngineArgs
    from vllm.renderers import renderer_from_config

    model = EngineArgs(allowed_local_media_path="/", **json.loads(server)).create_model_config()
    return renderer_from_config(VllmConfig(model_config=model, device_config=DeviceConfig("cpu")))


def render_chat(renderer, *files, **options):
    """Renders a chat request as the server does."""
    from vllm.renderers import ChatParams

    kinds = ["image_url" if file.suffix in (".jpg", ".png") else "video_url" for file in files]
    parts = [
        {"type": kind, kind: {"url": file.as_uri()}}
        for kind, file in zip(kinds, files, strict=True)
    ]
    messages = [{"role": "user", "content": [*parts, {"type": "text", "text": "What is this?"}]}]
    params = ChatParams(chat_template_kwargs={"tokenize": False})
    _, [prompt] = asyncio.run(renderer.render_chat_async([messages], params, prompt_extras=options))
    return _convert_prompt(prompt)


def render_chats(renderer, *requests):
    """Renders `requests`, pairs of files and options, with a shared cache."""
    return [render_chat(renderer, *files, **options) for files, options in requests]


def render_completion(renderer, **media):
    """Renders a prompt with decoded media as `LLM.generate` does."""
    text = "".join(f"<|vision_start|><|{kind}_pad|><|vision_end|>" for kind in media)
    [prompt] = renderer.render_cmpl([{"prompt": text, "multi_modal_data": media}])
    return _convert_prompt(prompt)


def create_profiling_request(renderer):
    """Returns the largest request, with which the engine profiles its memory at startup."""
    return _convert_prompt(renderer.mm_processor.get_dummy_mm_inputs({"image": 1, "video": 1}))


def call_without_reference_code(renderer, function, *arguments, **keywords):
    """Calls `function` while OpenCV's reader and transformers' preprocessing raise errors."""
    fail = mock.Mock(side_effect=RuntimeError("this was left to vLLM"))
    with (
        mock.patch("cv2.VideoCapture", fail),
        mock.patch("transformers.Qwen2VLImageProcessor._preprocess", fail),
        mock.patch("transformers.Qwen2VLVideoProcessor._preprocess", fail),
        mock.patch("transformers.Qwen3VLVideoProcessor._preprocess", fail),
    ):
        return function(renderer, *arguments, **keywords)


def measure_cost(renderer, *files, **options):
    """Returns the duration in seconds and the peak memory in bytes of a chat request."""

    def read_status_bytes(name):
        return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)  # Reuse of freed memory would hide the peak.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = read_status_bytes("VmRSS"), time.perf_counter()
    render_chat(renderer, *files, **options)
    return time.perf_counter() - start, read_status_bytes("VmHWM") - before


def assert_same_prompt(actual, expected):
    for name in "tokens", "placeholders", "items":
        np.testing.assert_equal(actual[name], expected[name], name)


def _convert_prompt(prompt):
    """Converts `prompt` to types that need neither torch nor vLLM."""
    import torch

    def convert_value(data):
        if not isinstance(data, torch.Tensor):
            return data
        bits = data.view(torch.int16) if data.dtype == torch.bfloat16 else data
        return str(data.dtype), bits.numpy()

    def convert_item(fields):
        return fields and {name: convert_value(field.data) for name, field in fields.items()}

    return {
        "tokens": prompt["prompt_token_ids"],
        "items": {
            kind: list(map(convert_item, items)) for kind, items in prompt["mm_kwargs"].items()
        },
        "placeholders": {
            kind: [
                (placeholder.offset, placeholder.length, convert_value(placeholder.is_embed))
                for placeholder in placeholders
            ]
            for kind, placeholders in prompt["mm_placeholders"].items()
        },
        "hashes": prompt["mm_hashes"],
    }
