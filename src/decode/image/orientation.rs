//! The orientation in EXIF and XMP metadata. Where a file has both, EXIF takes precedence.

use std::io::Cursor;

use super::ifd::Directory;
use crate::types::Orientation;

pub(super) const ORIENTATION_TAG: u64 = 274;
/// The part of a metadata block that is searched.
pub(super) const MAX_METADATA_BYTES: u64 = 1 << 20;

/// Like image viewers, ignores corruption outside the orientation's entry in `block`.
pub(super) fn parse_exif(block: &[u8]) -> Option<Orientation> {
    // JPEG requires this prefix, and some writers carry it over to formats that forbid it.
    let tiff = Cursor::new(block.strip_prefix(b"Exif\0\0").unwrap_or(block));
    let value = Directory::read(tiff).ok()?.read_value(ORIENTATION_TAG).ok()??;
    Some(Orientation::from_exif(value as u32))
}

/// Finds the orientation in `packet`, as an attribute or an element.
pub(super) fn parse_xmp(packet: &[u8]) -> Option<Orientation> {
    const PROPERTY: &[u8] = b"tiff:Orientation";
    memchr::memmem::find_iter(packet, PROPERTY).find_map(|offset| {
        match packet[offset + PROPERTY.len()..] {
            [b'=', b'"', digit, ..] | [b'>', digit, ..] => {
                char::from(digit).to_digit(10).map(Orientation::from_exif)
            }
            _ => None,
        }
    })
}
