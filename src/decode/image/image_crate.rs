//! Netpbm, QOI, TGA and ICO, decoded by the `image` crate.

use std::io::{BufReader, Cursor};
use std::sync::Arc;

use image::codecs::{ico::IcoDecoder, pnm::PnmDecoder, qoi::QoiDecoder, tga::TgaDecoder};
use image::{ColorType, ExtendedColorType, ImageDecoder, ImageError};

use super::error::{DecodeError, DecodeResult, corrupt, unsupported};
use super::range_reader::read_range;
use super::row_decoder::{OpenedImage, check_size};
use super::samples::scale_to_u8;
use super::{buffered, png};
use crate::decode::peek::parse_little_endian;
use crate::decode::{Encoded, Reader};
use crate::frame::Channels;
use crate::limits::Limits;
use crate::runtime::allocate_zeroed;
use crate::types::{Orientation, Size};

const MAX_ICON_BYTES: u64 = 16 << 20;

/// `convert` turns the output of `decoder` into 8-bit samples, in place.
fn open<'a>(
    decoder: impl ImageDecoder + Send + 'a,
    limits: &Limits,
    convert: impl FnOnce(&mut [u8]) + Send + 'a,
) -> DecodeResult<OpenedImage<'a>> {
    let (width, height) = decoder.dimensions();
    let size = Size::new(width as usize, height as usize);
    check_size(size, limits)?;
    let channels = Channels::from_count(decoder.color_type().channel_count().into())?;
    let bytes = decoder.total_bytes() as usize;
    Ok(buffered::open((size, channels), bytes, false, move |_| {
        let mut pixels = allocate_zeroed(bytes)?;
        decoder.read_image(&mut pixels)?;
        convert(&mut pixels);
        Ok(pixels)
    }))
}

pub(super) fn open_qoi<'a>(reader: Reader<'a>, limits: &Limits) -> DecodeResult<OpenedImage<'a>> {
    open(QoiDecoder::new(BufReader::new(reader))?, limits, |_| {})
}

pub(super) fn open_pnm<'a>(reader: Reader<'a>, limits: &Limits) -> DecodeResult<OpenedImage<'a>> {
    let decoder = PnmDecoder::new(BufReader::new(reader))?;
    let (colour, max_value) = (decoder.color_type(), f64::from(decoder.header().maximal_sample()));
    let is_16_bit = colour.bytes_per_pixel() > colour.channel_count();
    let max_sample = if is_16_bit { u16::MAX } else { 255 };
    // The crate scales values to `max_sample`. Undo that, and scale with Pillow's rounding.
    let to_level = move |sample: u16| {
        let value = (f64::from(sample) * max_value / f64::from(max_sample)).round();
        let level = (value / max_value * 255.0).round_ties_even() as u8;
        if colour == ColorType::L16 { (sample >> 8) as u8 } else { level }
    };
    open(decoder, limits, move |samples| {
        let levels = Vec::from_iter((0..=max_sample).map(to_level));
        if is_16_bit {
            for index in 0..samples.len() / 2 {
                let sample = u16::from_ne_bytes(samples.as_chunks().0[index]);
                samples[index] = levels[usize::from(sample)];
            }
        } else if max_value != 255.0 {
            samples.iter_mut().for_each(|sample| *sample = levels[usize::from(*sample)]);
        }
    })
}

/// TGA has no signature, so each field of the header must be valid, and the file long enough.
pub(super) fn is_tga(head: &[u8], file_bytes: u64) -> bool {
    let Some(header @ &[_, has_map, kind, .., bits, flags]) = head.first_chunk::<18>() else {
        return false;
    };
    let [map_start, map_len, width, height] =
        [3, 5, 12, 14].map(|offset| parse_little_endian(&header[offset..][..2]));
    let has_valid_map = match has_map {
        0 => map_start + map_len == 0,
        _ => has_map == 1 && map_len > 0 && matches!(header[7], 15 | 16 | 24 | 32),
    };
    let has_valid_depth = matches!(
        (kind & !8, has_map, bits),
        (1, 1, 8) | (2, _, 15 | 16 | 24 | 32) | (3, _, 8 | 16)
    );
    // A run covers at most 128 pixels.
    let min_stored_pixels = (width * height).div_ceil(if kind & 8 == 0 { 1 } else { 128 });
    let has_pixels = (1..=file_bytes * 8).contains(&(min_stored_pixels * u64::from(bits)));
    has_valid_map && has_valid_depth && has_pixels && matches!(flags & 0xcf, 0 | 1 | 8)
}

pub(super) fn open_tga<'a>(reader: Reader<'a>, limits: &Limits) -> DecodeResult<OpenedImage<'a>> {
    // The footer can point to an extension area, whose last byte is 0 if alpha is not used.
    let footer: [u8; 26] = reader.peek(reader.len().saturating_sub(26))?;
    let extension_offset = parse_little_endian(&footer[..4]);
    let is_opaque = footer.ends_with(b"TRUEVISION-XFILE.\0")
        && (1..reader.len().saturating_sub(494)).contains(&extension_offset)
        && reader.peek(extension_offset + 494)? == [0];
    let decoder = TgaDecoder::new(BufReader::new(reader))?;
    let colour = decoder.original_color_type();
    open(decoder, limits, move |samples| match colour {
        // The crate scales 5 bits to the nearest level, whereas Pillow rounds down.
        ExtendedColorType::Rgb5x1 => {
            samples.iter_mut().for_each(|sample| *sample = scale_to_u8((*sample >> 3).into(), 5))
        }
        ExtendedColorType::Rgba8 if is_opaque => {
            samples.chunks_mut(4).for_each(|pixel| pixel[3] = 255)
        }
        _ => {}
    })
}

/// Opens the icon that Pillow selects: the largest, and of those the first with the fewest bits.
/// The crate prefers depth to size, and rejects a PNG without alpha.
pub(super) fn open_ico<'a>(reader: Reader<'a>, limits: &Limits) -> DecodeResult<OpenedImage<'a>> {
    let mut entries = vec![[0; 16]; reader.peek::<1>(4)?[0].into()];
    reader.read_exact_at(entries.as_flattened_mut(), 6)?;
    let entry = entries.iter().min_by_key(|entry| {
        // A side of 0 means 256.
        let [width, height] = [0, 1].map(|index| i32::from(entry[index].wrapping_sub(1)) + 1);
        let palette_bits = u16::from(entry[2]).next_power_of_two().ilog2();
        (-width * height, [entry[6].into(), palette_bits, 256].into_iter().find(|&bits| bits > 0))
    });
    let entry = entry.ok_or_else(|| corrupt!("no icon"))?;
    let icon = read_range(&reader, parse_little_endian(&entry[12..]), MAX_ICON_BYTES)?;
    if icon.starts_with(png::SIGNATURE) {
        let image = png::open(Encoded::Shared(Arc::new(icon)).open()?, limits)?;
        return Ok(OpenedImage { orientation: Orientation::UPRIGHT, ..image });
    }
    let header = icon.first_chunk::<20>().ok_or(DecodeError::Truncated)?;
    let [header_bytes, width, double_height, compression] =
        [0, 4, 8, 16].map(|offset| parse_little_endian(&header[offset..][..4]));
    let [width, height] = [width, double_height / 2].map(|side| side.min(1 << 16));
    // An icon with an alpha channel is cut off before its mask, which viewers ignore.
    let len = match (header[14], compression) {
        (32, 0) => header_bytes + 4 * width * height,
        _ => parse_little_endian(&entry[8..12]),
    };
    // A directory of only this icon, which follows it at offset 22.
    let directory =
        [0, 0, 1, 0, 1, 0, width.min(256) as u8, height.min(256) as u8, 0, 0, 1, 0, 0, 0];
    let file = [&directory[..], &(len as u32).to_le_bytes(), &[22, 0, 0, 0], &icon].concat();
    open(IcoDecoder::new(Cursor::new(file))?, limits, |_| {})
}

impl From<ImageError> for DecodeError {
    fn from(error: ImageError) -> Self {
        match error {
            ImageError::IoError(error) => error.into(),
            ImageError::Unsupported(error) => unsupported!("{error}"),
            error => match std::error::Error::source(&error) {
                Some(cause) => corrupt!("{cause}"),
                None => corrupt!("{error}"),
            },
        }
    }
}
