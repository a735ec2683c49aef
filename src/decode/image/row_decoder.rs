//! The interface of each format's decoder.

use std::ops::Range;
use std::sync::Arc;

use super::error::{DecodeResult, corrupt};
use crate::frame::Channels;
use crate::limits::Limits;
use crate::runtime::{Reservation, deadline};
use crate::types::{Orientation, Size};

/// A smaller image decodes within a few hundred milliseconds.
const MIN_ABANDONABLE_PIXELS: usize = 1 << 24;

/// An image whose header has been read.
pub(super) struct OpenedImage<'a> {
    /// The size before `orientation` is applied.
    pub size: Size,
    pub orientation: Orientation,
    pub channels: Channels,
    /// The estimated peak memory of the decoder.
    pub decoder_bytes: usize,
    pub row_decoder: Box<dyn RowDecoder + 'a>,
}

/// The destination of consecutive rows, and the options for decoding them.
pub(super) struct Strip<'a> {
    /// At least one row, without padding.
    pub pixels: &'a mut [u8],
    pub rows: Range<usize>,
    pub is_tone_mapped: bool,
    /// The argument of [`run_uninterruptible`].
    pub reservation: &'a Option<Arc<Reservation>>,
}

impl<'a> Strip<'a> {
    /// Iterates over the index and the pixels of each row.
    pub fn into_rows(self) -> impl Iterator<Item = (usize, &'a mut [u8])> {
        let pitch = self.pixels.len() / self.rows.len();
        self.rows.zip(self.pixels.chunks_exact_mut(pitch))
    }
}

pub(super) trait RowDecoder: Send {
    /// Fills `strip`. Strips are consecutive from row 0, and none follows an error.
    fn decode_strip(&mut self, strip: Strip<'_>) -> DecodeResult<()>;

    /// Whether the header tags the image as PQ or HLG.
    fn is_hdr(&self) -> bool {
        false
    }

    /// Whether the header declares restart markers, at which the file can be sliced.
    fn has_restart_markers(&self) -> bool {
        false
    }
}

pub(super) fn check_size(size: Size, limits: &Limits) -> DecodeResult<()> {
    if size.width == 0 || size.height == 0 {
        return Err(corrupt!("width and height must be at least 1, got {size}"));
    }
    Ok(limits.check_pixels(size.width, size.height)?)
}

/// Runs an uninterruptible library call that decodes an image of `size`: inline for a small image,
/// and otherwise with [`run_abandonable`].
pub(super) fn run_uninterruptible<T: Send + 'static>(
    size: Size,
    reservation: &Option<Arc<Reservation>>,
    decode: impl FnOnce() -> DecodeResult<T> + Send + 'static,
) -> DecodeResult<T> {
    if size.area() < MIN_ABANDONABLE_PIXELS {
        decode()
    } else {
        run_abandonable(reservation, decode)
    }
}

/// Runs `decode` so that a deadline [abandons](deadline::run_abandonable) it. It then holds
/// `reservation` until it returns.
pub(super) fn run_abandonable<T: Send + 'static>(
    reservation: &Option<Arc<Reservation>>,
    decode: impl FnOnce() -> DecodeResult<T> + Send + 'static,
) -> DecodeResult<T> {
    let reservation = reservation.clone();
    // Fields are dropped in order, so the memory is freed before the reservation is released.
    deadline::run_abandonable(move || (decode(), reservation))?.0
}
