//! The entry points that skip the failing sources of a batch.

use super::{ClipPlan, Clipper, OutputOptions, Plan, Processor};
use crate::error::Result;
use crate::model::Options;
use crate::pipeline::{Execution, Outputs, SalvageBatch, Salvaged, Source};
use crate::tensor::TensorMap;
use crate::types::MediaKind;

impl Processor {
    /// Plans and executes a batch, and skips each source that fails by itself. The result is
    /// what a call with only the others gives.
    ///
    /// That includes a source for which memory or a budget does not suffice even when it is alone.
    /// An error of the whole call, such as a wrong option, a deadline or a failing device, is still
    /// returned. If a source fails while it is decoded, the others are decoded up to three times.
    ///
    /// ```
    /// use framefeed::{Execution, MediaKind, Options, Processor};
    ///
    /// let (photos, processor) = (["absent.jpg", "tests/images/rgb.jpg"], Processor::new("qwen3-vl")?);
    /// let batch = processor.salvage(MediaKind::Image, photos, &Options::default(), Execution::default())?;
    /// let (plan, _patches, _) = batch.rest.expect("one image is valid");
    /// assert_eq!((plan.items().len(), batch.skipped[0].0), (1, 0));
    /// # Ok::<(), framefeed::Error>(())
    /// ```
    pub fn salvage<'a, S: Into<Source<'a>>>(
        &self,
        kind: MediaKind,
        sources: impl IntoIterator<Item = S>,
        options: &Options,
        execution: Execution<'_>,
    ) -> Result<Salvaged<Plan<'a>>> {
        options.validate()?;
        let batch = SalvageBatch::new(self.engine(), self.limits(), kind, sources)?;
        batch.execute(|sources| self.plan(kind, sources, options), Plan::execute, execution)
    }

    /// Like [`Self::salvage`], with the tensors of [`Plan::execute_named`].
    pub fn salvage_named<'a, S: Into<Source<'a>>>(
        &self,
        kind: MediaKind,
        sources: impl IntoIterator<Item = S>,
        options: &Options,
        execution: Execution<'_>,
    ) -> Result<Salvaged<Plan<'a>, TensorMap>> {
        options.validate()?;
        let execute = |plan: &Plan<'_>, execution: Execution<'_>| {
            let Outputs { tensors, decoding } =
                plan.execute_named(OutputOptions::default(), execution)?;
            Ok((tensors, decoding))
        };
        let batch = SalvageBatch::new(self.engine(), self.limits(), kind, sources)?;
        batch.execute(|sources| self.plan(kind, sources, options), execute, execution)
    }
}

impl Clipper {
    /// Like [`Processor::salvage`]. Clips that differ in length or size fail the whole call.
    pub fn salvage<'a, S: Into<Source<'a>>>(
        &self,
        sources: impl IntoIterator<Item = S>,
        options: &Options,
        execution: Execution<'_>,
    ) -> Result<Salvaged<ClipPlan<'a>>> {
        options.validate().and(self.check())?;
        let batch =
            SalvageBatch::new(&self.loader.engine, &self.loader.limits, MediaKind::Video, sources)?;
        batch.execute(|sources| self.plan(sources, options), ClipPlan::execute, execution)
    }
}
