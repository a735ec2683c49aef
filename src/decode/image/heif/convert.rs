//! Converts the planes of a HEIF image to rows of RGB or RGBA.

use super::planes::{ColourTags, Planes};
use crate::decode::image::error::{DecodeResult, unsupported};
use crate::decode::image::samples::unpremultiply;
use crate::frame::{Colour, Matrix, ToneMap, Transfer, YuvFormat, YuvToRgb};

pub(super) struct Converter {
    colour: Planes,
    alpha: Option<Planes>,
    is_premultiplied: bool,
    conversion: Conversion,
    is_bilinear: bool,
    /// One row of each plane at full width, with alpha last.
    rows: [Vec<u16>; 4],
    /// The nearer and the farther row of chroma.
    chroma: [Vec<u16>; 2],
}

enum Conversion {
    /// The planes hold green, blue and red.
    Identity,
    Libyuv(Libyuv),
    /// The conversion that video frames use.
    Standard(YuvToRgb, Option<&'static ToneMap>),
}

impl Converter {
    /// Pillow converts AVIF with libyuv, which interpolates chroma. Its HEIC plugin uses the
    /// nearest chroma sample, as video readers do.
    pub fn new(
        mut colour: Planes,
        alpha: Option<Planes>,
        is_premultiplied: bool,
        is_avif: bool,
    ) -> DecodeResult<Self> {
        let conversion = match get_yuv_colour(&colour)? {
            None => Conversion::Identity,
            Some(tags) => match Libyuv::new(tags).filter(|_| is_avif && !colour.is_grey()) {
                Some(libyuv) => {
                    colour.truncate_to_8_bits();
                    Conversion::Libyuv(libyuv)
                }
                None => {
                    let format = YuvFormat {
                        chroma_shift: (0, 0),
                        depth: colour.format.depth,
                        colour: tags,
                    };
                    let tone_map = ToneMap::from_transfer(tags.transfer);
                    Conversion::Standard(YuvToRgb::new(format, 1), tone_map)
                }
            },
        };
        let (rows, chroma) = Default::default();
        Ok(Self { colour, alpha, is_premultiplied, conversion, is_bilinear: is_avif, rows, chroma })
    }

    /// Fills `output` with the pixels of row `y`, starting at column `left`.
    pub fn write_row(&mut self, left: usize, y: usize, output: &mut [u8]) {
        self.colour.read_row(0, y, &mut self.rows[0]);
        (1..3).for_each(|plane| self.upsample_chroma(plane, y));
        self.alpha.iter().for_each(|alpha| alpha.read_row(0, y, &mut self.rows[3]));
        let [luma, u, v, opacity] = &self.rows;
        let channel_count = 3 + usize::from(self.alpha.is_some());
        for (x, pixel) in (left..).zip(output.chunks_exact_mut(channel_count)) {
            let yuv = [luma[x], u[x], v[x]];
            pixel[..3].copy_from_slice(&match &self.conversion {
                Conversion::Identity => [v, luma, u].map(|row| to_full_range(row[x], &self.colour)),
                Conversion::Libyuv(libyuv) => libyuv.convert(yuv),
                Conversion::Standard(to_rgb, None) => to_rgb.convert(yuv).map(|value| value as u8),
                Conversion::Standard(to_rgb, Some(map)) => map.map_pixel(to_rgb.convert(yuv)),
            });
            if let Some(alpha) = &self.alpha {
                pixel[3] = to_full_range(opacity[x], alpha);
                if self.is_premultiplied {
                    unpremultiply(pixel);
                }
            }
        }
    }

    /// Upsamples row `y` of chroma `plane` to full width. Interpolation along a subsampled axis
    /// weights the nearer and the farther sample 3:1.
    fn upsample_chroma(&mut self, plane: usize, y: usize) {
        let (planes, output, [near, far]) = (&self.colour, &mut self.rows[plane], &mut self.chroma);
        let ((shift_x, shift_y), width) = (planes.format.chroma_shift, planes.size.width);
        output.clear();
        if planes.is_grey() {
            return output.resize(width, 1 << (planes.format.depth - 1));
        }
        planes.read_row(plane, y >> shift_y, near);
        if !self.is_bilinear || shift_x == 0 {
            return output.extend((0..width).map(|x| near[x >> shift_x]));
        }
        let get_neighbour = |i: usize| if i % 2 == 1 { i + 1 } else { i.saturating_sub(1) };
        let far_y = if shift_y == 0 { y } else { get_neighbour(y).min(planes.size.height - 1) / 2 };
        planes.read_row(plane, far_y, far);
        let blend_rows = |x: usize| 3 * u32::from(near[x / 2]) + u32::from(far[x / 2]);
        output.extend((0..width).map(|x| {
            // libyuv does not interpolate the last column horizontally.
            let far_x = if x + 1 == width { x } else { get_neighbour(x) };
            ((3 * blend_rows(x) + blend_rows(far_x) + 8) >> 4) as u16
        }));
    }
}

/// Returns the colour space that the tags declare, or `None` if the planes are not YUV.
fn get_yuv_colour(planes: &Planes) -> DecodeResult<Option<Colour>> {
    let ColourTags { transfer, matrix, full_range } = planes.tags;
    let matrix = match matrix {
        _ if planes.is_grey() => Matrix::Bt601,
        0 => return Ok(None),
        1 => Matrix::Bt709,
        2 | 5 | 6 => Matrix::Bt601,
        4 => Matrix::Fcc,
        7 => Matrix::Smpte240,
        9 => Matrix::Bt2020,
        other => return Err(unsupported!("colour matrix {other}")),
    };
    Ok(Some(Colour { matrix, full_range, transfer }))
}

/// Scales a `sample` from the luma range of `planes` to `0..=255`.
fn to_full_range(sample: u16, planes: &Planes) -> u8 {
    let extra_bits = planes.format.depth - 8;
    let (black, range_len) = match planes.tags.full_range {
        true => (0, (256 << extra_bits) - 1),
        false => (16 << extra_bits, 219 << extra_bits),
    };
    ((u32::from(sample).saturating_sub(black) * 255 + range_len / 2) / range_len).min(255) as u8
}

/// libyuv's arithmetic on 8-bit samples: coefficients of six fractional bits, at most 128, and luma
/// widened to 16 bits before it is scaled.
struct Libyuv {
    luma: i32,
    /// The black level offset, plus 0.5 for rounding.
    bias: i32,
    chroma: [i32; 4],
}

impl Libyuv {
    fn new(Colour { matrix, full_range, transfer }: Colour) -> Option<Self> {
        let (luma, bias, chroma) = match (matrix, full_range) {
            (Matrix::Bt601, true) => (16320, 32, [90, 22, 46, 113]),
            (Matrix::Bt709, true) => (16320, 32, [101, 12, 30, 119]),
            (Matrix::Bt2020, true) => (16320, 32, [94, 11, 37, 120]),
            (Matrix::Bt601, false) => (18997, -1160, [102, 25, 52, 128]),
            (Matrix::Bt709, false) => (18997, -1160, [115, 14, 34, 128]),
            (Matrix::Bt2020, false) => (19003, -1160, [107, 12, 42, 128]),
            _ => return None,
        };
        (transfer == Transfer::Sdr).then_some(Self { luma, bias, chroma })
    }

    fn convert(&self, yuv: [u16; 3]) -> [u8; 3] {
        let [y, u, v] = yuv.map(i32::from);
        let [v_to_red, u_to_green, v_to_green, u_to_blue] = self.chroma;
        let (luma, u, v) = (((y * 0x0101 * self.luma) >> 16) + self.bias, u - 128, v - 128);
        [v * v_to_red, -u * u_to_green - v * v_to_green, u * u_to_blue]
            .map(|chroma| ((luma + chroma) >> 6).clamp(0, 255) as u8)
    }
}
