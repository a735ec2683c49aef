//! The first image file directory of a TIFF structure, which TIFF files and EXIF blocks share.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};

use super::error::{DecodeResult, corrupt};
use crate::decode::peek::{parse_big_endian, parse_little_endian};
use crate::runtime::check_allocation;

const MAX_VALUE_COUNT: u64 = 1 << 23;

/// Matches TIFF and BigTIFF, each in both byte orders.
pub(super) fn has_signature(head: &[u8]) -> bool {
    matches!(head.first_chunk(), Some(b"II*\0" | b"MM\0*" | b"II+\0" | b"MM\0+"))
}

pub(super) struct Directory<R> {
    file: R,
    pub is_big_endian: bool,
    /// Whether the file ends before the last entry.
    pub is_truncated: bool,
    /// For each tag with integer values: their offset, their count, and the bytes in one.
    entries: BTreeMap<u64, (u64, u64, usize)>,
}

impl<R: Read + Seek> Directory<R> {
    pub fn read(mut file: R) -> DecodeResult<Self> {
        let mut signature = [0; 4];
        file.read_exact(&mut signature)?;
        if !has_signature(&signature) {
            return Err(corrupt!("invalid TIFF signature"));
        }
        let (is_big_endian, entries) = (signature[0] == b'M', BTreeMap::new());
        let mut directory = Self { file, is_big_endian, is_truncated: false, entries };
        match directory.read_entries(signature.contains(&b'+')) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                directory.is_truncated = true
            }
            result => result?,
        }
        Ok(directory)
    }

    fn read_entries(&mut self, is_big_tiff: bool) -> io::Result<()> {
        let (word_bytes, count_bytes) = if is_big_tiff { (8, 8) } else { (4, 2) };
        self.file.seek(SeekFrom::Start(word_bytes as u64))?;
        let start = self.read_integer(word_bytes)?;
        self.file.seek(SeekFrom::Start(start))?;
        for index in 1..=self.read_integer(count_bytes)? {
            let (tag, field_type) = (self.read_integer(2)?, self.read_integer(2)?);
            let (count, pointer) = (self.read_integer(word_bytes)?, self.read_integer(word_bytes)?);
            let (count, value_bytes) = match field_type {
                1 | 6 | 7 => (count, 1),
                3 | 8 => (count, 2),
                4 | 9 | 13 => (count, 4),
                // A rational is a numerator and a denominator.
                5 => (count.saturating_mul(2), 4),
                16 | 18 => (count, 8),
                _ => continue,
            };
            // Values that fit are stored in the last word of the entry.
            let entry_end = start + count_bytes as u64 + index * (4 + 2 * word_bytes as u64);
            let is_inline = count <= (word_bytes / value_bytes) as u64;
            let offset = if is_inline { entry_end - word_bytes as u64 } else { pointer };
            self.entries.insert(tag, (offset, count, value_bytes));
        }
        Ok(())
    }

    fn read_integer(&mut self, len: usize) -> io::Result<u64> {
        let bytes = &mut [0; 8][..len];
        self.file.read_exact(bytes)?;
        Ok(if self.is_big_endian { parse_big_endian(bytes) } else { parse_little_endian(bytes) })
    }

    /// Reads the values of `tag`, of which an absent tag has none.
    pub fn read_values(&mut self, tag: u64) -> DecodeResult<Vec<u64>> {
        let Some(&(offset, count, value_bytes)) = self.entries.get(&tag) else { return Ok(vec![]) };
        if count > MAX_VALUE_COUNT {
            return Err(corrupt!("tag {tag} has {count} values, more than {MAX_VALUE_COUNT}"));
        }
        check_allocation(2 * count as usize * size_of::<u64>())?;
        self.file.seek(SeekFrom::Start(offset))?;
        Ok((0..count).map(|_| self.read_integer(value_bytes)).collect::<io::Result<_>>()?)
    }

    pub fn read_bytes(&mut self, tag: u64) -> DecodeResult<Vec<u8>> {
        Ok(self.read_values(tag)?.iter().map(|&value| value as u8).collect())
    }

    /// Reads the first value of `tag`, saturated to 32 bits.
    pub fn read_value(&mut self, tag: u64) -> DecodeResult<Option<usize>> {
        Ok(self.read_values(tag)?.first().map(|&value| value.min(u32::MAX.into()) as usize))
    }

    pub fn has_tag(&self, tag: u64) -> bool {
        self.entries.contains_key(&tag)
    }
}
