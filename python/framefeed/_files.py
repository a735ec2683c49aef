"""File objects as sources."""

import io
import math
import os
import select
import socket
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from framefeed._signals import is_from_signal_handler
from framefeed.errors import (
    ArgumentError,
    CancelledError,
    DeadlineError,
    OutOfMemoryError,
    ReadError,
)

_MIN_BLOCK_BYTES = 16 << 10
_MAX_BLOCK_BYTES = 1 << 20
# The deadline is checked between reads, so a read that takes longer than this does not grow.
_TARGET_READ_SECONDS = 0.025
_POLL_TIMEOUT_MILLISECONDS = 10


def get_content(file: IO[bytes]) -> int | bytes | Iterator[bytes]:
    """Returns the descriptor of a regular file, the bytes of a `BytesIO`, or else the blocks.

    A seekable file is read from offset 0, and its position is restored. An empty block means that
    no data has arrived yet.
    """
    with _translate_errors(file):
        if type(_get_raw(file)) is io.FileIO and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file.flush()
            return file.fileno()
        return file.getvalue() if type(file) is io.BytesIO else _read_blocks(file)


def _read_blocks(file: IO[bytes]) -> Iterator[bytes]:
    with _translate_errors(file), _rewind_temporarily(file):
        poller, partial_read = _create_poller(file), _get_partial_read(file)
        size, previous_seconds = _MIN_BLOCK_BYTES, math.inf
        while True:
            while poller is not None and not poller.poll(_POLL_TIMEOUT_MILLISECONDS):
                yield b""
            start = time.monotonic()
            # read1 also returns no bytes if it would block, so read confirms the end.
            block = (partial_read and partial_read(size)) or file.read(size)
            seconds = time.monotonic() - start
            if not isinstance(block, bytes | bytearray | memoryview):
                raise ArgumentError(
                    f"the file's read() must return bytes, got {type(block).__name__}"
                )
            if not block:
                return
            yield bytes(block)
            # If latency and not size dominates the time, as with range requests, larger is faster.
            if seconds < max(_TARGET_READ_SECONDS, 1.5 * previous_seconds):
                size, previous_seconds = min(2 * size, _MAX_BLOCK_BYTES), seconds


@contextmanager
def _translate_errors(file: IO[bytes]) -> Iterator[None]:
    if isinstance(file, io.TextIOBase):
        raise ArgumentError("the file is open as text; open it with the mode 'rb'")
    try:
        yield
    except (ArgumentError, CancelledError, DeadlineError):
        raise
    except Exception as error:  # Archives and network clients raise their own classes.
        if is_from_signal_handler(error):
            raise
        if isinstance(error, MemoryError):
            raise OutOfMemoryError(f"out of memory while reading {file!r}") from error
        raise ReadError(f"cannot read {file!r}: {error}") from error


@contextmanager
def _rewind_temporarily(file: IO[bytes]) -> Iterator[None]:
    if not (hasattr(file, "seekable") and file.seekable()):
        yield
        return
    position = file.tell()
    file.seek(0)
    try:
        yield
    finally:
        file.seek(position)


def _get_raw(file: IO[bytes]) -> object:
    """Returns the object behind a standard buffer, or else `file` itself.

    Other wrappers, such as archives and ciphers, give other bytes than their descriptors hold.
    """
    file_class: type = type(file)
    return (
        getattr(file, "raw", None) if file_class in (io.BufferedReader, io.BufferedRandom) else file
    )


def _create_poller(file: IO[bytes]) -> "select.poll | None":
    """Returns a poller if a read of `file` blocks on a pipe or a socket without a timeout."""
    raw = _get_raw(file)
    connection = getattr(raw, "_sock", None) if type(raw) is socket.SocketIO else None
    is_socket = type(connection) is socket.socket and connection.gettimeout() is None
    if not ((is_socket or type(raw) is io.FileIO) and file.readable()):
        return None
    poller = select.poll()
    poller.register(file.fileno(), select.POLLIN)
    return poller


def _get_partial_read(file: IO[bytes]) -> Callable[[int], bytes] | None:
    """Returns `file.read1`, which does not wait for a full block, unless `read` was overridden."""
    for owner in (file, *type(file).__mro__):
        attributes = getattr(owner, "__dict__", {})
        if "read" in attributes:
            return getattr(file, "read1", None) if "read1" in attributes else None
    return None
