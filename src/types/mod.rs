//! Plain value types that every layer may use.

#[macro_use]
mod names;

mod device;
mod dtype;
mod geometry;
mod media;
mod strides;
mod tensor_spec;

pub use device::Device;
pub use dtype::DType;
pub use geometry::{Orientation, Size};
pub(crate) use media::TimeRange;
pub use media::{MediaKind, OnDamage};
pub(crate) use strides::StridedLayout;
pub use tensor_spec::TensorSpec;
