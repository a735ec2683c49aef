//! Frames that a language model is shown as independent images.

use std::path::Path;

use serde_json::{Value, json};

use crate::api::Video;
use crate::error::{Error, Result};
use crate::model::compute_linspace_value;
use crate::pipeline::Source;

/// Some frames of a video, or some image files, each to be taken as an image. None is decoded yet.
///
/// Frames of one video that follow each other in a call are decoded together, and
/// [`Plan::execute_with_clip`](crate::Plan::execute_with_clip) makes a clip of them as well.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Frames<'a> {
    /// The frames, in order.
    pub images: Vec<Source<'a>>,
    /// The index of each in the video or in the list.
    pub indices: Vec<usize>,
    /// `frame_000012.png` for frame 12 of a video, and a file's own name.
    pub names: Vec<String>,
}

impl<'a> Frames<'a> {
    /// Up to `max_count` frames, spaced evenly from the first to the last with each index rounded down.
    pub fn of_video(video: &Video<'a>, max_count: usize) -> Result<Self> {
        let indices = select_indices(video.len(), max_count)?;
        Ok(Self {
            images: indices.iter().map(|&index| Source::from(video).select([index])).collect(),
            names: indices.iter().map(|index| format!("frame_{index:06}.png")).collect(),
            indices,
        })
    }

    /// Likewise of image files, in the order given.
    pub fn of_files(paths: &[impl AsRef<Path>], max_count: usize) -> Result<Self> {
        let indices = select_indices(paths.len(), max_count)?;
        let paths = indices.iter().map(|&index| paths[index].as_ref());
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into();
        let (images, names) = paths.map(|path| (Source::from(path), name(path))).unzip();
        Ok(Self { images, names, indices })
    }

    /// The parts of a message that show them. Each names its frame by its index in
    /// [`Self::images`], which are to be the attachments.
    pub fn content(&self, max_pixels: Option<u64>) -> Vec<Value> {
        let part = |index: usize| {
            let mut part = json!({"type": "image", "image": index});
            max_pixels.inspect(|&pixels| part["max_pixels"] = pixels.into());
            part
        };
        (0..self.images.len()).map(part).collect()
    }
}

fn select_indices(frame_count: usize, max_count: usize) -> Result<Vec<usize>> {
    match frame_count.min(max_count) {
        0 if frame_count == 0 => Err(Error::argument("there are no frames")),
        0 => Err(Error::argument("max_frames must be above 0")),
        count => Ok((0..count)
            .map(|index| compute_linspace_value(index, count, frame_count) as usize)
            .collect()),
    }
}
