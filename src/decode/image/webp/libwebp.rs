//! libwebp's incremental decoder for one bitstream.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use libwebp_sys::{self as sys, VP8StatusCode, WEBP_CSP_MODE};

use crate::decode::Reader;
use crate::decode::image::error::{DecodeError, DecodeResult, corrupt};
use crate::decode::image::row_decoder::run_uninterruptible;
use crate::decode::riff::Bitstream;
use crate::frame::Channels;
use crate::runtime::{Reservation, allocate_zeroed, out_of_memory_error};
use crate::types::Size;

/// Small enough that the first rows are output long before the input ends.
const MIN_BLOCK_BYTES: u64 = 8 << 10;
/// libwebp copies all earlier input of a lossless bitstream on each append, so a block is at least
/// the bytes before it divided by this.
const BLOCK_GROWTH_DIVISOR: u64 = 32;

/// Estimates the peak memory of decoding `bitstream` to `channels`.
pub(super) fn estimate_decoder_bytes(bitstream: &Bitstream, channels: Channels) -> usize {
    let internal_bytes_per_pixel = match bitstream {
        Bitstream { is_lossless: true, .. } => 4,
        // The alpha plane, and 1 or 4 bytes for its lossless decoder.
        Bitstream { has_alpha: true, .. } => 3,
        _ => 0,
    };
    bitstream.size.area() * (channels.count() + internal_bytes_per_pixel)
}

pub(super) struct BitstreamDecoder<'a> {
    reader: Reader<'a>,
    /// The byte range of the input, and how much of it has been fed.
    input: Range<u64>,
    fed_bytes: u64,
    size: Size,
    channels: Channels,
    /// Created when the first rows are requested.
    state: Option<DecoderState>,
}

impl<'a> BitstreamDecoder<'a> {
    /// `input` is an entire file or the chunks of one bitstream. `channels` are RGB or RGBA.
    pub fn new(reader: Reader<'a>, input: Range<u64>, size: Size, channels: Channels) -> Self {
        Self { reader, input, fed_bytes: 0, size, channels, state: None }
    }

    pub fn pitch(&self) -> usize {
        self.size.width * self.channels.count()
    }

    /// Decodes as far as needed and returns the pixels of `rows`. It is not called after a failure.
    pub fn decode_rows(
        &mut self,
        rows: Range<usize>,
        reservation: &Option<Arc<Reservation>>,
    ) -> DecodeResult<&[u8]> {
        let mut state = match self.state.take() {
            Some(state) => state,
            None => DecoderState::new(self.size, self.channels)?,
        };
        while state.count_decoded_rows() < rows.end {
            let block = self.read_block()?;
            // A few bytes can encode every pixel, and libwebp has no cancellation callback.
            state = run_uninterruptible(self.size, reservation, move || {
                state.append(&block).map(|()| state)
            })?;
        }
        let pitch = self.pitch();
        Ok(&self.state.insert(state).pixels[rows.start * pitch..rows.end * pitch])
    }

    fn read_block(&mut self) -> DecodeResult<Vec<u8>> {
        let start = self.input.start + self.fed_bytes;
        let len = MIN_BLOCK_BYTES.max(self.fed_bytes / BLOCK_GROWTH_DIVISOR);
        let len @ 1.. = len.min(self.input.end.min(self.reader.len()).saturating_sub(start)) else {
            return Err(DecodeError::Truncated);
        };
        let mut block = allocate_zeroed(len as usize)?;
        self.reader.read_exact_at(&mut block, start)?;
        self.fed_bytes += len;
        Ok(block)
    }
}

/// A `WebPIDecoder` and the pixels that it writes.
struct DecoderState {
    decoder: NonNull<sys::WebPIDecoder>,
    pixels: Vec<u8>,
}

// SAFETY: the decoder belongs to this value alone, and starts no thread.
unsafe impl Send for DecoderState {}

impl DecoderState {
    fn new(size: Size, channels: Channels) -> DecodeResult<Self> {
        let pitch = size.width * channels.count();
        let mut pixels = allocate_zeroed(pitch * size.height)?;
        let mode = match channels {
            Channels::Rgb => WEBP_CSP_MODE::MODE_RGB,
            _ => WEBP_CSP_MODE::MODE_RGBA,
        };
        let (start, bytes) = (pixels.as_mut_ptr(), pixels.len());
        // SAFETY: the pixels outlive the decoder, which rejects a picture that does not fit them.
        let decoder = NonNull::new(unsafe { sys::WebPINewRGB(mode, start, bytes, pitch as _) });
        Ok(Self { decoder: decoder.ok_or_else(|| out_of_memory_error(bytes))?, pixels })
    }

    fn count_decoded_rows(&self) -> usize {
        let (decoder, mut row_count) = (self.decoder.as_ptr(), 0);
        // SAFETY: the decoder is live, and null stands for an output that is not requested.
        unsafe { sys::WebPIDecGetRGB(decoder, &mut row_count, null_mut(), null_mut(), null_mut()) };
        row_count as usize
    }

    fn append(&mut self, block: &[u8]) -> DecodeResult<()> {
        // SAFETY: the decoder is live, and copies the bytes.
        match unsafe { sys::WebPIAppend(self.decoder.as_ptr(), block.as_ptr(), block.len()) } {
            VP8StatusCode::VP8_STATUS_OK | VP8StatusCode::VP8_STATUS_SUSPENDED => Ok(()),
            VP8StatusCode::VP8_STATUS_OUT_OF_MEMORY => {
                Err(out_of_memory_error(self.pixels.len()).into())
            }
            _ => Err(corrupt!("invalid bitstream")),
        }
    }
}

impl Drop for DecoderState {
    fn drop(&mut self) {
        // SAFETY: `self` owns the decoder, which is not used again.
        unsafe { sys::WebPIDelete(self.decoder.as_ptr()) }
    }
}
