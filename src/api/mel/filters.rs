//! Triangular mel filters on Slaney's scale, normalized to equal area.

use std::sync::LazyLock;

use crate::error::{Error, Result};

pub(super) const SAMPLE_RATE_HZ: usize = 16_000;

/// The number of samples in a frame, and the number of frequency bins in its spectrum.
pub(super) const FFT_SAMPLES: usize = 400;
pub(super) const BIN_COUNT: usize = FFT_SAMPLES / 2 + 1;

/// The mel scale is linear up to this frequency, and logarithmic above it.
const KNEE_HZ: f64 = 1000.0;
const KNEE_MELS: f64 = 15.0;

/// Above the knee, the frequency grows by a factor of 6.4 in 27 mels.
fn compute_log_step() -> f64 {
    6.4_f64.ln() / 27.0
}

fn convert_mels_to_hz(mels: f64) -> f64 {
    match mels < KNEE_MELS {
        true => KNEE_HZ * mels / KNEE_MELS,
        false => KNEE_HZ * (compute_log_step() * (mels - KNEE_MELS)).exp(),
    }
}

/// The nonzero weights of one band.
pub(super) struct Filter {
    pub first_bin: usize,
    pub weights: Vec<f32>,
}

/// Returns Whisper's filter bank with `band_count` bands, lowest band first.
pub(super) fn get_filter_bank(band_count: usize) -> Result<&'static [Filter]> {
    static BANKS: LazyLock<[Vec<Filter>; 2]> = LazyLock::new(|| [80, 128].map(build_filter_bank));
    let matching = BANKS.iter().find(|bank| bank.len() == band_count).map(Vec::as_slice);
    matching.ok_or_else(|| Error::argument(format!("n_mels must be 80 or 128, not {band_count}")))
}

fn build_filter_bank(band_count: usize) -> Vec<Filter> {
    let max_mels = KNEE_MELS + (SAMPLE_RATE_HZ as f64 / 2.0 / KNEE_HZ).ln() / compute_log_step();
    let build_filter = |band: usize| {
        let [low, peak, high] = [0, 1, 2].map(|edge| {
            convert_mels_to_hz(max_mels * (band + edge) as f64 / (band_count + 1) as f64)
        });
        let weights = (0..BIN_COUNT).map(|bin| {
            let hz = (bin * SAMPLE_RATE_HZ) as f64 / FFT_SAMPLES as f64;
            let height = ((hz - low) / (peak - low)).min((high - hz) / (high - peak));
            (height * 2.0 / (high - low)) as f32
        });
        let first_bin = weights.clone().take_while(|&weight| weight <= 0.0).count();
        Filter { first_bin, weights: weights.filter(|&weight| weight > 0.0).collect() }
    };
    (0..band_count).map(build_filter).collect()
}
