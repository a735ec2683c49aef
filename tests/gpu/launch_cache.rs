//! Device frames reuse the uploaded jobs of an earlier launch only if their parameters match.

use framefeed::cudarc::driver::CudaContext;
use framefeed::{
    Channels, DType, Device, DeviceMemory, Engine, Frame, Options, Plane, Processor, Reference,
    Size,
};
use test_support::generate_random_pixels;

use crate::{assert_equals_cpu, configure_processor};

pub fn cached_launches_with_changed_addresses_or_formats_equal_the_cpu() {
    let bytes = generate_random_pixels(200, 200).into_raw_vec_and_offset().0;
    let surface = CudaContext::new(0).unwrap().new_stream().unwrap().clone_htod(&bytes).unwrap();
    let (memory, engine) = (DeviceMemory::new(&surface), Engine::new(Device::Cuda(0)).unwrap());
    // The first two differ only in their lookup tables.
    let configurations = [
        (DType::BFloat16, Reference::Transformers),
        (DType::Float16, Reference::Transformers),
        (DType::Float16, Reference::MlxVlm),
    ];
    let processor_pairs = configurations.map(|(dtype, reference)| {
        let settings =
            || configure_processor("qwen3-vl", Device::Cpu).dtype(dtype).reference(reference);
        [settings().engine(&engine), settings()].map(|builder| builder.build().unwrap())
    });
    // RGBA is read one sample at a time, and the tall frame needs a separate downscale kernel
    // first.
    let shapes = [
        (Channels::Rgb, Size::new(70, 50), 4096),
        (Channels::Rgba, Size::new(70, 50), 4096),
        (Channels::Grey, Size::new(40, 2800), 1024),
    ];
    for (channels, size, max_pixels) in shapes {
        // The results stay alive, so that each output has a different address.
        let mut results = Vec::new();
        for (offset, [cuda, cpu]) in [4096, 0, 1600, 1601, 17]
            .into_iter()
            .flat_map(|offset| processor_pairs.iter().map(move |pair| (offset, pair)))
        {
            let options = Options::default().min_pixels(1).max_pixels(max_pixels);
            let process_plane = |processor: &Processor, plane: Plane<'_>| {
                let frame = Frame::packed(plane, size, channels).unwrap();
                processor.images([frame], &options).unwrap().pixel_values
            };
            let pitch = size.width * channels.count();
            results.push((
                process_plane(cuda, Plane::device(&memory, offset, pitch)),
                process_plane(cpu, Plane::host(&bytes[offset..], pitch)),
            ));
        }
        results.into_iter().for_each(|(actual, expected)| assert_equals_cpu(actual, &expected));
    }
}
