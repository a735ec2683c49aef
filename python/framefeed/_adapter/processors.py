"""transformers' image and video processors, with framefeed decoding and computing the patches.

The classes have the names of their base classes, so their saved configs load without framefeed.
"""

import base64
import copy
import functools
import json
import os
from collections.abc import Callable
from typing import Any

import PIL.Image
import torch
import transformers as hf
from transformers.image_utils import infer_channel_dimension_format, make_flat_list_of_images
from transformers.video_utils import VideoMetadata, make_batched_metadata, make_batched_videos

from framefeed._adapter import open_video
from framefeed._native import Plan, Processor
from framefeed._pillow import StoredPixels
from framefeed.errors import ArgumentError, DeviceError

# The settings that determine the patches, besides `size`.
_CONFIG_NAMES = (
    *("do_resize", "resample", "cap_pixels_per_frame", "max_video_tokens"),
    *("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std"),
    *("patch_size", "temporal_patch_size", "merge_size"),
)
_SAMPLING_NAMES = ("fps", "num_frames", "min_frames", "max_frames", "temporal_patch_size")
_SETTING_NAMES = (*_CONFIG_NAMES, *_SAMPLING_NAMES, "min_pixels", "max_pixels")

Fetch = Callable[[str], bytes]


@functools.lru_cache(maxsize=8)
def _create_processor(description: str) -> Processor:
    model, keywords = json.loads(description)
    return Processor(model, **keywords)


def _parse_device(device: Any) -> Any:
    """Returns `device` as a `torch.device` that this process can use. Creates no CUDA context."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        parsed = torch.device("cpu" if device is None else device)
    except (RuntimeError, TypeError) as error:
        raise ArgumentError(f"invalid device {device!r}: {error}") from error
    if parsed.type not in ("cpu", "cuda"):
        raise ArgumentError(f"device must be the CPU or a CUDA device, got {device!r}")
    if parsed.type == "cuda" and not torch.cuda.is_available():
        raise DeviceError(f"device is {device!r}, but torch.cuda.is_available() is False")
    return parsed


def _resolve_device(device: Any) -> str:
    """Returns "cpu" or "cuda:N". As in torch, "cuda" is the calling thread's current device."""
    parsed = _parse_device(device)
    if parsed.type == "cpu":
        return "cpu"
    return f"cuda:{torch.cuda.current_device() if parsed.index is None else parsed.index}"


def _execute_plan(processor: Processor, plan: Plan) -> dict[str, Any]:
    """Executes `plan`. On CUDA it writes to tensors from torch's allocator, on the current stream.

    CUDA IPC (`torch.multiprocessing`) and `Tensor.record_stream` require such tensors.
    """
    if processor.device == "cpu":
        return dict(plan.execute(return_tensors="pt"))
    dtype, stream = getattr(torch, processor.dtype), torch.cuda.current_stream(processor.device)
    outputs = {
        name: torch.empty(shape, dtype=dtype, device=processor.device)
        for name, shape in plan.shapes.items()
    }
    # The result holds DLPack views of `outputs`, whose storage torch's allocator does not own.
    return {**plan.execute(out=outputs, stream=stream, return_tensors="pt"), **outputs}


class _MediaProcessorMixin:
    """The common part of the image and video processors."""

    valid_kwargs: Any
    process_image: Callable[..., Any]
    model_type = "qwen2_vl"
    reference = "transformers"
    # The native `Processor`'s keywords and the fetch function. Stored pickles have this attribute.
    framefeed: tuple[dict[str, Any], Fetch | None] = ({"dtype": "float32"}, None)

    def merge_settings(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """Returns the attributes, overridden by the `keywords` of a call."""
        valid_names = self.valid_kwargs.__annotations__
        if unknown := keywords.keys() - valid_names.keys():
            raise ArgumentError(f"unknown keyword {unknown.pop()!r}")
        settings: dict[str, Any] = dict.fromkeys(_SETTING_NAMES)
        settings |= {name: getattr(self, name, None) for name in valid_names}
        keywords = {name: value for name, value in keywords.items() if value is not None}
        if keywords.keys() & {"fps", "num_frames"}:
            settings |= {"fps": None, "num_frames": None}
        settings |= keywords
        size = dict(settings["size"])
        for bound, edge in ("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge"):
            settings[bound] = settings[bound] or size.get(edge)
            if not settings[bound]:
                raise ArgumentError(f"size has no {edge}, and there is no {bound}")
        return settings

    def validate_settings(self) -> None:
        """Rejects unsupported attributes. Uses no GPU, since the caller may select one later."""
        settings = self.merge_settings({})
        _parse_device(settings["device"])
        self.get_native_processor(settings | {"device": "cpu"})

    def get_native_processor(self, settings: dict[str, Any]) -> Processor:
        config = {name: settings[name] for name in (*_CONFIG_NAMES, "min_pixels")}
        model = {
            "model_type": self.model_type,
            "image_processor": config,
            "video_processor": config,
        }
        device = _resolve_device(settings["device"])
        keywords = {**self.framefeed[0], "device": device, "reference": self.reference}
        return _create_processor(json.dumps([model, keywords], default=_convert_to_json))

    def convert_image(self, image: Any, settings: dict[str, Any]) -> Any:
        """Returns a source with the RGB pixels that transformers would resize, channels last."""
        if isinstance(image, PIL.Image.Image):
            if image.mode == "RGB" and "transparency" not in image.info:
                return StoredPixels(image)
        elif image.ndim == 3 and (pixels := _move_channels_last(image, settings)).shape[-1] == 3:
            return _cast_to_uint8(pixels)
        layout = settings["input_data_format"]
        converted = self.process_image(image, settings["do_convert_rgb"], layout)
        if len(converted) != 3:
            reason = f"do_convert_rgb is {settings['do_convert_rgb']}"
            raise ArgumentError(f"an image has {len(converted)} channels, not 3, and {reason}")
        return _cast_to_uint8(
            _move_channels_last(converted, {"input_data_format": "channels_first"})
        )

    def preprocess_floats(self, media: Any, processor: Processor, keywords: dict[str, Any]) -> Any:
        """Returns the result of transformers' own code, with the patches in the native `dtype`."""
        features = super().preprocess(media, **keywords)  # type: ignore[misc]
        for name in features.keys() & {"pixel_values", "pixel_values_videos"}:
            features[name] = torch.as_tensor(features[name]).to(getattr(torch, processor.dtype))
        return features.convert_to_tensors(keywords.get("return_tensors"), ["video_metadata"])

    def resolve_source(self, source: Any) -> Any:
        """Returns the bytes of a URL or of base64, and any other `source` unchanged."""
        if not isinstance(source, str) or os.path.isfile(source):  # noqa: PTH113
            return source
        if source.startswith(("http://", "https://")):
            if not (fetch := self.framefeed[1]):
                raise ArgumentError("cannot read a URL: from_pretrained was called without fetch=")
            return fetch(source)
        if source.startswith("data:"):
            return base64.b64decode(source.partition(",")[2] + "==")
        try:
            digits = "".join(source.split()).rstrip("=")
            return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
        except ValueError:
            return source

    def to_dict(self) -> dict[str, Any]:
        config: dict[str, Any] = super().to_dict()  # type: ignore[misc]
        config.pop("framefeed", None)
        return config


def _convert_to_json(value: Any) -> Any:
    """Converts a type, a device or an array to a JSON value."""
    if isinstance(value, type):
        return value.__name__
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _cast_to_uint8(pixels: Any) -> Any:
    """Casts float `pixels` to uint8 if no value changes. qwen-vl-utils returns such floats."""
    if not _is_float(pixels):
        return pixels
    floats = torch.as_tensor(pixels)
    cast = floats.to(torch.uint8)
    return cast if torch.equal(cast, floats) else pixels


def _is_encoded(image: Any) -> bool:
    return isinstance(image, str | bytes | os.PathLike)


def _is_float(pixels: Any) -> bool:
    return "float" in str(getattr(pixels, "dtype", ""))


def _resizes_floats(media: list[Any], planned: list[dict[str, Any]]) -> bool:
    """Returns whether a float array is resized, which transformers does without rounding."""
    is_resized = [item["size"] != item["source_size"] for item in planned]
    if not any(
        resized and _is_float(item) for resized, item in zip(is_resized, media, strict=True)
    ):
        return False
    if any(isinstance(item, _LazyImage | str | list) for item in media):
        raise ArgumentError("float pixels that need resizing cannot share a call with files")
    return True


def _move_channels_last(pixels: Any, settings: dict[str, Any]) -> Any:
    """Returns a view of an image or a video. transformers decides an ambiguous shape."""
    layout = settings["input_data_format"] or infer_channel_dimension_format(pixels, (1, 3, 4))
    return pixels.swapaxes(-3, -2).swapaxes(-2, -1) if layout == "channels_first" else pixels


class _LazyImage(PIL.Image.Image):
    """An encoded image that passes transformers' checks, and is decoded only in the fused step."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.source = source


class _ImageProcessorMixin(_MediaProcessorMixin):
    def fetch_images(self, images: Any) -> Any:
        if isinstance(images, list | tuple):
            return [self.fetch_images(image) for image in images]
        return _LazyImage(self.resolve_source(images)) if _is_encoded(images) else images

    def preprocess(self, images: Any, **keywords: Any) -> Any:
        settings = self.merge_settings(keywords)
        images = make_flat_list_of_images(self.fetch_images(images))
        sources = [
            image.source if isinstance(image, _LazyImage) else self.convert_image(image, settings)
            for image in images
        ]
        processor = self.get_native_processor(settings)
        plan = processor.plan(
            images=sources, max_pixels=settings["max_pixels"], channels_first=False
        )
        if _resizes_floats(images, plan.images):
            return self.preprocess_floats(images, processor, keywords)
        if sources:
            patches = _execute_plan(processor, plan)
        else:
            patches = dict(processor.images([], return_tensors="pt"))
        return hf.BatchFeature(patches, tensor_type=settings.get("return_tensors"))


class VariableRateMetadata(VideoMetadata):  # type: ignore[misc]
    """The metadata of a video whose timestamps differ from frame index / fps."""

    timestamps: list[float] = []  # noqa: RUF012


class _VideoProcessorMixin(_MediaProcessorMixin):
    sample_frames: Callable[..., Any]

    def preprocess(self, videos: Any, **keywords: Any) -> Any:
        settings, videos = self.merge_settings(keywords), make_batched_videos(videos)
        provided = make_batched_metadata(videos, settings.get("video_metadata"))
        pairs = zip(videos, provided, strict=True)
        selections = [self.select_frames(*pair, settings) for pair in pairs]
        sources, metadata = zip(*selections, strict=True)
        processor = self.get_native_processor(settings)
        options = {"video_max_pixels": settings["max_pixels"], "channels_first": False}
        plan = processor.plan(videos=list(sources), **options)
        if _resizes_floats(videos, plan.videos):
            return self.preprocess_floats(videos, processor, keywords)
        result = _execute_plan(processor, plan)
        patches = {name: result[name] for name in ("pixel_values_videos", "video_grid_thw")}
        features = hf.BatchFeature(patches, tensor_type=settings.get("return_tensors"))
        if settings["return_metadata"]:
            features["video_metadata"] = tuple(map(_apply_true_times, metadata, plan.videos))
        return features

    def select_frames(self, video: Any, metadata: Any, settings: dict[str, Any]) -> tuple[Any, Any]:
        """Returns the source with the frame indices that transformers samples, and its metadata."""
        if isinstance(video, list):
            video = [
                self.resolve_source(frame)
                if _is_encoded(frame)
                else self.convert_image(frame, settings)
                for frame in video
            ]
        elif isinstance(video, str):
            video = open_video(self.resolve_source(video), self.framefeed[0])
            frame_count, rate, size = len(video), video.fps, (video.width, video.height)
            indices = list(range(frame_count))
            metadata = VideoMetadata(
                frame_count, rate, *size, frame_count / rate, "framefeed", indices
            )
        elif hasattr(video, "swapaxes"):
            video = _cast_to_uint8(_move_channels_last(video, settings))
        if not settings["do_sample_frames"]:
            return {"source": video, "do_sample_frames": False}, metadata
        # Qwen2's sampling can round an index up to the frame count.
        sampled_indices = self.sample_frames(
            metadata, **{name: settings[name] for name in _SAMPLING_NAMES}
        )
        metadata.frames_indices = sampled_indices.clip(max=metadata.total_num_frames - 1)
        return {"source": video, "frame_indices": metadata.frames_indices}, metadata


def _apply_true_times(metadata: Any, planned: Any) -> Any:
    if "true_times" in planned["corrections"]:
        metadata = VariableRateMetadata(**metadata)
        metadata.timestamps = planned["timestamps"]
    return metadata


class Qwen2VLImageProcessor(_ImageProcessorMixin, hf.Qwen2VLImageProcessor):  # type: ignore[misc]
    pass


class Qwen2VLImageProcessorPil(_ImageProcessorMixin, hf.Qwen2VLImageProcessorPil):  # type: ignore[misc]
    reference = "transformers-pil"


class Qwen2VLVideoProcessor(_VideoProcessorMixin, hf.Qwen2VLVideoProcessor):  # type: ignore[misc]
    pass


class Qwen3VLVideoProcessor(_VideoProcessorMixin, hf.Qwen3VLVideoProcessor):  # type: ignore[misc]
    model_type = "qwen3_vl"


_SUBCLASSES: dict[type, type] = {
    subclass.__bases__[-1]: subclass
    for subclass in (
        Qwen2VLImageProcessor,
        Qwen2VLImageProcessorPil,
        Qwen2VLVideoProcessor,
        Qwen3VLVideoProcessor,
    )
}


def wrap_media_processor(
    original: Any, keywords: dict[str, Any], fetch: Fetch | None = None, mixin: type | None = None
) -> Any:
    """Returns a copy of an image or video processor that uses a `Processor` with `keywords`."""
    if (subclass := _SUBCLASSES.get(type(original))) is None:
        name = type(original).__name__
        raise ArgumentError(f"framefeed replaces only Qwen's media processors, got {name}")
    processor = copy.copy(original)
    processor.__class__ = create_subclass(mixin, subclass) if mixin else subclass
    processor.framefeed = keywords, fetch
    return processor


@functools.cache
def create_subclass(mixin: type, base: Any) -> type:
    """Returns a subclass of `mixin` and `base` that has the name of `base`."""
    return type(base.__name__, (mixin, base), {"__module__": mixin.__module__})
