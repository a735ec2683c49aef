//! `Processor`.

use std::path::PathBuf;

use framefeed::{
    Checkpoint, Device, Error, HubOptions, Limits, MediaKind, Model, ProcessorBuilder,
};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyType};

use crate::call::Call;
use crate::chat::Conversations;
use crate::context::detach;
use crate::engine::{convert_usage, take_engine_config};
use crate::error::{Result, argument_error, catch_panic, invalid_argument_error};
use crate::keywords::{INDICES, Keywords, copy_keywords, extract_argument};
use crate::plan::{Plan, ResultOptions};
use crate::request::{apply_video_metadata, take_media_options};
use crate::result::{add_frame_metadata, convert_tensors};
use crate::source::{SourceBatch, convert_sources};
use crate::tensor::ReleaseCompletedOnDrop;

/// Turns images and video into the patches that one model takes.
///
/// `model` is "qwen2-vl", "qwen2.5-vl" or "qwen3-vl", or a dict of "model_type" and of the configs
/// of transformers' "image_processor" and "video_processor". `device` is "auto", "cpu", "cuda" or
/// "cuda:N". `dtype` is "bfloat16", "float16", "float32" or "uint8". `reference` names the code
/// whose bits are reproduced: "transformers", "transformers-pil" or "mlx-vlm". `corrections=False`
/// reads HDR, non-square pixels and uneven frame times as the references do. `limits` is a dict
/// of the limits to change, such as "pixels", "frames", "seconds" and "output_bytes".
/// `device_memory` and `pinned_memory` are the maximum bytes of each that it allocates, and
/// `decoder_memory` is the approximate maximum for one video's decoders. `nvdec=True` decodes video
/// on the GPU where it can.
///
/// Any number of threads may call one processor at once.
#[pyclass(frozen, module = "framefeed")]
pub struct Processor {
    processor: framefeed::Processor,
    /// The constructor, its argument and its keywords, for pickling.
    constructor_args: (Py<PyAny>, Py<PyAny>, Py<PyDict>),
    _release: ReleaseCompletedOnDrop,
}

#[pymethods]
impl Processor {
    #[new]
    #[pyo3(
        signature = (model, **keywords),
        text_signature = "(model, *, device='auto', dtype='bfloat16', reference='transformers', \
            pillow_version=13, corrections=True, nvdec=False, threads=None, \
            device_memory=None, pinned_memory=None, decoder_memory=None, limits=None)"
    )]
    fn new(model: &Bound<'_, PyAny>, keywords: Option<&Bound<'_, PyDict>>) -> Result<Self> {
        catch_panic(|| {
            let builder = framefeed::Processor::builder(convert_model(model)?);
            let arguments = [model.py().get_type::<Self>().into_any(), model.clone()];
            Self::create(|_| Ok(builder), Keywords::new(keywords), arguments, keywords)
        })
    }

    /// A processor for the checkpoint in a directory, or with an id on the Hugging Face Hub. It also
    /// has that checkpoint's tokenizer and chat template. `min_pixels` and `max_pixels` replace its
    /// bounds for images and, as in transformers, for each frame of a Qwen2 video. `video_min_pixels`
    /// and `video_max_pixels` replace those for video.
    #[classmethod]
    #[pyo3(
        signature = (name, **keywords),
        text_signature = "($cls, name, *, revision=None, token=None, cache_dir=None, \
            local_files_only=False, min_pixels=None, max_pixels=None, \
            video_min_pixels=None, video_max_pixels=None, \
            device='auto', dtype='bfloat16', reference='transformers', \
            pillow_version=13, corrections=True, nvdec=False, threads=None, \
            device_memory=None, pinned_memory=None, decoder_memory=None, limits=None)"
    )]
    fn from_pretrained<'py>(
        class: &Bound<'py, PyType>,
        name: &Bound<'py, PyAny>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Result<Self> {
        catch_panic(|| {
            let (mut kwargs, mut hub) = (Keywords::new(keywords), HubOptions::default());
            let path: PathBuf = extract_argument("name", "a directory or an id", name)?;
            hub.revision = kwargs.take_value("revision", "a string")?;
            hub.token = kwargs.take_value("token", "a string")?;
            hub.cache_dir = kwargs.take_value("cache_dir", "a path")?;
            hub.offline = kwargs.take_bool("local_files_only")?.unwrap_or(false);
            let (min, max) =
                (kwargs.take_unsigned("min_pixels")?, kwargs.take_unsigned("max_pixels")?);
            let video_min = kwargs.take_unsigned("video_min_pixels")?;
            let video_max = kwargs.take_unsigned("video_max_pixels")?;
            // An unpickled copy may have another working directory.
            let name = match path.is_dir() {
                true => {
                    std::path::absolute(&path).map_err(Error::from)?.into_pyobject(name.py())?
                }
                false => name.clone(),
            };
            let load = |limits| {
                ProcessorBuilder::from_checkpoint(&Checkpoint::open(&path, &hub)?.limits(limits))?
                    .pixels(min, max)?
                    .video_pixels(video_min, video_max)
            };
            Self::create(load, kwargs, [class.getattr("from_pretrained")?, name], keywords)
        })
    }

    /// The model's inputs: "input_ids", "attention_mask" and "mm_token_type_ids" for `text`
    /// or `messages`, and what `images` and `videos` give.
    ///
    /// `text` is a prompt or a list of them, with a placeholder for each image and video. A batch
    /// is padded at `padding_side`. `out` is a dict of arrays under the names of the patches.
    /// `return_metadata=False` leaves out "frame_indices" and "timestamps", which `generate`
    /// rejects. With a `Clipper` as `clip`, the images also become the frames of a "clip", from
    /// the same decoding. Beside images or text, `max_pixels` does not bound a Qwen3 video, and
    /// `video_max_pixels` does. The other keywords are those of `images`, `videos` and
    /// `apply_chat_template`.
    #[pyo3(signature = (**keywords))]
    fn __call__<'py>(
        &self,
        py: Python<'py>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyDict>> {
        catch_panic(|| self.process_request(py, Keywords::new(keywords)))
    }

    /// The prompt of a conversation, or a list of them for a batch. With `tokenize=True`, the
    /// model's inputs instead, as from calling the processor.
    ///
    /// Messages have the form of transformers, qwen-vl-utils or OpenAI. A control token that is
    /// typed in one stays ordinary text, except for grounding tokens, and for tool-call and
    /// thinking tokens in an assistant turn. A path in one is read only inside `media_dir`, and a URL
    /// only through `fetch`, a function from it to bytes.
    #[pyo3(
        signature = (messages, **keywords),
        text_signature = "($self, messages, *, tokenize=False, add_generation_prompt=False, \
            continue_final_message=False, tools=None, documents=None, chat_template=None, \
            chat_template_kwargs=None, sanitize_control_tokens=True, media_dir=None, fetch=None, \
            **keywords)"
    )]
    fn apply_chat_template<'py>(
        &self,
        messages: &Bound<'py, PyAny>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyAny>> {
        catch_panic(|| {
            let (py, mut kwargs) = (messages.py(), Keywords::new(keywords));
            let (tokenize, return_dict) =
                (kwargs.take_bool("tokenize")?, kwargs.take_bool("return_dict")?);
            if tokenize != Some(true) {
                let conversations =
                    Conversations::new(messages, &mut kwargs, None, self.processor.limits())?;
                return kwargs
                    .reject_unknown()
                    .and_then(|()| conversations.render_prompts(py, &self.processor));
            }
            kwargs.insert("messages", messages.clone());
            let inputs = self.process_request(py, kwargs)?.into_any();
            Ok(if return_dict == Some(false) { inputs.get_item("input_ids")? } else { inputs })
        })
    }

    /// The text of a sequence of token ids.
    #[pyo3(signature = (token_ids, *, skip_special_tokens=false, clean_up_tokenization_spaces=false))]
    fn decode(
        &self,
        token_ids: &Bound<'_, PyAny>,
        skip_special_tokens: bool,
        clean_up_tokenization_spaces: bool,
    ) -> Result<String> {
        catch_panic(|| {
            if clean_up_tokenization_spaces {
                return Err(argument_error("clean_up_tokenization_spaces can only be False"));
            }
            let list = token_ids.call_method0("tolist").unwrap_or_else(|_| token_ids.clone());
            let ids: Vec<_> = extract_argument("token_ids", INDICES, &list)?;
            Ok(self.processor.tokenizer()?.decode(&ids, skip_special_tokens)?)
        })
    }

    /// The text of each sequence of token ids.
    #[pyo3(signature = (sequences, *, skip_special_tokens=false, clean_up_tokenization_spaces=false))]
    fn batch_decode(
        &self,
        sequences: &Bound<'_, PyAny>,
        skip_special_tokens: bool,
        clean_up_tokenization_spaces: bool,
    ) -> Result<Vec<String>> {
        let rows = sequences.try_iter().map_err(|_| {
            invalid_argument_error("sequences", "a list of lists of ids", sequences)
        })?;
        rows.map(|ids| self.decode(&ids?, skip_special_tokens, clean_up_tokenization_spaces))
            .collect()
    }

    /// The patches of one image or a list of them: {"pixel_values", "image_grid_thw"}.
    ///
    /// An image is a path, encoded bytes, a file object, a PIL image or an array of uint8. `out`
    /// is an array to write to, and `stream` the CUDA stream to work on. `return_tensors` is "pt"
    /// or "np". With `on_error="skip"` a source that fails is left out, and "errors" maps its index
    /// to its exception.
    #[pyo3(
        signature = (sources, **keywords),
        text_signature = "($self, sources, *, min_pixels=None, max_pixels=None, \
            resized_height=None, resized_width=None, channels_first=None, on_error='fail', \
            out=None, stream=None, return_tensors=None)"
    )]
    fn images<'py>(
        &self,
        sources: &Bound<'py, PyAny>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyDict>> {
        catch_panic(|| self.process_media(MediaKind::Image, sources, Keywords::new(keywords)))
    }

    /// The patches of one video or a list of them: {"pixel_values_videos", "video_grid_thw",
    /// "frame_indices", "timestamps"}.
    ///
    /// A video is a path, encoded bytes, a file object, an array of four axes or a list of frames.
    /// A file is sampled at the model's rate, or by `fps` or `num_frames`, from `start` to `end`
    /// seconds. Pixels are taken in full unless sampling is requested; `video_metadata` gives their
    /// "fps". With `on_damage="nearest"` a valid frame replaces a corrupt one, and "stand_ins"
    /// maps the corrupt index to the valid one. The rest is as in `images`.
    #[pyo3(
        signature = (sources, **keywords),
        text_signature = "($self, sources, *, fps=None, num_frames=None, start=None, end=None, \
            do_sample_frames=None, min_frames=None, max_frames=None, on_damage='fail', \
            video_metadata=None, min_pixels=None, max_pixels=None, \
            video_min_pixels=None, video_max_pixels=None, \
            resized_height=None, resized_width=None, channels_first=None, on_error='fail', \
            out=None, stream=None, return_tensors=None)"
    )]
    fn videos<'py>(
        &self,
        sources: &Bound<'py, PyAny>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyDict>> {
        catch_panic(|| self.process_media(MediaKind::Video, sources, Keywords::new(keywords)))
    }

    /// What calling the processor with these keywords would cost and give, from headers alone.
    #[pyo3(
        signature = (**keywords),
        text_signature = "($self, *, text=None, messages=None, images=None, videos=None, **keywords)"
    )]
    fn plan<'py>(&self, py: Python<'py>, keywords: Option<&Bound<'py, PyDict>>) -> Result<Plan> {
        let mut call = self.create_call(py);
        catch_panic(|| Plan::new(&mut call, &self.processor, Keywords::new(keywords)))
    }

    /// The name of the model.
    #[getter]
    fn model(&self) -> &str {
        &self.processor.model().name
    }

    /// The side of a patch, in pixels.
    #[getter]
    fn patch_size(&self) -> usize {
        self.processor.model().patching.patch
    }

    /// The side of the block of patches that becomes one token.
    #[getter]
    fn merge_size(&self) -> usize {
        self.processor.model().patching.merge
    }

    /// The side in pixels of the area of one token.
    #[getter]
    fn cell_size(&self) -> usize {
        self.processor.model().patching.cell()
    }

    /// The device that runs the work: "cpu" or "cuda:N".
    #[getter]
    fn device(&self) -> String {
        self.processor.engine().device().to_string()
    }

    /// The name of the patches' type.
    #[getter]
    fn dtype(&self) -> &'static str {
        self.processor.dtype().name()
    }

    /// Its resources, as {"host_bytes", "device_bytes", "pinned_bytes", "threads"}, and its counts
    /// of "device_allocations" and "launches".
    fn usage<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        convert_usage(py, self.processor.engine())
    }

    /// Frees the memory and the GPU's decoders that are kept for reuse.
    fn trim(&self, py: Python<'_>) {
        py.detach(|| self.processor.engine().trim());
    }

    fn __reduce__(&self, py: Python<'_>) -> PyResult<(Py<PyAny>, (&Py<PyAny>,))> {
        let (constructor, model, keywords) = &self.constructor_args;
        let partial = py.import("functools")?.getattr("partial")?;
        Ok((partial.call((constructor,), Some(keywords.bind(py)))?.unbind(), (model,)))
    }

    fn __repr__(&self) -> String {
        let (model, device, dtype) = (self.model(), self.device(), self.dtype());
        format!("Processor('{model}', device='{device}', dtype='{dtype}')")
    }
}

impl Processor {
    /// `constructor(model, **keywords)` recreates the processor.
    fn create<'py>(
        load: impl FnOnce(Limits) -> framefeed::Result<ProcessorBuilder> + Send,
        mut kwargs: Keywords<'py>,
        [constructor, model]: [Bound<'py, PyAny>; 2],
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Result<Self> {
        let py = model.py();
        let dtype = kwargs.take_parsed("dtype")?.unwrap_or_default();
        let reference = kwargs.take_parsed("reference")?.unwrap_or_default();
        let pillow = kwargs.take_parsed("pillow_version")?.unwrap_or_default();
        let corrections = kwargs.take_bool("corrections")?.unwrap_or(true);
        let (limits, config) =
            (kwargs.take_limits()?, take_engine_config(&mut kwargs, Device::Auto)?);
        kwargs.reject_unknown()?;
        let processor = detach(py, || {
            let builder = load(limits)?.dtype(dtype).reference(reference).pillow_version(pillow);
            Ok(builder.corrections(corrections).limits(limits).engine(&config.build()?).build()?)
        })?;
        let keywords = copy_keywords(py, keywords)?;
        // A pickle must not contain the secret token.
        keywords.call_method1(py, "pop", ("token", py.None()))?;
        let constructor_args = (constructor.unbind(), model.unbind(), keywords);
        Ok(Self { processor, constructor_args, _release: ReleaseCompletedOnDrop })
    }

    fn create_call<'py>(&self, py: Python<'py>) -> Call<'py> {
        Call::new(py, self.processor.engine(), self.processor.limits())
    }

    fn process_media<'py>(
        &self,
        kind: MediaKind,
        sources: &Bound<'py, PyAny>,
        mut kwargs: Keywords<'py>,
    ) -> Result<Bound<'py, PyDict>> {
        let (py, processor) = (sources.py(), &self.processor);
        let mut call = self.create_call(py).with_output(processor.dtype(), &mut kwargs)?;
        let options = take_media_options(&mut call, kind, &mut kwargs)?;
        let metadata = (kind == MediaKind::Video).then(|| kwargs.take_object("video_metadata"));
        let skips_errors = kwargs.take_on_error()?;
        kwargs.reject_unknown()?;
        let SourceBatch { sources, mut errors } =
            convert_sources(&mut call, sources, kind, skips_errors)?;
        let mut sources = apply_video_metadata(sources, metadata.flatten(), &call.limits)?;
        let target = &call.target;
        let (plan, tensors, decoding) = detach(py, || {
            if let Some(errors) = &mut errors {
                let execution = target.reject_outputs("on_error='skip'")?;
                let salvaged =
                    processor.salvage_named(kind, sources.drain(..), &options, execution)?;
                errors.add_skipped(salvaged.skipped);
                if let Some(rest) = salvaged.rest {
                    return Ok(rest);
                }
            }
            let plan = processor.plan(kind, sources, &options)?;
            let outputs = target.write_outputs(|mut outputs, execution| {
                outputs.buffers.iter_mut().for_each(|(name, _)| *name = plan.tensor_spec().name);
                plan.execute_named(outputs, execution)
            })?;
            Ok((plan, outputs.tensors, outputs.decoding))
        })?;
        let result = convert_tensors(&call, tensors, &[&plan])?;
        add_frame_metadata(&result, &call, (kind, &plan, &decoding), options.on_damage, true)?;
        errors.map_or(Ok(()), |errors| result.set_item("errors", errors))?;
        Ok(result)
    }

    fn process_request<'py>(
        &self,
        py: Python<'py>,
        mut kwargs: Keywords<'py>,
    ) -> Result<Bound<'py, PyDict>> {
        let result_options = ResultOptions::from_keywords(&mut kwargs)?;
        let mut call = self.create_call(py).with_output(self.processor.dtype(), &mut kwargs)?;
        Plan::new(&mut call, &self.processor, kwargs)?.execute_in_call(call, result_options)
    }
}

fn convert_model(model: &Bound<'_, PyAny>) -> Result<Model> {
    if model.cast::<PyMapping>().is_err() {
        return Ok(Model::preset(&extract_argument::<String>(
            "model",
            "a name or a dict",
            model,
        )?)?);
    }
    let configs = crate::json::convert_json(model, &Limits::default())?;
    let model_type = configs["model_type"].as_str();
    let model_type = model_type.ok_or_else(|| argument_error("model has no model_type"))?;
    Ok(Model::from_configs(model_type, &configs["image_processor"], &configs["video_processor"])?)
}
