//! What a server relies on: limits, deadlines, batches, threads and logging. Forks and signals are
//! tested from Python, in separate processes.

mod batches;
mod changes;
mod deadlines;
mod limits;
mod logs;
mod mp4;
mod threads;

use std::path::Path;

use framefeed::*;
use test_support::{H264, MediaFixtures};

use crate::configure_cpu_processor;

fn create_processor(thread_count: usize, limits: Limits) -> Processor {
    let engine = Engine::builder().device(Device::Cpu).threads(thread_count).build().unwrap();
    configure_cpu_processor().engine(&engine).limits(limits).build().unwrap()
}

/// Encodes just over two seconds of video and audio.
fn encode_video_with_audio(fixtures: &MediaFixtures, name: &str) -> std::path::PathBuf {
    fixtures.encode_video(name, &format!("-f lavfi -i sine=d=2.1 {H264}"))
}

type CallResults = Vec<(&'static str, Result<()>)>;

/// Passes `image` to each entry point for images.
fn call_image_apis(image: &[u8], limits: Limits) -> CallResults {
    let (clipper, options) = (create_clipper(limits), Options::default());
    vec![
        ("images", create_processor(2, limits).images([image], &options).map(drop)),
        (
            "load",
            clipper.loader.image(image).and_then(|image| image.load(Default::default())).map(drop),
        ),
        ("stills", clipper.clips([Source::stills([image])], &options).map(drop)),
    ]
}

/// Passes `video` to each entry point for video frames.
fn call_video_apis(video: &Path, limits: Limits) -> CallResults {
    let (clipper, options) = (create_clipper(limits), Options::default());
    vec![
        ("videos", create_processor(2, limits).videos([video], &options).map(drop)),
        ("frames", clipper.loader.video(video).and_then(|video| video.frames(&[0, 20])).map(drop)),
        ("clips", clipper.clips([video], &options).map(drop)),
    ]
}

/// Passes `audio` to each entry point for audio samples.
fn call_audio_apis(audio: &Path, limits: Limits) -> CallResults {
    let mut options = AudioOptions::default();
    options.limits = limits;
    let chunks = audio_chunks(audio, 0.5, &options);
    vec![
        ("audio", decode_audio(audio, &options).map(drop)),
        ("chunks", chunks.and_then(|mut chunks| chunks.try_for_each(|chunk| chunk.map(drop)))),
    ]
}

fn create_clipper(limits: Limits) -> Clipper {
    let mut clipper = Clipper::default();
    clipper.loader.limits = limits;
    clipper
}
