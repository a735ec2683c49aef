//! Finds lost audio chunks in AVI. The demuxer skips corrupt chunks without an error, and its
//! timestamps count only the chunks that it finds. The file's index has the true timestamps.

use crate::decode::ffmpeg::{Packet, Stream};

/// An index entry points at a chunk's identifier and size, and a packet at the payload after them.
const CHUNK_HEADER_BYTES: i64 = 8;

#[derive(Default)]
pub(super) struct IndexCursor {
    next_entry: usize,
    /// The total duration of the chunks lost so far.
    lost_ticks: i64,
}

impl IndexCursor {
    /// Corrects the timestamp of the next `packet`, and returns whether chunks before it are lost.
    pub fn correct_timestamp(&mut self, packet: &mut Packet, stream: &Stream<'_>) -> bool {
        let lost_ticks = self.measure_loss(packet, stream).filter(|&ticks| ticks > self.lost_ticks);
        self.lost_ticks = lost_ticks.unwrap_or(self.lost_ticks);
        packet.shift_pts(self.lost_ticks);
        lost_ticks.is_some()
    }

    /// Returns how far `packet` lags behind its index entry, if entries before it had no packet.
    /// That alone is no loss: a frame can span several chunks.
    fn measure_loss(&mut self, packet: &Packet, stream: &Stream<'_>) -> Option<i64> {
        let (offset, expected_index) = (packet.offset()? - CHUNK_HEADER_BYTES, self.next_entry);
        while stream.get_index_entry(self.next_entry)?.offset < offset {
            self.next_entry += 1;
        }
        let entry = stream.get_index_entry(self.next_entry).filter(|next| next.offset == offset)?;
        self.next_entry += 1;
        let skipped = stream.get_index_entry(expected_index).filter(|next| next.offset < offset)?;
        // At a constant bit rate the index counts bytes, and packets count blocks.
        let step = stream.get_index_entry(expected_index + 1)?.ticks.checked_sub(skipped.ticks)?;
        let divisor = if step as u64 == skipped.size { stream.block_size() } else { 1 };
        (entry.ticks / divisor).checked_sub(packet.pts()?)
    }
}
