//! Containers, codecs, channel layouts, source kinds, and rejected inputs.

use std::fs::File;

use framefeed::{AudioOptions, Error, Limits, Source, audio_chunks, decode_audio};
use test_support::{H264, MediaFixtures};

use super::chirp::{
    SAMPLE_RATE, assert_matches_chirp, assert_silent, compute_rms_error, decode_full, encode_chirp,
    format_chirp_input, slice_seconds,
};

#[test]
fn each_format_decodes_from_its_first_sample() {
    let fixtures = MediaFixtures::new();
    for (name, options) in [
        ("a.wav", ""),
        ("a.aiff", "-c:a pcm_s24be"),
        ("a.flac", ""),
        ("a.mp3", ""),
        ("a.m4a", ""),
        ("a.ogg", "-c:a libvorbis"),
        ("a.opus", ""),
        ("a.mka", "-c:a wavpack"),
    ] {
        let audio = decode_full(encode_chirp(&fixtures, name, options));
        assert_eq!(audio.skipped, [], "{name}");
        // AAC pads its last frame.
        assert!(
            (4 * SAMPLE_RATE..4 * SAMPLE_RATE + 400).contains(&audio.as_slice().len()),
            "{name}: {audio:?}"
        );
        assert_matches_chirp(slice_seconds(audio.as_slice(), 0.1..0.6), 0.1, name);
        assert_matches_chirp(slice_seconds(audio.as_slice(), 3.4..3.9), 3.4, name);
    }
}

#[test]
fn telephony_codecs_in_a_wave_file_are_decoded() {
    let fixtures = MediaFixtures::new();
    for options in ["-c:a g722 -ar 16000", "-c:a g726 -ar 8000", "-c:a g723_1 -ar 8000 -b:a 6300"] {
        let audio = decode_full(encode_chirp(&fixtures, "a.wav", options));
        assert_eq!(audio.skipped, [], "{options}");
        assert!(audio.as_slice().len().abs_diff(4 * SAMPLE_RATE) < 500, "{options}: {audio:?}");
    }
    // Any 10 bytes are a G.729 frame of 10 ms.
    let g729 = fixtures.run_ffmpeg("g729.wav", "-f g729 -i - -c copy", &[0x5a; 1000]);
    let mut bytes = std::fs::read(g729).unwrap();
    // The byte rate, which selects the size of a frame.
    bytes[28..32].copy_from_slice(&1000_u32.to_le_bytes());
    let audio = decode_full(bytes);
    assert_eq!((audio.as_slice().len(), audio.warning()), (SAMPLE_RATE, None));
}

#[test]
fn unconverted_samples_keep_their_values_and_channels() {
    let pairs: Vec<[i16; 2]> = (i16::MIN..=i16::MAX).map(|step| [step, !step]).collect();
    let fixtures = MediaFixtures::new();
    let raw = "-f s16le -ar 16000 -ac 2 -i -";
    let path = fixtures.run_ffmpeg("a.wav", raw, bytemuck::cast_slice(&pairs));
    let audio = decode_audio(path, &AudioOptions::default().split_stereo(true)).unwrap();
    assert_eq!(audio.samples.shape(), [2, pairs.len()]);
    let get_channel =
        |channel: usize| pairs.iter().map(move |pair| f32::from(pair[channel]) / 32768.0);
    assert!(audio.as_slice().iter().copied().eq(get_channel(0).chain(get_channel(1))));
}

#[test]
fn channels_without_a_layout_are_averaged() {
    let fixtures = MediaFixtures::new();
    let mut frame = [0_i16; 11];
    frame[7] = 11 * 1024;
    let raw = "-f s16le -ar 16000 -ac 11 -i -";
    let audio = decode_full(fixtures.run_ffmpeg("a.wav", raw, bytemuck::cast_slice(&[frame; 100])));
    assert_eq!(audio.as_slice(), [1024.0 / 32768.0; 100]);
}

#[test]
fn sample_rate_and_layout_can_change_mid_stream() {
    let fixtures = MediaFixtures::new();
    let elementary_stream = "-c:a mp2 -f mp2";
    let first = fixtures.run_ffmpeg(
        "a.mp2",
        &format!("{} {elementary_stream}", format_chirp_input(2, 32_000)),
        &[],
    );
    let options =
        format!("{} -af pan=stereo|c1=c0 {elementary_stream}", format_chirp_input(2, 48_000));
    let second = fixtures.run_ffmpeg("b.mp2", &options, &[]);
    let joined = [&first, &second].map(|path| std::fs::read(path).unwrap()).concat();
    let stereo = AudioOptions::default().split_stereo(true);
    let audio = decode_audio(joined, &stereo).unwrap();
    let (left, right) = audio.as_slice().split_at(audio.as_slice().len() / 2);
    let first_length = decode_full(first).as_slice().len();
    // The decoder's filter state carries over into the second segment.
    assert_silent(&left[first_length + 1000..]);
    let second_only = decode_audio(second, &stereo).unwrap();
    let second_only = &second_only.as_slice()[second_only.samples.shape()[1]..];
    assert_eq!(right.len(), first_length + second_only.len());
    assert!(
        compute_rms_error(&right[first_length + 1000..], second_only[1000..].iter().copied())
            < 1e-4
    );
}

#[test]
fn every_source_kind_decodes_identically() {
    let fixtures = MediaFixtures::new();
    // Large enough that spooling it spills from memory to a file.
    let path = encode_chirp(&fixtures, "a.wav", "-ar 96000 -ac 2 -c:a pcm_f64le");
    let (bytes, expected) = (std::fs::read(&path).unwrap(), decode_full(&path));
    let (pipe, mut writer) = std::io::pipe().unwrap();
    std::thread::scope(|scope| {
        let bytes = &bytes;
        scope.spawn(move || std::io::Write::write_all(&mut writer, bytes).unwrap());
        for source in [
            File::from(std::os::fd::OwnedFd::from(pipe)).into(),
            Source::spooled(&bytes[..], &Limits::default()).unwrap(),
            File::open(&path).unwrap().into(),
            bytes.into(),
        ] {
            assert!(decode_full(source).as_slice() == expected.as_slice());
        }
    });
}

#[test]
fn input_without_audio_is_rejected_with_its_cause() {
    let fixtures = MediaFixtures::new();
    let other = encode_chirp(&fixtures, "other.ts", "");
    let playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nother.ts\n#EXT-X-ENDLIST\n";
    for (path, causes) in [
        (fixtures.encode_video("a.mp4", H264), &["no audio stream"][..]),
        (fixtures.encode_video("a.ts", H264), &["no audio stream"]),
        (fixtures.write("empty.wav", []), &["the file is empty"]),
        (fixtures.write("text.mp3", "plain text"), &["not audio of a known format"]),
        (
            fixtures.encode_frames(0..1, "a.png", "-pix_fmt rgb24 -update 1"),
            &["a still image, not audio"],
        ),
        // An FFmpeg build without the demuxer cannot name the format.
        (fixtures.write("list.m3u8", playlist), &["is not read as audio", "a known format"]),
        (
            fixtures.write("list.wav", format!("ffconcat version 1.0\nfile {}\n", other.display())),
            &["is not read as audio", "a known format"],
        ),
    ] {
        let message = decode_audio(&path, &AudioOptions::default()).unwrap_err().to_string();
        assert!(message.starts_with(path.to_str().unwrap()), "{message}");
        let reason = message.split("; if it has no header").next().unwrap();
        assert!(causes.iter().any(|cause| reason.ends_with(cause)), "{message}");
    }
}

#[test]
fn limits_bound_result_chunk_and_spooled_stream() {
    let fixtures = MediaFixtures::new();
    let (path, mut options) = (encode_chirp(&fixtures, "a.flac", ""), AudioOptions::default());
    options.limits.output_bytes = 4 * SAMPLE_RATE as u64;
    assert!(matches!(decode_audio(&path, &options), Err(Error::Limit { .. })));
    assert_eq!(audio_chunks(&path, 1.0, &options).unwrap().map(Result::unwrap).count(), 4);
    let results: Vec<_> = audio_chunks(&path, 1.1, &options).unwrap().collect();
    assert!(matches!(results[..], [Err(Error::Limit { .. })]));
    options.limits.spooled_bytes = 1 << 16;
    let endless = Source::spooled(std::io::repeat(0), &options.limits);
    assert!(matches!(endless, Err(Error::Limit { .. })));

    let high_rate = fixtures.run_ffmpeg("slow.wav", "-f s16le -ar 48000 -i -", &[0; 4000]);
    let message =
        decode_audio(high_rate, &AudioOptions::default().sampling_rate(2)).unwrap_err().to_string();
    assert!(message.contains("cannot resample 48000 Hz to 2 Hz"), "{message}");
}
