#!/usr/bin/env python3
"""Write the test images in this directory, and Pillow's pixels to expected.safetensors.

    pip install pillow==13.1.0 pillow-heif==1.9.0 tifffile imagecodecs numpy safetensors
    python tests/images/generate.py

Pillow writes the formats that it can encode. tifffile and imagecodecs write the layouts that Pillow
only decodes, ffmpeg with libjxl writes an HDR JPEG XL, and the other files are assembled here.
"""

from __future__ import annotations

import io
import struct
import subprocess
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageOps, PngImagePlugin
from safetensors.numpy import save_file

Pixels = NDArray[Any]
Files = Iterator[tuple[str, bytes]]

# Odd, unequal, and more than one block of any codec's chroma.
WIDTH, HEIGHT = 21, 19
ORIENTATION_TAG = 0x0112


def generate_pixels(width: int, height: int) -> Pixels:
    """Return RGBA gradients and edges, without a symmetry that could hide an orientation error."""
    y, x = np.mgrid[:height, :width]
    alpha = (x * 400 // width - 60).clip(0, 255)
    pixels = np.dstack([x * 255 // width, y * 255 // height, (x // 5 + y // 3) % 2 * 220, alpha])
    pixels[2:7, 3:12, :3] = (250, 10, 30)
    return pixels.astype(np.uint8)


RGBA = generate_pixels(WIDTH, HEIGHT)
RGB = np.ascontiguousarray(RGBA[..., :3])
# The low and high bytes differ, so that a byte order error changes the result.
RGB16 = RGB.astype(np.uint16) * 257 ^ 0x55


def create_image(mode: str) -> Image.Image:
    if mode == "CMYK":
        return Image.frombytes(mode, (WIDTH, HEIGHT), RGBA.tobytes())
    if mode == "P":
        return Image.fromarray(RGB).quantize(16)
    return Image.fromarray(RGBA if mode.endswith("A") else RGB).convert(mode)


def encode_image(image: Image.Image | str, format_name: str, **options: Any) -> bytes:
    file = io.BytesIO()
    (create_image(image) if isinstance(image, str) else image).save(file, format_name, **options)
    return file.getvalue()


def encode_oriented(format_name: str, orientation: int, **options: Any) -> bytes:
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = orientation
    return encode_image("RGB", format_name, exif=exif.tobytes(), **options)


def encode_animation(format_name: str, **options: Any) -> bytes:
    return encode_image(
        "RGB", format_name, save_all=True, append_images=[create_image("RGB").rotate(90)], **options
    )


def generate_jpegs() -> Files:
    for name in ("4:4:4", "4:2:2", "4:2:0"):
        yield f"{name.replace(':', '')}.jpg", encode_image("RGB", "JPEG", subsampling=name)
    for name in ("440", "411"):
        yield f"{name}.jpg", bytes(imagecodecs.jpeg8_encode(RGB, level=75, subsampling=name))
    yield "progressive.jpg", encode_image("RGB", "JPEG", progressive=True)
    yield "restarts.jpg", encode_image("RGB", "JPEG", restart_marker_blocks=1)
    yield "lossless.jpg", bytes(imagecodecs.jpeg8_encode(RGB, lossless=True))
    yield "rgb.jpg", encode_image("RGB", "JPEG", keep_rgb=True)
    yield "grey.jpg", encode_image("L", "JPEG")
    cmyk = encode_image("CMYK", "JPEG")
    yield "cmyk.jpg", cmyk
    transform = cmyk.index(b"Adobe") + 11
    yield "ycck.jpg", cmyk[:transform] + b"\2" + cmyk[transform + 1 :]
    yield "two_views.mpo", encode_animation("MPO")
    yield "oriented.jpg", encode_oriented("JPEG", 6)


def build_png_chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def build_interlaced_png() -> bytes:
    parts = [RGB[::8, ::8]]
    for step in (8, 4, 2):
        half = step // 2
        parts += [RGB[::step, half::step], RGB[half::step, ::half]]
    rows = b"".join(b"\0" + row.tobytes() for part in parts for row in part)
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 1)
    chunks = [(b"IHDR", header), (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(build_png_chunk(*chunk) for chunk in chunks)


def generate_pngs() -> Files:
    for name, mode in (("rgb", "RGB"), ("rgba", "RGBA"), ("grey_alpha", "LA"), ("bilevel", "1")):
        yield f"{name}.png", encode_image(mode, "PNG")
    yield "palette_alpha.png", encode_image("P", "PNG", transparency=bytes([0, 90, 200]))
    yield "colour_key.png", encode_image("RGB", "PNG", transparency=(250, 10, 30))
    yield "grey_16.png", encode_image(Image.fromarray(RGB16[..., 0]), "PNG")
    yield "rgb_16.png", bytes(imagecodecs.png_encode(RGB16))
    yield "interlaced.png", build_interlaced_png()
    yield "animated.png", encode_animation("PNG")
    data = encode_oriented("PNG", 8)
    yield "oriented.png", data
    start, stop = data.index(b"eXIf") - 4, data.index(b"IDAT") - 4
    yield "oriented_late.png", data[:start] + data[stop:-12] + data[start:stop] + data[-12:]


def generate_webps_and_gifs() -> Files:
    yield "lossy.webp", encode_image("RGB", "WEBP")
    yield "lossy_alpha.webp", encode_image("RGBA", "WEBP")
    yield "lossless_alpha.webp", encode_image("RGBA", "WEBP", lossless=True)
    yield "animated.webp", encode_animation("WEBP")
    yield "oriented.webp", encode_oriented("WEBP", 5)
    yield "interlaced.gif", encode_image("P", "GIF", interlace=True)
    yield "transparent.gif", encode_image("P", "GIF", interlace=False, transparency=2)
    yield "animated.gif", encode_animation("GIF")


def build_bmp(header: bytes, color_table: bytes, pixels: bytes) -> bytes:
    header = struct.pack("<I", 4 + len(header)) + header + color_table
    start = 14 + len(header)
    return struct.pack("<2s3I", b"BM", start + len(pixels), 0, start) + header + pixels


def build_bmp_header(bits: int, compression: int, height: int = HEIGHT, colours: int = 0) -> bytes:
    return struct.pack("<2i2H6I", WIDTH, height, 1, bits, compression, 0, 0, 0, colours, 0)


def pad_bmp_rows(pixels: Pixels) -> bytes:
    return b"".join(row.tobytes() + bytes(-row.nbytes % 4) for row in pixels)


def generate_bmps() -> Files:
    for name, mode in (("rgb", "RGB"), ("palette", "P"), ("bilevel", "1")):
        yield f"{name}.bmp", encode_image(mode, "BMP")
    words = pad_bmp_rows(RGB16[..., 0] ^ RGB16[..., 1] >> 5)
    yield "555_top_down.bmp", build_bmp(build_bmp_header(16, 0, -HEIGHT), b"", words)
    yield (
        "565.bmp",
        build_bmp(build_bmp_header(16, 3), struct.pack("<3I", 0xF800, 0x7E0, 0x1F), words),
    )
    yield "padded.bmp", build_bmp(build_bmp_header(32, 0), b"", pad_bmp_rows(RGBA))
    masks = struct.pack("<4I", 0xFF, 0xFF00, 0xFF0000, 0xFF000000)
    yield "alpha.bmp", build_bmp(build_bmp_header(32, 3) + masks, b"", pad_bmp_rows(RGBA))

    indices, color_table = np.array(create_image("P")), RGBA[9, :16].tobytes()
    pairs = indices[:, :-1:2] << 4 | indices[:, 1::2]
    header = struct.pack("<4H", WIDTH - 1, HEIGHT, 1, 4)
    yield "os2.bmp", build_bmp(header, RGB[9, :16].tobytes(), pad_bmp_rows(pairs))
    # Each row has an encoded run, an absolute run and a delta.
    for bits, compression, literals in ((8, 1, indices[:, :12]), (4, 2, pairs[:, :6])):
        run = bytes([5, 7 if bits == 8 else 0x37, 0, 12])
        rows = b"".join(run + row.tobytes() + bytes([0, 2, 2, 0, 2, 9, 0, 0]) for row in literals)
        yield (
            f"rle_{bits}.bmp",
            build_bmp(build_bmp_header(bits, compression, colours=16), color_table, rows + b"\0\1"),
        )


def encode_tiff(pixels: Pixels, **options: Any) -> bytes:
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, metadata=None, software=False, **options)
    return file.getvalue()


def generate_tiffs() -> Files:
    yield "uncompressed.tif", encode_image("RGB", "TIFF")
    yield "bigtiff.tif", encode_image("L", "TIFF", big_tiff=True)
    yield "oriented.tif", encode_oriented("TIFF", 7)
    cases: list[tuple[str, str, str, dict[int, int]]] = [
        ("palette_packbits", "P", "packbits", {}),
        ("rgba_lzw", "RGBA", "tiff_lzw", {317: 2}),
        ("grey_alpha_deflate", "LA", "tiff_adobe_deflate", {}),
        ("cmyk_deflate", "CMYK", "tiff_adobe_deflate", {}),
        ("rgb_jpeg", "RGB", "jpeg", {}),
        ("ycbcr_jpeg", "YCbCr", "jpeg", {}),
        ("fax_rle", "1", "tiff_ccitt", {}),
        ("fax_3_reversed", "1", "group3", {262: 0, 266: 2}),
        ("fax_3_2d", "1", "group3", {292: 5}),
        ("fax_4", "1", "group4", {}),
    ]
    for name, mode, compression, tags in cases:
        yield (
            f"{name}.tif",
            encode_image(mode, "TIFF", compression=compression, tiffinfo=tags | {278: 8}),
        )
    options: dict[str, Any] = {"compression": "zlib", "predictor": True, "photometric": "rgb"}
    planes = RGB.transpose(2, 0, 1)
    yield "planar_tiles.tif", encode_tiff(planes, planarconfig="separate", tile=(16, 16), **options)
    yield "rgb_16_big_endian.tif", encode_tiff(RGB16, byteorder=">", **options)
    yield "grey_16.tif", encode_tiff(RGB16[..., 0])
    premultiplied = np.array(create_image("RGBA").convert("RGBa"))
    yield "premultiplied.tif", encode_tiff(premultiplied, extrasamples=[1], **options)


def build_ycbcr_tiff(block_width: int, block_height: int, reference: list[int]) -> bytes:
    """Return a TIFF of subsampled YCbCr in two strips. `reference` is ReferenceBlackWhite."""
    padding = (0, -HEIGHT % block_height), (0, -WIDTH % block_width), (0, 0)
    pixels = np.pad(np.array(create_image("YCbCr")), padding, "edge")
    shape = len(pixels) // block_height, block_height, -1, block_width
    luma = pixels[..., 0].reshape(shape).swapaxes(1, 2)
    chroma = pixels[::block_height, ::block_width, 1:]
    blocks = np.dstack([luma.reshape(*luma.shape[:2], -1), chroma])
    first, second = (
        zlib.compress(part.tobytes()) for part in np.split(blocks, [12 // block_height])
    )
    rationals = b"".join(struct.pack("<2I", value, 1) for value in reference)
    start = 8 + len(rationals)
    tags = {256: [WIDTH], 257: [HEIGHT], 258: [8], 259: [8], 262: [6]}
    tags |= {273: [start, start + len(first)], 277: [3], 278: [12], 279: [len(first), len(second)]}
    tags[530] = [block_width, block_height]
    entries = [struct.pack("<2HI2H", tag, 3, len(v), v[0], v[-1]) for tag, v in tags.items()]
    entries += [struct.pack("<2H2I", 532, 5, 6, 8)] if reference else []
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    data = rationals + first + second
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory


def generate_ycbcr_and_compressed_tiffs() -> Files:
    yield "zstd.tif", encode_image("RGB", "TIFF", compression="zstd", tiffinfo={278: 8, 317: 2})
    yield "lzma.tif", encode_image("RGBA", "TIFF", compression="lzma", tiffinfo={278: 8})
    yield "ycbcr_444.tif", encode_image("YCbCr", "TIFF", compression="tiff_lzw")
    yield "ycbcr_420_limited.tif", build_ycbcr_tiff(2, 2, [15, 235, 128, 240, 128, 240])
    yield "ycbcr_411.tif", build_ycbcr_tiff(4, 1, [])
    data = encode_image("RGB", "TIFF")
    offset = data.index(struct.pack("<HHI", 258, 3, 3))
    entry, depths = struct.pack("<HHII", 258, 3, 4, len(data)), struct.pack("<4H", 8, 8, 8, 1)
    yield "extra_bit_depth.tif", data[:offset] + entry + data[offset + 12 :] + depths


def generate_metadata_orientations() -> Files:
    attribute = '<rdf:Description tiff:Orientation="6"/>'
    element = "<tiff:Orientation>8</tiff:Orientation>"
    yield "xmp.jpg", encode_image("RGB", "JPEG", xmp=attribute.encode())
    yield "xmp_and_exif.jpg", encode_oriented("JPEG", 3, xmp=attribute.encode())
    yield "xmp.webp", encode_image("RGB", "WEBP", xmp=element.encode())
    yield "xmp.tif", encode_image("L", "TIFF", tiffinfo={700: b"<tiff:Orientation>3<"})
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 5
    block = exif.tobytes()
    profile = f"\nexif\n{len(block):8}\n{block[:9].hex()}\n{block[9:].hex()}\n"
    xmp, raw_profile = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    xmp.add_itxt("XML:com.adobe.xmp", attribute, "en", zip=True)
    raw_profile.add_text("XML:com.adobe.xmp", element)
    raw_profile.add_text("Raw profile type exif", profile, zip=True)
    yield "xmp.png", encode_image("RGB", "PNG", pnginfo=xmp)
    yield "raw_profile.png", encode_image("RGB", "PNG", pnginfo=raw_profile)
    data = encode_image("RGB", "PNG")
    for name, kind, body in [
        ("xmp_late.png", b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + element.encode()),
        ("text_late.png", b"tEXt", b"exif\0" + block),
    ]:
        yield name, data[:-12] + build_png_chunk(kind, body) + data[-12:]


def generate_netpbms() -> Files:
    for name, mode in (("rgb.ppm", "RGB"), ("grey.pgm", "L"), ("bilevel.pbm", "1")):
        yield name, encode_image(mode, "PPM")
    size = b"\n# comment\n%d %d\n" % (WIDTH, HEIGHT)
    yield "rgb_16.ppm", b"P6" + size + b"65535\n" + RGB16.astype(">u2").tobytes()
    yield "grey_10.pgm", b"P5" + size + b"1023\n" + (RGB16[..., 0] >> 6).astype(">u2").tobytes()
    yield "max_100.ppm", b"P6" + size + b"100\n" + (RGB % 101).tobytes()
    yield "plain.pgm", b"P2" + size + b"6\n" + " ".join(map(str, RGB[..., 0].flat[:] % 7)).encode()


def generate_tgas_icons_and_qois() -> Files:
    yield "rgb.tga", encode_image("RGB", "TGA")
    yield "rle.tga", encode_image("RGBA", "TGA", rle=True, orientation=1)
    yield "palette.tga", encode_image("P", "TGA", id_section=b"name")
    yield "grey_alpha.tga", encode_image("LA", "TGA", rle=True)
    header = struct.pack("<3B9x2H2B", 0, 0, 2, WIDTH, HEIGHT, 16, 0)
    yield "555.tga", header + ((RGB16[..., 0] ^ RGB16[..., 1] >> 5) & 0x7FFF).tobytes()
    data = encode_image("RGBA", "TGA")
    extension = struct.pack("<H", 495) + bytes(493)
    footer = struct.pack("<I", len(data) - 26) + data[-22:]
    yield "opaque_late.tga", data[:-26] + extension + footer
    sizes = [(8, 8), (WIDTH, HEIGHT)]
    yield "png.ico", encode_image("RGB", "ICO", sizes=sizes)
    yield "bitmap.ico", encode_image("RGBA", "ICO", sizes=sizes, bitmap_format="bmp")
    indices = np.array(create_image("P"))
    header = struct.pack("<I", 40) + build_bmp_header(8, 0, 2 * HEIGHT, colours=16)
    mask = pad_bmp_rows(np.packbits(RGB[..., 2] > 0, axis=1))
    icon = header + RGBA[9, :16].tobytes() + pad_bmp_rows(indices) + mask
    yield (
        "mask.ico",
        struct.pack("<3H4B2H2I", 0, 1, 1, WIDTH, HEIGHT, 16, 0, 1, 8, len(icon), 22) + icon,
    )
    yield "rgb.qoi", encode_image("RGB", "QOI")
    yield "rgba.qoi", encode_image("RGBA", "QOI")


def generate_jpeg_2000s_and_xls() -> Files:
    for name, mode in (("rgb", "RGB"), ("grey_alpha", "LA"), ("cmyk", "CMYK")):
        yield f"{name}.jp2", encode_image(mode, "JPEG2000")
    yield "rgba_tiles.j2k", encode_image("RGBA", "JPEG2000", no_jp2=True, tile_size=(16, 16))
    yield "lossy.jp2", encode_image("RGB", "JPEG2000", irreversible=True, mct=1, quality_layers=[3])
    yield "grey_16.jp2", encode_image(Image.fromarray(RGB16[..., 0]), "JPEG2000")
    yield "rgb_12.jp2", bytes(imagecodecs.jpeg2k_encode(RGB16 >> 4, bitspersample=12))
    encode_jxl = imagecodecs.jpegxl_encode
    yield "rgb.jxl", bytes(encode_jxl(RGB, lossless=True))
    command = "ffmpeg -v error -i - -vf setparams=color_trc=smpte2084 -c:v libjxl -distance 0"
    png = encode_image("RGB", "PNG")
    yield "pq.jxl", subprocess.check_output([*command.split(), "-f", "image2pipe", "-"], input=png)
    yield "rgba_container.jxl", bytes(encode_jxl(RGBA, lossless=True, usecontainer=True))
    yield "grey.jxl", bytes(encode_jxl(RGB[..., 0].copy(), lossless=True))
    yield "lossy.jxl", bytes(encode_jxl(RGB, distance=1.0, lossless=False))


def generate_heifs() -> Files:
    yield "420.avif", encode_image("RGB", "AVIF")
    yield "422_limited.avif", encode_image("RGB", "AVIF", subsampling="4:2:2", range="limited")
    yield "444_alpha.avif", encode_image("RGBA", "AVIF", subsampling="4:4:4")
    yield "grey.avif", encode_image("L", "AVIF", subsampling="4:0:0")
    yield "rgb.avif", bytes(imagecodecs.avif_encode(RGB, level=100))
    avif_10_bit = imagecodecs.avif_encode(RGB16 >> 6, level=70, bitspersample=10, matrix=1)
    yield "bt709_10.avif", bytes(avif_10_bit)
    yield "animated.avif", encode_animation("AVIF")
    for orientation in (2, 5, 6):
        yield f"oriented_{orientation}.avif", encode_oriented("AVIF", orientation)
    yield "alpha.heic", encode_image("RGBA", "HEIF")
    yield "oriented.heic", encode_oriented("HEIF", 7, chroma=444)
    file = io.BytesIO()
    pillow_heif.from_bytes("RGB;16", (WIDTH, HEIGHT), RGB16.tobytes()).save(file)
    yield "10.heic", file.getvalue()
    pillow_heif.options.GRID_TILE_SIZE = 64
    # With several blocks in a tile, corruption can make it end early.
    wide = Image.fromarray(generate_pixels(70, 66)[..., :3])
    yield "grid.heic", encode_image(wide, "HEIF", enc_params={"x265:ctu": "16"})


def decode_with_pillow(data: bytes) -> Pixels:
    """Return Pillow's pixels, with the EXIF orientation applied and composited over white."""
    if imagecodecs.jpegxl_check(data):
        # Pillow reads no JPEG XL, so libjxl is the reference.
        image = Image.fromarray(imagecodecs.jpegxl_decode(data))
    else:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode in ("I", "I;16"):
        # Pillow decodes these correctly, and only its conversion to RGB clips them.
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    pixels = np.array(image.convert("RGBA")).astype(int)
    colour, alpha = pixels[..., :3], pixels[..., 3:]
    return np.asarray((colour * alpha + 255 * (255 - alpha) + 127) // 255, np.uint8)


def main() -> None:
    pillow_heif.register_heif_opener()
    directory = Path(__file__).parent
    files = dict(
        chain(
            generate_jpegs(),
            generate_pngs(),
            generate_webps_and_gifs(),
            generate_bmps(),
            generate_tiffs(),
            generate_ycbcr_and_compressed_tiffs(),
            generate_metadata_orientations(),
            generate_netpbms(),
            generate_tgas_icons_and_qois(),
            generate_jpeg_2000s_and_xls(),
            generate_heifs(),
        )
    )
    for name, data in files.items():
        (directory / name).write_bytes(data)
    expected = {name: decode_with_pillow(data) for name, data in files.items()}
    del expected["pq.jxl"]  # It is tone-mapped.
    save_file(expected, directory / "expected.safetensors")


if __name__ == "__main__":
    main()
