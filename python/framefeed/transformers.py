"""transformers' processor, with framefeed decoding its files and computing its patches.

>>> processor = framefeed.transformers.from_pretrained("Qwen/Qwen3-VL-8B-Instruct")

The classes have the names of their base classes, so their saved configs load without framefeed.
"""

import copy
import inspect
import os
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from transformers.video_utils import VideoMetadata

from framefeed import _chat
from framefeed._adapter.processors import (
    Qwen2VLImageProcessor,
    Qwen2VLImageProcessorPil,
    Qwen2VLVideoProcessor,
    Qwen3VLVideoProcessor,
    VariableRateMetadata,
    create_subclass,
    wrap_media_processor,
)
from framefeed.errors import ArgumentError

__all__ = [
    "Qwen2VLImageProcessor",
    "Qwen2VLImageProcessorPil",
    "Qwen2VLVideoProcessor",
    "Qwen3VLVideoProcessor",
    "from_pretrained",
]

_NATIVE_KEYWORDS = (
    *("dtype", "corrections", "limits", "pillow_version"),
    *("nvdec", "threads", "device_memory", "pinned_memory", "decoder_memory"),
)


def from_pretrained(
    name: str | os.PathLike[str], *, fetch: Callable[[str], bytes] | None = None, **keywords: Any
) -> Any:
    """Returns the result of `AutoProcessor.from_pretrained`, with framefeed's media processors.

    It also takes `dtype`, `corrections`, `limits`, `pillow_version`, `nvdec` and the budgets, as
    `Processor` does. A URL is read only through `fetch`, a function from the URL to its bytes.
    """
    native_keywords = {"dtype": "float32"}
    native_keywords |= {key: keywords.pop(key) for key in _NATIVE_KEYWORDS if key in keywords}
    sanitizes = keywords.pop("sanitize_control_tokens", True)
    if isinstance(keywords.get("device"), torch.device):
        keywords["device"] = str(keywords["device"])  # transformers serializes it as JSON.
    processor = hf.AutoProcessor.from_pretrained(name, **keywords)
    attributes = [
        attribute
        for attribute in ("image_processor", "video_processor")
        if getattr(processor, attribute, None) is not None
    ]
    if not attributes:
        class_name = type(processor).__name__
        raise ArgumentError(f"{name}: framefeed replaces only Qwen's processors, got {class_name}")
    for attribute in attributes:
        wrapped = wrap_media_processor(getattr(processor, attribute), native_keywords, fetch)
        wrapped.validate_settings()
        setattr(processor, attribute, wrapped)
    processor.__class__ = create_subclass(_ProcessorMixin, processor.__class__)
    processor.sanitizes = sanitizes
    return processor


class _ProcessorMixin:
    """Adds the sanitizer and true timestamps to any of transformers' processors."""

    tokenizer: Any
    video_processor: Any
    sanitizes = True
    # Set only on the copy that serves one call of `apply_chat_template`.
    _rendered: _chat.RenderedBatch | None = None

    def apply_chat_template(self, *arguments: Any, **keywords: Any) -> Any:
        apply_template = super().apply_chat_template  # type: ignore[misc]
        bound = inspect.signature(apply_template).bind(*arguments, **keywords)
        bound.apply_defaults()
        call = bound.arguments
        media_processor = getattr(self, "image_processor", None) or self.video_processor
        _chat.check_size(call, media_processor.framefeed[0].get("limits"))
        if call["tokenize"]:
            _chat.validate_parts(self, call)
        sanitizes = call["sanitize_control_tokens"]
        if sanitizes is None:
            sanitizes = self.sanitizes or getattr(self.tokenizer, "sanitize_control_tokens", False)
        call["sanitize_control_tokens"] = False
        rendered = _chat.render_batch(self, call) if sanitizes else None
        if rendered is None:
            return apply_template(*bound.args, **bound.kwargs)
        if not call["tokenize"]:
            return rendered.prompts if rendered.is_batch else rendered.prompts[0]
        # transformers loads the media and calls the copy, which substitutes the sanitized prompts.
        processor = copy.copy(self)
        processor._rendered = rendered
        call |= rendered.overrides
        return super(_ProcessorMixin, processor).apply_chat_template(*bound.args, **bound.kwargs)  # type: ignore[misc]

    def __call__(
        self,
        images: Any = None,
        text: Any = None,
        videos: Any = None,
        audio: Any = None,
        **keywords: Any,
    ) -> Any:
        prompts = self._rendered.prompts if self._rendered else text
        processor, text = _chat.prepare_text(self, prompts)
        return super(_ProcessorMixin, processor).__call__(images, text, videos, audio, **keywords)  # type: ignore[misc]

    def _adjust_assistant_masks_indices(self, features: Any, generation_indices: Any) -> Any:
        spans = self._rendered.assistant_spans if self._rendered else generation_indices
        return super()._adjust_assistant_masks_indices(features, spans)  # type: ignore[misc]

    def replace_video_token(self, video_inputs: Any, video_idx: int, **keywords: Any) -> Any:
        metadata = video_inputs.get("video_metadata")
        if metadata and isinstance(variable_rate := metadata[video_idx], VariableRateMetadata):
            # At fps=1, a frame index equals its timestamp.
            constant_rate = VideoMetadata(0, fps=1, frames_indices=list(variable_rate.timestamps))
            video_inputs = {**video_inputs, "video_metadata": {video_idx: constant_rate}}
        return super().replace_video_token(video_inputs, video_idx, **keywords)  # type: ignore[misc]

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self).__bases__[1],), self.__dict__


def _blank(base: type) -> Any:
    """Returns an uninitialized processor. Stored pickles refer to this function by its name."""
    return object.__new__(create_subclass(_ProcessorMixin, base))
