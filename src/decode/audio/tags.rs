//! Metadata tags and zero padding. FFmpeg detects no format behind a large tag, and passes tags
//! after the first frame to the decoder, which reports errors and can decode cover art as noise.

use std::io;

use memchr::memmem;

use crate::decode::Reader;
use crate::decode::peek::parse_little_endian;

const ID3V1_LENGTH: u64 = 128;
/// The length of the `TAG+` extension that can precede an ID3v1 tag.
const ID3V1_EXTENSION_LENGTH: u64 = 227;
/// The length of an ID3v2 tag's header, and of its optional footer.
const ID3V2_HEADER_LENGTH: u64 = 10;
/// The length of an APE tag's footer, and of its optional header.
const APE_FOOTER_LENGTH: u64 = 32;

/// Returns the bytes of `reader` after any tags at its start.
pub(super) fn trim_start<'a>(reader: &Reader<'a>) -> io::Result<Reader<'a>> {
    let start = skip_tags(reader, 0)?;
    Ok(reader.slice(if start < reader.len() { start } else { 0 }..reader.len()))
}

/// Returns the bytes of `reader` before any tags at its end.
pub(super) fn trim_end<'a>(reader: &Reader<'a>) -> io::Result<Reader<'a>> {
    let mut end = reader.len();
    while let Some(start) = find_tag_ending_at(reader, end)? {
        end = start;
    }
    Ok(reader.slice(0..end))
}

/// Returns the offset after the tags at `offset` and the zeros around them, or `offset` if there is
/// no tag. The result exceeds the length of the file if a tag is truncated.
pub(super) fn skip_tags(reader: &Reader<'_>, offset: u64) -> io::Result<u64> {
    /// MP4 and MPEG streams begin with up to 3 zeros.
    const MIN_PADDING_LENGTH: u64 = 4;
    /// Bounds the reads that a file of tiny tags causes.
    const MAX_TAG_COUNT: usize = 64;
    let mut end = offset;
    for _ in 0..MAX_TAG_COUNT {
        let next = skip_zeros(reader, end)?;
        match read_tag_length(reader, next)? {
            Some(length) => end = next + length,
            None if end > offset && next - end >= MIN_PADDING_LENGTH => return Ok(next),
            None => break,
        }
    }
    Ok(end)
}

/// Returns the offset of the first nonzero byte from `offset` on, or else the end of the file.
pub(super) fn skip_zeros(reader: &Reader<'_>, mut offset: u64) -> io::Result<u64> {
    while offset < reader.len() {
        let block: [u8; 4096] = reader.peek(offset)?;
        match block.iter().position(|&byte| byte != 0) {
            Some(index) => return Ok(offset + index as u64),
            None => offset = reader.len().min(offset + block.len() as u64),
        }
    }
    Ok(offset)
}

fn read_tag_length(reader: &Reader<'_>, offset: u64) -> io::Result<Option<u64>> {
    let header: [u8; 32] = reader.peek(offset)?;
    Ok(match header {
        [b'T', b'A', b'G', b'+', ..] => Some(ID3V1_EXTENSION_LENGTH),
        [b'T', b'A', b'G', ..] => Some(ID3V1_LENGTH),
        [b'I', b'D', b'3', ..] => Some(parse_id3v2_length(&header)),
        _ if header.starts_with(b"APETAGEX") => Some(parse_ape_length(&header)),
        _ if header.starts_with(b"LYRICSBEGIN") => {
            let text: [u8; 32 << 10] = reader.peek(offset)?;
            let markers = [b"LYRICSEND", b"LYRICS200"].iter();
            markers.filter_map(|end| Some((memmem::find(&text, *end)? + end.len()) as u64)).min()
        }
        _ => None,
    })
}

fn find_tag_ending_at(reader: &Reader<'_>, end: u64) -> io::Result<Option<u64>> {
    let Some(offset) = end.checked_sub(ID3V1_LENGTH) else { return Ok(None) };
    let tail: [u8; ID3V1_LENGTH as usize] = reader.peek(offset)?;
    let get_last = |length: u64| &tail[(ID3V1_LENGTH - length) as usize..];
    let length = if get_last(APE_FOOTER_LENGTH).starts_with(b"APETAGEX") {
        parse_ape_length(get_last(APE_FOOTER_LENGTH))
    } else if get_last(ID3V2_HEADER_LENGTH).starts_with(b"3DI\x04") {
        parse_id3v2_length(get_last(ID3V2_HEADER_LENGTH))
    } else if let Some(digits) = get_last(15).strip_suffix(b"LYRICS200") {
        15 + str::from_utf8(digits).ok().and_then(|text| text.parse().ok()).unwrap_or(0)
    } else if tail.starts_with(b"TAG") {
        ID3V1_LENGTH
    } else {
        return Ok(None);
    };
    Ok(end.checked_sub(length))
}

/// Returns the total length of the tag with this header or footer.
fn parse_id3v2_length(header: &[u8]) -> u64 {
    let size = header[6..10].iter().fold(0, |size, &byte| size << 7 | u64::from(byte & 0x7f));
    let has_footer = header[5] & 0x10 != 0;
    size + ID3V2_HEADER_LENGTH * (1 + u64::from(has_footer))
}

/// Returns the total length of the tag with this header or footer.
fn parse_ape_length(header: &[u8]) -> u64 {
    let size_with_footer = parse_little_endian(&header[12..16]).max(APE_FOOTER_LENGTH);
    let has_header = header[23] & 0x80 != 0;
    size_with_footer + APE_FOOTER_LENGTH * u64::from(has_header)
}
