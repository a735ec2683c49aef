//! The caller's arrays as the destinations of a call.

use std::sync::Arc;

use framefeed::{
    BorrowScope, Buffer, DType, Engine, Execution, Fence, ForeignArray, OutputOptions, Stream,
    Tensor,
};
use pyo3::prelude::*;
use pyo3::types::{PySlice, PyTuple};

use super::array::import_array;
use crate::error::{Result, argument_error, invalid_argument_error};

/// Where and on which stream a call writes its tensors. Writing does not need the GIL.
pub struct OutputTarget {
    /// Contains every array of the call, so none overlaps an output.
    pub scope: BorrowScope,
    pub stream: Option<Stream>,
    pub dtype: DType,
    outputs: Vec<OutputArray>,
}

struct OutputArray {
    name: &'static str,
    object: Py<PyAny>,
    array: Arc<ForeignArray>,
    /// Whether the stream on which the caller reads the array is known.
    has_known_stream: bool,
}

pub enum OutputResult {
    New(Tensor),
    /// A tensor of this shape was written to the start of `out`.
    Out(Vec<usize>),
}

impl OutputTarget {
    pub fn new(engine: &Engine) -> Self {
        Self { scope: BorrowScope::new(engine), stream: None, dtype: DType::Uint8, outputs: vec![] }
    }

    /// Borrows `object`, if it is an array, until the call's work on it is complete.
    pub fn borrow_input(&mut self, object: &Bound<'_, PyAny>) -> Result<Option<Arc<ForeignArray>>> {
        let array = import_array(object, self.stream.as_ref())?.map(|(array, _)| Arc::new(array));
        array.iter().try_for_each(|array| self.scope.add_input(array))?;
        Ok(array)
    }

    /// Makes `object` the destination of the tensor `name`, which is "out" for a call's only one.
    pub fn borrow_output(&mut self, name: &'static str, object: Bound<'_, PyAny>) -> Result<()> {
        let (array, has_producer_stream) = import_array(&object, self.stream.as_ref())
            .map_err(|error| error.about("out"))?
            .ok_or_else(|| invalid_argument_error("out", "an array", &object))?;
        let (array, has_known_stream) =
            (Arc::new(array), has_producer_stream || self.stream.is_some());
        self.scope.add_output(&array)?;
        self.outputs.push(OutputArray { name, object: object.unbind(), array, has_known_stream });
        Ok(())
    }

    /// Returns the execution options for a call that `keyword` restricts to new tensors.
    pub fn reject_outputs(&self, keyword: &str) -> Result<Execution<'_>> {
        match self.outputs.is_empty() {
            true => Ok(self.execution()),
            false => Err(argument_error(format!("out cannot be given with {keyword}"))),
        }
    }

    /// Calls `execute` with a buffer for each output.
    pub fn write_outputs<'a, T>(
        &'a self,
        execute: impl FnOnce(OutputOptions<'a>, Execution<'_>) -> framefeed::Result<T>,
    ) -> Result<T> {
        let mut options = OutputOptions::default();
        for OutputArray { name, array, .. } in &self.outputs {
            // SAFETY: `scope` has rejected overlaps. As in NumPy, the caller controls other threads.
            options.buffers.push((name, unsafe { array.as_buffer(self.dtype) }?));
        }
        let value = execute(options, self.execution())?;
        // An array that may be read on any stream must be complete when the call returns.
        let outputs = self.outputs.iter().filter(|output| !output.has_known_stream);
        for stream in outputs.filter_map(|output| output.array.stream()) {
            Fence::new(self.scope.engine(), stream)?.wait()?;
        }
        Ok(value)
    }

    /// Calls `execute_into` if the call has an output, and otherwise `execute`.
    pub fn write_tensor<T>(
        &self,
        shape: &[usize],
        execute: impl FnOnce(Execution<'_>) -> framefeed::Result<(Tensor, T)>,
        execute_into: impl FnOnce(Buffer<'_>, Execution<'_>) -> framefeed::Result<T>,
    ) -> Result<(OutputResult, T)> {
        self.write_outputs(|mut options, execution| match options.buffers.pop() {
            None => execute(execution).map(|(tensor, value)| (OutputResult::New(tensor), value)),
            Some((_, buffer)) => {
                Ok((OutputResult::Out(shape.into()), execute_into(buffer, execution)?))
            }
        })
    }

    /// Returns the start of the output `name` as an array of `shape`.
    pub fn view_output<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        shape: &[usize],
    ) -> Result<Bound<'py, PyAny>> {
        let output = self.outputs.iter().find(|output| [name, "out"].contains(&output.name));
        let OutputArray { object, array, .. } = output.expect("the output was written");
        let object = object.bind(py);
        if array.shape() == shape {
            return Ok(object.clone());
        }
        if !object.hasattr("reshape")? {
            return Err(argument_error(format!(
                "out must have the shape {shape:?}, or a method reshape"
            )));
        }
        let prefix = PySlice::new(py, 0, shape.iter().product::<usize>() as isize, 1);
        let elements = object.call_method1("reshape", (-1,))?.get_item(prefix)?;
        Ok(elements.call_method1("reshape", (PyTuple::new(py, shape)?,))?)
    }

    fn execution(&self) -> Execution<'_> {
        self.stream.iter().fold(Execution::default(), Execution::stream)
    }
}
