//! Device memory from a private stream-ordered pool, and pinned host memory.
//!
//! `cuMemFree` synchronises the whole context, and so would wait for a model's queued work.
//! `cuMemFreeAsync` waits for nothing on the host.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cudarc::driver::{DriverError, result, sys};

use super::context::Handle;
use super::{Context, Event};
use crate::cuda::Stream;
use crate::error::{Error, Result};
use crate::runtime::{Budget, MemoryReservation};

impl Context {
    pub fn allocate_pinned(self: &Arc<Self>, byte_count: usize) -> Result<PinnedBuffer> {
        // SAFETY: the operating system initialises the memory.
        let allocate = || unsafe { result::malloc_host(byte_count, 0) };
        let (raw, reservation) = self.allocate_within(&self.pinned_budget, byte_count, allocate)?;
        Ok(PinnedBuffer { handle: self.wrap_handle(raw, result::free_host), reservation })
    }

    fn allocate_within<T>(
        &self,
        budget: &Arc<Budget>,
        byte_count: usize,
        allocate: impl FnOnce() -> Result<T, DriverError>,
    ) -> Result<(T, MemoryReservation)> {
        let reservation = budget.reserve(byte_count)?;
        let address = self.call(|| match allocate() {
            Err(DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
            address => address.map(Some),
        })?;
        let address = address.ok_or(Error::OutOfMemory { kind: budget.kind, bytes: byte_count })?;
        self.allocation_count.fetch_add(1, Ordering::Relaxed);
        Ok((address, reservation))
    }

    /// Blocks until the work queued on every stream of the context is complete.
    ///
    /// `cuCtxSynchronize` invalidates another thread's graph capture even in relaxed mode, so it is
    /// used only if the device is full. Otherwise this relies on the implicit synchronisation of
    /// `cuMemFree`, which cannot unmap pages while a kernel might use them.
    pub fn synchronize_all_streams(&self) -> Result<()> {
        /// Large enough to have its own pages, which a free must unmap.
        const ALLOCATION_BYTES: usize = 2 << 20;
        // SAFETY: the allocation is never used.
        self.call(|| match unsafe { result::malloc_sync(ALLOCATION_BYTES) } {
            Err(DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => result::ctx::synchronize(),
            // SAFETY: it has just been allocated.
            address => unsafe { result::free_sync(address?) },
        })
    }
}

/// Allocates device memory within the context's device budget.
pub(crate) struct DeviceAllocator {
    context: Arc<Context>,
    /// `None` on devices without memory pools, such as some virtual GPUs, which use `cuMemAlloc`.
    pool: Option<Handle<sys::CUmemPoolHandle_st>>,
    /// Used only for frees, and the waits that precede them.
    free_stream: Stream,
}

impl DeviceAllocator {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        let create_pool = || {
            let properties = sys::CUmemPoolProps {
                allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
                handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
                location: sys::CUmemLocation {
                    type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                    id: context.cuda().cu_device(),
                },
                win32SecurityAttributes: std::ptr::null_mut(),
                reserved: [0; _],
            };
            // SAFETY: the properties are initialised.
            let raw = context.call(|| unsafe { result::mem_pool::create(&properties) })?;
            Ok::<_, Error>(context.wrap_handle(raw, result::mem_pool::destroy))
        };
        let pool = context.cuda().has_async_alloc().then(create_pool).transpose()?;
        Ok(Arc::new(Self { context: context.clone(), pool, free_stream: context.create_stream()? }))
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Allocates uninitialised memory that work queued on `stream` from now on may use.
    pub fn allocate(self: &Arc<Self>, byte_count: usize, stream: &Stream) -> Result<DeviceBuffer> {
        // A pending free no longer counts against the limit, but still occupies its memory.
        if self.context.device_budget.limit < usize::MAX {
            self.context.synchronize_stream(&self.free_stream)?;
        }
        // SAFETY: the handles are live, and the memory is never dereferenced on the host.
        let allocate = || unsafe {
            match &self.pool {
                Some(pool) => result::mem_pool::alloc_async(pool.raw, byte_count, stream.raw()),
                None => result::malloc_sync(byte_count),
            }
        };
        let (address, reservation) =
            self.context.allocate_within(&self.context.device_budget, byte_count, allocate)?;
        Ok(DeviceBuffer { allocator: self.clone(), address, reservation })
    }

    /// Waits for the pending frees, and returns their memory to the driver for other allocators.
    pub fn trim(&self) -> Result<()> {
        let Some(pool) = &self.pool else { return Ok(()) };
        self.context.synchronize_stream(&self.free_stream)?;
        // SAFETY: the handle is live.
        self.context.call(|| unsafe { result::mem_pool::trim_to(pool.raw, 0) })
    }
}

/// Device memory. Before dropping it, the owner passes events that cover its allocation and all its
/// uses to [`Self::defer_free_until`].
pub(crate) struct DeviceBuffer {
    allocator: Arc<DeviceAllocator>,
    address: sys::CUdeviceptr,
    reservation: MemoryReservation,
}

impl DeviceBuffer {
    pub fn address(&self) -> usize {
        self.address as usize
    }

    pub fn len(&self) -> usize {
        self.reservation.byte_count
    }

    /// Orders the free of this buffer after `event`. Does not block the host.
    pub fn defer_free_until(&self, event: &Event) {
        // If this fails the context is lost, and nothing runs on it any more.
        let _ = event.make_stream_wait(&self.allocator.free_stream);
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        let DeviceAllocator { context, pool, free_stream } = &*self.allocator;
        // SAFETY: this is the only owner. If it fails the context is lost, and the memory with it.
        let _ = context.call(|| unsafe {
            match pool {
                Some(_) => result::free_async(self.address, free_stream.raw()),
                None => result::free_sync(self.address),
            }
        });
    }
}

/// Page-locked host memory. Its owner must wait for an upload before changing or dropping it.
pub(crate) struct PinnedBuffer {
    handle: Handle<c_void>,
    reservation: MemoryReservation,
}

impl PinnedBuffer {
    pub fn address(&self) -> usize {
        self.handle.raw.expose_provenance()
    }

    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the allocation has this length.
        unsafe {
            std::slice::from_raw_parts_mut(self.handle.raw.cast(), self.reservation.byte_count)
        }
    }
}
