//! Decodes the AV1 and HEVC pictures of a HEIF file with FFmpeg.

use std::borrow::Cow;

use super::boxes::{Body, find_box, require_box};
use super::items::Item;
use crate::decode::ffmpeg::{StillPicture, StillPictureError};
use crate::decode::image::error::{DecodeResult, corrupt, unsupported};
use crate::limits::Limits;
use crate::runtime::{check_allocation, out_of_memory_error};
use crate::types::Size;

const START_CODE: [u8; 4] = [0, 0, 0, 1];
/// Encoders align a picture to their block size, and FFmpeg aligns its rows further.
const MAX_PADDING_PIXELS: usize = 128;
/// The parameter sets take a few hundred bytes, and are decoded again for each tile.
const MAX_RECORD_BYTES: usize = 16 << 10;

/// The bytes of four pixels in 4:4:4 of more than 8 bits.
const MAX_QUAD_BYTES: usize = 24;

#[derive(Clone)]
pub(super) enum Codec {
    Av1,
    /// The parameter sets with start codes, and the size of the length prefix of other NAL units.
    Hevc {
        parameters: Vec<u8>,
        length_bytes: usize,
    },
}

impl Codec {
    pub fn from_item(item: &Item<'_>) -> DecodeResult<Self> {
        match &item.kind {
            b"av01" => Ok(Self::Av1),
            b"hvc1" => Self::from_hvcc(require_box(&item.properties, b"hvcC")?),
            kind => Err(unsupported!("item type {}", kind.escape_ascii())),
        }
    }

    /// Returns the bytes of four decoded pixels, in the format that `item` declares.
    pub fn get_quad_bytes(&self, item: &Item<'_>) -> usize {
        let record = |kind| find_box(&item.properties, kind).map(|body| body.0);
        let declared = match self {
            Self::Av1 => record(b"av1C").and_then(|record| record.get(2)).map(|&flags| {
                let [is_high_depth, is_grey, subsamples_x, subsamples_y] =
                    [0x40, 0x10, 0x08, 0x04].map(|mask| flags & mask != 0);
                let shift = u8::from(subsamples_x) + u8::from(subsamples_y);
                (if is_grey { 0 } else { 8 >> shift }, is_high_depth)
            }),
            Self::Hevc { .. } => record(b"hvcC")
                .and_then(|record| record.get(16..18))
                .map(|fields| ([0, 2, 4, 8][usize::from(fields[0] & 3)], fields[1] & 7 != 0)),
        };
        declared.map_or(MAX_QUAD_BYTES, |(chroma_sample_count, is_high_depth)| {
            (4 + chroma_sample_count) << u8::from(is_high_depth)
        })
    }

    /// Checks the memory that the pictures in `content` can take, whatever the container declares.
    /// An AV1 item can hold hidden pictures, which are decoded and kept before the visible one.
    pub fn check_content(&self, content: &[u8], size: Size, limits: &Limits) -> DecodeResult<()> {
        const SEQUENCE_HEADER: u64 = 1;
        const FRAME_HEADER: u64 = 3;
        const FRAME: u64 = 6;
        /// Eight references and the current picture.
        const MAX_PICTURE_COUNT: usize = 9;
        let Self::Av1 = self else { return Ok(()) };
        let (mut units, mut picture_count, mut quad_bytes) = (Body(content), 0, 0);
        // The decoder reports a unit that is incomplete.
        while let Ok((kind, payload)) = read_obu(&mut units) {
            match (kind, payload) {
                // Profile 0 is at most 4:2:0.
                (SEQUENCE_HEADER, [0..0x20, ..]) => quad_bytes = quad_bytes.max(MAX_QUAD_BYTES / 2),
                (SEQUENCE_HEADER, _) => quad_bytes = MAX_QUAD_BYTES,
                (FRAME_HEADER | FRAME, _) => picture_count += 1,
                _ => {}
            }
        }
        let picture_bytes = size.area().div_ceil(4) * quad_bytes;
        Ok(limits.check_working_bytes(picture_count.min(MAX_PICTURE_COUNT) * picture_bytes)?)
    }

    /// Reads the configuration record of ISO/IEC 14496-15.
    fn from_hvcc(mut record: Body<'_>) -> DecodeResult<Self> {
        if record.0.len() > MAX_RECORD_BYTES {
            return Err(unsupported!("parameter sets of {} bytes", record.0.len()));
        }
        let _profile_and_format = record.read_bytes(21)?;
        let length_bytes = (record.read_usize(1)? & 3) + 1;
        let mut parameters = Vec::new();
        for _ in 0..record.read_uint(1)? {
            let _unit_type = record.read_bytes(1)?;
            for _ in 0..record.read_uint(2)? {
                let len = record.read_usize(2)?;
                parameters.extend(START_CODE.iter().chain(record.read_bytes(len)?));
            }
        }
        Ok(Self::Hevc { parameters, length_bytes })
    }

    /// Decodes a picture of approximately `size`, and rejects one that is much larger.
    ///
    /// Each picture has its own decoder, so undecoded samples are zero and not left from the
    /// previous one.
    pub fn decode(&self, content: &[u8], size: Size) -> DecodeResult<StillPicture> {
        // The copies of the content abort if they cannot be allocated.
        check_allocation(3 * content.len())?;
        let (names, packet): (&[&str], _) = match self {
            // FFmpeg's native AV1 decoder requires a hardware accelerator.
            Self::Av1 => (&["libdav1d", "libaom-av1"], Cow::Borrowed(content)),
            Self::Hevc { parameters, length_bytes } => {
                let (mut stream, mut units) = (parameters.clone(), Body(content));
                while !units.0.is_empty() {
                    let len = units.read_usize(*length_bytes)?;
                    stream.extend(START_CODE);
                    stream.extend(units.read_bytes(len)?);
                }
                (&["hevc"], Cow::Owned(stream))
            }
        };
        let max_pixels = (size.width + MAX_PADDING_PIXELS) * (size.height + MAX_PADDING_PIXELS);
        StillPicture::decode(names, &packet, max_pixels).map_err(|error| match error {
            StillPictureError::NoDecoder => unsupported!("FFmpeg has no {} decoder", names[0]),
            StillPictureError::UnsupportedFormat(format) => unsupported!("pixel format {format:?}"),
            StillPictureError::OutOfMemory => out_of_memory_error(size.area()).into(),
            StillPictureError::Corrupt => corrupt!("a coded picture cannot be decoded"),
        })
    }
}

/// Reads the type and the payload of the next open bitstream unit of AV1.
fn read_obu<'a>(units: &mut Body<'a>) -> DecodeResult<(u64, &'a [u8])> {
    let header = units.read_uint(1)?;
    let (has_extension, has_size) = (header & 4 != 0, header & 2 != 0);
    units.read_bytes(has_extension.into())?;
    let mut len = if has_size { 0 } else { units.0.len() };
    // LEB128, of up to eight bytes.
    for index in (0..8).filter(|_| has_size) {
        let byte = units.read_usize(1)?;
        len |= (byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            break;
        }
    }
    Ok((header >> 3 & 15, units.read_bytes(len)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::image::error::DecodeError;
    use test_support::{HEIGHT, HEVC, MediaFixtures, WIDTH, add_alpha_layer};

    #[test]
    fn hidden_av1_pictures_count_against_the_limit() {
        let (sequence_header, frame) = ([0x0a, 1, 0], [0x32, 0x81, 0, 0]);
        let limits = Limits { working_bytes: 2 * 3 * 64 * 64, ..Limits::default() };
        let check = |frame_count| {
            let content = [&sequence_header[..], &frame.repeat(frame_count)].concat();
            Codec::Av1.check_content(&content, Size::new(64, 64), &limits)
        };
        check(2).unwrap();
        assert!(matches!(check(3), Err(DecodeError::Other(crate::Error::Limit { .. }))));
    }

    #[test]
    fn hevc_alpha_layer_is_ignored() {
        let decode = |parameters| {
            let picture = Codec::Hevc { parameters, length_bytes: 4 };
            let picture = picture.decode(&[], Size::new(WIDTH, HEIGHT)).ok()?;
            Some((picture.format, picture.iter_rows(0).next()?[..WIDTH].to_vec()))
        };
        let fixtures = MediaFixtures::new();
        let single_layer = std::fs::read(fixtures.encode_frames(0..1, "a.hevc", HEVC)).unwrap();
        let mut layered = add_alpha_layer(&single_layer);
        assert_eq!(decode(layered.clone()), Some(decode(single_layer).unwrap()));

        // The only slice moves to the second layer.
        let slice = memchr::memmem::rfind(&layered, &START_CODE[1..]).unwrap() + 3;
        layered[slice + 1] |= 1 << 3;
        assert_eq!(decode(layered), None);
    }
}
