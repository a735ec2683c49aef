//! The metadata, callbacks and errors that video decoding produces.

use crate::error::{Error, Result};
use crate::frame::Frame;
use crate::types::{Orientation, Size};

/// A corrupt frame and the frame that was substituted for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StandIn {
    /// The index of the requested frame.
    pub wanted: usize,
    /// The index of the frame that was returned instead.
    pub used: usize,
}

/// How the frames of one source were decoded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decoding {
    /// The substitutes for corrupt frames, if `on_damage` allows them.
    pub stand_ins: Vec<StandIn>,
    /// The sorted indices of the requested frames that NVDEC decoded. The CPU decoded the others.
    pub nvdec_frames: Vec<usize>,
}

impl Decoding {
    /// Returns the entries that concern the frame indices in `frames`.
    pub(crate) fn filter_frames(&self, frames: &[usize]) -> Self {
        let Self { mut stand_ins, mut nvdec_frames } = self.clone();
        stand_ins.retain(|stand_in| frames.contains(&stand_in.wanted));
        nvdec_frames.retain(|frame| frames.contains(frame));
        Self { stand_ins, nvdec_frames }
    }
}

/// The metadata of a video.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct VideoInfo {
    /// FFmpeg's name for the container. `mov` covers MP4, and `matroska` covers WebM.
    pub container: String,
    /// FFmpeg's name for the codec, such as `h264`.
    pub codec: String,
    /// The size of the first frame after `orientation`, ignoring the sample aspect ratio.
    pub size: Size,
    /// The size after the stored width is scaled by the sample aspect ratio, and `orientation`.
    pub display_size: Size,
    /// The transform from the stored frames to the displayed ones.
    pub orientation: Orientation,
    /// Whether the transfer function is PQ or HLG.
    pub hdr: bool,
    /// The frame count divided by the seconds from the first frame's start to the last one's end.
    pub fps: f64,
    /// The timestamp of each displayed frame, in seconds from the first.
    pub times: Vec<f64>,
}

/// Receives an index and the decoded frame for it.
pub(super) type Sink<'s> = dyn Fn(usize, &Frame<'_>) -> Result<()> + Sync + 's;

pub(super) fn corrupt_frame_error(frame: usize) -> Error {
    Error::media(format!("frame {frame} is corrupt, or depends on a corrupt frame"))
}

pub(super) fn no_frames_error() -> Error {
    Error::media("no frame of the video can be decoded")
}
