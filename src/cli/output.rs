//! Output files, which are replaced atomically.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// An output path that has been checked to be writable.
pub struct OutputFile {
    name: String,
    target: Target,
}

enum Target {
    /// Standard output, a pipe or a device, which cannot be replaced.
    Stream(File),
    /// A path with its symbolic links resolved, and the permissions of any existing file.
    File(PathBuf, Option<Permissions>),
}

impl OutputFile {
    /// Checks, before any long work, that `path` is writable and safe to replace.
    pub fn new(path: &Path, extension: &str, inputs: &[PathBuf]) -> Result<Self> {
        let name = path.display().to_string();
        let target = Target::new(path, extension, inputs).with_context(|| name.clone())?;
        Ok(Self { name, target })
    }

    /// Writes the content with `write_content`. On an error, an existing file is unchanged.
    pub fn write(self, write_content: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let write_content = |file: &mut dyn Write| -> Result<()> {
            let mut writer = BufWriter::new(file);
            write_content(&mut writer)?;
            Ok(writer.flush()?)
        };
        let result = match self.target {
            Target::Stream(mut file) => write_content(&mut file),
            Target::File(path, permissions) => {
                defer_signals(&[SIGHUP, SIGINT, SIGTERM], |is_interrupted| {
                    let temporary = create_temporary_file(&path)?;
                    let file = temporary.as_file();
                    permissions.map_or(Ok(()), |mode| file.set_permissions(mode))?;
                    write_content(&mut InterruptibleWriter { file, is_interrupted })?;
                    ensure!(!is_interrupted(), "interrupted");
                    Ok(temporary.persist(path).map(drop).map_err(io::Error::from)?)
                })
            }
        };
        result.context(self.name)
    }
}

impl Target {
    fn new(path: &Path, extension: &str, inputs: &[PathBuf]) -> Result<Self> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let is_same_file = |a: &Metadata, b: &Metadata| (a.dev(), a.ino()) == (b.dev(), b.ino());
        let get_metadata = |path: &Path, stream_path| {
            if path == "-" { Path::new(stream_path) } else { path }.metadata()
        };
        let target = match get_metadata(path, "/dev/stdout") {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Self::File(std::path::absolute(path)?, None)
            }
            Err(error) => return Err(error.into()),
            // The parent process has this file open, so a rename would detach it.
            Ok(existing) if is_same_file(&existing, &stdout.metadata()?) => Self::Stream(stdout),
            Ok(existing) if !existing.is_file() => {
                Self::Stream(File::options().write(true).open(path)?)
            }
            Ok(existing) => {
                let mut inputs =
                    inputs.iter().filter_map(|input| get_metadata(input, "/dev/stdin").ok());
                let is_input = inputs.any(|input| is_same_file(&input, &existing));
                ensure!(!is_input, "the output is also an input");
                // `-o *.jpg` without an output name would otherwise overwrite the first image.
                let has_extension =
                    path.extension().is_some_and(|actual| actual.eq_ignore_ascii_case(extension));
                ensure!(
                    has_extension || existing.len() == 0,
                    "will not replace a file that is not .{extension}"
                );
                // Renaming would replace a file that is read-only.
                File::options().write(true).open(path)?;
                Self::File(path.canonicalize()?, Some(existing.permissions()))
            }
        };
        if let Self::File(path, _) = &target {
            create_temporary_file(path)?;
        }
        Ok(target)
    }
}

/// Defers `signals` until `work` returns, so that it can remove its temporary file.
fn defer_signals(
    signals: &[i32],
    work: impl FnOnce(&dyn Fn() -> bool) -> Result<()>,
) -> Result<()> {
    let caught_signal = Arc::new(AtomicUsize::new(0));
    for &signal in signals.iter().filter(|&&signal| !is_signal_ignored(signal)) {
        signal_hook::flag::register_usize(signal, caught_signal.clone(), signal as usize)?;
    }
    let result = work(&|| caught_signal.load(Ordering::SeqCst) != 0);
    match caught_signal.load(Ordering::SeqCst) {
        0 => result,
        signal => Ok(signal_hook::low_level::emulate_default_handler(signal as i32)?),
    }
}

/// Whether `signal` is ignored, as SIGHUP is under `nohup` and SIGINT in a background job.
fn is_signal_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|digits| u128::from_str_radix(digits.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
}

/// Writes in chunks of at most 8 MiB, and fails after a signal.
struct InterruptibleWriter<'a> {
    file: &'a File,
    is_interrupted: &'a dyn Fn() -> bool,
}

impl Write for InterruptibleWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match (self.is_interrupted)() {
            true => Err(io::Error::other("interrupted")),
            false => self.file.write(&bytes[..bytes.len().min(8 << 20)]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Creates a file in the directory of `path` that is removed when it is dropped.
fn create_temporary_file(path: &Path) -> Result<tempfile::NamedTempFile> {
    let directory = path.parent().context("not a file name")?;
    // The umask applies, as it does to any new file.
    let open = |path: &Path| File::create_new(path);
    let file = tempfile::Builder::new().prefix(".framefeed-").make_in(directory, open);
    file.context("cannot create a file in its directory")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignored_signal_does_not_interrupt() {
        // The Rust runtime ignores SIGPIPE.
        let signal = signal_hook::consts::SIGPIPE;
        let raise_signal = |is_interrupted: &dyn Fn() -> bool| {
            signal_hook::low_level::raise(signal)?;
            ensure!(!is_interrupted());
            Ok(())
        };
        defer_signals(&[signal], raise_signal).unwrap();
    }
}
