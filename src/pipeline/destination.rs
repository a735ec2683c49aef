//! The memory that a plan's tensors are written to: new tensors, or the caller's buffers.

use super::Engine;
use crate::backend::Sink;
use crate::backend::cuda::Queue;
use crate::cuda::Stream;
use crate::error::{Error, Result};
use crate::runtime::OutputMemory;
use crate::tensor::{Buffer, Tensor, TensorMap, TensorValue};
use crate::types::TensorSpec;

/// The caller's buffers, each under the name of the tensor that it receives.
pub(crate) type Buffers<'a> = Vec<(&'a str, Buffer<'a>)>;

enum Destination<'a> {
    Tensor(Tensor),
    Buffer(Buffer<'a>),
}

impl Engine {
    /// Calls `write` with the backend and the memory for each of `specs`, which it must cover.
    ///
    /// On CUDA the work goes to `stream`, or else to that of the first buffer or the engine's own.
    pub(super) fn write_tensors<T>(
        &self,
        specs: &[TensorSpec],
        mut buffers: Buffers<'_>,
        stream: Option<&Stream>,
        write: impl FnOnce(&dyn Sink, &mut [OutputMemory<'_>]) -> Result<T>,
    ) -> Result<(TensorMap, T)> {
        let device = self.device();
        stream.map_or(Ok(()), |stream| device.check_matches("the stream", stream.device()))?;
        let mut owner_streams = Vec::new();
        for (name, buffer) in &mut buffers {
            buffer.borrow_for(&specs[find_tensor(specs, name)?], device)?;
            owner_streams.extend(buffer.stream().cloned());
        }
        let queue = self.create_queue(stream.or(owner_streams.first()))?;
        let mut destinations = Vec::with_capacity(specs.len());
        for spec in specs {
            destinations.push(
                match buffers.extract_if(.., |(name, _)| *name == spec.name).next() {
                    Some((_, buffer)) => Destination::Buffer(buffer),
                    None => Destination::Tensor(self.allocate_tensor(spec, queue.as_ref())?),
                },
            );
        }
        if let Some((name, _)) = buffers.first() {
            return Err(Error::argument(format!("there are two buffers for {name}")));
        }
        let memories =
            destinations.iter_mut().zip(specs).map(|(destination, spec)| match destination {
                Destination::Tensor(tensor) => Ok(tensor.as_output_memory()),
                Destination::Buffer(buffer) => buffer.borrow_for(spec, device),
            });
        let mut memories = memories.collect::<Result<Vec<_>>>()?;
        let write = || write(self.get_sink(&queue), &mut memories);
        let value = match &queue {
            Some(queue) => queue.with_borrowed_memory(&Vec::from_iter(&owner_streams), write),
            None => write(),
        }?;
        let mut tensors = TensorMap::default();
        for (destination, spec) in destinations.into_iter().zip(specs) {
            tensors.push(
                spec.name,
                match destination {
                    Destination::Tensor(tensor) => {
                        tensor.finish_writing().map(|()| TensorValue::Tensor(tensor))?
                    }
                    Destination::Buffer(_) => TensorValue::Buffer,
                },
            );
        }
        Ok((tensors, value))
    }

    fn allocate_tensor(&self, spec: &TensorSpec, queue: Option<&Queue<'_>>) -> Result<Tensor> {
        let Some((gpu, &Queue { stream, .. })) = self.get_gpu().zip(queue) else {
            return Tensor::allocate_on_host(spec, self.host_pool());
        };
        let allocate =
            || Tensor::allocate_on_device(spec, &gpu.output_pool, stream, self.host_pool());
        allocate().or_else(|_| {
            gpu.backend.trim();
            allocate()
        })
    }
}

fn find_tensor(specs: &[TensorSpec], name: &str) -> Result<usize> {
    specs.iter().position(|spec| spec.name == name).ok_or_else(|| {
        Error::unknown_name("output", name, &Vec::from_iter(specs.iter().map(|spec| spec.name)))
    })
}
