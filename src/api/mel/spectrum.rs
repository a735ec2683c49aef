//! Computes the logarithms of mel bands from samples, one tile of frames at a time.
//!
//! The FFT runs per frame. The later stages treat the frames of a tile as SIMD lanes, so that the
//! compiler vectorizes them for each dispatched instruction set.

use std::f32::consts::{FRAC_1_SQRT_2, LOG10_2, LOG10_E};
use std::f64::consts::TAU;
use std::sync::{Arc, LazyLock};

use fearless_simd::{Level, dispatch};
use realfft::num_complex::Complex32;
use realfft::{RealFftPlanner, RealToComplex};

use super::filters::{BIN_COUNT, FFT_SAMPLES, Filter};

/// The distance in samples between the centres of consecutive frames.
pub(super) const HOP_SAMPLES: usize = 160;

pub(super) const TILE_FRAMES: usize = 16;

/// The lower bound to which a band's power is clamped.
const MIN_POWER: f32 = 1e-10;

/// One value for each frame of a tile.
pub(super) type Lanes = [f32; TILE_FRAMES];

struct Transform {
    fft: Arc<dyn RealToComplex<f32>>,
    hann: [f32; FFT_SAMPLES],
}

static TRANSFORM: LazyLock<Transform> = LazyLock::new(|| Transform {
    fft: RealFftPlanner::new().plan_fft_forward(FFT_SAMPLES),
    // Rounded as torch rounds it. Other rounding changes the quiet bands next to a loud tone.
    hann: std::array::from_fn(|i| 0.5 - 0.5 * (i as f32 * (TAU / FFT_SAMPLES as f64) as f32).cos()),
});

/// A recording, zero-padded to `length` samples and then reflection-padded at both ends.
#[derive(Clone, Copy)]
pub(super) struct Signal<'a> {
    pub samples: &'a [f32],
    pub length: usize,
}

impl Signal<'_> {
    pub fn frame_count(&self) -> usize {
        self.length / HOP_SAMPLES
    }

    /// The number of frames that overlap `samples`. Later frames contain only padding.
    pub fn nonzero_frame_count(&self) -> usize {
        (self.samples.len() + FFT_SAMPLES / 2).div_ceil(HOP_SAMPLES).min(self.frame_count())
    }

    /// Returns the samples centred on `frame`. Uses `edge_buffer` only if they include padding.
    #[inline(always)]
    fn get_frame_samples<'a>(
        &'a self,
        frame: usize,
        edge_buffer: &'a mut [f32; FFT_SAMPLES],
    ) -> &'a [f32; FFT_SAMPLES] {
        let start = (frame * HOP_SAMPLES).checked_sub(FFT_SAMPLES / 2);
        start.and_then(|start| self.samples.get(start..)?.first_chunk()).unwrap_or_else(|| {
            for (offset, value) in edge_buffer.iter_mut().enumerate() {
                let index = (frame * HOP_SAMPLES + offset).abs_diff(FFT_SAMPLES / 2);
                let mirrored = index.min((2 * (self.length - 1)).abs_diff(index));
                *value = self.samples.get(mirrored).copied().unwrap_or(0.0);
            }
            edge_buffer
        })
    }
}

/// Fills `output` with the log of each band, for the tiles from `first_tile` on, and returns the
/// maximum. The maximum exceeds [`f32::MAX_10_EXP`] if a sample is not finite.
pub(super) fn compute_log_bands(
    level: Level,
    signal: Signal<'_>,
    bank: &[Filter],
    first_tile: usize,
    output: &mut [Lanes],
) -> f32 {
    dispatch!(level, _ => compute_tiles(signal, bank, first_tile, output))
}

#[inline(always)]
fn compute_tiles(signal: Signal<'_>, bank: &[Filter], first: usize, output: &mut [Lanes]) -> f32 {
    let Transform { fft, hann } = &*TRANSFORM;
    let (mut edge_buffer, mut windowed) = ([0.0; FFT_SAMPLES], [0.0; FFT_SAMPLES]);
    let (mut spectrum, mut scratch) = ([Complex32::ZERO; BIN_COUNT], fft.make_scratch_vec());
    let (mut powers, mut peaks) = ([[0.0; TILE_FRAMES]; BIN_COUNT], [f32::MIN; TILE_FRAMES]);
    for (tile, bands) in (first..).zip(output.chunks_exact_mut(bank.len())) {
        for lane in 0..TILE_FRAMES {
            // Lanes past the end repeat the last frame, which does not change the peak.
            let frame = (tile * TILE_FRAMES + lane).min(signal.frame_count() - 1);
            let samples = signal.get_frame_samples(frame, &mut edge_buffer);
            for ((value, sample), weight) in windowed.iter_mut().zip(samples).zip(hann) {
                *value = sample * weight;
            }
            fft.process_with_scratch(&mut windowed, &mut spectrum, &mut scratch)
                .expect("the buffer lengths match the FFT plan");
            for (power, bin) in powers.iter_mut().zip(&spectrum) {
                power[lane] = bin.norm_sqr();
            }
        }
        for (band, filter) in bands.iter_mut().zip(bank) {
            let mut sums = [0.0; TILE_FRAMES];
            for (power, weight) in powers[filter.first_bin..].iter().zip(&filter.weights) {
                sums.iter_mut().zip(power).for_each(|(sum, power)| *sum += weight * power);
            }
            for lane in 0..TILE_FRAMES {
                band[lane] = compute_clamped_log10(sums[lane]);
                peaks[lane] = peaks[lane].max(band[lane]);
            }
        }
    }
    peaks.into_iter().fold(f32::MIN, f32::max)
}

/// The logarithm of `power` to base 10, within 2e-6, with no call or branch.
#[inline(always)]
pub(super) fn compute_clamped_log10(power: f32) -> f32 {
    // Unlike `max`, this propagates a NaN, whose exponent exceeds that of any finite value.
    let bits = if power < MIN_POWER { MIN_POWER } else { power }.to_bits() & !(1 << 31);
    // The power is 2^exponent times a mantissa between the square roots of a half and of two.
    let exponent = (bits as i32 - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let mantissa = f32::from_bits(bits.wrapping_sub((exponent << 23) as u32));
    // ln m = 2 artanh z, whose series is short because |z| < 0.172.
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    let square = z * z;
    let series = 2.0 + square * (2.0 / 3.0 + square * (2.0 / 5.0 + square * (2.0 / 7.0)));
    exponent as f32 * LOG10_2 + z * series * LOG10_E
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log10_is_accurate_and_exceeds_max_exponent_for_non_finite_input() {
        for step in 0..200_000 {
            let power = 10_f32.powf(step as f32 / 1e4 - 10.0);
            let error = f64::from(compute_clamped_log10(power)) - f64::from(power).log10();
            assert!(error.abs() < 2e-6, "{power} is off by {error}");
        }
        assert_eq!(compute_clamped_log10(0.0), compute_clamped_log10(MIN_POWER));
        for power in [f32::INFINITY, f32::NAN, -f32::NAN] {
            assert!(compute_clamped_log10(power) > f32::MAX_10_EXP as f32);
        }
    }
}
