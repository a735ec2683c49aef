//! The first stage: converts one stored row of any format to planar 8-bit RGB.
//!
//! These are scalar loops. Each is compiled for every instruction set with the common sample
//! strides as constants, so that the compiler vectorises them with shuffles.

#![allow(unsafe_code)]

use fearless_simd::{Level, dispatch};

use crate::frame::{Channel, Encoding, Frame, ToneMap, YuvFormat, YuvToRgb, composite_over_white};

/// The pixels that are buffered at once when a row needs several steps.
const CHUNK_PIXELS: usize = 512;

/// Writes the stored row `y` to `line`, whose thirds are red, green and blue.
pub(crate) fn unpack_row(level: Level, frame: &Frame<'_>, y: usize, line: &mut [u8]) {
    assert!(frame.is_on_host() && frame.rows().contains(&y));
    let (red, rest) = line.split_at_mut(line.len() / 3);
    let (green, blue) = rest.split_at_mut(red.len());
    let dst = [red, green, blue].map(|row| &mut row[..frame.stored_size().width]);
    // SAFETY: the frame borrows every sample of this row, and `dst` is as long as the row.
    dispatch!(level, _ => unsafe {
        match frame.encoding() {
            Encoding::Rgb { alpha } => unpack_rgb(frame.channels(), alpha, y, dst),
            Encoding::Yuv(format) => unpack_yuv(frame, format, y, dst),
        }
    });
}

/// # Safety
///
/// Row `y` of each channel must be readable for the length of the rows in `dst`.
#[inline(always)]
unsafe fn unpack_rgb(
    channels: [Channel; 3],
    alpha: Option<Channel>,
    y: usize,
    mut dst: [&mut [u8]; 3],
) {
    let width = dst[0].len();
    if let Some(pixel) = Channel::find_interleaved_base(channels).filter(|pixel| pixel.step == 3) {
        // SAFETY: the three channels together are all the bytes of the row.
        let row =
            unsafe { std::slice::from_raw_parts(to_pointer(pixel.address_at(0, y)), 3 * width) };
        let [r, g, b] = &mut dst;
        let (first, last) = if pixel == channels[0] { (r, b) } else { (b, r) };
        deinterleave(row.as_chunks().0, first, g, last);
    } else {
        for (channel, row) in channels.into_iter().zip(&mut dst) {
            // SAFETY: as this function requires.
            unsafe { gather::<u8, u8>(channel, 0, y, row) };
        }
    }
    let Some(alpha) = alpha else { return };
    for x in (0..width).step_by(CHUNK_PIXELS) {
        let opacity = &mut [0; CHUNK_PIXELS][..CHUNK_PIXELS.min(width - x)];
        // SAFETY: as this function requires.
        unsafe { gather::<u8, u8>(alpha, x, y, opacity) };
        for row in &mut dst {
            for (sample, &alpha) in row[x..].iter_mut().zip(&*opacity) {
                *sample = composite_over_white(*sample, alpha);
            }
        }
    }
}

#[inline(always)]
fn deinterleave(pixels: &[[u8; 3]], first: &mut [u8], second: &mut [u8], third: &mut [u8]) {
    for (((pixel, first), second), third) in pixels.iter().zip(first).zip(second).zip(third) {
        [*first, *second, *third] = *pixel;
    }
}

/// # Safety
///
/// The frame must be on the host and hold row `y`, and the rows in `dst` must be no longer.
#[inline(always)]
unsafe fn unpack_yuv(frame: &Frame<'_>, format: YuvFormat, y: usize, [r, g, b]: [&mut [u8]; 3]) {
    let to_rgb = frame.yuv_to_rgb();
    if to_rgb.truncates() && frame.channels()[0].step == 1 && r.len().is_multiple_of(2) {
        // SAFETY: as this function requires.
        return unsafe {
            unpack_pixel_pairs(frame.channels(), &to_rgb, y, y >> format.chroma_shift.1, [r, g, b])
        };
    }
    let mut samples = [[0_u16; CHUNK_PIXELS]; 3];
    let mut subsampled = [0_u16; CHUNK_PIXELS];
    for x in (0..r.len()).step_by(CHUNK_PIXELS) {
        let count = CHUNK_PIXELS.min(r.len() - x);
        for (index, (channel, full)) in frame.channels().into_iter().zip(&mut samples).enumerate() {
            let (shift_x, shift_y) = if index == 0 { (0, 0) } else { format.chroma_shift };
            let dst = if shift_x == 0 { &mut *full } else { &mut subsampled };
            let dst = &mut dst[..count.div_ceil(1 << shift_x)];
            // SAFETY: these are the samples of the pixels `x..x + count` in row `y`.
            unsafe {
                match format.sample_bytes() {
                    1 => gather::<u8, u16>(channel, x >> shift_x, y >> shift_y, dst),
                    _ => gather::<u16, u16>(channel, x >> shift_x, y >> shift_y, dst),
                }
            }
            match shift_x {
                0 => {}
                1 => upsample::<2>(&subsampled, full),
                _ => upsample::<4>(&subsampled, full),
            }
        }
        let (r, g, b) = (&mut r[x..x + count], &mut g[x..x + count], &mut b[x..x + count]);
        match ToneMap::from_transfer(format.colour.transfer) {
            None => convert_pixels(samples.each_ref().map(|plane| &plane[..]), [r, g, b], |yuv| {
                to_rgb.convert(yuv).map(|value| value as u8)
            }),
            Some(tone_map) => convert_hdr(&samples, &to_rgb, tone_map, [r, g, b]),
        }
    }
}

/// The common video formats: 8 bits, with one chroma sample for two pixels.
///
/// # Safety
///
/// As for [`unpack_yuv`], and the luma samples must be contiguous.
#[inline(always)]
unsafe fn unpack_pixel_pairs(
    [luma, u, v]: [Channel; 3],
    to_rgb: &YuvToRgb,
    y: usize,
    chroma_y: usize,
    dst: [&mut [u8]; 3],
) {
    let [r, g, b] = dst.map(|row| row.as_chunks_mut::<2>().0);
    // SAFETY: as this function requires.
    let lumas: &[[u8; 2]] =
        unsafe { std::slice::from_raw_parts(to_pointer(luma.address_at(0, y)).cast(), r.len()) };
    let [mut us, mut vs] = [[0; CHUNK_PIXELS]; 2];
    for x in (0..lumas.len()).step_by(CHUNK_PIXELS) {
        let count = CHUNK_PIXELS.min(lumas.len() - x);
        // SAFETY: these are the samples of the pairs `x..x + count`.
        unsafe {
            gather::<u8, u16>(u, x, chroma_y, &mut us[..count]);
            gather::<u8, u16>(v, x, chroma_y, &mut vs[..count]);
        }
        let src = lumas[x..].iter().zip(&us).zip(&vs);
        let dst = r[x..].iter_mut().zip(&mut g[x..]).zip(&mut b[x..]);
        for (((&lumas, &u), &v), ((r, g), b)) in src.zip(dst) {
            let [red, green, blue] = to_rgb.convert_pair(u16::from_le_bytes(lumas), u, v);
            (*r, *g, *b) = (red.to_le_bytes(), green.to_le_bytes(), blue.to_le_bytes());
        }
    }
}

#[inline(always)]
fn upsample<const FACTOR: usize>(src: &[u16; CHUNK_PIXELS], dst: &mut [u16; CHUNK_PIXELS]) {
    for (dst, &sample) in dst.as_chunks_mut().0.iter_mut().zip(src) {
        *dst = [sample; FACTOR];
    }
}

#[inline(always)]
fn convert_hdr(
    samples: &[[u16; CHUNK_PIXELS]; 3],
    to_rgb: &YuvToRgb,
    tone_map: &ToneMap,
    mut dst: [&mut [u8]; 3],
) {
    /// Small enough for all stages to stay in the L1 cache.
    const PIXEL_COUNT: usize = 128;
    for x in (0..dst[0].len()).step_by(PIXEL_COUNT) {
        let mut signals = [[0; PIXEL_COUNT]; 3];
        let [r, g, b] = &mut signals;
        convert_pixels(samples.each_ref().map(|plane| &plane[x..]), [r, g, b], |yuv| {
            to_rgb.convert(yuv)
        });
        for (dst, bytes) in dst.iter_mut().zip(&tone_map.map_pixels(&signals)) {
            let count = PIXEL_COUNT.min(dst.len() - x);
            dst[x..x + count].copy_from_slice(&bytes[..count]);
        }
    }
}

#[inline(always)]
fn convert_pixels<T>(
    [y, u, v]: [&[u16]; 3],
    [r, g, b]: [&mut [T]; 3],
    pixel: impl Fn([u16; 3]) -> [T; 3],
) {
    for (((((r, g), b), &y), &u), &v) in r.iter_mut().zip(g).zip(b).zip(y).zip(u).zip(v) {
        [*r, *g, *b] = pixel([y, u, v]);
    }
}

/// Copies consecutive samples of type `S`, starting at (`x`, `y`).
///
/// # Safety
///
/// As many samples as `dst` holds must be readable there.
#[inline(always)]
unsafe fn gather<S: Copy, T: From<S>>(channel: Channel, x: usize, y: usize, dst: &mut [T]) {
    #[inline(always)]
    unsafe fn gather_with_stride<S: Copy, T: From<S>>(step: isize, src: *const u8, dst: &mut [T]) {
        for (index, dst) in (0..).zip(dst) {
            // SAFETY: as `gather` requires.
            *dst = unsafe { src.offset(index * step).cast::<S>().read_unaligned() }.into();
        }
    }
    let src = to_pointer(channel.address_at(x, y));
    // SAFETY: as this function requires.
    unsafe {
        match channel.step {
            1 => gather_with_stride::<S, T>(1, src, dst),
            2 => gather_with_stride::<S, T>(2, src, dst),
            4 => gather_with_stride::<S, T>(4, src, dst),
            step => gather_with_stride::<S, T>(step, src, dst),
        }
    }
}

fn to_pointer(address: usize) -> *const u8 {
    std::ptr::with_exposed_provenance(address)
}
