//! Animated WebP, which FFmpeg 5.1 cannot read.

use std::io::Read;
use std::sync::Arc;

use super::output::{Sink, StandIn, VideoInfo, corrupt_frame_error, no_frames_error};
use crate::decode::Reader;
use crate::decode::image::{AnimationFrame, Compositor};
use crate::decode::riff::{self, Bitstream, Header};
use crate::error::{Error, Result};
use crate::frame::{Channels, Frame, Plane};
use crate::limits::Limits;
use crate::runtime::Reservation;
use crate::types::{OnDamage, Orientation, Size};

/// The duration that browsers use for a frame that declares 10 ms or less.
const DEFAULT_DURATION_MILLIS: u64 = 100;

pub(super) fn is_webp(reader: &Reader<'_>) -> Result<bool> {
    let mut header = Vec::new();
    reader.clone().take(riff::FILE_HEADER_BYTES).read_to_end(&mut header)?;
    Ok(header.starts_with(b"RIFF") && header.ends_with(b"WEBP"))
}

pub(super) struct Animation<'a> {
    reader: Reader<'a>,
    size: Size,
    channels: Channels,
    /// The frames before the first one whose headers are corrupt.
    valid_frames: Vec<AnimationFrame>,
    /// The estimated peak memory of decoding.
    pub decoder_bytes: usize,
}

impl<'a> Animation<'a> {
    pub fn open(reader: Reader<'a>, limits: &Limits) -> Result<(Self, VideoInfo)> {
        let header = Header::read(&reader)?
            .ok_or_else(|| Error::media("the webp header is missing or corrupt"))?;
        if !header.is_animated {
            return Err(Error::media("a still image, not a video"));
        }
        let size = header.size;
        limits.check_pixels(size.width, size.height)?;
        let (mut times, mut valid_frames, mut millis) = (Vec::new(), Vec::new(), 0);
        for frame in riff::read_frame_headers(&reader, &header) {
            let frame = frame?;
            limits.check_frames(times.len() + 1)?;
            let follows_valid_frames = valid_frames.len() == times.len();
            times.push(millis as f64 / 1000.0);
            millis += match frame.duration_millis {
                ..=10 => DEFAULT_DURATION_MILLIS,
                duration => duration,
            };
            if follows_valid_frames
                && frame.chunks.end <= reader.len()
                && let Some(bitstream) = Bitstream::find(&reader, frame.chunks.clone())?
                && frame.is_valid(size, &bitstream)
            {
                valid_frames.push(AnimationFrame { header: frame, bitstream });
            }
        }
        if times.is_empty() {
            return Err(no_frames_error());
        }
        let info = VideoInfo {
            container: "webp".into(),
            codec: "webp".into(),
            size,
            display_size: size,
            orientation: Orientation::UPRIGHT,
            hdr: false,
            fps: times.len() as f64 / (millis as f64 / 1000.0),
            times,
        };
        // libwebp sets the flag only for alpha within a frame, and not for an uncovered canvas.
        let has_alpha = header.has_alpha
            || valid_frames.first().is_some_and(|frame| frame.header.size() != size)
            || valid_frames.iter().any(|frame| frame.header.is_disposed);
        let channels = if has_alpha { Channels::Rgba } else { Channels::Rgbx };
        let decoder_bytes = Compositor::estimate_bytes(size, &valid_frames);
        Ok((Self { reader, size, channels, valid_frames, decoder_bytes }, info))
    }

    /// Each frame is painted over the previous one, so corruption affects all later frames.
    pub fn decode_frames(
        &self,
        requested: &[usize],
        on_damage: OnDamage,
        reservation: Option<Arc<Reservation>>,
        sink: &Sink<'_>,
    ) -> Result<Vec<StandIn>> {
        let mut compositor = Compositor::new(self.size, reservation)?;
        let (mut valid_count, mut painted_count) = (self.valid_frames.len(), 0);
        let mut stand_ins = Vec::new();
        for (request_index, &index) in requested.iter().enumerate() {
            while painted_count < valid_count.min(index + 1) {
                match compositor.paint_frame(&self.reader, &self.valid_frames[painted_count]) {
                    Ok(()) => painted_count += 1,
                    Err(Error::Media { .. }) => valid_count = painted_count,
                    Err(error) => return Err(error),
                }
            }
            if index >= valid_count {
                if on_damage == OnDamage::Fail {
                    return Err(corrupt_frame_error(index));
                }
                let used = painted_count.checked_sub(1).ok_or_else(no_frames_error)?;
                stand_ins.push(StandIn { wanted: index, used });
            }
            let plane = Plane::host(compositor.canvas(), 4 * self.size.width);
            sink(request_index, &Frame::packed(plane, self.size, self.channels)?)?;
        }
        Ok(stand_ins)
    }
}
