//! A temporary file without a path, which can therefore be memory-mapped safely.

use std::fs::File;
use std::io::{self, Write};

use memmap2::Mmap;

pub(crate) struct UnnamedFile(File);

impl UnnamedFile {
    pub fn create() -> io::Result<Self> {
        let add_context = |cause| format!("cannot create a temporary file: {cause}");
        tempfile::tempfile().map(Self).map_err(|cause| io::Error::other(add_context(cause)))
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    /// Maps the file read-only and closes its descriptor. Returns the file if `mmap` fails.
    #[allow(unsafe_code)]
    pub fn into_mapping(self) -> Result<Mmap, File> {
        // SAFETY: the file has no path and no other descriptor, so nothing can modify it.
        unsafe { Mmap::map(&self.0) }.map_err(|_| self.0)
    }
}

impl From<UnnamedFile> for File {
    fn from(file: UnnamedFile) -> Self {
        file.0
    }
}
