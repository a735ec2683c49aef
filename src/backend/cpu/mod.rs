//! The CPU backend. A task processes some bands of one job from top to bottom, with intermediate
//! buffers that are small enough to stay in the core's private cache.

mod band;
mod filter;
mod level;
mod lines;
mod store;
mod unpack;
mod writer;

use std::ops::Range;
use std::sync::Arc;

pub use level::CpuLevel;
pub(crate) use unpack::unpack_row;

use self::filter::Taps;
use super::weight_cache::WeightCache;
use super::{FrameJobs, Job, Sink};
use crate::error::Result;
use crate::plan::AxisResize;
use crate::runtime::{HostPool, ThreadPool};

/// The fewest pixels, read and written, that justify a task: some tens of microseconds of work.
const MIN_TASK_PIXELS: usize = 100_000;

/// Tasks overlap by a filter's length, so there are only enough to balance the threads' load.
const TASKS_PER_THREAD: usize = 4;

pub(crate) struct Cpu {
    level: fearless_simd::Level,
    workers: Arc<ThreadPool>,
    pool: HostPool,
    taps: WeightCache<usize, Taps>,
}

impl Cpu {
    pub fn new(level: CpuLevel, workers: Arc<ThreadPool>, pool: HostPool) -> Self {
        Self { level: level.token(), workers, pool, taps: WeightCache::default() }
    }

    /// The weights of `axis` with windows aligned to `alignment`, or `None` if it is not resized.
    fn get_taps(&self, axis: AxisResize, alignment: usize) -> Option<Arc<Taps>> {
        (!axis.is_identity())
            .then(|| self.taps.get_or_create(axis, alignment, || Taps::new(axis, alignment)))
    }
}

impl Sink for Cpu {
    fn write(&self, frames: &[FrameJobs<'_>]) -> Result<()> {
        let jobs =
            || frames.iter().flat_map(|entry| entry.jobs.iter().map(|job| (&entry.frame, job)));
        let cost = |job: &Job<'_>| {
            job.source_rows().len() * job.resize.x.input + job.rows.len() * job.resize.x.output
        };
        let total_cost: usize = jobs().map(|(_, job)| cost(job)).sum();
        let task_cost = match self.workers.thread_count() {
            1 => total_cost,
            thread_count => (total_cost / (thread_count * TASKS_PER_THREAD)).max(MIN_TASK_PIXELS),
        };
        let mut tasks = Vec::new();
        for (frame, job) in jobs() {
            let band = job.output.layout.band_height();
            let band_count = job.rows.len().div_ceil(band);
            let task_count = ((cost(job) + task_cost / 2) / task_cost).clamp(1, band_count);
            let Range { start, end } = job.rows;
            let boundary = |index: usize| (start + index * band_count / task_count * band).min(end);
            tasks.extend((0..task_count).map(|i| (frame, job, boundary(i)..boundary(i + 1))));
        }
        self.workers.for_each(tasks.len(), |index| {
            let (frame, job, rows) = tasks[index].clone();
            let taps = [self.get_taps(job.resize.x, 2), self.get_taps(job.resize.y, 1)];
            band::process_bands(self.level, &self.pool, taps, frame, job, rows)
        })
    }
}
