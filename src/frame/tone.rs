//! Tone mapping from HDR to SDR.
//!
//! Every curve is a table built on the host. Between the tables there are only `f32` products and
//! sums in a fixed order, never fused, so both backends agree to the bit.

use std::sync::LazyLock;

use super::colour::{HDR_EXTRA_BITS, Transfer};

/// The luminance of SDR white in an HDR frame (ITU-R BT.2408), and the unit of linear light.
const WHITE_NITS: f64 = 203.0;
/// The luminance that maps to the brightest SDR white, and the peak of HLG's nominal display.
const PEAK_NITS: f64 = 1000.0;
/// Linear light up to this level is unchanged. Higher levels are compressed into `KNEE..=1`.
const KNEE: f64 = 0.5;

/// Tables over linear light are indexed by the top bits of an `f32`: 256 steps for each doubling,
/// from 2^-20, which is black in 8 bits, to 2^6, above PQ's 10,000 nits.
const STEP_SHIFT: u32 = 15;
const FIRST_STEP: i32 = (127 - 20) << 8;
const STEP_COUNT: usize = 26 << 8;

/// The tables for one transfer function. The kernels read this layout.
#[derive(Clone, Copy, bytemuck::NoUninit)]
#[repr(C)]
pub(crate) struct ToneMap {
    /// Weights of BT.2020 light: in luminance, and in each of BT.709's red, green and blue.
    mix: [[f32; 4]; 4],
    /// From signal to light.
    light: [f32; 256 << HDR_EXTRA_BITS],
    /// From luminance to the factor for all three channels, which keeps the hue.
    gain: [f32; STEP_COUNT],
    /// From light to 8-bit SDR.
    encode: [u8; STEP_COUNT],
}

impl ToneMap {
    pub fn from_transfer(transfer: Transfer) -> Option<&'static Self> {
        static PQ: LazyLock<ToneMap> = LazyLock::new(|| ToneMap::new(decode_pq, 1.0));
        static HLG: LazyLock<ToneMap> = LazyLock::new(|| ToneMap::new(decode_hlg, 1.2));
        match transfer {
            Transfer::Sdr => None,
            Transfer::Pq => Some(&PQ),
            Transfer::Hlg => Some(&HLG),
        }
    }

    fn new(decode: fn(f64) -> f64, system_gamma: f64) -> Self {
        let midpoint = |step: usize| {
            let bits = (step as u32 + FIRST_STEP as u32) << STEP_SHIFT | 1 << (STEP_SHIFT - 1);
            f64::from(f32::from_bits(bits))
        };
        let peak = PEAK_NITS / WHITE_NITS;
        let display_light =
            |luminance: f64| roll_off(peak * (luminance / peak).powf(system_gamma), peak);
        let max_code = f64::from(255 << HDR_EXTRA_BITS);
        Self {
            mix: [
                [0.2627, 0.6780, 0.0593, 0.0],
                [1.6605, -0.5876, -0.0729, 0.0],
                [-0.1246, 1.1329, -0.0083, 0.0],
                [-0.0182, -0.1006, 1.1188, 0.0],
            ],
            light: std::array::from_fn(|i| {
                (decode((i as f64 / max_code).min(1.0)) / WHITE_NITS) as f32
            }),
            gain: std::array::from_fn(|step| {
                (display_light(midpoint(step)) / midpoint(step)) as f32
            }),
            encode: std::array::from_fn(|step| match step {
                0 => 0,
                _ => (255.0 * midpoint(step).min(1.0).powf(1.0 / 2.4)).round() as u8,
            }),
        }
    }

    #[inline(always)]
    pub fn map_pixel(&self, signal: [u16; 3]) -> [u8; 3] {
        self.map_pixels(&signal.map(|sample| [sample])).map(|[byte]| byte)
    }

    /// Maps `N` pixels stage by stage, so that the arithmetic between the lookups is vectorised.
    #[inline(always)]
    pub fn map_pixels<const N: usize>(&self, signals: &[[u16; N]; 3]) -> [[u8; N]; 3] {
        let step = |light: f32| {
            ((light.to_bits() as i32 >> STEP_SHIFT) - FIRST_STEP).clamp(0, STEP_COUNT as i32 - 1)
                as u32
        };
        let light = |sample: u16| self.light[usize::from(sample) % self.light.len()];
        let [r, g, b] = [
            map_array(&signals[0], light),
            map_array(&signals[1], light),
            map_array(&signals[2], light),
        ];
        let mut mixed = [[0.0; N]; 4];
        for (mixed, row) in mixed.iter_mut().zip(&self.mix) {
            for i in 0..N {
                mixed[i] = r[i] * row[0] + g[i] * row[1] + b[i] * row[2];
            }
        }
        let gain = map_array(&map_array(&mixed[0], step), |step| self.gain[step as usize]);
        let mut bytes = [[0; N]; 3];
        for (bytes, lights) in bytes.iter_mut().zip(&mut mixed[1..]) {
            lights.iter_mut().zip(&gain).for_each(|(light, gain)| *light *= gain);
            *bytes = map_array(&map_array(lights, step), |step| self.encode[step as usize]);
        }
        bytes
    }
}

/// Like `array::map`, which is not inlined and so not compiled for each instruction set.
#[inline(always)]
fn map_array<A: Copy, B: Copy + Default, const N: usize>(
    input: &[A; N],
    map: impl Fn(A) -> B,
) -> [B; N] {
    let mut output = [B::default(); N];
    for i in 0..N {
        output[i] = map(input[i]);
    }
    output
}

/// Compresses `light` above `KNEE` with a continuous slope, so that `peak` maps to 1.
fn roll_off(light: f64, peak: f64) -> f64 {
    if light <= KNEE {
        return light;
    }
    let [excess, max_code] = [light, peak].map(|level| (level - KNEE) / (1.0 - KNEE));
    KNEE + (1.0 - KNEE)
        * (excess * (1.0 + excess / (max_code * max_code)) / (1.0 + excess)).min(1.0)
}

/// SMPTE ST 2084.
fn decode_pq(signal: f64) -> f64 {
    let power = signal.powf(32.0 / 2523.0);
    let ratio = (power - 107.0 / 128.0).max(0.0) / (2413.0 / 128.0 - 2392.0 / 128.0 * power);
    10_000.0 * ratio.powf(8192.0 / 1305.0)
}

/// ITU-R BT.2100, before the system gamma.
fn decode_hlg(signal: f64) -> f64 {
    PEAK_NITS
        * match signal <= 0.5 {
            true => signal * signal / 3.0,
            false => (((signal - 0.559_910_73) / 0.178_832_77).exp() + 0.284_668_92) / 12.0,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pq_and_hlg_map_bt2408_reference_levels_equally() {
        // Black, an 18% grey card (26 nits), diffuse white (203 nits) and the peak (1,000 nits).
        for (transfer, signals) in
            [(Transfer::Pq, [0.0, 0.38, 0.58, 0.752]), (Transfer::Hlg, [0.0, 0.38, 0.75, 1.0])]
        {
            let map = ToneMap::from_transfer(transfer).unwrap();
            for (signal, expected) in signals.into_iter().zip([0, 108, 227, 255]) {
                let rgb = map.map_pixel([(signal * 1020.0_f64).round() as u16; 3]);
                assert!(rgb.iter().all(|v| v.abs_diff(expected) <= 1), "{transfer:?}: {rgb:?}");
            }
            let ramp: Vec<u8> = (0..=1020).map(|signal| map.map_pixel([signal; 3])[1]).collect();
            assert!(ramp.windows(2).all(|pair| pair[1] >= pair[0].saturating_sub(1)));
        }
    }
}
