//! Time ranges, chunks, gaps, and synchronization with video.

use std::path::PathBuf;

use framefeed::{AudioOptions, Error, Video, audio_chunks, decode_audio};
use test_support::{H264, MediaFixtures};

use super::chirp::{
    SAMPLE_RATE, assert_matches_chirp, assert_silent, decode_full, decode_range, encode_chirp,
    format_chirp_input, slice_seconds,
};

#[test]
fn time_range_equals_slice_of_full_decode() {
    let fixtures = MediaFixtures::new();
    for (name, options) in [
        ("a.wav", ""),
        ("a.flac", ""),
        ("a.mp3", ""),
        ("a.m4a", "-c:a alac"),
        ("b.wav", "-c:a adpcm_ms"),
        ("a.ac3", ""),
    ] {
        let path = encode_chirp(&fixtures, name, options);
        let full_audio = decode_full(&path);
        for seconds in [0.0..0.5, 0.3..1.7, 2.123..3.5, 3.0..3.0] {
            let audio = decode_range(&path, seconds.clone());
            assert_eq!(audio.start, seconds.start);
            assert!(
                audio.as_slice() == slice_seconds(full_audio.as_slice(), seconds),
                "{name} {audio:?}"
            );
        }
        let tail = decode_range(&path, 3.5..f64::INFINITY);
        assert!(tail.as_slice() == &full_audio.as_slice()[7 * SAMPLE_RATE / 2..], "{name}");
        assert_eq!(decode_range(&path, 9.0..10.0).samples.shape(), [0], "{name}");
        assert_eq!(decode_range(&path, 1e300..f64::INFINITY).samples.shape(), [0], "{name}");
    }
}

#[test]
fn time_range_of_lossy_codec_starts_at_requested_time() {
    let fixtures = MediaFixtures::new();
    for (name, options) in [("a.m4a", ""), ("a.ogg", ""), ("a.opus", ""), ("a.webm", "")] {
        let audio = decode_range(&encode_chirp(&fixtures, name, options), 2.5..3.0);
        assert_eq!(audio.samples.shape(), [SAMPLE_RATE / 2]);
        assert_matches_chirp(audio.as_slice(), 2.5, name);
    }
}

#[test]
fn time_range_counts_from_first_frame_and_full_decode_from_first_sample() {
    let fixtures = MediaFixtures::new();
    // The default AAC coder distorts a pure tone.
    let aac = "aac -aac_coder fast";
    for (name, codec) in [("a.mov", "pcm_s16le"), ("a.mkv", "flac"), ("a.ts", aac)] {
        let late = format!("-itsoffset 0.6 {} {H264} -c:a {codec}", format_chirp_input(4, 48_000));
        let path = fixtures.encode_video(name, &late);
        assert_silent(decode_range(&path, 0.0..0.5).as_slice());
        assert_matches_chirp(decode_range(&path, 1.0..1.5).as_slice(), 0.4, name);
        assert_matches_chirp(decode_range(&path, 3.0..3.5).as_slice(), 2.4, name);

        let early =
            format!("{} {H264} -vf setpts=PTS+0.8/TB -c:a {codec}", format_chirp_input(4, 48_000));
        let path = fixtures.encode_video(name, &early);
        let video = Video::open(&path).unwrap();
        let options = AudioOptions::default().between(video.times()[10]..1.0);
        assert_matches_chirp(decode_audio(&video, &options).unwrap().as_slice(), 0.8 + 0.4, name);
        // A transport stream does not trim the encoder's delay.
        if codec != aac {
            assert_matches_chirp(slice_seconds(decode_full(&path).as_slice(), 0.0..0.5), 0.0, name);
        }
    }
}

#[test]
fn timestamp_gap_is_silence_and_not_corruption() {
    let fixtures = MediaFixtures::new();
    let options = "-af aselect=not(between(t\\,1\\,2)) -c:a pcm_s16le";
    let path = encode_chirp(&fixtures, "a.mka", options);
    let audio = decode_full(&path);
    assert_eq!(audio.skipped, []);
    assert_silent(slice_seconds(audio.as_slice(), 1.1..1.9));
    assert_matches_chirp(slice_seconds(audio.as_slice(), 2.1..3.9), 2.1, "full decode");
    assert_silent(decode_range(&path, 1.5..1.9).as_slice());
    assert_matches_chirp(decode_range(&path, 2.6..3.0).as_slice(), 2.6, "time range");
}

/// Returns a Matroska file of `packet_count` packets of 20 ms, `interval` seconds apart.
fn encode_with_gaps(fixtures: &MediaFixtures, packet_count: usize, interval: f64) -> PathBuf {
    let source = "-f lavfi -i sine=r=8000:samples_per_frame=160";
    let options = format!("-af asetpts=N/160*{interval}/TB -frames:a {packet_count} -c:a pcm_u8");
    fixtures.run_ffmpeg("gaps.mka", &format!("{source} {options}"), &[])
}

#[test]
fn silence_in_gaps_is_limited_by_default() {
    let fixtures = MediaFixtures::new();
    for (packet_count, interval) in [(25, 3500.0), (1400, 60.0), (4000, 2.0)] {
        let path = encode_with_gaps(&fixtures, packet_count, interval);
        let result = decode_audio(&path, &AudioOptions::default());
        assert!(matches!(result, Err(Error::Limit { name: "gap_seconds", .. })), "{result:?}");
        // A time range or a chunk contains only part of the silence.
        let audio = decode_range(&path, interval - 1.0..interval + 1.0);
        assert_silent(slice_seconds(audio.as_slice(), 0.0..0.99));
        assert!(slice_seconds(audio.as_slice(), 1.0..1.02).iter().any(|&sample| sample > 0.1));
        let mut chunks = audio_chunks(&path, 30.0, &AudioOptions::default()).unwrap();
        assert_eq!(chunks.nth(2).unwrap().unwrap().samples.shape(), [30 * SAMPLE_RATE]);
    }
}

#[test]
fn gap_limit_counts_long_gaps_beyond_the_decoded_duration() {
    let (fixtures, mut options) =
        (MediaFixtures::new(), AudioOptions::default().split_stereo(true));
    options.limits.gap_seconds = 0;
    let voice_call = encode_with_gaps(&fixtures, 11, 0.4);
    let audio = decode_audio(voice_call, &options).unwrap();
    let (left, right) = audio.as_slice().split_at(audio.as_slice().len() / 2);
    assert_eq!(left.len(), 4 * SAMPLE_RATE + SAMPLE_RATE / 50);
    assert_silent(slice_seconds(left, 0.05..0.39));
    assert!(left == right && slice_seconds(left, 4.0..4.02).iter().any(|&sample| sample > 0.05));
    let pause =
        encode_chirp(&fixtures, "a.mka", "-af aselect=not(between(t\\,1\\,2.5)) -c:a pcm_s16le");
    assert_eq!(decode_audio(pause, &options).unwrap().skipped, []);

    let path = encode_with_gaps(&fixtures, 3, 5.0);
    options.limits.gap_seconds = 9;
    assert!(matches!(decode_audio(&path, &options), Err(Error::Limit { value: 10, .. })));
    options.limits.gap_seconds = 10;
    assert_eq!(
        decode_audio(&path, &options).unwrap().samples.shape()[1],
        10 * SAMPLE_RATE + SAMPLE_RATE / 50
    );
}

#[test]
fn silence_before_late_audio_is_limited() {
    let fixtures = MediaFixtures::new();
    let late = format!("-itsoffset 80000 {} {H264} -c:a flac", format_chirp_input(1, 8000));
    let options = AudioOptions::default().between(0.0..f64::INFINITY);
    let result = decode_audio(fixtures.encode_video("a.mkv", &late), &options);
    assert!(matches!(result, Err(Error::Limit { name: "gap_seconds", .. })), "{result:?}");
}

#[test]
fn concatenated_streams_decode_in_sequence() {
    let fixtures = MediaFixtures::new();
    for name in ["a.ts", "a.ogg"] {
        let path = encode_chirp(&fixtures, name, "");
        let single_length = decode_full(&path).as_slice().len();
        let second_file = std::fs::read(encode_chirp(&fixtures, name, "")).unwrap();
        let joined = fixtures.write("joined", [std::fs::read(path).unwrap(), second_file].concat());
        let audio = decode_full(&joined);
        assert!(
            audio.as_slice().len().abs_diff(2 * single_length) < SAMPLE_RATE / 20,
            "{name}: {audio:?}"
        );
        assert_eq!(decode_range(&joined, 6.0..7.0).samples.shape(), [SAMPLE_RATE], "{name}");
    }
}

#[test]
fn concatenated_chunks_equal_full_decode() {
    let fixtures = MediaFixtures::new();
    let path = encode_chirp(&fixtures, "a.mp3", "");
    let options = AudioOptions::default().sampling_rate(22_050).between(0.5..3.7);
    let chunks: Vec<_> = audio_chunks(&path, 1.0, &options).unwrap().map(Result::unwrap).collect();
    assert_eq!(chunks.iter().map(|chunk| chunk.start).collect::<Vec<_>>(), [0.5, 1.5, 2.5, 3.5]);
    let joined: Vec<_> = chunks.iter().flat_map(|chunk| chunk.as_slice().to_vec()).collect();
    assert!(joined == decode_audio(&path, &options).unwrap().as_slice());
}

#[test]
fn invalid_options_are_rejected_before_the_file_is_opened() {
    let defaults = AudioOptions::default();
    for options in [
        defaults.sampling_rate(0),
        defaults.between(2.0..1.0),
        defaults.between(-1.0..1.0),
        defaults.between(0.0..f64::NAN),
    ] {
        assert!(matches!(decode_audio("absent", &options), Err(Error::Argument { .. })));
    }
    assert!(matches!(audio_chunks("absent", 0.0, &defaults), Err(Error::Argument { .. })));
}
