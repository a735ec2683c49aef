//! CUDA is bit-identical to the oracle and to the CPU backend.

use framefeed::{
    DType, Device, Engine, Frame, Loader, Options, Orientation, Processor, Reference, Tensor,
};
use test_support::{CLIP, LOGO, PHOTO, generate_random_pixels};

use crate::{assert_equals_cpu, configure_processor, is_simulated};

fn assert_cuda_equals_cpu(
    preset: &str,
    reference: Reference,
    process: impl Fn(&Processor) -> Tensor,
) {
    let [cuda, cpu] = [Device::Cuda(0), Device::Cpu]
        .map(|device| configure_processor(preset, device).reference(reference).build().unwrap());
    assert_equals_cpu(process(&cuda), &process(&cpu));
}

pub fn generated_frames_equal_the_oracle() {
    let case_count = if is_simulated() { 400 } else { 3000 };
    Engine::new(Device::Cuda(0)).unwrap().verify(10_000..10_000 + case_count).unwrap();
}

pub fn full_size_frames_equal_the_cpu() {
    let (hd, uhd) = (generate_random_pixels(1080, 1920), generate_random_pixels(2160, 3840));
    for (preset, reference) in
        [("qwen3-vl", Reference::Transformers), ("qwen2-vl", Reference::MlxVlm)]
    {
        assert_cuda_equals_cpu(preset, reference, |processor| {
            processor.images([hd.view()], &Options::default()).unwrap().pixel_values
        });
    }
    // This frame is uploaded in several strips, which the rotation places from right to left.
    let rotated = Frame::from_array(uhd.view()).unwrap().oriented(Orientation::from_exif(6));
    let options = Options::default().max_pixels(1_310_720);
    assert_cuda_equals_cpu("qwen3-vl", Reference::Transformers, |processor| {
        processor.images([rotated.clone()], &options).unwrap().pixel_values
    });
}

pub fn extreme_downscale_equals_the_cpu() {
    let pixels = generate_random_pixels(4320, 7680);
    let options = Options::default().max_pixels(1024);
    assert_cuda_equals_cpu("qwen3-vl", Reference::Transformers, |processor| {
        let images = processor.images([pixels.view()], &options).unwrap();
        assert_eq!(images.image_grid_thw, [[1, 2, 2]]);
        images.pixel_values
    });
}

pub fn encoded_media_equals_the_cpu() {
    for preset in ["qwen2.5-vl", "qwen3-vl"] {
        let options = Options::default();
        assert_cuda_equals_cpu(preset, Reference::Transformers, |processor| {
            processor.images([PHOTO, LOGO], &options).unwrap().pixel_values
        });
        assert_cuda_equals_cpu(preset, Reference::Transformers, |processor| {
            processor.videos([CLIP], &options.num_frames(5)).unwrap().pixel_values_videos
        });
    }
    let mut loader = Loader::default();
    let expected = loader.video(CLIP).unwrap().frames(&[7, 0, 7]).unwrap();
    loader.engine = Engine::new(Device::Cuda(0)).unwrap();
    assert_equals_cpu(loader.video(CLIP).unwrap().frames(&[7, 0, 7]).unwrap(), &expected);
}

pub fn concurrent_calls_equal_the_cpu() {
    let [cuda, cpu] = [Device::Cuda(0), Device::Cpu].map(|device| {
        configure_processor("qwen2-vl", device).dtype(DType::Float16).build().unwrap()
    });
    std::thread::scope(|scope| {
        for thread in 0..12 {
            let (cuda, cpu) = (&cuda, &cpu);
            scope.spawn(move || {
                for round in 0..4 {
                    let pixels = generate_random_pixels(60 + thread, 90 + round);
                    let process = |processor: &Processor| {
                        processor.images([pixels.view()], &Options::default()).unwrap().pixel_values
                    };
                    assert_equals_cpu(process(cuda), &process(cpu));
                }
            });
        }
    });
}
