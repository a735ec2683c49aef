//! `framefeed preview`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::args::{EngineArgs, ModelArgs};
use super::inputs::open_and_detect_kind;
use super::output::OutputFile;
use super::report::{print_diagnostic, report_decoding, run_with_progress};
use crate::ndarray::{Array3, s};
use crate::{DType, ItemPlan, Limits, Patching, Tensor};

/// The gap between two frames of a contact sheet.
const GAP_PIXELS: usize = 4;

#[derive(Args)]
pub struct Preview {
    /// An image or a video; - is standard input
    input: PathBuf,
    /// The image to write: the frames in row-major order, at the model's input size
    #[arg(short, long, value_name = "SHEET.png")]
    output: PathBuf,
    #[command(flatten)]
    engine_args: EngineArgs,
    #[command(flatten)]
    model_args: ModelArgs,
}

impl Preview {
    pub fn execute(self, limits: &Limits) -> Result<()> {
        let output = OutputFile::new(&self.output, "png", std::slice::from_ref(&self.input))?;
        let builder = self.model_args.create_builder(false, limits)?.dtype(DType::Uint8);
        let processor = builder.engine(&self.engine_args.build_engine()?).build()?;
        let options = self.model_args.parse_options()?.on_damage(self.engine_args.on_damage());
        let (kind, source) = open_and_detect_kind(&self.input, limits)?;
        let plan = processor.plan(kind, [source], &options)?;
        let (patches, decoding) = run_with_progress(|execution| plan.execute(execution))?;
        let (patches, item) = (patches.into_host()?, &plan.items()[0]);
        report_decoding([&*item.name], &decoding);
        output
            .write(|file| write_contact_sheet(file, processor.model().patching, &patches, item))?;
        let (path, frame_count) = (self.output.display(), item.frame_indices.len());
        let noun = if frame_count == 1 { "frame" } else { "frames" };
        print_diagnostic(format_args!("wrote {path}: {frame_count} {noun} of {}", item.size));
        Ok(())
    }
}

/// Writes an approximately square contact sheet, one row of frames at a time.
fn write_contact_sheet(
    file: &mut dyn Write,
    patching: Patching,
    patches: &Tensor,
    item: &ItemPlan,
) -> Result<()> {
    let (frame_count, size) = (item.frame_indices.len(), item.size);
    let square_column_count = ((frame_count * size.height) as f64 / size.width as f64).sqrt();
    let column_count = (square_column_count.ceil() as usize).min(frame_count);
    let row_count = frame_count.div_ceil(column_count);
    let width = column_count * (size.width + GAP_PIXELS) - GAP_PIXELS;
    let height = row_count * (size.height + GAP_PIXELS) - GAP_PIXELS;

    let mut encoder = png::Encoder::new(file, width.try_into()?, height.try_into()?);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    let mut png = encoder.write_header()?;
    let mut row_writer = png.stream_writer_with_size(1 << 20)?;
    for row in 0..row_count {
        let gap = if row + 1 < row_count { GAP_PIXELS } else { 0 };
        let mut strip = Array3::from_elem((size.height + gap, width, 3), 255);
        for (column, frame) in (row * column_count..frame_count).take(column_count).enumerate() {
            let left = column * (size.width + GAP_PIXELS);
            let pixels = patching.rebuild(patches.as_bytes()?, size, frame)?;
            strip.slice_mut(s![..size.height, left..left + size.width, ..]).assign(&pixels);
        }
        row_writer.write_all(strip.as_slice().expect("a new array is contiguous"))?;
    }
    row_writer.finish()?;
    Ok(png.finish()?)
}
