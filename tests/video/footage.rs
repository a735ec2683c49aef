//! Real footage compared with a sequential decode by FFmpeg. `docs/video.md` has the command.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use framefeed::{Colour, Matrix};
use test_support::probe_video;

use super::assertions::{create_loaders, decode_with_ffmpeg};

/// The number of frames per request, which bounds the memory of the test.
const BATCH_SIZE: usize = 40;

fn hash_bytes(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    hasher.finish()
}

fn compare_with_ffmpeg(path: &Path, rng: &mut fastrand::Rng) {
    let stream = &probe_video(path, "stream=pix_fmt,color_space,color_range")["streams"][0];
    assert!(matches!(stream["pix_fmt"].as_str(), Some("yuv420p" | "yuvj420p")), "{stream}");
    let matrix = if stream["color_space"] == "bt709" { Matrix::Bt709 } else { Matrix::Bt601 };
    let colour = Colour { matrix, full_range: stream["color_range"] == "pc", ..Colour::default() };
    let videos = create_loaders().map(|mut loader| {
        loader.corrections = false;
        loader.video(path).unwrap()
    });
    let (frame_count, info) = (videos[0].len(), videos[0].info());
    assert_eq!(info.orientation, Default::default(), "{path:?}");

    // Scattered requests skip the frames between them. A contiguous range from a keyframe skips
    // none.
    let scattered = (0..3).map(|_| (0..BATCH_SIZE).map(|_| rng.usize(..frame_count)).collect());
    let contiguous: Vec<_> = (0..frame_count.min(8 * BATCH_SIZE)).collect();
    let requests: Vec<Vec<_>> =
        scattered.chain(contiguous.chunks(BATCH_SIZE).map(Vec::from)).collect();
    let mut expected_hashes: BTreeMap<_, _> =
        requests.concat().into_iter().map(|i| (i, 0)).collect();
    let frames = decode_with_ffmpeg(path, info.size, colour).enumerate().map(|(index, frame)| {
        expected_hashes
            .entry(index)
            .and_modify(|entry| *entry = hash_bytes(frame().as_slice().unwrap()));
    });
    assert_eq!(frames.count(), frame_count, "{path:?}");
    for (indices, video) in requests.iter().zip(videos.iter().cycle()) {
        let frames = video.frames(indices).unwrap();
        for (index, frame) in
            indices.iter().zip(frames.as_bytes().unwrap().chunks(3 * info.size.area()))
        {
            assert_eq!(hash_bytes(frame), expected_hashes[index], "frame {index} of {path:?}");
        }
    }
    println!("{path:?}: {} of {frame_count} frames compared", expected_hashes.len());
}

#[test]
#[ignore = "needs a directory of videos, named by FRAMEFEED_FOOTAGE"]
fn real_footage_matches_ffmpeg() {
    let (directory, seed) = (std::env::var("FRAMEFEED_FOOTAGE").unwrap(), fastrand::u64(..));
    println!("seed {seed}");
    let files = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let videos: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|extension| extension != "jpg")).collect();
    assert!(!videos.is_empty());
    videos.iter().for_each(|path| compare_with_ffmpeg(path, &mut fastrand::Rng::with_seed(seed)));
}
