//! Parses the tags of a TIFF page: its sample format, compression and chunk locations.

use std::io::BufReader;

use hayro_ccitt::EncodingMode;

use super::ycbcr::YCbCr;
use crate::decode::Reader;
use crate::decode::image::error::{DecodeResult, corrupt, unsupported};
use crate::decode::image::ifd::Directory;
use crate::decode::image::row_decoder::check_size;
use crate::decode::image::samples::Palette;
use crate::limits::Limits;
use crate::types::Size;

type Tags<'a> = Directory<BufReader<Reader<'a>>>;

/// CMYK, alpha and a few spot colours. The pixel limit does not count samples.
const MAX_SAMPLE_COUNT: usize = 8;
const YCBCR: usize = 6;

const NEW_SUBFILE_TYPE: u64 = 254;
const IMAGE_WIDTH: u64 = 256;
const IMAGE_LENGTH: u64 = 257;
const BITS_PER_SAMPLE: u64 = 258;
const COMPRESSION: u64 = 259;
const PHOTOMETRIC_INTERPRETATION: u64 = 262;
const FILL_ORDER: u64 = 266;
const STRIP_OFFSETS: u64 = 273;
const SAMPLES_PER_PIXEL: u64 = 277;
const ROWS_PER_STRIP: u64 = 278;
const STRIP_BYTE_COUNTS: u64 = 279;
const PLANAR_CONFIGURATION: u64 = 284;
const T4_OPTIONS: u64 = 292;
const PREDICTOR: u64 = 317;
const COLOR_MAP: u64 = 320;
const TILE_WIDTH: u64 = 322;
const TILE_LENGTH: u64 = 323;
const TILE_OFFSETS: u64 = 324;
const TILE_BYTE_COUNTS: u64 = 325;
const SUB_IFDS: u64 = 330;
const EXTRA_SAMPLES: u64 = 338;
const SAMPLE_FORMAT: u64 = 339;
const JPEG_TABLES: u64 = 347;
const DNG_VERSION: u64 = 50706;

pub(super) enum ColourModel {
    Grey { is_inverted: bool },
    Indexed(Box<Palette>),
    Rgb,
    YCbCr(Box<YCbCr>),
    Cmyk,
}

impl ColourModel {
    pub fn sample_count(&self) -> usize {
        match self {
            Self::Grey { .. } | Self::Indexed(_) => 1,
            Self::Rgb | Self::YCbCr(_) => 3,
            Self::Cmyk => 4,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Alpha {
    Straight,
    Premultiplied,
}

/// For JPEG, `prefix` replaces each chunk's start marker.
pub(super) enum Compression {
    None,
    PackBits,
    Lzw,
    Deflate,
    Zstd,
    Lzma,
    Fax { mode: EncodingMode, is_byte_aligned: bool },
    Jpeg { prefix: Vec<u8>, limits: Limits },
}

impl Compression {
    fn read(tags: &mut Tags<'_>, is_ycbcr: bool, limits: &Limits) -> DecodeResult<Self> {
        let fax = |mode, is_byte_aligned| Self::Fax { mode, is_byte_aligned };
        Ok(match read_tag_or(tags, COMPRESSION, 1)? {
            1 => Self::None,
            2 => fax(EncodingMode::Group3_1D, true),
            3 if read_tag_or(tags, T4_OPTIONS, 0)? & 1 == 0 => fax(EncodingMode::Group3_1D, false),
            3 => fax(EncodingMode::Group3_2D, false),
            4 => fax(EncodingMode::Group4, false),
            5 => Self::Lzw,
            7 => Self::Jpeg { prefix: build_jpeg_prefix(tags, is_ycbcr)?, limits: *limits },
            8 | 32946 => Self::Deflate,
            32773 => Self::PackBits,
            34925 => Self::Lzma,
            50000 => Self::Zstd,
            6 => return Err(unsupported!("old-style JPEG compression, or camera raw")),
            50001 => return Err(unsupported!("compression 50001 (WebP)")),
            other => return Err(unsupported!("compression {other}")),
        })
    }

    pub fn supports_predictor(&self) -> bool {
        matches!(self, Self::Lzw | Self::Deflate | Self::Zstd | Self::Lzma)
    }
}

/// Concatenates the start marker, an Adobe segment and the tables that all chunks share. The Adobe
/// segment passes the colour model, which only the TIFF tags declare, to libjpeg.
fn build_jpeg_prefix(tags: &mut Tags<'_>, is_ycbcr: bool) -> DecodeResult<Vec<u8>> {
    let tables = tags.read_bytes(JPEG_TABLES)?;
    let tables = match &tables[..] {
        [0xff, 0xd8, tables @ .., 0xff, 0xd9] => tables,
        _ => &[],
    };
    Ok([b"\xff\xd8\xff\xee\0\x0eAdobe\0\x64\0\0\0\0", &[u8::from(is_ycbcr)][..], tables].concat())
}

pub(super) struct Layout {
    pub size: Size,
    pub model: ColourModel,
    /// Alpha is the sample after those of the model. Any further ones are ignored.
    pub alpha: Option<Alpha>,
    /// Samples in a pixel.
    pub sample_count: usize,
    /// 1, or `sample_count` if each sample has separate chunks.
    pub plane_count: usize,
    /// Bits in a sample: 1, 2, 4, 8 or 16.
    pub bits: u8,
    pub is_big_endian: bool,
    /// Whether stored bytes are least significant bit first.
    pub is_lsb_first: bool,
    pub has_predictor: bool,
    pub compression: Compression,
    /// The size of a tile or a strip. Chunks at the edges extend past the image.
    pub chunk: Size,
    /// The offset and length of each chunk, ordered by plane, row and column.
    chunks: Vec<(u64, u64)>,
}

impl Layout {
    pub fn read(tags: &mut Tags<'_>, limits: &Limits) -> DecodeResult<Self> {
        let size =
            Size::new(read_tag_or(tags, IMAGE_WIDTH, 0)?, read_tag_or(tags, IMAGE_LENGTH, 0)?);
        check_size(size, limits)?;
        let is_tiled = tags.has_tag(TILE_OFFSETS);
        let chunk = match is_tiled {
            true => {
                Size::new(read_tag_or(tags, TILE_WIDTH, 0)?, read_tag_or(tags, TILE_LENGTH, 0)?)
            }
            false => Size::new(size.width, read_tag_or(tags, ROWS_PER_STRIP, size.height)?),
        };
        // A tile's rows are decoded at full width, even if the image covers only part of them.
        check_size(Size::new(chunk.width, size.height), limits)?;

        let is_reduced = read_tag_or(tags, NEW_SUBFILE_TYPE, 0)? & 1 == 1;
        if tags.has_tag(DNG_VERSION) || is_reduced && tags.has_tag(SUB_IFDS) {
            return Err(unsupported!("camera raw, whose first page is only a preview"));
        }
        let sample_count = read_tag_or(tags, SAMPLES_PER_PIXEL, 1)?;
        let bits = read_tag_or(tags, BITS_PER_SAMPLE, 1)?;
        // Some writers list more depths than there are samples.
        if tags
            .read_values(BITS_PER_SAMPLE)?
            .iter()
            .take(sample_count)
            .any(|&other| other != bits as u64)
        {
            return Err(unsupported!("samples of different depths"));
        }
        if tags.read_values(SAMPLE_FORMAT)?.iter().any(|&format| format != 1) {
            return Err(unsupported!("signed or floating-point samples"));
        }
        if sample_count > MAX_SAMPLE_COUNT || !matches!(bits, 1 | 2 | 4 | 8 | 16) {
            return Err(unsupported!("pixels of {sample_count} x {bits} bits"));
        }
        let plane_count =
            if read_tag_or(tags, PLANAR_CONFIGURATION, 1)? == 2 { sample_count } else { 1 };
        if sample_count > 1 && !tags.has_tag(PHOTOMETRIC_INTERPRETATION) {
            return Err(corrupt!(
                "{sample_count} samples per pixel but no PhotometricInterpretation"
            ));
        }
        let photometric = read_tag_or(tags, PHOTOMETRIC_INTERPRETATION, 0)?;
        let compression = Compression::read(tags, photometric == YCBCR, limits)?;
        let model = match (photometric, &compression) {
            (0 | 1, _) => ColourModel::Grey { is_inverted: photometric == 0 },
            (YCBCR, _) if sample_count == 1 => ColourModel::Grey { is_inverted: false },
            (2, _) => ColourModel::Rgb,
            (3, _) if bits <= 8 => ColourModel::Indexed(Box::new(read_palette(tags)?)),
            (5, _) => ColourModel::Cmyk,
            (YCBCR, Compression::Jpeg { .. }) if plane_count == 1 => ColourModel::Rgb,
            (YCBCR, _) if bits == 8 => ColourModel::YCbCr(Box::new(YCbCr::read(tags)?)),
            (8..=10, _) => return Err(unsupported!("CIELAB colour")),
            (32803 | 34892, _) => return Err(unsupported!("camera raw")),
            _ => return Err(unsupported!("colour model {photometric}")),
        };
        if sample_count < model.sample_count() {
            return Err(corrupt!("too few samples per pixel: {sample_count}"));
        }
        let has_predictor = match read_tag_or(tags, PREDICTOR, 1)? {
            2 if bits >= 8 => compression.supports_predictor(),
            1 => false,
            other => {
                return Err(unsupported!("predictor {other} at {bits} bits"));
            }
        };
        // Like other readers, treat an extra sample without an `ExtraSamples` tag as alpha.
        let alpha = match read_tag_or(tags, EXTRA_SAMPLES, 2)? {
            1 => Some(Alpha::Premultiplied),
            2 => Some(Alpha::Straight),
            _ => None,
        };
        let offsets = tags.read_values(if is_tiled { TILE_OFFSETS } else { STRIP_OFFSETS })?;
        let lengths =
            tags.read_values(if is_tiled { TILE_BYTE_COUNTS } else { STRIP_BYTE_COUNTS })?;
        let count = size.width.div_ceil(chunk.width) * size.height.div_ceil(chunk.height.max(1));
        if chunk.height == 0 || [offsets.len(), lengths.len()] != [count * plane_count; 2] {
            return Err(corrupt!(
                "{} strips or tiles of {chunk} do not cover {size}",
                offsets.len()
            ));
        }
        let layout = Self {
            size,
            alpha: alpha.filter(|_| sample_count > model.sample_count()),
            model,
            sample_count,
            plane_count,
            bits: bits as u8,
            is_big_endian: tags.is_big_endian,
            is_lsb_first: read_tag_or(tags, FILL_ORDER, 1)? == 2,
            has_predictor,
            compression,
            chunk,
            chunks: offsets.into_iter().zip(lengths).collect(),
        };
        if layout.get_subsampled_model().is_some() && (has_predictor || layout.chunk_samples() != 3)
        {
            return Err(unsupported!("subsampled YCbCr with a predictor, planes or extra samples"));
        }
        Ok(layout)
    }

    pub fn get_subsampled_model(&self) -> Option<&YCbCr> {
        match &self.model {
            ColourModel::YCbCr(model) if model.block.area() > 1 => Some(model),
            _ => None,
        }
    }

    /// Bytes in `row_count` rows of a decompressed chunk, before chroma is upsampled.
    pub fn compute_chunk_bytes(&self, row_count: usize) -> usize {
        match self.get_subsampled_model() {
            Some(model) => model.compute_stored_bytes(Size::new(self.chunk.width, row_count)),
            None => row_count * self.row_bytes(),
        }
    }

    /// Samples of a pixel that one chunk holds.
    pub fn chunk_samples(&self) -> usize {
        self.sample_count / self.plane_count
    }

    /// Bytes in a row of a decompressed chunk.
    pub fn row_bytes(&self) -> usize {
        (self.chunk.width * self.chunk_samples() * usize::from(self.bits)).div_ceil(8)
    }

    pub fn chunk_columns(&self) -> usize {
        self.size.width.div_ceil(self.chunk.width)
    }

    /// Bytes in the decompressed chunks that one row crosses, with their bookkeeping.
    pub fn band_bytes(&self) -> usize {
        const CHUNK_OVERHEAD_BYTES: usize = 64;
        let chunk_bytes = self.chunk.height.min(self.size.height) * self.row_bytes();
        self.chunk_columns() * self.plane_count * (chunk_bytes + CHUNK_OVERHEAD_BYTES)
    }

    /// The length of the longest chunk in the file.
    pub fn max_stored_bytes(&self) -> u64 {
        self.chunks.iter().map(|&(_, len)| len).max().unwrap_or(0)
    }

    /// The offset and length of each chunk that row `y` crosses, plane after plane.
    pub fn get_band_ranges(&self, y: usize) -> impl Iterator<Item = (u64, u64)> {
        let column_count = self.chunk_columns();
        let chunks_by_plane = self.chunks.chunks(self.chunks.len() / self.plane_count);
        chunks_by_plane
            .flat_map(move |plane| &plane[y / self.chunk.height * column_count..][..column_count])
            .copied()
    }
}

/// Returns the first value of `tag`, or `default` if the tag is absent.
fn read_tag_or(tags: &mut Tags<'_>, tag: u64, default: usize) -> DecodeResult<usize> {
    Ok(tags.read_value(tag)?.unwrap_or(default))
}

/// Reads `ColorMap`, which lists all red, then all green, then all blue values in 16 bits.
fn read_palette(tags: &mut Tags<'_>) -> DecodeResult<Palette> {
    let table = tags.read_values(COLOR_MAP)?;
    let count = table.len() / 3;
    if count == 0 {
        return Err(corrupt!("no palette"));
    }
    Ok(Palette::new(
        (0..count)
            .map(|index| [0, 1, 2].map(|channel| (table[channel * count + index] >> 8) as u8)),
    ))
}
