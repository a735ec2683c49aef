//! An NVDEC decoder that can be reused for another video without exposing the previous one.
//!
//! NVDEC leaves the part of a surface that a corrupt picture does not cover as it was, and FFmpeg
//! neither clears surfaces nor reads the decode status. So a video's own keyframe is first decoded
//! into every surface, and each is compared with the CPU's result. The surfaces then hold only
//! pixels of that video, whatever its other packets contain.
//!
//! The rule of [`hwaccel`] on stream-capture mode applies to everything here.

use std::collections::VecDeque;
use std::sync::Arc;

use super::decoder::{Decoder, DecoderOutput};
use super::hwaccel::{self, HwDeviceContext, Rejection};
use super::picture::ColourTags;
use super::{Codec, Packet, Picture};
use crate::cuda::{Context, Event, Stream};
use crate::error::Result;
use crate::frame::{Colour, Frame};
use crate::limits::Limits;
use crate::types::Size;

/// The maximum number of a decoder's pictures that wait for kernels. FFmpeg allocates this many
/// surfaces beyond those that decoding needs.
const MAX_PENDING_PICTURE_COUNT: usize = 4;

/// A keyframe and its decoding on the CPU.
pub(crate) struct ReferenceKeyframe {
    packet: Packet,
    pub coded_size: Size,
    /// Uncropped luma and interleaved chroma, as NV12 or P010 without row padding.
    planes: [Vec<u8>; 2],
    colour_tags: ColourTags,
    colour: Colour,
}

impl ReferenceKeyframe {
    /// Decodes `packet` on the CPU, and checks that NVDEC supports its format.
    pub fn decode(codec: &Codec, packet: &Packet, limits: &Limits) -> Result<Self, Rejection> {
        let mut decoder = Decoder::new(codec, limits)?.without_cropping();
        let mut output = decoder.decode_packet(packet.clone_reference()?, Some(0))?;
        output.append(decoder.flush_pictures()?);
        let picture = match &output.pictures[..] {
            [picture] if !output.has_error && !picture.is_corrupt() => picture,
            _ => return Err(Rejection::IncompleteKeyframe),
        };
        hwaccel::validate_format(&decoder.context, picture)?;
        Ok(Self {
            packet: packet.clone_reference()?,
            coded_size: picture.coded_size(),
            planes: picture.to_semi_planar()?,
            colour_tags: picture.colour_tags(),
            colour: picture.colour()?,
        })
    }

    /// Checks that `picture` equals this keyframe. `buffer` receives its planes.
    fn compare_picture(
        &self,
        picture: &Picture,
        device: &HwDeviceContext,
        buffer: &mut Vec<u8>,
    ) -> Result<(), Rejection> {
        let (actual, expected) =
            ((picture.coded_size(), picture.colour()?), (self.coded_size, self.colour));
        if actual != expected {
            return Err(Rejection::KeyframeMismatch(format!("{actual:?}, not {expected:?}")));
        }
        let row_bytes = self.planes[0].len() / self.coded_size.height;
        for (plane, expected) in self.planes.iter().enumerate() {
            let (address, pitch, row_count) = picture.get_device_plane(plane);
            buffer.resize(pitch * row_count, 0);
            // SAFETY: the picture keeps its rows mapped, and they are ready on this stream.
            unsafe { device.context.download(address, buffer, &device.stream) }?;
            let mut rows = buffer.chunks(pitch).zip(expected.chunks(row_bytes));
            if let Some(row) = rows.position(|(actual, expected)| !actual.starts_with(expected)) {
                return Err(Rejection::KeyframeMismatch(format!("row {row} of plane {plane}")));
            }
        }
        Ok(())
    }
}

pub(crate) struct HwDecoder {
    // Declared first, so that its pictures are unmapped before the decoder is destroyed.
    pub pending_pictures: PendingPictures,
    pub decoder: Decoder,
    device: Arc<HwDeviceContext>,
}

impl HwDecoder {
    /// `codec` must have an NVDEC decoder. [`Self::overwrite_surfaces`] must succeed before use.
    pub fn new(context: &Arc<Context>, codec: &Codec, limits: &Limits) -> Result<Self> {
        let device = Arc::new(HwDeviceContext::new(context)?);
        let decoder = Decoder::with_hardware(codec, device.clone(), limits)?;
        let (reader_stream, queue) = (context.create_stream()?, VecDeque::new());
        let pending_pictures = PendingPictures { device: device.clone(), reader_stream, queue };
        Ok(Self { pending_pictures, decoder, device })
    }

    /// Why a callback made a packet fail, if one did.
    pub fn take_rejection(&self) -> Option<Rejection> {
        self.device.take_rejection()
    }

    /// Decodes `keyframe` into every surface, and checks that each then equals the CPU's result.
    pub fn overwrite_surfaces(&mut self, keyframe: &ReferenceKeyframe) -> Result<(), Rejection> {
        let Self { pending_pictures, decoder, device } = self;
        pending_pictures.release_oldest(0)?;
        // FFmpeg's AV1 decoder omits the range unless the stream also has a colour description.
        decoder.set_colour_tags(keyframe.colour_tags);
        let (mut verified_count, mut buffer) = (0, Vec::new());
        let mut verify_output = |output: DecoderOutput| {
            if output.has_error {
                let mismatch = Rejection::KeyframeMismatch("FFmpeg reports an error".into());
                return Err(device.take_rejection().unwrap_or(mismatch));
            }
            verified_count += output.pictures.len();
            output
                .pictures
                .iter()
                .try_for_each(|picture| keyframe.compare_picture(picture, device, &mut buffer))
        };
        // Pinning each surface makes FFmpeg choose another one for the next packet.
        let (mut pinned_frames, mut decoded_count) = (Vec::new(), 0);
        while decoded_count < device.surface_count().unwrap_or(1) {
            let output =
                decoder.decode_packet(keyframe.packet.clone_reference()?, Some(decoded_count))?;
            // SAFETY: the decoder has just decoded the packet.
            pinned_frames.extend(unsafe { device.pin_surfaces() }?);
            decoded_count += 1;
            verify_output(output)?;
            if pinned_frames.len() < decoded_count {
                return Err(Rejection::KeyframeMismatch("FFmpeg released its surface".into()));
            }
            if !decoder.must_drain_with_idr() {
                verify_output(decoder.flush_pictures()?)?;
            }
        }
        drop(pinned_frames);
        verify_output(decoder.drain_pictures(&keyframe.packet)?)?;
        if verified_count != decoded_count {
            let counts = format!("{verified_count} pictures from {decoded_count} packets");
            return Err(Rejection::KeyframeMismatch(counts));
        }
        Ok(())
    }
}

/// Keeps pictures mapped until the kernels that read them have run.
pub(crate) struct PendingPictures {
    device: Arc<HwDeviceContext>,
    /// The stream that a sink makes wait for its kernels. It is separate from the decoder's stream,
    /// which would otherwise wait for all earlier work on the caller's stream.
    reader_stream: Stream,
    /// Oldest first, each with the event after its last read.
    queue: VecDeque<(Event, Picture)>,
}

impl PendingPictures {
    /// Passes `picture` to `sink`. The host waits only if the kernels have fallen behind by more
    /// than [`MAX_PENDING_PICTURE_COUNT`] pictures.
    pub fn deliver(
        &mut self,
        picture: Picture,
        sink: impl FnOnce(&Frame<'_>) -> Result<()>,
    ) -> Result<()> {
        let HwDeviceContext { context, stream, .. } = &*self.device;
        context.order_streams(stream, &self.reader_stream)?;
        // Kernels may have been queued even if the sink fails.
        let result = picture.with_device_frame(&self.reader_stream, sink);
        self.queue.push_back((context.record_event(&self.reader_stream)?, picture));
        result.and(self.release_oldest(MAX_PENDING_PICTURE_COUNT))
    }

    /// Releases all but the newest `max_count` pictures, with at most one host wait.
    fn release_oldest(&mut self, max_count: usize) -> Result<()> {
        if let Some(last_released) = self.queue.len().checked_sub(max_count + 1) {
            self.queue[last_released].0.synchronize()?;
            self.queue.drain(..=last_released);
        }
        Ok(())
    }
}

impl Drop for PendingPictures {
    fn drop(&mut self) {
        // If the wait fails, the context is lost and no kernel runs.
        let _ = self.release_oldest(0);
    }
}
