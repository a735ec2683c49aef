//! The flags that give `encode` a prompt.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::{Map, Value};

use crate::{Access, Chat, Processor, Request};

/// The keys of a chat request that are passed to the template.
const TEMPLATE_VARIABLES: [&str; 5] =
    ["tools", "documents", "enable_thinking", "add_vision_id", "reasoning_effort"];

/// The keys of a chat request that concern only generation or bookkeeping, not the prompt.
const GENERATION_KEYS: &str = "best_of cache_salt frequency_penalty id ignore_eos length_penalty \
    logit_bias logprobs max_completion_tokens max_tokens metadata min_p min_tokens modalities model \
    n parallel_tool_calls prediction presence_penalty priority prompt_cache_key \
    prompt_cache_retention repetition_penalty request_id response_format safety_identifier seed \
    service_tier skip_special_tokens stop stop_token_ids store stream stream_options temperature \
    tool_choice top_k top_logprobs top_p user verbosity";

#[derive(Args)]
pub struct PromptArgs {
    /// A prompt as the model reads it, with a placeholder such as <|image_pad|> for each input
    #[arg(long, value_name = "TEXT", conflicts_with = "messages", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A JSON list of messages for the chat template, or a chat request that has "messages"
    #[arg(long, value_name = "FILE")]
    messages: Option<PathBuf>,
    /// The directory in which the paths of the messages are read
    #[arg(long, value_name = "DIR", requires = "messages")]
    media_dir: Option<PathBuf>,
}

impl PromptArgs {
    pub fn has_prompt(&self) -> bool {
        self.prompt.is_some() || self.messages.is_some()
    }

    pub fn build_request(&self, processor: &Processor) -> Result<Request<'static>> {
        let Some(path) = &self.messages else {
            return Ok(self.prompt.clone().map(Request::new).unwrap_or_default());
        };
        let access = Access { folder: self.media_dir.clone(), ..Access::default() };
        let read_request = || -> Result<_> {
            let chat = parse_chat(Chat::read_json(path, processor.limits())?)?;
            Ok(processor.apply_chat_template(&chat, &access)?)
        };
        read_request().with_context(|| path.display().to_string())
    }
}

/// Parses a list of messages or a chat request. The prompt ends with the start of an assistant
/// turn, unless the last message is one or `add_generation_prompt` is false.
fn parse_chat(json: Value) -> Result<Chat> {
    let request = match json {
        Value::Object(request) => request,
        messages => Map::from_iter([("messages".to_owned(), messages)]),
    };
    let (mut chat, mut add_generation_prompt) = (Chat::new(Value::Null), None);
    for (key, value) in request.into_iter().filter(|(_, value)| !value.is_null()) {
        match (key.as_str(), value) {
            ("messages", messages) => chat.messages = messages,
            ("chat_template", Value::String(template)) => chat.template = Some(template),
            ("chat_template_kwargs", Value::Object(variables)) => {
                for (name, value) in variables {
                    chat.variables.entry(name).or_insert(value);
                }
            }
            ("add_generation_prompt", Value::Bool(flag)) => add_generation_prompt = Some(flag),
            ("continue_final_message", Value::Bool(flag)) => chat.continue_final_message = flag,
            (name, value) if TEMPLATE_VARIABLES.contains(&name) => {
                chat.variables.insert(key, value);
            }
            (name, _) if GENERATION_KEYS.split_whitespace().any(|known| known == name) => {}
            (name, value) => {
                let (name, value) = (&name[..name.floor_char_boundary(80)], value.to_string());
                bail!("a chat request does not take {name:?} with the value {value:.80}")
            }
        }
    }
    ensure!(
        !(chat.continue_final_message && add_generation_prompt == Some(true)),
        "add_generation_prompt and continue_final_message exclude each other"
    );
    let last = chat.messages.as_array().and_then(|messages| messages.last());
    let ends_with_assistant = last.is_some_and(|message| message["role"] == "assistant");
    chat.add_generation_prompt = add_generation_prompt.unwrap_or(!ends_with_assistant);
    Ok(chat)
}
