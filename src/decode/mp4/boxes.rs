//! Reads the nested boxes of an MP4 file.

use std::io::{BufReader, Read, Seek};
use std::ops::Range;

use crate::decode::Reader;
use crate::error::Result;

/// Buffered reads by position, from the file or from an inflated header.
pub(super) struct BoxReader<'a> {
    buffered: BufReader<Reader<'a>>,
    pub is_inflated: bool,
}

impl<'a> BoxReader<'a> {
    pub fn new(mut reader: Reader<'a>, is_inflated: bool) -> Result<Self> {
        reader.rewind()?;
        Ok(Self { buffered: BufReader::with_capacity(1024, reader), is_inflated })
    }

    pub fn len(&self) -> u64 {
        self.buffered.get_ref().len()
    }

    pub fn clone_reader(&self) -> Reader<'a> {
        self.buffered.get_ref().clone()
    }

    pub fn seek_to(&mut self, offset: u64) -> Result<&mut BufReader<Reader<'a>>> {
        let position = self.buffered.stream_position()?;
        self.buffered.seek_relative(offset as i64 - position as i64)?;
        Ok(&mut self.buffered)
    }

    /// Reads big-endian words at `offset`, with zeros past the end.
    pub fn read_words<const N: usize>(&mut self, offset: u64) -> Result<[u32; N]> {
        let mut words = [[0; 4]; N];
        let len = self.len().saturating_sub(offset).min(4 * N as u64) as usize;
        self.seek_to(offset)?.read_exact(&mut words.as_flattened_mut()[..len])?;
        Ok(words.map(u32::from_be_bytes))
    }

    /// Removes the first box from `range`, and returns its type and the range of its content.
    pub fn read_box(&mut self, range: &mut Range<u64>) -> Result<Option<([u8; 4], Range<u64>)>> {
        if range.end.saturating_sub(range.start) < 8 {
            return Ok(None);
        }
        let [size, kind, high, low] = self.read_words(range.start)?;
        let (size, header_bytes) = match size {
            0 => (u64::MAX, 8),
            1 => (u64::from(high) << 32 | u64::from(low), 16),
            size => (size.into(), 8),
        };
        let content = range.start + header_bytes..range.start.saturating_add(size).min(range.end);
        range.start = content.end;
        Ok((content.start <= content.end).then_some((kind.to_be_bytes(), content)))
    }

    /// Returns the content of the nested boxes `path` within `range`, which is empty if one is absent.
    pub fn find_box(&mut self, mut range: Range<u64>, path: &[&[u8; 4]]) -> Result<Range<u64>> {
        let Some((&expected_kind, path)) = path.split_first() else { return Ok(range) };
        while let Some((kind, content)) = self.read_box(&mut range)? {
            if kind == *expected_kind {
                return self.find_box(content, path);
            }
        }
        Ok(0..0)
    }

    /// Reads the first words of the box that [`Self::find_box`] finds.
    pub fn find_words<const N: usize>(
        &mut self,
        range: &Range<u64>,
        path: &[&[u8; 4]],
    ) -> Result<Option<[u32; N]>> {
        let content = self.find_box(range.clone(), path)?;
        (!content.is_empty()).then(|| self.read_words(content.start)).transpose()
    }
}
