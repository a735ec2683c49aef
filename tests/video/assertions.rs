//! Compares decoded frames with their encoded numbers, and with a sequential decode by FFmpeg.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Stdio};

use framefeed::ndarray::{Array3, Array4, Axis};
use framefeed::{
    Colour, Device, Engine, Frame, Loader, Plane, Size, Source, Tensor, Video, YuvFormat,
};
use test_support::{create_ffmpeg_command, read_frame_number};

/// Returns loaders with 1 and 3 threads. With 1, GOPs share a decoder in sequence. With 3, a single
/// GOP uses the codec's own threads.
pub fn create_loaders() -> [Loader; 2] {
    [1, 3].map(|thread_count| {
        let mut loader = Loader::default();
        loader.engine =
            Engine::builder().device(Device::Cpu).threads(thread_count).build().unwrap();
        loader
    })
}

pub fn copy_pixels(tensor: &Tensor) -> Array4<u8> {
    tensor.view::<u8>().unwrap().into_dimensionality().unwrap().to_owned()
}

pub fn read_all_frames(video: &Video<'_>) -> Array4<u8> {
    copy_pixels(
        &video.frames(&Vec::from_iter(0..video.len())).unwrap_or_else(|error| panic!("{error}")),
    )
}

pub fn expect_open_error<'a>(source: impl Into<Source<'a>>) -> String {
    Video::open(source).expect_err("opening the video fails").to_string()
}

/// Asserts that the file decodes to the frames `numbers`, and that each frame is bit-identical for
/// any set of requested indices. Returns all frames.
#[track_caller]
pub fn assert_frame_numbers(path: &Path, numbers: impl IntoIterator<Item = usize>) -> Array4<u8> {
    let all_frames = read_all_frames(&Video::open(path).unwrap_or_else(|error| panic!("{error}")));
    let actual_numbers: Vec<_> = all_frames.outer_iter().map(read_frame_number).collect();
    assert_eq!(actual_numbers, Vec::from_iter(numbers), "{path:?}");
    let (frame_count, mut rng) = (actual_numbers.len(), fastrand::Rng::with_seed(1));
    for loader in create_loaders() {
        let video = loader.video(path).unwrap();
        let single_requests = (0..frame_count).map(|index| vec![index]);
        let random_requests = (0..6).map(|_| (0..7).map(|_| rng.usize(..frame_count)).collect());
        for indices in single_requests.chain(random_requests) {
            let actual =
                video.frames(&indices).unwrap_or_else(|error| panic!("{indices:?}: {error}"));
            assert!(
                copy_pixels(&actual) == all_frames.select(Axis(0), &indices),
                "{path:?} at {indices:?}"
            );
        }
    }
    all_frames
}

/// Like [`assert_frame_numbers`], and also asserts that the frames of the 8-bit 4:2:0 file are
/// bit-identical to FFmpeg's sequential decode.
#[track_caller]
pub fn assert_matches_ffmpeg(path: &Path, numbers: impl IntoIterator<Item = usize>) {
    let all_frames = assert_frame_numbers(path, numbers);
    let (frame_count, height, width, _) = all_frames.dim();
    let ffmpeg_frames: Vec<_> =
        decode_with_ffmpeg(path, Size::new(width, height), Colour::default()).collect();
    assert_eq!(ffmpeg_frames.len(), frame_count, "{path:?}");
    let first_mismatch = all_frames
        .outer_iter()
        .zip(ffmpeg_frames)
        .position(|(actual, convert_reference)| actual != convert_reference());
    assert_eq!(first_mismatch, None, "{path:?}");
}

#[track_caller]
pub fn assert_timestamps(path: &Path, seconds: impl IntoIterator<Item = f64>) {
    let (video, seconds) = (Video::open(path).unwrap(), Vec::from_iter(seconds));
    let is_close = video.times().iter().zip(&seconds).all(|(a, b)| (a - b).abs() < 0.0011);
    assert!(is_close && video.len() == seconds.len(), "{path:?}: {:?}", video.times());
}

/// Returns the timestamps in seconds of `frame_count` frames at a constant 25 fps.
pub fn generate_cfr_timestamps(frame_count: usize) -> impl Iterator<Item = f64> {
    (0..frame_count).map(|index| index as f64 / 25.0)
}

/// Decodes 8-bit 4:2:0 frames sequentially with `ffmpeg`. Each item is a closure that converts the
/// frame to RGB with framefeed, whose conversion other tests compare with the references.
pub fn decode_with_ffmpeg(
    path: &Path,
    size: Size,
    colour: Colour,
) -> impl Iterator<Item = impl Fn() -> Array3<u8>> {
    let child = create_ffmpeg_command("ffmpeg")
        .args(["-v", "fatal", "-nostdin", "-noautorotate", "-i"])
        .arg(path)
        .args("-map 0:V:0 -fps_mode passthrough -f rawvideo -".split(' '))
        .stdout(Stdio::piped())
        .spawn();
    let mut process = FfmpegProcess(child.unwrap());
    let chroma_size = Size::new(size.width.div_ceil(2), size.height.div_ceil(2));
    std::iter::from_fn(move || {
        let mut bytes = vec![0; size.area() + 2 * chroma_size.area()];
        process.read_frame(&mut bytes)?;
        Some(move || {
            let (y, chroma) = bytes.split_at(size.area());
            let (u, v) = chroma.split_at(chroma_size.area());
            let planes = [(y, size), (u, chroma_size), (v, chroma_size)]
                .map(|(bytes, size)| Plane::host(bytes, size.width));
            let frame = Frame::yuv(planes, size, YuvFormat::yuv420(colour)).unwrap();
            let rgb = framefeed::load_image(frame).unwrap();
            rgb.view::<u8>().unwrap().into_dimensionality().unwrap().to_owned()
        })
    })
}

struct FfmpegProcess(Child);

impl FfmpegProcess {
    /// Returns `None` at the end of the output, and then asserts that `ffmpeg` exited successfully.
    fn read_frame(&mut self, frame: &mut [u8]) -> Option<()> {
        let read = self.0.stdout.as_mut()?.read_exact(frame).ok();
        assert!(read.is_some() || self.0.wait().unwrap().success());
        read
    }
}
