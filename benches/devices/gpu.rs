//! The CUDA engines, and measurements on the GPU.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use framefeed::cudarc::driver::{CudaContext, CudaStream};
use framefeed::{Device, DeviceMemory, Engine, Execution, Stream};

use crate::workloads::Workload;

/// Larger than the L2 cache of any GPU.
const FLUSH_BYTES: usize = 256 << 20;

pub struct Gpu {
    pub engine: Engine,
    pub engine_with_nvdec: Engine,
    /// Timing events add overhead, so only this engine records them.
    timing_engine: Engine,
    pub stream: Arc<CudaStream>,
    /// framefeed's wrapper of `stream`.
    pub borrowed_stream: Stream,
}

impl Gpu {
    pub fn new() -> Result<Self> {
        let engine = Engine::new(Device::Cuda(0))?;
        let timing_engine = Engine::builder().device(Device::Cuda(0)).time_kernels(true).build()?;
        let engine_with_nvdec = Engine::builder().device(Device::Cuda(0)).nvdec(true).build()?;
        let stream = CudaContext::new(0)?.new_stream()?;
        Ok(Self {
            engine,
            engine_with_nvdec,
            timing_engine,
            borrowed_stream: Stream::from(&stream),
            stream,
        })
    }

    /// Returns the GPU's name, its driver version, and the upload throughput from pinned memory.
    pub fn describe(&self) -> Result<String> {
        const UPLOAD_BYTES: usize = 64 << 20;
        // SAFETY: the bytes are written before they are read.
        #[allow(unsafe_code)]
        let mut pinned = unsafe { self.stream.context().alloc_pinned::<u8>(UPLOAD_BYTES) }?;
        pinned.as_mut_slice()?.fill(1);
        let (mut destination, mut min_time) =
            (self.stream.alloc_zeros::<u8>(UPLOAD_BYTES)?, Duration::MAX);
        for _ in 0..5 {
            let start = Instant::now();
            self.stream.memcpy_htod(&pinned, &mut destination)?;
            self.stream.synchronize()?;
            min_time = min_time.min(start.elapsed());
        }
        let gpu = self.engine.gpu().expect("the engine is on CUDA");
        let ((major, minor), throughput) =
            (gpu.driver, crate::format_throughput(UPLOAD_BYTES, min_time.as_secs_f64()));
        Ok(format!("{}, driver for CUDA {major}.{minor}, pinned upload {throughput}", gpu.name))
    }

    /// Returns a function that times the kernels with CUDA events, with a cold L2 cache.
    pub fn create_kernel_timer(
        &self,
        workload: &Workload,
        pixels: &DeviceMemory<'_>,
    ) -> Result<impl FnMut() -> Result<Duration>> {
        let processor = workload.create_processor(&self.timing_engine)?;
        let mut flush_buffer = self.stream.alloc_zeros::<u8>(FLUSH_BYTES)?;
        Ok(move || {
            let plan = processor.plan(
                workload.kind,
                workload.create_sources(Some(pixels))?,
                &workload.options,
            )?;
            // This also keeps the GPU busy while the host queues the launch.
            self.stream.memset_zeros(&mut flush_buffer)?;
            plan.execute(Execution::default().stream(&self.borrowed_stream))?;
            Ok(self.timing_engine.take_kernel_time()?)
        })
    }
}
