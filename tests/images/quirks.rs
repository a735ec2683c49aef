//! Nonconforming files that image viewers accept.

use framefeed::{Device, MediaKind, Model, Options, Orientation, Processor};
use ndarray::s;

use super::*;

#[test]
fn harmless_jpeg_warnings_are_ignored() {
    let long_comment = [&b"\xff\xfe\xff\xff"[..], &[0xff; 0xfffd]].concat();
    let trailer = b"\xff\xd8 a motion photo's video".to_vec();
    for (case, bytes) in [
        ("junk between segments", insert_bytes("420.jpg", b"\xff\xdb", b"junk")),
        ("padding after the scan", insert_bytes("420.jpg", b"\xff\xd9", &[0; 400])),
        ("a few stray bytes after it", insert_bytes("420.jpg", b"\xff\xd9", b"left in the buffer")),
        ("an unknown JFIF version", patch_bytes("420.jpg", b"JFIF", 5, &[2])),
        ("zeroed scan parameters", patch_bytes("420.jpg", b"\xff\xda", 11, &[0; 3])),
        ("a long segment", insert_bytes("420.jpg", b"\xff\xdb", &long_comment)),
        ("a trailer", [read_fixture("420.jpg"), trailer].concat()),
    ] {
        assert_eq!(decode_rgb(&bytes).unwrap(), load_expected("420.jpg"), "{case}");
    }
}

#[test]
fn extraneous_jpeg_bytes_are_accepted_after_valid_padding() {
    let mut rng = fastrand::Rng::with_seed(0);
    let extraneous = Vec::from_iter((0..258).map(|_| rng.u8(..0xff)));
    for name in ["420.jpg", "grey.jpg", "progressive.jpg", "restarts.jpg", "lossless.jpg"] {
        let bytes = insert_bytes(name, b"\xff\xd9", &extraneous);
        assert_eq!(decode_rgb(&bytes).unwrap(), load_expected(name), "{name}");
    }
}

#[test]
fn missing_end_marker_is_accepted() {
    for (name, marker_bytes) in [
        ("420.jpg", 2),
        ("progressive.jpg", 2),
        ("rgb.png", 12),
        ("interlaced.png", 12),
        ("rle_8.bmp", 4),
    ] {
        let bytes = read_fixture(name);
        let actual = decode_rgb(&bytes[..bytes.len() - marker_bytes]).unwrap();
        assert_eq!(actual, load_expected(name), "{name}");
    }
}

#[test]
fn exif_is_found_after_xmp_and_ignored_if_unreadable() {
    let after_xmp = insert_bytes("oriented.jpg", b"\xff\xe1", b"\xff\xe1\0\x10http://ns.adob");
    assert_eq!(decode_rgb(&after_xmp).unwrap(), load_expected("oriented.jpg"));
    let unreadable = patch_bytes("oriented.jpg", b"Exif", 6, b"????");
    assert_eq!(decode_rgb(&unreadable).unwrap(), load_expected("420.jpg"));
}

#[test]
fn exif_orientation_ignores_other_corrupt_entries() {
    let processor = crate::configure_cpu_processor().build().unwrap();
    // The block declares three entries. The first points outside it, and the third is missing.
    let block = |entry: &[u8]| {
        [b"II*\0\x08\0\0\0\x03\0\x0f\x01\x02\0\x40\0\0\0\xff\xff\xff\xff\x12\x01", entry].concat()
    };
    for (entry, tag) in [
        (&b"\x03\0\x01\0\0\0\x06\0\0\0"[..], 6),
        (b"\x04\0\x01\0\0\0\x08\0\0\0", 8),
        (b"\x03\0\x01\0\0\0\x09\0\0\0", 1),
        (b"\x02\0\x01\0\0\0\x06\0\0\0", 1),
        (b"\x03\0\x01\0\0\0\x06", 1),
    ] {
        let block = block(entry);
        let segment = [b"\xff\xe1\0", &[block.len() as u8 + 8][..], b"Exif\0\0", &block].concat();
        let bytes = insert_bytes("420.jpg", b"\xff\xdb", &segment);
        let plan = processor.plan(MediaKind::Image, [&bytes], &Options::default()).unwrap();
        let actual = plan.image_info(0).unwrap().orientation;
        assert_eq!(actual, Orientation::from_exif(tag), "{entry:?}");
    }
}

#[test]
fn webp_flags_of_missing_chunks_are_ignored() {
    let mut bytes = patch_bytes("oriented.webp", b"EXIF", 0, b"JUNK");
    assert_eq!(decode_rgb(&bytes).unwrap(), load_expected("lossy.webp"));
    let flags = find_offset(&bytes, b"VP8X") + 8;
    bytes[flags] |= 0b1_0100;
    assert_eq!(decode_rgb(&bytes).unwrap(), load_expected("lossy.webp"));
}

#[test]
fn webp_canvas_around_the_first_frame_is_white() {
    let mut bytes = read_fixture("animated.webp");
    let flags = find_offset(&bytes, b"VP8X") + 8;
    // Clear the alpha flag, and widen the canvas by 3 pixels.
    bytes[flags] &= !0b1_0000;
    bytes[flags + 4] += 3;
    let actual = decode_rgb(&bytes).unwrap();
    assert_eq!(actual.slice(s![.., ..21, ..]), load_expected("animated.webp"));
    assert_eq!(actual.slice(s![.., 21.., ..]), Array3::from_elem((19, 3, 3), 255));
}

#[test]
fn offset_gif_frame_enlarges_the_screen() {
    let moved = patch_bytes("interlaced.gif", b",\0\0\0\0\x15\0", 1, &[3, 0, 2, 0]);
    let actual = decode_rgb(&moved).unwrap();
    assert_eq!(actual.slice(s![2.., 3.., ..]), load_expected("interlaced.gif"));
    let margins = [s![..2, .., ..], s![.., ..3, ..]].map(|margin| actual.slice(margin));
    assert!(margins.iter().flatten().all(|&value| value == 255));
}

#[test]
fn bmp_run_is_clipped_to_its_row() {
    let overlong = patch_bytes("rle_8.bmp", b"\0\x02\x02\0\x02\x09", 4, &[200]);
    assert_eq!(decode_rgb(&overlong).unwrap(), load_expected("rle_8.bmp"));
}

#[test]
fn heif_crop_outside_the_image_is_ignored() {
    // The coded picture is 64x64, so this moves the window by (2, 1) from its top left corner.
    let crop = |numbers: [i32; 8]| {
        let clap = numbers.map(i32::to_be_bytes);
        decode_rgb(&patch_bytes("10.heic", b"clap", 4, clap.as_flattened()))
    };
    let uncropped = decode_rgb(&read_fixture("10.heic")).unwrap();
    assert_eq!(crop([10, 1, 8, 1, -25, 1, -54, 2]).unwrap(), uncropped.slice(s![1..9, 2..12, ..]));
    assert_eq!(crop([10, 1, 8, 1, 40, 1, 0, 1]).unwrap().dim(), (64, 64, 3));
    assert_eq!(crop([10, 0, 8, 1, 0, 0, 0, 1]).unwrap().dim(), (64, 64, 3));
}

#[test]
fn hdr_image_is_tone_mapped() {
    let coded = decode_rgb(&read_fixture("grey.avif")).unwrap();
    // The code point of each transfer function, and its level for diffuse white (BT.2408).
    for (transfer, white) in [(16, 148), (18, 191)] {
        let mapped = decode_rgb(&patch_bytes("grey.avif", b"nclx", 7, &[transfer])).unwrap();
        let whites: Vec<_> =
            coded.iter().zip(&mapped).filter(|(level, _)| level.abs_diff(white) < 4).collect();
        assert!(!whites.is_empty() && whites.iter().all(|&(_, &level)| level > 210), "{whites:?}");
    }
}

#[test]
fn tone_mapping_is_reported_and_requires_corrections() {
    let avifs = [read_fixture("grey.avif"), patch_bytes("grey.avif", b"nclx", 7, &[16])];
    let jxls = ["rgb.jxl", "pq.jxl"].map(read_fixture);
    for ([sdr, hdr], corrections) in
        [(&avifs, true), (&avifs, false), (&jxls, true), (&jxls, false)]
    {
        let builder = Processor::builder(Model::preset("qwen2-vl").unwrap()).device(Device::Cpu);
        let processor = builder.corrections(corrections).build().unwrap();
        let [(is_sdr_mapped, sdr), (is_hdr_mapped, hdr)] = [sdr, hdr].map(|bytes| {
            let plan = processor.plan(MediaKind::Image, [bytes], &Options::default()).unwrap();
            (plan.items()[0].corrections.tone_mapped, plan.execute(Default::default()).unwrap().0)
        });
        let changed = sdr.as_bytes().unwrap() != hdr.as_bytes().unwrap();
        assert_eq!([is_sdr_mapped, is_hdr_mapped, changed], [false, corrections, corrections]);
    }
}

#[test]
#[cfg(feature = "cli")]
fn extraneous_jpeg_bytes_log_one_warning() {
    const CHILD_VARIABLE: &str = "FRAMEFEED_TEST_CHILD";
    if std::env::var_os(CHILD_VARIABLE).is_some() {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        decode_rgb(&read_fixture("420.jpg")).unwrap();
        decode_rgb(&insert_bytes("420.jpg", b"\xff\xd9", &b"unused".repeat(9))).unwrap();
        return;
    }
    let name = "images::quirks::extraneous_jpeg_bytes_log_one_warning";
    let stderr = test_support::process::run_test_in_subprocess(name, &[(CHILD_VARIABLE, "1")]);
    assert_eq!(stderr.matches("extraneous bytes before the end marker").count(), 1, "{stderr}");
}
