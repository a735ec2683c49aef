//! The raw pointers, handles and descriptors that Python objects provide.

#![allow(unsafe_code)]

mod array;
mod output;
mod stream;

use std::fs::File;
use std::os::fd::{BorrowedFd, RawFd};

pub use array::{has_buffer, import_pillow_array};
pub use output::{OutputResult, OutputTarget};
pub use stream::{convert_stream, wrap_consumer_stream};

/// Duplicates the `descriptor` that an open Python file has just returned.
pub fn duplicate_descriptor(_: pyo3::Python<'_>, descriptor: RawFd) -> std::io::Result<File> {
    // SAFETY: this thread holds the GIL, so no Python code has closed the file since.
    unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned().map(File::from)
}
