//! A processor's settings, and its construction.

use std::sync::Arc;

use crate::error::Result;
use crate::limits::Limits;
use crate::model::{Checkpoint, HubOptions, Model, Options};
use crate::pipeline::Engine;
use crate::plan::{LookupTable, PillowVersion, Reference};
#[cfg(feature = "text")]
use crate::text::Tokenizer;
use crate::types::{DType, Device, MediaKind};

/// Turns images and video into the patches that one model takes.
///
/// Clones share one engine, and any number of threads may call one processor at once.
///
/// ```
/// use framefeed::ndarray::Array3;
/// use framefeed::{Options, Processor};
///
/// let processor = Processor::new("qwen3-vl")?;
/// let pixels = Array3::<u8>::zeros((480, 640, 3));
/// let images = processor.images([pixels.view()], &Options::default())?;
/// assert_eq!(images.image_grid_thw, [[1, 30, 40]]);
/// assert_eq!(images.pixel_values.shape(), [1200, 1536]);
/// # Ok::<(), framefeed::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Processor {
    engine: Engine,
    pub(super) settings: Arc<Settings>,
    /// Indexed by [`MediaKind`], since the references of images and video can differ.
    pub(super) tables: Arc<[Arc<LookupTable>; 2]>,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub model: Model,
    pub dtype: DType,
    pub reference: Reference,
    pub pillow_version: PillowVersion,
    pub corrections: bool,
    pub limits: Limits,
    #[cfg(feature = "text")]
    pub tokenizer: Option<Arc<Tokenizer>>,
}

/// The settings of a [`Processor`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ProcessorBuilder {
    settings: Settings,
    device: Device,
    engine: Option<Engine>,
}

impl ProcessorBuilder {
    /// The default settings for the model of `checkpoint`, with its limits and any tokenizer.
    pub fn from_checkpoint(checkpoint: &Checkpoint) -> Result<Self> {
        let builder = Processor::builder(checkpoint.model()?).limits(checkpoint.limits);
        #[cfg(feature = "text")]
        if let Some(tokenizer) = Tokenizer::load(checkpoint)? {
            return Ok(builder.tokenizer(tokenizer));
        }
        Ok(builder)
    }

    /// The tokenizer for prompts.
    #[cfg(feature = "text")]
    pub fn tokenizer(mut self, tokenizer: impl Into<Arc<Tokenizer>>) -> Self {
        self.settings.tokenizer = Some(tokenizer.into());
        self
    }

    /// Builds an engine of its own on `device`. The default is [`Device::Auto`].
    pub fn device(self, device: Device) -> Self {
        Self { device, engine: None, ..self }
    }

    /// Works on `engine`, which other processors may share.
    pub fn engine(self, engine: &Engine) -> Self {
        Self { engine: Some(engine.clone()), ..self }
    }

    /// Replaces the model's bounds for images and, under Qwen2's rules, for each frame of a video,
    /// as transformers does. A call's own [`Options`] still take precedence.
    pub fn pixels(self, min_pixels: Option<u64>, max_pixels: Option<u64>) -> Result<Self> {
        self.apply_pixel_bounds(Options { min_pixels, max_pixels, ..Options::default() })
    }

    /// Replaces the model's bounds for video: under Qwen3's rules for all frames together. Call it
    /// after [`Self::pixels`].
    pub fn video_pixels(self, min_pixels: Option<u64>, max_pixels: Option<u64>) -> Result<Self> {
        let (video_min_pixels, video_max_pixels) = (min_pixels, max_pixels);
        self.apply_pixel_bounds(Options {
            video_min_pixels,
            video_max_pixels,
            ..Options::default()
        })
    }

    fn apply_pixel_bounds(mut self, bounds: Options) -> Result<Self> {
        let model = &mut self.settings.model;
        let video_bounds =
            bounds.for_videos_in_mixed_call(model).resolve_for_kind(MediaKind::Video);
        model.image.pixels = bounds.resolve_pixel_range(model.image.pixels);
        model.video.pixels = video_bounds.resolve_pixel_range(model.video.pixels);
        bounds.validate().map(|()| self)
    }

    /// The type of the output. The default is bfloat16.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.settings.dtype = dtype;
        self
    }

    /// The reference whose bits are reproduced. The default is transformers'.
    pub fn reference(mut self, reference: Reference) -> Self {
        self.settings.reference = reference;
        self
    }

    /// The version of Pillow under a reference that uses it. The default is 13.
    pub fn pillow_version(mut self, version: PillowVersion) -> Self {
        self.settings.pillow_version = version;
        self
    }

    /// Whether to apply the [`Corrections`](crate::Corrections) that the references lack.
    /// The default is true.
    pub fn corrections(mut self, corrections: bool) -> Self {
        self.settings.corrections = corrections;
        self
    }

    /// The limits on each request.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// Builds the processor.
    pub fn build(self) -> Result<Processor> {
        let Settings { model, reference, dtype, .. } = &self.settings;
        model.validate()?;
        let tables = [MediaKind::Image, MediaKind::Video].map(|kind| {
            let normalization = model.treatment(kind).normalization;
            LookupTable::new(normalization.to_normalizer(reference.for_kind(kind)), *dtype)
        });
        Ok(Processor {
            tables: Arc::new(tables),
            engine: self.engine.map_or_else(|| Engine::new(self.device), Ok)?,
            settings: Arc::new(self.settings),
        })
    }
}

impl Processor {
    /// A processor for one of [`Model::PRESETS`], with the default settings.
    pub fn new(preset: &str) -> Result<Self> {
        Self::builder(Model::preset(preset)?).build()
    }

    /// A processor for the checkpoint in a directory or with an id on the Hub, with the default
    /// settings. [`ProcessorBuilder::from_checkpoint`] takes others.
    pub fn from_pretrained(name: impl AsRef<std::path::Path>) -> Result<Self> {
        ProcessorBuilder::from_checkpoint(&Checkpoint::open(name, &HubOptions::default())?)?.build()
    }

    /// A builder with the default settings for `model`.
    pub fn builder(model: Model) -> ProcessorBuilder {
        let (dtype, reference, pillow_version, limits) = Default::default();
        let settings = Settings {
            model,
            dtype,
            reference,
            pillow_version,
            corrections: true,
            limits,
            #[cfg(feature = "text")]
            tokenizer: None,
        };
        ProcessorBuilder { settings, device: Device::Auto, engine: None }
    }

    /// The engine that executes its calls.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The model that the patches are for.
    pub fn model(&self) -> &Model {
        &self.settings.model
    }

    /// The limits on each request.
    pub fn limits(&self) -> &Limits {
        &self.settings.limits
    }

    /// The type of the output.
    pub fn dtype(&self) -> DType {
        self.settings.dtype
    }
}
