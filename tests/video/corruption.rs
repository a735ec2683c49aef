//! Corruption yields an error that names the frame, or a reported substitute, and never a frame
//! with incorrect pixels.

use std::ops::Range;
use std::path::Path;

use framefeed::ndarray::{Array4, Axis};
use framefeed::{Error, Execution, OnDamage, Options, Processor, StandIn, Video};
use test_support::{
    AV1, FRAME_COUNT, H264, H264_NO_B, HEVC, MPEG2, MPEG4, MediaFixtures, VP8, VP9,
    list_video_packets, read_frame_number,
};

use super::assertions::{
    assert_frame_numbers, assert_timestamps, copy_pixels, create_loaders, generate_cfr_timestamps,
    read_all_frames,
};

/// An uncorrupted file, with its decoded frames and the byte ranges of its packets.
struct IntactVideo {
    bytes: Vec<u8>,
    frames: Array4<u8>,
    packets: Vec<Range<usize>>,
}

impl IntactVideo {
    fn new(path: &Path) -> Self {
        let frames = read_all_frames(&Video::open(path).unwrap());
        Self { bytes: std::fs::read(path).unwrap(), frames, packets: list_video_packets(path) }
    }

    fn encode(name: &str, options: &str) -> Self {
        Self::new(&MediaFixtures::new().encode_video(name, options))
    }

    fn zero_range(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        bytes[range].fill(0);
        bytes
    }

    /// Returns the index and the number of each frame that decodes from the `corrupt` copy. Asserts
    /// that each equals the intact frame, and that every other frame is an error that names its
    /// index.
    #[track_caller]
    fn list_decodable_frames(&self, corrupt: &[u8], case: &str) -> Vec<(usize, usize)> {
        let [single_threaded, multi_threaded] = create_loaders().map(|loader| {
            let video = loader.video(corrupt).unwrap_or_else(|error| panic!("{case}: {error}"));
            let read = |index: usize| match video.frames(&[index]) {
                Ok(frames) => {
                    let frame = copy_pixels(&frames).remove_axis(Axis(0));
                    let frame_number = read_frame_number(frame.view());
                    let is_exact = frame_number < FRAME_COUNT
                        && frame == self.frames.index_axis(Axis(0), frame_number);
                    assert!(is_exact, "{case}: frame {index} has incorrect pixels");
                    Some((index, frame_number))
                }
                Err(error) => {
                    let names_frame =
                        error.to_string().contains(&format!("frame {index} is corrupt"));
                    assert!(names_frame && matches!(error, Error::Media { .. }), "{case}: {error}");
                    None
                }
            };
            Vec::from_iter((0..video.len()).filter_map(read))
        });
        assert_eq!(single_threaded, multi_threaded, "{case}");
        single_threaded
    }

    /// Asserts that every frame outside `affected` decodes at its original index.
    #[track_caller]
    fn assert_decodes_outside(&self, corrupt: &[u8], affected: Range<usize>, case: &str) {
        let decodable = self.list_decodable_frames(corrupt, case);
        assert!(decodable.is_sorted_by(|a, b| a.1 < b.1), "{case}: {decodable:?}");
        let mut unaffected =
            (0..FRAME_COUNT).filter(|frame_number| !affected.contains(frame_number));
        assert!(
            unaffected.all(|frame_number| decodable.contains(&(frame_number, frame_number))),
            "{case}: {decodable:?}"
        );
    }
}

/// One test per codec. Corruption in the third GOP may affect that GOP, and the leading frames of
/// the next that reference it.
macro_rules! zeroed_packet_cases {
    ($($test:ident: $name:literal, $options:literal;)+) => {$(
        #[test]
        fn $test() {
            let intact = IntactVideo::encode($name, &format!($options));
            for packet_index in [24, 25, 27] {
                let Range { start, end } = intact.packets[packet_index];
                for zeroed_range in [start..end, (start + end) / 2..end + 40] {
                    let case = format!("packet {packet_index}, bytes {zeroed_range:?}");
                    intact.assert_decodes_outside(&intact.zero_range(zeroed_range), 20..36, &case);
                }
            }
        }
    )+};
}

zeroed_packet_cases! {
    zeroed_h264_packet_affects_only_its_gop: "a.mp4", "{H264}";
    zeroed_open_gop_h264_packet_affects_only_its_gop: "a.mp4", "{H264}:open-gop=1";
    zeroed_hevc_packet_affects_only_its_gop: "a.mp4", "{HEVC}";
    zeroed_vp9_packet_affects_only_its_gop: "a.mp4", "{VP9}";
    zeroed_av1_packet_affects_only_its_gop: "a.mp4", "{AV1}";
    zeroed_mpeg2_packet_affects_only_its_gop: "a.mov", "{MPEG2}";
    zeroed_mpeg4_packet_affects_only_its_gop: "a.mp4", "{MPEG4}";
    zeroed_motion_jpeg_packet_affects_only_its_gop: "a.mov", "-c:v mjpeg -pix_fmt yuvj420p";
}

#[test]
fn zero_fill_within_a_packet_is_detected() {
    for (options, length) in
        [(H264, 40), (HEVC, 40), (&*format!("{VP9} -crf 0"), 512), (&format!("{AV1} -crf 0"), 512)]
    {
        let fixtures = MediaFixtures::new();
        let path = fixtures.encode_frames(
            0..3,
            "a.mp4",
            &format!("{options} -g 1 -vf scale=192:128,noise=alls=30"),
        );
        let (mut bytes, packet) =
            (std::fs::read(&path).unwrap(), list_video_packets(&path).remove(1));
        assert!(packet.len() > length + 400);
        bytes[packet.end - length - 100..packet.end - 100].fill(0);
        let video = Video::open(bytes).unwrap();
        assert_eq!(
            [0, 1, 2].map(|index| video.frames(&[index]).is_ok()),
            [true, false, true],
            "{options}"
        );
    }
}

#[test]
fn frame_with_lost_transport_packet_is_not_returned() {
    for options in [H264, HEVC, MPEG2] {
        let intact =
            IntactVideo::encode("a.ts", &format!("{options} -vf noise=alls=30:allf=t -crf 10"));
        for packet in &intact.packets[25..28] {
            let mut bytes = intact.bytes.clone();
            assert!(packet.len() > 3 * 188);
            bytes.drain(packet.start + 188..packet.start + 2 * 188);
            intact.assert_decodes_outside(&bytes, 20..36, options);
        }
    }
}

#[test]
fn frames_merged_by_data_loss_are_not_returned() {
    let intact = IntactVideo::encode("a.m2v", MPEG2);
    let find_slice = |packet: usize, row: u8| {
        let start = intact.packets[packet].start;
        start + intact.bytes[start..].windows(4).position(|code| code == [0, 0, 1, row]).unwrap()
    };
    let merged = [&intact.bytes[..find_slice(25, 4)], &intact.bytes[find_slice(26, 2)..]].concat();
    assert!(
        !intact
            .list_decodable_frames(&merged, "merged")
            .iter()
            .any(|(_, frame_number)| (25..34).contains(frame_number))
    );
}

#[test]
fn intra_refresh_stream_starts_at_first_fully_refreshed_frame() {
    let fixtures = MediaFixtures::new();
    let intact = IntactVideo::new(
        &fixtures.encode_video("a.ts", &format!("{H264_NO_B}:intra-refresh=1:ref=1")),
    );
    let late = [&intact.bytes[..intact.packets[0].start], &intact.bytes[intact.packets[5].start..]]
        .concat();
    let first = FRAME_COUNT - Video::open(&late).unwrap().len();
    assert!((12..=24).contains(&first), "{first}");
    assert_frame_numbers(&fixtures.write("late.ts", late), first..FRAME_COUNT);
}

#[test]
fn truncated_file_returns_frames_before_the_truncation() {
    for (name, options) in [
        ("a.mp4", &*format!("{H264} -movflags faststart")),
        ("fragments.mp4", &format!("{H264} -movflags frag_keyframe+empty_moov")),
        ("a.mkv", H264),
        ("a.ts", H264),
        ("a.avi", MPEG4),
        ("a.flv", H264),
        ("a.webm", VP8),
        ("a.gif", "-pix_fmt rgb8"),
    ] {
        let intact = IntactVideo::encode(name, options);
        for packet in &intact.packets[29..32] {
            let truncated = &intact.bytes[..(packet.start + packet.end) / 2];
            intact.assert_decodes_outside(truncated, 25..FRAME_COUNT, name);
        }
    }
}

#[test]
fn zeroed_range_affects_only_the_gops_that_it_overlaps() {
    for (name, options) in [
        ("a.mp4", H264),
        ("a.mkv", &*format!("{H264} -cluster_time_limit 100")),
        ("a.ts", H264),
        ("b.ts", MPEG2),
        ("b.avi", H264_NO_B),
        ("a.avi", MPEG4),
        ("a.webm", &format!("{VP9} -cluster_time_limit 100")),
    ] {
        let intact = IntactVideo::encode(name, options);
        for lost in [17..20, 22..27] {
            let corrupt =
                intact.zero_range(intact.packets[lost.start].start..intact.packets[lost.end].start);
            let decodable = intact.list_decodable_frames(&corrupt, name);
            let frame_numbers: Vec<_> =
                decodable.iter().map(|&(_, frame_number)| frame_number).collect();
            assert!(frame_numbers.is_sorted(), "{name}: {frame_numbers:?}");
            assert!(
                (0..12)
                    .chain(37..FRAME_COUNT)
                    .all(|frame_number| frame_numbers.contains(&frame_number)),
                "{name}: {frame_numbers:?}"
            );
            let video = Video::open(&corrupt).unwrap();
            // Next to the zeroed range, AVI cannot tell which timestamps belonged to lost frames.
            for (index, frame_number) in
                decodable.into_iter().filter(|frame| name != "a.avi" || frame.1 > 30)
            {
                assert!(
                    (video.times()[index] - frame_number as f64 / 25.0).abs() < 1e-3,
                    "{name}: {index}"
                );
            }
        }
    }
}

#[test]
fn stream_that_starts_mid_gop_starts_at_next_keyframe() {
    let fixtures = MediaFixtures::new();
    for options in [H264, &format!("{H264}:open-gop=1"), HEVC, MPEG2] {
        let intact = IntactVideo::new(&fixtures.encode_video("a.ts", options));
        let tables = &intact.bytes[..intact.packets[0].start];
        let path =
            fixtures.write("late.ts", [tables, &intact.bytes[intact.packets[5].start..]].concat());
        assert_frame_numbers(&path, 12..FRAME_COUNT);
        assert_timestamps(&path, generate_cfr_timestamps(FRAME_COUNT - 12));
    }
}

#[test]
fn invalid_data_before_first_valid_frame_is_skipped() {
    let fixtures = MediaFixtures::new();
    let intact = IntactVideo::encode("a.ts", H264);
    assert_frame_numbers(
        &fixtures.write("a.ts", [&[0x5a; 1000], &intact.bytes[..]].concat()),
        0..FRAME_COUNT,
    );
    let intact = IntactVideo::encode("a.mp4", H264_NO_B);
    assert_frame_numbers(
        &fixtures.write("a.mp4", intact.zero_range(intact.packets[0].clone())),
        12..FRAME_COUNT,
    );
}

#[test]
fn nearest_valid_frame_is_substituted_and_reported_on_request() {
    let intact = IntactVideo::encode("a.mp4", H264_NO_B);
    let corrupt = intact.zero_range(intact.packets[27].clone());
    let stand_ins = [(27, 26), (31, 26), (32, 36)].map(|(wanted, used)| StandIn { wanted, used });
    for mut loader in create_loaders() {
        let indices = [32, 3, 27, 26, 31, 27];
        let error = loader.video(&corrupt).unwrap().frames(&indices).unwrap_err();
        assert_eq!(error.to_string(), "video: frame 27 is corrupt, or depends on a corrupt frame");
        loader.on_damage = OnDamage::Nearest;
        let read = loader.video(&corrupt).unwrap().read(&indices, Execution::default());
        let (frames, decoding) = read.unwrap();
        assert!(copy_pixels(&frames) == intact.frames.select(Axis(0), &[36, 3, 26, 26, 26, 26]));
        assert_eq!(decoding.stand_ins, stand_ins);
    }
    let (processor, options) =
        (Processor::new("qwen3-vl").unwrap(), Options::default().num_frames(6));
    assert!(processor.videos([&corrupt], &options).is_err());
    let videos = processor.videos([&corrupt], &options.on_damage(OnDamage::Nearest)).unwrap();
    assert_eq!(videos.decoding[0].stand_ins, [stand_ins[1]]);
}

#[test]
fn corrupt_animation_returns_frames_before_the_corruption() {
    let fixtures = MediaFixtures::new();
    let path =
        fixtures.encode_frames(0..9, "a.webp", "-c:v libwebp_anim -lossless 1 -pix_fmt bgra");
    let mut bytes = std::fs::read(&path).unwrap();
    let sixth =
        (0..bytes.len()).filter(|&offset| bytes[offset..].starts_with(b"VP8L")).nth(5).unwrap();
    bytes[sixth + 8..sixth + 40].fill(0xff);
    let [mut loader, _] = create_loaders();
    let error = loader.video(&bytes).unwrap().frames(&[4, 7]).unwrap_err();
    assert!(error.to_string().contains("frame 7 is corrupt"), "{error}");
    loader.on_damage = OnDamage::Nearest;
    let (frames, decoding) =
        loader.video(&bytes).unwrap().read(&[7], Execution::default()).unwrap();
    assert_eq!(decoding.stand_ins, [StandIn { wanted: 7, used: 4 }]);
    let intact = Video::open(&path).unwrap().frames(&[4]).unwrap();
    assert!(copy_pixels(&frames) == copy_pixels(&intact));
}

#[test]
fn lossy_animation_frame_with_invalid_size_or_truncated_data_is_corrupt() {
    let fixtures = MediaFixtures::new();
    let intact =
        std::fs::read(fixtures.encode_frames(0..5, "a.webp", "-c:v libwebp_anim")).unwrap();
    let last = intact.windows(4).rposition(|name| name == b"VP8 ").unwrap();
    let mut wider = intact.clone();
    wider[last + 15] = 0x3f;
    for corrupt in [&wider, &intact[..intact.len() - 10]] {
        let video = Video::open(corrupt).unwrap();
        assert!(video.frames(&[3]).is_ok());
        assert!(video.frames(&[4]).unwrap_err().to_string().contains("frame 4 is corrupt"));
    }
}

#[test]
fn random_corruption_returns_frames_or_an_input_error() {
    let rounds =
        std::env::var("FRAMEFEED_CORRUPTION_ROUNDS").map_or(25, |text| text.parse().unwrap());
    let fixtures = MediaFixtures::new();
    for (name, options) in [
        ("a.mp4", H264),
        ("a.ts", HEVC),
        ("a.webm", VP9),
        ("a.mkv", AV1),
        ("a.avi", MPEG4),
        ("a.vob", MPEG2),
        ("a.h264", H264),
        ("a.gif", "-pix_fmt rgb8"),
        ("a.webp", "-c:v libwebp_anim"),
    ] {
        let intact = std::fs::read(fixtures.encode_frames(0..20, name, options)).unwrap();
        let mut loaders = create_loaders();
        for round in 0..rounds {
            let (mut bytes, mut rng) = (intact.clone(), fastrand::Rng::with_seed(round));
            // Headers and indices are at the start and the end of the file.
            let region =
                [0..600, 0..bytes.len(), bytes.len() - 900..bytes.len()][rng.usize(..3)].clone();
            (0..rng.usize(1..9)).for_each(|_| bytes[rng.usize(region.clone())] = rng.u8(..));
            let loader = &mut loaders[rng.usize(..2)];
            (loader.on_damage, loader.limits.pixels) = (OnDamage::Nearest, 1 << 20);
            let result = loader.video(&bytes).and_then(|video| {
                assert!(video.times().is_sorted() && video.fps() > 0.0, "{name}, round {round}");
                video.frames(&[0, video.len() / 2, video.len() - 1])
            });
            let is_input_error =
                matches!(result, Ok(_) | Err(Error::Media { .. } | Error::Limit { .. }));
            assert!(is_input_error, "{name}, round {round}: {result:?}");
        }
    }
}
