//! The sample planes of a HEIF image, assembled from its decoded tiles.

use crate::decode::ffmpeg::{PlanarFormat, StillPicture};
use crate::decode::image::error::{DecodeResult, corrupt};
use crate::frame::Transfer;
use crate::limits::Limits;
use crate::runtime::{allocate_zeroed, deadline};
use crate::types::Size;

#[derive(Clone, Copy)]
pub(super) struct ColourTags {
    pub transfer: Transfer,
    pub matrix: u8,
    pub full_range: bool,
}

impl ColourTags {
    /// Takes the code points of ITU-T H.273, which HEIF and FFmpeg both use.
    pub fn new(transfer: u8, matrix: u8, full_range: bool) -> Self {
        Self { transfer: Transfer::from_h273_code(transfer.into()), matrix, full_range }
    }
}

pub(super) struct Planes {
    pub size: Size,
    pub tags: ColourTags,
    pub format: PlanarFormat,
    /// One luma plane, and optionally two chroma planes, without padding.
    planes: Vec<Vec<u8>>,
}

impl Planes {
    /// Allocates zeroed planes of `size` in the format of `tile`, whose tags are the default.
    pub fn from_tile_format(
        tile: &StillPicture,
        size: Size,
        tags: Option<ColourTags>,
        limits: &Limits,
    ) -> DecodeResult<Self> {
        let (transfer, matrix, full_range) = tile.get_colour_tags();
        let tags = tags.unwrap_or(ColourTags::new(transfer, matrix, full_range));
        let mut image = Self { size, tags, format: tile.format, planes: Vec::new() };
        let count_bytes =
            |plane, size| image.get_plane_size(plane, size).area() * image.sample_bytes();
        // The estimate trusts the format that the container declares. This is the actual one.
        let planes = 0..tile.format.plane_count;
        let bytes =
            planes.clone().map(|plane| count_bytes(plane, size) + count_bytes(plane, tile.size()));
        limits.check_working_bytes(bytes.sum::<usize>())?;
        let planes = planes.map(|plane| allocate_zeroed(count_bytes(plane, size)));
        image.planes = planes.collect::<Result<_, _>>()?;
        Ok(image)
    }

    pub fn is_grey(&self) -> bool {
        self.planes.len() == 1
    }

    /// Returns the size in samples of `plane` that covers `size` pixels.
    pub fn get_plane_size(&self, plane: usize, size: Size) -> Size {
        let (shift_x, shift_y) = if plane == 0 { (0, 0) } else { self.format.chroma_shift };
        Size::new(size.width.div_ceil(1 << shift_x), size.height.div_ceil(1 << shift_y))
    }

    fn sample_bytes(&self) -> usize {
        usize::from(self.format.depth).div_ceil(8)
    }

    /// Copies `size` pixels of `tile` to position (`x`, `y`), clipped to the image.
    pub fn copy_tile(
        &mut self,
        tile: &StillPicture,
        size: Size,
        x: usize,
        y: usize,
    ) -> DecodeResult<()> {
        let (shift_x, shift_y) = self.format.chroma_shift;
        if tile.format != self.format
            || tile.size().width < size.width
            || tile.size().height < size.height
            || !x.is_multiple_of(1 << shift_x)
            || !y.is_multiple_of(1 << shift_y)
        {
            return Err(corrupt!("a coded picture does not match its declared size or format"));
        }
        let bytes = self.sample_bytes();
        for plane in 0..self.planes.len() {
            let [full, copied, origin] =
                [self.size, size, Size::new(x, y)].map(|size| self.get_plane_size(plane, size));
            let len = copied.width.min(full.width - origin.width) * bytes;
            deadline::check()?;
            let source = tile.iter_rows(plane).take(copied.height);
            let target = self.planes[plane].chunks_mut(full.width * bytes).skip(origin.height);
            for (target, source) in target.zip(source) {
                target[origin.width * bytes..][..len].copy_from_slice(&source[..len]);
            }
        }
        Ok(())
    }

    /// Whether Y, U and V of the last pixel within `end` are all zero, which is not a valid colour.
    pub fn is_last_pixel_zero(&self, end: Size) -> bool {
        let end = Size::new(end.width.min(self.size.width), end.height.min(self.size.height));
        let is_zero = |(plane, samples): (usize, &Vec<u8>)| {
            let (end, width) =
                (self.get_plane_size(plane, end), self.get_plane_size(plane, self.size).width);
            let offset = ((end.height - 1) * width + end.width - 1) * self.sample_bytes();
            samples[offset..][..self.sample_bytes()].iter().all(|&byte| byte == 0)
        };
        !self.is_grey() && self.tags.matrix != 0 && self.planes.iter().enumerate().all(is_zero)
    }

    pub fn truncate_to_8_bits(&mut self) {
        let extra_bits = std::mem::replace(&mut self.format.depth, 8) - 8;
        for plane in self.planes.iter_mut().filter(|_| extra_bits > 0) {
            let sample_count = plane.len() / 2;
            for i in 0..sample_count {
                plane[i] =
                    (u16::from_le_bytes([plane[2 * i], plane[2 * i + 1]]) >> extra_bits) as u8;
            }
            plane.truncate(sample_count);
        }
    }

    /// Replaces the content of `output` with row `y` of `plane`.
    pub fn read_row(&self, plane: usize, y: usize, output: &mut Vec<u16>) {
        let bytes = self.get_plane_size(plane, self.size).width * self.sample_bytes();
        let row = &self.planes[plane][y * bytes..][..bytes];
        output.clear();
        match self.format.depth {
            8 => output.extend(row.iter().map(|&sample| u16::from(sample))),
            _ => output.extend(row.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair))),
        }
    }
}
