//! The contract of `ImageReader` that the public API hides. `tests/images` compares with Pillow.

use std::path::Path;

use super::*;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/images");

fn open_fixture(name: &str) -> ImageReader<'static> {
    ImageReader::open(&Encoded::Path(Path::new(DIRECTORY).join(name)), &Limits::default()).unwrap()
}

fn decode_strips(name: &str, strip_rows: usize) -> Vec<u8> {
    let reader = open_fixture(name);
    let mut pixels = vec![strip_rows as u8; reader.pitch() * reader.info().stored.height];
    let mut strips = pixels.chunks_mut(reader.pitch() * strip_rows);
    reader.decode(|mut decoder| strips.try_for_each(|rows| decoder.read_rows(rows))).expect(name);
    pixels
}

#[test]
fn output_is_independent_of_strip_height() {
    let file = std::fs::read(Path::new(DIRECTORY).join("expected.safetensors")).unwrap();
    for name in safetensors::SafeTensors::deserialize(&file).unwrap().names() {
        let expected = decode_strips(name, 100);
        for strip_rows in [1, 4, 5] {
            assert_eq!(decode_strips(name, strip_rows), expected, "{name} in {strip_rows} rows");
        }
    }
}

#[test]
fn header_reports_format_and_channels() {
    for (name, format, channels) in [
        ("grey.jpg", "JPEG", Channels::Grey),
        ("cmyk.jpg", "JPEG", Channels::Rgb),
        ("grey_alpha.png", "PNG", Channels::GreyAlpha),
        ("colour_key.png", "PNG", Channels::Rgba),
        ("lossy.webp", "WebP", Channels::Rgb),
        ("transparent.gif", "GIF", Channels::Rgba),
        ("padded.bmp", "BMP", Channels::Rgb),
        ("fax_4.tif", "TIFF", Channels::Grey),
        ("444_alpha.avif", "AVIF", Channels::Rgba),
        ("grid.heic", "HEIC", Channels::Rgb),
    ] {
        let reader = open_fixture(name);
        assert_eq!(reader.info().format, format);
        assert_eq!(reader.decode(Ok).unwrap().channels(), channels);
    }
}

#[test]
fn decoder_moves_between_threads_and_rejects_invalid_output_sizes() {
    let reader = open_fixture("420.jpg");
    let expected = decode_strips("420.jpg", 100);
    let mut actual = vec![0; expected.len()];
    let (top, bottom) = actual.split_at_mut(reader.pitch());
    let mut decoder: ImageDecoder<'_> =
        std::thread::scope(|scope| scope.spawn(|| reader.decode(Ok)).join()).unwrap().unwrap();
    assert!(matches!(decoder.read_rows(&mut top[1..]), Err(Error::Argument { .. })));
    decoder.read_rows(top).unwrap();
    std::thread::scope(|scope| scope.spawn(|| decoder.read_rows(bottom)).join()).unwrap().unwrap();
    assert!(matches!(decoder.read_rows(top), Err(Error::Argument { .. })));
    assert_eq!(actual, expected);
}

#[test]
fn jpeg_slices_match_the_full_image() {
    assert!(open_fixture("420.jpg").find_slices().is_none());
    let reader = open_fixture("restarts.jpg");
    let slices = reader.find_slices().unwrap();
    let expected = decode_strips("restarts.jpg", 100);
    let (height, pitch, mut slice_count) = (reader.info().stored.height, reader.pitch(), 0);
    for (start, end) in (1..=height).flat_map(|end| (0..end).map(move |start| (start, end))) {
        let (mut decoder, first_row) = slices.open_decoder(start..end).unwrap();
        let mut actual = vec![0; (end - first_row) * pitch];
        decoder.read_rows(&mut actual).unwrap();
        let expected_rows = &expected[start * pitch..end * pitch];
        assert_eq!(&actual[(start - first_row) * pitch..], expected_rows);
        slice_count += usize::from(first_row > 0);
    }
    assert!(slice_count > 0);
}
