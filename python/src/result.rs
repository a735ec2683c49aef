//! Converts the result of a plan to a dict.

use std::collections::BTreeMap;

use framefeed::ndarray::ArrayD;
use framefeed::{Decoding, MediaKind, OnDamage, Plan, StandIn, TensorMap, TensorValue};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyDict, PyTuple, PyType};

use crate::call::Call;
use crate::error::Result;

/// Converts the `tensors` that `plans` have produced.
pub fn convert_tensors<'py>(
    call: &Call<'py>,
    tensors: TensorMap,
    plans: &[&Plan<'_>],
) -> Result<Bound<'py, PyDict>> {
    let result = PyDict::new(call.py);
    for (name, value) in tensors {
        let value = match value {
            TensorValue::Tensor(tensor) => call.convert_tensor(tensor),
            TensorValue::Buffer => {
                let spec =
                    plans.iter().map(|plan| plan.tensor_spec()).find(|spec| spec.name == name);
                call.convert_output(name, &spec.expect("a buffer has a spec").shape)
            }
            TensorValue::Int64(array) => convert_host_array(call, array, "int64", i64::to_ne_bytes),
            TensorValue::Float32(array) => {
                convert_host_array(call, array, "float32", f32::to_ne_bytes)
            }
        };
        result.set_item(name, value?)?;
    }
    Ok(result)
}

/// Adds the frames that `plan` has selected and replaced. Without `return_metadata`, it adds only
/// the replaced ones.
pub fn add_frame_metadata(
    result: &Bound<'_, PyDict>,
    call: &Call<'_>,
    (kind, plan, decoding): (MediaKind, &Plan<'_>, &[Decoding]),
    on_damage: OnDamage,
    return_metadata: bool,
) -> PyResult<()> {
    let (items, stand_ins) = (plan.items().iter(), decoding.iter().map(|item| &item.stand_ins));
    if kind == MediaKind::Image {
        let stand_ins = map_stand_ins(stand_ins.flatten());
        return if stand_ins.is_empty() {
            Ok(())
        } else {
            result.set_item("image_stand_ins", stand_ins)
        };
    }
    if return_metadata {
        let (indices, timestamps): (Vec<_>, Vec<_>) =
            items.map(|item| (&item.frame_indices, &item.timestamps)).unzip();
        result.set_item("frame_indices", indices)?;
        result.set_item("timestamps", timestamps)?;
    }
    if on_damage != OnDamage::Fail {
        result.set_item("stand_ins", Vec::from_iter(stand_ins.map(map_stand_ins)))?;
    }
    if return_metadata && call.target.scope.engine().uses_nvdec() {
        let nvdec_frames = decoding.iter().map(|item| &item.nvdec_frames);
        result.set_item("nvdec_frames", Vec::from_iter(nvdec_frames))?;
    }
    Ok(())
}

/// Maps the index of each corrupt frame to that of the frame that replaced it.
pub fn map_stand_ins<'a>(
    stand_ins: impl IntoIterator<Item = &'a StandIn>,
) -> BTreeMap<usize, usize> {
    stand_ins.into_iter().map(|stand_in| (stand_in.wanted, stand_in.used)).collect()
}

/// Copies `array` to a NumPy array, or to one of the requested framework on the host.
fn convert_host_array<'py, T: Copy, const N: usize>(
    call: &Call<'py>,
    array: ArrayD<T>,
    dtype: &str,
    to_bytes: impl Fn(T) -> [u8; N],
) -> Result<Bound<'py, PyAny>> {
    static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    framefeed::check_allocation(array.len() * N)?;
    let bytes = PyByteArray::new_with(call.py, array.len() * N, |bytes| {
        let slots = bytes.as_chunks_mut().0.iter_mut();
        slots.zip(&array).for_each(|(slot, &value)| *slot = to_bytes(value));
        Ok(())
    })?;
    let shape = PyTuple::new(call.py, array.shape())?;
    call.convert_array(NDARRAY.import(call.py, "numpy", "ndarray")?.call1((shape, dtype, bytes))?)
}
