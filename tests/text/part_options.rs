//! Each key of a part is applied, rejected by name, or known to have no effect.

use framefeed::{Access, Chat, ItemPlan, Options, Result, Size};
use serde_json::{Value, json};

use super::{assert_rejected, create_user_chat, load_processor, plan_part};

fn plan_with_defaults(part: Value) -> Result<ItemPlan> {
    plan_part(&load_processor(), part, Options::default())
}

#[test]
fn synonyms_and_nested_options_are_applied() {
    for (part, equivalent) in [
        (
            json!({"video": 1, "start": 1, "end": 2}),
            json!({"video": 1, "video_start": 1, "video_end": 2}),
        ),
        (json!({"video": 1, "sample_fps": 5}), json!({"video": 1, "fps": 5})),
        (json!({"video_url": {"url": 1, "nframes": 2}}), json!({"video": 1, "nframes": 2})),
        (
            json!({"image_url": {"url": 0, "max_pixels": 4096}}),
            json!({"image": 0, "max_pixels": 4096}),
        ),
    ] {
        let actual = plan_with_defaults(part).unwrap();
        assert_eq!(actual, plan_with_defaults(equivalent).unwrap());
        assert_ne!(actual, plan_with_defaults(json!({"video": 1})).unwrap());
        assert_ne!(actual, plan_with_defaults(json!({"image": 0})).unwrap());
    }
}

#[test]
fn low_detail_is_512_by_512_pixels() {
    for (detail, side) in [("low", 512), ("auto", 1024), ("high", 1024)] {
        for part in [
            json!({"type": "image_url", "image_url": {"url": 0, "detail": detail}}),
            json!({"type": "input_image", "image_url": 0, "detail": detail}),
        ] {
            let item = plan_part(&load_processor(), part, Options::default().max_pixels(1 << 20));
            assert_eq!(item.unwrap().size, Size::new(side, side), "{detail}");
        }
    }
}

#[test]
fn keys_without_effect_are_accepted() {
    let part = json!({
        "type": "image", "image": 0, "uuid": "a", "cache_control": {"type": "ephemeral"},
        "index": 0, "text": null, "video": "", "fps": null,
    });
    assert_eq!(plan_with_defaults(part).unwrap(), plan_with_defaults(json!({"image": 0})).unwrap());
}

#[test]
fn keys_that_would_be_ignored_are_rejected_by_name() {
    for (part, cause) in [
        (json!({"image": 0, "maxpixels": 9}), "an image part does not take \"maxpixels\""),
        (json!({"image_url": {"url": 0, "maxpixels": 9}}), "\"maxpixels\""),
        (json!({"image": 0, "fps": 1}), "\"fps\""),
        (json!({"image": 0, "text": "Hi"}), "\"text\""),
        (json!({"image": 0, "detail": "tiny"}), "detail must be"),
        (json!({"type": "text", "text": "Hi", "image": 0}), "a text part does not take \"image\""),
        (json!({"video": 1, "start": 1, "video_start": 2}), "video_start and start differ"),
        (json!({"video": 1, "nframes": 8, "max_frames": 4}), "max_frames allows 4"),
        (json!({"image_url": {"url": 0, "max_pixels": 8}, "max_pixels": 9}), "two different"),
        (
            json!({"image": 0, "resized_height": 64, "resized_width": 64, "max_pixels": 1024}),
            "max_pixels",
        ),
    ] {
        assert_rejected(plan_with_defaults(part), cause);
    }
    let apply_template = |chat| load_processor().apply_chat_template(&chat, &Access::default());
    let beside_content = json!([{"role": "user", "content": "Hi", "images": ["a.jpg"]}]);
    assert_rejected(apply_template(Chat::new(beside_content)), "\"images\" belongs in a part");
    let mut chat = create_user_chat(json!("Hi"));
    chat.variables.insert("add_generation_prompt".into(), false.into());
    assert_rejected(apply_template(chat), "add_generation_prompt cannot be set");
}
