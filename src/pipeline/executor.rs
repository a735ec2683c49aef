//! The executor of views: it validates, estimates and runs a plan over its inputs.

use super::frame_router::FrameRouter;
use super::scheduler::Scheduler;
use super::working_memory::MemoryEstimator;
use super::{Buffers, Engine, Execution, Input};
use crate::decode::video::Decoding;
use crate::error::Result;
use crate::limits::Limits;
use crate::plan::{OutputPlan, View};
use crate::tensor::{Buffer, Tensor, TensorMap};
use crate::types::OnDamage;

/// The result of executing a plan.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outputs {
    /// The tensors, under the reference's names.
    pub tensors: TensorMap,
    /// How each source was decoded, in the order of the plan.
    pub decoding: Vec<Decoding>,
}

/// The settings with which inputs are decoded.
#[derive(Clone, Copy)]
pub(crate) struct Executor<'a> {
    pub engine: &'a Engine,
    pub limits: &'a Limits,
    /// Whether HDR is tone-mapped.
    pub corrections: bool,
    pub on_damage: OnDamage,
}

impl<'a> Executor<'a> {
    /// Returns an error if a view of `plan` exceeds `limits.working_bytes`.
    pub fn check_working_bytes(self, plan: &OutputPlan, inputs: &[Input<'_>]) -> Result<()> {
        plan.views().iter().try_for_each(|view| {
            let Input { name, media } = &inputs[view.input_index];
            self.estimator().check_view(media, view).map_err(|error| error.about(name))
        })
    }

    /// Estimates the peak of host memory that executing `plan` takes beyond its tensors.
    pub fn estimate_working_bytes(self, plan: &OutputPlan, inputs: &[Input<'_>]) -> usize {
        self.estimator().estimate_call(plan.views(), inputs)
    }

    /// Decodes `inputs`, and writes the tensors of `plan` to `buffers` or to new memory.
    pub fn execute(
        self,
        plan: &OutputPlan,
        inputs: &[Input<'_>],
        buffers: Buffers<'_>,
        execution: Execution<'_>,
    ) -> Result<Outputs> {
        assert!(plan.fills().is_empty());
        let Self { engine, corrections, on_damage, .. } = self;
        // Adjacent views of one input, or of one open video, are decoded together.
        let share_media = |a: &View, b: &View| {
            a.input_index == b.input_index
                || inputs[a.input_index].media.is_same_video(&inputs[b.input_index].media)
        };
        let view_groups = || plan.views().chunk_by(share_media);
        let (tensors, group_decoding) =
            engine.write_tensors(plan.tensors(), buffers, execution.stream, |sink, memories| {
                let routers: Vec<_> = view_groups()
                    .map(|views| FrameRouter::new(&inputs[views[0].input_index], views, memories))
                    .collect();
                let estimator = self.estimator();
                Scheduler { estimator, sink, corrections, on_damage }
                    .process_all(&routers, execution)
            })?;
        let mut decoding = vec![Decoding::default(); inputs.len()];
        for (views, group_decoding) in view_groups().zip(group_decoding) {
            match views {
                [view] => decoding[view.input_index] = group_decoding,
                _ => views.iter().for_each(|view| {
                    decoding[view.input_index] = group_decoding.filter_frames(&view.frames)
                }),
            }
        }
        Ok(Outputs { tensors, decoding })
    }

    /// Executes a plan of one tensor, which is allocated.
    pub fn execute_to_tensor(
        self,
        plan: &OutputPlan,
        inputs: &[Input<'_>],
        execution: Execution<'_>,
    ) -> Result<(Tensor, Vec<Decoding>)> {
        let Outputs { mut tensors, decoding } = self.execute(plan, inputs, vec![], execution)?;
        Ok((tensors.take_tensor(plan.tensors()[0].name), decoding))
    }

    /// Executes a plan of one tensor, which is written to `buffer`.
    pub fn execute_into_buffer(
        self,
        plan: &OutputPlan,
        inputs: &[Input<'_>],
        buffer: Buffer<'_>,
        execution: Execution<'_>,
    ) -> Result<Vec<Decoding>> {
        Ok(self.execute(plan, inputs, vec![(plan.tensors()[0].name, buffer)], execution)?.decoding)
    }

    fn estimator(self) -> MemoryEstimator<'a> {
        MemoryEstimator { engine: self.engine, limits: self.limits }
    }
}
