//! Truncation checks for streaming containers, based on their last packet.

use std::io;

use memchr::memmem;

use crate::decode::Reader;
use crate::decode::peek::parse_big_endian;

/// More than the largest Ogg page or MPEG program stream packet, with its headers.
const TAIL_BYTES: u64 = 66 << 10;

/// Whether the last page is incomplete or lacks the end-of-stream flag.
pub(super) fn is_ogg_truncated(reader: &Reader<'_>) -> io::Result<bool> {
    const END_OF_STREAM: u8 = 4;
    let is_complete_final_page = |page: &[u8]| {
        let (header, rest) = page.split_first_chunk::<27>()?;
        let (segment_sizes, payload) = rest.split_at_checked(header[26].into())?;
        let payload_size: usize = segment_sizes.iter().copied().map(usize::from).sum();
        Some(payload_size <= payload.len() && header[5] & END_OF_STREAM != 0)
    };
    let tail = reader.peek_tail(TAIL_BYTES)?;
    // Without a page the tail is a large tag, or corruption that the demuxer reports.
    let last_page = memmem::rfind(&tail, b"OggS\0").map(|offset| &tail[offset..]);
    Ok(last_page.is_some_and(|page| is_complete_final_page(page) != Some(true)))
}

/// Whether the file ends within a transport packet.
pub(super) fn is_transport_stream_truncated(reader: &Reader<'_>) -> io::Result<bool> {
    const SYNC_BYTE: u8 = 0x47;
    /// The distance of the last sync byte from the end, and the packet size: standard, M2TS, DVB.
    const LAYOUTS: [(usize, usize); 3] = [(188, 188), (188, 192), (204, 204)];
    let tail = reader.peek_tail(TAIL_BYTES)?;
    let is_packet_end = |end: usize| {
        LAYOUTS.iter().any(|&(distance, packet_size)| {
            let sync_bytes = tail[..end].iter().rev().skip(distance - 1).step_by(packet_size);
            sync_bytes.take(3).all(|&byte| byte == SYNC_BYTE)
        })
    };
    // Zeros may pad the file after its last packet.
    let padding_start = tail.iter().rposition(|&byte| byte != 0).map_or(0, |offset| offset + 1);
    Ok(!(padding_start..=tail.len()).any(is_packet_end))
}

/// Whether a packet of the last pack is incomplete.
pub(super) fn is_program_stream_truncated(reader: &Reader<'_>) -> io::Result<bool> {
    let tail = reader.peek_tail(TAIL_BYTES)?;
    let Some(pack_offset) = memmem::rfind(&tail, b"\0\0\x01\xba") else { return Ok(false) };
    let mut rest = &tail[pack_offset..];
    loop {
        let length = match *rest {
            // The pack headers of MPEG-2 and of MPEG-1.
            [0, 0, 1, 0xba, 0x40..0x80, ..] => {
                14 + rest.get(13).map_or(0, |byte| usize::from(byte & 7))
            }
            [0, 0, 1, 0xba, ..] => 12,
            [0, 0, 1, 0xbb..=0xff, high, low, ..] => {
                6 + usize::from(u16::from_be_bytes([high, low]))
            }
            [0, 0, 1] | [0, 0, 1, 0xbb..=0xff, ..] => return Ok(true),
            _ => return Ok(false),
        };
        let Some(next) = rest.get(length..) else { return Ok(true) };
        rest = next;
    }
}

/// Whether the file is shorter than its metadata declares, or its last tag is incomplete.
pub(super) fn is_flv_truncated(reader: &Reader<'_>) -> io::Result<bool> {
    const FILE_SIZE_KEY: &[u8] = b"\0\x08filesize\0";
    const TAG_HEADER_BYTES: u64 = 11;
    let head: [u8; 1024] = reader.peek(0)?;
    if let Some(offset) = memmem::find(&head, FILE_SIZE_KEY)
        && f64::from_be_bytes(reader.peek((offset + FILE_SIZE_KEY.len()) as u64)?)
            > reader.len() as f64
    {
        return Ok(true);
    }
    let read_tag_end = |offset: u64| -> io::Result<Option<u64>> {
        let [kind, size @ ..] = reader.peek::<4>(offset)?;
        let is_tag = matches!(kind & 0x1f, 8 | 9 | 18);
        Ok(is_tag.then(|| offset + TAG_HEADER_BYTES + parse_big_endian(&size)))
    };
    // Each tag is followed by its size, so an intact file is recognised from its end.
    let last_size_offset = reader.len().saturating_sub(4);
    let last_size = u64::from(u32::from_be_bytes(reader.peek(last_size_offset)?));
    if read_tag_end(last_size_offset.saturating_sub(last_size))? == Some(last_size_offset) {
        return Ok(false);
    }
    // Some writers store invalid sizes or omit the last one, so the tags are scanned from the
    // start.
    let mut end = parse_big_endian(&head[5..9]);
    while let Some(next_end) = read_tag_end(end + 4)? {
        end = next_end;
    }
    Ok(end > reader.len())
}
