//! The caller's CUDA streams.

use std::sync::Arc;

use framefeed::{Device, Stream};
use pyo3::intern;
use pyo3::prelude::*;

use crate::error::{Result, argument_error, invalid_argument_error};

fn wrap_raw_stream(handle: usize, ordinal: usize) -> Stream {
    // SAFETY: as in DLPack, the handle is valid during the call. A tensor keeps only a stream that
    // holds its Python owner, or one of torch's, which are never destroyed.
    unsafe { Stream::from_raw(handle, ordinal) }
}

/// The stream that a consumer passes to `__dlpack__`. It is transient unless it is one of torch's.
pub fn wrap_consumer_stream(py: Python<'_>, handle: usize, ordinal: usize) -> Stream {
    let stream = wrap_raw_stream(handle, ordinal);
    let is_persistent = stream == Stream::legacy(ordinal)
        || is_current_torch_stream(py, handle, ordinal).unwrap_or(false);
    if is_persistent { stream } else { stream.transient() }
}

/// Whether `handle` is torch's current stream and comes from torch's own pool. Fails if torch has
/// not been imported.
fn is_current_torch_stream(py: Python<'_>, handle: usize, ordinal: usize) -> PyResult<bool> {
    let modules = py.import(intern!(py, "sys"))?.getattr(intern!(py, "modules"))?;
    let cuda = modules.get_item(intern!(py, "torch.cuda"))?;
    if !cuda.call_method0(intern!(py, "is_initialized"))?.is_truthy()? {
        return Ok(false);
    }
    let current = cuda.call_method1(intern!(py, "current_stream"), (ordinal,))?;
    // The id of a `torch.cuda.ExternalStream`, which another library owns, is its handle.
    Ok(current.getattr(intern!(py, "cuda_stream"))?.eq(handle)?
        && current.getattr(intern!(py, "stream_id"))?.ne(handle)?)
}

/// Converts the value of `stream=`: a handle, or a stream of torch, CuPy or `cuda.core`.
pub fn convert_stream(object: &Bound<'_, PyAny>, device: Device) -> Result<Stream> {
    let Device::Cuda(ordinal) = device else {
        return Err(argument_error(format!("stream is set, but the work is on {device}")));
    };
    let attribute = object.call_method0("__cuda_stream__").and_then(|pair| pair.get_item(1));
    let attribute =
        attribute.or_else(|_| object.getattr("cuda_stream")).or_else(|_| object.getattr("ptr"));
    let handle = attribute.as_ref().unwrap_or(object).extract();
    let handle = handle
        .map_err(|_| invalid_argument_error("stream", "a CUDA stream or its handle", object))?;
    // With the stream's own device index, the library can reject a stream of another device.
    let device_index = object.getattr("device_index").and_then(|index| index.extract());
    let stream = wrap_raw_stream(handle, device_index.unwrap_or(ordinal));
    Ok(match attribute {
        Ok(_) => stream.keeping(Arc::new(object.clone().unbind())),
        // An integer does not keep its stream alive.
        Err(_) => stream.transient(),
    })
}
