//! The minimum decoding for a set of video frames, independent of framefeed's decoder.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ffmpeg_next::{Discard, Packet, codec, format, frame, media};

/// The packets of each GOP that contains a requested frame, up to the last such frame.
pub struct Gops {
    parameters: codec::Parameters,
    gops: Vec<Vec<Packet>>,
    /// The timestamps of the requested frames.
    requested: BTreeSet<Option<i64>>,
}

impl Gops {
    /// The file's GOPs must be closed.
    pub fn new(path: &Path, frame_indices: &[usize]) -> Result<Self> {
        // The slim FFmpeg opens no files itself.
        let file = format::context::StreamIo::from_read_seek(File::open(path)?)?;
        let mut input = format::input_from_stream(file, None, None)?;
        let stream =
            input.streams().best(media::Type::Video).context("the file has no video stream")?;
        let (stream_index, parameters) = (stream.index(), stream.parameters().clone());
        let packets: Vec<_> = input
            .packets()
            .map(|(_, packet)| packet)
            .filter(|packet| packet.stream() == stream_index)
            .collect();
        let timestamps: BTreeSet<_> = packets.iter().map(Packet::pts).collect();
        let timestamps: Vec<_> = timestamps.into_iter().collect();
        let requested: BTreeSet<_> = frame_indices.iter().map(|&index| timestamps[index]).collect();
        let gops = packets.chunk_by(|_, next| !next.is_key()).filter_map(|gop| {
            Some(gop[..=gop.iter().rposition(|packet| requested.contains(&packet.pts()))?].to_vec())
        });
        Ok(Self { parameters, gops: gops.collect(), requested })
    }

    /// Decodes on one thread, skipping the unrequested non-reference frames.
    pub fn decode(&self) -> Result<()> {
        let context = codec::Context::from_parameters(self.parameters.clone())?;
        let mut decoder = context.decoder().video()?;
        let (mut picture, mut decoded) = (frame::Video::empty(), BTreeSet::new());
        for gop in &self.gops {
            for packet in gop.iter().map(Some).chain([None]) {
                match packet {
                    Some(packet) => {
                        let is_requested = self.requested.contains(&packet.pts());
                        decoder.skip_frame(if is_requested {
                            Discard::Default
                        } else {
                            Discard::NonReference
                        });
                        decoder.send_packet(packet)?;
                    }
                    None => decoder.send_eof()?,
                }
                while decoder.receive_frame(&mut picture).is_ok() {
                    decoded.insert(picture.pts());
                }
            }
            decoder.flush();
        }
        ensure!(decoded.is_superset(&self.requested), "a requested frame was not decoded");
        Ok(())
    }
}
