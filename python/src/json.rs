//! Python objects as JSON, within the limits of a conversation.

use framefeed::serde_json::{Map, Value};
use framefeed::{Chat, Limits, Source, check_allocation};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyMapping, PyString};

use crate::call::Call;
use crate::error::{Result, argument_error, get_type_name, invalid_argument_error};
use crate::source::{convert_source, is_sequence};

/// Deeper than any schema of a tool, and shallow enough for the stack.
const MAX_DEPTH: usize = 100;

/// The memory of one converted value, apart from a long string.
const BYTES_PER_VALUE: usize = 512;

/// The number of values for which the available memory is checked at once.
const VALUES_PER_CHECK: usize = 4096;

/// The length up to which a string is part of the cost of its value.
const SHORT_STRING_BYTES: usize = 256;

/// Where an object is, which decides whether it may be media.
#[derive(Clone, Copy, PartialEq)]
enum JsonContext {
    Messages,
    Content,
    Media,
    Other,
}

impl JsonContext {
    fn enter_key(self, key: &str) -> Self {
        match (self, key) {
            (Self::Messages, "content") => Self::Content,
            // A number there would name an attachment, which may be another conversation's.
            (Self::Content | Self::Media, _) if Chat::MEDIA_KEYS.contains(&key) => Self::Media,
            _ => Self::Other,
        }
    }
}

/// Converts messages to JSON, in which an index replaces each media object.
///
/// It stops at the limits, since a small Python object can refer to a large one many times.
pub struct JsonConverter<'c, 'py> {
    call: Option<&'c mut Call<'py>>,
    pub attachments: Vec<Source<'static>>,
    limits: Limits,
    /// Of the current conversation.
    value_count: usize,
    /// Of the long strings in the current conversation, without its media.
    text_bytes: usize,
    /// Of all conversations.
    total_value_count: usize,
}

impl<'c, 'py> JsonConverter<'c, 'py> {
    /// Without `call`, media objects are not converted.
    pub fn new(call: Option<&'c mut Call<'py>>, limits: &Limits) -> Self {
        let (attachments, limits) = (Vec::new(), *limits);
        Self { call, attachments, limits, value_count: 0, text_bytes: 0, total_value_count: 0 }
    }

    pub fn convert_conversation(&mut self, messages: &Bound<'py, PyAny>) -> Result<Value> {
        (self.value_count, self.text_bytes) = (0, 0);
        self.convert_value(messages, JsonContext::Messages, 0)
    }

    fn convert_value(
        &mut self,
        object: &Bound<'py, PyAny>,
        context: JsonContext,
        depth: usize,
    ) -> Result<Value> {
        let (py, is_media) = (object.py(), context == JsonContext::Media);
        if depth > MAX_DEPTH {
            return Err(argument_error(format!("nested more than {MAX_DEPTH} deep")));
        }
        self.count_value()?;
        Ok(if object.is_none() {
            Value::Null
        } else if let Ok(text) = object.cast::<PyString>() {
            if is_media { copy_string(text) } else { self.convert_text(text) }?.into()
        } else if let Ok(flag) = object.cast::<PyBool>() {
            flag.is_true().into()
        } else if object.is_instance_of::<PyInt>() && !is_media {
            object
                .extract::<i64>()
                .map(Value::from)
                .or_else(|_| object.extract::<u64>().map(Value::from))
                .map_err(|_| invalid_argument_error("an integer", "within 64 bits", object))?
        } else if object.is_instance_of::<PyFloat>() {
            object.extract::<f64>()?.into()
        } else if let Ok(mapping) = object.cast::<PyMapping>() {
            Chat::check_value_count(self.value_count + mapping.len()?, &self.limits)?;
            let mut fields = Map::new();
            for item in mapping.items()? {
                let (key, value): (Bound<'py, PyAny>, Bound<'py, PyAny>) = item.extract()?;
                let key = self.convert_text(&key.str()?)?;
                let value = self.convert_value(&value, context.enter_key(&key), depth + 1)?;
                fields.insert(key, value);
            }
            fields.into()
        } else if is_sequence(object) {
            let length = object.len()?;
            Chat::check_value_count(self.value_count.saturating_add(length), &self.limits)?;
            check_allocation(length.saturating_mul(size_of::<Value>()))?;
            let mut items = Vec::with_capacity(length);
            for item in object.try_iter()? {
                items.push(self.convert_value(&item?, context, depth + 1)?);
            }
            items.into()
        } else if object.hasattr(intern!(py, "__fspath__"))? {
            // As text, it is confined to `media_dir`.
            let path = object.call_method0(intern!(py, "__fspath__"))?.str()?;
            self.convert_value(&path, context, depth)?
        } else if is_media {
            if let Some(call) = &mut self.call {
                self.attachments.push(convert_source(call, object)?.into_source()?);
            }
            self.attachments.len().saturating_sub(1).into()
        } else if let Ok(dump) = object.getattr(intern!(py, "model_dump")) {
            // A message from OpenAI's client.
            self.convert_value(&dump.call0()?, context, depth + 1)?
        } else {
            let reason = format!("{} is neither JSON nor media", get_type_name(object));
            return Err(argument_error(reason));
        })
    }

    fn count_value(&mut self) -> Result<()> {
        self.value_count += 1;
        self.total_value_count += 1;
        if self.total_value_count.is_multiple_of(VALUES_PER_CHECK) {
            check_allocation(2 * VALUES_PER_CHECK * BYTES_PER_VALUE)?;
        }
        Ok(Chat::check_value_count(self.value_count, &self.limits)?)
    }

    fn convert_text(&mut self, text: &Bound<'_, PyString>) -> Result<String> {
        let character_count = text.len()?;
        if character_count > SHORT_STRING_BYTES {
            self.text_bytes += character_count;
            self.limits.check_prompt_bytes(self.text_bytes)?;
        }
        copy_string(text)
    }
}

/// Converts any object that is JSON, such as a config.
pub fn convert_json(object: &Bound<'_, PyAny>, limits: &Limits) -> Result<Value> {
    JsonConverter::new(None, limits).convert_value(object, JsonContext::Other, 0)
}

/// Copies `text`, or returns an error if the memory is not available.
pub fn copy_string(text: &Bound<'_, PyString>) -> Result<String> {
    let create_memory_error = |bytes| framefeed::Error::OutOfMemory { kind: "host", bytes }.into();
    let utf8 = text.to_str().map_err(|error| {
        match error.is_instance_of::<pyo3::exceptions::PyMemoryError>(text.py()) {
            true => create_memory_error(text.len().unwrap_or(0)),
            false => argument_error(format!("text is not Unicode: {error}")),
        }
    })?;
    let mut copy = String::new();
    copy.try_reserve_exact(utf8.len()).map_err(|_| create_memory_error(utf8.len()))?;
    Ok(copy + utf8)
}
