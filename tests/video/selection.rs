//! Frame selection by time, by rate and by count, within a time range.

use framefeed::{Options, Sampling, Source, Video};
use test_support::{H264, H264_NO_B, MediaFixtures, generate_numbered_frames};

use super::timing::VFR_OPTIONS;
use crate::configure_cpu_processor;

#[test]
fn selection_uses_presentation_timestamps() {
    let fixtures = MediaFixtures::new();
    let video =
        Video::open(fixtures.encode_video("a.mp4", &format!("{H264_NO_B} {VFR_OPTIONS}"))).unwrap();
    assert_eq!(video.indices_at(&[0.05, 2.0, 3.4, 0.0]).unwrap(), [2, 19, 20, 0]);
    assert_eq!(
        video.sample(Some(Sampling::Fps(1.0)), None, None).unwrap(),
        [0, 19, 19, 19, 32, 52]
    );
    assert_eq!(video.sample(None, Some(0.35), Some(3.45)).unwrap(), [18, 19, 20, 21]);
    let message = video.indices_at(&[60.0]).unwrap_err().to_string();
    assert!(message.contains("a.mp4: there is no frame at 60 s"), "{message}");
    assert!(video.frames(&[53]).unwrap_err().to_string().ends_with("no frame 53 among 53"));
    assert_eq!(video.frames(&[]).unwrap().shape(), [0, 64, 96, 3]);
}

#[test]
fn time_range_keeps_source_frame_indices_and_timestamps() {
    let (fixtures, processor) = (MediaFixtures::new(), configure_cpu_processor().build().unwrap());
    let path = fixtures.encode_video("a.mp4", H264);
    let options = Options::default().num_frames(4).start(0.4).end(1.6);
    let videos = processor.videos([&path], &options).unwrap();
    assert_eq!(videos.frame_indices, [[10, 20, 30, 40]]);
    let is_close = |(time, expected): (&f64, f64)| (time - expected).abs() < 1e-9;
    assert!(videos.timestamps[0].iter().zip([0.4, 0.8, 1.2, 1.6]).all(is_close));

    let frames = Video::open(&path).unwrap().frames(&[10, 20, 30, 40]).unwrap();
    let frames = super::assertions::copy_pixels(&frames);
    let expected = processor.videos([frames.view()], &Options::default()).unwrap();
    assert!(
        videos.pixel_values_videos.as_bytes().unwrap()
            == expected.pixel_values_videos.as_bytes().unwrap()
    );
}

#[test]
fn time_range_of_decoded_frames_requires_fps() {
    let (frames, options) =
        (generate_numbered_frames(0..10), Options::default().start(1.0).end(2.5));
    let processor = configure_cpu_processor().build().unwrap();
    let timed = Source::from(frames.view()).with_fps(2.0);
    assert_eq!(processor.videos([timed], &options).unwrap().frame_indices, [[2, 3, 4, 5]]);
    let message = processor.videos([frames.view()], &options).unwrap_err().to_string();
    assert!(message.contains("start and end need the rate"), "{message}");
}

#[test]
fn reel_name_that_contains_a_box_name_is_accepted() {
    let fixtures = MediaFixtures::new();
    let options = format!("{H264} -timecode 00:00:00:00 -metadata:s:v reel_name=testrun_01");
    assert_eq!(Video::open(fixtures.encode_frames(0..5, "a.mov", &options)).unwrap().len(), 5);
}
