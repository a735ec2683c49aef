"""Gives Qwen's models a multimodal processor that uses framefeed.

vLLM's own code still merges the options, budgets, caches and writes the prompt.
"""

from typing import Any

from vllm.logger import init_logger
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.media import MediaWithBytes
from vllm.multimodal.parse import VideoProcessorItems
from vllm.multimodal.video import VIDEO_LOADER_REGISTRY

from framefeed.vllm.loader import EncodedVideo, SampledVideo

# For each model, the name of vLLM's own loader, whose frame sampling is used.
_LOADER_NAMES = {
    "Qwen2VLForConditionalGeneration": "qwen2_vl",
    "Qwen2_5_VLForConditionalGeneration": "qwen2_vl",
    "Qwen3VLForConditionalGeneration": "qwen3_vl",
    "Qwen3VLMoeForConditionalGeneration": "qwen3_vl",
    "Qwen3_5ForConditionalGeneration": "qwen3_vl",
    "Qwen3_5MoeForConditionalGeneration": "qwen3_vl",
}

# vLLM shows only loggers whose names start with "vllm".
_logger = init_logger("vllm.framefeed")


def register_processors() -> None:
    """Replaces a model's processor when vLLM first looks the model up.

    Importing the models here would take seconds in every process, before it selects its device.
    """
    get_model_class = MULTIMODAL_REGISTRY._get_model_cls

    def get_patched_model_class(config: Any) -> Any:
        model = get_model_class(config)
        factory = model._processor_factory
        if model.__name__ in _LOADER_NAMES and not issubclass(factory.info, _ProcessingInfoMixin):
            model_loader = VIDEO_LOADER_REGISTRY.load(_LOADER_NAMES[model.__name__])
            info = type(
                factory.info.__name__,
                (_ProcessingInfoMixin, factory.info),
                {"model_loader": model_loader},
            )
            MULTIMODAL_REGISTRY.register_processor(
                factory.processor, info=info, dummy_inputs=factory.dummy_inputs
            )(model)
            _logger.info("framefeed makes the patches for %s", model.__name__)
        return model

    MULTIMODAL_REGISTRY._get_model_cls = get_patched_model_class


class _ProcessingInfoMixin:
    """A mixin for a model's `ProcessingInfo`."""

    ctx: Any
    model_loader: Any

    def get_hf_processor(self, **keywords: Any) -> Any:
        from framefeed.vllm.processor import wrap_processor

        processor = super().get_hf_processor(**keywords)  # type: ignore[misc]
        normalizes_on_device = self.ctx.get_mm_config().mm_device_do_normalize
        return wrap_processor(
            processor, "uint8" if normalizes_on_device else self.ctx.model_config.dtype
        )

    def get_data_parser(self) -> Any:
        parser = super().get_data_parser()  # type: ignore[misc]
        base = type(parser)
        parser.__class__ = type(
            base.__name__, (_DataParserMixin, base), {"model_loader": self.model_loader}
        )
        return parser


class _DataParserMixin:
    """A mixin for a model's `MultiModalDataParser` that samples the frames."""

    model_loader: Any

    def _parse_video_data(self, data: Any) -> Any:
        items = super()._parse_video_data(data)  # type: ignore[misc]
        return (
            _VideoItems(items.data, items.metadata) if type(items) is VideoProcessorItems else items
        )

    def _get_video_with_metadata(self, video: Any) -> Any:
        frames = _unwrap_frames(video)
        if isinstance(frames, EncodedVideo):
            frames = frames.sample_frames(self.model_loader)
        # An item that misses the cache is parsed a second time.
        if isinstance(frames, SampledVideo):
            return frames, frames.create_metadata()
        return super()._get_video_with_metadata(video)  # type: ignore[misc]


class _VideoItems(VideoProcessorItems):  # type: ignore[misc]
    def get_item_for_hash(self, index: int) -> Any:
        if isinstance(frames := _unwrap_frames(self.data[index]), SampledVideo):
            return {"framefeed": frames.video.data, "indices": frames.indices}
        return super().get_item_for_hash(index)


def _unwrap_frames(video: Any) -> Any:
    """Returns the frames of `video`, without its encoded bytes and its metadata."""
    video = video.media if isinstance(video, MediaWithBytes) else video
    return video[0] if isinstance(video, tuple) else video
