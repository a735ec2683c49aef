//! Positional reads, which leave the reader's position unchanged, and integer parsing.

use std::io::{self, Read, Seek, SeekFrom};

use super::Reader;

impl Reader<'_> {
    /// Returns the `N` bytes at `offset`. Bytes past the end of the file are zero.
    pub(super) fn peek<const N: usize>(&self, offset: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        let length = self.len().saturating_sub(offset).min(N as u64) as usize;
        self.read_exact_at(&mut bytes[..length], offset).map(|()| bytes)
    }

    /// Returns the last `max_length` bytes of the file, or all of a shorter file.
    pub(super) fn peek_tail(&self, max_length: u64) -> io::Result<Vec<u8>> {
        let length = self.len().min(max_length);
        let mut bytes = vec![0; length as usize];
        self.read_exact_at(&mut bytes, self.len() - length).map(|()| bytes)
    }

    /// Fills `buffer` from `offset`, or fails with [`io::ErrorKind::UnexpectedEof`].
    pub(super) fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut reader = self.clone();
        reader.seek(SeekFrom::Start(offset))?;
        reader.read_exact(buffer)
    }
}

/// Parses up to 8 bytes as a big-endian integer.
pub(super) fn parse_big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Parses up to 8 bytes as a little-endian integer.
pub(super) fn parse_little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}
