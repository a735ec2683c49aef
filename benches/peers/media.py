"""Generates derived inputs from the downloaded media, on first use."""

import subprocess
from pathlib import Path

FOOTAGE = "-i 1080p-10s.mp4 -b:v 3M -g 60"
HEVC = "-c:v libx265 -preset fast -x265-params log-level=none:open-gop=0"
TEN_BITS = "-pix_fmt yuv420p10le"
TEXT = "textfile=/usr/share/common-licenses/Apache-2.0:expansion=none:fontsize=18:x=40:y=20"
SCREEN = f"-i photo-1024.jpg -vf format=rgb24,pad=2560:1440:1400:200:white,drawtext={TEXT}"

FFMPEG_OPTIONS = {
    "thumbnail.jpg": "-i photo-1024.jpg -s 160x120 -q:v 3",
    "small.jpg": "-i photo-12mp.jpg -s 500x375 -q:v 3 -pix_fmt yuvj420p",
    "restarts.jpg": "-i photo-12mp.jpg -q:v 2 -pix_fmt yuvj420p -huffman default -slices 2",
    "8k.jpg": "-i photo-12mp.jpg -s 7680x4320 -q:v 3 -pix_fmt yuvj420p",
    "screenshot.png": f"{SCREEN} -pred mixed",
    "screenshot.webp": f"{SCREEN} -lossless 1",
    "photo.png": "-i photo-12mp.jpg -s 2000x1500 -pred mixed",
    "photo.webp": "-i photo-12mp.jpg -s 2000x1500 -quality 80",
    "portrait.mp4": f"{FOOTAGE} -vf transpose -c:v libx264 -preset fast",
    "rotated.mp4": "-i 1080p-10s.mp4 -c copy -metadata:s:v rotate=90",
    "hevc.mp4": f"{FOOTAGE} {HEVC}",
    "hevc-10.mp4": f"{FOOTAGE} {HEVC} {TEN_BITS}",
    "hlg.mp4": "-i hevc-10.mp4 -c copy -bsf:v hevc_metadata="
    "colour_primaries=9:transfer_characteristics=18:matrix_coefficients=9",
    "vp9.webm": f"{FOOTAGE} -c:v libvpx-vp9 -deadline realtime -cpu-used 8 -row-mt 1",
    "av1.mp4": f"{FOOTAGE} -c:v libsvtav1 -preset 10",
    "one-gop.mp4": "-stream_loop 2 -i 720p-10s.mp4 -b:v 2M -c:v libx264 -preset fast "
    "-x264-params keyint=infinite:scenecut=0",
    "hour.mp4": "-stream_loop 359 -i bikes.mp4 -c copy",
}


def get_media_path(media_directory: Path, name: str) -> Path:
    """Returns the path of `name`, after generating the file if it is derived and missing."""
    path = media_directory / name
    if name in FFMPEG_OPTIONS and not path.exists():
        options = FFMPEG_OPTIONS[name].split()
        get_media_path(media_directory, options[options.index("-i") + 1])
        command = ["ffmpeg", "-nostdin", "-y", "-v", "error", *options, f"partial-{name}"]
        subprocess.run(command, cwd=media_directory, check=True, capture_output=True)
        (media_directory / f"partial-{name}").rename(path)
    return path
