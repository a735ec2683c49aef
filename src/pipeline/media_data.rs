//! Arrays of other libraries as sources that own them.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::frame::{Frame, Plane, Raster, SampleType, SharedMemory};
use crate::limits::Limits;
use crate::pipeline::Source;
use crate::tensor::ForeignArray;
use crate::types::Orientation;

/// A source, or an array whose element type need not be uint8.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, missing_docs)]
pub enum MediaData<'a> {
    Source(Source<'a>),
    /// The axes are interpreted as in [`RawArray::frames`](crate::RawArray::frames).
    Pixels {
        array: Arc<ForeignArray>,
        channels_first: Option<bool>,
        orientation: Orientation,
    },
}

impl<'a> MediaData<'a> {
    /// An array with one axis is an encoded file, and any other is upright pixels.
    pub fn from_array(array: Arc<ForeignArray>, channels_first: Option<bool>) -> Result<Self> {
        if array.shape().len() != 1 {
            return Ok(Self::Pixels { array, channels_first, orientation: Orientation::UPRIGHT });
        }
        if array.data_type.bits != 8 || !array.is_contiguous_on_host() {
            let rule = "an array with one axis is an encoded file: contiguous bytes on the host";
            return Err(Error::argument(rule));
        }
        Ok(Self::Source(Source::shared(EncodedArray(array))))
    }

    /// Whether it is an array with fewer than four axes.
    pub fn is_single_frame(&self) -> bool {
        matches!(self, Self::Pixels { array, .. } if array.shape().len() < 4)
    }

    pub(crate) fn is_non_uint8_array(&self) -> bool {
        matches!(self, Self::Pixels { array, .. } if array.data_type != dlpark::ffi::DLDataType::U8)
    }

    /// Returns the frames of a uint8 array. Each keeps the array alive.
    pub fn to_frames(&self) -> Result<Vec<Frame<'static>>> {
        let Self::Pixels { array, channels_first, orientation } = self else {
            return Err(Error::argument("the source must be an array of pixels"));
        };
        if self.is_non_uint8_array() {
            return Err(Error::argument(format!(
                "pixels must be uint8, not {}; scale them to 0..255, round and convert them",
                array.format_data_type()
            )));
        }
        let frames = Frame::from_shared(array.clone(), &array.layout, *channels_first)?;
        Ok(frames.into_iter().map(|frame| frame.oriented(*orientation)).collect())
    }

    /// Converts it to one image or video.
    pub fn into_source(self) -> Result<Source<'a>> {
        match self {
            Self::Source(source) => Ok(source),
            Self::Pixels { .. } => Ok(self.to_frames()?.into()),
        }
    }

    /// Returns the video that consists of `frames`.
    pub fn create_video(frames: &[Self]) -> Result<Source<'a>> {
        if !frames.iter().all(Self::is_single_frame) {
            let stills = frames.iter().cloned().map(Self::into_source);
            return Ok(Source::stills(stills.collect::<Result<Vec<_>>>()?));
        }
        // Frames that reach the backend together share kernel launches.
        Ok(frames.iter().map(Self::to_frames).collect::<Result<Vec<_>>>()?.concat().into())
    }

    /// Returns the samples of an array or of a PNG file at their full precision.
    pub fn to_raster(&self, limits: &Limits) -> Result<Raster<'_>> {
        use SampleType::*;
        let (array, channels_first) = match self {
            Self::Source(source) => return Raster::read_png(source.clone(), limits),
            Self::Pixels { array, channels_first, .. } => (array, *channels_first),
        };
        let sample_type = match &*array.format_data_type() {
            "bool" => Bool,
            "uint8" => U8,
            "uint16" => U16,
            "uint32" => U32,
            "uint64" => U64,
            "int8" => I8,
            "int16" => I16,
            "int32" => I32,
            "int64" => I64,
            "bfloat16" => BF16,
            "float16" => F16,
            "float32" => F32,
            "float64" => F64,
            other => return Err(Error::argument(format!("samples must be real, not {other}"))),
        };
        Raster::from_plane(array.as_plane(), &array.layout, sample_type, channels_first)
    }
}

impl SharedMemory for ForeignArray {
    fn as_plane(&self) -> Plane<'_> {
        match &self.device_memory {
            Some(memory) => Plane::device(memory, 0, 0),
            None => Plane::host(self.host_bytes(), 0),
        }
    }
}

struct EncodedArray(Arc<ForeignArray>);

impl AsRef<[u8]> for EncodedArray {
    fn as_ref(&self) -> &[u8] {
        self.0.host_bytes()
    }
}
