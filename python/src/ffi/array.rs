//! Imports Python arrays through the buffer protocol, DLPack or Arrow.

use std::cell::Cell;
use std::ffi::c_void;

use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType};
use dlpark::python::consumer::stream;
use dlpark::python::{DlpackStream, ImportRequest, ImportedDlpack, StreamArg, from_dlpack};
use framefeed::{ForeignArray, Stream};
use pyo3::buffer::{ElementType, PyUntypedBuffer};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule, PyMemoryView};

use crate::error::{Result, argument_error, get_type_name};

pub fn has_buffer(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: the object is live, and this thread is attached.
    unsafe { pyo3::ffi::PyObject_CheckBuffer(object.as_ptr()) != 0 }
}

/// Imports `object` if it is an array. One on a device is made ready on `stream`, unless its
/// producer reports its own stream, in which case the flag is true.
pub fn import_array(
    object: &Bound<'_, PyAny>,
    stream: Option<&Stream>,
) -> Result<Option<(ForeignArray, bool)>> {
    let py = object.py();
    let has_dlpack = || object.hasattr(intern!(py, "__dlpack__"));
    let import_error = |reason: &dyn std::fmt::Display| {
        let type_name = get_type_name(object);
        argument_error(format!("cannot borrow the memory of the {type_name}: {reason}"))
    };
    if has_buffer(object) {
        // Some exporters omit the strides, which a memoryview fills in.
        let get_view = |_| PyUntypedBuffer::get(PyMemoryView::from(object)?.as_any());
        match PyUntypedBuffer::get(object).or_else(get_view) {
            Ok(buffer) if buffer.suboffsets().is_none() => {
                return Ok(Some((import_buffer(py, buffer)?, false)));
            }
            // An array on a device can implement the protocol and reject each request.
            Err(error) if !has_dlpack()? => return Err(import_error(&error)),
            _ => {}
        }
    }
    if !has_dlpack()? {
        return Ok(None);
    }
    // Most producers use the legacy default stream, so naming it orders their later work too.
    let handle = stream.map_or(1, |stream| stream.raw().addr());
    let consumer = DlpackConsumer { handle, producer_handle: Cell::new(None) };
    let imported = consumer.import_tensor(object).map_err(|error| import_error(&error))?;
    let tensor = imported.validate().map_err(|error| import_error(&error))?;
    let producer_handle = consumer.producer_handle.get();
    let handle = producer_handle.unwrap_or(handle);
    // SAFETY: the array keeps the managed tensor, and DLPack guarantees the stream. As in NumPy, the
    // caller must not modify an array during a call.
    let array = unsafe { ForeignArray::from_dlpack(&tensor, imported.flags(), handle) };
    let array = array.map_err(|error| import_error(&error))?;
    Ok(Some((array.keeping(wrap_owner(py, imported.into_deleter())?), producer_handle.is_some())))
}

/// Releasing a buffer or a DLPack tensor can wait for the GIL, which could deadlock a thread of the
/// library. A thread without the GIL only queues the release of a `Py`.
fn wrap_owner(py: Python<'_>, owner: impl Send + 'static) -> PyResult<Py<PyCapsule>> {
    PyCapsule::new_with_value(py, owner, c"framefeed.owner").map(Bound::unbind)
}

fn import_buffer(py: Python<'_>, buffer: PyUntypedBuffer) -> PyResult<ForeignArray> {
    let is_swapped = buffer.item_size() > 1 && buffer.format().to_bytes().starts_with(b">");
    let code = match ElementType::from_format(buffer.format()) {
        _ if is_swapped => DLDataTypeCode::OPAQUEHANDLE,
        ElementType::UnsignedInteger { .. } => DLDataTypeCode::UINT,
        ElementType::SignedInteger { .. } => DLDataTypeCode::INT,
        ElementType::Float { .. } => DLDataTypeCode::FLOAT,
        ElementType::Bool => DLDataTypeCode::BOOL,
        ElementType::Unknown => DLDataTypeCode::OPAQUEHANDLE,
    };
    let data_type = DLDataType::scalar(code, (buffer.item_size() * 8).try_into().unwrap_or(0));
    let address = buffer.buf_ptr().expose_provenance();
    let layout = (buffer.shape().into(), buffer.strides().into());
    // SAFETY: as in `import_array`; the array keeps the buffer.
    let array =
        unsafe { ForeignArray::from_raw(address, layout, data_type, !buffer.readonly(), None) };
    Ok(array.keeping(wrap_owner(py, buffer)?))
}

/// Imports Pillow's memory, which it exports as an Arrow list of four bytes for each pixel.
pub fn import_pillow_array(
    capsule: Bound<'_, PyCapsule>,
    shape: [usize; 3],
) -> Result<ForeignArray> {
    let pointer = capsule.pointer_checked(Some(c"arrow_array"))?;
    let layout = (shape.into(), vec![4 * shape[1] as isize, 4, 1]);
    // SAFETY: a capsule of this name holds an `ArrowArray`, whose counts cover its pointers.
    let array = unsafe {
        let list = pointer.cast::<ArrowArray>().as_ref();
        assert_eq!((list.n_children, list.offset), (1, 0), "Pillow's layout has changed");
        let bytes = &**list.children;
        let expected = (2, 0, (shape[0] * shape[1] * 4) as i64);
        assert_eq!((bytes.n_buffers, bytes.offset, bytes.length), expected);
        let address = (*bytes.buffers.add(1)).expose_provenance();
        ForeignArray::from_raw(address, layout, DLDataType::U8, false, None)
    };
    Ok(array.keeping(capsule.unbind()))
}

/// The first fields of `ArrowArray` in Arrow's C data interface.
#[repr(C)]
struct ArrowArray {
    length: i64,
    null_count: i64,
    offset: i64,
    n_buffers: i64,
    n_children: i64,
    buffers: *const *const u8,
    children: *const *const ArrowArray,
}

/// The consumer's side of DLPack's stream protocol.
struct DlpackConsumer {
    handle: usize,
    /// Set if the producer reports its stream through the C exchange interface.
    producer_handle: Cell<Option<usize>>,
}

impl DlpackConsumer {
    fn import_tensor(&self, object: &Bound<'_, PyAny>) -> PyResult<ImportedDlpack> {
        let (py, request) = (object.py(), ImportRequest::new(object.as_borrowed())?);
        let device = request.device().map_or(DLDeviceType::CPU, |device| device.device_type);
        let is_cuda = matches!(device, DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED);
        match request.import(is_cuda.then_some(self), None) {
            // Producers before DLPack 1.0 take no version, and torch reports different devices for
            // pinned memory in `__dlpack_device__` and in the capsule.
            Err(error)
                if error.is_instance_of::<PyTypeError>(py) || device == DLDeviceType::CUDAHOST =>
            {
                let kwargs = is_cuda.then_some(("stream", self.handle)).into_py_dict(py)?;
                let capsule = object.call_method("__dlpack__", (), Some(&kwargs))?;
                from_dlpack(capsule.as_borrowed(), None, None)
            }
            imported => imported,
        }
    }
}

// SAFETY: `handle` is the legacy stream, or the stream that the caller passed to this call.
unsafe impl DlpackStream for DlpackConsumer {
    fn as_python_arg(&self, _: Python<'_>, _: DLDevice) -> PyResult<StreamArg> {
        Ok(stream::cuda(std::ptr::without_provenance_mut(self.handle)))
    }

    /// The library orders its work after the stream of each array.
    unsafe fn wait_for_producer(&self, _: DLDevice, producer: *mut c_void) -> PyResult<bool> {
        self.producer_handle.set(Some(producer.expose_provenance()));
        Ok(true)
    }
}
