import random

import pytest
import torch
import webdataset

from framefeed.webdataset import VideoDecoder

SAMPLE_COUNT = 8


@pytest.fixture
def shards(tmp_path, clip_path):
    """One shard for each of two workers, with the same videos. Depth comes first in each sample."""
    paths, video = [str(tmp_path / f"{worker}.tar") for worker in "ab"], clip_path.read_bytes()
    for path in paths:
        with webdataset.TarWriter(path) as shard:
            for key in range(SAMPLE_COUNT):
                shard.write({"__key__": str(key), "depth.mp4": video, "mp4": video, "txt": "a"})
    return paths


def test_decoder_is_a_webdataset_handler(shards):
    dataset = webdataset.WebDataset(shards, shardshuffle=False)
    sample = next(iter(dataset.decode(VideoDecoder(sequence_length=3), only=["mp4", "txt"])))
    assert (sample["mp4"]["video"].shape, sample["txt"]) == ((3, 3, 64, 96), "a")


@pytest.mark.parametrize(("method", "persistent"), [("fork", False), ("spawn", True)])
def test_workers_and_epochs_draw_different_windows(shards, method, persistent):
    decoder = VideoDecoder(sequence_length=3, use_fps_control=True)
    dataset = webdataset.WebDataset(shards, shardshuffle=False).decode().map(decoder.decode_sample)
    random.seed(0)
    next(iter(dataset))  # The workers inherit a decoder that has been used.
    loader = torch.utils.data.DataLoader(
        dataset,
        batch_size=SAMPLE_COUNT,
        num_workers=2,
        multiprocessing_context=method,
        persistent_workers=persistent,
        generator=torch.Generator().manual_seed(0),
        timeout=300,
    )
    batches = [*loader, *loader]
    assert len({tuple(batch["mp4"]["frame_start"].tolist()) for batch in batches}) == 4
    for batch in batches:
        assert torch.equal(batch["depth.mp4"]["video"], batch["mp4"]["video"])
