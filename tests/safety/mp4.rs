//! An MP4 header cannot make FFmpeg build a huge index, in whichever box it declares its counts.

use std::io::Write;

use flate2::write::ZlibEncoder;
use framefeed::*;
use test_support::{
    FRAME_COUNT, H264, H264_NO_B, MediaFixtures, encode_big_endian, find_box_content,
    read_box_size, replace_box,
};

fn create_box(kind: &[u8; 4], content: &[u8]) -> Vec<u8> {
    [&(content.len() as u32 + 8).to_be_bytes(), kind, content].concat()
}

fn get_box_content(file: &[u8], kind: &[u8; 4]) -> Vec<u8> {
    let start = find_box_content(file, kind);
    let size = read_box_size(file, start);
    file[start..start - 8 + size as usize].to_vec()
}

fn create_huge_size_table() -> Vec<u8> {
    create_box(b"stsz", &encode_big_endian(&[0, 1, 80_000_000]))
}

#[track_caller]
fn assert_exceeds_frame_limit(file: &[u8]) {
    let result = Video::open(file);
    assert!(matches!(result, Err(Error::Limit { name: "frames", .. })), "{result:?}");
}

const SAMPLE_TABLE_PATH: [&[u8; 4]; 5] = [b"moov", b"trak", b"mdia", b"minf", b"stbl"];

#[test]
fn table_in_a_sample_description_is_rejected() {
    let mut file = std::fs::read(MediaFixtures::new().encode_video("a.mp4", H264)).unwrap();
    let content = [get_box_content(&file, b"avc1"), create_huge_size_table()].concat();
    replace_box(&mut file, &[&SAMPLE_TABLE_PATH[..], &[b"stsd", b"avc1"]].concat(), &content);
    let message = Video::open(&file).unwrap_err().to_string();
    assert!(message.ends_with("has a stsz box in a sample description"), "{message}");
}

#[test]
fn table_after_padding_in_a_meta_box_is_counted() {
    let mut file = std::fs::read(MediaFixtures::new().encode_video("a.mp4", H264)).unwrap();
    let padding = [0xff; 12].to_vec();
    let meta = [padding, create_box(b"hdlr", &[0; 24]), create_huge_size_table()].concat();
    let content = [get_box_content(&file, b"stbl"), create_box(b"meta", &meta)].concat();
    replace_box(&mut file, &SAMPLE_TABLE_PATH, &content);
    assert_exceeds_frame_limit(&file);
}

#[test]
fn compressed_header_is_checked_after_decompression() {
    let compress_header = |mut file: Vec<u8>| {
        let header = create_box(b"moov", &get_box_content(&file, b"moov"));
        let mut encoder =
            ZlibEncoder::new(encode_big_endian(&[header.len() as i32]), Default::default());
        encoder.write_all(&header).unwrap();
        let boxes = [create_box(b"dcom", b"zlib"), create_box(b"cmvd", &encoder.finish().unwrap())];
        replace_box(&mut file, &[b"moov"], &create_box(b"cmov", &boxes.concat()));
        file
    };
    let mut file = std::fs::read(MediaFixtures::new().encode_video("a.mp4", H264)).unwrap();
    assert_eq!(Video::open(compress_header(file.clone())).unwrap().len(), FRAME_COUNT);
    let box_path = [&SAMPLE_TABLE_PATH[..], &[b"stsz"]].concat();
    replace_box(&mut file, &box_path, &create_huge_size_table()[8..]);
    assert_exceeds_frame_limit(&compress_header(file));
}

#[test]
fn edit_list_is_counted_by_the_packets_that_it_selects() {
    const EDIT_COUNT: usize = 4000;
    let fixtures = MediaFixtures::new();
    let mut loader = Loader::default();
    loader.limits.frames = 1 << 19;
    let add_edits = |keyframe_interval: usize, edit: [i32; 3]| {
        let options = format!("{H264_NO_B} -g {keyframe_interval} -video_track_timescale 25");
        let mut file = std::fs::read(fixtures.encode_frames(0..500, "a.mp4", &options)).unwrap();
        let entries = [&[0, EDIT_COUNT as i32], &edit.repeat(EDIT_COUNT)[..]].concat();
        replace_box(&mut file, &[b"moov", b"trak", b"edts", b"elst"], &encode_big_endian(&entries));
        file
    };
    // Each edit selects one frame, or the entire video, or one frame far from its keyframe.
    let (last_frame, all_frames) = ([40, 499, 1 << 16], [20_000, 0, 1 << 16]);
    assert_eq!(loader.video(add_edits(12, last_frame)).unwrap().len(), EDIT_COUNT);
    for file in [add_edits(12, all_frames), add_edits(500, last_frame)] {
        // FFmpeg's own count, had it built the index, would be one less for each edit.
        let error = loader.video(file).unwrap_err();
        let expected = (501 * EDIT_COUNT) as u64;
        assert!(matches!(error, Error::Limit { value, .. } if value == expected), "{error}");
    }
}

#[test]
fn chunks_of_uncompressed_audio_are_counted() {
    let options = "-f lavfi -i anullsrc=r=8000:cl=mono:d=1 -c:a pcm_u8";
    let mut file = std::fs::read(MediaFixtures::new().run_ffmpeg("a.mov", options, &[])).unwrap();
    let chunk_offsets = [&[0, 50], &[40; 50][..]].concat();
    for (kind, words) in [(b"stsc", &[0, 1, 1, i32::MAX, 1][..]), (b"stco", &chunk_offsets)] {
        replace_box(
            &mut file,
            &[&SAMPLE_TABLE_PATH[..], &[kind]].concat(),
            &encode_big_endian(words),
        );
    }
    let message = decode_audio(&file, &AudioOptions::default()).unwrap_err().to_string();
    assert!(message.contains("the mov header lists 104857600 packets"), "{message}");
}
