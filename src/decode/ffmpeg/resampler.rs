//! Converts audio frames to interleaved 16-bit mono or stereo at a fixed sample rate.

use std::ffi::c_int;
use std::ops::RangeInclusive;
use std::ptr::null_mut;

use ffmpeg_next::ffi::{self, AVSampleFormat};

use super::AudioFrame;
use super::log::suppress_logs;
use super::raw::{Owned, check_status};
use crate::error::{Error, Result};

/// The size of the filter, or of the output, grows with the ratio of the sample rates.
const MAX_RATE_RATIO: u32 = 1024;

/// At a lower rate one frame can last hours. At a higher rate building the filter takes seconds.
const INPUT_RATES_HZ: RangeInclusive<u32> = 1_000..=1_536_000;

/// The limit of libswresample.
const MAX_CHANNEL_COUNT: c_int = 64;

const RESAMPLE_ERROR: &str = "resampling failed";

/// The sample format, sample rate, channel count and channel mask of a frame.
type InputFormat = (c_int, c_int, c_int, Option<u64>);

fn get_input_format(AudioFrame(frame): &AudioFrame) -> InputFormat {
    let layout = &frame.ch_layout;
    let has_mask = layout.order == ffi::AVChannelOrder::AV_CHANNEL_ORDER_NATIVE;
    // SAFETY: for the native order, the union holds the mask.
    let mask = if has_mask { Some(unsafe { layout.u.mask }) } else { None };
    (frame.format, frame.sample_rate, layout.nb_channels, mask)
}

pub(crate) struct Resampler {
    context: Owned<ffi::SwrContext>,
    input_format: InputFormat,
    channel_count: usize,
}

impl Resampler {
    /// Converts from the format of `frame` to `channel_count` channels, 1 or 2, at `rate` Hz.
    pub fn new(frame: &AudioFrame, rate: u32, channel_count: usize) -> Result<Self> {
        let (input_rate, input_count) = (frame.sample_rate(), frame.0.ch_layout.nb_channels);
        if !INPUT_RATES_HZ.contains(&input_rate) {
            let (min, max) = INPUT_RATES_HZ.into_inner();
            return Err(Error::media(format!(
                "the audio's sample rate must be between {min} and {max} Hz, got {input_rate} Hz"
            )));
        }
        if input_rate.max(rate).div_ceil(input_rate.min(rate)) > MAX_RATE_RATIO {
            return Err(Error::media(format!(
                "cannot resample {input_rate} Hz to {rate} Hz: the ratio exceeds {MAX_RATE_RATIO}"
            )));
        }
        if !(1..=MAX_CHANNEL_COUNT).contains(&input_count) {
            return Err(Error::media(format!(
                "the audio must have 1 to {MAX_CHANNEL_COUNT} channels, got {input_count} channels"
            )));
        }
        // FFmpeg has no mixing matrix for channels without speaker positions, as in a microphone
        // array. Each output channel is then the mean of all inputs.
        Self::open(frame, rate, channel_count, None).or_else(|_| {
            let matrix = vec![1.0 / f64::from(input_count); input_count as usize * channel_count];
            Self::open(frame, rate, channel_count, Some(&matrix))
        })
    }

    fn open(
        frame: &AudioFrame,
        rate: u32,
        channel_count: usize,
        matrix: Option<&[f64]>,
    ) -> Result<Self> {
        use AVSampleFormat::{AV_SAMPLE_FMT_FLTP, AV_SAMPLE_FMT_NONE, AV_SAMPLE_FMT_S16};
        // SAFETY: the context is newly allocated.
        let context = unsafe { Owned::new(ffi::swr_alloc(), ffi::swr_free) }?;
        let (raw, options) = (context.as_ptr(), context.as_ptr().cast());
        let (input_rate, input_count) = (frame.sample_rate(), frame.0.ch_layout.nb_channels);
        // SAFETY: the context is not yet initialized. It copies the layouts and `matrix`, which has
        // `input_count` weights for each output channel. A decoder outputs a valid sample format.
        let status = suppress_logs(|| unsafe {
            let mut layout = std::mem::zeroed();
            ffi::av_channel_layout_default(&mut layout, channel_count as c_int);
            ffi::av_opt_set_chlayout(options, c"out_chlayout".as_ptr(), &layout, 0);
            ffi::av_opt_set_chlayout(options, c"in_chlayout".as_ptr(), &frame.0.ch_layout, 0);
            let format = std::mem::transmute::<c_int, AVSampleFormat>(frame.0.format);
            // FFmpeg 5.1 would filter 16-bit samples in 16 bits. Later versions use floats.
            let needs_float = rate != input_rate && ffi::av_get_bytes_per_sample(format) == 2;
            let internal_format = if needs_float { AV_SAMPLE_FMT_FLTP } else { AV_SAMPLE_FMT_NONE };
            for (name, value) in [
                (c"in_sample_rate", i64::from(input_rate)),
                (c"out_sample_rate", i64::from(rate)),
                (c"in_sample_fmt", format as i64),
                (c"out_sample_fmt", AV_SAMPLE_FMT_S16 as i64),
                (c"internal_sample_fmt", internal_format as i64),
            ] {
                ffi::av_opt_set_int(options, name.as_ptr(), value, 0);
            }
            match matrix.map_or(0, |matrix| ffi::swr_set_matrix(raw, matrix.as_ptr(), input_count))
            {
                0.. => ffi::swr_init(raw),
                error => error,
            }
        });
        check_status(status, format!("cannot convert {input_count} channels at {input_rate} Hz"))?;
        Ok(Self { context, input_format: get_input_format(frame), channel_count })
    }

    /// Whether `frame` has the input format of this resampler.
    pub fn accepts_frame(&self, frame: &AudioFrame) -> bool {
        get_input_format(frame) == self.input_format
    }

    /// Buffers `sample_count` samples of silence at the input rate.
    pub fn inject_silence(&mut self, sample_count: c_int) -> Result<()> {
        // SAFETY: the context is initialized.
        let inject = || unsafe { ffi::swr_inject_silence(self.context.as_ptr(), sample_count) };
        check_status(suppress_logs(inject), RESAMPLE_ERROR)
    }

    /// Appends to `output` the samples that `frame` completes, or for `None` the buffered samples.
    pub fn convert(&mut self, frame: Option<&AudioFrame>, output: &mut Vec<i16>) -> Result<()> {
        assert!(frame.is_none_or(|frame| self.accepts_frame(frame)));
        let (planes, input_count) =
            frame.map_or((null_mut(), 0), |frame| (frame.0.extended_data, frame.0.nb_samples));
        let context = self.context.as_ptr();
        // SAFETY: the context is initialized.
        let capacity = unsafe { ffi::swr_get_out_samples(context, input_count) };
        check_status(capacity, RESAMPLE_ERROR)?;
        let value_count = capacity as usize * self.channel_count;
        let error = Error::OutOfMemory { kind: "host", bytes: 2 * value_count };
        output.try_reserve(value_count).map_err(|_| error)?;
        // SAFETY: the planes have the input format, `output` has capacity for `capacity` samples,
        // and FFmpeg initializes as many as it reports.
        unsafe {
            let mut end = output.spare_capacity_mut().as_mut_ptr().cast::<u8>();
            let output_count = suppress_logs(|| {
                ffi::swr_convert(context, &mut end, capacity, planes.cast(), input_count)
            });
            check_status(output_count, RESAMPLE_ERROR)?;
            output.set_len(output.len() + output_count as usize * self.channel_count);
        }
        Ok(())
    }
}
