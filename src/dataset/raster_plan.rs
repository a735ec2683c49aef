//! Clips of depth or of float pixels: the nearest sample, scaled by its type and cast.

use std::iter::zip;

use tracing::debug_span;

use crate::api::{CLIP_NAME, Clipper};
use crate::error::{Error, Result};
use crate::frame::{Raster, SampleType};
use crate::pipeline::Execution;
use crate::plan::{AxisResize, Fill, OutputPlan, Precision};
use crate::runtime::deadline::run_stage;
use crate::tensor::{Buffer, Tensor};
use crate::types::{DType, Size, TensorSpec};

/// The plan of a batch of clips of [`Raster`]s.
#[derive(Debug)]
pub struct RasterPlan<'a> {
    clipper: Clipper,
    /// Frame after frame and clip after clip, each with the sample value that stands for 1.
    frames: Vec<(Raster<'a>, f64)>,
    size: Size,
    /// One tensor, with one fill for each frame.
    output: OutputPlan,
}

impl Clipper {
    /// Clips with the first channel of each frame. No value passes through 8 bits, and none is mixed
    /// with its neighbours. The type is float32 by default: see [`Self::depth_dtype`].
    ///
    /// A sample is divided by `unit`, which by default is 255 for `u8`, 65,535 for `u16` and 1 for a
    /// float. It never depends on what the frame holds.
    pub fn plan_depth<'a>(
        &self,
        clips: Vec<Vec<Raster<'a>>>,
        unit: Option<f64>,
    ) -> Result<RasterPlan<'a>> {
        Self { dtype: self.resolve_depth_dtype(), ..self.clone() }.plan_rasters(clips, 1, unit)
    }

    /// Like [`Self::plan_depth`] for colour that is not bytes. Grey becomes RGB.
    pub fn plan_colour<'a>(
        &self,
        clips: Vec<Vec<Raster<'a>>>,
        unit: Option<f64>,
    ) -> Result<RasterPlan<'a>> {
        self.plan_rasters(clips, 3, unit)
    }

    fn plan_rasters<'a>(
        &self,
        clips: Vec<Vec<Raster<'a>>>,
        channel_count: usize,
        unit: Option<f64>,
    ) -> Result<RasterPlan<'a>> {
        let (frame_count, limits) = (clips.first().map_or(0, Vec::len), &self.loader.limits);
        limits.check_frames(frame_count)?;
        if self.dtype == DType::Uint8 {
            return Err(Error::argument("depth and float pixels need a float dtype"));
        }
        if let Some(unit) = unit.filter(|unit| !unit.is_normal()) {
            return Err(Error::argument(format!("cannot divide by a unit of {unit}")));
        }
        let (mut frames, mut names) = (Vec::new(), Vec::new());
        for (index, clip) in clips.into_iter().enumerate() {
            names.push(format!("clip {index}"));
            let reject = |reason: String| Err(Error::argument(reason).about(&names[index]));
            if clip.len() != frame_count {
                return reject(format!(
                    "it has {} frames and the first clip {frame_count}",
                    clip.len()
                ));
            }
            for frame in clip {
                frame.validate(limits).map_err(|error| error.about(&names[index]))?;
                let unit = match (unit, frame.sample) {
                    _ if channel_count == 3 && ![1, 3].contains(&frame.channels) => {
                        return reject(format!(
                            "float colour has 1 or 3 channels, not {}",
                            frame.channels
                        ));
                    }
                    (Some(unit), _) => unit,
                    (None, SampleType::U8) => 255.0,
                    (None, SampleType::U16) => 65_535.0,
                    (None, sample) if sample.is_fraction() => 1.0,
                    (None, sample) => return reject(format!("samples of {sample:?} need a unit")),
                };
                frames.push((frame, unit));
            }
        }
        let sizes = frames
            .iter()
            .enumerate()
            .map(|(index, (frame, _))| (&*names[index / frame_count], frame.size));
        let size = self.resolve_size(sizes, limits)?;
        let shape = vec![names.len(), channel_count, frame_count, size.height, size.width];
        let fills = (0..frames.len()).map(|index| Fill {
            tensor_index: 0,
            offset: (index / frame_count * channel_count * frame_count + index % frame_count)
                * size.area(),
            run_len: size.area(),
            run_count: channel_count,
            stride: frame_count * size.area(),
        });
        let spec = TensorSpec { name: CLIP_NAME, shape, dtype: self.dtype };
        let output = OutputPlan::new(vec![spec], [], fills, limits)?;
        Ok(RasterPlan { clipper: self.clone(), frames, size, output })
    }
}

impl RasterPlan<'_> {
    /// The shape of the output: clips, channels, frames, height and width.
    pub fn shape(&self) -> Vec<usize> {
        self.output.tensors()[0].shape.clone()
    }

    /// Returns the clips. The values are computed on the host.
    pub fn execute(&self, execution: Execution<'_>) -> Result<Tensor> {
        let (engine, compute) = (&self.clipper.loader.engine, |index, planes: &mut [&mut [u8]]| {
            self.write_frame(index, planes)
        });
        run_stage(self.create_span(), || {
            engine.fill_new_tensor(&self.output, execution.stream, &compute)
        })
    }

    /// Like [`Self::execute`], into the caller's memory.
    pub fn execute_into(&self, buffer: Buffer<'_>, execution: Execution<'_>) -> Result<()> {
        let (engine, compute) = (&self.clipper.loader.engine, |index, planes: &mut [&mut [u8]]| {
            self.write_frame(index, planes)
        });
        run_stage(self.create_span(), || {
            engine.fill_buffer(&self.output, buffer, execution.stream, &compute)
        })
    }

    fn create_span(&self) -> tracing::Span {
        debug_span!("execute", device = %self.clipper.loader.engine.device(), frames = self.frames.len())
    }

    /// Writes frame `index` to `planes`, one for each channel.
    fn write_frame(&self, index: usize, planes: &mut [&mut [u8]]) -> Result<()> {
        let Clipper { ref loader, dtype, range, .. } = self.clipper;
        let ((frame, unit), Size { width, height }) = (&self.frames[index], self.size);
        let scaled = self.clipper.compute_scaled_size(frame.size, self.size);
        let [horizontal, vertical] =
            [(frame.size.width, scaled.width, width), (frame.size.height, scaled.height, height)]
                .map(|(input, scaled, output)| AxisResize {
                    scaled,
                    ..AxisResize::uncropped(input, output, Precision::Bits16)
                });
        let reader = frame.create_reader(
            loader.engine.cuda_context(),
            (0..width).map(|x| horizontal.nearest_input(x)),
        )?;
        let (normalizer, mut samples) = (range.to_normalizer(*unit), vec![0.0; width]);
        for (channel, plane) in planes.iter_mut().enumerate() {
            for (y, row) in plane.chunks_exact_mut(width * dtype.size()).enumerate() {
                reader.read_row(
                    channel.min(frame.channels - 1),
                    vertical.nearest_input(y),
                    &mut samples,
                );
                let elements = samples
                    .iter()
                    .map(|&sample| dtype.encode(normalizer.normalize(channel, sample)));
                match dtype.size() {
                    2 => zip(row.as_chunks_mut().0, elements)
                        .for_each(|(bytes, bits)| *bytes = (bits as u16).to_le_bytes()),
                    _ => zip(row.as_chunks_mut().0, elements)
                        .for_each(|(bytes, bits)| *bytes = bits.to_le_bytes()),
                }
            }
        }
        Ok(())
    }
}
