//! Executes a plan's fills, whose values are computed on the host for any device.

use std::sync::Mutex;

use super::{Buffers, Engine};
use crate::backend::Sink;
use crate::cuda::Stream;
use crate::error::Result;
use crate::plan::OutputPlan;
use crate::runtime::{OutputMemory, lock};
use crate::tensor::{Buffer, Tensor, TensorMap};

/// Writes the bytes of the fill with the given index, one slice for each of its runs.
pub(crate) type ComputeFill<'a> = dyn Fn(usize, &mut [&mut [u8]]) -> Result<()> + Sync + 'a;

impl Engine {
    /// Executes a plan of one tensor that has only fills, into a new tensor.
    pub(crate) fn fill_new_tensor(
        &self,
        plan: &OutputPlan,
        stream: Option<&Stream>,
        compute: &ComputeFill<'_>,
    ) -> Result<Tensor> {
        Ok(execute_fills(self, plan, vec![], stream, compute)?.take_tensor(plan.tensors()[0].name))
    }

    /// Like [`Self::fill_new_tensor`], into `buffer`.
    pub(crate) fn fill_buffer(
        &self,
        plan: &OutputPlan,
        buffer: Buffer<'_>,
        stream: Option<&Stream>,
        compute: &ComputeFill<'_>,
    ) -> Result<()> {
        execute_fills(self, plan, vec![(plan.tensors()[0].name, buffer)], stream, compute).map(drop)
    }
}

fn execute_fills(
    engine: &Engine,
    plan: &OutputPlan,
    buffers: Buffers<'_>,
    stream: Option<&Stream>,
    compute: &ComputeFill<'_>,
) -> Result<TensorMap> {
    assert!(plan.views().is_empty());
    let result =
        engine.write_tensors(plan.tensors(), buffers, stream, |sink, memories| {
            match engine.cuda() {
                None => compute_in_place(engine, plan, memories, compute),
                Some(_) => compute_and_upload(engine, plan, sink, memories, compute),
            }
        });
    result.map(|(tensors, ())| tensors)
}

fn compute_in_place(
    engine: &Engine,
    plan: &OutputPlan,
    memories: &mut [OutputMemory<'_>],
    compute: &ComputeFill<'_>,
) -> Result<()> {
    let fill_runs: Vec<Mutex<Vec<&mut [u8]>>> =
        plan.fills().iter().map(|_| Mutex::default()).collect();
    for (tensor_index, (memory, spec)) in memories.iter_mut().zip(plan.tensors()).enumerate() {
        let fills = plan
            .fills()
            .iter()
            .zip(&fill_runs)
            .filter(|(fill, _)| fill.tensor_index == tensor_index);
        let mut ranges: Vec<_> = fills
            .flat_map(|(fill, runs)| fill.runs(spec.dtype.size()).map(move |range| (range, runs)))
            .collect();
        ranges.sort_unstable_by_key(|(range, _)| range.start);
        let (mut rest, mut position) =
            (memory.as_host_bytes().expect("the engine is on the CPU"), 0);
        for (range, runs) in ranges {
            let bytes = rest.split_off_mut(..range.end - position).expect("the plan is validated");
            lock(runs).push(&mut bytes[range.start - position..]);
            position = range.end;
        }
    }
    engine
        .thread_pool()
        .for_each(fill_runs.len(), |index| compute(index, &mut lock(&fill_runs[index])))
}

fn compute_and_upload(
    engine: &Engine,
    plan: &OutputPlan,
    sink: &dyn Sink,
    memories: &[OutputMemory<'_>],
    compute: &ComputeFill<'_>,
) -> Result<()> {
    engine.thread_pool().for_each(plan.fills().len(), |index| {
        let fill = plan.fills()[index];
        let element_size = plan.tensors()[fill.tensor_index].dtype.size();
        let run_bytes = fill.run_len * element_size;
        let mut block = engine.host_pool().acquire(fill.run_count * run_bytes)?;
        let mut runs: Vec<_> = block.chunks_mut(run_bytes).take(fill.run_count).collect();
        compute(index, &mut runs)?;
        let memory = &memories[fill.tensor_index];
        fill.runs(element_size)
            .zip(runs)
            .try_for_each(|(range, run)| sink.copy_from_host(memory, range.start, run))
    })
}
