//! BMP, in its Windows and OS/2 variants.

use std::io::{BufReader, Read, Seek, SeekFrom};

use super::error::{DecodeError, DecodeResult, corrupt, unsupported};
use super::row_decoder::{OpenedImage, RowDecoder, Strip};
use super::samples::{Palette, scale_to_u8, unpack_samples};
use crate::decode::Reader;
use crate::decode::peek::parse_little_endian;
use crate::frame::Channels;
use crate::runtime::allocate_zeroed;
use crate::types::{Orientation, Size};

const FILE_HEADER_BYTES: usize = 14;
/// The sizes of the info header, which identify its version.
const INFO_HEADER_BYTES: [u8; 8] = [OS2_HEADER_BYTES as u8, 16, 40, 52, 56, 64, 108, 124];
const OS2_HEADER_BYTES: usize = 12;
/// Both headers at their longest, and a full palette.
const HEAD_BYTES: usize = FILE_HEADER_BYTES + 124 + 4 * 256;

// The values of the compression field.
const BI_RGB: u32 = 0;
const BI_RLE8: u32 = 1;
const BI_RLE4: u32 = 2;
const BI_BITFIELDS: u32 = 3;
const BI_ALPHABITFIELDS: u32 = 6;

pub(super) fn has_signature(head: &[u8]) -> bool {
    head.starts_with(b"BM")
        && matches!(head.get(14..18), Some([bytes, 0, 0, 0]) if INFO_HEADER_BYTES.contains(bytes))
}

pub(super) fn open(mut reader: Reader<'_>) -> DecodeResult<OpenedImage<'_>> {
    let head: [u8; HEAD_BYTES] = reader.peek(0)?;
    let read_u32 = |offset: usize| parse_little_endian(&head[offset..offset + 4]) as u32;
    let read_u16 = |offset: usize| read_u32(offset) as u16;

    let info_bytes = usize::from(head[FILE_HEADER_BYTES]);
    let info_end = FILE_HEADER_BYTES + info_bytes;
    if reader.len() < info_end as u64 {
        return Err(DecodeError::Truncated);
    }
    let read_optional = |offset: usize| if offset < info_end { read_u32(offset) } else { 0 };
    let (width, height, bits, entry_bytes) = match info_bytes {
        OS2_HEADER_BYTES => (read_u16(18).into(), read_u16(20).into(), read_u16(24), 3),
        _ => (read_u32(18), read_u32(22) as i32, read_u16(28), 4),
    };
    if (width as i32) < 0 {
        return Err(corrupt!("negative width {}", width as i32));
    }
    let size = Size::new(width as usize, height.unsigned_abs() as usize);
    let compression = read_optional(30);

    // The masks have the same offsets whether they are part of the header or follow it.
    let masks = |alpha| PixelFormat::Masked([read_u32(54), read_u32(58), read_u32(62), alpha]);
    let (pixel, table_end) = match (compression, bits) {
        (BI_RGB, 1 | 2 | 4 | 8) | (BI_RLE8, 8) | (BI_RLE4, 4) => {
            let count = Some(read_optional(46) as usize).filter(|count| (1..=256).contains(count));
            let table = &head[info_end..][..count.unwrap_or(1 << bits) * entry_bytes];
            let colours = table.chunks(entry_bytes).map(|bgr| [bgr[2], bgr[1], bgr[0]]);
            (PixelFormat::Indexed(Box::new(Palette::new(colours))), info_end + table.len())
        }
        (BI_RGB, 16) => (PixelFormat::Masked([0x7c00, 0x03e0, 0x001f, 0]), info_end),
        (BI_RGB, 24 | 32) => (PixelFormat::Bgr, info_end),
        (BI_BITFIELDS, 16 | 24 | 32) if read_u32(54) == 0 => (PixelFormat::Bgr, info_end.max(66)),
        (BI_BITFIELDS, 16 | 24 | 32) => (masks(read_optional(66)), info_end.max(66)),
        (BI_ALPHABITFIELDS, 16 | 32) => (masks(read_u32(66)), info_end.max(70)),
        _ => {
            return Err(unsupported!("compression {compression} at {bits} bits"));
        }
    };
    if matches!((&pixel, bits), (PixelFormat::Bgr, 16)) {
        return Err(corrupt!("the colour masks are zero"));
    }
    // Some writers leave the palette out of this offset, and some leave it at zero.
    let start = Some(read_u32(10) as usize).filter(|&start| start > info_end).unwrap_or(table_end);
    reader.seek(SeekFrom::Start(start as u64))?;

    let channels = match pixel {
        PixelFormat::Masked([.., alpha]) if alpha != 0 => Channels::Rgba,
        _ => Channels::Rgb,
    };
    let (reader, bits) = (BufReader::new(reader), bits as u8);
    let row_decoder: Box<dyn RowDecoder> = match (compression, pixel) {
        (BI_RLE8 | BI_RLE4, PixelFormat::Indexed(palette)) => {
            Box::new(RleDecoder { reader, palette, bits, size, x: 0, y: 0 })
        }
        (_, pixel) => Box::new(RawDecoder { reader, pixel, bits, width: size.width, channels }),
    };
    // Rows are stored from the bottom up, unless the height is negative.
    let orientation = Orientation { flip_y: height > 0, ..Orientation::UPRIGHT };
    Ok(OpenedImage { size, orientation, channels, decoder_bytes: 4 * size.width, row_decoder })
}

enum PixelFormat {
    Indexed(Box<Palette>),
    /// A fourth byte is padding.
    Bgr,
    /// The bits of red, green, blue and alpha in a little-endian number.
    Masked([u32; 4]),
}

struct RawDecoder<'a> {
    reader: BufReader<Reader<'a>>,
    pixel: PixelFormat,
    bits: u8,
    width: usize,
    channels: Channels,
}

impl RowDecoder for RawDecoder<'_> {
    fn decode_strip(&mut self, strip: Strip<'_>) -> DecodeResult<()> {
        let mut row = allocate_zeroed((self.width * usize::from(self.bits)).div_ceil(8))?;
        let padding = row.len().next_multiple_of(4) - row.len();
        let (in_step, out_step) = (usize::from(self.bits / 8), self.channels.count());
        for (_, output) in strip.into_rows() {
            self.reader.read_exact(&mut row)?;
            self.reader.seek_relative(padding as i64)?;
            match &self.pixel {
                PixelFormat::Indexed(palette) => {
                    palette.expand(unpack_samples(&row, self.bits), output, self.channels);
                }
                PixelFormat::Bgr => {
                    let pixels = output.as_chunks_mut().0.iter_mut().zip(row.chunks_exact(in_step));
                    pixels.for_each(|(rgb, bgr)| *rgb = [bgr[2], bgr[1], bgr[0]]);
                }
                PixelFormat::Masked(masks) => {
                    for (pixel, bytes) in
                        output.chunks_exact_mut(out_step).zip(row.chunks_exact(in_step))
                    {
                        let word = parse_little_endian(bytes) as u32;
                        for (sample, mask) in pixel.iter_mut().zip(masks) {
                            let field = (word & mask).unbounded_shr(mask.trailing_zeros());
                            *sample = scale_to_u8(field, mask.count_ones());
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// A run-length coded image. Pixels that the runs skip have index 0.
struct RleDecoder<'a> {
    reader: BufReader<Reader<'a>>,
    palette: Box<Palette>,
    bits: u8,
    size: Size,
    /// The position of the next run, which can lie below the current row.
    x: usize,
    y: usize,
}

impl RowDecoder for RleDecoder<'_> {
    fn decode_strip(&mut self, strip: Strip<'_>) -> DecodeResult<()> {
        let mut indices = allocate_zeroed(self.size.width)?;
        for (row_index, output) in strip.into_rows() {
            indices.fill(0);
            self.expand_row(row_index, &mut indices)?;
            self.palette.expand(indices.iter().copied(), output, Channels::Rgb);
        }
        Ok(())
    }
}

impl RleDecoder<'_> {
    /// Writes the runs of row `row_index` to `indices`.
    fn expand_row(&mut self, row_index: usize, indices: &mut [u8]) -> DecodeResult<()> {
        let Self { reader, bits, size, x, y, .. } = self;
        let (mut code, mut literal) = ([0; 2], [0; 256]);
        // A file may omit the end-of-bitmap code after its last pixel.
        while *y == row_index && (*x < size.width || *y + 1 < size.height) {
            reader.read_exact(&mut code)?;
            let (count, packed) = match code {
                [0, 0] => {
                    (*x, *y) = (0, *y + 1);
                    continue;
                }
                [0, 1] => {
                    *y = size.height;
                    continue;
                }
                [0, 2] => {
                    reader.read_exact(&mut code)?;
                    (*x, *y) = (*x + usize::from(code[0]), *y + usize::from(code[1]));
                    continue;
                }
                [0, count] => {
                    let len = (usize::from(count) * usize::from(*bits)).div_ceil(16) * 2;
                    reader.read_exact(&mut literal[..len])?;
                    (usize::from(count), &literal[..len])
                }
                [count, byte] => {
                    literal[..count.into()].fill(byte);
                    (usize::from(count), &literal[..count.into()])
                }
            };
            // Some writers emit runs that exceed the row. Viewers clip them.
            let rest = indices.iter_mut().skip(*x).take(count);
            rest.zip(unpack_samples(packed, *bits)).for_each(|(target, index)| *target = index);
            *x += count;
        }
        Ok(())
    }
}
