//! The range of a video's frames that must contain a window, and the window's position in it.

use std::fmt;

use super::rng::SplitMix64;
use super::validate::validate_length;
use super::window::Window;
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Chunk {
    index: usize,
    start: usize,
    pub frame_count: usize,
    is_entire_video: bool,
}

impl Chunk {
    pub fn from_video(frame_count: usize) -> Self {
        Self { index: 0, start: 0, frame_count, is_entire_video: true }
    }

    /// Draws one of the video's chunks of `size` frames. It has at least `length` frames.
    ///
    /// The remainder is a separate chunk if it has at least `size / 2` and more than `length`
    /// frames. Otherwise it extends the preceding chunk.
    pub fn draw_from_video(
        frame_count: usize,
        size: Option<usize>,
        length: usize,
        rng: &mut SplitMix64,
    ) -> Result<Self> {
        validate_length(Some(length), 1, size)?;
        if length > frame_count {
            let video = Self::from_video(frame_count);
            return Err(Error::argument(format!("{video} is too short for length {length}")));
        }
        let size = size.unwrap_or(frame_count).min(frame_count);
        let remainder = frame_count % size;
        let count = frame_count / size + usize::from(remainder >= size / 2 && remainder > length);
        let index = rng.next_index(count);
        let start = index * size;
        let frame_count = if index + 1 == count { frame_count - start } else { size };
        Ok(Self { index, start, frame_count, is_entire_video: count == 1 })
    }

    /// Draws the start of a window. As in Cosmos, more than `stride` frames follow its last frame
    /// if any start allows that.
    pub fn draw_window(
        self,
        length: usize,
        stride: usize,
        fps: usize,
        rng: &mut SplitMix64,
    ) -> Result<Window> {
        let start_count = self.frame_count.saturating_sub(length.saturating_mul(stride)).max(1);
        self.create_window(rng.next_index(start_count), length, stride, fps)
    }

    /// Creates the window that starts `offset` frames into the chunk, padded to `length` if the
    /// chunk ends first. `fps` is the video's frame rate.
    pub fn create_window(
        self,
        offset: usize,
        length: usize,
        stride: usize,
        fps: usize,
    ) -> Result<Window> {
        let count = (self.frame_count - offset).div_ceil(stride).min(length);
        let window = Window::new(self.start + offset, stride, count)?.padded(length - count)?;
        window.in_chunk(self.index).at_fps(fps as f64 / stride as f64)
    }
}

impl fmt::Display for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_entire_video {
            true => write!(f, "the video of {} frames", self.frame_count),
            false => write!(f, "chunk {} of {} frames", self.index, self.frame_count),
        }
    }
}
