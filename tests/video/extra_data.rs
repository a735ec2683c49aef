//! Data that codes no picture neither removes a frame, adds one, nor counts as corruption.

use std::path::PathBuf;

use framefeed::Video;
use test_support::{FRAME_COUNT, H264, H264_NO_B, HEVC, MediaFixtures, list_video_packets};

use super::assertions::{
    assert_frame_numbers, assert_matches_ffmpeg, create_loaders, read_all_frames,
};

#[test]
fn stray_slice_before_a_keyframe_is_ignored() {
    let fixtures = MediaFixtures::new();
    // Each header replaces that of the encoder's version SEI. Some claim to start a picture.
    let h264_headers =
        [b"\x05\x05\xff", b"\x05\xff\xff", b"\x65\xff\xff", b"\x41\xff\xff", b"\x01\x05\xff"];
    let hevc_headers =
        [b"\x02\x01\x05", b"\x02\x01\xff", b"\x26\x01\x05", b"\x04\x00\xff", b"\x7a\x01\x05"];
    for (options, sei, headers) in [
        (H264, b"\x06\x05\xff", h264_headers),
        (&format!("{HEVC}:repeat-headers=1"), b"\x4e\x01\x05", hevc_headers),
    ] {
        for name in ["a.mp4", "a.mkv"] {
            let path = fixtures.encode_frames(0..16, name, options);
            let (intact, start) = (fixtures.read(name), list_video_packets(&path)[0].start);
            let offset = start + memchr::memmem::find(&intact[start..], sei).unwrap();
            let expected = read_all_frames(&Video::open(&intact).unwrap());
            for header in headers {
                let mut bytes = intact.clone();
                bytes[offset..][..3].copy_from_slice(header);
                for loader in create_loaders() {
                    let actual = read_all_frames(&loader.video(&bytes).unwrap());
                    assert!(actual == expected, "{name} with {header:x?}");
                }
            }
        }
    }
}

/// Copies the packets of `a.avi` into the file `name`, with `packet` before each of the `indices`.
fn insert_packet(
    fixtures: &MediaFixtures,
    codec: &str,
    name: &str,
    packet: &[u8],
    indices: &[usize],
) -> PathBuf {
    let (file, ranges) = (fixtures.read("a.avi"), list_video_packets(&fixtures.path("a.avi")));
    let mut packets = Vec::from_iter(ranges.into_iter().map(|range| &file[range]));
    indices.iter().rev().for_each(|&index| packets.insert(index, packet));
    for (index, packet) in packets.iter().enumerate() {
        fixtures.write(&format!("{index}.bin"), packet);
    }
    let input = format!("-f image2 -c:v {codec} -i %d.bin -frames:v {}", packets.len());
    fixtures.run_ffmpeg(name, &format!("{input} -c copy"), &[])
}

#[test]
fn divx_placeholder_packets_are_not_frames() {
    let fixtures = MediaFixtures::new();
    for options in ["-c:v mpeg4 -q:v 3", "-c:v libxvid -q:v 3 -bf 2"] {
        let expected =
            read_all_frames(&Video::open(fixtures.encode_video("a.avi", options)).unwrap());
        for name in ["b.avi", "b.mp4"] {
            let path = insert_packet(&fixtures, "mpeg4", name, &[0x7f], &[1, 1]);
            assert!(read_all_frames(&Video::open(path).unwrap()) == expected, "{options} {name}");
        }
    }
    fixtures.encode_video("a.avi", "-c:v mpeg4 -q:v 3");
    for name in ["b.avi", "b.mp4"] {
        assert_frame_numbers(
            &insert_packet(&fixtures, "mpeg4", name, &[0x7f], &[26, 36]),
            0..FRAME_COUNT,
        );
    }
}

#[test]
fn h264_packet_without_slices_is_not_a_frame() {
    let fixtures = MediaFixtures::new();
    fixtures.encode_video("a.avi", H264_NO_B);
    let filler = b"\0\0\0\x01\x0c\xff\xff\x80";
    for name in ["b.avi", "b.mkv", "b.mp4"] {
        let path = insert_packet(&fixtures, "h264", name, filler, &[5, 12, FRAME_COUNT]);
        assert_matches_ffmpeg(&path, 0..FRAME_COUNT);
    }
}

#[test]
fn corrupt_unit_length_that_spans_a_slice_does_not_remove_the_frame() {
    let fixtures = MediaFixtures::new();
    let path =
        fixtures.encode_video("a.mkv", &format!("{H264_NO_B} -bsf:v h264_metadata=aud=insert"));
    let (mut file, packets) = (fixtures.read("a.mkv"), list_video_packets(&path));
    let start = packets[5].start;
    let delimiter = memchr::memmem::find(&file[start..], b"\0\0\0\x02\x09").unwrap();
    file[start + delimiter] = 1;
    let video = Video::open(file).unwrap();
    assert_eq!(video.len(), FRAME_COUNT);
    assert!(video.frames(&[5]).is_err());
}

#[test]
fn data_after_the_last_gif_image_is_not_a_frame() {
    let fixtures = MediaFixtures::new();
    fixtures.encode_frames(0..5, "a.gif", "-pix_fmt rgb8");
    let file = fixtures.read("a.gif");
    for tail in
        [&b"!\xfe\x02hi\0;"[..], b"!\xfe\x02hi\0", b"!\xf9\x04\0\x0a\0\0\0;junk, junk", b";\0\0"]
    {
        let path = fixtures.write("b.gif", [file.strip_suffix(b";").unwrap(), tail].concat());
        assert_frame_numbers(&path, 0..5);
    }
}
