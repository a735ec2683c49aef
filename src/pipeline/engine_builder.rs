//! The settings and the construction of an engine.

use std::sync::{Arc, LazyLock};

use cudarc::driver::CudaContext;

use super::engine::{Backend, Engine, EngineInner, Gpu};
use crate::backend::cpu::{Cpu, CpuLevel};
use crate::backend::cuda::Cuda;
use crate::cuda::{Context, DeviceAllocator, MemoryLimits};
use crate::decode::video::Nvdec;
use crate::error::{Error, Result};
use crate::runtime::{DecoderBudget, HostPool, Pool, ThreadPool};
use crate::tensor::OutputPool;
use crate::types::Device;

/// The settings of an [`Engine`].
#[derive(Clone, Debug)]
#[must_use]
pub struct EngineBuilder {
    device: Device,
    context: Option<Arc<CudaContext>>,
    threads: Option<usize>,
    level: CpuLevel,
    idle_bytes: usize,
    memory_limits: MemoryLimits,
    decoder_memory: Option<usize>,
    nvdec: bool,
    time_kernels: bool,
}

impl EngineBuilder {
    /// The device that executes calls. The default is [`Device::Auto`].
    pub fn device(self, device: Device) -> Self {
        Self { device, context: None, ..self }
    }

    /// Works in the caller's CUDA context, on its device.
    pub fn cuda_context(self, context: &Arc<CudaContext>) -> Self {
        Self { device: Device::Cuda(context.ordinal()), context: Some(context.clone()), ..self }
    }

    /// The number of threads that work on one call, the caller's included. The default is the number of
    /// cores that the process may use.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The instruction set of the CPU backend. The default is the best one here.
    pub fn cpu_level(self, level: CpuLevel) -> Self {
        Self { level, ..self }
    }

    /// The maximum bytes that are kept for reuse once tensors are dropped, on the host and again on
    /// the device. The default is 1 GiB.
    pub fn idle_bytes(self, idle_bytes: usize) -> Self {
        Self { idle_bytes, ..self }
    }

    /// The maximum bytes that the engine holds on the device: its live tensors, memory kept for
    /// reuse, staging and the GPU's decoders. It is at least 1 MiB. The default is no limit.
    pub fn device_memory(self, device: usize) -> Self {
        Self { memory_limits: MemoryLimits { device, ..self.memory_limits }, ..self }
    }

    /// The maximum bytes of pinned memory that the engine holds. It is at least 1 MiB, and no more
    /// than the default of 48 MiB is ever used.
    pub fn pinned_memory(self, pinned: usize) -> Self {
        Self { memory_limits: MemoryLimits { pinned, ..self.memory_limits }, ..self }
    }

    /// The approximate maximum bytes that the CPU's decoders take for one video. It is at least 1 MiB, and
    /// one decoder runs whatever it takes. By default each thread can have a decoder.
    ///
    /// It is also the working memory that concurrent large images share, and again that of large
    /// animations and oversized videos. By default that is 64 MiB a thread, and at least 512 MiB.
    pub fn decoder_memory(self, bytes: usize) -> Self {
        Self { decoder_memory: Some(bytes), ..self }
    }

    /// Whether an engine on CUDA decodes video with NVDEC where it can. If NVDEC is unavailable, it
    /// logs one warning. It is off by default, because NVDEC conceals some corruption that the CPU
    /// reports.
    pub fn nvdec(self, nvdec: bool) -> Self {
        Self { nvdec, ..self }
    }

    /// Records events around each launch, for [`Engine::take_kernel_time`].
    pub fn time_kernels(self, time_kernels: bool) -> Self {
        Self { time_kernels, ..self }
    }

    /// Builds the engine. One on the CPU does not load CUDA.
    pub fn build(self) -> Result<Engine> {
        let count_cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let thread_count = self.threads.unwrap_or_else(count_cores);
        if !(1..=4096).contains(&thread_count) {
            return Err(Error::argument(format!(
                "an engine takes 1 to 4096 threads, not {thread_count}"
            )));
        }
        let MemoryLimits { device, pinned } = self.memory_limits;
        let decoder = self.decoder_memory.unwrap_or(usize::MAX);
        for (kind, bytes) in [("device", device), ("pinned", pinned), ("decoder", decoder)] {
            if bytes < 1 << 20 {
                return Err(Error::argument(format!(
                    "{kind}_memory is in bytes and at least 1048576, not {bytes}"
                )));
            }
        }
        let (thread_pool, host_pool) =
            (Arc::new(ThreadPool::new(thread_count)), Pool::new(self.idle_bytes));
        let gpu = match self.device {
            Device::Cpu => None,
            Device::Cuda(ordinal) => Some(self.open_gpu(Some(ordinal), &thread_pool)?),
            Device::Auto => self
                .open_gpu(None, &thread_pool)
                .inspect_err(|why| tracing::debug!(%why, "using the CPU"))
                .ok(),
        };
        let backend = match gpu {
            Some(gpu) => Backend::Cuda(Box::new(gpu)),
            None => Backend::Cpu(Cpu::new(self.level, thread_pool.clone(), host_pool.clone())),
        };
        Ok(self.assemble(backend, thread_pool, host_pool))
    }

    fn open_gpu(&self, ordinal: Option<usize>, thread_pool: &Arc<ThreadPool>) -> Result<Gpu> {
        let context = match self.context.clone() {
            Some(context) => Context::new(context, self.memory_limits)?,
            None => Context::from_primary(ordinal, self.memory_limits)?,
        };
        let (allocator, stream) = (DeviceAllocator::new(&context)?, context.create_stream()?);
        let output_pool = OutputPool::new(&allocator, &stream, self.idle_bytes);
        let nvdec = Arc::new(Nvdec::new(context));
        let pools = (output_pool.clone(), nvdec.clone());
        let trim_pools = Box::new(move || {
            pools.0.trim();
            pools.1.trim();
        });
        let backend =
            Cuda::new(allocator, stream, thread_pool.clone(), self.time_kernels, trim_pools)?;
        Ok(Gpu { backend, output_pool, nvdec: self.nvdec.then_some(nvdec) })
    }

    fn assemble(
        self,
        backend: Backend,
        thread_pool: Arc<ThreadPool>,
        host_pool: HostPool,
    ) -> Engine {
        let Self { level, decoder_memory, .. } = self;
        let [image_budget, video_budget] =
            [(); 2].map(|()| DecoderBudget::new(decoder_memory, thread_pool.thread_count()));
        let inner = EngineInner {
            thread_pool,
            host_pool,
            level,
            backend,
            decoder_memory,
            image_budget,
            video_budget,
        };
        Engine { inner: Arc::new(inner) }
    }
}

impl Engine {
    /// An engine on `device` with the default settings.
    pub fn new(device: Device) -> Result<Self> {
        Self::builder().device(device).build()
    }

    /// A builder with the default settings.
    pub fn builder() -> EngineBuilder {
        EngineBuilder {
            device: Device::Auto,
            context: None,
            threads: None,
            level: CpuLevel::best(),
            idle_bytes: 1 << 30,
            memory_limits: MemoryLimits::UNLIMITED,
            decoder_memory: None,
            nvdec: false,
            time_kernels: false,
        }
    }

    /// The process-wide engine on the CPU, for calls that name no engine.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Engine> =
            LazyLock::new(|| Engine::new(Device::Cpu).expect("the default settings are valid"));
        &SHARED
    }

    /// An engine that runs the slow scalar code to which both backends are bit-identical.
    pub fn oracle() -> Self {
        Self::builder().assemble(Backend::Oracle, Arc::new(ThreadPool::new(1)), Pool::new(0))
    }
}
