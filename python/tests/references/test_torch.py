import pytest
import torch
from transformers.video_utils import VideoMetadata

import framefeed
from framefeed import rows


@pytest.fixture(scope="module")
def bfloat16_processor():
    return framefeed.Processor("qwen3-vl", device=torch.device("cpu"), dtype=torch.bfloat16)


def test_torch_import_is_zero_copy(bfloat16_processor, generate_pixels):
    result = bfloat16_processor.images(generate_pixels(64, 64, 3))
    first, second = (torch.from_dlpack(result["pixel_values"]) for _ in range(2))
    assert (first.dtype, first.shape) == (torch.bfloat16, (256, 1536))
    assert first.data_ptr() == second.data_ptr()
    assert torch.from_dlpack(result["image_grid_thw"]).tolist() == [[1, 16, 16]]


def test_row_cells_round_trip_to_torch(bfloat16_processor, generate_pixels):
    patches = bfloat16_processor.images(generate_pixels(64, 64, 3))["pixel_values"]
    restored = rows.to_torch(rows.cells(patches))
    torch.testing.assert_close(restored, torch.from_dlpack(patches), rtol=0, atol=0)


def test_tensors_are_accepted_as_sources_and_indices(clip_path, clip_frames):
    video = framefeed.Video(torch.frombuffer(bytearray(clip_path.read_bytes()), dtype=torch.uint8))
    frames = video.frames(torch.tensor([8, 2]), return_tensors="pt")
    assert torch.equal(frames, torch.from_numpy(clip_frames[[8, 2]]))
    view = frames.permute(0, 3, 1, 2)[1, :, 3:, ::2]
    assert torch.equal(framefeed.load_image(view, return_tensors="pt"), frames[1, 3:, ::2])


def test_out_can_be_slice_of_larger_tensor(bfloat16_processor, generate_pixels):
    pixels, pool = generate_pixels(64, 64, 3), torch.zeros(500_000, dtype=torch.bfloat16)
    patches = bfloat16_processor.images(pixels, out=pool[7:])["pixel_values"]
    assert patches.data_ptr() == pool[7:].data_ptr()
    assert torch.equal(
        patches, bfloat16_processor.images(pixels, return_tensors="pt")["pixel_values"]
    )
    assert not pool[:7].any()
    assert not pool[7 + patches.numel() :].any()


def test_transformers_video_metadata_is_accepted(bfloat16_processor, clip_frames):
    result = bfloat16_processor.videos(
        clip_frames[:2], video_metadata=VideoMetadata(total_num_frames=2, fps=4)
    )
    assert result["timestamps"] == [[0, 0.25]]


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (torch.rand(3, 8, 8), "uint8, not float32"),
        (torch.zeros(3, 8, 8, dtype=torch.uint8, device="meta"), "cannot borrow"),
    ],
)
def test_unsupported_tensors_are_rejected(pixels, message):
    with pytest.raises(framefeed.ArgumentError, match=message):
        framefeed.load_image(pixels)


def test_processor_works_in_forked_data_loader(bfloat16_processor, generate_pixels):
    sources = generate_pixels(4, 300, 300, 3)

    def preprocess(image):
        return bfloat16_processor.images(image, return_tensors="pt")["pixel_values"]

    expected = [preprocess(image) for image in sources]
    loader = torch.utils.data.DataLoader(
        sources, None, num_workers=1, collate_fn=preprocess, timeout=60
    )
    assert all(torch.equal(*pair) for pair in zip(loader, expected, strict=True))
