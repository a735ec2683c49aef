//! Safe wrapper of `shim.c`.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::{self, Read, Seek, SeekFrom};
use std::ptr::NonNull;

// The shim calls the library that this crate builds and links.
use turbojpeg_sys as _;

use crate::decode::Reader;
use crate::decode::image::error::{DecodeError, DecodeResult, corrupt, unsupported};
use crate::runtime::out_of_memory_error;
use crate::types::Size;

// The values of `enum status`.
const OK: c_int = 0;
const TRUNCATED: c_int = 1;
const UNSUPPORTED: c_int = 2;
const OUT_OF_MEMORY: c_int = 3;
const WARNING: c_int = 4;

/// `struct header`.
#[derive(Default)]
#[repr(C)]
pub(in crate::decode::image) struct Header {
    width: usize,
    height: usize,
    /// Bytes in a decoded pixel: 1 for grey, 3 for RGB and 4 for CMYK.
    pub component_count: usize,
    /// The estimated peak memory of decoding.
    pub decoder_bytes: usize,
    /// The number of MCUs between two restart markers, or zero if there are none.
    pub restart_interval: usize,
    /// The offset and length of each metadata block, which are zero if it is absent.
    pub exif: [u64; 2],
    pub xmp: [u64; 2],
}

type VoidPtr = *mut c_void;
type ReadAtFn = unsafe extern "C" fn(VoidPtr, u64, *mut u8, usize) -> usize;

unsafe extern "C" {
    safe fn framefeed_jpeg_get_shim_bytes() -> usize;
    safe fn framefeed_jpeg_new(read_at: ReadAtFn) -> Option<NonNull<c_void>>;
    fn framefeed_jpeg_free(shim: VoidPtr);
    fn framefeed_jpeg_read_header(shim: VoidPtr, source: VoidPtr, header: *mut Header) -> c_int;
    fn framefeed_jpeg_read_rows(shim: VoidPtr, source: VoidPtr, rows: *mut u8, n: usize) -> c_int;
    fn framefeed_jpeg_get_message(shim: *const c_void) -> *const c_char;
}

struct Source<'a> {
    reader: Reader<'a>,
    /// The cause of a failed read, which the shim treats as the end of the file.
    error: Option<io::Error>,
}

/// Reads up to `len` bytes at `position`, and returns the byte count.
///
/// # Safety
///
/// `source` must point to a [`Source`] and `buffer` to `len` initialised bytes, both unshared.
unsafe extern "C" fn read_at(source: VoidPtr, position: u64, buffer: *mut u8, len: usize) -> usize {
    // SAFETY: guaranteed by the caller.
    let (Source { reader, error }, buffer) =
        unsafe { (&mut *source.cast(), std::slice::from_raw_parts_mut(buffer, len)) };
    let count = reader.seek(SeekFrom::Start(position)).and_then(|_| reader.read(buffer));
    count.map_err(|cause| *error = Some(cause)).unwrap_or(0)
}

/// The decoder state of one JPEG image.
pub(in crate::decode::image) struct Decompressor<'a> {
    shim: NonNull<c_void>,
    source: Source<'a>,
    header: Header,
}

// SAFETY: the shim's state belongs to this value alone, and nothing in it is tied to a thread.
unsafe impl Send for Decompressor<'_> {}

impl<'a> Decompressor<'a> {
    pub fn open(reader: Reader<'a>) -> DecodeResult<Self> {
        let shim = framefeed_jpeg_new(read_at)
            .ok_or_else(|| out_of_memory_error(framefeed_jpeg_get_shim_bytes()))?;
        let source = Source { reader, error: None };
        let mut decoder = Self { shim, source, header: Header::default() };
        let source = (&raw mut decoder.source).cast();
        // SAFETY: the shim is new, and uses the other two pointers only during the call.
        let status =
            unsafe { framefeed_jpeg_read_header(shim.as_ptr(), source, &raw mut decoder.header) };
        decoder.check_status(status)?;
        Ok(decoder)
    }

    pub fn size(&self) -> Size {
        Size::new(self.header.width, self.header.height)
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Decodes as many rows as `output` holds.
    pub fn read_scanlines(&mut self, output: &mut [u8]) -> DecodeResult<()> {
        let row_count = output.len() / (self.header.width * self.header.component_count);
        let source = (&raw mut self.source).cast();
        // SAFETY: the header has been read, and `output` holds `row_count` rows of its size.
        let status = unsafe {
            framefeed_jpeg_read_rows(self.shim.as_ptr(), source, output.as_mut_ptr(), row_count)
        };
        self.check_status(status)
    }

    fn check_status(&mut self, status: c_int) -> DecodeResult<()> {
        if let Some(error) = self.source.error.take() {
            return Err(error.into());
        }
        // SAFETY: the shim's message always ends in a zero byte, and lives as long as the shim.
        let message = unsafe { CStr::from_ptr(framefeed_jpeg_get_message(self.shim.as_ptr())) };
        match status {
            OK => Ok(()),
            WARNING => {
                tracing::warn!("{}", message.to_string_lossy());
                Ok(())
            }
            TRUNCATED => Err(DecodeError::Truncated),
            UNSUPPORTED => Err(unsupported!("{}", message.to_string_lossy())),
            // libjpeg does not say how much it requested.
            OUT_OF_MEMORY => Err(out_of_memory_error(self.header.decoder_bytes).into()),
            _ => Err(corrupt!("{}", message.to_string_lossy())),
        }
    }
}

impl Drop for Decompressor<'_> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `framefeed_jpeg_new` and is not used again.
        unsafe { framefeed_jpeg_free(self.shim.as_ptr()) }
    }
}
