//! A source whose headers have been read.

use std::io::Write;
use std::sync::Arc;

use tracing::{debug, debug_span, warn};

use crate::backend::cpu::unpack_row;
use crate::decode::image::ImageReader;
use crate::decode::video::VideoReader;
use crate::error::{Error, Printable, Result};
use crate::frame::{Frame, Transfer};
use crate::limits::Limits;
use crate::model::{MediaInfo, SourceFormat};
use crate::pipeline::Content;
use crate::runtime::deadline::{self, run_stage};
use crate::types::{Device, MediaKind, Size};

pub(crate) struct Input<'a> {
    /// The name that errors give.
    pub name: String,
    pub media: Media<'a>,
}

pub(crate) enum Media<'a> {
    Image(ImageReader<'a>),
    Video(Arc<VideoReader<'a>>),
    /// Never empty.
    Frames {
        frames: Vec<Frame<'a>>,
        fps: Option<f64>,
    },
    /// A video whose frames are one image each. Never empty.
    ImageSequence {
        images: Vec<Self>,
        fps: Option<f64>,
    },
}

impl<'a> Input<'a> {
    /// Reads the headers of `content` as `kind`, for an engine on `device`.
    pub fn open(
        name: String,
        content: Content<'a>,
        kind: MediaKind,
        limits: &Limits,
        device: Device,
    ) -> Result<Self> {
        let media = run_stage(debug_span!("open", input = name), || {
            let is_encoded = matches!(content, Content::Encoded(_));
            let media = Media::open(content, kind, limits, device)?;
            if is_encoded && matches!(&media, Media::Video(video) if video.is_truncated) {
                let (name, frame_count) = (Printable(&name), media.frame_count());
                warn!("{name}: the file is truncated, and ends after {frame_count} frames");
            }
            debug!(frames = media.frame_count(), size = %media.size(false), fps = media.fps());
            Ok(media)
        });
        Ok(Self { media: media.map_err(|error| error.about(&name))?, name })
    }
}

impl<'a> Media<'a> {
    fn open(
        content: Content<'a>,
        kind: MediaKind,
        limits: &Limits,
        device: Device,
    ) -> Result<Self> {
        match (content, kind) {
            (Content::Invalid(reason), _) => Err(Error::argument(reason)),
            (Content::Encoded(encoded), MediaKind::Image) => {
                Ok(Self::Image(ImageReader::open(&encoded.check_size_and_spool(limits)?, limits)?))
            }
            (Content::Encoded(encoded), MediaKind::Video) => Ok(Self::Video(Arc::new(
                VideoReader::open(&encoded.check_size_and_spool(limits)?, limits)?,
            ))),
            (Content::Opened(video), _) => video.check_limits(limits).map(|()| Self::Video(video)),
            (Content::ImageSequence { .. }, MediaKind::Image) => {
                Err(Error::argument("expected an image, got a list of frames"))
            }
            (Content::ImageSequence { images, .. }, _) if images.is_empty() => {
                Err(no_frames_error())
            }
            (Content::ImageSequence { images, fps }, _) => {
                limits.check_frames(images.len())?;
                let images = images.into_iter().enumerate().map(|(index, image)| {
                    let name = image.resolve_name("frame", Some(index));
                    if let Content::Opened(_) = image.content {
                        return Err(Error::argument("a frame cannot be a video").with_context(name));
                    }
                    // The caller prepends the name of the video.
                    Self::open(image.content, MediaKind::Image, limits, device)
                        .map_err(|error| error.with_context(name))
                });
                Ok(Self::ImageSequence { images: images.collect::<Result<_>>()?, fps })
            }
            (Content::Frames { frames, .. }, MediaKind::Image) if frames.len() != 1 => {
                Err(Error::argument(format!("an image is one frame, not {}", frames.len())))
            }
            (Content::Frames { frames, .. }, _) if frames.is_empty() => Err(no_frames_error()),
            (Content::Frames { frames, fps }, _) => {
                limits.check_frames(frames.len())?;
                for frame in &frames {
                    limits.check_pixels(frame.size().width, frame.size().height)?;
                    frame.device_memory().try_for_each(|memory| {
                        device.check_matches("the frame", memory.stream().device())
                    })?;
                }
                Ok(Self::Frames { frames, fps })
            }
        }
    }

    /// The upright size of the first frame; with `corrections`, in square pixels.
    pub fn size(&self, corrections: bool) -> Size {
        match self {
            Self::Image(image) => image.info().orientation.turn(image.info().stored),
            Self::Video(video) if corrections => video.info().display_size,
            Self::Video(video) => video.info().size,
            Self::Frames { frames, .. } => frames[0].size(),
            Self::ImageSequence { images, .. } => images[0].size(corrections),
        }
    }

    /// Whether both refer to the same open video.
    pub fn is_same_video(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Video(a), Self::Video(b)) if Arc::ptr_eq(a, b))
    }

    pub fn frame_count(&self) -> usize {
        match self {
            Self::Image(_) => 1,
            Self::Video(video) => video.info().times.len(),
            Self::Frames { frames, .. } => frames.len(),
            Self::ImageSequence { images, .. } => images.len(),
        }
    }

    pub fn fps(&self) -> Option<f64> {
        match self {
            Self::Image(_) => None,
            Self::Video(video) => Some(video.info().fps),
            Self::Frames { fps, .. } | Self::ImageSequence { fps, .. } => *fps,
        }
    }

    pub fn describe(&self) -> MediaInfo<'_> {
        let (format, times) = match self {
            Self::Image(_) => (SourceFormat::EncodedImage, None),
            Self::Video(video) => (SourceFormat::EncodedVideo, Some(&video.info().times[..])),
            Self::Frames { .. } => (SourceFormat::DecodedFrames, None),
            Self::ImageSequence { .. } => (SourceFormat::ImageSequence, None),
        };
        let [size, display_size] = [false, true].map(|corrections| self.size(corrections));
        let (frame_count, fps, is_hdr) = (self.frame_count(), self.fps(), self.is_hdr());
        MediaInfo { format, size, display_size, frame_count, fps, times, is_hdr }
    }

    fn is_hdr(&self) -> bool {
        match self {
            Self::Image(image) => image.info().hdr,
            Self::Video(video) => video.info().hdr,
            Self::Frames { frames, .. } => {
                frames.iter().any(|frame| frame.transfer() != Transfer::Sdr)
            }
            Self::ImageSequence { images, .. } => images.iter().any(Self::is_hdr),
        }
    }

    /// Writes bytes that are equal for two inputs only if their pixels are.
    pub fn write_content(&self, writer: &mut impl Write) -> Result<()> {
        let reader = match self {
            Self::Image(image) => image.reader(),
            Self::Video(video) => video.reader(),
            Self::ImageSequence { images, .. } => {
                return images.iter().try_for_each(|image| image.write_content(writer));
            }
            Self::Frames { frames, .. } => {
                return frames.iter().try_for_each(|frame| write_pixels(frame, writer));
            }
        };
        write!(writer, "file of {}:", reader.len())?;
        reader.read_unchanged(|reader| {
            std::io::copy(&mut std::io::BufReader::with_capacity(1 << 16, reader.clone()), writer)?;
            Ok(())
        })
    }
}

fn write_pixels(frame: &Frame<'_>, writer: &mut impl Write) -> Result<()> {
    deadline::check()?;
    if !frame.is_on_host() {
        return Err(Error::argument("pixels on a device cannot be read for a cache key"));
    }
    write!(writer, "pixels of {} {:?}:", frame.stored_size(), frame.orientation())?;
    let mut line = vec![0; 3 * frame.stored_size().width];
    // Tone mapping merges signals that give other bits without it.
    let untonemapped =
        (frame.transfer() != Transfer::Sdr).then(|| frame.clone().without_tone_mapping());
    for frame in [frame].into_iter().chain(&untonemapped) {
        for y in frame.rows() {
            unpack_row(fearless_simd::Level::new(), frame, y, &mut line);
            writer.write_all(&line)?;
        }
    }
    Ok(())
}

fn no_frames_error() -> Error {
    Error::argument("a video needs at least one frame")
}
