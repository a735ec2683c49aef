//! Paints the frames of an animation onto its canvas, with the rounding of libwebp's animation
//! decoder, which Pillow uses. That decoder keeps two full canvases and cannot be interrupted.

use std::sync::Arc;

use super::libwebp::{BitstreamDecoder, estimate_decoder_bytes};
use crate::decode::Reader;
use crate::decode::image::error::catch_decode_errors;
use crate::decode::riff::{Bitstream, FrameHeader};
use crate::error::Result;
use crate::frame::Channels;
use crate::runtime::{Reservation, allocate_zeroed, deadline};
use crate::types::Size;

const ROWS_PER_DEADLINE_CHECK: usize = 256;

/// A frame whose header [is valid](FrameHeader::is_valid) for its canvas and its bitstream.
pub(in crate::decode) struct AnimationFrame {
    pub header: FrameHeader,
    pub bitstream: Bitstream,
}

pub(in crate::decode) struct Compositor {
    size: Size,
    /// RGBA. Rows that no frame covers never become resident.
    canvas: Vec<u8>,
    /// The last frame that was painted, and whether it was independent of the frames before it.
    previous: Option<(FrameHeader, bool)>,
    reservation: Option<Arc<Reservation>>,
}

impl Compositor {
    /// Estimates the peak memory of painting `frames` onto a canvas of `size`.
    pub fn estimate_bytes(size: Size, frames: &[AnimationFrame]) -> usize {
        let mut rows: Vec<_> = frames.iter().map(|frame| frame.header.rows.clone()).collect();
        rows.sort_unstable_by_key(|rows| rows.start);
        let (covered_row_count, _) = rows.into_iter().fold((0, 0), |(count, end), rows| {
            (count + rows.end.saturating_sub(rows.start.max(end)), rows.end.max(end))
        });
        let decoder_bytes =
            frames.iter().map(|frame| estimate_decoder_bytes(&frame.bitstream, Channels::Rgba));
        4 * size.width * covered_row_count + decoder_bytes.max().unwrap_or(0)
    }

    pub fn new(size: Size, reservation: Option<Arc<Reservation>>) -> Result<Self> {
        Ok(Self { size, canvas: allocate_zeroed(4 * size.area())?, previous: None, reservation })
    }

    pub fn canvas(&self) -> &[u8] {
        &self.canvas
    }

    /// Paints the next frame. A corrupt one leaves the canvas unchanged.
    pub fn paint_frame(&mut self, reader: &Reader<'_>, frame: &AnimationFrame) -> Result<()> {
        let AnimationFrame { header, bitstream } = frame;
        let (input, size) = (bitstream.chunks.clone(), header.size());
        let mut decoder = BitstreamDecoder::new(reader.clone(), input, size, Channels::Rgba);
        let (rows, reservation) = (0..size.height, &self.reservation);
        let pixels = catch_decode_errors("WebP", || decoder.decode_rows(rows, reservation))?;

        let replaces_canvas = size == self.size && !(header.is_blended && bitstream.has_alpha);
        let is_canvas_clear = self.previous.as_ref().is_none_or(|(previous, was_independent)| {
            previous.is_disposed && (*was_independent || previous.size() == self.size)
        });
        let is_independent = replaces_canvas || is_canvas_clear;
        let previous = self.previous.replace((header.clone(), is_independent));
        let disposed = previous.and_then(|(frame, _)| frame.is_disposed.then_some(frame));
        if let Some(disposed) = &disposed {
            self.update_rows(disposed, |_, row| row.fill([0; 4]))?;
        }
        self.update_rows(header, |y, row| {
            let source =
                &pixels.as_chunks().0[(y - header.rows.start) * size.width..][..size.width];
            if is_independent || !header.is_blended {
                return row.copy_from_slice(source);
            }
            // Blending over a cleared pixel would round its colour down.
            let cleared = disposed.as_ref().filter(|disposed| disposed.rows.contains(&y));
            for ((x, pixel), &source) in header.columns.clone().zip(row).zip(source) {
                let is_cleared = cleared.is_some_and(|cleared| cleared.columns.contains(&x));
                *pixel = if is_cleared { source } else { blend_pixel(source, *pixel) };
            }
        })
    }

    /// Calls `update` with the index and the pixels of each canvas row that `frame` covers.
    fn update_rows(
        &mut self,
        frame: &FrameHeader,
        update: impl Fn(usize, &mut [[u8; 4]]),
    ) -> Result<()> {
        for y in frame.rows.clone() {
            if y.is_multiple_of(ROWS_PER_DEADLINE_CHECK) {
                deadline::check()?;
            }
            let row = &mut self.canvas.as_chunks_mut().0[y * self.size.width..];
            update(y, &mut row[frame.columns.clone()]);
        }
        Ok(())
    }
}

/// The "over" operator for straight alpha, with a 24-bit reciprocal in place of the division.
fn blend_pixel(source: [u8; 4], destination: [u8; 4]) -> [u8; 4] {
    let source_weight = match source[3] {
        0 => return destination,
        255 => return source,
        alpha => u32::from(alpha),
    };
    let destination_weight = u32::from(destination[3]) * (256 - source_weight) / 256;
    let alpha = source_weight + destination_weight;
    let reciprocal = (1 << 24) / alpha;
    let [red, green, blue] = [0, 1, 2].map(|channel| {
        let sum = u32::from(source[channel]) * source_weight
            + u32::from(destination[channel]) * destination_weight;
        ((sum * reciprocal) >> 24) as u8
    });
    [red, green, blue, alpha as u8]
}
