//! `framefeed probe`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use indicatif::DecimalBytes;
use serde_json::{Value, json};

use super::args::ModelArgs;
use super::inputs::open_and_detect_kind;
use super::report::print_diagnostic;
use crate::{DType, Engine, Limits, MediaKind, Orientation, Plan, Printable};

#[derive(Args)]
pub struct Probe {
    /// Images and videos, detected by content; - is standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Print a JSON array with an object for each input
    #[arg(long)]
    json: bool,
    /// The type for which the output's bytes are counted
    #[arg(long, default_value_t)]
    dtype: DType,
    #[command(flatten)]
    model_args: ModelArgs,
}

impl Probe {
    /// Returns the exit code. An invalid input is reported, and the others are still probed.
    pub fn execute(self, limits: &Limits) -> Result<u8> {
        let builder = self.model_args.create_builder(false, limits)?;
        let processor = builder.engine(Engine::shared()).dtype(self.dtype).build()?;
        let options = self.model_args.parse_options()?;
        let (mut stdout, mut objects, mut exit_code) = (io::stdout().lock(), Vec::new(), 0);
        let sources =
            Vec::from_iter(self.inputs.iter().map(|path| open_and_detect_kind(path, limits)));
        // The costs are those of `encode` with the same inputs.
        let has_image = sources.iter().flatten().any(|(kind, _)| *kind == MediaKind::Image);
        let video_options =
            if has_image { options.for_videos_in_mixed_call(processor.model()) } else { options };
        let create_plan = |(kind, source)| {
            let options = if kind == MediaKind::Video { &video_options } else { &options };
            processor.plan(kind, [source], options)
        };
        for (path, source) in self.inputs.iter().zip(sources) {
            match source.and_then(create_plan) {
                Ok(plan) if self.json => objects.push(create_json_report(&plan)),
                Ok(plan) => write_text_report(&mut stdout, &plan, self.dtype)?,
                Err(error) if error.input().is_none() => return Err(error.into()),
                Err(error) => {
                    print_diagnostic(&error);
                    objects
                        .push(json!({"input": path.to_string_lossy(), "error": error.to_string()}));
                    exit_code = 1;
                }
            }
        }
        if self.json {
            writeln!(stdout, "{}", format_printable_json(&Value::Array(objects)))?;
        }
        Ok(exit_code)
    }
}

/// JSON escapes only some of the characters that a terminal interprets.
fn format_printable_json(json: &Value) -> String {
    let escape = |character| match Printable::escapes(character) {
        true => format!("\\u{:04x}", u32::from(character)),
        false => character.into(),
    };
    json.to_string().chars().map(escape).collect()
}

fn write_text_report(stdout: &mut impl Write, plan: &Plan<'_>, dtype: DType) -> io::Result<()> {
    let item = &plan.items()[0];
    write!(stdout, "{}: ", Printable(&item.name))?;
    if let Some(image) = plan.image_info(0) {
        let orientation = describe_orientation(image.orientation);
        writeln!(stdout, "{} image, {}{orientation}", image.format, item.source_size)?;
        write!(stdout, "  {}", item.size)?;
    }
    if let Some(video) = plan.video_info(0) {
        let (codec, container) = (&video.codec, &video.container);
        let orientation = describe_orientation(video.orientation);
        let hdr = if video.hdr { " HDR" } else { "" };
        write!(stdout, "{codec}{hdr} video in {container}, {}{orientation}, ", item.source_size)?;
        let (frame_count, seconds) = (video.times.len(), video.times.len() as f64 / video.fps);
        writeln!(stdout, "{frame_count} frames at {:.2} fps, {seconds:.2} s", video.fps)?;
        write!(stdout, "  {} frames of {}", item.frame_indices.len(), item.size)?;
    }
    let ([t, h, w], bytes) = (item.grid_thw, DecimalBytes(plan.output_bytes() as u64));
    write!(stdout, ", grid {t}x{h}x{w}, {} tokens, {bytes} of {dtype}", item.tokens)?;
    writeln!(stdout, ", {} of working memory", DecimalBytes(plan.working_bytes() as u64))?;
    match item.corrections.names().join(", ") {
        names if names.is_empty() => Ok(()),
        names => writeln!(stdout, "  corrections: {}", names.replace('_', " ")),
    }
}

fn create_json_report(plan: &Plan<'_>) -> Value {
    let item = &plan.items()[0];
    let mut object = json!({
        "input": item.name,
        "width": item.source_size.width,
        "height": item.source_size.height,
        "resized_width": item.size.width,
        "resized_height": item.size.height,
        "grid_thw": item.grid_thw,
        "tokens": item.tokens,
        "output_bytes": plan.output_bytes(),
        "working_bytes": plan.working_bytes(),
        "corrections": item.corrections.names(),
    });
    if let Some(image) = plan.image_info(0) {
        object["kind"] = json!("image");
        object["format"] = json!(image.format);
    }
    if let Some(video) = plan.video_info(0) {
        object["kind"] = json!("video");
        object["format"] = json!(video.container);
        object["codec"] = json!(video.codec);
        object["hdr"] = json!(video.hdr);
        object["frames"] = json!(video.times.len());
        object["fps"] = json!(video.fps);
        object["frame_indices"] = json!(item.frame_indices);
        object["timestamps"] = json!(item.timestamps);
    }
    object
}

fn describe_orientation(orientation: Orientation) -> &'static str {
    if orientation == Orientation::UPRIGHT { "" } else { " after orientation" }
}
