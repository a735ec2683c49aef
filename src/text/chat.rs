//! A conversation, its rendering options, and the parts of its messages.

use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::model::Fields;
use crate::types::MediaKind;

/// Messages in the form of transformers, qwen-vl-utils or OpenAI, and how they are rendered.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Chat {
    /// A JSON list of objects with a `role` and a `content`.
    pub messages: Value,
    /// Additional template variables, such as `tools` or `enable_thinking`.
    pub variables: Map<String, Value>,
    /// Whether the prompt ends with the start of an assistant turn. The default is `true`.
    pub add_generation_prompt: bool,
    /// Whether the prompt ends inside the last message instead, for the model to continue.
    pub continue_final_message: bool,
    /// Whether a control token that is typed in a message or a variable is encoded as ordinary
    /// text. The default is `true`. Grounding tokens always count, and so do tool-call and
    /// thinking tokens in an assistant turn.
    pub sanitize_control_tokens: bool,
    /// A template that replaces the checkpoint's.
    pub template: Option<String>,
}

/// Appended to the last message, to locate its end in the rendered text.
pub(super) const CONTINUATION_MARKER: &str = "\u{fdd0}continue here";

impl Chat {
    /// Creates a conversation of `messages` with the default settings.
    pub fn new(messages: Value) -> Self {
        Self {
            messages,
            variables: Map::new(),
            add_generation_prompt: true,
            continue_final_message: false,
            sanitize_control_tokens: true,
            template: None,
        }
    }

    /// Returns the name in errors and the fields of each message.
    pub(crate) fn list_messages(
        &self,
    ) -> Result<impl Iterator<Item = Result<(String, &Map<String, Value>)>>> {
        let messages = self.messages.as_array().filter(|messages| !messages.is_empty());
        let messages = messages
            .ok_or_else(|| Error::argument("the messages must be a list that is not empty"))?;
        Ok(messages.iter().enumerate().map(|(index, message)| {
            let name = format!("message {index}");
            let content = message.get("content").unwrap_or(&Value::Null);
            match message.as_object().filter(|_| message["role"].is_string()) {
                Some(fields) if content.is_null() || content.is_string() || content.is_array() => {
                    Ok((name, fields))
                }
                Some(_) => {
                    Err(Error::argument("its content must be a string or a list").about(name))
                }
                None => Err(Error::argument("it must be an object with a role").about(name)),
            }
        }))
    }

    /// Returns the messages in the format that templates expect, without their media.
    pub(super) fn normalize_messages(&self) -> Result<Vec<Value>> {
        let mut messages = Vec::new();
        for entry in self.list_messages()? {
            let ((name, fields), mut message) = (entry?, Map::new());
            for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                let value = match value.as_array().filter(|_| key == "content") {
                    Some(parts) => parts
                        .iter()
                        .map(|part| Ok(Part::new(&name, part)?.to_template_value()))
                        .collect::<Result<_>>()?,
                    None => value.clone(),
                };
                message.insert(key.clone(), value);
            }
            let reasoning = ["reasoning_content", "thinking", "reasoning"]
                .iter()
                .find_map(|key| message.get(*key));
            if let Some(reasoning) = reasoning.cloned() {
                message.entry("thinking").or_insert(reasoning.clone());
                message.insert("reasoning_content".into(), reasoning);
            }
            messages.push(message.into());
        }
        if self.continue_final_message {
            // A template that trims the message removes the space that follows the marker.
            find_last_text(&mut messages)?.push_str(&format!("{CONTINUATION_MARKER} "));
        }
        Ok(messages)
    }
}

fn find_last_text(messages: &mut [Value]) -> Result<&mut String> {
    let content = messages.last_mut().and_then(|message| message.get_mut("content"));
    let text = match content {
        Some(Value::Array(parts)) => parts.iter_mut().rev().find_map(|part| part.get_mut("text")),
        other => other,
    };
    match text {
        Some(Value::String(text)) => Ok(text),
        _ => Err(Error::argument("the last message has no text to continue")),
    }
}

/// One part of a message's content.
pub(crate) struct Part<'a> {
    pub value: &'a Value,
    pub fields: Fields<'a>,
    /// `None` for text.
    pub kind: Option<MediaKind>,
}

impl<'a> Part<'a> {
    pub fn new(name: &'a str, value: &'a Value) -> Result<Self> {
        let fields = Fields::new(name, value).map_err(|_| {
            Error::argument("each part of its content must be an object").about(name)
        })?;
        // qwen-vl-utils infers the type from the key.
        let type_key = ["image", "image_url", "video", "video_url", "text"]
            .into_iter()
            .find(|key| fields.get(key).is_some());
        let kind = match fields.get_str("type")?.or(type_key) {
            Some("image" | "image_url" | "input_image") => Some(MediaKind::Image),
            Some("video" | "video_url") => Some(MediaKind::Video),
            Some("text" | "input_text" | "output_text") if fields.get_str("text")?.is_some() => {
                None
            }
            Some("text" | "input_text" | "output_text") | None => {
                let reason = "a part of its content has no text, image or video";
                return Err(fields.create_error(reason));
            }
            // A template would drop it without an error.
            Some(other) => {
                let reason = format!("content of the type {other:?} is not supported");
                return Err(fields.create_error(reason));
            }
        };
        Ok(Self { value, fields, kind })
    }

    fn to_template_value(&self) -> Value {
        match self.kind {
            Some(MediaKind::Image) => json!({"type": "image", "image": ""}),
            Some(MediaKind::Video) => json!({"type": "video", "video": ""}),
            None => json!({"type": "text", "text": self.value["text"]}),
        }
    }
}
