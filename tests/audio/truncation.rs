//! A truncated file is reported wherever its format allows detection, and an intact file never is.

use std::fs;

use framefeed::{AudioOptions, Error, audio_chunks, decode_audio};
use test_support::{MediaFixtures, list_audio_packets};

use super::chirp::{SAMPLE_RATE, decode_full, decode_range, encode_chirp, format_chirp_input};

/// A second input, of video that outlasts the audio.
const VIDEO: &str = "-f lavfi -i testsrc=s=32x32:r=5:d=6";

/// Formats that declare their length or mark their end, so that any truncation can be detected.
const DECLARED_FORMATS: &[(&str, &str)] = &[
    ("cbr.mp3", ""),
    ("vbr.mp3", "-q:a 4 -ar 16000"),
    ("vorbis.ogg", "-c:a libvorbis -page_duration 200000"),
    ("flac.oga", "-page_duration 200000"),
    ("a.opus", "-compression_level 0 -page_duration 200000"),
    ("a.mka", "-c:a flac -cluster_time_limit 200"),
    ("a.webm", "-compression_level 0"),
    ("a.flac", ""),
    ("a.wav", ""),
    ("adpcm.wav", "-c:a adpcm_ima_wav"),
    ("rf64.wav", "-rf64 always"),
    ("a.w64", ""),
    ("a.aiff", ""),
    ("a.au", ""),
    ("a.caf", ""),
    ("a.wv", ""),
    ("a.tta", ""),
    ("a.m4a", "-c:a alac -movflags +faststart"),
    ("dash.m4a", "-c:a alac -frag_duration 500000 -movflags dash+global_sidx"),
    ("a.wma", ""),
    ("a.avi", "-c:a pcm_s16le"),
    ("a.flv", "-c:a libmp3lame"),
];

/// Formats without a length, in which only a truncation within a packet can be detected.
const STREAMED_FORMATS: &[(&str, &str)] = &[
    ("cbr.mp3", "-write_xing 0"),
    ("vbr.mp3", "-q:a 4 -write_xing 0"),
    ("a.mp2", ""),
    ("a.aac", "-aac_coder fast"),
    ("a.ac3", ""),
    ("a.eac3", ""),
    ("a.dts", "-strict -2"),
    ("live.webm", "-compression_level 0 -live 1"),
    ("fragmented.m4a", "-c:a alac -frag_duration 500000 -movflags empty_moov"),
    ("a.flv", "-c:a libmp3lame -flvflags no_duration_filesize"),
    ("a.ts", ""),
    ("a.m2ts", "-c:a ac3"),
    ("a.mpg", ""),
    ("a.vob", ""),
];

#[track_caller]
fn assert_intact(bytes: &[u8], description: &str) {
    let audio = decode_full(bytes);
    assert_eq!((audio.warning(), audio.is_truncated), (None, false), "{description}");
    assert!(audio.as_slice().len() > 39 * SAMPLE_RATE / 10, "{description}: {audio:?}");
}

/// Asserts that decoding `bytes` reports a truncation at its end, and no other skipped range.
#[track_caller]
fn assert_truncated(bytes: &[u8], name: &str) {
    let audio = decode_full(bytes);
    let end = audio.as_slice().len() as f64 / SAMPLE_RATE as f64;
    let description = format!("{name} truncated to {} bytes: {audio:?}", bytes.len());
    assert!(audio.is_truncated, "{description}");
    let (first, last) = (&audio.skipped[0], audio.skipped.last().unwrap());
    assert!(first.start > end - 0.2 && last.start < end + 0.01 && last.end > end, "{description}");
}

#[test]
fn any_truncation_is_reported_if_the_length_is_declared() {
    let fixtures = MediaFixtures::new();
    for (name, options) in DECLARED_FORMATS {
        let path = encode_chirp(&fixtures, name, options);
        let (bytes, packets) = (fs::read(&path).unwrap(), list_audio_packets(&path));
        assert_intact(&bytes, name);
        let packet = &packets[packets.len() / 2];
        for length in [bytes.len() / 2, bytes.len() * 4 / 5, packet.start, packet.end] {
            assert_truncated(&bytes[..length], name);
        }
    }
}

#[test]
fn truncation_within_a_packet_is_reported_in_streamed_formats() {
    let fixtures = MediaFixtures::new();
    for (name, options) in STREAMED_FORMATS {
        let path = encode_chirp(&fixtures, name, options);
        let (bytes, packets) = (fs::read(&path).unwrap(), list_audio_packets(&path));
        assert_intact(&bytes, name);
        let packet = &packets[packets.len() / 2];
        for offset in [5, packet.len() / 2, packet.len() - 1] {
            assert_truncated(&bytes[..packet.start + offset], name);
        }
    }
}

#[test]
fn audio_of_a_video_is_reported_only_if_the_file_is_truncated() {
    let fixtures = MediaFixtures::new();
    for (name, options) in [
        ("a.mkv", "-c:v mpeg4 -c:a flac"),
        ("a.webm", "-c:v libvpx -c:a libvorbis"),
        ("live.webm", "-c:v libvpx -c:a libvorbis -live 1"),
        ("a.ogv", "-c:v libtheora -c:a libvorbis"),
        ("a.mp4", "-c:v mpeg4 -c:a alac -movflags +faststart"),
        ("a.avi", "-c:v mpeg4 -c:a libmp3lame"),
        ("a.wmv", ""),
        ("a.flv", ""),
        ("a.mxf", "-r 25 -ar 48000"),
    ] {
        let bytes = fs::read(encode_chirp(&fixtures, name, &format!("{VIDEO} {options}"))).unwrap();
        assert_intact(&bytes, name);
        assert_truncated(&bytes[..bytes.len() / 2], name);
    }
}

#[test]
fn file_written_to_a_pipe_is_intact() {
    let fixtures = MediaFixtures::new();
    for format in "wav au caf flac wv mp3 ogg matroska avi asf flv nut".split(' ') {
        let arguments = format!("-v error {} -f {format} -", format_chirp_input(4, 22_050));
        let output = test_support::create_ffmpeg_command("ffmpeg")
            .args(arguments.split(' '))
            .output()
            .unwrap();
        assert_intact(&output.stdout, format);
    }
    let mut bytes = fs::read(encode_chirp(&fixtures, "a.wav", "")).unwrap();
    let size_offset = memchr::memmem::find(&bytes, b"data").unwrap() + 4;
    // The sizes that SoX, arecord and GStreamer declare, zero, and the RIFF size in place of the
    // data size.
    for size in [0x7fff_f000, 0x8000_0000, 0x7fff_0000, 0, bytes.len() as u32 - 8] {
        bytes[size_offset..][..4].copy_from_slice(&size.to_le_bytes());
        assert_intact(&bytes, &format!("data size {size:#x}"));
    }
}

#[test]
fn aiff_and_wave64_written_to_a_pipe_match_the_seekable_file() {
    let fixtures = MediaFixtures::new();
    let input = format_chirp_input(4, 22_050);
    for (format, options) in [
        ("aiff", "-ac 2"),
        // An odd number of 24-bit mono samples makes the file end in a padding byte.
        ("aiff", "-c:a pcm_s24be -af atrim=end_sample=88001 -metadata title=odd"),
        ("aiff", "-c:a pcm_f32be"),
        ("w64", "-ac 2"),
        ("w64", "-c:a pcm_f32le"),
    ] {
        let (arguments, description) =
            (format!("{input} {options}"), format!("{format} {options}"));
        let seekable = fixtures.run_ffmpeg(&format!("a.{format}"), &arguments, &[]);
        let output = test_support::create_ffmpeg_command("ffmpeg")
            .args(format!("-v error {arguments} -f {format} -").split(' '))
            .output()
            .unwrap();
        assert_intact(&output.stdout, &description);
        let piped = fixtures.write("piped", output.stdout);
        assert!(
            decode_full(&piped).as_slice() == decode_full(&seekable).as_slice(),
            "{description}"
        );
        let [actual, expected] = [piped, seekable].map(|path| decode_range(&path, 2.5..3.0));
        assert!(actual.as_slice() == expected.as_slice(), "{description}");
    }
}

#[test]
fn transport_stream_with_zero_padding_is_not_truncated() {
    let bytes = fs::read(encode_chirp(&MediaFixtures::new(), "a.ts", "")).unwrap();
    for padding_length in [1, 512] {
        assert!(!decode_full([&bytes[..], &vec![0; padding_length]].concat()).is_truncated);
    }
}

#[test]
fn cover_art_neither_causes_nor_hides_a_truncation() {
    let fixtures = MediaFixtures::new();
    let cover = "-f lavfi -i testsrc=s=128x128:r=1:d=1 -map 0 -map 1 -c:v mjpeg";
    for (name, options) in [("a.mp3", "-write_id3v1 1"), ("a.flac", "")] {
        let options = format!("{cover} -disposition:v attached_pic -metadata title=a {options}");
        let bytes = fs::read(encode_chirp(&fixtures, name, &options)).unwrap();
        assert_intact(&bytes, name);
        assert_truncated(&bytes[..bytes.len() * 3 / 4], name);
    }
}

#[test]
fn concatenated_files_are_intact() {
    let fixtures = MediaFixtures::new();
    for (name, options) in [("a.mp3", ""), ("a.ogg", "-c:a libvorbis"), ("a.opus", "")] {
        let [first, second] =
            [(); 2].map(|()| fs::read(encode_chirp(&fixtures, name, options)).unwrap());
        let joined = [first, second].concat();
        assert_intact(&joined, name);
        assert!(
            decode_full(&joined).as_slice().len().abs_diff(8 * SAMPLE_RATE) < SAMPLE_RATE / 5,
            "{name}"
        );
        assert_truncated(&joined[..joined.len() - 50], name);
    }
}

#[test]
fn truncation_is_reported_only_by_reads_that_reach_it() {
    let fixtures = MediaFixtures::new();
    for name in ["a.mp3", "a.wav", "a.mka"] {
        let bytes = fs::read(encode_chirp(&fixtures, name, "-c:a libmp3lame")).unwrap();
        let path = fixtures.write("half", &bytes[..bytes.len() / 2]);
        assert_eq!(decode_range(&path, 0.5..1.5).warning(), None, "{name}");
        for seconds in [1.5..2.5, 3.5..4.0] {
            let warning = decode_range(&path, seconds).warning().expect(name);
            assert!(warning.ends_with("; the file is truncated"), "{warning}");
        }
        let chunks = audio_chunks(&path, 0.8, &AudioOptions::default()).unwrap();
        let flags = Vec::from_iter(chunks.map(|chunk| chunk.unwrap().is_truncated));
        assert_eq!(flags, [false, false, true], "{name}");
    }
}

#[test]
fn truncation_before_the_first_sample_is_an_error() {
    let fixtures = MediaFixtures::new();
    let path = encode_chirp(&fixtures, "a.wav", "");
    let header = &fs::read(&path).unwrap()[..list_audio_packets(&path)[0].start];
    let result = decode_audio(header, &AudioOptions::default());
    assert!(matches!(result, Err(Error::Media { .. })), "{result:?}");
}
