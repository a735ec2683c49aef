//! In each codec and container, frame indices follow display order.

use framefeed::Video;
use test_support::{
    AV1, FRAME_COUNT, H264, H264_NO_B, HEVC, MPEG2, MPEG4, MediaFixtures, VP8, VP9,
    add_alpha_layer, encode_big_endian, find_box_content, replace_box,
};

use super::assertions::{
    assert_frame_numbers, assert_matches_ffmpeg, assert_timestamps, generate_cfr_timestamps,
    read_all_frames,
};

/// Each test encodes the first file and remuxes it into the other containers that it lists.
macro_rules! cases {
    ($assert:ident: $($test:ident: $name:literal $($copy:literal)*, $options:literal;)+) => {$(
        #[test]
        fn $test() {
            let fixtures = MediaFixtures::new();
            let path = fixtures.encode_video($name, &format!($options));
            for path in [path, $(fixtures.remux($name, $copy, "")),*] {
                $assert(&path, 0..FRAME_COUNT);
                assert_timestamps(&path, generate_cfr_timestamps(FRAME_COUNT));
            }
        }
    )+};
}

cases! { assert_matches_ffmpeg:
    h264_with_b_frames: "a.mp4" "a.mkv" "a.ts" "a.flv" "a.nut" "a.h264", "{H264}";
    h264_without_b_frames: "a.mp4" "a.ts", "{H264_NO_B}";
    h264_in_open_gops: "a.mp4" "a.mkv" "a.ts" "a.h264", "{H264}:open-gop=1";
    h264_with_one_keyframe: "a.mp4", "{H264} -g 999";
    h264_with_only_keyframes: "a.mp4", "{H264} -g 1";
    h264_with_intra_refresh: "a.mp4" "a.ts", "{H264_NO_B}:intra-refresh=1:ref=1";
    h264_deeply_reordered: "a.mp4" "a.h264", "{H264}:bframes=16:ref=16:slices=3 -g 40";
    h264_interlaced: "a.ts", "{H264}:interlaced=1";
    h264_in_a_program_stream: "a.mpg", "{H264} -f vob";
    h264_in_avi_without_presentation_timestamps: "a.avi", "{H264}";
    h264_in_open_gops_in_avi: "a.avi", "{H264}:open-gop=1";
    h264_in_fragmented_mp4: "a.mp4", "{H264} -movflags frag_keyframe+empty_moov";
    h264_with_negative_composition_offsets: "a.mp4", "{H264} -movflags negative_cts_offsets";
    hevc_in_open_gops: "a.mp4" "a.mkv" "a.ts" "a.hevc", "{HEVC}";
    hevc_in_closed_gops: "a.mp4", "{HEVC}:open-gop=0";
    hevc_with_decodable_leading_pictures: "a.mp4" "a.hevc", "{HEVC}:open-gop=0:radl=2";
    hevc_in_temporal_layers: "a.mp4" "a.ts", "{HEVC}:temporal-layers=2";
    hevc_with_doubled_frames: "a.mp4", "{HEVC}:pic-struct=7:hrd=1:vbv-bufsize=999:vbv-maxrate=999";
    vp8: "a.webm" "a.ivf", "{VP8}";
    vp9: "a.webm" "a.mp4", "{VP9}";
    vp9_in_live_webm: "a.webm", "{VP9} -live 1";
    av1: "a.mp4" "a.webm" "a.ivf" "a.obu", "{AV1}";
    mpeg1: "a.mpg", "-c:v mpeg1video -q:v 3 -bf 2";
    mpeg2: "a.ts" "a.mkv" "a.mov" "a.m2v", "{MPEG2}";
    mpeg2_interlaced_in_a_program_stream: "a.vob", "{MPEG2} -flags +ilme+ildct";
    mpeg2_in_avi: "a.avi", "{MPEG2}";
    mpeg2_in_mxf: "a.mxf", "{MPEG2}";
    mpeg4: "a.mp4" "a.mkv", "{MPEG4}";
    mpeg4_in_avi: "a.avi", "{MPEG4}";
    mpeg4_in_a_transport_stream: "a.ts", "{MPEG4}";
    wmv2: "a.wmv", "-c:v wmv2 -q:v 3";
    flv1: "a.flv", "-c:v flv -q:v 3";
    ffv1: "a.mkv", "-c:v ffv1";
    uncompressed: "a.y4m" "a.avi", "";
}

cases! { assert_frame_numbers:
    motion_jpeg: "a.avi" "a.mov", "-c:v mjpeg -q:v 3 -pix_fmt yuvj422p";
    prores: "a.mov", "-c:v prores -pix_fmt yuv422p10le";
    gif: "a.gif", "-pix_fmt rgb8";
    animated_png: "a.apng", "-pix_fmt rgb24";
    raw_video_with_palette_in_container: "a.avi" "a.mov", "-c:v rawvideo -pix_fmt pal8";
    flash_screen_video: "a.flv", "-c:v flashsv -pix_fmt bgr24";
    magicyuv: "a.avi", "-c:v magicyuv";
    jpeg_2000: "a.mov", "-c:v jpeg2000";
    hap: "a.mov", "-c:v hap -pix_fmt rgba";
    quicktime_rle: "a.mov", "-c:v qtrle -pix_fmt rgb24";
}

#[test]
fn mp4_with_timestamps_in_decode_order_is_read_in_display_order() {
    for options in [H264, &format!("{H264}:open-gop=1"), MPEG4] {
        let fixtures = MediaFixtures::new();
        fixtures.encode_video("a.avi", options);
        let path = fixtures.remux("a.avi", "a.mp4", "-bsf:v setts=pts=DTS");
        assert_frame_numbers(&path, 0..FRAME_COUNT);
        assert_timestamps(&path, generate_cfr_timestamps(FRAME_COUNT));
    }
}

#[test]
fn late_b_frames_are_detected_in_mp4_with_timestamps_in_decode_order() {
    let fixtures = MediaFixtures::new();
    let segments = [(0..60, H264_NO_B), (60..100, H264)].map(|(numbers, options)| {
        std::fs::read(fixtures.encode_frames(numbers, "a.h264", options)).unwrap()
    });
    fixtures.write("a.h264", segments.concat());
    assert_frame_numbers(&fixtures.remux("a.h264", "a.mp4", "-bsf:v setts=ts=N/25/TB"), 0..100);
}

#[test]
fn hidden_frames_are_not_counted() {
    for codec in [VP8, VP9] {
        let fixtures = MediaFixtures::new();
        let options =
            |pass| format!("{codec} -g 32 -auto-alt-ref 1 -lag-in-frames 16 -pass {pass}");
        fixtures.encode_video("a.webm", &options(1));
        let path = fixtures.encode_video("a.webm", &options(2));
        assert_matches_ffmpeg(&path, 0..FRAME_COUNT);
        assert_timestamps(&path, generate_cfr_timestamps(FRAME_COUNT));
    }
}

#[test]
fn single_frame_video_is_decoded() {
    let fixtures = MediaFixtures::new();
    for (name, options) in [("a.mp4", H264), ("a.ts", HEVC), ("a.webm", VP9), ("a.avi", MPEG4)] {
        let path = fixtures.encode_frames(7..8, name, options);
        assert_matches_ffmpeg(&path, [7]);
        assert_timestamps(&path, [0.0]);
    }
}

#[test]
fn cover_art_is_not_selected_as_the_video_stream() {
    let fixtures = MediaFixtures::new();
    fixtures.encode_frames(999..1000, "cover.jpg", "-vf scale=192:128 -pix_fmt yuvj420p -update 1");
    fixtures.encode_video("a.mp4", H264);
    let inputs = "-i cover.jpg -i a.mp4 -map 0 -map 1 -c copy";
    let attached = format!("{inputs} -disposition:v:0 attached_pic");
    assert_frame_numbers(&fixtures.run_ffmpeg("attached.mp4", &attached, &[]), 0..FRAME_COUNT);
    for name in ["track.mov", "track.mkv"] {
        assert_frame_numbers(&fixtures.run_ffmpeg(name, inputs, &[]), 0..FRAME_COUNT);
    }
}

#[test]
fn changed_parameter_sets_apply_to_later_gops() {
    let fixtures = MediaFixtures::new();
    let segments = [(0..30, H264.to_owned()), (30..60, format!("{H264}:cabac=0:ref=1"))];
    // Each segment has its parameter sets only once, at its start.
    let segments = segments.map(|(numbers, options)| {
        let once = "-flags +global_header -bsf:v dump_extra=freq=k";
        let bytes =
            std::fs::read(fixtures.encode_frames(numbers, "a.h264", &format!("{options} {once}")));
        remove_repeated_parameter_sets(&bytes.unwrap())
    });
    assert_matches_ffmpeg(&fixtures.write("a.h264", segments.concat()), 0..60);
    assert_matches_ffmpeg(&fixtures.remux("a.h264", "a.avi", ""), 0..60);
}

fn remove_repeated_parameter_sets(stream: &[u8]) -> Vec<u8> {
    let starts = (0..stream.len()).filter(|&offset| stream[offset..].starts_with(&[0, 0, 1]));
    let starts: Vec<_> = starts.chain([stream.len()]).collect();
    let units = starts.windows(2).map(|pair| &stream[pair[0]..pair[1]]).enumerate();
    let kept = units.filter(|(index, unit)| *index < 3 || !matches!(unit[3] & 0x1f, 7 | 8));
    kept.flat_map(|(_, unit)| unit).copied().collect()
}

#[test]
fn false_keyframe_in_index_is_decoded_from_a_real_keyframe() {
    let fixtures = MediaFixtures::new();
    for options in [H264_NO_B, HEVC, &format!("{HEVC}:bframes=0"), MPEG4, VP9] {
        let mut file =
            std::fs::read(fixtures.encode_video("a.mp4", &format!("{options} -g 12"))).unwrap();
        let offset = find_box_content(&file, b"stss") + 8;
        let mut table = [encode_big_endian(&[0, 5]), file[offset..offset + 12].to_vec()].concat();
        table.extend(encode_big_endian(&[42, 44]));
        replace_box(&mut file, &[b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stss"], &table);
        assert_matches_ffmpeg(&fixtures.write("b.mp4", file), 0..FRAME_COUNT);
    }
}

#[test]
fn packed_b_frames_are_in_display_order() {
    let fixtures = MediaFixtures::new();
    let path = fixtures.encode_video("a.avi", "-c:v libxvid -q:v 3 -bf 2");
    // The encoder drops the last B-frames.
    assert_matches_ffmpeg(&path, (0..50).chain([51]));
}

#[test]
fn theora_packets_that_share_a_page_offset_are_indexed() {
    let fixtures = MediaFixtures::new();
    let path = fixtures.encode_video("a.ogv", "-c:v libtheora -q:v 9");
    assert_matches_ffmpeg(&path, 0..FRAME_COUNT);
    assert_timestamps(&path, generate_cfr_timestamps(FRAME_COUNT));
}

/// Only frames above a minimum size are decoded into framefeed's buffer pool.
#[test]
fn pooled_frames_match_ffmpeg() {
    let fixtures = MediaFixtures::new();
    for (name, codec) in [("h264.mp4", H264), ("hevc.mp4", HEVC), ("vp9.mp4", VP9)] {
        let options = format!("{codec} -s 854x482 -g 5 -keyint_min 5");
        assert_matches_ffmpeg(&fixtures.encode_frames(0..7, name, &options), 0..7);
    }
}

#[test]
fn hevc_alpha_layer_is_ignored_by_every_ffmpeg_version() {
    let fixtures = MediaFixtures::new();
    let original = fixtures.encode_video("original.hevc", &format!("{HEVC} -g 99"));
    let layered = fixtures.write("alpha.hevc", add_alpha_layer(&std::fs::read(&original).unwrap()));
    assert!(
        read_all_frames(&Video::open(layered).unwrap())
            == read_all_frames(&Video::open(original).unwrap())
    );
}
