//! A tensor that owns its memory, on the host or on a device.

#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use half::{bf16, f16};
use ndarray::ArrayViewD;

use super::device_pool::{Allocation, OutputPool};
use crate::cuda::Stream;
use crate::error::{Error, Result};
use crate::runtime::{HostBlock, HostPool, Lease, OutputMemory};
use crate::types::{DType, Device, TensorSpec};

/// The Rust type of a [`DType`].
pub trait Element: bytemuck::Pod {
    /// The corresponding element type.
    const DTYPE: DType;
}

impl Element for bf16 {
    const DTYPE: DType = DType::BFloat16;
}
impl Element for f16 {
    const DTYPE: DType = DType::Float16;
}
impl Element for f32 {
    const DTYPE: DType = DType::Float32;
}
impl Element for u8 {
    const DTYPE: DType = DType::Uint8;
}

enum Storage {
    Host(Lease<HostBlock>),
    /// With the pool that a download is allocated from.
    Device(Allocation, HostPool),
}

/// A contiguous array in row-major order.
///
/// It outlives its engine, and no later call changes it. When it is dropped its memory
/// returns to that engine. A tensor on a device may still be being written when it is returned;
/// each way of reading it here waits as needed.
pub struct Tensor {
    shape: Vec<usize>,
    dtype: DType,
    storage: Storage,
}

impl Tensor {
    /// Allocates a tensor on the host, with unspecified values.
    pub(crate) fn allocate_on_host(spec: &TensorSpec, pool: &HostPool) -> Result<Self> {
        let storage = Storage::Host(pool.acquire(spec.byte_len())?);
        Ok(Self { shape: spec.shape.clone(), dtype: spec.dtype, storage })
    }

    /// Allocates a tensor that work on `stream` will write. A download comes from `host_pool`.
    pub(crate) fn allocate_on_device(
        spec: &TensorSpec,
        pool: &Arc<OutputPool>,
        stream: &Stream,
        host_pool: &HostPool,
    ) -> Result<Self> {
        let storage = Storage::Device(pool.allocate(spec.byte_len(), stream)?, host_pool.clone());
        Ok(Self { shape: spec.shape.clone(), dtype: spec.dtype, storage })
    }

    pub(crate) fn as_output_memory(&mut self) -> OutputMemory<'_> {
        let len = self.byte_len();
        match &mut self.storage {
            Storage::Host(block) => OutputMemory::from_host(&mut block[..len]),
            // SAFETY: the allocation holds all elements, and `self` is borrowed exclusively.
            Storage::Device(allocation, _) => unsafe {
                OutputMemory::from_device(allocation.address(), len)
            },
        }
    }

    /// Makes readers of a tensor on a device wait for the work that is queued on its stream.
    pub(crate) fn finish_writing(&self) -> Result<()> {
        match &self.storage {
            Storage::Host(_) => Ok(()),
            Storage::Device(allocation, _) => allocation.finish_writing(),
        }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The device that holds the elements.
    pub fn device(&self) -> Device {
        match &self.storage {
            Storage::Host(_) => Device::Cpu,
            Storage::Device(allocation, _) => allocation.device(),
        }
    }

    /// The size of all elements in bytes.
    pub fn byte_len(&self) -> usize {
        self.dtype.compute_byte_len(&self.shape)
    }

    /// The elements of a tensor on the host, as little-endian bytes.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        match &self.storage {
            Storage::Host(block) => Ok(&block[..self.byte_len()]),
            Storage::Device(..) => Err(self.wrong_device_error("call `into_host` first")),
        }
    }

    /// Like [`Self::as_bytes`], for changing the elements.
    pub fn as_bytes_mut(&mut self) -> Result<&mut [u8]> {
        let len = self.as_bytes()?.len();
        let Storage::Host(block) = &mut self.storage else { unreachable!("it is on the host") };
        Ok(&mut block[..len])
    }

    /// The elements of a tensor on the host.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        if T::DTYPE != self.dtype {
            return Err(Error::argument(format!("the tensor is {}, not {}", self.dtype, T::DTYPE)));
        }
        let elements = bytemuck::cast_slice(self.as_bytes()?);
        Ok(ArrayViewD::from_shape(self.shape(), elements).expect("the shape counts the elements"))
    }

    /// Returns the tensor if it is on the host, and otherwise downloads it, which blocks.
    pub fn into_host(self) -> Result<Self> {
        if self.device() == Device::Cpu { Ok(self) } else { self.copy_to_host() }
    }

    /// Copies the tensor from any device to the host, and blocks until the copy is complete.
    pub fn copy_to_host(&self) -> Result<Self> {
        let len = self.byte_len();
        let mut copy = match &self.storage {
            Storage::Host(block) => block.pool().acquire(len)?,
            Storage::Device(_, pool) => pool.acquire(len)?,
        };
        match &self.storage {
            Storage::Host(block) => copy[..len].copy_from_slice(&block[..len]),
            // SAFETY: the allocation holds all elements.
            Storage::Device(allocation, _) => unsafe { allocation.download(&mut copy[..len]) }?,
        }
        Ok(Self { shape: self.shape.clone(), dtype: self.dtype, storage: Storage::Host(copy) })
    }

    /// The first element, on the host or on the device, for handing the tensor to another library.
    /// Nothing waits: on a device, [`Self::device_address`] makes it ready for a stream.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        match &mut self.storage {
            Storage::Host(block) => block.as_mut_ptr(),
            Storage::Device(allocation, _) => {
                std::ptr::without_provenance_mut(allocation.address())
            }
        }
    }

    /// The device address of the first element, for work on `stream`.
    ///
    /// The stream waits until the tensor is written; the host does not. The tensor may be dropped
    /// as soon as the work is queued, since its memory is reused only after all that `stream`
    /// holds by then. Call this for each stream that uses the address.
    pub fn device_address(&self, stream: &Stream) -> Result<u64> {
        match &self.storage {
            Storage::Host(_) => Err(self.wrong_device_error("it has no device address")),
            Storage::Device(allocation, _) => {
                allocation.share_with(stream).map(|()| allocation.address() as u64)
            }
        }
    }

    /// Declares that work on streams other than those given to [`Self::device_address`] may use the
    /// tensor. Its memory is then reused only after all work in the CUDA context is complete.
    pub fn mark_untracked_use(&self) {
        if let Storage::Device(allocation, _) = &self.storage {
            allocation.mark_untracked_use();
        }
    }

    /// Makes the host wait until the tensor is written.
    pub fn wait(&self) -> Result<()> {
        match &self.storage {
            Storage::Host(_) => Ok(()),
            Storage::Device(allocation, _) => allocation.wait_until_written(),
        }
    }

    fn wrong_device_error(&self, advice: &str) -> Error {
        Error::argument(format!("the tensor is on {}; {advice}", self.device()))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?}, {}, {})", self.shape, self.dtype, self.device())
    }
}
