//! Which of several audio tracks is decoded.

use std::path::PathBuf;

use framefeed::{AudioOptions, Error, Source, decode_audio};
use test_support::{H264, MediaFixtures};

use super::chirp::{SAMPLE_RATE, assert_matches_chirp, decode_range, format_chirp_input};

/// Returns a video with three audio tracks, which last 1, 2 and 4 seconds.
fn encode_tracks(fixtures: &MediaFixtures, name: &str, options: &str) -> PathBuf {
    let inputs = [1, 2, 4].map(|seconds| format_chirp_input(seconds, 44_100)).join(" ");
    fixtures.encode_video(name, &format!("{inputs} -map 0 -map 1 -map 2 -map 3 {H264} {options}"))
}

fn decode_duration_seconds<'a>(source: impl Into<Source<'a>>, track: Option<usize>) -> usize {
    let mut options = AudioOptions::default();
    options.track = track;
    let audio = decode_audio(source, &options).unwrap();
    assert_eq!(audio.skipped, []);
    (audio.as_slice().len() + SAMPLE_RATE / 2) / SAMPLE_RATE
}

#[test]
fn default_track_is_decoded_unless_another_is_selected() {
    let fixtures = MediaFixtures::new();
    let options = "-disposition:a 0 -disposition:a:2 default -c:a alac";
    for name in ["a.mp4", "a.mov", "a.mkv"] {
        let path = encode_tracks(&fixtures, name, options);
        let seconds =
            [None, Some(0), Some(1), Some(2)].map(|track| decode_duration_seconds(&path, track));
        assert_eq!(seconds, [4, 1, 2, 4], "{name}");
        // Decoding a time range reopens the file to seek.
        assert_matches_chirp(decode_range(&path, 3.0..3.5).as_slice(), 3.0, name);
        let options = AudioOptions::default().track(1).between(1.5..3.0);
        let sample_count = decode_audio(&path, &options).unwrap().as_slice().len();
        // Matroska's timestamps are milliseconds.
        assert!(
            sample_count.abs_diff(SAMPLE_RATE / 2) <= SAMPLE_RATE / 1000,
            "{name}: {sample_count}"
        );
    }
}

#[test]
fn first_track_is_decoded_without_a_default_flag() {
    let fixtures = MediaFixtures::new();
    for name in ["a.ts", "a.mpg", "a.avi"] {
        let path = encode_tracks(&fixtures, name, "-c:a mp2");
        let seconds =
            [None, Some(0), Some(1), Some(2)].map(|track| decode_duration_seconds(&path, track));
        assert_eq!(seconds, [1, 1, 2, 4], "{name}");
        let result = decode_audio(&path, &AudioOptions::default().track(3));
        assert!(matches!(result, Err(Error::Argument { .. })), "{name}: {result:?}");
    }
    let options = "-c:a mp2 -metadata:s:a language=eng -disposition:a:0 visual_impaired";
    assert_eq!(decode_duration_seconds(encode_tracks(&fixtures, "described.ts", options), None), 2);
}

#[test]
fn track_without_a_decoder_is_skipped() {
    let fixtures = MediaFixtures::new();
    for (name, codec, id, unknown_id) in
        [("a.mov", "alac", "alac", "zzzz"), ("a.mkv", "flac", "A_FLAC", "A_ZZZZ")]
    {
        let options = format!("-c:a aac -c:a:0 {codec} -disposition:a 0 -disposition:a:0 default");
        let mut bytes = std::fs::read(encode_tracks(&fixtures, name, &options)).unwrap();
        while let Some(offset) = memchr::memmem::find(&bytes, id.as_bytes()) {
            bytes[offset..][..id.len()].copy_from_slice(unknown_id.as_bytes());
        }
        assert_eq!(decode_duration_seconds(&bytes, None), 2, "{name}");
        let error = decode_audio(&bytes, &AudioOptions::default().track(0)).unwrap_err();
        assert!(error.to_string().contains("no decoder"), "{name}: {error}");
    }
}

#[test]
fn track_without_packets_is_skipped() {
    let fixtures = MediaFixtures::new();
    for name in ["a.mkv", "a.ts"] {
        let path = encode_tracks(&fixtures, name, "-c:a mp2 -bsf:a:0 noise=drop=1");
        assert_eq!(decode_duration_seconds(&path, None), 2, "{name}");
    }
}
