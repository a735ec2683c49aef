//! Positions decoded audio in time. Frames are contiguous unless their timestamps show a gap.

/// Frames that are late by up to this much stay contiguous. It covers the rounding and jitter of
/// muxers, and causes no noticeable offset from the video.
pub(super) const MAX_JITTER_SECONDS: f64 = 0.04;

/// A timestamp that is early by more than this is a discontinuity, as in concatenated recordings.
const MAX_OVERLAP_SECONDS: f64 = 0.5;

/// A longer gap is a discontinuity too. The limit for broadcasts equals that for video.
const MAX_BROADCAST_GAP_SECONDS: f64 = 10.0;
const MAX_GAP_SECONDS: f64 = 3600.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    /// The time of the next sample, in seconds from the first.
    pub now: f64,
    /// The timestamp in seconds that corresponds to the first sample, once it is known.
    pub origin: Option<f64>,
    max_gap_seconds: f64,
}

impl Clock {
    pub fn new(is_broadcast: bool) -> Self {
        let max_gap_seconds =
            if is_broadcast { MAX_BROADCAST_GAP_SECONDS } else { MAX_GAP_SECONDS };
        Self { now: 0.0, origin: None, max_gap_seconds }
    }

    /// Returns the seconds from `now` to `timestamp`. The first timestamp, and one after a
    /// discontinuity, sets `origin` so that the offset is zero.
    pub fn measure_offset(&mut self, timestamp: f64) -> f64 {
        match self.origin.map(|origin| timestamp - origin - self.now) {
            Some(offset) if (-MAX_OVERLAP_SECONDS..=self.max_gap_seconds).contains(&offset) => {
                offset
            }
            _ => {
                self.origin = Some(timestamp - self.now);
                0.0
            }
        }
    }

    /// Returns the seconds of silence to insert before a frame with this `timestamp`.
    pub fn measure_gap(&mut self, timestamp: f64) -> f64 {
        let offset = self.measure_offset(timestamp);
        if offset > MAX_JITTER_SECONDS { offset } else { 0.0 }
    }
}

/// Returns the index of the sample nearest to `seconds`, at `rate` Hz.
pub(super) fn to_sample_index(seconds: f64, rate: u32) -> i64 {
    (seconds * f64::from(rate)).round() as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the silence before each frame, for frames of 0.25 seconds.
    fn measure_gaps<const N: usize>(is_broadcast: bool, timestamps: [f64; N]) -> [f64; N] {
        let mut clock = Clock::new(is_broadcast);
        timestamps.map(|timestamp| {
            let gap = clock.measure_gap(timestamp);
            clock.now += gap + 0.25;
            gap
        })
    }

    #[test]
    fn jitter_is_ignored_and_small_gaps_accumulate() {
        assert_eq!(measure_gaps(false, [7.0, 7.28125, 7.375, 7.75]), [0.0; 4]);
        assert_eq!(measure_gaps(false, [0.0, 0.28125, 0.5625, 0.8125]), [0.0, 0.0, 0.0625, 0.0]);
    }

    #[test]
    fn discontinuity_resets_the_origin_without_a_gap() {
        assert_eq!(measure_gaps(false, [9.0, 0.0, 0.25, 1.5]), [0.0, 0.0, 0.0, 1.0]);
        assert_eq!(measure_gaps(true, [0.0, 60.25, 61.5]), [0.0, 0.0, 1.0]);
        assert_eq!(measure_gaps(false, [0.0, 60.25, 1e6]), [0.0, 60.0, 0.0]);
    }
}
