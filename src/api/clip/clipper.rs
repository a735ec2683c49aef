//! The settings of clips: their size, crop, type and range.

use crate::api::Loader;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::pipeline::{Input, Media};
use crate::plan::{
    Layout, LookupTable, Normalization, Normalizer, PillowVersion, Reference, Rescale, ResizeMode,
    ResizeSpec, View, compute_cover_size,
};
use crate::types::{DType, Size, TensorSpec};

pub(crate) const CLIP_NAME: &str = "clip";

/// The settings with which videos become clips.
///
/// The bits are those of torchcodec, torchvision's antialiased bicubic resize on bytes, and a
/// division by 255.
///
/// ```
/// use framefeed::{Clipper, Options, Size, Source};
///
/// let mut clipper = Clipper::default();
/// (clipper.size, clipper.crop) = (Some(Size::new(32, 32)), true);
/// let video = Source::from("tests/references/clip.mp4").select([0, 2, 4, 6]);
/// let clips = clipper.clips([video], &Options::default())?;
/// assert_eq!(clips.shape(), [1, 3, 4, 32, 32]);
/// # Ok::<(), framefeed::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Clipper {
    /// The engine, the limits and how files are read.
    pub loader: Loader,
    /// The size that frames are resized to. Without it all sources must have one size.
    pub size: Option<Size>,
    /// Whether frames keep their aspect ratio: they cover `size`, and are center-cropped.
    pub crop: bool,
    /// The type of the output. `uint8` holds the resized pixels, whatever the range.
    pub dtype: DType,
    /// The type of [depth clips](Self::plan_depth). By default it is `dtype`, but float32 in place
    /// of bfloat16, whose 8 significant bits cannot hold depth.
    pub depth_dtype: Option<DType>,
    /// The range of the output's values.
    pub range: ValueRange,
}

/// The mapping of a value from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ValueRange {
    /// It is unchanged.
    #[default]
    Unit,
    /// It is mapped to the range -1 to 1.
    Signed,
    /// Its channel's mean is subtracted, and the result divided by the standard deviation.
    #[allow(missing_docs)]
    Standardized { mean: [f32; 3], std: [f32; 3] },
}

impl ValueRange {
    /// Returns the arithmetic for samples in which `unit` stands for 1.
    pub(crate) fn to_normalizer(self, unit: f64) -> Normalizer {
        let statistics = match self {
            Self::Unit => None,
            // This gives the same bits as `value * 2 - 1`, since scaling by 2 is exact.
            Self::Signed => Some([[0.5; 3]; 2]),
            Self::Standardized { mean, std } => Some([mean, std]),
        };
        Normalizer { rescale: Rescale::Divide(unit), statistics }
    }
}

impl Clipper {
    /// Returns the type that [`Self::plan_depth`] gives.
    pub fn resolve_depth_dtype(&self) -> DType {
        self.depth_dtype.unwrap_or(match self.dtype {
            DType::BFloat16 => DType::Float32,
            dtype => dtype,
        })
    }

    /// Returns an error if the settings are invalid. Each plan checks this too.
    pub fn check(&self) -> Result<()> {
        if let ValueRange::Standardized { mean, std } = self.range {
            Normalization { mean, std, ..Normalization::HALF }.validate()?;
        }
        match self.size {
            Some(size) if size.width == 0 || size.height == 0 => {
                Err(Error::argument(format!("cannot resize to {size}")))
            }
            None if self.crop => Err(Error::argument("a crop needs a size")),
            _ => Ok(()),
        }
    }

    /// Returns the size of the output, for frames with these names and sizes.
    pub(crate) fn resolve_size<'n>(
        &self,
        sizes: impl Iterator<Item = (&'n str, Size)>,
        limits: &Limits,
    ) -> Result<Size> {
        self.check()?;
        let mut sizes = sizes.peekable();
        let first =
            sizes.peek().ok_or_else(|| Error::argument("there is nothing to make a clip of"))?.1;
        let target = self.size.unwrap_or(first);
        for (name, size) in sizes {
            if self.size.is_none() && size != first {
                let reason =
                    format!("a frame is {size} and the first is {first}, so a size must be given");
                return Err(Error::argument(reason).about(name));
            }
            let scaled = self.compute_scaled_size(size, target);
            limits.check_pixels(scaled.width, scaled.height).map_err(|error| error.about(name))?;
        }
        Ok(target)
    }

    pub(crate) fn compute_scaled_size(&self, source: Size, target: Size) -> Size {
        if self.crop { compute_cover_size(source, target) } else { target }
    }

    /// Returns the spec of `clip_count` clips of `frame_count` frames, and for each of `inputs` the
    /// view that stores its `frames` after those of the previous input.
    pub(crate) fn plan_views(
        &self,
        inputs: &[Input<'_>],
        frames: impl IntoIterator<Item = Vec<usize>>,
        [clip_count, frame_count]: [usize; 2],
        corrections: bool,
        limits: &Limits,
    ) -> Result<(TensorSpec, Vec<View>)> {
        let sizes = inputs.iter().flat_map(|Input { name, media }| {
            let sizes: Vec<_> = match media {
                Media::Frames { frames, .. } => frames.iter().map(|frame| frame.size()).collect(),
                Media::ImageSequence { images, .. } => {
                    images.iter().map(|image| image.size(corrections)).collect()
                }
                _ => vec![media.size(corrections)],
            };
            sizes.into_iter().map(move |size| (name.as_str(), size))
        });
        let (size, dtype) = (self.resolve_size(sizes, limits)?, self.dtype);
        let shape = vec![clip_count, 3, frame_count, size.height, size.width];
        let spec = TensorSpec { name: CLIP_NAME, shape, dtype };
        spec.check_size(limits)?;

        let (table, mut slot) = (LookupTable::new(self.range.to_normalizer(255.0), dtype), 0);
        let arithmetic = Reference::Transformers.get_arithmetic(PillowVersion::default());
        let views = inputs.iter().zip(frames).enumerate().map(|(input_index, (input, frames))| {
            // Only a video can have pixels that are not square.
            let display_size =
                matches!(input.media, Media::Video(_)).then(|| input.media.size(corrections));
            let mode =
                if self.crop { ResizeMode::CenterCrop(display_size) } else { ResizeMode::Stretch };
            let offset = (slot / frame_count * 3 * frame_count + slot % frame_count) * size.area();
            slot += frames.len();
            let (resize, layout) =
                (ResizeSpec { size, mode, arithmetic }, Layout::Clip(frame_count));
            View {
                input_index,
                frames,
                resize,
                table: table.clone(),
                tensor_index: 0,
                offset,
                layout,
            }
        });
        Ok((spec, views.collect()))
    }
}
