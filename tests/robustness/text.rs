//! Mutations of a checkpoint's files, of messages and of prompts.

use std::fs;
use std::path::Path;

use blake3::Hash;
use fastrand::Rng;
use framefeed::{
    Access, Chat, Checkpoint, Device, Error, HubOptions, Processor, ProcessorBuilder, Request,
    Result,
};
use serde_json::{Value, json};
use test_support::{CHECKPOINT, CLIP, MediaFixtures, PHOTO};

use crate::fuzzer::Fuzzer;
use crate::mutation::mutate_bytes;
use crate::service::{Service, create_limits, hash_inputs};
use crate::subprocess::Test;

/// Keys that the config and message parsers accept, and that the valid inputs lack.
const KEYS: &str = "merge_size temporal_patch_size do_resize do_rescale do_normalize resample \
    rescale_factor min_pixels max_pixels total_pixels fps sample_fps num_frames nframes min_frames \
    max_frames do_sample_frames max_video_tokens cap_pixels_per_frame resized_width resized_height \
    video_start video_end image_url video_url url path base64 type text thinking padding_side \
    added_tokens_decoder chat_template chat_control_tokens bos_token image_token video_token \
    extra_special_tokens id content special 0 261 4294967295";

/// Strings with a special meaning in a prompt, a template, a URL or a config.
const SPECIAL_STRINGS: &str = "<|image_pad|> <|video_pad|> <|vision_start|> <|vision_end|> <|im_end|> <|im_ \
    <| |> <think> </think> \u{f0000} \u{f0001} \u{fdd0} \u{0} \n \r \u{1b} \u{e9} \u{3000} {{ }} {% \
    %} | ( ) [::-1] *9999999999 data: data:;base64, data:,%ff file: http://a qwen2_vl qwen2_5_vl \
    image video left";

const PROMPT: &str = "<|im_start|>user\n<|vision_start|><|image_pad|><|vision_end|>and\
    <|vision_start|><|video_pad|><|vision_end|>\u{e9}<|im_end|>";

fn create_messages() -> Value {
    let call = json!({"function": {"name": "look", "arguments": "{\"at\": [1.5e30, null]}"}});
    json!([
        {"role": "system", "content": "Never write <|im_end|> or <|im_"},
        {"role": "user", "content": [
            {"type": "image", "image": 0, "max_pixels": 4096},
            {"type": "video", "video": 1, "nframes": 2, "video_start": 0.0, "video_end": 0.5},
            {"video": [0, 0], "sample_fps": 1.0, "resized_width": 32, "resized_height": 32},
            {"type": "text", "text": "What are these?"},
        ]},
        {"role": "assistant", "content": "<think> Hm", "reasoning": "", "tool_calls": [call]},
    ])
}

pub fn list_tests() -> Vec<Test> {
    let files = [
        ("config.json", 100),
        ("preprocessor_config.json", 400),
        ("tokenizer.json", 300),
        ("tokenizer_config.json", 200),
        ("chat_template.jinja", 300),
    ];
    let files = files.map(|(name, round_count)| {
        Test::new(format!("corruption::text::{name}"), move || fuzz_checkpoint(name, round_count))
    });
    let requests = [
        Test::new("corruption::text::messages", fuzz_messages),
        Test::new("corruption::text::prompt", fuzz_prompt),
    ];
    files.into_iter().chain(requests).collect()
}

fn is_input_error(error: &Error) -> bool {
    match error {
        Error::Io { cause, .. } => cause.kind() == std::io::ErrorKind::InvalidData,
        _ => matches!(error, Error::Argument { .. } | Error::Media { .. } | Error::Limit { .. }),
    }
}

fn process_chat(processor: &Processor, chat: &Chat) -> Result<Hash> {
    let mut access = Access::default();
    access.attachments = vec![PHOTO.into(), CLIP.into()];
    hash_inputs(processor.inputs(processor.apply_chat_template(chat, &access)?)?)
}

fn fuzz_checkpoint(name: &str, round_count: u64) {
    let (directory, service) = (MediaFixtures::from_checkpoint(), Service::new(Device::Cpu, 1));
    let original = fs::read_to_string(Path::new(CHECKPOINT).join(name)).unwrap();
    let mutate = |rng: &mut Rng| match serde_json::from_str(&original) {
        _ if rng.u8(..10) == 0 => mutate_bytes(original.as_bytes(), PROMPT.as_bytes(), rng),
        Ok(value) => mutate_json(value, rng),
        Err(_) => mutate_text(&original, rng).into(),
    };
    Fuzzer {
        name,
        valid_input: original.as_bytes(),
        round_count,
        variant_count: 1,
        is_input_error,
    }
    .run(mutate, |_, _, bytes| {
        directory.write(name, bytes);
        let checkpoint = Checkpoint::open(directory.root(), &HubOptions::default())?;
        let builder = ProcessorBuilder::from_checkpoint(&checkpoint)?.limits(create_limits());
        process_chat(
            &builder.engine(service.processor.engine()).build()?,
            &Chat::new(create_messages()),
        )
    });
}

fn fuzz_messages() {
    let (Service { processor, .. }, original) =
        (Service::new(Device::Cpu, 1), create_messages().to_string());
    let fuzzer = Fuzzer {
        name: "messages.json",
        valid_input: original.as_bytes(),
        round_count: 1000,
        variant_count: 4,
        is_input_error,
    };
    let process_input = |variant, _: &Path, bytes: &[u8]| {
        let mut chat = Chat::new(serde_json::from_slice(bytes).unwrap());
        (chat.continue_final_message, chat.sanitize_control_tokens) = (variant == 1, variant != 2);
        if variant == 3 {
            chat.variables.insert("tools".into(), chat.messages.clone());
        }
        process_chat(&processor, &chat)
    };
    fuzzer.run(|rng| mutate_json(create_messages(), rng), process_input);
}

fn fuzz_prompt() {
    let Service { processor, .. } = Service::new(Device::Cpu, 1);
    let fuzzer = Fuzzer {
        name: "prompt.txt",
        valid_input: PROMPT.as_bytes(),
        round_count: 300,
        variant_count: 1,
        is_input_error,
    };
    let process_input = |_, _: &Path, bytes: &[u8]| {
        let request = Request::new(str::from_utf8(bytes).unwrap()).image(PHOTO).video(CLIP);
        hash_inputs(processor.inputs(request)?)
    };
    fuzzer.run(|rng| mutate_text(PROMPT, rng).into(), process_input);
}

fn choose_word(words: &'static str, rng: &mut Rng) -> &'static str {
    rng.choice(Vec::from_iter(words.split(' '))).unwrap()
}

/// Returns `original` with some ranges deleted, repeated or replaced by one of `SPECIAL_STRINGS`.
fn mutate_text(original: &str, rng: &mut Rng) -> String {
    let mut text = Vec::from_iter(original.chars());
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=text.len());
        let range = start..text.len().min(start + [0, 0, 1, 30][rng.usize(..4)]);
        let new = match rng.u8(..4) {
            0 => Vec::new(),
            1 => text[range.clone()].repeat(rng.usize(2..200)),
            _ => choose_word(SPECIAL_STRINGS, rng).chars().collect(),
        };
        text.splice(range, new);
    }
    String::from_iter(text)
}

/// Returns `value` as valid JSON, with some nodes changed, deleted, repeated or added.
fn mutate_json(mut value: Value, rng: &mut Rng) -> Vec<u8> {
    for _ in 0..rng.usize(1..4) {
        let subtree = choose_node(&mut value, rng).clone();
        match (choose_node(&mut value, rng), rng.u8(..6)) {
            (Value::String(text), 0..4) => *text = mutate_text(text, rng),
            (number @ Value::Number(_), 0..5) => *number = generate_boundary_number(rng),
            (Value::Object(fields), 0..4) => {
                fields.insert(choose_word(KEYS, rng).into(), generate_random_value(subtree, rng));
            }
            (Value::Object(fields), 4) => fields.retain(|_, _| rng.u8(..4) > 0),
            (Value::Array(items), 0..2) => items.retain(|_| rng.u8(..4) > 0),
            (Value::Array(items), 2..5) => items.extend(rng.choice(items.clone())),
            (other, _) => *other = generate_random_value(subtree, rng),
        }
    }
    value.to_string().into()
}

fn choose_node<'v>(value: &'v mut Value, rng: &mut Rng) -> &'v mut Value {
    let child_count =
        value.as_array().map(Vec::len).or(value.as_object().map(|fields| fields.len()));
    let child = rng.choice(0..child_count.unwrap_or(0)).filter(|_| rng.u8(..4) > 0);
    match (value, child) {
        (Value::Array(items), Some(index)) => choose_node(&mut items[index], rng),
        (Value::Object(fields), Some(index)) => {
            choose_node(fields.values_mut().nth(index).unwrap(), rng)
        }
        (value, _) => value,
    }
}

fn generate_boundary_number(rng: &mut Rng) -> Value {
    match rng.u8(..3) {
        0 => rng.i64(-1..70).into(),
        1 => ((u64::MAX >> rng.u8(..64)).saturating_add(rng.u64(..2))).into(),
        _ => rng.choice([0.0, -0.5, 0.5, 5e-324, 1e-9, 1e19, 1e308, -1e308]).into(),
    }
}

fn generate_random_value(subtree: Value, rng: &mut Rng) -> Value {
    match rng.u8(..10) {
        0 => subtree,
        1 => rng.choice([json!(null), json!([]), json!({}), json!(""), json!([[]])]).unwrap(),
        2 => rng.bool().into(),
        3 => choose_word(SPECIAL_STRINGS, rng).into(),
        4 => json!({choose_word(KEYS, rng): generate_random_value(subtree, rng)}),
        _ => generate_boundary_number(rng),
    }
}
