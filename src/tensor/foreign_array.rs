//! Strided arrays that another library owns.

#![allow(unsafe_code)]

use std::fmt;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

use dlpark::ffi::{DLDataType, DLDataTypeCode};

use super::Buffer;
use crate::cuda::{DeviceMemory, Stream};
use crate::error::{Error, Result};
use crate::types::{DType, StridedLayout};

/// An array of another library, on the host or on a CUDA device, together with its owner.
///
/// Read it through [`MediaData`](crate::MediaData), and add it to the
/// [`BorrowScope`](crate::BorrowScope) of each call that uses it. The owner is dropped with the last
/// reference to the array, which may be on any thread.
pub struct ForeignArray {
    pub(crate) layout: StridedLayout,
    pub(crate) data_type: DLDataType,
    /// Covers `addresses`, unless the array is on the host.
    pub(crate) device_memory: Option<DeviceMemory<'static>>,
    /// From the lowest element to the end of the highest.
    addresses: Range<usize>,
    is_writable: bool,
    owner: Box<dyn Send + Sync>,
}

impl ForeignArray {
    /// Describes the array whose first element is at `address`. `strides` are in bytes. `stream` is
    /// the one on which an array on a device is ready, and `None` for the host.
    ///
    /// # Safety
    ///
    /// All elements must be in one allocation that lives as long as the array (see
    /// [`Self::keeping`]). Nothing may modify that allocation while a call, a frame, a raster or a
    /// slice reads the array. Kernels outlive their call, so memory on a device must be retained by
    /// a [`BorrowScope`](crate::BorrowScope), or freed in the order of `stream`.
    pub unsafe fn from_raw(
        address: usize,
        (shape, strides): (Vec<usize>, Vec<isize>),
        data_type: DLDataType,
        is_writable: bool,
        stream: Option<Stream>,
    ) -> Self {
        assert_eq!(shape.len(), strides.len(), "shape and strides must have the same length");
        let layout = StridedLayout { shape, strides, element_bytes: data_type.element_size() };
        let Range { start, end } = layout.compute_extent();
        let addresses = address.wrapping_add_signed(start)..address.wrapping_add_signed(end);
        // SAFETY: the range is part of the allocation.
        let wrap =
            |stream| unsafe { DeviceMemory::from_raw(addresses.start, addresses.len(), stream) };
        let device_memory = stream.map(wrap);
        Self { layout, data_type, device_memory, addresses, is_writable, owner: Box::new(()) }
    }

    /// Keeps `owner` alive for as long as the array.
    #[must_use]
    pub fn keeping(self, owner: impl Send + Sync + 'static) -> Self {
        Self { owner: Box::new((self.owner, owner)), ..self }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The stream on which an array on a device is ready.
    pub fn stream(&self) -> Option<&Stream> {
        self.device_memory.as_ref().map(DeviceMemory::stream)
    }

    /// The elements of a contiguous float32 array on the host.
    pub fn as_floats(&self) -> Result<&[f32]> {
        let is_valid = self.data_type == DLDataType::F32 && self.is_contiguous_on_host();
        let floats = bytemuck::try_cast_slice(self.host_bytes()).ok().filter(|_| is_valid);
        let floats = floats.or(self.addresses.is_empty().then_some(&[]));
        floats.ok_or_else(|| Error::argument("samples must be contiguous float32 on the host"))
    }

    /// The array as the destination of a tensor of `dtype`.
    ///
    /// # Safety
    ///
    /// Nothing else may access the array's memory while the buffer lives.
    /// [`BorrowScope::add_output`](crate::BorrowScope::add_output) checks a call's other arrays.
    pub unsafe fn as_buffer(&self, dtype: DType) -> Result<Buffer<'_>> {
        let reject = |expected: &str| Err(Error::argument(format!("out must be {expected}")));
        let (address, len) = (self.addresses.start, self.addresses.len());
        match self.stream().cloned() {
            _ if self.data_type != dtype.into() => {
                reject(&format!("{dtype}, not {}", self.format_data_type()))
            }
            _ if !self.is_writable => reject("writable"),
            _ if !self.layout.is_contiguous() => reject("contiguous"),
            None if len == 0 => Ok(Buffer::host::<f32>(&mut [])),
            // SAFETY: the range is writable, and the caller guarantees exclusive access.
            stream => Ok(unsafe {
                let pointer = with_exposed_provenance_mut::<u8>(address);
                match stream {
                    Some(stream) => Buffer::from_raw(DeviceMemory::from_raw(address, len, stream)),
                    None => Buffer::host(std::slice::from_raw_parts_mut(pointer, len)),
                }
            }),
        }
    }

    pub(crate) fn is_contiguous_on_host(&self) -> bool {
        self.device_memory.is_none() && self.layout.is_contiguous()
    }

    /// Whether the address ranges of the two arrays intersect.
    pub(crate) fn overlaps(&self, Self { addresses: other, .. }: &Self) -> bool {
        self.addresses.start.max(other.start) < self.addresses.end.min(other.end)
    }

    /// The bytes from the lowest element to the end of the highest. Empty for an array on a device.
    pub(crate) fn host_bytes(&self) -> &[u8] {
        if self.addresses.is_empty() || self.device_memory.is_some() {
            return &[];
        }
        let pointer = with_exposed_provenance_mut(self.addresses.start);
        // SAFETY: the range is part of one host allocation, which lives as long as `self`.
        unsafe { std::slice::from_raw_parts(pointer, self.addresses.len()) }
    }

    /// Returns NumPy's name for the element type.
    pub(crate) fn format_data_type(&self) -> String {
        let prefix = match self.data_type.code {
            _ if self.data_type.lanes != 1 => return "a vector type".into(),
            DLDataTypeCode::INT => "int",
            DLDataTypeCode::UINT => "uint",
            DLDataTypeCode::FLOAT => "float",
            DLDataTypeCode::BFLOAT => "bfloat",
            DLDataTypeCode::BOOL => return "bool".into(),
            _ => return "an unsupported type".into(),
        };
        format!("{prefix}{}", self.data_type.bits)
    }
}

impl fmt::Debug for ForeignArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ForeignArray({:?}, {})", self.shape(), self.format_data_type())
    }
}
