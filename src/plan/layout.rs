//! The position of each value in the output. The 10-D patch transpose is only this address.

use ndarray::Array3;

use crate::error::{Error, Result};
use crate::types::Size;

/// How a model splits frames into patches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Patching {
    /// The side of a patch, in pixels.
    pub patch: usize,
    /// The side of the block of patches that becomes one token.
    pub merge: usize,
    /// The number of frames in a patch. An image fills all of them.
    pub temporal: usize,
}

impl Patching {
    /// The side in pixels of the area of one token. Resized images are multiples of it.
    pub const fn cell(self) -> usize {
        self.patch * self.merge
    }

    /// The number of values in one patch, which is one row of the output.
    pub const fn columns(self) -> usize {
        3 * self.temporal * self.patch * self.patch
    }

    /// Undoes the patching: one frame as (height, width, 3), from the values of an image or a video
    /// that was resized to `size`.
    pub fn rebuild<T: Copy>(self, values: &[T], size: Size, frame: usize) -> Result<Array3<T>> {
        let (layout, cell) = (Layout::Patches(self), self.cell());
        let is_aligned = size.width.is_multiple_of(cell) && size.height.is_multiple_of(cell);
        if cell * self.temporal == 0
            || !is_aligned
            || layout.count_elements(size, frame + 1) > values.len()
        {
            let count = values.len();
            return Err(Error::argument(format!("{count} values hold no frame {frame} of {size}")));
        }
        let strides = layout.compute_strides(size);
        let columns: Vec<_> = (0..size.width).map(|x| strides.offset(0, x, 0)).collect();
        let rows: Vec<_> = (0..size.height).map(|y| strides.offset(0, 0, y)).collect();
        let values = &values[strides.slot_offset(frame)..];
        Ok(Array3::from_shape_fn((size.height, size.width, 3), |(y, x, channel)| {
            values[rows[y] + columns[x] + channel * strides.channel]
        }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// (group of frames, block y, block x, y in block, x in block, channel, frame in group, y, x).
    Patches(Patching),
    /// (frame, y, x, channel).
    Pixels,
    /// (channel, frame, y, x), with this many frames.
    Clip(usize),
}

/// The offset in elements that one coordinate contributes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AxisStrides {
    pub pixel: usize,
    pub patch: usize,
    pub block: usize,
}

/// A layout for frames of one size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strides {
    pub patching: Patching,
    pub x: AxisStrides,
    pub y: AxisStrides,
    pub channel: usize,
    /// From one frame of a group to the next.
    pub frame: usize,
    pub group: usize,
    /// The number of values of a row that are contiguous.
    pub run_len: usize,
}

impl Layout {
    /// Unpatched pixels are patches of one pixel and one frame.
    pub fn patching(self) -> Patching {
        match self {
            Self::Patches(patching) => patching,
            Self::Pixels | Self::Clip(_) => Patching { patch: 1, merge: 1, temporal: 1 },
        }
    }

    /// The number of rows that a backend computes together: about 32, in complete blocks.
    pub fn band_height(self) -> usize {
        let cell = self.patching().cell();
        (32 / cell).max(1) * cell
    }

    /// Counts the elements from the first to the last of `frame_count` frames, with padding.
    pub fn count_elements(self, size: Size, frame_count: usize) -> usize {
        if let Self::Clip(clip_len) = self {
            return size.area().saturating_mul(2 * clip_len + frame_count);
        }
        let temporal = self.patching().temporal;
        [size.width, size.height, temporal, 3]
            .into_iter()
            .fold(frame_count.div_ceil(temporal), usize::saturating_mul)
    }

    pub fn compute_strides(self, size: Size) -> Strides {
        let patching = self.patching();
        if let Self::Clip(frames) = self {
            let [x, y] = [1, size.width].map(|n| AxisStrides { pixel: n, patch: n, block: n });
            let (frame, run_len) = (size.area(), size.width);
            return Strides {
                patching,
                x,
                y,
                channel: frames * frame,
                frame,
                group: frame,
                run_len,
            };
        }
        let Patching { patch, merge, temporal } = patching;
        let (plane, columns) = (patch * patch, patching.columns());
        let block = columns * merge * merge;
        let blocks_per_row = size.width / patching.cell();
        Strides {
            patching,
            x: AxisStrides { pixel: 1, patch: columns, block },
            y: AxisStrides { pixel: patch, patch: columns * merge, block: block * blocks_per_row },
            channel: plane * temporal,
            frame: plane,
            group: 3 * temporal * size.area(),
            run_len: patch,
        }
    }
}

impl Strides {
    /// The offset of a frame's first value.
    pub fn slot_offset(&self, frame: usize) -> usize {
        frame / self.patching.temporal * self.group + frame % self.patching.temporal * self.frame
    }

    /// The offset of a value from its frame's first.
    pub fn offset(&self, channel: usize, x: usize, y: usize) -> usize {
        let Patching { patch, merge, .. } = self.patching;
        let axis_offset = |i: usize, axis: AxisStrides| {
            i % patch * axis.pixel + i / patch % merge * axis.patch + i / patch / merge * axis.block
        };
        channel * self.channel + axis_offset(x, self.x) + axis_offset(y, self.y)
    }
}
