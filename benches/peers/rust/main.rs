//! The worker for framefeed's Rust API, or with the argument `lower bound`, for the job's lower bound.

mod gops;
mod lower_bound;
mod worker;

use anyhow::Result;
use framefeed::ndarray::Array3;
use framefeed::{
    Access, AudioOptions, Chat, Checkpoint, Clipper, CpuLevel, Device, Engine, HubOptions, Inputs,
    LogMel, Model, Options, Processor, ProcessorBuilder, Sampling, Size, Source, Tensor,
    decode_audio,
};

fn main() -> Result<()> {
    let job = worker::parse_job()?;
    let level = CpuLevel::available().into_iter().find(|level| job.avx2 && level.name() == "avx2");
    let engine =
        Engine::builder().device(Device::Cpu).cpu_level(level.unwrap_or_else(CpuLevel::best));
    let processor = Processor::builder(Model::preset(&job.model)?)
        .engine(&engine.build()?)
        .dtype(job.dtype.parse()?)
        .reference(job.reference.parse()?)
        .build()?;
    let mut options = Options::default().min_pixels(job.min_pixels).max_pixels(job.max_pixels);
    options.sampling = job.fps.map(Sampling::Fps).or(job.num_frames.map(Sampling::NumFrames));
    if std::env::args().nth(2).is_some_and(|name| name == "lower bound") {
        return lower_bound::serve_job(&job, &processor, &options);
    }
    let serve_call = |call: &(dyn Fn() -> Result<Tensor> + Sync)| {
        worker::serve_requests(
            || worker::call_concurrently(job.caller_count, call),
            |tensor| Ok(tensor.as_bytes()?.to_vec()),
        )
    };
    let process_images = |source: Source<'_>| {
        Ok(processor.images(std::iter::repeat_n(source, job.batch_size), &options)?.pixel_values)
    };
    match &job.kind[..] {
        "pixels" => {
            let pixels = read_pixels(&job)?;
            serve_call(&|| process_images(pixels.view().into()))
        }
        "image" => serve_call(&|| process_images((&job.path).into())),
        "request" => serve_chat(&job),
        "clip" => {
            let mut clipper = Clipper::default();
            clipper.size = Some(Size::new(job.width, job.height));
            let video = Source::from(&job.path)
                .select(Vec::from_iter(job.frame_range.0..job.frame_range.1));
            serve_call(&|| Ok(clipper.clips([video.clone()], &Options::default())?))
        }
        "audio" => serve_call(&|| Ok(decode_audio(&job.path, &AudioOptions::default())?.samples)),
        "log-mel" => {
            let audio = decode_audio(&job.path, &AudioOptions::default().between(0.0..30.0))?;
            serve_call(&|| Ok(LogMel::new(80).features(audio.as_slice())?))
        }
        _ => serve_call(&|| Ok(processor.videos([&job.path], &options)?.pixel_values_videos)),
    }
}

fn read_pixels(job: &worker::Job) -> Result<Array3<u8>> {
    Ok(Array3::from_shape_vec((job.height, job.width, 3), std::fs::read(&job.path)?)?)
}

fn serve_chat(job: &worker::Job) -> Result<()> {
    let checkpoint = Checkpoint::open(&job.checkpoint, &HubOptions::default())?;
    let processor = ProcessorBuilder::from_checkpoint(&checkpoint)?.device(Device::Cpu).build()?;
    let chat = Chat::new(serde_json::from_slice(&std::fs::read(&job.path)?)?);
    let mut access = Access::default();
    access.folder = Some(job.media_directory.clone());
    let to_bytes = |Inputs { text, images, videos, .. }| {
        let patches = images
            .map(|images| images.pixel_values)
            .or(videos.map(|videos| videos.pixel_values_videos));
        let mut bytes = patches.expect("the chat has an image or a video").as_bytes()?.to_vec();
        bytes.extend(text.iter().flat_map(|text| &text.input_ids).flat_map(|id| id.to_ne_bytes()));
        Ok(bytes)
    };
    worker::serve_requests(
        || Ok(processor.inputs(processor.apply_chat_template(&chat, &access)?)?),
        to_bytes,
    )
}
