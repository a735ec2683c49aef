//! Tokenizes prompts, and expands each placeholder to the tokens of its image or video.

use ndarray::Array2;

use super::{Padding, Piece, Prompt, Side, Tokenizer, Tokens};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::model::{ItemPlan, Model, PromptRules};
use crate::runtime::{check_allocation, deadline, out_of_memory_error};

/// Tokenizes `prompts`, whose placeholders match the images and the videos in `media`, in order.
pub(crate) fn tokenize(
    tokenizer: &Tokenizer,
    model: &Model,
    prompts: &[Prompt],
    media: [&[ItemPlan]; 2],
    padding: Padding,
    limits: &Limits,
) -> Result<Tokens> {
    prompts.iter().try_for_each(|prompt| limits.check_prompt_bytes(prompt.count_bytes()))?;
    let Some(rules) = model.prompt else {
        let reason = "shares Qwen's pixel inputs, but its prompts are not supported";
        return Err(Error::argument(format!("{} {reason}", model.name)));
    };
    let placeholders =
        [tokenizer.get_special_token("image_token")?, tokenizer.get_special_token("video_token")?];
    for (((token, _), items), noun) in placeholders.iter().zip(media).zip(["images", "videos"]) {
        let count_placeholders = |piece: &Piece| match piece {
            Piece::Markup(text) => text.matches(token).count(),
            Piece::Literal(_) => 0,
        };
        let pieces = prompts.iter().flat_map(|prompt| &prompt.0);
        let placeholder_count: usize = pieces.map(count_placeholders).sum();
        let item_count = items.len();
        if placeholder_count != item_count {
            return Err(Error::argument(format!(
                "the text has {placeholder_count} of the placeholder {token}, but the number of {noun} is {item_count}"
            )));
        }
    }

    // A run of placeholders is tokenized as one, and repeated afterwards.
    let has_timestamps = rules == PromptRules::Timestamps;
    let list_video_runs = |video: &ItemPlan| {
        let run_count = if has_timestamps { video.grid_thw[0] } else { 1 };
        std::iter::repeat_n(video.tokens / run_count, run_count)
    };
    let mut run_lengths: [Box<dyn Iterator<Item = usize>>; 2] = [
        Box::new(media[0].iter().map(|image| image.tokens)),
        Box::new(media[1].iter().flat_map(list_video_runs)),
    ];
    let (mut videos, mut rows, [prefix, suffix]) =
        (media[1].iter(), Vec::new(), tokenizer.prefix_and_suffix_ids());
    let mut token_count = 0;
    for prompt in prompts {
        let mut ids = Vec::new();
        for piece in &prompt.0 {
            deadline::check()?;
            match piece {
                Piece::Literal(text) => tokenizer.encode(text, true, &mut ids)?,
                Piece::Markup(text) if has_timestamps && !media[1].is_empty() => {
                    let text =
                        insert_timestamps(tokenizer, text, &mut videos, model.patching.temporal)?;
                    tokenizer.encode(&text, false, &mut ids)?;
                }
                Piece::Markup(text) => tokenizer.encode(text, false, &mut ids)?,
            }
        }
        let mut row = if ids.starts_with(&prefix) { Vec::new() } else { prefix.clone() };
        for id in ids {
            let kind = placeholders.iter().position(|token| token.1 == id);
            let length = kind.map_or(Some(1), |kind| run_lengths[kind].next());
            let length = length.ok_or_else(|| {
                Error::argument("the tokenizer encodes other text as a placeholder")
            })?;
            token_count += length;
            limits.check_token_ids(token_count)?;
            row.try_reserve(length).map_err(|_| out_of_memory_error((row.len() + length) * 4))?;
            row.extend(std::iter::repeat_n(id, length));
        }
        row.extend(&suffix);
        rows.push(row);
    }
    pad_rows(tokenizer, &rows, padding, placeholders.map(|token| token.1), limits)
}

/// Returns `text` with a timestamp and a placeholder for each `temporal_patch_size` video frames.
fn insert_timestamps<'a>(
    tokenizer: &Tokenizer,
    text: &str,
    videos: &mut impl Iterator<Item = &'a ItemPlan>,
    temporal_patch_size: usize,
) -> Result<String> {
    let [start, placeholder, end] = ["vision_start_token", "video_token", "vision_end_token"]
        .map(|role| tokenizer.get_special_token(role));
    let (start, placeholder, end) = (start?.0, placeholder?.0, end?.0);
    let wrapped = format!("{start}{placeholder}{end}");
    let unwrapped = text.replace(&wrapped, placeholder);
    let mut parts = unwrapped.split(placeholder);
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for (suffix, video) in parts.zip(videos) {
        video.get_sampled_fps()?;
        for times in video.timestamps.chunks(temporal_patch_size) {
            let middle = (times[0] + times[times.len() - 1]) / 2.0;
            expanded += &format!("<{middle:.1} seconds>{wrapped}");
        }
        expanded += suffix;
    }
    Ok(expanded)
}

fn pad_rows(
    tokenizer: &Tokenizer,
    rows: &[Vec<u32>],
    padding: Padding,
    placeholders: [u32; 2],
    limits: &Limits,
) -> Result<Tokens> {
    let max_length = rows.iter().map(Vec::len).max().unwrap_or(0);
    let length = padding.length.unwrap_or(max_length);
    if length < max_length {
        let reason = format!("a prompt has {max_length} tokens, more than the length of {length}");
        return Err(Error::argument(reason));
    }
    let (shape, id_count) = ((rows.len(), length), rows.len().saturating_mul(length));
    limits.check_token_ids(id_count)?;
    check_allocation(id_count.saturating_mul(3 * size_of::<i64>()))?;
    let has_equal_lengths = rows.iter().all(|row| row.len() == length);
    let pad_id = if has_equal_lengths { 0 } else { tokenizer.get_special_token("pad_token")?.1 };
    let mut tokens = Tokens {
        input_ids: Array2::from_elem(shape, pad_id.into()),
        attention_mask: Array2::zeros(shape),
        mm_token_type_ids: Array2::zeros(shape),
    };
    let side = padding.side.unwrap_or(tokenizer.padding_side);
    for (row_index, row) in rows.iter().enumerate() {
        let offset = if side == Side::Left { length - row.len() } else { 0 };
        for (column, &id) in (offset..).zip(row) {
            let kind = placeholders.iter().position(|&other| other == id);
            tokens.input_ids[(row_index, column)] = id.into();
            tokens.attention_mask[(row_index, column)] = 1;
            tokens.mm_token_type_ids[(row_index, column)] = kind.map_or(0, |kind| kind as i64 + 1);
        }
    }
    Ok(tokens)
}
