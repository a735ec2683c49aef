//! The state of one call: its borrowed arrays, and `out=`, `stream=` and `return_tensors=`.

use framefeed::{DType, Device, Engine, Limits};
use pyo3::intern;
use pyo3::prelude::*;

use crate::context::detach;
use crate::error::{Result, argument_error};
use crate::ffi::{OutputResult, OutputTarget, convert_stream};
use crate::keywords::Keywords;
use crate::tensor::{Tensor, check_numpy_dtype};

#[derive(Clone, Copy, PartialEq)]
enum Framework {
    Torch,
    Numpy,
}

pub struct Call<'py> {
    pub py: Python<'py>,
    pub limits: Limits,
    pub channels_first: Option<bool>,
    pub target: OutputTarget,
    framework: Option<Framework>,
}

impl<'py> Call<'py> {
    /// A call that returns no tensor.
    pub fn new(py: Python<'py>, engine: &Engine, limits: &Limits) -> Self {
        let target = OutputTarget::new(engine);
        Self { py, limits: *limits, channels_first: None, target, framework: None }
    }

    /// Takes the keywords of a call that returns a tensor of `dtype`.
    pub fn with_output(mut self, dtype: DType, kwargs: &mut Keywords<'py>) -> Result<Self> {
        let frameworks = [("pt", Framework::Torch), ("np", Framework::Numpy)];
        self.framework = kwargs.take_choice("return_tensors", &frameworks)?;
        if self.framework == Some(Framework::Numpy) {
            check_numpy_dtype(dtype)?;
        }
        self.target.dtype = dtype;
        if let Some(stream) = kwargs.take_object("stream") {
            self.target.stream =
                Some(convert_stream(&stream, self.target.scope.engine().device())?);
        }
        if let Some(out) = kwargs.take_object("out") {
            self.target.borrow_output("out", out)?;
        }
        Ok(self)
    }

    /// Runs `execute` without the GIL, and converts its tensor.
    pub fn run_detached<T: Send>(
        &self,
        execute: impl FnOnce(&OutputTarget) -> Result<(OutputResult, T)> + Send,
    ) -> Result<(Bound<'py, PyAny>, T)> {
        let target = &self.target;
        let (result, value) = detach(self.py, || execute(target))?;
        let tensor = match result {
            OutputResult::New(tensor) => self.convert_tensor(tensor),
            OutputResult::Out(shape) => self.convert_output("out", &shape),
        };
        Ok((tensor?, value))
    }

    /// Converts the tensor of `shape` that was written to the output `name`.
    pub fn convert_output(&self, name: &str, shape: &[usize]) -> Result<Bound<'py, PyAny>> {
        self.convert_array(self.target.view_output(self.py, name, shape)?)
    }

    /// Converts a new tensor as `return_tensors` requests.
    pub fn convert_tensor(&self, mut tensor: framefeed::Tensor) -> Result<Bound<'py, PyAny>> {
        if self.framework == Some(Framework::Numpy) {
            check_numpy_dtype(tensor.dtype())?;
            if tensor.device() != Device::Cpu {
                tensor = self.py.detach(|| tensor.into_host())?;
            }
        }
        self.convert_array(Bound::new(self.py, Tensor::new(tensor))?.into_any())
    }

    /// Converts a DLPack producer as `return_tensors` requests.
    pub fn convert_array(&self, array: Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let module = match self.framework {
            None => return Ok(array),
            Some(Framework::Numpy) => self.py.import(intern!(self.py, "numpy"))?,
            Some(Framework::Torch) => {
                self.py.import(intern!(self.py, "torch")).map_err(|error| {
                    argument_error(format!("return_tensors='pt' needs torch: {error}"))
                })?
            }
        };
        Ok(module.call_method1(intern!(self.py, "from_dlpack"), (array,))?)
    }
}
