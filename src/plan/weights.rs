//! Fixed-point weights of the antialiased bicubic filter, as in Pillow and torchvision.
//!
//! The order of the floating-point operations determines the last bit: do not simplify them.

use std::ops::Range;

/// The quantisation of the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Precision {
    /// torchvision: the most fractional bits with which the largest weight fits an `i16`.
    Bits16,
    /// Pillow: 22 fractional bits.
    Bits22,
}

/// The resize of one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AxisResize {
    pub input: usize,
    /// The resized length, of which the central `output` pixels are computed.
    pub scaled: usize,
    pub output: usize,
    pub precision: Precision,
    /// Whether input and output indices count from the far end. The filter is slightly asymmetric,
    /// so this makes a mirrored frame bit-exact with one that was flipped before resizing.
    pub mirrored: bool,
}

impl AxisResize {
    /// A resize from `input` to `output` pixels without a crop.
    pub fn uncropped(input: usize, output: usize, precision: Precision) -> Self {
        Self { input, scaled: output, output, precision, mirrored: false }
    }

    pub fn is_identity(&self) -> bool {
        self.input == self.output && self.scaled == self.output
    }

    /// The upright offset of the center crop. As in torchvision, a half is rounded to even.
    pub fn crop_offset(&self) -> usize {
        ((self.scaled - self.output) as f64 / 2.0).round_ties_even() as usize
    }

    /// The index of the input pixel that contains the centre of the upright output `index`.
    pub fn nearest_input(&self, index: usize) -> usize {
        (2 * (index + self.crop_offset()) + 1) * self.input / (2 * self.scaled)
    }

    /// The input pixels that `outputs` depend on.
    pub fn input_range(&self, outputs: Range<usize>) -> Range<usize> {
        self.window(outputs.start).start..self.window(outputs.end - 1).end
    }

    /// The input pixels of the output `index`. Both ends increase with `index`.
    fn window(&self, index: usize) -> Range<usize> {
        if self.is_identity() {
            return index..index + 1;
        }
        let (centre, support) = (self.centre(index), 2.0 * self.filter_scale());
        let start = (centre - support + 0.5) as usize;
        let end = ((centre + support + 0.5) as usize).min(self.input);
        if self.mirrored { self.input - end..self.input - start } else { start..end }
    }

    /// The number of input pixels per output pixel.
    pub fn scale(&self) -> f64 {
        self.input as f64 / self.scaled as f64
    }

    /// The factor by which antialiasing widens the filter.
    fn filter_scale(&self) -> f64 {
        self.scale().max(1.0)
    }

    /// The centre of the output `index` in upright input coordinates.
    fn centre(&self, index: usize) -> f64 {
        let upright = if self.mirrored { self.output - 1 - index } else { index };
        ((upright + self.crop_offset()) as f64 + 0.5) * self.scale()
    }

    /// Fills `weights` for the `window` of the output `index`. They sum to 1.
    fn compute_weights(&self, index: usize, window: Range<usize>, weights: &mut [f64]) {
        let first = if self.mirrored { self.input - window.end } else { window.start };
        let (centre, inverse_scale) = (self.centre(index), 1.0 / self.filter_scale());
        for (input, weight) in (first..).zip(weights.iter_mut()) {
            *weight = evaluate_bicubic(((input as f64 - centre + 0.5) * inverse_scale).abs());
        }
        let sum: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= sum);
        if self.mirrored {
            weights.reverse();
        }
    }
}

fn evaluate_bicubic(t: f64) -> f64 {
    if t < 1.0 {
        (1.5 * t - 2.5) * t * t + 1.0
    } else if t < 2.0 {
        -0.5 * (((t - 5.0) * t + 8.0) * t - 4.0)
    } else {
        0.0
    }
}

/// Output `i` is `clamp((2^(shift - 1) + sum of row(i)[j] * input[starts[i] + j]) >> shift)`.
///
/// All rows have `taps` weights. Padding weights are zero and may lie past the end of the input.
pub(crate) struct Weights {
    pub shift: u32,
    pub taps: usize,
    pub starts: Vec<u32>,
    values: Vec<i32>,
}

impl Weights {
    /// Weights whose windows start at multiples of `alignment` and span a multiple of `tap_multiple` inputs.
    pub fn new(axis: AxisResize, alignment: usize, tap_multiple: usize) -> Self {
        let windows: Vec<_> = (0..axis.output).map(|index| axis.window(index)).collect();
        let max_length = windows.iter().map(|window| window.start % alignment + window.len()).max();
        let taps = max_length.unwrap_or(1).next_multiple_of(tap_multiple);
        let mut float_weights = vec![0.0; axis.output * taps];
        for (index, (window, row)) in windows.iter().zip(float_weights.chunks_mut(taps)).enumerate()
        {
            let weights = &mut row[window.start % alignment..][..window.len()];
            axis.compute_weights(index, window.clone(), weights);
        }
        let fixed_one = |shift: u32| f64::from(1 << shift);
        let shift = match axis.precision {
            Precision::Bits22 => 22,
            // The weights of cropped outputs also determine the shift.
            Precision::Bits16 if axis.scaled != axis.output => {
                Self::new(AxisResize { output: axis.scaled, ..axis }, 1, 1).shift
            }
            Precision::Bits16 => {
                let max_weight = float_weights.iter().copied().fold(0.0, f64::max);
                (0..22)
                    .find(|shift| 0.5 + max_weight * fixed_one(shift + 1) >= 32768.0)
                    .unwrap_or(22)
            }
        };
        let quantise =
            |weight: &f64| (weight * fixed_one(shift) + 0.5_f64.copysign(*weight)) as i32;
        let starts =
            windows.iter().map(|window| (window.start / alignment * alignment) as u32).collect();
        Self { shift, taps, starts, values: float_weights.iter().map(quantise).collect() }
    }

    pub fn row(&self, output: usize) -> &[i32] {
        &self.values[output * self.taps..][..self.taps]
    }
}

impl Precision {
    /// Splits two weights into the 16-bit halves of a word, for a pairwise dot product, and their
    /// low bytes. A 22-bit weight is `256 * half + byte`; a 16-bit weight is its half alone.
    pub fn split(self, pair: [i32; 2]) -> (u32, [u8; 2]) {
        let (halves, bytes) = match self {
            Self::Bits16 => (pair, [0; 2]),
            Self::Bits22 => (pair.map(|weight| weight >> 8), pair.map(|weight| weight as u8)),
        };
        (u32::from(halves[0] as u16) | u32::from(halves[1] as u16) << 16, bytes)
    }
}
