"""The video loader. It reads headers only, and leaves the decoding to the fused step."""

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NoReturn

from vllm.multimodal.video import VIDEO_LOADER_REGISTRY, VideoLoader
from vllm.multimodal.video_decoders import (
    VideoSourceMetadata,
    VideoTargetMetadata,
    check_frame_pixel_limit,
)

from framefeed._native import Video
from framefeed.errors import Error

BACKEND_NAME = "framefeed"
_SAMPLING_OPTIONS = {"min_frames", "max_frames", "temporal_patch_size"}
# An encode-only vLLM whose processor is on CUDA adds these to every loader's options, to get the
# frames on that device. The fused step does that without them.
_ENCODE_ONLY_OPTIONS = {"backend": "torchcodec", "device": "cuda"}


def register_loader() -> None:
    VIDEO_LOADER_REGISTRY.register(BACKEND_NAME)(LazyVideoLoader)


@dataclass(frozen=True)
class EncodedVideo:
    """The loader's result in place of decoded frames. Frames are sampled later, per model."""

    data: bytes = field(repr=False)
    height: int
    width: int
    source: VideoSourceMetadata
    target: VideoTargetMetadata
    sampling_options: dict[str, int]

    def sample_frames(self, model_loader: Any) -> "SampledVideo":
        """Returns the frames that `model_loader`, vLLM's loader for the model, would decode."""
        indices = model_loader.compute_frames_index_to_sample(
            self.source, self.target, **self.sampling_options
        )
        # vLLM's reader returns each frame once, even if its index repeats.
        return SampledVideo(self, sorted(set(indices)))

    def _reject_pixel_access(self, *_: object, **__: object) -> NoReturn:
        raise ValueError(
            f"video_backend '{BACKEND_NAME}' returns no pixels, and supports only the Qwen models "
            "whose processor framefeed replaces; choose another video_backend"
        )

    __array__ = __getitem__ = __iter__ = __len__ = _reject_pixel_access


@dataclass(frozen=True)
class SampledVideo:
    """Undecoded frames of a video. It reports their count and shape for vLLM's budgets."""

    video: EncodedVideo
    indices: list[int] = field(repr=False)
    itemsize = 1

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> SimpleNamespace:
        shape = (self.video.height, self.video.width, 3)
        return SimpleNamespace(index=self.indices[index], shape=shape)

    def create_metadata(self) -> dict[str, Any]:
        return dict(
            LazyVideoLoader.create_hf_metadata(self.video.source, list(self.indices), BACKEND_NAME)
        )


class LazyVideoLoader(VideoLoader):  # type: ignore[misc]
    @classmethod
    def load_bytes(
        cls,
        data: bytes,
        num_frames: int = -1,
        fps: float = 2,
        max_duration: int = 300,
        **options: Any,
    ) -> tuple[EncodedVideo, dict[str, Any]]:
        is_encode_only = _ENCODE_ONLY_OPTIONS.items() <= options.items()
        accepted = _SAMPLING_OPTIONS | (_ENCODE_ONLY_OPTIONS.keys() if is_encode_only else set())
        # vLLM reports a ValueError as a client error, and any other as a server error.
        if unknown := sorted(options.keys() - accepted):
            raise ValueError(f"video_backend '{BACKEND_NAME}' does not take {', '.join(unknown)}")
        try:
            video = Video(data, corrections=False)
        except Error as error:
            raise ValueError(f"framefeed cannot read the video: {error}") from error
        check_frame_pixel_limit(video.width, video.height)
        source = VideoSourceMetadata(len(video), video.fps, len(video) / video.fps)
        target = VideoTargetMetadata(num_frames, fps, max_duration)
        sampling_options = {name: options[name] for name in _SAMPLING_OPTIONS & options.keys()}
        encoded = EncodedVideo(data, video.height, video.width, source, target, sampling_options)
        return encoded, cls.create_hf_metadata(source, [], BACKEND_NAME)
