//! Media that a message holds as base64.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use framefeed::{Access, Inputs, Options, Result};
use serde_json::{Value, json};
use test_support::{CLIP, MediaFixtures, PHOTO};

use super::messages::process_chat;
use super::{assert_rejected, create_user_chat, load_processor};

fn process_part(part: Value, access: &Access<'_, '_>) -> Result<Inputs> {
    process_chat(&create_user_chat(json!([part])), access)
}

#[track_caller]
fn assert_reads_image(part: Value, access: &Access<'_, '_>, expected: &[u8]) {
    let actual = process_part(part, access).unwrap().images.unwrap().pixel_values;
    let expected = load_processor().images([expected], &Options::default()).unwrap().pixel_values;
    assert!(actual.as_bytes().unwrap() == expected.as_bytes().unwrap());
}

#[test]
fn base64_is_read_with_any_padding_and_without_a_prefix() {
    let (text, access) = (BASE64_STANDARD_NO_PAD.encode(PHOTO), Access::default());
    for padding in ["", "=", "==", "====", "==\n"] {
        let text = format!("{}\n{}{padding}", &text[..76], &text[76..]);
        for part in [
            json!({"image": text}),
            json!({"type": "image", "base64": text}),
            json!({"type": "image_url", "image_url": {"url": format!("data:;base64,{text}")}}),
        ] {
            assert_reads_image(part, &access, PHOTO);
        }
    }
    let part = json!({"video": BASE64_STANDARD_NO_PAD.encode(CLIP)});
    assert_eq!(process_part(part, &access).unwrap().videos.unwrap().frame_indices[0].len(), 6);
}

#[test]
fn path_of_base64_characters_stays_a_path() {
    let (fixtures, mut access) = (MediaFixtures::new(), Access::default());
    let icon = fixtures.run_ffmpeg("a.png", "-f lavfi -i color=s=2x2 -frames:v 1", &[]);
    let icon = std::fs::read(icon).unwrap();
    let text = BASE64_STANDARD_NO_PAD.encode(&icon);
    assert_reads_image(json!({"image": text}), &access, &icon);
    assert_rejected(process_part(json!({"image": "/data/images"}), &access), "is not set");

    std::fs::create_dir_all(fixtures.path(&text).parent().unwrap()).unwrap();
    fixtures.write(&text, PHOTO);
    access.folder = Some(fixtures.path(""));
    assert_reads_image(json!({"image": text}), &access, PHOTO);
    assert_rejected(process_part(json!({"image": "images/00001"}), &access), "has no file");
}

#[test]
fn jpeg_sequence_url_is_a_frame_list() {
    let frames = vec![BASE64_STANDARD_NO_PAD.encode(PHOTO); 4].join(",");
    let (url, access) = (format!("data:video/jpeg;base64,{frames}"), Access::default());
    for (fps, expected) in [(None, [0.0, 1.0, 2.0, 3.0]), (Some(2), [0.0, 0.5, 1.0, 1.5])] {
        let part = json!({"type": "video_url", "video_url": {"url": url}, "fps": fps});
        assert_eq!(process_part(part, &access).unwrap().videos.unwrap().timestamps[0], expected);
    }
    let part = json!({"video": format!("{url},,")});
    assert_rejected(process_part(part, &access), "frame 4 must have at least 64 base64 characters");
}
