//! Reuses an upload batch that is still on the device for later frames.
//!
//! The frames of a video, and repeated calls of a service, differ only in their addresses. If the
//! pixels are on the device, the kernels receive the offsets from the earlier addresses, and
//! nothing is planned or uploaded again.

use std::ops::Range;
use std::sync::Arc;

use super::source::Source;
use crate::backend::FrameJobs;
use crate::cuda::{KernelLaunch, Stream};
use crate::plan::{Layout, Resize};
use crate::types::DType;

/// Address offsets are multiples of this, which preserves every choice that depends on alignment.
const ALIGNMENT: usize = 16;

pub(super) struct CachedLaunch {
    pub key: LaunchKey,
    pub launches: Vec<KernelLaunch>,
}

/// Everything that determines the upload batch of frames on the device.
pub(super) struct LaunchKey {
    /// The addresses that those of the sources, and of the outputs, are relative to.
    origins: [usize; 2],
    /// Reuse waits for the buffer's previous launch, which must not be on another caller's stream.
    stream: usize,
    jobs: Vec<JobKey>,
}

#[derive(PartialEq)]
struct JobKey {
    source: Source,
    resize: Resize,
    rows: Range<usize>,
    layout: Layout,
    table: (DType, Arc<[u8]>),
    address: usize,
    copy_count: usize,
}

impl LaunchKey {
    /// `None` if any pixels have to be uploaded.
    pub fn from_frames(frames: &[FrameJobs<'_>], stream: &Stream) -> Option<Self> {
        let first =
            frames.first().filter(|_| frames.iter().all(|entry| !entry.frame.is_on_host()))?;
        let origins = [first.frame.channels()[0].address, first.jobs.first()?.address()];
        let origins = origins.map(|address| address / ALIGNMENT * ALIGNMENT);
        let jobs = frames.iter().flat_map(|FrameJobs { frame, jobs }| {
            jobs.iter().map(|job| JobKey {
                source: Source::from_frame(frame).relative_to(origins[0]),
                resize: job.resize,
                rows: job.rows.clone(),
                layout: job.output.layout,
                table: (job.output.table.dtype, job.output.table.bytes.clone()),
                address: job.address().wrapping_sub(origins[1]),
                copy_count: job.slots.len(),
            })
        });
        Some(Self { origins, stream: stream.raw().addr(), jobs: jobs.collect() })
    }

    /// Whether the two keys differ at most in their origins.
    pub fn matches(&self, other: &Self) -> bool {
        self.stream == other.stream && self.jobs == other.jobs
    }

    /// The offsets of the sources, and of the outputs, from those of `earlier`.
    pub fn compute_offsets(&self, earlier: &Self) -> [u64; 2] {
        [0, 1].map(|index| self.origins[index].wrapping_sub(earlier.origins[index]) as u64)
    }
}
