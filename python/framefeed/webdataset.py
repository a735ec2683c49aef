"""Video decoders for WebDataset, with the names, keywords and results of Cosmos Predict 2's.

>>> decoder = construct_video_decoder("video_decoder_basic", sequence_length=25)
>>> dataset = webdataset.WebDataset(shards).decode(decoder)
"""

import functools
import random
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from framefeed._adapter import open_video, sample_window
from framefeed._native import Clipper, Sampler, Video, Window
from framefeed.errors import ArgumentError, Error

if TYPE_CHECKING:
    from framefeed._native import _Limits

__all__ = [
    "VIDEO_DECODER_OPTIONS",
    "VideoDecoder",
    "construct_video_decoder",
    "construct_video_decoder_metadata",
]

_VIDEO_EXTENSIONS = ("avi", "mov", "mp4", "webm")
_METADATA, _BYTES = "video_decoder_metadata", "video_naive_bytes"
_CONTROLLED, _LOWER = "video_decoder_w_controlled_fps", "video_decoder_w_lower_fps"
_BASIC, _STILL = "video_decoder_basic", "video_decoder_still_padding"
_FULL_CLIP = "video_decoder_for_kd_dataset"

_SPAN_KEYS = ("num_frames", "frame_start", "frame_end")
_POSITION_KEYS = ("fps", *_SPAN_KEYS, "chunk_index", "orig_num_frames")


class _DecoderSpec(NamedTuple):
    keys: tuple[str, ...] = ()
    """The keys of its result besides "video"."""
    is_random: bool = False
    """Whether its window is random."""
    default_length: int = 34
    """The default of `sequence_length` in `VIDEO_DECODER_OPTIONS`."""


_DECODER_SPECS = {
    _CONTROLLED: _DecoderSpec((*_POSITION_KEYS, "stride"), is_random=True),
    _LOWER: _DecoderSpec((*_POSITION_KEYS, "orig_fps"), is_random=True),
    _BASIC: _DecoderSpec(("fps",), is_random=True, default_length=25),
    _STILL: _DecoderSpec(_SPAN_KEYS, is_random=True, default_length=25),
    _FULL_CLIP: _DecoderSpec((*_POSITION_KEYS, "stride")),
    _METADATA: _DecoderSpec(),
    _BYTES: _DecoderSpec(),
}


@dataclass(frozen=True)
class VideoDecoder:
    """Decodes the bytes of a WebDataset key to a dict whose "video" is (C, T, H, W) of uint8.

    It is picklable and stateless. Its seeds come from the module `random`,
    which a `DataLoader` reseeds for each worker and each epoch. A decoder ignores the keywords
    that Cosmos's decoder of that name ignores. `corrections` and `limits` are as in `Video`, and
    `return_tensors="np"` needs no torch.
    """

    video_decoder_name: str = _CONTROLLED
    sequence_length: int = 34
    chunk_size: int = 0
    use_fps_control: bool = False
    min_fps_thres: int = 4
    max_fps_thres: int = 24
    sampling_reweighting: bool = False
    sampling_reweighting_factor: float = 1
    num_threads: int = 4
    limit_fps_range: bool = False
    save_raw: bool = False
    _: KW_ONLY
    return_frame_indices: bool = False
    corrections: bool = True
    limits: "_Limits | None" = field(default=None, hash=False)
    return_tensors: Literal["pt", "np"] = "pt"
    sampler: Sampler = field(init=False, repr=False, compare=False)
    """The sampler that these keywords configure."""
    _clipper: Clipper = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if (name := self.video_decoder_name) not in _DECODER_SPECS:
            raise ArgumentError(
                f"unknown decoder {name!r}; the choices are {', '.join(_DECODER_SPECS)}"
            )
        try:
            object.__setattr__(self, "sampler", self._create_sampler())
        except TypeError as error:
            raise ArgumentError(f"{self}: {error}") from None
        threads = self.num_threads or None
        clipper = Clipper(
            dtype="uint8", threads=threads, corrections=self.corrections, limits=self.limits
        )
        object.__setattr__(self, "_clipper", clipper)

    def __call__(self, key: str, data: bytes, *, window: Window | None = None) -> Any:
        """Returns the decoded video, or None if `key` is no video. `window` replaces sampling.

        A key with "depth" in it needs a `window`, since `key` does not identify its sample.
        """
        if not _is_video(key):
            return None
        if self.video_decoder_name == _BYTES:
            return data
        if not isinstance(window, Window | None):
            raise ArgumentError(f"window must be a Window, got {type(window).__name__}")
        if window is None and _is_depth(key) and _DECODER_SPECS[self.video_decoder_name].is_random:
            raise ArgumentError(
                f"{key} must have the window of its RGB video: decode whole samples with "
                "dataset.map(decoder.decode_sample), or pass window="
            )
        video = self._open_video(data)
        return self._decode_window(video, data, window or self._sample_window(video))

    def decode_sample(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        """Returns `sample` with all its videos decoded at one window, whatever their order.

        The window is drawn for the video whose key sorts first, among those that are not depth if
        there are any. The other entries are unchanged.
        """
        result, window = dict(sample), None
        if self.video_decoder_name == _BYTES:
            return result
        for key in sorted(filter(_is_video, sample), key=lambda key: (_is_depth(key), key)):
            try:
                video = self._open_video(sample[key])
                window = window or self._sample_window(video)
                result[key] = self._decode_window(video, sample[key], window)
            except Error as error:
                error.args = (f"{key} of {sample.get('__key__', 'a sample')}: {error}",)
                raise
        return result

    def draw_window(self, data: bytes) -> Window:
        """Returns a new random `window` for the encoded video `data`, without decoding it."""
        return self._sample_window(self._open_video(data))

    def _open_video(self, data: bytes) -> Video:
        return open_video(data, vars(self))

    def _sample_window(self, video: Video) -> Window:
        return sample_window(self.sampler, video, random.getrandbits(64))

    def _create_sampler(self) -> Sampler:
        name, min_fps, max_fps = self.video_decoder_name, self.min_fps_thres, self.max_fps_thres
        if name in (_METADATA, _BYTES):
            return Sampler.first_frame()
        length = self.sequence_length if self.sequence_length > 0 else None
        chunk_size = self.chunk_size or None
        if name == _FULL_CLIP:
            return Sampler.whole_clip(length=length, fps=24)
        if name == _LOWER:
            return Sampler.lower_rate(length=length, chunk_size=chunk_size, fps=(min_fps, max_fps))
        # If min_fps_thres exceeds max_fps_thres, Cosmos uses max_fps_thres.
        draw_fps = (min(min_fps, max_fps), max_fps) if self.use_fps_control else None
        if name == _BASIC:
            return Sampler.basic(length=length, draw_fps=draw_fps)
        bias = self.sampling_reweighting_factor if draw_fps and self.sampling_reweighting else 0
        accept_fps = (min_fps, max_fps) if self.limit_fps_range else None
        rate_options: dict[str, Any] = {
            "draw_fps": draw_fps,
            "low_fps_bias": bias,
            "accept_fps": accept_fps,
        }
        if name == _STILL:
            return Sampler.still_padding(length=length, **rate_options)
        return Sampler.controlled_rate(length=length, chunk_size=chunk_size, **rate_options)

    def _decode_window(self, video: Video, data: bytes, window: Window) -> Any:
        name, frame_count = self.video_decoder_name, len(video)
        clips: Any = self._clipper([video], indices=window, return_tensors=self.return_tensors)
        fps = window.fps or video.fps / window.stride
        rounded_fps = round(fps * window.stride)
        if name == _METADATA:
            bitrate = len(data) * 8 / (frame_count / rounded_fps)
            return clips[0], {"fps": rounded_fps, "num_frames": frame_count, "bitrate": bitrate}
        metadata = {
            "fps": fps,
            "orig_fps": rounded_fps,
            "num_frames": len(window),
            "orig_num_frames": frame_count,
            "chunk_index": window.chunk,
            "frame_start": window.start,
            "frame_end": window[-1] if name == _LOWER else min(window.stop, frame_count),
            "stride": window.stride,
        }
        result = {"video": clips[0]} | {key: metadata[key] for key in _DECODER_SPECS[name].keys}
        if self.save_raw and name in (_CONTROLLED, _FULL_CLIP):
            result["video_raw_bytes"] = data
        if self.return_frame_indices and name == _LOWER:
            result["frame_indices"] = list(window)
        return result


construct_video_decoder = VideoDecoder

VIDEO_DECODER_OPTIONS: Mapping[str, Callable[..., VideoDecoder]] = {
    name: functools.partial(
        VideoDecoder, name, sequence_length=spec.default_length, max_fps_thres=30
    )
    for name, spec in _DECODER_SPECS.items()
}
"""Maps each decoder name to its factory, with the defaults of Cosmos's table."""


def construct_video_decoder_metadata(num_threads: int = 4) -> VideoDecoder:
    """Returns a decoder of the first frame and a dict of "fps", "num_frames" and "bitrate"."""
    return VideoDecoder(_METADATA, num_threads=num_threads)


def _is_video(key: str) -> bool:
    """Returns whether `key` has a video extension and is no metadata key such as "__url__"."""
    return not key.startswith("__") and key.rpartition(".")[2].lower() in _VIDEO_EXTENSIONS


def _is_depth(key: str) -> bool:
    return "depth" in key
