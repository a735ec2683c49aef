//! The interface of a backend: frames with the jobs that read them.

use std::ops::Range;

use crate::error::Result;
use crate::frame::Frame;
use crate::plan::{Layout, LookupTable, Resize};
use crate::runtime::OutputMemory;
use crate::types::Size;

/// The destination of a view, in the memory of the backend that writes it.
#[derive(Clone, Copy)]
pub(crate) struct Output<'a> {
    pub memory: &'a OutputMemory<'a>,
    /// The index of the element of `memory` at which the first slot starts.
    pub offset: usize,
    pub layout: Layout,
    pub table: &'a LookupTable,
}

impl Output<'_> {
    /// The bytes from the first slot to the end of the tensor.
    pub fn byte_len(&self) -> usize {
        self.memory.len() - self.offset * self.table.dtype.size()
    }
}

/// One resize of a frame, and its destination.
#[derive(Clone)]
pub(crate) struct Job<'a> {
    pub(super) resize: Resize,
    /// The rows of the result to compute, before it is oriented. They are complete bands.
    pub(super) rows: Range<usize>,
    pub(super) output: Output<'a>,
    /// The frames of the output that all receive the result. They are in one temporal patch.
    pub(super) slots: Range<usize>,
}

impl<'a> Job<'a> {
    /// Returns the jobs that store the full result of `resize` in each of `slots`.
    pub fn for_slots(
        output: Output<'a>,
        resize: Resize,
        slots: Range<usize>,
    ) -> impl Iterator<Item = Self> {
        let (patching, target) = (output.layout.patching(), resize.target());
        // The backends do no bounds checks of their own.
        assert!(
            output.layout.count_elements(target, slots.end)
                <= output.byte_len() / output.table.dtype.size()
        );
        assert!(target.width % patching.cell() == 0 && target.height % patching.cell() == 0);
        let group = patching.temporal;
        (slots.start / group..slots.end.div_ceil(group)).map(move |index| {
            let slots = slots.start.max(index * group)..slots.end.min((index + 1) * group);
            Self { resize, rows: 0..resize.y.output, output, slots }
        })
    }

    /// Splits the job into strips that read at most `max_rows` stored rows, where possible.
    pub fn split_into_strips(&self, max_rows: usize) -> impl Iterator<Item = Self> {
        let strips = self.resize.split_into_strips(
            self.rows.clone(),
            self.output.layout.band_height(),
            max_rows,
        );
        strips.into_iter().map(|rows| Self { rows, ..self.clone() })
    }

    /// The stored rows that the job reads.
    pub fn source_rows(&self) -> Range<usize> {
        self.resize.y.input_range(self.rows.clone())
    }

    /// The address of the first value of the first slot.
    pub(super) fn address(&self) -> usize {
        let slot =
            self.output.layout.compute_strides(self.resize.target()).slot_offset(self.slots.start);
        let Output { memory, offset, table, .. } = self.output;
        memory.get_address((offset + slot) * table.dtype.size(), 0)
    }
}

/// A frame with its jobs. It is read, or uploaded, once for all of them.
pub(crate) struct FrameJobs<'a> {
    pub(super) frame: Frame<'a>,
    pub(super) jobs: Vec<Job<'a>>,
}

impl<'a> FrameJobs<'a> {
    pub fn new(frame: Frame<'a>, jobs: Vec<Job<'a>>) -> Self {
        // The backends do no bounds checks of their own.
        for job in &jobs {
            let (available, required) = (frame.rows(), job.source_rows());
            assert_eq!(frame.stored_size(), Size::new(job.resize.x.input, job.resize.y.input));
            assert!(available.start <= required.start && required.end <= available.end);
        }
        Self { frame, jobs }
    }
}

/// Receives frames in any order, from any thread. Frames on the host may be released on return.
pub(crate) trait Sink: Sync {
    fn write(&self, batch: &[FrameJobs<'_>]) -> Result<()>;

    /// Copies `bytes` from the host to `byte_offset` in `memory`.
    fn copy_from_host(
        &self,
        memory: &OutputMemory<'_>,
        byte_offset: usize,
        bytes: &[u8],
    ) -> Result<()> {
        memory.write(byte_offset, bytes);
        Ok(())
    }
}
