//! A frame in device memory, described for the kernels.

use std::ops::Range;

use super::abi::{self, BLOCK_SIDE, PixelLayout, SampleFormat};
use crate::error::{Error, Result};
use crate::frame::{Channel, Encoding, Frame, YuvToRgb};

#[derive(Clone, PartialEq)]
pub(super) struct Source {
    pub channels: [Channel; 3],
    pub encoding: Encoding,
    pub to_rgb: YuvToRgb,
    pub width: usize,
    pub rows: Range<usize>,
    /// Whether rows are readable up to the end of their last block.
    pub is_padded: bool,
}

impl Source {
    /// Describes `frame` at its own addresses.
    pub fn from_frame(frame: &Frame<'_>) -> Self {
        let (channels, encoding, to_rgb) = (frame.channels(), frame.encoding(), frame.yuv_to_rgb());
        let (width, rows) = (frame.stored_size().width, frame.rows());
        Self { channels, encoding, to_rgb, width, rows, is_padded: false }
    }

    /// The source with addresses relative to `origin`.
    pub fn relative_to(mut self, origin: usize) -> Self {
        let alpha = match &mut self.encoding {
            Encoding::Rgb { alpha } => alpha.as_mut(),
            Encoding::Yuv(_) => None,
        };
        for channel in self.channels.iter_mut().chain(alpha) {
            channel.address = channel.address.wrapping_sub(origin);
        }
        self
    }

    /// The bytes from one channel to the next in [`Self::from_planar_rows`].
    pub fn compute_line_pitch(width: usize) -> usize {
        width.next_multiple_of(16)
    }

    /// Lines of planar RGB whose row `origin` starts at `address`.
    pub fn from_planar_rows(
        address: usize,
        origin: usize,
        width: usize,
        rows: Range<usize>,
    ) -> Self {
        let pitch = Self::compute_line_pitch(width) as isize;
        let red =
            Channel { address, pitch: 3 * pitch, step: 1 }.offset_by(-3 * pitch * origin as isize);
        let channels = [0, 1, 2].map(|index| red.offset_by(index * pitch));
        let encoding = Encoding::Rgb { alpha: None };
        Self { channels, encoding, to_rgb: YuvToRgb::default(), width, rows, is_padded: true }
    }

    /// `tone_map` is the address of the tables that an HDR source needs.
    pub fn describe(&self, tone_map: usize) -> Result<abi::Source> {
        let (alpha, sample_format, (shift_x, shift_y)) = match self.encoding {
            Encoding::Rgb { alpha: None } => (Channel::default(), SampleFormat::Rgb, (0, 0)),
            Encoding::Rgb { alpha: Some(alpha) } => (alpha, SampleFormat::RgbAlpha, (0, 0)),
            Encoding::Yuv(format) => {
                let sample_format =
                    if format.depth > 8 { SampleFormat::Yuv16 } else { SampleFormat::Yuv8 };
                (Channel::default(), sample_format, format.chroma_shift)
            }
        };
        let mut channels = [abi::Channel::default(); 4];
        for (target, channel) in channels.iter_mut().zip(self.channels.into_iter().chain([alpha])) {
            let (Ok(pitch), Ok(step)) = (channel.pitch.try_into(), channel.step.try_into()) else {
                return Err(Error::argument(format!(
                    "on CUDA, a frame's strides must be under 2 GiB, got {} and {}",
                    channel.pitch, channel.step
                )));
            };
            *target = abi::Channel { address: channel.address as u64, pitch, step };
        }
        let (layout, starts) = self.detect_layout();
        let unaligned = starts.iter().any(|row| !is_aligned(*row, 4));
        // An unaligned row is read one word past its end, and RGBX one byte.
        let readable_width = match layout {
            PixelLayout::Other => 0,
            _ if unaligned => self.width.saturating_sub(BLOCK_SIDE),
            _ if self.is_padded => self.width.next_multiple_of(BLOCK_SIDE),
            PixelLayout::Packed4 => self.width - 1,
            _ => self.width,
        };
        Ok(abi::Source {
            channels,
            last_x: (self.width - 1) as u32,
            first_y: self.rows.start as u32,
            last_y: (self.rows.end - 1) as u32,
            word_block_count: (readable_width / BLOCK_SIDE) as u32,
            layout,
            unaligned: unaligned.into(),
            blue_first: (self.channels[2].address < self.channels[0].address).into(),
            sample_format,
            colour: self.to_rgb,
            chroma_shift: [shift_x.into(), shift_y.into()],
            unused: [0; 3],
            tone_map: tone_map as u64,
        })
    }

    /// The pixel layout, and the channels at which its word reads start.
    fn detect_layout(&self) -> (PixelLayout, [Channel; 3]) {
        let [first, second, third] = self.channels;
        let steps = self.channels.map(|channel| channel.step);
        match self.encoding {
            Encoding::Rgb { alpha: None } => match Channel::find_interleaved_base(self.channels) {
                Some(pixel) if pixel.step == 3 => (PixelLayout::Packed3, [pixel; 3]),
                Some(pixel) if pixel.step == 4 => (PixelLayout::Packed4, [pixel; 3]),
                _ if steps == [1; 3] => (PixelLayout::Planar, self.channels),
                _ => (PixelLayout::Other, self.channels),
            },
            Encoding::Yuv(format) if self.to_rgb.truncates() && format.chroma_shift == (1, 1) => {
                if steps == [1, 2, 2] && third == second.offset_by(1) {
                    (PixelLayout::Nv12, [first, second, second])
                } else if steps == [1; 3] && is_aligned(second, 2) && is_aligned(third, 2) {
                    (PixelLayout::I420, [first; 3])
                } else {
                    (PixelLayout::Other, self.channels)
                }
            }
            _ => (PixelLayout::Other, self.channels),
        }
    }
}

fn is_aligned(channel: Channel, alignment: usize) -> bool {
    (channel.address | channel.pitch as usize).is_multiple_of(alignment)
}
