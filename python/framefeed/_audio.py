"""Audio for speech models: samples as NumPy arrays, and Whisper's features of them."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from framefeed import _native
from framefeed.errors import ArgumentError, DamageWarning

if TYPE_CHECKING:
    from framefeed._native import _Array, _Decoded, _Encoded, _Framework, _Limits, _Out

Samples: TypeAlias = NDArray[np.float32]
Stereo: TypeAlias = tuple[Samples, Samples]


@overload
def decode_audio(
    input_file: _Encoded,
    sampling_rate: int = ...,
    split_stereo: Literal[False] = ...,
    *,
    track: int | None = ...,
    headerless: str | None = ...,
    start: float | None = ...,
    end: float | None = ...,
    limits: _Limits | None = ...,
) -> Samples: ...
@overload
def decode_audio(
    input_file: _Encoded,
    sampling_rate: int = ...,
    split_stereo: bool = ...,
    *,
    track: int | None = ...,
    headerless: str | None = ...,
    start: float | None = ...,
    end: float | None = ...,
    limits: _Limits | None = ...,
) -> Samples | Stereo: ...
def decode_audio(
    input_file: _Encoded,
    sampling_rate: int = 16000,
    split_stereo: bool = False,
    *,
    track: int | None = None,
    headerless: str | None = None,
    start: float | None = None,
    end: float | None = None,
    limits: _Limits | None = None,
) -> Samples | Stereo:
    """Decodes the audio of a file to float32 samples, with the same values as faster-whisper.

    `input_file` is a path, encoded bytes or a file object, which may be a pipe. The result is
    mono, or with `split_stereo` a pair of the left and the right channel.

    `track` is an index among the file's audio tracks. By default the track that the file flags as
    its default is decoded, or else the first, among those that have a decoder.

    `headerless` is the format of a file without a header, as `FORMAT:HZ[:CHANNELS]`, such as
    `"mulaw:8000"` or `"s16le:48000:2"`.

    `start` and `end` are seconds. With either, time in a video counts from its first frame, as in
    `Video.times`. Corruption and truncation are reported in a `DamageWarning`.
    """
    return _convert_samples(
        _native.decode_audio(
            input_file,
            sampling_rate=sampling_rate,
            split_stereo=bool(split_stereo),
            track=track,
            headerless=headerless,
            start=start,
            end=end,
            limits=limits,
        )
    )


@overload
def audio_chunks(
    input_file: _Encoded,
    seconds: float = ...,
    *,
    sampling_rate: int = ...,
    split_stereo: Literal[False] = ...,
    track: int | None = ...,
    headerless: str | None = ...,
    start: float | None = ...,
    end: float | None = ...,
    limits: _Limits | None = ...,
) -> Iterator[Samples]: ...
@overload
def audio_chunks(
    input_file: _Encoded,
    seconds: float = ...,
    *,
    sampling_rate: int = ...,
    split_stereo: bool,
    track: int | None = ...,
    headerless: str | None = ...,
    start: float | None = ...,
    end: float | None = ...,
    limits: _Limits | None = ...,
) -> Iterator[Samples | Stereo]: ...
def audio_chunks(
    input_file: _Encoded,
    seconds: float = 30.0,
    *,
    sampling_rate: int = 16000,
    split_stereo: bool = False,
    track: int | None = None,
    headerless: str | None = None,
    start: float | None = None,
    end: float | None = None,
    limits: _Limits | None = None,
) -> Iterator[Samples | Stereo]:
    """Yields the samples of `decode_audio` in chunks of `seconds`; only the last can be shorter.

    The file is opened immediately and each chunk is decoded on demand, so memory use does
    not grow with the length of the recording.
    """
    chunks = _native.AudioChunks(
        input_file,
        seconds,
        sampling_rate=sampling_rate,
        split_stereo=bool(split_stereo),
        track=track,
        headerless=headerless,
        start=start,
        end=end,
        limits=limits,
    )
    return _convert_chunks(chunks)


def _convert_chunks(chunks: _native.AudioChunks) -> Iterator[Samples | Stereo]:
    for chunk in iter(chunks.read, None):
        samples = _convert_samples(chunk)
        # An empty chunk only carries a warning.
        if chunk[0].shape[-1] > 0:
            yield samples


def _convert_samples(decoded: _Decoded) -> Samples | Stereo:
    """Returns the NumPy arrays of `decoded`, and attributes its warning to the user's call."""
    tensor, spans, message = decoded
    if message is not None:
        warning = DamageWarning(message)
        warning.spans = spans
        warnings.warn(warning, stacklevel=3)
    # Older versions of NumPy import every DLPack tensor as read-only.
    samples = np.require(tensor.numpy(), requirements="W")
    return samples if samples.ndim == 1 else (samples[0], samples[1])


def log_mel(
    samples: ArrayLike | Sequence[ArrayLike],
    n_mels: int = 80,
    *,
    whole: bool = False,
    dtype: object = "float32",
    device: object = "cpu",
    limits: _Limits | None = None,
    out: _Out | None = None,
    stream: object = None,
    return_tensors: _Framework | None = None,
) -> _Array:
    """Returns Whisper's features of 16 kHz mono `samples`, a `Tensor` of shape (n_mels, 3000).

    An array with two axes, or a list of recordings of any lengths, gives a batch. Each recording
    is trimmed or padded to 30 seconds, unless `whole` requests a frame for every 160 samples of the
    longest. `n_mels` is 80 or 128. The other keywords are as in `Processor` and its `images`.
    """
    if isinstance(samples, list | tuple) and not (samples and np.isscalar(samples[0])):
        recordings, is_batch = [_convert_to_float32(recording, (1,)) for recording in samples], True
    else:
        array = _convert_to_float32(samples, (1, 2))
        recordings, is_batch = list(np.atleast_2d(array)), array.ndim == 2
    return _native.log_mel(
        recordings,
        is_batch,
        n_mels=n_mels,
        whole=whole,
        dtype=dtype,
        device=device,
        limits=limits,
        out=out,
        stream=stream,
        return_tensors=return_tensors,
    )


def _convert_to_float32(samples: object, allowed_ndims: tuple[int, ...]) -> Samples:
    try:
        array = np.asarray(samples)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"samples must be an array of floats on the host: {error}") from error
    if array.dtype.kind != "f":
        raise ArgumentError(
            f"samples must be floats from -1 to 1, not {array.dtype}; decode_audio gives them"
        )
    if array.ndim not in allowed_ndims:
        raise ArgumentError(
            f"samples must have one axis, or two for a batch, got shape {array.shape}"
        )
    if array.ndim == 2 and array.shape[1] <= 2 < array.shape[0]:
        raise ArgumentError(
            f"samples of shape {array.shape} have their channels last; mix them to mono"
        )
    return np.require(array, np.float32, ["C", "A"])


def pad_or_trim(array: Any, length: int = 3000, *, axis: int = -1) -> Any:
    """Returns `array` with its `axis` trimmed or zero-padded to `length`.

    A torch tensor stays one, on its device, and anything else becomes a NumPy array. The result is
    a copy unless the axis already has that length.
    """
    is_torch = hasattr(array, "new_zeros")
    array = array if is_torch else np.asarray(array)
    shape = list(array.shape)
    try:
        old_length, shape[axis] = shape[axis], operator.index(length)
    except (IndexError, TypeError) as error:
        raise ArgumentError(
            f"cannot resize axis {axis!r} of shape {tuple(shape)} to length {length!r}"
        ) from error
    if length < 0:
        raise ArgumentError(f"length must be 0 or more, got {length}")
    if old_length == length:
        return array
    resized = array.new_zeros(shape) if is_torch else np.zeros(shape, array.dtype)
    overlap = (slice(None),) * (axis % len(shape)) + (slice(min(old_length, length)),)
    resized[overlap] = array[overlap]
    return resized
