//! Opens the inputs, and records those that `--skip-failed` skips.

use std::fmt::Display;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::report::{print_diagnostic, run_with_progress};
use crate::{Decoding, Execution, Limits, MediaKind, Printable, Result, Salvaged, Source};

pub const ALL_FAILED_MESSAGE: &str = "every input failed";

/// Opens the file at `path`, where `-` is standard input.
pub fn open_source(path: &Path) -> Result<Source<'static>> {
    if path != "-" {
        return Ok(path.into());
    }
    let input = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    Ok(Source::from(input).named("standard input"))
}

pub fn open_and_detect_kind(path: &Path, limits: &Limits) -> Result<(MediaKind, Source<'static>)> {
    let mut source = open_source(path)?;
    Ok((source.kind_within(limits)?, source))
}

/// Returns the images and the videos at `paths`. An unreadable file is added to `skipped`, if set.
pub fn partition_by_kind(
    paths: &[PathBuf],
    limits: &Limits,
    mut skipped: Option<&mut SkippedInputs>,
) -> Result<[Vec<Source<'static>>; 2]> {
    let (mut images, mut videos) = (Vec::new(), Vec::new());
    for path in paths {
        match (open_and_detect_kind(path, limits), &mut skipped) {
            (Ok((MediaKind::Image, source)), _) => images.push(source),
            (Ok((MediaKind::Video, source)), _) => videos.push(source),
            (Err(error), Some(skipped)) if error.input().is_some() => skipped.record_error(&error),
            (Err(error), _) => return Err(error),
        }
    }
    Ok([images, videos])
}

/// The error of each input that was skipped.
#[derive(Default)]
pub struct SkippedInputs(pub Vec<String>);

impl SkippedInputs {
    /// Runs `salvage`, records its errors, and returns the result for the other inputs, if any.
    pub fn run_salvage<P, T>(
        &mut self,
        salvage: impl FnOnce(Execution<'_>) -> Result<Salvaged<P, T>>,
    ) -> Result<Option<(P, T, Vec<Decoding>)>> {
        let salvaged = run_with_progress(salvage)?;
        for ((_, error), name) in salvaged.skipped.iter().zip(&salvaged.skipped_names) {
            match error.input() {
                Some(_) => self.record_error(error),
                None => self.record_error(format_args!("{}: {error}", Printable(name))),
            }
        }
        Ok(salvaged.rest)
    }

    fn record_error(&mut self, error: impl Display) {
        print_diagnostic(format_args!("skipped {error}"));
        self.0.push(error.to_string());
    }
}
