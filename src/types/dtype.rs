//! The element types of tensors.

use half::{bf16, f16};
use strum::{Display, VariantArray, VariantNames};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Display, VariantNames, VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// Normalised, and rounded to the nearest even bfloat16.
    #[default]
    BFloat16,
    /// Normalised, and rounded to the nearest even IEEE half.
    Float16,
    /// Normalised.
    Float32,
    /// The resized pixels, not normalised.
    Uint8,
}

impl_parse_name!(DType, "dtype");

impl DType {
    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::Uint8 => 1,
            Self::BFloat16 | Self::Float16 => 2,
            Self::Float32 => 4,
        }
    }

    /// Returns the size in bytes of a tensor of `shape`. It saturates, so a limit can reject it.
    pub(crate) fn compute_byte_len(self, shape: &[usize]) -> usize {
        shape.iter().copied().fold(self.size(), usize::saturating_mul)
    }

    /// Returns the bits of the element that is nearest to `value`.
    pub(crate) fn encode(self, value: f32) -> u32 {
        match self {
            Self::BFloat16 => bf16::from_f32(value).to_bits().into(),
            Self::Float16 => f16::from_f32(value).to_bits().into(),
            Self::Float32 => value.to_bits(),
            Self::Uint8 => (value.round() as u8).into(),
        }
    }
}
