//! Parses a model from the configs of transformers' processors.

use serde_json::Value;

use super::fields::Fields;
use super::{
    FrameRule, Model, OptionValues, PixelRange, PromptRules, Sampling, Treatment, VideoRules,
};
use crate::error::{Error, Result};
use crate::plan::{Normalization, Patching};

/// The model types that use Qwen's image and video processors.
const FAMILIES: [(&[&str], VideoRules, Option<PromptRules>); 5] = [
    (&["qwen2_vl"], VideoRules::Qwen2, Some(PromptRules::Untimed)),
    (&["qwen2_5_vl"], VideoRules::Qwen2, Some(PromptRules::SecondsPerGrid)),
    (
        &["qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_moe"],
        VideoRules::Qwen3,
        Some(PromptRules::Timestamps),
    ),
    (
        &[
            "qwen2_5_omni",
            "qwen3_omni_moe",
            "colqwen2",
            "exaone4_5",
            "hyperclovax_vision_v2",
            "llava_onevision1_5",
        ],
        VideoRules::Qwen2,
        None,
    ),
    (&["cosmos3_omni", "dots3_note", "lfm3_vl"], VideoRules::Qwen3, None),
];

/// The values that transformers uses for absent fields.
struct Defaults {
    patch: usize,
    pixels: PixelRange,
    normalization: Normalization,
}

const IMAGE: Defaults = Defaults {
    patch: 14,
    pixels: PixelRange { min: 56 * 56, max: 1280 * 28 * 28 },
    normalization: Normalization::CLIP,
};
const QWEN2_VIDEO: Defaults =
    Defaults { pixels: PixelRange { min: 128 * 28 * 28, max: 768 * 28 * 28 }, ..IMAGE };
const QWEN3_VIDEO: Defaults = Defaults {
    patch: 16,
    pixels: PixelRange { min: 128 * 32 * 32, max: 768 * 32 * 32 },
    normalization: Normalization::HALF,
};

impl Model {
    /// The model of `model_type` whose image and video processors have these configs, as in a
    /// checkpoint's files.
    pub fn from_configs(model_type: &str, image: &Value, video: &Value) -> Result<Self> {
        let (image, video) =
            (Fields::new("image_processor", image)?, Fields::new("video_processor", video)?);
        parse_model(model_type, &image, &video)
    }
}

pub(super) fn parse_model(
    model_type: &str,
    image: &Fields<'_>,
    video: &Fields<'_>,
) -> Result<Model> {
    let family = FAMILIES.iter().find(|(model_types, ..)| model_types.contains(&model_type));
    let Some(&(_, rules, prompt)) = family else {
        let model_types = FAMILIES.map(|family| family.0).concat();
        return Err(Error::unknown_name("model_type", model_type, &model_types));
    };
    let video_defaults = if rules == VideoRules::Qwen3 { &QWEN3_VIDEO } else { &QWEN2_VIDEO };
    let (patching, image_treatment) = parse_pixel_config(image, &IMAGE)?;
    let (video_patching, video_treatment) = parse_pixel_config(video, video_defaults)?;
    if patching != video_patching {
        return Err(video
            .create_error(format!("video has {video_patching:?}, but images have {patching:?}")));
    }
    let model = Model {
        name: model_type.to_owned(),
        patching,
        image: image_treatment,
        video: video_treatment,
        frames: parse_frame_config(video, rules).map_err(|error| error.about(video.name()))?,
        prompt,
    };
    model.validate().map(|()| model)
}

fn parse_pixel_config(fields: &Fields<'_>, defaults: &Defaults) -> Result<(Patching, Treatment)> {
    for key in ["image_processor_type", "video_processor_type"] {
        if let Some(class) = fields.get_str(key)?.filter(|class| !class.starts_with("Qwen")) {
            return Err(fields.create_error(format!("{key} {class:?} is not a Qwen processor")));
        }
    }
    let resize = fields.get_scalar("do_resize")?.unwrap_or(true);
    if let Some(id) = fields.get("resample").filter(|id| resize && id.as_f64() != Some(3.0)) {
        return Err(fields.create_error(format!("resample {id} is not supported; use 3, bicubic")));
    }
    let get_channels = |key| fields.get_with(key, "a number or a list of three", parse_channels);
    let scale: f64 = fields.get_scalar("rescale_factor")?.unwrap_or(1.0 / 255.0);
    let normalization = Normalization {
        scale: fields.get_scalar("do_rescale")?.unwrap_or(true).then_some(scale),
        standardize: fields.get_scalar("do_normalize")?.unwrap_or(true),
        mean: get_channels("image_mean")?.unwrap_or(defaults.normalization.mean),
        std: get_channels("image_std")?.unwrap_or(defaults.normalization.std),
    };
    normalization.validate().map_err(|error| error.about(fields.name()))?;

    let size =
        fields.get_with("size", "an object", |size| Fields::new(fields.name(), size).ok())?;
    let resolve_bound = |key: &'static str, edge_key: &'static str, default: u64| -> Result<u64> {
        let bound: Option<u64> = fields.get_scalar(key)?;
        let (None, Some(size)) = (bound, &size) else { return Ok(bound.unwrap_or(default)) };
        // Qwen2-VL's own checkpoints have `min_pixels` and `max_pixels` inside `size` too.
        let bound: Option<u64> = size.get_scalar(edge_key)?.or(size.get_scalar(key)?);
        bound
            .ok_or_else(|| size.create_error(format!("size has no {edge_key}, and {key} is unset")))
    };
    let pixels = PixelRange {
        min: resolve_bound("min_pixels", "shortest_edge", defaults.pixels.min)?,
        max: resolve_bound("max_pixels", "longest_edge", defaults.pixels.max)?,
    };
    let patching = Patching {
        patch: fields.get_scalar("patch_size")?.unwrap_or(defaults.patch),
        merge: fields.get_scalar("merge_size")?.unwrap_or(2),
        temporal: fields.get_scalar("temporal_patch_size")?.unwrap_or(2),
    };
    Ok((patching, Treatment { resize, pixels, normalization }))
}

fn parse_channels(value: &Value) -> Option<[f32; 3]> {
    match value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
        [gray] => Some([gray.as_f64()? as f32; 3]),
        [r, g, b] => Some([r.as_f64()? as f32, g.as_f64()? as f32, b.as_f64()? as f32]),
        _ => None,
    }
}

fn parse_frame_config(fields: &Fields<'_>, rules: VideoRules) -> Result<FrameRule> {
    let is_qwen3 = rules == VideoRules::Qwen3;
    let (fps, num_frames) = (fields.get_scalar("fps")?, fields.get_scalar("num_frames")?);
    // Under Qwen2's rules `false` is transformers' default, which every saved config contains.
    let sampling = if is_qwen3 && fields.get_scalar::<bool>("do_sample_frames")? == Some(false) {
        Sampling::All
    } else {
        let values = OptionValues { fps, num_frames, ..OptionValues::default() };
        values.validate()?.sampling.unwrap_or(Sampling::DEFAULT)
    };
    let max_tokens: u64 =
        fields.get_scalar("max_video_tokens")?.unwrap_or(if is_qwen3 { 768 } else { 128_000 });
    Ok(FrameRule {
        rules,
        sampling,
        min_frames: fields.get_scalar("min_frames")?.unwrap_or(4),
        max_frames: fields.get_scalar("max_frames")?.unwrap_or(768),
        token_cap: fields
            .get_scalar("cap_pixels_per_frame")?
            .unwrap_or(false)
            .then_some(max_tokens),
    })
}
