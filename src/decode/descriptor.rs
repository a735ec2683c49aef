//! File descriptors that stay open between reads, up to a fraction of the process's limit.

use std::fs::File;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Resource, getrlimit};

/// Sources retain at most `RLIMIT_NOFILE` divided by this many descriptors.
const RETAINED_LIMIT_DIVISOR: u64 = 8;

static RETAINED_COUNT: AtomicU64 = AtomicU64::new(0);

/// Permission to keep one descriptor open while it is not being read. Released on drop.
pub(crate) struct RetentionPermit(());

impl RetentionPermit {
    /// Returns `None` if the sources of this process already retain their share of descriptors.
    pub fn acquire() -> Option<Self> {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_count = limit / RETAINED_LIMIT_DIVISOR;
        let increment = |count| (count < max_count).then_some(count + 1);
        let updated = RETAINED_COUNT.try_update(Ordering::Relaxed, Ordering::Relaxed, increment);
        updated.ok().map(|_| Self(()))
    }
}

impl Drop for RetentionPermit {
    fn drop(&mut self) {
        RETAINED_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}

/// An open file, and the permit that counts it if it is retained.
pub(crate) struct Descriptor {
    file: File,
    _permit: Option<RetentionPermit>,
}

impl Descriptor {
    pub fn new(file: File, permit: Option<RetentionPermit>) -> Self {
        Self { file, _permit: permit }
    }

    /// Returns the path that the kernel currently reports for the file.
    pub fn resolve_path(&self) -> Option<PathBuf> {
        std::fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd())).ok()
    }
}

impl Deref for Descriptor {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}
