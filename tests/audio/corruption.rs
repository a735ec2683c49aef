//! Decoding continues after corrupt data, stays in sync, and reports the skipped time ranges.

use std::path::Path;

use framefeed::{AudioOptions, Error, audio_chunks, decode_audio};
use test_support::{MediaFixtures, list_audio_packets};

use super::chirp::{
    SAMPLE_RATE, assert_matches_chirp, assert_silent, compute_rms_error, decode_full, decode_range,
    encode_chirp, slice_seconds,
};

/// Returns the file with the second quarter of its packets zeroed, from byte `offset` of each.
fn corrupt_packets(path: &Path, offset: usize) -> Vec<u8> {
    let (mut bytes, packets) = (std::fs::read(path).unwrap(), list_audio_packets(path));
    for packet in &packets[packets.len() / 4..packets.len() / 2] {
        bytes[packet.start + offset..packet.end].fill(0);
    }
    bytes
}

#[test]
fn undecodable_packets_become_silence_of_equal_duration() {
    let fixtures = MediaFixtures::new();
    for (name, offset) in [("a.m4a", 0), ("a.aac", 7), ("a.flac", 40)] {
        let path = encode_chirp(&fixtures, name, "");
        let (intact, audio) = (decode_full(&path), decode_full(corrupt_packets(&path, offset)));
        let [skipped] = &audio.skipped[..] else { panic!("{name}: {:?}", audio.skipped) };
        assert!(
            (skipped.start - 1.0).abs() < 0.15 && (skipped.end - 2.0).abs() < 0.15,
            "{name} {skipped:?}"
        );
        assert_silent(slice_seconds(audio.as_slice(), 1.2..1.8));
        assert!(audio.as_slice().len().abs_diff(intact.as_slice().len()) <= 1, "{name}");
        let [actual, expected] =
            [&audio, &intact].map(|audio| slice_seconds(audio.as_slice(), 2.3..3.9));
        assert!(compute_rms_error(actual, expected.iter().copied()) < 0.02, "{name}");
        assert!(audio.warning().unwrap().starts_with("audio: skipped damage at "));
    }
}

#[test]
fn corrupt_container_range_is_skipped() {
    let fixtures = MediaFixtures::new();
    for (name, options) in [
        ("a.ogg", "-c:a libopus -vbr off -page_duration 200000"),
        ("a.mka", "-c:a pcm_s16le -cluster_time_limit 200"),
    ] {
        let mut bytes = std::fs::read(encode_chirp(&fixtures, name, options)).unwrap();
        let length = bytes.len();
        bytes[length / 4..length / 2].fill(0xff);
        let audio = decode_full(bytes);
        assert!(audio.skipped.iter().any(|skipped| skipped.contains(&1.5)), "{name}: {audio:?}");
        let resumed = audio.skipped.last().unwrap().end + 0.1;
        assert_matches_chirp(slice_seconds(audio.as_slice(), resumed..3.9), resumed, name);
    }
}

#[test]
fn audio_after_corrupt_range_stays_in_sync_without_timestamps() {
    let fixtures = MediaFixtures::new();
    for (name, options) in [
        ("a.mp3", ""),
        ("a.mp2", ""),
        ("a.ac3", ""),
        ("a.eac3", ""),
        ("pcm.avi", "-c:a pcm_s16le"),
        ("mp3.avi", "-c:a libmp3lame"),
        ("ac3.avi", "-c:a ac3"),
    ] {
        let path = encode_chirp(&fixtures, name, options);
        let intact = decode_full(&path);
        assert_eq!(intact.skipped, [], "{name}");
        for fill_byte in [0, 0xa5] {
            let mut bytes = std::fs::read(&path).unwrap();
            let length = bytes.len();
            bytes[length * 3 / 10..length / 2].fill(fill_byte);
            let audio = decode_full(bytes);
            assert!(audio.skipped.iter().any(|range| range.contains(&1.5)), "{name}: {audio:?}");
            assert!(!audio.is_truncated, "{name}");
            let [actual, expected] =
                [&audio, &intact].map(|audio| slice_seconds(audio.as_slice(), 2.6..3.9));
            assert!(
                compute_rms_error(actual, expected.iter().copied()) < 0.02,
                "{name} {fill_byte}: {audio:?}"
            );
        }
    }
}

#[test]
fn corrupt_range_of_variable_bit_rate_is_estimated_from_its_size() {
    let fixtures = MediaFixtures::new();
    for (name, options) in [("a.aac", ""), ("a.mp3", "-q:a 2")] {
        let path =
            fixtures.run_ffmpeg(name, &format!("-f lavfi -i anoisesrc=d=4:seed=1 {options}"), &[]);
        let (mut bytes, packets) = (std::fs::read(&path).unwrap(), list_audio_packets(&path));
        bytes[packets[packets.len() / 2].start..packets[packets.len() * 3 / 4].start].fill(0xa5);
        let audio = decode_full(bytes);
        assert!(audio.skipped.iter().any(|range| range.contains(&2.5)), "{name}: {audio:?}");
        let error = audio.as_slice().len().abs_diff(decode_full(&path).as_slice().len());
        assert!(error < SAMPLE_RATE / 10, "{name}: {audio:?}");
    }
}

#[test]
fn frame_that_fails_its_checksum_is_reported() {
    let fixtures = MediaFixtures::new();
    for name in ["a.ac3", "a.eac3", "a.flac", "a.tta", "a.wv"] {
        let path = encode_chirp(&fixtures, name, "");
        let mut bytes = std::fs::read(&path).unwrap();
        let packets = list_audio_packets(&path);
        let packet = &packets[packets.len() / 2];
        bytes[packet.end - 1 - packet.len() / 8] ^= 1;
        let audio = decode_full(bytes);
        assert_eq!((audio.skipped.len(), audio.is_truncated), (1, false), "{name}: {audio:?}");
        assert!(
            audio.as_slice().len().abs_diff(decode_full(&path).as_slice().len()) <= 1,
            "{name}"
        );
    }
}

#[test]
fn packet_loss_in_transport_stream_is_reported() {
    let fixtures = MediaFixtures::new();
    let path = encode_chirp(&fixtures, "a.ts", "-c:a aac -pes_payload_size 0");
    let (mut bytes, packets) = (std::fs::read(&path).unwrap(), list_audio_packets(&path));
    bytes.drain(packets[packets.len() / 4].start..packets[packets.len() / 2].start);
    let audio = decode_full(bytes);
    assert!(audio.skipped.iter().any(|skipped| skipped.contains(&1.5)), "{audio:?}");
    assert!(audio.as_slice().len().abs_diff(decode_full(&path).as_slice().len()) <= 1);
}

#[test]
fn corruption_is_reported_only_by_the_range_or_chunk_that_contains_it() {
    let fixtures = MediaFixtures::new();
    let path =
        fixtures.write("corrupt.m4a", corrupt_packets(&encode_chirp(&fixtures, "a.m4a", ""), 0));
    assert_eq!(decode_range(&path, 2.2..3.0).skipped, []);
    assert_eq!(decode_range(&path, 0.5..1.5).skipped, decode_full(&path).skipped);
    let chunks = audio_chunks(&path, 0.7, &AudioOptions::default()).unwrap();
    let counts: Vec<_> = chunks.map(|chunk| chunk.unwrap().skipped.len()).collect();
    assert_eq!(counts, [0, 1, 0, 0, 0, 0]);
}

#[test]
fn truncated_file_returns_its_samples_and_reports_the_end() {
    let fixtures = MediaFixtures::new();
    for (name, options) in [("a.flac", ""), ("a.m4a", "-movflags +faststart")] {
        let path = encode_chirp(&fixtures, name, options);
        let packets = list_audio_packets(&path);
        let audio =
            decode_full(&std::fs::read(path).unwrap()[..packets[packets.len() / 2].start + 30]);
        assert_matches_chirp(slice_seconds(audio.as_slice(), 1.0..1.8), 1.0, name);
        assert!(
            matches!(&audio.skipped[..], [skipped] if (skipped.start - 2.0).abs() < 0.15),
            "{audio:?}"
        );
    }
}

#[test]
fn trailing_tag_and_header_without_length_are_not_corruption() {
    let fixtures = MediaFixtures::new();
    let tagged = encode_chirp(&fixtures, "a.mp3", "-write_id3v1 1 -metadata title=chirp");
    assert_eq!(decode_full(tagged).skipped, []);
    let piped = encode_chirp(&fixtures, "a.wav", "-seekable 0");
    assert_eq!(decode_full(piped).skipped, []);
}

#[test]
fn entirely_corrupt_stream_is_an_error() {
    let fixtures = MediaFixtures::new();
    let path = encode_chirp(&fixtures, "a.m4a", "");
    let mut bytes = std::fs::read(&path).unwrap();
    list_audio_packets(&path).into_iter().for_each(|packet| bytes[packet].fill(0));
    let message = decode_audio(bytes, &AudioOptions::default()).unwrap_err().to_string();
    assert_eq!(message, "audio: no packet of the audio stream can be decoded");
}

#[test]
fn random_corruption_returns_samples_or_an_input_error() {
    let (fixtures, mut rng) = (MediaFixtures::new(), fastrand::Rng::with_seed(7));
    for name in ["a.wav", "a.flac", "a.mp3", "a.m4a", "a.mka", "a.ts"] {
        let intact = std::fs::read(encode_chirp(&fixtures, name, "-t 2")).unwrap();
        for round in 0..30 {
            let mut bytes = intact.clone();
            let max_offset = if round % 2 == 0 { 200 } else { bytes.len() };
            (0..4).for_each(|_| bytes[rng.usize(..max_offset)] = rng.u8(..));
            let mut options = AudioOptions::default();
            (options.start, options.limits.output_bytes) =
                ((round % 3 == 0).then_some(1.5), 1 << 22);
            let result = decode_audio(bytes, &options);
            assert!(
                matches!(result, Ok(_) | Err(Error::Media { .. } | Error::Limit { .. })),
                "{name}: {result:?}"
            );
        }
    }
}
