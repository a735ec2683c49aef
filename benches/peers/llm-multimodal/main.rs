//! llm-multimodal on its fastest path: libjpeg-turbo, its own threads, and bf16 in one pass.

#[path = "../rust/worker.rs"]
mod worker;

use anyhow::{Context, Error, Result, ensure};
use image::{DynamicImage, RgbImage};
use llm_multimodal::vision::processors::qwen3_vl::Qwen3VLProcessor;
use llm_multimodal::{
    EncoderDtype, EncoderInput, PreProcessorConfig, VisionPreProcessor, jpeg_turbo,
};

fn main() -> Result<()> {
    let job = worker::parse_job()?;
    let config = PreProcessorConfig::from_value(serde_json::json!({
        "min_pixels": job.min_pixels, "max_pixels": job.max_pixels,
        "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5],
        "patch_size": 16, "merge_size": 2, "temporal_patch_size": 2, "resample": 3,
    }))?;
    let processor = Qwen3VLProcessor::from_preprocessor_config(&config);
    let compute_patches = |images: &[DynamicImage]| {
        let patches = processor.preprocess_wire(images, &config, EncoderDtype::BFloat16);
        Ok(patches.context("preprocess_wire does not support bf16")??.encoder_input)
    };
    let to_bytes =
        |patches: EncoderInput| patches.into_bytes_as(EncoderDtype::BFloat16).map_err(Error::msg);
    if job.kind == "pixels" {
        let pixels =
            RgbImage::from_raw(job.width as u32, job.height as u32, std::fs::read(&job.path)?);
        let images = vec![
            pixels.context("the file has fewer than width × height pixels")?.into();
            job.batch_size
        ];
        return worker::serve_requests(
            || worker::call_concurrently(job.caller_count, || compute_patches(&images)),
            to_bytes,
        );
    }
    ensure!(jpeg_turbo::turbojpeg_available(), "libturbojpeg is not installed");
    let decode_image = |_| {
        let file = std::fs::read(&job.path)?;
        jpeg_turbo::decode_jpeg_rgb(&file).map_or_else(|| Ok(image::load_from_memory(&file)?), Ok)
    };
    let call =
        || compute_patches(&(0..job.batch_size).map(decode_image).collect::<Result<Vec<_>>>()?);
    worker::serve_requests(|| worker::call_concurrently(job.caller_count, call), to_bytes)
}
