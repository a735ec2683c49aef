use std::path::Path;

use super::*;
use crate::runtime::{Pool, ThreadPool};

#[test]
fn reader_is_send_and_sync() {
    fn assert_send_sync<T: Send + Sync>(_: &T) {}
    let result = VideoReader::open(&Encoded::Borrowed(b"plain text"), &Limits::default());
    assert_send_sync(&result);
    assert_eq!(result.err().unwrap().to_string(), "not a video of a known format");
}

/// Decodes the frames `requested`, and returns the peak bytes of the decoders' frame buffers.
fn decode_frames(
    reader: &VideoReader<'_>,
    requested: &[usize],
    core_count: usize,
    max_decoder_bytes: usize,
    sink: &Sink<'_>,
) -> usize {
    // This pool keeps its idle blocks, so its final size is the peak.
    let pool = &Pool::new(usize::MAX);
    let resources = DecodeResources {
        workers: &ThreadPool::new(core_count),
        pool,
        core_count,
        max_decoder_bytes,
        limits: &Limits::default(),
        reservation: None,
        nvdec: None,
    };
    reader.decode_frames(requested, OnDamage::Fail, resources, sink).unwrap();
    pool.allocated_bytes()
}

/// Counts the packets that are decoded for the frames `requested`, out of 53 in GOPs of 12.
fn count_decoded_packets(options: &str, requested: &[usize]) -> usize {
    let fixtures = test_support::MediaFixtures::new();
    let encoded = Encoded::Path(fixtures.encode_video("a.mp4", options));
    let reader = VideoReader::open(&encoded, &Limits::default()).unwrap();
    decode_frames(&reader, requested, 2, usize::MAX, &|_, _| Ok(()));
    let Content::Track(track) = reader.content else { panic!("not a track") };
    track.decoded_packet_count.into_inner()
}

#[test]
fn only_dependencies_of_requested_frames_are_decoded() {
    // A GOP is stored as 0 4 2 1 3 8 6 5 7 11 9 10, and no frame references 1, 3, 5, 7 or 10.
    assert_eq!(count_decoded_packets(test_support::H264, &[24]), 1);
    assert_eq!(count_decoded_packets(test_support::H264, &[8, 36 + 7]), 4 + 6);
    assert_eq!(count_decoded_packets(test_support::H264, &Vec::from_iter(0..53)), 53);
    // The keyframe, three P-frames and no B-frame.
    assert_eq!(count_decoded_packets(test_support::MPEG2, &[9]), 4);
    let hevc = format!("{}:open-gop=0:bframes=3:b-pyramid=0", test_support::HEVC);
    assert_eq!(count_decoded_packets(&hevc, &[8]), 3);
}

/// Decodes every eighth frame on 16 threads. Returns the peak bytes of the decoders' frame buffers,
/// and a diagonal of pixels from each frame.
fn measure_frame_buffers(path: &Path, max_decoder_bytes: usize) -> (usize, Vec<Vec<[u8; 3]>>) {
    let reader = VideoReader::open(&Encoded::Path(path.into()), &Limits::default()).unwrap();
    let indices = Vec::from_iter((7..reader.info.times.len()).step_by(8));
    let diagonals = Mutex::new(vec![Vec::new(); indices.len()]);
    let peak_bytes = decode_frames(&reader, &indices, 16, max_decoder_bytes, &|index, frame| {
        let read_pixel = frame.pixel_reader();
        lock(&diagonals)[index].extend((0..frame.size().height).map(|y| read_pixel(y, y)));
        Ok(())
    });
    (peak_bytes, diagonals.into_inner().unwrap())
}

#[test]
fn frame_buffers_stay_within_decoder_memory() {
    const MAX_DECODER_BYTES: usize = 80_000_000;
    let fixtures = test_support::MediaFixtures::new();
    let source = "-f lavfi -i testsrc2=s=1920x1080 -frames 16 -preset ultrafast -bf 3 -refs 3";
    fixtures.run_ffmpeg("gop.mp4", source, &[]);
    let constant = fixtures.run_ffmpeg("constant.ts", "-stream_loop 15 -i gop.mp4 -c copy", &[]);
    let parts = [fixtures.encode_video("start.ts", test_support::H264), constant.clone()];
    let growing =
        fixtures.write("growing.ts", parts.map(|path| std::fs::read(path).unwrap()).concat());
    for path in [constant, growing] {
        let (byte_count, diagonals) = measure_frame_buffers(&path, MAX_DECODER_BYTES);
        assert!((1..=MAX_DECODER_BYTES).contains(&byte_count), "{byte_count} bytes for {path:?}");
        assert!(diagonals.iter().all(|diagonal| !diagonal.is_empty()));
        assert!(diagonals == measure_frame_buffers(&path, usize::MAX).1);
    }
}
