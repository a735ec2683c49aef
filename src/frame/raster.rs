//! An image whose samples need not be bytes: depth, a mask, or float pixels.

#![allow(unsafe_code)]

use std::sync::Arc;

use half::{bf16, f16};
use ndarray::{ArrayView2, ArrayView3, Axis};

use crate::cuda::{Context, DeviceMemory};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::types::{Device, Size};

/// The Rust type of a [`SampleType`].
pub trait Sample: Copy + sealed::Sealed {
    /// The corresponding sample type.
    const TYPE: SampleType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! sample_types {
    ($($name:ident $type:ty: $stored:ty => $value:expr),+ $(,)?) => {
        /// The type of a [`Raster`]'s samples.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs)]
        #[non_exhaustive]
        pub enum SampleType { $($name),+ }

        $(impl sealed::Sealed for $type {}
        impl Sample for $type { const TYPE: SampleType = SampleType::$name; })+

        impl SampleType {
            pub(super) fn size(self) -> usize {
                match self { $(Self::$name => size_of::<$type>()),+ }
            }

            /// Fills `to` with the samples that lie at `offsets` from `row`.
            unsafe fn read(self, row: *const u8, offsets: &[isize], to: &mut [f64]) {
                let samples = offsets.iter().map(|&offset| row.wrapping_offset(offset)).zip(to);
                match self {
                    $(Self::$name => for (from, to) in samples {
                        // SAFETY: the caller guarantees the address, and any bits are a value.
                        *to = $value(unsafe { from.cast::<$stored>().read_unaligned() });
                    }),+
                }
            }
        }
    };
}

sample_types! {
    Bool bool: u8 => |byte| f64::from(byte != 0),
    U8 u8: u8 => f64::from,
    U16 u16: u16 => f64::from,
    U32 u32: u32 => f64::from,
    U64 u64: u64 => |value| value as f64,
    I8 i8: i8 => f64::from,
    I16 i16: i16 => f64::from,
    I32 i32: i32 => f64::from,
    I64 i64: i64 => |value| value as f64,
    BF16 bf16: bf16 => f64::from,
    F16 f16: f16 => f64::from,
    F32 f32: f32 => f64::from,
    F64 f64: f64 => f64::from,
}

impl SampleType {
    /// Whether its values range from 0 to 1 without rescaling.
    pub(crate) fn is_fraction(self) -> bool {
        matches!(self, Self::Bool | Self::BF16 | Self::F16 | Self::F32 | Self::F64)
    }
}

/// An image of any [`SampleType`], borrowed without a copy. An `ndarray` view of (height, width) or
/// (height, width, channels) converts into one.
#[derive(Clone, Debug)]
pub struct Raster<'a> {
    address: usize,
    /// In bytes, along y, x and the channels.
    strides: [isize; 3],
    pub(crate) size: Size,
    pub(crate) channels: usize,
    pub(crate) sample: SampleType,
    device: Option<&'a DeviceMemory<'a>>,
    /// Holds the samples, unless they are borrowed.
    _owned: Option<Arc<Vec<u8>>>,
}

impl<'a> Raster<'a> {
    /// # Safety
    ///
    /// All samples must lie in one allocation, which stays readable and unchanged for `'a`.
    pub(crate) unsafe fn strided(
        address: usize,
        strides: [isize; 3],
        size: Size,
        channels: usize,
        sample: SampleType,
        device: Option<&'a DeviceMemory<'a>>,
    ) -> Self {
        Self { address, strides, size, channels, sample, device, _owned: None }
    }

    /// A raster that owns `bytes`, which hold contiguous rows of interleaved channels.
    pub(crate) fn from_bytes(
        bytes: Vec<u8>,
        size: Size,
        channels: usize,
        sample: SampleType,
    ) -> Self {
        let strides = [size.width * channels, channels, 1].map(|stride| stride * sample.size());
        assert!(size.height * strides[0] <= bytes.len());
        let (address, strides) =
            (bytes.as_ptr().expose_provenance(), strides.map(usize::cast_signed));
        Self { address, strides, size, channels, sample, device: None, _owned: Some(bytes.into()) }
    }

    /// The type of its samples.
    pub fn sample_type(&self) -> SampleType {
        self.sample
    }

    /// Returns an error if it has no samples, or more than `limits` allow.
    pub(crate) fn validate(&self, limits: &Limits) -> Result<()> {
        limits.check_pixels(self.size.width, self.size.height)?;
        match self.size.area() * self.channels {
            0 => Err(Error::argument(format!("an image of {} has no samples", self.size))),
            _ => Ok(()),
        }
    }

    /// A reader of the samples at `columns`. Those on the device of `context` are copied to the host.
    pub(crate) fn create_reader(
        &self,
        context: Option<&Arc<Context>>,
        columns: impl Iterator<Item = usize>,
    ) -> Result<RowReader<'_>> {
        let offsets = columns
            .inspect(|&x| assert!(x < self.size.width))
            .map(|x| x as isize * self.strides[1]);
        let mut reader = RowReader {
            raster: self,
            address: self.address,
            offsets: offsets.collect(),
            copy: Vec::new(),
        };
        if let Some(memory) = self.device {
            context
                .map_or(Device::Cpu, |context| context.device())
                .check_matches("the frame", memory.stream().device())?;
            let lengths = [self.size.height, self.size.width, self.channels];
            let compute_extent = |clamp: fn(isize, isize) -> isize| {
                let axes = lengths.iter().zip(self.strides);
                axes.map(|(length, stride)| clamp((*length as isize - 1) * stride, 0))
                    .sum::<isize>()
                    .unsigned_abs()
            };
            let (before, after) =
                (compute_extent(isize::min), compute_extent(isize::max) + self.sample.size());
            reader.copy.resize(before + after, 0);
            let context = context.expect("the device matches");
            // SAFETY: these bytes lie between the image's first sample and its last.
            unsafe { context.download(self.address - before, &mut reader.copy, memory.stream()) }?;
            reader.address = reader.copy.as_ptr().expose_provenance() + before;
        }
        Ok(reader)
    }
}

pub(crate) struct RowReader<'r> {
    raster: &'r Raster<'r>,
    address: usize,
    offsets: Vec<isize>,
    copy: Vec<u8>,
}

impl RowReader<'_> {
    pub fn read_row(&self, channel: usize, y: usize, to: &mut [f64]) {
        let Raster { strides, size, channels, sample, .. } = *self.raster;
        assert!(y < size.height && channel < channels);
        let row = self
            .address
            .wrapping_add_signed(y as isize * strides[0] + channel as isize * strides[2]);
        // SAFETY: the row, the channel and each column lie inside the image, which is on the host.
        unsafe { sample.read(std::ptr::with_exposed_provenance(row), &self.offsets, to) }
    }
}

impl<'a, T: Sample> From<ArrayView3<'a, T>> for Raster<'a> {
    fn from(array: ArrayView3<'a, T>) -> Self {
        let (height, width, channels) = array.dim();
        let strides = [0, 1, 2].map(|axis| array.strides()[axis] * size_of::<T>() as isize);
        let (address, size) = (array.as_ptr().expose_provenance(), Size::new(width, height));
        // SAFETY: the view borrows these samples for `'a`.
        unsafe { Self::strided(address, strides, size, channels, T::TYPE, None) }
    }
}

impl<'a, T: Sample> From<ArrayView2<'a, T>> for Raster<'a> {
    fn from(array: ArrayView2<'a, T>) -> Self {
        array.insert_axis(Axis(2)).into()
    }
}
