//! The streams, kernels, staging buffers and caches of one engine's CUDA backend.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::shared::{self, Kernels};
use super::staging::{OversizeBuffer, Staging};
use super::taps::Taps;
use crate::backend::weight_cache::WeightCache;
use crate::cuda::{Context, DeviceAllocator, Event, Stream};
use crate::error::Result;
use crate::runtime::{ThreadPool, lock};

pub(crate) struct Cuda {
    pub(super) allocator: Arc<DeviceAllocator>,
    pub(super) workers: Arc<ThreadPool>,
    /// Indexed by [`Precision`](crate::plan::Precision).
    pub(super) kernels: Arc<[Kernels; 2]>,
    /// Runs the kernels of calls that name no stream.
    pub(super) compute_stream: Stream,
    pub(super) staging: Arc<Staging>,
    pub(super) oversize_buffer: OversizeBuffer,
    /// Frees the idle device memory that the engine holds outside the backend.
    trim_other_pools: Box<dyn Fn() + Send + Sync>,
    pub(super) taps: WeightCache<(), Taps>,
    pub(super) launch_count: AtomicUsize,
    /// Events around the launches since the last [`Self::take_kernel_time`], if they are timed.
    pub(super) timings: Option<Mutex<Vec<[Event; 2]>>>,
}

impl Cuda {
    pub fn new(
        allocator: Arc<DeviceAllocator>,
        compute_stream: Stream,
        workers: Arc<ThreadPool>,
        time_kernels: bool,
        trim_other_pools: Box<dyn Fn() + Send + Sync>,
    ) -> Result<Self> {
        Ok(Self {
            kernels: shared::get_kernels(allocator.context())?,
            staging: shared::get_staging(&allocator)?,
            oversize_buffer: OversizeBuffer::default(),
            trim_other_pools,
            taps: WeightCache::default(),
            launch_count: AtomicUsize::new(0),
            timings: time_kernels.then(Mutex::default),
            allocator,
            workers,
            compute_stream,
        })
    }

    pub fn context(&self) -> &Arc<Context> {
        self.allocator.context()
    }

    /// The sum of `get_counter` over this engine's memory and the staging that it shares.
    pub fn sum_usage(&self, get_counter: impl Fn(&Context) -> usize) -> usize {
        let is_shared = !Arc::ptr_eq(self.context(), &self.staging.context);
        get_counter(self.context()) + if is_shared { get_counter(&self.staging.context) } else { 0 }
    }

    pub fn launch_count(&self) -> usize {
        self.launch_count.load(Ordering::Relaxed)
    }

    /// Frees the idle device memory, and waits for the work that may still read it.
    pub fn trim(&self) {
        (self.trim_other_pools)();
        self.oversize_buffer.trim();
        // If this fails the context is lost, and the next call reports it.
        let _ = self.allocator.trim();
    }

    pub fn take_kernel_time(&self) -> Result<Duration> {
        let timings = self.timings.iter().flat_map(|timings| std::mem::take(&mut *lock(timings)));
        timings.map(|[start, end]| end.measure_time_since(&start)).sum()
    }
}
