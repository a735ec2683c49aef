"""The audio files: valid and corrupt sequences of tones."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from corpus import Corpus, Floats, create_overwriter, probe_packet_ranges, run_ffmpeg
from video_encoding import create_random_clip, encode_video, get_x264_options, write_cover_art

Tones = Sequence[Sequence[int]]  # the frequencies present in each successive span
AUDIO_RATE = 16_000
TONE_SECONDS = 0.4


def create_random_tones(corpus: Corpus, spans: int = 0) -> list[list[int]]:
    return [
        [hz] for hz in corpus.rng.sample(range(300, 3000, 100), spans or corpus.rng.randint(4, 6))
    ]


def synthesize_tones(tones: Tones, rate: int) -> Floats:
    """Return mono samples. Each span fades in and out, so that it has only its own frequencies."""
    t = np.arange(round(TONE_SECONDS * rate)) / rate
    level = 0.3 * np.minimum(1, np.minimum(t, TONE_SECONDS - t) / 0.005)
    return np.concatenate(
        [level * sum(np.sin(2 * np.pi * hz * t) for hz in span) for span in tones]
    )


def encode_audio(channels: Sequence[Floats], rate: int, path: Path, *options: str | Path) -> bytes:
    samples = np.stack(channels, axis=1).astype("<f4").tobytes()
    source = f"-f f32le -ar {rate} -ac {len(channels)} -i -"
    run_ffmpeg(source, *options, "-fflags +bitexact", path, stdin=samples)
    return path.read_bytes()


def add_audio(corpus: Corpus, name: str, description: str, tones: Tones, **overrides: Any) -> Path:
    properties: dict[str, Any] = {
        "samples": round(len(tones) * TONE_SECONDS * AUDIO_RATE),
        "sample_tolerance": 16,
        "tones": [
            {"start": round(i * TONE_SECONDS, 3), "end": round((i + 1) * TONE_SECONDS, 3), "hz": hz}
            for i, hz in enumerate(tones)
        ],
    }
    return corpus.add_entry(name, "audio", description, **(properties | overrides))


def add_valid_audio(corpus: Corpus) -> None:
    cover = ("-i", write_cover_art(corpus), "-map 0 -map 1 -c:v copy -b:a 64k")
    # Tolerances allow one codec frame of end padding where the container cannot always trim it.
    cases: list[tuple[str, str, int, Sequence[str | Path], int]] = [
        ("pcm_16k.wav", "16 kHz mono; needs no conversion", 16_000, (), 0),
        ("phone.wav", "8 kHz mu-law", 8_000, ("-c:a pcm_mulaw",), 16),
        ("aac.m4a", "AAC whose encoder delay an edit list hides", 44_100, ("-b:a 64k",), 400),
        ("cover.mp3", "gapless MP3 with cover art", 44_100, cover, 16),
        ("browser_opus.webm", "live Opus recording without a duration", 48_000, ("-live 1",), 320),
    ]
    for name, description, rate, options, tolerance in cases:
        tones = create_random_tones(corpus)
        path = add_audio(corpus, name, description, tones, sample_tolerance=tolerance)
        encode_audio([synthesize_tones(tones, rate)], rate, path, *options)

    tones = create_random_tones(corpus, 8)
    left, right = tones[:4], tones[4:]
    mixed = [a + b for a, b in zip(left, right, strict=True)]
    path = add_audio(corpus, "stereo.ogg", "a different tone in each channel", mixed)
    encode_audio(
        [synthesize_tones(left, 44_100), synthesize_tones(right, 44_100)],
        44_100,
        path,
        "-c:a libvorbis",
    )

    tones = create_random_tones(corpus)
    center = synthesize_tones(tones, 48_000)
    path = add_audio(corpus, "surround.flac", "5.1 with audio only in the center channel", tones)
    encode_audio([center * (i == 2) for i in range(6)], 48_000, path, "-sample_fmt s16")

    tones = create_random_tones(corpus, 3)
    high = corpus.rng.randrange(10_000, 12_500, 100)
    path = add_audio(
        corpus, "treble.flac", f"a loud {high} Hz tone must be removed, not aliased", tones
    )
    samples = synthesize_tones([[*span, high] for span in tones], 48_000)
    encode_audio([samples], 48_000, path, "-sample_fmt s16")

    # Raw streams keep the delay and padding of both parts, hence the wide tolerance.
    # Each part is a sample rate and one gain per channel.
    for name, description, options, layouts in (
        (
            "rate_change.mp3",
            "44.1 kHz, then 48 kHz",
            "-b:a 64k -write_xing 0 -id3v2_version 0",
            ((44_100, [1]), (48_000, [1])),
        ),
        (
            "layout_change.aac",
            "mono, then stereo with audio only on the right",
            "-b:a 96k",
            ((48_000, [1]), (48_000, [0, 1])),
        ),
    ):
        tones, data = create_random_tones(corpus, 6), b""
        for half, (rate, gains) in zip((tones[:3], tones[3:]), layouts, strict=True):
            channels = [gain * synthesize_tones(half, rate) for gain in gains]
            data += encode_audio(channels, rate, corpus.scratch_directory / name, options)
        add_audio(corpus, name, description, tones, sample_tolerance=1800).write_bytes(data)

    tones = create_random_tones(corpus, 4)
    path = add_audio(
        corpus,
        "gap.mka",
        "no packets at all for 0.8 s",
        [*tones[:2], [], [], *tones[2:]],
        convention="a gap in the timestamps is filled with silence, to stay in step with video",
    )
    shift = f"asetnsamples=320,asetpts='PTS+gte(N,{2 * TONE_SECONDS * AUDIO_RATE})*0.8/TB'"
    encode_audio(
        [synthesize_tones(tones, AUDIO_RATE)], AUDIO_RATE, path, f"-af {shift} -c:a pcm_s16le"
    )


def add_corrupt_audio(corpus: Corpus) -> None:
    span = round(TONE_SECONDS * AUDIO_RATE)

    tones = create_random_tones(corpus, 6)
    path = add_audio(
        corpus,
        "truncated.flac",
        "truncated in the fifth tone",
        tones,
        expect="partial",
        min_samples=4 * span,
    )
    data = encode_audio([synthesize_tones(tones, AUDIO_RATE)], AUDIO_RATE, path, "-sample_fmt s16")
    spans = probe_packet_ranges(path)
    offset, size = spans[len(spans) * 4 // 5]
    path.write_bytes(data[: offset + size // 2])

    tones = create_random_tones(corpus, 6)
    path = add_audio(
        corpus,
        "bad_packet.m4a",
        "one early packet is zeroed; the others are valid",
        tones,
        expect="partial",
        sample_tolerance=400,
        min_samples=6 * span - 400,
    )
    data = encode_audio([synthesize_tones(tones, 44_100)], 44_100, path, "-b:a 64k")
    offset, size = probe_packet_ranges(path)[round(TONE_SECONDS * 44_100 / 1024) + 1]
    path.write_bytes(create_overwriter(offset, bytes(size))(data))

    path = corpus.add_entry("no_audio.mp4", "audio", "a video without an audio track", "error")
    encode_video(create_random_clip(corpus, frame_count=5), path, get_x264_options())
