"""Distinguishes an exception of a signal handler from one of the code that it interrupted."""

import inspect
import signal
import traceback
from types import FrameType


def is_from_signal_handler(error: BaseException) -> bool:
    """Returns whether the traceback of `error` contains the frame of a Python signal handler."""
    handlers = map(signal.getsignal, signal.valid_signals())
    handler_codes = [getattr(handler, "__code__", None) for handler in handlers]
    return any(
        frame.f_code in handler_codes or _has_handler_arguments(frame)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _has_handler_arguments(frame: FrameType) -> bool:
    """Returns whether `frame` was passed its caller's frame, as only signal handlers usually are.

    This also identifies a partial, a callable object and a handler that has uninstalled itself.
    """
    names, variadic_name, _, variables = inspect.getargvalues(frame)
    variadic = variables.get(variadic_name or "")
    arguments = [*map(variables.get, names), *(variadic if isinstance(variadic, tuple) else ())]
    return frame.f_back is not None and any(value is frame.f_back for value in arguments)
