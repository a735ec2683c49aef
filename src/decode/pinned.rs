//! A file pinned to the version that was first read: a later read returns the same bytes or fails.
//!
//! A version is the file's inode, size and timestamps, which need no read. A digest of a few blocks
//! covers two cases that those cannot decide: a write within the timestamps' resolution, and an
//! append to a recording.

use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{SystemTime, UNIX_EPOCH};

use super::descriptor::Descriptor;
use crate::error::{Error, Result};
use crate::runtime::{ForkSafe, lock};

const SAMPLE_BLOCK_BYTES: u64 = 4 << 10;
/// Blocks in the sample of a file that another write might leave with the same timestamps.
const RECENT_SAMPLE_BLOCK_COUNT: u64 = 16;
/// The first and the last block, which distinguish an append from a rewrite.
const APPEND_SAMPLE_BLOCK_COUNT: u64 = 2;

/// Twice the longest tick of the kernel's timestamp clock.
const TIMESTAMP_RESOLUTION_SECONDS: f64 = 0.02;
/// The resolution on a file system that stores integer seconds.
const COARSE_TIMESTAMP_RESOLUTION_SECONDS: f64 = 2.0;

/// How a pinned file is reached after it was first read.
pub(super) enum Location {
    /// By this descriptor, which also survives an unlink or a rename.
    Retained(Arc<Descriptor>),
    /// By this path. The file is open only while it is being read.
    Path(PathBuf),
}

pub(crate) struct PinnedFile {
    location: Location,
    /// The descriptor that concurrent readers share, while there are any.
    current_descriptor: ForkSafe<Weak<Descriptor>>,
    metadata: Metadata,
    /// The kernel's path for a retained descriptor, to recognize a rename.
    resolved_path: Option<PathBuf>,
    /// The block count and the digest of the sample, if one was taken.
    sample: Option<(u64, blake3::Hash)>,
    /// Whether every write since the file was pinned shows in its timestamps.
    are_timestamps_reliable: AtomicBool,
}

impl PinnedFile {
    /// Pins the regular file that is open as `descriptor` and has `metadata`.
    pub(super) fn new(
        descriptor: &Arc<Descriptor>,
        metadata: Metadata,
        location: Location,
        allows_append: bool,
    ) -> Result<Self> {
        let is_recent = is_recently_changed(&metadata);
        let block_count = match is_recent {
            true => Some(RECENT_SAMPLE_BLOCK_COUNT),
            false => allows_append.then_some(APPEND_SAMPLE_BLOCK_COUNT),
        };
        let take_sample =
            |count| hash_sample(descriptor, metadata.len(), count).map(|digest| (count, digest));
        let is_retained = matches!(location, Location::Retained(_));
        let current_descriptor = ForkSafe::default();
        *lock(&current_descriptor) = Arc::downgrade(descriptor);
        Ok(Self {
            location,
            current_descriptor,
            resolved_path: is_retained.then(|| descriptor.resolve_path()).flatten(),
            sample: block_count.map(take_sample).transpose()?,
            are_timestamps_reliable: AtomicBool::new(!is_recent),
            metadata,
        })
    }

    pub fn len(&self) -> u64 {
        self.metadata.len()
    }

    /// Returns a descriptor of the file, which is opened again if no reader holds one.
    pub(super) fn open(&self) -> Result<Arc<Descriptor>> {
        let path = match &self.location {
            Location::Retained(descriptor) => return Ok(descriptor.clone()),
            Location::Path(path) => path,
        };
        if let Some(descriptor) = lock(&self.current_descriptor).upgrade() {
            return Ok(descriptor);
        }
        let descriptor = Arc::new(Descriptor::new(open_regular_file(path)?, None));
        *lock(&self.current_descriptor) = Arc::downgrade(&descriptor);
        Ok(descriptor)
    }

    /// Fails unless the file that is open as `descriptor` still has the pinned bytes.
    pub(super) fn verify(&self, descriptor: &Descriptor) -> Result<()> {
        let (pinned, current) = (&self.metadata, descriptor.metadata()?);
        let has_same_mtime =
            (pinned.mtime(), pinned.mtime_nsec()) == (current.mtime(), current.mtime_nsec());
        let has_same_ctime =
            (pinned.ctime(), pinned.ctime_nsec()) == (current.ctime(), current.ctime_nsec());
        let is_unchanged = if !is_same_inode(pinned, &current) {
            false
        } else if current.len() != pinned.len() {
            current.len() > pinned.len() && self.matches_sample(descriptor)? == Some(true)
        } else if !has_same_mtime {
            false
        } else if !has_same_ctime {
            // Only a digest of the entire file could distinguish a new ctime without new attributes
            // from a write that restored the mtime, as `cp -p` does.
            self.has_new_attributes(descriptor, &current)
                && self.matches_sample(descriptor)? != Some(false)
        } else if self.are_timestamps_reliable.load(Ordering::Relaxed) {
            true
        } else {
            let is_recent = is_recently_changed(pinned);
            let matches = self.matches_sample(descriptor)? == Some(true);
            self.are_timestamps_reliable.store(matches && !is_recent, Ordering::Relaxed);
            matches
        };
        if is_unchanged { Ok(()) } else { Err(file_changed_error()) }
    }

    /// Whether a link, an unlink, a rename or a change of permissions explains a new ctime.
    fn has_new_attributes(&self, descriptor: &Descriptor, current: &Metadata) -> bool {
        let get_attributes = |file: &Metadata| (file.nlink(), file.mode(), file.uid(), file.gid());
        get_attributes(&self.metadata) != get_attributes(current)
            || (self.resolved_path.is_some() && self.resolved_path != descriptor.resolve_path())
    }

    /// Returns `None` if no sample was taken.
    fn matches_sample(&self, file: &File) -> Result<Option<bool>> {
        let compare = |(count, digest)| Ok(hash_sample(file, self.len(), count)? == digest);
        self.sample.map(compare).transpose()
    }
}

pub(super) fn file_changed_error() -> Error {
    Error::media("the file has changed since its header was read")
}

pub(super) fn is_same_inode(first: &Metadata, second: &Metadata) -> bool {
    (first.dev(), first.ino()) == (second.dev(), second.ino())
}

pub(super) fn check_regular_file(metadata: Metadata) -> Result<Metadata> {
    if metadata.is_file() { Ok(metadata) } else { Err(Error::media("not a regular file")) }
}

pub(super) fn open_regular_file(path: &Path) -> Result<File> {
    // Opening any other kind of file could block.
    check_regular_file(path.metadata()?)?;
    Ok(File::open(path)?)
}

/// Whether a write at this moment could leave the file's timestamps as they are.
fn is_recently_changed(metadata: &Metadata) -> bool {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let age = now - (metadata.ctime() as f64 + metadata.ctime_nsec() as f64 / 1e9);
    match metadata.ctime_nsec() {
        0 => age.abs() < COARSE_TIMESTAMP_RESOLUTION_SECONDS,
        _ => age.abs() < TIMESTAMP_RESOLUTION_SECONDS,
    }
}

/// Hashes up to `block_count` evenly spaced blocks of the first `len` bytes, with the first and the
/// last block among them.
fn hash_sample(file: &File, len: u64, block_count: u64) -> Result<blake3::Hash> {
    let mut buffer = [0; SAMPLE_BLOCK_BYTES as usize];
    let block = &mut buffer[..len.min(SAMPLE_BLOCK_BYTES) as usize];
    let last_offset = len - block.len() as u64;
    let step = last_offset.div_ceil(block_count - 1).max(SAMPLE_BLOCK_BYTES);
    let mut hasher = blake3::Hasher::new();
    for offset in (0..last_offset).step_by(step as usize).chain([last_offset]) {
        match file.read_exact_at(block, offset) {
            // The file was truncated, or reports another size than it has.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
            result => result?,
        }
        hasher.update(block);
    }
    Ok(hasher.finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sample_detects_a_write_that_leaves_the_timestamps_unchanged() {
        for (len, offset) in [(1, 0), (5000, 4999), (65_536, 30_000), (1 << 20, (1 << 20) - 1)] {
            let descriptor = Arc::new(Descriptor::new(tempfile::tempfile().unwrap(), None));
            descriptor.set_len(len).unwrap();
            let digest = hash_sample(&descriptor, len, RECENT_SAMPLE_BLOCK_COUNT).unwrap();
            // Reading the metadata after the write simulates a clock that has not advanced.
            let verify = || {
                let (metadata, location) =
                    (descriptor.metadata()?, Location::Retained(descriptor.clone()));
                let pinned = PinnedFile {
                    sample: Some((RECENT_SAMPLE_BLOCK_COUNT, digest)),
                    are_timestamps_reliable: AtomicBool::new(false),
                    ..PinnedFile::new(&descriptor, metadata, location, false)?
                };
                pinned.verify(&descriptor)
            };
            verify().unwrap();
            descriptor.write_all_at(&[1], offset).unwrap();
            assert!(matches!(verify(), Err(Error::Media { .. })), "{len} bytes");
        }
    }

    /// Pins a file of 1 MiB by its path, applies `change`, and verifies the file.
    fn verify_after(change: impl FnOnce(&Path, &File) -> std::io::Result<()>) -> Result<()> {
        let directory = tempfile::tempdir()?;
        let path = directory.path().join("media");
        let descriptor = Arc::new(Descriptor::new(File::create_new(&path)?, None));
        descriptor.set_len(1 << 20)?;
        while is_recently_changed(&descriptor.metadata()?) {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        let location = Location::Path(path.clone());
        let pinned = PinnedFile::new(&descriptor, descriptor.metadata()?, location, true)?;
        change(&path, &descriptor)?;
        pinned.verify(&descriptor)
    }

    #[test]
    fn chmod_and_hard_link_are_accepted() {
        use std::os::unix::fs::PermissionsExt;
        verify_after(|_, file| file.set_permissions(PermissionsExt::from_mode(0o400))).unwrap();
        verify_after(|path, _| std::fs::hard_link(path, path.with_extension("link"))).unwrap();
    }

    #[test]
    fn write_outside_the_sample_with_restored_mtime_is_rejected() {
        let result = verify_after(|_, file| {
            let mtime = file.metadata()?.modified()?;
            file.write_all_at(&[1], 5000).and_then(|()| file.set_modified(mtime))
        });
        assert_eq!(result.unwrap_err().to_string(), file_changed_error().to_string());
    }
}
