//! Reads the properties of a video track that some or all FFmpeg versions do not export.

use super::boxes::BoxReader;
use crate::decode::Reader;
use crate::error::Result;

/// The fields of a video sample entry, which precede its boxes.
const VIDEO_ENTRY_BYTES: u64 = 78;

/// The version, flags and type in the `auxi` box of an alpha track, which older files lack.
const ALPHA_TYPE: &[u8; 48] = b"\0\0\0\0urn:mpeg:mpegB:cicp:systems:auxiliary:alpha\0";

#[derive(Default)]
pub(crate) struct TrackDescription {
    /// The width and height of the crop, and the offsets of its centre from the picture's.
    pub clean_aperture: Option<[f64; 4]>,
    pub sample_aspect_ratio: Option<f64>,
    pub alpha_track_id: Option<u32>,
    pub is_premultiplied: bool,
}

impl TrackDescription {
    pub fn read(reader: &Reader<'_>, track_id: u32) -> Result<Self> {
        let (mut file, mut description) = (BoxReader::new(reader.clone(), false)?, Self::default());
        let mut movie = file.find_box(0..reader.len(), &[b"moov"])?;
        let to_ratio = |[numerator, denominator]: [u32; 2]| {
            f64::from(numerator as i32) / f64::from(denominator)
        };
        while let Some((kind, track)) = file.read_box(&mut movie)? {
            if &kind != b"trak" {
                continue;
            }
            let header: [u32; 6] = file.find_words(&track, &[b"tkhd"])?.unwrap_or_default();
            let id = if header[0] >> 24 == 1 { header[5] } else { header[3] };
            if id != track_id && file.find_words(&track, &[b"tref", b"auxl"])? != Some([track_id]) {
                continue;
            }
            let entries = file.find_box(track.clone(), &[b"mdia", b"minf", b"stbl", b"stsd"])?;
            let Some((_, entry)) = file.read_box(&mut (entries.start + 8..entries.end))? else {
                continue;
            };
            let boxes = entry.start + VIDEO_ENTRY_BYTES..entry.end;
            if id == track_id {
                let fractions = file.find_words::<8>(&boxes, &[b"clap"])?;
                description.clean_aperture =
                    fractions.map(|words| bytemuck::cast::<_, [_; 4]>(words).map(to_ratio));
                description.sample_aspect_ratio =
                    file.find_words(&boxes, &[b"pasp"])?.map(to_ratio);
                description.is_premultiplied =
                    !file.find_box(track, &[b"tref", b"prem"])?.is_empty();
            } else if (file.find_words::<12>(&boxes, &[b"auxi"])?)
                .is_none_or(|words| words.map(u32::to_be_bytes).as_flattened() == ALPHA_TYPE)
            {
                description.alpha_track_id = Some(id);
            }
        }
        Ok(description)
    }
}
