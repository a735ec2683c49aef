//! The oracle and the CPU backend compared with the outputs of the Python references, which
//! `tests/references/generate.py` writes.

use framefeed::ndarray::{ArrayD, Ix3, Ix4, arr0};
use framefeed::{
    Device, Engine, Execution, MediaKind, Model, Options, Processor, ProcessorBuilder, Size, Source,
};
use safetensors::SafeTensors;
use serde_json::Value;

const EXPECTED: &[u8] = include_bytes!("../references/expected.safetensors");

fn load_cases(table: &str) -> Vec<Value> {
    let (_, header) = SafeTensors::read_metadata(EXPECTED).unwrap();
    let tables: Value =
        serde_json::from_str(&header.metadata().as_ref().unwrap()["cases"]).unwrap();
    let cases = tables[table].as_array().unwrap().clone();
    assert!(!cases.is_empty());
    cases
}

fn parse_integer(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

fn parse_integers(value: &Value) -> Vec<usize> {
    value.as_array().unwrap().iter().map(parse_integer).collect()
}

fn configure_processor(model: &Value, reference: &Value) -> ProcessorBuilder {
    let model = Model::preset(model.as_str().unwrap()).unwrap();
    let reference = reference.as_str().unwrap().parse().unwrap();
    Processor::builder(model).reference(reference).engine(Engine::shared())
}

fn parse_sampling(option: &Value) -> Options {
    match (option["fps"].as_f64(), option["num_frames"].as_u64()) {
        (Some(fps), _) => Options::default().fps(fps),
        (_, Some(count)) => Options::default().num_frames(count as usize),
        _ => Options::default(),
    }
}

fn generate_hashed_pixels(shape: Vec<usize>) -> ArrayD<u8> {
    let hash = |i: u32| (i.wrapping_mul(i).wrapping_mul(2_654_435_761) >> 24) as u8;
    let pixels = (0..shape.iter().product::<usize>() as u32).map(hash).collect();
    ArrayD::from_shape_vec(shape, pixels).unwrap()
}

#[test]
fn patches_are_bit_exact_with_the_references() {
    let expected = SafeTensors::deserialize(EXPECTED).unwrap();
    for engine in [Engine::oracle(), Engine::new(Device::Cpu).unwrap()] {
        for (index, case) in load_cases("tensors").iter().enumerate() {
            let dtype = case["dtype"].as_str().unwrap().parse().unwrap();
            let processor = configure_processor(&case["model"], &case["reference"])
                .dtype(dtype)
                .engine(&engine);
            let pixels = case["source"]
                .is_array()
                .then(|| generate_hashed_pixels(parse_integers(&case["source"])));
            let kind = if case["kind"] == "image" { MediaKind::Image } else { MediaKind::Video };
            let source: Source = match (&pixels, kind) {
                (None, _) => {
                    format!("tests/references/{}", case["source"].as_str().unwrap()).into()
                }
                (Some(array), MediaKind::Image) => {
                    array.view().into_dimensionality::<Ix3>().unwrap().into()
                }
                (Some(array), MediaKind::Video) => {
                    array.view().into_dimensionality::<Ix4>().unwrap().into()
                }
            };
            let limits = parse_integers(&case["pixels"]);
            let options = parse_sampling(&case["sampling"])
                .min_pixels(limits[0] as u64)
                .max_pixels(limits[1] as u64);

            let plan = processor.build().unwrap().plan(kind, [source], &options).unwrap();
            assert_eq!(plan.grid_thw()[0][..], parse_integers(&case["grid"]), "{case}");
            let (actual, _) = plan.execute(Execution::default()).unwrap();
            let expected = expected.tensor(&index.to_string()).unwrap();
            assert_eq!(actual.shape(), expected.shape(), "{case}");
            let mut bytes = actual.as_bytes().unwrap().iter().zip(expected.data());
            assert_eq!(bytes.position(|(a, b)| a != b), None, "{engine:?}: {case}");
        }
    }
}

#[test]
fn sizes_equal_the_references() {
    let black = arr0(0_u8);
    for case in load_cases("sizes") {
        let [frame_count, height, width, min_pixels, max_pixels, expected_height, expected_width] =
            [2, 3, 4, 5, 6, 7, 8].map(|i| parse_integer(&case[i]));
        let kind = if frame_count == 0 { MediaKind::Image } else { MediaKind::Video };
        let source = black.broadcast((frame_count.max(1), height, width, 3)).unwrap();
        let options =
            Options::default().min_pixels(min_pixels as u64).max_pixels(max_pixels as u64);
        let plan = configure_processor(&case[0], &case[1])
            .build()
            .unwrap()
            .plan(kind, [source], &options)
            .unwrap();
        assert_eq!(plan.items()[0].size, Size::new(expected_width, expected_height), "{case}");
    }
}

#[test]
fn sampled_frames_equal_the_references() {
    let file = SafeTensors::deserialize(EXPECTED).unwrap();
    let bytes = file.tensor("indices").unwrap().data();
    let mut expected = bytes.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes) as usize);
    let black = arr0(0_u8);
    for case in load_cases("samplings") {
        let frames = black.broadcast((parse_integer(&case[1]), 32, 32, 3)).unwrap();
        let source = Source::from(frames).with_fps(case[2].as_f64().unwrap());
        let processor = configure_processor(&case[0], &"transformers".into()).build().unwrap();
        let plan = processor.plan(MediaKind::Video, [source], &parse_sampling(&case[3])).unwrap();
        let expected: Vec<_> = expected.by_ref().take(parse_integer(&case[4])).collect();
        assert_eq!(plan.items()[0].frame_indices, expected, "{case}");
    }
}
