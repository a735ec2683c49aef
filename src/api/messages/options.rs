//! The options of a message part, under the keys of qwen-vl-utils and OpenAI.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::model::{Fields, FramePixels, Model, OptionValues, Options, PromptRules};
use crate::text::{Chat, Part};
use crate::types::MediaKind;

const IMAGE_OPTION_KEYS: [&str; 5] =
    ["min_pixels", "max_pixels", "resized_height", "resized_width", "detail"];

/// A video also takes [`IMAGE_OPTION_KEYS`].
const VIDEO_OPTION_KEYS: [&str; 12] = [
    "total_pixels",
    "fps",
    "sample_fps",
    "raw_fps",
    "nframes",
    "num_frames",
    "min_frames",
    "max_frames",
    "video_start",
    "video_end",
    "start",
    "end",
];

/// The `max_pixels` that `"detail": "low"` stands for.
const LOW_DETAIL_PIXELS: u64 = 512 * 512;

/// The `sample_fps` that qwen-vl-utils assumes for a list of frames.
const DEFAULT_SAMPLE_FPS: f64 = 2.0;

impl Chat {
    /// The keys under which a part of a message names its media.
    pub const MEDIA_KEYS: [&str; 7] =
        ["image", "image_url", "video", "video_url", "url", "path", "base64"];

    /// The keys that clients add to a part, and that cannot change the result.
    pub const METADATA_KEYS: [&str; 14] = [
        "annotations",
        "cache_control",
        "citations",
        "filename",
        "format",
        "id",
        "index",
        "logprobs",
        "media_type",
        "metadata",
        "mime_type",
        "name",
        "prompt_cache_breakpoint",
        "uuid",
    ];
}

/// Returns the options beside the source and inside OpenAI's object around its URL, and rejects
/// every key that would have no effect.
pub(super) fn collect_options(part: &Part<'_>, location: Option<&Value>) -> Result<Value> {
    let outer = part.value.as_object().into_iter().flatten().filter(|(key, _)| {
        let is_source = part.kind.is_some() && Chat::MEDIA_KEYS.contains(&key.as_str());
        !(is_source || *key == "type" || part.kind.is_none() && *key == "text")
    });
    let nested = location.and_then(Value::as_object).into_iter().flatten();
    let (noun, accepted_keys) = match part.kind {
        None => ("a text", Vec::new()),
        Some(MediaKind::Image) => ("an image", IMAGE_OPTION_KEYS.to_vec()),
        Some(MediaKind::Video) => {
            ("a video", [&IMAGE_OPTION_KEYS[..], &VIDEO_OPTION_KEYS].concat())
        }
    };
    let mut options = Map::new();
    for (key, value) in outer.chain(nested.filter(|(key, _)| *key != "url")) {
        if is_empty(value) || Chat::METADATA_KEYS.contains(&key.as_str()) {
            continue;
        }
        if !accepted_keys.contains(&key.as_str()) {
            let choices = match accepted_keys.is_empty() {
                true => String::new(),
                false => format!("; its options are {}", accepted_keys.join(", ")),
            };
            let key = &key[..key.floor_char_boundary(80)];
            return Err(Error::argument(format!("{noun} part does not take {key:?}{choices}")));
        }
        if options.insert(key.clone(), value.clone()).is_some_and(|other| other != *value) {
            return Err(Error::argument(format!("{key} has two different values")));
        }
    }
    Ok(options.into())
}

/// Rejects media and options that are beside `content`, where they would be ignored.
pub(super) fn validate_message_keys(message: &Map<String, Value>) -> Result<()> {
    let media_keys = ["image", "images", "image_url", "video", "videos", "video_url", "audio"];
    // `start`, `end` and `detail` are also common names for an application's own data.
    let option_keys = IMAGE_OPTION_KEYS.into_iter().chain(VIDEO_OPTION_KEYS);
    let option_keys = option_keys.filter(|key| !["start", "end", "detail"].contains(key));
    let is_set = |key: &&str| message.get(*key).is_some_and(|value| !is_empty(value));
    media_keys.into_iter().chain(option_keys).find(is_set).map_or(Ok(()), |key| {
        Err(Error::argument(format!("{key:?} belongs in a part of the content, not beside it")))
    })
}

/// Whether `value` is what a columnar dataset stores for a missing field.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_empty),
        Value::Array(items) => items.is_empty(),
        _ => value.is_null() || *value == "",
    }
}

/// The keys of qwen-vl-utils that [`OptionValues`] lacks or has under another name.
#[derive(Deserialize)]
struct QwenValues {
    total_pixels: Option<u64>,
    sample_fps: Option<f64>,
    raw_fps: Option<f64>,
    nframes: Option<usize>,
    video_start: Option<f64>,
    video_end: Option<f64>,
}

/// Returns the options of a part and, if it `is_frame_list`, the frame rate.
pub(super) fn parse_options(
    kind: MediaKind,
    fields: &Fields<'_>,
    is_frame_list: bool,
    model: &Model,
) -> Result<(Options, Option<f64>)> {
    let (mut values, qwen): (OptionValues, QwenValues) =
        (fields.deserialize()?, fields.deserialize()?);
    values.fps = merge_synonyms(("fps", values.fps), ("sample_fps", qwen.sample_fps))?;
    values.num_frames =
        merge_synonyms(("nframes", qwen.nframes), ("num_frames", values.num_frames))?;
    values.start = merge_synonyms(("video_start", qwen.video_start), ("start", values.start))?;
    values.end = merge_synonyms(("video_end", qwen.video_end), ("end", values.end))?;
    let detail_pixels = fields.get_with("detail", "auto, low, high or original", |value| {
        match value.as_str()? {
            "low" => Some(Some(LOW_DETAIL_PIXELS)),
            "auto" | "high" | "original" => Some(None),
            _ => None,
        }
    })?;
    values.max_pixels = values.max_pixels.into_iter().chain(detail_pixels.flatten()).min();
    if kind == MediaKind::Image {
        return Ok((values.validate()?, None));
    }
    // In a video part, qwen-vl-utils applies the bounds to each frame.
    let (min, max) = (values.min_pixels.take(), values.max_pixels.take());
    let frame_pixels = FramePixels { min, max, total: qwen.total_pixels };
    let frame_rate = match (values.fps.take_if(|_| is_frame_list), qwen.raw_fps) {
        (sample_fps, None) => sample_fps,
        (_, Some(raw_fps)) if !is_frame_list || raw_fps <= 0.0 => {
            return Err(Error::argument(format!(
                "raw_fps must be above 0 and needs a list of frames, got {raw_fps}"
            )));
        }
        // qwen-vl-utils derives timestamps from `raw_fps`, and `second_per_grid_ts` from `sample_fps`.
        (_, raw_fps) if model.prompt == Some(PromptRules::Timestamps) => raw_fps,
        (sample_fps, _) => sample_fps.or(Some(DEFAULT_SAMPLE_FPS)),
    };
    values.do_sample_frames = (is_frame_list && values.num_frames.is_none()).then_some(false);
    Ok((Options { frame_pixels, ..values.validate()? }, frame_rate))
}

fn merge_synonyms<T: PartialEq + std::fmt::Display>(
    (first_key, first): (&str, Option<T>),
    (second_key, second): (&str, Option<T>),
) -> Result<Option<T>> {
    match (first, second) {
        (Some(first), Some(second)) if first != second => Err(Error::argument(format!(
            "{first_key} and {second_key} differ: got {first} and {second}"
        ))),
        (first, second) => Ok(first.or(second)),
    }
}
