//! Still images: format detection, header parsing, and decoding in strips of rows.

mod bmp;
mod buffered;
mod error;
mod format;
mod gif;
mod heif;
mod ifd;
mod image_crate;
mod jpeg;
mod jpeg2000;
mod jpeg2000_layout;
mod jpeg_xl;
mod orientation;
mod png;
mod range_reader;
mod row_decoder;
mod samples;
#[cfg(test)]
mod tests;
mod tiff;
mod webp;

use std::ops::Range;
use std::sync::Arc;

use self::error::catch_decode_errors;
use self::format::Format;
use self::jpeg::{MAX_SLICED_FILE_BYTES, Restarts};
pub(crate) use self::png::check_palette;
use self::row_decoder::{OpenedImage, RowDecoder, Strip, check_size};
pub(super) use self::webp::{AnimationFrame, Compositor};
use crate::decode::pinned::file_changed_error;
use crate::decode::{Encoded, Reader};
use crate::error::{Error, Result};
use crate::frame::Channels;
use crate::limits::Limits;
use crate::runtime::Reservation;
use crate::types::{MediaKind, Orientation, Size};

/// The properties of a still image that its header declares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImageInfo {
    /// The name of the format, such as `JPEG`.
    pub format: &'static str,
    /// The size of the image before `orientation` is applied.
    pub stored: Size,
    /// The rotation and flip that display the image upright.
    pub orientation: Orientation,
    /// Whether it is tagged as PQ or HLG.
    pub hdr: bool,
}

/// Whether `encoded` is a still image. False for an animation, although [`ImageReader`] decodes its
/// first frame. True for a known unsupported format, so that [`ImageReader::open`] names it.
pub(crate) fn is_still_image(encoded: &Encoded<'_>) -> Result<bool> {
    let reader = encoded.open()?;
    let Some(format) = Format::from_content(&reader)? else { return Ok(false) };
    // `ImageReader` reports corruption.
    Ok(!catch_decode_errors(format.name, || (format.is_animated)(reader)).unwrap_or(false))
}

/// A still image whose header has been read. It holds no decoder, and no descriptor for a path.
pub(crate) struct ImageReader<'a> {
    reader: Reader<'a>,
    limits: Limits,
    header: Header,
}

/// The properties of an image that are available without decoding it.
#[derive(Clone, Copy, PartialEq)]
struct Header {
    info: ImageInfo,
    channels: Channels,
    decoder_bytes: usize,
    has_restart_markers: bool,
}

impl<'a> ImageReader<'a> {
    /// Reads the header and checks the pixel limit.
    pub fn open(encoded: &Encoded<'a>, limits: &Limits) -> Result<Self> {
        let reader = encoded.open_pinned(MediaKind::Image)?;
        let detached = reader.detach();
        let header = ImageDecoder::open(reader, limits)?.header;
        Ok(Self { header, reader: detached, limits: *limits })
    }

    pub fn info(&self) -> &ImageInfo {
        &self.header.info
    }

    /// The bytes in a decoded row.
    pub fn pitch(&self) -> usize {
        self.header.info.stored.width * self.header.channels.count()
    }

    /// The estimated peak memory of one decoder.
    pub fn decoder_bytes(&self) -> usize {
        self.header.decoder_bytes
    }

    /// Whether the header allows [`Self::find_slices`] to succeed.
    pub fn is_sliceable(&self) -> bool {
        self.header.has_restart_markers && self.reader.len() <= MAX_SLICED_FILE_BYTES
    }

    /// The bytes of the file, [detached](Reader::detach).
    pub fn reader(&self) -> &Reader<'a> {
        &self.reader
    }

    /// Reopens the image and passes its decoder to `decode`. Fails if the file changes between
    /// [`Self::open`] and the end of the call.
    pub fn decode<T>(&self, decode: impl FnOnce(ImageDecoder<'a>) -> Result<T>) -> Result<T> {
        self.reader.read_unchanged(|reader| {
            let decoder = ImageDecoder::open(reader.clone(), &self.limits)?;
            if decoder.header == self.header { decode(decoder) } else { Err(file_changed_error()) }
        })
    }

    /// Finds slices that can be decoded in parallel, if the file has any. Call it within
    /// [`Self::decode`].
    pub fn find_slices(&self) -> Option<ImageSlices<'a>> {
        let (info, reader) = (self.header.info, self.is_sliceable().then(|| self.reader.clone())?);
        // The sequential decoder reports read errors.
        let restarts = Restarts::find(reader).ok()??;
        let limits = self.limits;
        (restarts.height() == info.stored.height).then_some(ImageSlices { restarts, limits, info })
    }
}

pub(crate) struct ImageSlices<'a> {
    restarts: Restarts<'a>,
    limits: Limits,
    info: ImageInfo,
}

impl ImageSlices<'_> {
    /// The maximum number of rows that a slice decodes beyond either end of the requested range.
    pub fn max_overlap_rows(&self) -> usize {
        self.restarts.max_spacing_rows()
    }

    /// Returns a decoder that covers `rows`, and the index of its first row.
    pub fn open_decoder(&self, rows: Range<usize>) -> Result<(ImageDecoder<'static>, usize)> {
        let (jpeg, first_row) = self.restarts.extract_slice(rows.clone())?;
        let decoder = ImageDecoder::open(Encoded::Shared(Arc::new(jpeg)).open()?, &self.limits)?;
        let Size { width, height } = decoder.header.info.stored;
        match width == self.info.stored.width && first_row + height >= rows.end {
            true => Ok((decoder, first_row)),
            false => Err(file_changed_error()),
        }
    }
}

/// Decodes the rows of a still image in storage order.
pub(crate) struct ImageDecoder<'a> {
    header: Header,
    row_decoder: Box<dyn RowDecoder + 'a>,
    /// Set to zero by an error, because no decoder can resume after one.
    remaining_rows: usize,
    is_tone_mapped: bool,
    reservation: Option<Arc<Reservation>>,
}

impl<'a> ImageDecoder<'a> {
    fn open(reader: Reader<'a>, limits: &Limits) -> Result<Self> {
        let format = Format::from_content(&reader)?;
        let Format { name, open, .. } =
            format.ok_or_else(|| Error::media("not a known image format"))?;
        let Some(open) = open else {
            return Err(Error::media(format!("the content is {name}, not a supported image")));
        };
        let image = catch_decode_errors(name, || {
            open(reader, limits).and_then(|image| check_size(image.size, limits).map(|()| image))
        })?;
        let OpenedImage { size: stored, orientation, channels, decoder_bytes, row_decoder } = image;
        let info = ImageInfo { format: name, stored, orientation, hdr: row_decoder.is_hdr() };
        let has_restart_markers = row_decoder.has_restart_markers();
        let header = Header { info, channels, decoder_bytes, has_restart_markers };
        let remaining_rows = stored.height;
        Ok(Self { header, row_decoder, remaining_rows, is_tone_mapped: true, reservation: None })
    }

    /// Sets the reservation that an abandoned decoding call holds until it returns.
    pub fn set_reservation(&mut self, reservation: Arc<Reservation>) {
        self.reservation = Some(reservation);
    }

    /// Sets whether HDR is tone-mapped, which is the default. Call it before reading any row.
    pub fn with_tone_mapping(self, is_tone_mapped: bool) -> Self {
        Self { is_tone_mapped, ..self }
    }

    /// The channels of a pixel, of 8 bits each. Alpha is not premultiplied.
    pub fn channels(&self) -> Channels {
        self.header.channels
    }

    /// Fills `pixels` with the next rows, without padding. Its length must be a multiple of the row
    /// size. Reading the last row also reports corruption at the end of the file.
    pub fn read_rows(&mut self, pixels: &mut [u8]) -> Result<()> {
        let pitch = self.header.info.stored.width * self.channels().count();
        let (len, max_rows) = (pixels.len(), self.remaining_rows);
        if !len.is_multiple_of(pitch) || len / pitch > max_rows {
            let message =
                format!("pixels must be 0 to {max_rows} rows of {pitch} bytes, got {len} bytes");
            return Err(Error::argument(message));
        }
        if len > 0 {
            let remaining = std::mem::take(&mut self.remaining_rows) - len / pitch;
            let end = self.header.info.stored.height - remaining;
            let (rows, reservation) = (end - len / pitch..end, &self.reservation);
            let strip = Strip { pixels, rows, is_tone_mapped: self.is_tone_mapped, reservation };
            catch_decode_errors(self.header.info.format, || self.row_decoder.decode_strip(strip))?;
            self.remaining_rows = remaining;
        }
        Ok(())
    }
}
