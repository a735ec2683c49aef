//! The plan of a batch of clips.

use std::fmt;

use tracing::debug_span;

use super::Clipper;
use crate::api::Loader;
use crate::decode::video::Decoding;
use crate::error::{Error, Result};
use crate::model::{FrameSelector, Options};
use crate::pipeline::{Execution, Input, Source};
use crate::plan::OutputPlan;
use crate::runtime::deadline::run_stage;
use crate::tensor::{Buffer, Tensor};
use crate::types::{MediaKind, TensorSpec};

/// The plan of a batch of clips, known from headers alone. It can be executed repeatedly.
pub struct ClipPlan<'a> {
    loader: Loader,
    inputs: Vec<Input<'a>>,
    /// One tensor, with one view for each input.
    output: OutputPlan,
}

impl Clipper {
    /// One clip for each of `sources`, of all its frames or of those that `options` or its
    /// [indices](Source::select) choose. No model's rule applies, as in [`Video::sample`](crate::Video::sample).
    pub fn clips<'a, S: Into<Source<'a>>>(
        &self,
        sources: impl IntoIterator<Item = S>,
        options: &Options,
    ) -> Result<Tensor> {
        Ok(self.plan(sources, options)?.execute(Execution::default())?.0)
    }

    /// Reads the headers of `sources` and selects their frames, without decoding.
    pub fn plan<'a, S: Into<Source<'a>>>(
        &self,
        sources: impl IntoIterator<Item = S>,
        options: &Options,
    ) -> Result<ClipPlan<'a>> {
        self.plan_sources(&Vec::from_iter(sources.into_iter().map(Into::into)), options)
    }

    fn plan_sources<'a>(&self, sources: &[Source<'a>], options: &Options) -> Result<ClipPlan<'a>> {
        options.validate()?;
        let Loader { engine, limits, corrections, .. } = &self.loader;
        let open_source = |index: usize| {
            let source = &sources[index];
            let (name, content) =
                (source.resolve_name("video", Some(index)), source.content.clone());
            let input = Input::open(name, content, MediaKind::Video, limits, engine.device())?;
            let options = source.options.merge_with_call(options);
            // A clip has no timestamps, so the origin of presampled frames does not matter.
            let selector = match &source.selector {
                FrameSelector::Presampled { .. } => &FrameSelector::FromOptions,
                selector => selector,
            };
            let selected = match (Options { sampling: None, start: None, end: None, ..options })
                == Options::default()
            {
                true => selector.select_frames(&input.media.describe(), &options, None, limits),
                false => Err(Error::argument("the options of a clip can only choose its frames")),
            };
            Ok((selected.map_err(|error| error.about(&input.name))?.frames, input))
        };
        let span = debug_span!("plan", inputs = sources.len());
        let opened = run_stage(span, || engine.thread_pool().map(sources.len(), open_source))?;
        let frame_count = opened.first().map_or(0, |(frames, _)| frames.len());
        if let Some((frames, input)) = opened.iter().find(|(frames, _)| frames.len() != frame_count)
        {
            let reason =
                format!("it gives {} frames and the first clip {frame_count}", frames.len());
            return Err(Error::argument(reason).about(&input.name));
        }
        let (frames, inputs): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
        let (spec, views) =
            self.plan_views(&inputs, frames, [inputs.len(), frame_count], *corrections, limits)?;
        let output = OutputPlan::new(vec![spec], views, [], limits)?;
        self.loader.executor().check_working_bytes(&output, &inputs)?;
        Ok(ClipPlan { loader: self.loader.clone(), inputs, output })
    }
}

impl ClipPlan<'_> {
    /// The name, shape and type of the output.
    pub fn tensor_spec(&self) -> &TensorSpec {
        &self.output.tensors()[0]
    }

    /// The shape of the output: clips, channels, frames, height and width.
    pub fn shape(&self) -> Vec<usize> {
        self.tensor_spec().shape.clone()
    }

    /// The size of the output in bytes.
    pub fn output_bytes(&self) -> usize {
        self.tensor_spec().byte_len()
    }

    /// The estimated peak of host memory beyond the output. See [`Plan::working_bytes`](crate::Plan::working_bytes).
    pub fn working_bytes(&self) -> usize {
        self.loader.executor().estimate_working_bytes(&self.output, &self.inputs)
    }

    /// For each source, its name and the indices of its selected frames.
    pub fn items(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.inputs
            .iter()
            .zip(self.output.views())
            .map(|(input, view)| (&*input.name, &*view.frames))
    }

    /// Decodes the sources, and returns the clips and how each source was decoded.
    pub fn execute(&self, execution: Execution<'_>) -> Result<(Tensor, Vec<Decoding>)> {
        self.loader.executor().execute_to_tensor(&self.output, &self.inputs, execution)
    }

    /// Like [`Self::execute`], into the caller's memory.
    pub fn execute_into(
        &self,
        buffer: Buffer<'_>,
        execution: Execution<'_>,
    ) -> Result<Vec<Decoding>> {
        self.loader.executor().execute_into_buffer(&self.output, &self.inputs, buffer, execution)
    }
}

impl fmt::Debug for ClipPlan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ClipPlan({:?})", self.shape())
    }
}
