//! Clips are bit-identical on CUDA and on the CPU.

use framefeed::{Clipper, Device, Execution, Frames, MediaKind, Options, Size, Source, Video};
use test_support::{CLIP, generate_random_pixels};

use crate::{assert_equals_cpu, configure_processor};

pub fn clips_depth_and_two_outputs_equal_the_cpu() {
    let (video, options) = (Video::open(CLIP).unwrap(), Options::default());
    let (pixels, depth) = (
        generate_random_pixels(70, 50),
        generate_random_pixels(30, 41).map(|&byte| u16::from(byte) * 251),
    );
    let [actual, expected] = [Device::Cuda(0), Device::Cpu].map(|device| {
        let (processor, mut clipper) =
            (configure_processor("qwen2-vl", device).build().unwrap(), Clipper::default());
        clipper.loader.engine = processor.engine().clone();
        (clipper.size, clipper.crop) = (Some(Size::new(40, 36)), true);
        let sources = [Source::from(&video).select([4, 9]), Source::stills([pixels.view(); 2])];
        let depth = clipper.plan_depth(vec![vec![depth.view().into(); 3]; 2], None).unwrap();
        let frames = Frames::of_video(&video, 3).unwrap().images;
        let frames = processor.plan(MediaKind::Image, frames, &options).unwrap();
        let ([patches, clip], _) =
            frames.execute_with_clip(&clipper, Execution::default()).unwrap();
        [
            clipper.clips(sources, &options).unwrap(),
            depth.execute(Execution::default()).unwrap(),
            patches,
            clip,
        ]
    });
    actual
        .into_iter()
        .zip(&expected)
        .for_each(|(actual, expected)| assert_equals_cpu(actual, expected));
}
