//! Transparency is composited over white, wherever the format stores it.

use framefeed::Video;
use framefeed::ndarray::{Array4, Axis, s};
use test_support::{AV1, MediaFixtures, VP8, VP9, list_video_packets};

use super::assertions::{assert_frame_numbers, copy_pixels, read_all_frames};

#[test]
fn alpha_is_composited_over_white() {
    let fixtures = MediaFixtures::new();
    for (name, codec) in [("a.mov", "qtrle"), ("b.mov", "prores_ks"), ("a.apng", "apng")] {
        let arguments = format!("-f rawvideo -pix_fmt rgba -s 16x16 -i - -c:v {codec}");
        let path = fixtures.run_ffmpeg(
            name,
            &arguments,
            &[[0, 0, 0, 0], [0, 0, 0, 255]].map(|pixel| pixel.repeat(256)).concat(),
        );
        let frames = read_all_frames(&Video::open(path).unwrap());
        for (frame, level) in frames.axis_iter(Axis(0)).zip([255, 0]) {
            assert!(frame.iter().all(|value| value.abs_diff(level) <= 1), "{codec}");
        }
    }
}

/// Makes 16 of the bottom rows transparent, left of the column `16 + 2 * frame_number`.
const ALPHA_FILTER: &str =
    "format=yuva420p,geq=p(X\\,Y):a=255*(lt(Y\\,48)+gte(X\\,16+2*N)*gte(Y\\,48)):i=n";

/// Asserts that `frames` are white only where [`ALPHA_FILTER`] is transparent.
#[track_caller]
fn assert_transparent_region(frames: &Array4<u8>, case: &str) {
    for (number, frame) in frames.outer_iter().enumerate() {
        let row = frame.slice(s![58, .., 0]);
        let white_count = row.iter().take_while(|&&red| red > 235).count();
        assert_eq!(white_count, 16 + 2 * number, "{case}: frame {number}");
    }
}

#[test]
fn webm_alpha_is_composited() {
    let fixtures = MediaFixtures::new();
    for options in [&*format!("{VP8} -auto-alt-ref 0"), VP9, &format!("{VP9} -live 1")] {
        let options = format!("{options} -vf {ALPHA_FILTER} -pix_fmt yuva420p");
        let path = fixtures.encode_frames(0..27, "a.webm", &options);
        assert_transparent_region(&assert_frame_numbers(&path, 0..27), &options);
    }
}

#[test]
fn avif_alpha_track_is_composited() {
    let filter = format!("{ALPHA_FILTER},split[a][b];[a]format=yuv420p[c];[b]alphaextract[d]");
    let options = format!(
        "-filter_complex {filter} -map [c] -map [d] {AV1} -pix_fmt yuv420p -pix_fmt:v:1 gray -g 12 -g:v:1 5"
    );
    let fixtures = MediaFixtures::new();
    let path = fixtures.encode_frames(0..15, "a.avif", &options);
    assert_transparent_region(&assert_frame_numbers(&path, 0..15), "AVIF");
}

#[test]
fn frame_with_corrupt_alpha_is_corrupt() {
    let fixtures = MediaFixtures::new();
    let options = format!("{VP9} -vf {ALPHA_FILTER} -pix_fmt yuva420p");
    let path = fixtures.encode_frames(0..27, "a.webm", &options);
    let (mut bytes, start) = (fixtures.read("a.webm"), list_video_packets(&path)[12].end);
    let sync_code = start + memchr::memmem::find(&bytes[start..], b"\x49\x83\x42").unwrap();
    bytes[sync_code] = 0;
    let video = Video::open(bytes).unwrap();
    assert_eq!(
        [11, 12, 13, 24].map(|index| video.frames(&[index]).is_ok()),
        [true, false, false, true]
    );
}

#[test]
fn uncovered_webp_canvas_is_white_without_the_alpha_flag() {
    let fixtures = MediaFixtures::new();
    fixtures.encode_frames(0..3, "a.webp", "-c:v libwebp_anim -lossless 1 -pix_fmt bgra");
    let mut bytes = fixtures.read("a.webp");
    // The flags and the canvas width in the `VP8X` chunk.
    bytes[20] &= !0x10;
    bytes[24] += 8;
    let frames = read_all_frames(&Video::open(bytes).unwrap());
    assert!(frames.slice(s![.., .., -8.., ..]).iter().all(|&sample| sample == 255));
}

#[test]
fn apng_frames_are_decoded_from_a_frame_that_needs_no_earlier_canvas() {
    let fixtures = MediaFixtures::new();
    let mut rng = fastrand::Rng::with_seed(0);
    let mut pixels = vec![0; 12 * 16 * 16 * 4];
    rng.fill(&mut pixels);
    fixtures.run_ffmpeg("a.apng", "-f rawvideo -pix_fmt rgba -s 16x16 -i -", &pixels);
    let mut bytes = fixtures.read("a.apng");
    let offsets = Vec::from_iter(memchr::memmem::find_iter(&bytes, b"fcTL"));
    // `dispose_op` and `blend_op`. The decoder does not verify the chunk's checksum.
    let operations = [[0, 1], [0, 1], [0, 0], [1, 1], [0, 1], [2, 0]];
    for (offset, operations) in offsets.into_iter().zip(operations.iter().cycle()) {
        bytes[offset + 28..][..2].copy_from_slice(operations);
    }
    let path = fixtures.write("b.apng", bytes);
    let video = Video::open(path).unwrap();
    assert_eq!(video.len(), 12);
    fixtures.run_ffmpeg("b.mov", "-i b.apng -c:v qtrle -pix_fmt argb", &[]);
    let expected = read_all_frames(&Video::open(fixtures.path("b.mov")).unwrap());
    for index in 0..12 {
        let actual = copy_pixels(&video.frames(&[index]).unwrap());
        assert!(actual == expected.select(Axis(0), &[index]), "frame {index}");
    }
}
