//! Renders a conversation to a prompt through a chat template.

use std::cell::Cell;

use serde_json::{Map, Value};
use tracing::debug_span;

use super::chat::CONTINUATION_MARKER;
use super::template::{Template, convert_json, create_list};
use super::{Chat, ChatSize, Prompt, Tokenizer};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::runtime::deadline::run_stage;

/// Fields of [`Chat`], which a template variable of the same name would contradict.
const RESERVED_VARIABLES: [&str; 3] =
    ["messages", "add_generation_prompt", "continue_final_message"];

impl Tokenizer {
    /// Renders the prompt of `chat`, with a placeholder for each image and video. No media is read.
    pub fn render(&self, chat: &Chat, limits: &Limits) -> Result<Prompt> {
        run_stage(debug_span!("render"), || {
            limits.check_config_bytes(chat.template.as_ref().map_or(0, String::len))?;
            let custom_template = chat.template.as_deref().map(Template::new).transpose()?;
            let template = custom_template
                .as_ref()
                .map_or(self.template.as_ref(), Ok)
                .map_err(Error::argument)?;
            let is_set = |name: &&str| chat.variables.contains_key(*name);
            if let Some(name) = RESERVED_VARIABLES.into_iter().find(is_set) {
                let reason = format!("{name} cannot be set as a template variable");
                return Err(Error::argument(reason));
            }
            let mut size = ChatSize::measure(chat, limits)?;
            let mut messages = chat.normalize_messages()?;
            // Some templates write OpenAI's string of arguments as it is, and others need an object.
            match self.render_prompt(template, chat, &messages, limits) {
                Err(Error::Argument { .. }) if parse_arguments(&mut messages, &mut size)? => {
                    self.render_prompt(template, chat, &messages, limits)
                }
                result => result,
            }
        })
    }

    fn render_prompt(
        &self,
        template: &Template,
        chat: &Chat,
        messages: &[Value],
        limits: &Limits,
    ) -> Result<Prompt> {
        let render_unmarked =
            || self.render_text(template, chat, messages, &|text, _| text.into(), limits);
        if !chat.sanitize_control_tokens {
            return render_unmarked().map(Prompt::from);
        }
        let mut strings = Vec::new();
        for value in messages.iter().chain(chat.variables.values()) {
            collect_strings(value, &mut strings);
        }
        let sanitizer = self.create_sanitizer(&template.source, strings)?;
        let has_sentinels = Cell::new(false);
        let mark_string = |text: &str, is_assistant| {
            let marked = sanitizer.mark_text(text, is_assistant);
            has_sentinels.update(|earlier| earlier || marked.len() != text.len());
            minijinja::Value::from(&*marked)
        };
        let marked = self.render_text(template, chat, messages, &mark_string, limits)?;
        if !has_sentinels.get() {
            return Ok(marked.into());
        }
        match render_unmarked() {
            // The template may reject a typed control token that the sentinels hide from it.
            Ok(unmarked) => sanitizer.resolve(&marked, Some(&unmarked)),
            Err(error @ Error::OutOfMemory { .. }) => Err(error),
            Err(_) => sanitizer.resolve(&marked, None),
        }
    }

    /// `convert_string` gets each of the caller's strings, and whether it is in an assistant turn.
    fn render_text(
        &self,
        template: &Template,
        chat: &Chat,
        messages: &[Value],
        convert_string: &dyn Fn(&str, bool) -> minijinja::Value,
        limits: &Limits,
    ) -> Result<String> {
        let convert =
            |json, is_assistant| convert_json(json, &|text| convert_string(text, is_assistant));
        let messages =
            messages.iter().map(|message| convert(message, message["role"] == "assistant"));
        let add_generation_prompt = chat.add_generation_prompt && !chat.continue_final_message;
        let defaults = [
            ("tools", ().into()),
            ("documents", ().into()),
            ("messages", create_list(messages.collect())),
            ("add_generation_prompt", add_generation_prompt.into()),
        ];
        let tokens = self.special_tokens.iter().map(|(name, token)| (*name, token.as_str().into()));
        let variables = chat.variables.iter().map(|(name, json)| (&**name, convert(json, false)));
        let context = defaults.into_iter().chain(tokens).chain(variables);
        let rendered = template.render(minijinja::Value::from_pairs(context), limits)?;
        if !chat.continue_final_message {
            return Ok(rendered);
        }
        let (prompt, rest) = rendered.rsplit_once(CONTINUATION_MARKER).ok_or_else(|| {
            Error::argument("the chat template leaves out the message that is to be continued")
        })?;
        Ok(if rest.starts_with(' ') { prompt } else { prompt.trim_end() }.to_owned())
    }
}

/// Appends the strings and keys of `value`.
fn collect_strings<'a>(value: &'a Value, strings: &mut Vec<&'a str>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_strings(item, strings)),
        Value::Object(fields) => {
            strings.extend(fields.keys().map(String::as_str));
            fields.values().for_each(|item| collect_strings(item, strings));
        }
        other => strings.extend(other.as_str()),
    }
}

/// Converts the arguments of tool calls from JSON text into objects, and returns whether there were any.
fn parse_arguments(messages: &mut [Value], size: &mut ChatSize<'_>) -> Result<bool> {
    let calls =
        messages.iter_mut().filter_map(|message| message.get_mut("tool_calls")?.as_array_mut());
    let mut has_parsed = false;
    for arguments in calls.flatten().filter_map(|call| call.pointer_mut("/function/arguments")) {
        let Some(text) = arguments.as_str() else { continue };
        size.add_json_text(text.as_bytes())?;
        if let Ok(fields) = serde_json::from_str::<Map<_, _>>(text) {
            (*arguments, has_parsed) = (fields.into(), true);
        }
    }
    Ok(has_parsed)
}
