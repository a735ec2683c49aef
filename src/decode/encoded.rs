//! Encoded media, in a file or in memory, read by position.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::descriptor::{Descriptor, RetentionPermit};
use super::pinned::{Location, PinnedFile, check_regular_file, is_same_inode, open_regular_file};
use crate::error::{Error, Result};
use crate::runtime::deadline;
use crate::types::MediaKind;

/// The location of encoded media.
#[derive(Clone)]
pub(crate) enum Encoded<'a> {
    Path(PathBuf),
    File(Arc<Descriptor>),
    /// A file whose descriptor could not be retained.
    Pinned(Arc<PinnedFile>),
    Borrowed(&'a [u8]),
    Shared(Arc<dyn AsRef<[u8]> + Send + Sync>),
}

impl<'a> Encoded<'a> {
    /// Takes ownership of `file`. Without a [`RetentionPermit`], it is closed and reopened by its
    /// path for each read. A file without a path is then returned as the error.
    pub fn from_file(file: File) -> Result<Self, Arc<Descriptor>> {
        if let Some(permit) = RetentionPermit::acquire() {
            return Ok(Self::File(Arc::new(Descriptor::new(file, Some(permit)))));
        }
        let descriptor = Arc::new(Descriptor::new(file, None));
        let pin_by_path = || {
            let (path, metadata) = (descriptor.resolve_path()?, descriptor.metadata().ok()?);
            let reopened = open_regular_file(&path).ok()?.metadata().ok()?;
            is_same_inode(&metadata, &reopened).then_some(())?;
            PinnedFile::new(&descriptor, metadata, Location::Path(path), true).ok()
        };
        pin_by_path().map(|file| Self::Pinned(Arc::new(file))).ok_or(descriptor)
    }

    /// Opens the content, to be read in one pass.
    pub fn open(&self) -> Result<Reader<'a>> {
        self.open_reader(None)
    }

    /// Opens content of `kind` that is [reopened](Reader::reopen) later, and pins a file to its
    /// current version.
    pub fn open_pinned(&self, kind: MediaKind) -> Result<Reader<'a>> {
        self.open_reader(Some(kind))
    }

    fn open_reader(&self, pinned_kind: Option<MediaKind>) -> Result<Reader<'a>> {
        let is_video = pinned_kind == Some(MediaKind::Video);
        let from_descriptor = |descriptor: Arc<Descriptor>, path: Option<PathBuf>| {
            let metadata = check_regular_file(descriptor.metadata()?)?;
            let len = metadata.len();
            if pinned_kind.is_none() {
                return Ok::<_, Error>((Content::File(descriptor), len));
            }
            let location = path.map_or(Location::Retained(descriptor.clone()), Location::Path);
            let file = Arc::new(PinnedFile::new(&descriptor, metadata, location, is_video)?);
            Ok((Content::Pinned { file, descriptor: Some(descriptor) }, len))
        };
        let (content, len) = match self {
            Self::Path(path) => {
                let file = open_regular_file(path)?;
                // A retained descriptor keeps a video readable after its path is unlinked.
                let permit = is_video.then(RetentionPermit::acquire).flatten();
                let path = match permit {
                    Some(_) => None,
                    None if is_video => Some(std::path::absolute(path)?),
                    None => Some(path.clone()),
                };
                from_descriptor(Arc::new(Descriptor::new(file, permit)), path)?
            }
            Self::File(descriptor) => from_descriptor(descriptor.clone(), None)?,
            Self::Pinned(file) => (Content::from_pinned(file)?, file.len()),
            Self::Borrowed(bytes) => (Content::Borrowed(bytes), bytes.len() as u64),
            Self::Shared(bytes) => {
                (Content::Shared(bytes.clone()), (**bytes).as_ref().len() as u64)
            }
        };
        if len == 0 {
            return Err(Error::media("the file is empty"));
        }
        Ok(Reader { content, start: 0, len, position: 0 })
    }
}

/// Returns `ECANCELED` after a timeout or cancellation. [`deadline::run_stage`] reports the cause.
pub(super) fn check_deadline() -> io::Result<()> {
    deadline::check().map_err(|_| io::Error::from_raw_os_error(libc::ECANCELED))
}

#[derive(Clone)]
enum Content<'a> {
    File(Arc<Descriptor>),
    /// A [detached](Reader::detach) reader has no descriptor before its first read.
    Pinned {
        file: Arc<PinnedFile>,
        descriptor: Option<Arc<Descriptor>>,
    },
    Borrowed(&'a [u8]),
    Shared(Arc<dyn AsRef<[u8]> + Send + Sync>),
}

impl Content<'_> {
    fn from_pinned(file: &Arc<PinnedFile>) -> Result<Self> {
        let descriptor = file.open()?;
        file.verify(&descriptor)?;
        Ok(Self::Pinned { file: file.clone(), descriptor: Some(descriptor) })
    }
}

/// Open media. Each clone has its own position, independent of the kernel's file offset, so clones
/// can be read from several threads and on both sides of a `fork`.
#[derive(Clone)]
pub(crate) struct Reader<'a> {
    content: Content<'a>,
    /// The offset in `content` of position 0.
    start: u64,
    len: u64,
    position: u64,
}

impl Reader<'_> {
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Returns a reader of only the bytes in `range`, which must end within this reader.
    pub fn slice(&self, range: Range<u64>) -> Self {
        let (start, len) = (self.start + range.start, range.end - range.start);
        Self { content: self.content.clone(), start, len, position: 0 }
    }

    /// Returns a clone that does not keep a pinned file open, to be stored between calls. Clones of
    /// it share the descriptor of a reader that is open at the time of their first read.
    pub fn detach(&self) -> Self {
        let mut detached = self.clone();
        if let Content::Pinned { descriptor, .. } = &mut detached.content {
            *descriptor = None;
        }
        detached
    }

    /// Returns an open reader at the start, or an error if a pinned file has changed.
    pub fn reopen(&self) -> Result<Self> {
        let content = match &self.content {
            Content::Pinned { file, .. } => Content::from_pinned(file)?,
            content => content.clone(),
        };
        Ok(Self { content, position: 0, ..*self })
    }

    /// Keeps the content open while `read` runs. If a pinned file changes before `read` returns,
    /// the result is replaced by that error.
    pub fn read_unchanged<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let reader = self.reopen()?;
        let result = read(&reader);
        reader.reopen().and(result)
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        check_deadline()?;
        let start = self.start + self.position.min(self.len);
        // Bytes that were appended to a file after it was opened are not part of the content.
        let capacity = buffer.len().min((self.start + self.len - start) as usize);
        let (buffer, rest) = (&mut buffer[..capacity], start as usize..);
        let count = match &mut self.content {
            Content::File(descriptor) | Content::Pinned { descriptor: Some(descriptor), .. } => {
                descriptor.read_at(buffer, start)?
            }
            Content::Pinned { file, descriptor } => {
                descriptor.insert(file.open().map_err(io::Error::other)?).read_at(buffer, start)?
            }
            Content::Borrowed(bytes) => (&bytes[rest]).read(buffer)?,
            Content::Shared(bytes) => (**bytes).as_ref().get(rest).unwrap_or(&[]).read(buffer)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.len.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
