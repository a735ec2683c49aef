"""The thread and task state that a call reads before it releases the GIL."""

import logging
import threading
from contextvars import ContextVar

from framefeed._native import Deadline

_LOGGER = logging.getLogger("framefeed")
_DEADLINES: ContextVar[tuple[Deadline, ...]] = ContextVar("framefeed.deadlines", default=())


def get_call_context() -> tuple[tuple[Deadline, ...], bool, bool]:
    """Returns the active deadlines, whether this is the main thread, and whether DEBUG is on."""
    is_main = threading.get_ident() == threading.main_thread().ident
    return _DEADLINES.get(), is_main, _LOGGER.isEnabledFor(logging.DEBUG)


def enter_deadline(deadline: Deadline) -> None:
    _DEADLINES.set((*_DEADLINES.get(), deadline))


def exit_deadline(deadline: Deadline) -> None:
    """Removes `deadline` at any position, since generators can exit `with` blocks out of order."""
    deadlines = list(_DEADLINES.get())
    if deadline in deadlines:
        deadlines.remove(deadline)
    _DEADLINES.set(tuple(deadlines))


def log_lines(debug_lines: list[str], warnings: list[str]) -> None:
    for level, lines in (logging.DEBUG, debug_lines), (logging.WARNING, warnings):
        for line in lines:
            _LOGGER.log(level, "%s", line)
