from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, NotRequired, Protocol, Self, TypeAlias, TypedDict, Unpack, final

from _typeshed import ReadableBuffer, SupportsRead
from numpy.typing import DTypeLike, NDArray

from framefeed._prompt import Prompt
from framefeed.errors import Error

__all__ = [
    "AudioChunks",
    "Clipper",
    "Deadline",
    "Frames",
    "Plan",
    "Processor",
    "Sampler",
    "Sanitizer",
    "Tensor",
    "Video",
    "Window",
    "__version__",
    "check_allocation",
    "clips",
    "decode_audio",
    "ffmpeg_version",
    "is_invalid_matrix",
    "latent_keys",
    "list_metadata_keys",
    "load_image",
    "log_mel",
    "mask_to_png",
    "to_file",
]
__version__: str

class _DLPack(Protocol):
    def __dlpack__(self) -> Any: ...

class _PillowImage(Protocol):
    def getbands(self) -> tuple[str, ...]: ...

_Encoded: TypeAlias = str | PathLike[str] | ReadableBuffer | _DLPack | SupportsRead[bytes]

class _LazyFrame: ...

_Image: TypeAlias = _Encoded | _PillowImage | _LazyFrame
# A "source" key with per-item options.
_Item: TypeAlias = dict[str, Any]
_Images: TypeAlias = _Image | _Item | Sequence[_Image | _Item] | Iterator[_Image | _Item]
_Video: TypeAlias = _Encoded | Video | Sequence[_Image] | _Item
_Videos: TypeAlias = _Video | Sequence[_Video] | Iterator[_Video]
_Conversation: TypeAlias = Sequence[Any]
_Metadata: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any] | None]
_Out: TypeAlias = _DLPack | ReadableBuffer
_OnDamage: TypeAlias = Literal["fail", "nearest"]
_OnError: TypeAlias = Literal["fail", "skip"]
_Framework: TypeAlias = Literal["pt", "np"]
# A Tensor, unless `out` or `return_tensors` makes it another library's array.
_Array: TypeAlias = Tensor | Any

class _Limits(TypedDict, total=False):
    pixels: int
    side: int
    frames: int
    seconds: int
    gap_seconds: int
    streams: int
    encoded_bytes: int
    spooled_bytes: int
    output_bytes: int
    working_bytes: int
    config_bytes: int
    prompt_bytes: int
    template_steps: int
    token_ids: int

class _EngineConfig(TypedDict, total=False):
    device: object
    nvdec: bool
    threads: int | None
    device_memory: int | None
    pinned_memory: int | None
    decoder_memory: int | None

class _Usage(TypedDict):
    host_bytes: int
    device_bytes: int
    pinned_bytes: int
    device_allocations: int
    launches: int
    threads: int

class _Settings(_EngineConfig, total=False):
    dtype: object
    reference: str
    pillow_version: int
    corrections: bool
    limits: _Limits | None

class _ImageOptions(TypedDict, total=False):
    min_pixels: int | None
    max_pixels: int | None
    resized_height: int | None
    resized_width: int | None
    channels_first: bool | None

class _VideoOptions(_ImageOptions, total=False):
    video_min_pixels: int | None
    video_max_pixels: int | None
    fps: float | None
    num_frames: int | None
    do_sample_frames: bool | None
    min_frames: int | None
    max_frames: int | None
    start: float | None
    end: float | None
    on_damage: _OnDamage
    video_metadata: _Metadata | None

class _Options(_VideoOptions, total=False):
    padding: bool | Literal["longest", "max_length", "do_not_pad"]
    padding_side: Literal["left", "right"] | None
    max_length: int | None
    add_generation_prompt: bool
    continue_final_message: bool
    tools: Sequence[Any] | None
    documents: Sequence[Any] | None
    enable_thinking: bool | None
    add_vision_id: bool | None
    chat_template: str | None
    chat_template_kwargs: dict[str, Any] | None
    sanitize_control_tokens: bool
    media_dir: str | PathLike[str] | None
    fetch: Callable[[str], bytes] | None

class _ResultOptions(TypedDict, total=False):
    out: dict[str, _Out] | None
    stream: object
    return_tensors: _Framework | None
    return_metadata: bool
    clip: Clipper | None

class _CallOptions(_Options, _ResultOptions, total=False): ...

class _ClipSettings(_EngineConfig, total=False):
    size: Sequence[int] | None
    crop: bool
    dtype: object
    value_range: Sequence[float] | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    corrections: bool
    limits: _Limits | None

class _OutputOptions(TypedDict, total=False):
    channels_first: bool | None
    out: _Out | None
    stream: object
    return_tensors: _Framework | None

class _ClipOptions(_OutputOptions, total=False):
    indices: Iterable[int] | Sequence[Iterable[int]] | None
    fps: float | None
    num_frames: int | None
    start: float | None
    end: float | None
    on_error: _OnError

class _ClipKeywords(_ClipSettings, _ClipOptions, total=False): ...

class _Cameras(TypedDict):
    clips: _Array | None
    cameras: list[Any]
    missing: list[Any]
    times: list[list[int]]
    stand_ins: list[dict[int, int]]

class _ImageResult(TypedDict):
    pixel_values: _Array
    image_grid_thw: Any
    errors: NotRequired[dict[int, Error]]

class _VideoResult(TypedDict):
    pixel_values_videos: _Array
    video_grid_thw: Any
    frame_indices: list[list[int]]
    timestamps: list[list[float]]
    stand_ins: NotRequired[list[dict[int, int]]]
    nvdec_frames: NotRequired[list[list[int]]]
    errors: NotRequired[dict[int, Error]]

class _Frames(TypedDict):
    frames: _Array
    frame_indices: list[int]
    timestamps: list[float]
    stand_ins: dict[int, int]
    nvdec_frames: NotRequired[list[int]]

@final
class Tensor:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def nbytes(self) -> int: ...
    def wait(self) -> None: ...
    def cpu(self) -> Tensor: ...
    def numpy(self) -> NDArray[Any]: ...
    def tobytes(self) -> bytes: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __len__(self) -> int: ...

# The samples, the corrupt ranges in seconds, and the warning message for them.
_Decoded: TypeAlias = tuple[Tensor, list[tuple[float, float]], str | None]

@final
class AudioChunks:
    def __new__(cls, source: _Encoded, seconds: float, **keywords: object) -> Self: ...
    def read(self) -> _Decoded | None: ...

def decode_audio(source: _Encoded, **keywords: object) -> _Decoded: ...
def log_mel(recordings: Sequence[NDArray[Any]], batched: bool, **keywords: object) -> _Array: ...

@final
class Deadline:
    def __new__(cls, seconds: float | None = None) -> Self: ...
    def cancel(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Window:
    def __new__(
        cls,
        *,
        count: int,
        start: int = 0,
        stride: int = 1,
        padding: int = 0,
        chunk: int = 0,
        fps: float | None = None,
    ) -> Self: ...
    @property
    def start(self) -> int: ...
    @property
    def stop(self) -> int: ...
    @property
    def stride(self) -> int: ...
    @property
    def count(self) -> int: ...
    @property
    def padding(self) -> int: ...
    @property
    def chunk(self) -> int: ...
    @property
    def fps(self) -> float | None: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> int: ...
    def __iter__(self) -> Iterator[int]: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]: ...

@final
class Sampler:
    @classmethod
    def controlled_rate(
        cls,
        *,
        length: int | None = None,
        chunk_size: int | None = None,
        draw_fps: Sequence[int] | None = None,
        low_fps_bias: float = 0,
        accept_fps: Sequence[int] | None = None,
    ) -> Self: ...
    @classmethod
    def lower_rate(
        cls, *, fps: Sequence[float], length: int | None = None, chunk_size: int | None = None
    ) -> Self: ...
    @classmethod
    def basic(
        cls,
        *,
        length: int | None = None,
        draw_fps: Sequence[int] | None = None,
        low_fps_bias: float = 0,
        accept_fps: Sequence[int] | None = None,
    ) -> Self: ...
    @classmethod
    def still_padding(
        cls,
        *,
        length: int | None = None,
        draw_fps: Sequence[int] | None = None,
        low_fps_bias: float = 0,
        accept_fps: Sequence[int] | None = None,
    ) -> Self: ...
    @classmethod
    def whole_clip(cls, *, length: int | None = None, fps: int | None = None) -> Self: ...
    @classmethod
    def first_frame(cls) -> Self: ...
    def window(self, frames: int, fps: float, *, seed: int) -> Window: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Sanitizer:
    def __new__(
        cls,
        added_tokens: Sequence[tuple[str, bool]],
        declared_tokens: Sequence[str] | None,
        template: str,
        strings: Sequence[str],
    ) -> Self: ...
    def mark_text(self, text: str, is_assistant: bool) -> str | None: ...
    def remove_sentinels(self, marked: str) -> str: ...
    def resolve(self, marked: str, unmarked: str | None) -> Prompt: ...

def check_allocation(nbytes: int) -> None: ...
def list_metadata_keys() -> list[str]: ...

@final
class Plan:
    @property
    def tokens(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def working_bytes(self) -> int: ...
    @property
    def shapes(self) -> dict[str, tuple[int, int]]: ...
    @property
    def images(self) -> list[dict[str, Any]]: ...
    @property
    def videos(self) -> list[dict[str, Any]]: ...
    def cache_keys(self) -> dict[str, list[str]]: ...
    def execute(self, **keywords: Unpack[_ResultOptions]) -> dict[str, Any]: ...

@final
class Processor:
    def __new__(cls, model: str | Mapping[str, Any], **keywords: Unpack[_Settings]) -> Self: ...
    @classmethod
    def from_pretrained(
        cls,
        name: str | PathLike[str],
        *,
        revision: str | None = None,
        token: str | None = None,
        cache_dir: str | PathLike[str] | None = None,
        local_files_only: bool = False,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
        video_min_pixels: int | None = None,
        video_max_pixels: int | None = None,
        **keywords: Unpack[_Settings],
    ) -> Self: ...
    @property
    def model(self) -> str: ...
    @property
    def patch_size(self) -> int: ...
    @property
    def merge_size(self) -> int: ...
    @property
    def cell_size(self) -> int: ...
    @property
    def device(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    def usage(self) -> _Usage: ...
    def trim(self) -> None: ...
    def images(
        self,
        sources: _Images,
        *,
        on_error: _OnError = "fail",
        out: _Out | None = None,
        stream: object = None,
        return_tensors: _Framework | None = None,
        **keywords: Unpack[_ImageOptions],
    ) -> _ImageResult: ...
    def videos(
        self,
        sources: _Videos,
        *,
        on_error: _OnError = "fail",
        out: _Out | None = None,
        stream: object = None,
        return_tensors: _Framework | None = None,
        **keywords: Unpack[_VideoOptions],
    ) -> _VideoResult: ...
    def __call__(
        self,
        *,
        text: str | Sequence[str] | None = None,
        messages: _Conversation | None = None,
        images: _Images | None = None,
        videos: _Videos | None = None,
        **keywords: Unpack[_CallOptions],
    ) -> dict[str, Any]: ...
    def plan(
        self,
        *,
        text: str | Sequence[str] | None = None,
        messages: _Conversation | None = None,
        images: _Images | None = None,
        videos: _Videos | None = None,
        **keywords: Unpack[_Options],
    ) -> Plan: ...
    def apply_chat_template(
        self,
        messages: _Conversation,
        *,
        tokenize: bool = False,
        return_dict: bool = True,
        **keywords: Unpack[_CallOptions],
    ) -> Any: ...
    def decode(
        self,
        token_ids: Any,
        *,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool = False,
    ) -> str: ...
    def batch_decode(
        self,
        sequences: Any,
        *,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool = False,
    ) -> list[str]: ...

@final
class Video:
    def __new__(
        cls,
        source: _Encoded,
        *,
        device: object = "cpu",
        nvdec: bool = False,
        corrections: bool = True,
        limits: _Limits | None = None,
        on_damage: _OnDamage = "fail",
    ) -> Self: ...
    @property
    def fps(self) -> float: ...
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...
    @property
    def times(self) -> list[float]: ...
    @property
    def codec(self) -> str: ...
    def indices(
        self,
        *,
        times: Iterable[float] | None = None,
        fps: float | None = None,
        num_frames: int | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> list[int]: ...
    def frames(
        self,
        indices: Iterable[int] | None = None,
        *,
        times: Iterable[float] | None = None,
        fps: float | None = None,
        num_frames: int | None = None,
        start: float | None = None,
        end: float | None = None,
        out: _Out | None = None,
        stream: object = None,
        return_tensors: _Framework | None = None,
    ) -> _Array: ...
    def read(
        self,
        indices: Iterable[int] | None = None,
        *,
        times: Iterable[float] | None = None,
        fps: float | None = None,
        num_frames: int | None = None,
        start: float | None = None,
        end: float | None = None,
        out: _Out | None = None,
        stream: object = None,
        return_tensors: _Framework | None = None,
    ) -> _Frames: ...
    def __len__(self) -> int: ...
    def __getnewargs_ex__(self) -> tuple[tuple[_Encoded], dict[str, Any]]: ...

@final
class Clipper:
    def __new__(cls, **keywords: Unpack[_ClipSettings]) -> Self: ...
    def __call__(self, sources: _Videos, **keywords: Unpack[_ClipOptions]) -> _Array: ...
    def cameras(
        self,
        frames: Mapping[tuple[int, Any], _Image],
        *,
        cameras: Iterable[Any] | None = None,
        start: int | None = None,
        end: int | None = None,
        stride: int = 1,
        length: int = 1,
        kind: Literal["rgb", "depth"] = "rgb",
        unit: float | None = None,
        **keywords: Unpack[_OutputOptions],
    ) -> _Cameras: ...
    def usage(self) -> _Usage: ...
    def trim(self) -> None: ...
    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]: ...

@final
class Frames:
    def __new__(
        cls,
        source: _Encoded | Video | Sequence[str | PathLike[str]],
        max_frames: int | None = None,
        *,
        limits: _Limits | None = None,
    ) -> Self: ...
    @property
    def images(self) -> list[_LazyFrame]: ...
    @property
    def indices(self) -> list[int]: ...
    @property
    def names(self) -> list[str]: ...
    def content(self, *, max_pixels: int | None = None) -> list[dict[str, Any]]: ...
    def __len__(self) -> int: ...

def clips(sources: _Videos, **keywords: Unpack[_ClipKeywords]) -> _Array: ...
def latent_keys(start: int, cameras: int, rows: int) -> list[tuple[int, int]]: ...
def is_invalid_matrix(values: Sequence[float]) -> bool: ...
def mask_to_png(mask: _Image) -> bytes: ...
def to_file(image: _Image, format: str, quality: int) -> bytes: ...
def load_image(
    source: _Image,
    *,
    device: object = "cpu",
    corrections: bool = True,
    limits: _Limits | None = None,
    channels_first: bool | None = None,
    out: _Out | None = None,
    stream: object = None,
    return_tensors: _Framework | None = None,
) -> _Array: ...
def ffmpeg_version() -> str: ...
