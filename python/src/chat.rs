//! Prompts and messages.

use std::path::PathBuf;

use framefeed::serde_json::Value;
use framefeed::{
    Access, Chat, Error, Limits, Piece, Processor, Prompt, Request, Source, check_allocation,
};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyString};

use crate::call::Call;
use crate::context::detach;
use crate::error::{BindingError, Result, argument_error, invalid_argument_error};
use crate::json::{JsonConverter, convert_json, copy_string};
use crate::keywords::Keywords;
use crate::source::{is_nested_sequence, is_sequence};

/// The memory of one piece of a prompt beyond its text, in Rust or in Python.
const BYTES_PER_PIECE: usize = 192;

/// One conversation or a batch of them.
pub struct Conversations {
    chats: Vec<Chat>,
    is_batch: bool,
    attachments: Vec<Source<'static>>,
    media_directory: Option<PathBuf>,
    fetch: Option<Py<PyAny>>,
}

impl Conversations {
    /// Without `call`, media objects are not converted.
    pub fn new<'py>(
        messages: &Bound<'py, PyAny>,
        kwargs: &mut Keywords<'py>,
        call: Option<&mut Call<'py>>,
        limits: &Limits,
    ) -> Result<Self> {
        let mut chat = Chat::new(Value::Null);
        if let Some(variables) =
            kwargs.take_value::<Bound<'py, PyDict>>("chat_template_kwargs", "a dict")?
        {
            let Value::Object(variables) = convert_json(&variables, limits)? else {
                unreachable!("a dict converts to an object")
            };
            chat.variables = variables;
        }
        for name in ["tools", "documents", "enable_thinking", "add_vision_id"] {
            if let Some(value) = kwargs.take_object(name) {
                let value = convert_json(&value, limits).map_err(|error| error.about(name))?;
                chat.variables.insert(name.into(), value);
            }
        }
        chat.template = kwargs.take_value("chat_template", "a string")?;
        chat.add_generation_prompt = kwargs.take_bool("add_generation_prompt")?.unwrap_or(false);
        chat.continue_final_message = kwargs.take_bool("continue_final_message")?.unwrap_or(false);
        if chat.add_generation_prompt && chat.continue_final_message {
            let rule = "add_generation_prompt and continue_final_message exclude each other";
            return Err(argument_error(rule));
        }
        chat.sanitize_control_tokens = kwargs.take_bool("sanitize_control_tokens")?.unwrap_or(true);

        let mut converter = JsonConverter::new(call, limits);
        let mut create_chat = |conversation: &Bound<'py, PyAny>| {
            let messages = converter.convert_conversation(conversation);
            let mut chat = chat.clone();
            chat.messages = messages.map_err(|error| error.about("messages"))?;
            Ok(chat)
        };
        let is_batch = is_nested_sequence(messages);
        let chats = match is_batch {
            true => messages.try_iter()?.map(|item| create_chat(&item?)).collect::<Result<_>>()?,
            false => vec![create_chat(messages)?],
        };
        Ok(Self {
            chats,
            is_batch,
            attachments: converter.attachments,
            media_directory: kwargs.take_value("media_dir", "a path")?,
            fetch: kwargs.take_object("fetch").map(Bound::unbind),
        })
    }

    /// The prompt as a `framefeed.Prompt`, or a list of them for a batch.
    pub fn render_prompts<'py>(
        &self,
        py: Python<'py>,
        processor: &Processor,
    ) -> Result<Bound<'py, PyAny>> {
        let (tokenizer, mut prompts) = (processor.tokenizer()?, Vec::new());
        for (index, chat) in self.chats.iter().enumerate() {
            let render = || {
                tokenizer
                    .render(chat, processor.limits())
                    .map_err(|error| self.add_conversation_index(index, error))
            };
            prompts.push(create_python_prompt(py, detach(py, render)?)?);
        }
        Ok(if self.is_batch { prompts.into_pyobject(py)? } else { prompts.remove(0) })
    }

    pub fn into_request(mut self, processor: &Processor) -> Result<Request<'static>> {
        // The caller receives the original exception of `fetch`.
        let exception = &std::cell::Cell::new(None);
        let fetch = self.fetch.take().map(|fetch| {
            move |url: &str| {
                let bytes = Python::attach(|py| {
                    Ok(fetch.call1(py, (url,))?.extract::<PyBackedBytes>(py)?.to_vec())
                });
                let bytes = bytes.map_err(|error: PyErr| exception.set(Some(error)));
                bytes.map_err(|()| Error::argument("fetch raised an exception"))
            }
        });
        let (mut access, mut batch) = (Access::default(), Request::default());
        access.folder = self.media_directory.take();
        access.fetch = fetch.as_ref().map(|fetch| fetch as &framefeed::Fetch<'_>);
        access.attachments = std::mem::take(&mut self.attachments);
        for (index, chat) in self.chats.iter().enumerate() {
            let mut request = processor.apply_chat_template(chat, &access).map_err(|error| {
                exception
                    .take()
                    .map_or_else(|| self.add_conversation_index(index, error), Into::into)
            })?;
            let sources = request.images.iter_mut().chain(&mut request.videos);
            for source in sources.filter(|_| self.is_batch) {
                let name = format!("conversation {index}: {}", source.given_name().unwrap_or(""));
                *source = source.clone().named(name);
            }
            batch.append(request);
        }
        Ok(batch)
    }

    /// In a batch, names the conversation that caused `error`.
    fn add_conversation_index(&self, index: usize, error: Error) -> BindingError {
        match self.is_batch {
            true => BindingError::Python(BindingError::from(error).into())
                .about(format_args!("conversation {index}")),
            false => error.into(),
        }
    }
}

/// Converts one prompt or a list of them.
pub fn convert_prompts(text: &Bound<'_, PyAny>, limits: &Limits) -> Result<Vec<Prompt>> {
    let class = import_prompt_class(text.py())?;
    let convert_prompt = |text: Bound<'_, PyAny>| {
        let string = text
            .cast::<PyString>()
            .map_err(|_| invalid_argument_error("text", "a string or a list of them", &text))?;
        // Python knows the number of characters without encoding them.
        limits.check_prompt_bytes(string.len()?)?;
        let string = copy_string(string)?;
        if !text.is_instance(&class)? {
            return Ok(Prompt::from(string));
        }
        let pieces = text.getattr("pieces")?;
        // The pieces are a second copy of the text.
        check_allocation(string.len() + pieces.len()? * BYTES_PER_PIECE)?;
        let pairs: Vec<(String, bool)> = pieces.extract()?;
        let convert_piece =
            |(text, literal)| if literal { Piece::Literal(text) } else { Piece::Markup(text) };
        Ok(Prompt(pairs.into_iter().map(convert_piece).collect()))
    };
    match is_sequence(text) {
        true => text.try_iter()?.map(|text| convert_prompt(text?)).collect(),
        false => Ok(vec![convert_prompt(text.clone())?]),
    }
}

/// Converts `prompt` to a `framefeed.Prompt`.
pub fn create_python_prompt(py: Python<'_>, prompt: Prompt) -> Result<Bound<'_, PyAny>> {
    // A character takes up to 4 bytes in Python, in its piece and in the joined text.
    check_allocation(prompt.count_bytes() * 8 + prompt.0.len() * BYTES_PER_PIECE)?;
    let pairs = prompt.0.into_iter().map(|piece| match piece {
        Piece::Markup(text) => (text, false),
        Piece::Literal(text) => (text, true),
    });
    Ok(import_prompt_class(py)?.call1((pairs.collect::<Vec<_>>(),))?)
}

fn import_prompt_class(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    py.import(intern!(py, "framefeed._prompt"))?.getattr(intern!(py, "Prompt"))
}
