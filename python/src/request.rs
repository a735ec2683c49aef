//! Converts the sources, text and options of a call to a processor.

use framefeed::{
    Limits, MediaKind, OptionValues, Options, Padding, Processor, Request, RequestPlan, Source,
};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};

use crate::call::Call;
use crate::chat::{Conversations, convert_prompts};
use crate::context::detach;
use crate::error::{Result, argument_error, invalid_argument_error};
use crate::keywords::Keywords;
use crate::source::{convert_sources, is_sequence};

/// Takes `channels_first` and the options for media of `kind`.
pub fn take_media_options(
    call: &mut Call<'_>,
    kind: MediaKind,
    kwargs: &mut Keywords<'_>,
) -> Result<Options> {
    call.channels_first = kwargs.take_bool("channels_first")?;
    let options = kwargs.take_options(|key| OptionValues::applies_to(key, kind))?;
    Ok(if kind == MediaKind::Video { options.on_damage(kwargs.take_on_damage()?) } else { options })
}

/// Plans a request of `images`, `videos`, and `text` or `messages`.
pub fn plan_request<'py>(
    call: &mut Call<'py>,
    processor: &Processor,
    mut kwargs: Keywords<'py>,
) -> Result<(RequestPlan<'static>, Options)> {
    let [images, videos, text, messages, metadata] =
        ["images", "videos", "text", "messages", "video_metadata"]
            .map(|key| kwargs.take_object(key));
    let options = take_media_options(call, MediaKind::Video, &mut kwargs)?;
    let (padding, forbids_padding) = take_padding(&mut kwargs)?;
    if text.is_some() && messages.is_some() {
        return Err(argument_error("set text or messages, not both"));
    }
    let limits = call.limits;
    let prompts = text.map_or(Ok(Vec::new()), |text| convert_prompts(&text, &limits))?;
    let conversations = messages
        .map(|messages| Conversations::new(&messages, &mut kwargs, Some(call), &limits))
        .transpose()?;
    kwargs.reject_unknown()?;
    let mut convert = |objects: Option<Bound<'py, PyAny>>, kind| {
        objects.map_or(Ok(Vec::new()), |objects| {
            convert_sources(call, &objects, kind, false).map(|batch| batch.sources)
        })
    };
    let images = convert(images, MediaKind::Image)?;
    let videos = apply_video_metadata(convert(videos, MediaKind::Video)?, metadata, &limits)?;

    let plan = detach(call.py, || {
        let mut request = conversations.map_or(Ok(Request::default()), |conversations| {
            conversations.into_request(processor)
        })?;
        for (request_sources, sources) in
            [(&mut request.images, images), (&mut request.videos, videos)]
        {
            if !request_sources.is_empty() && !sources.is_empty() {
                let rule = "pass media in messages or in images and videos, not some of each";
                return Err(argument_error(rule));
            }
            request_sources.extend(sources);
        }
        request.prompts.extend(prompts);
        (request.options, request.padding) = (options, padding);
        Ok(processor.plan_request(request)?)
    })?;
    if forbids_padding
        && plan.text.iter().flat_map(|text| &text.attention_mask).any(|&bit| bit == 0)
    {
        return Err(argument_error("padding=False needs prompts of the same length"));
    }
    Ok((plan, options))
}

/// Returns the padding, and whether the caller has disabled it.
fn take_padding(kwargs: &mut Keywords<'_>) -> Result<(Padding, bool)> {
    let (side, length) = (kwargs.take_parsed("padding_side")?, kwargs.take_unsigned("max_length")?);
    let mode = kwargs.take_object("padding").map(|mode| mode.to_string());
    match (mode.as_deref(), length) {
        (Some("max_length"), Some(_)) | (None | Some("True" | "longest"), None) => {
            Ok((Padding { side, length }, false))
        }
        (Some("False" | "do_not_pad"), None) => Ok((Padding { side, length }, true)),
        _ => Err(argument_error(
            "padding must be True, False, 'longest', or 'max_length' with max_length",
        )),
    }
}

/// Applies transformers' `VideoMetadata` of decoded frames: one mapping, or one for each video.
pub fn apply_video_metadata(
    videos: Vec<Source<'static>>,
    metadata: Option<Bound<'_, PyAny>>,
    limits: &Limits,
) -> Result<Vec<Source<'static>>> {
    let entries = match metadata {
        None => return Ok(videos),
        Some(list) if is_sequence(&list) => list.try_iter()?.collect::<PyResult<_>>()?,
        Some(entry) => vec![entry],
    };
    if entries.len() != videos.len() {
        let (entry_count, video_count) = (entries.len(), videos.len());
        return Err(argument_error(format!(
            "video_metadata for {entry_count} of {video_count} videos"
        )));
    }
    let apply_entry = |(mut video, entry): (Source<'static>, Bound<'_, PyAny>)| {
        let fields = PyDict::new(entry.py());
        if !entry.is_none() {
            let type_error = |_| invalid_argument_error("each entry", "a dict", &entry);
            fields.update(entry.cast::<PyMapping>().map_err(type_error)?)?;
        }
        let mut fields = Keywords::new(Some(&fields));
        // qwen-vl-utils passes the count as a float.
        let frame_count = fields.take_float("total_num_frames")?;
        if let Some(indices) = fields.take_indices("frames_indices", limits)? {
            let count = frame_count
                .ok_or_else(|| argument_error("frames_indices needs total_num_frames"))?;
            video = video.sampled_from(indices, count as usize);
        }
        let video = fields.take_float("fps")?.into_iter().fold(video, Source::with_fps);
        // These fields describe the file, and have no effect in transformers.
        for name in ["width", "height", "duration", "video_backend"] {
            fields.take_object(name);
        }
        fields.reject_unknown().map(|()| video)
    };
    let videos = videos.into_iter().zip(entries).map(apply_entry).collect::<Result<_>>();
    videos.map_err(|error| error.about("video_metadata"))
}
