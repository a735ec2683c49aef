//! Lists the elements of a file, so that mutations can target their headers and pass the checks of
//! lengths and checksums. It shares no code with the decoders, and accepts corrupt files.

use std::ops::Range;

/// The location and the byte order of an unsigned integer in a file.
#[derive(Clone, Copy)]
pub struct IntegerField {
    pub offset: usize,
    pub byte_count: usize,
    pub big_endian: bool,
}

impl IntegerField {
    fn new_big_endian(offset: usize, byte_count: usize) -> Self {
        Self { offset, byte_count, big_endian: true }
    }

    fn new_little_endian(offset: usize, byte_count: usize) -> Self {
        Self { offset, byte_count, big_endian: false }
    }

    fn get_bit_shift(self, byte: usize) -> usize {
        8 * if self.big_endian { self.byte_count - 1 - byte } else { byte }
    }

    pub fn read(self, file: &[u8]) -> Option<usize> {
        let bytes = file.get(self.offset..)?.get(..self.byte_count)?.iter().enumerate();
        Some(bytes.map(|(index, &byte)| usize::from(byte) << self.get_bit_shift(index)).sum())
    }

    /// Writes the low bytes of `value`, omitting those past the end of `file`.
    pub fn write(self, file: &mut [u8], value: usize) {
        for (index, byte) in file.iter_mut().skip(self.offset).take(self.byte_count).enumerate() {
            *byte = (value >> self.get_bit_shift(index)) as u8;
        }
    }
}

/// A box, chunk, segment, element, packet or entry of a table.
#[derive(Clone)]
pub struct Element {
    pub range: Range<usize>,
    /// The length field that must be updated when the element's size changes.
    pub length: Option<IntegerField>,
}

/// The first element is the entire file.
pub fn list_elements(file: &[u8]) -> Vec<Element> {
    let mut elements = vec![Element { range: 0..file.len(), length: None }];
    let nested: Option<Children> = match file {
        [_, _, _, _, b'f', b't', b'y', b'p', ..] => Some((0, parse_iso_box)),
        [b'R', b'I', b'F', b'F', ..] => Some((0, parse_riff_chunk)),
        [0x89, b'P', b'N', b'G', ..] => Some((8, parse_png_chunk)),
        [0x1a, 0x45, 0xdf, 0xa3, ..] => Some((0, parse_matroska_element)),
        [b'D', b'K', b'I', b'F', ..] => Some((32, parse_ivf_frame)),
        [b'F', b'L', b'V', ..] => Some((13, parse_flv_tag)),
        [0x47, 0x40, ..] => Some((0, |_, _| Some(Header::without_length(188)))),
        _ => None,
    };
    if let Some((start, parser)) = nested {
        collect_elements(file, start..file.len(), parser, &mut elements);
    }
    // Elementary streams and EXIF blocks are found by their signatures, in any container.
    for signature in SIGNATURES {
        let starts = Vec::from_iter(memchr::memmem::find_iter(file, signature).chain([file.len()]));
        elements.extend(
            starts.windows(2).map(|pair| Element { range: pair[0]..pair[1], length: None }),
        );
    }
    for start in memchr::memmem::find_iter(file, b"\xff\xd8\xff").take(MAX_EMBEDDED_FILES) {
        collect_elements(file, start + 2..file.len(), parse_jpeg_segment, &mut elements);
    }
    for signature in [b"II*\0", b"MM\0*", b"II+\0"] {
        for start in memchr::memmem::find_iter(file, signature).take(MAX_EMBEDDED_FILES) {
            elements.extend(list_tiff_entries(file, start).into_iter().flatten());
        }
    }
    elements
}

/// The maximum number of embedded JPEGs or TIFFs parsed per file. Each may extend to its end.
const MAX_EMBEDDED_FILES: usize = 10;

/// MPEG's start code, an Ogg page, GIF's control block and picture, MXF's key, a frame of Y4M, and
/// the frames of FLAC, AAC, MP3 and AC-3.
const SIGNATURES: [&[u8]; 10] = [
    b"\0\0\x01",
    b"OggS",
    b"\x21\xf9\x04",
    b"\0,\0",
    b"\x06\x0e\x2b\x34",
    b"FRAME",
    b"\xff\xf8",
    b"\xff\xf1",
    b"\xff\xf3",
    b"\x0b\x77",
];

/// Parses the header of the element at an offset in a file.
type HeaderParser = fn(&[u8], usize) -> Option<Header>;
/// The offset of an element's children from its start, and their parser.
type Children = (usize, HeaderParser);

struct Header {
    /// The size of the entire element.
    byte_count: usize,
    length: Option<IntegerField>,
    children: Option<Children>,
}

impl Header {
    fn without_length(byte_count: usize) -> Self {
        Self { byte_count, length: None, children: None }
    }

    /// Returns the header of an element that is `uncounted_bytes` larger than its `length` field.
    fn from_length_field(
        file: &[u8],
        length: IntegerField,
        uncounted_bytes: usize,
    ) -> Option<Self> {
        Some(Self {
            length: Some(length),
            ..Self::without_length(length.read(file)? + uncounted_bytes)
        })
    }
}

fn collect_elements(
    file: &[u8],
    mut region: Range<usize>,
    parser: HeaderParser,
    elements: &mut Vec<Element>,
) {
    while let Some(header) = parser(file, region.start)
        && (1..=region.len()).contains(&header.byte_count)
    {
        let range = region.start..region.start + header.byte_count;
        elements.push(Element { range: range.clone(), length: header.length });
        if let Some((offset, parser)) = header.children {
            collect_elements(file, range.start + offset..range.end, parser, elements);
        }
        region.start = range.end;
    }
}

fn parse_iso_box(file: &[u8], offset: usize) -> Option<Header> {
    let children: Option<Children> = match file.get(offset + 4..offset + 8)? {
        b"moov" | b"trak" | b"edts" | b"mdia" | b"minf" | b"dinf" | b"stbl" | b"udta" | b"mvex"
        | b"moof" | b"traf" | b"iprp" | b"ipco" => Some((8, parse_iso_box)),
        b"meta" | b"iref" => Some((12, parse_iso_box)),
        b"iinf" => Some((14, parse_iso_box)),
        b"stsd" | b"dref" => Some((16, parse_iso_box)),
        b"mp4a" | b"alac" => Some((36, parse_iso_box)),
        b"avc1" | b"hvc1" | b"hev1" | b"av01" | b"vp09" | b"mp4v" => Some((86, parse_iso_box)),
        b"mdat" => Some((8, parse_nal_unit)),
        _ => None,
    };
    Some(Header {
        children,
        ..Header::from_length_field(file, IntegerField::new_big_endian(offset, 4), 0)?
    })
}

fn parse_nal_unit(file: &[u8], offset: usize) -> Option<Header> {
    Header::from_length_field(file, IntegerField::new_big_endian(offset, 4), 4)
}

fn parse_riff_chunk(file: &[u8], offset: usize) -> Option<Header> {
    let children: Option<Children> = match file.get(offset..offset + 4)? {
        b"RIFF" | b"LIST" => Some((12, parse_riff_chunk)),
        b"ANMF" => Some((24, parse_riff_chunk)),
        _ => None,
    };
    let header =
        Header::from_length_field(file, IntegerField::new_little_endian(offset + 4, 4), 8)?;
    Some(Header { byte_count: header.byte_count.next_multiple_of(2), children, ..header })
}

fn parse_png_chunk(file: &[u8], offset: usize) -> Option<Header> {
    Header::from_length_field(file, IntegerField::new_big_endian(offset, 4), 12)
}

fn parse_ivf_frame(file: &[u8], offset: usize) -> Option<Header> {
    Header::from_length_field(file, IntegerField::new_little_endian(offset, 4), 12)
}

fn parse_flv_tag(file: &[u8], offset: usize) -> Option<Header> {
    Header::from_length_field(file, IntegerField::new_big_endian(offset + 1, 3), 15)
}

fn parse_jpeg_segment(file: &[u8], offset: usize) -> Option<Header> {
    let is_marker = |pair: &[u8]| matches!(pair, [0xff, 0xc0..=0xcf | 0xd9..=0xfe]);
    match file.get(offset..offset + 2)? {
        // A scan includes its entropy-coded data.
        [0xff, 0xda] => {
            Some(Header::without_length(2 + file[offset + 2..].windows(2).position(is_marker)?))
        }
        pair if is_marker(pair) => {
            Header::from_length_field(file, IntegerField::new_big_endian(offset + 2, 2), 2)
        }
        _ => None,
    }
}

fn parse_matroska_element(file: &[u8], offset: usize) -> Option<Header> {
    /// The IDs of the segment, its info, tracks, clusters and cues, and their nested master
    /// elements.
    const MASTER_IDS: [usize; 12] = [
        0x1853_8067,
        0x1549_a966,
        0x1654_ae6b,
        0x1f43_b675,
        0x1c53_bb6b,
        0xae,
        0xe0,
        0xe1,
        0x55b0,
        0xa0,
        0xbb,
        0xb7,
    ];
    // The first set bit of a variable-length integer gives its width.
    let parse_varint = |offset: usize| {
        Some(IntegerField::new_big_endian(offset, 8 - file.get(offset)?.checked_ilog2()? as usize))
    };
    let id = parse_varint(offset)?;
    let length = parse_varint(offset + id.byte_count)?;
    let header_bytes = id.byte_count + length.byte_count;
    let children = MASTER_IDS
        .contains(&id.read(file)?)
        .then_some((header_bytes, parse_matroska_element as HeaderParser));
    let byte_count = header_bytes + length.read(file)? - (1 << (7 * length.byte_count));
    Some(Header { byte_count, length: Some(length), children })
}

/// Returns the header of the TIFF or BigTIFF at `start`, and the entries of its first IFD.
fn list_tiff_entries(file: &[u8], start: usize) -> Option<impl Iterator<Item = Element>> {
    let big_endian = file[start] == b'M';
    let (offset_bytes, count_bytes, entry_bytes) =
        if file[start + 2] == b'+' { (8, 8, 20) } else { (4, 2, 12) };
    let directory =
        IntegerField { offset: start + offset_bytes, byte_count: offset_bytes, big_endian }
            .read(file)?;
    let directory = start.checked_add(directory)?;
    let entries =
        IntegerField { offset: directory, byte_count: count_bytes, big_endian }.read(file)?;
    let entries = (directory + count_bytes..file.len()).step_by(entry_bytes).take(entries);
    let ranges = entries
        .chain([start, directory])
        .map(move |offset| offset..file.len().min(offset + entry_bytes));
    Some(ranges.map(|range| Element { range, length: None }))
}

/// Recomputes the checksums of PNG chunks and Ogg pages.
pub fn fix_checksums(file: &mut [u8]) {
    if file.starts_with(b"\x89PNG") {
        let mut chunks = Vec::new();
        collect_elements(file, 8..file.len(), parse_png_chunk, &mut chunks);
        for Element { range, .. } in chunks {
            let mut crc = flate2::Crc::new();
            crc.update(&file[range.start + 4..range.end - 4]);
            IntegerField::new_big_endian(range.end - 4, 4).write(file, crc.sum() as usize);
        }
    }
    let pages = Vec::from_iter(memchr::memmem::find_iter(file, b"OggS").chain([file.len()]));
    for page in pages.windows(2) {
        let (page, field) = (&mut file[page[0]..page[1]], IntegerField::new_little_endian(22, 4));
        field.write(page, 0);
        let divide = |crc: u32, _| (crc << 1) ^ ((crc >> 31) * 0x04c1_1db7);
        let crc =
            page.iter().fold(0, |crc, &byte| (0..8).fold(crc ^ (u32::from(byte) << 24), divide));
        field.write(page, crc as usize);
    }
}
