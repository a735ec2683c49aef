//! The public API on the CPU: results, batches, buffers and equality with the references.

mod cameras;
mod cpu;
mod outputs;
mod processor;
mod references;
mod sampler;
