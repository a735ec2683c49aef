//! Validation of the boxes and markers of JPEG 2000 files.

use super::*;

const SIZ: &[u8] = b"\xff\x51";
const SOT: &[u8] = b"\xff\x90\0\x0a";
/// One layer, no decomposition levels, and code-blocks of 64x64.
const COD: &[u8] = b"\xff\x52\0\x0c\0\0\0\x01\0\0\x04\x04\0\x01";
/// 32 layers, and precincts of 1x1.
const SMALL_PRECINCT_COD: &[u8] = b"\xff\x52\0\x0d\x01\0\0\x20\0\0\x04\x04\0\x01\0";
const SMALL_PRECINCT_COC: &[u8] = b"\xff\x53\0\x0a\0\x01\0\x04\x04\0\x01\0";

/// Returns a square codestream with one tile-part. `main_header` and `tile_header` are segments.
fn create_codestream(
    [side, tile_side]: [u32; 2],
    subsampling: u8,
    component_count: u8,
    [main_header, tile_header]: [&[u8]; 2],
) -> Vec<u8> {
    let mut bytes = vec![0xff, 0x4f, 0xff, 0x51, 0, 38 + 3 * component_count, 0, 0];
    bytes.extend([side, side, 0, 0, tile_side, tile_side, 0, 0].map(u32::to_be_bytes).concat());
    bytes.extend([0, component_count]);
    bytes.extend([7, subsampling, subsampling].repeat(component_count.into()));
    let sot_fields = [0, 0, 0, 0, 0, 15 + tile_header.len() as u8, 0, 1];
    let qcd = b"\xff\x5c\0\x04\x40\x40";
    [&bytes, main_header, qcd, SOT, &sot_fields, tile_header, b"\xff\x93\0\xff\xd9"].concat()
}

#[test]
fn tile_count_is_limited() {
    for subsampling in [1, 255] {
        let error = get_error(&create_codestream([16384, 1], subsampling, 1, [COD, b""]));
        assert_eq!(error, "corrupt JPEG 2000 file: 268435456 tiles exceed the maximum of 65535");
    }
}

#[test]
fn component_count_is_limited() {
    let expected = "unsupported JPEG 2000 file: pixels of 5 components";
    assert_eq!(get_error(&create_codestream([8, 8], 1, 5, [COD, b""])), expected);
    let cmap = [&b"\0\0\0\x1ccmap"[..], &[0; 20]].concat();
    let pclr = [&b"\0\0\0\x15pclr\0\x01\x05"[..], &[7; 10]].concat();
    for child in [cmap, pclr] {
        let mut bytes = insert_bytes("rgb.jp2", b"\0\0\0\x0fcolr", &child);
        let length_offset = find_offset(&bytes, b"jp2h") - 1;
        bytes[length_offset] += child.len() as u8;
        assert_eq!(get_error(&bytes), expected);
    }
}

#[test]
fn working_memory_includes_code_blocks() {
    let mut loader = Loader::default();
    loader.limits.working_bytes = 32 << 20;
    let cod_and_coc = [COD, SMALL_PRECINCT_COC].concat();
    let decode = |headers| decode_source(&loader, create_codestream([512, 512], 1, 1, headers));
    assert_eq!(decode([COD, b""]).unwrap().dim(), (512, 512, 3));
    for headers in [
        [SMALL_PRECINCT_COD, b""],
        [&cod_and_coc, b""],
        [COD, SMALL_PRECINCT_COD],
        [COD, SMALL_PRECINCT_COC],
    ] {
        let error = decode(headers).err();
        let is_limited =
            matches!(error, Some(Error::Limit { unit: "bytes of working memory", .. }));
        assert!(is_limited, "{headers:?}: {error:?}");
    }
}

#[test]
fn segment_nested_in_another_is_rejected() {
    let mut header = [COD, SMALL_PRECINCT_COD].concat();
    header[3] += SMALL_PRECINCT_COD.len() as u8;
    let error = get_error(&create_codestream([8, 8], 1, 1, [&header, b""]));
    assert_eq!(error, "corrupt JPEG 2000 file: invalid segment 0xff52 at offset 45");
    let error = get_error(&patch_bytes("rgb.jp2", SIZ, 3, &[0x2f + 14]));
    assert_eq!(error, "corrupt JPEG 2000 file: invalid SIZ segment");
}

#[test]
fn missing_tile_is_rejected() {
    let bytes = read_fixture("rgba_tiles.j2k");
    let end = find_offset(&bytes, &[SOT, &[0, 3]].concat());
    let error = get_error(&[&bytes[..end], b"\xff\xd9"].concat());
    assert_eq!(error, "corrupt JPEG 2000 file: tile 3 of 4 has no tile-part");
}

#[test]
fn last_tile_part_may_have_zero_length_field() {
    for (name, tile_index) in [("rgb.jp2", 0), ("rgba_tiles.j2k", 3)] {
        let bytes = patch_bytes(name, &[SOT, &[0, tile_index]].concat(), 6, &[0; 4]);
        assert_eq!(decode_rgb(&bytes).unwrap(), load_expected(name));
        assert_eq!(get_error(&bytes[..bytes.len() - 9]), "the JPEG 2000 file is truncated");
    }
}

#[test]
fn bytes_after_the_codestream_are_ignored() {
    for name in ["rgb.jp2", "rgba_tiles.j2k"] {
        for suffix in [&b"\n"[..], b"trailing bytes"] {
            let bytes = [&read_fixture(name), suffix].concat();
            assert_eq!(decode_rgb(&bytes).unwrap(), load_expected(name));
        }
    }
}
