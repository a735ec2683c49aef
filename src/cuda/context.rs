//! An engine's reference to a CUDA context, through which every driver call is made.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use cudarc::driver::{CudaContext, DriverError, result, sys};

use super::error::convert_error;
use crate::error::{Error, Result};
use crate::runtime::{Budget, fork};
use crate::types::Device;

/// The oldest architecture that has the kernels' instructions: Turing.
const MIN_COMPUTE_CAPABILITY: (i32, i32) = (7, 5);

/// The properties of a CUDA device and its driver.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The GPU's name.
    pub name: String,
    /// Its compute capability, major and minor.
    pub capability: (i32, i32),
    /// Its memory in bytes.
    pub memory: usize,
    /// The newest CUDA version that the driver supports, major and minor.
    pub driver: (i32, i32),
}

/// The maximum bytes that an engine may allocate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MemoryLimits {
    pub device: usize,
    pub pinned: usize,
}

impl MemoryLimits {
    pub const UNLIMITED: Self = Self { device: usize::MAX, pinned: usize::MAX };
}

/// A CUDA context, with the budgets of one owner. It is current only during a driver call.
pub(crate) struct Context {
    cuda: Option<Arc<CudaContext>>,
    fork_generation: usize,
    pub info: GpuInfo,
    pub device_budget: Arc<Budget>,
    pub pinned_budget: Arc<Budget>,
    /// The number of device and pinned allocations so far.
    pub allocation_count: AtomicUsize,
}

impl Context {
    /// The primary context, which PyTorch uses too, of the device `ordinal` or of the thread's
    /// current device.
    pub fn from_primary(ordinal: Option<usize>, limits: MemoryLimits) -> Result<Arc<Self>> {
        // SAFETY: this only tries to load the library. Every other call panics without it.
        if !unsafe { sys::is_culib_present() } {
            return Err(unavailable_error("no NVIDIA driver (libcuda.so.1) is installed"));
        }
        let device_count = match result::init().and_then(|()| result::device::get_count()) {
            Err(DriverError(sys::CUresult::CUDA_ERROR_NO_DEVICE)) | Ok(0) => {
                return Err(unavailable_error("the driver finds no GPU"));
            }
            count => count.map_err(convert_error)? as usize,
        };
        let caller_context = CurrentContextGuard::save().map_err(convert_error)?;
        let ordinal = ordinal.unwrap_or_else(|| {
            let mut current = 0;
            // Tools such as compute-sanitizer report a call that fails for lack of a context.
            if !caller_context.0.is_null() {
                // SAFETY: the pointer is valid.
                unsafe { sys::cuCtxGetDevice(&mut current) };
            }
            current as usize
        });
        if ordinal >= device_count {
            let cause = format!("there is no cuda:{ordinal} among {device_count} GPU(s)");
            return Err(unavailable_error(&cause));
        }
        Self::new(CudaContext::new(ordinal).map_err(convert_error)?, limits)
    }

    pub fn new(cuda: Arc<CudaContext>, limits: MemoryLimits) -> Result<Arc<Self>> {
        let mut version = 0;
        // SAFETY: the pointer is valid, and the device is that of a live context.
        let memory = unsafe {
            sys::cuDriverGetVersion(&mut version).result().map_err(convert_error)?;
            result::device::total_mem(cuda.cu_device()).map_err(convert_error)?
        };
        let info = GpuInfo {
            name: cuda.name().map_err(convert_error)?,
            capability: cuda.compute_capability().map_err(convert_error)?,
            memory,
            driver: (version / 1000, version % 1000 / 10),
        };
        let context = Self {
            cuda: Some(cuda),
            fork_generation: fork::generation(),
            info,
            device_budget: Budget::new("device", limits.device),
            pinned_budget: Budget::new("pinned", limits.pinned),
            allocation_count: AtomicUsize::new(0),
        };
        let GpuInfo { name, capability: (major, minor), .. } = &context.info;
        if (*major, *minor) < MIN_COMPUTE_CAPABILITY {
            let cause = format!("the {name} has compute capability {major}.{minor}, below 7.5");
            return Err(unavailable_error(&cause));
        }
        Ok(Arc::new(context))
    }

    /// The same CUDA context with separate, unlimited budgets, for objects that engines share.
    pub fn clone_without_limits(&self) -> Result<Arc<Self>> {
        Self::new(self.cuda().clone(), MemoryLimits::UNLIMITED)
    }

    pub(super) fn cuda(&self) -> &Arc<CudaContext> {
        self.cuda.as_ref().expect("the field is emptied only on drop")
    }

    pub fn device(&self) -> Device {
        Device::Cuda(self.cuda().ordinal())
    }

    pub fn raw(&self) -> sys::CUcontext {
        self.cuda().cu_ctx()
    }

    pub fn limits(&self) -> MemoryLimits {
        MemoryLimits { device: self.device_budget.limit, pinned: self.pinned_budget.limit }
    }

    /// Fails in a forked child, where the driver must not be called.
    pub fn check_process(&self) -> Result<()> {
        if self.fork_generation != fork::generation() {
            return Err(Error::Device(
                "CUDA cannot be used after a fork; spawn the process".into(),
            ));
        }
        Ok(())
    }

    /// Puts the calling thread in relaxed stream-capture mode until the guard is dropped.
    ///
    /// While any thread captures a CUDA graph in global mode, which is PyTorch's default, an
    /// allocation, query or wait on a thread in the default mode fails and invalidates the capture.
    pub fn relax_capture_mode(&self) -> Result<CaptureModeGuard> {
        self.check_process()?;
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is valid.
        let status = unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) };
        status.result().map_err(convert_error)?;
        Ok(CaptureModeGuard { previous_mode: mode, not_send: PhantomData })
    }

    /// Runs `driver_call` with this context current, in relaxed capture mode.
    pub(super) fn call<T>(
        &self,
        driver_call: impl FnOnce() -> Result<T, DriverError>,
    ) -> Result<T> {
        let _capture_mode = self.relax_capture_mode()?;
        let call_in_context = || {
            let _caller_context = CurrentContextGuard::save()?;
            // SAFETY: the context lives as long as `self`.
            unsafe { result::ctx::set_current(self.raw()) }?;
            driver_call()
        };
        call_in_context().map_err(convert_error)
    }

    /// Takes ownership of the driver object `raw`, which `destroy` frees.
    pub(super) fn wrap_handle<T>(
        self: &Arc<Self>,
        raw: *mut T,
        destroy: unsafe fn(*mut T) -> Result<(), DriverError>,
    ) -> Handle<T> {
        Handle { context: self.clone(), raw, destroy }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // `cudarc` makes a context current in order to release it. A forked child must not try.
        match self.relax_capture_mode() {
            Ok(_capture_mode) => {
                let _caller_context = CurrentContextGuard::save();
                self.cuda = None;
            }
            Err(_) => std::mem::forget(self.cuda.take()),
        }
    }
}

fn unavailable_error(cause: &str) -> Error {
    Error::Device(format!("CUDA is unavailable: {cause}"))
}

/// Restores the thread's stream-capture mode on drop.
pub(crate) struct CaptureModeGuard {
    previous_mode: sys::CUstreamCaptureMode,
    not_send: PhantomData<*const ()>,
}

impl Drop for CaptureModeGuard {
    fn drop(&mut self) {
        // SAFETY: the pointer is valid, and the mode came from the driver.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut self.previous_mode) };
    }
}

/// Restores the thread's current context, which may be null, on drop.
struct CurrentContextGuard(sys::CUcontext);

impl CurrentContextGuard {
    fn save() -> Result<Self, DriverError> {
        Ok(Self(result::ctx::get_current()?.unwrap_or(std::ptr::null_mut())))
    }
}

impl Drop for CurrentContextGuard {
    fn drop(&mut self) {
        // SAFETY: the context was current on this thread when the guard was created.
        let _ = unsafe { result::ctx::set_current(self.0) };
    }
}

/// A driver object that is destroyed in its context on drop.
pub(super) struct Handle<T> {
    pub context: Arc<Context>,
    pub raw: *mut T,
    destroy: unsafe fn(*mut T) -> Result<(), DriverError>,
}

// SAFETY: the driver's objects may be used from any thread, and from several at once.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: this is the only owner. If it fails the context is lost, and the object with it.
        let _ = self.context.call(|| unsafe { (self.destroy)(self.raw) });
    }
}
