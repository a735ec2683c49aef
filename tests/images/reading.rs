//! Valid files, and the detection of formats.

use framefeed::MediaKind;

use super::*;

fn is_still_image<'a>(source: impl Into<Source<'a>>) -> bool {
    source.into().kind().unwrap() == MediaKind::Image
}

#[test]
fn output_matches_pillow() {
    for name in list_fixtures() {
        let tolerance = match &*name {
            // HEIC uses the video colour conversion, and Pillow's plugin truncates 10 bits to 8 first.
            "10.heic" => 3,
            // The standards of these lossy formats leave the rounding to the decoder.
            "lossy.jp2" | "lossy.jxl" => 1,
            _ => name.ends_with(".heic").into(),
        };
        let expected = load_expected(&name);
        let actual = decode_source(&Loader::default(), get_path(&name)).expect(&name);
        assert_eq!(actual.dim(), expected.dim(), "{name}");
        let mut samples = actual.indexed_iter();
        let mismatch =
            samples.find(|&(index, sample)| sample.abs_diff(expected[index]) > tolerance);
        assert_eq!(mismatch, None, "{name}");
    }
}

#[test]
fn animations_and_videos_are_not_still_images() {
    for name in list_fixtures() {
        let is_animated = matches!(&*name, "animated.avif" | "animated.gif" | "animated.webp");
        let is_still = is_still_image(get_path(&name));
        assert_eq!(is_still, !is_animated, "{name}");
    }
    for video in [
        &b"\0\0\0\x18ftypisom\0\0\0\0isomavc1"[..],
        b"\0\0\x01\0moov\0\0\0\x6cmvhd",
        b"\x1a\x45\xdf\xa3\x9f\x42\x86\x81",
        b"RIFF\0\0\0\0AVI LIST",
        b"\0\0\0\x01\x67\x64\0\x1f",
    ] {
        assert!(!is_still_image(video), "{}", video.escape_ascii());
        assert_eq!(get_error(video), "not a known image format");
    }
}

#[test]
fn tga_detection_requires_every_field_and_the_file_size() {
    let valid = read_fixture("rgb.tga");
    assert!(!is_still_image(&valid[..valid.len() / 2]));
    for (offset, value) in
        [(1, 1), (1, 2), (2, 1), (2, 4), (5, 1), (12, 0), (15, 9), (16, 7), (17, 64)]
    {
        let mut bytes = valid.clone();
        bytes[offset] = value;
        assert!(!is_still_image(&bytes), "{value} at offset {offset}");
    }
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..2000 {
        // Small values, as in quiet PCM audio, after an ID length that starts no signature.
        let bytes = Vec::from_iter([5].into_iter().chain((0..400).map(|_| rng.u8(..33))));
        assert!(!is_still_image(&bytes), "{:?}", &bytes[..18]);
    }
}

#[test]
fn unsupported_format_is_named() {
    for (content, name) in [
        (&b"II\xbc\x01\x08\0"[..], "JPEG XR"),
        (b"%PDF-1.7\n", "PDF"),
        (b"<?xml version=\"1.0\"?>\n<svg/>", "SVG"),
        (b"\xef\xbb\xbf\n<!DOCTYPE HTML><p>Gone<svg/>", "HTML"),
        (b"{ \"error\": 403 }", "JSON"),
        (b"\0\0\0\x10ftypcrx \0\0\0\x01", "camera raw"),
    ] {
        assert!(is_still_image(content), "{name}");
        assert_eq!(get_error(content), format!("the content is {name}, not a supported image"));
    }
}

#[test]
fn pixel_limit_is_checked_from_the_header() {
    for name in list_fixtures() {
        let (height, width, _) = load_expected(&name).dim();
        let error = create_loader(width * height - 1).image(get_path(&name)).err();
        assert!(matches!(error, Some(Error::Limit { unit: "pixels", .. })), "{name}: {error:?}");
    }
}

#[test]
fn file_changed_after_open_is_rejected() {
    let copy = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&copy, read_fixture("420.jpg")).unwrap();
    let image = Loader::default().image(copy.path()).unwrap();
    std::fs::write(&copy, read_fixture("oriented.jpg")).unwrap();
    let error = image.load(Default::default()).err().unwrap();
    assert_eq!(get_message(error), "the file has changed since its header was read");
}
