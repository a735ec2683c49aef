//! Restricts the options of a message's part to the bounds of the call and the model.
//!
//! A part may lower a bound. A higher maximum is capped, and an option that forces more is rejected.

use super::sizing::{SizeQuery, smart_resize_image};
use super::{FramePixels, MediaInfo, Model, Options, PixelRange, Sampling, SourceFormat};
use crate::error::{Error, Result};
use crate::types::{MediaKind, Size};

/// Returns `part` merged with `call`, with the selection of frames within the bounds of `call`.
pub(super) fn bound_frames(
    model: &Model,
    media: &MediaInfo<'_>,
    part: &Options,
    call: &Options,
) -> Result<Options> {
    let max_frames = call.max_frames.unwrap_or(model.frames.max_frames);
    // Decoded frames in a message are the caller's own array, which is taken in full.
    let is_decoded = media.format == SourceFormat::DecodedFrames;
    let call_limit = match call.sampling {
        Some(Sampling::NumFrames(count)) => count.max(call.max_frames.unwrap_or(0)),
        Some(Sampling::All) => max_frames.max(media.frame_count),
        None if is_decoded => max_frames.max(media.frame_count),
        _ => max_frames,
    };
    let limit = part.max_frames.map_or(call_limit, |max| max.min(call_limit));
    let mut options = part.merge_with_call(call);
    options.max_frames = Some(limit.min(part.max_frames.unwrap_or(max_frames)));
    if let (Some(Sampling::Fps(part_fps)), Some(Sampling::Fps(call_fps))) =
        (part.sampling, call.sampling)
    {
        options.sampling = Some(Sampling::Fps(part_fps.min(call_fps)));
    }
    options.start = part.start.into_iter().chain(call.start).reduce(f64::max);
    options.end = part.end.into_iter().chain(call.end).reduce(f64::min);

    let check_count = |name: &str, count: usize| match count > limit {
        true => Err(Error::argument(format!(
            "{name} asks for {count} frames, but max_frames allows {limit}"
        ))),
        false => Ok(()),
    };
    check_count("min_frames", part.min_frames.unwrap_or(0))?;
    match (part.sampling, media.resolve_sampling(model, &options)) {
        (Some(Sampling::NumFrames(count)), _) if Some(count) < part.min_frames => {
            return Err(Error::argument(format!("nframes {count} is below min_frames")));
        }
        (Some(Sampling::NumFrames(count)), _) => check_count("nframes", count)?,
        (Some(Sampling::All), _) => check_count("the list under video", media.frame_count)?,
        // The part lowers a count that the call or the model has fixed.
        (None, Sampling::NumFrames(count)) if part.max_frames.is_some() => {
            options.sampling = Some(Sampling::NumFrames(count.min(limit)));
        }
        (None, Sampling::All) if media.frame_count > limit && part.max_frames.is_some() => {
            options.sampling = Some(Sampling::NumFrames(limit));
        }
        _ => {}
    }
    Ok(options)
}

/// Returns the size for the options of `part`, within the bounds of `call`.
pub(super) fn compute_bounded_size(
    query: SizeQuery<'_>,
    part: &Options,
    call: &Options,
) -> Result<Size> {
    let SizeQuery { model, kind, frame_count, .. } = query;
    let patching = model.patching;
    let FramePixels { min, max, total } = part.frame_pixels;
    let share =
        total.map(|total| total.saturating_mul(patching.temporal as u64) / frame_count as u64);
    let part_min = part.min_pixels.or(min);
    let part_max = [part.max_pixels, max, share].into_iter().flatten().min();
    if (part.size, part_min, part_max) == (None, None, None) {
        return query.compute_size(call);
    }

    // Rounding up to whole tokens can take the call's own result above its maximum.
    let call_size = query.compute_size(call);
    let call_pixels = call_size.as_ref().map_or(0, |size| count_pixels(*size));
    let limit = match call.size {
        Some(_) => call_pixels,
        None => call_pixels.max(query.compute_max_frame_pixels(call)),
    };
    let limit_name = match kind {
        MediaKind::Video if part_max.is_none_or(|max| max >= limit) => "video_max_pixels",
        _ => "max_pixels",
    };
    let check_pixels = |name: &str, pixels: u64, limit: u64| match pixels > limit {
        true => Err(Error::argument(format!(
            "{name} asks for {pixels} pixels in each frame, but {limit_name} allows {limit}"
        ))),
        false => Ok(()),
    };
    let part_limit = part_max.map_or(limit, |max| max.min(limit));
    check_pixels("min_pixels", part_min.unwrap_or(0), part_limit)?;
    if part.size.is_some() {
        let size = query.compute_size(part)?;
        check_pixels("resized_height × resized_width", count_pixels(size), part_limit)?;
        return match Some(count_pixels(size)) < part_min {
            true => Err(Error::argument("resized_height × resized_width is below min_pixels")),
            false => Ok(size),
        };
    }

    let mut options = part.merge_with_call(call);
    if part_max.is_some_and(|max| max >= limit) {
        (options.max_pixels, options.frame_pixels) =
            (call.max_pixels, FramePixels { min: options.frame_pixels.min, ..call.frame_pixels });
    }
    let size = match call.size.is_none() && model.treatment(kind).resize {
        true => query.compute_size(&options)?,
        // The size is fixed, so only the bounds of the part can change it.
        false => {
            let range = PixelRange { min: part_min.unwrap_or(0), max: u64::MAX };
            smart_resize_image(call_size?, patching.cell(), range)?
        }
    };
    // Enlarging rounds up. That may pass a maximum that the part set beside its own minimum.
    let max = if part_min.is_some() { limit } else { part_limit };
    match count_pixels(size) > max {
        true => smart_resize_image(size, patching.cell(), PixelRange { min: 0, max }),
        false => Ok(size),
    }
}

fn count_pixels(size: Size) -> u64 {
    (size.width as u64).saturating_mul(size.height as u64)
}
