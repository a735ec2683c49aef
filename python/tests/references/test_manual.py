"""The manual's examples in Python run as they are written."""

import shutil
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
import webdataset

import framefeed

ROOT = Path(__file__).parents[3]
# The tests of Ray run its page.
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/ray.md"})]
MODEL = "Qwen/Qwen3-VL-8B-Instruct"

# For each page, an expression that is true after its examples have run.
POSTCONDITIONS = {
    "README": "inputs['video_grid_thw'][0, 0] == 75",
    "audio": "len(audio) == 160_000 and features.shape == (128, 3000)",
    "clips": "latents == (2, 3, 93, 480, 832) and inputs['clip'].shape == (1, 3, 16, 518, 518)",
    "operations": "inputs['video_grid_thw'][0, 0] == 75",
    "prompts": "inputs['input_ids'].shape[1] > 75",
    "python": "frames.shape == (3, 64, 64, 3) and out.isfinite().all()",
    "samplers": "left.shape[1] == 34 and 'video' in next(iter(videos_with_depth))['mp4']",
    "transformers": "answer.shape[1] > inputs['input_ids'].shape[1]",
}


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, get_small_checkpoint, image_directory):
    """A directory with every file that an example names."""
    example_directory = tmp_path_factory.mktemp("manual")
    sources = "-f lavfi -i testsrc2=s=64x64:r=24 -f lavfi -i sine=r=16000 -t 75"
    subprocess.run(
        ["ffmpeg", "-v", "error", *sources.split(), example_directory / "clip.mp4"], check=True
    )
    (example_directory / "uploads").mkdir()
    for name in ("a", "b", "talk", "room", "rgb", "other_camera", "uploads/clip"):
        shutil.copy(example_directory / "clip.mp4", example_directory / f"{name}.mp4")
    shutil.copy(example_directory / "clip.mp4", example_directory / "ten-hours.mp3")
    shutil.copy(image_directory / "rgb.jpg", example_directory / "photo.jpg")
    shutil.copytree(get_small_checkpoint("qwen3-vl"), example_directory / MODEL)
    with webdataset.TarWriter(str(example_directory / "0.tar")) as shard:
        shard.write({"__key__": "0", "mp4": (example_directory / "clip.mp4").read_bytes()})
    return example_directory


@pytest.fixture(scope="module")
def model(example_directory):
    return transformers.AutoModelForImageTextToText.from_pretrained(example_directory / MODEL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_examples_run(page, example_directory, model, read_examples, monkeypatch):
    monkeypatch.chdir(example_directory)
    variables = {
        "framefeed": framefeed,
        "torch": torch,
        "processor": framefeed.Processor.from_pretrained(MODEL),
        "model": SimpleNamespace(generate=partial(model.generate, max_new_tokens=2)),
        "vae": SimpleNamespace(encode=lambda clips: clips.shape),
        "messages": [{"role": "user", "content": [{"type": "image", "path": "photo.jpg"}]}],
        "frames": {(time, "left"): "photo.jpg" for time in range(16)},
        "photos": ["photo.jpg"] * 2,
        "upload": Path("clip.mp4").read_bytes(),
        "budget": 10_000,
        "shards": ["0.tar"],
    }
    for example in read_examples(page):
        exec(example, variables)
    assert bool(read_examples(page)) == (page.stem in POSTCONDITIONS)
    assert eval(POSTCONDITIONS.get(page.stem, "True"), variables)
