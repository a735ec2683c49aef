//! Borrowed descriptions of decoded frames. No pixel is copied or converted here.

mod array;
mod colour;
mod raster;
mod tone;

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use ndarray::{ArrayView3, Axis};

pub use array::RawArray;
pub use colour::{Colour, Matrix, Transfer, YuvFormat};
pub(crate) use colour::{YuvToRgb, composite_over_white};
pub use raster::{Raster, Sample, SampleType};
pub(crate) use tone::ToneMap;

use crate::cuda::DeviceMemory;
use crate::error::{Error, Result};
use crate::types::{Orientation, Size};

/// The meaning and order of the 8-bit channels of a pixel. Alpha is composited over white.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Channels {
    Grey,
    GreyAlpha,
    Rgb,
    Bgr,
    Rgba,
    Bgra,
    /// Red, green, blue and a byte that is ignored.
    Rgbx,
}

impl Channels {
    /// The number of channels.
    pub const fn count(self) -> usize {
        match self {
            Self::Grey => 1,
            Self::GreyAlpha => 2,
            Self::Rgb | Self::Bgr => 3,
            Self::Rgba | Self::Bgra | Self::Rgbx => 4,
        }
    }

    /// The default for `count` channels: grey, grey with alpha, RGB or RGBA.
    pub fn from_count(count: usize) -> Result<Self> {
        [Self::Grey, Self::GreyAlpha, Self::Rgb, Self::Rgba]
            .into_iter()
            .find(|channels| channels.count() == count)
            .ok_or_else(|| {
                Error::argument(format!("a pixel must have 1 to 4 channels, got {count}"))
            })
    }

    /// The channel indices of red, green and blue, and of alpha.
    const fn indices(self) -> ([isize; 3], Option<isize>) {
        match self {
            Self::Grey => ([0, 0, 0], None),
            Self::GreyAlpha => ([0, 0, 0], Some(1)),
            Self::Rgb | Self::Rgbx => ([0, 1, 2], None),
            Self::Bgr => ([2, 1, 0], None),
            Self::Rgba => ([0, 1, 2], Some(3)),
            Self::Bgra => ([2, 1, 0], Some(3)),
        }
    }
}

/// Rows of bytes, on the host or on a CUDA device.
#[derive(Clone, Copy, Debug)]
pub struct Plane<'a> {
    address: usize,
    len: usize,
    pitch: usize,
    device: Option<&'a DeviceMemory<'a>>,
}

impl<'a> Plane<'a> {
    /// Rows that start every `pitch` bytes of `bytes`.
    pub fn host(bytes: &'a [u8], pitch: usize) -> Self {
        Self { address: bytes.as_ptr().expose_provenance(), len: bytes.len(), pitch, device: None }
    }

    /// Rows that start at `offset` in `memory` and then every `pitch` bytes.
    pub fn device(memory: &'a DeviceMemory<'a>, offset: usize, pitch: usize) -> Self {
        Self {
            address: memory.address().wrapping_add(offset),
            len: memory.byte_count().saturating_sub(offset),
            pitch,
            device: Some(memory),
        }
    }

    /// Checks that `size` pixels of `step` bytes fit, and returns their first channel.
    fn first_channel(&self, size: Size, step: usize) -> Result<Channel> {
        let row_bytes = size.width.saturating_mul(step);
        let required_bytes =
            size.height.saturating_sub(1).saturating_mul(self.pitch).saturating_add(row_bytes);
        if self.pitch < row_bytes
            || self.len < required_bytes
            || isize::try_from(self.pitch).is_err()
        {
            return Err(Error::argument(format!(
                "a plane of {} bytes with a pitch of {} cannot hold {} rows of {row_bytes} bytes",
                self.len, self.pitch, size.height
            )));
        }
        Ok(Channel { address: self.address, pitch: self.pitch as isize, step: step as isize })
    }
}

/// Memory that a [`Frame`] keeps alive.
pub(crate) trait SharedMemory: std::fmt::Debug + Send + Sync {
    /// The memory, which is the same for as long as `self` lives. The pitch is unused.
    fn as_plane(&self) -> Plane<'_>;
}

/// The addressing of one channel: sample (x, y) is at `address + y * pitch + x * step`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Channel {
    pub address: usize,
    pub pitch: isize,
    pub step: isize,
}

impl Channel {
    #[inline(always)]
    pub fn address_at(self, x: usize, y: usize) -> usize {
        self.address.wrapping_add_signed(y as isize * self.pitch + x as isize * self.step)
    }

    pub fn offset_by(self, bytes: isize) -> Self {
        Self { address: self.address.wrapping_add_signed(bytes), ..self }
    }

    /// The channel with the lowest address, if all are adjacent bytes in RGB or BGR order.
    pub fn find_interleaved_base([red, green, blue]: [Self; 3]) -> Option<Self> {
        let neighbours = (green.offset_by(-1), green.offset_by(1));
        (neighbours == (red, blue) || neighbours == (blue, red)).then_some(neighbours.0)
    }
}

/// The colour model of a frame's three channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Rgb { alpha: Option<Channel> },
    Yuv(YuvFormat),
}

/// A borrowed frame: planes, strides, pixel format, colour and orientation.
///
/// ```
/// use framefeed::{Channels, Frame, Orientation, Plane, Size};
///
/// let bytes = vec![0; 480 * 2048];
/// let frame = Frame::packed(Plane::host(&bytes, 2048), Size::new(640, 480), Channels::Bgr)?;
/// assert_eq!(frame.oriented(Orientation::from_exif(6)).size(), Size::new(480, 640));
/// # Ok::<(), framefeed::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Frame<'a> {
    // The backends rely on this: every sample of every channel in `rows` can be read for `'a`.
    stored_size: Size,
    rows: Range<usize>,
    channels: [Channel; 3],
    encoding: Encoding,
    orientation: Orientation,
    device: [Option<&'a DeviceMemory<'a>>; 3],
    host: PhantomData<&'a [u8]>,
    /// Holds all planes, unless they are borrowed.
    owner: Option<Arc<dyn SharedMemory>>,
}

impl<'a> Frame<'a> {
    /// Pixels with interleaved channels.
    pub fn packed(plane: Plane<'a>, size: Size, channels: Channels) -> Result<Self> {
        Self::from_pixel_step(plane, size, channels, channels.count())
    }

    /// Interleaved pixels that start every `step` bytes, which is at least their size.
    pub(crate) fn from_pixel_step(
        plane: Plane<'a>,
        size: Size,
        channels: Channels,
        step: usize,
    ) -> Result<Self> {
        assert!(step >= channels.count());
        Self::from_rgb_channels(plane.first_channel(size, step)?, 1, size, channels, plane.device)
    }

    /// Red, green and blue in a plane each.
    pub fn planar(planes: [Plane<'a>; 3], size: Size) -> Result<Self> {
        let [r, g, b] = planes.map(|plane| plane.first_channel(size, 1));
        let device = planes.map(|plane| plane.device);
        Self::new(size, [r?, g?, b?], Encoding::Rgb { alpha: None }, device)
    }

    /// Y, U and V in a plane each.
    pub fn yuv(planes: [Plane<'a>; 3], size: Size, format: YuvFormat) -> Result<Self> {
        let (chroma, bytes) = (validate_chroma_size(size, format)?, format.sample_bytes());
        let [y, u, v] = planes;
        let channels = [
            y.first_channel(size, bytes)?,
            u.first_channel(chroma, bytes)?,
            v.first_channel(chroma, bytes)?,
        ];
        Self::new(size, channels, Encoding::Yuv(format), planes.map(|plane| plane.device))
    }

    /// Y in one plane and pairs of U and V in another, as in NV12 and P010.
    pub fn semi_planar(y: Plane<'a>, uv: Plane<'a>, size: Size, format: YuvFormat) -> Result<Self> {
        let bytes = format.sample_bytes();
        let u = uv.first_channel(validate_chroma_size(size, format)?, 2 * bytes)?;
        let channels = [y.first_channel(size, bytes)?, u, u.offset_by(bytes as isize)];
        Self::new(size, channels, Encoding::Yuv(format), [y.device, uv.device, uv.device])
    }

    /// NV12, the output format of hardware decoders.
    pub fn nv12(y: Plane<'a>, uv: Plane<'a>, size: Size, colour: Colour) -> Result<Self> {
        Self::semi_planar(y, uv, size, YuvFormat::yuv420(colour))
    }

    /// An array of the shape (height, width, channels) with any strides.
    ///
    /// For an array with its channels first, pass `view.permuted_axes([1, 2, 0])`.
    #[allow(unsafe_code)]
    pub fn from_array(view: ArrayView3<'a, u8>) -> Result<Self> {
        let (height, width, count) = view.dim();
        let strides = [0, 1, 2].map(|axis| view.stride_of(Axis(axis)));
        let (size, channels) = (Size::new(width, height), Channels::from_count(count)?);
        // SAFETY: the view borrows each of its elements for `'a`.
        unsafe { Self::strided(view.as_ptr().expose_provenance(), strides, size, channels, None) }
    }

    /// Pixels at any strides, given in bytes from row to row, pixel to pixel and channel to
    /// channel. `address` is that of the first sample: in `device` if given, else on the host.
    ///
    /// # Safety
    ///
    /// All samples must lie in one allocation, which stays readable and unchanged for `'a`.
    #[allow(unsafe_code)]
    pub unsafe fn strided(
        address: usize,
        [pitch, step, channel_step]: [isize; 3],
        size: Size,
        channels: Channels,
        device: Option<&'a DeviceMemory<'a>>,
    ) -> Result<Self> {
        // Describes a rotated or mirrored view as rows with an orientation, for the fast paths.
        let transpose = size.width > 1 && size.height > 1 && step.abs() > pitch.abs() && pitch != 0;
        let (pitch, step) = if transpose { (step, pitch) } else { (pitch, step) };
        let orientation = Orientation { flip_x: step < 0, flip_y: false, transpose };
        let stored_size = orientation.turn(size);
        let address = address.wrapping_add_signed(step.min(0) * (stored_size.width as isize - 1));
        let first = Channel { address, pitch, step: step.abs() };
        Ok(Self::from_rgb_channels(first, channel_step, stored_size, channels, device)?
            .oriented(orientation))
    }

    /// The frame with `orientation` applied after its current orientation.
    #[must_use]
    pub fn oriented(mut self, orientation: Orientation) -> Self {
        self.orientation = self.orientation.then(orientation);
        self
    }

    /// The upright size.
    pub fn size(&self) -> Size {
        self.orientation.turn(self.stored_size)
    }

    fn from_rgb_channels(
        first: Channel,
        channel_step: isize,
        size: Size,
        channels: Channels,
        device: Option<&'a DeviceMemory<'a>>,
    ) -> Result<Self> {
        let (rgb, alpha) = channels.indices();
        let channel = |index: isize| first.offset_by(index * channel_step);
        Self::new(size, rgb.map(channel), Encoding::Rgb { alpha: alpha.map(channel) }, [device; 3])
    }

    fn new(
        stored_size: Size,
        channels: [Channel; 3],
        encoding: Encoding,
        device: [Option<&'a DeviceMemory<'a>>; 3],
    ) -> Result<Self> {
        if stored_size.width == 0 || stored_size.height == 0 {
            return Err(Error::argument(format!(
                "the frame size must be at least 1x1, got {stored_size}"
            )));
        }
        if device.iter().any(|memory| memory.is_some() != device[0].is_some()) {
            return Err(Error::argument("planes must be all on the host or all on a device"));
        }
        let (rows, orientation) = (0..stored_size.height, Orientation::UPRIGHT);
        let (host, owner) = (PhantomData, None);
        Ok(Self { stored_size, rows, channels, encoding, orientation, device, host, owner })
    }

    /// Reinterprets this RGB frame as the rows from `first_row` of an image of `height` rows.
    pub(crate) fn into_strip(mut self, first_row: usize, height: usize) -> Self {
        let Encoding::Rgb { alpha } = &mut self.encoding else {
            unreachable!("only still images are decoded in strips")
        };
        for channel in self.channels.iter_mut().chain(alpha) {
            *channel = channel.offset_by(-(first_row as isize) * channel.pitch);
        }
        self.rows = first_row..first_row + self.stored_size.height;
        self.stored_size.height = height;
        self
    }

    /// Disables tone mapping: HDR signals are converted as SDR, as the references do.
    pub(crate) fn without_tone_mapping(mut self) -> Self {
        if let Encoding::Yuv(format) = &mut self.encoding {
            format.colour.transfer = Transfer::Sdr;
        }
        self
    }

    pub(crate) fn transfer(&self) -> Transfer {
        match self.encoding {
            Encoding::Yuv(format) => format.colour.transfer,
            Encoding::Rgb { .. } => Transfer::Sdr,
        }
    }

    pub(crate) fn stored_size(&self) -> Size {
        self.stored_size
    }

    /// The stored rows that are present: all of them, unless this is a strip.
    pub(crate) fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    pub(crate) fn channels(&self) -> [Channel; 3] {
        self.channels
    }

    pub(crate) fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// The YUV coefficients, which are all zero for an RGB frame.
    pub(crate) fn yuv_to_rgb(&self) -> YuvToRgb {
        match self.encoding {
            Encoding::Yuv(format) => YuvToRgb::new(format, self.stored_size.height),
            Encoding::Rgb { .. } => YuvToRgb::default(),
        }
    }

    pub(crate) fn orientation(&self) -> Orientation {
        self.orientation
    }

    /// The device memory that holds the planes; none for a frame on the host.
    pub(crate) fn device_memory(&self) -> impl Iterator<Item = &DeviceMemory<'_>> {
        let owned = self.owner.as_ref().and_then(|owner| owner.as_plane().device);
        self.device.into_iter().flatten().chain(owned)
    }

    pub(crate) fn is_on_host(&self) -> bool {
        self.device_memory().next().is_none()
    }

    /// Returns a function that reads the stored pixel (`x`, `y`) of a host frame as RGB. This is
    /// the definition that every fast path reproduces.
    #[allow(unsafe_code)]
    pub(crate) fn pixel_reader(&self) -> impl Fn(usize, usize) -> [u8; 3] {
        assert!(self.is_on_host());
        let to_rgb = self.yuv_to_rgb();
        move |x, y| {
            assert!(x < self.stored_size.width && self.rows.contains(&y));
            // SAFETY: the address is that of a sample in `rows`, on the host.
            let read_byte =
                |address: usize| unsafe { *std::ptr::with_exposed_provenance::<u8>(address) };
            match self.encoding {
                Encoding::Rgb { alpha } => {
                    let alpha = alpha.map_or(255, |channel| read_byte(channel.address_at(x, y)));
                    self.channels.map(|channel| {
                        composite_over_white(read_byte(channel.address_at(x, y)), alpha)
                    })
                }
                Encoding::Yuv(format) => {
                    let (shift_x, shift_y) = format.chroma_shift;
                    let read_sample = |channel: Channel, x, y| {
                        let address = channel.address_at(x, y);
                        let high = if format.depth > 8 { read_byte(address + 1) } else { 0 };
                        u16::from_le_bytes([read_byte(address), high])
                    };
                    let [luma, u, v] = self.channels;
                    let [u, v] =
                        [u, v].map(|chroma| read_sample(chroma, x >> shift_x, y >> shift_y));
                    let signal = to_rgb.convert([read_sample(luma, x, y), u, v]);
                    match ToneMap::from_transfer(format.colour.transfer) {
                        Some(tone_map) => tone_map.map_pixel(signal),
                        None => signal.map(|sample| sample as u8),
                    }
                }
            }
        }
    }
}

/// Validates `format` and returns the size of a chroma plane.
fn validate_chroma_size(size: Size, format: YuvFormat) -> Result<Size> {
    let (shift_x, shift_y) = format.chroma_shift;
    if shift_x > 2 || shift_y > 2 || !(8..=16).contains(&format.depth) {
        return Err(Error::argument(format!(
            "depth must be 8 to 16 and chroma_shift 0 to 2, got {format:?}"
        )));
    }
    Ok(format.chroma_size(size))
}
