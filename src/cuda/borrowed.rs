//! CUDA streams and device memory that the caller owns and a call borrows.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop, sys};

use crate::error::{Error, Result};
use crate::types::Device;

/// A CUDA stream. Convert a `cudarc` stream with `Stream::from(&stream)`.
#[derive(Clone)]
pub struct Stream {
    handle: usize,
    ordinal: usize,
    /// The `CUcontext`, where it is known.
    context: Option<usize>,
    is_transient: bool,
    _owner: Option<Arc<dyn Send + Sync>>,
}

impl Stream {
    /// A stream that another library owns, by its `CUstream` handle and the ordinal of its device.
    ///
    /// # Safety
    ///
    /// The stream must belong to the context of the engine that it is used with, and must outlive
    /// every tensor that it is used with, unless it is marked [transient](Self::transient).
    #[allow(unsafe_code)]
    pub unsafe fn from_raw(handle: usize, ordinal: usize) -> Self {
        Self::new(handle, ordinal)
    }

    fn new(handle: usize, ordinal: usize) -> Self {
        // 0 and 1 are the legacy stream. 2 is the per-thread stream, which differs in each worker
        // thread. It synchronises with the legacy stream, which can therefore replace it.
        let handle = if handle <= 2 { 1 } else { handle };
        Self { handle, ordinal, context: None, is_transient: false, _owner: None }
    }

    /// The legacy default stream of a device, which is PyTorch's default too.
    pub fn legacy(ordinal: usize) -> Self {
        Self::new(1, ordinal)
    }

    /// Returns the stream with `owner` attached, which is kept alive while the stream is in use.
    #[must_use]
    pub fn keeping(self, owner: Arc<dyn Send + Sync>) -> Self {
        Self { _owner: Some(Arc::new((self._owner, owner))), ..self }
    }

    /// Marks the stream as one that may be destroyed once the call that it is passed to returns, as
    /// DLPack allows. No tensor keeps its handle, so passing it to
    /// [`Tensor::device_address`](crate::Tensor::device_address) implies
    /// [`Tensor::mark_untracked_use`](crate::Tensor::mark_untracked_use). The legacy stream is never
    /// transient.
    #[must_use]
    pub fn transient(self) -> Self {
        Self { is_transient: self != Self::legacy(self.ordinal), ..self }
    }

    pub(crate) fn is_transient(&self) -> bool {
        self.is_transient
    }

    pub(crate) fn from_owner(
        raw: sys::CUstream,
        ordinal: usize,
        owner: Arc<dyn Send + Sync>,
    ) -> Self {
        Self { _owner: Some(owner), ..Self::new(raw.expose_provenance(), ordinal) }
    }

    /// Checks that the stream is not known to belong to a context other than `context`.
    pub(crate) fn check_context(&self, context: sys::CUcontext) -> Result<()> {
        if self.context.is_some_and(|actual| actual != context.addr()) {
            return Err(Error::argument(
                "the stream belongs to another CUDA context than the engine",
            ));
        }
        Ok(())
    }

    /// The `CUstream` handle.
    pub fn raw(&self) -> sys::CUstream {
        std::ptr::with_exposed_provenance_mut(self.handle)
    }

    /// The device of the stream.
    pub fn device(&self) -> Device {
        Device::Cuda(self.ordinal)
    }
}

impl From<&Arc<CudaStream>> for Stream {
    fn from(stream: &Arc<CudaStream>) -> Self {
        let converted =
            Self::from_owner(stream.cu_stream(), stream.context().ordinal(), stream.clone());
        Self { context: Some(stream.context().cu_ctx().addr()), ..converted }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        (self.handle, self.ordinal) == (other.handle, other.ordinal)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:#x} on {})", self.handle, self.device())
    }
}

/// Borrowed memory on a CUDA device, with the stream on which its owner uses it.
///
/// A call that uses this memory is ordered after the work already queued on that stream, and before
/// work that is queued there later. Neither blocks the host.
pub struct DeviceMemory<'a> {
    address: usize,
    bytes: usize,
    stream: Stream,
    /// Records the access with `cudarc` when the borrow ends.
    _access: Option<SyncOnDrop<'a>>,
}

impl<'a> DeviceMemory<'a> {
    /// Borrows a `cudarc` slice or view.
    pub fn new<T>(slice: &'a impl DevicePtr<T>) -> Self {
        let (address, access) = slice.device_ptr(slice.stream());
        let (bytes, stream) = (slice.num_bytes(), slice.stream().into());
        Self { address: address as usize, bytes, stream, _access: Some(access) }
    }

    /// Memory that another library owns.
    ///
    /// # Safety
    ///
    /// `byte_count` bytes at `address` must be memory of the stream's device, and must stay allocated
    /// until the work queued on `stream` when this value is dropped is complete.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw(address: usize, bytes: usize, stream: Stream) -> Self {
        Self { address, bytes, stream, _access: None }
    }

    /// Borrows a slice for writing; `stream` must be the slice's own.
    pub(crate) fn from_mut_slice<T>(
        slice: &'a mut impl DevicePtrMut<T>,
        stream: &'a Arc<CudaStream>,
    ) -> Self {
        let bytes = slice.num_bytes();
        let (address, access) = slice.device_ptr_mut(stream);
        Self { address: address as usize, bytes, stream: stream.into(), _access: Some(access) }
    }

    pub(crate) fn address(&self) -> usize {
        self.address
    }

    pub(crate) fn byte_count(&self) -> usize {
        self.bytes
    }

    pub(crate) fn stream(&self) -> &Stream {
        &self.stream
    }
}

impl fmt::Debug for DeviceMemory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceMemory({} bytes at {:#x}, {:?})", self.bytes, self.address, self.stream)
    }
}
