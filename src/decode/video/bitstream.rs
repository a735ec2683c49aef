//! Classifies packets by parsing a few header bits, without a decoder.

use crate::decode::ffmpeg::{CodecId, Packet};
use crate::decode::peek::parse_big_endian;
use crate::error::Result;

/// The start codes of MPEG-1, 2 and 4 that are parsed.
const MPEG2_PICTURE: u8 = 0x00;
const MPEG2_LAST_SLICE: u8 = 0xaf;
const MPEG2_SEQUENCE: u8 = 0xb3;
const MPEG4_PICTURE: u8 = 0xb6;

/// The OBU type of a sequence header.
const AV1_SEQUENCE_HEADER: u8 = 1;

/// The bitstream syntax of a codec family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    /// Each NAL unit follows its length in `length_size` bytes, or a start code if that is zero.
    H264 {
        length_size: usize,
    },
    Hevc {
        length_size: usize,
        max_temporal_id: Option<u8>,
    },
    /// Also MPEG-1.
    Mpeg2,
    Mpeg4,
    Vp8,
    Vp9,
    Av1,
    Jpeg,
    Gif,
    Apng,
    Other,
}

/// The coding type of an MPEG-1, 2 or 4 picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PictureType {
    I,
    P,
    B,
}

impl Syntax {
    /// `headers` are the codec's global headers.
    pub fn new(codec: CodecId, headers: &[u8]) -> Self {
        let has_start_codes = headers.starts_with(&[0, 0, 1]) || headers.starts_with(&[0, 0, 0, 1]);
        let parse_length_size = |offset: usize| match headers.get(offset) {
            Some(byte) if !has_start_codes => usize::from(byte & 3) + 1,
            _ => 0,
        };
        match codec {
            CodecId::AV_CODEC_ID_H264 => Self::H264 { length_size: parse_length_size(4) },
            CodecId::AV_CODEC_ID_HEVC => Self::Hevc {
                length_size: parse_length_size(21),
                max_temporal_id: parse_max_temporal_id(headers),
            },
            CodecId::AV_CODEC_ID_MPEG1VIDEO | CodecId::AV_CODEC_ID_MPEG2VIDEO => Self::Mpeg2,
            CodecId::AV_CODEC_ID_MPEG4 => Self::Mpeg4,
            CodecId::AV_CODEC_ID_VP8 => Self::Vp8,
            CodecId::AV_CODEC_ID_VP9 => Self::Vp9,
            CodecId::AV_CODEC_ID_AV1 => Self::Av1,
            CodecId::AV_CODEC_ID_MJPEG => Self::Jpeg,
            CodecId::AV_CODEC_ID_GIF => Self::Gif,
            CodecId::AV_CODEC_ID_APNG => Self::Apng,
            _ => Self::Other,
        }
    }

    /// Applies the parameter sets in the packet `keyframe`.
    pub fn update_from_keyframe(&mut self, keyframe: &[u8]) {
        let units = self.iterate_units(keyframe);
        if let Self::Hevc { max_temporal_id, .. } = self {
            let headers = units.take_while(|&(unit_type, _)| unit_type >= 32);
            let parsed = headers.filter_map(|(_, unit)| parse_max_temporal_id(unit)).next();
            *max_temporal_id = parsed.or(*max_temporal_id);
        }
    }

    /// Whether the packet is only a reference for later pictures, and outputs none.
    pub fn is_hidden(self, packet: &[u8]) -> bool {
        let (Some(&first), Some(&last)) = (packet.first(), packet.last()) else { return true };
        match self {
            Self::Vp8 => first & 0x10 == 0,
            Self::Vp9 => {
                let index_length = usize::from(((last & 7) + 1) * ((last >> 3 & 3) + 1));
                let is_superframe =
                    last & 0xe0 == 0xc0 && packet.iter().nth_back(index_length + 1) == Some(&last);
                // After the marker and the profile: `show_existing_frame`, type, `show_frame`.
                let flags = first << if first & 0x30 == 0x30 { 5 } else { 4 };
                !is_superframe && first >> 6 == 2 && flags & 0xa0 == 0
            }
            _ => false,
        }
    }

    /// Whether `packet` is valid but codes no picture. Decoders may report it as an error.
    pub fn is_padding(self, packet: &[u8]) -> bool {
        const MAX_METADATA_BYTES: usize = 4096;
        // Supplemental data, parameter sets, delimiters and filler.
        let is_metadata = |(unit_type, unit): (u8, &[u8])| match (self, unit_type, unit[0] >> 5) {
            // A delimiter is at most 3 bytes. A longer one is a slice whose type is corrupt.
            (Self::H264 { .. }, 9..=11, 0) | (Self::Hevc { .. }, 35..=37, _) => {
                trim_trailing_zeros(unit).len() <= 3
            }
            (Self::H264 { .. }, 6 | 12, 0) | (Self::H264 { .. }, 7 | 8, 1..4) => true,
            (Self::Hevc { .. }, 32..=40, _) => true,
            _ => false,
        };
        match self {
            // DivX writes one byte for each frame by which its encoder is delayed.
            Self::Mpeg4 => packet.len() == 1,
            Self::Gif => matches!(skip_gif_extensions(packet), Some([] | [b';', ..])),
            Self::H264 { length_size } | Self::Hevc { length_size, .. }
                if packet.len() <= MAX_METADATA_BYTES =>
            {
                let mut units = self.iterate_units(packet).peekable();
                // Zero fill may have replaced the slices, and a corrupt length may span them.
                units.peek().is_some()
                    && (length_size == 0 || has_exact_unit_lengths(packet, length_size))
                    && units.all(is_metadata)
                    && memchr::memmem::find(packet, &[0; 8]).is_none()
            }
            _ => false,
        }
    }

    /// Turns the slices before the first slice of the picture in `packet` into filler data, and
    /// returns whether there were any. Parsers would take their header for the picture's.
    pub fn mask_stray_slices(self, packet: &mut Packet) -> Result<bool> {
        // 2 for the first slice of a keyframe, and 1 for that of another picture.
        let get_rank = |slice: &[u8]| match (self, slice) {
            (Self::H264 { .. }, [0x25 | 0x45 | 0x65, 0x88 | 0xb0..0xc0, ..])
            | (Self::Hevc { .. }, [0x20..0x2c, 1, 0x80..=0xff, ..]) => 2,
            (Self::H264 { .. }, [0x01 | 0x21 | 0x41 | 0x61, 0x80..=0xff, ..])
            | (Self::Hevc { .. }, [0..0x14, 1..8, 0x80..=0xff, ..]) => 1,
            _ => 0,
        };
        let filler_header = match self {
            Self::H264 { length_size: 1.. } => 12,
            Self::Hevc { length_size: 1.., .. } => 38 << 1,
            // In a stream with start codes, FFmpeg puts such slices into a packet of their own.
            _ => return Ok(false),
        };
        let bytes = packet.bytes();
        let (mut offsets, mut max_rank, mut stray_count) = (Vec::new(), 0, 0);
        for (_, slice) in self.iterate_slices(bytes) {
            if get_rank(slice) > max_rank {
                (max_rank, stray_count) = (get_rank(slice), offsets.len());
            }
            offsets.push(slice.as_ptr().addr() - bytes.as_ptr().addr());
        }
        for &offset in &offsets[..stray_count] {
            packet.get_bytes_mut()?[offset] = filler_header;
        }
        Ok(stray_count > 0)
    }

    /// Whether it is certain that no other picture depends on `packet`.
    pub fn is_disposable(self, packet: &[u8]) -> bool {
        let mut units = self.iterate_units(packet);
        if let Self::Mpeg2 | Self::Mpeg4 = self {
            let first_type = units.next().and_then(|(_, unit)| self.parse_picture_type(unit));
            return first_type == Some(PictureType::B);
        }
        let flags = units.filter_map(|(unit_type, unit)| match (self, unit_type) {
            (Self::H264 { .. }, 1) => Some(unit[0] >> 5 == 0),
            // "Non-reference" holds only within a layer: a higher one may reference it.
            (Self::Hevc { max_temporal_id, .. }, 0 | 2 | 4 | 6 | 8) => {
                let temporal_id = unit.get(1).and_then(|byte| (byte & 7).checked_sub(1));
                Some(temporal_id.is_some() && temporal_id == max_temporal_id)
            }
            // Delimiters, filler, supplemental data and Dolby Vision's metadata are ignored.
            (Self::H264 { .. }, 6 | 9 | 12) | (Self::Hevc { .. }, 35 | 38..=40 | 62) => None,
            _ => Some(false),
        });
        let mut flags = flags.peekable();
        flags.peek().is_some() && flags.all(|is_disposable| is_disposable)
    }

    /// Whether it is certain that decoding cannot start at the packet.
    pub fn is_not_random_access(self, packet: &[u8]) -> bool {
        let is_non_irap = || matches!(self.iterate_slices(packet).next(), Some((..16, _)));
        self.is_disposable(packet) || (matches!(self, Self::Hevc { .. }) && is_non_irap())
    }

    /// Whether the packet is an H.264 picture that resets the reference pictures (IDR).
    pub fn is_idr(self, packet: &[u8]) -> bool {
        let mut slices = self.iterate_slices(packet);
        matches!(self, Self::H264 { .. }) && slices.any(|(unit_type, _)| unit_type == 5)
    }

    /// The types of the pictures in a packet of MPEG-1, 2 or 4.
    pub fn parse_picture_types(self, packet: &[u8]) -> impl Iterator<Item = PictureType> {
        split_units(packet, 0).filter_map(move |unit| self.parse_picture_type(unit))
    }

    fn parse_picture_type(self, unit: &[u8]) -> Option<PictureType> {
        let picture_type = match (self, unit) {
            (Self::Mpeg2, [MPEG2_PICTURE, _, byte, ..]) => (byte >> 3 & 7).checked_sub(1)?,
            (Self::Mpeg4, [MPEG4_PICTURE, byte, ..]) => byte >> 6,
            _ => return None,
        };
        Some(match picture_type {
            0 => PictureType::I,
            2 => PictureType::B,
            _ => PictureType::P,
        })
    }

    /// Whether the packet lacks a header without which decoding cannot start there.
    pub fn lacks_sequence_header(self, packet: &[u8]) -> bool {
        let mut headers = split_units(packet, 0).take_while(|unit| unit[0] != MPEG2_PICTURE);
        self == Self::Mpeg2 && !headers.any(|unit| unit[0] == MPEG2_SEQUENCE)
    }

    /// Whether the slices of an MPEG-1 or 2 picture are out of order, as in two merged pictures.
    pub fn has_rows_out_of_order(self, packet: &[u8]) -> bool {
        /// Above this value slice numbers may wrap, in pictures of over 2,800 lines.
        const WRAP_ROW: u8 = 128;
        let mut rows =
            split_units(packet, 0).map(|unit| unit[0]).filter(|&code| code <= MPEG2_LAST_SLICE);
        let mut previous_row = MPEG2_PICTURE;
        let is_out_of_order = |row| {
            (row + 1..WRAP_ROW).contains(&std::mem::replace(&mut previous_row, row))
                && row != MPEG2_PICTURE
        };
        self == Self::Mpeg2 && rows.any(is_out_of_order)
    }

    /// The type and the bytes of each NAL unit, or in MPEG-1, 2 and 4 of each start code's unit.
    fn iterate_units(self, packet: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
        let (packet, length_size, shift, mask) = match self {
            Self::H264 { length_size } => (packet, length_size, 0, 0x1f),
            Self::Hevc { length_size, .. } => (packet, length_size, 1, 0x3f),
            Self::Mpeg2 | Self::Mpeg4 => (packet, 0, 0, 0xff),
            _ => (&[][..], 0, 0, 0),
        };
        split_units(packet, length_size).map(move |unit| (unit[0] >> shift & mask, unit))
    }

    /// The type and the bytes of each slice in a packet of H.264 or HEVC.
    pub fn iterate_slices(self, packet: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
        self.iterate_units(packet).filter(move |&(unit_type, _)| self.is_slice(unit_type))
    }

    fn is_slice(self, unit_type: u8) -> bool {
        match self {
            Self::H264 { .. } => matches!(unit_type, 1..=5),
            Self::Hevc { .. } => unit_type < 32,
            _ => unit_type == MPEG4_PICTURE,
        }
    }

    /// The parameter sets at the start of a packet with start codes, and whether they start a new
    /// sequence and so replace all earlier ones.
    pub fn extract_parameter_sets(self, packet: &[u8]) -> (Vec<u8>, bool) {
        use Syntax::{H264, Hevc, Mpeg4};
        let (mut sets, mut starts_sequence) = (Vec::new(), false);
        if let H264 { length_size: 0 } | Hevc { length_size: 0, .. } | Mpeg4 = self {
            for (unit_type, unit) in self.iterate_units(packet) {
                // For MPEG-4, these are the object layer's header and those above it.
                match (self, unit_type) {
                    _ if self.is_slice(unit_type) => break,
                    (H264 { .. }, 7) | (Hevc { .. }, 32) | (Mpeg4, ..0x30) => {
                        starts_sequence = true
                    }
                    (H264 { .. }, 8) | (Hevc { .. }, 33 | 34) | (Mpeg4, 0xb0 | 0xb2 | 0xb5) => {}
                    _ => continue,
                }
                sets.extend([0, 0, 1].iter().chain(unit));
            }
        }
        (sets, starts_sequence)
    }

    /// The SPS units in a packet of H.264 or HEVC, or the sequence header payloads in one of AV1.
    pub fn find_sequence_headers(self, packet: &[u8]) -> Vec<&[u8]> {
        let find_units = |sps_type| {
            let units = self.iterate_units(packet).filter(|&(unit_type, _)| unit_type == sps_type);
            units.map(|(_, unit)| trim_trailing_zeros(unit)).collect()
        };
        match self {
            Self::H264 { .. } => find_units(7),
            Self::Hevc { .. } => find_units(33),
            Self::Av1 => split_obus(packet)
                .filter_map(|(kind, payload)| (kind == AV1_SEQUENCE_HEADER).then_some(payload))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Like [`Self::find_sequence_headers`], in the global headers of H.264 or AV1.
    pub fn find_global_sequence_headers(self, headers: &[u8]) -> Vec<&[u8]> {
        match (self, headers) {
            // An `avcC` box.
            (Self::H264 { length_size: 1.. }, [_, _, _, _, _, count, sets @ ..]) => {
                split_units(sets, 2).take(usize::from(count & 0x1f)).collect()
            }
            // An `av1C` box.
            (Self::Av1, [0x80..=0xff, _, _, _, obus @ ..]) => self.find_sequence_headers(obus),
            (Self::H264 { .. } | Self::Av1, _) => self.find_sequence_headers(headers),
            _ => Vec::new(),
        }
    }

    /// Whether `packet` has a sequence header that the packet `keyframe` does not have.
    pub fn has_new_sequence_header(self, packet: &[u8], keyframe: &[u8]) -> bool {
        let is_new = |header| !self.find_sequence_headers(keyframe).contains(&header);
        self.find_sequence_headers(packet).into_iter().any(is_new)
    }

    /// Whether `sequence_header` is an H.264 SPS of a High profile with `chroma_format_idc` 0.
    pub fn is_monochrome(self, sequence_header: &[u8]) -> bool {
        let (Self::H264 { .. }, &[_, 100..=255, _, _, high, low, ..]) = (self, sequence_header)
        else {
            return false;
        };
        // Exp-Golomb codes: `seq_parameter_set_id` of up to 11 bits, then the single bit 1 for 0.
        let bits = u16::from_be_bytes([high, low]);
        bits.unbounded_shl(2 * bits.leading_zeros() + 1) >> 15 == 1
    }

    /// Whether `sequence_header` is of AV1 and has `film_grain_params_present` set.
    pub fn has_film_grain(self, sequence_header: &[u8]) -> bool {
        let (Self::Av1, &[.., high, low]) = (self, trim_trailing_zeros(sequence_header)) else {
            return false;
        };
        // It is the last field before the trailing 1 bit.
        u16::from_be_bytes([high, low]) >> (low.trailing_zeros() + 1) & 1 == 1
    }
}

pub(super) fn trim_trailing_zeros(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |index| index + 1)]
}

/// Returns the bytes of a GIF packet from its image or trailer on, or `None` if it is truncated.
fn skip_gif_extensions(mut packet: &[u8]) -> Option<&[u8]> {
    if packet.starts_with(b"GIF") {
        packet = packet.get(13 + get_gif_palette_bytes(*packet.get(10)?)..)?;
    }
    while packet.starts_with(b"!") {
        packet = skip_gif_blocks(packet.get(2..)?)?;
    }
    Some(packet)
}

/// Returns the bytes after the first image of a GIF packet, or `None` if that image is incomplete.
pub(super) fn skip_gif_image(packet: &[u8]) -> Option<&[u8]> {
    let image = skip_gif_extensions(packet)?.strip_prefix(b",")?;
    skip_gif_blocks(image.get(10 + get_gif_palette_bytes(*image.get(8)?)..)?)
}

/// Skips length-prefixed blocks, up to and including the empty one.
fn skip_gif_blocks(mut bytes: &[u8]) -> Option<&[u8]> {
    while let length @ 1.. = *bytes.split_off_first()? {
        bytes = bytes.get(length.into()..)?;
    }
    Some(bytes)
}

fn get_gif_palette_bytes(flags: u8) -> usize {
    usize::from(flags >> 7) * (6 << (flags & 7))
}

/// The type and the payload of each OBU in a packet of AV1.
fn split_obus(mut packet: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let header = *packet.first()?;
        let (has_extension, has_size) = (header & 4 != 0, header & 2 != 0);
        let mut rest = packet.get(1 + usize::from(has_extension)..)?;
        let mut size = rest.len();
        if has_size {
            let leb128;
            (leb128, rest) = rest.split_at(rest.iter().take(8).position(|&byte| byte < 0x80)? + 1);
            size = leb128.iter().rfold(0, |size, &byte| size << 7 | usize::from(byte & 0x7f));
        }
        let payload;
        (payload, packet) = rest.split_at(size.min(rest.len()));
        Some((header >> 3 & 0xf, payload))
    })
}

/// The highest temporal ID, from a video parameter set anywhere in `headers`.
fn parse_max_temporal_id(headers: &[u8]) -> Option<u8> {
    headers.array_windows().find_map(|bytes| match bytes {
        [0x40, 0x01, _, layers, 0xff, 0xff] => Some(layers >> 1 & 7),
        _ => None,
    })
}

/// The units of a packet, without their lengths or start codes. None is empty.
fn split_units(mut packet: &[u8], length_size: usize) -> impl Iterator<Item = &[u8]> {
    let units = std::iter::from_fn(move || {
        let (rest, length) = if length_size == 0 {
            let rest = &packet[find_start_code(packet)? + 3..];
            (rest, find_start_code(rest).unwrap_or(rest.len()))
        } else {
            let (length, rest) = packet.split_at_checked(length_size)?;
            (rest, parse_big_endian(length) as usize)
        };
        let unit;
        (unit, packet) = rest.split_at(length.min(rest.len()));
        Some(unit)
    });
    units.filter(|unit| !unit.is_empty())
}

/// Whether the lengths of the units add up to that of `packet`. `length_size` is not 0.
fn has_exact_unit_lengths(mut packet: &[u8], length_size: usize) -> bool {
    while let Some((length, rest)) = packet.split_at_checked(length_size) {
        let Some(rest) = rest.get(parse_big_endian(length) as usize..) else { return false };
        packet = rest;
    }
    packet.is_empty()
}

fn find_start_code(bytes: &[u8]) -> Option<usize> {
    memchr::memchr_iter(1, bytes)
        .find(|&offset| bytes[..offset].ends_with(&[0, 0]))
        .map(|offset| offset - 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn av1_sequence_header_is_new_only_if_keyframe_lacks_it() {
        // A temporal delimiter, a sequence header of two bytes, and a frame without a size field.
        let create_packet = |header: u8| [0x12, 0, 0x0a, 2, header, 0x80, 0x30, 0x0a, 1, 9];
        let keyframe = create_packet(4);
        assert_eq!(Syntax::Av1.find_sequence_headers(&keyframe), [[4, 0x80]]);
        assert!(Syntax::Av1.has_new_sequence_header(&create_packet(6), &keyframe));
        assert!(!Syntax::Av1.has_new_sequence_header(&keyframe, &keyframe));
        assert!(!Syntax::Av1.has_new_sequence_header(&keyframe[6..], &keyframe));
    }

    #[test]
    fn chroma_format_is_read_after_any_sps_id() {
        let is_monochrome = |profile: u8, bits: u16| {
            let [high, low] = bits.to_be_bytes();
            Syntax::H264 { length_size: 4 }.is_monochrome(&[0x67, profile, 0, 30, high, low])
        };
        // The ids 0 and 31, each followed by `chroma_format_idc` 0 or 1.
        assert!(is_monochrome(100, 0xc000) && is_monochrome(100, 0x0410));
        assert!(!is_monochrome(100, 0xa000) && !is_monochrome(100, 0x0408));
        // The Main profile has no such field.
        assert!(!is_monochrome(77, 0xc000));
    }
}
