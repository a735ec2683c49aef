//! The resize of one frame, restated along the axes in which the frame is stored.
//!
//! The references orient an image and then resize it. Here it is resized as stored, with the
//! weights and the pass order of the upright image, and only the result is oriented.

use std::ops::Range;

use super::{AxisResize, ResizeArithmetic};
use crate::types::{Orientation, Size};

/// How the aspect ratio of a frame is adapted to that of the output.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ResizeMode {
    Stretch,
    /// Covers the output at the aspect ratio of this size, or else of the frame, and crops the center.
    CenterCrop(Option<Size>),
}

/// The resize of any frame of an input. Frames may differ in size and orientation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ResizeSpec {
    /// The upright size of the result.
    pub size: Size,
    pub mode: ResizeMode,
    pub arithmetic: ResizeArithmetic,
}

impl ResizeSpec {
    /// Returns the resize of a frame with this `stored` size and `orientation`.
    pub fn resolve(self, stored: Size, orientation: Orientation) -> Resize {
        let scaled = match self.mode {
            ResizeMode::Stretch => self.size,
            ResizeMode::CenterCrop(display_size) => {
                compute_cover_size(display_size.unwrap_or(orientation.turn(stored)), self.size)
            }
        };
        Resize::new(stored, orientation, [scaled, self.size], self.arithmetic)
    }
}

/// Returns the smallest size that covers `target` at the aspect ratio of `source`, rounded up.
pub(crate) fn compute_cover_size(source: Size, target: Size) -> Size {
    let scale = |side: usize, to: usize, from: usize| side.saturating_mul(to).div_ceil(from);
    Size::new(
        scale(source.width, target.height, source.height).max(target.width),
        scale(source.height, target.width, source.width).max(target.height),
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Resize {
    /// Along a stored row.
    pub x: AxisResize,
    /// Along a stored column.
    pub y: AxisResize,
    /// Whether `y` is filtered first. An axis that keeps its length counts as the first.
    pub y_first: bool,
    /// The transform that makes the result upright.
    pub orientation: Orientation,
    pub arithmetic: ResizeArithmetic,
}

impl Resize {
    /// Resizes to the upright size `scaled`, and center-crops that to `target`.
    pub fn new(
        stored: Size,
        orientation: Orientation,
        [scaled, target]: [Size; 2],
        arithmetic: ResizeArithmetic,
    ) -> Self {
        let ([scaled_stored, output], precision) =
            ([scaled, target].map(|size| orientation.turn(size)), arithmetic.precision);
        let axis = |input, scaled, output, mirrored| AxisResize {
            input,
            scaled,
            output,
            precision,
            mirrored,
        };
        let x = axis(stored.width, scaled_stored.width, output.width, orientation.flip_x);
        let y = axis(stored.height, scaled_stored.height, output.height, orientation.flip_y);
        let y_first = match (x.is_identity(), y.is_identity()) {
            (true, true) => orientation.transpose,
            (true, false) => false,
            (false, true) => true,
            _ => {
                arithmetic.order.is_height_first(orientation.turn(stored), scaled)
                    != orientation.transpose
            }
        };
        Self { x, y, y_first, orientation, arithmetic }
    }

    /// The upright size of the result.
    pub fn target(&self) -> Size {
        self.orientation.turn(Size::new(self.x.output, self.y.output))
    }

    /// Maps `rows` of the stored result to their range in the upright result.
    pub fn map_rows_upright(&self, rows: Range<usize>) -> Range<usize> {
        if self.y.mirrored { self.y.output - rows.end..self.y.output - rows.start } else { rows }
    }

    /// Splits `rows` of the result into the longest strips of complete bands that depend on at
    /// most `max_rows` stored rows, but never shorter than a band.
    pub fn split_into_strips(
        &self,
        rows: Range<usize>,
        band_height: usize,
        max_rows: usize,
    ) -> Vec<Range<usize>> {
        let mut strips: Vec<Range<usize>> = Vec::new();
        for start in rows.clone().step_by(band_height) {
            let end = (start + band_height).min(rows.end);
            match strips.last_mut() {
                Some(strip) if self.y.input_range(strip.start..end).len() <= max_rows => {
                    strip.end = end
                }
                _ => strips.push(start..end),
            }
        }
        strips
    }
}
