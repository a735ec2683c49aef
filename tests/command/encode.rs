//! The output of `framefeed encode`.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use framefeed::{DType, Options, Reference};
use safetensors::{Dtype, SafeTensors};
use serde_json::json;
use test_support::CHECKPOINT;

use crate::{TestDirectory, configure_processor, read_metadata};

fn read_integers(file: &SafeTensors<'_>, name: &str) -> Vec<usize> {
    let tensor = file.tensor(name).unwrap();
    assert_eq!(tensor.dtype(), Dtype::I64);
    tensor.data().as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes) as usize).collect()
}

#[test]
fn output_file_equals_library_result() {
    let directory = TestDirectory::new();
    directory.run_successfully(
        "encode clip.mp4 photo.jpg clip.mp4 logo.png --num-frames 5 -o out.safetensors",
    );
    let (processor, options) =
        (configure_processor("qwen3-vl").build().unwrap(), Options::default());
    let images =
        processor.images(["photo.jpg", "logo.png"].map(|name| directory.path(name)), &options);
    let videos = processor.videos([&directory.path("clip.mp4"); 2], &options.num_frames(5));
    let (images, videos, bytes) =
        (images.unwrap(), videos.unwrap(), directory.read("out.safetensors"));

    let file = SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(file.len(), 7);
    let patches = [
        ("pixel_values", &images.pixel_values),
        ("pixel_values_videos", &videos.pixel_values_videos),
    ];
    for (name, expected) in patches {
        let actual = file.tensor(name).unwrap();
        assert_eq!((actual.dtype(), actual.shape()), (Dtype::BF16, expected.shape()));
        assert!(actual.data() == expected.as_bytes().unwrap(), "{name}");
    }
    assert_eq!(file.tensor("image_grid_thw").unwrap().shape(), [2, 3]);
    assert_eq!(read_integers(&file, "image_grid_thw"), images.image_grid_thw.concat());
    assert_eq!(read_integers(&file, "video_grid_thw"), videos.video_grid_thw.concat());
    assert_eq!(read_integers(&file, "frame_counts"), [5, 5]);
    assert_eq!(read_integers(&file, "frame_indices"), videos.frame_indices.concat());
    let times = file.tensor("timestamps").unwrap();
    assert_eq!(times.dtype(), Dtype::F64);
    assert_eq!(bytemuck::pod_collect_to_vec::<u8, f64>(times.data()), videos.timestamps.concat());
    let expected = json!({
        "format": 1,
        "model": "qwen3-vl",
        "reference": "transformers",
        "pillow_version": "13",
        "corrections": true,
        "images": ["photo.jpg", "logo.png"],
        "videos": ["clip.mp4", "clip.mp4"],
        "stand_ins": [[], []],
        "skipped": [],
    });
    assert_eq!(read_metadata(&bytes), expected);
}

#[test]
fn flags_are_passed_to_the_library() {
    let directory = TestDirectory::new();
    for dtype in DType::ALL {
        let flags = "--model qwen2-vl --reference mlx-vlm --max-pixels 4000 --fps 9 --start 0.2";
        directory.run_successfully(&format!(
            "encode clip.mp4 {flags} --dtype {dtype} -o out.safetensors"
        ));
        let processor =
            configure_processor("qwen2-vl").reference(Reference::MlxVlm).dtype(*dtype).build();
        let options = Options::default().max_pixels(4000).fps(9.0).start(0.2);
        let expected = processor.unwrap().videos([directory.path("clip.mp4")], &options).unwrap();
        let bytes = directory.read("out.safetensors");
        let file = SafeTensors::deserialize(&bytes).unwrap();
        let actual = file.tensor("pixel_values_videos").unwrap();
        assert!(actual.data() == expected.pixel_values_videos.as_bytes().unwrap(), "{dtype}");
        assert!(file.tensor("pixel_values").is_err());
    }
}

#[test]
fn output_is_identical_across_devices_and_thread_counts() {
    let directory = TestDirectory::new();
    directory.run_successfully("encode photo.jpg clip.mp4 -o first.safetensors");
    directory.run_successfully(
        "encode photo.jpg clip.mp4 -o second.safetensors --device cpu --threads 1",
    );
    assert!(directory.read("first.safetensors") == directory.read("second.safetensors"));
}

#[test]
fn input_and_output_can_be_pipes() {
    let directory = TestDirectory::new();
    directory.run_successfully("encode clip.mp4 -o out.safetensors");
    let mut command = directory.create_command("encode - -o /dev/stdout");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&directory.read("clip.mp4")).unwrap();
    let files = [child.wait_with_output().unwrap().stdout, directory.read("out.safetensors")];
    let [piped, stored] = files.each_ref().map(|bytes| SafeTensors::deserialize(bytes).unwrap());
    assert!(stored.iter().all(|(name, tensor)| piped.tensor(name).unwrap() == tensor));
}

#[test]
fn stdout_redirected_to_a_file_receives_the_output() {
    let directory = TestDirectory::new();
    directory.run_successfully("encode photo.jpg -o out.safetensors");
    for name in ["-", "/dev/stdout"] {
        let file = tempfile::tempfile().unwrap();
        let mut command = directory.create_command(&format!("encode photo.jpg -o {name}"));
        assert!(command.stdout(file.try_clone().unwrap()).output().unwrap().status.success());
        assert_eq!(file.metadata().unwrap().len(), directory.read("out.safetensors").len() as u64);
    }
}

#[test]
fn file_name_is_preserved_and_does_not_determine_media_kind() {
    let (directory, name) = (TestDirectory::new(), "\u{65e5}\u{672c}\"\\\n.mp4");
    directory.write(name, directory.read("photo.jpg"));
    directory.run_successfully(&format!("encode {name} -o out.safetensors"));
    assert_eq!(read_metadata(&directory.read("out.safetensors"))["images"], json!([name]));
}

#[test]
fn replacing_output_preserves_permissions_and_symlinks() {
    let directory = TestDirectory::new();
    directory.write("real.safetensors", b"old");
    std::fs::set_permissions(directory.path("real.safetensors"), Permissions::from_mode(0o640))
        .unwrap();
    std::os::unix::fs::symlink("real.safetensors", directory.path("link.safetensors")).unwrap();
    directory.run_successfully("encode photo.jpg -o link.safetensors");
    directory.run_successfully("encode photo.jpg -o new.safetensors");

    assert!(directory.path("link.safetensors").is_symlink());
    assert!(directory.read("real.safetensors") == directory.read("new.safetensors"));
    let get_mode = |name| directory.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (get_mode("real.safetensors"), get_mode("new.safetensors")),
        (0o640, get_mode("photo.jpg"))
    );
}

#[test]
fn prompt_and_messages_produce_the_same_tokens() {
    let directory = TestDirectory::new();
    std::os::unix::fs::symlink(CHECKPOINT, directory.path("model")).unwrap();
    let content = json!([{"image": "photo.jpg"}, {"type": "text", "text": "Hi"}]);
    let request = json!({"messages": [{"role": "user", "content": content}]});
    directory.write("chat.json", request.to_string());
    let prompt = "<|im_start|>user\n<|vision_start|><|image_pad|><|vision_end|>Hi<|im_end|>\n\
                  <|im_start|>assistant\n";
    directory.run_successfully(
        "encode --model model --messages chat.json --media-dir . -o a.safetensors",
    );
    directory.run_successfully(&format!(
        "encode --model model photo.jpg --prompt {prompt} -o b.safetensors"
    ));

    let bytes = ["a.safetensors", "b.safetensors"].map(|name| directory.read(name));
    let [a, b] = bytes.each_ref().map(|bytes| SafeTensors::deserialize(bytes).unwrap());
    for name in ["input_ids", "attention_mask", "mm_token_type_ids", "pixel_values"] {
        assert!(a.tensor(name).unwrap() == b.tensor(name).unwrap(), "{name}");
    }
    let placeholder_count = read_integers(&a, "input_ids").iter().filter(|&&id| id == 261).count();
    assert_eq!(4 * placeholder_count, a.tensor("pixel_values").unwrap().shape()[0]);
}
