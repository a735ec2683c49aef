//! Media that a message holds as text: a `data:` URL, or base64.

use data_url::forgiving_base64;

use crate::decode::{Encoded, image};
use crate::error::{Error, Result};
use crate::pipeline::Source;
use crate::runtime::check_allocation;

pub(super) fn decode_data_url<'a>(url: &str) -> Result<Source<'a>> {
    // The decoded bytes grow by doubling.
    check_allocation(url.len().saturating_mul(2))?;
    let is_base64 = split_base64_url(url).is_some();
    let url = data_url::DataUrl::process(if is_base64 { trim_padding(url) } else { url })
        .map_err(|error| Error::argument(format!("invalid data URL: {error}")))?;
    Ok(url.decode_to_vec().map_err(invalid_base64_error)?.0.into())
}

pub(super) fn decode_base64(text: &str) -> Result<Vec<u8>> {
    check_allocation(text.len().saturating_mul(2))?;
    forgiving_base64::decode_to_vec(trim_padding(text).as_bytes()).map_err(invalid_base64_error)
}

/// Returns `None` if `text` is not base64, or may be a path that has only base64's characters.
pub(super) fn decode_bare_base64<'a>(text: &str) -> Result<Option<Source<'a>>> {
    const MAX_PATH_BYTES: usize = 255;
    let bytes = match decode_base64(text) {
        Err(Error::Argument { .. }) => return Ok(None),
        result => result?,
    };
    let is_media = text.len() > MAX_PATH_BYTES
        || image::is_still_image(&Encoded::Borrowed(&bytes)).unwrap_or(false);
    Ok(is_media.then(|| bytes.into()))
}

/// Returns the comma-separated frames of vLLM's `data:video/jpeg;base64,` URL, if `url` is one.
pub(super) fn decode_frame_url<'a>(url: &str) -> Option<Result<Vec<Source<'a>>>> {
    /// Shorter than any image. It bounds the number of frames by the length of `url`.
    const MIN_FRAME_LENGTH: usize = 64;
    let (prefix, frames) = split_base64_url(url)?;
    let decode_frame = |(index, frame): (usize, &str)| match frame.len() {
        MIN_FRAME_LENGTH.. => decode_base64(frame).map(Source::from),
        length => Err(Error::argument(format!(
            "frame {index} must have at least {MIN_FRAME_LENGTH} base64 characters, got {length}"
        ))),
    };
    let is_frame_list = prefix.eq_ignore_ascii_case("data:video/jpeg");
    is_frame_list.then(|| frames.split(',').enumerate().map(decode_frame).collect())
}

/// Returns the text before and after the `;base64,` that ends the header of a data URL.
fn split_base64_url(url: &str) -> Option<(&str, &str)> {
    let (header, payload) = url.split_once(',')?;
    let (prefix, encoding) = header.rsplit_once(';')?;
    encoding.eq_ignore_ascii_case("base64").then_some((prefix, payload))
}

/// The decoder accepts missing padding, but not a wrong amount.
fn trim_padding(text: &str) -> &str {
    text.trim_end_matches(['=', ' ', '\r', '\n'])
}

fn invalid_base64_error(error: forgiving_base64::InvalidBase64) -> Error {
    Error::argument(format!("invalid base64: {error}"))
}
