//! Frames match what a player displays: orientation, crop, aspect ratio and colour.

use framefeed::ndarray::s;
use framefeed::{Error, Loader, MediaKind, Options, Processor, Size, Video};
use test_support::{
    AV1, FRAME_COUNT, H264, HEIGHT, HEVC, MediaFixtures, VP8, VP9, WIDTH, encode_big_endian,
    find_box_content, read_box_size, replace_box, set_display_matrix,
};

use super::assertions::{
    assert_frame_numbers, assert_matches_ffmpeg, expect_open_error, read_all_frames,
};

#[test]
fn every_rotation_and_flip_is_applied() {
    let file = std::fs::read(MediaFixtures::new().encode_frames(0..3, "a.mp4", H264)).unwrap();
    let stored = read_all_frames(&Video::open(&file).unwrap());
    for (x, y) in [(1, 1), (-1, 1), (1, -1), (-1, -1)] {
        let flipped = stored.slice(s![.., ..;y as isize, ..;x as isize, ..]);
        let transposed = flipped.permuted_axes([0, 2, 1, 3]);
        for (matrix, expected) in [([x, 0, 0, y], flipped), ([0, x, y, 0], transposed)] {
            let video = Video::open(set_display_matrix(file.clone(), matrix)).unwrap();
            assert!(read_all_frames(&video) == expected, "{matrix:?}");
        }
    }
}

#[test]
fn size_need_not_be_a_multiple_of_the_block_size() {
    let fixtures = MediaFixtures::new();
    for (name, options, width, height) in
        [("a.mp4", H264, 94, 58), ("b.mp4", HEVC, 90, 66), ("a.webm", VP9, 95, 61)]
    {
        let path =
            fixtures.encode_video(name, &format!("{options} -vf scale={width}:{height},setsar=1"));
        assert_eq!(Video::open(&path).unwrap().size(), Size::new(width, height));
        assert_matches_ffmpeg(&path, 0..FRAME_COUNT);
    }
}

#[test]
fn bitstream_crop_is_applied_on_every_side() {
    let fixtures = MediaFixtures::new();
    for (options, filter) in [(H264, "h264_metadata"), (HEVC, "hevc_metadata")] {
        let uncropped =
            read_all_frames(&Video::open(fixtures.encode_frames(0..5, "a.ts", options)).unwrap());
        let crop = format!("-bsf:v {filter}=crop_left=6:crop_right=2:crop_top=4:crop_bottom=10");
        let cropped =
            read_all_frames(&Video::open(fixtures.remux("a.ts", "b.mp4", &crop)).unwrap());
        assert!(cropped == uncropped.slice(s![.., 4..HEIGHT - 10, 6..WIDTH - 2, ..]), "{filter}");
    }
}

/// Appends a box of type `kind` to the sample entry of type `entry`.
fn append_to_sample_entry(
    mut file: Vec<u8>,
    entry: &[u8; 4],
    kind: &[u8; 4],
    content: &[u8],
) -> Vec<u8> {
    let offset = find_box_content(&file, entry);
    let fields = &file[offset..][..read_box_size(&file, offset) as usize - 8];
    let content = [fields, &encode_big_endian(&[content.len() as i32 + 8]), kind, content].concat();
    replace_box(
        &mut file,
        &[b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", entry],
        &content,
    );
    file
}

#[test]
fn mp4_clean_aperture_is_applied_unless_it_exceeds_the_picture() {
    let fixtures = MediaFixtures::new();
    for (entry, options) in [
        (b"avc1", H264),
        (b"2vuy", "-c:v rawvideo -pix_fmt uyvy422"),
        (b"raw ", "-c:v rawvideo -pix_fmt rgb24"),
    ] {
        let uncropped =
            read_all_frames(&Video::open(fixtures.encode_frames(0..3, "a.mov", options)).unwrap());
        let mut file = fixtures.read("a.mov");
        // FFmpeg writes a `clap` box for uncompressed YUV.
        if let Some(offset) = memchr::memmem::rfind(&file, b"clap") {
            file[offset..][..4].copy_from_slice(b"free");
        }
        for (offset_x, expected) in [(-2, s![.., 12..60, 6..86, ..]), (9, s![.., 0..64, 0..96, ..])]
        {
            let aperture = encode_big_endian(&[160, 2, 48, 1, offset_x, 1, 4, 1]);
            let video =
                Video::open(append_to_sample_entry(file.clone(), entry, b"clap", &aperture))
                    .unwrap();
            assert!(read_all_frames(&video) == uncropped.slice(expected), "{options} {offset_x}");
        }
    }
}

#[test]
fn matroska_crop_is_applied_before_the_display_size() {
    let fixtures = MediaFixtures::new();
    // The four elements of the crop and the two of the display size replace the track's name.
    let options = format!(
        "-f lavfi -i sine=d=0.1 -map 1 -map 0 {H264} -metadata:s:v title={}",
        "x".repeat(21)
    );
    let path = fixtures.encode_frames(0..3, "a.mkv", &format!("{options} -write_crc32 0"));
    let (uncropped, mut file) =
        (read_all_frames(&Video::open(path).unwrap()), fixtures.read("a.mkv"));
    let name = memchr::memmem::find(&file, b"\x53\x6e\x95xxx").unwrap();
    file.drain(name..name + 24);
    let pixel_width = memchr::memmem::find(&file, &[0xb0, 0x81, WIDTH as u8]).unwrap();
    file[pixel_width - 1] += 24;
    for (display_width, width) in [(44, 88), (88, 176)] {
        let elements =
            [(0xcc, 6), (0xdd, 2), (0xbb, 4), (0xaa, 10), (0xb0, display_width), (0xba, 25)];
        let elements = elements.map(|(id, value)| [0x54, id, 0x81, value]);
        let video = Video::open(
            [&file[..pixel_width], elements.as_flattened(), &file[pixel_width..]].concat(),
        )
        .unwrap();
        assert_eq!(video.size(), Size::new(width, 50));
        assert!(
            width != 88 || read_all_frames(&video) == uncropped.slice(s![.., 4..54, 6..94, ..])
        );
    }
    // A display size that was left at the uncropped size does not distort the frames.
    let elements = [(0xcc, 6), (0xdd, 2), (0xbb, 4), (0xaa, 10), (0xb0, 96), (0xba, 64)];
    let elements = elements.map(|(id, value)| [0x54, id, 0x81, value]);
    let file = [&file[..pixel_width], elements.as_flattened(), &file[pixel_width..]].concat();
    assert_eq!(Video::open(file).unwrap().size(), Size::new(88, 50));
}

#[test]
fn sample_aspect_ratio_is_applied_unless_corrections_are_off() {
    let fixtures = MediaFixtures::new();
    let mut uncorrected = Loader::default();
    uncorrected.corrections = false;
    for (name, options) in [("a.mp4", H264), ("a.ts", H264), ("a.webm", VP9)] {
        let path = fixtures.encode_frames(0..5, name, &format!("{options} -vf setsar=3/2"));
        assert_eq!(assert_frame_numbers(&path, 0..5).dim(), (5, HEIGHT, WIDTH * 3 / 2, 3));
        assert_eq!(uncorrected.video(&path).unwrap().size(), Size::new(WIDTH, HEIGHT));
    }
    let transposed =
        set_display_matrix(std::fs::read(fixtures.path("a.mp4")).unwrap(), [0, 1, -1, 0]);
    assert_eq!(Video::open(transposed).unwrap().size(), Size::new(HEIGHT, WIDTH * 3 / 2));
}

#[test]
fn frames_after_a_resolution_change_are_resized_to_the_first_size() {
    let fixtures = MediaFixtures::new();
    for (suffix, options) in
        [("webm", VP8), ("webm", VP9), ("webm", AV1), ("ts", H264), ("ts", HEVC)]
    {
        fixtures.encode_frames(0..17, &format!("a.{suffix}"), options);
        fixtures.encode_frames(
            17..30,
            &format!("b.{suffix}"),
            &format!("{options} -vf scale=192:128"),
        );
        // These frames exceed the memory reserved for the decoders.
        fixtures.encode_frames(
            30..40,
            &format!("c.{suffix}"),
            &format!("{options} -vf scale=384:256"),
        );
        fixtures.write("list", format!("file a.{suffix}\nfile b.{suffix}\nfile c.{suffix}\n"));
        let path = fixtures.run_ffmpeg(&format!("all.{suffix}"), "-f concat -i list -c copy", &[]);
        assert_eq!(assert_frame_numbers(&path, 0..40).dim(), (40, HEIGHT, WIDTH, 3));
    }
}

/// Encodes one frame of the 8-bit colour `yuv`, and returns the decoded RGB value and the video.
fn decode_solid_colour(
    yuv: [u8; 3],
    format: &str,
    codec: &str,
    tags: &str,
) -> ([u8; 3], Video<'static>) {
    let chroma = 64 * 64
        / [("420", 4), ("422", 2), ("444", 1)]
            .iter()
            .find(|(name, _)| format.contains(name))
            .unwrap()
            .1;
    let extra_bits = format[7..].trim_end_matches("le").parse().map_or(0, |depth: u32| depth - 8);
    let plane = |(value, count): (u8, usize)| {
        let bytes = (u16::from(value) << extra_bits).to_le_bytes();
        bytes[..if extra_bits == 0 { 1 } else { 2 }].repeat(count)
    };
    let frame: Vec<_> = yuv.into_iter().zip([64 * 64, chroma, chroma]).flat_map(plane).collect();
    // The tags also describe the input, so that `ffmpeg` converts nothing.
    let arguments = format!("-f rawvideo -pix_fmt {format} -s 64x64 {tags} -i - {codec} {tags}");
    let file = std::fs::read(MediaFixtures::new().run_ffmpeg("a.mkv", &arguments, &frame)).unwrap();
    let video = Video::open(file).unwrap();
    ([0, 1, 2].map(|channel| read_all_frames(&video)[[0, 30, 30, channel]]), video)
}

#[test]
fn every_matrix_range_depth_and_subsampling_matches_the_colour_formula() {
    let (h264, hevc) = ("-c:v libx264 -qp 0", &*format!("{HEVC}:lossless=1"));
    let (vp9, av1) = ("-c:v libvpx-vp9 -lossless 1", &*format!("{AV1} -crf 0"));
    for (format, codec, matrix, range) in [
        ("yuv420p", h264, "unknown", "unknown"),
        ("yuv420p", h264, "bt709", "tv"),
        ("yuv420p", h264, "bt709", "pc"),
        ("yuv420p", vp9, "bt470bg", "pc"),
        ("yuv420p", av1, "bt709", "tv"),
        ("yuv422p", h264, "smpte240m", "tv"),
        ("yuv444p", h264, "fcc", "tv"),
        ("yuv420p10le", hevc, "bt2020nc", "tv"),
        ("yuv422p10le", h264, "bt709", "pc"),
        ("yuv444p12le", vp9, "bt709", "tv"),
        ("yuv420p", "-c:v ffv1", "bt709", "pc"),
    ] {
        let (red, blue) = match matrix {
            "bt709" => (0.2126, 0.0722),
            "bt2020nc" => (0.2627, 0.0593),
            "smpte240m" => (0.212, 0.087),
            "fcc" => (0.30, 0.11),
            _ => (0.299, 0.114),
        };
        let (y, chroma) =
            if range == "pc" { (120.0, 1.0) } else { (104.0 * 255.0 / 219.0, 255.0 / 224.0) };
        let (r, b) =
            (y + 42.0 * chroma * 2.0 * (1.0 - red), y + 32.0 * chroma * 2.0 * (1.0 - blue));
        let expected: [f64; 3] = [r, (y - red * r - blue * b) / (1.0 - red - blue), b];
        let tags = format!("-colorspace {matrix} -color_range {range}");
        let (actual, _) = decode_solid_colour([120, 160, 170], format, codec, &tags);
        let is_close = actual.iter().zip(expected).all(|(&a, b)| (f64::from(a) - b).abs() <= 2.0);
        assert!(is_close, "{format} {codec} {tags}: {actual:?}, not {expected:?}");
    }
}

#[test]
fn hdr_is_tone_mapped() {
    // The code values of BT.2408 reference white. Decoded as SDR, they would be the greys 148 and
    // 191.
    for (transfer, level) in [("smpte2084", 143), ("arib-std-b67", 180)] {
        for codec in [HEVC, VP9, AV1] {
            let tags =
                format!("-colorspace bt2020nc -color_primaries bt2020 -color_trc {transfer}");
            let (actual, video) =
                decode_solid_colour([level, 128, 128], "yuv420p10le", codec, &tags);
            assert!(video.info().hdr, "{transfer} {codec}");
            assert!(
                actual.iter().all(|value| value.abs_diff(227) <= 3),
                "{transfer} {codec}: {actual:?}"
            );
        }
    }
}

#[test]
fn dolby_vision_is_rejected_only_without_a_compatible_base_layer() {
    let fixtures = MediaFixtures::new();
    fixtures.encode_frames(0..3, "a.mp4", HEVC);
    let create_file = |profile: u8, compatibility_id: u8| {
        let record = [&[1, 0, profile << 1, 0b1101, compatibility_id << 4][..], &[0; 19]].concat();
        append_to_sample_entry(fixtures.read("a.mp4"), b"hev1", b"dvcC", &record)
    };
    assert!(expect_open_error(create_file(5, 0)).contains("Dolby Vision profile 5"));
    assert_frame_numbers(&fixtures.write("b.mp4", create_file(8, 4)), 0..3);
}

#[test]
fn plan_reports_applied_corrections() {
    let fixtures = MediaFixtures::new();
    let path = fixtures.encode_video(
        "a.mp4",
        &format!("{H264} -vf setsar=2,setparams=color_trc=smpte2084 -color_trc smpte2084"),
    );
    let processor = Processor::new("qwen3-vl").unwrap();
    let plan = processor.plan(MediaKind::Video, [&path], &Options::default()).unwrap();
    let corrections = plan.items()[0].corrections;
    assert!(corrections.tone_mapped && corrections.squared_pixels && !corrections.true_times);
}

#[test]
fn pixel_limit_applies_to_every_frame() {
    let fixtures = MediaFixtures::new();
    let segments = ["", "-vf scale=192:128"].map(|scale| {
        std::fs::read(fixtures.encode_frames(0..12, "a.h264", &format!("{H264} {scale}"))).unwrap()
    });
    let mut loader = Loader::default();
    loader.limits.pixels = (WIDTH * HEIGHT) as u64;
    assert!(matches!(loader.video(&segments[1]), Err(Error::Limit { value: 24576, .. })));
    let video = loader.video(segments.concat()).unwrap();
    assert!(video.frames(&[11]).is_ok());
    assert!(matches!(video.frames(&[12]), Err(Error::Limit { value: 24576, .. })));
}
