//! Limits, timeouts, signals, skipped inputs and logs.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use safetensors::SafeTensors;
use serde_json::Value;

use crate::errors::assert_rejected;
use crate::{TestDirectory, read_metadata};

#[test]
fn every_command_accepts_limits_and_timeout() {
    let directory = TestDirectory::new();
    for command in [
        "encode clip.mp4 -o out.safetensors",
        "clips clip.mp4 -o out.safetensors",
        "audio clip.mp4 -o out.safetensors",
        "preview clip.mp4 -o out.png",
        "probe clip.mp4",
    ] {
        for (flags, cause) in [
            ("--limit encoded_bytes=9 --limit frames=99", "limit of 9 (limits.encoded_bytes)"),
            ("--limit weight=9", "the choices are pixels"),
            ("--limit pixels", "expected NAME=INTEGER"),
            ("--timeout 0", "the deadline has passed"),
            ("--timeout nan", "--timeout"),
        ] {
            assert_rejected(&directory, &format!("{command} {flags}"), cause);
        }
    }
}

#[test]
fn endless_input_is_aborted_by_timeout_or_signal() {
    let directory = TestDirectory::new();
    let files_before = directory.read_all_files();
    let spawn_command = |flags: &str| {
        let mut command =
            directory.create_command(&format!("encode - -o out.safetensors --device cpu {flags}"));
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        (child.stdin.take().unwrap(), child)
    };
    let (_idle_writer, child) = spawn_command("--timeout 0.1");
    assert_eq!(child.wait_with_output().unwrap().stderr, b"framefeed: the deadline has passed\n");

    let (mut input, mut child) = spawn_command("--timeout 999");
    // This exceeds the pipe's capacity, so the command has started reading when the write returns.
    input.write_all(&[0; 1 << 20]).unwrap();
    let signal = format!("kill -TERM {}", child.id());
    assert!(Command::new("sh").args(["-c", &signal]).status().unwrap().success());
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert!(directory.read_all_files() == files_before);
}

#[test]
fn skip_failed_omits_failing_inputs() {
    let directory = TestDirectory::new();
    directory.write("truncated.jpg", &directory.read("photo.jpg")[..1500]);
    directory.write("truncated.mp4", &directory.read("clip.mp4")[..99]);
    for (command, valid_inputs, invalid_names) in [
        ("encode", "photo.jpg clip.mp4", ["absent", "truncated.jpg", "truncated.mp4"]),
        ("clips", "clip.mp4", ["absent", "truncated.mp4", "truncated.mp4"]),
    ] {
        let invalid_inputs = invalid_names.join(" ");
        directory.run_successfully(&format!("{command} {valid_inputs} -o expected.safetensors"));
        let output = directory.run_command(&format!(
            "{command} {invalid_inputs} {valid_inputs} -o actual.safetensors --skip-failed"
        ));
        assert!(output.status.success());
        let files = ["expected.safetensors", "actual.safetensors"].map(|name| directory.read(name));
        let [expected, actual] =
            files.each_ref().map(|file| SafeTensors::deserialize(file).unwrap());
        assert!(
            expected.len() == actual.len()
                && expected.iter().all(|(name, tensor)| actual.tensor(name).unwrap() == tensor)
        );

        let metadata = read_metadata(&files[1]);
        let stderr = String::from_utf8(output.stderr).unwrap();
        for (index, name) in invalid_names.iter().enumerate() {
            let error = metadata["skipped"][index].as_str().unwrap();
            assert!(
                error.starts_with(name) && stderr.contains(&format!("skipped {error}\n")),
                "{stderr}"
            );
        }
        let all_failed = directory
            .run_command(&format!("{command} {invalid_inputs} -o none.safetensors --skip-failed"));
        assert!(
            all_failed.stderr.ends_with(b"every input failed\n") && !all_failed.status.success()
        );
    }
}

#[test]
fn control_characters_in_file_names_are_escaped() {
    let (directory, name) = (TestDirectory::new(), "a\x1b[2J\u{9b}31m\x7f\u{202e}\"\r.jpg");
    directory.write(name, directory.read("photo.jpg"));
    for flags in ["-v", "--json"] {
        let output = directory.run_command(&format!("probe {name} absent{name} {flags}"));
        let text = String::from_utf8([output.stdout.clone(), output.stderr].concat()).unwrap();
        assert!(
            text.chars().all(|character| matches!(character, '\n' | ' '..='~' | 'µ')),
            "{text:?}"
        );
        if flags == "--json" {
            assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()[0]["input"], name);
        }
    }
}

#[test]
fn stages_are_logged_only_with_verbose() {
    let directory = TestDirectory::new();
    let line = "encode photo.jpg logo.png clip.mp4 -o out.safetensors --threads 3";
    let capture_stderr =
        |line: &str| String::from_utf8(directory.run_command(line).stderr).unwrap();
    assert_eq!(capture_stderr(line).lines().count(), 1);
    let verbose = capture_stderr(&format!("{line} --verbose"));
    for span in ["plan{inputs=2}:open{input=\"logo.png\"}: close", "}:decode{input=\"clip.mp4\""] {
        assert!(verbose.contains(span), "{verbose}");
    }
}

#[test]
fn cpu_work_does_not_load_libcuda() {
    let directory = TestDirectory::new();
    let loads_libcuda = |line: &str| {
        let output = directory.create_command(line).env("LD_DEBUG", "libs").output().unwrap();
        String::from_utf8_lossy(&output.stderr).contains("library=libcuda")
    };
    assert!(loads_libcuda("encode photo.jpg -o out.safetensors"));
    assert!(!loads_libcuda("encode photo.jpg clip.mp4 -o out.safetensors --device cpu"));
    assert!(!loads_libcuda("probe photo.jpg clip.mp4"));
}
