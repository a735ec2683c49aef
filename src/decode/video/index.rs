//! Maps each frame to its sample, and to the keyframe from which it can be decoded.
//!
//! There are three kinds of index. A *sample* index counts packets in decode order. The *output
//! order* counts the pictures that a decoder outputs. A *frame* index counts the displayed ones.

use super::sample::{Sample, SampleRole};

pub(super) struct Index {
    pub samples: Vec<Sample>,
    /// For each sample, the output order of its picture.
    output_orders: Vec<Option<u32>>,
    /// For each sample, the keyframe from which it can be decoded.
    keyframes: Vec<Option<u32>>,
    /// For each frame, its sample.
    frame_samples: Vec<u32>,
}

impl Index {
    /// `order` lists the samples that output a picture, in output order.
    pub fn new(samples: Vec<Sample>, order: &[usize]) -> Self {
        let mut output_orders = vec![None; samples.len()];
        for (output_order, &sample) in order.iter().enumerate() {
            output_orders[sample] = Some(output_order as u32);
        }
        let first_keyframe = find_first_keyframe(&samples);
        let mut keyframes = vec![None; samples.len()];
        let (mut keyframe, mut previous) = (first_keyframe, first_keyframe);
        for (sample_index, sample) in samples.iter().enumerate().skip(first_keyframe) {
            if sample.is_keyframe {
                (previous, keyframe) = (keyframe, sample_index);
            }
            keyframes[sample_index] = match output_orders[sample_index] {
                // The leading pictures of an open GOP reference the previous GOP.
                order @ Some(_) if order < output_orders[keyframe] => Some(previous as u32),
                None if sample.role == SampleRole::SecondField => keyframes[sample_index - 1],
                None if sample.outputs_picture() => None,
                _ => Some(keyframe as u32),
            };
        }
        let displayed =
            order.iter().filter(|&&sample| samples[sample].role == SampleRole::Displayed);
        let frame_samples = displayed.map(|&sample| sample as u32).collect();
        Self { samples, output_orders, keyframes, frame_samples }
    }

    pub fn frame_count(&self) -> usize {
        self.frame_samples.len()
    }

    pub fn get_frame_sample(&self, frame: usize) -> usize {
        self.frame_samples[frame] as usize
    }

    pub fn is_displayed(&self, sample: usize) -> bool {
        self.output_orders[sample].is_some() && self.samples[sample].role == SampleRole::Displayed
    }

    pub fn get_output_order(&self, sample: usize) -> Option<u32> {
        self.output_orders[sample]
    }

    /// The keyframe from which `sample` can be decoded, or `None` if it is undecodable.
    pub fn get_keyframe(&self, sample: usize) -> Option<usize> {
        self.keyframes[sample].map(|keyframe| keyframe as usize)
    }

    pub fn get_frame_keyframe(&self, frame: usize) -> usize {
        self.get_keyframe(self.get_frame_sample(frame)).expect("every picture has a keyframe")
    }

    /// Returns the last keyframe before the sample `keyframe`.
    pub fn find_previous_keyframe(&self, keyframe: usize) -> Option<usize> {
        self.samples[..keyframe].iter().rposition(|sample| sample.is_keyframe)
    }

    /// Whether an edit list discards pictures immediately before `frame`.
    pub fn follows_edit(&self, frame: usize) -> bool {
        let get_order = |frame| self.output_orders[self.get_frame_sample(frame)];
        frame > 0 && get_order(frame) != get_order(frame - 1).map(|order| order + 1)
    }

    /// The first sample of the picture that `sample` holds part of.
    pub fn get_first_field_sample(&self, sample: usize) -> usize {
        sample - usize::from(self.samples[sample].role == SampleRole::SecondField)
    }

    /// The last sample that holds part of a frame.
    pub fn get_frame_last_sample(&self, frame: usize) -> usize {
        let sample = self.get_frame_sample(frame);
        sample + usize::from(self.has_second_field(sample))
    }

    /// Whether the picture that starts in `sample` has its second field in the next one.
    pub fn has_second_field(&self, sample: usize) -> bool {
        self.samples.get(sample + 1).is_some_and(|next| next.role == SampleRole::SecondField)
    }

    /// The maximum number of pictures that a decoder must buffer to output them in order.
    pub fn reorder_depth(&self) -> usize {
        let orders = self.output_orders.iter().flatten().enumerate();
        orders.map(|(decode, &output)| decode.saturating_sub(output as usize)).max().unwrap_or(0)
    }
}

/// Returns the sample at which decoding starts. Samples before the first keyframe are undecodable.
/// A stream with gradual intra refresh has no keyframe, and starts at 0.
pub(super) fn find_first_keyframe(samples: &[Sample]) -> usize {
    samples.iter().position(|sample| sample.is_keyframe).unwrap_or(0)
}
