//! `framefeed audio`.

use std::fs::File;

use framefeed::{AudioOptions, DType, LogMel, decode_audio};
use safetensors::SafeTensors;

use crate::{TestDirectory, read_metadata};

/// Returns a directory that also has `tone.aac`: two seconds, with a corrupt packet in the middle.
fn create_directory() -> TestDirectory {
    let directory = TestDirectory::new();
    let arguments = "-v error -f lavfi -i sine=d=2 -f adts -".split(' ');
    let mut bytes = std::process::Command::new("ffmpeg").args(arguments).output().unwrap().stdout;
    let header = bytes[..3].to_vec();
    let middle = (bytes.len() / 2..).find(|&offset| bytes[offset..].starts_with(&header)).unwrap();
    bytes[middle + 7..][..40].fill(0);
    directory.write("tone.aac", &bytes);
    directory
}

#[test]
fn audio_writes_samples_and_reports_corruption() {
    let directory = create_directory();
    let line = "audio - -o out.safetensors --sampling-rate 8000 --split-stereo --start 0.5";
    let input = File::open(directory.path("tone.aac")).unwrap();
    let output = directory.create_command(line).stdin(input).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(stderr.starts_with("framefeed: standard input: skipped damage at "), "{stderr}");

    let options = AudioOptions::default().sampling_rate(8000).split_stereo(true);
    let audio = decode_audio(directory.path("tone.aac"), &options.between(0.5..9.0)).unwrap();
    let file = directory.read("out.safetensors");
    let samples = SafeTensors::deserialize(&file).unwrap().tensor("samples").unwrap();
    assert_eq!(samples.shape(), audio.samples.shape());
    assert!(samples.data() == audio.samples.as_bytes().unwrap());
    let metadata = read_metadata(&file);
    assert_eq!(metadata["skipped"][0][0], audio.skipped[0].start);
}

#[test]
fn headerless_flag_names_the_format() {
    let directory = TestDirectory::new();
    directory.write("call.ul", [0xff; 8000]);
    directory.run_successfully("audio call.ul -o out.safetensors --headerless mulaw:8000");
    let file = directory.read("out.safetensors");
    let samples = SafeTensors::deserialize(&file).unwrap().tensor("samples").unwrap();
    assert_eq!(samples.shape(), [16_000]);
}

#[test]
fn track_flag_selects_the_audio_track() {
    let directory = TestDirectory::new();
    let arguments = "-v error -f lavfi -i sine=d=1 -f lavfi -i sine=d=2 -map 0 -map 1 -c:a flac \
        -disposition:a:0 0 -disposition:a:1 default -f matroska -";
    let output = std::process::Command::new("ffmpeg").args(arguments.split(' ')).output().unwrap();
    directory.write("tracks.mka", &output.stdout);
    for (flag, sample_count) in [("", 32_000), (" --track 0", 16_000)] {
        directory.run_successfully(&format!("audio tracks.mka -o out.safetensors{flag}"));
        let file = directory.read("out.safetensors");
        let samples = SafeTensors::deserialize(&file).unwrap().tensor("samples").unwrap();
        assert_eq!(samples.shape(), [sample_count]);
    }
}

#[test]
fn audio_writes_log_mel_features() {
    let directory = create_directory();
    directory
        .run_successfully("audio tone.aac -o out.safetensors --n-mels 128 --whole --dtype float16");
    let audio = decode_audio(directory.path("tone.aac"), &AudioOptions::default()).unwrap();
    let mut mel = LogMel::new(128);
    (mel.whole, mel.dtype) = (true, DType::Float16);
    let expected = mel.batch(&[audio.as_slice()], Default::default()).unwrap();
    let file = directory.read("out.safetensors");
    let features = SafeTensors::deserialize(&file).unwrap().tensor("input_features").unwrap();
    assert_eq!(features.shape(), expected.shape());
    assert!(features.data() == expected.as_bytes().unwrap());
}

#[test]
fn error_leaves_the_directory_unchanged() {
    let directory = create_directory();
    directory.write("out.safetensors", b"earlier");
    let files_before = directory.read_all_files();
    for (arguments, cause) in [
        ("clip.mp4 -o out.safetensors", "clip.mp4: no audio stream"),
        ("tone.aac -o tone.aac", "the output is also an input"),
        ("tone.aac -o out.safetensors --n-mels 64", "n_mels must be 80 or 128"),
        ("tone.aac -o out.safetensors --start 2 --end 1", "start 2 is after end 1"),
        ("tone.aac -o out.safetensors --n-mels 80 --sampling-rate 8000", "cannot be used with"),
    ] {
        let output = directory.run_command(&format!("audio {arguments}"));
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && stderr.contains(cause), "{stderr}");
        assert!(
            stderr.lines().count() == 1 && directory.read_all_files() == files_before,
            "{stderr}"
        );
    }
}
