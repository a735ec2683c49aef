//! Files of a model on the Hugging Face Hub, through the cache that its other clients share.

mod cache;
mod client;

use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::StatusCode;

use self::cache::Cache;
use self::client::{Client, HubError, RemoteFile};
use super::HubOptions;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::runtime::deadline::run_abandonable;

/// The file that is fetched first, and that shows whether the repository and revision exist.
const FIRST_FILE: &str = "config.json";

/// The characters that are escaped in a URL's path segment.
const RESERVED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(super) struct Repository {
    cache: Cache,
    /// `None` while offline.
    client: Option<Client>,
    first_file: Option<PathBuf>,
    /// Whether the cache holds the whole commit, so that a file that it lacks does not exist.
    has_full_snapshot: bool,
    /// The Hub's first failure, after which no request is made.
    hub_error: OnceLock<HubError>,
}

impl Repository {
    pub fn new(owner: &str, model: &str, options: &HubOptions) -> Result<Self> {
        let revision = options.revision.as_deref().unwrap_or("main");
        // The revision is also a path in the cache.
        if !Path::new(revision).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::argument(format!("{revision:?} is not a valid revision")));
        }
        let cache_directory = (options.cache_dir.clone())
            .or_else(|| get_variable("HF_HUB_CACHE").map(PathBuf::from))
            .or_else(|| get_variable("HUGGINGFACE_HUB_CACHE").map(PathBuf::from))
            .unwrap_or_else(|| get_hf_home().join("hub"));
        let cache = Cache {
            repository_directory: cache_directory.join(format!("models--{owner}--{model}")),
            revision: revision.to_owned(),
        };
        let client = (!options.offline && !is_variable_true("HF_HUB_OFFLINE")).then(|| {
            let endpoint = get_variable("HF_ENDPOINT");
            let endpoint = endpoint.as_deref().unwrap_or("https://huggingface.co");
            let revision = utf8_percent_encode(revision, RESERVED_CHARACTERS);
            Client::new(
                format!("{}/{owner}/{model}/resolve/{revision}", endpoint.trim_end_matches('/')),
                options.token.clone().or_else(find_implicit_token),
            )
        });
        let (first_file, has_full_snapshot, hub_error) = Default::default();
        let repository = Self { cache, client, first_file, has_full_snapshot, hub_error };
        let first_file = repository.download_or_find_cached(FIRST_FILE, &Limits::default())?;
        if first_file.is_none() && repository.client.is_none() {
            return Err(Error::argument(format!(
                "there is no such directory, and the Hub's cache lacks revision {revision:?} while offline"
            )));
        }
        let has_full_snapshot = repository.cache.has_full_snapshot();
        Ok(Self { first_file, has_full_snapshot, ..repository })
    }

    /// Returns the path of `file` in the cache, if the model has such a file.
    pub fn fetch_file(&self, file: &str, limits: &Limits) -> Result<Option<PathBuf>> {
        match file {
            FIRST_FILE => Ok(self.first_file.clone()),
            _ => self.download_or_find_cached(file, limits),
        }
    }

    fn download_or_find_cached(&self, file: &str, limits: &Limits) -> Result<Option<PathBuf>> {
        if let Some(client) = self.client.as_ref().filter(|_| self.hub_error.get().is_none()) {
            let error = match self.download_file(client, file, limits)? {
                Ok(path) => return Ok(Some(path)),
                Err(error) => error,
            };
            if let HubError::Status { status: StatusCode::NOT_FOUND, code, commit } = &error {
                // A mirror may send no error code.
                if code != "EntryNotFound" && (file == FIRST_FILE || !code.is_empty()) {
                    return Err(self.explain_error(&error));
                }
                // A read-only cache is usable without the record.
                _ = commit.as_ref().map(|commit| self.cache.mark_absent(commit, file));
                return Ok(None);
            }
            tracing::info!(%error, "the Hub failed, so only its cache is read");
            self.hub_error.get_or_init(|| error);
        }
        match (self.cache.find_file(file), self.hub_error.get()) {
            (None, Some(error))
                if !self.has_full_snapshot && !self.cache.is_marked_absent(file) =>
            {
                Err(self.explain_error(error))
            }
            (path, _) => Ok(path),
        }
    }

    /// Downloads `file` unless the cache has its current version. The outer error is a limit, a
    /// deadline or an interrupt, for which the cache is no substitute.
    fn download_file(
        &self,
        client: &Client,
        file: &str,
        limits: &Limits,
    ) -> Result<Result<PathBuf, HubError>> {
        let request_file = |head: Option<RemoteFile>| {
            let (client, file, limit) = (client.clone(), file.to_owned(), limits.config_bytes);
            run_abandonable(move || {
                client.request_file(head.as_ref(), &file, limit.saturating_add(1))
            })
        };
        let remote = match request_file(None)? {
            Ok(head) if !self.cache.has_content(&head.commit, &head.etag, file) => {
                let download = request_file(Some(head.clone()))?;
                limits
                    .check_config_bytes(download.as_ref().map_or(0, |file| file.content.len()))?;
                download.and_then(|remote| {
                    // A body without a length ends when its connection closes, even early.
                    if remote.etag == head.etag && remote.content.len() < head.declared_size {
                        return Err(std::io::Error::other(format!(
                            "the download of {file} is truncated"
                        ))
                        .into());
                    }
                    self.cache.write_blob(&remote.etag, &remote.content)?;
                    Ok(remote)
                })
            }
            other => other,
        };
        Ok(remote
            .and_then(|remote| Ok(self.cache.link_file(&remote.commit, &remote.etag, file)?)))
    }

    fn explain_error(&self, error: &HubError) -> Error {
        let revision = &self.cache.revision;
        let response = match error {
            HubError::Status { status, code, .. } => (status.as_u16(), code.as_str()),
            _ => (0, ""),
        };
        let cause = match response {
            (_, "RevisionNotFound") => {
                return Error::argument(format!(
                    "the Hub has no revision {revision:?} of this repository"
                ));
            }
            (_, "GatedRepo") | (403, _) => {
                "the Hub denies access to this repository; set a token that has been granted it"
            }
            // To an anonymous client, a missing repository and a private one look the same.
            (_, "RepoNotFound") | (401, _) => {
                "the Hub has no such repository, or it is private and the token has no access"
            }
            (404, _) => &format!(
                "the Hub has no such repository, or no revision {revision:?} of it with {FIRST_FILE}"
            ),
            _ => {
                let reason = format!("there is no such directory, and the Hub failed: {error}");
                return std::io::Error::other(reason).into();
            }
        };
        Error::argument(format!("there is no such directory, and {cause}"))
    }
}

/// Omits the client, which holds the token.
impl std::fmt::Debug for Repository {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Repository({})", self.cache.repository_directory.display())
    }
}

/// Returns an environment variable, unless it is empty.
fn get_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_variable_true(name: &str) -> bool {
    get_variable(name)
        .is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "true" | "yes" | "on"))
}

fn get_hf_home() -> PathBuf {
    get_variable("HF_HOME").map(PathBuf::from).unwrap_or_else(|| {
        let default_cache =
            || std::env::home_dir().unwrap_or_else(std::env::temp_dir).join(".cache");
        get_variable("XDG_CACHE_HOME").map_or_else(default_cache, PathBuf::from).join("huggingface")
    })
}

/// Returns `HF_TOKEN`, or the token that `hf auth login` has stored.
fn find_implicit_token() -> Option<String> {
    if is_variable_true("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let path =
        get_variable("HF_TOKEN_PATH").map_or_else(|| get_hf_home().join("token"), PathBuf::from);
    let token = get_variable("HF_TOKEN").or_else(|| std::fs::read_to_string(path).ok())?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}
