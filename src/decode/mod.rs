//! From encoded bytes to frames and samples.

pub(crate) mod audio;
mod descriptor;
mod encoded;
mod ffmpeg;
pub(crate) mod image;
mod mp4;
mod peek;
mod pinned;
mod riff;
mod spool;
mod truncation;
pub(crate) mod video;

pub(crate) use encoded::{Encoded, Reader};
pub use ffmpeg::{HeaderlessFormat, keep_ffmpeg_log_callback, take_ffmpeg_message};
pub(crate) use spool::spool_stream;
