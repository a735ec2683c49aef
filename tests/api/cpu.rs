//! The CPU backend compared with the scalar oracle.

use framefeed::ndarray::{Array4, s};
use framefeed::{CpuLevel, DType, Device, Engine, Execution, MediaKind, Options, Source};

use crate::configure_cpu_processor;

#[test]
fn every_simd_level_equals_the_oracle() {
    for (index, level) in (0..).zip(CpuLevel::available()) {
        let engine = Engine::builder().device(Device::Cpu).cpu_level(level).threads(3).build();
        engine.unwrap().verify(index * 1000..index * 1000 + 250).unwrap();
    }
}

/// The generated cases are too small to use non-temporal stores.
#[test]
fn large_output_equals_the_concatenation_of_its_items() {
    let frames = Array4::from_shape_simple_fn((2, 250, 270, 3), || fastrand::u8(..));
    let process_batch = |engine: &Engine, dtype, kind, item_count| {
        let processor = configure_cpu_processor().engine(engine).dtype(dtype).build().unwrap();
        let sources = (0..item_count).map(|_| match kind {
            MediaKind::Image => Source::from(frames.slice(s![0, .., .., ..])),
            MediaKind::Video => frames.view().into(),
        });
        let plan = processor.plan(kind, sources, &Options::default()).unwrap();
        plan.execute(Execution::default()).unwrap().0.as_bytes().unwrap().to_vec()
    };
    for (&dtype, kind) in
        DType::ALL.iter().flat_map(|dtype| [(dtype, MediaKind::Image), (dtype, MediaKind::Video)])
    {
        let item_output = process_batch(&Engine::oracle(), dtype, kind, 1);
        let item_count = (10 << 20) / item_output.len();
        for level in CpuLevel::available() {
            let engine = Engine::builder().device(Device::Cpu).cpu_level(level).build().unwrap();
            assert!(
                process_batch(&engine, dtype, kind, item_count) == item_output.repeat(item_count),
                "{level}, {dtype}, {kind:?}"
            );
        }
    }
}
