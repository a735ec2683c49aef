//! An engine stays within its memory budgets, and remains usable after exceeding one.

use framefeed::{Device, Engine, Error, Execution, MediaKind, Options, Processor, Source};
use test_support::generate_random_pixels;

use crate::{assert_equals_cpu, configure_processor};

pub fn create_budgeted_processor(
    device_bytes: usize,
    pinned_bytes: usize,
) -> framefeed::Result<Processor> {
    let engine = Engine::builder()
        .device(Device::Cuda(0))
        .device_memory(device_bytes)
        .pinned_memory(pinned_bytes);
    configure_processor("qwen3-vl", Device::Auto).engine(&engine.build()?).build()
}

pub fn image_larger_than_the_budget_is_uploaded_in_strips() {
    let (cuda, cpu) = (
        create_budgeted_processor(4 << 20, 1 << 20).unwrap(),
        configure_processor("qwen3-vl", Device::Cpu).build().unwrap(),
    );
    let pixels = generate_random_pixels(1100, 1500);
    // The second view has non-contiguous samples, and bands larger than the pinned memory budget.
    for (view, max_pixels) in
        [(pixels.view(), 70_000), (pixels.slice(framefeed::ndarray::s![.., ..;2, ..]), 4096)]
    {
        let options = Options::default().min_pixels(1).max_pixels(max_pixels);
        let process_image =
            |processor: &Processor| processor.images([view], &options).unwrap().pixel_values;
        assert_equals_cpu(process_image(&cuda), &process_image(&cpu));
        let usage = cuda.engine().usage();
        assert!(usage.device_bytes <= 4 << 20 && usage.pinned_bytes <= 1 << 20, "{usage:?}");
    }
}

pub fn salvage_skips_an_item_that_exceeds_device_memory() {
    let (cuda, pixels) =
        (create_budgeted_processor(4 << 20, 1 << 20).unwrap(), generate_random_pixels(64, 64));
    let salvage = |sides: &[u64]| {
        let sources = sides.iter().map(|side| {
            Source::from(pixels.view()).with_options(Options::default().min_pixels(side * side))
        });
        cuda.salvage(MediaKind::Image, sources, &Options::default(), Execution::default())
    };
    let batch = salvage(&[64, 1024, 96]).unwrap();
    assert!(matches!(batch.skipped[..], [(1, Error::OverBudget { .. })]), "{:?}", batch.skipped);
    assert_eq!(batch.skipped_names, ["image 1"]);
    assert_eq!(batch.rest.unwrap().0.grid_thw(), [[1, 4, 4], [1, 6, 6]]);
    // Each item fits the budget alone, so the error is not attributed to either.
    assert!(matches!(salvage(&[416, 416]), Err(Error::OverBudget { .. })));
}

pub fn budget_counts_live_tensors_and_evicts_idle_memory() {
    let (cuda, pixels) =
        (create_budgeted_processor(4 << 20, 1 << 20).unwrap(), generate_random_pixels(64, 64));
    let process_at_side =
        |side: u64| cuda.images([pixels.view()], &Options::default().min_pixels(side * side));
    let initial_bytes = cuda.engine().usage().device_bytes;
    let first = process_at_side(416).unwrap();
    assert!(cuda.engine().usage().device_bytes >= initial_bytes + first.pixel_values.byte_len());

    let error = process_at_side(448).unwrap_err();
    assert!(matches!(error, Error::OverBudget { kind: "device", .. }));
    assert!(error.to_string().contains("the device_memory budget of 4194304"), "{error}");
    drop(first);
    drop(process_at_side(448).unwrap());
    cuda.engine().trim();
    assert_eq!(cuda.engine().usage().device_bytes, initial_bytes);

    let error = create_budgeted_processor(4096, 1 << 20).unwrap_err().to_string();
    assert_eq!(error, "device_memory is in bytes and at least 1048576, not 4096");
}
