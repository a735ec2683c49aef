//! Converts FFmpeg's raw pointers, status codes and numbers to Rust types.

use std::ffi::{CStr, c_char, c_int};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use ffmpeg_next::ffi;

use super::log::suppress_logs;
use crate::error::{Error, Result};
use crate::runtime::check_allocation;
use crate::types::Size;

/// Owns an FFmpeg object, and frees it on drop.
pub(super) struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut *mut T));

// SAFETY: FFmpeg's objects have no thread affinity, and their reference counts are atomic.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: safe code can only read through a shared reference.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `object` must be null, or a valid object without another owner that `free` releases.
    pub unsafe fn new(object: *mut T, free: unsafe extern "C" fn(*mut *mut T)) -> Result<Self> {
        check_pointer(object).map(|object| Self(object, free))
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: `self` owns the object. A decoder's threads work on copies of its context.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Owned<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: guaranteed by the caller of `new`.
        suppress_logs(|| unsafe { self.1(&mut self.as_ptr()) })
    }
}

pub(super) fn allocate_frame() -> Result<Owned<ffi::AVFrame>> {
    // SAFETY: the frame is newly allocated.
    unsafe { Owned::new(ffi::av_frame_alloc(), ffi::av_frame_free) }
}

/// The version of the FFmpeg libraries in use, such as `5.1.9`.
pub fn ffmpeg_version() -> String {
    // SAFETY: the version is a static string.
    unsafe { to_static_str(ffi::av_version_info()) }.into()
}

/// # Safety
///
/// `string` must be null, or a C string that is never freed.
pub(super) unsafe fn to_static_str(string: *const c_char) -> &'static str {
    // SAFETY: guaranteed by the caller.
    let string = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) });
    string.and_then(|string| string.to_str().ok()).unwrap_or("unknown")
}

/// # Safety
///
/// `data` must be null, or point to `length` bytes that stay readable for `'a`.
pub(super) unsafe fn to_slice<'a>(data: *const u8, length: usize) -> &'a [u8] {
    // SAFETY: guaranteed by the caller.
    if data.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(data, length) } }
}

pub(super) fn to_size(width: c_int, height: c_int) -> Size {
    Size::new(width.max(0) as usize, height.max(0) as usize)
}

/// Returns `None` for a ratio that is unset or not positive.
pub(super) fn to_ratio(ffi::AVRational { num, den }: ffi::AVRational) -> Option<f64> {
    (num > 0 && den > 0).then(|| f64::from(num) / f64::from(den))
}

/// Converts a null pointer from an allocator to [`Error::OutOfMemory`].
pub(super) fn check_pointer<T>(object: *mut T) -> Result<NonNull<T>> {
    NonNull::new(object).ok_or(Error::OutOfMemory { kind: "host", bytes: size_of::<T>() })
}

/// Converts a negative `status` to an error whose message starts with `context`.
pub(super) fn check_status(status: c_int, context: impl std::fmt::Display) -> Result<()> {
    const PROBE_BYTES: usize = 256 << 20;
    if status >= 0 {
        return Ok(());
    }
    // A forged size also causes ENOMEM, and a failed thread stack allocation causes EAGAIN. A trial
    // allocation shows whether memory is exhausted.
    if status == ffi::AVERROR(ffi::ENOMEM) || status == ffi::AVERROR(ffi::EAGAIN) {
        check_allocation(PROBE_BYTES)?;
    }
    let mut cause = [0; ffi::AV_ERROR_MAX_STRING_SIZE];
    // SAFETY: FFmpeg writes a terminated string that fits the given length.
    let cause = unsafe {
        ffi::av_strerror(status, cause.as_mut_ptr(), cause.len());
        CStr::from_ptr(cause.as_ptr())
    };
    Err(Error::media(format!("{context}: {}", cause.to_string_lossy().to_lowercase())))
}

/// Reads a field that the bindings declare as an enum, as an integer. Decoders copy colour tags
/// from the file, and reading a value that the enum lacks would be undefined behaviour.
pub(crate) fn read_enum<T>(field: &T) -> u32 {
    const { assert!(size_of::<T>() == size_of::<u32>()) };
    // SAFETY: the field is a C enum of this size, and every bit pattern is a valid `u32`.
    unsafe { std::ptr::from_ref(field).cast::<u32>().read() }
}
