//! The description of a tensor without its values.

use super::DType;
use crate::error::{Error, Result};
use crate::limits::Limits;

/// The name, shape and element type of a tensor that a plan produces.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorSpec {
    /// The key of the tensor in a [`TensorMap`](crate::TensorMap).
    pub name: &'static str,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The type of the elements.
    pub dtype: DType,
}

impl TensorSpec {
    /// The size of all elements in bytes. It saturates, so that a limit can reject it.
    pub fn byte_len(&self) -> usize {
        self.dtype.compute_byte_len(&self.shape)
    }

    /// Returns an error if the tensor exceeds `limits` or the address space.
    pub(crate) fn check_size(&self, limits: &Limits) -> Result<()> {
        let bytes = self.byte_len();
        limits.check_output_bytes(bytes)?;
        isize::try_from(bytes).map(drop).map_err(|_| Error::OutOfMemory { kind: "host", bytes })
    }
}
