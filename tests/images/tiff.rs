//! TIFF files with missing tags, and with crafted zstd and xz streams.

use super::*;

const LZMA: u16 = 34925;
const ZSTD: u16 = 50000;
/// A frame header that declares a window of 128 MiB and no checksum.
const ZSTD_HEADER: &[u8] = b"\x28\xb5\x2f\xfd\0\x88";

/// Returns a greyscale TIFF file that consists of one strip.
fn create_tiff([width, height]: [u16; 2], compression: u16, strip: &[u8]) -> Vec<u8> {
    let len = strip.len() as u16;
    let tags =
        [(256, width), (257, height), (258, 8), (259, compression), (262, 1), (273, 8), (279, len)];
    let entries = tags.map(|(tag, value)| [tag, 3, 1, 0, value, 0]);
    let words = [&[7], entries.as_flattened(), &[0, 0]].concat();
    let mut bytes = [b"II*\0", &u32::from(8 + len).to_le_bytes(), strip].concat();
    bytes.extend(words.into_iter().flat_map(u16::to_le_bytes));
    bytes
}

#[test]
fn photometric_interpretation_is_required_for_several_samples() {
    let remove_tag = |name| patch_bytes(name, b"\x06\x01\x03\0\x01\0\0\0", 0, &[7]);
    assert_eq!(
        get_error(&remove_tag("rgba_lzw.tif")),
        "corrupt TIFF file: 4 samples per pixel but no PhotometricInterpretation"
    );
    assert_eq!(decode_rgb(&remove_tag("fax_4.tif")).unwrap().dim(), (19, 21, 3));
}

#[test]
fn zstd_decoding_stops_at_the_chunk_size() {
    // An RLE block of 128 KiB, and then an invalid block that is within the window.
    let frame = [ZSTD_HEADER, b"\x02\0\x10\x11", b"\x06\0\0"].concat();
    let pixels = decode_rgb(&create_tiff([4, 4], ZSTD, &frame)).unwrap();
    assert_eq!(pixels, Array3::from_elem((4, 4, 3), 0x11));
}

#[test]
fn zstd_and_xz_checksums_are_verified() {
    // Both streams hold 16 bytes of 0x11.
    let zstd = b"\x28\xb5\x2f\xfd\x04\x58\x45\0\0\x10\x11\x11\x01\0\x32\xc0\x02\x8f\x28\xba\x54";
    let xz = b"\xfd7zXZ\0\0\x01\x69\x22\xde\x36\x02\0\x21\x01\x0c\0\0\0\x8f\x98\x41\x9c\
        \xe0\0\x0f\0\x06\x5d\0\x08\xed\x3c\0\0\0\0\0\0\x58\x37\xc9\x68\
        \0\x01\x1e\x10\x90\x9a\x70\xe9\x90\x42\x99\x0d\x01\0\0\0\0\x01YZ";
    for (compression, stream, checksum_offset) in [(ZSTD, &zstd[..], 17), (LZMA, xz, 40)] {
        let mut bytes = create_tiff([4, 4], compression, stream);
        assert_eq!(decode_rgb(&bytes).unwrap(), Array3::from_elem((4, 4, 3), 0x11));
        bytes[8 + checksum_offset] ^= 1;
        let error = get_error(&bytes);
        assert!(error.starts_with("corrupt TIFF file") && error.contains("checksum"), "{error}");
    }
}
