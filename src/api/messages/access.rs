//! Resolves the URL, path or attachment index in a message to a source, if the caller allows it.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::inline::{decode_bare_base64, decode_data_url};
use crate::error::{Error, Result};
use crate::pipeline::Source;

/// Returns the bytes at a URL, or an error.
pub type Fetch<'a> = dyn Fn(&str) -> Result<Vec<u8>> + 'a;

/// Where the media of messages may come from. By default that is only from `data:` URLs and base64.
#[derive(Default)]
#[non_exhaustive]
pub struct Access<'a, 'f> {
    /// The only directory in which paths and `file:` URLs are read, and the base of relative paths.
    pub folder: Option<PathBuf>,
    /// Is called for `http:` and `https:` URLs. framefeed itself opens no connection for a message.
    pub fetch: Option<&'f Fetch<'f>>,
    /// Sources that a message names by their index here, as in `{"type": "image", "image": 0}`.
    pub attachments: Vec<Source<'a>>,
}

impl<'a> Access<'a, '_> {
    pub(super) fn open_source(&self, value: &Value) -> Result<Source<'a>> {
        let Some(text) = value.as_str() else {
            let attachment = value.as_u64().and_then(|index| self.attachments.get(index as usize));
            return attachment.cloned().ok_or_else(|| {
                let value = value.to_string();
                Error::argument(format!(
                    "media must be a URL, a path or an attachment, got {value:.80}"
                ))
            });
        };
        let scheme = text.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
        match (scheme.as_deref(), self.fetch) {
            (Some("data"), _) => decode_data_url(text),
            (Some("http" | "https"), Some(fetch)) => fetch(text).map(Source::from),
            (Some("http" | "https"), None) => {
                Err(Error::argument("cannot read a media URL: fetch is not set"))
            }
            (Some("file"), _) => {
                let path = text["file:".len()..].trim_start_matches("//");
                let path =
                    if path.starts_with("localhost/") { &path["localhost".len()..] } else { path };
                self.open_file(&percent_encoding::percent_decode_str(path).decode_utf8_lossy())
            }
            _ => self.open_file(text).or_else(|error| decode_bare_base64(text)?.ok_or(error)),
        }
    }

    fn open_file(&self, path: &str) -> Result<Source<'a>> {
        let shown_path = &path[..path.floor_char_boundary(200)];
        let Some(directory) = &self.folder else {
            return Err(Error::argument(format!(
                "cannot read media path {shown_path:?}: media_dir is not set"
            )));
        };
        let directory = directory
            .canonicalize()
            .map_err(|error| Error::from(error).about(directory.display()))?;
        // A path outside `directory` gives the error of a missing file, which hides whether it exists.
        let has_parent = Path::new(path).components().any(|part| part == Component::ParentDir);
        let is_allowed =
            |path: &PathBuf| !has_parent && path.starts_with(&directory) && path.is_file();
        let canonical_path = directory.join(path).canonicalize().ok().filter(is_allowed);
        let canonical_path = canonical_path
            .ok_or_else(|| Error::argument(format!("media_dir has no file {shown_path:?}")))?;
        Ok(Source::from(canonical_path).named(path))
    }
}
