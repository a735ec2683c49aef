//! The result of a plan: named tensors in order.

use ndarray::ArrayD;

use super::Tensor;

/// A value of a [`TensorMap`].
#[derive(Debug)]
pub enum TensorValue {
    /// Pixel values or features, on the engine's device.
    Tensor(Tensor),
    /// The values were written to the caller's [`Buffer`](crate::Buffer) of the same name.
    Buffer,
    /// Token ids, masks or grids, on the host.
    Int64(ArrayD<i64>),
    /// Times, on the host.
    Float32(ArrayD<f32>),
}

/// Tensors under the names that the reference gives them, in its order.
#[derive(Debug, Default)]
pub struct TensorMap(Vec<(&'static str, TensorValue)>);

impl TensorMap {
    /// Returns the value under `name`.
    pub fn get(&self, name: &str) -> Option<&TensorValue> {
        self.iter().find_map(|(key, value)| (key == name).then_some(value))
    }

    /// Iterates over the names and values in order.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &TensorValue)> {
        self.0.iter().map(|(name, value)| (*name, value))
    }

    pub(crate) fn push(&mut self, name: &'static str, value: TensorValue) {
        self.0.push((name, value));
    }

    pub(crate) fn insert(&mut self, index: usize, name: &'static str, value: TensorValue) {
        self.0.insert(index, (name, value));
    }

    /// Removes the tensor `name`. Panics unless the executor allocated it.
    pub(crate) fn take_tensor(&mut self, name: &str) -> Tensor {
        match self.0.extract_if(.., |(key, _)| *key == name).next() {
            Some((_, TensorValue::Tensor(tensor))) => tensor,
            _ => unreachable!("{name} was not allocated"),
        }
    }
}

impl IntoIterator for TensorMap {
    type Item = (&'static str, TensorValue);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Extend<(&'static str, TensorValue)> for TensorMap {
    fn extend<I: IntoIterator<Item = (&'static str, TensorValue)>>(&mut self, entries: I) {
        self.0.extend(entries);
    }
}
