//! `--messages`, and the pixel bounds of a command with several kinds of input.

use std::process::{Command, Stdio};

use safetensors::SafeTensors;
use serde_json::{Value, json};
use test_support::{CHECKPOINT, MediaFixtures};

use crate::TestDirectory;

fn create_encode_command(directory: &TestDirectory, flags: &str) -> Command {
    let mut command =
        directory.create_command(&format!("encode --device cpu -o out.safetensors {flags}"));
    command.args(["--model", CHECKPOINT]).stderr(Stdio::piped());
    command
}

#[test]
fn messages_from_idle_pipe_time_out() {
    let directory = TestDirectory::new();
    directory.create_fifo("fifo");
    for path in ["fifo", "/dev/stdin"] {
        let mut command =
            create_encode_command(&directory, &format!("--messages {path} --timeout 1"));
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let _idle_writer = child.stdin.take();
        let stderr = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
        assert!(stderr.contains("the deadline has passed"), "{stderr}");
    }
}

#[test]
fn keys_of_chat_request_are_applied_or_rejected_by_name() {
    let directory = TestDirectory::new();
    let encode_request = |mut request: Value| {
        request["messages"] = json!([{"role": "user", "content": "Hi"}]);
        directory.write("chat.json", request.to_string());
        let output = create_encode_command(&directory, "--messages chat.json").output().unwrap();
        String::from_utf8(output.stderr).unwrap()
    };
    let template = "{{ messages[0].content }}{{ reasoning_effort }}";
    for (request, expected) in [
        (json!({"model": "a", "temperature": 0, "chat_template": template}), ": 2 tokens"),
        (json!({"reasoning_effort": "low", "chat_template": template}), ": 5 tokens"),
        (
            json!({"mm_processor_kwargs": {"max_pixels": 9}}),
            "does not take \"mm_processor_kwargs\"",
        ),
        (json!({"continue_final_message": "yes"}), "does not take \"continue_final_message\""),
        (json!({"tools": vec![0; 300_000]}), "limits.template_steps"),
    ] {
        let stderr = encode_request(request);
        assert!(stderr.contains(expected), "{stderr}");
    }
}

#[test]
fn max_pixels_beside_an_image_leaves_video_to_video_max_pixels() {
    let directory = TestDirectory::new();
    for (arguments, expected_patches) in [
        ("clip.mp4 --max-pixels 8000", 12),
        ("clip.mp4 photo.jpg --max-pixels 8000", 72),
        ("clip.mp4 photo.jpg --video-max-pixels 8000", 12),
    ] {
        for flag in ["", " --skip-failed"] {
            directory.run_successfully(&format!("encode {arguments} -o out.safetensors{flag}"));
            let bytes = directory.read("out.safetensors");
            let tensors = SafeTensors::deserialize(&bytes).unwrap();
            let patches = tensors.tensor("pixel_values_videos").unwrap().shape()[0];
            assert_eq!(patches, expected_patches, "{arguments}{flag}");
        }
        let report: Value =
            serde_json::from_str(&directory.run_successfully(&format!("probe --json {arguments}")))
                .unwrap();
        assert_eq!(report[0]["tokens"], expected_patches / 4, "{arguments}");
    }
}

#[test]
fn tokenizer_that_exceeds_memory_is_an_error() {
    let checkpoint = MediaFixtures::from_checkpoint();
    let mut tokenizer: Value = serde_json::from_slice(&checkpoint.read("tokenizer.json")).unwrap();
    let letters = || ('a'..='z').chain('A'..='Z').map(String::from);
    let (mut prefixes, mut id) = (Vec::from_iter(letters()), 1000);
    for _ in 0..2 {
        for prefix in std::mem::take(&mut prefixes) {
            for letter in letters() {
                let (model, token) = (&mut tokenizer["model"], format!("{prefix}{letter}"));
                model["merges"].as_array_mut().unwrap().push(json!([prefix, letter]));
                (model["vocab"][&token], id) = (id.into(), id + 1);
                prefixes.push(token);
            }
        }
    }
    checkpoint.write("tokenizer.json", tokenizer.to_string());
    // The shared libraries alone take about half of the lowest limit.
    let min_limit_kib = 96 << 10;
    for limit_kib in (min_limit_kib..1 << 20).step_by(32 << 10) {
        let script = format!("ulimit -d {limit_kib}; exec \"$@\"");
        let mut command = Command::new("sh");
        command.args(["-c", &script, "sh", env!("CARGO_BIN_EXE_framefeed")]);
        command.args("encode --prompt Hi --device cpu --threads 1 -o - --model".split(' '));
        let output = command.arg(checkpoint.root()).output().unwrap();
        if output.status.success() {
            return assert!(limit_kib > min_limit_kib, "the lowest limit is too high");
        }
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(stderr.contains("out of host memory"), "{limit_kib} KiB: {stderr}");
    }
    panic!("the tokenizer does not load within 1 GiB");
}
