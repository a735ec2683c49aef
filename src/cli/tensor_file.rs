//! Writes tensors to a safetensors file.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use bytemuck::cast_slice;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::{DType, Decoding, Tensor, TensorValue};

/// A tensor of the file.
pub struct TensorEntry<'a> {
    pub name: &'static str,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> TensorEntry<'a> {
    pub fn from_tensor(name: &'static str, tensor: &'a Tensor) -> Result<Self> {
        let dtype = match tensor.dtype() {
            DType::BFloat16 => Dtype::BF16,
            DType::Float16 => Dtype::F16,
            DType::Float32 => Dtype::F32,
            DType::Uint8 => Dtype::U8,
        };
        Ok(Self { name, dtype, shape: tensor.shape().into(), bytes: tensor.as_bytes()?.into() })
    }

    pub fn from_value(name: &'static str, value: &'a TensorValue) -> Result<Self> {
        let (dtype, shape, bytes) = match value {
            TensorValue::Tensor(tensor) => return Self::from_tensor(name, tensor),
            TensorValue::Int64(array) => {
                (Dtype::I64, array.shape(), array.as_slice().map(cast_slice))
            }
            TensorValue::Float32(array) => {
                (Dtype::F32, array.shape(), array.as_slice().map(cast_slice))
            }
            TensorValue::Buffer => unreachable!("the command passes no buffer"),
        };
        let bytes: &[u8] = bytes.expect("a new array is contiguous");
        Ok(Self { name, dtype, shape: shape.into(), bytes: bytes.into() })
    }

    pub fn from_integers(name: &'static str, values: impl IntoIterator<Item = usize>) -> Self {
        let values: Vec<i64> = values.into_iter().map(|value| value as i64).collect();
        Self::from_slice(name, Dtype::I64, &values)
    }

    pub fn from_slice<T: bytemuck::Pod>(name: &'static str, dtype: Dtype, values: &[T]) -> Self {
        let bytes = cast_slice::<T, u8>(values).to_vec();
        Self { name, dtype, shape: vec![values.len()], bytes: bytes.into() }
    }
}

/// The `safetensors` crate's own writers take a path, or copy all tensors into one buffer.
pub fn write_safetensors(
    file: &mut dyn Write,
    mut entries: Vec<TensorEntry<'_>>,
    metadata: String,
) -> Result<()> {
    // The widest types go first, so that every tensor is aligned.
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.dtype.bitsize()));
    let mut end = 0;
    let index = entries.iter().map(|TensorEntry { name, dtype, shape, bytes }| {
        let data_offsets = (end, end + bytes.len());
        end += bytes.len();
        (name.to_string(), TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets })
    });
    // With a single key, the order of the `HashMap` cannot vary between runs.
    let metadata = HashMap::from([("framefeed".to_owned(), metadata)]);
    let mut header = serde_json::to_vec(&Metadata::new(Some(metadata), index.collect())?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;
    Ok(entries.iter().try_for_each(|entry| file.write_all(&entry.bytes))?)
}

/// Returns `[requested, used]` for each replaced frame of each video, as the metadata stores them.
pub fn list_replaced_frames(decoding: &[Decoding]) -> Vec<Vec<[usize; 2]>> {
    let videos = decoding.iter().map(|video| video.stand_ins.iter());
    videos.map(|frames| frames.map(|frame| [frame.wanted, frame.used]).collect()).collect()
}
