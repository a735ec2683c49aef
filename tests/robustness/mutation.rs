//! Random mutations that model transfer errors, disk errors and invalid header values.

use std::ops::Range;

use fastrand::Rng;

use crate::structure::{Element, IntegerField, fix_checksums, list_elements};

/// The maximum size in bytes to which an element is repeated.
const MAX_REPEATED_BYTES: usize = 1 << 16;

/// Returns `original` with one to three mutations. Elements may be spliced in from `splice_source`.
pub fn mutate_bytes(original: &[u8], splice_source: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut file = original.to_vec();
    for _ in 0..[1, 1, 2, 3][rng.usize(..4)] {
        if file.is_empty() {
            break;
        }
        let elements = list_elements(&file);
        let range = choose_element(&elements, rng);
        // Most mutations target the header of the element.
        let max_offset = [8, 24, 64, 256, usize::MAX][rng.usize(..5)];
        let offset = range.start + rng.usize(..range.len().min(max_offset));
        match rng.u8(..20) {
            0 => file.truncate(offset),
            1..4 => file[offset] ^= 1 << rng.u8(..8),
            4 => rng.fill(&mut file[offset..range.end.min(offset + 16)]),
            5 => file[offset..range.end].fill(if rng.bool() { 0 } else { 0xff }),
            6 => insert_zero_bits(&mut file[offset..range.end], rng),
            7 => replace_range(&mut file, &elements, range, &[]),
            8 => replace_range(&mut file, &elements, offset..range.end, &[]),
            9 => {
                let copies = [2, 3, 300, usize::MAX][rng.usize(..4)];
                let copies =
                    file[range.clone()].repeat(copies.min(MAX_REPEATED_BYTES / range.len() + 1));
                replace_range(&mut file, &elements, range, &copies);
            }
            10 | 11 => {
                let source = if rng.bool() { original } else { splice_source };
                let destination = if rng.bool() { range } else { range.start..range.start };
                replace_range(
                    &mut file,
                    &elements,
                    destination,
                    &source[choose_element(&list_elements(source), rng)],
                );
            }
            _ => inject_boundary_value(&mut file, range.start..offset, rng),
        }
    }
    if rng.u8(..8) > 0 {
        fix_checksums(&mut file);
    }
    file
}

/// Prefers elements near the start and the end of the file, where the headers are. A uniform choice
/// would mostly pick packets.
fn choose_element(elements: &[Element], rng: &mut Rng) -> Range<usize> {
    let file_length = elements[0].range.end;
    let is_near_an_end =
        |element: &&Element| element.range.start < 600 || element.range.end + 900 > file_length;
    let allows_any = rng.bool();
    let candidates =
        Vec::from_iter(elements.iter().filter(|element| allows_any || is_near_an_end(element)));
    rng.choice(candidates).unwrap().range.clone()
}

/// Sets an integer near the end of `prefix` to a value at which arithmetic tends to overflow.
fn inject_boundary_value(file: &mut [u8], prefix: Range<usize>, rng: &mut Rng) {
    let byte_count = [1, 2, 2, 4, 4, 4, 8][rng.usize(..7)];
    let alignment = byte_count.min(1 << rng.u8(..3));
    let field = IntegerField {
        offset: prefix.end - prefix.len() % alignment,
        byte_count,
        big_endian: rng.bool(),
    };
    let (old, sign_bit) = (field.read(file).unwrap_or(0), 1 << (8 * byte_count - 1));
    let boundary_values =
        [0, 0, old, old, old / 2, old << 1, sign_bit, 1 << rng.usize(..8 * byte_count), file.len()];
    let value = match rng.u8(..5) {
        0 => rng.usize(..400),
        _ => rng.choice(boundary_values).unwrap().wrapping_add_signed(rng.isize(-2..=2)),
    };
    field.write(file, value);
}

/// Inserts zero bits. In H.264 and HEVC headers, this makes the next Exp-Golomb code huge.
fn insert_zero_bits(bytes: &mut [u8], rng: &mut Rng) {
    let Some(head) = bytes.first_chunk_mut() else { return };
    let (word, moved) = (u128::from_be_bytes(*head), u128::MAX >> rng.u8(..8));
    *head = (word & !moved | (word & moved) >> rng.u8(1..32)).to_be_bytes();
}

/// Replaces the range `old` with `new`, and corrects the length fields of the enclosing elements.
fn replace_range(file: &mut Vec<u8>, elements: &[Element], old: Range<usize>, new: &[u8]) {
    let enclosing = elements
        .iter()
        .filter(|element| element.range.start < old.start && old.end <= element.range.end);
    for length in enclosing.filter_map(|element| element.length) {
        let value = length.read(file).unwrap().wrapping_add(new.len()).wrapping_sub(old.len());
        length.write(file, value);
    }
    file.splice(old, new.iter().copied());
}
