//! Reads the byte ranges that a container's tables reference.

use super::error::{DecodeError, DecodeResult, corrupt};
use crate::decode::Reader;
use crate::runtime::{allocate_zeroed, out_of_memory_error};

/// The bytes that may be read in addition to the file's length. Identical tiles may share a range,
/// but a table must not have one long range read a million times.
const MAX_REREAD_BYTES: u64 = 256 << 20;
/// The minimum cost of one read, which accounts for its fixed overhead.
const MIN_READ_COST_BYTES: u64 = 64;

/// Reads `max_bytes` at `offset`, or fewer at the end of the file.
pub(super) fn read_range(
    reader: &Reader<'_>,
    offset: u64,
    max_bytes: u64,
) -> DecodeResult<Vec<u8>> {
    let mut data = allocate_zeroed(reader.len().saturating_sub(offset).min(max_bytes) as usize)?;
    reader.read_exact_at(&mut data, offset)?;
    Ok(data)
}

pub(super) struct RangeReader<'a> {
    reader: Reader<'a>,
    budget_bytes: u64,
}

impl<'a> RangeReader<'a> {
    pub fn new(reader: Reader<'a>) -> Self {
        Self { budget_bytes: reader.len() + MAX_REREAD_BYTES, reader }
    }

    pub fn file_bytes(&self) -> u64 {
        self.reader.len()
    }

    /// Appends the `len` bytes at `offset` to `data`.
    pub fn append_range(&mut self, offset: u64, len: u64, data: &mut Vec<u8>) -> DecodeResult<()> {
        if offset.saturating_add(len) > self.reader.len() {
            return Err(DecodeError::Truncated);
        }
        let budget_bytes = self.budget_bytes.checked_sub(len.max(MIN_READ_COST_BYTES));
        self.budget_bytes = budget_bytes.ok_or_else(|| corrupt!("too many byte ranges overlap"))?;
        let (start, len) = (data.len(), len as usize);
        data.try_reserve(len).map_err(|_| out_of_memory_error(start + len))?;
        data.resize(start + len, 0);
        Ok(self.reader.read_exact_at(&mut data[start..], offset)?)
    }
}
