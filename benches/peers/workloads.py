"""The benchmark's workloads."""

from dataclasses import dataclass, replace

LOWER_BOUND = "lower bound"
"""The name of the implementation that does only the unavoidable work."""

MEGAPIXELS_1_3 = 1280 * 1024
QUESTION = " ".join(
    f"Question {number}: what is shown in region {number * 7}, and how sure are you?"
    for number in range(1, 21)
)


@dataclass(frozen=True)
class Job:
    """The parameters that each implementation receives."""

    kind: str
    """pixels (a raw RGB file), image, video, clip, request (messages in JSON), audio
    or log-mel."""
    path: str
    height: int = 0
    width: int = 0
    min_pixels: int = 65_536
    max_pixels: int = 16_777_216
    fps: float | None = None
    num_frames: int | None = None
    frame_range: tuple[int, int] = (0, 0)
    """For a clip, the half-open range of frame indices. `height` and `width` are its size."""
    model: str = "qwen3-vl"
    dtype: str = "bfloat16"
    reference: str = "transformers"
    batch_size: int = 1
    """The number of copies of the image in one call."""
    caller_count: int = 1
    """The number of threads that make the call concurrently."""
    core_count: int | None = None
    avx2: bool = False
    """Whether framefeed and torch run without AVX-512."""
    resident: bool = False
    """Whether GPU implementations start from device-resident pixels."""
    checkpoint: str = ""
    """For a request, the directory of the tokenizer, the template and the configs."""
    media_directory: str = ""
    """For a request, the directory of its files."""


@dataclass(frozen=True)
class Workload:
    title: str
    job: Job
    """Its path is relative to the media directory. Pixels are a center crop of that photo, and
    a request asks `QUESTION` about that file."""
    charted: bool = False
    exact: bool = True
    """Whether framefeed's output must be bit-exact with the reference."""


def create_pixels_job(
    width: int, height: int, min_pixels: int = 65_536, max_pixels: int = 16_777_216
) -> Job:
    path = "photo-12mp.jpg" if width <= 4000 else "8k.jpg"
    return Job("pixels", path, height, width, min_pixels, max_pixels)


def create_image_job(path: str, max_pixels: int = MEGAPIXELS_1_3, batch_size: int = 1) -> Job:
    return Job("image", path, max_pixels=max_pixels, batch_size=batch_size)


def create_video_job(path: str, fps: float | None = None, num_frames: int | None = None) -> Job:
    return Job(
        "video", path, min_pixels=4096, max_pixels=25_165_824, fps=fps, num_frames=num_frames
    )


FULL_HD = create_pixels_job(1920, 1080)
ULTRA_HD = create_pixels_job(3840, 2160, max_pixels=MEGAPIXELS_1_3)
CLIP = Job("clip", "720p-10s.mp4", 480, 854, frame_range=(20, 113))

CHARTED_WORKLOADS = {
    "pixels-1080p": Workload("1920×1080 pixels", FULL_HD),
    "pixels-4k": Workload("3840×2160 pixels to 1.3 MP", ULTRA_HD),
    "pixels-640": Workload("640×427 pixels", create_pixels_job(640, 427)),
    "jpeg-12mp": Workload("12 MP JPEG to 1.3 MP", create_image_job("photo-12mp.jpg")),
    "jpeg-1024": Workload("1024×768 JPEG", create_image_job("photo-1024.jpg")),
    "video-60s": Workload("60 s of 1080p H.264, 2 fps", create_video_job("1080p-60s.mp4", fps=2)),
    "video-10min": Workload(
        "10 min of 720p H.264, 32 frames", create_video_job("720p-10min.mp4", num_frames=32)
    ),
    "video-10s": Workload("10 s of 720p H.264, 2 fps", create_video_job("720p-10s.mp4", fps=2)),
    "clip": Workload("93 frames of 720p to a 480p clip", CLIP),
    "request-photo": Workload("A chat with a 1024×768 JPEG", Job("request", "photo-1024.jpg")),
    "request-video": Workload("A chat with 10 s of 720p H.264", Job("request", "720p-10s.mp4")),
}

WORKLOADS = {
    name: replace(workload, charted=True) for name, workload in CHARTED_WORKLOADS.items()
} | {
    "audio-mp3": Workload("10 min of MP3 to 16 kHz", Job("audio", "speech-10min.mp3")),
    "audio-mel": Workload("Whisper log-mel of 30 s", Job("log-mel", "speech-10min.mp3")),
    "resident-1080p": Workload("1920×1080 pixels on the GPU", replace(FULL_HD, resident=True)),
    "call": Workload("32×32 pixels: call overhead", create_pixels_job(32, 32, min_pixels=1024)),
    "shape-thumbnail": Workload("160×120 pixels, upscaled", create_pixels_job(160, 120)),
    "shape-batch": Workload(
        "256 of 320×240 pixels", replace(create_pixels_job(320, 240), batch_size=256)
    ),
    "shape-8k": Workload(
        "7680×4320 pixels to 1.3 MP", create_pixels_job(7680, 4320, max_pixels=MEGAPIXELS_1_3)
    ),
    "setting-patch-14": Workload("1920×1080, patch 14", replace(FULL_HD, model="qwen2-vl")),
    "setting-float32": Workload("1920×1080, float32", replace(FULL_HD, dtype="float32")),
    "setting-uint8": Workload("1920×1080, uint8", replace(FULL_HD, dtype="uint8")),
    "setting-pillow": Workload(
        "3840×2160, as Pillow", replace(ULTRA_HD, reference="transformers-pil")
    ),
    "setting-avx2": Workload("3840×2160, AVX2 only", replace(ULTRA_HD, avx2=True)),
    "setting-one-core": Workload("3840×2160, one core", replace(ULTRA_HD, core_count=1)),
    "setting-callers": Workload(
        "8 callers, 1024×768 JPEG", replace(create_image_job("photo-1024.jpg"), caller_count=8)
    ),
    "file-thumbnail": Workload("160×120 JPEG", create_image_job("thumbnail.jpg")),
    "file-batch": Workload("256 JPEGs of 500×375", create_image_job("small.jpg", batch_size=256)),
    "file-restarts": Workload("12 MP JPEG with restart markers", create_image_job("restarts.jpg")),
    "file-png-screenshot": Workload("2560×1440 PNG screenshot", create_image_job("screenshot.png")),
    "file-png-photo": Workload("3 MP PNG photo", create_image_job("photo.png")),
    "file-webp-screenshot": Workload(
        "2560×1440 lossless WebP", create_image_job("screenshot.webp")
    ),
    "file-webp-photo": Workload("3 MP lossy WebP", create_image_job("photo.webp")),
    "footage-portrait": Workload(
        "10 s of 1080×1920 H.264", create_video_job("portrait.mp4", fps=2)
    ),
    "footage-rotated": Workload(
        "10 s of rotated 1080p H.264", create_video_job("rotated.mp4", fps=2)
    ),
    "footage-hevc": Workload("10 s of 1080p HEVC", create_video_job("hevc.mp4", fps=2)),
    "footage-10-bit": Workload(
        "10 s of 1080p HEVC, 10 bits", create_video_job("hevc-10.mp4", fps=2), exact=False
    ),
    "footage-hdr": Workload(
        "10 s of 1080p HEVC, HLG", create_video_job("hlg.mp4", fps=2), exact=False
    ),
    "footage-vp9": Workload("10 s of 1080p VP9", create_video_job("vp9.webm", fps=2)),
    "footage-av1": Workload("10 s of 1080p AV1", create_video_job("av1.mp4", fps=2)),
    "footage-one-gop": Workload(
        "30 s of 720p H.264, one keyframe", create_video_job("one-gop.mp4", fps=2)
    ),
    "footage-hour": Workload(
        "An hour of 640×272 H.264, 64 frames", create_video_job("hour.mp4", num_frames=64)
    ),
}
