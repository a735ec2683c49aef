//! One revision of a repository in the cache layout of Python's `huggingface_hub`.
//!
//! `refs/REVISION` holds a commit, `snapshots/COMMIT/FILE` links to `blobs/ETAG`, and an empty
//! `.no_exist/COMMIT/FILE` marks a file that the commit lacks. Each file appears by an atomic
//! rename, so concurrent clients need no lock.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

pub(super) struct Cache {
    pub repository_directory: PathBuf,
    pub revision: String,
}

impl Cache {
    /// Returns the cached copy of `file`.
    pub fn find_file(&self, file: &str) -> Option<PathBuf> {
        Some(self.join(["snapshots", &self.read_commit()?, file])).filter(|path| path.exists())
    }

    /// Whether `file` is recorded as absent from the revision.
    pub fn is_marked_absent(&self, file: &str) -> bool {
        self.read_commit().is_some_and(|commit| self.join([".no_exist", &commit, file]).exists())
    }

    /// Whether the whole commit was downloaded. Clients that fetch single files, such as this one
    /// and transformers, create `.no_exist/COMMIT`, and `hf download` does not.
    pub fn has_full_snapshot(&self) -> bool {
        self.read_commit().is_some_and(|commit| {
            self.join(["snapshots", &commit]).exists()
                && !self.join([".no_exist", &commit]).exists()
        })
    }

    pub fn mark_absent(&self, commit: &str, file: &str) -> io::Result<()> {
        self.write_file(&self.join([".no_exist", commit, file]), &[])
    }

    pub fn write_blob(&self, etag: &str, content: &[u8]) -> io::Result<()> {
        self.write_file(&self.join(["blobs", etag]), content)
    }

    /// Whether [`Self::link_file`] needs no download.
    pub fn has_content(&self, commit: &str, etag: &str, file: &str) -> bool {
        self.join(["snapshots", commit, file]).exists() || self.join(["blobs", etag]).exists()
    }

    /// Adds the blob `etag` to the snapshot of `commit` as `file`, and points the revision there.
    pub fn link_file(&self, commit: &str, etag: &str, file: &str) -> io::Result<PathBuf> {
        let (snapshot, path) =
            (self.join(["snapshots", commit]), self.join(["snapshots", commit, file]));
        if !snapshot.exists() {
            fs::create_dir_all(self.join([".no_exist", commit]))?;
            fs::create_dir_all(snapshot)?;
        }
        if !path.exists() {
            let result = std::os::unix::fs::symlink(format!("../../blobs/{etag}"), &path);
            // The file system has no symbolic links, or a dangling one has this name.
            if result.is_err() && !path.exists() {
                self.write_file(&path, &fs::read(self.join(["blobs", etag]))?)?;
            }
        }
        if self.read_commit().is_none_or(|cached_commit| cached_commit != commit) {
            self.write_file(&self.join(["refs", &self.revision]), commit.as_bytes())?;
        }
        Ok(path)
    }

    fn read_commit(&self) -> Option<String> {
        if is_commit_hash(&self.revision) {
            return Some(self.revision.to_ascii_lowercase());
        }
        let commit = fs::read_to_string(self.join(["refs", &self.revision])).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| is_commit_hash(commit))
    }

    fn write_file(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let blob_directory = self.join(["blobs"]);
        fs::create_dir_all(&blob_directory)?;
        fs::create_dir_all(path.parent().ok_or(ErrorKind::InvalidInput)?)?;
        // Unlike tempfile's mode 0600, the umask lets the users of a shared cache read the file.
        let mut temporary = tempfile::Builder::new()
            .suffix(".incomplete")
            .make_in(blob_directory, |path| File::create_new(path))?;
        temporary.write_all(content)?;
        Ok(temporary.persist(path).map(drop)?)
    }

    fn join<const N: usize>(&self, components: [&str; N]) -> PathBuf {
        self.repository_directory.join(PathBuf::from_iter(components))
    }
}

pub(super) fn is_commit_hash(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
