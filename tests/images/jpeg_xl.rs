//! JPEG XL files with a truncated header or many layers.

use std::time::{Duration, Instant};

use framefeed::Deadline;

use super::*;

/// Returns a black image of 512x256, whose modular frames are blended by addition.
fn create_layered_image(layer_count: usize) -> Vec<u8> {
    let layers = b"\x08\x23\x40\0\x0c\0\x4b\x20\x18".repeat(layer_count - 1);
    [&b"\xff\x0a\xff\x07"[..], &layers, b"\x08\x23\x12\x0c\0\x4b\x20\x18"].concat()
}

#[test]
fn truncated_header_is_rejected() {
    assert_eq!(get_error(&read_fixture("rgb.jxl")[..3]), "the JPEG XL file is truncated");
}

#[test]
fn layer_count_is_limited() {
    let create_small_image = |layer_count| {
        let mut bytes = create_layered_image(layer_count);
        // The size header of an 8x8 image.
        bytes[2..4].copy_from_slice(&[0x41, 6]);
        bytes
    };
    assert_eq!(decode_rgb(&create_small_image(128)).unwrap().dim(), (8, 8, 3));
    for layer_count in [129, 20_000] {
        let error = get_error(&create_small_image(layer_count));
        assert_eq!(error, "unsupported JPEG XL file: more than 128 layers");
    }
}

#[test]
fn deadline_interrupts_small_image_with_many_layers() {
    // The speed depends on the build profile, so the layer count doubles until decoding is slow.
    let (mut layer_count, mut bytes, mut full_duration) = (1, Vec::new(), Duration::ZERO);
    while full_duration < Duration::from_secs(1) && layer_count < 128 {
        layer_count *= 2;
        bytes = create_layered_image(layer_count);
        let start = Instant::now();
        assert_eq!(decode_rgb(&bytes).unwrap().dim(), (256, 512, 3));
        full_duration = start.elapsed();
    }

    let start = Instant::now();
    let error = Deadline::after(full_duration / 10).run(|| decode_rgb(&bytes)).err();
    let elapsed = start.elapsed();
    assert!(matches!(error, Some(Error::TimedOut)), "{error:?}");
    assert!(elapsed < full_duration / 2, "{elapsed:?} of {full_duration:?}");
}
