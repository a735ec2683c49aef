//! Zero-copy import and export through DLPack.

#![allow(unsafe_code)]

use std::ops::Deref;
use std::sync::Arc;

use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType};
use dlpark::metadata::Dynamic;
use dlpark::{DlpackFlags, Managed, ManagedTensorBase, TensorRef};

use super::{ForeignArray, Tensor};
use crate::cuda::Stream;
use crate::error::{Error, Result};
use crate::types::{DType, Device};

impl From<DType> for DLDataType {
    fn from(dtype: DType) -> Self {
        let code = match dtype {
            DType::BFloat16 => DLDataTypeCode::BFLOAT,
            DType::Float16 | DType::Float32 => DLDataTypeCode::FLOAT,
            DType::Uint8 => DLDataTypeCode::UINT,
        };
        Self::scalar(code, dtype.size() as u8 * 8)
    }
}

impl ForeignArray {
    /// Imports a validated DLPack tensor. One on a CUDA device is ready on the `CUstream`
    /// `stream_handle`. Pass the managed tensor to [`Self::keeping`].
    ///
    /// # Safety
    ///
    /// As for [`Self::from_raw`] and, for `stream_handle`, [`Stream::from_raw`].
    pub unsafe fn from_dlpack(
        tensor: &TensorRef<'_>,
        flags: DlpackFlags,
        stream_handle: usize,
    ) -> Result<Self> {
        let DLDevice { device_type, device_id } = tensor.device();
        let stream = match device_type {
            DLDeviceType::CPU | DLDeviceType::CUDAHOST => None,
            DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED => {
                // SAFETY: the caller guarantees that the handle is valid.
                Some(unsafe { Stream::from_raw(stream_handle, device_id as usize) })
            }
            _ => return Err(Error::argument("the array must be on the CPU or on a CUDA device")),
        };
        if tensor.data_ptr().is_null() && tensor.num_elements() > 0 {
            return Err(Error::argument("the array's data pointer is null"));
        }
        let strides = tensor.strides_or_compact().map_err(Error::argument)?;
        let element_bytes = tensor.dtype().element_size() as isize;
        let strides = strides.iter().map(|&stride| stride as isize * element_bytes).collect();
        let shape = tensor.shape().iter().map(|&length| length as usize).collect();
        let address = tensor.data_ptr().expose_provenance() + tensor.byte_offset() as usize;
        // Writes to a copy would not reach the producer's array.
        let is_writable = !flags.intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED);
        // SAFETY: the caller guarantees the lifetime of the elements.
        Ok(unsafe {
            Self::from_raw(address, (shape, strides), tensor.dtype(), is_writable, stream)
        })
    }
}

/// A [`Tensor`] that DLPack consumers share. Its memory is released with the last export.
#[derive(Clone, Debug)]
pub struct SharedTensor {
    tensor: Arc<Tensor>,
    address: usize,
}

impl SharedTensor {
    /// The device in DLPack's terms.
    pub fn dl_device(&self) -> DLDevice {
        match self.device() {
            Device::Cuda(ordinal) => DLDevice::cuda(ordinal as i32),
            _ => DLDevice::CPU,
        }
    }

    /// Exports the tensor without a copy. On a device, first pass the consumer's stream to
    /// [`Tensor::device_address`]. `is_copy` sets DLPack's `IS_COPIED` flag, unless the tensor has
    /// other references.
    pub fn into_dlpack<M: ManagedTensorBase>(self, is_copy: bool) -> Managed<M> {
        let mut flags = DlpackFlags::empty();
        flags.set(DlpackFlags::IS_COPIED, is_copy && Arc::strong_count(&self.tensor) == 1);
        let managed = Dynamic::compact(self.shape()).initialize_as(self.tensor.clone());
        let mut managed = managed.expect("the shape is that of an allocation");
        managed
            .set_data(std::ptr::with_exposed_provenance_mut(self.address))
            .set_dtype(self.dtype().into())
            .set_device(self.dl_device());
        // SAFETY: the export owns a reference to the tensor, and the only one if it is a copy.
        unsafe {
            managed.set_flags_unchecked(flags);
            managed.finish()
        }
    }
}

impl From<Tensor> for SharedTensor {
    fn from(mut tensor: Tensor) -> Self {
        Self { address: tensor.as_mut_ptr().expose_provenance(), tensor: Arc::new(tensor) }
    }
}

impl Deref for SharedTensor {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}
