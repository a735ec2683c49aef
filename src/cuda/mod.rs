//! Owning types over the CUDA driver API.
//!
//! `cudarc`'s safe layer changes the thread's current context, synchronises the whole context when
//! a stream is created, and does not order every use of a buffer. All three interfere with a model
//! in the same process, so only `cudarc`'s checked calls are used here.

#![allow(unsafe_code)]

mod borrowed;
mod context;
mod error;
mod event;
mod memory;
mod module;
mod stream;

pub use borrowed::{DeviceMemory, Stream};
pub use context::GpuInfo;
pub(crate) use context::{Context, MemoryLimits};
pub(crate) use event::Event;
pub(crate) use memory::{DeviceAllocator, DeviceBuffer, PinnedBuffer};
pub(crate) use module::{Function, KernelLaunch};
