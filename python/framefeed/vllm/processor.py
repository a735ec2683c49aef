"""transformers' processor with framefeed's media processors, adapted to vLLM's inputs."""

import copy
from typing import Any

from vllm import envs
from vllm.multimodal.processing.context import is_profiling_media

from framefeed._adapter.processors import create_subclass, wrap_media_processor
from framefeed.vllm.loader import SampledVideo


def wrap_processor(original: Any, dtype: Any) -> Any:
    """Returns a copy of `original` that uses framefeed. vLLM caches and shares `original`."""
    processor = copy.copy(original)
    processor.__class__ = create_subclass(_ProcessorMixin, original.__class__)
    for attribute, limits in ("image_processor", {}), ("video_processor", _get_video_limits()):
        keywords = {"dtype": dtype, "corrections": False, "limits": limits}
        wrapped = wrap_media_processor(
            getattr(original, attribute), keywords, mixin=_MediaProcessorMixin
        )
        wrapped.original = getattr(original, attribute)
        setattr(processor, attribute, wrapped)
    return processor


def _get_video_limits() -> dict[str, int]:
    """Returns vLLM's limits, which it applies to Qwen2's video only through decoded frames."""
    limits = {
        "pixels": envs.VLLM_MAX_IMAGE_PIXELS,
        "output_bytes": envs.VLLM_MAX_MEDIA_PREPROCESSING_BYTES,
    }
    return (
        {} if is_profiling_media() else {name: value for name, value in limits.items() if value > 0}
    )


class _VideoHandle(str):
    """Passes a `SampledVideo` through transformers' checks, which accept pixels and strings."""

    sample: SampledVideo


def _replace_with_handles(videos: Any) -> Any:
    if isinstance(videos, SampledVideo):
        handle = _VideoHandle("encoded video")
        handle.sample = videos
        return handle
    return list(map(_replace_with_handles, videos)) if isinstance(videos, list) else videos


def _is_uint8(media: Any) -> bool:
    if isinstance(media, list | tuple):
        return all(map(_is_uint8, media))
    return str(getattr(media, "dtype", "uint8")) in ("uint8", "torch.uint8")


class _ProcessorMixin:
    def __call__(self, *, videos: Any = None, **keywords: Any) -> Any:
        return super().__call__(videos=_replace_with_handles(videos), **keywords)  # type: ignore[misc]


class _MediaProcessorMixin:
    original: Any

    def preprocess(self, media: Any, **keywords: Any) -> Any:
        # qwen-vl-utils passes frames as floats, which only transformers can resize.
        processor = super() if _is_uint8(media) else self.original
        return processor.preprocess(media, **keywords)  # type: ignore[union-attr]

    def select_frames(self, video: Any, metadata: Any, settings: dict[str, Any]) -> tuple[Any, Any]:
        sample = video.sample if isinstance(video, _VideoHandle) else None
        source, metadata = super().select_frames(sample or video, metadata, settings)  # type: ignore[misc]
        if sample:
            # transformers may sample again, from among the frames that it is given.
            positions = source.get("frame_indices", range(len(sample)))
            indices = [sample.indices[position] for position in positions]
            source = {"source": sample.video.data, "frame_indices": indices}
        return source, metadata
