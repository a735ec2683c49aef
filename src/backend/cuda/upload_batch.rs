//! The contents of one upload: pixels in their decoded format, weights, tables and jobs.
//!
//! An upload batch is laid out before a staging buffer is chosen, since its size determines the
//! buffer. Until then its addresses start at [`PROVISIONAL_BASE`], where nothing is mapped.

use std::ops::Range;
use std::sync::Arc;

use fearless_simd::Level;

use super::source::Source;
use super::taps::Taps;
use crate::backend::cpu::unpack_row;
use crate::frame::{Channel, Encoding, Frame};

const PROVISIONAL_BASE: usize = 1 << 63;

/// Each part starts on its own memory sector.
const PART_ALIGNMENT: usize = 32;

enum Part<'a> {
    Borrowed(&'a [u8]),
    Owned(Vec<u8>),
    Taps(Arc<Taps>),
    /// `row_bytes` of each of `rows`, from a plane on the host.
    Rows {
        origin: Channel,
        row_bytes: usize,
        rows: Range<usize>,
    },
    /// Rows of a frame whose samples are too sparse to upload unconverted.
    Unpacked {
        frame: &'a Frame<'a>,
        rows: Range<usize>,
    },
}

#[derive(Default)]
pub(super) struct UploadBatch<'a> {
    /// The parts with their byte ranges, in order.
    parts: Vec<(Range<usize>, Part<'a>)>,
    /// The batch address of each added table or weight array, by its host address and length.
    addresses: std::collections::HashMap<(usize, usize), usize>,
    len: usize,
}

/// Rebases a provisional `address` to the buffer at `base`. Other addresses are unchanged.
pub(super) fn relocate_address(address: &mut u64, base: usize) {
    if (*address as usize).abs_diff(PROVISIONAL_BASE) < PROVISIONAL_BASE / 2 {
        *address = address.wrapping_sub(PROVISIONAL_BASE as u64).wrapping_add(base as u64);
    }
}

impl<'a> UploadBatch<'a> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Reserves `bytes` for a kernel to write, and returns their provisional address.
    pub fn reserve(&mut self, bytes: usize) -> usize {
        let address = PROVISIONAL_BASE + self.len;
        self.len += bytes.next_multiple_of(PART_ALIGNMENT);
        address
    }

    fn add_part(&mut self, bytes: usize, part: Part<'a>) -> usize {
        self.parts.push((self.len..self.len + bytes, part));
        self.reserve(bytes)
    }

    fn add_once(&mut self, bytes: &[u8], part: Part<'a>) -> usize {
        let key = (bytes.as_ptr().addr(), bytes.len());
        let address =
            self.addresses.get(&key).copied().unwrap_or_else(|| self.add_part(bytes.len(), part));
        self.addresses.insert(key, address);
        address
    }

    pub fn add_table(&mut self, table: &'a [u8]) -> usize {
        self.add_once(table, Part::Borrowed(table))
    }

    pub fn add_taps(&mut self, taps: &Arc<Taps>) -> usize {
        self.add_once(bytemuck::cast_slice(&taps.words), Part::Taps(taps.clone()))
    }

    pub fn add_bytes(&mut self, bytes: Vec<u8>) -> usize {
        self.add_part(bytes.len(), Part::Owned(bytes))
    }

    /// Adds `rows` of a frame on the host, each plane with a pitch that is aligned for the kernels.
    pub fn add_frame(&mut self, frame: &'a Frame<'a>, rows: Range<usize>) -> Source {
        let mut source =
            Source { rows: rows.clone(), is_padded: true, ..Source::from_frame(frame) };
        let (alpha, chroma_shift, sample_bytes) = match &mut source.encoding {
            Encoding::Rgb { alpha } => (alpha.as_mut(), (0, 0), 1),
            Encoding::Yuv(format) => (None, format.chroma_shift, format.sample_bytes()),
        };
        let mut pending: Vec<_> = source.channels.iter_mut().chain(alpha).enumerate().collect();
        if pending.iter().any(|(_, channel)| !(1..=4).contains(&channel.step)) {
            let bytes = 3 * Source::compute_line_pitch(source.width) * rows.len();
            let address = self.add_part(bytes, Part::Unpacked { frame, rows: rows.clone() });
            return Source::from_planar_rows(address, rows.start, source.width, rows);
        }
        pending.sort_by_key(|(_, channel)| channel.address);
        while let Some(&(index, &mut origin)) = pending.first() {
            // Interleaved channels are uploaded as one plane. Luma always has its own.
            let shift = |index: usize| if index == 0 { (0, 0) } else { chroma_shift };
            let in_plane = |(other, channel): &mut (usize, &mut Channel)| {
                let offset = channel.address.wrapping_sub(origin.address);
                (shift(*other), channel.pitch, channel.step)
                    == (shift(index), origin.pitch, origin.step)
                    && offset.wrapping_add(sample_bytes) <= origin.step as usize
            };
            let plane: Vec<_> = pending.extract_if(.., in_plane).collect();
            let ((shift_x, shift_y), step) = (shift(index), origin.step as usize);
            let width = source.width.div_ceil(1 << shift_x);
            let last_offset =
                plane.last().map_or(0, |(_, channel)| channel.address - origin.address);
            let row_bytes = (width - 1) * step + last_offset + sample_bytes;
            let pitch = (width.next_multiple_of(4) * step).next_multiple_of(16);
            let rows = rows.start >> shift_y..((rows.end - 1) >> shift_y) + 1;
            let skipped_bytes = rows.start * pitch;
            let address = self.add_part(rows.len() * pitch, Part::Rows { origin, row_bytes, rows });
            for (_, channel) in plane {
                channel.address = address - skipped_bytes + (channel.address - origin.address);
                channel.pitch = pitch as isize;
            }
        }
        source
    }

    /// Estimates the bytes that [`Self::add_frame`] adds for each row of `frame`.
    pub fn row_bytes(frame: &Frame<'_>) -> usize {
        let (mut probe, first) = (UploadBatch::default(), frame.rows().start);
        probe.add_frame(frame, first..first + 16);
        probe.len().div_ceil(16)
    }

    /// Writes the batch's bytes from offset `start`. The gaps between parts are not written.
    pub fn write(&self, start: usize, dst: &mut [u8]) {
        let (first, end) =
            (self.parts.partition_point(|(range, _)| range.end <= start), start + dst.len());
        for (range, part) in self.parts[first..].iter().take_while(|(range, _)| range.start < end) {
            let overlap = range.start.max(start)..range.end.min(end);
            let dst = &mut dst[overlap.start - start..overlap.end - start];
            part.write(range.len(), overlap.start - range.start, dst);
        }
    }
}

impl Part<'_> {
    /// Writes the bytes from offset `start` of this part, which has `length` bytes.
    fn write(&self, length: usize, start: usize, mut dst: &mut [u8]) {
        let mut copy = |bytes: &[u8]| dst.copy_from_slice(&bytes[start..][..dst.len()]);
        let rows = match self {
            Self::Borrowed(bytes) => return copy(bytes),
            Self::Owned(bytes) => return copy(bytes),
            Self::Taps(taps) => return copy(bytemuck::cast_slice(&taps.words)),
            Self::Rows { rows, .. } | Self::Unpacked { rows, .. } => rows,
        };
        let pitch = length / rows.len();
        let (mut y, mut skipped_bytes) = (rows.start + start / pitch, start % pitch);
        while !dst.is_empty() {
            let row;
            (row, dst) = dst.split_at_mut(dst.len().min(pitch - skipped_bytes));
            self.write_row(y, pitch, std::mem::take(&mut skipped_bytes), row);
            y += 1;
        }
    }

    /// Writes row `y`, which takes `pitch` bytes, from its byte offset `start`.
    fn write_row(&self, y: usize, pitch: usize, start: usize, dst: &mut [u8]) {
        match *self {
            Self::Rows { origin, row_bytes, .. } => {
                let pointer = std::ptr::with_exposed_provenance::<u8>(origin.address_at(0, y));
                // SAFETY: these bytes run from the first sample of a row of the frame to its last.
                #[allow(unsafe_code)]
                let row = unsafe { std::slice::from_raw_parts(pointer, row_bytes) };
                let row = &row[start.min(row_bytes)..row_bytes.min(start + dst.len())];
                dst[..row.len()].copy_from_slice(row);
            }
            Self::Unpacked { frame, .. } if dst.len() == pitch => {
                unpack_row(Level::new(), frame, y, dst);
            }
            Self::Unpacked { frame, .. } => {
                let mut row = vec![0; pitch];
                unpack_row(Level::new(), frame, y, &mut row);
                dst.copy_from_slice(&row[start..][..dst.len()]);
            }
            _ => unreachable!("only pixels are copied by rows"),
        }
    }
}
