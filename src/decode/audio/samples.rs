//! Decoded samples, with gaps kept as lengths until the result is written.

use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::runtime::deadline;

/// Samples per channel that are written between two checks of the deadline.
const SAMPLES_PER_DEADLINE_CHECK: usize = 1 << 20;

/// A run of silence, and the decoded samples that follow it. Both count samples per channel.
#[derive(Default)]
struct Segment {
    silent_count: usize,
    decoded_count: usize,
}

pub(crate) struct Samples {
    channel_count: usize,
    /// The decoded samples of all segments, interleaved.
    values: Vec<i16>,
    segments: Vec<Segment>,
    sample_count: usize,
}

impl Samples {
    pub(super) fn new(channel_count: usize) -> Self {
        Self { channel_count, values: Vec::new(), segments: Vec::new(), sample_count: 0 }
    }

    /// The number of samples per channel, including silence.
    pub fn len(&self) -> usize {
        self.sample_count
    }

    pub(super) fn push_silence(&mut self, silent_count: usize) {
        self.segments.push(Segment { silent_count, decoded_count: 0 });
        self.sample_count += silent_count;
    }

    pub(super) fn push_values(&mut self, values: &[i16]) -> Result<()> {
        let bytes = size_of_val(&self.values[..]) + size_of_val(values);
        let reserved = self.values.try_reserve(values.len());
        reserved.map_err(|_| Error::OutOfMemory { kind: "host", bytes })?;
        self.values.extend_from_slice(values);
        let decoded_count = values.len() / self.channel_count;
        match self.segments.last_mut() {
            Some(segment) => segment.decoded_count += decoded_count,
            None => self.segments.push(Segment { silent_count: 0, decoded_count }),
        }
        self.sample_count += decoded_count;
        Ok(())
    }

    /// Checks [`Limits::gap_seconds`]. Gaps of up to a second are not counted, because voice calls
    /// send a packet at least that often while nobody speaks.
    pub(super) fn check_gaps(&self, rate: u32, limits: &Limits) -> Result<()> {
        let gaps = self.segments.iter().map(|segment| segment.silent_count);
        let silent_count: usize = gaps.filter(|&count| count > rate as usize).sum();
        let excess_count = silent_count.saturating_sub(self.values.len() / self.channel_count);
        limits.check_gap_seconds(excess_count.div_ceil(rate as usize))
    }

    /// Writes the samples as floats, one channel after the other.
    pub fn write_planar(&self, output: &mut [f32]) -> Result<()> {
        let (mut left, mut right) = output.split_at_mut(self.sample_count);
        let mut values = &self.values[..];
        for segment in &self.segments {
            for (count, is_silent) in [(segment.silent_count, true), (segment.decoded_count, false)]
            {
                for start in (0..count).step_by(SAMPLES_PER_DEADLINE_CHECK) {
                    deadline::check()?;
                    let count = SAMPLES_PER_DEADLINE_CHECK.min(count - start);
                    let left = left.split_off_mut(..count).unwrap_or_default();
                    // `right` is empty for mono.
                    let right = right.split_off_mut(..count).unwrap_or_default();
                    if is_silent {
                        left.fill(0.0);
                        right.fill(0.0);
                    } else {
                        let values = values.split_off(..count * self.channel_count);
                        deinterleave(values.unwrap_or_default(), left, right);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Scales `values` to floats. They are mono if `right` is empty, and otherwise interleaved stereo.
fn deinterleave(values: &[i16], left: &mut [f32], right: &mut [f32]) {
    let scale = |value: i16| f32::from(value) / 32768.0;
    if right.is_empty() {
        left.iter_mut().zip(values).for_each(|(sample, &value)| *sample = scale(value));
    }
    for ((left, right), pair) in left.iter_mut().zip(right).zip(values.as_chunks().0) {
        [*left, *right] = pair.map(scale);
    }
}
