//! The images and videos that messages name.

mod access;
mod inline;
mod json_file;
mod options;

pub use access::{Access, Fetch};
use serde_json::Value;

use self::inline::{decode_base64, decode_frame_url};
use self::options::{collect_options, parse_options, validate_message_keys};
use crate::error::{Error, Result};
use crate::model::{Fields, Model, Options};
use crate::pipeline::Source;
use crate::text::{Chat, Part};
use crate::types::MediaKind;

/// The frames per second that vLLM assumes for a `data:video/jpeg` URL.
const VLLM_FRAME_RATE: f64 = 1.0;

impl Chat {
    /// Returns the images and the videos of the messages, in the order of their placeholders.
    ///
    /// Parts such as `{"type": "image"}` name no source, which the caller then provides.
    pub(crate) fn open_media<'a>(
        &self,
        access: &Access<'a, '_>,
        model: &Model,
    ) -> Result<[Vec<Source<'a>>; 2]> {
        let mut media = [Vec::new(), Vec::new()];
        for entry in self.list_messages()? {
            let (message_name, fields) = entry?;
            validate_message_keys(fields).map_err(|error| error.about(&message_name))?;
            let parts = fields.get("content").and_then(Value::as_array).into_iter().flatten();
            for (index, value) in parts.enumerate() {
                let name = format!("{message_name}, part {index}");
                let part = Part::new(&name, value)?;
                let source = open_part(&part, access, model).map_err(|error| error.about(&name))?;
                if let Some(kind) = part.kind {
                    media[usize::from(kind == MediaKind::Video)].push(source);
                }
            }
        }
        let is_mixed = |sources: &Vec<Option<_>>| {
            sources.iter().any(Option::is_some) && sources.iter().any(Option::is_none)
        };
        if media.iter().any(is_mixed) {
            return Err(Error::argument(
                "some parts name their media and others of that kind do not",
            ));
        }
        Ok(media.map(|sources| sources.into_iter().flatten().collect()))
    }
}

/// Validates the keys of `part`, and returns its source with its options if it names one.
fn open_part<'a>(
    part: &Part<'_>,
    access: &Access<'a, '_>,
    model: &Model,
) -> Result<Option<Source<'a>>> {
    let mut locations = Chat::MEDIA_KEYS
        .into_iter()
        .filter_map(|key| Some((key, part.fields.get(key).filter(|value| *value != "")?)));
    let location = locations.next().filter(|_| part.kind.is_some());
    let option_values = collect_options(part, location.map(|(_, value)| value))?;
    let Some(kind) = part.kind else { return Ok(None) };
    if locations.next().is_some() {
        return Err(Error::argument("a part names two sources"));
    }
    let location = location.map(|(key, value)| (key, value.get("url").unwrap_or(value)));
    let video = location.map(|(_, value)| value).filter(|_| kind == MediaKind::Video);
    let (frames, default_rate) = match video {
        Some(Value::Array(frames)) => {
            (Some(frames.iter().map(|frame| access.open_source(frame)).collect()), None)
        }
        Some(Value::String(url)) => (decode_frame_url(url), Some(VLLM_FRAME_RATE)),
        _ => (None, None),
    };
    let fields = Fields::new(part.fields.name(), &option_values)?;
    let (options, frame_rate) = parse_options(kind, &fields, frames.is_some(), model)?;
    let source = match (location, frames) {
        (None, _) if options == Options::default() => return Ok(None),
        (None, _) => {
            return Err(Error::argument("a part has options, but names no source for them"));
        }
        (_, Some(frames)) => {
            frame_rate.or(default_rate).into_iter().fold(Source::stills(frames?), Source::with_fps)
        }
        (Some(("base64", Value::String(text))), _) if !text.starts_with("data:") => {
            decode_base64(text)?.into()
        }
        (Some((_, value)), _) => access.open_source(value)?,
    };
    Ok(Some(source.with_options(Options { is_from_message: true, ..options }).named(fields.name())))
}
