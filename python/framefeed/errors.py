"""The exceptions. A service handles each class differently."""


class Error(Exception):
    """The base of every error that framefeed raises."""


class MediaError(Error):
    """The input is corrupt, or is not a media type that the call accepts."""


class LimitError(Error):
    """The request exceeds a limit, which the message names."""


class ArgumentError(Error, ValueError, TypeError):
    """An argument is invalid: an option, a type, a shape or a buffer."""


class ReadError(Error, OSError):
    """The input could not be read."""


class MissingFileError(ReadError, FileNotFoundError):
    """There is no file at the path."""


class OutOfMemoryError(Error, MemoryError):
    """Host or device memory or a budget is exhausted. A smaller request may still succeed."""


class DeviceError(Error):
    """CUDA is unavailable, or a driver call failed."""


class DeviceLostError(DeviceError):
    """A kernel of any library, or the GPU, has failed. CUDA is unusable in this process."""


class DeadlineError(Error, TimeoutError):
    """The call's `Deadline` has passed."""


class CancelledError(Error):
    """The call's `Deadline` was cancelled."""


class InternalError(Error):
    """A bug in framefeed."""


class DamageWarning(UserWarning):
    """Corrupt or truncated audio was decoded. It is a warning, not an `Error`."""

    spans: list[tuple[float, float]]
    """The start and end in seconds of each corrupt range."""
