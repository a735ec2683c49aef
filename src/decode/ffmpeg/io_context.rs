//! The I/O callbacks through which FFmpeg reads from a [`Reader`]. It has no other file access.

use std::ffi::{c_int, c_void};
use std::io::{self, Read, Seek, SeekFrom};
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};

use ffmpeg_next::ffi;

use super::raw::check_pointer;
use super::size_patch::compute_size_patches;
use crate::decode::Reader;
use crate::error::Result;

const BUFFER_BYTES: usize = 32 << 10;

/// An `AVIOContext` and the state of its callbacks.
pub(super) struct IoContext<'a> {
    context: NonNull<ffi::AVIOContext>,
    state: PhantomData<Box<State<'a>>>,
}

struct State<'a> {
    reader: Reader<'a>,
    error: Option<io::Error>,
    skipped_range: Range<u64>,
    /// The offset and the value of each byte that FFmpeg sees replaced.
    patches: Vec<(u64, u8)>,
}

impl<'a> IoContext<'a> {
    pub fn new(mut reader: Reader<'a>) -> Result<Self> {
        let patches = compute_size_patches(&reader)?;
        reader.rewind()?;
        let state = Box::new(State { reader, error: None, skipped_range: 0..0, patches });
        // SAFETY: the context takes over the buffer, and `drop` frees both and the state.
        unsafe {
            let buffer = check_pointer(ffi::av_mallocz(BUFFER_BYTES))?.as_ptr().cast();
            let size = BUFFER_BYTES as c_int;
            let context =
                ffi::avio_alloc_context(buffer, size, 0, null_mut(), Some(read), None, Some(seek));
            let context = check_pointer(context).inspect_err(|_| ffi::av_free(buffer.cast()))?;
            (*context.as_ptr()).opaque = Box::into_raw(state).cast();
            Ok(Self { context, state: PhantomData })
        }
    }

    pub fn as_ptr(&self) -> *mut ffi::AVIOContext {
        self.context.as_ptr()
    }

    /// Returns the last I/O error, which FFmpeg would report as invalid data.
    pub fn check_error(&mut self) -> Result<()> {
        self.state().error.take().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Lets a read of exactly `range` succeed without filling its buffer.
    pub fn set_skipped_range(&mut self, range: Range<u64>) {
        self.state().skipped_range = range;
    }

    fn state(&mut self) -> &mut State<'a> {
        // SAFETY: `new` stored the state there, and no callback runs outside a call into FFmpeg.
        unsafe { &mut *self.context.as_ref().opaque.cast() }
    }
}

impl Drop for IoContext<'_> {
    fn drop(&mut self) {
        let mut context = self.as_ptr();
        // SAFETY: `self` owns all three. FFmpeg may have replaced the buffer, so it is looked up.
        unsafe {
            drop(Box::from_raw((*context).opaque.cast::<State<'_>>()));
            ffi::av_free((*context).buffer.cast());
            ffi::avio_context_free(&mut context);
        }
    }
}

impl State<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = self.reader.stream_position()?;
        let end = start.saturating_add(buffer.len() as u64);
        if (start..end) == self.skipped_range && end <= self.reader.len() {
            return self.reader.seek(SeekFrom::Start(end)).map(|_| buffer.len());
        }
        let length = self.reader.read(buffer)?;
        for &(offset, byte) in &self.patches {
            if (start..start + length as u64).contains(&offset) {
                buffer[(offset - start) as usize] = byte;
            }
        }
        Ok(length)
    }
}

unsafe extern "C" fn read(state: *mut c_void, buffer: *mut u8, size: c_int) -> c_int {
    // SAFETY: FFmpeg passes the state and a buffer of `size` bytes, which are only written.
    let (state, buffer) = unsafe {
        (&mut *state.cast::<State<'_>>(), std::slice::from_raw_parts_mut(buffer, size as usize))
    };
    loop {
        match state.read(buffer) {
            Ok(0) => return ffi::AVERROR_EOF,
            Ok(count) => return count as c_int,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => {
                state.error = Some(error);
                return ffi::AVERROR_EXTERNAL;
            }
        }
    }
}

unsafe extern "C" fn seek(state: *mut c_void, offset: i64, whence: c_int) -> i64 {
    // SAFETY: FFmpeg passes the state.
    let State { reader, .. } = unsafe { &mut *state.cast::<State<'_>>() };
    let target = match whence & !ffi::AVSEEK_FORCE {
        ffi::AVSEEK_SIZE => return reader.len() as i64,
        ffi::SEEK_SET if offset >= 0 => SeekFrom::Start(offset as u64),
        ffi::SEEK_CUR => SeekFrom::Current(offset),
        ffi::SEEK_END => SeekFrom::End(offset),
        _ => return -1,
    };
    reader.seek(target).map_or(-1, |position| position as i64)
}
