//! Edits MP4 boxes and HEVC parameter sets, for cases that `ffmpeg` cannot write.

/// Returns the offset of the content of the last MP4 box of type `kind`.
pub fn find_box_content(file: &[u8], kind: &[u8; 4]) -> usize {
    file.windows(4).rposition(|bytes| bytes == kind).unwrap() + 4
}

/// Returns the size in bytes, with the header, of the box whose content is at `content_offset`.
pub fn read_box_size(file: &[u8], content_offset: usize) -> u32 {
    u32::from_be_bytes(file[content_offset - 8..][..4].try_into().unwrap())
}

/// Replaces the content of the last box in `box_path`, and updates the size of each box in it.
/// The `moov` box must follow the media data, because chunk offsets are not updated.
pub fn replace_box(file: &mut Vec<u8>, box_path: &[&[u8; 4]], content: &[u8]) {
    let offsets: Vec<_> = box_path.iter().map(|kind| find_box_content(file, kind)).collect();
    let content_offset = offsets[offsets.len() - 1];
    let old_length = read_box_size(file, content_offset) - 8;
    for offset in offsets {
        let size = read_box_size(file, offset) - old_length + content.len() as u32;
        file[offset - 8..][..4].copy_from_slice(&size.to_be_bytes());
    }
    file.splice(content_offset..content_offset + old_length as usize, content.iter().copied());
}

pub fn encode_big_endian(words: &[i32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

/// Sets the MP4 display matrix that maps the stored point (x, y) to (ax + cy, bx + dy).
pub fn set_display_matrix(mut file: Vec<u8>, [a, b, c, d]: [i32; 4]) -> Vec<u8> {
    let offset = find_box_content(&file, b"tkhd") + 40;
    let matrix = encode_big_endian(&[a, b, 0, c, d].map(|entry| entry << 16));
    file[offset..][..matrix.len()].copy_from_slice(&matrix);
    file
}

/// Rewrites the VPS at the start of an Annex B `stream` from x265 to declare an alpha layer.
pub fn add_alpha_layer(stream: &[u8]) -> Vec<u8> {
    let (start_code, units) = stream.split_at(4);
    let (vps, other_units) = units.split_at(memchr::memmem::find(units, start_code).unwrap());
    let is_emulation_prevention = |offset: usize| vps[..=offset].ends_with(&[0, 0, 3]);
    let payload = (2..vps.len()).filter(|&offset| !is_emulation_prevention(offset));
    let bits: String = payload.map(|offset| format!("{:08b}", vps[offset])).collect();
    // Skips the fixed-length fields, the profile, and three Exp-Golomb codes.
    let end = (0..3).fold(129, |offset, _| offset + 2 * bits[offset..].find('1').unwrap() + 1);
    let mut bits = format!("{}000001{}0000010101101", &bits[..6], &bits[12..end]);
    bits += &"1".repeat(bits.len().next_multiple_of(8) - bits.len());
    // The VPS extension: a level, the auxiliary scalability type, and the ID for alpha.
    bits += &format!("001111000{:016b}0000100000011{}", 1 << 12, "1".repeat(42));
    let mut unit = vps[..2].to_vec();
    for byte in bits.as_bytes().chunks(8) {
        let byte = byte.iter().fold(0, |byte, bit| byte << 1 | bit & 1);
        unit.extend((unit.ends_with(&[0, 0]) && byte <= 3).then_some(3).into_iter().chain([byte]));
    }
    [start_code, &unit, other_units].concat()
}
