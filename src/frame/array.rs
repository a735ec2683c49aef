//! Zero-copy views of another library's array as frames.

#![allow(unsafe_code)]

use std::sync::Arc;

use crate::cuda::DeviceMemory;
use crate::error::{Error, Result};
use crate::frame::{Channels, Frame, Plane, Raster, SampleType, SharedMemory};
use crate::types::{Size, StridedLayout};

/// An array with any number of axes, as DLPack and Python's buffers describe one.
#[derive(Clone, Copy, Debug)]
pub struct RawArray<'a> {
    /// The address of the first element.
    pub address: usize,
    /// The length of each axis.
    pub shape: &'a [usize],
    /// The bytes from one element to the next along each axis.
    pub strides: &'a [isize],
    /// The memory that holds the array, unless it is on the host.
    pub device: Option<&'a DeviceMemory<'a>>,
}

/// The axes of an array, by their meaning.
struct FrameAxes {
    frame_count: usize,
    frame_stride: isize,
    size: Size,
    channels: Channels,
    /// Along y, x and the channels.
    strides: [isize; 3],
}

impl<'a> RawArray<'a> {
    /// The frames in a uint8 array: one if it has two axes (grey) or three, and one for each index
    /// along the first of four.
    ///
    /// Unless `channels_first` is set, the channel axis of a frame is its last if that has a length
    /// of at most 4, and otherwise its first.
    ///
    /// # Safety
    ///
    /// All elements must be in one allocation, which stays readable and unchanged for `'a`.
    pub unsafe fn frames(self, channels_first: Option<bool>) -> Result<Vec<Frame<'a>>> {
        // SAFETY: the requirements are the same.
        unsafe { self.create_frames(channels_first, self.device) }
    }

    /// The single frame in an array of any type. The axes are as in [`Self::frames`].
    ///
    /// # Safety
    ///
    /// As for [`Self::frames`], with elements of the type `sample`.
    pub unsafe fn raster(
        self,
        sample: SampleType,
        channels_first: Option<bool>,
    ) -> Result<Raster<'a>> {
        let FrameAxes { frame_count: 1, size, channels, strides, .. } =
            self.resolve_axes(channels_first)?
        else {
            return Err(self.invalid_shape_error("expected a single frame"));
        };
        // SAFETY: the samples are elements of the array.
        Ok(unsafe {
            Raster::strided(self.address, strides, size, channels.count(), sample, self.device)
        })
    }

    /// The array whose lowest element is at the start of `memory`. Panics unless it fits.
    fn from_plane(memory: Plane<'a>, layout: &'a StridedLayout, element_bytes: usize) -> Self {
        let extent = layout.compute_extent();
        assert!(extent.len() <= memory.len && element_bytes == layout.element_bytes);
        let address = memory.address + extent.start.unsigned_abs();
        Self { address, shape: &layout.shape, strides: &layout.strides, device: memory.device }
    }

    /// As [`Self::frames`], for elements that stay readable and unchanged for `'f`.
    unsafe fn create_frames<'f>(
        &self,
        channels_first: Option<bool>,
        device: Option<&'f DeviceMemory<'f>>,
    ) -> Result<Vec<Frame<'f>>> {
        let FrameAxes { frame_count, frame_stride, size, channels, strides } =
            self.resolve_axes(channels_first)?;
        // A broadcast array can have any `frame_count` without using memory.
        let (mut frames, bytes) = (Vec::new(), frame_count.saturating_mul(size_of::<Frame<'_>>()));
        let reserved = frames.try_reserve_exact(frame_count);
        reserved.map_err(|_| Error::OutOfMemory { kind: "host", bytes })?;
        for index in 0..frame_count {
            let address = self.address.wrapping_add_signed(index as isize * frame_stride);
            // SAFETY: the samples are elements of the array.
            frames.push(unsafe { Frame::strided(address, strides, size, channels, device) }?);
        }
        Ok(frames)
    }

    fn resolve_axes(&self, channels_first: Option<bool>) -> Result<FrameAxes> {
        let (frame_count, frame_stride, shape, strides) = match (self.shape, self.strides) {
            (&[height, width], &[y, x]) => (1, 0, [height, width, 1], [y, x, 1]),
            (&[a, b, c], &[i, j, k]) => (1, 0, [a, b, c], [i, j, k]),
            (&[count, a, b, c], &[stride, i, j, k]) => (count, stride, [a, b, c], [i, j, k]),
            _ => return Err(self.invalid_shape_error("expected 2, 3 or 4 axes")),
        };
        let is_first = self.shape.len() > 2 && channels_first.unwrap_or(shape[2] > 4);
        let [y, x, c] = if is_first { [1, 2, 0] } else { [0, 1, 2] };
        let channels = Channels::from_count(shape[c])
            .map_err(|_| self.invalid_shape_error("expected 1 to 4 channels, first or last"))?;
        let (size, strides) = (Size::new(shape[x], shape[y]), [y, x, c].map(|axis| strides[axis]));
        Ok(FrameAxes { frame_count, frame_stride, size, channels, strides })
    }

    fn invalid_shape_error(&self, reason: &str) -> Error {
        Error::argument(format!("cannot read an array of the shape {:?}: {reason}", self.shape))
    }
}

impl Frame<'static> {
    /// Like [`RawArray::frames`], for an array that fills `owner`. Each frame keeps `owner` alive.
    pub(crate) fn from_shared(
        owner: Arc<dyn SharedMemory>,
        layout: &StridedLayout,
        channels_first: Option<bool>,
    ) -> Result<Vec<Self>> {
        let array = RawArray::from_plane(owner.as_plane(), layout, 1);
        // SAFETY: the elements are inside `owner`, which each frame receives before it is returned.
        let mut frames = unsafe { array.create_frames(channels_first, None) }?;
        frames.iter_mut().for_each(|frame| frame.owner = Some(owner.clone()));
        Ok(frames)
    }
}

impl<'a> Raster<'a> {
    /// Like [`RawArray::raster`], for an array that fills `memory`.
    pub(crate) fn from_plane(
        memory: Plane<'a>,
        layout: &'a StridedLayout,
        sample: SampleType,
        channels_first: Option<bool>,
    ) -> Result<Self> {
        // SAFETY: the elements are inside `memory`, and any bits are a valid sample.
        unsafe {
            RawArray::from_plane(memory, layout, sample.size()).raster(sample, channels_first)
        }
    }
}
