//! `probe`, `preview` and `check`.

use framefeed::ndarray::{Axis, Ix3, s};
use framefeed::{Options, Video, load_image};
use serde_json::{Value, json};

use crate::{TestDirectory, configure_processor};

#[test]
fn probe_matches_processor_output() {
    let directory = TestDirectory::new();
    let report = directory.run_successfully("probe photo.jpg clip.mp4 --json --num-frames 6");
    let report: Value = serde_json::from_str(&report).unwrap();
    let (processor, options) =
        (configure_processor("qwen3-vl").build().unwrap(), Options::default());
    let images = processor.images([directory.path("photo.jpg")], &options).unwrap();
    let videos = processor.videos([directory.path("clip.mp4")], &options.num_frames(6)).unwrap();

    let (image, video) = (&report[0], &report[1]);
    assert_eq!((&image["kind"], &image["format"]), (&json!("image"), &json!("JPEG")));
    assert_eq!(image["grid_thw"], json!(images.image_grid_thw[0]));
    assert_eq!(image["tokens"], images.pixel_values.shape()[0] / 4);
    assert_eq!((&video["kind"], &video["codec"]), (&json!("video"), &json!("h264")));
    assert_eq!(video["frame_indices"], json!(videos.frame_indices[0]));
    assert_eq!(video["output_bytes"], videos.pixel_values_videos.byte_len());
    assert!([image, video].iter().all(|item| item["working_bytes"].as_u64() > Some(0)));

    let text = directory.run_successfully("probe clip.mp4 --num-frames 6");
    assert!(text.starts_with("clip.mp4: h264 video"), "{text}");
    assert!(text.contains(&format!(" {} tokens", video["tokens"])), "{text}");
}

#[test]
fn probe_continues_after_an_invalid_file() {
    let output = TestDirectory::new().run_command("probe missing.jpg photo.jpg --json");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(report[0]["error"].as_str().unwrap().starts_with("missing.jpg: No such file"));
    assert_eq!(report[1]["format"], "JPEG");
}

#[test]
fn preview_tiles_frames_in_row_major_order() {
    let directory = TestDirectory::new();
    // The model does not resize 96×96, so the contact sheet must contain the decoded frames.
    directory.run_ffmpeg("five.mp4", "-f lavfi -i testsrc2=size=96x96:rate=5:duration=1", &[]);
    directory.run_successfully("preview five.mp4 --num-frames 5 -o sheet.png");

    let sheet = load_image(directory.path("sheet.png")).unwrap();
    let sheet = sheet.view::<u8>().unwrap().into_dimensionality::<Ix3>().unwrap();
    let frames = Video::open(directory.path("five.mp4")).unwrap().frames(&[0, 1, 2, 3, 4]).unwrap();
    assert_eq!(sheet.shape(), [196, 296, 3]);
    for (index, frame) in frames.view::<u8>().unwrap().axis_iter(Axis(0)).enumerate() {
        let (top, left) = (100 * (index / 3), 100 * (index % 3));
        assert!(sheet.slice(s![top..top + 96, left..left + 96, ..]).into_dyn() == frame, "{index}");
    }
}

#[test]
fn check_reports_versions_and_devices() {
    let report = TestDirectory::new().run_successfully("check --cases 5");
    assert!(report.contains(&framefeed::ffmpeg_version().to_string()), "{report}");
    assert!(report.contains(framefeed::CpuLevel::best().name()), "{report}");
    assert!(report.contains("equals the scalar oracle on 5 generated cases"), "{report}");
    let has_cuda = framefeed::Engine::new(framefeed::Device::Cuda(0)).is_ok();
    assert_eq!(report.contains("is bit-identical to the CPU"), has_cuda, "{report}");
    assert_eq!(report.contains("not in use"), !has_cuda, "{report}");
}

#[test]
fn check_of_videos_fails_without_nvdec() {
    let directory = TestDirectory::new();
    // This unloadable file hides NVIDIA's library on a machine that has it.
    directory.write("libnvcuvid.so.1", b"");
    let inherited_path = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let library_path = format!("{}:{inherited_path}", directory.path("").display());
    let mut command = directory.create_command("check --cases 1 clip.mp4 clip.mp4");
    let output = command.env("LD_LIBRARY_PATH", library_path).output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let has_cuda = framefeed::Engine::new(framefeed::Device::Cuda(0)).is_ok();
    assert!(!output.status.success(), "{stderr}");
    assert_eq!(stderr.contains("NVDEC decoded no frame"), has_cuda, "{stderr}");
    let warnings = stderr.lines().filter(|line| line.contains("libnvcuvid.so.1"));
    let warning_count = warnings.filter(|line| line.contains("`video`")).count();
    assert_eq!(warning_count, usize::from(has_cuda), "{stderr}");
    assert_eq!(stdout.contains("clip.mp4: equal"), has_cuda);
}
