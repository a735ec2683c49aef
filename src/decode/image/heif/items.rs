//! The tables of a HEIF file (ISO/IEC 23008-12): items, their locations, properties and references.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::boxes::{Body, FourCc, find_box, require_box};
use crate::decode::image::error::{DecodeResult, corrupt, unsupported};
use crate::decode::image::range_reader::RangeReader;

/// A photo's tables take a few kilobytes, and those of a 200 MP grid tens of kilobytes.
const MAX_META_BYTES: u64 = 2 << 20;
/// The `meta` box is typically the second or third top-level box.
const MAX_LEADING_BOX_COUNT: usize = 64;
const MAX_BOX_HEADER_BYTES: u64 = 16;

/// The ranges to which item offsets are relative, by construction method: the file and `idat`.
type Areas = [Option<Range<u64>>; 2];

/// The body of the `meta` box, which holds the tables.
pub(super) struct Meta {
    bytes: Vec<u8>,
    position: u64,
    file_bytes: u64,
}

impl Meta {
    /// Returns the byte range in the file of `part`, which is a slice of `bytes`.
    fn get_file_range(&self, part: Body<'_>) -> Range<u64> {
        let start = self.position + (part.0.as_ptr().addr() - self.bytes.as_ptr().addr()) as u64;
        start..start + part.0.len() as u64
    }
}

pub(super) fn read_meta(file: &mut RangeReader<'_>) -> DecodeResult<Meta> {
    let mut position = 0;
    for _ in 0..MAX_LEADING_BOX_COUNT {
        let mut bytes = Vec::new();
        file.append_range(position, MAX_BOX_HEADER_BYTES, &mut bytes)?;
        let mut header = Body(&bytes);
        let (kind, len) = header.read_box_header()?;
        position += MAX_BOX_HEADER_BYTES - header.0.len() as u64;
        let len = len.unwrap_or(file.file_bytes() - position);
        if &kind == b"meta" {
            if len > MAX_META_BYTES {
                return Err(unsupported!("a meta box of {len} bytes"));
            }
            bytes.clear();
            file.append_range(position, len, &mut bytes)?;
            return Ok(Meta { bytes, position, file_bytes: file.file_bytes() });
        }
        position = position.saturating_add(len);
        if position == file.file_bytes() {
            break;
        }
    }
    Err(unsupported!("no still image (missing meta box)"))
}

#[derive(Default)]
pub(super) struct Item<'a> {
    pub kind: FourCc,
    /// In the order in which transformative properties apply.
    pub properties: Vec<(FourCc, Body<'a>)>,
    /// The items to which this one refers, in order, each with the kind of the reference.
    references: Vec<(FourCc, u64)>,
    pub content: Content,
}

/// The offsets and lengths of an item's extents in the file. `None` if the data is in another item
/// or in another file, which is never opened.
#[derive(Clone, Default)]
pub(super) struct Content(Option<Arc<[(u64, u64)]>>);

impl Content {
    pub fn read(&self, file: &mut RangeReader<'_>) -> DecodeResult<Vec<u8>> {
        let mut bytes = Vec::new();
        for &(offset, len) in self.0.as_deref().ok_or_else(|| unsupported!("external item data"))? {
            file.append_range(offset, len, &mut bytes)?;
        }
        Ok(bytes)
    }
}

impl Item<'_> {
    pub fn get_references(&self, reference_type: &FourCc) -> impl Iterator<Item = u64> {
        self.references.iter().filter(move |(kind, _)| kind == reference_type).map(|&(_, id)| id)
    }
}

pub(super) struct Items<'a> {
    pub primary: u64,
    by_id: HashMap<u64, Item<'a>>,
}

impl<'a> Items<'a> {
    pub fn parse(meta: &'a Meta) -> DecodeResult<Self> {
        let mut body = Body(&meta.bytes);
        body.read_version()?;
        let tables = body.read_children()?;
        let mut pitm = require_box(&tables, b"pitm")?;
        let (version, _) = pitm.read_version()?;
        let primary = pitm.read_uint(get_id_bytes(version >= 1))?;
        let mut items = Self { primary, by_id: HashMap::new() };
        items.parse_item_types(require_box(&tables, b"iinf")?)?;
        let idat = find_box(&tables, b"idat").map(|idat| meta.get_file_range(idat));
        items.parse_locations(require_box(&tables, b"iloc")?, [Some(0..meta.file_bytes), idat])?;
        items.parse_properties(require_box(&tables, b"iprp")?)?;
        find_box(&tables, b"iref").map(|iref| items.parse_references(iref)).transpose()?;
        Ok(items)
    }

    pub fn get(&self, id: u64) -> DecodeResult<&Item<'a>> {
        self.by_id.get(&id).ok_or_else(|| corrupt!("missing item {id}"))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Item<'a>)> {
        self.by_id.iter().map(|(&id, item)| (id, item))
    }

    fn entry(&mut self, id: u64) -> &mut Item<'a> {
        self.by_id.entry(id).or_default()
    }

    fn parse_item_types(&mut self, mut iinf: Body<'a>) -> DecodeResult<()> {
        let (version, _) = iinf.read_version()?;
        let _count = iinf.read_bytes(get_id_bytes(version >= 1))?;
        for (_, mut infe) in iinf.read_children()? {
            let (version, _) = infe.read_version()?;
            if version >= 2 {
                let id = infe.read_uint(get_id_bytes(version >= 3))?;
                let _protection = infe.read_bytes(2)?;
                self.entry(id).kind = infe.read_fourcc()?;
            }
        }
        Ok(())
    }

    fn parse_locations(&mut self, mut iloc: Body<'a>, areas: Areas) -> DecodeResult<()> {
        let (version, _) = iloc.read_version()?;
        let widths = iloc.read_usize(2)?;
        let [offset_bytes, len_bytes, base_bytes, index_bytes] =
            [12, 8, 4, 0].map(|shift| widths >> shift & 15);
        for _ in 0..iloc.read_uint(get_id_bytes(version >= 2))? {
            let item = self.entry(iloc.read_uint(get_id_bytes(version >= 2))?);
            let method = if version >= 1 { iloc.read_usize(2)? & 15 } else { 0 };
            let is_internal = iloc.read_uint(2)? == 0;
            let area = areas.get(method).cloned().flatten().filter(|_| is_internal);
            let (base, count) = (iloc.read_uint(base_bytes)?, iloc.read_uint(2)?);
            if count > 1 && len_bytes == 0 {
                return Err(corrupt!("an item has several extents without lengths"));
            }
            let mut extents = Vec::new();
            for _ in 0..count {
                iloc.read_bytes(if version >= 1 { index_bytes } else { 0 })?;
                extents.push((iloc.read_uint(offset_bytes)?, iloc.read_uint(len_bytes)?));
            }
            item.content = Content(area.map(|area| {
                let to_file_range = |(offset, len): (u64, u64)| {
                    let start = area.start.saturating_add(base).saturating_add(offset);
                    (start, if len == 0 { area.end.saturating_sub(start) } else { len })
                };
                extents.into_iter().map(to_file_range).collect()
            }));
        }
        Ok(())
    }

    fn parse_properties(&mut self, iprp: Body<'a>) -> DecodeResult<()> {
        let tables = iprp.read_children()?;
        let properties = require_box(&tables, b"ipco")?.read_children()?;
        for (_, mut ipma) in tables.into_iter().filter(|(kind, _)| kind == b"ipma") {
            let (version, flags) = ipma.read_version()?;
            // The top bit of an index, which counts from 1, marks the property as essential.
            let (index_bytes, mask) = if flags & 1 == 1 { (2, 0x7fff) } else { (1, 0x7f) };
            for _ in 0..ipma.read_uint(4)? {
                let item = self.entry(ipma.read_uint(get_id_bytes(version >= 1))?);
                for _ in 0..ipma.read_uint(1)? {
                    if let Some(index) = (ipma.read_usize(index_bytes)? & mask).checked_sub(1) {
                        let property = properties.get(index);
                        item.properties
                            .push(*property.ok_or_else(|| corrupt!("missing property"))?);
                    }
                }
            }
        }
        Ok(())
    }

    fn parse_references(&mut self, mut iref: Body<'a>) -> DecodeResult<()> {
        let bytes = get_id_bytes(iref.read_version()?.0 >= 1);
        for (kind, mut body) in iref.read_children()? {
            let item = self.entry(body.read_uint(bytes)?);
            for _ in 0..body.read_uint(2)? {
                item.references.push((kind, body.read_uint(bytes)?));
            }
        }
        Ok(())
    }
}

/// Later versions of each table have wider identifiers and counts.
fn get_id_bytes(is_wide: bool) -> usize {
    if is_wide { 4 } else { 2 }
}
