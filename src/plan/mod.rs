//! What a request will compute, as plain data. Nothing here reads a file or touches a pixel, and
//! the backends decide nothing that changes a bit of the output.

mod layout;
mod normalization;
mod output;
mod reference;
mod resize;
mod table;
mod weights;

pub use layout::Patching;
pub(crate) use layout::{AxisStrides, Layout};
pub use normalization::Normalization;
pub(crate) use normalization::{Normalizer, Rescale};
pub(crate) use output::{Fill, OutputPlan, View};
pub(crate) use reference::ResizeArithmetic;
pub use reference::{PillowVersion, Reference};
pub(crate) use resize::{Resize, ResizeMode, ResizeSpec, compute_cover_size};
pub(crate) use table::{AffineMap, LookupTable};
pub(crate) use weights::{AxisResize, Precision, Weights};
