//! Timestamps, frame rates and edit lists.

use framefeed::Video;
use test_support::{
    FRAME_COUNT, H264, H264_NO_B, HEVC, MPEG2, MediaFixtures, VP8, encode_big_endian, replace_box,
};

use super::assertions::{
    assert_frame_numbers, assert_matches_ffmpeg, assert_timestamps, generate_cfr_timestamps,
};

/// `ffmpeg` options for 20 frames 20 ms apart, a gap of 3 s, and the other frames 50 ms apart.
pub const VFR_OPTIONS: &str =
    "-vf settb=1/1000,setpts=N*20+gte(N\\,20)*(3000+(N-20)*30) -enc_time_base:v 1:1000";

fn generate_vfr_timestamps() -> impl Iterator<Item = f64> {
    (0..FRAME_COUNT as i32)
        .map(|n| f64::from(n * 20 + i32::from(n >= 20) * (3000 + (n - 20) * 30)) / 1e3)
}

#[test]
fn variable_frame_rate_keeps_each_timestamp() {
    let fixtures = MediaFixtures::new();
    for (name, options) in [
        ("a.mp4", H264_NO_B),
        ("a.mkv", H264),
        ("a.ts", H264),
        ("a.flv", H264),
        ("live.webm", &format!("{VP8} -live 1")),
    ] {
        let path = fixtures.encode_video(name, &format!("{options} {VFR_OPTIONS}"));
        assert_matches_ffmpeg(&path, 0..FRAME_COUNT);
        assert_timestamps(&path, generate_vfr_timestamps());
    }
}

#[test]
fn pause_among_b_frames_counts_once_in_the_duration() {
    let fixtures = MediaFixtures::new();
    for first_after_pause in 15..21 {
        let filter = format!("-vf setpts=N+gte(N\\,{first_after_pause})*79");
        let video =
            Video::open(fixtures.encode_frames(0..21, "a.mp4", &format!("{H264} {filter}")))
                .unwrap();
        let seconds = video.len() as f64 / video.fps();
        assert!((seconds - 4.0).abs() < 1e-6, "pause before {first_after_pause}: {seconds} s");
    }
}

#[test]
fn animation_keeps_its_frame_delays() {
    let fixtures = MediaFixtures::new();
    for (name, options) in
        [("a.gif", "-pix_fmt rgb8"), ("a.webp", "-c:v libwebp_anim -lossless 1 -pix_fmt bgra")]
    {
        let path = fixtures.encode_frames(0..24, name, &format!("{options} {VFR_OPTIONS}"));
        assert_frame_numbers(&path, 0..24);
        assert_timestamps(&path, generate_vfr_timestamps().take(24));
    }
}

#[test]
fn fps_is_frame_count_divided_by_duration() {
    let fixtures = MediaFixtures::new();
    for (name, rate, fps) in [
        ("ntsc.mp4", "30000/1001", 30000.0 / 1001.0),
        ("ntsc.ts", "30000/1001", 30000.0 / 1001.0),
        ("ntsc.h264", "30000/1001", 30000.0 / 1001.0),
        ("fast.avi", "60", 60.0),
        ("timelapse.mp4", "2/5", 0.4),
    ] {
        let source = format!("-f lavfi -i testsrc=s=96x64:r={rate} -frames:v {FRAME_COUNT} {H264}");
        let video = Video::open(fixtures.run_ffmpeg(name, &source, &[])).unwrap();
        assert_eq!(video.len(), FRAME_COUNT, "{name}");
        assert!((video.fps() / fps - 1.0).abs() < 1e-6, "{name}: {}", video.fps());
    }
}

#[test]
fn edit_list_hides_preroll_frames() {
    for options in [H264, &format!("{H264}:open-gop=1"), HEVC] {
        let fixtures = MediaFixtures::new();
        fixtures.encode_video("original.mp4", options);
        let path = fixtures.run_ffmpeg("trimmed.mp4", "-ss 0.68 -i original.mp4 -c copy", &[]);
        assert_matches_ffmpeg(&path, 17..FRAME_COUNT);
        assert_timestamps(&path, generate_cfr_timestamps(FRAME_COUNT - 17));
    }
}

#[test]
fn edit_list_trims_repeats_and_delays() {
    let fixtures = MediaFixtures::new();
    // With B-frames, the first frame is displayed two frame intervals after the start of the track.
    for (options, delay) in [(H264_NO_B, 0), (H264, 2)] {
        let options = format!("{options} -video_track_timescale 1000");
        let original = std::fs::read(fixtures.encode_video("original.mp4", &options)).unwrap();
        for ranges in [[3..15, 38..50], [26..40, 2..9], [5..20, 5..20], [0..14, 17..22]] {
            let edits = ranges
                .iter()
                .flat_map(|range| [range.len() as i32 * 40, (range.start + delay) * 40, 1 << 16]);
            let words: Vec<_> = [0, 3, 2000, -1, 1 << 16].into_iter().chain(edits).collect();
            let mut file = original.clone();
            replace_box(
                &mut file,
                &[b"moov", b"trak", b"edts", b"elst"],
                &encode_big_endian(&words),
            );
            let (path, displayed) = (fixtures.write("a.mp4", file), ranges.into_iter().flatten());
            let frame_count =
                assert_frame_numbers(&path, displayed.map(|number| number as usize)).dim().0;
            assert_timestamps(&path, generate_cfr_timestamps(frame_count));
        }
    }
}

#[test]
fn timestamps_start_at_zero_and_continue_after_clock_wraparound() {
    let fixtures = MediaFixtures::new();
    // A transport stream's clock wraps after 95,443.7 seconds.
    for offset in [4000.0, 95_441.5] {
        let path = fixtures.encode_video("a.ts", &format!("{H264} -output_ts_offset {offset}"));
        assert_matches_ffmpeg(&path, 0..FRAME_COUNT);
        assert_timestamps(&path, generate_cfr_timestamps(FRAME_COUNT));
    }
}

#[test]
fn concatenated_streams_decode_in_sequence() {
    let fixtures = MediaFixtures::new();
    for (name, options) in [("a.ts", H264), ("a.ts", HEVC), ("a.ts", MPEG2), ("a.vob", MPEG2)] {
        let segments = [(0..29, 0), (29..60, 0), (60..80, 500)].map(|(numbers, offset)| {
            let options = format!("{options} -output_ts_offset {offset}");
            std::fs::read(fixtures.encode_frames(numbers, name, &options)).unwrap()
        });
        let path = fixtures.write(name, segments.concat());
        assert_frame_numbers(&path, 0..80);
        assert_timestamps(&path, generate_cfr_timestamps(80));
    }
}

#[test]
fn longer_audio_track_does_not_affect_frames_or_fps() {
    let fixtures = MediaFixtures::new();
    for name in ["a.mkv", "a.mp4", "a.ts", "a.avi", "a.flv"] {
        let path = fixtures
            .encode_video(name, &format!("-f lavfi -i sine=d=5 -map 1 -map 0 {H264} -c:a aac"));
        assert_frame_numbers(&path, 0..FRAME_COUNT);
        assert!((Video::open(&path).unwrap().fps() - 25.0).abs() < 0.5, "{name}");
    }
}
