//! YCbCr outside JPEG compression (TIFF 6.0, section 21), with the rounding of Pillow's libtiff.

use std::io::{Read, Seek};

use crate::decode::image::error::{DecodeResult, unsupported};
use crate::decode::image::ifd::Directory;
use crate::runtime::allocate_zeroed;
use crate::types::Size;

const COEFFICIENTS: u64 = 529;
const SUBSAMPLING: u64 = 530;
const REFERENCE_BLACK_WHITE: u64 = 532;

pub(super) struct YCbCr {
    /// The pixels that share one pair of chroma samples.
    pub block: Size,
    /// The full-range value of each code of Y, Cb and Cr.
    levels: [[i64; 256]; 3],
    /// The weights of Cr in red, of Cr and Cb in green, and of Cb in blue, in units of 2⁻¹⁶.
    weights: [i64; 4],
}

impl YCbCr {
    pub fn read(tags: &mut Directory<impl Read + Seek>) -> DecodeResult<Self> {
        let block = match tags.read_values(SUBSAMPLING)?[..] {
            [] => Size::new(2, 2),
            [width @ (1 | 2 | 4), height @ (1 | 2 | 4)] => Size::new(width as _, height as _),
            ref factors => return Err(unsupported!("YCbCr subsampling {factors:?}")),
        };
        let mut read_rationals = |tag| -> DecodeResult<Vec<f32>> {
            let divide = |&[numerator, denominator]: &[u64; 2]| {
                (numerator as f64 / denominator.max(1) as f64) as f32
            };
            Ok(tags.read_values(tag)?.as_chunks().0.iter().map(divide).collect())
        };
        let [red, green, blue] =
            read_rationals(COEFFICIENTS)?.try_into().unwrap_or([0.299, 0.587, 0.114]);
        let (cr, cb) = (2.0 - 2.0 * red, 2.0 - 2.0 * blue);
        let weights = [cr, red * cr / green, blue * cb / green, cb]
            .map(|weight: f32| (weight.clamp(0.0, 2.0) * 65536.0).round() as i64);
        let ranges: [f32; 6] = (read_rationals(REFERENCE_BLACK_WHITE)?.try_into())
            .unwrap_or([0.0, 255.0, 128.0, 255.0, 128.0, 255.0]);
        let levels = [(0, 255.0), (2, 127.0), (4, 127.0)].map(|(index, max_level)| {
            let (black, white) = (ranges[index], ranges[index + 1]);
            let to_level = |code| (code as f32 - black.trunc()) * max_level / (white - black);
            std::array::from_fn(|code| to_level(code).clamp(-4096.0, 4096.0) as i64)
        });
        Ok(Self { block, levels, weights })
    }

    /// The bytes that store a chunk of `size`. Each block is its Y samples, then Cb and Cr.
    pub fn compute_stored_bytes(&self, size: Size) -> usize {
        let Size { width, height } = self.block;
        size.width.div_ceil(width) * size.height.div_ceil(height) * (width * height + 2)
    }

    /// Expands the `blocks` of a chunk of `size` to three samples for each pixel.
    pub fn upsample(&self, blocks: &[u8], size: Size) -> DecodeResult<Vec<u8>> {
        let (Size { width, height }, luma_count) = (self.block, self.block.area());
        let mut pixels = allocate_zeroed(3 * size.area())?;
        for (y, row) in pixels.as_chunks_mut().0.chunks_mut(size.width).enumerate() {
            let blocks =
                blocks.chunks(luma_count + 2).skip(y / height * size.width.div_ceil(width));
            for (pixels, block) in row.chunks_mut(width).zip(blocks) {
                for (pixel, &luma) in pixels.iter_mut().zip(&block[y % height * width..]) {
                    *pixel = [luma, block[luma_count], block[luma_count + 1]];
                }
            }
        }
        Ok(pixels)
    }

    pub fn convert_to_rgb(&self, codes: &[u8]) -> [u8; 3] {
        let [luma, cb, cr] = [0, 1, 2].map(|index| self.levels[index][usize::from(codes[index])]);
        let [red_cr, green_cr, green_cb, blue_cb] = self.weights;
        [red_cr * cr, -green_cr * cr - green_cb * cb, blue_cb * cb]
            .map(|difference| (luma + ((difference + (1 << 15)) >> 16)).clamp(0, 255) as u8)
    }
}
