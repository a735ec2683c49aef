//! Host bytes copied to the device, which represent a caller's memory in the conformance cases.

#![allow(unsafe_code)]

use super::state::Cuda;
use crate::cuda::{DeviceBuffer, DeviceMemory};
use crate::error::Result;
use crate::runtime::OutputMemory;

/// A device allocation that is used on the backend's own stream.
pub(crate) struct DeviceCopy<'a> {
    cuda: &'a Cuda,
    memory: DeviceBuffer,
}

impl<'a> DeviceCopy<'a> {
    /// Copies `bytes` into an allocation of exactly their size, so that tools detect any overrun.
    pub fn new(cuda: &'a Cuda, bytes: &[u8]) -> Result<Self> {
        let stream = &cuda.compute_stream;
        let copy = Self { cuda, memory: cuda.allocator.allocate(bytes.len(), stream)? };
        // SAFETY: the allocation has this size.
        unsafe { cuda.context().upload(bytes, copy.memory.address(), stream) }?;
        Ok(copy)
    }

    /// Borrows the bytes from `offset` on.
    pub fn borrow_from(&self, offset: usize) -> DeviceMemory<'_> {
        let (address, stream) = (self.memory.address() + offset, self.cuda.compute_stream.clone());
        // SAFETY: the memory is freed only when `self` is dropped, which waits for the stream.
        unsafe { DeviceMemory::from_raw(address, self.memory.len() - offset, stream) }
    }

    /// Borrows the bytes from `offset` on for writing.
    pub fn as_output_memory(&mut self, offset: usize) -> OutputMemory<'_> {
        let memory = self.borrow_from(offset);
        // SAFETY: `self` is borrowed exclusively.
        unsafe { OutputMemory::from_device(memory.address(), memory.byte_count()) }
    }

    pub fn download(&self, destination: &mut [u8]) -> Result<()> {
        let Self { cuda, memory } = self;
        let destination = &mut destination[..memory.len()];
        // SAFETY: the allocation has this size.
        unsafe { cuda.context().download(memory.address(), destination, &cuda.compute_stream) }
    }
}

impl Drop for DeviceCopy<'_> {
    fn drop(&mut self) {
        // If this fails the context is lost, and nothing runs on it any more.
        let _ = self.cuda.context().synchronize_stream(&self.cuda.compute_stream);
    }
}
