//! Integer conversion of YUV samples and alpha to 8-bit RGB.

use crate::types::Size;

/// The bits of precision beyond 8 with which an HDR signal enters tone mapping.
pub(super) const HDR_EXTRA_BITS: u32 = 2;

/// The matrix that relates YUV to RGB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Matrix {
    /// Standard definition, JPEG, and video without a tag.
    #[default]
    Bt601,
    /// High definition.
    Bt709,
    /// Ultra-high definition, with non-constant luminance.
    Bt2020,
    /// Early NTSC.
    Fcc,
    /// Early high definition.
    Smpte240,
}

/// The colour tags of a YUV frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Colour {
    /// The matrix.
    pub matrix: Matrix,
    /// Whether luma spans 0 to 255 and not 16 to 235.
    pub full_range: bool,
    /// The transfer function.
    pub transfer: Transfer,
}

/// A transfer function. HDR is assumed to have BT.2020 primaries and is tone-mapped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transfer {
    /// Standard dynamic range, which is not tone-mapped.
    #[default]
    Sdr,
    /// HDR by the perceptual quantiser of SMPTE ST 2084.
    Pq,
    /// HDR by hybrid log-gamma, which phones record.
    Hlg,
}

impl Transfer {
    /// From a code point of ITU-T H.273.
    pub(crate) fn from_h273_code(code: u32) -> Self {
        match code {
            16 => Self::Pq,
            18 => Self::Hlg,
            _ => Self::Sdr,
        }
    }
}

/// The sample format of a YUV frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct YuvFormat {
    /// The base-2 logarithm of the horizontal and vertical chroma subsampling factors.
    pub chroma_shift: (u8, u8),
    /// Bits in a sample, 8 to 16. Above 8, a sample is a little-endian `u16`. A format that keeps
    /// its bits at the top of the word, such as P010, has a depth of 16.
    pub depth: u8,
    /// The colour tags.
    pub colour: Colour,
}

impl YuvFormat {
    /// 8-bit 4:2:0, the most common video format.
    pub const fn yuv420(colour: Colour) -> Self {
        Self { chroma_shift: (1, 1), depth: 8, colour }
    }

    pub(crate) fn chroma_size(self, luma: Size) -> Size {
        let (shift_x, shift_y) = self.chroma_shift;
        Size::new(luma.width.div_ceil(1 << shift_x), luma.height.div_ceil(1 << shift_y))
    }

    pub(crate) fn sample_bytes(self) -> usize {
        if self.depth > 8 { 2 } else { 1 }
    }
}

/// The fractional bits of the coefficients in a [`YuvToRgb`].
const COEFFICIENT_BITS: u32 = 13;

/// The fixed-point coefficients that convert one frame. The kernels read this layout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::NoUninit)]
#[repr(C)]
pub(crate) struct YuvToRgb {
    pub luma_zero: i32,
    pub chroma_zero: i32,
    pub luma: i32,
    pub v_to_red: i32,
    pub u_to_green: i32,
    pub v_to_green: i32,
    pub u_to_blue: i32,
    /// The right shift of the rounded sum of the products. If 0, each product is truncated instead.
    pub shift: u32,
    /// The maximum result: 255, or `255 << HDR_EXTRA_BITS` for a signal that is tone-mapped next.
    pub max: i32,
}

impl YuvToRgb {
    /// The references convert 8-bit 4:2:0 and 4:2:2 of even height with FFmpeg's fast path, which
    /// truncates each product. All other formats use the exact formula, rounded once.
    pub fn new(format: YuvFormat, height: usize) -> Self {
        // FFmpeg's coefficients for limited range, with 16 fractional bits. They derive from
        // rounded luma weights, so recomputed ones would differ in the last bit.
        let chroma = match format.colour.matrix {
            Matrix::Bt601 => [104_597, -25_675, -53_279, 132_201],
            Matrix::Bt709 => [117_489, -13_975, -34_925, 138_438],
            Matrix::Bt2020 => [110_013, -12_277, -42_626, 140_363],
            Matrix::Fcc => [104_448, -24_759, -53_109, 132_798],
            Matrix::Smpte240 => [117_579, -16_907, -35_559, 136_230],
        };
        let (black, luma, chroma) = match format.colour.full_range {
            true => (0, 1 << 16, chroma.map(|coefficient| coefficient * 224 / 255)),
            false => (16, (255 << 16) / 219, chroma),
        };
        let narrow = |coefficient: i32| (coefficient + 4) >> (16 - COEFFICIENT_BITS);
        let [v_to_red, u_to_green, v_to_green, u_to_blue] = chroma.map(narrow);
        let extra_bits = u32::from(format.depth) - 8;
        let hdr_bits = if format.colour.transfer == Transfer::Sdr { 0 } else { HDR_EXTRA_BITS };
        let truncates = extra_bits + hdr_bits == 0
            && matches!(format.chroma_shift, (1, 0 | 1))
            && height.is_multiple_of(2);
        Self {
            luma_zero: black << extra_bits,
            chroma_zero: 128 << extra_bits,
            luma: narrow(luma),
            v_to_red,
            u_to_green,
            v_to_green,
            u_to_blue,
            shift: if truncates { 0 } else { COEFFICIENT_BITS + extra_bits - hdr_bits },
            max: 255 << hdr_bits,
        }
    }

    pub fn truncates(&self) -> bool {
        self.shift == 0
    }

    /// Converts one pixel. This is the definition that every fast path reproduces.
    #[inline(always)]
    pub fn convert(&self, [y, u, v]: [u16; 3]) -> [u16; 3] {
        let (term_shift, rounding) = match self.truncates() {
            true => (COEFFICIENT_BITS, 0),
            false => (0, 1 << (self.shift - 1)),
        };
        let (u, v) = (i32::from(u) - self.chroma_zero, i32::from(v) - self.chroma_zero);
        let term = |sample: i32, coefficient: i32| (sample * coefficient) >> term_shift;
        let luma = term(i32::from(y) - self.luma_zero, self.luma) + rounding;
        let finish = |chroma: i32| ((luma + chroma) >> self.shift).min(self.max).max(0) as u16;
        [
            finish(term(v, self.v_to_red)),
            finish(term(u, self.u_to_green) + term(v, self.v_to_green)),
            finish(term(u, self.u_to_blue)),
        ]
    }

    /// The truncating [`Self::convert`] for two pixels that share their chroma. Each pair of bytes
    /// is a `u16` and every intermediate value fits 16 bits, so vectors need no shuffles.
    #[inline(always)]
    pub fn convert_pair(&self, lumas: u16, u: u16, v: u16) -> [u16; 3] {
        let term = |sample: u16, zero: i32, coefficient: i32| {
            let sample = sample as i16 - zero as i16;
            let (high, low) = ((coefficient >> 7) as i16, (coefficient & 127) as i16);
            (sample * high + ((sample * low) >> 7)) >> (COEFFICIENT_BITS - 7)
        };
        let [left, right] = [lumas & 0xff, lumas >> 8].map(|y| term(y, self.luma_zero, self.luma));
        let chroma = |sample, coefficient| term(sample, self.chroma_zero, coefficient);
        let byte = |sum: i16| sum.clamp(0, 255) as u16;
        let finish = |chroma: i16| byte(left + chroma) | byte(right + chroma) << 8;
        [
            finish(chroma(v, self.v_to_red)),
            finish(chroma(u, self.u_to_green) + chroma(v, self.v_to_green)),
            finish(chroma(u, self.u_to_blue)),
        ]
    }
}

/// Composites `sample`, with the opacity `alpha`, over a white background.
#[inline(always)]
pub(crate) fn composite_over_white(sample: u8, alpha: u8) -> u8 {
    let (sample, alpha) = (u16::from(sample), u16::from(alpha));
    ((sample * alpha + 255 * (255 - alpha) + 127) / 255) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coefficients_match_reference_decoders() {
        for (matrix, full_range, expected) in [
            (Matrix::Bt601, false, [9539, 13075, -3209, -6660, 16525]),
            (Matrix::Bt709, false, [9539, 14686, -1747, -4366, 17305]),
            (Matrix::Bt2020, false, [9539, 13752, -1535, -5328, 17545]),
            (Matrix::Bt601, true, [8192, 11485, -2819, -5850, 14516]),
            (Matrix::Bt709, true, [8192, 12901, -1534, -3835, 15201]),
        ] {
            let colour = Colour { matrix, full_range, ..Colour::default() };
            let to_rgb = YuvToRgb::new(YuvFormat::yuv420(colour), 2);
            let YuvToRgb { luma, v_to_red, u_to_green, v_to_green, u_to_blue, .. } = to_rgb;
            let actual = [luma, v_to_red, u_to_green, v_to_green, u_to_blue];
            assert_eq!(actual, expected, "{matrix:?}, full range: {full_range}");
        }
    }

    #[test]
    fn pair_conversion_matches_single_pixel_conversion() {
        use Matrix::*;
        for (matrix, full_range) in [Bt601, Bt709, Bt2020, Fcc, Smpte240]
            .into_iter()
            .flat_map(|matrix| [(matrix, false), (matrix, true)])
        {
            let colour = Colour { matrix, full_range, ..Colour::default() };
            let to_rgb = YuvToRgb::new(YuvFormat::yuv420(colour), 2);
            for [u, v] in (0..=u16::MAX).map(|pair| pair.to_le_bytes().map(u16::from)) {
                let lumas = fastrand::u16(..);
                let [left, right] = lumas.to_le_bytes().map(|y| to_rgb.convert([y.into(), u, v]));
                let expected = [0, 1, 2].map(|i| left[i] | right[i] << 8);
                assert_eq!(to_rgb.convert_pair(lumas, u, v), expected);
            }
        }
    }

    #[test]
    fn high_bit_depths_reach_black_and_white_without_overflow() {
        for depth in [10, 12, 16] {
            let colour = Colour { matrix: Matrix::Bt2020, ..Colour::default() };
            let to_rgb = YuvToRgb::new(YuvFormat { chroma_shift: (1, 1), depth, colour }, 2);
            let scaled = |yuv: [u16; 3]| to_rgb.convert(yuv.map(|sample| sample << (depth - 8)));
            assert_eq!(scaled([16, 128, 128]), [0; 3]);
            assert_eq!(scaled([235, 128, 128]), [255; 3]);
            assert_eq!(to_rgb.convert([u16::MAX; 3])[2], 255);
        }
    }
}
