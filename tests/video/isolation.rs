//! Opening a video reads no other file, and an input that is not a video is rejected with its
//! cause.

use framefeed::Video;
use test_support::{FRAME_COUNT, H264, MediaFixtures, encode_big_endian, replace_box};

use super::assertions::{assert_frame_numbers, expect_open_error};

#[test]
fn playlist_of_other_files_is_rejected() {
    let fixtures = MediaFixtures::new();
    let other = fixtures.encode_video("other.ts", H264);
    assert_frame_numbers(&other, 0..FRAME_COUNT);
    let other = other.display();
    for (name, text) in [
        ("relative.mp4", "ffconcat version 1.0\nfile other.ts\n".to_owned()),
        ("absolute.ffconcat", format!("ffconcat version 1.0\nfile {other}\n")),
        (
            "list.m3u8",
            format!(
                "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2,\nfile://{other}\n#EXT-X-ENDLIST\n"
            ),
        ),
        (
            "list.mpd",
            format!(
                "<MPD profiles=\"urn:mpeg:dash:profile:isoff-on-demand:2011\"><BaseURL>{other}</BaseURL></MPD>"
            ),
        ),
    ] {
        let message = expect_open_error(fixtures.write(name, text));
        // An FFmpeg build without the demuxer cannot name the format.
        assert!(
            message.ends_with("is not read as video") || message.ends_with("a known format"),
            "{message}"
        );
    }
}

#[test]
fn path_is_not_parsed_as_url_or_pattern() {
    let fixtures = MediaFixtures::new();
    let (other, special_path) =
        (fixtures.encode_video("other.ts", H264), fixtures.path("concat:a%d|b.ts"));
    for prefix in ["file:", "concat:"] {
        assert!(expect_open_error(format!("{prefix}{}", other.display())).contains("No such file"));
    }
    std::fs::rename(other, &special_path).unwrap();
    assert_eq!(Video::open(special_path).unwrap().len(), FRAME_COUNT);
}

#[test]
fn quicktime_external_reference_is_not_followed() {
    let fixtures = MediaFixtures::new();
    let mut file = std::fs::read(fixtures.encode_video("other.mov", H264)).unwrap();
    // An alias record: fixed fields, the levels up and down to the target, and its path.
    let path = b"/other.mov";
    let levels = [&[0; 130][..], &[0, 1, 0, 1], &[0; 16]].concat();
    let alias = [&levels[..], &[0, 2, 0, path.len() as u8], path, &[0xff, 0xff, 0, 0]].concat();
    let header =
        encode_big_endian(&[0, 1, 12 + alias.len() as i32, i32::from_be_bytes(*b"alis"), 0]);
    let box_path = [b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"];
    replace_box(&mut file, &box_path, &[header, alias].concat());
    let reference = fixtures.write("reference.mov", file);
    // FFmpeg follows the reference with `-enable_drefs`, which shows that it is valid.
    let arguments = format!("-enable_drefs 1 -i {} -c copy", reference.display());
    assert_frame_numbers(&fixtures.run_ffmpeg("followed.mov", &arguments, &[]), 0..FRAME_COUNT);
    assert!(expect_open_error(reference).ends_with("no frame of the video can be decoded"));
}

#[test]
fn non_video_input_is_rejected_with_its_cause() {
    let fixtures = MediaFixtures::new();
    let intact = std::fs::read(fixtures.encode_video("a.mp4", H264)).unwrap();
    for (path, cause) in [
        (fixtures.write("empty.mp4", []), "the file is empty"),
        (fixtures.write("text.mp4", "plain text"), "not a video of a known format"),
        (
            fixtures.write("half.mp4", &intact[..intact.len() / 2]),
            "the mov header is missing or corrupt",
        ),
        (fixtures.run_ffmpeg("audio.mp4", "-f lavfi -i sine=d=1", &[]), "no video stream"),
        (
            fixtures.encode_frames(0..1, "a.png", "-pix_fmt rgb24 -update 1"),
            "a still image, not a video",
        ),
        (fixtures.path(""), "not a regular file"),
    ] {
        let message = expect_open_error(&path);
        assert!(
            message.starts_with(path.to_str().unwrap()) && message.contains(cause),
            "{message}"
        );
    }
}
