//! Images and video frames as plain upright RGB.

use std::{fmt, slice};

use crate::decode::video::{Decoding, VideoInfo};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::model::{FrameSelector, Sampling, Timeline};
use crate::pipeline::{Content, Engine, Execution, Executor, Input, Media, Source};
use crate::plan::{
    Layout, LookupTable, OutputPlan, PillowVersion, Reference, ResizeMode, ResizeSpec, View,
};
use crate::tensor::{Buffer, Tensor};
use crate::types::{DType, MediaKind, OnDamage, Size, TensorSpec, TimeRange};

/// An image as bytes of the shape (height, width, 3) on the host: upright, and composited over white.
pub fn load_image<'a>(source: impl Into<Source<'a>>) -> Result<Tensor> {
    Loader::default().image(source)?.load(Execution::default())
}

/// The settings with which images and videos are read as plain pixels.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Loader {
    /// Executes the calls and holds the results. The default is [`Engine::shared`], on the CPU.
    pub engine: Engine,
    /// The limits on each request.
    pub limits: Limits,
    /// Whether HDR is tone-mapped and non-square pixels are resampled. The default is true.
    pub corrections: bool,
    /// What happens when a requested video frame is corrupt.
    pub on_damage: OnDamage,
}

impl Default for Loader {
    fn default() -> Self {
        let (engine, (limits, on_damage)) = (Engine::shared().clone(), Default::default());
        Self { engine, limits, corrections: true, on_damage }
    }
}

impl Loader {
    /// Reads the header of an image.
    pub fn image<'a>(&self, source: impl Into<Source<'a>>) -> Result<Image<'a>> {
        let source = source.into();
        if let Content::Opened(_) = source.content {
            return Err(Error::argument("expected an image, got a Video: read one of its frames"));
        }
        self.open(source, MediaKind::Image).map(Image)
    }

    /// Reads the headers and the index of an encoded video.
    pub fn video<'a>(&self, source: impl Into<Source<'a>>) -> Result<Video<'a>> {
        let source = source.into();
        if let Content::Frames { .. } | Content::ImageSequence { .. } = source.content {
            return Err(Error::argument("a Video reads a file or encoded bytes, not pixels"));
        }
        self.open(source, MediaKind::Video).map(Video)
    }

    fn open<'a>(&self, source: Source<'a>, kind: MediaKind) -> Result<OpenedSource<'a>> {
        let name = source.resolve_name(kind.noun(), None);
        let input = Input::open(name, source.content, kind, &self.limits, self.engine.device())?;
        Ok(OpenedSource { input, kind, loader: self.clone() })
    }

    pub(crate) fn executor(&self) -> Executor<'_> {
        let Self { ref engine, ref limits, corrections, on_damage } = *self;
        Executor { engine, limits, corrections, on_damage }
    }
}

struct OpenedSource<'a> {
    loader: Loader,
    kind: MediaKind,
    input: Input<'a>,
}

impl OpenedSource<'_> {
    fn size(&self) -> Size {
        self.input.media.size(self.loader.corrections)
    }

    fn plan_frames(&self, frames: &[usize]) -> Result<OutputPlan> {
        let (size, limits) = (self.size(), &self.loader.limits);
        let shape = [frames.len(), size.height, size.width, 3];
        let shape = shape[usize::from(self.kind == MediaKind::Image)..].into();
        let spec = TensorSpec { name: "pixels", shape, dtype: DType::Uint8 };
        // Only pixels that are not square, and frames after a change of size, are resized.
        let arithmetic = Reference::Transformers.get_arithmetic(PillowVersion::default());
        let resize = ResizeSpec { size, mode: ResizeMode::Stretch, arithmetic };
        let (table, layout) = (LookupTable::identity(), Layout::Pixels);
        let view = View {
            input_index: 0,
            frames: frames.into(),
            resize,
            table,
            tensor_index: 0,
            offset: 0,
            layout,
        };
        let plan = FrameSelector::check_bounds(frames, self.input.media.frame_count())
            .and(limits.check_frames(frames.len()))
            .and_then(|()| OutputPlan::new(vec![spec], [view], [], limits))
            .map_err(|error| error.about(&self.input.name))?;
        self.loader
            .executor()
            .check_working_bytes(&plan, slice::from_ref(&self.input))
            .map(|()| plan)
    }

    fn read(&self, frames: &[usize], execution: Execution<'_>) -> Result<(Tensor, Decoding)> {
        let (plan, inputs) = (self.plan_frames(frames)?, slice::from_ref(&self.input));
        let (tensor, mut decoding) =
            self.loader.executor().execute_to_tensor(&plan, inputs, execution)?;
        Ok((tensor, decoding.remove(0)))
    }

    fn read_into(
        &self,
        frames: &[usize],
        buffer: Buffer<'_>,
        execution: Execution<'_>,
    ) -> Result<Decoding> {
        let (plan, inputs) = (self.plan_frames(frames)?, slice::from_ref(&self.input));
        Ok(self.loader.executor().execute_into_buffer(&plan, inputs, buffer, execution)?.remove(0))
    }
}

/// An image whose header has been read.
pub struct Image<'a>(OpenedSource<'a>);

impl Image<'_> {
    /// The upright size.
    pub fn size(&self) -> Size {
        self.0.size()
    }

    /// Decodes it to bytes of the shape (height, width, 3).
    pub fn load(&self, execution: Execution<'_>) -> Result<Tensor> {
        self.0.read(&[0], execution).map(|(tensor, _)| tensor)
    }

    /// Like [`Self::load`], into the caller's memory.
    pub fn load_into(&self, buffer: Buffer<'_>, execution: Execution<'_>) -> Result<()> {
        self.0.read_into(&[0], buffer, execution).map(drop)
    }
}

/// A video whose frames can be read by index, in any order and from any thread.
///
/// Frame `i` is the `i`-th that a player shows. It holds no threads, and works after a `fork`.
pub struct Video<'a>(OpenedSource<'a>);

impl<'a> Video<'a> {
    /// Opens a file or encoded bytes with the default [`Loader`].
    pub fn open(source: impl Into<Source<'a>>) -> Result<Self> {
        Loader::default().video(source)
    }

    /// The metadata from the headers and the index.
    pub fn info(&self) -> &VideoInfo {
        let Media::Video(video) = &self.0.input.media else {
            unreachable!("it was opened as a video")
        };
        video.info()
    }

    /// The number of frames, which is never zero.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.0.input.media.frame_count()
    }

    /// The average number of frames in a second.
    pub fn fps(&self) -> f64 {
        self.info().fps
    }

    /// The upright size of the frames that are returned.
    pub fn size(&self) -> Size {
        self.0.size()
    }

    /// The seconds from the first frame to each one.
    pub fn times(&self) -> &[f64] {
        &self.info().times
    }

    /// The index of the frame that is displayed at each of `seconds`.
    pub fn indices_at(&self, seconds: &[f64]) -> Result<Vec<usize>> {
        self.select_indices(|timeline| seconds.iter().map(|&at| timeline.find_index(at)).collect())
    }

    /// Indices among the frames that appear from `start` to `end` seconds, by no model's rule.
    ///
    /// Without `sampling` they are all of them. [`Sampling::NumFrames`] spreads that many from the
    /// first to the last, and [`Sampling::Fps`] takes the frame displayed at even steps of time.
    /// Either repeats frames where there are too few.
    pub fn sample(
        &self,
        sampling: Option<Sampling>,
        start: Option<f64>,
        end: Option<f64>,
    ) -> Result<Vec<usize>> {
        self.select_indices(|timeline| {
            timeline.sample_uniformly(sampling, TimeRange { start, end }, &self.0.loader.limits)
        })
    }

    fn select_indices(
        &self,
        choose: impl Fn(Timeline<'_>) -> Result<Vec<usize>>,
    ) -> Result<Vec<usize>> {
        choose(Timeline { times: self.times(), fps: self.fps() })
            .map_err(|error| error.about(&self.0.input.name))
    }

    /// The frames at `indices`, as bytes of the shape (frames, height, width, 3).
    pub fn frames(&self, indices: &[usize]) -> Result<Tensor> {
        self.read(indices, Execution::default()).map(|(tensor, _)| tensor)
    }

    /// Like [`Self::frames`], together with how they were decoded.
    pub fn read(&self, indices: &[usize], execution: Execution<'_>) -> Result<(Tensor, Decoding)> {
        self.0.read(indices, execution)
    }

    /// Like [`Self::read`], into the caller's memory.
    pub fn read_into(
        &self,
        indices: &[usize],
        buffer: Buffer<'_>,
        execution: Execution<'_>,
    ) -> Result<Decoding> {
        self.0.read_into(indices, buffer, execution)
    }
}

/// The video as it was opened, so that its index is not read again.
impl<'a> From<&Video<'a>> for Source<'a> {
    fn from(Video(opened): &Video<'a>) -> Self {
        let Media::Video(video) = &opened.input.media else {
            unreachable!("it was opened as a video")
        };
        Self::new(Content::Opened(video.clone())).named(&opened.input.name)
    }
}

impl fmt::Debug for Image<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({:?}, {})", self.0.input.name, self.size())
    }
}

impl fmt::Debug for Video<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Video({:?}, {} frames of {})", self.0.input.name, self.len(), self.size())
    }
}
