//! JPEG 2000, as a JP2 file or a bare codestream.

use hayro_jpeg2000::{CancelHandle, ColorSpace, DecodeSettings, DecoderContext, Image};

use super::buffered;
use super::error::{DecodeResult, corrupt, unsupported};
use super::jpeg2000_layout::Layout;
use super::range_reader::read_range;
use super::row_decoder::{OpenedImage, check_size};
use super::samples::{cmyk_to_rgb, scale_to_u8};
use crate::decode::Reader;
use crate::frame::Channels;
use crate::limits::Limits;
use crate::runtime::{allocate_zeroed, deadline};
use crate::types::Size;

/// Covers the header, unless large metadata precedes it.
const HEAD_BYTES: u64 = 64 << 10;
/// The samples are `f32`, and so are the input and output of a tile's wavelet transform. A tile can
/// be the entire image.
const DECODER_BYTES_PER_SAMPLE: usize = 13;

pub(super) fn open<'a>(reader: Reader<'a>, limits: &Limits) -> DecodeResult<OpenedImage<'a>> {
    let layout = Layout::read(&reader)?;
    // The decoder would parse any bytes after the codestream as boxes.
    let file_bytes = layout.end_offset;
    let read_header = |len| -> DecodeResult<_> {
        limits.check_working_bytes(len)?;
        let head = read_range(&reader, 0, len)?;
        let image = Image::new(&head, &Default::default()).map_err(|error| corrupt!("{error}"))?;
        let size = Size::new(image.width() as usize, image.height() as usize);
        Ok((size, image.color_space().clone(), usize::from(image.has_alpha())))
    };
    let (size, space, alpha_count) =
        read_header(HEAD_BYTES.min(file_bytes)).or_else(|_| read_header(file_bytes))?;
    check_size(size, limits)?;
    let sample_count = usize::from(space.num_channels()) + alpha_count;
    let is_cmyk = space.num_channels() == 4 && !matches!(space, ColorSpace::Unknown { .. });
    if !(1..=4).contains(&sample_count) {
        return Err(unsupported!("pixels of {sample_count} components"));
    }
    let channels = Channels::from_count(sample_count - usize::from(is_cmyk))?;
    let bytes = (DECODER_BYTES_PER_SAMPLE * sample_count.max(layout.component_count as usize))
        .saturating_mul(size.area())
        .saturating_add(layout.table_bytes.saturating_add(file_bytes) as usize);
    Ok(buffered::open((size, channels), bytes, false, move |_| {
        let mut file = read_range(&reader, 0, file_bytes)?;
        layout.patch_tile_part_length(&mut file)?;
        // Without `strict`, a truncated file decodes to a blurred image.
        let cancel = Some(CancelHandle::new(|| deadline::check().is_err()));
        let settings = DecodeSettings { strict: true, cancel, ..Default::default() };
        let image = Image::new(&file, &settings).map_err(|error| corrupt!("{error}"))?;
        let mut context = DecoderContext::default();
        let decoded = image.decode(&mut context);
        deadline::check()?;
        let decoded = decoded.map_err(|error| corrupt!("{error}"))?;
        let (components, mut samples) = (decoded.components(), [0; 4]);
        if components.len() != sample_count {
            return Err(corrupt!("{} components, expected {sample_count}", components.len()));
        }
        let mut pixels = allocate_zeroed(size.area() * channels.count())?;
        for (index, pixel) in pixels.chunks_exact_mut(channels.count()).enumerate() {
            for (sample, component) in samples.iter_mut().zip(components) {
                let (value, bits) = (component.samples()[index], u32::from(component.bit_depth()));
                // Pillow rounds samples of over 8 bits to the nearest level, except in greyscale.
                let offset = if sample_count > 1 { 1u64 << bits >> 9 } else { 0 };
                let value = (u64::from((value + 0.5) as u32) + offset).min((1u64 << bits) - 1);
                *sample = scale_to_u8(value as u32, bits);
            }
            match is_cmyk {
                true => pixel.copy_from_slice(&cmyk_to_rgb(samples)),
                false => pixel.copy_from_slice(&samples[..sample_count]),
            }
        }
        Ok(pixels)
    }))
}
