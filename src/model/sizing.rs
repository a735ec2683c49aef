//! The size to which a model resizes a source: Qwen-VL's `smart_resize` and its bounds.

use super::{Model, Options, PixelRange, VideoRules};
use crate::error::{Error, Result};
use crate::plan::Reference;
use crate::types::{MediaKind, Size};

const MAX_ASPECT_RATIO: f64 = 200.0;

/// The frames of one source, whose size is to be chosen.
#[derive(Clone, Copy)]
pub(super) struct SizeQuery<'a> {
    pub model: &'a Model,
    pub reference: Reference,
    pub kind: MediaKind,
    pub source_size: Size,
    pub frame_count: usize,
}

impl SizeQuery<'_> {
    pub fn compute_size(self, options: &Options) -> Result<Size> {
        let Self { model, reference, kind, source_size, frame_count } = self;
        let (patching, cell) = (model.patching, model.patching.cell());
        if let Some(requested) = options.size {
            // The bounds of mlx-vlm, or else those of qwen-vl-utils.
            let [min, max] = match reference {
                Reference::MlxVlm => [3136, 1_003_520],
                _ => [4, 16_384].map(|tokens| (tokens * cell * cell) as u64),
            };
            return smart_resize_image(requested, cell, PixelRange { min, max });
        }
        let Size { width, height } = source_size;
        if !model.treatment(kind).resize {
            return match width.is_multiple_of(cell) && height.is_multiple_of(cell) {
                true => Ok(source_size),
                false => Err(Error::argument(format!(
                    "with do_resize off, sides must be multiples of {cell}, not {source_size}"
                ))),
            };
        }
        let pixels = self.resolve_pixel_range(options);
        if !self.has_shared_budget() {
            return smart_resize_image(source_size, cell, pixels);
        }
        let scale = (cell as f64 / width.min(height) as f64).max(1.0);
        let [width, height] = [width, height].map(|side| (side as f64 * scale) as usize);
        let padded_count = frame_count.next_multiple_of(patching.temporal);
        let budget_count = if reference == Reference::MlxVlm { frame_count } else { padded_count };
        smart_resize(Size::new(width, height), cell, pixels, padded_count, budget_count)
    }

    /// Returns the maximum number of pixels that `options` and the model allow in each frame.
    pub fn compute_max_frame_pixels(self, options: &Options) -> u64 {
        let padded_count = self.frame_count.next_multiple_of(self.model.patching.temporal);
        let divisor = if self.has_shared_budget() { padded_count as u64 } else { 1 };
        self.resolve_pixel_range(options).max / divisor
    }

    /// Whether the pixel range counts all frames together.
    fn has_shared_budget(self) -> bool {
        self.kind == MediaKind::Video && self.model.frames.rules == VideoRules::Qwen3
    }

    /// Returns the pixel range; for a video, after the model's `token_cap` and `frame_pixels`.
    fn resolve_pixel_range(self, options: &Options) -> PixelRange {
        let pixels = options.resolve_pixel_range(self.model.treatment(self.kind).pixels);
        if self.kind == MediaKind::Image {
            return pixels;
        }
        let Model { frames: rule, patching, .. } = *self.model;
        let (PixelRange { min, max }, frame_pixels) = (pixels, options.frame_pixels);
        let (count, temporal) = (self.frame_count as u64, patching.temporal as u64);
        let share = |total: u64| total.saturating_mul(temporal) / count;
        let cap = rule.token_cap.map(|tokens| tokens.saturating_mul(patching.cell().pow(2) as u64));
        let min_frame_pixels = (min as f64 * 1.05) as u64;
        let frame_max = frame_pixels.max.into_iter().chain(frame_pixels.total.map(share)).min();
        match rule.rules {
            VideoRules::Qwen2 => {
                let capped = cap.map_or(max, |cap| {
                    max.min(share((cap as f64 * 0.9) as u64)).max(min_frame_pixels)
                });
                let max = frame_max
                    .map_or(capped, |bound| frame_pixels.max.map_or(bound.min(capped), |_| bound));
                PixelRange { min: frame_pixels.min.unwrap_or(min), max }
            }
            VideoRules::Qwen3 => {
                let capped = cap.map_or(max, |cap| {
                    cap.min(max / count).max(min_frame_pixels).saturating_mul(count)
                });
                let to_total =
                    |pixels: u64| pixels.saturating_mul(count.next_multiple_of(temporal));
                // A bound on each frame leaves the budget of all of them in place; a total replaces it.
                let budget = if frame_pixels.total.is_some() { u64::MAX } else { capped };
                PixelRange {
                    min: frame_pixels.min.map_or(min, to_total),
                    max: frame_max.map_or(capped, to_total).min(budget),
                }
            }
        }
    }
}

/// The rule for images, and for each frame of a Qwen2 or Qwen2.5 video.
pub(super) fn smart_resize_image(size: Size, cell: usize, pixels: PixelRange) -> Result<Size> {
    smart_resize(size, cell, pixels, 1, 1)
}

/// The pixels of `padded_frame_count` frames are compared with `pixels`. If they are outside it,
/// the bound is divided by `budget_frame_count`.
fn smart_resize(
    size: Size,
    cell: usize,
    pixels: PixelRange,
    padded_frame_count: usize,
    budget_frame_count: usize,
) -> Result<Size> {
    let sides = [size.width as f64, size.height as f64];
    if sides[0].max(sides[1]) / sides[0].min(sides[1]) > MAX_ASPECT_RATIO {
        return Err(Error::media(format!(
            "an image of {size} is too narrow: the model takes aspect ratios up to {MAX_ASPECT_RATIO}"
        )));
    }
    let (cell, min, max) = (cell as f64, pixels.min as f64, pixels.max as f64);
    let nearest = sides.map(|side| (side / cell).round_ties_even());
    let rounded_pixels = padded_frame_count as f64 * nearest[0] * nearest[1] * cell * cell;
    let source_pixels = budget_frame_count as f64 * sides[0] * sides[1];
    let cells = if rounded_pixels > max {
        sides.map(|side| (side / (source_pixels / max).sqrt() / cell).floor())
    } else if rounded_pixels < min {
        sides.map(|side| (side * (min / source_pixels).sqrt() / cell).ceil())
    } else {
        nearest
    };
    let [width, height] = cells.map(|count| (count.max(1.0) * cell) as usize);
    Ok(Size::new(width, height))
}
