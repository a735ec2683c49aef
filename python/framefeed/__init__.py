"""Image and video preprocessing for vision-language models, on CUDA and on the CPU.

>>> processor = framefeed.Processor("qwen3-vl")
>>> inputs = processor.videos("clip.mp4", fps=2, return_tensors="pt")
"""

from framefeed._audio import audio_chunks, decode_audio, log_mel, pad_or_trim
from framefeed._native import (
    Clipper,
    Deadline,
    Frames,
    Plan,
    Processor,
    Sampler,
    Tensor,
    Video,
    Window,
    __version__,
    clips,
    ffmpeg_version,
    load_image,
)
from framefeed._prompt import Prompt
from framefeed.errors import (
    ArgumentError,
    CancelledError,
    DamageWarning,
    DeadlineError,
    DeviceError,
    DeviceLostError,
    Error,
    InternalError,
    LimitError,
    MediaError,
    MissingFileError,
    OutOfMemoryError,
    ReadError,
)

__all__ = [
    "ArgumentError",
    "CancelledError",
    "Clipper",
    "DamageWarning",
    "Deadline",
    "DeadlineError",
    "DeviceError",
    "DeviceLostError",
    "Error",
    "Frames",
    "InternalError",
    "LimitError",
    "MediaError",
    "MissingFileError",
    "OutOfMemoryError",
    "Plan",
    "Processor",
    "Prompt",
    "ReadError",
    "Sampler",
    "Tensor",
    "Video",
    "Window",
    "__version__",
    "audio_chunks",
    "clips",
    "decode_audio",
    "ffmpeg_version",
    "load_image",
    "log_mel",
    "pad_or_trim",
]
