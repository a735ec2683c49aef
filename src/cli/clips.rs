//! `framefeed clips`, and the format of its files, which `docs/clips.md` describes.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use serde_json::json;

use super::args::{EngineArgs, SamplingArgs};
use super::inputs::{ALL_FAILED_MESSAGE, SkippedInputs, partition_by_kind};
use super::output::OutputFile;
use super::report::{print_diagnostic, report_decoding, run_with_progress};
use super::tensor_file::{TensorEntry, list_replaced_frames, write_safetensors};
use crate::{Clipper, DType, Limits, Size, Source, ValueRange};

/// The version of the tensors' names and of the metadata.
const FORMAT_VERSION: u32 = 1;

#[derive(Args)]
pub struct Clips {
    /// Each video is a clip, and all images together form a final clip; - is standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The file to write
    #[arg(short, long, value_name = "OUT.safetensors")]
    output: PathBuf,
    /// The height to resize to
    #[arg(long, requires = "width", value_name = "N")]
    height: Option<usize>,
    /// The width to resize to
    #[arg(long, requires = "height", value_name = "N")]
    width: Option<usize>,
    /// Keep the aspect ratio: resize to cover the size, then center crop
    #[arg(long, requires = "height")]
    crop: bool,
    /// bfloat16, float16, float32, or uint8 for unscaled pixels
    #[arg(long, default_value_t)]
    dtype: DType,
    /// Values from -1 to 1, instead of 0 to 1
    #[arg(long, conflicts_with = "mean")]
    signed: bool,
    /// The mean to subtract from values of 0 to 1
    #[arg(long, requires = "std", value_name = "R,G,B", value_parser = parse_channels, allow_hyphen_values = true)]
    mean: Option<[f32; 3]>,
    /// The standard deviation to divide by
    #[arg(long, requires = "mean", value_name = "R,G,B", value_parser = parse_channels)]
    std: Option<[f32; 3]>,
    /// The frame indices to select from each input [default: all]
    #[arg(long, value_delimiter = ',', value_name = "I,J,...", conflicts_with = "SamplingArgs")]
    indices: Option<Vec<usize>>,
    #[command(flatten)]
    sampling_args: SamplingArgs,
    /// Do not correct HDR or non-square pixels, like the references
    #[arg(long)]
    no_corrections: bool,
    /// Skip the clips that fail, and report them
    #[arg(long)]
    skip_failed: bool,
    #[command(flatten)]
    engine_args: EngineArgs,
}

impl Clips {
    pub fn execute(self, limits: &Limits) -> Result<()> {
        let output = OutputFile::new(&self.output, "safetensors", &self.inputs)?;
        let mut skipped = SkippedInputs::default();
        let [images, mut sources] =
            partition_by_kind(&self.inputs, limits, self.skip_failed.then_some(&mut skipped))?;
        sources.extend((!images.is_empty()).then(|| Source::stills(images).named("the images")));
        let select_frames = |source| self.indices.iter().cloned().fold(source, Source::select);
        let clipper = self.build_clipper(limits)?;
        let options = self.sampling_args.to_values().validate()?;
        let sources = sources.into_iter().map(select_frames);
        let (plan, clips, decoding) = if self.skip_failed {
            let result =
                skipped.run_salvage(|execution| clipper.salvage(sources, &options, execution))?;
            result.context(ALL_FAILED_MESSAGE)?
        } else {
            let plan = clipper.plan(sources, &options)?;
            let (clips, decoding) = run_with_progress(|execution| plan.execute(execution))?;
            (plan, clips, decoding)
        };
        let (names, frames): (Vec<_>, Vec<_>) = plan.items().unzip();
        report_decoding(names.iter().copied(), &decoding);
        let clips = clips.into_host()?;

        let shape = vec![frames.len(), frames[0].len()];
        let indices =
            TensorEntry { shape, ..TensorEntry::from_integers("frame_indices", frames.concat()) };
        let metadata = json!({
            "format": FORMAT_VERSION,
            "corrections": !self.no_corrections,
            "clips": names,
            "stand_ins": list_replaced_frames(&decoding),
            "skipped": skipped.0,
        });
        let entries = vec![TensorEntry::from_tensor("clips", &clips)?, indices];
        output.write(|file| write_safetensors(file, entries, metadata.to_string()))?;
        let (path, device) = (self.output.display(), clipper.loader.engine.device());
        let (shape, dtype) = (clips.shape(), self.dtype);
        print_diagnostic(format_args!("wrote {path}: {shape:?} in {dtype}, computed on {device}"));
        Ok(())
    }

    fn build_clipper(&self, limits: &Limits) -> Result<Clipper> {
        let mut clipper = Clipper::default();
        clipper.loader.engine = self.engine_args.build_engine()?;
        clipper.loader.limits = *limits;
        clipper.loader.on_damage = self.engine_args.on_damage();
        clipper.loader.corrections = !self.no_corrections;
        clipper.size = self.width.zip(self.height).map(|(width, height)| Size::new(width, height));
        (clipper.crop, clipper.dtype) = (self.crop, self.dtype);
        clipper.range = match self.mean.zip(self.std) {
            Some((mean, std)) => ValueRange::Standardized { mean, std },
            None if self.signed => ValueRange::Signed,
            None => ValueRange::Unit,
        };
        Ok(clipper)
    }
}

fn parse_channels(text: &str) -> Result<[f32; 3]> {
    let numbers =
        text.split(',').map(|number| number.trim().parse()).collect::<Result<Vec<f32>, _>>()?;
    numbers.try_into().map_err(|_| anyhow!("expected three numbers"))
}
