//! Reads messages from a JSON file.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use serde_json::Value;
use tracing::debug_span;

use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::pipeline::{Content, Source};
use crate::runtime::allocate_zeroed;
use crate::runtime::deadline::run_stage;
use crate::text::{Chat, ChatSize};

impl Chat {
    /// Reads the JSON of messages from a file or a pipe, within `limits` and the current deadline.
    pub fn read_json(path: &Path, limits: &Limits) -> Result<Value> {
        let is_terminal = path.metadata()?.file_type().is_char_device();
        let source = if is_terminal { Source::from(File::open(path)?) } else { path.into() };
        let Content::Encoded(encoded) = source.content else { unreachable!("it is a file") };
        let (encoded_bytes, mut bytes) = (limits.config_bytes, Vec::new());
        let spool_limits = Limits { encoded_bytes, spooled_bytes: u64::MAX, ..*limits };
        run_stage(debug_span!("open"), || {
            let encoded =
                encoded.check_size_and_spool(&spool_limits).map_err(|error| match error {
                    Error::Limit { value, .. } => {
                        limits.check_config_bytes(value).err().unwrap_or(error)
                    }
                    _ => error,
                })?;
            let mut reader = encoded.open()?;
            bytes = allocate_zeroed(reader.len() as usize)?;
            Ok(reader.read_exact(&mut bytes)?)
        })?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        ChatSize::new(limits).add_json_text(json)?;
        serde_json::from_slice(json)
            .map_err(|error| Error::argument(format!("not valid JSON: {error}")))
    }
}
