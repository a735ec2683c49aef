//! CPU time and peak memory of each workload at a typical size and at ten times that size.
//!
//! Usage: `cargo bench --bench growth [-- FILTER]`

use std::path::PathBuf;
use std::process::Command;

use framefeed::{
    AudioOptions, Chat, Checkpoint, Clipper, Device, Engine, LogMel, Model, Options, Processor,
    Size, Source, Tokenizer, decode_audio,
};
use serde_json::{Value, json};
use test_support::{CHECKPOINT, H264, MediaFixtures, PHOTO, process};

/// Names the workload that a child process measures.
const CHILD_VARIABLE: &str = "FRAMEFEED_MEASURE_GROWTH";
const ICON: &[u8] = include_bytes!("../tests/images/animated.png");

/// The call that is measured.
type Job = Box<dyn Fn(&Processor)>;
/// Writes the input for a scale, which multiplies the typical size, and returns the job.
type Workload = fn(&MediaFixtures, usize) -> Job;

const WORKLOADS: &[(&str, Workload)] = &[
    ("pixels::jpeg_to_1_mp", |fixtures, scale| {
        create_image_job(encode_photo(fixtures, "a.jpg", scale), 1, 1 << 20)
    }),
    ("pixels::jpeg_to_4_tokens", |fixtures, scale| {
        create_image_job(encode_photo(fixtures, "a.jpg", scale), 1, 4096)
    }),
    ("pixels::png_to_1_mp", |fixtures, scale| {
        create_image_job(encode_photo(fixtures, "a.png", scale), 1, 1 << 20)
    }),
    ("pixels::tiff_to_1_mp", |fixtures, scale| {
        create_image_job(encode_photo(fixtures, "a.tif", scale), 1, 1 << 20)
    }),
    ("pixels::output", |fixtures, scale| {
        create_image_job(encode_photo(fixtures, "a.jpg", 1), 1, (scale as u64) << 20)
    }),
    ("frames::patches", |fixtures, scale| {
        create_video_job(encode_video(fixtures, "a.mp4", 1), 64 * scale)
    }),
    ("frames::clip", |fixtures, scale| {
        let path = encode_video(fixtures, "a.mp4", 1);
        Box::new(move |processor| {
            let mut clipper = Clipper::default();
            clipper.loader.engine = processor.engine().clone();
            clipper.size = Some(Size::new(224, 224));
            clipper.clips([&path], &Options::default().num_frames(64 * scale)).unwrap();
        })
    }),
    ("frames::image_sequence", |_, scale| {
        let images = Source::stills(vec![PHOTO; 500 * scale]).with_fps(2.0);
        Box::new(move |processor| {
            processor.videos([images.clone()], &Options::default()).unwrap();
        })
    }),
    ("duration::mp4", |fixtures, scale| {
        create_video_job(encode_video(fixtures, "a.mp4", 10 * scale), 32)
    }),
    ("duration::mkv", |fixtures, scale| {
        create_video_job(encode_video(fixtures, "a.mkv", 10 * scale), 32)
    }),
    ("duration::ts", |fixtures, scale| {
        create_video_job(encode_video(fixtures, "a.ts", 10 * scale), 32)
    }),
    ("duration::audio", |fixtures, scale| {
        fixtures.run_ffmpeg("segment.mp3", "-f lavfi -i sine=r=44100:d=6", &[]);
        let path = repeat_segment(fixtures, "segment.mp3", "a.mp3", 3 * scale);
        Box::new(move |_| drop(decode_audio(&path, &AudioOptions::default()).unwrap()))
    }),
    ("duration::log_mel", |_, scale| {
        let samples = Vec::from_iter((0..180 * 16_000 * scale).map(|index| (index as f32).sin()));
        Box::new(move |processor| {
            let mut mel = LogMel::new(80);
            (mel.whole, mel.engine) = (true, processor.engine().clone());
            mel.features(&samples).unwrap();
        })
    }),
    ("batch::photos", |fixtures, scale| {
        create_image_job(encode_photo(fixtures, "a.jpg", 1), 4 * scale, 1 << 18)
    }),
    ("batch::icons", |fixtures, scale| {
        create_image_job(fixtures.write("a.png", ICON), 1000 * scale, 1024)
    }),
    ("messages::count", |_, scale| {
        create_chat_job("Is <|im_end|> a token? ".repeat(20), 200 * scale)
    }),
    ("messages::length", |_, scale| create_chat_job("a<|im_end|><|".repeat(10_000 * scale), 1)),
];

fn main() {
    if let Ok(name) = std::env::var(CHILD_VARIABLE) {
        let (_, workload) = WORKLOADS.iter().find(|workload| workload.0 == name).unwrap();
        let [typical, large] =
            [1, 10].map(|scale| measure_job(&workload(&MediaFixtures::new(), scale)));
        let [time, memory] = [0, 1].map(|column| {
            let (typical, large) = (typical[column], large[column]);
            format!("{typical:.1} to {large:.1} ({:.1}x)", large / typical)
        });
        return println!("| {name} | {time} | {memory} |");
    }
    let filter =
        std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    println!("| Workload | CPU time in ms | Peak memory in MB |\n|---|--:|--:|");
    // One process per workload, so that the allocator's state does not carry over.
    for (name, _) in WORKLOADS.iter().filter(|(name, _)| name.contains(&filter)) {
        let mut child = Command::new(std::env::current_exe().unwrap());
        assert!(child.env(CHILD_VARIABLE, name).status().unwrap().success(), "{name} failed");
    }
}

/// Returns the minimum CPU time in ms and peak memory in MB of three runs, each on a new engine
/// with one thread.
fn measure_job(job: &Job) -> [f64; 2] {
    let measure_run = |_| {
        let engine = Engine::builder().device(Device::Cpu).threads(1).build().unwrap();
        let checkpoint = Checkpoint::open(CHECKPOINT, &Default::default()).unwrap();
        let tokenizer = Tokenizer::load(&checkpoint).unwrap().unwrap();
        let builder = Processor::builder(Model::preset("qwen3-vl").unwrap()).tokenizer(tokenizer);
        let processor = builder.engine(&engine).build().unwrap();
        Engine::shared().trim();
        process::reset_peak_resident_bytes();
        let (start_seconds, start_bytes) =
            (process::get_cpu_seconds(), process::get_resident_bytes());
        job(&processor);
        [
            (process::get_cpu_seconds() - start_seconds) * 1e3,
            (process::get_peak_resident_bytes() - start_bytes) as f64 / 1e6,
        ]
    };
    (0..3).map(measure_run).reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1])]).unwrap()
}

/// Encodes an image of `scale` × 12 megapixels.
fn encode_photo(fixtures: &MediaFixtures, name: &str, scale: usize) -> PathBuf {
    let [width, height] = [4000.0, 3000.0].map(|side| (side * (scale as f64).sqrt()) as usize & !1);
    let format = if name.ends_with("jpg") { "yuvj420p" } else { "rgb24" };
    let source = format!("-f lavfi -i smptebars=s={width}x{height} -frames 1 -update 1");
    fixtures.run_ffmpeg(name, &format!("{source} -pix_fmt {format}"), &[])
}

fn encode_video(fixtures: &MediaFixtures, name: &str, minutes: usize) -> PathBuf {
    fixtures.encode_frames(0..150, "segment.mp4", &format!("{H264} -g 50"));
    repeat_segment(fixtures, "segment.mp4", name, minutes)
}

/// Repeats the file `segment`, which lasts six seconds, for `minutes`.
fn repeat_segment(fixtures: &MediaFixtures, segment: &str, name: &str, minutes: usize) -> PathBuf {
    fixtures.run_ffmpeg(
        name,
        &format!("-stream_loop {} -i {segment} -c copy", 10 * minutes - 1),
        &[],
    )
}

fn create_image_job(path: PathBuf, image_count: usize, output_pixels: u64) -> Job {
    let options = Options::default().min_pixels(output_pixels).max_pixels(output_pixels);
    Box::new(move |processor| drop(processor.images(vec![&path; image_count], &options).unwrap()))
}

fn create_video_job(path: PathBuf, frame_count: usize) -> Job {
    let options = Options::default().num_frames(frame_count);
    Box::new(move |processor| drop(processor.videos([&path], &options).unwrap()))
}

fn create_chat_job(text: String, message_count: usize) -> Job {
    let chat =
        Chat::new(Value::from(vec![json!({"role": "user", "content": text}); message_count]));
    Box::new(move |processor| {
        let request = processor.apply_chat_template(&chat, &Default::default()).unwrap();
        processor.inputs(request).unwrap();
    })
}
