//! Log-mel features compared with a direct `f64` implementation of their definition.

use std::f64::consts::TAU;

use framefeed::half::{bf16, f16};
use framefeed::ndarray::{Array2, Axis, s};
use framefeed::{Buffer, CpuLevel, DType, Device, Engine, Error, Execution, LogMel, Tensor};

/// Returns `length` samples of a tone of rising amplitude, with added noise.
fn generate_samples(length: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(length as u64);
    let tone = |i: usize| (i as f32 * 0.3).sin() * i as f32 / length as f32;
    (0..length).map(|i| 0.5 * tone(i) + 0.01 * (rng.f32() - 0.5)).collect()
}

fn compute_reference_features(samples: &[f32], band_count: usize) -> Array2<f64> {
    let last = samples.len() as isize - 1;
    let powers = Array2::from_shape_fn((201, samples.len() / 160), |(bin, frame)| {
        let (mut real, mut imaginary) = (0.0, 0.0);
        for i in 0..400 {
            let sample_index = (frame * 160 + i) as isize - 200;
            let sample = f64::from(samples[(last - (last - sample_index.abs()).abs()) as usize]);
            let value = sample * (0.5 - 0.5 * (TAU * i as f64 / 400.0).cos());
            let (sin, cos) = (TAU * (bin * i) as f64 / 400.0).sin_cos();
            (real, imaginary) = (real + value * cos, imaginary + value * sin);
        }
        real * real + imaginary * imaginary
    });
    let edge = |index: usize| {
        let mels = (15.0 + 27.0 * 8_f64.log(6.4)) * index as f64 / (band_count + 1) as f64;
        if mels < 15.0 { mels * 200.0 / 3.0 } else { 1000.0 * 6.4_f64.powf((mels - 15.0) / 27.0) }
    };
    let filters = Array2::from_shape_fn((band_count, 201), |(band, bin)| {
        let ([a, b, c], hz) = ([0, 1, 2].map(|i| edge(band + i)), 40.0 * bin as f64);
        ((hz - a) / (b - a)).min((c - hz) / (c - b)).max(0.0) * 2.0 / (c - a)
    });
    let logs = filters.dot(&powers).mapv(|power| power.max(1e-10).log10());
    let peak = logs.fold(f64::MIN, |peak, &log| peak.max(log));
    logs.mapv(|log| (log.max(peak - 8.0) + 4.0) / 4.0)
}

fn create_unpadded_mel(band_count: usize) -> LogMel {
    let mut mel = LogMel::new(band_count);
    mel.whole = true;
    mel
}

fn copy_bytes(tensor: framefeed::Result<Tensor>) -> Vec<u8> {
    tensor.unwrap().as_bytes().unwrap().to_vec()
}

#[test]
fn features_match_the_definition() {
    for (length, band_count) in [(201, 80), (2560, 128), (2879, 80), (21_000, 128)] {
        let samples = generate_samples(length);
        let (actual, expected) = (
            create_unpadded_mel(band_count).features(&samples).unwrap(),
            compute_reference_features(&samples, band_count),
        );
        assert_eq!(actual.shape(), expected.shape());
        for (&actual, expected) in actual.view::<f32>().unwrap().iter().zip(expected) {
            assert!(
                (f64::from(actual) - expected).abs() < 1e-4,
                "{length}: {actual}, not {expected}"
            );
        }
    }
}

#[test]
fn default_window_is_trimmed_or_padded_to_30_seconds() {
    for length in [0, 1, 2361, 479_990, 500_000] {
        let mut samples = generate_samples(length);
        let window = copy_bytes(LogMel::new(80).features(&samples));
        // The padding is not exactly zero, so that no frame is skipped as silence.
        samples.resize(480_000, f32::MIN_POSITIVE * 1e6);
        assert!(window == copy_bytes(create_unpadded_mel(80).features(&samples)), "{length}");
    }
}

#[test]
fn batching_threads_and_simd_level_do_not_change_features() {
    let (loud, quiet) = (
        generate_samples(30_000),
        generate_samples(9000).iter().map(|x| x * 1e-3).collect::<Vec<_>>(),
    );
    let expected =
        [&loud, &quiet].map(|samples| copy_bytes(LogMel::new(128).features(samples))).concat();
    for (level, thread_count) in CpuLevel::available().into_iter().zip(1..) {
        let (mut mel, engine) = (LogMel::new(128), Engine::builder().device(Device::Cpu));
        mel.engine = engine.cpu_level(level).threads(thread_count).build().unwrap();
        assert!(
            copy_bytes(mel.batch(&[&loud, &quiet], Execution::default())) == expected,
            "{level}"
        );
    }
}

#[test]
fn other_dtypes_round_from_float32_and_stay_within_the_buffer() {
    let (samples, mut mel) = (generate_samples(3000), create_unpadded_mel(80));
    let float32 = mel.features(&samples).unwrap();
    let float32 = float32.view::<f32>().unwrap();
    mel.dtype = DType::Float16;
    assert_eq!(mel.features(&samples).unwrap().view::<f16>().unwrap(), float32.mapv(f16::from_f32));

    mel.dtype = DType::BFloat16;
    let mut memory = vec![bf16::MAX; float32.len() + 1];
    mel.batch_into(&[&samples], Buffer::host(&mut memory), Execution::default()).unwrap();
    assert!(
        memory.iter().copied().eq(float32.iter().map(|&x| bf16::from_f32(x)).chain([bf16::MAX]))
    );
    let short = mel.batch_into(&[&samples], Buffer::host(&mut memory[2..]), Execution::default());
    assert!(matches!(short, Err(Error::Argument { .. })));
}

#[test]
fn invalid_arguments_are_rejected() {
    let get_error_message =
        |mel: &LogMel, samples: &[f32]| mel.features(samples).unwrap_err().to_string();
    assert_eq!(get_error_message(&LogMel::new(64), &[]), "n_mels must be 80 or 128, not 64");
    for sample in [f32::NAN, f32::INFINITY] {
        assert!(
            get_error_message(&LogMel::new(80), &[0.0, sample])
                .starts_with("recording 0: a sample is")
        );
    }
    let mut mel = LogMel::new(80);
    mel.limits.output_bytes = 1000;
    assert!(get_error_message(&mel, &[]).contains("exceed the limit"));
    mel.dtype = DType::Uint8;
    assert!(get_error_message(&mel, &[]).contains("cannot be uint8"));
    assert_eq!(create_unpadded_mel(80).features(&[0.5; 159]).unwrap().shape(), [80, 0]);
}

#[test]
fn pad_or_trim_applies_to_any_axis() {
    let array = Array2::from_shape_fn((3, 4), |(y, x)| 1 + 4 * y + x);
    let padded = framefeed::pad_or_trim(array.t(), 6, Axis(0)).unwrap();
    assert_eq!((padded.slice(s![..4, ..]), padded.slice(s![4.., ..]).sum()), (array.t(), 0));
    assert_eq!(framefeed::pad_or_trim(array.view(), 2, Axis(1)).unwrap(), array.slice(s![.., ..2]));
    assert!(framefeed::pad_or_trim(array.view(), 2, Axis(2)).is_err());
    assert!(framefeed::pad_or_trim(array.view(), usize::MAX, Axis(0)).is_err());
}
