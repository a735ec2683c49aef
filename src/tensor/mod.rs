//! Results on the host or on a device, and the caller's memory as their destination.

mod buffer;
mod device_pool;
mod dlpack;
mod foreign_array;
mod map;
mod owned;

pub use buffer::Buffer;
pub(crate) use device_pool::OutputPool;
pub use dlpack::SharedTensor;
pub use foreign_array::ForeignArray;
pub use map::{TensorMap, TensorValue};
pub use owned::{Element, Tensor};
