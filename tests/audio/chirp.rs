//! A linear chirp, whose frequency identifies the time of any range of samples.

use std::f64::consts::TAU;
use std::ops::Range;
use std::path::{Path, PathBuf};

use framefeed::{Audio, AudioOptions, Source, decode_audio};
use test_support::MediaFixtures;

pub const SAMPLE_RATE: usize = 16_000;

/// Returns the `ffmpeg` arguments for an input of `seconds` at `rate` Hz.
pub fn format_chirp_input(seconds: u32, rate: u32) -> String {
    format!("-f lavfi -i aevalsrc=0.4*sin(2*PI*(100+20*t)*t):s={rate}:d={seconds}")
}

/// Encodes four seconds at 44.1 kHz.
pub fn encode_chirp(fixtures: &MediaFixtures, name: &str, options: &str) -> PathBuf {
    fixtures.run_ffmpeg(name, &format!("{} {options}", format_chirp_input(4, 44_100)), &[])
}

pub fn decode_full<'a>(source: impl Into<Source<'a>>) -> Audio {
    decode_audio(source, &AudioOptions::default()).unwrap()
}

pub fn decode_range(path: &Path, seconds: Range<f64>) -> Audio {
    decode_audio(path, &AudioOptions::default().between(seconds)).unwrap()
}

pub fn slice_seconds(samples: &[f32], seconds: Range<f64>) -> &[f32] {
    let to_index = |seconds: f64| (seconds * SAMPLE_RATE as f64).round() as usize;
    &samples[to_index(seconds.start)..to_index(seconds.end)]
}

pub fn compute_rms_error(a: &[f32], b: impl IntoIterator<Item = f32>) -> f32 {
    (a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f32>() / a.len() as f32).sqrt()
}

/// Asserts that `samples` equal the chirp from `start_seconds` on, to within a millisecond.
#[track_caller]
pub fn assert_matches_chirp(samples: &[f32], start_seconds: f64, description: &str) {
    let generate_chirp = |shift: i32| {
        let time = move |index: i32| start_seconds + f64::from(index + shift) / SAMPLE_RATE as f64;
        (0..).map(time).map(|t| (0.4 * (TAU * (100.0 + 20.0 * t) * t).sin()) as f32)
    };
    let min_error = (-16..=16)
        .map(|shift| compute_rms_error(samples, generate_chirp(shift)))
        .fold(f32::MAX, f32::min);
    assert!(min_error < 0.04, "{description}: the RMS error at {start_seconds} s is {min_error}");
}

#[track_caller]
pub fn assert_silent(samples: &[f32]) {
    assert!(!samples.is_empty() && samples.iter().all(|&sample| sample == 0.0));
}
