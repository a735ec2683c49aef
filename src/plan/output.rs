//! The one plan that every entry point builds: tensors, and the views and fills that write them.

use std::ops::Range;
use std::sync::Arc;

use super::{Layout, LookupTable, ResizeSpec};
use crate::error::Result;
use crate::limits::Limits;
use crate::types::TensorSpec;

/// Frames of one input that a backend resizes, looks up in a table and stores.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub input_index: usize,
    /// The index of the frame for each slot. The last frame also pads its temporal patch.
    pub frames: Vec<usize>,
    pub resize: ResizeSpec,
    pub table: Arc<LookupTable>,
    pub tensor_index: usize,
    /// The index of the tensor's element at which the first slot starts.
    pub offset: usize,
    pub layout: Layout,
}

impl View {
    fn compute_region(&self) -> Region {
        let Self { tensor_index, offset, layout, resize: ResizeSpec { size, .. }, .. } = *self;
        let (run_len, run_count, stride) = match layout {
            Layout::Clip(frame_count) => {
                (self.frames.len() * size.area(), 3, frame_count * size.area())
            }
            _ => (layout.count_elements(size, self.frames.len()), 1, 0),
        };
        Region { tensor_index, offset, run_len, run_count, stride }
    }
}

/// Equally spaced runs of consecutive elements of a tensor. All lengths are in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    pub tensor_index: usize,
    pub offset: usize,
    pub run_len: usize,
    pub run_count: usize,
    /// The distance from the start of one run to that of the next.
    pub stride: usize,
}

impl Region {
    /// Returns the runs in ascending order, in units of which an element has `element_size`.
    pub fn runs(self, element_size: usize) -> impl Iterator<Item = Range<usize>> {
        (0..self.run_count).map(move |index| {
            let start = self.offset + index * self.stride;
            start * element_size..(start + self.run_len) * element_size
        })
    }
}

/// A region whose values come from the host and not from a resize, such as depth or audio.
pub(crate) type Fill = Region;

/// Tensors with the views and fills that write each of their elements exactly once.
#[derive(Clone, Debug)]
pub(crate) struct OutputPlan {
    tensors: Vec<TensorSpec>,
    views: Vec<View>,
    fills: Vec<Fill>,
}

impl OutputPlan {
    /// Returns an error if a tensor exceeds `limits`. Consecutive `views` of one input share its
    /// decoding.
    ///
    /// Panics unless the destinations are disjoint and cover the tensors. The backends rely on this
    /// to write concurrently, and to leave nothing of an earlier request in reused memory.
    pub fn new(
        tensors: Vec<TensorSpec>,
        views: impl IntoIterator<Item = View>,
        fills: impl IntoIterator<Item = Fill>,
        limits: &Limits,
    ) -> Result<Self> {
        tensors.iter().try_for_each(|spec| spec.check_size(limits))?;
        let plan = Self { tensors, views: Vec::from_iter(views), fills: Vec::from_iter(fills) };
        assert!(plan.has_valid_destinations(), "invalid destinations: {:?}", plan.tensors);
        Ok(plan)
    }

    /// The plan of one tensor that is a single fill.
    pub fn from_fill(spec: TensorSpec, limits: &Limits) -> Result<Self> {
        let run_len = spec.byte_len() / spec.dtype.size();
        let fill = Fill { tensor_index: 0, offset: 0, run_len, run_count: 1, stride: 0 };
        Self::new(vec![spec], [], (run_len > 0).then_some(fill), limits)
    }

    pub fn tensors(&self) -> &[TensorSpec] {
        &self.tensors
    }

    pub fn views(&self) -> &[View] {
        &self.views
    }

    pub fn fills(&self) -> &[Fill] {
        &self.fills
    }

    fn has_valid_destinations(&self) -> bool {
        let regions = self.views.iter().map(View::compute_region).chain(self.fills.iter().copied());
        let mut runs: Vec<_> = regions
            .flat_map(|region| region.runs(1).map(move |run| (region.tensor_index, run)))
            .filter(|(_, run)| !run.is_empty())
            .collect();
        runs.sort_unstable_by_key(|(tensor_index, run)| (*tensor_index, run.start));
        let mut runs = runs.into_iter().peekable();
        let is_covered = self.tensors.iter().enumerate().all(|(index, spec)| {
            let mut end = 0;
            while let Some((_, run)) = runs.next_if(|(i, run)| (*i, run.start) == (index, end)) {
                end = run.end;
            }
            end == spec.byte_len() / spec.dtype.size()
        });
        let has_dtype = |view: &View| view.table.dtype == self.tensors[view.tensor_index].dtype;
        is_covered && runs.next().is_none() && self.views.iter().all(has_dtype)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::DType;

    /// Each fill is (offset, run_len, run_count, stride), in a tensor of 12 elements.
    fn is_valid(fills: &[(usize, usize, usize, usize)]) -> bool {
        let tensors = vec![TensorSpec { name: "values", shape: vec![3, 4], dtype: DType::Float32 }];
        let fills = fills.iter().map(|&(offset, run_len, run_count, stride)| Fill {
            tensor_index: 0,
            offset,
            run_len,
            run_count,
            stride,
        });
        OutputPlan { tensors, views: vec![], fills: fills.collect() }.has_valid_destinations()
    }

    #[test]
    fn destinations_must_be_inside_disjoint_and_covering() {
        assert!(is_valid(&[(1, 3, 3, 4), (0, 1, 3, 4)]));
        assert!(!is_valid(&[(0, 3, 3, 4)]), "gaps");
        assert!(!is_valid(&[(0, 11, 1, 0)]), "a missing end");
        assert!(!is_valid(&[(0, 12, 1, 0), (4, 1, 1, 0)]), "an overlap");
        assert!(!is_valid(&[(0, 13, 1, 0)]), "out of bounds");
    }
}
