//! A small file of every supported format, and the tests that corrupt them.

use std::fs;
use std::path::Path;

use framefeed::{Device, Error};
use test_support::{AV1, CLIP, H264, HEVC, MPEG2, MPEG4, MediaFixtures, VP8, VP9};

use crate::fuzzer::Fuzzer;
use crate::mutation::mutate_bytes;
use crate::service::{AUDIO_CALLS, Call, IMAGE_CALLS, Service, VIDEO_CALLS};
use crate::subprocess::Test;

/// The extensions of the images in `tests/images`.
const IMAGE_EXTENSIONS: [&str; 18] = [
    "avif", "bmp", "gif", "heic", "ico", "j2k", "jp2", "jpg", "jxl", "mpo", "pbm", "pgm", "png",
    "ppm", "qoi", "tga", "tif", "webp",
];

/// The name of each file, its codec, and further options for `ffmpeg`.
const VIDEO_FORMATS: &[(&str, &str, &str)] = &[
    ("h264.mp4", H264, ""),
    ("h264_fragments.mp4", H264, "-movflags frag_keyframe+empty_moov"),
    ("h264.mkv", H264, ""),
    ("h264.ts", H264, "-flags +ildct"),
    ("h264.flv", H264, ""),
    ("h264.avi", H264, ""),
    ("raw.h264", H264, ""),
    ("hevc.mp4", HEVC, "-pix_fmt yuv420p10le -color_trc arib-std-b67 -movflags faststart"),
    ("hevc.ts", HEVC, ""),
    ("raw.hevc", HEVC, ""),
    ("vp8.webm", VP8, ""),
    ("vp9.webm", VP9, ""),
    ("vp9.ivf", VP9, ""),
    ("av1.mkv", AV1, ""),
    ("av1.obu", AV1, ""),
    ("av1.avif", AV1, ""),
    ("mpeg2.vob", MPEG2, ""),
    ("mpeg2.mxf", MPEG2, ""),
    ("raw.m2v", MPEG2, ""),
    ("mpeg4.nut", MPEG4, ""),
    ("xvid.avi", "-c:v libxvid", "-bf 2"),
    ("theora.ogv", "-c:v libtheora", ""),
    ("wmv2.wmv", "-c:v wmv2", ""),
    ("rv20.rm", "-c:v rv20", ""),
    ("flv1.swf", "-c:v flv", ""),
    ("mjpeg.avi", "-c:v mjpeg", "-pix_fmt yuvj422p"),
    ("prores.mov", "-c:v prores", "-pix_fmt yuv422p10le -s 32x32"),
    ("ffv1.mkv", "-c:v ffv1", "-s 32x32"),
    ("palette.mov", "-c:v rawvideo", "-pix_fmt pal8 -s 32x32"),
    ("raw.y4m", "", "-s 32x32"),
    ("animated.gif", "", "-pix_fmt rgb8 -s 32x32"),
    ("animated.apng", "", "-pix_fmt rgba -s 32x32"),
    ("lossy.webp", "-c:v libwebp_anim", ""),
    ("lossless.webp", "-c:v libwebp_anim", "-lossless 1 -pix_fmt bgra"),
];

const AUDIO_FORMATS: &[(&str, &str)] = &[
    ("pcm.wav", "-ar 8000"),
    ("adpcm.wav", "-c:a adpcm_ms -ar 8000 -ac 2"),
    ("pcm.w64", "-c:a pcm_f32le -ar 4000"),
    ("pcm.aiff", "-ar 8000"),
    ("mulaw.au", "-c:a pcm_mulaw -ar 8000"),
    ("alac.caf", "-c:a alac"),
    ("raw.flac", ""),
    ("raw.mp3", ""),
    ("raw.aac", ""),
    ("raw.ac3", "-ar 32000 -ac 6 -b:a 96k"),
    ("raw.wv", ""),
    ("raw.tta", ""),
    ("aac.m4a", ""),
    ("vorbis.ogg", "-c:a libvorbis -page_duration 300000"),
    ("opus.ogg", "-c:a libopus -page_duration 300000"),
    ("wmav2.wma", "-b:a 32k"),
    ("opus_with_video.webm", "-f lavfi -i color=s=16x16:d=2:r=2 -c:v libvpx -c:a libopus"),
    ("aac_with_video.mp4", "-f lavfi -i color=s=16x16:d=2:r=2"),
    ("mp2_with_video.ts", "-f lavfi -i color=s=16x16:d=2 -b:a 32k"),
];

pub fn list_tests() -> Vec<Test> {
    let image_tests = IMAGE_EXTENSIONS.map(|extension| {
        Test::new(format!("corruption::image::{extension}"), move || {
            let depth: &[Call] = if extension == "png" { &[Service::request_depth] } else { &[] };
            fuzz_files(
                &read_images(extension),
                &[IMAGE_CALLS, &[Service::request_chat], depth].concat(),
                200,
            )
        })
    });
    let video_tests = VIDEO_FORMATS.iter().map(|&(name, ..)| {
        Test::new(format!("corruption::video::{name}"), || {
            fuzz_files(&[encode_video(name)], VIDEO_CALLS, 120)
        })
    });
    let audio_tests = AUDIO_FORMATS.iter().map(|&(name, _)| {
        Test::new(format!("corruption::audio::{name}"), || {
            fuzz_files(&[encode_audio(name)], AUDIO_CALLS, 120)
        })
    });
    image_tests.into_iter().chain(video_tests).chain(audio_tests).collect()
}

fn fuzz_files(files: &[CorpusFile], calls: &[Call], round_count: u64) {
    assert!(!files.is_empty());
    let service = Service::new(Device::Cpu, 2);
    let is_input_error = |error: &Error| matches!(error, Error::Media { .. } | Error::Limit { .. });
    let splice_sources = Vec::from_iter(files.iter().map(|file| &file.bytes[..]).chain([CLIP]));
    for CorpusFile { name, bytes } in files {
        Fuzzer {
            name,
            valid_input: bytes,
            round_count,
            variant_count: 2 * calls.len(),
            is_input_error,
        }
        .run(
            |rng| mutate_bytes(bytes, rng.choice(&splice_sources).unwrap(), rng),
            // Both source kinds are tested, because a file seek fails for some offsets that a
            // memory reader treats as past the end.
            |variant, path, bytes| {
                calls[variant / 2](
                    &service,
                    if variant % 2 == 0 { path.into() } else { bytes.into() },
                )
            },
        );
    }
}

pub struct CorpusFile {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl CorpusFile {
    fn read(path: &Path) -> Self {
        let name = path.file_name().unwrap().to_str().unwrap().to_owned();
        Self { name, bytes: fs::read(path).unwrap() }
    }
}

pub fn read_images(extension: &str) -> Vec<CorpusFile> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/images");
    let mut paths =
        Vec::from_iter(directory.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|actual| actual == extension));
    paths.sort();
    paths.iter().map(|path| CorpusFile::read(path)).collect()
}

/// Encodes ten frames in two GOPs.
pub fn encode_video(name: &str) -> CorpusFile {
    let (_, codec, options) = VIDEO_FORMATS.iter().find(|video| video.0 == name).unwrap();
    CorpusFile::read(&MediaFixtures::new().encode_frames(
        0..10,
        name,
        &format!("{codec} {options} -g 6 -keyint_min 6"),
    ))
}

/// Encodes a tone of 1.6 seconds.
pub fn encode_audio(name: &str) -> CorpusFile {
    let (_, options) = AUDIO_FORMATS.iter().find(|entry| entry.0 == name).unwrap();
    let arguments =
        format!("-f lavfi -i sine=r=16000:d=1.6 {options} -threads 1 -fflags +bitexact");
    CorpusFile::read(&MediaFixtures::new().run_ffmpeg(name, &arguments, &[]))
}
