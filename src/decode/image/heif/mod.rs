//! AVIF and HEIC: images coded as AV1 or HEVC in a HEIF container.
//!
//! FFmpeg decodes the tiles. This module parses the container, because FFmpeg 5.1 supports no HEIC,
//! grids, alpha or rotation in it.

mod boxes;
mod codec;
mod convert;
mod items;
mod layer;
mod planes;

use self::boxes::find_box;
use self::codec::Codec;
use self::convert::Converter;
use self::items::{Item, Items};
use self::layer::Layer;
use super::error::{DecodeResult, unsupported};
use super::range_reader::RangeReader;
use super::row_decoder::{OpenedImage, RowDecoder, Strip, check_size};
use crate::decode::Reader;
use crate::frame::{Channels, Transfer};
use crate::limits::Limits;
use crate::types::{Orientation, Size};

/// The `auxC` types of an alpha image, as opposed to a depth or HDR gain map.
const ALPHA_TYPES: [&[u8]; 2] =
    [b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha\0", b"urn:mpeg:hevc:2015:auxid:1\0"];

pub(super) fn open<'a>(reader: Reader<'a>, limits: &Limits) -> DecodeResult<OpenedImage<'a>> {
    let mut file = RangeReader::new(reader);
    let meta = items::read_meta(&mut file)?;
    let items = Items::parse(&meta)?;
    let primary = items.get(items.primary)?;
    let colour = Layer::from_item(&items, primary, &mut file, limits)?;
    let (window, orientation) = read_transforms(primary, colour.size)?;
    check_size(window.size, limits)?;

    let alpha_item = items.iter().filter(|(_, item)| is_alpha(item, items.primary));
    let alpha_item = alpha_item.min_by_key(|&(id, _)| id);
    let is_premultiplied = primary.get_references(b"prem").next().is_some();
    let alpha = alpha_item.map(|(_, item)| Layer::from_item(&items, item, &mut file, limits));
    let alpha = alpha.transpose()?;
    if alpha.as_ref().is_some_and(|alpha| alpha.size != colour.size) {
        return Err(unsupported!("the alpha and colour images differ in size"));
    }
    let channels = if alpha.is_some() { Channels::Rgba } else { Channels::Rgb };
    // The layers are decoded in turn, and their planes are kept.
    let layers = || std::iter::once(&colour).chain(&alpha);
    let decoder_bytes = layers().map(Layer::plane_bytes).sum::<usize>()
        + layers().map(Layer::estimate_codec_bytes).max().unwrap_or(0);
    let row_decoder =
        Box::new(HeifDecoder { file, colour, alpha, is_premultiplied, window, converter: None });
    Ok(OpenedImage { size: window.size, orientation, channels, decoder_bytes, row_decoder })
}

fn is_alpha(item: &Item<'_>, primary_id: u64) -> bool {
    let name = find_box(&item.properties, b"auxC").and_then(|body| body.0.get(4..));
    item.get_references(b"auxl").any(|id| id == primary_id)
        && name.is_some_and(|name| ALPHA_TYPES.iter().any(|alpha| name.starts_with(alpha)))
}

/// The displayed rectangle of the decoded image.
#[derive(Clone, Copy)]
struct CropRect {
    left: usize,
    top: usize,
    size: Size,
}

/// Returns the crop and orientation of `item`. They override its EXIF orientation, which is a copy.
fn read_transforms(item: &Item<'_>, size: Size) -> DecodeResult<(CropRect, Orientation)> {
    let mut window = CropRect { left: 0, top: 0, size };
    let mut orientation = Orientation::UPRIGHT;
    for &(kind, mut body) in &item.properties {
        let compose = |exif_value| orientation.then(Orientation::from_exif(exif_value));
        match &kind {
            // Quarter turns counterclockwise, and a vertical or horizontal flip.
            b"irot" => orientation = compose([1, 8, 3, 6][body.read_usize(1)? & 3]),
            b"imir" => orientation = compose([4, 2][body.read_usize(1)? & 1]),
            b"clap" => {
                let mut read_fraction = || body.read_fraction();
                let crop = [read_fraction()?, read_fraction()?, read_fraction()?, read_fraction()?];
                window = apply_crop(window, orientation, crop).unwrap_or(window);
            }
            _ => {}
        }
    }
    Ok((window, orientation))
}

/// Applies a clean aperture `crop`: a size, and the offset of its centre from the centre of
/// `window` after `orientation`. Returns `None` if it exceeds `window`, in which case viewers
/// ignore it.
fn apply_crop(window: CropRect, orientation: Orientation, crop: [f64; 4]) -> Option<CropRect> {
    let [width, height, offset_x, offset_y] = crop;
    let get_span = |full_len: usize, crop_len: f64, shift: f64| {
        let first = ((full_len as f64 - crop_len) / 2.0 + shift).floor();
        let last = first + crop_len.round() - 1.0;
        (0.0 <= first && first <= last && last < full_len as f64).then_some([first, last])
    };
    let displayed = orientation.turn(window.size);
    let xs = get_span(displayed.width, width, offset_x)?;
    let ys = get_span(displayed.height, height, offset_y)?;
    let [(x0, y0), (x1, y1)] =
        [0, 1].map(|end| orientation.locate(xs[end] as usize, ys[end] as usize, window.size));
    Some(CropRect {
        left: window.left + x0.min(x1),
        top: window.top + y0.min(y1),
        size: Size::new(x0.abs_diff(x1) + 1, y0.abs_diff(y1) + 1),
    })
}

struct HeifDecoder<'a> {
    file: RangeReader<'a>,
    colour: Layer,
    alpha: Option<Layer>,
    is_premultiplied: bool,
    window: CropRect,
    converter: Option<Converter>,
}

impl RowDecoder for HeifDecoder<'_> {
    fn is_hdr(&self) -> bool {
        self.colour.tags.is_some_and(|tags| tags.transfer != Transfer::Sdr)
    }

    fn decode_strip(&mut self, strip: Strip<'_>) -> DecodeResult<()> {
        let converter = match &mut self.converter {
            Some(converter) => converter,
            slot => {
                let mut colour = self.colour.decode(&mut self.file, strip.reservation)?;
                if !strip.is_tone_mapped {
                    colour.tags.transfer = Transfer::Sdr;
                }
                let decode = |layer: &Layer| layer.decode(&mut self.file, strip.reservation);
                let alpha = self.alpha.as_ref().map(decode).transpose()?;
                let is_avif = matches!(self.colour.codec, Codec::Av1);
                slot.insert(Converter::new(colour, alpha, self.is_premultiplied, is_avif)?)
            }
        };
        for (y, row) in strip.into_rows() {
            converter.write_row(self.window.left, self.window.top + y, row);
        }
        Ok(())
    }
}
