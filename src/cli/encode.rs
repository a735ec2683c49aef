//! `framefeed encode`, and the format of its files, which `docs/command-line.md` describes.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use safetensors::Dtype;
use serde_json::json;

use super::args::{EngineArgs, ModelArgs};
use super::inputs::{ALL_FAILED_MESSAGE, SkippedInputs, partition_by_kind};
use super::output::OutputFile;
use super::prompt_args::PromptArgs;
use super::report::{print_diagnostic, report_decoding, run_with_progress};
use super::tensor_file::{TensorEntry, list_replaced_frames, write_safetensors};
use crate::{
    DType, ItemPlan, Limits, MediaKind, OutputOptions, Outputs, Processor, Request, TensorValue,
};

/// The version of the tensors' names and of the metadata.
const FORMAT_VERSION: u32 = 1;

#[derive(Args)]
pub struct Encode {
    /// Images and videos, detected by content; - is standard input
    #[arg(required_unless_present_any = ["prompt", "messages"], value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The file to write
    #[arg(short, long, value_name = "OUT.safetensors")]
    output: PathBuf,
    /// bfloat16, float16, float32, or uint8 for pixels that are not normalized
    #[arg(long, default_value_t)]
    dtype: DType,
    /// Skip the inputs that fail, and report them
    #[arg(long, conflicts_with_all = ["prompt", "messages"])]
    skip_failed: bool,
    #[command(flatten)]
    prompt_args: PromptArgs,
    #[command(flatten)]
    engine_args: EngineArgs,
    #[command(flatten)]
    model_args: ModelArgs,
}

impl Encode {
    pub fn execute(self, limits: &Limits) -> Result<()> {
        let output = OutputFile::new(&self.output, "safetensors", &self.inputs)?;
        let builder = self.model_args.create_builder(self.prompt_args.has_prompt(), limits)?;
        let processor =
            builder.engine(&self.engine_args.build_engine()?).dtype(self.dtype).build()?;
        let mut request = self.prompt_args.build_request(&processor)?;
        let mut skipped = SkippedInputs::default();
        let [images, videos] =
            partition_by_kind(&self.inputs, limits, self.skip_failed.then_some(&mut skipped))?;
        request.images.extend(images);
        request.videos.extend(videos);
        request.options = self.model_args.parse_options()?.on_damage(self.engine_args.on_damage());
        let ([images, videos], Outputs { tensors, decoding, .. }) = match self.skip_failed {
            true => salvage_request(&processor, request, &mut skipped)?,
            false => execute_request(&processor, request)?,
        };
        let [image_names, video_names] =
            [&images, &videos].map(|items| Vec::from_iter(items.iter().map(|item| &*item.name)));
        report_decoding(image_names.iter().chain(&video_names).copied(), &decoding);
        let token_count = match tensors.get("input_ids") {
            Some(TensorValue::Int64(ids)) => ids.len(),
            _ => images.iter().chain(&videos).map(|item| item.tokens).sum(),
        };

        let move_to_host = |(name, value)| match value {
            TensorValue::Tensor(tensor) => Ok((name, TensorValue::Tensor(tensor.into_host()?))),
            array => Ok((name, array)),
        };
        let mut tensors = tensors.into_iter().map(move_to_host).collect::<Result<Vec<_>>>()?;
        // In the file, pixel values follow the other tensors of the same element size.
        tensors.sort_by_key(|(_, value)| matches!(value, TensorValue::Tensor(_)));
        let entries = tensors.iter().map(|(name, value)| TensorEntry::from_value(name, value));
        let mut entries = entries.collect::<Result<Vec<_>>>()?;
        if !videos.is_empty() {
            entries.extend(create_frame_entries(&videos));
        }
        let metadata = json!({
            "format": FORMAT_VERSION,
            "model": processor.model().name,
            "reference": self.model_args.reference.name(),
            "pillow_version": self.model_args.pillow_version.name(),
            "corrections": !self.model_args.no_corrections,
            "images": image_names,
            "videos": video_names,
            "stand_ins": list_replaced_frames(&decoding[images.len()..]),
            "skipped": skipped.0,
        });
        output.write(|file| write_safetensors(file, entries, metadata.to_string()))?;

        let (path, dtype, device) =
            (self.output.display(), self.dtype, processor.engine().device());
        print_diagnostic(format_args!(
            "wrote {path}: {token_count} tokens in {dtype}, computed on {device}"
        ));
        Ok(())
    }
}

/// The plans of the images and of the videos, and the outputs for both.
type ExecutedRequest = ([Vec<ItemPlan>; 2], Outputs);

fn execute_request(processor: &Processor, request: Request<'_>) -> Result<ExecutedRequest> {
    let plan = processor.plan_request(request)?;
    let outputs =
        run_with_progress(|execution| plan.execute_named(OutputOptions::default(), execution))?;
    Ok(([plan.images.items().into(), plan.videos.items().into()], outputs))
}

/// Like [`execute_request`] for a request without prompts, and skips the inputs that fail.
fn salvage_request(
    processor: &Processor,
    request: Request<'_>,
    skipped: &mut SkippedInputs,
) -> Result<ExecutedRequest> {
    let video_options = request.resolve_video_options(processor.model());
    let batches = [
        (MediaKind::Image, request.images, request.options),
        (MediaKind::Video, request.videos, video_options),
    ];
    let (mut items, mut outputs) = ExecutedRequest::default();
    for ((kind, sources, options), items) in batches.into_iter().zip(&mut items) {
        let result = skipped
            .run_salvage(|execution| processor.salvage_named(kind, sources, &options, execution))?;
        if let Some((plan, tensors, decoding)) = result {
            items.extend_from_slice(plan.items());
            outputs.tensors.extend(tensors);
            outputs.decoding.extend(decoding);
        }
    }
    ensure!(items.iter().any(|items| !items.is_empty()), ALL_FAILED_MESSAGE);
    Ok((items, outputs))
}

fn create_frame_entries(videos: &[ItemPlan]) -> [TensorEntry<'static>; 3] {
    let indices = videos.iter().map(|video| &video.frame_indices);
    let times: Vec<f64> = videos.iter().flat_map(|video| &video.timestamps).copied().collect();
    [
        TensorEntry::from_integers("frame_counts", indices.clone().map(Vec::len)),
        TensorEntry::from_integers("frame_indices", indices.flatten().copied()),
        TensorEntry::from_slice("timestamps", Dtype::F64, &times),
    ]
}
