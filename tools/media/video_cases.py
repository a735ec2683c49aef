"""The video files: codecs, color, geometry, timing and corruption."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import barcode
from barcode import Frame
from corpus import Corpus, create_overwriter, probe_packet_ranges, run_ffmpeg
from mp4_boxes import edit_box, iterate_boxes, pack_box
from video_encoding import (
    AV1,
    HLG,
    PQ,
    VP8,
    VP9,
    Clip,
    convert_to_signal,
    create_random_clip,
    encode_video,
    get_x264_options,
    get_x265_options,
    write_cover_art,
)

COLOR_TOLERANCE = 6


def describe_patches(colors: Sequence[Sequence[float]]) -> list[dict[str, Any]]:
    return [
        {"box": [round(edge, 4) for edge in box], "rgb": [round(v) for v in rgb]}
        for box, rgb in zip(barcode.PATCH_BOXES, colors, strict=True)
    ]


def add_video(corpus: Corpus, name: str, description: str, clip: Clip, **overrides: Any) -> Path:
    """Record that `name` shows `clip`, with `overrides` replacing the defaults."""
    barcodes = overrides.get("barcodes", clip.barcodes)
    timestamps_ms = clip.timestamps_ms or [1000 * i / clip.fps for i in range(len(barcodes))]
    properties = {
        "width": clip.width,
        "height": clip.height,
        "frames": len(barcodes),
        "barcodes": barcodes,
        "times": [round(float(t) / 1000, 4) for t in timestamps_ms],
        "patches": describe_patches(
            (255 * convert_to_signal(np.array(barcode.COLORS), clip.transfer)).tolist()
        ),
        "tolerance": COLOR_TOLERANCE,
    }
    return corpus.add_entry(name, "video", description, **(properties | overrides))


def add_codec_videos(corpus: Corpus) -> None:
    clip = create_random_clip(corpus, fps=Fraction(30000, 1001))
    path = add_video(corpus, "h264.mp4", "H.264 with B-frames and AAC at 29.97 fps", clip)
    encode_video(
        clip,
        path,
        get_x264_options(),
        "-movflags +faststart",
        audio_seconds=float(clip.frame_count / clip.fps),
    )

    cases: list[tuple[str, str, str, dict[str, Any]]] = [
        (
            "one_keyframe.mp4",
            "H.264 whose only keyframe is the first frame",
            get_x264_options(),
            {"gop": 999},
        ),
        ("h264_open_gop.mp4", "H.264 with open GOPs", get_x264_options(extra=":open-gop=1"), {}),
        (
            "hevc_open_gop.mp4",
            "HEVC with open GOPs, the x265 default",
            get_x265_options(open_gop=True),
            {},
        ),
        ("vp9.webm", "VP9; the container has no frame count", VP9, {}),
        ("av1.mp4", "AV1", AV1, {}),
        (
            "fragmented.mp4",
            "fragmented MP4 with an empty index",
            get_x264_options() + " -movflags frag_keyframe+empty_moov",
            {},
        ),
        (
            "h264.ts",
            "MPEG-TS: no seek index, and a nonzero start time",
            get_x264_options() + f" -output_ts_offset {corpus.rng.randint(100, 9000)}",
            {},
        ),
        (
            "h264_bframes.avi",
            "B-frames in AVI, which has no presentation times",
            get_x264_options(),
            {},
        ),
        (
            "mpeg2_interlaced.mpg",
            "MPEG-2 program stream coded as interlaced",
            "-c:v mpeg2video -q:v 2 -bf 2 -flags +ilme+ildct -f vob",
            {},
        ),
        ("single_frame.mp4", "a video of one frame", get_x264_options(), {"frame_count": 1}),
        (
            "timelapse.mp4",
            "five frames at 0.4 fps, which rounds to zero",
            get_x264_options(),
            {"frame_count": 5, "fps": Fraction(2, 5)},
        ),
    ]
    for name, description, options, changes in cases:
        clip = create_random_clip(corpus, **changes)
        encode_video(clip, add_video(corpus, name, description, clip), options)

    clip = create_random_clip(corpus, gop=32)
    path = add_video(
        corpus, "hidden_frames.webm", "VP8 with packets that are never displayed", clip
    )
    for number in ("1", "2"):
        options = "-auto-alt-ref 1 -lag-in-frames 16 -pass " + number
        encode_video(clip, path, VP8, options, "-passlogfile", corpus.scratch_directory / "vp8")

    clip = create_random_clip(corpus)
    path = add_video(corpus, "raw.h264", "raw H.264 stream without timestamps", clip, times=None)
    encode_video(clip, path, get_x264_options())

    animations: dict[str, dict[str, Any]] = {
        "animated.gif": {},
        "animated.webp": {"lossless": True},
    }
    for name, extra in animations.items():
        delays = [corpus.rng.choice((40, 70, 200)) for _ in range(corpus.rng.randint(11, 19))]
        clip = create_random_clip(
            corpus, frame_count=len(delays), timestamps_ms=(0, *accumulate(delays[:-1]))
        )
        first, *rest = (Image.fromarray(clip.draw_frame(i)) for i in clip.barcodes)
        path = add_video(corpus, name, "animated image with uneven delays", clip)
        first.save(path, save_all=True, append_images=rest, duration=delays, loop=0, **extra)


def add_color_videos(corpus: Corpus) -> None:
    cases: list[tuple[str, str, str, dict[str, Any]]] = [
        (
            "bt709.mp4",
            "BT.709 limited range, as most HD video is",
            get_x264_options(),
            {"matrix": "bt709"},
        ),
        (
            "bt709_full.mp4",
            "BT.709 full range",
            get_x264_options(),
            {"matrix": "bt709", "full_range": True},
        ),
        ("vp9_full.webm", "BT.601 full range, signaled only by a flag", VP9, {"full_range": True}),
        ("yuv444_10bit.mp4", "10-bit 4:4:4 H.264", get_x264_options(), {"pix_fmt": "yuv444p10le"}),
    ]
    for name, description, options, changes in cases:
        clip = create_random_clip(corpus, **changes)
        encode_video(clip, add_video(corpus, name, description, clip), options)

    for label, transfer in (("hlg", HLG), ("pq", PQ)):
        clip = create_random_clip(
            corpus, pix_fmt="yuv420p10le", matrix="bt2020nc", transfer=transfer
        )
        path = add_video(
            corpus,
            f"hdr_{label}.mp4",
            f"10-bit BT.2020 {label.upper()} HEVC",
            clip,
            convention="either patches (the signal as coded) or sdr_patches (tone-mapped) is valid",
            sdr_patches=describe_patches(barcode.COLORS),
            sdr_tolerance=40,
        )
        encode_video(clip, path, get_x265_options(open_gop=False))


def add_geometry_videos(corpus: Corpus) -> None:
    # The track matrix (a, b, c, d) shows stored (x, y) at (ax + cy, bx + dy), with y downwards.
    orientations: list[tuple[str, str, tuple[int, ...], Callable[[Frame], Frame]]] = [
        ("rotate_90", "rotated 90 degrees clockwise", (0, 1, -1, 0), lambda f: np.rot90(f, 1)),
        ("rotate_180", "rotated 180 degrees", (-1, 0, 0, -1), lambda f: np.rot90(f, 2)),
        ("rotate_270", "rotated 270 degrees clockwise", (0, -1, 1, 0), lambda f: np.rot90(f, 3)),
        ("mirrored", "mirrored left to right", (-1, 0, 0, 1), np.fliplr),
    ]
    for name, orientation, (ma, mb, mc, md), to_stored in orientations:
        height, width = corpus.choose_size()
        clip = create_random_clip(corpus, width=width, height=height, to_stored=to_stored)
        path = add_video(
            corpus, f"{name}.mp4", f"portrait video to be displayed {orientation}", clip
        )
        encode_video(clip, path, get_x264_options())
        tx, ty = width * (min(ma, mc) < 0), height * (min(mb, md) < 0)
        matrix = [v << 16 for v in (ma, mb, 0, mc, md, 0, tx, ty)] + [1 << 30]
        edit_box(path, "moov/trak/tkhd", create_overwriter(40, struct.pack(">9i", *matrix)))

    for name, description, options, trims in (
        (
            "cropped.mp4",
            "H.264 whose sides are not multiples of 8",
            get_x264_options(),
            (2, 4, 6, 10),
        ),
        ("odd_size.webm", "4:2:0 VP9 with odd width and height", VP9, (1, 3, 5, 7)),
    ):
        width, height = (side - corpus.rng.choice(trims) for side in corpus.choose_size())
        clip = create_random_clip(corpus, width=width, height=height)
        encode_video(clip, add_video(corpus, name, description, clip), options)

    clip = create_random_clip(corpus)
    path = add_video(
        corpus,
        "anamorphic.mp4",
        "pixels are 3:2, not square",
        clip,
        width=clip.width * 3 // 2,
        stored_size=[clip.width, clip.height],
        convention="width is stretched to square pixels, as players do",
    )
    encode_video(clip, path, get_x264_options(), vf="setsar=3/2")

    head = create_random_clip(corpus, frame_count=corpus.rng.randint(25, 40))
    tail = replace(
        head, first=head.frame_count, width=head.width * 3 // 2, height=head.height * 3 // 2
    )
    path = add_video(
        corpus,
        "size_change.webm",
        "the resolution increases halfway, as in a recorded call",
        head,
        barcodes=head.barcodes + tail.barcodes,
        later_size=[tail.width, tail.height],
        convention="later frames may keep later_size or be scaled to the first size",
    )
    encode_video(head, corpus.scratch_directory / "head.webm", VP8)
    encode_video(tail, corpus.scratch_directory / "tail.webm", VP8)
    (corpus.scratch_directory / "parts.txt").write_text("file head.webm\nfile tail.webm\n")
    run_ffmpeg(
        "-f concat -i", corpus.scratch_directory / "parts.txt", "-c copy -fflags +bitexact", path
    )


def add_timing_videos(corpus: Corpus) -> None:
    clip = create_random_clip(corpus)
    fast_frame_count = corpus.rng.randint(clip.frame_count // 3, clip.frame_count // 2)
    gaps = (
        [17] * fast_frame_count
        + [corpus.rng.randint(500, 900)]
        + [50] * (clip.frame_count - fast_frame_count - 2)
    )
    clip = replace(clip, timestamps_ms=(0, *accumulate(gaps)))
    path = add_video(corpus, "variable_rate.mp4", "about 60 fps, a freeze, then 20 fps", clip)
    encode_video(clip, path, get_x264_options(bframes=0))

    clip = create_random_clip(corpus)
    gaps = [corpus.rng.randint(20, 55) for _ in range(clip.frame_count - 1)]
    clip = replace(clip, timestamps_ms=(0, *accumulate(gaps)))
    path = add_video(
        corpus, "browser.webm", "live VP8 recording: jitter, no duration, no cues", clip
    )
    encode_video(clip, path, VP8, "-live 1")

    clip, source = create_random_clip(corpus), corpus.scratch_directory / "untrimmed.mp4"
    start = clip.gop + corpus.rng.randint(4, clip.gop - 2)
    path = add_video(
        corpus,
        "trimmed.mp4",
        "cut without re-encoding; an edit list hides the preroll",
        clip,
        barcodes=clip.barcodes[start:],
    )
    encode_video(clip, source, get_x264_options())
    run_ffmpeg(f"-ss {float(start / clip.fps)} -i", source, "-c copy -fflags +bitexact", path)

    clip = create_random_clip(corpus)
    kept = [
        range(corpus.rng.randint(2, 5), clip.gop + 3),
        range(3 * clip.gop + 2, clip.frame_count - 2),
    ]
    displayed = [i for run in kept for i in run]
    path = add_video(
        corpus, "two_edits.mp4", "an edit list removes the middle", clip, barcodes=displayed
    )
    encode_video(
        clip, path, get_x264_options(bframes=0), "-video_track_timescale 1000 -movie_timescale 1000"
    )
    tick = int(1000 / clip.fps)
    edits = b"".join(struct.pack(">3I", len(run) * tick, run.start * tick, 1 << 16) for run in kept)
    duration = struct.pack(">I", len(displayed) * tick)
    edit_box(path, "moov/trak/edts/elst", lambda _: struct.pack(">2I", 0, len(kept)) + edits)
    edit_box(path, "moov/trak/tkhd", create_overwriter(20, duration))
    edit_box(path, "moov/mvhd", create_overwriter(16, duration))

    clip = create_random_clip(corpus)
    path = add_video(
        corpus, "long_audio.mkv", "the audio is two seconds longer than the video", clip
    )
    encode_video(
        clip,
        path,
        get_x264_options(),
        "-c:a aac",
        audio_seconds=float(clip.frame_count / clip.fps) + 2,
    )

    head = create_random_clip(corpus, frame_count=corpus.rng.randint(25, 40))
    tail = replace(head, first=head.frame_count)
    path = add_video(
        corpus,
        "joined.ts",
        "two concatenated recordings; the timestamps restart",
        head,
        barcodes=head.barcodes + tail.barcodes,
        times=None,
    )
    parts = [corpus.scratch_directory / "head.ts", corpus.scratch_directory / "tail.ts"]
    for part, part_path in zip((head, tail), parts, strict=True):
        encode_video(part, part_path, get_x264_options(), "-mpegts_flags initial_discontinuity")
    path.write_bytes(b"".join(part.read_bytes() for part in parts))

    clip = create_random_clip(corpus)
    path = add_video(corpus, "cover_first.mp4", "cover art is the first video stream", clip)
    encode_video(clip, source, get_x264_options())
    run_ffmpeg(
        "-i",
        source,
        "-i",
        write_cover_art(corpus),
        "-map 0 -map 1 -c copy -disposition:v:1 attached_pic -fflags +bitexact",
        path,
    )

    def move_tags_before_tracks(moov: bytes) -> bytes:
        return b"".join(
            pack_box(*b) for b in sorted(iterate_boxes(moov), key=lambda b: b[0] == b"trak")
        )

    edit_box(path, "moov", move_tags_before_tracks)


def add_corrupt_videos(corpus: Corpus) -> None:
    # Without B-frames, packet N is frame N.
    for name, options in (
        ("truncated.mp4", get_x264_options(0) + " -movflags +faststart"),
        ("truncated.webm", VP8),
    ):
        clip = create_random_clip(corpus)
        truncated_index = 2 * clip.gop + corpus.rng.randint(2, clip.gop - 2)
        path = add_video(
            corpus,
            name,
            "truncated inside a frame; the header declares more frames",
            clip,
            expect="partial",
            intact=clip.barcodes[:truncated_index],
        )
        encode_video(clip, path, options)
        offset, size = probe_packet_ranges(path)[truncated_index]
        path.write_bytes(path.read_bytes()[: offset + size // 2])

    clip = create_random_clip(corpus)
    path = add_video(
        corpus,
        "mid_gop_start.ts",
        "capture began between keyframes",
        clip,
        expect="partial",
        intact=clip.barcodes[clip.gop :],
    )
    encode_video(clip, path, get_x264_options(bframes=0))
    spans, data = probe_packet_ranges(path), path.read_bytes()
    path.write_bytes(data[: spans[0][0]] + data[spans[clip.gop // 2][0] :])

    clip = create_random_clip(corpus)
    lost = range(2 * clip.gop, 3 * clip.gop)
    path = add_video(
        corpus,
        "zero_filled.mp4",
        "one GOP is zeroed, as by a download that missed a range",
        clip,
        expect="partial",
        intact=[i for i in clip.barcodes if i not in lost],
    )
    encode_video(clip, path, get_x264_options(bframes=0))
    spans = probe_packet_ranges(path)
    start, stop = spans[lost.start][0], spans[lost.stop][0]
    path.write_bytes(create_overwriter(start, bytes(stop - start))(path.read_bytes()))

    path = corpus.add_entry("no_index.mp4", "video", "truncated before the trailing index", "error")
    encode_video(create_random_clip(corpus), path, get_x264_options())
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    path = corpus.add_entry("audio_only.mp4", "video", "an audio track and no video track", "error")
    run_ffmpeg("-f lavfi -i sine=d=1 -b:a 24k -fflags +bitexact", path)
    corpus.add_entry("empty.mp4", "video", "zero bytes", "error").write_bytes(b"")
