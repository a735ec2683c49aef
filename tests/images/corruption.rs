//! Corrupt and unsupported files cause an error, never synthesized pixels or a panic.

use super::*;

#[test]
fn truncated_file_is_rejected_unless_no_pixel_is_lost() {
    for name in list_fixtures() {
        let bytes = read_fixture(&name);
        let expected = decode_rgb(&bytes).unwrap();
        // Test every length near the end, where decoders tend to synthesize missing data.
        for len in (0..bytes.len()).filter(|len| len % 7 == 0 || bytes.len() - len < 40) {
            match decode_rgb(&bytes[..len]) {
                Ok(_) if name.contains("_late.") => {}
                Ok(pixels) => assert!(pixels == expected, "{name} truncated to {len}"),
                Err(error) => assert!(matches!(error, Error::Media { .. }), "{name}: {error}"),
            }
        }
    }
}

#[test]
fn truncation_error_names_the_format() {
    for (name, format) in [
        ("420.jpg", "JPEG"),
        ("progressive.jpg", "JPEG"),
        ("rgb.png", "PNG"),
        ("lossy.webp", "WebP"),
        ("interlaced.gif", "GIF"),
        ("rgb.bmp", "BMP"),
        ("uncompressed.tif", "TIFF"),
        ("420.avif", "AVIF"),
        ("grid.heic", "HEIC"),
        ("rgb.jxl", "JPEG XL"),
        ("rgb.ppm", "Netpbm"),
        ("bitmap.ico", "ICO"),
        ("rle.tga", "TGA"),
    ] {
        let bytes = read_fixture(name);
        let error = get_error(&bytes[..bytes.len() - 30]);
        assert_eq!(error, format!("the {format} file is truncated"));
    }
}

#[test]
fn progressive_jpeg_truncated_between_scans_is_rejected() {
    let bytes = read_fixture("progressive.jpg");
    let tables = (0..bytes.len()).filter(|&offset| bytes[offset..].starts_with(b"\xff\xc4"));
    let errors: Vec<_> = tables.map(|offset| get_error(&bytes[..offset])).collect();
    assert!(errors.len() > 5);
    assert!(errors.iter().all(|error| error.ends_with("truncated")), "{errors:?}");
}

#[test]
fn extraneous_jpeg_bytes_are_rejected_after_invalid_padding() {
    for name in ["420.jpg", "progressive.jpg"] {
        let mut bytes = insert_bytes(name, b"\xff\xd9", &b"unused".repeat(9));
        // The last bit of these scans is padding.
        let scan_end = find_offset(&bytes, b"unused");
        bytes[scan_end - 1] &= !1;
        assert!(get_error(&bytes).contains("extraneous bytes before marker 0xd9"), "{name}");
    }
}

#[test]
fn jpeg_scan_count_is_limited() {
    let bytes = read_fixture("progressive.jpg");
    let start = find_offset(&bytes, b"\xff\xda");
    let end = start + find_offset(&bytes[start..], b"\xff\xc4");
    // A first scan that holds all the bits of its coefficients may be repeated without a warning.
    let mut scan = bytes[start..end].to_vec();
    scan[13] = 0;
    let create_jpeg =
        |scan_count: usize| [&bytes[..start], &scan.repeat(scan_count), b"\xff\xd9"].concat();
    assert!(decode_rgb(&create_jpeg(100)).is_ok());
    assert_eq!(get_error(&create_jpeg(101)), "unsupported JPEG file: more than 100 scans");
}

#[test]
fn incomplete_heic_tile_is_rejected() {
    let valid = read_fixture("grid.heic");
    let start = find_offset(&valid, b"mdat");
    for offset in start..start + 300 {
        let mut bytes = valid.clone();
        bytes[offset] = 0xff;
        // Undecoded samples are zero, which converts to this green.
        let corner =
            decode_rgb(&bytes).map(|pixels| [0, 1, 2].map(|channel| pixels[(63, 63, channel)]));
        assert_ne!(corner.ok(), Some([0, 135, 0]), "corruption at {offset}");
    }
}

#[test]
fn pixel_limit_applies_to_webp_bitstream_larger_than_canvas() {
    for name in ["lossy_alpha.webp", "animated.webp"] {
        let bytes = patch_bytes(name, b"\x9d\x01\x2a", 3, &[0, 0x10, 0, 0x20]);
        let error = create_loader(1000).image(&bytes).err().unwrap();
        assert_eq!(get_message(error), "33554432 pixels exceed the limit of 1000 (limits.pixels)");
    }
}

/// Returns `grid.heic` with `suffix` appended to the innermost box of `box_path`.
fn extend_grid_box(box_path: &[&[u8; 4]], suffix: &[u8]) -> Vec<u8> {
    let (mut bytes, mut end) = (read_fixture("grid.heic"), 0);
    for kind in box_path {
        let start = find_offset(&bytes, *kind) - 4;
        let size = bytes[start..].first_chunk_mut().unwrap();
        end = start + u32::from_be_bytes(*size) as usize;
        *size = ((end - start + suffix.len()) as u32).to_be_bytes();
    }
    [&bytes[..end], suffix, &bytes[end..]].concat()
}

#[test]
fn heic_tile_count_and_parameter_set_size_are_limited() {
    let mut bytes = extend_grid_box(&[b"meta", b"iref", b"dimg"], &[0, 2].repeat(256));
    let count = find_offset(&bytes, b"dimg") + 6;
    bytes[count] = 1;
    let sides = find_offset(&bytes, b"\0\0\0\x40\0\0\0\x40");
    [bytes[sides + 3], bytes[sides + 7]] = [2, 2];
    assert_eq!(get_error(&bytes), "unsupported HEIC file: 260 tiles of only 2x2");

    let bytes = extend_grid_box(&[b"meta", b"iprp", b"ipco", b"hvcC"], &[0; 20_000]);
    assert_eq!(get_error(&bytes), "unsupported HEIC file: parameter sets of 20109 bytes");
}

#[test]
fn pixel_limit_includes_jpeg_tile_rows_outside_the_tiff_image() {
    // An image of 42x1, in two tiles that are both this JPEG of 21x19.
    let jpeg = read_fixture("grey.jpg");
    let (offset, len) = (8, jpeg.len() as u16);
    let tags: [(u16, &[u16]); 9] = [
        (256, &[42]),
        (257, &[1]),
        (258, &[8]),
        (259, &[7]),
        (262, &[1]),
        (322, &[21]),
        (323, &[19]),
        (324, &[offset; 2]),
        (325, &[len; 2]),
    ];
    let entries = tags
        .map(|(tag, values)| [tag, 3, values.len() as u16, 0, values[0], values[values.len() - 1]]);
    let words = [&[9], entries.as_flattened(), &[0, 0]].concat();
    let mut bytes = [b"II*\0", &u32::from(offset + len).to_le_bytes(), &jpeg[..]].concat();
    bytes.extend(words.into_iter().flat_map(u16::to_le_bytes));

    let decode_with_limit = |pixels| decode_source(&create_loader(pixels), &bytes);
    assert_eq!(decode_with_limit(42 * 19).unwrap().dim(), (1, 42, 3));
    assert!(matches!(decode_with_limit(42 * 19 - 1), Err(Error::Limit { .. })));
}

#[test]
fn png_palette_with_incomplete_entry_is_rejected() {
    for len in [4, 767] {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, 1, 1);
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette(vec![0; len]);
        encoder.write_header().unwrap().write_image_data(&[0]).unwrap();
        let raster_error = framefeed::Raster::read_png(&bytes, &Limits::default()).err().unwrap();
        for error in [get_error(&bytes), raster_error.to_string()] {
            assert_eq!(error, format!("corrupt PNG file: invalid palette size {len}"));
        }
    }
}

/// Returns the little-endian TIFF fixture `name` with the SHORT `tag` set to `value`.
fn set_tiff_tag(name: &str, tag: u16, value: u16) -> Vec<u8> {
    let entry = [&tag.to_le_bytes()[..], b"\x03\0\x01\0\0\0"].concat();
    patch_bytes(name, &entry, 8, &value.to_le_bytes())
}

#[test]
fn error_message_names_the_cause() {
    let zero_tail = |name: &str, len: usize| {
        let mut bytes = read_fixture(name);
        bytes.iter_mut().rev().take(len).for_each(|byte| *byte = 0);
        bytes
    };
    let jpeg_error = "corrupt JPEG file: corrupt JPEG data";
    let empty_error = "corrupt BMP file: width and height must be at least 1, got 0x19";
    let avif_error = "corrupt AVIF file: a coded picture cannot be decoded";
    for (bytes, message) in [
        (patch_bytes("420.jpg", b"\xff\xda", 60, b"\xff\xd9"), jpeg_error),
        (insert_bytes("restarts.jpg", b"\xff\xd1", &b"unused".repeat(9)), jpeg_error),
        (patch_bytes("restarts.jpg", b"\xff\xd1", 1, b"\xd5"), jpeg_error),
        (patch_bytes("420.jpg", b"\xff\xc0", 4, &[12]), "unsupported JPEG file: sample precision"),
        (patch_bytes("420.jpg", b"\xff\xc0", 5, &[0xf0; 4]), "3804422400 pixels exceed"),
        (zero_tail("rgb.png", 16), "corrupt PNG file: checksum mismatch"),
        (zero_tail("interlaced.png", 16), "corrupt PNG file: checksum mismatch"),
        (patch_bytes("rgb.bmp", b"BM", 30, &[4]), "unsupported BMP file: compression 4"),
        (patch_bytes("rgb.bmp", b"BM", 18, &[0]), empty_error),
        (set_tiff_tag("uncompressed.tif", 259, 50001), "unsupported TIFF file: compression"),
        (set_tiff_tag("zstd.tif", 256, 22), "corrupt TIFF file: a strip or tile"),
        (set_tiff_tag("lzma.tif", 256, 22), "corrupt TIFF file: a strip or tile"),
        (set_tiff_tag("fax_4.tif", 257, 25), "corrupt TIFF file: 3 strips or tiles of 21x8"),
        (set_tiff_tag("uncompressed.tif", 262, 8), "unsupported TIFF file: CIELAB"),
        (set_tiff_tag("uncompressed.tif", 262, 32803), "unsupported TIFF file: camera raw"),
        (set_tiff_tag("fax_4.tif", 257, 24), "corrupt TIFF file"),
        (set_tiff_tag("rgba_lzw.tif", 256, 22), "corrupt TIFF file: a strip or tile"),
        (set_tiff_tag("rgb_jpeg.tif", 256, 22), "corrupt TIFF file: a strip or tile"),
        (set_tiff_tag("cmyk_deflate.tif", 256, 22), "corrupt TIFF file: a strip or tile"),
        (patch_bytes("420.avif", b"mdat", 8, &[0xff; 8]), avif_error),
        (patch_bytes("420.avif", b"ispe", 11, &[40]), "corrupt AVIF file: a coded picture does"),
        (patch_bytes("420.avif", b"av01", 0, b"jpeg"), "unsupported AVIF file: item type jpeg"),
        (patch_bytes("grid.heic", b"dimg", 7, &[3]), "corrupt HEIC file: 3 tiles of 64x64"),
        (patch_bytes("420.avif", b"iloc", 15, &[1]), "unsupported AVIF file: external item data"),
    ] {
        let error = get_message(decode_rgb(&bytes).expect_err(message));
        assert!(error.starts_with(message), "{error:?} is not {message:?}");
    }
}
