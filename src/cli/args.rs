//! The flags that subcommands share.

use std::path::PathBuf;

use clap::Args;

use crate::{
    Checkpoint, Device, Engine, EngineBuilder, HubOptions, Limits, Model, OnDamage, OptionValues,
    Options, PillowVersion, Processor, ProcessorBuilder, Reference, Result,
};

/// The model and its preprocessing options.
#[derive(Args)]
pub struct ModelArgs {
    /// qwen2-vl, qwen2.5-vl, qwen3-vl, a checkpoint directory, or its id on the Hugging Face Hub
    #[arg(long, default_value = "qwen3-vl", value_name = "NAME")]
    model: PathBuf,
    /// The branch, tag or commit of a model on the Hub
    #[arg(long)]
    revision: Option<String>,
    /// The reference to match bit for bit: transformers, transformers-pil or mlx-vlm
    #[arg(long, default_value_t)]
    pub reference: Reference,
    /// The Pillow version, for a reference that uses Pillow: 12 or 13
    #[arg(long, default_value_t, value_name = "N")]
    pub pillow_version: PillowVersion,
    #[command(flatten)]
    sampling_args: SamplingArgs,
    /// Upscale inputs with fewer pixels; it applies to the same inputs as --max-pixels
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    min_pixels: Option<u64>,
    /// Downscale inputs with more pixels; with an image or a prompt, it excludes qwen3-vl videos
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_pixels: Option<u64>,
    /// Upscale videos with fewer pixels; for qwen3-vl, the total of all frames
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    video_min_pixels: Option<u64>,
    /// Downscale videos with more pixels; for qwen3-vl, the total of all frames
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    video_max_pixels: Option<u64>,
    /// Do not correct HDR, non-square pixels or variable frame rates, like the references
    #[arg(long)]
    pub no_corrections: bool,
}

/// The selection of video frames.
#[derive(Args)]
pub struct SamplingArgs {
    /// Frames to sample per second of video
    #[arg(long, value_name = "F", conflicts_with = "num_frames", allow_negative_numbers = true)]
    fps: Option<f64>,
    /// Evenly spaced frames to sample from each video
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    num_frames: Option<usize>,
    /// Sample frames from this time
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    start: Option<f64>,
    /// Sample frames up to this time
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    end: Option<f64>,
}

/// The device, threads and decoders.
#[derive(Args)]
pub struct EngineArgs {
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value_t)]
    device: Device,
    /// Threads to use [default: one for each core]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    threads: Option<usize>,
    /// Approximate maximum bytes for one video's decoders [default: one decoder for each thread]
    #[arg(long, value_name = "BYTES", allow_negative_numbers = true)]
    decoder_memory: Option<usize>,
    /// Decode video on the GPU where it can; it may conceal corruption
    #[arg(long)]
    nvdec: bool,
    /// Replace a corrupt frame with the nearest valid one, and report it
    #[arg(long)]
    replace_damaged: bool,
}

impl ModelArgs {
    /// A tokenizer is slow to load, so it is loaded only `with_text`.
    pub fn create_builder(&self, with_text: bool, limits: &Limits) -> Result<ProcessorBuilder> {
        let name = self.model.to_string_lossy();
        let hub = HubOptions { revision: self.revision.clone(), ..HubOptions::default() };
        let is_preset =
            Model::PRESETS.contains(&&*name) || !name.contains('/') && !self.model.exists();
        let open_checkpoint =
            || Checkpoint::open(&self.model, &hub).map(|checkpoint| checkpoint.limits(*limits));
        let builder = match is_preset {
            true => Processor::builder(Model::preset(&name)?),
            false if with_text => ProcessorBuilder::from_checkpoint(&open_checkpoint()?)?,
            false => Processor::builder(open_checkpoint()?.model()?),
        };
        Ok(builder
            .limits(*limits)
            .reference(self.reference)
            .pillow_version(self.pillow_version)
            .corrections(!self.no_corrections))
    }

    pub fn parse_options(&self) -> Result<Options> {
        let Self { min_pixels, max_pixels, video_min_pixels, video_max_pixels, .. } = *self;
        let values = self.sampling_args.to_values();
        OptionValues { min_pixels, max_pixels, video_min_pixels, video_max_pixels, ..values }
            .validate()
    }
}

impl SamplingArgs {
    pub fn to_values(&self) -> OptionValues {
        let Self { fps, num_frames, start, end } = *self;
        OptionValues { fps, num_frames, start, end, ..OptionValues::default() }
    }
}

impl EngineArgs {
    pub fn build_engine(&self) -> Result<Engine> {
        let builder = Engine::builder().device(self.device).nvdec(self.nvdec);
        let builder = self.decoder_memory.into_iter().fold(builder, EngineBuilder::decoder_memory);
        self.threads.into_iter().fold(builder, EngineBuilder::threads).build()
    }

    pub fn on_damage(&self) -> OnDamage {
        if self.replace_damaged { OnDamage::Nearest } else { OnDamage::Fail }
    }
}
