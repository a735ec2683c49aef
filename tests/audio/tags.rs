//! Tags and padding are neither audio nor corruption.

use std::fs;

use framefeed::Source;
use test_support::{MediaFixtures, list_audio_packets};

use super::chirp::{SAMPLE_RATE, decode_full, decode_range, encode_chirp};

/// Formats in which a tag can be between any two frames.
const RAW_FORMATS: [(&str, &str); 5] = [
    ("vbr.mp3", "-q:a 4 -write_xing 0 -id3v2_version 0"),
    ("a.mp2", ""),
    ("a.aac", "-aac_coder fast"),
    ("a.ac3", ""),
    ("a.eac3", ""),
];

const OTHER_FORMATS: [(&str, &str); 11] = [
    ("xing.mp3", ""),
    ("a.dts", "-strict -2"),
    ("a.flac", ""),
    ("a.wv", ""),
    ("a.tta", ""),
    ("a.wav", ""),
    ("mp3.wav", "-c:a libmp3lame"),
    ("a.aiff", ""),
    ("a.ogg", "-c:a libvorbis"),
    ("a.mka", "-c:a flac"),
    ("a.m4a", "-c:a alac"),
];

/// Returns an ID3v1, an ID3v2 and an APE tag. The last two contain `payload_size` random bytes.
fn build_tags(payload_size: usize) -> [Vec<u8>; 3] {
    let mut rng = fastrand::Rng::with_seed(1);
    let payload = &Vec::from_iter((0..payload_size).map(|_| rng.u8(..)))[..];
    let id3v1 = [&b"TAG"[..], &[b' '; 124], &[0xff]].concat();
    let size = [21, 14, 7, 0].map(|shift| (payload.len() >> shift) as u8 & 0x7f);
    let id3v2 = [b"ID3\x04\0\x10", &size[..], payload, b"3DI\x04\0\x10", &size].concat();
    let build_ape_header = |flags: u32| {
        let fields = [2000, payload.len() as u32 + 32, 1, flags, 0, 0].map(u32::to_le_bytes);
        [b"APETAGEX", fields.as_flattened()].concat()
    };
    let ape = [&build_ape_header(0xa000_0000), payload, &build_ape_header(0x8000_0000)].concat();
    [id3v1, id3v2, ape]
}

/// Returns each kind of tag, alone and with others or padding, and its description.
fn list_tag_sequences() -> Vec<(&'static str, Vec<u8>)> {
    let [id3v1, id3v2, ape] = build_tags(50_000);
    let (lyrics, zeros) = (b"LYRICSBEGININD0000210000021LYRICS200", [0; 700]);
    vec![
        ("APE, Lyrics3v2, ID3v1", [&ape[..], lyrics, &id3v1].concat()),
        ("Lyrics3v1, ID3v1", [&b"LYRICSBEGINla laLYRICSEND"[..], &id3v1].concat()),
        ("extended ID3v1", [&b"TAG+"[..], &[b' '; 223], &id3v1].concat()),
        ("zeros, ID3v1", [&zeros[..], &id3v1].concat()),
        ("ID3v1, zeros", [&id3v1[..], &zeros].concat()),
        ("ID3v2, zeros", [&id3v2[..], &zeros].concat()),
        ("small ID3v2", build_tags(63)[1].clone()),
        ("ID3v1", id3v1),
        ("ID3v2", id3v2),
        ("APE", ape),
    ]
}

/// Asserts that `bytes` with each of `tags`, which `join` adds, decode to the same samples.
fn assert_ignored(bytes: &[u8], tags: &[(&str, Vec<u8>)], join: fn(&[u8], &[u8]) -> Vec<u8>) {
    let expected = decode_full(bytes);
    for (description, tag) in tags {
        let audio = decode_full(Source::from(join(bytes, tag)).named(*description));
        assert_eq!(audio.warning(), None, "file signature {:?}", &bytes[..4]);
        assert!(audio.as_slice() == expected.as_slice(), "{:?}: {audio:?}", &bytes[..4]);
    }
}

#[test]
fn leading_tags_are_ignored() {
    let (fixtures, mut tags) = (MediaFixtures::new(), list_tag_sequences());
    tags.push(("ID3v2 beyond the probe size", build_tags(3 << 19)[1].clone()));
    for (name, options) in RAW_FORMATS.into_iter().chain(OTHER_FORMATS) {
        let bytes = fs::read(encode_chirp(&fixtures, name, &format!("-t 1 {options}"))).unwrap();
        // Zero padding is indistinguishable from the zeros that begin an MP4 file.
        tags.retain(|(_, tag)| bytes[0] != 0 || !tag.ends_with(&[0; 700]));
        assert_ignored(&bytes, &tags, |bytes, tag| [tag, bytes].concat());
    }
}

#[test]
fn trailing_tags_and_zeros_are_ignored() {
    let (fixtures, mut tags) = (MediaFixtures::new(), list_tag_sequences());
    tags.extend([("1 zero", vec![0]), ("20,000 zeros", vec![0; 20_000])]);
    for (name, options) in RAW_FORMATS.into_iter().chain(OTHER_FORMATS) {
        let bytes = fs::read(encode_chirp(&fixtures, name, &format!("-t 1 {options}"))).unwrap();
        if name != "xing.mp3" {
            assert_ignored(&bytes, &tags, |bytes, tag| [bytes, tag].concat());
            continue;
        }
        // FFmpeg does not trim the encoder's padding if a file is much larger than it declares.
        let expected = decode_full(&bytes);
        for (description, tag) in &tags {
            let audio = decode_full([&bytes[..], tag].concat());
            assert_eq!(audio.warning(), None, "{description}");
            let is_trimmed = !description.contains("zeros");
            assert!(!is_trimmed || audio.as_slice() == expected.as_slice(), "{description}");
            assert!((SAMPLE_RATE..SAMPLE_RATE + 836).contains(&audio.as_slice().len()));
        }
    }
}

#[test]
fn tags_between_concatenated_files_are_ignored() {
    let (fixtures, mut failures) = (MediaFixtures::new(), Vec::new());
    for (name, options) in RAW_FORMATS {
        let bytes = fs::read(encode_chirp(&fixtures, name, &format!("-t 1.5 {options}"))).unwrap();
        let expected = decode_full(bytes.repeat(3));
        let mut tags = list_tag_sequences();
        tags.push(("16 zeros", vec![0; 16]));
        for (description, tag) in tags {
            let path = fixtures.write("joined", [&bytes[..]; 3].join(&tag[..]));
            let (audio, range) = (decode_full(&path), decode_range(&path, 4.0..4.25));
            let expected_range = &expected.as_slice()[4 * SAMPLE_RATE..][..SAMPLE_RATE / 4];
            // AC-3 dithers, so a range equals the full decode only approximately.
            let is_range_equal = name.ends_with("ac3") || range.as_slice() == expected_range;
            if !audio.skipped.is_empty()
                || audio.as_slice() != expected.as_slice()
                || !is_range_equal
            {
                failures.push(format!("{name} with {description}: {audio:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn bytes_after_the_declared_sample_count_are_ignored() {
    let fixtures = MediaFixtures::new();
    for name in ["a.mp3", "a.flac", "a.wv"] {
        let bytes = fs::read(encode_chirp(&fixtures, name, "")).unwrap();
        for fill_byte in [0x55, 0xff] {
            let audio = decode_full([&bytes[..], &[fill_byte; 1500]].concat());
            assert_eq!(audio.warning(), None, "{name} {fill_byte}");
            assert!(audio.as_slice() == decode_full(&bytes).as_slice(), "{name} {fill_byte}");
        }
    }
}

#[test]
fn tags_and_padding_within_the_data_chunk_of_a_wave_file_are_ignored() {
    let (fixtures, [id3v1, id3v2, _]) = (MediaFixtures::new(), build_tags(5000));
    for (codec, prefix, suffix) in [
        ("pcm_s16le", &[][..], &[0][..]),
        ("pcm_s24le", &[], &[0]),
        ("libgsm_ms -ar 8000", &[], &[0]),
        ("libmp3lame", &id3v2, &id3v1),
        ("libmp3lame", &[], &[0; 1000]),
    ] {
        let path = encode_chirp(&fixtures, "a.wav", &format!("-c:a {codec}"));
        let bytes = fs::read(&path).unwrap();
        let size_offset = memchr::memmem::find(&bytes, b"data").unwrap() + 4;
        let (size, rest) = bytes[size_offset..].split_first_chunk().unwrap();
        let data = [prefix, &rest[..u32::from_le_bytes(*size) as usize], suffix].concat();
        let size = (data.len() as u32).to_le_bytes();
        let audio = decode_full([&bytes[..size_offset], &size, &data].concat());
        assert_eq!(audio.warning(), None, "{codec}");
        assert!(audio.as_slice() == decode_full(&path).as_slice(), "{codec}");
    }
}

#[test]
fn zeros_that_replace_frames_are_reported() {
    let fixtures = MediaFixtures::new();
    for (name, options) in RAW_FORMATS.into_iter().chain([("xing.mp3", ""), ("a.flac", "")]) {
        let path = encode_chirp(&fixtures, name, &format!("{options} -af aecho -b:a 128k"));
        let (bytes, packets) = (fs::read(&path).unwrap(), list_audio_packets(&path));
        let [first, last] = [2, 3].map(|fifth| packets[packets.len() * fifth / 5].start);
        for range in [first..last, first + 20..bytes.len()] {
            let mut bytes = bytes.clone();
            bytes[range.clone()].fill(0);
            assert_ne!(decode_full(bytes).skipped, [], "{name} {range:?}");
        }
    }
}

#[test]
fn long_zero_fill_from_a_frame_boundary_is_reported() {
    let fixtures = MediaFixtures::new();
    let bytes = fs::read(encode_chirp(&fixtures, "a.ac3", "-t 1")).unwrap();
    assert_ne!(decode_full([bytes, vec![0; 100_000]].concat()).skipped, []);
}

#[test]
fn overwritten_last_frame_of_an_mp3_is_reported() {
    let fixtures = MediaFixtures::new();
    let path = encode_chirp(&fixtures, "a.mp3", "");
    let (mut bytes, packets) = (fs::read(&path).unwrap(), list_audio_packets(&path));
    bytes[packets[packets.len() - 2].start..].fill(0x55);
    assert_ne!(decode_full(bytes).skipped, []);
}

#[test]
fn truncation_is_reported_behind_a_tag() {
    let (fixtures, [_, id3v2, _]) = (MediaFixtures::new(), build_tags(5000));
    for name in ["a.wav", "a.aiff", "a.flac", "a.mp3"] {
        let bytes = fs::read(encode_chirp(&fixtures, name, "")).unwrap();
        assert!(
            decode_full([&id3v2, &bytes[..bytes.len() - 4000]].concat()).is_truncated,
            "{name}"
        );
    }
}
