//! The files of a checkpoint, in a directory or on the Hugging Face Hub.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::config::parse_model;
use super::fields::Fields;
use super::{HubOptions, Model};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::runtime::check_allocation;

/// The memory of a parsed value in a vocabulary or a list of merges, with its parent's spare capacity.
const BYTES_PER_JSON_VALUE: usize = 256;

/// A model's configs, tokenizer and chat template. Its weights are never read.
#[derive(Debug)]
pub struct Checkpoint {
    name: String,
    location: CheckpointLocation,
    pub(crate) limits: Limits,
}

#[derive(Debug)]
enum CheckpointLocation {
    Directory(PathBuf),
    #[cfg(feature = "hub")]
    Hub(Box<super::hub::Repository>),
}

/// A JSON file or a section of one, and its name in errors.
pub(crate) struct Document {
    pub name: String,
    pub value: Value,
}

impl Document {
    pub fn fields(&self) -> Result<Fields<'_>> {
        Fields::new(&self.name, &self.value)
    }
}

impl Checkpoint {
    /// Opens the directory `name`, or else the model on the Hub with that id, such as
    /// `Qwen/Qwen3-VL-8B-Instruct`. The Hub needs the feature `hub`.
    pub fn open(name: impl AsRef<Path>, options: &HubOptions) -> Result<Self> {
        let (path, name) = (name.as_ref(), name.as_ref().display().to_string());
        let is_valid = |segment: &str| {
            segment.starts_with(|c: char| c.is_ascii_alphanumeric())
                && segment.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let location = match name.split_once('/') {
            _ if path.is_dir() => Ok(CheckpointLocation::Directory(path.into())),
            Some((owner, model)) if is_valid(owner) && is_valid(model) && !path.exists() => {
                open_repository(owner, model, options)
            }
            _ => Err(Error::argument("not a checkpoint directory or a Hub id such as owner/model")),
        };
        let location = location.map_err(|error| error.about(&name))?;
        Ok(Self { name, location, limits: Limits::default() })
    }

    /// Sets the limits for its files, and for the requests of a processor that is built from it.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Returns the model that the configs describe, read with the precedence of transformers.
    pub fn model(&self) -> Result<Model> {
        let config = self.read_json("config.json")?;
        let config = config.ok_or_else(|| self.missing_file_error("config.json"))?;
        let fields = config.fields()?;
        let model_type =
            fields.get_str("model_type")?.ok_or_else(|| fields.create_error("no model_type"))?;
        let processor = self.read_json("processor_config.json")?;
        let find_config = |section: &str, files: &[&str]| {
            if let Some(processor) = &processor
                && let Some(value) = processor.fields()?.get(section)
            {
                let name = format!("{}, {section}", processor.name);
                return Ok(Some(Document { name, value: value.clone() }));
            }
            files.iter().find_map(|file| self.read_json(file).transpose()).transpose()
        };
        let image_file = "preprocessor_config.json";
        let image = find_config("image_processor", &[image_file])?.ok_or_else(|| {
            let alternative = "nor an image_processor in processor_config.json";
            self.missing_file_error(&format!("{image_file}, {alternative}"))
        })?;
        let video =
            find_config("video_processor", &["video_preprocessor_config.json", image_file])?;
        parse_model(model_type, &image.fields()?, &video.as_ref().unwrap_or(&image).fields()?)
            .map_err(|error| error.about(&self.name))
    }

    /// Returns the content of `file`, if the checkpoint has it.
    pub(crate) fn read_text(&self, file: &str) -> Result<Option<String>> {
        let path = match &self.location {
            CheckpointLocation::Directory(directory) => Some(directory.join(file)),
            #[cfg(feature = "hub")]
            CheckpointLocation::Hub(repository) => repository
                .fetch_file(file, &self.limits)
                .map_err(|error| error.about(&self.name))?,
        };
        let Some(path) = path else { return Ok(None) };
        match read_config(&path, &self.limits) {
            // A dangling symbolic link is an error, and no reason to fall back to another file.
            Err(Error::Io { cause, .. })
                if cause.kind() == ErrorKind::NotFound && !path.is_symlink() =>
            {
                Ok(None)
            }
            result => result.map(Some).map_err(|error| error.about(self.format_file_name(file))),
        }
    }

    pub(crate) fn read_json(&self, file: &str) -> Result<Option<Document>> {
        let Some(text) = self.read_text(file)? else { return Ok(None) };
        check_parse_allocation(&text)?;
        let name = self.format_file_name(file);
        match serde_json::from_str(&text) {
            Ok(value) => Ok(Some(Document { name, value })),
            Err(error) => Err(Error::argument(format!("not valid JSON: {error}")).about(name)),
        }
    }

    pub(crate) fn missing_file_error(&self, description: &str) -> Error {
        Error::argument(format!("there is no {description}")).about(&self.name)
    }

    fn format_file_name(&self, file: &str) -> String {
        Path::new(&self.name).join(file).display().to_string()
    }
}

/// Checks that the memory to parse `json` is available. The parsers abort if an allocation fails.
pub(crate) fn check_parse_allocation(json: &str) -> Result<()> {
    check_allocation(count_json_values(json.as_bytes()) * BYTES_PER_JSON_VALUE + 3 * json.len())
}

/// Returns an upper bound on the number of values in `json`, without parsing it.
pub(crate) fn count_json_values(json: &[u8]) -> usize {
    let (mut value_count, mut in_string, mut bytes) = (1, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !in_string => value_count += 1,
            _ => {}
        }
    }
    value_count
}

/// Reads a text file without its byte order mark.
fn read_config(path: &Path, limits: &Limits) -> Result<String> {
    let metadata = path.metadata()?;
    // Opening a pipe would block, and a device may never end.
    if !metadata.is_file() {
        return Err(Error::argument("not a regular file"));
    }
    limits.check_config_bytes(metadata.len())?;
    check_allocation(metadata.len() as usize)?;
    let mut text = String::with_capacity(metadata.len() as usize);
    File::open(path)?.take(limits.config_bytes.saturating_add(1)).read_to_string(&mut text)?;
    limits.check_config_bytes(text.len())?;
    if text.starts_with("version https://git-lfs") {
        return Err(Error::argument("a Git LFS pointer, not the file; run `git lfs pull`"));
    }
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

#[cfg(feature = "hub")]
fn open_repository(owner: &str, model: &str, options: &HubOptions) -> Result<CheckpointLocation> {
    super::hub::Repository::new(owner, model, options).map(Box::new).map(CheckpointLocation::Hub)
}

#[cfg(not(feature = "hub"))]
fn open_repository(_: &str, _: &str, _: &HubOptions) -> Result<CheckpointLocation> {
    Err(Error::argument("there is no such directory, and this build lacks the feature `hub`"))
}
