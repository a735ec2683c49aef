//! The images and videos that a call takes.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndarray::{ArrayView3, ArrayView4};
use tracing::debug_span;

use crate::decode::video::VideoReader;
use crate::decode::{Encoded, image, spool_stream};
use crate::error::{Error, Result};
use crate::frame::Frame;
use crate::limits::Limits;
use crate::model::{FrameSelector, Options};
use crate::runtime::deadline::run_stage;
use crate::types::MediaKind;

/// An image or a video: a path, encoded bytes, or decoded pixels.
///
/// Calls take anything that converts into one: a path or string, an open [`File`], a slice or
/// vector of bytes, a [`&Video`](crate::Video), a [`Frame`] or a vector of them, or an array of bytes shaped (height, width,
/// channels) or (frames, height, width, channels). Nothing is copied.
#[derive(Clone)]
pub struct Source<'a> {
    pub(crate) content: Content<'a>,
    pub(crate) selector: FrameSelector,
    pub(crate) options: Options,
    pub(crate) name: Option<String>,
}

#[derive(Clone)]
pub(crate) enum Content<'a> {
    Encoded(Encoded<'a>),
    /// A video whose index has been read.
    Opened(Arc<VideoReader<'a>>),
    Frames {
        frames: Vec<Frame<'a>>,
        fps: Option<f64>,
    },
    /// A video whose frames are images.
    ImageSequence {
        images: Vec<Source<'a>>,
        fps: Option<f64>,
    },
    /// The reason why an array is invalid. Conversions cannot fail, so the call reports it.
    Invalid(String),
}

impl<'a> Source<'a> {
    /// Encoded bytes that the source keeps alive, such as a request's body.
    pub fn shared(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self::new(Content::Encoded(Encoded::Shared(Arc::new(bytes))))
    }

    /// The encoded bytes that `stream` gives until it ends, which may be as many as
    /// [`Limits::spooled_bytes`]. Over 4 MiB they are kept in a temporary file, not in memory.
    pub fn spooled(stream: impl std::io::Read, limits: &Limits) -> Result<Self> {
        Ok(Self::new(Content::Encoded(spool_stream(stream, limits)?)))
    }

    /// Like the conversion from a [`File`], for any number of files: once sources retain their
    /// share of the process's descriptors, a file that has no path is [spooled](Self::spooled) and
    /// closed.
    pub fn from_file(file: File, limits: &Limits) -> Result<Self> {
        let encoded = Encoded::from_file(file).or_else(|descriptor| {
            match Encoded::File(descriptor).check_size_and_spool(limits)? {
                file @ Encoded::File(_) => spool_stream(file.open()?, limits),
                spooled => Ok(spooled),
            }
        });
        Ok(Self::new(Content::Encoded(encoded?)))
    }

    /// A video whose frames are these images, in any of their forms. They are resized to the size
    /// that is chosen for the first.
    pub fn stills<S: Into<Self>>(images: impl IntoIterator<Item = S>) -> Self {
        Self::new(Content::ImageSequence {
            images: images.into_iter().map(Into::into).collect(),
            fps: None,
        })
    }

    /// The source with options of its own, which take precedence over those of the call.
    #[must_use]
    pub fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// A video of which the frames at `indices` are taken, whatever the options say. One frame of
    /// a [`Video`](crate::Video) can be taken as an image.
    #[must_use]
    pub fn select(self, indices: impl Into<Vec<usize>>) -> Self {
        Self { selector: FrameSelector::Indices(indices.into()), ..self }
    }

    /// Frames that were sampled before, at `indices`, from a video of `total` frames. All are taken.
    /// [`Self::with_fps`] gives the rate of that video.
    #[must_use]
    pub fn sampled_from(self, indices: impl Into<Vec<usize>>, total: usize) -> Self {
        Self {
            selector: FrameSelector::Presampled { indices: indices.into(), total_count: total },
            ..self
        }
    }

    /// The frames of a video with the rate at which they are shown, which sampling by rate and
    /// timestamps need.
    #[must_use]
    pub fn with_fps(mut self, rate: f64) -> Self {
        match &mut self.content {
            Content::Frames { fps, .. } | Content::ImageSequence { fps, .. }
                if (1e-6..=1e6).contains(&rate) =>
            {
                *fps = Some(rate)
            }
            Content::Frames { .. } | Content::ImageSequence { .. } => {
                self.content = Content::Invalid(format!("frames cannot be shown at {rate:?} fps"))
            }
            Content::Encoded(_) | Content::Opened(_) => {
                self.content = Content::Invalid("a video file has a rate of its own".into())
            }
            Content::Invalid(_) => {}
        }
        self
    }

    /// The source under the name that errors give. By default that is its path, or its index in
    /// the call.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The name that it was given, or its path.
    pub fn given_name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Detects from its content whether it is an image or a video. A pipe is [spooled](Self::spooled) within the
    /// default limits, and stays usable.
    pub fn kind(&mut self) -> Result<MediaKind> {
        self.kind_within(&Limits::default())
    }

    /// Like [`Self::kind`], within other limits.
    pub fn kind_within(&mut self, limits: &Limits) -> Result<MediaKind> {
        let name = self.resolve_name("input", None);
        let is_image = match &mut self.content {
            Content::Encoded(encoded) => run_stage(debug_span!("recognise", input = name), || {
                *encoded = encoded.clone().check_size_and_spool(limits)?;
                image::is_still_image(encoded)
            }),
            Content::Frames { frames, .. } => Ok(frames.len() == 1),
            Content::ImageSequence { .. } | Content::Opened(_) => Ok(false),
            Content::Invalid(reason) => Err(Error::argument(reason)),
        };
        Ok(if is_image.map_err(|error| error.about(name))? {
            MediaKind::Image
        } else {
            MediaKind::Video
        })
    }

    pub(crate) fn new(content: Content<'a>) -> Self {
        Self {
            content,
            selector: FrameSelector::FromOptions,
            options: Options::default(),
            name: None,
        }
    }

    /// Checks the size of encoded bytes against `limits`, and spools a pipe, so that it can be read again.
    pub(crate) fn check_size_and_spool(&mut self, limits: &Limits) -> Result<()> {
        match &mut self.content {
            Content::Encoded(encoded) => {
                encoded.clone().check_size_and_spool(limits).map(|spooled| *encoded = spooled)
            }
            Content::ImageSequence { images, .. } => images.iter_mut().try_for_each(|image| {
                image
                    .check_size_and_spool(limits)
                    .map_err(|error| error.with_context(image.resolve_name("a frame", None)))
            }),
            _ => Ok(()),
        }
    }

    fn from_arrays(arrays: impl IntoIterator<Item = ArrayView3<'a, u8>>) -> Self {
        match arrays.into_iter().map(Frame::from_array).collect::<Result<Vec<_>>>() {
            Ok(frames) => frames.into(),
            Err(error) => Self::new(Content::Invalid(error.to_string())),
        }
    }

    /// Returns its own name, or else `noun` followed by its `index` in the call.
    pub(crate) fn resolve_name(&self, noun: &str, index: Option<usize>) -> String {
        let default_name =
            || index.map_or_else(|| noun.to_owned(), |index| format!("{noun} {index}"));
        self.name.clone().unwrap_or_else(default_name)
    }
}

impl fmt::Debug for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("name", &self.name).finish_non_exhaustive()
    }
}

impl From<PathBuf> for Source<'_> {
    fn from(path: PathBuf) -> Self {
        let name = path.display().to_string();
        Self::new(Content::Encoded(Encoded::Path(path))).named(name)
    }
}

macro_rules! from_paths {
    ($($type:ty),+) => {$(
        impl From<$type> for Source<'_> {
            fn from(path: $type) -> Self {
                PathBuf::from(path).into()
            }
        }
    )+};
}

from_paths!(&Path, &PathBuf, &str, &String, String);

/// All of a regular file, which is read by position: its offset neither matters nor moves. A pipe
/// or a socket is [spooled](Source::spooled). Once sources retain an eighth of `RLIMIT_NOFILE`, a
/// file that has a path is closed, and reopened for each read.
impl From<File> for Source<'_> {
    fn from(file: File) -> Self {
        Self::new(Content::Encoded(Encoded::from_file(file).unwrap_or_else(Encoded::File)))
    }
}

impl<'a> From<&'a [u8]> for Source<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::new(Content::Encoded(Encoded::Borrowed(bytes)))
    }
}

impl<'a> From<&'a Vec<u8>> for Source<'a> {
    fn from(bytes: &'a Vec<u8>) -> Self {
        bytes.as_slice().into()
    }
}

impl From<Vec<u8>> for Source<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::shared(bytes)
    }
}

impl<'a> From<Frame<'a>> for Source<'a> {
    fn from(frame: Frame<'a>) -> Self {
        vec![frame].into()
    }
}

impl<'a> From<Vec<Frame<'a>>> for Source<'a> {
    fn from(frames: Vec<Frame<'a>>) -> Self {
        Self::new(Content::Frames { frames, fps: None })
    }
}

impl<'a> From<ArrayView3<'a, u8>> for Source<'a> {
    fn from(array: ArrayView3<'a, u8>) -> Self {
        Self::from_arrays([array])
    }
}

impl<'a> From<ArrayView4<'a, u8>> for Source<'a> {
    fn from(array: ArrayView4<'a, u8>) -> Self {
        Self::from_arrays(array.into_outer_iter())
    }
}
