//! The owner of threads, memory pools and a device.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::backend::cpu::{Cpu, CpuLevel};
use crate::backend::cuda::{Cuda, Queue};
use crate::backend::oracle::Oracle;
use crate::backend::{Sink, conformance};
use crate::cuda::{Context, GpuInfo, Stream};
use crate::decode::video::Nvdec;
use crate::error::{Error, Result};
use crate::runtime::{DecoderBudget, HostPool, ThreadPool};
use crate::tensor::OutputPool;
use crate::types::Device;

/// Threads, memory pools and a device. Clones share them, and any thread may use one.
///
/// A [`Processor`](crate::Processor) builds its own unless it is given one.
#[derive(Clone)]
pub struct Engine {
    pub(super) inner: Arc<EngineInner>,
}

pub(super) struct EngineInner {
    pub thread_pool: Arc<ThreadPool>,
    pub host_pool: HostPool,
    pub level: CpuLevel,
    pub backend: Backend,
    pub decoder_memory: Option<usize>,
    /// The budgets are separate, so that an image never waits for a long video.
    pub image_budget: Arc<DecoderBudget>,
    pub video_budget: Arc<DecoderBudget>,
}

pub(super) enum Backend {
    Oracle,
    Cpu(Cpu),
    Cuda(Box<Gpu>),
}

pub(super) struct Gpu {
    pub backend: Cuda,
    pub output_pool: Arc<OutputPool>,
    /// `None` unless the engine decodes with NVDEC.
    pub nvdec: Option<Arc<Nvdec>>,
}

/// An engine's memory and counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes on the host, in live tensors and kept for reuse. Decoders' own memory is not counted.
    pub host_bytes: usize,
    /// Bytes on the device, likewise, with staging and the GPU's decoders. Engines without a memory
    /// limit share their staging, and each of them counts it.
    pub device_bytes: usize,
    /// Bytes of pinned staging on the host.
    pub pinned_bytes: usize,
    /// The number of allocations of device or pinned memory.
    pub device_allocations: usize,
    /// The number of kernel launches.
    pub launches: usize,
}

impl Engine {
    /// The device that executes calls; never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.cuda().map_or(Device::Cpu, |cuda| cuda.context().device())
    }

    /// The GPU and its driver, if the engine is on one.
    pub fn gpu(&self) -> Option<&GpuInfo> {
        self.cuda().map(|cuda| &cuda.context().info)
    }

    /// Whether video is decoded on the GPU where it can be.
    pub fn uses_nvdec(&self) -> bool {
        self.nvdec().is_some()
    }

    /// The instruction set of the CPU backend.
    pub fn cpu_level(&self) -> CpuLevel {
        self.inner.level
    }

    /// The number of threads that work on one call.
    pub fn threads(&self) -> usize {
        self.inner.thread_pool.thread_count()
    }

    /// Returns the engine's memory and counters.
    pub fn usage(&self) -> Usage {
        let sum = |get_counter: fn(&Context) -> usize| {
            self.cuda().map_or(0, |cuda| cuda.sum_usage(get_counter))
        };
        Usage {
            host_bytes: self.inner.host_pool.allocated_bytes(),
            device_bytes: sum(|context| context.device_budget.allocated_bytes()),
            pinned_bytes: sum(|context| context.pinned_budget.allocated_bytes()),
            device_allocations: sum(|context| context.allocation_count.load(Ordering::Relaxed)),
            launches: self.cuda().map_or(0, Cuda::launch_count),
        }
    }

    /// Frees the memory that is kept for reuse, except the fixed staging buffers, and returns the
    /// free pages of the C heap to the system.
    pub fn trim(&self) {
        self.inner.host_pool.trim(0);
        self.cuda().inspect(|cuda| cuda.trim());
        #[cfg(target_env = "gnu")]
        crate::runtime::trim_arenas(self.thread_pool());
    }

    /// Waits for the kernels launched since the last call, and returns the time that they took on the
    /// device. It is zero without [`time_kernels`](crate::EngineBuilder::time_kernels).
    pub fn take_kernel_time(&self) -> Result<Duration> {
        self.cuda().map_or(Ok(Duration::ZERO), Cuda::take_kernel_time)
    }

    /// Runs a generated case for each of `seeds`, and fails at the first whose output differs from
    /// the [oracle](Self::oracle)'s in any bit.
    ///
    /// The cases mix sizes, ratios, strides, pixel formats, orientations, crops, layouts, types,
    /// references and extreme pixels, in frames on the host and, for CUDA, on the device.
    pub fn verify(&self, mut seeds: Range<u64>) -> Result<()> {
        let (device, level, queue) = (self.device(), self.cpu_level(), self.create_queue(None)?);
        seeds.try_for_each(|seed| {
            match conformance::find_mismatch(seed, self.get_sink(&queue), self.cuda())? {
                Some(mismatch) => Err(Error::Device(format!("{device} ({level}) {mismatch}"))),
                None => Ok(()),
            }
        })
    }

    /// On CUDA, returns a queue on `stream` or else on the engine's own stream.
    pub(super) fn create_queue<'a>(
        &'a self,
        stream: Option<&'a Stream>,
    ) -> Result<Option<Queue<'a>>> {
        self.cuda().map(|cuda| Queue::new(cuda, stream)).transpose()
    }

    /// Returns the backend, which on CUDA is the result of [`Self::create_queue`].
    pub(super) fn get_sink<'a>(&'a self, queue: &'a Option<Queue<'a>>) -> &'a dyn Sink {
        match (queue, &self.inner.backend) {
            (Some(queue), _) => queue,
            (None, Backend::Cpu(cpu)) => cpu,
            (None, _) => &Oracle,
        }
    }

    pub(super) fn get_gpu(&self) -> Option<&Gpu> {
        if let Backend::Cuda(gpu) = &self.inner.backend { Some(gpu) } else { None }
    }

    pub(crate) fn cuda_context(&self) -> Option<&Arc<Context>> {
        self.cuda().map(Cuda::context)
    }

    pub(super) fn cuda(&self) -> Option<&Cuda> {
        self.get_gpu().map(|gpu| &gpu.backend)
    }

    pub(super) fn nvdec(&self) -> Option<&Nvdec> {
        self.get_gpu()?.nvdec.as_deref()
    }

    pub(crate) fn thread_pool(&self) -> &ThreadPool {
        &self.inner.thread_pool
    }

    pub(crate) fn host_pool(&self) -> &HostPool {
        &self.inner.host_pool
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Engine({}, {} threads)", self.device(), self.threads())
    }
}
