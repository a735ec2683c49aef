//! For random containers, B-frame patterns, pauses and extra data, the result equals FFmpeg's.

use framefeed::Video;
use test_support::{HEVC, MediaFixtures, probe_video};

use super::assertions::{assert_matches_ffmpeg, assert_timestamps};

const FRAME_SECONDS: f64 = 0.04;

/// Returns the options of an encoder, some of which insert data that codes no picture.
fn choose_codec_options(rng: &mut fastrand::Rng, is_flv: bool) -> String {
    let (b_frame_count, flags) = (rng.usize(..5), [(); 3].map(|()| rng.u8(..2)));
    let [pyramid, open_gop, has_extra_data] = flags;
    let pattern = format!("bframes={b_frame_count}:b-pyramid={pyramid}:open-gop={open_gop}");
    let extra_data = format!("aud={has_extra_data}:repeat-headers={has_extra_data}");
    match if is_flv { 0 } else { rng.usize(..5) } {
        0 | 1 => {
            let filler =
                ["", ":force-cfr=1:nal-hrd=cbr:bitrate=400:vbv-maxrate=400:vbv-bufsize=100"];
            format!(
                "-c:v libx264 -x264-params b-adapt=0:{pattern}:{extra_data}{}",
                filler[rng.usize(..2)]
            )
        }
        2 => format!("{HEVC}:{pattern}:{extra_data} -preset ultrafast"),
        3 => format!("-c:v mpeg2video -q:v 3 -bf {b_frame_count}"),
        _ => format!("-c:v mpeg4 -q:v 3 -bf {b_frame_count}"),
    }
}

fn check_random_file(seed: usize) {
    let containers = [
        ("mp4", ""),
        ("mkv", ""),
        ("mp4", "-movflags frag_keyframe+empty_moov"),
        ("ts", ""),
        ("mov", "-movflags negative_cts_offsets"),
        ("flv", ""),
        ("nut", ""),
    ];
    let fixtures = MediaFixtures::new();
    let (extension, muxer_options) = containers[seed % containers.len()];
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    let frame_count = rng.usize(14..30);
    let audio = ["", "-f lavfi -i sine=d=2 -map 1 -map 0 -c:a aac"][rng.usize(..2)];
    let codec = choose_codec_options(&mut rng, extension == "flv");
    let pauses: String = (0..rng.usize(..4))
        .map(|_| format!("+gte(N\\,{})*{}", rng.usize(1..frame_count), rng.usize(1..60)))
        .collect();
    let options =
        format!("{audio} {codec} -g {} -vf setpts=N{pauses} {muxer_options}", rng.usize(6..20));
    println!("seed {seed}: {frame_count} frames in {extension} with {options}");
    let path = fixtures.encode_frames(0..frame_count, &format!("{seed}.{extension}"), &options);

    let report = probe_video(&path, "frame=best_effort_timestamp_time");
    let parse_seconds = |frame: &serde_json::Value| {
        frame["best_effort_timestamp_time"].as_str().unwrap().parse().unwrap()
    };
    let times: Vec<f64> = report["frames"].as_array().unwrap().iter().map(parse_seconds).collect();
    assert_matches_ffmpeg(&path, 0..times.len());
    assert_timestamps(&path, times.iter().map(|time| time - times[0]));
    let expected_seconds = times[times.len() - 1] - times[0] + FRAME_SECONDS;
    let seconds = times.len() as f64 / Video::open(&path).unwrap().fps();
    assert!(
        (seconds - expected_seconds).abs() < 0.002,
        "{seconds} s, expected {expected_seconds} s"
    );
}

#[test]
fn frame_count_duration_and_frames_equal_ffmpeg() {
    let seed_count =
        std::env::var("FRAMEFEED_RANDOM_FILES").map_or(14, |text| text.parse().unwrap());
    let has_failed = |&seed: &usize| std::panic::catch_unwind(|| check_random_file(seed)).is_err();
    let failed_seeds = Vec::from_iter((0..seed_count).filter(has_failed));
    assert!(failed_seeds.is_empty(), "the seeds {failed_seeds:?} failed");
}
