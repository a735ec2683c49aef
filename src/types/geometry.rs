//! Image sizes and the eight orientations.

use std::fmt;

/// The size of an image in pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Size {
    /// Pixels in a row.
    pub width: usize,
    /// Number of rows.
    pub height: usize,
}

impl Size {
    /// A size of `width` by `height` pixels.
    pub const fn new(width: usize, height: usize) -> Self {
        Self { width, height }
    }

    /// The number of pixels.
    pub const fn area(self) -> usize {
        self.width * self.height
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// The transform from a stored image to the upright one: first the flips, then the transposition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Orientation {
    /// Reverse each stored row.
    pub flip_x: bool,
    /// Reverse the order of the stored rows.
    pub flip_y: bool,
    /// Stored rows become columns.
    pub transpose: bool,
}

impl Orientation {
    /// The identity: the image is stored upright.
    pub const UPRIGHT: Self = Self { flip_x: false, flip_y: false, transpose: false };

    /// Converts an EXIF orientation tag. As in image viewers, a `tag` outside 2 to 8 means upright.
    pub const fn from_exif(tag: u32) -> Self {
        Self {
            flip_x: matches!(tag, 2 | 3 | 7 | 8),
            flip_y: matches!(tag, 3 | 4 | 6 | 7),
            transpose: matches!(tag, 5..=8),
        }
    }

    /// Converts a stored size to the upright size, or the reverse.
    pub const fn turn(self, size: Size) -> Size {
        if self.transpose { Size::new(size.height, size.width) } else { size }
    }

    /// This orientation followed by `next`.
    pub(crate) fn then(self, next: Self) -> Self {
        let (x, y) =
            if self.transpose { (next.flip_y, next.flip_x) } else { (next.flip_x, next.flip_y) };
        Self {
            flip_x: self.flip_x ^ x,
            flip_y: self.flip_y ^ y,
            transpose: self.transpose ^ next.transpose,
        }
    }

    /// The stored coordinates of the upright pixel (`x`, `y`), in an image of `stored_size`.
    pub(crate) fn locate(self, x: usize, y: usize, stored_size: Size) -> (usize, usize) {
        let (x, y) = if self.transpose { (y, x) } else { (x, y) };
        (
            if self.flip_x { stored_size.width - 1 - x } else { x },
            if self.flip_y { stored_size.height - 1 - y } else { y },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exif_tags_map_top_left_corner_as_specified() {
        let corners = [(0, 0), (4, 0), (4, 2), (0, 2), (0, 0), (0, 2), (4, 2), (4, 0)];
        for (tag, corner) in (1..).zip(corners) {
            assert_eq!(Orientation::from_exif(tag).locate(0, 0, Size::new(5, 3)), corner, "{tag}");
        }
    }

    #[test]
    fn composition_equals_sequential_application() {
        let stored_size = Size::new(5, 7);
        for first in (1..=8).map(Orientation::from_exif) {
            for second in (1..=8).map(Orientation::from_exif) {
                let (x, y) = second.locate(1, 0, first.turn(stored_size));
                let expected = first.locate(x, y, stored_size);
                assert_eq!(first.then(second).locate(1, 0, stored_size), expected);
            }
        }
    }
}
