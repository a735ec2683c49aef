//! An invalid file or flag causes one line on stderr and a nonzero exit code, and changes no file.

use crate::TestDirectory;

#[track_caller]
pub fn assert_rejected(directory: &TestDirectory, line: &str, cause: &str) {
    let files_before = directory.read_all_files();
    let output = directory.run_command(line);
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{line}: {:?}", output.status);
    assert_eq!(message.lines().count(), 1, "{line}: {message}");
    assert!(message.starts_with("framefeed: ") && message.contains(cause), "{line}: {message}");
    assert!(directory.read_all_files() == files_before, "{line} changed a file");
}

#[test]
fn invalid_inputs_are_rejected() {
    let directory = TestDirectory::new();
    directory.write("old.safetensors", b"existing");
    directory.write("old.png", b"existing");
    directory.write("empty.jpg", b"");
    directory.write("notes.txt", b"These are not pixels.");
    directory.write("truncated.jpg", &directory.read("photo.jpg")[..1500]);
    for (input, cause) in [
        ("missing.jpg", "missing.jpg: No such file"),
        ("two\nlines.jpg", "two\\nlines.jpg: No such file"),
        (".", ".: not a regular file"),
        ("empty.jpg", "empty.jpg: the file is empty"),
        ("notes.txt", "notes.txt: not "),
        ("truncated.jpg", "truncated.jpg: the JPEG file is truncated"),
    ] {
        assert_rejected(&directory, &format!("encode clip.mp4 {input} -o old.safetensors"), cause);
        assert_rejected(&directory, &format!("encode {input} -o new.safetensors"), cause);
        assert_rejected(&directory, &format!("preview {input} -o old.png"), cause);
    }
}

#[test]
fn invalid_flags_are_rejected() {
    let directory = TestDirectory::new();
    for (flags, cause) in [
        ("--model qwen9", "the choices are qwen2-vl, qwen2.5-vl, qwen3-vl"),
        ("--model .", "there is no config.json"),
        ("--prompt Hi", "a preset has none"),
        ("--messages none.json", "none.json: No such file"),
        ("--device tpu", "unknown device \"tpu\""),
        ("--device cuda:99", "CUDA"),
        ("--dtype int4", "unknown dtype \"int4\""),
        ("--fps 0", "fps must be a number above 0"),
        ("--fps -1", "fps must be a number above 0"),
        ("--fps nan", "fps must be a number above 0"),
        ("--fps 1 --num-frames 4", "cannot be used with"),
        ("--num-frames -3", "invalid value '-3' for '--num-frames"),
        ("--min-pixels 9000 --max-pixels 8000", "min_pixels 9000 is above max_pixels 8000"),
        ("--min-pixels 1000000000000000 --max-pixels 1000000000000000", "exceed the limit"),
        ("--threads 0", "1 to 4096 threads, not 0"),
        ("--num-frame 2", "a similar argument exists: '--num-frames'"),
    ] {
        assert_rejected(&directory, &format!("encode clip.mp4 -o out.safetensors {flags}"), cause);
    }
    for (flags, cause) in [
        ("--crop", "--height"),
        ("--indices 30", "clip.mp4: there is no frame 30"),
        ("--indices 0 --fps 1", "cannot be used with"),
        ("--mean 0,0 --std 1,1,1", "three numbers"),
        ("photo.jpg", "the images: it gives 1 frames and the first clip 30"),
    ] {
        assert_rejected(&directory, &format!("clips clip.mp4 -o out.safetensors {flags}"), cause);
    }
    assert_rejected(&directory, "encode clip.mp4", "--output");
    assert_rejected(&directory, "probe clip.mp4 photo.jpg --fps 0", "fps must be");
    assert_rejected(&directory, "check --device cuda:99", "CUDA");
}

#[test]
fn file_on_stdin_is_not_overwritten() {
    let directory = TestDirectory::new();
    let (files_before, input) =
        (directory.read_all_files(), std::fs::File::open(directory.path("logo.png")).unwrap());
    let output = directory.create_command("preview - -o logo.png").stdin(input).output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("the output is also an input"));
    assert!(directory.read_all_files() == files_before);
}

#[test]
fn invalid_outputs_are_rejected() {
    let directory = TestDirectory::new();
    for (line, cause) in [
        (
            "encode photo.jpg -o none/out.safetensors",
            "none/out.safetensors: cannot create a file in its directory",
        ),
        ("encode photo.jpg -o .", ".: Is a directory"),
        ("encode photo.jpg -o /dev/full", "/dev/full: No space left"),
        ("encode -o logo.png photo.jpg", "logo.png: will not replace a file that is not"),
        ("preview logo.png -o ./logo.png", "the output is also an input"),
    ] {
        assert_rejected(&directory, line, cause);
    }
}
