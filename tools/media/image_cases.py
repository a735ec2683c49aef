"""The image files: opaque, transparent and corrupt."""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import barcode
from barcode import Frame
from corpus import Corpus

ORIENTATION_TAG = 0x0112
ERROR_PAGE = b"<!doctype html><title>Not found</title><p>This file is no longer here.</p>\n"


def create_random_pattern(corpus: Corpus) -> Frame:
    width, height = (side - corpus.rng.choice((1, 3, 5)) for side in corpus.choose_size())
    return barcode.draw_pattern(corpus.rng.randrange(4095), width, height)


def add_image(
    corpus: Corpus, name: str, description: str, expected: Frame, **overrides: Any
) -> Path:
    """Record that `name` decodes to `expected`, and write those pixels as a PNG."""
    pixels = f"expected/{name}.png"
    Image.fromarray(expected).save(corpus.output_directory / pixels)
    lossy = name.endswith(".jpg")
    properties = {
        "width": expected.shape[1],
        "height": expected.shape[0],
        "pixels": pixels,
        "mean_tolerance": 4 if lossy else 1,
        "max_tolerance": None if lossy else 1,
    }
    return corpus.add_entry(name, "image", description, **(properties | overrides))


def encode_png(
    width: int, height: int, depth: int, color_type: int, rows: Sequence[bytes]
) -> bytes:
    """Encode raw rows as a PNG, for layouts Pillow cannot write or should not hold in memory."""

    def pack_chunk(kind: bytes, body: bytes) -> bytes:
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    compressor = zlib.compressobj(9)
    data = b"".join(compressor.compress(b"\0" + row) for row in rows) + compressor.flush()
    header = struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + pack_chunk(b"IHDR", header)
        + pack_chunk(b"IDAT", data)
        + pack_chunk(b"IEND", b"")
    )


def convert_to_gray(pattern: Frame) -> Frame:
    return np.repeat(pattern[..., 1:2], 3, axis=2)


def add_opaque_images(corpus: Corpus) -> None:
    cases: list[tuple[str, str, str, dict[str, Any]]] = [
        ("baseline.jpg", "4:2:0 JPEG with odd sides", "RGB", {"quality": 95}),
        ("progressive.jpg", "progressive JPEG", "RGB", {"quality": 95, "progressive": True}),
        ("gray.jpg", "one-channel JPEG", "L", {"quality": 95}),
        ("cmyk.jpg", "CMYK JPEG without a profile", "CMYK", {"quality": 95}),
        ("really_png.jpg", "a PNG with a JPEG's name", "RGB", {"format": "PNG"}),
        ("lossless.webp", "lossless WebP", "RGB", {"lossless": True}),
    ]
    for name, description, mode, options in cases:
        pattern = (
            convert_to_gray(create_random_pattern(corpus))
            if mode == "L"
            else create_random_pattern(corpus)
        )
        Image.fromarray(pattern).convert(mode).save(
            add_image(corpus, name, description, pattern), **options
        )

    orientations: list[tuple[str, int, Callable[[Frame], Frame]]] = [
        ("jpg", 6, lambda f: np.rot90(f, 1)),
        ("jpg", 3, lambda f: np.rot90(f, 2)),
        ("jpg", 5, lambda f: f.swapaxes(0, 1)),
        ("png", 8, lambda f: np.rot90(f, 3)),
    ]
    for suffix, orientation, to_stored in orientations:
        pattern, exif = create_random_pattern(corpus), Image.Exif()
        exif[ORIENTATION_TAG] = orientation
        path = add_image(
            corpus, f"exif_{orientation}.{suffix}", f"EXIF orientation {orientation}", pattern
        )
        Image.fromarray(to_stored(pattern)).save(path, exif=exif, quality=95)

    for name, description, color_type in (
        ("gray_16bit.png", "16-bit gray PNG", 0),
        ("rgb_16bit.png", "16-bit RGB PNG", 2),
    ):
        pattern = (
            create_random_pattern(corpus)
            if color_type
            else convert_to_gray(create_random_pattern(corpus))
        )
        samples = (pattern if color_type else pattern[..., 0]).astype(np.uint16) * 257
        # Alter the low byte, so that a decoder must use the high byte.
        rows = [row.astype(">u2").tobytes() for row in samples ^ 0x7F]
        path = add_image(corpus, name, description, pattern)
        path.write_bytes(encode_png(pattern.shape[1], pattern.shape[0], 16, color_type, rows))

    for name, height, width in (
        ("one_pixel.png", 1, 1),
        ("three_rows.png", 3, corpus.rng.randint(40, 90)),
    ):
        pixels = np.frombuffer(corpus.rng.randbytes(height * width * 3), np.uint8).reshape(
            height, width, 3
        )
        path = add_image(
            corpus, name, "so few rows that they could be mistaken for channels", pixels
        )
        Image.fromarray(pixels).save(path)


def add_transparent_images(corpus: Corpus) -> None:
    convention = "transparency is composited on white"

    pattern = create_random_pattern(corpus)
    alpha = np.linspace(-100, 400, pattern.shape[1]).clip(0, 255).astype(np.uint8)
    alpha = np.broadcast_to(alpha[:, None], (*pattern.shape[:2], 1))
    expected = (pattern * (alpha / 255) + 255 - alpha).round().astype(np.uint8)
    path = add_image(
        corpus, "rgba.png", "alpha ramp over hidden colors", expected, convention=convention
    )
    Image.fromarray(np.dstack([pattern, alpha])).save(path)

    key = barcode.COLORS[0]
    for name, description in (
        ("palette_key.png", "palette PNG with one transparent entry"),
        ("rgb_key.png", "RGB PNG with one transparent color"),
    ):
        pattern = create_random_pattern(corpus)
        expected = np.where((pattern == key).all(axis=2, keepdims=True), 255, pattern).astype(
            np.uint8
        )
        path = add_image(corpus, name, description, expected, convention=convention)
        if name.startswith("rgb"):
            Image.fromarray(pattern).save(path, transparency=key)
            continue
        palette, indices = np.unique(pattern.reshape(-1, 3), axis=0, return_inverse=True)
        image = Image.fromarray(indices.reshape(pattern.shape[:2]).astype(np.uint8))
        image.putpalette(palette.tobytes())
        image.save(path, transparency=palette.tolist().index(list(key)))


def add_corrupt_images(corpus: Corpus) -> None:
    pattern, buffer = create_random_pattern(corpus), io.BytesIO()
    Image.fromarray(pattern).save(buffer, "JPEG", quality=95)
    data = buffer.getvalue()

    invalid_exif = b"Exif\0\0" + b"not a TIFF header"
    path = add_image(corpus, "bad_exif.jpg", "valid pixels, invalid EXIF block", pattern)
    path.write_bytes(
        data[:2] + b"\xff\xe1" + struct.pack(">H", len(invalid_exif) + 2) + invalid_exif + data[2:]
    )
    path = add_image(
        corpus, "no_end_marker.jpg", "lacks only its last two bytes", pattern, expect="partial"
    )
    path.write_bytes(data[:-2])
    corpus.add_entry("truncated.jpg", "image", "half a JPEG", "error").write_bytes(
        data[: len(data) // 2]
    )
    corpus.add_entry("error_page.jpg", "image", "HTML saved as a JPEG", "error").write_bytes(
        ERROR_PAGE
    )

    side = 8 * corpus.rng.randint(2600, 2700)
    path = corpus.add_entry(
        "huge_blank.png",
        "image",
        f"valid {side} x {side} blank scan, 1.3 GB as RGB",
        "error",
        convention="rejected from its header by a default pixel limit",
    )
    path.write_bytes(encode_png(side, side, 1, 0, [b"\xff" * (side // 8)] * side))
