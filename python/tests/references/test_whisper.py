"""Real speech against faster-whisper's decoder, transformers' features and Whisper itself."""

import importlib.metadata
import runpy
import subprocess
from pathlib import Path
from unittest import mock

import av
import numpy as np
import pytest
import torch
import transformers

import framefeed

# From Debian's forensics-samples-files, which scripts/test-python installs.
SAMPLE_DIRECTORY = Path("/usr/share/forensics-samples/original-files")
SPEECH_PATH = SAMPLE_DIRECTORY / "audio1/debian.wav"


@pytest.fixture(scope="module")
def upstream():
    """faster-whisper's audio module, without the engine that its package imports."""
    path = importlib.metadata.distribution("faster-whisper").locate_file("faster_whisper/audio.py")
    real_open = av.open
    # It passes an argument that PyAV has since dropped.
    with mock.patch("av.open", lambda file, mode, metadata_errors: real_open(file, mode)):
        yield runpy.run_path(str(path))


@pytest.fixture(scope="module")
def speech():
    return framefeed.decode_audio(SPEECH_PATH)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("audio1/debian.wav", None),
        ("audio1/debian.mp3", None),
        ("16.flac", "-af pan=stereo|c0=c0|c1=-0.3*c0 -sample_fmt s16"),
        ("24.flac", "-af pan=5.1|c0=0.5*c0|c2=c0|c5=0.2*c0 -ar 48000 -sample_fmt s32"),
        ("stereo.mp3", "-af pan=stereo|c0=c0|c1=0.5*c0"),
        ("8.wav", "-c:a pcm_u8 -ar 8000"),
        ("float.wav", "-c:a pcm_f64le -af volume=9"),
    ],
)
def test_wav_flac_and_mp3_match_upstream(upstream, tmp_path, name, options):
    path = tmp_path / name if options else SAMPLE_DIRECTORY / name
    if options:
        subprocess.run(
            ["ffmpeg", "-v", "error", "-i", SPEECH_PATH, *options.split(), path], check=True
        )
    for settings in [(16_000, False), (16_000, True), (44_100, False)]:
        expected = upstream["decode_audio"](str(path), *settings)
        np.testing.assert_array_equal(
            framefeed.decode_audio(path, *settings), expected, strict=True
        )


@pytest.mark.parametrize("name", ["audio1/debian.ogg", "movie2/movie-hello.mp4"])
def test_vorbis_and_aac_are_within_one_lsb_of_upstream(upstream, name):
    actual = framefeed.decode_audio(SAMPLE_DIRECTORY / name)
    expected = upstream["decode_audio"](str(SAMPLE_DIRECTORY / name))
    # The two FFmpeg versions may trim the last frame differently.
    assert abs(len(actual) - len(expected)) < 400
    error = np.abs(actual[: len(expected) - 500] - expected[:-500])
    assert error.max() <= 2**-15
    assert np.mean(error > 0) < 0.002


def test_audio_with_empty_packets_has_duration_of_video():
    """Upstream returns no samples for this recording, whose timestamps drift."""
    path = SAMPLE_DIRECTORY / "movie2/movie-hello.ogg"
    seconds = len(framefeed.decode_audio(path)) / 16_000
    assert seconds == pytest.approx(framefeed.Video(path).times[-1], abs=0.2)


def test_pad_or_trim_matches_upstream_and_keeps_torch_tensor(upstream, generate_pixels):
    array = generate_pixels(3, 4, 5)
    for axis in range(-3, 3):
        expected = upstream["pad_or_trim"](array, 4, axis=axis)
        np.testing.assert_array_equal(framefeed.pad_or_trim(array, 4, axis=axis), expected)
        tensor = framefeed.pad_or_trim(torch.from_numpy(array), 4, axis=axis)
        assert torch.equal(tensor, torch.from_numpy(expected))


@pytest.mark.parametrize("n_mels", [80, 128])
@pytest.mark.parametrize("whole", [False, True])
def test_log_mel_is_close_to_transformers(speech, n_mels, whole):
    white_noise = np.random.default_rng(0).uniform(-1, 1, 100_001).astype(np.float32)
    batch = [
        speech,
        speech[9000:9300],
        np.tile(speech, 7),
        speech * 1e-3,
        white_noise,
        white_noise * 0,
    ]
    options = {"padding": "longest", "truncation": False} if whole else {}
    extractor = transformers.WhisperFeatureExtractor(feature_size=n_mels)
    expected = extractor(batch, sampling_rate=16_000, return_tensors="pt", **options)
    actual = framefeed.log_mel(batch, n_mels, whole=whole, return_tensors="pt")
    torch.testing.assert_close(actual, expected["input_features"], rtol=0, atol=1e-4)


def test_whisper_transcript_matches_upstream(upstream, speech):
    processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    samples = upstream["decode_audio"](str(SPEECH_PATH))
    expected = processor(samples, sampling_rate=16_000, return_tensors="pt")["input_features"]
    actual = framefeed.log_mel([speech], return_tensors="pt")
    tokens = model.generate(torch.cat([actual, expected]), language="en", max_new_tokens=20)
    actual_text, expected_text = processor.batch_decode(tokens, skip_special_tokens=True)
    assert actual_text == expected_text
    assert len(actual_text.split()) >= 3
