//! Reads the packet of any sample.
//!
//! An FFmpeg seek may land before or after its target. The position is known only once a packet
//! matches a scanned sample. If none does, the file is read from the start.

use super::bitstream::Syntax;
use super::sample::Sample;
use crate::decode::Reader;
use crate::decode::ffmpeg::{Demuxer, Packet};
use crate::error::Result;

/// Reading this many bytes costs about as much as a seek.
const MAX_READ_AHEAD_BYTES: u64 = 128 << 10;

pub(super) struct Cursor<'t, 'a> {
    reader: &'t Reader<'a>,
    samples: &'t [Sample],
    syntax: Syntax,
    pub demuxer: Demuxer<'a>,
    /// The index of the next sample, if it is known.
    next_sample: Option<usize>,
    /// That sample's packet, if it has been read already.
    buffered_packet: Option<Packet>,
}

impl<'t, 'a> Cursor<'t, 'a> {
    /// `next_sample` is the position of `demuxer`, if it is known.
    pub fn new(
        reader: &'t Reader<'a>,
        samples: &'t [Sample],
        syntax: Syntax,
        demuxer: Demuxer<'a>,
        next_sample: Option<usize>,
    ) -> Self {
        Self { reader, samples, syntax, demuxer, next_sample, buffered_packet: None }
    }

    /// Returns the packet of `sample`, or `None` if the file does not match the scan.
    pub fn read_packet(&mut self, sample: usize) -> Result<Option<Packet>> {
        let mut next_sample = match self.next_sample.take() {
            Some(next_sample) if self.is_cheaper_than_seek(next_sample, sample) => next_sample,
            _ => self.seek_to_sample(sample)?,
        };
        loop {
            let packet = match self.buffered_packet.take() {
                None => self.demuxer.read_packet()?,
                packet => packet,
            };
            let expected_size = || self.samples[next_sample].size;
            let Some(mut packet) = packet.filter(|packet| packet.size() == expected_size()) else {
                return Ok(None);
            };
            next_sample += 1;
            if next_sample > sample {
                self.next_sample = Some(next_sample);
                self.syntax.mask_stray_slices(&mut packet)?;
                return Ok(Some(packet));
            }
        }
    }

    /// Like [`Self::read_packet`], and buffers the packet so that reading it again needs no seek.
    pub fn peek_packet(&mut self, sample: usize) -> Result<Option<Packet>> {
        let packet = self.read_packet(sample)?;
        if let Some(packet) = &packet {
            (self.next_sample, self.buffered_packet) =
                (Some(sample), Some(packet.clone_reference()?));
        }
        Ok(packet)
    }

    fn is_cheaper_than_seek(&self, start: usize, end: usize) -> bool {
        let mut byte_count = 0;
        start <= end
            && self.samples[start..end].iter().all(|sample| {
                byte_count += u64::from(sample.size);
                byte_count <= MAX_READ_AHEAD_BYTES
            })
    }

    /// Seeks to or before the sample `target`, and returns the index of the next sample.
    fn seek_to_sample(&mut self, target: usize) -> Result<usize> {
        // A packet that starts within another's page has no file offset to identify it.
        let find_anchor =
            |last: usize| self.samples[..=last].iter().rposition(|sample| sample.offset.is_some());
        if let Some(anchor) = find_anchor(target) {
            for backoff in [0, 4, 32, 256, 2048] {
                let Some(index) = anchor.checked_sub(backoff).and_then(find_anchor) else { break };
                let Sample { offset, pts, dts, .. } = self.samples[index];
                if self.demuxer.seek_to_packet(offset, pts.or(dts))? {
                    self.buffered_packet = find_packet(&mut self.demuxer, &self.samples[anchor])?;
                    if self.buffered_packet.is_some() {
                        return Ok(anchor);
                    }
                }
            }
        }
        self.buffered_packet = None;
        let demuxer = Demuxer::open_video(self.reader, self.demuxer.container)?;
        // An alpha track is not the main stream.
        self.demuxer = match demuxer.container.has_packet_index() {
            true => demuxer.select_stream(self.demuxer.stream().index(), None),
            false => demuxer,
        };
        Ok(0)
    }
}

/// Reads up to the packet of `sample`, or returns `None` after passing its file offset.
fn find_packet(demuxer: &mut Demuxer<'_>, sample: &Sample) -> Result<Option<Packet>> {
    while let Some(packet) = demuxer.read_packet()? {
        if packet.offset() > sample.offset {
            break;
        }
        // An edit list can play the same bytes twice, and the packets of a page share an offset.
        // Estimated timestamps are not compared, because they depend on where reading began.
        let has_same_pts = demuxer.container.seeks_by_offset()
            || sample.pts.is_none()
            || packet.pts().is_none_or(|pts| Some(pts) == sample.pts);
        if packet.offset() == sample.offset && packet.size() == sample.size && has_same_pts {
            return Ok(Some(packet));
        }
    }
    Ok(None)
}
