"""The WebDataset decoders compared with Cosmos's, whose file is not part of this repository."""

import collections
import functools
import inspect
import os
import random
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from originals import import_upstream
from PIL import Image

import framefeed
from framefeed import webdataset

CONTROLLED, LOWER = "video_decoder_w_controlled_fps", "video_decoder_w_lower_fps"
BASIC, STILL = "video_decoder_basic", "video_decoder_still_padding"
FULL_CLIP = "video_decoder_for_kd_dataset"


class ExhaustiveRandom:
    """Replaces Cosmos's random number generator, and enumerates every sequence of draws.

    It returns scalars in place of arrays of size 1, which Cosmos cannot use from NumPy 2.4 on.
    """

    def choice(self, population, size=None, p=None):
        population = range(population) if np.isscalar(population) else population
        if len(self.path) == self.depth:
            self.path.append([0, len(population)])
        index = self.path[self.depth][0]
        self.depth, self.probability = (
            self.depth + 1,
            self.probability * (p[index] if p else 1 / len(population)),
        )
        return population[index]

    def randint(self, low, high):
        return self.choice(range(low, high))

    def enumerate_outcomes(self, function):
        """Yields each result or exception of `function` with its exact probability."""
        self.path = []
        while True:
            self.depth, self.probability = 0, 1.0
            try:
                outcome = function()
            except (AssertionError, ValueError, ZeroDivisionError) as error:
                outcome = error
            yield outcome, self.probability
            while self.path and self.path[-1][0] + 1 == self.path[-1][1]:
                self.path.pop()
            if not self.path:
                return
            self.path[-1][0] += 1


@pytest.fixture
def cosmos(monkeypatch):
    """Cosmos's module, with `draws` as its random number generator."""
    monkeypatch.setitem(sys.modules, "cosmos_predict2._src.imaginaire.utils", mock.Mock())
    # Importing it raises this limit, which must be restored.
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    module, draws = import_upstream("clip_samplers", monkeypatch), ExhaustiveRandom()
    module.np = SimpleNamespace(random=draws, arange=np.arange, pad=np.pad, round=np.round)
    module.log = SimpleNamespace(warning=lambda message: None)
    module.randint, module.draws = lambda low, high: draws.randint(low, high + 1), draws
    return module


class NumberedFrameReader:
    """A reader of a video in which each frame is one pixel that holds its index."""

    def __init__(self, frame_count, fps, *_, **__):
        self.frame_count, self.get_avg_fps, self.seek = frame_count, lambda: fps, lambda index: None

    def __len__(self):
        return self.frame_count

    def get_batch(self, indices):
        return SimpleNamespace(asnumpy=lambda: np.array(indices).reshape(-1, 1, 1, 1))


def compute_reference_distribution(cosmos, config, frame_count, fps):
    """Maps the indices of each window, or None for a rejection, to its probability."""
    cosmos.decord = SimpleNamespace(
        VideoReader=functools.partial(NumberedFrameReader, frame_count, fps)
    )
    decoder, probabilities = cosmos.construct_video_decoder(**config), collections.Counter()
    for outcome, probability in cosmos.draws.enumerate_outcomes(lambda: decoder(".mp4", b"")):
        is_rejected = isinstance(outcome, Exception)
        probabilities[
            get_exactly_fitting_window(outcome)
            if is_rejected
            else tuple(outcome["video"].ravel().tolist())
        ] += probability
    return probabilities


def get_exactly_fitting_window(error):
    """Returns the window that Cosmos rejected although it exactly fills its chunk, or None."""
    trace = error.__traceback__
    while trace.tb_next:
        trace = trace.tb_next
    variables = trace.tb_frame.f_locals
    if "chunk_frame_start" in variables:
        start, span = variables["chunk_frame_start"], variables["num_samples_in_chunk"]
        if span == variables["num_target_frames"] * variables["stride"]:
            return tuple(range(start, start + span, variables["stride"]))
    return None


def count_windows(config, frame_count, fps, draws):
    try:
        sampler = webdataset.construct_video_decoder(**config).sampler
    except framefeed.ArgumentError:
        return {None: draws}
    windows, counts = collections.Counter(), collections.Counter()
    for seed in range(draws):
        try:
            windows[sampler.window(frame_count, fps, seed=seed)] += 1
        except framefeed.ArgumentError:
            counts[None] += 1
    for window, count in windows.items():
        counts[tuple(window)] += count
    return counts


def generate_case(rng, name):
    config = {
        "video_decoder_name": name,
        "sequence_length": rng.choice([0, 1, 3, 4, 6, 9]),
        "chunk_size": rng.choice([0, 0, 8, 13]),
        "use_fps_control": rng.random() < 0.8,
        "min_fps_thres": rng.choice([1, 4, 10]),
        "max_fps_thres": rng.choice([8, 12, 24, 30]),
        "sampling_reweighting": rng.random() < 0.5,
        "sampling_reweighting_factor": rng.choice([1, 2]),
    }
    min_fps, max_fps = config["min_fps_thres"], config["max_fps_thres"]
    config["limit_fps_range"] = min_fps <= max_fps and rng.random() < 0.4
    fps = rng.choice([min_fps, max_fps, 0.4, 6, 12.5, 23.976, 24, 29.97])
    return config, rng.randint(1, 32), fps


@pytest.mark.parametrize("name", [CONTROLLED, LOWER, BASIC, STILL, FULL_CLIP])
def test_window_distribution_matches_cosmos(cosmos, name):
    """Compares sampled counts with Cosmos's exact probabilities. All seeds are fixed."""
    rng, sampled_count = random.Random(name), 0
    for _ in range(int(os.environ.get("FRAMEFEED_SAMPLER_ROUNDS", 40))):
        case = generate_case(rng, name)
        probabilities = compute_reference_distribution(cosmos, *case)
        draws = max(round(20 / min(probabilities.values())), 2000 if len(probabilities) > 1 else 0)
        counts = count_windows(*case, draws)
        assert counts.keys() == probabilities.keys(), case
        chi_square = sum(
            (counts[window] - draws * p) ** 2 / (draws * p) for window, p in probabilities.items()
        )
        degrees_of_freedom = len(probabilities) - 1
        # Laurent and Massart's bound on chi-square, for a tail of exp(-10).
        assert chi_square < degrees_of_freedom + 2 * (10 * degrees_of_freedom) ** 0.5 + 20, case
        sampled_count += None not in probabilities
    assert sampled_count, "every video was rejected"


@pytest.fixture(scope="module")
def encoded_video(tmp_path_factory):
    """40 frames at 24000/1001 fps, with B-frames."""
    source = "testsrc2=size=64x48:rate=24000/1001"
    command = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", source, "-frames:v", "40", "-g", "12"]
    path = tmp_path_factory.mktemp("video") / "clip.mp4"
    subprocess.check_call([*command, "-pix_fmt", "yuv420p", path])
    return path.read_bytes()


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_identical(actual[key], expected[key])
    elif isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    else:
        assert actual == expected


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        (CONTROLLED, {"save_raw": True}),
        (CONTROLLED, {"sequence_length": 5, "chunk_size": 16, "use_fps_control": True}),
        (LOWER, {"sequence_length": 5, "chunk_size": 20, "return_frame_indices": True}),
        (LOWER, {}),
        (BASIC, {"save_raw": True}),
        (BASIC, {"sequence_length": 30, "use_fps_control": True, "max_fps_thres": 8}),
        (STILL, {"sequence_length": 9, "use_fps_control": True}),
        (STILL, {"use_fps_control": True, "max_fps_thres": 8}),
        (STILL, {"sequence_length": 44}),
        (FULL_CLIP, {"sequence_length": 40, "save_raw": True}),
        ("video_decoder_metadata", {"num_threads": 1}),
        ("video_naive_bytes", {}),
    ],
)
def test_tensors_and_keys_match_cosmos(cosmos, encoded_video, name, keywords):
    """Cosmos returns the same result when its draws select the same window."""
    decoder = webdataset.VIDEO_DECODER_OPTIONS[name](**keywords)
    decode_reference = functools.partial(
        cosmos.VIDEO_DECODER_OPTIONS[name](**keywords), ".mp4", encoded_video
    )
    reader, paths = cosmos.decord, {}
    cosmos.decord = SimpleNamespace(
        VideoReader=functools.partial(NumberedFrameReader, 40, 24000 / 1001)
    )
    for outcome, _ in cosmos.draws.enumerate_outcomes(decode_reference):
        indices = outcome["video"].ravel().tolist() if isinstance(outcome, dict) else None
        paths[str(indices)] = [list(step) for step in cosmos.draws.path]

    cosmos.decord = reader
    for seed in range(3):
        window = decoder.sampler.window(40, 24000 / 1001, seed=seed)
        cosmos.draws.path, cosmos.draws.depth = paths.get(str(list(window)), []), 0
        assert_identical(decoder(".mp4", encoded_video, window=window), decode_reference())


def test_names_and_defaults_match_cosmos(cosmos):
    assert webdataset.VIDEO_DECODER_OPTIONS.keys() == cosmos.VIDEO_DECODER_OPTIONS.keys()
    pairs = [
        (webdataset.VIDEO_DECODER_OPTIONS[name], factory)
        for name, factory in cosmos.VIDEO_DECODER_OPTIONS.items()
    ]
    for name in "construct_video_decoder", "construct_video_decoder_metadata":
        pairs.append((getattr(webdataset, name), getattr(cosmos, name)))
    for actual_factory, reference_factory in pairs:
        for name, parameter in inspect.signature(reference_factory).parameters.items():
            if parameter.default is not parameter.empty:
                assert getattr(actual_factory(), name) == parameter.default, (
                    reference_factory,
                    name,
                )
