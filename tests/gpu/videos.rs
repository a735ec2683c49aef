//! Videos with edge cases in colour or geometry are bit-identical on CUDA and on the CPU.

use framefeed::{Device, Engine, Loader, Options};
use test_support::{H264, HEVC, MPEG2, MediaFixtures, VP9, set_display_matrix};

use crate::{assert_equals_cpu, configure_processor, is_simulated};

pub fn edge_case_videos_equal_the_cpu() {
    let fixtures = MediaFixtures::new();
    let encode_video =
        |name, options: &str| std::fs::read(fixtures.encode_frames(0..5, name, options)).unwrap();
    let format_hdr_options = |transfer| {
        format!(
            "{HEVC} -pix_fmt yuv420p10le -vf setparams=colorspace=bt2020nc:color_trc={transfer} -colorspace bt2020nc -color_trc {transfer}"
        )
    };
    let crop = "-bsf:v h264_metadata=crop_left=6:crop_top=2";
    let files = [
        set_display_matrix(
            encode_video("a.mp4", &format_hdr_options("arib-std-b67")),
            [0, 1, -1, 0],
        ),
        encode_video("a.mp4", &format_hdr_options("smpte2084")),
        set_display_matrix(
            encode_video("a.mp4", &format!("{H264} -vf setsar=3/2")),
            [0, -1, -1, 0],
        ),
        encode_video("a.ts", &format!("{H264} {crop} -colorspace bt709 -color_range pc")),
        encode_video("a.mp4", &format!("{H264} -pix_fmt yuv444p10le")),
        encode_video("a.webm", &format!("{VP9} -vf scale=95:61,setsar=1")),
        encode_video("a.avi", "-c:v mjpeg -pix_fmt yuvj422p"),
        encode_video("a.gif", "-pix_fmt rgb8"),
        [
            encode_video("a.h264", H264),
            encode_video("a.h264", &format!("{H264} -vf scale=192:128")),
        ]
        .concat(),
    ];
    let [cuda, cpu] = [Device::Cuda(0), Device::Cpu]
        .map(|device| configure_processor("qwen2-vl", device).build().unwrap());
    let options = Options::default().num_frames(4);
    let [actual, expected] = [&cuda, &cpu]
        .map(|processor| processor.videos(&files, &options).unwrap().pixel_values_videos);
    assert_equals_cpu(actual, &expected);
    for file in &files {
        let [actual, expected] = [&cuda, &cpu].map(|processor| {
            let mut loader = Loader::default();
            loader.engine = processor.engine().clone();
            let video = loader.video(file).unwrap();
            video.frames(&[video.len() - 1, 1, 1]).unwrap()
        });
        assert_equals_cpu(actual, &expected);
    }
}

/// The simulated driver has no decoder, so there every frame must fall back to the CPU.
pub fn nvdec_or_its_fallback_equals_the_cpu() {
    let fixtures = MediaFixtures::new();
    let encode_video = |name, options: &str| {
        std::fs::read(fixtures.encode_frames(0..30, name, &format!("{options} -s 288x192")))
            .unwrap()
    };
    // Every GPU with NVDEC decodes the first file, and the last is never sent to NVDEC.
    let files =
        [encode_video("a.mp4", H264), encode_video("a.mp4", HEVC), encode_video("a.ts", MPEG2)];
    let engine = Engine::builder().device(Device::Cuda(0)).nvdec(true).build().unwrap();
    let cpu = configure_processor("qwen3-vl", Device::Cpu).build().unwrap();
    let cuda = configure_processor("qwen3-vl", Device::Auto).engine(&engine).build().unwrap();
    let (options, initial_usage) =
        (Options::default().num_frames(6).max_pixels(30_000), engine.usage());
    // The second round reuses the decoders of the first.
    for _ in 0..2 {
        let [actual, expected] =
            [&cuda, &cpu].map(|processor| processor.videos(&files, &options).unwrap());
        let expected_nvdec_frames = if is_simulated() { &[] } else { &actual.frame_indices[0][..] };
        assert_eq!(actual.decoding[0].nvdec_frames, expected_nvdec_frames);
        assert_eq!(actual.decoding[2].nvdec_frames, [0; 0]);
        assert_equals_cpu(actual.pixel_values_videos, &expected.pixel_values_videos);
    }
    engine.trim();
    assert_eq!(engine.usage().device_bytes, initial_usage.device_bytes);
}
