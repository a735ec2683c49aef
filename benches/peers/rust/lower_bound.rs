//! The part of a job that no implementation can avoid, on one thread.

use std::cell::RefCell;
use std::hint::black_box;

use anyhow::{Result, ensure};
use framefeed::{Device, Engine, Execution, Loader, MediaKind, Options, Processor};
use turbojpeg_sys as turbo;

use crate::gops::Gops;
use crate::worker::{Job, serve_requests};

pub fn serve_job(job: &Job, processor: &Processor, options: &Options) -> Result<()> {
    let serve_work = |work: &dyn Fn() -> Result<()>| {
        serve_requests(
            || (0..job.batch_size * job.caller_count).try_for_each(|_| work()),
            |()| Ok(Vec::new()),
        )
    };
    if job.kind == "video" || job.kind == "clip" {
        let plan = processor.plan(MediaKind::Video, [&job.path], options)?;
        let clip = Vec::from_iter(job.frame_range.0..job.frame_range.1);
        let requested = if clip.is_empty() { &plan.items()[0].frame_indices } else { &clip };
        let gops = Gops::new(&job.path, requested)?;
        return serve_work(&|| gops.decode());
    }
    let input = std::fs::read(&job.path)?;
    if job.kind == "pixels" {
        let pixels = crate::read_pixels(job)?;
        let plan = processor.plan(MediaKind::Image, [pixels.view()], options)?;
        let output = RefCell::new(vec![0_u8; plan.output_bytes()]);
        return serve_work(&|| {
            let sum = black_box(&input).iter().fold(0, |sum, byte| sum ^ byte);
            black_box(&mut output.borrow_mut()[..]).fill(sum);
            Ok(())
        });
    }
    let mut loader = Loader::default();
    loader.engine = Engine::builder().device(Device::Cpu).threads(1).build()?;
    let image = loader.image(&input)?;
    if input.starts_with(b"\xff\xd8") {
        let output = RefCell::new(vec![0; 3 * image.size().area()]);
        return serve_work(&|| decode_jpeg(&input, &mut output.borrow_mut()));
    }
    serve_work(&|| Ok(image.load(Execution::default()).map(drop)?))
}

#[allow(unsafe_code)]
fn decode_jpeg(jpeg: &[u8], rgb: &mut [u8]) -> Result<()> {
    // SAFETY: the caller has sized `rgb` from the header of `jpeg`.
    let status = unsafe {
        let (decoder, byte_count) =
            (turbo::tj3Init(turbo::TJINIT_TJINIT_DECOMPRESS as _), jpeg.len() as _);
        let format = turbo::TJPF_TJPF_RGB;
        let status =
            turbo::tj3Decompress8(decoder, jpeg.as_ptr(), byte_count, rgb.as_mut_ptr(), 0, format);
        turbo::tj3Destroy(decoder);
        status
    };
    ensure!(status == 0, "tj3Decompress8 returned {status}");
    Ok(())
}
