//! The caller's settings for the Hugging Face Hub. They also exist without the feature `hub`.

use std::path::PathBuf;

/// Settings for a checkpoint on the Hub. An unset field is read from the standard environment
/// variables, such as `HF_TOKEN`, `HF_HOME` and `HF_HUB_OFFLINE`.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct HubOptions {
    /// A branch, tag or commit.
    pub revision: Option<String>,
    /// An access token.
    pub token: Option<String>,
    /// The cache directory.
    pub cache_dir: Option<PathBuf>,
    /// Whether only the cache is read.
    pub offline: bool,
}
