//! The fused step from frames to tensor, in three implementations: scalar, SIMD and CUDA.

pub(crate) mod conformance;
pub(crate) mod cpu;
pub(crate) mod cuda;
mod job;
pub(crate) mod oracle;
mod weight_cache;

pub(crate) use job::{FrameJobs, Job, Output, Sink};
