//! The frame indices of one clip.

use super::validate::validate_fps;
use crate::error::{Error, Result};

/// The frame indices of one clip: evenly spaced frames, then repeats of the last one as padding.
///
/// A window is independent of any video, so it also selects the frames of a depth video or of
/// another camera.
///
/// ```
/// let window = framefeed::Window::new(10, 2, 3)?.padded(1)?;
/// assert_eq!(window.indices().collect::<Vec<_>>(), [10, 12, 14, 14]);
/// # Ok::<(), framefeed::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    start: usize,
    stride: usize,
    count: usize,
    padding: usize,
    chunk: usize,
    fps: Option<f64>,
}

impl Window {
    /// Creates a window of `count` frames, beginning at index `start` and `stride` frames apart.
    pub fn new(start: usize, stride: usize, count: usize) -> Result<Self> {
        Self { start, stride, count, padding: 0, chunk: 0, fps: None }.validate_fields()
    }

    /// Sets the number of times that the last frame is repeated.
    pub fn padded(self, padding: usize) -> Result<Self> {
        Self { padding, ..self }.validate_fields()
    }

    /// Sets the index of the video's chunk that contains the window.
    #[must_use]
    pub fn in_chunk(self, chunk: usize) -> Self {
        Self { chunk, ..self }
    }

    /// Sets the frame rate of the clip.
    pub fn at_fps(self, fps: f64) -> Result<Self> {
        validate_fps(fps).map(|()| Self { fps: Some(fps), ..self })
    }

    fn validate_fields(self) -> Result<Self> {
        let Self { start, stride, count, padding, .. } = self;
        if stride == 0 || count == 0 {
            let message = format!("stride and count must be at least 1, got {stride} and {count}");
            return Err(Error::argument(message));
        }
        let stop = count.saturating_mul(stride).saturating_add(start);
        if stop.max(count.saturating_add(padding)) > isize::MAX as usize {
            return Err(Error::argument(format!("indices of {self:?} exceed isize::MAX")));
        }
        Ok(self)
    }

    /// The index of the first frame.
    pub fn start(&self) -> usize {
        self.start
    }

    /// The index one stride after the last frame. It may lie past the end of the video.
    pub fn stop(&self) -> usize {
        self.start + self.count * self.stride
    }

    /// The step from one index to the next.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// The number of frames without the padding.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The number of times that the last frame is repeated.
    pub fn padding(&self) -> usize {
        self.padding
    }

    /// The zero-based index of the chunk that contains the window.
    pub fn chunk(&self) -> usize {
        self.chunk
    }

    /// The clip's frame rate. A sampler sets it to the video's rounded rate divided by the stride.
    pub fn fps(&self) -> Option<f64> {
        self.fps
    }

    /// Returns the frame index at `position` in the clip, or `None` if `position` is out of range.
    pub fn get(&self, position: usize) -> Option<usize> {
        (position < self.indices().len()).then(|| self.get_frame_index(position))
    }

    /// The index of each frame of the clip, padding included.
    pub fn indices(&self) -> impl ExactSizeIterator<Item = usize> + Clone + use<> {
        let window = *self;
        (0..self.count + self.padding).map(move |position| window.get_frame_index(position))
    }

    fn get_frame_index(&self, position: usize) -> usize {
        self.start + position.min(self.count - 1) * self.stride
    }
}
