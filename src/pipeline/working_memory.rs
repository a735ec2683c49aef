//! Estimates of working memory: what a request takes on the host beyond its output.
//!
//! Plans report them, `limits.working_bytes` bounds them, and large items reserve them from the
//! engine's [`DecoderBudget`].

use std::cmp::Reverse;
use std::sync::Arc;

use super::image_strips::{MAX_BATCH_BYTES, compute_max_strip_rows, is_small_image};
use super::{Engine, Input, Media};
use crate::decode::image::ImageReader;
use crate::decode::video::VideoReader;
use crate::error::Result;
use crate::limits::Limits;
use crate::plan::View;
use crate::runtime::{DecoderBudget, Reservation, check_allocation};
use crate::types::{Orientation, Size};

/// An image or an animation that takes fewer bytes reserves nothing, and so never waits.
const MIN_RESERVED_BYTES: usize = 32 << 20;

/// A video with larger frames than DCI 4K at 16:9 is [oversized](is_oversized).
const MAX_ORDINARY_VIDEO_PIXELS: usize = 4096 * 2304;

/// The working memory of one image or video.
#[derive(Clone, Copy)]
struct Estimate {
    bytes: usize,
    class: Class,
}

/// What bounds the items that run at the same time, besides the thread count.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// Decoded in batches of [`MAX_BATCH_BYTES`].
    SmallImage,
    Unreserved,
    ImageBudget,
    VideoBudget,
}

/// Whether `video` is decoded after the other items of its call, and within the shared budget.
pub(super) fn is_oversized(video: &VideoReader<'_>) -> bool {
    video.info().size.area() > MAX_ORDINARY_VIDEO_PIXELS
}

/// Returns the number of cores for each video among `media` that is not oversized.
pub(super) fn compute_core_share<'a, 'm: 'a>(
    engine: &Engine,
    media: impl Iterator<Item = &'a Media<'m>>,
) -> usize {
    let videos = media.filter(|media| matches!(media, Media::Video(video) if !is_oversized(video)));
    engine.threads().div_ceil(videos.count().max(1))
}

#[derive(Clone, Copy)]
pub(super) struct MemoryEstimator<'a> {
    pub engine: &'a Engine,
    pub limits: &'a Limits,
}

impl MemoryEstimator<'_> {
    /// Returns an error if `view` of `media` cannot be computed within `limits.working_bytes`.
    pub fn check_view(self, media: &Media<'_>, view: &View) -> Result<()> {
        match media {
            Media::Image(image) => {
                self.limits.check_working_bytes(self.estimate_image(image, view).bytes)
            }
            // Fewer decoders are used where more would exceed the limit.
            Media::Video(video) => self.limits.check_working_bytes(video.min_decoder_bytes()),
            Media::ImageSequence { images, .. } => {
                view.frames.iter().try_for_each(|&index| self.check_view(&images[index], view))
            }
            Media::Frames { .. } => Ok(()),
        }
    }

    /// Returns how many items like `media` the engine's budgets let decode at the same time.
    pub fn compute_max_concurrency(self, media: &Media<'_>, views: &[View]) -> usize {
        match media {
            Media::Video(video) if is_oversized(video) => 1,
            Media::Image(image) if !is_small_image(image) => {
                let Estimate { bytes, class } = self.estimate_largest_view(image, views);
                self.get_budget(class)
                    .map_or(usize::MAX, |budget| (budget.capacity() / bytes).max(1))
            }
            _ => usize::MAX,
        }
    }

    pub fn reserve_for_image(
        self,
        image: &ImageReader<'_>,
        views: &[View],
    ) -> Result<Option<Arc<Reservation>>> {
        self.reserve(self.estimate_largest_view(image, views))
    }

    /// `frames` are sorted and unique.
    pub fn reserve_for_video(
        self,
        video: &VideoReader<'_>,
        view: &View,
        frames: &[usize],
        core_share: usize,
    ) -> Result<Option<Arc<Reservation>>> {
        match needs_reservation(video) {
            true => self.reserve(self.estimate_video(video, view, frames, core_share)),
            false => Ok(None),
        }
    }

    /// Estimates the peak in bytes of a call that computes `views` of `inputs`.
    pub fn estimate_call(self, views: &[View], inputs: &[Input<'_>]) -> usize {
        let core_share = compute_core_share(self.engine, inputs.iter().map(|input| &input.media));
        let mut estimates = Vec::new();
        for view in views {
            let mut frames = view.frames.clone();
            frames.sort_unstable();
            frames.dedup();
            match &inputs[view.input_index].media {
                Media::ImageSequence { images, .. } => estimates.extend(
                    frames.iter().map(|&index| self.estimate_item(&images[index], view, &[0], 1)),
                ),
                media => estimates.push(self.estimate_item(media, view, &frames, core_share)),
            }
        }
        let thread_count = self.engine.threads();
        let (small, mut others): (Vec<_>, Vec<_>) =
            estimates.into_iter().partition(|estimate| estimate.class == Class::SmallImage);
        let small_bytes = small.iter().map(|estimate| estimate.bytes).sum::<usize>();
        // At worst the largest items run at the same time.
        others.sort_unstable_by_key(|estimate| Reverse(estimate.bytes));
        others.truncate(thread_count);
        let sum_class = |class| {
            let members = others
                .iter()
                .filter(|estimate| estimate.class == class)
                .map(|estimate| estimate.bytes);
            let (largest, sum) = (members.clone().next().unwrap_or(0), members.sum::<usize>());
            self.get_budget(class).map_or(sum, |budget| sum.min(budget.capacity().max(largest)))
        };
        let classes = [Class::Unreserved, Class::ImageBudget, Class::VideoBudget];
        small_bytes.min(thread_count * MAX_BATCH_BYTES)
            + classes.map(sum_class).iter().sum::<usize>()
    }

    fn estimate_item(
        self,
        media: &Media<'_>,
        view: &View,
        frames: &[usize],
        core_share: usize,
    ) -> Estimate {
        match media {
            Media::Image(image) => self.estimate_image(image, view),
            Media::Video(video) => self.estimate_video(video, view, frames, core_share),
            _ => {
                let bytes = estimate_resize_bytes(view, media.size(false), Orientation::UPRIGHT);
                Estimate { bytes: self.engine.threads() * bytes, class: Class::Unreserved }
            }
        }
    }

    fn estimate_largest_view(self, image: &ImageReader<'_>, views: &[View]) -> Estimate {
        let estimates = views.iter().map(|view| self.estimate_image(image, view));
        estimates.max_by_key(|estimate| estimate.bytes).expect("a routed image has a view")
    }

    fn estimate_image(self, image: &ImageReader<'_>, view: &View) -> Estimate {
        let (info, pitch) = (image.info(), image.pitch());
        let height = info.stored.height;
        let fixed_bytes =
            image.decoder_bytes() + estimate_resize_bytes(view, info.stored, info.orientation);
        if is_small_image(image) {
            return Estimate { bytes: fixed_bytes + pitch * height, class: Class::SmallImage };
        }
        // A window holds the rows of at least one band, and the first one starts at row 0.
        let axis = view.resize.resolve(info.stored, info.orientation).y;
        let band_rows = ((view.layout.band_height() + 4) as f64 * axis.scale()).ceil() as usize;
        let first_rows = axis.input_range(0..view.layout.band_height().min(axis.output)).end;
        let window_rows = band_rows.max(compute_max_strip_rows(pitch, height)).min(height);
        // One window is decoded while the previous one is resized.
        let second_rows = if axis.output > view.layout.band_height() { window_rows } else { 0 };
        let decoder_bytes = fixed_bytes + (first_rows.max(window_rows) + second_rows) * pitch;

        let max_slice_count = self.engine.threads().min(height / window_rows);
        let bytes = match image.is_sliceable() && max_slice_count > 1 {
            true => {
                let all_rows_bytes = max_slice_count * fixed_bytes + pitch * height;
                let slice_bytes = (max_slice_count * decoder_bytes).min(all_rows_bytes);
                slice_bytes.max(decoder_bytes) + image.reader().len() as usize
            }
            false => decoder_bytes,
        };
        let is_reserved = decoder_bytes >= MIN_RESERVED_BYTES;
        Estimate { bytes, class: if is_reserved { Class::ImageBudget } else { Class::Unreserved } }
    }

    /// `frames` are sorted and unique.
    fn estimate_video(
        self,
        video: &VideoReader<'_>,
        view: &View,
        frames: &[usize],
        core_share: usize,
    ) -> Estimate {
        let thread_count = self.engine.threads();
        let core_count = if is_oversized(video) { thread_count } else { core_share };
        let max_bytes = self.get_max_video_decoder_bytes();
        let bytes = video.estimate_decoder_bytes(frames, thread_count, core_count, max_bytes)
            + core_count * estimate_resize_bytes(view, video.info().size, Orientation::UPRIGHT);
        let class = if needs_reservation(video) { Class::VideoBudget } else { Class::Unreserved };
        Estimate { bytes, class }
    }

    /// The bytes that the decoders of one video may take together.
    pub fn get_max_video_decoder_bytes(self) -> usize {
        let limit = self.limits.working_bytes.try_into().unwrap_or(usize::MAX);
        self.engine.inner.decoder_memory.map_or(limit, |budget| budget.min(limit))
    }

    /// Waits until the budget has `estimate.bytes` available, and checks that they can be allocated.
    fn reserve(self, estimate: Estimate) -> Result<Option<Arc<Reservation>>> {
        let Some(budget) = self.get_budget(estimate.class) else { return Ok(None) };
        let reservation = budget.reserve(estimate.bytes)?;
        // Decoders do not allocate from the pool, so its idle blocks would add to their peak.
        if estimate.bytes >= budget.capacity() / 2 || check_allocation(estimate.bytes).is_err() {
            self.engine.host_pool().trim(0);
            check_allocation(estimate.bytes)?;
        }
        Ok(Some(Arc::new(reservation)))
    }

    fn get_budget(&self, class: Class) -> Option<&Arc<DecoderBudget>> {
        match class {
            Class::SmallImage | Class::Unreserved => None,
            Class::ImageBudget => Some(&self.engine.inner.image_budget),
            Class::VideoBudget => Some(&self.engine.inner.video_budget),
        }
    }
}

/// Whether decoding `video` takes a reservation from the shared budget.
fn needs_reservation(video: &VideoReader<'_>) -> bool {
    is_oversized(video) || (video.is_animation() && video.min_decoder_bytes() >= MIN_RESERVED_BYTES)
}

/// Estimates the filter weights and the rows that one task of the CPU backend keeps.
fn estimate_resize_bytes(view: &View, stored: Size, orientation: Orientation) -> usize {
    /// About four taps for each pixel of an axis, as `f64` and in two fixed-point forms.
    const WEIGHT_BYTES_PER_PIXEL: usize = 64;
    /// The rows that are unpacked at once.
    const STRIP_ROW_COUNT: usize = 16;
    let resize = view.resize.resolve(stored, orientation);
    let (x, y) = (resize.x, resize.y);
    let ring_row_count = (4.0 * y.scale().max(1.0)) as usize + STRIP_ROW_COUNT;
    let pixel_count = match resize.y_first && !y.is_identity() {
        true => x.input * (ring_row_count + view.layout.band_height()),
        false => x.input * STRIP_ROW_COUNT + x.output * ring_row_count,
    };
    let axis_pixel_count = x.input.max(x.scaled) + y.input.max(y.scaled);
    3 * (pixel_count + x.output * view.layout.band_height())
        + WEIGHT_BYTES_PER_PIXEL * axis_pixel_count
}
