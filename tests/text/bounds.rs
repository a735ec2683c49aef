//! The bounds of a call, for images and for video, and those of a part within them.

use framefeed::ndarray::{Array3, Array4};
use framefeed::{ItemPlan, Model, Options, Processor, Request, Size};
use serde_json::json;

use super::{TestCheckpoint, assert_rejected, load_processor, plan_part};

fn create_both_families() -> [Processor; 2] {
    let qwen2 = TestCheckpoint::new().with_json("config.json", json!({"model_type": "qwen2_5_vl"}));
    [load_processor(), qwen2.load().unwrap()]
}

fn create_server_options() -> Options {
    let mut options = Options::default().max_pixels(65_536).video_max_pixels(65_536);
    options.max_frames = Some(16);
    options
}

fn count_pixels(item: &ItemPlan) -> usize {
    item.size.width * item.size.height
}

#[test]
fn max_pixels_bounds_qwen3_video_only_in_call_of_videos_alone() {
    let (image, frames) = (Array3::<u8>::zeros((448, 448, 3)), Array4::zeros((4, 448, 448, 3)));
    let compute_sides = |processor: &Processor, has_image: bool, options| {
        let mut request = Request::default().video(frames.view());
        request.images.extend(has_image.then(|| image.view().into()));
        request.options = options;
        let plan = processor.plan_request(request).unwrap();
        Vec::from_iter(
            [plan.images, plan.videos]
                .iter()
                .flat_map(|plan| plan.items())
                .map(|item| item.size.width),
        )
    };
    let (defaults, pixels) = (Options::default(), 224 * 224 * 4);
    let create_builder = |name| Processor::builder(Model::preset(name).unwrap());
    let [qwen3, qwen2] = ["qwen3-vl", "qwen2-vl"].map(|name| create_builder(name).build().unwrap());
    let bounded = defaults.max_pixels(224 * 224);
    assert_eq!(compute_sides(&qwen3, true, bounded), [224, 448]);
    assert_eq!(compute_sides(&qwen3, false, defaults.max_pixels(pixels)), [224]);
    assert_eq!(compute_sides(&qwen3, true, defaults.video_max_pixels(pixels)), [448, 224]);
    assert_eq!(compute_sides(&qwen2, true, bounded), [224, 224]);
    assert_eq!(compute_sides(&qwen2, true, bounded.video_max_pixels(112 * 112)), [224, 112]);

    for (name, expected) in [("qwen3-vl", [224, 448]), ("qwen2-vl", [224, 224])] {
        let builder = create_builder(name).pixels(None, Some(224 * 224)).unwrap();
        assert_eq!(compute_sides(&builder.build().unwrap(), true, defaults), expected);
    }
    let builder = create_builder("qwen3-vl").video_pixels(None, Some(pixels)).unwrap();
    assert_eq!(compute_sides(&builder.build().unwrap(), true, defaults), [448, 224]);
}

#[test]
fn higher_maximum_in_part_is_capped() {
    for processor in create_both_families() {
        for options in [create_server_options(), Options::default().size(Size::new(64, 64))] {
            let plan = |part| plan_part(&processor, part, options).unwrap();
            assert_eq!(plan(json!({"image": 0, "max_pixels": 1e12})), plan(json!({"image": 0})));
            let frames = vec![0; 4];
            let expected = plan(json!({"video": frames, "fps": 1}));
            for key in ["max_pixels", "total_pixels"] {
                assert_eq!(plan(json!({"video": frames, "fps": 1, key: 1e12})), expected, "{key}");
            }
        }
        let part = json!({"video": 1, "fps": 1000, "max_frames": 1000});
        let count_frames =
            |options| plan_part(&processor, part.clone(), options).unwrap().frame_indices.len();
        assert_eq!(count_frames(create_server_options()), 16);
        assert_eq!(count_frames(Options::default().num_frames(6)), 6);
        let options = Options::default().fps(2.0);
        let expected = plan_part(&processor, json!({"video": 1}), options).unwrap().frame_indices;
        assert_eq!(count_frames(options), expected.len());
    }
}

#[test]
fn option_that_forces_more_is_rejected_by_name() {
    for processor in create_both_families() {
        for (part, name) in [
            (json!({"image": 2, "min_pixels": 1e8, "max_pixels": 1e8}), "min_pixels"),
            (json!({"image": 2, "resized_height": 8192, "resized_width": 8192}), "resized_height"),
            (json!({"video": 1, "min_pixels": 1e8}), "min_pixels"),
            (json!({"video": 1, "min_pixels": 1e8, "total_pixels": 1e12}), "min_pixels"),
            (json!({"video": 1, "resized_height": 8192, "resized_width": 8192}), "resized_height"),
            (json!({"video": 1, "nframes": 1000}), "nframes"),
            (json!({"video": 1, "min_frames": 1000}), "min_frames"),
            (json!({"video": vec![2; 1000], "fps": 1}), "max_frames"),
        ] {
            for options in [create_server_options(), Options::default()] {
                assert_rejected(plan_part(&processor, part.clone(), options), name);
            }
        }
    }
}

#[test]
fn part_lowers_bounds_of_call() {
    for processor in create_both_families() {
        let server = create_server_options();
        for options in [server, server.min_pixels(60_000), server.size(Size::new(256, 256))] {
            let plan = |part| plan_part(&processor, part, options).unwrap();
            assert_eq!(count_pixels(&plan(json!({"image": 0, "max_pixels": 4096}))), 4096);
            assert_eq!(count_pixels(&plan(json!({"image": 2, "max_pixels": 1024}))), 1024);
            assert_eq!(count_pixels(&plan(json!({"video": 1, "max_pixels": 1024}))), 1024);
        }
        for options in [server, server.num_frames(12)] {
            let part = json!({"video": 1, "max_frames": 2});
            assert_eq!(plan_part(&processor, part, options).unwrap().frame_indices.len(), 2);
        }
    }
}

#[test]
fn minimum_in_part_does_not_round_past_maximum_of_call() {
    let options = Options::default().max_pixels(60_000);
    let plan = plan_part(&load_processor(), json!({"image": 2, "min_pixels": 60_000}), options);
    assert_eq!(plan.unwrap().size, Size::new(224, 224));
}

#[test]
fn time_range_of_part_stays_within_that_of_call() {
    let part = json!({"video": 1, "start": 0, "end": 100, "fps": 10});
    let plan = plan_part(&load_processor(), part, Options::default().start(1.0).end(2.0)).unwrap();
    assert_eq!(plan.frame_indices, Vec::from_iter(10..=20));
}
