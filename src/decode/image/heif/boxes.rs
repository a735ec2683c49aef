//! The syntax of ISO/IEC 14496-12: big-endian numbers in nested boxes.

use crate::decode::image::error::{DecodeResult, corrupt};
use crate::decode::peek::parse_big_endian;

pub(super) type FourCc = [u8; 4];

/// The unread bytes of a box.
#[derive(Clone, Copy)]
pub(super) struct Body<'a>(pub &'a [u8]);

impl<'a> Body<'a> {
    pub fn read_bytes(&mut self, len: usize) -> DecodeResult<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(|| corrupt!("a box is too short"))
    }

    /// Reads an unsigned integer of `len` bytes, up to 8. A `len` of 0 yields 0.
    pub fn read_uint(&mut self, len: usize) -> DecodeResult<u64> {
        self.read_bytes(len).map(parse_big_endian)
    }

    pub fn read_usize(&mut self, len: usize) -> DecodeResult<usize> {
        Ok(self.read_uint(len)? as usize)
    }

    /// Reads a signed numerator and an unsigned denominator.
    pub fn read_fraction(&mut self) -> DecodeResult<f64> {
        Ok(f64::from(self.read_uint(4)? as i32) / self.read_uint(4)? as f64)
    }

    pub fn read_fourcc(&mut self) -> DecodeResult<FourCc> {
        Ok((self.read_uint(4)? as u32).to_be_bytes())
    }

    /// Reads the version and the flags at the start of a full box.
    pub fn read_version(&mut self) -> DecodeResult<(u64, u64)> {
        Ok((self.read_uint(1)?, self.read_uint(3)?))
    }

    /// Reads the type of the next box and the length of its body, which is `None` if it extends to
    /// the end.
    pub fn read_box_header(&mut self) -> DecodeResult<(FourCc, Option<u64>)> {
        let (size, kind) = (self.read_uint(4)?, self.read_fourcc()?);
        let body = match size {
            0 => return Ok((kind, None)),
            1 => self.read_uint(8)?.checked_sub(16),
            _ => size.checked_sub(8),
        };
        Ok((kind, Some(body.ok_or_else(|| corrupt!("a box is shorter than its header"))?)))
    }

    /// Parses the remaining bytes as boxes.
    pub fn read_children(mut self) -> DecodeResult<Vec<(FourCc, Self)>> {
        let mut children = Vec::new();
        while self.0.len() >= 8 {
            let (kind, len) = self.read_box_header()?;
            let len = len.map_or(self.0.len(), |len| len as usize);
            children.push((kind, Self(self.read_bytes(len)?)));
        }
        Ok(children)
    }
}

type Boxes<'a> = [(FourCc, Body<'a>)];

pub(super) fn find_box<'a>(boxes: &Boxes<'a>, box_type: &FourCc) -> Option<Body<'a>> {
    boxes.iter().find(|(kind, _)| kind == box_type).map(|&(_, body)| body)
}

pub(super) fn require_box<'a>(boxes: &Boxes<'a>, box_type: &FourCc) -> DecodeResult<Body<'a>> {
    find_box(boxes, box_type).ok_or_else(|| corrupt!("missing {} box", box_type.escape_ascii()))
}
