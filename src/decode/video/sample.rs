//! The metadata of one packet of a video stream. As in MP4, such a packet is called a sample.

use crate::decode::ffmpeg::{Demuxer, Packet};

/// The output of decoding a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SampleRole {
    Displayed,
    /// A picture that an edit list excludes.
    Discarded,
    /// No output. The sample is only a reference for later pictures.
    Hidden,
    /// No output, and no effect on any picture, even if the decoder reports an error.
    Padding,
    /// The second field of the previous sample's picture.
    SecondField,
}

/// Timestamps and the duration are in ticks of the stream's time base.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub offset: Option<i64>,
    pub size: u32,
    pub pts: Option<i64>,
    pub dts: Option<i64>,
    pub duration: u32,
    pub role: SampleRole,
    pub is_keyframe: bool,
    /// Part of the packet is missing.
    pub is_incomplete: bool,
    /// Packets immediately before this one are missing.
    pub is_after_gap: bool,
}

impl Sample {
    /// Describes the `packet` that `demuxer` has just returned, as the container declares it.
    pub fn from_packet(packet: &Packet, demuxer: &mut Demuxer<'_>) -> Self {
        // If a PES packet holds several pictures, FFmpeg estimates the later timestamps.
        let has_timestamps = packet.offset().is_some() || !demuxer.container.is_broadcast();
        Self {
            offset: packet.offset(),
            size: packet.size(),
            pts: packet.pts().filter(|_| has_timestamps),
            dts: packet.dts().filter(|_| has_timestamps),
            duration: packet.duration().try_into().unwrap_or(0),
            role: if packet.is_discarded() { SampleRole::Discarded } else { SampleRole::Displayed },
            is_keyframe: packet.is_key(),
            is_incomplete: packet.is_corrupt(),
            is_after_gap: demuxer.take_data_loss_flag(),
        }
    }

    pub fn outputs_picture(&self) -> bool {
        matches!(self.role, SampleRole::Displayed | SampleRole::Discarded)
    }
}
