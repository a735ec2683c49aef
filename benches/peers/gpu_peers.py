"""The peers that run on a GPU: SGLang's Triton resize, fed by an upload, nvJPEG or PyNvVideoCodec.

`scripts/fetch-gpu-peers` downloads SGLang's two files and PyNvVideoCodec. Output sizes and frame
indices come from framefeed's plan before the timing starts, so the peers are not charged for them.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from workloads import Job

PATCH_SIZE, MERGE_SIZE, TEMPORAL_SIZE = 16, 2, 2
PATCH_VALUE_COUNT = 3 * TEMPORAL_SIZE * PATCH_SIZE**2


def plan_job(job: Job, source: Any) -> Any:
    """Returns the entry of framefeed's plan for the image or video `source`."""
    import framefeed

    processor = framefeed.Processor(job.model, device="cpu", threads=1)
    options: Any = {"min_pixels": job.min_pixels, "max_pixels": job.max_pixels}
    if job.kind == "video":
        plan = processor.plan(videos=[source], fps=job.fps, num_frames=job.num_frames, **options)
        return plan.videos[0]
    return processor.plan(images=[source], **options).images[0]


def create_resizer(size: tuple[int, int], patchify: bool) -> Callable[[Any], Any]:
    """Returns a function that resizes uint8 NHWC pixels on the GPU into a bf16 `out=`."""
    import torch
    from sglang.kernels.ops.mm.process.resize import resize_rgb

    if not torch.cuda.is_available():
        raise RuntimeError("torch finds no GPU")
    height, width = size
    lookup_table = ((torch.arange(256.0) - 127.5) / 127.5).repeat(3, 1).cuda()
    options = {"filter": "bicubic", "reference": "torchvision", "lut": lookup_table}
    patches = (PATCH_SIZE, MERGE_SIZE, TEMPORAL_SIZE) if patchify else None

    def resize_pixels(pixels: Any) -> Any:
        patch_count = len(pixels) * height * width // PATCH_SIZE**2
        shape = (patch_count, PATCH_VALUE_COUNT) if patchify else (len(pixels), height, width, 3)
        out = torch.empty(shape, dtype=torch.bfloat16, device="cuda")
        return resize_rgb(pixels, height, width, **options, patches=patches, out=out)

    return resize_pixels


def create_sglang_call(job: Job, source: Any, read_image: Callable[[], Any]) -> Callable[[], Any]:
    """`read_image` returns the CHW pixels of `source`, on the host or on the GPU."""
    import torch

    plan = plan_job(job, source)
    resize_pixels = create_resizer(plan["size"], patchify=True)

    def compute_patches() -> Any:
        images = [read_image().permute(1, 2, 0).cuda() for _ in range(job.batch_size)]
        patches = resize_pixels(images[0][None] if job.batch_size == 1 else torch.stack(images))
        torch.cuda.synchronize()
        return patches

    return compute_patches


def patchify_video(frames: Any) -> Any:
    """Rearranges NHWC frames into Qwen's patches. SGLang's kernel does this only for images."""
    frame_count, height, width, _ = frames.shape
    block = MERGE_SIZE, PATCH_SIZE
    rows, columns = (side // (MERGE_SIZE * PATCH_SIZE) for side in (height, width))
    blocks = frames.view(
        frame_count // TEMPORAL_SIZE, TEMPORAL_SIZE, rows, *block, columns, *block, 3
    )
    return blocks.permute(0, 2, 5, 3, 6, 8, 1, 4, 7).reshape(-1, PATCH_VALUE_COUNT)


def create_pynvvideocodec_call(job: Job, decoder_count: int) -> Callable[[], Any]:
    """Each decoder has a thread, a stream and a contiguous range of the frames.

    Decoders are kept between calls and reopen the file, as in a server.
    """
    import PyNvVideoCodec
    import torch

    plan = plan_job(job, job.path)
    resize_pixels = create_resizer(plan["size"], patchify=False)
    index_ranges = [
        part.tolist() for part in torch.tensor(plan["frame_indices"]).chunk(decoder_count)
    ]
    streams = [torch.cuda.Stream() for _ in index_ranges]
    rgb = PyNvVideoCodec.OutputColorType.RGB
    decoders = [
        PyNvVideoCodec.SimpleDecoder(
            job.path, cuda_stream=stream.cuda_stream, output_color_type=rgb
        )
        for stream in streams
    ]
    pool = ThreadPoolExecutor(decoder_count)

    def decode_range(decoder: Any, stream: Any, indices: list[int]) -> Any:
        with torch.cuda.stream(stream):
            decoder.reconfigure_decoder(job.path)
            frames = decoder.get_batch_frames_by_index(indices)
            resized = resize_pixels(torch.stack([torch.from_dlpack(frame) for frame in frames]))
            stream.synchronize()
            return resized

    def compute_patches() -> Any:
        parts = list(pool.map(decode_range, decoders, streams, index_ranges))
        padding = [parts[-1][-1:]] * (-sum(map(len, parts)) % TEMPORAL_SIZE)
        patches = patchify_video(torch.cat(parts + padding))
        torch.cuda.synchronize()
        return patches

    return compute_patches
