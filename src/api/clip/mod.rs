//! Clips of the shape (batch, channel, time, height, width), as video models take them.

mod clipper;
mod frames;
mod plan;

pub(crate) use clipper::CLIP_NAME;
pub use clipper::{Clipper, ValueRange};
pub use frames::Frames;
pub use plan::ClipPlan;
