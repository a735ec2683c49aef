//! Limits on the resources that one request may use.

use crate::error::{Error, InputName, Result};

/// Defines each limit's field, its default, and a check whose error has its name and its unit.
macro_rules! limits {
    ($($(#[$doc:meta])+ $name:ident = $default:expr, $unit:literal, $check:ident;)+) => {
        /// Limits on one request. They are checked against headers before anything is allocated,
        /// and again while decoding, since headers can be wrong.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Limits {
            $($(#[$doc])+ pub $name: u64,)+
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($name: $default),+ }
            }
        }

        impl Limits {
            /// The field names, which errors also report.
            pub const NAMES: &[&str] = &[$(stringify!($name)),+];

            /// Sets the limit `name` to `value`.
            pub fn set(&mut self, name: &str, value: u64) -> Result<()> {
                match name {
                    $(stringify!($name) => self.$name = value,)+
                    _ => return Err(Error::unknown_name("limit", name, Self::NAMES)),
                }
                Ok(())
            }

            $(#[doc = concat!("Rejects a `value` above [`Self::", stringify!($name), "`].")]
            pub fn $check(&self, value: impl TryInto<u64>) -> Result<()> {
                let (value, limit) = (value.try_into().unwrap_or(u64::MAX), self.$name);
                if value <= limit {
                    return Ok(());
                }
                let (input, name) = (InputName::default(), stringify!($name));
                Err(Error::Limit { input, name, unit: $unit, value, limit })
            })+
        }
    };
}

limits! {
    /// Pixels in one image or frame, before or after resizing. The default is 268,435,456.
    pixels = 1 << 28, "pixels", check_area;
    /// Pixels along one side of an image or frame, which determine the size of the filter weights.
    /// The default is 1,048,576.
    side = 1 << 20, "pixels along one side", check_side;
    /// Frames in one video, and frames sampled from it. The default is 4,194,304, which is 19 hours
    /// at 60 frames per second.
    frames = 1 << 22, "frames", check_frames;
    /// The duration of one video or audio stream, whichever range is read. The default is 24 hours.
    seconds = 24 * 3600, "seconds", check_whole_seconds;
    /// Silence that fills gaps of over a second in one audio result or chunk, beyond the duration
    /// of its decoded audio. The default is one hour.
    gap_seconds = 3600, "seconds of silence in timestamp gaps", check_gap_seconds;
    /// Streams in one file. The default is 512, and FFmpeg reads no file of over 1,000.
    streams = 512, "streams", check_streams;
    /// Bytes in one encoded file. The default is 256 GiB.
    encoded_bytes = 256 << 30, "encoded bytes", check_encoded_bytes;
    /// Bytes from one pipe or stream, which are spooled to a temporary file. The default is 16 GiB.
    spooled_bytes = 16 << 30, "bytes of a stream", check_spooled_bytes;
    /// Bytes in one output tensor. The default is 16 GiB.
    output_bytes = 16 << 30, "bytes of output", check_output_bytes;
    /// The estimated memory of decoding and resizing one image or video, beyond its output. The
    /// default is 16 GiB.
    working_bytes = 16 << 30, "bytes of working memory", check_working_bytes;
    /// Bytes in one config, tokenizer or chat template. The default is 128 MiB.
    config_bytes = 128 << 20, "bytes of a config", check_config_bytes;
    /// Bytes in one prompt, provided or rendered. The default is 16 MiB.
    prompt_bytes = 16 << 20, "bytes of a prompt", check_prompt_bytes;
    /// The work of rendering a chat template, where a step is an instruction or 64 bytes of data.
    /// The default is 4,194,304.
    template_steps = 1 << 22, "steps of the chat template", check_template_steps;
    /// Token ids in one batch, padding included. The default is 134,217,728.
    token_ids = 1 << 27, "token ids", check_token_ids;
}

impl Limits {
    /// Rejects an image of more than [`Self::pixels`], or with a side longer than [`Self::side`].
    pub fn check_pixels(&self, width: usize, height: usize) -> Result<()> {
        self.check_area(width.saturating_mul(height)).and(self.check_side(width.max(height)))
    }

    pub(crate) fn check_seconds(&self, seconds: f64) -> Result<()> {
        self.check_whole_seconds(seconds.ceil() as u64)
    }
}
