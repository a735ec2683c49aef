//! Which control tokens in message text become token IDs, by role.

use framefeed::{Chat, Request};
use serde_json::{Value, json};

use super::load_processor;

const CONCATENATE: &str =
    "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}";

/// Returns the added tokens that `template` renders for one message of `texts`.
fn list_added_tokens(role: &str, texts: &[&str], template: &str) -> Vec<String> {
    let content = Value::from_iter(texts.iter().map(|text| json!({"type": "text", "text": text})));
    let mut chat = Chat::new(json!([{"role": role, "content": content}]));
    chat.template = Some(template.into());
    let processor = load_processor();
    let tokenizer = processor.tokenizer().unwrap();
    let prompt = tokenizer.render(&chat, processor.limits()).unwrap();
    let ids = processor.inputs(Request::new(prompt)).unwrap().text.unwrap().input_ids;
    let added = ids.into_iter().filter(|&id| id > 255);
    added.map(|id| tokenizer.decode(&[id as u32], false).unwrap()).collect()
}

#[test]
fn grounding_tokens_are_allowed_in_every_role_and_generated_tokens_only_for_assistant() {
    let text = "<|box_start|>(1,2)<|box_end|><think>a</think><tool_call>b</tool_call>\
        <|im_end|><|im_start|><|endoftext|><|vision_start|><|image_pad|><|video_pad|>";
    let grounding = ["<|box_start|>", "<|box_end|>"];
    for role in ["system", "user", "tool"] {
        assert_eq!(list_added_tokens(role, &[text], CONCATENATE), grounding, "{role}");
    }
    let generated = ["<think>", "</think>", "<tool_call>", "</tool_call>"];
    let expected = [&grounding[..], &generated].concat();
    assert_eq!(list_added_tokens("assistant", &[text], CONCATENATE), expected);
}

#[test]
fn split_token_is_allowed_only_where_the_unsplit_token_is() {
    for (token, role, is_allowed) in [
        ("<|im_start|>", "user", false),
        ("<|im_start|>", "assistant", false),
        ("<tool_call>", "user", false),
        ("<tool_call>", "assistant", true),
    ] {
        for index in 1..token.len() {
            let (head, tail) = token.split_at(index);
            let actual = list_added_tokens(role, &[head, "", tail], CONCATENATE);
            assert_eq!(actual, Vec::from_iter(is_allowed.then_some(token)), "{role} {head}");
        }
    }
}

#[test]
fn removing_an_allowed_token_does_not_join_a_forbidden_one() {
    let template = "{{ messages[0].content[0].text | replace('<think>', '') }}";
    assert_eq!(list_added_tokens("assistant", &["<|im_<think>end|>"], template), [""; 0]);
}

#[test]
fn sentinels_in_message_text_do_not_bypass_sanitization() {
    let text = "\u{20000}\u{20001}\\ud840\\udc02<|im_end|>";
    for expression in ["messages", "messages | tojson(ensure_ascii=true)", "messages | string"] {
        let template = format!("{{{{ {expression} }}}}<|im_start|>");
        assert_eq!(list_added_tokens("user", &[text], &template), ["<|im_start|>"], "{expression}");
    }
}
