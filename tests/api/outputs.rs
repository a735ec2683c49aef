//! Named tensors, the caller's buffers, and plans at the edge of what is valid.

use framefeed::half::bf16;
use framefeed::ndarray::Array4;
use framefeed::{
    Buffer, Clipper, Error, Execution, MediaKind, Options, OutputOptions, Sampling, Size, Source,
    TensorValue, Video,
};
use test_support::{CLIP, PHOTO};

use crate::configure_cpu_processor;

#[test]
fn named_outputs_equal_typed_results_and_go_to_named_buffers() {
    let processor = configure_cpu_processor().build().unwrap();
    let plan = processor.plan(MediaKind::Image, [PHOTO, PHOTO], &Options::default()).unwrap();
    let mut clipper = Clipper::default();
    clipper.size = Some(Size::new(24, 16));
    let ([patches, clip], _) = plan.execute_with_clip(&clipper, Execution::default()).unwrap();

    let mut values = vec![bf16::ZERO; plan.output_bytes() / 2];
    let mut options = OutputOptions::default();
    options.clip = Some(&clipper);
    options.buffers.push(("pixel_values", Buffer::host(&mut values)));
    let tensors = plan.execute_named(options, Execution::default()).unwrap().tensors;
    let entries = Vec::from_iter(tensors);
    let [
        ("pixel_values", TensorValue::Buffer),
        ("image_grid_thw", TensorValue::Int64(grids)),
        ("clip", TensorValue::Tensor(named_clip)),
    ] = &entries[..]
    else {
        panic!("{entries:?}")
    };
    assert_eq!(patches.view::<bf16>().unwrap().as_slice().unwrap(), values);
    assert!(grids.iter().map(|&side| side as usize).eq(plan.grid_thw().into_flattened()));
    assert_eq!(named_clip.as_bytes().unwrap(), clip.as_bytes().unwrap());

    let mut options = OutputOptions::default();
    options.buffers.push(("pixels", Buffer::host(&mut values)));
    let message = plan.execute_named(options, Execution::default()).unwrap_err().to_string();
    assert!(message.contains("\"pixels\"") && message.contains("pixel_values"), "{message}");
}

#[test]
fn clip_samples_from_presampled_frames() {
    let frames = Array4::<u8>::zeros((4, 8, 8, 3));
    let source = Source::from(frames.view()).sampled_from([0, 10, 20, 30], 100);
    let plan = Clipper::default().plan([source], &Options::default().num_frames(2)).unwrap();
    assert_eq!(plan.items().next().unwrap().1, [0, 3]);
}

#[test]
fn file_of_presampled_frames_is_timed_by_its_indices() {
    let video = Video::open(CLIP).unwrap();
    let indices = Vec::from_iter((0..video.len()).map(|index| 10 * index));
    let source = Source::from(&video).sampled_from(indices, 10 * video.len());
    let mut options = Options::default();
    options.sampling = Some(Sampling::All);
    let processor = configure_cpu_processor().build().unwrap();
    let plan = processor.plan(MediaKind::Video, [source], &options).unwrap();
    assert_eq!(plan.items()[0].timestamps[1], 10.0 / video.fps());
}

#[test]
fn clip_beyond_the_address_space_is_out_of_memory() {
    let mut clipper = Clipper::default();
    clipper.size = Some(Size::new(1 << 32, 1 << 32));
    let limits = &mut clipper.loader.limits;
    [limits.pixels, limits.side, limits.output_bytes] = [u64::MAX; 3];
    let error = clipper.plan([CLIP], &Options::default()).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
}
