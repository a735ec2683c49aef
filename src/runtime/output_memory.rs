//! The memory of an output tensor while it is written.

#![allow(unsafe_code)]

use std::marker::PhantomData;

/// An exclusive borrow of memory on the host or on a device.
///
/// Tasks write through shared references, to ranges that their plan has proved disjoint.
#[derive(Debug)]
pub(crate) struct OutputMemory<'a> {
    address: usize,
    len: usize,
    is_on_host: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> OutputMemory<'a> {
    pub fn from_host(bytes: &'a mut [u8]) -> Self {
        let address = bytes.as_mut_ptr().expose_provenance();
        Self { address, len: bytes.len(), is_on_host: true, borrow: PhantomData }
    }

    /// # Safety
    ///
    /// `len` bytes at `address` must be writable device memory that nothing else uses for `'a`.
    pub unsafe fn from_device(address: usize, len: usize) -> Self {
        Self { address, len, is_on_host: false, borrow: PhantomData }
    }

    /// Borrows at most the first `len` bytes.
    pub fn reborrow(&mut self, len: usize) -> OutputMemory<'_> {
        OutputMemory { len: len.min(self.len), ..*self }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns the address of the `len` bytes at `offset`. Panics if they are out of bounds.
    pub fn get_address(&self, offset: usize, len: usize) -> usize {
        assert!(offset <= self.len && len <= self.len - offset);
        self.address + offset
    }

    /// `None` for device memory.
    pub fn as_host_bytes(&mut self) -> Option<&mut [u8]> {
        let start = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: host memory comes from a `&mut [u8]` of at least this length.
        self.is_on_host.then(|| unsafe { std::slice::from_raw_parts_mut(start, self.len) })
    }

    /// Copies `bytes` to `offset`. Panics for device memory.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(self.is_on_host);
        let start: *mut u8 =
            std::ptr::with_exposed_provenance_mut(self.get_address(offset, bytes.len()));
        // SAFETY: the range is in bounds, and no other task writes it.
        unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}
