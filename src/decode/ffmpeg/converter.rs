//! Presents pictures as [`Frame`]s. Formats that `Frame` lacks are converted to RGB by swscale.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use ffmpeg_next::ffi::{self, AVPixelFormat};

use super::raw::{check_status, read_enum, to_static_str};
use super::{Picture, log};
use crate::error::{Error, Result};
use crate::frame::Frame;
use crate::runtime::check_allocation;

#[derive(Default)]
pub(crate) struct Converter {
    scaler: *mut ffi::SwsContext,
    rgb_picture: Option<Picture>,
}

// SAFETY: a scaler has no thread affinity.
unsafe impl Send for Converter {}

impl Converter {
    pub fn convert_to_frame<'a>(&'a mut self, picture: &'a Picture) -> Result<Frame<'a>> {
        if let Some(frame) = picture.as_frame()? {
            return Ok(frame);
        }
        let rgb_picture = log::suppress_logs(|| self.convert_to_rgb(picture))?;
        Ok(self.rgb_picture.insert(rgb_picture).as_frame()?.expect("Frame supports RGB and RGBA"))
    }

    fn convert_to_rgb(&mut self, picture: &Picture) -> Result<Picture> {
        /// `SWS_POINT | SWS_FULL_CHR_H_INT | SWS_ACCURATE_RND | SWS_BITEXACT`: the nearest chroma
        /// sample, as for other frames, and the same bits on every CPU.
        const FLAGS: c_int = 0x10 | 0x2000 | 0x4_0000 | 0x8_0000;
        /// A neutral contrast or saturation, in 16.16 fixed point.
        const ONE: c_int = 1 << 16;
        let (input, descriptor) = (&*picture.0, picture.descriptor()?);
        let (width, height) = (input.width, input.height);
        let format = match descriptor.flags & (ffi::AV_PIX_FMT_FLAG_ALPHA as u64) {
            0 => AVPixelFormat::AV_PIX_FMT_RGB24,
            _ => AVPixelFormat::AV_PIX_FMT_RGBA,
        };
        let full_range = picture.colour()?.full_range.into();
        let mut rgb_picture = match self.rgb_picture.take() {
            Some(cached)
                if (cached.coded_size(), cached.format()) == (picture.coded_size(), format) =>
            {
                cached
            }
            _ => Picture::new()?,
        };
        let output = &mut *rgb_picture.0;
        (output.crop_left, output.crop_right) = (input.crop_left, input.crop_right);
        (output.crop_top, output.crop_bottom) = (input.crop_top, input.crop_bottom);
        // SAFETY: both frames have the size and the formats that the scaler is created for.
        unsafe {
            let name = to_static_str(descriptor.name);
            let message = format!("cannot convert the pixel format {name} to RGB");
            if output.data[0].is_null() {
                (output.width, output.height, output.format) = (width, height, format as c_int);
                check_allocation(4 * picture.coded_size().area())?;
                check_status(ffi::av_frame_get_buffer(output, 0), &message)?;
            }
            #[rustfmt::skip]
            let scaler = ffi::sws_getCachedContext(
                self.scaler, width, height, picture.format(), width, height, format,
                FLAGS, null_mut(), null_mut(), null(),
            );
            self.scaler = scaler;
            if scaler.is_null() {
                return Err(Error::media(message));
            }
            let matrix = ffi::sws_getCoefficients(read_enum(&input.colorspace) as c_int);
            ffi::sws_setColorspaceDetails(scaler, matrix, full_range, matrix, 1, 0, ONE, ONE);
            #[rustfmt::skip]
            let status = ffi::sws_scale(
                scaler, input.data.as_ptr().cast(), input.linesize.as_ptr(), 0, height,
                output.data.as_ptr(), output.linesize.as_ptr(),
            );
            check_status(status, message).map(|()| rgb_picture)
        }
    }
}

impl Drop for Converter {
    fn drop(&mut self) {
        // SAFETY: the scaler is null or owned by `self`.
        unsafe { ffi::sws_freeContext(self.scaler) }
    }
}
