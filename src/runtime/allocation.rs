//! Fallible host allocations, for sizes that an input controls.

use crate::error::{Error, Result};

/// Sizes below this are not checked, so that ordinary requests make no extra system call.
const MIN_CHECKED_BYTES: usize = 1 << 20;

/// Maps and unmaps `bytes` of address space without touching a page, and returns
/// [`Error::OutOfMemory`] if the system rejects the mapping.
///
/// Call it with the estimated working memory of a library that aborts when an allocation fails.
#[doc(hidden)]
pub fn check_allocation(bytes: usize) -> Result<()> {
    if bytes < MIN_CHECKED_BYTES {
        return Ok(());
    }
    memmap2::MmapMut::map_anon(bytes).map(drop).map_err(|_| out_of_memory_error(bytes))
}

/// Allocates `bytes` zero bytes. The pages of a large buffer are not resident until written.
pub(crate) fn allocate_zeroed(bytes: usize) -> Result<Vec<u8>> {
    bytemuck::try_zeroed_vec(bytes).map_err(|()| out_of_memory_error(bytes))
}

pub(crate) fn out_of_memory_error(bytes: usize) -> Error {
    Error::OutOfMemory { kind: "host", bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_beyond_address_space_is_out_of_memory() {
        for size in [1 << 60, usize::MAX] {
            for result in [check_allocation(size), allocate_zeroed(size).map(drop)] {
                assert!(matches!(result, Err(Error::OutOfMemory { bytes, .. }) if bytes == size));
            }
        }
        check_allocation(0).and(check_allocation(16 << 20)).unwrap();
    }
}
