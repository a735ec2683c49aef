//! Decodes the separate pictures whose luma is the alpha of a WebM or AVIF video.

use super::bitstream::Syntax;
use super::cursor::Cursor;
use super::presentation::AlphaSource;
use super::sample::Sample;
use super::zero_fill;
use crate::decode::Reader;
use crate::decode::ffmpeg::{Codec, Container, Crop, Decoder, Demuxer, Picture};
use crate::error::Result;
use crate::frame::{Channels, Frame, Plane, composite_over_white};
use crate::limits::Limits;
use crate::runtime::allocate_zeroed;

/// Sample `i` holds the alpha of the video's sample `i`, but the keyframes may differ.
pub(super) struct AlphaLayer {
    source: AlphaSource,
    codec: Codec,
    samples: Vec<Sample>,
}

impl AlphaLayer {
    /// Reads the metadata of up to `sample_count` packets. Returns `None` if none has alpha,
    /// as in a WebM that only declares it.
    pub fn scan(
        source: AlphaSource,
        reader: &Reader<'_>,
        container: Container,
        sample_count: usize,
    ) -> Result<Option<Self>> {
        let (mut demuxer, mut samples) = (open_demuxer(source, reader, container)?, Vec::new());
        let codec = demuxer.stream().codec()?;
        let syntax = Syntax::new(codec.id(), codec.extradata());
        let mut has_alpha = matches!(source, AlphaSource::Track { .. });
        while samples.len() < sample_count
            && let Some(packet) = demuxer.read_packet()?
        {
            let mut sample = Sample::from_packet(&packet, &mut demuxer);
            if let AlphaSource::BlockAddition = source {
                let alpha = packet.get_alpha_bytes();
                has_alpha |= !alpha.is_empty();
                sample.is_keyframe = match (syntax, alpha) {
                    (Syntax::Av1, _) => !syntax.find_sequence_headers(alpha).is_empty(),
                    // The sync code of a VP8 or VP9 keyframe.
                    (_, [_, _, _, 0x9d, 0x01, 0x2a, ..] | [_, 0x49, 0x83, 0x42, ..]) => true,
                    _ => sample.is_keyframe && alpha.is_empty(),
                };
            }
            samples.push(sample);
        }
        Ok(has_alpha.then_some(Self { source, codec, samples }))
    }
}

fn open_demuxer<'a>(
    source: AlphaSource,
    reader: &Reader<'a>,
    container: Container,
) -> Result<Demuxer<'a>> {
    let demuxer = Demuxer::open_video(reader, container)?;
    Ok(match source {
        AlphaSource::BlockAddition => demuxer,
        AlphaSource::Track { stream_index, .. } => demuxer.select_stream(stream_index, None),
    })
}

pub(super) enum Alpha {
    Opaque,
    Picture(Picture),
    Corrupt,
}

/// The codecs with a separate alpha do not reorder pictures, so it reads forwards within a GOP.
pub(super) struct AlphaDecoder<'t, 'a> {
    layer: &'t AlphaLayer,
    syntax: Syntax,
    cursor: Cursor<'t, 'a>,
    decoder: Decoder,
    next_sample: usize,
    /// Whether a sample between the last keyframe and `next_sample` is corrupt.
    is_corrupt: bool,
}

impl<'t, 'a> AlphaDecoder<'t, 'a> {
    pub fn new(
        layer: &'t AlphaLayer,
        reader: &'t Reader<'a>,
        container: Container,
        limits: &Limits,
    ) -> Result<Self> {
        let syntax = Syntax::new(layer.codec.id(), layer.codec.extradata());
        let demuxer = open_demuxer(layer.source, reader, container)?;
        let cursor = Cursor::new(reader, &layer.samples, syntax, demuxer, Some(0));
        let decoder = Decoder::new(&layer.codec, limits)?;
        Ok(Self { layer, syntax, cursor, decoder, next_sample: 0, is_corrupt: false })
    }

    /// Returns the alpha of the video's sample `target`, after `crop`.
    pub fn decode_sample(&mut self, target: usize, crop: Option<Crop>) -> Result<Alpha> {
        let Some(samples) = self.layer.samples.get(..=target) else { return Ok(Alpha::Corrupt) };
        let keyframe = samples.iter().rposition(|sample| sample.is_keyframe).unwrap_or(0);
        if !(keyframe + 1..=target).contains(&self.next_sample) {
            self.decoder.flush_pictures()?;
            (self.next_sample, self.is_corrupt) = (keyframe, false);
        }
        let mut alpha = Alpha::Corrupt;
        while self.next_sample <= target && !self.is_corrupt {
            let (index, sample) = (self.next_sample, &samples[self.next_sample]);
            (self.next_sample, alpha) = (index + 1, Alpha::Corrupt);
            self.is_corrupt = sample.is_incomplete || (sample.is_after_gap && index > keyframe);
            let Some(mut packet) = self.cursor.read_packet(index)? else {
                self.is_corrupt = true;
                break;
            };
            if let AlphaSource::BlockAddition = self.layer.source {
                packet = packet.copy_alpha_packet()?;
            }
            if packet.size() == 0 {
                alpha = Alpha::Opaque;
            }
            self.is_corrupt |= zero_fill::has_missing_data(self.syntax, packet.bytes());
            let mut output = self.decoder.decode_packet(packet, Some(index))?;
            self.is_corrupt |= output.has_error || output.pictures.iter().any(Picture::is_corrupt);
            let picture =
                output.pictures.pop().filter(|picture| picture.sample_index() == Some(index));
            alpha = picture.map_or(alpha, |picture| Alpha::Picture(picture.with_crop(crop)));
        }
        Ok(if self.is_corrupt { Alpha::Corrupt } else { alpha })
    }

    /// Passes `colour`, composited over white, to `sink`. `alpha` has the same size.
    pub fn composite_frame(
        &self,
        colour: &Frame<'_>,
        alpha: &Picture,
        sink: impl FnOnce(&Frame<'_>) -> Result<()>,
    ) -> Result<()> {
        let (size, opacities) = (colour.size(), alpha.copy_luma()?);
        if opacities.iter().all(|&opacity| opacity == u8::MAX) {
            return sink(colour);
        }
        let is_premultiplied =
            matches!(self.layer.source, AlphaSource::Track { is_premultiplied: true, .. });
        let (mut rgb, read_pixel) = (allocate_zeroed(3 * size.area())?, colour.pixel_reader());
        for (index, (pixel, opacity)) in rgb.as_chunks_mut().0.iter_mut().zip(opacities).enumerate()
        {
            *pixel = read_pixel(index % size.width, index / size.width).map(|sample| {
                match is_premultiplied {
                    true => sample.saturating_add(u8::MAX - opacity),
                    false => composite_over_white(sample, opacity),
                }
            });
        }
        sink(&Frame::packed(Plane::host(&rgb, 3 * size.width), size, Channels::Rgb)?)
    }
}
