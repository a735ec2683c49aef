//! Selects the pipeline for the clips of several cameras: depth, float colour or uint8 colour.

use crate::api::{ClipPlan, Clipper};
use crate::dataset::RasterPlan;
use crate::error::Result;
use crate::model::Options;
use crate::pipeline::{Execution, MediaData};
use crate::tensor::{Buffer, Tensor};

/// What the frames of cameras contain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum CameraKind {
    #[default]
    Rgb,
    Depth,
}

/// The frames of one camera's clip.
#[derive(Clone, Debug)]
pub struct CameraClip<'a> {
    name: String,
    frames: Vec<MediaData<'a>>,
    /// The index in `frames` for each time step.
    indices: Vec<usize>,
}

impl<'a> CameraClip<'a> {
    /// Creates the clip for one camera's `times` in [`Takes`](crate::Takes). `load_frame` receives
    /// an index in `times`, and is not called for a repeated frame. Errors quote `name`.
    pub fn new<E>(
        name: &str,
        times: &[i64],
        mut load_frame: impl FnMut(usize) -> Result<MediaData<'a>, E>,
    ) -> Result<Self, E> {
        let (mut frames, mut indices) = (Vec::new(), Vec::new());
        for repeats in times.chunk_by(i64::eq) {
            frames.push(load_frame(indices.len())?);
            indices.extend(repeats.iter().map(|_| frames.len() - 1));
        }
        Ok(Self { name: name.into(), frames, indices })
    }
}

/// The plan of [`Clipper::plan_cameras`].
#[derive(Debug)]
#[allow(clippy::large_enum_variant, missing_docs)]
pub enum CameraPlan<'a> {
    Uint8(ClipPlan<'a>),
    Raster(RasterPlan<'a>),
}

impl Clipper {
    /// Plans `clips` with [`Self::plan_depth`] for depth, with [`Self::plan_colour`] if there is a
    /// `unit` or an array that is not uint8, and otherwise with [`Self::plan`].
    pub fn plan_cameras<'a>(
        &self,
        clips: &'a [CameraClip<'a>],
        kind: CameraKind,
        unit: Option<f64>,
    ) -> Result<CameraPlan<'a>> {
        let mut frames = clips.iter().flat_map(|clip| &clip.frames);
        if kind == CameraKind::Rgb && unit.is_none() && !frames.any(MediaData::is_non_uint8_array) {
            let sources = clips.iter().map(|CameraClip { name, frames, indices }| {
                let video = MediaData::create_video(frames).map_err(|error| error.about(name))?;
                Ok(video.select(&indices[..]).named(name))
            });
            let sources = sources.collect::<Result<Vec<_>>>()?;
            return self.plan(sources, &Options::default()).map(CameraPlan::Uint8);
        }
        let rasters = clips.iter().map(|CameraClip { name, frames, indices }| {
            let rasters = frames.iter().map(|frame| frame.to_raster(&self.loader.limits));
            let rasters = rasters.collect::<Result<Vec<_>>>().map_err(|error| error.about(name))?;
            Ok(indices.iter().map(|&index| rasters[index].clone()).collect())
        });
        let plan = if kind == CameraKind::Depth { Self::plan_depth } else { Self::plan_colour };
        plan(self, rasters.collect::<Result<_>>()?, unit).map(CameraPlan::Raster)
    }
}

impl CameraPlan<'_> {
    /// The shape of the output: cameras, channels, frames, height and width.
    pub fn shape(&self) -> Vec<usize> {
        match self {
            Self::Uint8(plan) => plan.shape(),
            Self::Raster(plan) => plan.shape(),
        }
    }

    /// Writes the clips to a new tensor.
    pub fn execute(&self, execution: Execution<'_>) -> Result<Tensor> {
        match self {
            Self::Uint8(plan) => Ok(plan.execute(execution)?.0),
            Self::Raster(plan) => plan.execute(execution),
        }
    }

    /// Writes the clips to `buffer`.
    pub fn execute_into(&self, buffer: Buffer<'_>, execution: Execution<'_>) -> Result<()> {
        match self {
            Self::Uint8(plan) => plan.execute_into(buffer, execution).map(drop),
            Self::Raster(plan) => plan.execute_into(buffer, execution),
        }
    }
}
