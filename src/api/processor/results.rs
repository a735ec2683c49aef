//! The typed results of a processor, and the calls that return them.

use super::{Plan, Processor};
use crate::decode::video::Decoding;
use crate::error::Result;
use crate::model::Options;
use crate::pipeline::{Execution, Source};
use crate::tensor::Tensor;
use crate::types::MediaKind;

/// The patches of some images, under the names that transformers gives them.
#[derive(Debug)]
#[non_exhaustive]
pub struct Images {
    /// One row for each patch, image after image.
    pub pixel_values: Tensor,
    /// The number of patches of each image along time, height and width.
    pub image_grid_thw: Vec<[usize; 3]>,
}

/// The patches of some videos, under the names that transformers gives them.
#[derive(Debug)]
#[non_exhaustive]
pub struct Videos {
    /// One row for each patch, video after video.
    pub pixel_values_videos: Tensor,
    /// The number of patches of each video along time, height and width.
    pub video_grid_thw: Vec<[usize; 3]>,
    /// The indices of the frames sampled from each video.
    pub frame_indices: Vec<Vec<usize>>,
    /// Their times in seconds; empty for decoded frames that were given no rate.
    pub timestamps: Vec<Vec<f64>>,
    /// For each video, the frames that replaced corrupt ones, and which decoder was used.
    pub decoding: Vec<Decoding>,
}

impl Images {
    pub(super) fn from_plan(plan: &Plan<'_>, execution: Execution<'_>) -> Result<Self> {
        Ok(Self { pixel_values: plan.execute(execution)?.0, image_grid_thw: plan.grid_thw() })
    }
}

impl Videos {
    pub(super) fn from_plan(plan: &Plan<'_>, execution: Execution<'_>) -> Result<Self> {
        let ((pixel_values_videos, decoding), video_grid_thw) =
            (plan.execute(execution)?, plan.grid_thw());
        let (frame_indices, timestamps) = plan
            .items()
            .iter()
            .map(|item| (item.frame_indices.clone(), item.timestamps.clone()))
            .unzip();
        Ok(Self { pixel_values_videos, video_grid_thw, frame_indices, timestamps, decoding })
    }
}

impl Processor {
    /// The patches of `sources`, each taken as an image.
    pub fn images<'a, S: Into<Source<'a>>>(
        &self,
        sources: impl IntoIterator<Item = S>,
        options: &Options,
    ) -> Result<Images> {
        Images::from_plan(&self.plan(MediaKind::Image, sources, options)?, Execution::default())
    }

    /// The patches of `sources`, each taken as a video.
    pub fn videos<'a, S: Into<Source<'a>>>(
        &self,
        sources: impl IntoIterator<Item = S>,
        options: &Options,
    ) -> Result<Videos> {
        Videos::from_plan(&self.plan(MediaKind::Video, sources, options)?, Execution::default())
    }
}
