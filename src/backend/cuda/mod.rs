//! The CUDA backend. Frames are uploaded as decoded, a batch at a time, while the kernel works on
//! the previous batch. The host waits only when every staging buffer is in flight.

mod abi;
mod batch;
mod copy;
mod queue;
mod replay;
mod ring;
mod shared;
mod source;
mod staging;
mod state;
mod taps;
mod tiles;
mod upload;
mod upload_batch;

pub(crate) use copy::DeviceCopy;
pub(crate) use queue::Queue;
pub(crate) use state::Cuda;
