//! A complete request to a model: prompts with their images and videos.

use ndarray::Array1;
use tracing::debug_span;

use super::{Images, OutputOptions, Plan, Processor, Videos};
use crate::api::Access;
use crate::error::{Error, Result};
use crate::model::Options;
use crate::model::{Model, PromptRules};
use crate::pipeline::Source;
use crate::pipeline::{Execution, Outputs};
use crate::runtime::deadline::run_stage;
use crate::tensor::TensorValue;
use crate::text::{self, Chat, Padding, Prompt, Tokenizer, Tokens};
use crate::types::MediaKind;
use crate::types::TensorSpec;

/// Prompts, and the media for their placeholders in order.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request<'a> {
    /// One for each row of the batch. Without any, only the patches are made.
    pub prompts: Vec<Prompt>,
    /// The images of all prompts.
    pub images: Vec<Source<'a>>,
    /// The videos of all prompts.
    pub videos: Vec<Source<'a>>,
    /// For the images and the videos. [`Options::max_pixels()`] says to which of them it applies.
    pub options: Options,
    /// How the prompts are padded.
    pub padding: Padding,
}

impl<'a> Request<'a> {
    /// A request of one prompt.
    pub fn new(prompt: impl Into<Prompt>) -> Self {
        Self { prompts: vec![prompt.into()], ..Self::default() }
    }

    /// Adds an image.
    #[must_use]
    pub fn image(mut self, source: impl Into<Source<'a>>) -> Self {
        self.images.push(source.into());
        self
    }

    /// Adds a video.
    #[must_use]
    pub fn video(mut self, source: impl Into<Source<'a>>) -> Self {
        self.videos.push(source.into());
        self
    }

    /// Adds the prompts and the media of `other`, which makes a batch.
    pub fn append(&mut self, other: Self) {
        self.prompts.extend(other.prompts);
        self.images.extend(other.images);
        self.videos.extend(other.videos);
    }

    /// Returns the options that apply to its videos under `model`.
    pub fn resolve_video_options(&self, model: &Model) -> Options {
        match self.prompts.is_empty() && self.images.is_empty() {
            true => self.options,
            false => self.options.for_videos_in_mixed_call(model),
        }
    }
}

/// A request whose text is tokenised and whose media is planned, with no pixel decoded yet.
#[derive(Debug)]
#[non_exhaustive]
pub struct RequestPlan<'a> {
    /// The tokens, if there are prompts.
    pub text: Option<Tokens>,
    /// The plan of the images, of which there may be none.
    pub images: Plan<'a>,
    /// The plan of the videos, likewise.
    pub videos: Plan<'a>,
    /// The seconds of each video's groups of frames, if there are prompts and the model takes them.
    pub second_per_grid_ts: Option<Vec<f32>>,
}

/// A model's inputs for a request. Each part is present if the request had it.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Inputs {
    pub text: Option<Tokens>,
    pub images: Option<Images>,
    pub videos: Option<Videos>,
    pub second_per_grid_ts: Option<Vec<f32>>,
}

impl RequestPlan<'_> {
    /// The number of vision tokens of all images and videos.
    pub fn tokens(&self) -> usize {
        self.images.tokens() + self.videos.tokens()
    }

    /// The size of all patches in bytes.
    pub fn output_bytes(&self) -> usize {
        self.images.output_bytes() + self.videos.output_bytes()
    }

    /// The estimated peak of host memory beyond the output. See [`Plan::working_bytes`].
    pub fn working_bytes(&self) -> usize {
        // The images are finished before the videos start.
        self.images.working_bytes().max(self.videos.working_bytes())
    }

    /// The tensors that can be written to a buffer: the patches of any images and of any videos.
    pub fn tensor_specs(&self) -> impl Iterator<Item = &TensorSpec> {
        self.get_nonempty_plans().into_iter().flatten().map(Plan::tensor_spec)
    }

    /// Returns every tensor that the model takes, under transformers' names and in its order.
    /// [`Outputs::decoding`] lists the images and then the videos.
    pub fn execute_named(
        &self,
        options: OutputOptions<'_>,
        execution: Execution<'_>,
    ) -> Result<Outputs> {
        let OutputOptions { mut buffers, mut clip } = options;
        let names: Vec<_> = self.tensor_specs().map(|spec| spec.name).collect();
        if let Some((name, _)) = buffers.iter().find(|(name, _)| !names.contains(name)) {
            return Err(Error::unknown_name("output", name, &names));
        }
        if clip.is_some() && self.images.items().is_empty() {
            return Err(Error::argument("clip is made of the images, and there are none"));
        }
        let mut outputs = Outputs::default();
        if let Some(text) = &self.text {
            let Tokens { input_ids, attention_mask, mm_token_type_ids } = text.try_clone()?;
            for (name, ids) in [
                ("input_ids", input_ids),
                ("attention_mask", attention_mask),
                ("mm_token_type_ids", mm_token_type_ids),
            ] {
                outputs.tensors.push(name, TensorValue::Int64(ids.into_dyn()));
            }
        }
        for plan in self.get_nonempty_plans().into_iter().flatten() {
            let buffers =
                buffers.extract_if(.., |(name, _)| *name == plan.tensor_spec().name).collect();
            let Outputs { tensors, decoding } =
                plan.execute_named(OutputOptions { buffers, clip: clip.take() }, execution)?;
            outputs.tensors.extend(tensors);
            outputs.decoding.extend(decoding);
        }
        if let Some(seconds) = self.second_per_grid_ts.clone() {
            outputs
                .tensors
                .push("second_per_grid_ts", TensorValue::Float32(Array1::from(seconds).into_dyn()));
        }
        Ok(outputs)
    }

    fn get_nonempty_plans(&self) -> [Option<&Plan<'_>>; 2] {
        [&self.images, &self.videos].map(|plan| Some(plan).filter(|plan| !plan.items().is_empty()))
    }

    /// Decodes the media, and returns the typed result.
    pub fn execute(&self, execution: Execution<'_>) -> Result<Inputs> {
        let [images, videos] = self.get_nonempty_plans();
        Ok(Inputs {
            text: self.text.as_ref().map(Tokens::try_clone).transpose()?,
            images: images.map(|plan| Images::from_plan(plan, execution)).transpose()?,
            videos: videos.map(|plan| Videos::from_plan(plan, execution)).transpose()?,
            second_per_grid_ts: self.second_per_grid_ts.clone(),
        })
    }
}

impl Processor {
    /// The tokenizer, if the processor was given one.
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        self.settings.tokenizer.as_deref().ok_or_else(|| {
            Error::argument("text needs a checkpoint that has a tokenizer.json; a preset has none")
        })
    }

    /// The request that `chat` makes: its prompt, and the media that `access` allows.
    pub fn apply_chat_template<'a>(
        &self,
        chat: &Chat,
        access: &Access<'a, '_>,
    ) -> Result<Request<'a>> {
        let prompt = self.tokenizer()?.render(chat, self.limits())?;
        let [images, videos] = chat.open_media(access, self.model())?;
        Ok(Request { images, videos, ..Request::new(prompt) })
    }

    /// Everything that the model takes for `request`.
    pub fn inputs(&self, request: Request<'_>) -> Result<Inputs> {
        self.plan_request(request)?.execute(Execution::default())
    }

    /// Reads the headers of the media and tokenises the prompts, without decoding.
    pub fn plan_request<'a>(&self, request: Request<'a>) -> Result<RequestPlan<'a>> {
        let video_options = request.resolve_video_options(self.model());
        let Request { prompts, images, videos, options, padding } = request;
        let images = self.plan(MediaKind::Image, images, &options)?;
        let videos = self.plan(MediaKind::Video, videos, &video_options)?;
        let mut plan = RequestPlan { text: None, images, videos, second_per_grid_ts: None };
        if prompts.is_empty() {
            return Ok(plan);
        }
        let (model, media) = (self.model(), [plan.images.items(), plan.videos.items()]);
        plan.text = Some(run_stage(debug_span!("tokenize", prompts = prompts.len()), || {
            text::tokenize(self.tokenizer()?, model, &prompts, media, padding, self.limits())
        })?);
        if model.prompt == Some(PromptRules::SecondsPerGrid) && !media[1].is_empty() {
            let seconds = media[1].iter().map(|video| {
                Ok((model.patching.temporal as f64 / video.get_sampled_fps()?) as f32)
            });
            plan.second_per_grid_ts = Some(seconds.collect::<Result<_>>()?);
        }
        Ok(plan)
    }
}
