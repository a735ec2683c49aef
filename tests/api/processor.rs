//! The processor as a Rust service uses it on the CPU.

use std::sync::Mutex;

use framefeed::half::bf16;
use framefeed::ndarray::{Array3, Array4, ArrayView3, Axis, s};
use framefeed::{
    Buffer, DType, Error, Execution, Limits, MediaKind, Options, Progress, Size, Source, Video,
    load_image,
};
use test_support::{CLIP, PHOTO, generate_random_pixels};

use crate::configure_cpu_processor;

fn compute_patches<'a>(sources: impl IntoIterator<Item = impl Into<Source<'a>>>) -> Vec<u8> {
    let images =
        configure_cpu_processor().build().unwrap().images(sources, &Options::default()).unwrap();
    images.pixel_values.as_bytes().unwrap().to_vec()
}

fn encode_png(pixels: ArrayView3<'_, u8>) -> Vec<u8> {
    let (mut bytes, (height, width, _)) = (Vec::new(), pixels.dim());
    let mut encoder = png::Encoder::new(&mut bytes, width as u32, height as u32);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::NoCompression);
    encoder.write_header().unwrap().write_image_data(pixels.as_slice().unwrap()).unwrap();
    bytes
}

#[test]
fn strided_view_equals_its_contiguous_copy() {
    let pixels = generate_random_pixels(130, 170);
    let channels_first = pixels.view().permuted_axes([2, 0, 1]).as_standard_layout().into_owned();
    let row = pixels.slice(s![..1, .., ..]);
    for view in [
        pixels.slice(s![3..120, 5..151, ..]),
        pixels.slice(s![..;-1, ..;-2, ..]),
        pixels.slice(s![.., .., ..;-1]),
        pixels.slice(s![.., .., 1..2]),
        pixels.view().permuted_axes([1, 0, 2]),
        channels_first.view().permuted_axes([1, 2, 0]),
        row.broadcast((50, 170, 3)).unwrap(),
    ] {
        let (height, width, _) = view.dim();
        let copy = view.broadcast((height, width, 3)).unwrap().as_standard_layout().into_owned();
        assert!(
            compute_patches([view]) == compute_patches([copy.view()]),
            "strides {:?}",
            view.strides()
        );
    }
}

#[test]
fn image_decoded_in_strips_equals_its_pixel_array() {
    let (pixels, processor) =
        (generate_random_pixels(1500, 1100), configure_cpu_processor().build().unwrap());
    let file = encode_png(pixels.view());
    for max_pixels in [4000, 300_000, 4_000_000] {
        let options = Options::default().min_pixels(1).max_pixels(max_pixels);
        let sources: [Source; 2] = [pixels.view().into(), (&file).into()];
        let batch = processor.images(sources, &options).unwrap().pixel_values;
        let (first, second) = batch.as_bytes().unwrap().split_at(batch.byte_len() / 2);
        assert!(first == second, "{max_pixels} pixels");
    }
}

#[test]
fn batch_equals_the_concatenation_of_its_items() {
    let (small, large) =
        (generate_random_pixels(40, 50), encode_png(generate_random_pixels(900, 1000).view()));
    let sources: [Source; 4] = [PHOTO.into(), small.view().into(), (&large).into(), PHOTO.into()];
    assert!(
        compute_patches(sources.clone())
            == sources.map(|source| compute_patches([source])).concat()
    );
    assert_eq!(compute_patches([""; 0]), [0_u8; 0]);
}

#[test]
fn video_equals_the_array_of_its_sampled_frames() {
    let processor = configure_cpu_processor().build().unwrap();
    let sampled = processor.videos([CLIP], &Options::default().num_frames(7)).unwrap();
    let frames = Video::open(CLIP).unwrap().frames(&sampled.frame_indices[0]).unwrap();
    let frames: Array4<u8> = frames.view().unwrap().into_dimensionality().unwrap().to_owned();
    let from_array = processor.videos([frames.view()], &Options::default()).unwrap();
    assert_eq!(from_array.frame_indices, [[0, 1, 2, 3, 4, 5, 6]]);
    let bytes =
        [&from_array, &sampled].map(|videos| videos.pixel_values_videos.as_bytes().unwrap());
    assert!(bytes[0] == bytes[1]);
}

#[test]
fn rebuild_inverts_patching() {
    let (pixels, processor) = (
        generate_random_pixels(256, 320),
        configure_cpu_processor().dtype(DType::Uint8).build().unwrap(),
    );
    let patches = processor.images([pixels.view()], &Options::default()).unwrap().pixel_values;
    let rebuild = |frame| {
        processor.model().patching.rebuild(patches.as_bytes().unwrap(), Size::new(320, 256), frame)
    };
    assert!(rebuild(0).unwrap() == pixels && rebuild(1).unwrap() == pixels);
    assert!(matches!(rebuild(2), Err(Error::Argument { .. })));
}

#[test]
fn execute_into_writes_only_the_output_range() {
    let processor = configure_cpu_processor().build().unwrap();
    let plan = processor.plan(MediaKind::Image, [PHOTO], &Options::default()).unwrap();
    let mut buffer = vec![bf16::MAX; plan.output_bytes() / 2 + 9];
    plan.execute_into(Buffer::host(&mut buffer), Execution::default()).unwrap();
    let (output, rest) = buffer.split_at(plan.output_bytes() / 2);
    assert!(bytemuck::cast_slice::<_, u8>(output) == compute_patches([PHOTO]));
    assert_eq!(rest, [bf16::MAX; 9]);
    let too_small = plan.execute_into(Buffer::host(&mut buffer[..100]), Execution::default());
    assert!(too_small.unwrap_err().to_string().starts_with("the output buffer has 200 bytes"));
}

#[test]
fn live_tensor_is_unchanged_by_later_calls_and_freed_memory_is_reused() {
    let (processor, options) = (configure_cpu_processor().build().unwrap(), Options::default());
    let (pixels, black) = (generate_random_pixels(256, 256), Array3::zeros((256, 256, 3)));
    let retained = processor.images([pixels.view()], &options).unwrap().pixel_values;
    let get_output_address = || {
        let images = processor.images([black.view()], &options).unwrap();
        images.pixel_values.as_bytes().unwrap().as_ptr()
    };
    assert_eq!(get_output_address(), get_output_address());
    drop(processor);
    assert!(retained.as_bytes().unwrap() == compute_patches([pixels.view()]));
}

#[test]
fn progress_counts_every_frame() {
    let processor = configure_cpu_processor().build().unwrap();
    let plan = processor.plan(MediaKind::Video, [CLIP; 2], &Options::default().num_frames(6));
    let reports = Mutex::new(Vec::new());
    let report = |Progress { done, total, .. }| reports.lock().unwrap().push((done, total));
    plan.unwrap().execute(Execution::default().progress(&report)).unwrap();
    let mut reports = reports.into_inner().unwrap();
    reports.sort_unstable();
    assert_eq!(reports, (1..=12).map(|done| (done, 12)).collect::<Vec<_>>());
}

#[test]
fn error_names_the_item_and_the_processor_stays_usable() {
    let mut limits = Limits::default();
    limits.pixels = 1_000_000;
    let (processor, options) =
        (configure_cpu_processor().limits(limits).build().unwrap(), Options::default());
    let (five_channels, thin, large) = (
        Array3::zeros((9, 9, 5)),
        generate_random_pixels(2, 500),
        generate_random_pixels(1001, 1000),
    );
    let cases: [(Source, &str); 6] = [
        (five_channels.view().into(), "image 1: a pixel must have 1 to 4 channels, got 5"),
        (
            large.slice_axis(Axis(0), (..0).into()).into(),
            "image 1: the frame size must be at least 1x1, got 1000x0",
        ),
        (thin.view().into(), "image 1: "),
        (large.view().into(), "image 1: 1001000 pixels exceed the limit of 1000000"),
        (PHOTO[..1500].into(), "image 1: the JPEG file is truncated"),
        (Source::from(CLIP).named("upload"), "upload: "),
    ];
    for (source, expected_prefix) in cases {
        let error = processor.images([PHOTO.into(), source], &options).unwrap_err().to_string();
        assert!(error.starts_with(expected_prefix), "{error}");
    }
    let after = processor.images([PHOTO], &options).unwrap().pixel_values;
    assert!(after.as_bytes().unwrap() == compute_patches([PHOTO]));
    assert!(matches!(load_image("no/such/file.png"), Err(Error::Io { .. })));
}

#[test]
fn batch_of_tiny_images_is_decoded_in_several_groups() {
    let icon: &[u8] = include_bytes!("../images/rgb.png");
    let processor = configure_cpu_processor().build().unwrap();
    let plan =
        processor.plan(MediaKind::Image, vec![icon; 1000], &Options::default().min_pixels(1));
    let batch_count = std::sync::atomic::AtomicUsize::new(0);
    let count = |_| _ = batch_count.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    plan.unwrap().execute(Execution::default().progress(&count)).unwrap();
    assert_eq!(batch_count.into_inner(), 4);
}
