//! Slices a JPEG file at its restart markers, for parallel decoding. A marker resets the decoder's
//! state, so a copy of the header and the data between two markers form a valid JPEG file.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use crate::decode::Reader;
use crate::error::Result;
use crate::runtime::allocate_zeroed;

const SOF0: u8 = 0xc0;
const SOF1: u8 = 0xc1;
const RST0: u8 = 0xd0;
const EOI: u8 = 0xd9;
const SOS: u8 = 0xda;
const DRI: u8 = 0xdd;

/// Slices are copies, so a larger file is decoded sequentially. A 200 MP photo fits.
pub(in crate::decode::image) const MAX_SLICED_FILE_BYTES: u64 = 64 << 20;
/// Far more than the quantization and Huffman tables need.
const MAX_HEADER_BYTES: usize = 1 << 18;

/// The restart markers of a valid single-scan JPEG file.
pub(in crate::decode::image) struct Restarts<'a> {
    reader: Reader<'a>,
    header: Header,
    /// The file offset of each MCU row that starts a restart interval, then the end offset of the
    /// scan.
    row_offsets: Vec<Option<u64>>,
}

#[derive(Default)]
struct Header {
    /// The header without metadata segments.
    bytes: Vec<u8>,
    height_offset: usize,
    height: usize,
    component_count: u8,
    mcu_height: usize,
    mcus_per_row: usize,
    /// The restart interval, in MCUs.
    interval: usize,
}

impl<'a> Restarts<'a> {
    /// Returns `None` if markers are absent or irregular. The sequential decoder then validates the
    /// file.
    pub fn find(reader: Reader<'a>) -> io::Result<Option<Self>> {
        let mut file = BufReader::new(reader.clone());
        let header = Header::read(&mut file)?.filter(|_| reader.len() <= MAX_SLICED_FILE_BYTES);
        let Some(header) = header else { return Ok(None) };
        let (mcus_per_row, interval) = (header.mcus_per_row, header.interval);
        let mut row_offsets = vec![None; header.height.div_ceil(header.mcu_height)];
        let (mcu_count, start) = (mcus_per_row * row_offsets.len(), file.stream_position()?);
        let mut file = BufReader::with_capacity(128 << 10, file.into_inner());
        let mut position = file.seek(SeekFrom::Start(start))?;
        for (index, mcu) in (0..mcu_count).step_by(interval).enumerate() {
            if mcu % mcus_per_row == 0 {
                row_offsets[mcu / mcus_per_row] = Some(position);
            }
            let expected = if mcu + interval < mcu_count { get_restart_code(index) } else { EOI };
            if read_next_marker(&mut file)? != Some(expected) {
                return Ok(None);
            }
            position = file.stream_position()?;
        }
        row_offsets.push(Some(position));
        Ok(Some(Self { reader, header, row_offsets }))
    }

    pub fn height(&self) -> usize {
        self.header.height
    }

    /// The maximum number of pixel rows between two slice boundaries.
    pub fn max_spacing_rows(&self) -> usize {
        let max_gap = self.row_offsets.split(Option::is_some).map(<[_]>::len).max();
        (max_gap.unwrap_or(0) + 1) * self.header.mcu_height
    }

    /// Returns a JPEG file in which `rows` decode as in the full image, and the index of its first
    /// row.
    pub fn extract_slice(&self, rows: Range<usize>) -> Result<(Vec<u8>, usize)> {
        let Header { ref bytes, height_offset, height, mcu_height, .. } = self.header;
        // Chroma is interpolated vertically, so the slice needs one extra row at each end.
        let top = rows.start.saturating_sub(1) / mcu_height;
        let bottom = (rows.end + 1).min(height).div_ceil(mcu_height);
        let get_boundary = |row: usize| Some((row * mcu_height, self.row_offsets[row]?));
        let (top, start) =
            (0..=top).rev().find_map(get_boundary).expect("the first row has an offset");
        let (bottom, end) = (bottom..).find_map(get_boundary).expect("the scan end has an offset");

        let mut jpeg = allocate_zeroed(bytes.len() + (end - start) as usize)?;
        jpeg[..bytes.len()].copy_from_slice(bytes);
        let slice_height = (bottom.min(height) - top) as u16;
        jpeg[height_offset..][..2].copy_from_slice(&slice_height.to_be_bytes());
        let data = &mut jpeg[bytes.len()..];
        self.reader.read_exact_at(data, start)?;
        let is_restart = |&offset: &usize| data[offset] & !7 == RST0;
        let codes = memchr::memchr_iter(0xff, &data[..data.len() - 1]).map(|offset| offset + 1);
        for (index, offset) in codes.filter(is_restart).collect::<Vec<_>>().into_iter().enumerate()
        {
            data[offset] = get_restart_code(index);
        }
        data[data.len() - 1] = EOI;
        Ok((jpeg, top))
    }
}

impl Header {
    /// Reads the segments before the entropy-coded data.
    fn read(file: &mut BufReader<Reader<'_>>) -> io::Result<Option<Self>> {
        let mut header = Self { bytes: vec![0; 2], ..Self::default() };
        file.read_exact(&mut header.bytes)?;
        while header.bytes.len() < MAX_HEADER_BYTES {
            let mut start = [0; 4];
            file.read_exact(&mut start)?;
            let [0xff, code @ (0xc0..=0xcf | 0xda..=0xfe), high, low] = start else { break };
            let Some(length) = parse_u16(high, low).checked_sub(2) else { break };
            // Only the JFIF and Adobe application segments affect decoding.
            if matches!(code, 0xe1..=0xed | 0xef | 0xfe) {
                file.seek_relative(length as i64)?;
                continue;
            }
            let offset = header.bytes.len() + start.len();
            header.bytes.extend(start);
            header.bytes.resize(offset + length, 0);
            file.read_exact(&mut header.bytes[offset..])?;
            match (code, &header.bytes[offset..]) {
                (SOF0 | SOF1, &[_, h1, h0, w1, w0, component_count, ref fields @ ..]) => {
                    // A single-component image has 8x8 MCUs, regardless of its sampling factors.
                    let factors = fields.iter().skip(1).step_by(3).filter(|_| component_count > 1);
                    let [mcu_width, mcu_height] = [4, 0].map(|shift| {
                        let sides =
                            factors.clone().map(|factor| 8 * usize::from(factor >> shift & 15));
                        sides.fold(8, usize::max)
                    });
                    (header.height_offset, header.height) = (offset + 1, parse_u16(h1, h0));
                    header.mcus_per_row = parse_u16(w1, w0).div_ceil(mcu_width);
                    header.mcu_height = mcu_height;
                    header.component_count = component_count;
                }
                (DRI, &[high, low]) => header.interval = parse_u16(high, low),
                (SOS, &[component_count, ..]) => {
                    let sizes = [header.interval, header.height, header.mcus_per_row];
                    let is_sliceable =
                        component_count == header.component_count && !sizes.contains(&0);
                    return Ok(is_sliceable.then_some(header));
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

fn parse_u16(high: u8, low: u8) -> usize {
    u16::from_be_bytes([high, low]).into()
}

fn get_restart_code(index: usize) -> u8 {
    RST0 + (index % 8) as u8
}

/// Reads past the next marker in entropy-coded data, and returns its code.
fn read_next_marker(file: &mut impl BufRead) -> io::Result<Option<u8>> {
    loop {
        file.skip_until(0xff)?;
        match file.fill_buf()?.first().copied() {
            // A stuffed data byte, or a fill byte before the marker.
            Some(0 | 0xff) => {}
            code => {
                file.consume(code.iter().len());
                return Ok(code);
            }
        }
    }
}
