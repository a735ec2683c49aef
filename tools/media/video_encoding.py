"""Encodes sequences of test patterns as video, with exact colors and timestamps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import barcode
from barcode import Frame
from corpus import Corpus, Floats, run_ffmpeg

LUMA_WEIGHTS = {
    "smpte170m": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020nc": (0.2627, 0.0593),
}
BT709_TO_BT2020 = np.array(
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
)
PQ, HLG = "smpte2084", "arib-std-b67"
VP8 = "-c:v libvpx -crf 6 -qmax 16 -b:v 1M"
VP9 = "-c:v libvpx-vp9 -crf 16 -b:v 0 -cpu-used 4"
AV1 = "-c:v libaom-av1 -crf 16 -b:v 0 -cpu-used 8"


@dataclass(frozen=True)
class Clip:
    """A sequence of test patterns, and their storage format."""

    width: int
    height: int
    frame_count: int
    gop: int
    fps: Fraction = Fraction(25)
    first: int = 0  # barcode of the first frame
    pix_fmt: str = "yuv420p"
    matrix: str = "smpte170m"
    full_range: bool = False
    transfer: str | None = None
    timestamps_ms: tuple[int, ...] | None = None  # timestamps, if not evenly spaced
    to_stored: Callable[[Frame], Frame] = np.asarray  # upright frame -> stored frame

    @property
    def barcodes(self) -> list[int]:
        return list(range(self.first, self.first + self.frame_count))

    def draw_frame(self, index: int) -> Frame:
        return self.to_stored(barcode.draw_pattern(index, self.width, self.height))


def create_random_clip(corpus: Corpus, **changes: Any) -> Clip:
    """Return a random clip of at least four GOPs that ends partway through one."""
    gop = corpus.rng.randint(10, 17)
    frame_count = gop * corpus.rng.randint(4, 5) + corpus.rng.randint(3, gop - 1)
    return replace(Clip(*corpus.choose_size(), frame_count, gop), **changes)


def convert_to_signal(rgb: NDArray[Any], transfer: str | None) -> Floats:
    """Convert 8-bit SDR colors to a 0..1 signal. HDR puts white at the BT.2408 reference level."""
    if transfer is None:
        return rgb.astype(np.float64) / 255
    light: Floats = (rgb / 255) ** 2.4 @ BT709_TO_BT2020.T
    if transfer == PQ:
        y = (light * 203 / 10_000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * y) / (1 + 2392 / 128 * y)) ** (2523 / 32)
    display = light * 203 / 1000
    kr, kb = LUMA_WEIGHTS["bt2020nc"]
    luminance = np.maximum(display @ [kr, 1 - kr - kb, kb], 1e-9)[..., None]
    scene = 12 * display * luminance ** (1 / 1.2 - 1)  # undo a 1000-nit display's system gamma
    upper = 0.17883277 * np.log(np.maximum(scene, 1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1, np.sqrt(scene) / 2, upper)


def convert_to_yuv(rgb: Frame, clip: Clip) -> bytes:
    """Return planar YUV from the standard formulas, so that no scaler affects the colors."""
    r, g, b = np.moveaxis(convert_to_signal(rgb, clip.transfer), 2, 0)
    kr, kb = LUMA_WEIGHTS[clip.matrix]
    y = kr * r + (1 - kr - kb) * g + kb * b
    unit, dtype = (4, "<u2") if clip.pix_fmt.endswith("10le") else (1, "u1")
    black, y_span, c_span = (0, 255, 255) if clip.full_range else (16, 219, 224)
    vertical_step, horizontal_step = (
        (2 if "420" in clip.pix_fmt else 1),
        (1 if "444" in clip.pix_fmt else 2),
    )
    planes = [black + y_span * y]
    for chroma in ((b - y) / (2 - 2 * kb), (r - y) / (2 - 2 * kr)):
        planes.append(128 + c_span * chroma[::vertical_step, ::horizontal_step])
    return b"".join((p * unit).round().astype(dtype).tobytes() for p in planes)


def format_timing_filter(timestamps_ms: Sequence[int]) -> str:
    """Return a filter that gives frame N the timestamp timestamps_ms[N]."""
    terms = [f"eq(N,{n})*{t}" for n, t in enumerate(timestamps_ms)]
    groups = ["(" + "+".join(terms[i : i + 10]) + ")" for i in range(0, len(terms), 10)]
    return f"settb=1/1000,setpts='{'+'.join(groups)}'"


def encode_video(
    clip: Clip, path: Path, *options: str | Path, audio_seconds: float = 0, vf: str = ""
) -> None:
    """Encode `clip`, with an audio track of `audio_seconds` if that is not zero."""
    height, width = clip.draw_frame(0).shape[:2]
    color_range = "pc" if clip.full_range else "tv"
    tags = f"setparams=colorspace={clip.matrix}:range={color_range}"
    flags = f"-colorspace {clip.matrix} -color_range {color_range}"
    if clip.transfer:
        tags += f":color_primaries=bt2020:color_trc={clip.transfer}"
        flags += f" -color_primaries bt2020 -color_trc {clip.transfer}"
    if clip.timestamps_ms:
        tags += "," + format_timing_filter(clip.timestamps_ms)
        flags += " -enc_time_base:v 1:1000"
    run_ffmpeg(
        f"-f rawvideo -pix_fmt {clip.pix_fmt} -s {width}x{height} -framerate {clip.fps} -i -",
        f"-f lavfi -i sine=440:r=48000:d={audio_seconds} -b:a 24k" if audio_seconds else "",
        f"-vf {tags}{',' + vf if vf else ''} {flags} -fps_mode:v passthrough -threads 1",
        f"-g {clip.gop} -keyint_min {clip.gop} -fflags +bitexact",
        *options,
        path,
        stdin=b"".join(convert_to_yuv(clip.draw_frame(i), clip) for i in clip.barcodes),
    )


def get_x264_options(bframes: int = 3, extra: str = "") -> str:
    return f"-c:v libx264 -crf 16 -x264-params scenecut=0:b-adapt=0:bframes={bframes}{extra}"


def get_x265_options(open_gop: bool) -> str:
    settings = f"scenecut=0:b-adapt=0:pools=none:open-gop={int(open_gop)}"
    return f"-c:v libx265 -crf 16 -tag:v hvc1 -x265-params {settings}"


def write_cover_art(corpus: Corpus) -> Path:
    """Write a JPEG whose barcode no video frame has."""
    path = corpus.scratch_directory / "cover.jpg"
    Image.fromarray(barcode.draw_pattern(4095, 96, 96)).save(path)
    return path
