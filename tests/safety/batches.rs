//! `salvage` skips the failing items of a batch and processes the others.

use std::time::Duration;

use framefeed::*;
use test_support::{CLIP, H264, LOGO, MediaFixtures, PHOTO, list_video_packets};

use super::create_processor;

fn list_skipped_inputs<P>(batch: &Salvaged<P>) -> Vec<(usize, &str)> {
    batch.skipped.iter().map(|(index, error)| (*index, error.input().unwrap())).collect()
}

#[test]
fn salvaged_images_equal_a_batch_without_the_failing_ones() {
    let (processor, options, fixtures) =
        (create_processor(3, Limits::default()), Options::default(), MediaFixtures::new());
    let (truncated, pipe) = (&PHOTO[..1500], fixtures.create_fifo("pipe"));
    let sources: [Source; 6] = [
        truncated.into(),
        PHOTO.into(),
        "absent.jpg".into(),
        (&pipe).into(),
        CLIP.into(),
        truncated.into(),
    ];
    let batch = std::thread::scope(|scope| {
        scope.spawn(|| std::fs::write(&pipe, LOGO).unwrap());
        processor.salvage(MediaKind::Image, sources, &options, Execution::default()).unwrap()
    });
    assert_eq!(
        list_skipped_inputs(&batch),
        [(0, "image 0"), (2, "absent.jpg"), (4, "image 4"), (5, "image 5")]
    );
    let (plan, patches, _) = batch.rest.unwrap();
    let expected = processor.images([PHOTO, LOGO], &options).unwrap();
    assert_eq!(plan.grid_thw(), expected.image_grid_thw);
    assert!(patches.as_bytes().unwrap() == expected.pixel_values.as_bytes().unwrap());
}

#[test]
fn salvage_skips_corrupt_video_in_videos_and_clips() {
    let (processor, fixtures) = (create_processor(2, Limits::default()), MediaFixtures::new());
    let path = fixtures.encode_video("a.mp4", H264);
    let (intact, mut corrupt) = (std::fs::read(&path).unwrap(), std::fs::read(&path).unwrap());
    corrupt[list_video_packets(&path)[48].clone()].fill(0);
    let (sources, options) = ([&corrupt[..], &intact, PHOTO], Options::default().num_frames(4));

    let batch =
        processor.salvage(MediaKind::Video, sources, &options, Execution::default()).unwrap();
    assert_eq!(list_skipped_inputs(&batch), [(0, "video 0"), (2, "video 2")]);
    let expected = processor.videos([&intact], &options).unwrap().pixel_values_videos;
    assert!(batch.rest.unwrap().1.as_bytes().unwrap() == expected.as_bytes().unwrap());

    let batch = Clipper::default().salvage(sources, &options, Execution::default()).unwrap();
    assert_eq!(list_skipped_inputs(&batch), [(0, "video 0"), (2, "video 2")]);
    let expected = Clipper::default().clips([&intact], &options).unwrap();
    assert!(batch.rest.unwrap().1.as_bytes().unwrap() == expected.as_bytes().unwrap());
}

#[test]
fn error_not_specific_to_one_item_fails_the_call() {
    let salvage = |sources: Vec<Source<'static>>, options| {
        Clipper::default().salvage(sources, &options, Execution::default())
    };
    let all_skipped = salvage(vec![PHOTO.into()], Options::default()).unwrap();
    assert!(all_skipped.rest.is_none() && all_skipped.skipped.len() == 1);

    let invalid_option = salvage(vec![CLIP.into()], Options::default().fps(-1.0));
    assert!(matches!(invalid_option, Err(Error::Argument { .. })));
    let timed_out =
        Deadline::after(Duration::ZERO).run(|| salvage(vec![CLIP.into()], Options::default()));
    assert!(matches!(timed_out, Err(Error::TimedOut)));
    let unequal_lengths = vec![PHOTO.into(), CLIP.into(), Source::from(CLIP).select([0])];
    let message = salvage(unequal_lengths, Options::default()).unwrap_err().to_string();
    assert_eq!(message, "video 2: it gives 1 frames and the first clip 30");
}
