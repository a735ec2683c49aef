"""File objects that are slow, that block or that raise."""

import functools
import io
import os
import signal
import socket
import zipfile

import numpy as np
import pytest
from PIL import Image

import framefeed


class CancellingFile:
    """Cancels `deadline` at its third read."""

    def __init__(self, deadline):
        self.deadline, self.sizes = deadline, []

    def read(self, size):
        self.sizes.append(size)
        if len(self.sizes) == 3:
            self.deadline.cancel()
        return bytes(100)


class CancellingRawFile(CancellingFile, io.RawIOBase):
    def readable(self):
        return True

    def readinto(self, buffer):
        return len(self.read(len(buffer)))


@pytest.mark.parametrize("is_buffered", [False, True])
def test_deadline_is_checked_after_each_read(is_buffered):
    deadline = framefeed.Deadline()
    file = CancellingRawFile(deadline) if is_buffered else CancellingFile(deadline)
    with deadline, pytest.raises(framefeed.CancelledError):
        framefeed.load_image(io.BufferedReader(file) if is_buffered else file)
    assert len(file.sizes) == 3


@pytest.mark.parametrize(
    ("compute_seconds", "max_size"), [(lambda size: size / 100_000, 32 << 10), (bool, 1 << 20)]
)
def test_read_size_grows_unless_read_time_grows(monkeypatch, compute_seconds, max_size):
    sizes = []

    class SlowFile:
        def read(self, size):
            sizes.append(size)
            return b"x" if len(sizes) < 20 else b""

    monkeypatch.setattr("time.monotonic", lambda: sum(map(compute_seconds, sizes)))
    with pytest.raises(framefeed.MediaError):
        framefeed.load_image(SlowFile())
    assert max(sizes) == max_size


def open_pipe():
    read_descriptor, write_descriptor = os.pipe()
    return os.fdopen(read_descriptor, "rb"), os.fdopen(write_descriptor, "wb")


def open_socket():
    receiver, sender = socket.socketpair()
    with receiver, sender:
        return receiver.makefile("rb"), sender.makefile("wb")


@pytest.mark.parametrize("open_pair", [open_pipe, open_socket])
def test_deadline_stops_read_from_idle_writer(image_directory, open_pair):
    data = (image_directory / "420.jpg").read_bytes()
    reader, writer = open_pair()
    with reader:
        with writer:
            with framefeed.Deadline(0.05), pytest.raises(framefeed.DeadlineError):
                framefeed.load_image(reader)
            writer.write(data)
        reader.peek()
        np.testing.assert_array_equal(framefeed.load_image(reader), framefeed.load_image(data))


def test_overridden_read_is_not_bypassed(image_directory):
    class InvertingFile(io.BytesIO):
        def read(self, size):
            return bytes(byte ^ 255 for byte in super().read(size))

    data = (image_directory / "420.jpg").read_bytes()
    file = InvertingFile(bytes(byte ^ 255 for byte in data))
    np.testing.assert_array_equal(framefeed.load_image(file), framefeed.load_image(data))


def test_skip_omits_source_that_raises(processor, image_directory):
    class RaisingPath:
        def __init__(self, error):
            self.error = error

        def __fspath__(self):
            raise self.error

    class RaisingFile(RaisingPath):
        def read(self, size):
            raise self.error

    class RaisingArray(RaisingPath):
        def __dlpack__(self, **_):
            raise self.error

        __dlpack_device__ = __dlpack__

    data, archive = (image_directory / "420.jpg").read_bytes(), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("photo.jpg", data)
    corrupt = archive.getvalue().replace(data, data[:-1] + b"\0")
    with zipfile.ZipFile(io.BytesIO(corrupt)).open("photo.jpg") as member:
        raising = [
            source_class(KeyError()) for source_class in (RaisingFile, RaisingPath, RaisingArray)
        ]
        result = processor.images([member, data, *raising], on_error="skip")
    assert (list(result["errors"]), len(result["image_grid_thw"])) == ([0, 2, 3, 4], 1)
    assert isinstance(result["errors"][0], framefeed.ReadError)
    assert isinstance(result["errors"][0].__cause__, zipfile.BadZipFile)
    with pytest.raises(KeyboardInterrupt):
        processor.images([data, RaisingFile(KeyboardInterrupt())], on_error="skip")


def raise_and_discard_arguments(signal_number, frame):
    del signal_number, frame
    raise TimeoutError("raised by the handler")


def raise_and_uninstall(error_class, *_):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise error_class("raised by the handler")


class SignallingFile:
    def read(self, size):
        signal.raise_signal(signal.SIGUSR1)


class SignallingImage(Image.Image):
    def load(self):
        signal.raise_signal(signal.SIGUSR1)


@pytest.mark.parametrize("on_error", ["fail", "skip"])
@pytest.mark.parametrize("source_class", [SignallingFile, SignallingImage])
@pytest.mark.parametrize(
    ("handler", "error_class"),
    [
        (raise_and_discard_arguments, TimeoutError),
        (functools.partial(raise_and_uninstall, MemoryError), MemoryError),
        (signal.default_int_handler, KeyboardInterrupt),
    ],
)
def test_signal_handler_exception_aborts_call(
    processor, on_error, source_class, handler, error_class
):
    previous_handler = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(error_class) as caught:
            processor.images([source_class()], on_error=on_error)
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    assert type(caught.value) is error_class
