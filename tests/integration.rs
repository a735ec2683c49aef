//! The tests that can share a process. They are one executable, so that they are linked once.
//!
//! A test that changes process-wide state must run in a child process, as those of `safety::logs` do.

mod api;
mod audio;
mod images;
mod safety;
#[cfg(feature = "text")]
mod text;
mod video;

use framefeed::{Device, Model, Processor, ProcessorBuilder};

fn configure_cpu_processor() -> ProcessorBuilder {
    Processor::builder(Model::preset("qwen3-vl").unwrap()).device(Device::Cpu)
}
