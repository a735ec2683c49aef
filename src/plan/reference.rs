//! The named Python references, and the choices in which they differ.

use strum::{Display, VariantArray, VariantNames};

use super::Precision;
use crate::types::{MediaKind, Size};

/// The Python code whose output is reproduced to the bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Display, VariantNames, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Reference {
    /// The default backend of transformers on the CPU, fed by torchcodec.
    #[default]
    Transformers,
    /// The Pillow backend of transformers. It takes images only; video is as in
    /// [`Self::Transformers`].
    TransformersPil,
    /// The NumPy and Pillow port in mlx-vlm.
    MlxVlm,
}

impl_parse_name!(Reference, "reference");

/// The major version of Pillow under a reference that uses it. They order the passes differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Display, VariantNames, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum PillowVersion {
    /// Pillow 12.2 and 12.3.
    #[strum(serialize = "12")]
    V12,
    /// Pillow 13.
    #[default]
    #[strum(serialize = "13")]
    V13,
}

impl_parse_name!(PillowVersion, "Pillow version");

impl Reference {
    /// Returns the reference that applies to `kind`.
    pub(crate) fn for_kind(self, kind: MediaKind) -> Self {
        if (self, kind) == (Self::TransformersPil, MediaKind::Video) {
            Self::Transformers
        } else {
            self
        }
    }

    pub(crate) fn get_arithmetic(self, pillow: PillowVersion) -> ResizeArithmetic {
        match self {
            Self::Transformers => {
                ResizeArithmetic { precision: Precision::Bits16, order: PassOrder::WidthFirst }
            }
            _ => {
                ResizeArithmetic { precision: Precision::Bits22, order: PassOrder::Pillow(pillow) }
            }
        }
    }
}

/// The properties in which the bicubic resizes of libraries differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ResizeArithmetic {
    pub precision: Precision,
    pub order: PassOrder,
}

/// Which pass runs first. The image is rounded to bytes between the two, so it affects the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PassOrder {
    WidthFirst,
    Pillow(PillowVersion),
}

impl PassOrder {
    pub fn is_height_first(self, from: Size, to: Size) -> bool {
        let reduction = |from: usize, to: usize| from as i64 - to as i64;
        let (height, width) = (reduction(from.height, to.height), reduction(from.width, to.width));
        match self {
            Self::WidthFirst => false,
            Self::Pillow(PillowVersion::V12) => height > 0 && from.height > 100 * from.width,
            Self::Pillow(PillowVersion::V13) => height > 0 && height > 2 * width,
        }
    }
}
