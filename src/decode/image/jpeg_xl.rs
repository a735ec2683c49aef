//! JPEG XL. For an animation, the first frame is decoded. The decoder applies the orientation.

use std::io::Read;

use jxl_oxide::{AllocTracker, EnumColourEncoding, InitializeResult, JxlImage, RenderingIntent};

use super::buffered;
use super::error::{DecodeError, DecodeResult, corrupt, unsupported};
use super::range_reader::read_range;
use super::row_decoder::{OpenedImage, check_size, run_abandonable};
use super::samples::unpremultiply;
use crate::decode::Reader;
use crate::frame::Channels;
use crate::limits::Limits;
use crate::runtime::allocate_zeroed;
use crate::types::Size;

/// Frames and their tables can be larger than the image, so allocations are limited to this plus
/// four times the estimate.
const MAX_EXTRA_BYTES: usize = 64 << 20;
/// The decoder recurses once for each layer that it blends, so more could overflow the stack.
const MAX_LAYER_COUNT: usize = 128;
/// The step in which frames are loaded, which bounds how many follow the first keyframe.
const FEED_BYTES: u64 = 4096;

pub(super) fn open<'a>(reader: Reader<'a>, limits: &Limits) -> DecodeResult<OpenedImage<'a>> {
    let (header, _) = read_header(&mut reader.clone(), MAX_EXTRA_BYTES)?;
    let size = Size::new(header.width() as usize, header.height() as usize);
    check_size(size, limits)?;
    if header.pixel_format().has_black() {
        return Err(unsupported!("CMYK"));
    }
    let channels = Channels::from_count(header.pixel_format().channels())?;
    let metadata = &header.image_header().metadata;
    let is_premultiplied = channels.count().is_multiple_of(2)
        && metadata.ec_info.iter().find_map(|channel| channel.alpha_associated()) == Some(true);
    // Lossy images are rendered as `f32` in three planes, and most others as `i16`.
    let (colour_count, sample_bytes) = match metadata.xyb_encoded {
        true => (3, 10),
        false => (if metadata.grayscale() { 1 } else { 3 }, 6),
    };
    let sample_count = (colour_count + metadata.ec_info.len()) * size.area();
    let bytes = sample_bytes * sample_count + 2 * reader.len() as usize;
    let is_hdr = header.hdr_type().is_some();
    Ok(buffered::open((size, channels), bytes, is_hdr, move |strip| {
        let (file, is_tone_mapped) =
            (read_range(&reader, 0, reader.len())?, is_hdr && strip.is_tone_mapped);
        // Layers can be numerous and larger than the image, so even a small image can be slow.
        run_abandonable(strip.reservation, move || {
            let mut image = load_first_keyframe(&file, 4 * bytes + MAX_EXTRA_BYTES)?;
            if is_tone_mapped {
                image.request_color_encoding(match channels.count() {
                    1 | 2 => EnumColourEncoding::gray_srgb(RenderingIntent::Relative),
                    _ => EnumColourEncoding::srgb(RenderingIntent::Relative),
                });
            }
            let render = image.render_frame(0)?;
            let (mut stream, len) = (render.stream(), size.area() * channels.count());
            let mut pixels = allocate_zeroed(len)?;
            if stream.channels() as usize != channels.count()
                || stream.write_to_buffer(&mut pixels) != len
            {
                return Err(corrupt!("the frame does not match the header"));
            }
            if is_premultiplied {
                pixels.chunks_exact_mut(channels.count()).for_each(unpremultiply);
            }
            Ok(pixels)
        })
    }))
}

/// Loads the layers of the first keyframe. The decoder may allocate `max_bytes`.
fn load_first_keyframe(mut file: &[u8], max_bytes: usize) -> DecodeResult<JxlImage> {
    let (mut image, mut pending) = read_header(&mut file, max_bytes)?;
    while image.num_loaded_keyframes() == 0 && image.num_loaded_frames() < MAX_LAYER_COUNT {
        if file.by_ref().take(FEED_BYTES).read_to_end(&mut pending)? == 0 {
            return Err(DecodeError::Truncated);
        }
        let consumed_bytes = image.feed_bytes(&pending)?;
        pending.drain(..consumed_bytes);
    }
    let is_loaded = image.num_loaded_keyframes() > 0;
    match image.frame_by_keyframe(0) {
        Some(frame) if is_loaded && frame.index() < MAX_LAYER_COUNT => Ok(image),
        _ => Err(unsupported!("more than {MAX_LAYER_COUNT} layers")),
    }
}

/// Reads at least the image header, in steps that double in size. Also returns the bytes that were
/// read but not consumed. The decoder may allocate `max_bytes`.
fn read_header(reader: &mut impl Read, max_bytes: usize) -> DecodeResult<(JxlImage, Vec<u8>)> {
    let builder = JxlImage::builder().alloc_tracker(AllocTracker::with_limit(max_bytes));
    let (mut parser, mut pending) = (builder.build_uninit(), Vec::new());
    for shift in 10..=MAX_EXTRA_BYTES.ilog2() {
        if reader.by_ref().take(1 << shift).read_to_end(&mut pending)? == 0 {
            break;
        }
        let consumed_bytes = parser.feed_bytes(&pending)?;
        pending.drain(..consumed_bytes);
        // Each attempt decodes the ICC profile from its start, which can take seconds.
        match run_abandonable(&None, move || Ok(parser.try_init()?))? {
            InitializeResult::Initialized(image) => return Ok((image, pending)),
            InitializeResult::NeedMoreData(incomplete) => parser = incomplete,
        }
    }
    Err(DecodeError::Truncated)
}

impl From<Box<dyn std::error::Error + Send + Sync>> for DecodeError {
    fn from(error: Box<dyn std::error::Error + Send + Sync>) -> Self {
        corrupt!("{error}")
    }
}
