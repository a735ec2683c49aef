//! Results, and their export through DLPack.

use dlpark::ffi::{DLDevice, DLManagedTensor, DLManagedTensorVersioned};
use dlpark::python::{CudaStreamRequest, ExportAbi, ExportRequest};
use framefeed::{BorrowScope, DType, Device, SharedTensor};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};

use crate::error::{Result, argument_error, catch_panic};
use crate::ffi::wrap_consumer_stream;

/// Releases the GPU inputs whose work is complete, when Python frees the object that contains it.
pub struct ReleaseCompletedOnDrop;

impl Drop for ReleaseCompletedOnDrop {
    fn drop(&mut self) {
        BorrowScope::release_completed();
    }
}

/// A contiguous array on the host or on a CUDA device.
///
/// Pass it to `torch.from_dlpack`, or to any other consumer of DLPack, to use it without a copy.
/// It outlives its processor, and no later call changes it.
#[pyclass(frozen, module = "framefeed")]
pub struct Tensor {
    tensor: SharedTensor,
    _release: ReleaseCompletedOnDrop,
}

impl Tensor {
    pub fn new(tensor: framefeed::Tensor) -> Self {
        Self { tensor: tensor.into(), _release: ReleaseCompletedOnDrop }
    }

    /// Makes the consumer's stream wait until the tensor is written.
    fn order_consumer_stream(&self, py: Python<'_>, request: &ExportRequest<'_>) -> Result<()> {
        let Device::Cuda(ordinal) = self.tensor.device() else { return Ok(()) };
        let handle = match request.cuda_stream().map_err(argument_error)? {
            CudaStreamRequest::NoSync => {
                self.tensor.mark_untracked_use();
                return Ok(());
            }
            CudaStreamRequest::Pointer(handle) => handle,
            _ => 1,
        };
        Ok(self.tensor.device_address(&wrap_consumer_stream(py, handle, ordinal)).map(drop)?)
    }
}

#[pymethods]
impl Tensor {
    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.tensor.shape())
    }

    /// The name of the elements' type, such as "bfloat16".
    #[getter]
    fn dtype(&self) -> &'static str {
        self.tensor.dtype().name()
    }

    /// "cpu" or "cuda:N".
    #[getter]
    fn device(&self) -> String {
        self.tensor.device().to_string()
    }

    /// The size of all elements in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.tensor.byte_len()
    }

    /// Blocks until the tensor is written. DLPack consumers do not need to call it.
    fn wait(&self, py: Python<'_>) -> Result<()> {
        catch_panic(|| Ok(py.detach(|| self.tensor.wait())?))
    }

    /// The tensor on the host: itself, or a blocking copy.
    fn cpu<'py>(slf: &Bound<'py, Self>) -> Result<Bound<'py, Self>> {
        let (py, tensor) = (slf.py(), &slf.get().tensor);
        catch_panic(|| match tensor.device() {
            Device::Cpu => Ok(slf.clone()),
            _ => Ok(Bound::new(py, Self::new(py.detach(|| tensor.copy_to_host())?))?),
        })
    }

    /// A NumPy array that shares the tensor's memory, or a copy if that is on a device.
    fn numpy<'py>(slf: &Bound<'py, Self>) -> Result<Bound<'py, PyAny>> {
        check_numpy_dtype(slf.get().tensor.dtype())?;
        Ok(slf.py().import("numpy")?.call_method1("from_dlpack", (Self::cpu(slf)?,))?)
    }

    /// A copy of the elements, in row-major order and little-endian.
    fn tobytes<'py>(slf: &Bound<'py, Self>) -> Result<Bound<'py, PyAny>> {
        let host = Self::cpu(slf)?;
        Ok(host.get().tensor.as_bytes()?.into_pyobject(slf.py())?)
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        slf: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        let (py, device) = (slf.py(), slf.get().tensor.device());
        if copy == Some(false) && device != Device::Cpu {
            return Err(argument_error(format!("NumPy needs a copy of a tensor on {device}")));
        }
        let (numpy, arguments) = (py.import("numpy")?, (Self::numpy(slf)?, dtype));
        Ok(match copy {
            None => numpy.call_method1("asarray", arguments)?,
            Some(_) => {
                numpy.call_method("array", arguments, Some(&[("copy", copy)].into_py_dict(py)?))?
            }
        })
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        catch_panic(|| {
            let request = ExportRequest::parse(stream.as_ref(), max_version, dl_device, copy)?;
            let device = request.device().unwrap_or(self.tensor.dl_device());
            let is_copy = device != self.tensor.dl_device() || copy == Some(true);
            let tensor = if !is_copy {
                self.order_consumer_stream(py, &request)?;
                self.tensor.clone()
            } else if device == DLDevice::CPU && copy != Some(false) {
                py.detach(|| self.tensor.copy_to_host())?.into()
            } else {
                let rule =
                    format!("a tensor on {} is shared there, or copied to the CPU", self.device());
                return Err(PyBufferError::new_err(rule).into());
            };
            Ok(match request.abi() {
                ExportAbi::Legacy => {
                    tensor.into_dlpack::<DLManagedTensor>(is_copy).into_pyobject(py)?
                }
                ExportAbi::Versioned => {
                    tensor.into_dlpack::<DLManagedTensorVersioned>(is_copy).into_pyobject(py)?
                }
            })
        })
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        let DLDevice { device_type, device_id } = self.tensor.dl_device();
        (device_type.0, device_id)
    }

    fn __len__(&self) -> usize {
        self.tensor.shape()[0]
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (shape, dtype, device) = (self.shape(py)?, self.dtype(), self.device());
        Ok(format!("Tensor(shape={shape}, dtype='{dtype}', device='{device}')"))
    }
}

pub fn check_numpy_dtype(dtype: DType) -> Result<()> {
    if dtype == DType::BFloat16 {
        let advice = "request dtype='float32' or 'float16', or use torch.from_dlpack";
        return Err(argument_error(format!("NumPy has no bfloat16; {advice}")));
    }
    Ok(())
}
