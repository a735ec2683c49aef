//! Detects truncation and loss from frame sizes, in a raw stream without timestamps or an index.

/// Whether `packet` is the beginning of an MPEG audio frame whose end is missing.
pub(super) fn is_incomplete_mpeg_frame(packet: &[u8]) -> bool {
    match *packet {
        [0xff] | [0xff, 0xe0..=0xff] => true,
        [0xff, second @ 0xe0..=0xff, third, ..] => {
            parse_mpeg_frame_size(second, third).is_some_and(|size| size > packet.len())
        }
        _ => false,
    }
}

/// Parses the second and third byte of a frame header. A free-format frame declares no size.
fn parse_mpeg_frame_size(second: u8, third: u8) -> Option<usize> {
    // Version 3 is MPEG-1, 2 is MPEG-2 and 0 is MPEG-2.5.
    let (version, layer) = (second >> 3 & 3, 4 - (second >> 1 & 3));
    let (sample_count, kilobit_rates): (usize, [usize; 14]) = match (version, layer) {
        (1, _) | (_, 4) => return None,
        (3, 1) => (384, [32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448]),
        (3, 2) => (1152, [32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384]),
        (3, _) => (1152, [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320]),
        (_, 1) => (384, [32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256]),
        _ => (
            if layer == 2 { 1152 } else { 576 },
            [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160],
        ),
    };
    let bit_rate = kilobit_rates.get(usize::from(third >> 4).checked_sub(1)?)? * 1000;
    let sample_rate =
        [44_100, 48_000, 32_000].get(usize::from(third >> 2 & 3))? >> (3 - version).min(2);
    let (slot_size, padding) = (if layer == 1 { 4 } else { 1 }, usize::from(third >> 1 & 1));
    Some((sample_count / 8 / slot_size * bit_rate / sample_rate + padding) * slot_size)
}

/// Statistics of the valid frames so far, from which the duration of a corrupt range is estimated.
#[derive(Default)]
pub(super) struct FrameSizes {
    frame_count: u64,
    total_size: u64,
    min_size: u32,
    max_size: u32,
    /// The file offset after the last valid frame.
    end_offset: Option<u64>,
}

impl FrameSizes {
    /// Records a decoded frame. Its `size` is unknown if its packet also holds corrupt bytes.
    pub fn record_frame(&mut self, size: Option<u32>, end_offset: Option<u64>) {
        self.end_offset = end_offset;
        let Some(size) = size else { return };
        self.min_size = if self.frame_count == 0 { size } else { self.min_size.min(size) };
        self.max_size = self.max_size.max(size);
        self.frame_count += 1;
        self.total_size += u64::from(size);
    }

    /// To be called when frames are skipped without being decoded.
    pub fn reset_offset(&mut self) {
        self.end_offset = None;
    }

    /// Whether the frames differ only by their padding, which is at most one 4-byte slot.
    fn is_constant_bit_rate(&self) -> bool {
        self.max_size - self.min_size <= 4
    }

    /// Whether the bit rate is constant, and `packet` is part of a frame, or a frame followed by
    /// the beginning of the next one's header.
    pub fn has_incomplete_frame(&self, packet: &[u8]) -> bool {
        /// Enough frames to have seen one with padding and one without.
        const MIN_FRAME_COUNT: u64 = 32;
        let sizes = [self.min_size, self.max_size].map(|size| size as usize);
        let has_next_header = sizes.iter().any(|&size| packet.get(size) == packet.first());
        self.frame_count >= MIN_FRAME_COUNT
            && self.is_constant_bit_rate()
            && !sizes.contains(&packet.len())
            && (packet.len() < sizes[1] || has_next_header)
    }

    /// Estimates how many frames are lost between the last valid frame and the one that ends at
    /// `end_offset`, given that `rejected_count` packets could not be decoded. A demuxer skips
    /// corrupt bytes, or merges them into one packet, so that count can be far too low.
    ///
    /// The estimate is exact at a constant bit rate.
    pub fn estimate_lost_frames(&self, end_offset: u64, rejected_count: f64) -> Option<f64> {
        let byte_count =
            end_offset.checked_sub(self.end_offset.filter(|_| self.frame_count > 0)?)? as f64;
        let is_count_too_low = byte_count > (rejected_count + 2.0) * f64::from(self.max_size);
        let mean_size = self.total_size.max(1) as f64 / self.frame_count as f64;
        (self.is_constant_bit_rate() || is_count_too_low)
            .then(|| ((byte_count / mean_size).round() - 1.0).max(0.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mpeg_frame_size_follows_version_layer_and_padding() {
        for (second, third, expected) in [
            (0xfb, 0x90, Some(417)),  // MPEG-1 layer 3, 128 kbit/s, 44.1 kHz
            (0xfb, 0x92, Some(418)),  // The same with padding
            (0xfd, 0xe4, Some(1152)), // MPEG-1 layer 2, 384 kbit/s, 48 kHz
            (0xff, 0x12, Some(36)),   // MPEG-1 layer 1, 32 kbit/s, 44.1 kHz, with padding
            (0xf3, 0x48, Some(144)),  // MPEG-2 layer 3, 32 kbit/s, 16 kHz
            (0xe3, 0x18, Some(72)),   // MPEG-2.5 layer 3, 8 kbit/s, 8 kHz
            (0xfb, 0x00, None),       // Free format
            (0xff, 0xff, None),
        ] {
            assert_eq!(parse_mpeg_frame_size(second, third), expected, "{second:x} {third:x}");
        }
    }
}
