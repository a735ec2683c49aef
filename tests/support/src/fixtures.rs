//! Generates test media with the `ffmpeg` command, and inspects it with `ffprobe`.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ndarray::{Array3, Array4, ArrayView3};
use serde_json::Value;

pub const WIDTH: usize = 96;
pub const HEIGHT: usize = 64;
/// The default length of a video: four GOPs of 12 frames and part of a fifth.
pub const FRAME_COUNT: usize = 53;
const FRAME_NUMBER_BITS: usize = 12;

pub const H264: &str = "-c:v libx264 -x264-params scenecut=0:b-adapt=0:bframes=3";
pub const H264_NO_B: &str = "-c:v libx264 -x264-params scenecut=0:bframes=0";
pub const HEVC: &str = "-c:v libx265 -x265-params log-level=none:pools=none:scenecut=0:b-adapt=0";
pub const VP8: &str = "-c:v libvpx -qmax 20 -b:v 1M";
pub const VP9: &str = "-c:v libvpx-vp9 -crf 20 -b:v 0 -cpu-used 4";
pub const AV1: &str = "-c:v libaom-av1 -crf 20 -b:v 0 -cpu-used 8";
pub const MPEG2: &str = "-c:v mpeg2video -q:v 3 -bf 2 -sc_threshold 1000000000";
pub const MPEG4: &str = "-c:v mpeg4 -q:v 3 -bf 2 -sc_threshold 1000000000";

/// Returns RGB frames whose top quarter encodes the frame number in binary. The rest is a moving
/// texture, so that a frame predicted from an incorrect reference has different pixels.
pub fn generate_numbered_frames(numbers: Range<usize>) -> Array4<u8> {
    Array4::from_shape_fn((numbers.len(), HEIGHT, WIDTH, 3), |(frame, y, x, channel)| {
        let number = numbers.start + frame;
        if y < HEIGHT / 4 {
            return if number >> (x * FRAME_NUMBER_BITS / WIDTH) & 1 == 1 { 255 } else { 0 };
        }
        let (x, y) = ((x + 2 * number) / 4, (y + number) / 4);
        (64 + (x * x * 7 + y * y * 13 + x * y) % 6 * 24 + channel * 16 * (x % 2)) as u8
    })
}

/// Decodes the number of a frame from [`generate_numbered_frames`], which may have been resized.
pub fn read_frame_number(frame: ArrayView3<'_, u8>) -> usize {
    let (height, width, _) = frame.dim();
    let is_set =
        |bit: &usize| frame[[height / 8, (2 * bit + 1) * width / (2 * FRAME_NUMBER_BITS), 1]] > 128;
    (0..FRAME_NUMBER_BITS).filter(is_set).map(|bit| 1 << bit).sum()
}

/// Returns random RGB pixels, seeded with `height` and `width`.
pub fn generate_random_pixels(height: usize, width: usize) -> Array3<u8> {
    let mut pixels = Array3::zeros((height, width, 3));
    fastrand::Rng::with_seed((height << 20 | width) as u64).fill(pixels.as_slice_mut().unwrap());
    pixels
}

/// Returns a command for FFmpeg's `program` that loads the program's own libraries, even if the
/// tests are linked to another FFmpeg.
pub fn create_ffmpeg_command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_remove("LD_LIBRARY_PATH");
    command
}

/// A temporary directory, removed on drop. It is the working directory of `ffmpeg`, so arguments can
/// refer to its files by name.
pub struct MediaFixtures(tempfile::TempDir);

#[expect(clippy::new_without_default, reason = "it creates a directory")]
impl MediaFixtures {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Creates a directory with a copy of [`CHECKPOINT`](crate::CHECKPOINT).
    pub fn from_checkpoint() -> Self {
        let fixtures = Self::new();
        for entry in fs::read_dir(crate::CHECKPOINT).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), fixtures.root().join(entry.file_name())).unwrap();
        }
        fixtures
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    pub fn create_fifo(&self, name: &str) -> PathBuf {
        assert!(Command::new("mkfifo").arg(self.path(name)).status().unwrap().success());
        self.path(name)
    }

    /// Runs `ffmpeg` with `arguments`, which are split at spaces, to write the file `name`.
    pub fn run_ffmpeg(&self, name: &str, arguments: &str, stdin: &[u8]) -> PathBuf {
        let mut child = create_ffmpeg_command("ffmpeg")
            .args(["-v", "error", "-y"].into_iter().chain(arguments.split_whitespace()))
            .arg(name)
            .current_dir(self.root())
            .stdin(Stdio::piped())
            .spawn()
            .expect("these tests need the ffmpeg command");
        let written = child.stdin.take().unwrap().write_all(stdin);
        assert!(child.wait().unwrap().success() && written.is_ok(), "ffmpeg {arguments} {name}");
        self.path(name)
    }

    /// Encodes the numbered frames `numbers` at 25 fps, by default as `yuv420p` in GOPs of 12.
    /// `options` may begin with additional inputs.
    pub fn encode_frames(&self, numbers: Range<usize>, name: &str, options: &str) -> PathBuf {
        let defaults: String = [("-pix_fmt", "yuv420p"), ("-g", "12"), ("-keyint_min", "12")]
            .iter()
            .filter(|(flag, _)| !options.split(' ').any(|option| option == *flag))
            .map(|(flag, value)| format!(" {flag} {value}"))
            .collect();
        let arguments = format!(
            "-f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -i - {options}{defaults} \
             -fps_mode:v passthrough -threads 1 -fflags +bitexact"
        );
        self.run_ffmpeg(name, &arguments, generate_numbered_frames(numbers).as_slice().unwrap())
    }

    /// Encodes the first [`FRAME_COUNT`] numbered frames.
    pub fn encode_video(&self, name: &str, options: &str) -> PathBuf {
        self.encode_frames(0..FRAME_COUNT, name, options)
    }

    /// Copies the packets of the file `source` into the file `name`.
    pub fn remux(&self, source: &str, name: &str, options: &str) -> PathBuf {
        self.run_ffmpeg(name, &format!("-i {source} -c copy {options}"), &[])
    }
}

fn run_ffprobe(path: &Path, stream: &str, entries: &str) -> Value {
    let options =
        ["-v", "quiet", "-select_streams", stream, "-of", "json", "-show_entries", entries];
    let output = create_ffmpeg_command("ffprobe").args(options).arg(path).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Returns the `entries` that `ffprobe` reports for the first video stream.
pub fn probe_video(path: &Path, entries: &str) -> Value {
    run_ffprobe(path, "V:0", entries)
}

/// Returns the byte range of each packet of `stream`, or `None` where `ffprobe` reports no offset.
fn list_packets(path: &Path, stream: &str) -> Vec<Option<Range<usize>>> {
    let parse_range = |packet: &Value| {
        let [start, size] = ["pos", "size"].map(|key| packet[key].as_str()?.parse::<usize>().ok());
        Some(start?..start? + size?)
    };
    let report = run_ffprobe(path, stream, "packet=pos,size");
    report["packets"].as_array().unwrap().iter().map(parse_range).collect()
}

/// Returns the byte range of each packet of the first video stream, in decode order.
pub fn list_video_packets(path: &Path) -> Vec<Range<usize>> {
    list_packets(path, "V:0").into_iter().map(Option::unwrap).collect()
}

/// Returns the byte ranges of the packets of the first audio stream that have an offset.
pub fn list_audio_packets(path: &Path) -> Vec<Range<usize>> {
    list_packets(path, "a:0").into_iter().flatten().collect()
}
