//! Maps each decoded frame of an input to the jobs that store it.

use std::ops::Range;

use super::Input;
use crate::backend::{Job, Output};
use crate::plan::View;
use crate::runtime::OutputMemory;
use crate::types::{Orientation, Size};

/// An input with its views. Each frame is decoded once, however many slots it is stored in.
pub(super) struct FrameRouter<'a> {
    pub input: &'a Input<'a>,
    pub views: &'a [View],
    memories: &'a [OutputMemory<'a>],
    /// Sorted by frame index.
    routes: Vec<Route<'a>>,
}

/// A run of slots in a view that all hold one frame.
struct Route<'a> {
    frame_index: usize,
    view: &'a View,
    slots: Range<usize>,
}

impl<'a> FrameRouter<'a> {
    pub fn new(input: &'a Input<'a>, views: &'a [View], memories: &'a [OutputMemory<'a>]) -> Self {
        let mut routes = Vec::new();
        for view in views {
            let (mut start, temporal) = (0, view.layout.patching().temporal);
            for run in view.frames.chunk_by(|a, b| a == b) {
                let end = start + run.len();
                let padded_end =
                    if end == view.frames.len() { end.next_multiple_of(temporal) } else { end };
                routes.push(Route { frame_index: run[0], view, slots: start..padded_end });
                start = end;
            }
        }
        routes.sort_by_key(|route| route.frame_index);
        Self { input, views, memories, routes }
    }

    /// The indices of the frames to decode, sorted and unique.
    pub fn frame_indices(&self) -> impl Iterator<Item = usize> {
        self.routes.chunk_by(|a, b| a.frame_index == b.frame_index).map(|run| run[0].frame_index)
    }

    /// Returns the jobs for the frame `frame_index`, which has this `stored` size and `orientation`.
    pub fn build_jobs(
        &self,
        frame_index: usize,
        stored: Size,
        orientation: Orientation,
    ) -> Vec<Job<'a>> {
        let start = self.routes.partition_point(|route| route.frame_index < frame_index);
        let routes =
            self.routes[start..].iter().take_while(|route| route.frame_index == frame_index);
        let jobs = routes.flat_map(|&Route { view, ref slots, .. }| {
            let View { tensor_index, offset, layout, ref table, resize, .. } = *view;
            let output = Output { memory: &self.memories[tensor_index], offset, layout, table };
            Job::for_slots(output, resize.resolve(stored, orientation), slots.clone())
        });
        jobs.collect()
    }
}
