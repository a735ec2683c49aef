//! Normalisation and the cast to the output's type, folded into a table of 3 by 256 values.

use std::sync::{Arc, LazyLock};

use super::{Normalization, Normalizer, Reference};
use crate::types::DType;

/// The bits of the output element for each channel and byte.
#[derive(Clone, Debug)]
pub(crate) struct LookupTable {
    pub dtype: DType,
    pub values: [[u32; 256]; 3],
    /// The same entries as contiguous little-endian elements.
    pub bytes: Arc<[u8]>,
    /// Byte `b` of each entry of the channel `c`, at `[c][b]`.
    pub planes: [[[u8; 256]; 4]; 3],
    /// For each channel of bfloat16, an affine map that gives all its entries, if there is one.
    pub affine_maps: [Option<AffineMap>; 3],
}

/// Computes entries, which is faster than a lookup where vectors are too short to hold a table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AffineMap {
    zero: f32,
    gain: f32,
}

impl AffineMap {
    fn from_endpoints(first: f32, last: f32) -> Self {
        let gain = (f64::from(last) - f64::from(first)) / 255.0;
        Self { zero: (-f64::from(first) / gain) as f32, gain: gain as f32 }
    }

    #[inline(always)]
    pub fn encode(self, byte: u8) -> u16 {
        (((f32::from(byte) - self.zero) * self.gain).to_bits().wrapping_add(0x8000) >> 16) as u16
    }
}

impl LookupTable {
    /// The table that leaves bytes unchanged.
    pub fn identity() -> Arc<Self> {
        static IDENTITY: LazyLock<Arc<LookupTable>> = LazyLock::new(|| {
            LookupTable::new(Normalization::HALF.to_normalizer(Reference::default()), DType::Uint8)
        });
        IDENTITY.clone()
    }

    /// A table of `uint8` ignores `normalizer`.
    pub fn new(normalizer: Normalizer, dtype: DType) -> Arc<Self> {
        let value = |channel: usize, byte: u8| normalizer.normalize(channel, byte.into());
        let entry = |channel: usize, byte: u8| match dtype {
            DType::Uint8 => byte.into(),
            _ => dtype.encode(value(channel, byte)),
        };
        let values: [[u32; 256]; 3] =
            [0, 1, 2].map(|channel| std::array::from_fn(|byte| entry(channel, byte as u8)));
        let elements = values.as_flattened().iter().map(|value| value.to_le_bytes());
        let bytes = elements.flat_map(|bytes| bytes.into_iter().take(dtype.size())).collect();
        let affine_maps = [0, 1, 2].map(|channel| {
            let map = AffineMap::from_endpoints(value(channel, 0), value(channel, 255));
            let is_exact =
                |byte: u8| u32::from(map.encode(byte)) == values[channel][usize::from(byte)];
            (dtype == DType::BFloat16 && (0..=255).all(is_exact)).then_some(map)
        });
        let planes = values.map(|row| [0, 8, 16, 24].map(|shift| row.map(|v| (v >> shift) as u8)));
        Arc::new(Self { dtype, values, planes, bytes, affine_maps })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preset_tables_have_exact_affine_maps() {
        for (normalization, &reference) in
            [Normalization::HALF, Normalization::CLIP].into_iter().zip(Reference::ALL)
        {
            let table = LookupTable::new(normalization.to_normalizer(reference), DType::BFloat16);
            assert!(table.affine_maps.iter().all(Option::is_some), "{normalization:?}");
        }
    }
}
