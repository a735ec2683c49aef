//! Detects the image format from the first bytes of a file.

use std::io::Read;

use super::error::DecodeResult;
use super::image_crate::{is_tga, open_ico, open_pnm, open_qoi, open_tga};
use super::row_decoder::OpenedImage;
use super::{bmp, gif, heif, ifd, jpeg, jpeg_xl, jpeg2000, png, tiff, webp};
use crate::decode::Reader;
use crate::error::Result;
use crate::limits::Limits;

/// Covers the XML declaration and comments at the start of an SVG file.
const HEAD_BYTES: u64 = 1024;

/// Reads an image's header. The limits bound the allocations for that.
type OpenFn = for<'a> fn(Reader<'a>, &Limits) -> DecodeResult<OpenedImage<'a>>;

pub(super) struct Format {
    pub name: &'static str,
    /// `None` for a known format that is neither video nor a supported image.
    pub open: Option<OpenFn>,
    pub is_animated: fn(Reader<'_>) -> DecodeResult<bool>,
}

impl Format {
    fn new(name: &'static str, open: Option<OpenFn>) -> Self {
        Self { name, open, is_animated: |_| Ok(false) }
    }

    /// Returns `None` for video and for unknown content.
    pub fn from_content(reader: &Reader<'_>) -> Result<Option<Self>> {
        let mut head = Vec::with_capacity(HEAD_BYTES as usize);
        reader.clone().take(HEAD_BYTES).read_to_end(&mut head)?;
        Ok(Some(match head[..] {
            [0xff, 0xd8, 0xff, ..] => Self::new("JPEG", Some(|reader, _| jpeg::open(reader))),
            _ if head.starts_with(png::SIGNATURE) => Self::new("PNG", Some(png::open)),
            _ if head.starts_with(b"RIFF") && head.get(8..12) == Some(b"WEBP") => {
                Self { name: "WebP", open: Some(webp::open), is_animated: webp::is_animated }
            }
            _ if head.starts_with(b"GIF87a") || head.starts_with(b"GIF89a") => {
                Self { name: "GIF", open: Some(gif::open), is_animated: gif::is_animated }
            }
            _ if bmp::has_signature(&head) => Self::new("BMP", Some(|reader, _| bmp::open(reader))),
            _ if ifd::has_signature(&head) => Self::new("TIFF", Some(tiff::open)),
            _ if head.get(4..8) == Some(b"ftyp") => return Ok(Self::from_brands(&head)),
            [0xff, 0x4f, 0xff, 0x51, ..] | [0, 0, 0, 12, b'j', b'P', b' ', b' ', ..] => {
                Self::new("JPEG 2000", Some(jpeg2000::open))
            }
            [0xff, 0x0a, ..] | [0, 0, 0, 12, b'J', b'X', b'L', b' ', ..] => {
                Self::new("JPEG XL", Some(jpeg_xl::open))
            }
            [b'P', b'1'..=b'7', b'\t'..=b'\r' | b' ', ..] => Self::new("Netpbm", Some(open_pnm)),
            _ if head.starts_with(b"qoif") => Self::new("QOI", Some(open_qoi)),
            // An MP4 box of 256 bytes starts like this, but has its type at the icon count's offset.
            [0, 0, 1, 0, 1..=255, 0, ..] => Self::new("ICO", Some(open_ico)),
            _ if is_tga(&head, reader.len()) => Self::new("TGA", Some(open_tga)),
            _ => return Ok(detect_unsupported_format(&head).map(|name| Self::new(name, None))),
        }))
    }

    /// HEIF and MP4 both start with an `ftyp` box, whose first brand identifies the format.
    fn from_brands(head: &[u8]) -> Option<Self> {
        let (words, _) = head.as_chunks();
        let brands = words.get(2..words.len().min(u32::from_be_bytes(words[0]) as usize / 4))?;
        // A sequence is a video, which may also contain a still image.
        let is_animated: fn(Reader<'_>) -> _ = match brands.first()? {
            b"avif" | b"heic" | b"heix" | b"heim" | b"heis" | b"mif1" | b"mif2" => |_| Ok(false),
            b"avis" | b"hevc" | b"hevx" | b"msf1" => |_| Ok(true),
            b"crx " => return Some(Self::new("camera raw", None)),
            _ => return None,
        };
        let name = brands.iter().find_map(|brand| match brand {
            [b'a', b'v', b'i', _] => Some("AVIF"),
            [b'h', b'e', ..] => Some("HEIC"),
            _ => None,
        });
        Some(Self { name: name.unwrap_or("HEIF"), open: Some(heif::open), is_animated })
    }
}

/// Returns the name of a known format that is not a supported image.
fn detect_unsupported_format(head: &[u8]) -> Option<&'static str> {
    const SIGNATURES: &[(&[u8], &str)] = &[
        (b"II\xbc\x01", "JPEG XR"),
        (b"%PDF-", "PDF"),
        (b"%!PS", "PostScript"),
        (b"8BPS", "Photoshop"),
        (b"gimp xcf", "GIMP"),
        (b"v/1\x01", "OpenEXR"),
        (b"#?RADIANCE", "Radiance HDR"),
        (b"DDS ", "DDS"),
        (b"FUJIFILMCCD-RAW", "camera raw"),
        (b"IIRO", "camera raw"),
        (b"IIU\0", "camera raw"),
        (b"PK\x03\x04", "ZIP"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"data:", "a data URL"),
        (b"version https://git-lfs", "a Git LFS pointer"),
    ];
    if let Some((_, name)) = SIGNATURES.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Some(name);
    }
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
    let contains = |tag: &[u8]| text.windows(tag.len()).any(|part| part.eq_ignore_ascii_case(tag));
    match text {
        [b'<', ..] if contains(b"<html") || contains(b"<!doctype html") => Some("HTML"),
        [b'<', ..] if contains(b"<svg") => Some("SVG"),
        [b'<', ..] if contains(b"<?xml") => Some("XML"),
        [b'{', rest @ ..] if rest.trim_ascii_start().starts_with(b"\"") => Some("JSON"),
        _ if head.get(128..132) == Some(b"DICM") => Some("DICOM"),
        _ => None,
    }
}
