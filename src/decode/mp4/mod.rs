//! Validates the counts in an MP4 file's tables before FFmpeg parses them.
//!
//! FFmpeg indexes every packet that a header lists, in one uninterruptible call. A constant-size
//! sample table, an edit list and a compressed header can each declare any count in a few bytes,
//! and so make FFmpeg allocate gigabytes.

mod boxes;
mod description;
mod track;

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use flate2::read::ZlibDecoder;

use self::boxes::BoxReader;
pub(super) use self::description::TrackDescription;
use self::track::{Table, Track};
use super::{Encoded, Reader};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::runtime::out_of_memory_error;

/// Packets that any file may list without storing them, as a truncated one does: 24 MB of index.
const MAX_UNSTORED_PACKET_COUNT: u64 = 1 << 20;

/// The minimum file size per packet beyond [`MAX_UNSTORED_PACKET_COUNT`].
const MIN_PACKET_BYTES: u64 = 8;

/// The total for all compressed headers of a file. A day of video has a header of about 50 MB.
const MAX_INFLATED_BYTES: u64 = 64 << 20;

/// The boxes whose children FFmpeg parses. It accepts a table in any of them.
const CONTAINER_BOXES: [&[u8; 4]; 18] = [
    b"moov", b"hoov", b"mdia", b"minf", b"stbl", b"moof", b"traf", b"dinf", b"edts", b"mvex",
    b"tref", b"udta", b"ilst", b"sinf", b"schi", b"wave", b"iprp", b"ipco",
];

/// The boxes that affect the index. None of them is valid in a sample description.
const INDEX_BOXES: [&[u8; 4]; 15] = [
    b"cmov", b"co64", b"ctts", b"elst", b"hdlr", b"mdhd", b"mvhd", b"stco", b"stsc", b"stsd",
    b"stss", b"stsz", b"stts", b"stz2", b"trun",
];

/// FFmpeg rejects a file whose boxes are nested deeper.
const MAX_DEPTH: usize = 12;

/// Rejects a file that lists more frames or tracks than `limits` allow, or more packets than it
/// could hold.
pub(super) fn check_tables(reader: &Reader<'_>, limits: &Limits) -> Result<()> {
    let mut checker = TableChecker { limits: *limits, ..TableChecker::default() };
    checker.visit_boxes(&mut BoxReader::new(reader.clone(), false)?, 0..reader.len(), 0)?;
    checker.finish_track()?;
    let (count, bytes) = (checker.unstored_packet_count, reader.len());
    if count > MAX_UNSTORED_PACKET_COUNT + bytes / MIN_PACKET_BYTES {
        return Err(Error::media(format!("the mov header lists {count} packets in {bytes} bytes")));
    }
    Ok(())
}

#[derive(Default)]
struct TableChecker<'a> {
    limits: Limits,
    track: Track<'a>,
    track_count: u64,
    movie_timescale: u32,
    /// The packets that take no bytes of the file to list.
    unstored_packet_count: u64,
    /// An upper bound of the packets that long edit lists select.
    edited_packet_count: u64,
    inflated_bytes: u64,
}

impl<'a> TableChecker<'a> {
    fn visit_boxes(
        &mut self,
        file: &mut BoxReader<'a>,
        mut range: Range<u64>,
        depth: usize,
    ) -> Result<()> {
        while depth <= MAX_DEPTH
            && let Some((kind, content)) = file.read_box(&mut range)?
        {
            self.visit_box(file, &kind, content, depth + 1)?;
        }
        Ok(())
    }

    fn visit_box(
        &mut self,
        file: &mut BoxReader<'a>,
        kind: &[u8; 4],
        content: Range<u64>,
        depth: usize,
    ) -> Result<()> {
        let words: [u32; 6] = file.read_words(content.start)?;
        let has_64_bit_times = words[0] >> 24 == 1;
        let timescale = if has_64_bit_times { words[5] } else { words[3] };
        let track = &mut self.track;
        let create_table = |words_per_entry| Table {
            reader: file.clone_reader(),
            entries: content.start + 8..content.end,
            entry_count: words[1].into(),
            words_per_entry,
        };
        match kind {
            b"trak" => {
                self.finish_track()?;
                self.track_count += 1;
                self.limits.check_streams(self.track_count)?;
                self.visit_boxes(file, content, depth)?;
                self.finish_track()?;
            }
            // FFmpeg parses such a box as the header if there is no `moov` box.
            b"free" if matches!(&words[1].to_be_bytes(), b"mvhd" | b"cmov") => {
                self.visit_boxes(file, content, depth)?;
            }
            b"meta" => {
                // FFmpeg skips all bytes before the `hdlr` box.
                for offset in content.clone().step_by(4) {
                    if file.read_words(offset)? == [u32::from_be_bytes(*b"hdlr")] {
                        return self.visit_boxes(file, offset - 4..content.end, depth);
                    }
                }
            }
            b"cmov" => self.visit_compressed_header(file, content, depth)?,
            b"stsd" => check_sample_descriptions(file, content.start + 8, words[1])?,
            b"mvhd" => self.movie_timescale = timescale,
            b"mdhd" => track.timescale = timescale,
            b"hdlr" => track.set_handler(&words[2].to_be_bytes()),
            b"stsz" | b"stz2" => {
                let has_constant_size = kind == b"stsz" && words[1] != 0;
                track.add_sample_count(words[2].into(), has_constant_size || file.is_inflated);
            }
            b"stco" | b"co64" => track.add_chunk_count(u64::from(words[1]).min(file.len() / 4)),
            b"stts" => track.add_durations(create_table(2), (words[1], words[3]) == (1, 1)),
            b"stsc" => track.chunk_sizes.add(create_table(3)),
            b"stss" => track.keyframes.add(create_table(1)),
            b"ctts" => track.composition_offsets.add(create_table(2)),
            b"elst" => track.edits.add(create_table(if has_64_bit_times { 5 } else { 3 })),
            b"trun" => self.unstored_packet_count += u64::from(words[1]),
            _ if CONTAINER_BOXES.contains(&kind) => self.visit_boxes(file, content, depth)?,
            _ => {}
        }
        Ok(())
    }

    fn visit_compressed_header(
        &mut self,
        file: &mut BoxReader<'a>,
        content: Range<u64>,
        depth: usize,
    ) -> Result<()> {
        /// The `dcom` box, the header of `cmvd` and the inflated length.
        const PREFIX_BYTES: u64 = 24;
        let start = (content.start + PREFIX_BYTES).min(content.end);
        let compressed = file.seek_to(start)?.take(content.end - start);
        let max_bytes = MAX_INFLATED_BYTES - self.inflated_bytes;
        let mut header = Vec::new();
        match ZlibDecoder::new(compressed).take(max_bytes + 1).read_to_end(&mut header) {
            Err(error) if error.raw_os_error().is_some() => return Err(error.into()),
            Err(error) if error.kind() == std::io::ErrorKind::OutOfMemory => {
                return Err(out_of_memory_error(2 * header.len()));
            }
            // FFmpeg reports corrupt data.
            _ => self.inflated_bytes += header.len() as u64,
        }
        if self.inflated_bytes > MAX_INFLATED_BYTES {
            let message = format!("the compressed mov header exceeds {MAX_INFLATED_BYTES} bytes");
            return Err(Error::media(message));
        }
        if header.is_empty() {
            return Ok(());
        }
        let mut inflated = BoxReader::new(Encoded::Shared(Arc::new(header)).open()?, true)?;
        let range = 0..inflated.len();
        self.visit_boxes(&mut inflated, range, depth)
    }

    fn finish_track(&mut self) -> Result<()> {
        let track = std::mem::take(&mut self.track);
        self.limits.check_frames(track.count_frames())?;
        let unstored_count = track.count_unstored_packets()?;
        self.unstored_packet_count = self.unstored_packet_count.saturating_add(unstored_count);
        let edited_count = track.count_edited_packets(self.movie_timescale)?;
        self.edited_packet_count = self.edited_packet_count.saturating_add(edited_count);
        // The bound covers all tracks and is not tight. The exact count is checked on the index.
        let max_count = self.limits.frames.saturating_mul(2).max(MAX_UNSTORED_PACKET_COUNT);
        if self.edited_packet_count > max_count {
            self.limits.check_frames(self.edited_packet_count)?;
        }
        Ok(())
    }
}

/// Rejects an index box among the `entry_count` sample descriptions at `start`. FFmpeg looks for
/// boxes after the fields of each description, whose length depends on the codec, so every offset
/// is searched.
fn check_sample_descriptions(
    file: &mut BoxReader<'_>,
    mut start: u64,
    entry_count: u32,
) -> Result<()> {
    /// FFmpeg rejects more.
    const MAX_ENTRY_COUNT: u32 = 1024;
    /// `elst` also occurs in names, and a list within this many bytes is harmless.
    const MAX_NAME_BYTES: u64 = 256;
    for _ in 0..entry_count.min(MAX_ENTRY_COUNT) {
        let [size, format] = file.read_words(start)?;
        let end = (start + u64::from(size)).min(file.len());
        if end < start + 8 {
            break;
        }
        // A timecode's description ends with the reel name, which is arbitrary text.
        if format.to_be_bytes() == *b"tmcd" && u64::from(size) <= MAX_NAME_BYTES {
            start = end;
            continue;
        }
        let mut window = 0_u32;
        for (offset, byte) in (start + 8..end).zip(file.seek_to(start + 8)?.bytes()) {
            window = window << 8 | u32::from(byte?);
            let kind = window.to_be_bytes();
            if INDEX_BOXES.contains(&&kind) && (&kind != b"elst" || end - offset > MAX_NAME_BYTES) {
                let kind = kind.escape_ascii();
                let message = format!("the mov header has a {kind} box in a sample description");
                return Err(Error::media(message));
            }
        }
        start = end;
    }
    Ok(())
}
