//! Copies a stream, which can be read only once, to storage that can be read by position.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::debug_span;

use super::descriptor::{Descriptor, RetentionPermit};
use super::encoded::{Encoded, check_deadline};
use crate::error::Result;
use crate::limits::Limits;
use crate::runtime::deadline::{self, run_stage};
use crate::runtime::{UnnamedFile, out_of_memory_error};

/// A stream shorter than this stays in memory.
const BLOCK_BYTES: usize = 4 << 20;

impl Encoded<'_> {
    /// Checks the size against `limits.encoded_bytes`, and spools a pipe or a socket.
    pub fn check_size_and_spool(self, limits: &Limits) -> Result<Self> {
        let len = match &self {
            Self::Path(path) => match path.metadata()? {
                metadata if metadata.file_type().is_fifo() => {
                    // Without `O_NONBLOCK`, `open` blocks until there is a writer.
                    let pipe = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
                    return spool_stream(Pipe(&pipe?), limits);
                }
                metadata => metadata.len(),
            },
            Self::File(file) => match file.metadata()? {
                metadata if metadata.is_file() => metadata.len(),
                _ => return spool_stream(Pipe(file), limits),
            },
            Self::Pinned(file) => file.len(),
            Self::Borrowed(bytes) => bytes.len() as u64,
            Self::Shared(bytes) => (**bytes).as_ref().len() as u64,
        };
        limits.check_encoded_bytes(len).map(|()| self)
    }
}

/// Reads `stream` to its end, into memory or into an unnamed temporary file.
pub(crate) fn spool_stream(stream: impl Read, limits: &Limits) -> Result<Encoded<'static>> {
    let max_bytes = limits.encoded_bytes.min(limits.spooled_bytes);
    let (mut stream, mut len) = (DeadlineChecked(stream).take(max_bytes.saturating_add(1)), 0);
    let mut read_block = |block: &mut Vec<u8>| {
        run_stage(debug_span!("spool"), || {
            block.clear();
            len += match stream.by_ref().take(BLOCK_BYTES as u64).read_to_end(block) {
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                    return Err(out_of_memory_error(BLOCK_BYTES));
                }
                result => result?,
            };
            limits.check_encoded_bytes(len).and(limits.check_spooled_bytes(len))
        })
    };
    let mut block = Vec::new();
    read_block(&mut block)?;
    if block.len() < BLOCK_BYTES {
        return Ok(Encoded::Shared(Arc::new(block)));
    }
    let mut file = UnnamedFile::create()?;
    while !block.is_empty() {
        file.append(&block)?;
        read_block(&mut block)?;
    }
    let permit = RetentionPermit::acquire();
    // A mapping keeps the file without a descriptor, but its pages count as resident memory.
    let mapping = if permit.is_none() { file.into_mapping() } else { Err(file.into()) };
    Ok(match mapping {
        Ok(mapping) => Encoded::Shared(Arc::new(mapping)),
        Err(file) => Encoded::File(Arc::new(Descriptor::new(file, permit))),
    })
}

/// Checks the deadline before each read of a stream.
struct DeadlineChecked<R>(R);

impl<R: Read> Read for DeadlineChecked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        check_deadline().and_then(|()| self.0.read(buffer))
    }
}

/// A pipe or a socket. A read that finds no data within a short timeout returns
/// [`io::ErrorKind::Interrupted`], so that the deadline is checked while the writer is idle.
struct Pipe<'a>(&'a File);

impl Read for Pipe<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = Timespec::try_from(deadline::MAX_SLEEP_INTERVAL).map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(self.0, PollFlags::IN)], Some(&timeout))? {
            0 => Err(io::ErrorKind::Interrupted.into()),
            _ => self.0.read(buffer),
        }
    }
}
