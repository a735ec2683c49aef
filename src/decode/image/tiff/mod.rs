//! TIFF and BigTIFF. For a multi-page file, the first page is decoded.
//!
//! Libraries decompress the strips and tiles. The `tiff` crate is not used, because it supports no
//! palettes, reversed bit order, Group 3, LZMA or subsampled YCbCr, and its JPEG output differs from
//! libjpeg's.

mod compression;
mod layout;
mod ycbcr;

use std::io::BufReader;

use self::compression::assemble_jpeg;
use self::layout::{Alpha, ColourModel, Compression, Layout};
use super::error::{DecodeError, DecodeResult};
use super::ifd::Directory;
use super::jpeg::Decompressor;
use super::orientation::{ORIENTATION_TAG, parse_xmp};
use super::range_reader::RangeReader;
use super::row_decoder::{OpenedImage, RowDecoder, Strip};
use super::samples::{cmyk_to_rgb, scale_to_u8, unpack_samples, unpremultiply};
use crate::decode::{Encoded, Reader};
use crate::frame::Channels;
use crate::limits::Limits;
use crate::runtime::allocate_zeroed;
use crate::types::{Orientation, Size};

const XMP_TAG: u64 = 700;
/// The window of zstd and LZMA at libtiff's default levels.
const WINDOW_BYTES: usize = 8 << 20;

pub(super) fn open<'a>(reader: Reader<'a>, limits: &Limits) -> DecodeResult<OpenedImage<'a>> {
    let mut tags = Directory::read(BufReader::new(reader.clone()))?;
    if tags.is_truncated {
        return Err(DecodeError::Truncated);
    }
    let layout = Layout::read(&mut tags, limits)?;
    let orientation = match tags.read_value(ORIENTATION_TAG) {
        Ok(Some(value)) => Some(Orientation::from_exif(value as u32)),
        _ => parse_xmp(&tags.read_bytes(XMP_TAG).unwrap_or_default()),
    };
    let orientation = orientation.unwrap_or(Orientation::UPRIGHT);
    let colour_count = if matches!(layout.model, ColourModel::Grey { .. }) { 1 } else { 3 };
    let channels = Channels::from_count(colour_count + usize::from(layout.alpha.is_some()))?;
    let size = layout.size;
    let mut tiff =
        TiffDecoder { file: RangeReader::new(reader), layout, channels, band: Vec::new() };
    let decoder_bytes = tiff.estimate_bytes();
    Ok(OpenedImage { size, orientation, channels, decoder_bytes, row_decoder: Box::new(tiff) })
}

struct TiffDecoder<'a> {
    file: RangeReader<'a>,
    layout: Layout,
    channels: Channels,
    /// The chunks that the current row crosses, decompressed, plane after plane.
    band: Vec<Vec<u8>>,
}

impl RowDecoder for TiffDecoder<'_> {
    fn decode_strip(&mut self, strip: Strip<'_>) -> DecodeResult<()> {
        let mut samples = allocate_zeroed(self.layout.size.width * self.layout.sample_count)?;
        for (y, row) in strip.into_rows() {
            if y.is_multiple_of(self.layout.chunk.height) {
                self.load_band(y)?;
            }
            self.gather_row(y, &mut samples);
            self.convert_row(&samples, row);
        }
        Ok(())
    }
}

impl TiffDecoder<'_> {
    /// Estimates the peak memory of decoding.
    fn estimate_bytes(&mut self) -> usize {
        let stored_bytes = self.layout.max_stored_bytes().min(self.file.file_bytes()) as usize;
        let codec_bytes = match self.layout.compression {
            Compression::None => 0,
            // An error is reported when the chunk is decoded.
            Compression::Jpeg { .. } => 2 * stored_bytes + self.estimate_jpeg_bytes().unwrap_or(0),
            Compression::Zstd | Compression::Lzma => {
                stored_bytes + self.layout.band_bytes().min(WINDOW_BYTES)
            }
            _ => stored_bytes,
        };
        self.layout.band_bytes() + codec_bytes + self.layout.size.width * self.layout.sample_count
    }

    /// Reads the JPEG header of the first chunk, if a progressive one would take much memory.
    fn estimate_jpeg_bytes(&mut self) -> Option<usize> {
        const MIN_CHUNK_PIXELS: usize = 1 << 22;
        const MAX_HEADER_BYTES: u64 = 64 << 10;
        let Compression::Jpeg { prefix, .. } = &self.layout.compression else { return None };
        let is_large = self.layout.chunk.area() >= MIN_CHUNK_PIXELS;
        let (offset, len) = self.layout.get_band_ranges(0).next().filter(|_| is_large)?;
        let mut input = Vec::new();
        self.file.append_range(offset, len.min(MAX_HEADER_BYTES), &mut input).ok()?;
        let stream = assemble_jpeg(prefix, &input).ok()?;
        let jpeg = Decompressor::open(Encoded::Borrowed(&stream).open().ok()?).ok()?;
        Some(jpeg.header().decoder_bytes)
    }

    fn load_band(&mut self, y: usize) -> DecodeResult<()> {
        let layout = &self.layout;
        let row_count = layout.chunk.height.min(layout.size.height - y);
        self.band.clear();
        for (offset, len) in layout.get_band_ranges(y) {
            // An uncompressed chunk is kept as it is read, so it is read without any excess.
            let len = match layout.compression {
                Compression::None => len.min(layout.compute_chunk_bytes(row_count) as u64),
                _ => len,
            };
            let mut input = Vec::new();
            self.file.append_range(offset, len, &mut input)?;
            let chunk = compression::decompress(input, layout, row_count)?;
            self.band.push(match layout.get_subsampled_model() {
                Some(model) => model.upsample(&chunk, Size::new(layout.chunk.width, row_count))?,
                None => chunk,
            });
        }
        Ok(())
    }

    /// Collects row `y` from the band, as a byte for each sample of each pixel.
    fn gather_row(&mut self, y: usize, samples: &mut [u8]) {
        let layout = &self.layout;
        let (row_bytes, column_count) = (layout.row_bytes(), layout.chunk_columns());
        for (index, chunk) in self.band.iter_mut().enumerate() {
            let row = &mut chunk[y % layout.chunk.height * row_bytes..][..row_bytes];
            if layout.has_predictor {
                undo_predictor(row, layout);
            }
            let (plane, column) = (index / column_count, index % column_count);
            let offset = column * layout.chunk.width * layout.sample_count + plane;
            if layout.bits == 8 && layout.plane_count == 1 {
                let len = row_bytes.min(samples.len() - offset);
                samples[offset..][..len].copy_from_slice(&row[..len]);
                continue;
            }
            let targets = samples[offset..].iter_mut().step_by(layout.plane_count);
            let targets = targets.take(layout.chunk.width * layout.chunk_samples());
            let high_bytes = row.iter().skip(usize::from(!layout.is_big_endian)).step_by(2);
            let store = |(target, sample): (&mut u8, u8)| *target = sample;
            match layout.bits {
                16 => targets.zip(high_bytes.copied()).for_each(store),
                8 => targets.zip(row.iter().copied()).for_each(store),
                bits => targets.zip(unpack_samples(row, bits)).for_each(store),
            }
        }
    }

    fn convert_row(&self, samples: &[u8], output: &mut [u8]) {
        let Layout { model, alpha, bits, .. } = &self.layout;
        let is_identity =
            matches!(model, ColourModel::Rgb | ColourModel::Grey { is_inverted: false })
                && *bits >= 8
                && *alpha != Some(Alpha::Premultiplied);
        if is_identity && samples.len() == output.len() {
            return output.copy_from_slice(samples);
        }
        // 255 is a multiple of the largest sample of 1, 2, 4 and 8 bits.
        let factor = scale_to_u8(1, u32::from(*bits).min(8));
        let pixels = samples.chunks_exact(self.layout.sample_count);
        for (source, pixel) in pixels.zip(output.chunks_exact_mut(self.channels.count())) {
            let scale = |index: usize| source[index] * factor;
            match model {
                ColourModel::Grey { is_inverted } => {
                    pixel[0] = if *is_inverted { !scale(0) } else { scale(0) }
                }
                ColourModel::Indexed(palette) => {
                    pixel[..3].copy_from_slice(&palette.get_colour(source[0]))
                }
                ColourModel::Rgb => pixel[..3].copy_from_slice(&[0, 1, 2].map(scale)),
                ColourModel::YCbCr(model) => {
                    pixel[..3].copy_from_slice(&model.convert_to_rgb(source))
                }
                ColourModel::Cmyk => {
                    pixel[..3].copy_from_slice(&cmyk_to_rgb([0, 1, 2, 3].map(scale)))
                }
            }
            if let Some(alpha) = alpha {
                pixel[pixel.len() - 1] = scale(model.sample_count());
                if *alpha == Alpha::Premultiplied {
                    unpremultiply(pixel);
                }
            }
        }
    }
}

/// Undoes the predictor that stores each sample as its difference from the pixel before.
fn undo_predictor(row: &mut [u8], layout: &Layout) {
    let step = layout.chunk_samples();
    if layout.bits == 8 {
        return (step..row.len()).for_each(|i| row[i] = row[i].wrapping_add(row[i - step]));
    }
    let swap = |word: u16| if layout.is_big_endian { word.swap_bytes() } else { word };
    let words = row.as_chunks_mut().0;
    for i in step..words.len() {
        let [previous, difference] = [i - step, i].map(|i| swap(u16::from_le_bytes(words[i])));
        words[i] = swap(previous.wrapping_add(difference)).to_le_bytes();
    }
}
