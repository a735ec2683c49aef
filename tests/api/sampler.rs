//! The seeds are fixed, so the measured frequencies are the same in every run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use framefeed::{RateControl, Sampler, Window};

const DRAW_COUNT: u64 = 20_000;

fn rate_control(draw_fps: RangeInclusive<usize>, low_fps_bias: f64) -> RateControl {
    RateControl { draw_fps: Some(draw_fps), low_fps_bias, accept_fps: None }
}

fn controlled_rate(length: usize, chunk_size: Option<usize>, rate: RateControl) -> Sampler {
    Sampler::ControlledRate { length: Some(length), chunk_size, rate }
}

fn lower_rate(length: usize, fps: RangeInclusive<f64>) -> Sampler {
    Sampler::LowerRate { length: Some(length), chunk_size: None, fps }
}

fn draw_windows(sampler: &Sampler, frame_count: usize, fps: f64) -> impl Iterator<Item = Window> {
    (0..DRAW_COUNT).map(move |seed| sampler.window(frame_count, fps, seed).unwrap())
}

fn draw_indices(sampler: &Sampler, frame_count: usize, fps: f64) -> Vec<usize> {
    sampler.window(frame_count, fps, 0).unwrap().indices().collect()
}

/// Asserts that each stride's frequency is within four standard deviations of its weight.
fn assert_strides(sampler: &Sampler, frame_count: usize, fps: f64, weights: &[(usize, f64)]) {
    let mut counts = BTreeMap::new();
    draw_windows(sampler, frame_count, fps)
        .for_each(|window| *counts.entry(window.stride()).or_insert(0.0) += 1.0);
    assert!(counts.keys().eq(weights.iter().map(|(stride, _)| stride)), "{counts:?}");
    let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
    for (stride, weight) in weights {
        let expected = DRAW_COUNT as f64 * weight / total;
        assert!((counts[stride] - expected).abs() < 4.0 * expected.sqrt(), "{counts:?}");
    }
}

#[test]
fn controlled_rate_draws_fitting_rates_by_weight() {
    // At 6 fps, the rates 1, 2, 3 and 4 give the strides 6, 3, 2 and 1.
    let sampler = |bias| controlled_rate(4, None, rate_control(1..=4, bias));
    assert_strides(&sampler(0.0), 100, 6.0, &[(1, 1.0), (2, 1.0), (3, 1.0), (6, 1.0)]);
    assert_strides(&sampler(1.0), 100, 6.0, &[(1, 3.0), (2, 4.0), (3, 6.0), (6, 12.0)]);
    assert_strides(&sampler(0.0), 11, 6.0, &[(1, 1.0), (2, 1.0)]);
    assert_strides(&sampler(1e6), 100, 6.0, &[(6, 1.0)]);
    assert_strides(&sampler(-1e6), 100, 6.0, &[(1, 1.0)]);
}

#[test]
fn lower_rate_prefers_the_largest_stride() {
    assert_strides(&lower_rate(5, 4.0..=30.0), 100, 30.0, &[(6, 1.0), (7, 99.0)]);
    assert_strides(&lower_rate(5, 4.0..=30.0), 13, 30.0, &[(2, 1.0), (3, 99.0)]);
    assert_strides(&lower_rate(5, 10.0..=10.0), 100, 30.0, &[(3, 1.0)]);
}

#[test]
fn short_remainder_extends_the_last_chunk() {
    let starts = |length, frame_count| -> Vec<_> {
        let sampler = controlled_rate(length, Some(8), RateControl::default());
        let starts = draw_windows(&sampler, frame_count, 24.0)
            .map(|window| (window.chunk(), window.start()));
        starts.collect::<BTreeSet<_>>().into_iter().collect()
    };
    assert_eq!(starts(6, 18), [(0, 0), (0, 1), (1, 8), (1, 9), (1, 10), (1, 11)]);
    assert_eq!(starts(6, 15), [(0, 0), (0, 1), (1, 8)]);
    assert_eq!(starts(6, 7), [(0, 0)]);
    assert!(starts(6, 14).iter().all(|&(chunk, _)| chunk == 0));
    assert!(starts(2, 11).iter().all(|&(chunk, _)| chunk == 0));
}

#[test]
fn video_of_exactly_the_clip_length_is_accepted() {
    let rate = RateControl::default();
    assert_eq!(draw_indices(&controlled_rate(3, None, rate.clone()), 3, 24.0), [0, 1, 2]);
    let sampler = Sampler::ControlledRate { length: None, chunk_size: None, rate };
    assert_eq!(draw_indices(&sampler, 3, 24.0), [0, 1, 2]);
}

#[test]
fn basic_and_still_padding_differ_in_stride_for_short_video() {
    let (length, rate) = (Some(6), rate_control(4..=12, 0.0));
    let basic = Sampler::Basic { length, rate: rate.clone() };
    assert_eq!(draw_indices(&basic, 4, 24.0), [0, 2, 2, 2, 2, 2]);
    assert_eq!(draw_indices(&Sampler::StillPadding { length, rate }, 4, 24.0), [0, 1, 2, 3, 3, 3]);
}

#[test]
fn error_message_names_the_cause() {
    let with_length = |length, chunk_size| controlled_rate(length, chunk_size, Default::default());
    let with_draw = |draw_fps, bias| controlled_rate(8, None, rate_control(draw_fps, bias));
    let narrow = RateControl { accept_fps: Some(4..=24), ..Default::default() };
    let whole_clip = |length, fps| Sampler::WholeClip { length: Some(length), fps: Some(fps) };
    for (sampler, fps, expected) in [
        (with_length(0, None), 30.0, "length must be at least 1, got 0"),
        (with_length(4, Some(0)), 30.0, "chunk_size must be at least 1, got 0"),
        (with_length(9, Some(8)), 30.0, "length must be at most chunk_size 8, got 9"),
        (with_length(21, None), 30.0, "video of 20 frames is too short for length 21"),
        (with_draw(4..=10, 0.0), 30.0, "too short for 8 frames at a stride of 3"),
        (controlled_rate(8, None, narrow), 30.0, "accept_fps is 4 to 24, but the video has 30 fps"),
        (with_length(8, None), 0.5, "fps must round to at least 1, got 0.5"),
        (with_length(8, None), f64::NAN, "fps must be a number above 0, not NaN"),
        (with_draw(0..=0, 0.0), 30.0, "draw_fps must contain a rate above 0"),
        (with_draw(1..=9, f64::NAN), 30.0, "low_fps_bias must be finite"),
        (lower_rate(1, 4.0..=30.0), 30.0, "length must be at least 2"),
        (lower_rate(4, 0.0..=30.0), 30.0, "fps must be a number above 0"),
        (lower_rate(4, 11.0..=14.0), 30.0, "no stride gives 4 frames at 11 to 14 fps"),
        (whole_clip(19, 30), 30.0, "must have 19 frames, got 20"),
        (whole_clip(20, 24), 30.0, "must have 24 fps, got 30"),
    ] {
        let error = sampler.window(20, fps, 0).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn boundary_values_cause_no_panic_or_out_of_range_index() {
    let sizes = [0, 1, 2, 7, 1 << 40, usize::MAX];
    let pairs = || sizes.into_iter().flat_map(|first| sizes.map(|second| (first, second)));
    for (length, chunk_size) in pairs() {
        let (length, chunk_size, rate) = (Some(length), Some(chunk_size), rate_control(0..=9, 1.0));
        for sampler in [
            Sampler::ControlledRate { length, chunk_size, rate: rate.clone() },
            Sampler::LowerRate { length, chunk_size, fps: 1e-9..=f64::INFINITY },
            Sampler::Basic { length, rate: rate.clone() },
            Sampler::StillPadding { length, rate },
        ] {
            for (frame_count, fps) in pairs() {
                let Ok(window) = sampler.window(frame_count, fps as f64, 1) else { continue };
                assert_eq!(Some(window.indices().len()), length);
                let last_index = window.stop() - window.stride();
                assert!(last_index < frame_count, "{sampler:?} gave {window:?}");
            }
        }
    }
}

#[test]
fn window_is_stable_for_a_seed() {
    let window =
        controlled_rate(34, Some(256), rate_control(4..=24, 1.0)).window(900, 29.97, 7).unwrap();
    assert_eq!((window.chunk(), window.start(), window.stride()), (1, 272, 7));
}
