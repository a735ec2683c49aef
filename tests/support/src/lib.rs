//! Fixtures for framefeed's unit tests, integration tests and benchmarks.

mod bitstream;
mod fixtures;
pub mod process;

pub use bitstream::*;
pub use fixtures::*;

/// The directory of a Qwen3-VL checkpoint without weights. Token IDs below 256 are byte values.
pub const CHECKPOINT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../checkpoint");
/// A JPEG of 75×49 pixels with EXIF orientation 6.
pub const PHOTO: &[u8] = include_bytes!("../../references/oriented.jpg");
/// An RGBA PNG of 45×37 pixels.
pub const LOGO: &[u8] = include_bytes!("../../references/transparent.png");
/// An H.264 MP4 of 30 frames of 96×64 pixels, at 10 fps.
pub const CLIP: &[u8] = include_bytes!("../../references/clip.mp4");
