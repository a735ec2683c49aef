//! The NVDEC path through the real FFmpeg, with `mock_nvcuvid.cpp` in place of NVIDIA's library.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs};

use framefeed::cudarc::driver::{CudaContext, result, sys};
use framefeed::ndarray::ArrayView3;
use framefeed::{Device, Engine, EngineBuilder, Execution, Loader, Stream, Video};
use test_support::{AV1, H264, HEIGHT, HEVC, MediaFixtures, VP9, WIDTH};

use super::run_in_subprocess;
use crate::assert_equals_cpu;

const DIRECTORY_VARIABLE: &str = "MOCK_NVCUVID_DIRECTORY";

/// The mock has no entry for a picture that is coded in one packet and shown by another.
const NO_HIDDEN_FRAMES: &str = "-auto-alt-ref 0 -lag-in-frames 0";

struct MockNvdec {
    fixtures: MediaFixtures,
    directory: PathBuf,
}

/// Runs `body` in a child process that loads the mock, during another thread's graph capture.
fn run_with_mock(test: &str, body: impl FnOnce(&MockNvdec)) {
    if let Some(directory) = env::var_os(DIRECTORY_VARIABLE) {
        return body(&MockNvdec { fixtures: MediaFixtures::new(), directory: directory.into() });
    }
    let fixtures = MediaFixtures::new();
    let source = fixtures.write("mock.cpp", include_str!("mock_nvcuvid.cpp"));
    let (directory, simulator_path) = (fixtures.path(""), env::var("LD_LIBRARY_PATH").unwrap());
    let mut compiler = Command::new("g++");
    compiler.args(["-std=c++17", "-shared", "-fPIC", "-o"]).arg(fixtures.path("libnvcuvid.so.1"));
    compiler.arg(source).arg("-lcuda").env("LIBRARY_PATH", &simulator_path);
    assert!(compiler.status().unwrap().success());
    let directory = directory.to_str().unwrap();
    let variables = [
        (DIRECTORY_VARIABLE, directory),
        ("LD_LIBRARY_PATH", &format!("{directory}:{simulator_path}")),
        ("CUDASIM_CAPTURE", "1"),
        ("CUDASIM_ABORT", "1"),
    ];
    run_in_subprocess(&format!("nvdec::{test}"), "", &variables);
}

impl MockNvdec {
    /// Encodes 24 frames, numbered from `first_number`, in two GOPs that the mock can decode.
    fn encode_video(&self, first_number: usize, options: &str) -> PathBuf {
        let path = self.encode_unregistered_video(first_number, options);
        self.register_frames(&path, usize::MAX);
        path
    }

    fn encode_unregistered_video(&self, first_number: usize, options: &str) -> PathBuf {
        let name = format!("{}.mp4", fastrand::u64(..));
        self.fixtures.encode_frames(first_number..first_number + 24, &name, options)
    }

    /// Gives the mock the packet and the uncropped picture of the first `frame_count` frames.
    fn register_frames(&self, path: &Path, frame_count: usize) {
        let arguments = format!("-apply_cropping 0 -i {} -fps_mode passthrough", path.display());
        let pictures = fs::read(self.fixtures.run_ffmpeg("raw.yuv", &arguments, &[])).unwrap();
        let (file, timestamps) =
            (fs::read(path).unwrap(), test_support::probe_video(path, "packet=pts"));
        let timestamps = timestamps["packets"].as_array().unwrap().iter();
        let mut packets = Vec::from_iter(
            timestamps
                .map(|packet| packet["pts"].as_i64())
                .zip(test_support::list_video_packets(path)),
        );
        packets.sort_by_key(|(timestamp, _)| *timestamp);
        let table_path = self.directory.join("pictures");
        let mut table = fs::File::options().create(true).append(true).open(table_path).unwrap();
        let frames = packets.iter().zip(pictures.chunks(pictures.len() / packets.len()));
        for ((_, range), picture) in frames.take(frame_count) {
            for record in [&file[range.clone()], picture] {
                table.write_all(&[&(record.len() as u32).to_le_bytes(), record].concat()).unwrap();
            }
        }
    }

    /// The calls since the last use of this method.
    fn take_calls(&self) -> Calls {
        let path = self.directory.join("calls");
        let lines = fs::read_to_string(&path).unwrap_or_default();
        fs::write(path, "").unwrap();
        let get_arguments = |name: &str| {
            let arguments = lines.lines().filter_map(|line| line.strip_prefix(name));
            arguments.map(|argument| argument.trim().parse().unwrap()).collect()
        };
        let [created, destroyed, decoded, mapped] =
            ["create", "destroy", "decode", "map"].map(get_arguments);
        Calls { created, destroyed, decoded, mapped }
    }
}

struct Calls {
    /// The surface count of each decoder, here and in `destroyed`.
    created: Vec<usize>,
    destroyed: Vec<usize>,
    /// The surface index of each picture, here and in `mapped`.
    decoded: Vec<usize>,
    mapped: Vec<usize>,
}

fn configure_engine(thread_count: usize) -> EngineBuilder {
    Engine::builder().device(Device::Cuda(0)).nvdec(true).threads(thread_count)
}

fn open_video<'a>(engine: &Engine, path: &'a Path) -> Video<'a> {
    let mut loader = Loader::default();
    loader.engine = engine.clone();
    loader.video(path).unwrap()
}

/// Asserts that the frames `indices` equal the CPU's, and returns those that NVDEC decoded.
#[track_caller]
fn read_and_compare(video: &Video<'_>, path: &Path, indices: &[usize]) -> Vec<usize> {
    let (actual, decoding) = video.read(indices, Execution::default()).unwrap();
    assert_equals_cpu(actual, &Video::open(path).unwrap().frames(indices).unwrap());
    decoding.nvdec_frames
}

#[track_caller]
fn open_and_compare(engine: &Engine, path: &Path, indices: &[usize]) -> Vec<usize> {
    read_and_compare(&open_video(engine, path), path, indices)
}

/// FFmpeg 9.0 keeps the H.264 decoder through a flush.
fn has_ffmpeg_9() -> bool {
    ffmpeg_next::codec::version() >> 16 >= 63
}

pub fn supported_streams_equal_cpu() {
    run_with_mock("supported_streams_equal_cpu", |mock| {
        let engine = configure_engine(2).build().unwrap();
        let initial_bytes = engine.usage().device_bytes;
        let indices = Vec::from_iter((1..11).chain([15, 22]));
        for options in [
            format!("{H264} -colorspace bt709 -color_range pc"),
            format!("{H264} -bsf:v h264_metadata=crop_left=6:crop_top=2:crop_bottom=4"),
            format!("{HEVC}:open-gop=1"),
            format!("{HEVC} -pix_fmt yuv420p10le"),
            format!("{VP9} {NO_HIDDEN_FRAMES}"),
            format!("{AV1} {NO_HIDDEN_FRAMES}"),
            // Without a colour description, FFmpeg's `av1` decoder omits the range.
            format!("{AV1} {NO_HIDDEN_FRAMES} -bsf:v av1_metadata=color_range=pc"),
        ] {
            let path = mock.encode_video(0, &options);
            assert_eq!(open_and_compare(&engine, &path, &indices), indices, "{options}");
        }
        // MPEG-TS repeats the parameter sets in the keyframes' packets.
        for options in [H264, HEVC] {
            let source = mock.encode_video(0, options);
            let path = mock.fixtures.remux(source.to_str().unwrap(), "copy.ts", "");
            assert_eq!(open_and_compare(&engine, &path, &indices), indices, "{options}");
        }
        engine.trim();
        assert_eq!(engine.usage().device_bytes, initial_bytes);
        open_and_compare(&engine, &mock.encode_video(0, H264), &[0]);
        drop(engine);
        let calls = mock.take_calls();
        assert_eq!(calls.created.len(), calls.destroyed.len());
    });
}

pub fn unsupported_streams_never_reach_driver() {
    run_with_mock("unsupported_streams_never_reach_driver", |mock| {
        let engine = configure_engine(1).build().unwrap();
        for options in [
            format!("{H264} -pix_fmt gray"),
            format!("{H264} -pix_fmt gray -f mpegts"),
            format!("{H264} -qp 0"),
            format!("{H264} -pix_fmt yuv420p10le"),
            format!("{HEVC} -pix_fmt yuv444p"),
            format!("{VP9} -s 95x61"),
            format!("{AV1} -aom-params film-grain-test=1"),
            test_support::MPEG4.into(),
        ] {
            let path = mock.encode_unregistered_video(0, &options);
            assert_eq!(open_and_compare(&engine, &path, &[1, 13]), [0; 0], "{options}");
            assert_eq!(mock.take_calls().created, [0; 0], "{options}");
        }
    });
}

pub fn failed_decoder_creation_is_not_retried() {
    run_with_mock("failed_decoder_creation_is_not_retried", |mock| {
        let engine = configure_engine(1).build().unwrap();
        let narrow_path = mock.encode_video(0, &format!("{H264} -s 32x32"));
        for expected_attempt_count in [1, 0] {
            assert_eq!(open_and_compare(&engine, &narrow_path, &[1, 13]), [0; 0]);
            assert_eq!(mock.take_calls().created.len(), expected_attempt_count);
        }
        assert_eq!(open_and_compare(&engine, &mock.encode_video(0, H264), &[1]), [1]);

        // The failure concerns the keyframe's size, and not the size at which its file starts.
        let [wide_path, narrow_path] = ["", "-s 32x32"]
            .map(|size| mock.encode_video(0, format!("{VP9} {NO_HIDDEN_FRAMES} {size}").trim()));
        let list = format!("file '{}'\nfile '{}'\n", wide_path.display(), narrow_path.display());
        let list = mock.fixtures.write("list.txt", list);
        let arguments = format!("-f concat -safe 0 -i {} -c copy", list.display());
        let mixed_path = mock.fixtures.run_ffmpeg("mixed.mp4", &arguments, &[]);
        assert_eq!(open_and_compare(&engine, &mixed_path, &[25]), [0; 0]);
        assert_eq!(open_and_compare(&engine, &wide_path, &[1]), [1]);
    });
}

pub fn decoder_over_device_memory_is_not_created() {
    run_with_mock("decoder_over_device_memory_is_not_created", |mock| {
        let engine = configure_engine(1).device_memory(8 << 20).build().unwrap();
        assert_eq!(open_and_compare(&engine, &mock.encode_video(0, H264), &[1]), [0; 0]);
        assert_eq!(mock.take_calls().created, [0; 0]);
    });
}

pub fn av1_with_reference_scaling_equals_cpu() {
    run_with_mock("av1_with_reference_scaling_equals_cpu", |mock| {
        let engine = configure_engine(1).build().unwrap();
        // The keyframes have the full size, and the other frames half of it.
        let options = "-c:v libsvtav1 -preset 10 -s 128x128 -svtav1-params \
                       resize-mode=1:resize-denom=16:resize-kf-denom=8";
        let path = mock.encode_video(0, options);
        assert_eq!(open_and_compare(&engine, &path, &[0, 1, 2]), [0]);
    });
}

pub fn corrupt_video_shows_no_pixels_of_earlier_request() {
    run_with_mock("corrupt_video_shows_no_pixels_of_earlier_request", |mock| {
        let engine = configure_engine(1).build().unwrap();
        let indices = Vec::from_iter(0..12);
        let [vp9, av1] = [VP9, AV1].map(|codec| format!("{codec} {NO_HIDDEN_FRAMES}"));
        for options in [H264, HEVC, &vp9, &av1] {
            let earlier_path = mock.encode_video(1000, options);
            // The mock decodes only the keyframe of one video, and nothing of the other.
            let [corrupt_path, undecoded_path] =
                [100, 200].map(|number| mock.encode_unregistered_video(number, options));
            mock.register_frames(&corrupt_path, 1);

            assert_eq!(open_and_compare(&engine, &earlier_path, &indices), indices);
            let surface_count = *mock.take_calls().created.last().unwrap();
            for reuses_decoder in [true, false] {
                let video = open_video(&engine, &corrupt_path);
                let (frames, decoding) = video.read(&indices, Execution::default()).unwrap();
                assert_eq!(decoding.nvdec_frames, indices, "{options}");
                let frames = frames.into_host().unwrap();
                for frame in frames.as_bytes().unwrap().chunks(HEIGHT * WIDTH * 3) {
                    let frame = ArrayView3::from_shape((HEIGHT, WIDTH, 3), frame).unwrap();
                    assert_eq!(test_support::read_frame_number(frame), 100, "{options}");
                }
                let calls = mock.take_calls();
                assert_eq!(calls.created.is_empty(), reuses_decoder, "{options}");
                for surfaces in [calls.decoded, calls.mapped] {
                    let first_surfaces = BTreeSet::from_iter(&surfaces[..surface_count]);
                    assert_eq!(first_surfaces.len(), surface_count, "{options}");
                }
                assert_eq!(open_and_compare(&engine, &earlier_path, &indices), indices);
                engine.trim();
                mock.take_calls();
            }
            assert_eq!(open_and_compare(&engine, &undecoded_path, &indices), [0; 0], "{options}");
        }
    });
}

pub fn open_video_decodes_and_maps_only_required_frames() {
    run_with_mock("open_video_decodes_and_maps_only_required_frames", |mock| {
        let engine = configure_engine(1).build().unwrap();
        let path = mock.encode_video(0, H264);
        let video = open_video(&engine, &path);
        read_and_compare(&video, &path, &[0]);
        mock.take_calls();
        assert_eq!(read_and_compare(&video, &path, &[8, 20]), [8, 20]);
        let calls = mock.take_calls();
        // Each GOP needs frames 0, 4, 2 and 8, and before FFmpeg 9.0 two more to drain the decoder.
        let expected_decode_count = if has_ffmpeg_9() { 2 * 4 } else { 2 * 6 };
        let counts = [calls.created, calls.decoded, calls.mapped].map(|calls| calls.len());
        assert_eq!(counts, [0, expected_decode_count, 4]);

        let path = mock.encode_video(0, &format!("{H264}:open-gop=1"));
        let expected_frames = if has_ffmpeg_9() { &[4, 11, 16][..] } else { &[4, 11] };
        assert_eq!(open_and_compare(&engine, &path, &[4, 11, 16]), expected_frames);
    });
}

pub fn request_does_not_wait_for_callers_stream() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    extern "C" fn record_run(_: *mut c_void) {
        HAS_RUN.store(true, Ordering::Relaxed);
    }
    run_with_mock("request_does_not_wait_for_callers_stream", |mock| {
        let (engine, path) = (configure_engine(1).build().unwrap(), mock.encode_video(0, H264));
        let (video, indices) = (open_video(&engine, &path), [2, 7, 14, 19]);
        let _context = CudaContext::new(0).unwrap();
        let raw = result::stream::create(result::stream::StreamKind::NonBlocking).unwrap();
        // SAFETY: the stream is never destroyed. The function runs only when a wait needs it.
        #[allow(unsafe_code)]
        let stream = unsafe {
            sys::cuLaunchHostFunc(raw, Some(record_run), std::ptr::null_mut()).result().unwrap();
            Stream::from_raw(raw.expose_provenance(), 0)
        };
        let (frames, decoding) =
            video.read(&indices, Execution::default().stream(&stream)).unwrap();
        assert_eq!(decoding.nvdec_frames, indices);
        assert!(!HAS_RUN.load(Ordering::Relaxed));
        assert_equals_cpu(frames, &Video::open(&path).unwrap().frames(&indices).unwrap());
        assert!(HAS_RUN.load(Ordering::Relaxed));
    });
}
