//! Audio without a header, whose format an option names.

use framefeed::{AudioOptions, Error, HeaderlessFormat, decode_audio};
use test_support::MediaFixtures;

use super::chirp::{SAMPLE_RATE, decode_full, encode_chirp, slice_seconds};

/// The name, sample rate and channel count of each format, and the codec that encodes it.
const FORMATS: [(&str, u32, u32, &str); 10] = [
    ("alaw", 8000, 1, "pcm_alaw"),
    ("mulaw", 8000, 2, "pcm_mulaw"),
    ("u8", 11_025, 1, "pcm_u8"),
    ("s16le", 44_100, 2, "pcm_s16le"),
    ("s24le", 16_000, 1, "pcm_s24le"),
    ("f32le", 16_000, 1, "pcm_f32le"),
    ("gsm", 8000, 1, "libgsm"),
    ("g722", 16_000, 1, "g722"),
    ("g723_1", 8000, 1, "g723_1 -b:a 6300"),
    ("g726", 8000, 1, "g726"),
];

#[test]
fn headerless_file_equals_the_same_audio_with_a_header() {
    let fixtures = MediaFixtures::new();
    for (name, rate, channel_count, codec) in FORMATS {
        let arguments = format!("-ar {rate} -ac {channel_count} -c:a {codec}");
        let path = encode_chirp(&fixtures, "a.raw", &format!("{arguments} -f {name}"));
        let reference = if name == "gsm" { "a.mov" } else { "a.wav" };
        let expected = decode_full(encode_chirp(&fixtures, reference, &arguments));
        let format = HeaderlessFormat::new(name, rate, channel_count).unwrap();
        let options = AudioOptions::default().headerless(format);
        let audio = decode_audio(&path, &options).unwrap();
        assert_eq!(audio.warning(), None, "{name}");
        assert!(audio.as_slice().len() >= 4 * SAMPLE_RATE, "{name}: {audio:?}");
        assert!(audio.as_slice() == expected.as_slice(), "{name}: {audio:?}");
        if codec.starts_with("pcm_") {
            let range = decode_audio(&path, &options.between(2.5..3.0)).unwrap();
            assert!(range.as_slice() == slice_seconds(audio.as_slice(), 2.5..3.0), "{name}");
        }
    }
}

#[test]
fn headerless_file_without_the_option_is_rejected_with_its_name() {
    let (fixtures, mut failures) = (MediaFixtures::new(), Vec::new());
    for (name, rate, channel_count, codec) in FORMATS {
        for source in ["sine=d=4", "anoisesrc=d=4:seed=1:a=0.001", "anoisesrc=d=4:seed=1:c=brown"] {
            let format = format!("-ar {rate} -ac {channel_count} -c:a {codec} -f {name}");
            let path = fixtures.run_ffmpeg("a.raw", &format!("-f lavfi -i {source} {format}"), &[]);
            match decode_audio(path, &AudioOptions::default()) {
                Err(error) if error.to_string().contains("set the option headerless") => {}
                result => failures.push(format!("{name} {source}: {result:?}")),
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn headerless_format_is_parsed_and_validated() {
    let parse = str::parse::<HeaderlessFormat>;
    assert_eq!(parse("mulaw:8000").unwrap(), HeaderlessFormat::new("mulaw", 8000, 1).unwrap());
    assert_eq!(parse("s16be:48000:6").unwrap(), HeaderlessFormat::new("s16be", 48_000, 6).unwrap());
    for (text, expected) in [
        ("mulaw", "must be FORMAT:HZ[:CHANNELS], got \"mulaw\""),
        ("concat:8000", "g729, got \"concat\""),
        ("g722:8000", "the sample rate of headerless g722 must be 16000, got 8000"),
        ("s16le:8000:0", "channel count of headerless s16le must be between 1 and 64, got 0"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(matches!(error, Error::Argument { .. }), "{error:?}");
        assert!(error.to_string().ends_with(expected), "{error}");
    }
}
