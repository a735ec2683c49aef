//! Resamples each segment of contiguous frames, and computes its position in the output.

use super::clock::to_sample_index;
use super::track::TimedAudioFrame;
use crate::decode::ffmpeg::{AudioFrame, Resampler};
use crate::error::Result;

/// The interleaved values of the output samples `start..end`. Gaps between blocks are silent.
pub(super) struct Block {
    pub start: i64,
    pub end: i64,
    pub values: Vec<i16>,
}

pub(super) struct SegmentResampler {
    rate: u32,
    channel_count: usize,
    /// The index of the first output sample that the caller requested.
    requested_start: i64,
    /// The resampler of the current segment.
    resampler: Option<Resampler>,
    /// The index of the next output sample.
    next_index: i64,
}

impl SegmentResampler {
    pub fn new(rate: u32, channel_count: usize, requested_start: i64) -> Self {
        Self { rate, channel_count, requested_start, resampler: None, next_index: 0 }
    }

    /// Resamples `frames`. An empty slice ends the stream, and flushes the filter's delay.
    pub fn resample_frames(&mut self, frames: &[TimedAudioFrame]) -> Result<Vec<Block>> {
        let (mut blocks, mut values) = (Vec::new(), Vec::new());
        for TimedAudioFrame { frame, start_seconds, is_after_gap } in frames {
            let resampler = match self.resampler.take() {
                Some(resampler) if !is_after_gap && resampler.accepts_frame(frame) => resampler,
                previous => {
                    previous.map_or(Ok(()), |mut previous| previous.convert(None, &mut values))?;
                    blocks.extend(self.create_block(std::mem::take(&mut values)));
                    self.start_segment(frame, *start_seconds)?
                }
            };
            self.resampler.insert(resampler).convert(Some(frame), &mut values)?;
        }
        if let Some(mut resampler) = self.resampler.take_if(|_| frames.is_empty()) {
            resampler.convert(None, &mut values)?;
        }
        blocks.extend(self.create_block(values));
        Ok(blocks)
    }

    fn start_segment(&mut self, frame: &AudioFrame, start_seconds: f64) -> Result<Resampler> {
        let mut resampler = Resampler::new(frame, self.rate, self.channel_count)?;
        let mut start = to_sample_index(start_seconds, self.rate);
        if self.next_index == 0 && start < self.requested_start {
            // Input and output samples coincide once per period. A segment that starts there is
            // bit-exact with decoding from the first sample.
            let periods_per_second = gcd(frame.sample_rate(), self.rate);
            let [input_period, output_period] =
                [frame.sample_rate(), self.rate].map(|rate| i64::from(rate / periods_per_second));
            let input_start = to_sample_index(start_seconds, frame.sample_rate());
            resampler.inject_silence(input_start.rem_euclid(input_period) as i32)?;
            start = input_start.div_euclid(input_period).saturating_mul(output_period);
        }
        self.next_index = self.next_index.max(start);
        Ok(resampler)
    }

    fn create_block(&mut self, values: Vec<i16>) -> Option<Block> {
        let start = self.next_index;
        self.next_index = start.saturating_add((values.len() / self.channel_count) as i64);
        (self.next_index > start).then_some(Block { start, end: self.next_index, values })
    }
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}
