"""Compares the YCbCr planes of each nvJPEG backend with those of libjpeg-turbo's islow IDCT."""

import ctypes
import io
import re
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness import SkipError, run_experiment
from inputs import MEDIA_DIRECTORY, import_torch
from report import format_duration

BACKENDS = {"hardware": 3, "gpu-hybrid": 2}
"""Values of nvjpegBackend_t."""
NVJPEG_OUTPUT_YUV = 1
NVJPEG_STATUS_ARCH_MISMATCH = 7


class NvjpegImage(ctypes.Structure):
    _fields_ = (("channel", ctypes.c_void_p * 4), ("pitch", ctypes.c_size_t * 4))


class NvjpegDecoder:
    """Uses the batched API, because nvjpegDecode does not use the hardware engines."""

    def __init__(self, backend: int) -> None:
        self.torch = import_torch()
        self.torch.zeros(1, device="cuda")
        self.library = load_nvjpeg()
        self.handle, self.state = ctypes.c_void_p(), ctypes.c_void_p()
        self.call_api("nvjpegCreateEx", backend, None, None, 0, ctypes.byref(self.handle))
        self.call_api("nvjpegJpegStateCreate", self.handle, ctypes.byref(self.state))
        initialize = partial(self.call_api, "nvjpegDecodeBatchedInitialize")
        initialize(self.handle, self.state, 1, 1, NVJPEG_OUTPUT_YUV)

    def call_api(self, name: str, *arguments: Any) -> None:
        status = getattr(self.library, name)(*arguments)
        if status == NVJPEG_STATUS_ARCH_MISMATCH:
            raise SkipError("this GPU does not have that backend")
        assert status == 0, f"{name} returned nvjpegStatus_t {status}"

    def decode_planes(self, data: bytes, shapes: list[Any]) -> tuple[list[Any], float]:
        """Returns planes of the given `shapes`, and the median seconds of decoding `data`."""
        torch, image = self.torch, NvjpegImage()
        planes = [torch.zeros(shape, dtype=torch.uint8, device="cuda") for shape in shapes]
        for index, plane in enumerate(planes):
            image.channel[index], image.pitch[index] = plane.data_ptr(), plane.stride(0)
        inputs = ctypes.c_char_p(data), ctypes.c_size_t(len(data)), image
        seconds = []
        for _ in range(7):
            start = time.perf_counter()
            pointers = map(ctypes.byref, inputs)
            self.call_api("nvjpegDecodeBatched", self.handle, self.state, *pointers, None)
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
        return [plane.cpu().numpy() for plane in planes], statistics.median(seconds)


def load_nvjpeg() -> ctypes.CDLL:
    """Loads the copy of nvJPEG that torchvision links, or else the CUDA toolkit's."""
    import torchvision.io  # noqa: F401

    match = re.search(r"/\S*libnvjpeg\S*", Path("/proc/self/maps").read_text())
    return ctypes.CDLL(match[0] if match else "libnvjpeg.so")


def decode_reference_planes(data: bytes) -> list[Any]:
    """Returns libjpeg-turbo's Y, Cb and Cr planes of a 4:4:4 or an even-sized 4:2:0 JPEG."""
    from PIL import Image, JpegImagePlugin

    def decode_scaled(divisor: int) -> Any:
        image = Image.open(io.BytesIO(data))
        image.draft("YCbCr", (image.width // divisor, image.height // divisor))
        return np.asarray(image)

    is_subsampled = JpegImagePlugin.get_sampling(Image.open(io.BytesIO(data))) == 2
    # At half scale, 4:2:0 chroma goes through the full 8×8 IDCT and is not upsampled.
    chroma = decode_scaled(2 if is_subsampled else 1)
    return [decode_scaled(1)[..., 0], chroma[..., 1], chroma[..., 2]]


def load_jpegs() -> dict[str, bytes]:
    from PIL import Image

    jpegs = {
        name: (MEDIA_DIRECTORY / f"photo-{name}.jpg").read_bytes() for name in ("12mp", "1024")
    }
    for name, quality, subsampling in ("444-q98", 98, "4:4:4"), ("420-q10", 10, "4:2:0"):
        buffer = io.BytesIO()
        image = Image.open(io.BytesIO(jpegs["1024"]))
        image.save(buffer, "JPEG", quality=quality, subsampling=subsampling)
        jpegs[name] = buffer.getvalue()
    return jpegs


def compare_planes(backend: int) -> str:
    decoder, figures = NvjpegDecoder(backend), []
    for name, data in load_jpegs().items():
        expected = decode_reference_planes(data)
        actual, seconds = decoder.decode_planes(data, [plane.shape for plane in expected])
        pairs = zip(actual, expected, strict=True)
        errors = np.concatenate([np.abs(a.astype(np.int16) - b).ravel() for a, b in pairs])
        verdict = (
            f"{np.mean(errors > 0):.3%} differ by ≤{errors.max()}" if errors.any() else "equal"
        )
        figures.append(f"{name} {verdict} ({format_duration(seconds)})")
        print(figures[-1])
    return ", ".join(figures)


if __name__ == "__main__":
    cases = {name: partial(compare_planes, backend) for name, backend in BACKENDS.items()}
    run_experiment(cases, case_timeout=15)
