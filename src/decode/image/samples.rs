//! Converts stored samples to 8-bit RGB, with Pillow's rounding.

use crate::frame::Channels;

/// The RGBA entries of an indexed image. An index past the last entry is black.
pub(super) struct Palette([[u8; 4]; 256]);

impl Palette {
    pub fn new(colours: impl IntoIterator<Item = [u8; 3]>) -> Self {
        let mut entries = [[0, 0, 0, 255]; 256];
        for (entry, colour) in entries.iter_mut().zip(colours) {
            entry[..3].copy_from_slice(&colour);
        }
        Self(entries)
    }

    pub fn make_transparent(&mut self, index: u8) {
        self.0[usize::from(index)][3] = 0;
    }

    pub fn get_colour(&self, index: u8) -> [u8; 3] {
        let [red, green, blue, _] = self.0[usize::from(index)];
        [red, green, blue]
    }

    /// Writes one RGB or RGBA pixel per index, until `indices` or `output` ends.
    pub fn expand(&self, indices: impl Iterator<Item = u8>, output: &mut [u8], channels: Channels) {
        if channels == Channels::Rgba {
            let pixels = output.as_chunks_mut().0.iter_mut().zip(indices);
            pixels.for_each(|(pixel, index)| *pixel = self.0[usize::from(index)]);
        } else {
            let pixels = output.as_chunks_mut().0.iter_mut().zip(indices);
            pixels.for_each(|(pixel, index)| *pixel = self.get_colour(index));
        }
    }
}

/// Iterates over the samples of `bits` (1, 2, 4 or 8) in `row`, most significant bits first.
pub(super) fn unpack_samples(row: &[u8], bits: u8) -> impl Iterator<Item = u8> {
    row.iter().flat_map(move |byte| (0..8 / bits).map(move |i| byte << (i * bits) >> (8 - bits)))
}

/// Scales a `sample` of fewer than 8 `bits` to `0..=255`, or keeps its 8 most significant bits.
pub(super) fn scale_to_u8(sample: u32, bits: u32) -> u8 {
    match bits {
        0 => 0,
        1..8 => (sample * 255 / ((1 << bits) - 1)) as u8,
        _ => (sample >> (bits - 8)) as u8,
    }
}

/// Computes `(1 - ink) * (1 - black)` for each channel. ICC profiles are ignored.
pub(super) fn cmyk_to_rgb([cyan, magenta, yellow, black]: [u8; 4]) -> [u8; 3] {
    let invert = |ink: u8| u16::from(255 - ink);
    [cyan, magenta, yellow].map(|ink| ((invert(ink) * invert(black) + 127) / 255) as u8)
}

/// Divides the colour samples of `pixel` by its last sample, alpha.
pub(super) fn unpremultiply(pixel: &mut [u8]) {
    if let [colour @ .., alpha @ 1..=254] = pixel {
        for sample in colour {
            *sample = (u16::from(*sample) * 255 / u16::from(*alpha)).min(255) as u8;
        }
    }
}
