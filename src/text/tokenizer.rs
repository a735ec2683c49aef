//! A checkpoint's tokenizer, with its special tokens and its chat template.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde_json::{Value, json};
use tokenizers::{DecodeOptions, EncodeOptions};

use super::template::Template;
use super::{Sanitizer, Side};
use crate::error::{Error, Result};
use crate::model::{Checkpoint, Document, Fields, check_parse_allocation};
use crate::runtime::check_allocation;

/// The names of the special tokens that a chat template can use, with Qwen's defaults.
const SPECIAL_TOKEN_NAMES: [(&str, Option<&str>); 8] = [
    ("bos_token", None),
    ("eos_token", None),
    ("unk_token", None),
    ("pad_token", None),
    ("image_token", Some("<|image_pad|>")),
    ("video_token", Some("<|video_pad|>")),
    ("vision_start_token", Some("<|vision_start|>")),
    ("vision_end_token", Some("<|vision_end|>")),
];

/// The working memory of the tokenizer for each byte of text, which is highest for one long word.
const ENCODE_BYTES_PER_BYTE: usize = 96;

/// The maximum factor by which NFC normalization lengthens text that is not ASCII.
const MAX_NFC_EXPANSION: usize = 3;

/// Converts text to token ids and back. [`Processor::from_pretrained`](crate::Processor) loads one.
pub struct Tokenizer {
    /// All its added tokens are flagged as special, so that one option encodes them as plain text.
    inner: tokenizers::Tokenizer,
    added_tokens: Vec<String>,
    /// The ids that the checkpoint flags as special.
    special_ids: HashSet<u32>,
    /// The tokens that the config declares to be control tokens, besides the special ones.
    control_tokens: Option<Vec<String>>,
    pub(super) special_tokens: BTreeMap<&'static str, String>,
    pub(super) padding_side: Side,
    /// The error is reported only when a chat is rendered.
    pub(super) template: Result<Template, String>,
}

impl Tokenizer {
    /// Reads `tokenizer.json`, its config and the chat template. `None` if there is no such file.
    pub fn load(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        let Some(mut file) = checkpoint.read_json("tokenizer.json")? else { return Ok(None) };
        let create_empty = || Document { name: String::new(), value: json!({}) };
        let config = checkpoint.read_json("tokenizer_config.json")?.unwrap_or_else(create_empty);
        let legacy = checkpoint.read_json("special_tokens_map.json")?.unwrap_or_else(create_empty);
        let (config, legacy) = (config.fields()?, legacy.fields()?);

        let mut special_tokens = BTreeMap::<&str, String>::new();
        for (name, default) in SPECIAL_TOKEN_NAMES {
            let get_content =
                |token: &Value| Some(token.get("content").unwrap_or(token).as_str()?.to_owned());
            let token = config.get_with(name, "a token", get_content)?;
            let token = token.or(legacy.get_with(name, "a token", get_content)?);
            special_tokens.extend(token.or(default.map(String::from)).map(|token| (name, token)));
        }
        let mut tokens = merge_added_tokens(&file.fields()?, &config)?;
        let (mut added_tokens, mut special_ids) = (Vec::new(), HashSet::new());
        for token in &mut tokens {
            let fields = Fields::new(&file.name, token)?;
            let id = fields.get("id").and_then(Value::as_u64);
            let (id, content) = id
                .zip(fields.get_str("content")?)
                .ok_or_else(|| fields.create_error("an added token lacks its id or content"))?;
            if fields.get_scalar::<bool>("special")? == Some(true)
                || special_tokens.values().any(|token| token == content)
            {
                special_ids.insert(id as u32);
            }
            added_tokens.push(content.to_owned());
            token["special"] = true.into();
        }
        file.value["added_tokens"] = tokens.into();
        validate_config(&config, &file.value, &added_tokens)?;
        let saved_side = (file.value["padding"]["direction"] == "Left").then_some(Side::Left);
        let inner = build_tokenizer(file.value).map_err(|error| error.about(&file.name))?;

        let side =
            config.get_with("padding_side", "left or right", |side| side.as_str()?.parse().ok())?;
        let control_tokens =
            config.get_with("chat_control_tokens", "a list of tokens", |tokens| {
                serde_json::from_value(tokens.clone()).ok()
            })?;
        let template = match find_chat_template(checkpoint, &config)? {
            Some(source) => match Template::new(&source) {
                Err(error @ Error::OutOfMemory { .. }) => return Err(error),
                result => result.map_err(|error| error.to_string()),
            },
            None => Err(checkpoint.missing_file_error("chat template").to_string()),
        };
        Ok(Some(Self {
            inner,
            added_tokens,
            special_ids,
            control_tokens,
            special_tokens,
            padding_side: side.or(saved_side).unwrap_or_default(),
            template,
        }))
    }

    /// Decodes `ids` to text, and skips those that are not in the vocabulary.
    pub fn decode(&self, ids: &[u32], skip_special_tokens: bool) -> Result<String> {
        let is_kept = |id: &u32| !(skip_special_tokens && self.special_ids.contains(id));
        let ids: Vec<_> = ids.iter().copied().filter(is_kept).collect();
        self.inner.decode(&ids, &DecodeOptions::keep_specials()).map_err(Error::argument)
    }

    /// Returns the id of a single token, such as `<|im_end|>`.
    pub fn token_id(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }

    /// Returns the text and the id of the special token `name`, such as `pad_token`.
    pub(super) fn get_special_token(&self, name: &str) -> Result<(&str, u32)> {
        let token = self.special_tokens.get(name);
        let token = token.ok_or_else(|| Error::argument(format!("the tokenizer has no {name}")))?;
        match self.token_id(token) {
            Some(id) if name == "pad_token" || self.added_tokens.contains(token) => {
                Ok((token.as_str(), id))
            }
            _ => Err(Error::argument(format!("the tokenizer lacks its {name}, {token}"))),
        }
    }

    /// Appends the ids of `text`. If `is_literal`, added tokens are encoded as ordinary text.
    pub(super) fn encode(&self, text: &str, is_literal: bool, ids: &mut Vec<u32>) -> Result<()> {
        let non_ascii_bytes = text.bytes().filter(|byte| !byte.is_ascii()).count();
        let normalized_bytes = text.len() + non_ascii_bytes * (MAX_NFC_EXPANSION - 1);
        check_allocation(normalized_bytes.saturating_mul(ENCODE_BYTES_PER_BYTE))?;
        let options = EncodeOptions::no_specials().with_encode_special_tokens(is_literal);
        let mut tokens = Vec::new();
        let options = options.without_padding().without_truncation();
        self.inner.encode_into(text, &options, &mut tokens).map_err(Error::argument)?;
        ids.extend(tokens.iter().map(|token| token.id()));
        Ok(())
    }

    /// The ids that the tokenizer puts before and after a text. Qwen's put none.
    pub(super) fn prefix_and_suffix_ids(&self) -> [Vec<u32>; 2] {
        let template = self.inner.get_post_processor().single();
        [&template.prefix, &template.suffix]
            .map(|part| part.iter().map(|token| token.0.id()).collect())
    }

    /// Returns the sanitizer for a conversation that consists of `strings`.
    pub(super) fn create_sanitizer(&self, template: &str, strings: Vec<&str>) -> Result<Sanitizer> {
        let is_special =
            |token: &str| self.token_id(token).is_some_and(|id| self.special_ids.contains(&id));
        let tokens = self.added_tokens.iter().map(|token| (token.as_str(), is_special(token)));
        Sanitizer::new(tokens, self.control_tokens.as_deref(), template, strings.iter().copied())
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer({} tokens)", self.inner.get_vocab_size(true))
    }
}

fn build_tokenizer(mut definition: Value) -> Result<tokenizers::Tokenizer> {
    // Both steps of the library allocate in proportion to the vocabulary.
    check_parse_allocation(&definition.to_string())?;
    tokenizers::canonicalize_value(&mut definition).map_err(Error::argument)?;
    let json = definition.to_string();
    drop(definition);
    check_parse_allocation(&json)?;
    tokenizers::from_json(&json).map_err(Error::argument)
}

/// Rejects the keys of `config` for which transformers would modify the tokenizer in `file`.
fn validate_config(config: &Fields<'_>, file: &Value, added: &[String]) -> Result<()> {
    let has_prefix = file["pre_tokenizer"].to_string().contains(r#""add_prefix_space":true"#);
    for (key, is_supported) in [("split_special_tokens", false), ("add_prefix_space", has_prefix)] {
        if config.get_scalar::<bool>(key)? == Some(true) && !is_supported {
            return Err(config.create_error(format!("{key} is not supported")));
        }
    }
    for key in ["extra_special_tokens", "additional_special_tokens"] {
        let tokens = config.get(key).and_then(Value::as_array).into_iter().flatten();
        if let Some(token) =
            tokens.filter_map(Value::as_str).find(|token| !added.iter().any(|other| other == token))
        {
            return Err(config.create_error(format!("{key} has {token}, which has no id")));
        }
    }
    Ok(())
}

/// Returns the added tokens of `file`, updated and extended by those of `config`.
fn merge_added_tokens(file: &Fields<'_>, config: &Fields<'_>) -> Result<Vec<Value>> {
    let mut tokens =
        file.get_with("added_tokens", "a list", Value::as_array)?.cloned().unwrap_or_default();
    let decoder = config.get_with("added_tokens_decoder", "an object", Value::as_object)?;
    for (id, token) in decoder.into_iter().flatten() {
        let (Ok(id), Some(fields)) = (id.parse::<u32>(), token.as_object()) else {
            return Err(config
                .create_error(format!("added_tokens_decoder has an invalid entry for {id:?}")));
        };
        let index = tokens.iter().position(|token| token["id"] == id);
        let fields = fields.clone().into_iter().chain([("id".to_owned(), id.into())]).collect();
        match index {
            Some(index) => tokens[index] = Value::Object(fields),
            None => tokens.push(Value::Object(fields)),
        }
    }
    Ok(tokens)
}

/// Returns the template, searching the files in the order of transformers' processors.
fn find_chat_template(checkpoint: &Checkpoint, config: &Fields<'_>) -> Result<Option<String>> {
    let get_template = |fields: &Fields<'_>| {
        fields.get_with("chat_template", "a template, or a list with one named default", |value| {
            let named = value
                .as_array()
                .and_then(|list| list.iter().find(|entry| entry["name"] == "default"));
            Some(named.map_or(value, |named| &named["template"]).as_str()?.to_owned())
        })
    };
    for file in ["processor_config.json", "chat_template.json"] {
        if let Some(file) = checkpoint.read_json(file)?
            && let Some(source) = get_template(&file.fields()?)?
        {
            return Ok(Some(source));
        }
    }
    checkpoint
        .read_text("chat_template.jinja")?
        .map_or_else(|| get_template(config), |source| Ok(Some(source)))
}
