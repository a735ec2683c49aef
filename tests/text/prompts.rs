//! Placeholders, padding and plans.

use framefeed::ndarray::{Array3, Array4};
use framefeed::{
    DType, Execution, MediaKind, Model, Options, Padding, Processor, Request, Side, Size, Source,
};
use serde_json::json;
use test_support::{CLIP, PHOTO};

use super::{TestCheckpoint, assert_rejected, decode_token_rows, load_processor};

const VIDEO_PLACEHOLDER: &str = "<|vision_start|><|video_pad|><|vision_end|>";

#[test]
fn placeholders_expand_to_the_token_count_of_their_media() {
    let (processor, pixels) = (load_processor(), Array3::<u8>::zeros((32, 64, 3)));
    let clip = Source::from(CLIP).with_options(Options::default().num_frames(3));
    let request = Request::new(format!("a<|image_pad|>b{VIDEO_PLACEHOLDER}c"))
        .image(pixels.view())
        .video(clip);
    let plan = processor.plan_request(request).unwrap();
    let inputs = plan.execute(Execution::default()).unwrap();

    let group = format!("<|vision_start|>{}<|vision_end|>", "<|video_pad|>".repeat(6));
    let expected = format!("a<|image_pad|><|image_pad|>b<0.7 seconds>{group}<2.9 seconds>{group}c");
    let text = inputs.text.unwrap();
    assert_eq!(decode_token_rows(&processor, &text), [expected]);
    let count_tokens =
        |kind| text.mm_token_type_ids.iter().filter(|&&type_id| type_id == kind).count();
    assert_eq!((count_tokens(1), count_tokens(2), plan.tokens()), (2, 12, 14));
    assert_eq!(inputs.images.unwrap().pixel_values.shape(), [8, 1536]);
    assert_eq!(inputs.videos.unwrap().pixel_values_videos.shape(), [48, 1536]);
}

#[test]
fn qwen2_5_returns_seconds_per_temporal_patch() {
    let checkpoint =
        TestCheckpoint::new().with_json("config.json", json!({"model_type": "qwen2_5_vl"}));
    let processor = checkpoint.load().unwrap();
    let mut request = Request::new(VIDEO_PLACEHOLDER).video(CLIP);
    request.options = Options::default().num_frames(10);
    let inputs = processor.inputs(request).unwrap();
    assert_eq!(inputs.second_per_grid_ts.unwrap(), [0.6]);
    assert_eq!(inputs.text.unwrap().input_ids.len(), 5 * 6 + 2);
}

#[test]
fn batch_is_padded_on_either_side() {
    let processor = load_processor();
    let pad_batch = |side, length| {
        let mut request = Request::new("abc");
        request.append(Request::new("d"));
        request.padding = Padding { side, length };
        processor.inputs(request).map(|inputs| inputs.text.unwrap())
    };
    let (right, left) =
        (pad_batch(None, None).unwrap(), pad_batch(Some(Side::Left), Some(4)).unwrap());
    assert_eq!(right.input_ids.as_slice().unwrap(), [97, 98, 99, 100, 256, 256]);
    assert_eq!(right.attention_mask.as_slice().unwrap(), [1, 1, 1, 1, 0, 0]);
    assert_eq!(left.input_ids.as_slice().unwrap(), [256, 97, 98, 99, 256, 256, 256, 100]);
    assert_eq!(left.attention_mask.as_slice().unwrap(), [0, 1, 1, 1, 0, 0, 0, 1]);
    assert_rejected(pad_batch(None, Some(2)), "3 tokens");
    assert_rejected(pad_batch(None, Some(usize::MAX)), "token ids");
}

#[test]
fn inconsistent_request_is_rejected() {
    let (processor, frames) = (load_processor(), Array4::<u8>::zeros((2, 32, 32, 3)));
    let assert_request_rejected =
        |request, cause| assert_rejected(processor.inputs(request), cause);
    assert_request_rejected(Request::new("<|image_pad|>"), "1 of the placeholder <|image_pad|>");
    assert_request_rejected(Request::new("a").video(CLIP), "the number of videos is 1");
    assert_request_rejected(Request::new(VIDEO_PLACEHOLDER).video(frames.view()), "need their fps");
    assert_rejected(
        Processor::new("qwen3-vl").unwrap().inputs(Request::new("a")),
        "tokenizer.json",
    );
}

#[test]
fn item_options_override_call_options() {
    let create_source = |options| Source::from(PHOTO).with_options(options);
    let defaults = Options::default();
    let sources = [
        create_source(defaults),
        create_source(defaults.max_pixels(1024)),
        create_source(defaults.size(Size::new(190, 70))),
    ];
    let plan =
        load_processor().plan(MediaKind::Image, sources, &defaults.max_pixels(4096).min_pixels(1));
    let sizes: Vec<_> = plan.unwrap().items().iter().map(|item| item.size).collect();
    assert!((1025..=4096).contains(&(sizes[0].width * sizes[0].height)), "{sizes:?}");
    assert_eq!(sizes[1..], [Size::new(32, 32), Size::new(192, 64)]);
}

#[test]
fn cache_key_depends_on_content_and_every_setting() {
    let checkpoint = TestCheckpoint::new().with_bytes("clip.mp4", CLIP);
    let builder = || Processor::builder(Model::preset("qwen3-vl").unwrap());
    let compute_key = |processor: &Processor, source: Source<'_>, options: Options| {
        processor.plan(MediaKind::Video, [source], &options).unwrap().cache_key(0).unwrap()
    };
    let (processor, defaults) = (builder().build().unwrap(), Options::default());
    let mut other_content = CLIP.to_vec();
    other_content[CLIP.len() / 2] ^= 1;
    let keys = [
        compute_key(&processor, CLIP.into(), defaults),
        compute_key(&processor, other_content.into(), defaults),
        compute_key(&processor, CLIP.into(), defaults.start(0.1)),
        compute_key(&processor, CLIP.into(), defaults.max_pixels(8000)),
        compute_key(&builder().dtype(DType::Float16).build().unwrap(), CLIP.into(), defaults),
        compute_key(&builder().corrections(false).build().unwrap(), CLIP.into(), defaults),
        compute_key(&Processor::new("qwen2-vl").unwrap(), CLIP.into(), defaults),
    ];
    assert_eq!(std::collections::HashSet::from(keys).len(), keys.len());
    assert_eq!(compute_key(&processor, checkpoint.path("clip.mp4").into(), defaults), keys[0]);
}
