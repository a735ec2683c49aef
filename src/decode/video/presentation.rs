//! The crop and the alpha that a container declares for a video stream.
//!
//! FFmpeg exports the crop only from 7.1 on, so the headers are parsed for every version.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::decode::Reader;
use crate::decode::ffmpeg::{Crop, Demuxer};
use crate::decode::mp4::TrackDescription;
use crate::decode::peek::parse_big_endian;
use crate::error::Result;
use crate::types::Size;

/// The IDs of Matroska's elements.
const SEGMENT: u64 = 0x1853_8067;
const TRACKS: u64 = 0x1654_ae6b;
const TRACK_ENTRY: u64 = 0xae;
const VIDEO: u64 = 0xe0;
const ALPHA_MODE: u64 = 0x53c0;
const PIXEL_SIZE: [u64; 2] = [0xb0, 0xba];
const DISPLAY_SIZE: [u64; 2] = [0x54b0, 0x54ba];
const CROP_LEFT_TOP_RIGHT_BOTTOM: [u64; 4] = [0x54cc, 0x54bb, 0x54dd, 0x54aa];

/// Where the pictures are stored whose luma is the video's alpha.
#[derive(Clone, Copy)]
pub(super) enum AlphaSource {
    /// WebM: in the side data of each packet.
    BlockAddition,
    /// AVIF: in another track.
    Track { stream_index: usize, is_premultiplied: bool },
}

#[derive(Default)]
pub(super) struct Presentation {
    pub crop: Option<Crop>,
    /// The width of a pixel divided by its height.
    pub sample_aspect_ratio: Option<f64>,
    pub alpha_source: Option<AlphaSource>,
}

impl Presentation {
    /// Describes the selected stream of `demuxer`, whose first picture has `size`.
    pub fn read(reader: &Reader<'_>, demuxer: &Demuxer<'_>, size: Size) -> Result<Self> {
        let mut presentation = match demuxer.container.name() {
            "mov" => Self::read_mp4(reader, demuxer, size)?,
            "matroska" => Self::read_matroska(reader, demuxer.stream().index(), size)?,
            _ => Self::default(),
        };
        let is_mp4 = demuxer.container.name() == "mov";
        // With a crop, FFmpeg may divide the display size by the uncropped size.
        if presentation.crop.is_none() || (is_mp4 && presentation.sample_aspect_ratio.is_none()) {
            presentation.sample_aspect_ratio = demuxer.stream().sample_aspect_ratio();
        }
        Ok(presentation)
    }

    fn read_mp4(reader: &Reader<'_>, demuxer: &Demuxer<'_>, size: Size) -> Result<Self> {
        let TrackDescription {
            clean_aperture,
            sample_aspect_ratio,
            alpha_track_id,
            is_premultiplied,
        } = TrackDescription::read(reader, demuxer.stream().id())?;
        let crop = clean_aperture.and_then(|[width, height, offset_x, offset_y]| {
            let left = (size.width as f64 - width) / 2.0 + offset_x;
            let top = (size.height as f64 - height) / 2.0 + offset_y;
            let crop_size = Size::new(width.round() as usize, height.round() as usize);
            Crop::new(size, left as usize, top as usize, crop_size)
                .filter(|_| left >= 0.0 && top >= 0.0)
        });
        let stream_index = alpha_track_id.and_then(|id| demuxer.find_video_stream(Some(id)));
        let alpha_source =
            stream_index.map(|stream_index| AlphaSource::Track { stream_index, is_premultiplied });
        Ok(Self { crop, sample_aspect_ratio, alpha_source })
    }

    fn read_matroska(reader: &Reader<'_>, stream_index: usize, size: Size) -> Result<Self> {
        let mut range = 0..reader.len();
        for (id, index) in [(SEGMENT, 0), (TRACKS, 0), (TRACK_ENTRY, stream_index), (VIDEO, 0)] {
            range = find_element(reader, range, id, index)?;
        }
        let mut values = BTreeMap::new();
        while let Some((id, content)) = read_element(reader, &mut range)? {
            let length = (content.end - content.start).min(8) as usize;
            values.insert(
                id,
                parse_big_endian(&reader.peek::<8>(content.start)?[..length]) as u32 as usize,
            );
        }
        let get_value = |id| values.get(&id).copied().unwrap_or(0);
        let [left, top, right, bottom] = CROP_LEFT_TOP_RIGHT_BOTTOM.map(get_value);
        let [width, height] = PIXEL_SIZE.map(get_value);
        let crop_size =
            Size::new(width.saturating_sub(left + right), height.saturating_sub(top + bottom));
        // If the sizes differ, the bitstream has applied the crop already.
        let crop =
            Crop::new(size, left, top, crop_size).filter(|_| size == Size::new(width, height));
        let [display_width, display_height] = DISPLAY_SIZE.map(|id| get_value(id) as f64);
        // An editor that adds a crop often leaves the display size at the uncropped size.
        let ratio = match DISPLAY_SIZE.map(get_value) == [width, height] {
            true => 1.0,
            false => {
                display_width * crop_size.height as f64 / (display_height * crop_size.width as f64)
            }
        };
        let alpha_source = (get_value(ALPHA_MODE) != 0).then_some(AlphaSource::BlockAddition);
        Ok(Self { crop, sample_aspect_ratio: ratio.is_normal().then_some(ratio), alpha_source })
    }
}

/// Returns the content of element number `index` with this `id` in `range`, or an empty range.
fn find_element(
    reader: &Reader<'_>,
    mut range: Range<u64>,
    id: u64,
    mut index: usize,
) -> Result<Range<u64>> {
    while let Some((element_id, content)) = read_element(reader, &mut range)? {
        if element_id == id {
            let Some(remaining_count) = index.checked_sub(1) else { return Ok(content) };
            index = remaining_count;
        }
    }
    Ok(0..0)
}

/// Removes the first EBML element from `range`, and returns its ID and the range of its content.
fn read_element(reader: &Reader<'_>, range: &mut Range<u64>) -> Result<Option<(u64, Range<u64>)>> {
    if range.is_empty() {
        return Ok(None);
    }
    // The leading zeros of an integer's first byte encode its length.
    let header: [u8; 18] = reader.peek(range.start)?;
    let (id, rest) = header.split_at(header[0].leading_zeros() as usize + 1);
    let size = &rest[..=rest[0].leading_zeros() as usize];
    let start = range.start + (id.len() + size.len()) as u64;
    let unknown_size = (1 << (7 * size.len())) - 1;
    let size = parse_big_endian(size) & unknown_size;
    range.start = if size == unknown_size { range.end } else { range.end.min(start + size) };
    Ok((id.len() <= 4 && start <= range.start)
        .then_some((parse_big_endian(id), start..range.start)))
}
