//! Parsing of a checkpoint's config files.

use framefeed::{Model, Options, PixelRange, Processor, Request, Sampling};
use serde_json::{Value, json};
use test_support::PHOTO;

use super::{TestCheckpoint, assert_rejected};

fn load_model(checkpoint: &TestCheckpoint) -> Model {
    checkpoint.load().unwrap().model().clone()
}

fn create_config(min: u64, max: u64) -> Value {
    json!({"patch_size": 16, "size": {"shortest_edge": min, "longest_edge": max}})
}

fn create_with_field(name: &str, value: Value) -> TestCheckpoint {
    let mut config = create_config(1024, 65536);
    config[name] = value;
    TestCheckpoint::new().with_json("preprocessor_config.json", config)
}

#[test]
fn config_precedence_matches_transformers() {
    let bounds = |checkpoint: &TestCheckpoint| {
        [load_model(checkpoint).image, load_model(checkpoint).video].map(|config| config.pixels.max)
    };
    let checkpoint =
        TestCheckpoint::new().with_json("preprocessor_config.json", create_config(1, 10));
    assert_eq!(bounds(&checkpoint), [10, 10]);
    let checkpoint = checkpoint.with_json("video_preprocessor_config.json", create_config(1, 20));
    assert_eq!(bounds(&checkpoint), [10, 20]);
    let sections = json!({"image_processor": create_config(1, 30), "video_processor": null});
    let checkpoint = checkpoint.with_json("processor_config.json", sections);
    assert_eq!(bounds(&checkpoint), [30, 20]);
    let checkpoint = checkpoint
        .with_json("processor_config.json", json!({"video_processor": create_config(1, 40)}));
    assert_eq!(bounds(&checkpoint), [10, 40]);
}

#[test]
fn max_pixels_overrides_size_unless_null() {
    let pixels = |value| load_model(&create_with_field("max_pixels", value)).image.pixels;
    assert_eq!(pixels(json!(5000)), PixelRange { min: 1024, max: 5000 });
    assert_eq!(pixels(json!(5e3)), PixelRange { min: 1024, max: 5000 });
    assert_eq!(pixels(Value::Null), PixelRange { min: 1024, max: 65536 });
}

#[test]
fn config_sets_frame_sampling() {
    let sampling = |name, value| load_model(&create_with_field(name, value)).frames.sampling;
    assert_eq!(sampling("fps", json!(0.5)), Sampling::Fps(0.5));
    assert_eq!(sampling("num_frames", json!(8)), Sampling::NumFrames(8));
    assert_eq!(sampling("do_sample_frames", json!(false)), Sampling::All);
}

#[test]
fn bom_and_crlf_are_accepted() {
    let (original, mut windows) = (TestCheckpoint::new(), TestCheckpoint::new());
    for entry in original.0.root().read_dir().unwrap().map(Result::unwrap) {
        let text = std::fs::read_to_string(entry.path()).unwrap().replace('\n', "\r\n");
        windows =
            windows.with_bytes(entry.file_name().to_str().unwrap(), format!("\u{feff}{text}"));
    }
    assert_eq!(load_model(&windows), load_model(&original));
    let chat = framefeed::Chat::new(json!([{"role": "user", "content": "Hello"}]));
    let [windows, original] = [windows, original].map(|checkpoint| checkpoint.load().unwrap());
    let [windows, original] = [windows, original]
        .map(|processor| processor.tokenizer().unwrap().render(&chat, processor.limits()).unwrap());
    assert_eq!(windows, original);
}

#[test]
fn unsupported_setting_is_rejected_by_name() {
    for (name, value, cause) in [
        ("resample", json!(2), "resample 2 is not supported"),
        ("image_std", json!([0.5, 0, 0.5]), "std"),
        ("image_mean", json!([0.5, 0.5]), "image_mean must be"),
        ("do_resize", json!("false"), "do_resize must be true or false"),
        ("max_pixels", json!("1280*28*28"), "max_pixels must be a positive integer"),
        ("size", json!({"height": 224, "width": 224}), "size has no shortest_edge"),
        ("image_processor_type", json!("CLIPImageProcessor"), "CLIPImageProcessor"),
    ] {
        assert_rejected(create_with_field(name, value.clone()).load(), cause);
        assert_rejected(create_with_field(name, value).load(), "preprocessor_config.json");
    }
}

#[test]
fn invalid_checkpoint_file_is_rejected_by_name() {
    let load_with_file = |name, bytes: &[u8]| TestCheckpoint::new().with_bytes(name, bytes).load();
    assert_rejected(load_with_file("config.json", br#"{"model_type": "llava"}"#), "llava");
    assert_rejected(load_with_file("config.json", b"{}"), "config.json: no model_type");
    assert_rejected(load_with_file("preprocessor_config.json", b"{\n\"a\": 1,\n}"), "line 3");
    assert_rejected(load_with_file("preprocessor_config.json", b"\xff\xfe{\0}\0"), "UTF-8");
    assert_rejected(
        load_with_file("tokenizer.json", b"version https://git-lfs.github.com"),
        "git lfs pull",
    );
    assert_rejected(load_with_file("tokenizer.json", b"{}"), "tokenizer.json");
    assert_rejected(Processor::from_pretrained("/no/such/directory"), "/no/such/directory");

    let checkpoint = TestCheckpoint::new();
    std::fs::remove_file(checkpoint.path("preprocessor_config.json")).unwrap();
    assert_rejected(checkpoint.load(), "there is no preprocessor_config.json");
}

#[test]
fn model_without_prompt_support_rejects_text() {
    let checkpoint =
        TestCheckpoint::new().with_json("config.json", json!({"model_type": "colqwen2"}));
    let processor = checkpoint.load().unwrap();
    assert_eq!(processor.images([PHOTO], &Options::default()).unwrap().image_grid_thw.len(), 1);
    assert_rejected(processor.inputs(Request::new("Hello")), "prompts are not supported");
}

#[test]
fn tokenizer_settings_are_applied_or_rejected_by_name() {
    for (name, value) in [
        ("split_special_tokens", json!(true)),
        ("add_prefix_space", json!(true)),
        ("extra_special_tokens", json!(["<|new|>"])),
    ] {
        assert_rejected(
            TestCheckpoint::new().with_json("tokenizer_config.json", json!({name: value})).load(),
            name,
        );
    }
    let mut file: Value =
        serde_json::from_str(include_str!("../checkpoint/tokenizer.json")).unwrap();
    file["padding"] = json!({"strategy": "BatchLongest", "direction": "Left", "pad_to_multiple_of": null,
        "pad_id": 256, "pad_type_id": 0, "pad_token": "<|endoftext|>"});
    let mut request = Request::new("ab");
    request.append(Request::new("c"));
    let inputs =
        TestCheckpoint::new().with_json("tokenizer.json", file).load().unwrap().inputs(request);
    assert_eq!(inputs.unwrap().text.unwrap().input_ids.as_slice().unwrap(), [97, 98, 256, 99]);
}
