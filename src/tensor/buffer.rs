//! The caller's memory as the destination of a tensor.

#![allow(unsafe_code)]

use std::sync::Arc;

use cudarc::driver::{CudaStream, DevicePtrMut};

use super::Element;
use crate::cuda::{DeviceMemory, Stream};
use crate::error::{Error, Result};
use crate::runtime::OutputMemory;
use crate::types::{Device, TensorSpec};

/// The caller's memory, which is written from its start instead of a new [`Tensor`](crate::Tensor).
#[derive(Debug)]
pub struct Buffer<'a> {
    memory: OutputMemory<'a>,
    device: Option<DeviceMemory<'a>>,
}

impl<'a> Buffer<'a> {
    /// Memory for an engine on the CPU: elements of the output's type, or bytes aligned for them.
    pub fn host<T: Element>(elements: &'a mut [T]) -> Self {
        Self { memory: OutputMemory::from_host(bytemuck::cast_slice_mut(elements)), device: None }
    }

    /// A `cudarc` slice or view, for an engine on its device. `stream` must be the slice's own.
    /// Work that is queued on it after the call sees the output.
    pub fn device<T>(
        slice: &'a mut impl DevicePtrMut<T>,
        stream: &'a Arc<CudaStream>,
    ) -> Result<Self> {
        if slice.stream() != stream {
            return Err(Error::argument("the stream is not the one that the slice belongs to"));
        }
        // SAFETY: the slice is borrowed exclusively.
        Ok(unsafe { Self::from_raw(DeviceMemory::from_mut_slice(slice, stream)) })
    }

    /// Device memory that another library owns.
    ///
    /// # Safety
    ///
    /// The memory must be writable, and used by nothing but its stream while this value lives.
    pub unsafe fn from_raw(memory: DeviceMemory<'a>) -> Self {
        // SAFETY: as required above.
        let output = unsafe { OutputMemory::from_device(memory.address(), memory.byte_count()) };
        Self { memory: output, device: Some(memory) }
    }

    /// The stream on which the owner uses device memory.
    pub(crate) fn stream(&self) -> Option<&Stream> {
        self.device.as_ref().map(DeviceMemory::stream)
    }

    /// Returns the memory for `spec`, after checking its device, size and alignment.
    pub(crate) fn borrow_for(
        &mut self,
        spec: &TensorSpec,
        device: Device,
    ) -> Result<OutputMemory<'_>> {
        let (TensorSpec { shape, dtype, .. }, byte_len) = (spec, spec.byte_len());
        let actual_device = self.stream().map_or(Device::Cpu, Stream::device);
        device.check_matches("the output buffer", actual_device)?;
        if self.memory.len() < byte_len {
            return Err(Error::argument(format!(
                "the output buffer has {} bytes, but {shape:?} of {dtype} take {byte_len}",
                self.memory.len()
            )));
        }
        if !self.memory.get_address(0, 0).is_multiple_of(dtype.size()) {
            return Err(Error::argument(format!("the output buffer is not aligned for {dtype}")));
        }
        Ok(self.memory.reborrow(byte_len))
    }
}
