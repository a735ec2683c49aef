//! Bounds a conversation before it is parsed, copied or rendered.

use serde_json::Value;

use super::Chat;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::model::count_json_values;
use crate::runtime::check_allocation;

/// The [`Limits::template_steps`] of one JSON value, whose copies take up to that many × 64 bytes.
const STEPS_PER_VALUE: u64 = 16;

/// The working memory of rendering for each JSON value.
const BYTES_PER_VALUE: usize = 64 * STEPS_PER_VALUE as usize;

/// The copies of the text that exist at once during rendering, sentinels included.
const TEXT_COPY_COUNT: usize = 12;

/// The maximum nesting of JSON, which is also that of serde_json's parser.
const MAX_DEPTH: usize = 128;

/// The running size of one conversation.
pub(crate) struct ChatSize<'a> {
    limits: &'a Limits,
    value_count: usize,
    text_bytes: usize,
}

impl Chat {
    /// Rejects a conversation of `value_count` JSON values if converting them for the template
    /// exceeds [`Limits::template_steps`].
    pub fn check_value_count(value_count: usize, limits: &Limits) -> Result<()> {
        limits.check_template_steps((value_count as u64).saturating_mul(STEPS_PER_VALUE))
    }
}

impl<'a> ChatSize<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self { limits, value_count: 0, text_bytes: 0 }
    }

    /// Checks `chat` against `limits`, and that the memory to render it is available.
    pub fn measure(chat: &Chat, limits: &'a Limits) -> Result<Self> {
        let mut size = Self::new(limits);
        chat.variables.values().try_for_each(|value| size.add_value(value, true, 0))?;
        for message in chat.messages.as_array().into_iter().flatten() {
            size.add_values(1)?;
            for (key, value) in message.as_object().into_iter().flatten() {
                // Of a part, only the text is rendered.
                let parts = value.as_array().filter(|_| key == "content");
                let texts = parts.into_iter().flatten().filter_map(|part| part["text"].as_str());
                size.text_bytes += texts.map(str::len).sum::<usize>();
                // A key of ordinary length is part of the cost of its value.
                size.text_bytes += key.len().saturating_sub(64);
                size.add_value(value, parts.is_none(), 0)?;
            }
        }
        check_allocation(size.value_count * BYTES_PER_VALUE + size.text_bytes * TEXT_COPY_COUNT)?;
        Ok(size)
    }

    /// Counts the values of `json`, and checks that the memory to parse it is available.
    pub fn add_json_text(&mut self, json: &[u8]) -> Result<()> {
        let value_count = count_json_values(json);
        self.add_values(value_count)?;
        check_allocation(value_count * BYTES_PER_VALUE + 3 * json.len())
    }

    fn add_values(&mut self, count: usize) -> Result<()> {
        self.value_count += count;
        Chat::check_value_count(self.value_count, self.limits)
    }

    fn add_value(&mut self, value: &Value, is_rendered: bool, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Error::argument(format!("JSON is nested more than {MAX_DEPTH} deep")));
        }
        self.add_values(1)?;
        match value {
            Value::String(text) if is_rendered => self.text_bytes += text.len(),
            Value::Array(items) => {
                items.iter().try_for_each(|item| self.add_value(item, is_rendered, depth + 1))?;
            }
            Value::Object(fields) => {
                for (key, item) in fields {
                    self.text_bytes += if is_rendered { key.len() } else { 0 };
                    self.add_value(item, is_rendered, depth + 1)?;
                }
            }
            _ => {}
        }
        self.limits.check_prompt_bytes(self.text_bytes)
    }
}
