//! Counts the index entries that FFmpeg builds from the tables of one track.

use std::ops::Range;

use crate::decode::Reader;
use crate::error::Result;
use crate::runtime::out_of_memory_error;

/// The approximate number of uncompressed audio samples that FFmpeg groups into one packet.
const SAMPLES_PER_PACKET: u64 = 1024;

/// A delay and one selection, as encoders write them. They at most double the index.
const MAX_UNCHECKED_EDIT_COUNT: u64 = 2;

/// A table of big-endian words. It is read only if the counts in the box headers do not suffice.
pub(super) struct Table<'a> {
    pub reader: Reader<'a>,
    /// The byte range from the first entry to the end of the box.
    pub entries: Range<u64>,
    /// The declared count, which can exceed the box.
    pub entry_count: u64,
    pub words_per_entry: usize,
}

impl Table<'_> {
    /// The declared entries that lie within the box.
    fn count_stored_entries(&self) -> u64 {
        let bytes = self.entries.end.saturating_sub(self.entries.start);
        self.entry_count.min(bytes / (4 * self.words_per_entry as u64))
    }

    fn read_words(&self) -> Result<Vec<u32>> {
        let len = self.count_stored_entries() as usize * self.words_per_entry;
        let mut words: Vec<u32> =
            bytemuck::try_zeroed_vec(len).map_err(|()| out_of_memory_error(4 * len))?;
        self.reader.read_exact_at(bytemuck::cast_slice_mut(&mut words), self.entries.start)?;
        words.iter_mut().for_each(|word| *word = u32::from_be(*word));
        Ok(words)
    }
}

/// The first and the last non-empty table of one type. FFmpeg uses either, depending on its
/// version.
#[derive(Default)]
pub(super) struct Tables<'a> {
    tables: Vec<Table<'a>>,
    has_empty_table: bool,
}

impl<'a> Tables<'a> {
    pub fn add(&mut self, table: Table<'a>) {
        if table.entry_count == 0 {
            self.has_empty_table = true;
        } else {
            self.tables.truncate(1);
            self.tables.push(table);
        }
    }

    /// Reads the only table, which is empty if there is none. Returns `None` if there are several,
    /// or if it reaches past its box.
    fn read_unique(&self) -> Result<Option<Vec<u32>>> {
        match &self.tables[..] {
            [] => Ok(Some(Vec::new())),
            [table] if table.count_stored_entries() == table.entry_count => {
                table.read_words().map(Some)
            }
            _ => Ok(None),
        }
    }
}

#[derive(Default)]
pub(super) struct Track<'a> {
    pub timescale: u32,
    /// `elst`, `stss`, `ctts`, `stsc` and `stts`.
    pub edits: Tables<'a>,
    pub keyframes: Tables<'a>,
    pub composition_offsets: Tables<'a>,
    pub chunk_sizes: Tables<'a>,
    durations: Tables<'a>,
    /// Whether any `hdlr` box declares video, and whether the last one declares audio.
    is_video: bool,
    is_audio: bool,
    /// Whether some table gives each sample one tick, and whether some table does not.
    has_unit_durations: bool,
    has_other_durations: bool,
    sample_count: u64,
    /// The samples whose sizes take no bytes of the file.
    unstored_sample_count: u64,
    chunk_count: u64,
}

impl<'a> Track<'a> {
    pub fn set_handler(&mut self, handler: &[u8; 4]) {
        if let b"vide" | b"soun" | b"subp" | b"clcp" = handler {
            self.is_video |= handler == b"vide";
            self.is_audio = handler == b"soun";
        }
    }

    pub fn add_sample_count(&mut self, count: u64, is_unstored: bool) {
        self.sample_count = self.sample_count.max(count);
        if is_unstored {
            self.unstored_sample_count = self.unstored_sample_count.max(count);
        }
    }

    pub fn add_chunk_count(&mut self, count: u64) {
        self.chunk_count = self.chunk_count.max(count);
    }

    pub fn add_durations(&mut self, table: Table<'a>, has_unit_durations: bool) {
        self.has_unit_durations |= has_unit_durations;
        self.has_other_durations |= !has_unit_durations;
        self.durations.add(table);
    }

    /// Whether FFmpeg is certain to index it by chunks, as it does uncompressed audio.
    fn is_indexed_by_chunks(&self) -> bool {
        self.is_audio && self.has_unit_durations && !self.has_other_durations
    }

    pub fn count_frames(&self) -> u64 {
        if self.is_video { self.sample_count } else { 0 }
    }

    /// Counts the packets that take no bytes of the file to list.
    pub fn count_unstored_packets(&self) -> Result<u64> {
        let samples_per_packet = if self.is_indexed_by_chunks() { SAMPLES_PER_PACKET } else { 1 };
        Ok(self.count_chunk_packets()?.max(self.unstored_sample_count / samples_per_packet))
    }

    /// Counts the packets in an index by chunks, if FFmpeg might build one.
    fn count_chunk_packets(&self) -> Result<u64> {
        let mut tables = self.chunk_sizes.tables.iter().filter(|_| self.has_unit_durations);
        tables.try_fold(0, |max_count, table| {
            let timeline = Timeline::from_chunks(&table.read_words()?, self.chunk_count);
            Ok(timeline.packet_count.max(max_count))
        })
    }

    /// Returns an upper bound of the index entries that a long edit list selects. Each edit takes
    /// the packets from the keyframe before it to the second keyframe after it.
    pub fn count_edited_packets(&self, movie_timescale: u32) -> Result<u64> {
        let edit_count = self.edits.tables.iter().map(Table::count_stored_entries).max();
        let Some(edit_count) = edit_count.filter(|&count| count > MAX_UNCHECKED_EDIT_COUNT) else {
            return Ok(0);
        };
        let sample_count = if self.is_indexed_by_chunks() { 0 } else { self.sample_count };
        let packet_count = sample_count.max(self.count_chunk_packets()?);
        let (Some(timeline), [table], Some(offsets), Some(mut keyframes), 1.., 1..) = (
            self.read_timeline()?,
            &self.edits.tables[..],
            self.composition_offsets.read_unique()?,
            self.keyframes.read_unique()?,
            self.timescale as i32,
            movie_timescale as i32,
        ) else {
            return Ok(edit_count.saturating_mul(packet_count));
        };
        let is_intra_only = keyframes.is_empty() && !self.keyframes.has_empty_table;
        // FFmpeg ignores all keyframes after one that is out of order.
        keyframes.truncate(keyframes.chunk_by(u32::lt).next().map_or(0, <[_]>::len));
        let offsets = offsets.iter().skip(1).step_by(2).map(|&word| (word as i32).unsigned_abs());
        // Audio also takes one second before each edit.
        let margin = 2 * u64::from(offsets.max().unwrap_or(0)) + u64::from(self.timescale);

        let mut entry_count: u64 = 0;
        for edit in table.read_words()?.chunks_exact(table.words_per_entry) {
            let join_words = |high, low| u64::from(high) << 32 | u64::from(low);
            let (duration, start) = match *edit {
                [high, low, start_high, start_low, _] => {
                    (join_words(high, low), join_words(start_high, start_low) as i64)
                }
                _ => (edit[0].into(), (edit[1] as i32).into()),
            };
            let start = start.max(0) as u64;
            let ticks =
                u128::from(duration) * u128::from(self.timescale) / u128::from(movie_timescale);
            let end = start.saturating_add(ticks.try_into().unwrap_or(u64::MAX));
            let mut first = timeline.count_packets_before(start.saturating_sub(margin));
            let mut last = timeline.count_packets_before(end.saturating_add(margin));
            first = first.min(packet_count);
            if !is_intra_only && !self.is_indexed_by_chunks() {
                let find_keyframe =
                    |packet| keyframes.partition_point(|&keyframe| u64::from(keyframe) < packet);
                // Keyframes are numbered from 1.
                let previous =
                    find_keyframe(first).checked_sub(1).map_or(0, |index| keyframes[index]);
                first = previous.saturating_sub(1).into();
                last = keyframes
                    .get(find_keyframe(last) + 2)
                    .map_or(u64::MAX, |&keyframe| keyframe.into());
            }
            entry_count =
                entry_count.saturating_add(last.min(packet_count).saturating_sub(first) + 1);
        }
        Ok(entry_count)
    }

    /// Returns `None` if the tables do not determine the packets' timestamps.
    fn read_timeline(&self) -> Result<Option<Timeline>> {
        if self.is_indexed_by_chunks() {
            let words = self.chunk_sizes.read_unique()?;
            return Ok(words.map(|words| Timeline::from_chunks(&words, self.chunk_count)));
        }
        let is_ambiguous = self.has_unit_durations && !self.is_video;
        let words = self.durations.read_unique()?.filter(|_| !is_ambiguous);
        // FFmpeg interprets a duration above `i32::MAX` as negative.
        let words = words.filter(|words| words.iter().all(|&word| word as i32 >= 0));
        Ok(words.map(|words| {
            Timeline::new(words.as_chunks().0.iter().map(|&entry| entry.map(u64::from)))
        }))
    }
}

/// The decoding times of a track's packets, as runs of equal duration.
struct Timeline {
    runs: Vec<Run>,
    packet_count: u64,
}

struct Run {
    first_packet: u64,
    start_ticks: u64,
    packet_ticks: u64,
}

impl Timeline {
    /// `runs` are pairs of a packet count and the ticks of each packet.
    fn new(runs: impl Iterator<Item = [u64; 2]>) -> Self {
        let (mut timeline, mut start_ticks) = (Self { runs: Vec::new(), packet_count: 0 }, 0_u64);
        for [count, packet_ticks] in runs {
            let first_packet = timeline.packet_count;
            timeline.runs.push(Run { first_packet, start_ticks, packet_ticks });
            timeline.packet_count = first_packet.saturating_add(count);
            start_ticks = start_ticks.saturating_add(count.saturating_mul(packet_ticks));
        }
        timeline
    }

    /// The packets of `chunk_count` chunks, whose sizes are the `words` of an `stsc` table.
    fn from_chunks(words: &[u32], chunk_count: u64) -> Self {
        let create_run = |chunk_count: u64, samples_per_chunk: u32| {
            let packets_per_chunk =
                u64::from(samples_per_chunk).div_ceil(SAMPLES_PER_PACKET).max(1);
            [chunk_count * packets_per_chunk, u64::from(samples_per_chunk) / packets_per_chunk]
        };
        let entries: &[[u32; 3]] = words.as_chunks().0;
        let is_valid = entries.is_sorted_by(|entry, next| entry[0] < next[0])
            && entries.iter().all(|entry| entry[0] > 0 && entry[1] > 0 && entry[2] > 0);
        if !is_valid {
            // FFmpeg repairs such a table, in the worst case to its largest size throughout.
            let max_size = entries.iter().map(|entry| entry[1]).max().unwrap_or(0);
            return Self::new([[create_run(chunk_count, max_size)[0], 0]].into_iter());
        }
        let get_start = |index: usize| match entries.get(index) {
            _ if index == 0 => 0,
            Some(entry) => u64::from(entry[0] - 1).min(chunk_count),
            None => chunk_count,
        };
        let runs = entries.iter().enumerate();
        Self::new(
            runs.map(|(index, entry)| {
                create_run(get_start(index + 1) - get_start(index), entry[1])
            }),
        )
    }

    /// Counts the packets that start before `ticks`. The last run continues without end.
    fn count_packets_before(&self, ticks: u64) -> u64 {
        let earlier_runs = &self.runs[..self.runs.partition_point(|run| run.start_ticks < ticks)];
        match earlier_runs.last() {
            None if self.runs.is_empty() && ticks > 0 => u64::MAX,
            None => 0,
            Some(Run { packet_ticks: 0, .. }) => u64::MAX,
            Some(run) => run
                .first_packet
                .saturating_add((ticks - run.start_ticks).div_ceil(run.packet_ticks)),
        }
    }
}
