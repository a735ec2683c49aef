//! The plan of a processor's call on images or on videos.

use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::Array2;
use tracing::debug_span;

use super::Processor;
use super::builder::Settings;
use crate::api::clip::{CLIP_NAME, Clipper};
use crate::decode::image::ImageInfo;
use crate::decode::video::{Decoding, VideoInfo};
use crate::error::{Error, Result};
use crate::model::{ItemPlan, ItemPlanner, Options};
use crate::pipeline::{Content, Execution, Executor, Input, Media, Outputs, Source};
use crate::plan::{Layout, OutputPlan, ResizeMode, ResizeSpec, View};
use crate::runtime::deadline::run_stage;
use crate::runtime::lock;
use crate::tensor::{Buffer, Tensor, TensorValue};
use crate::types::{MediaKind, OnDamage, TensorSpec};

/// transformers' names for the patches and their grids, indexed by [`MediaKind`].
const PATCH_NAMES: [&str; 2] = ["pixel_values", "pixel_values_videos"];
const GRID_NAMES: [&str; 2] = ["image_grid_thw", "video_grid_thw"];

/// The destinations and the optional outputs of [`Plan::execute_named`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct OutputOptions<'a> {
    /// The caller's memory for tensors, by name. The other tensors are allocated.
    pub buffers: Vec<(&'a str, Buffer<'a>)>,
    /// Adds the tensor `clip` of the images, as [`Plan::execute_with_clip`] does.
    pub clip: Option<&'a Clipper>,
}

/// The cost and the result of a call, known from headers alone. It can be executed repeatedly.
pub struct Plan<'a> {
    processor: Processor,
    kind: MediaKind,
    on_damage: OnDamage,
    inputs: Vec<Input<'a>>,
    items: Vec<ItemPlan>,
    /// One tensor, with one view for each input.
    output: OutputPlan,
}

impl Processor {
    /// Reads the headers of `sources` and computes the frames, sizes and tokens, without decoding.
    /// The plan can then be executed, also on the caller's stream or into the caller's memory.
    pub fn plan<'a, S: Into<Source<'a>>>(
        &self,
        kind: MediaKind,
        sources: impl IntoIterator<Item = S>,
        options: &Options,
    ) -> Result<Plan<'a>> {
        Plan::new(self, kind, sources.into_iter().map(Into::into).collect(), options)
    }
}

impl<'a> Plan<'a> {
    fn new(
        processor: &Processor,
        kind: MediaKind,
        sources: Vec<Source<'a>>,
        call_options: &Options,
    ) -> Result<Self> {
        call_options.validate()?;
        let Settings {
            ref model, ref limits, dtype, reference, pillow_version, corrections, ..
        } = *processor.settings;
        let (engine, patching) = (processor.engine(), model.patching);
        let planner =
            ItemPlanner { model, reference, dtype, corrections, limits, kind, call_options };
        let has_headers = sources
            .iter()
            .any(|source| !matches!(source.content, Content::Frames { .. } | Content::Opened(_)));
        let sources: Vec<_> = sources.into_iter().map(|source| Mutex::new(Some(source))).collect();
        let (total_rows, row_bytes) = (AtomicUsize::new(0), patching.columns() * dtype.size());
        let plan_source = |index: usize| {
            let source = lock(&sources[index]).take().expect("each source is opened once");
            let name = source.resolve_name(kind.noun(), Some(index));
            source
                .options
                .validate_with_call(call_options, kind)
                .map_err(|error| error.about(&name))?;
            let input = Input::open(name, source.content, kind, limits, engine.device())?;
            let (item, frames) = planner
                .plan_item(&input.name, input.media.describe(), &source.selector, &source.options)
                .map_err(|error| error.about(&input.name))?;
            // Frame indices take memory too, so the limit is checked as the sum grows.
            let row_count = item.grid_thw.iter().product();
            let sum = total_rows.fetch_add(row_count, Ordering::Relaxed).saturating_add(row_count);
            limits.check_output_bytes(sum.saturating_mul(row_bytes))?;
            Ok((input, item, frames))
        };
        let planned =
            run_stage(debug_span!("plan", inputs = sources.len()), || match has_headers {
                true => engine.thread_pool().map(sources.len(), plan_source),
                false => (0..sources.len()).map(plan_source).collect(),
            })?;

        let (layout, mut offset) = (Layout::Patches(patching), 0);
        let arithmetic = reference.for_kind(kind).get_arithmetic(pillow_version);
        let add_view = |(input_index, (input, item, frames)): (_, (_, ItemPlan, Vec<_>))| {
            let resize = ResizeSpec { size: item.size, mode: ResizeMode::Stretch, arithmetic };
            let table = processor.tables[kind as usize].clone();
            let view = View { input_index, frames, resize, table, tensor_index: 0, offset, layout };
            offset += layout.count_elements(item.size, view.frames.len());
            (input, item, view)
        };
        let (inputs, items, views): (_, _, Vec<_>) =
            planned.into_iter().enumerate().map(add_view).collect();
        let shape = vec![total_rows.into_inner(), patching.columns()];
        let spec = TensorSpec { name: PATCH_NAMES[kind as usize], shape, dtype };
        let (output, on_damage) =
            (OutputPlan::new(vec![spec], views, [], limits)?, call_options.on_damage);
        let plan = Self { processor: processor.clone(), kind, on_damage, inputs, items, output };
        plan.executor().check_working_bytes(&plan.output, &plan.inputs).map(|()| plan)
    }

    /// The plan of each source, in the order of the call.
    pub fn items(&self) -> &[ItemPlan] {
        &self.items
    }

    /// The header of source `index`, if it is an encoded image.
    pub fn image_info(&self, index: usize) -> Option<&ImageInfo> {
        let Media::Image(image) = &self.inputs.get(index)?.media else { return None };
        Some(image.info())
    }

    /// The headers of source `index`, if it is an encoded video.
    pub fn video_info(&self, index: usize) -> Option<&VideoInfo> {
        let Media::Video(video) = &self.inputs.get(index)?.media else { return None };
        Some(video.info())
    }

    /// The number of vision tokens of all sources.
    pub fn tokens(&self) -> usize {
        self.items.iter().map(|item| item.tokens).sum()
    }

    /// The number of patches of each source along time, height and width.
    pub fn grid_thw(&self) -> Vec<[usize; 3]> {
        self.items.iter().map(|item| item.grid_thw).collect()
    }

    /// The name, shape and type of the patches.
    pub fn tensor_spec(&self) -> &TensorSpec {
        &self.output.tensors()[0]
    }

    /// The shape of the output: patches, and values in a patch.
    pub fn shape(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.tensor_spec().shape[axis])
    }

    /// The size of the output in bytes.
    pub fn output_bytes(&self) -> usize {
        self.tensor_spec().byte_len()
    }

    /// The estimated peak of host memory that executing it takes beyond the output: decoders,
    /// decoded rows and resize buffers, for as many sources as can run at once.
    pub fn working_bytes(&self) -> usize {
        self.executor().estimate_working_bytes(&self.output, &self.inputs)
    }

    /// Decodes the sources, and returns their patches and how each was decoded.
    pub fn execute(&self, execution: Execution<'_>) -> Result<(Tensor, Vec<Decoding>)> {
        self.executor().execute_to_tensor(&self.output, &self.inputs, execution)
    }

    /// Like [`Self::execute`], into the first [`Self::output_bytes`] bytes of the caller's memory.
    /// After an error, any part of those may have been written.
    pub fn execute_into(
        &self,
        buffer: Buffer<'_>,
        execution: Execution<'_>,
    ) -> Result<Vec<Decoding>> {
        self.executor().execute_into_buffer(&self.output, &self.inputs, buffer, execution)
    }

    /// Like [`Self::execute`] for images, which also become the frames of one clip of the shape
    /// (1, 3, images, height, width). Each is decoded once for both. The clip has the size and the
    /// values of `clipper`, and all other settings of the processor.
    pub fn execute_with_clip(
        &self,
        clipper: &Clipper,
        execution: Execution<'_>,
    ) -> Result<([Tensor; 2], Vec<Decoding>)> {
        let options = OutputOptions { clip: Some(clipper), ..OutputOptions::default() };
        let Outputs { mut tensors, decoding } = self.execute_named(options, execution)?;
        Ok(([self.tensor_spec().name, CLIP_NAME].map(|name| tensors.take_tensor(name)), decoding))
    }

    /// Returns the patches and their grids under transformers' names, and any clip.
    pub fn execute_named(
        &self,
        options: OutputOptions<'_>,
        execution: Execution<'_>,
    ) -> Result<Outputs> {
        let with_clip = options.clip.map(|clipper| self.plan_with_clip(clipper)).transpose()?;
        let output = with_clip.as_ref().unwrap_or(&self.output);
        let mut outputs =
            self.executor().execute(output, &self.inputs, options.buffers, execution)?;
        let grids = Array2::from_shape_fn((self.items.len(), 3), |(index, axis)| {
            self.items[index].grid_thw[axis] as i64
        });
        outputs.tensors.insert(
            1,
            GRID_NAMES[self.kind as usize],
            TensorValue::Int64(grids.into_dyn()),
        );
        Ok(outputs)
    }

    /// A BLAKE3 hash, for a cache, of the content of source `index` and of every setting that affects
    /// its patches and their times. It reads the entire source, which must be on the host.
    pub fn cache_key(&self, index: usize) -> Result<[u8; 32]> {
        let (item, View { frames, resize, table, layout, .. }) =
            (&self.items[index], &self.output.views()[index]);
        // Another version may decode a file differently, so the version is part of the key.
        let settings =
            (env!("CARGO_PKG_VERSION"), self.processor.settings.corrections, self.on_damage);
        let view = (frames, resize, layout, table.dtype, &item.timestamps, item.sampled_fps);
        let mut hasher = blake3::Hasher::new();
        hasher.update(format!("{settings:?} {view:?}").as_bytes()).update(&table.bytes);
        run_stage(debug_span!("hash", input = item.name), || {
            self.inputs[index].media.write_content(&mut hasher)
        })
        .map_err(|error| error.about(&item.name))?;
        Ok(hasher.finalize().into())
    }

    fn plan_with_clip(&self, clipper: &Clipper) -> Result<OutputPlan> {
        if self.kind == MediaKind::Video {
            return Err(Error::argument("a clip is made of images, and this plan has videos"));
        }
        let Executor { limits, corrections, .. } = self.executor();
        let frames = self.output.views().iter().map(|view| view.frames.clone());
        let (spec, clip_views) = clipper.plan_views(
            &self.inputs,
            frames,
            [1, self.inputs.len()],
            corrections,
            limits,
        )?;
        let views = self.output.views().iter().zip(clip_views);
        let views =
            views.flat_map(|(patches, clip)| [patches.clone(), View { tensor_index: 1, ..clip }]);
        OutputPlan::new(vec![self.tensor_spec().clone(), spec], views, [], limits)
    }

    fn executor(&self) -> Executor<'_> {
        let Settings { ref limits, corrections, .. } = *self.processor.settings;
        Executor { engine: self.processor.engine(), limits, corrections, on_damage: self.on_damage }
    }
}

impl fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("kind", &self.kind)
            .field("items", &self.items)
            .finish_non_exhaustive()
    }
}
