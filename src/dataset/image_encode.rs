//! Encodes images and masks as JPEG or PNG.

use turbojpeg::{PixelFormat, Subsamp};

use crate::api::{Image, Loader};
use crate::error::{Error, Result};
use crate::frame::Raster;
use crate::pipeline::Execution;
use crate::runtime::out_of_memory_error;
use crate::types::Size;

/// Encodes `image` as a JPEG file with 4:2:0 chroma subsampling and a `quality` from 1 to 100.
pub fn to_jpeg(image: &Image<'_>, quality: u8) -> Result<Vec<u8>> {
    const MAX_SIDE: usize = 65_500;
    let size @ Size { width, height } = image.size();
    if !(1..=100).contains(&quality) {
        return Err(Error::argument(format!("quality must be between 1 and 100, got {quality}")));
    }
    if width.max(height) > MAX_SIDE {
        return Err(Error::argument(format!("JPEG sides must be at most {MAX_SIDE}, got {size}")));
    }
    let tensor = image.load(Execution::default())?.into_host()?;
    let (pixels, format) = (tensor.as_bytes()?, PixelFormat::RGB);
    let image = turbojpeg::Image { pixels, width, pitch: 3 * width, height, format };
    let jpeg = turbojpeg::compress(image, quality.into(), Subsamp::Sub2x2);
    // The arguments are valid, so only an allocation can fail.
    Ok(jpeg.map_err(|_| out_of_memory_error(pixels.len()))?.to_vec())
}

/// Encodes `image` as an RGB PNG file.
pub fn to_png(image: &Image<'_>) -> Result<Vec<u8>> {
    let tensor = image.load(Execution::default())?.into_host()?;
    encode_png(tensor.as_bytes()?, image.size(), png::ColorType::Rgb)
}

/// Encodes `mask` as a grayscale PNG file. Booleans, and floats from 0 to 1, are multiplied by 255
/// and rounded down. Integers from 0 to 255 are unchanged. Any other value is an error.
pub fn mask_to_png(mask: &Raster<'_>, loader: &Loader) -> Result<Vec<u8>> {
    mask.validate(&loader.limits)?;
    if mask.channels != 1 {
        return Err(Error::argument(format!("mask must have 1 channel, got {}", mask.channels)));
    }
    let Size { width, height } = mask.size;
    let reader = mask.create_reader(loader.engine.cuda_context(), 0..width)?;
    let max_value = if mask.sample.is_fraction() { 1.0 } else { 255.0 };
    let (mut row, mut bytes) = (vec![0.0; width], Vec::with_capacity(width * height));
    for y in 0..height {
        reader.read_row(0, y, &mut row);
        if let Some(value) = row.iter().find(|value| !(0.0..=max_value).contains(*value)) {
            let message = format!("mask values must be between 0 and {max_value}, got {value}");
            return Err(Error::argument(message));
        }
        bytes.extend(row.iter().map(|value| (value * (255.0 / max_value)) as f32 as u8));
    }
    encode_png(&bytes, mask.size, png::ColorType::Grayscale)
}

fn encode_png(samples: &[u8], size: Size, color_type: png::ColorType) -> Result<Vec<u8>> {
    let mut encoded = Vec::new();
    let mut encoder = png::Encoder::new(&mut encoded, size.width as u32, size.height as u32);
    encoder.set_color(color_type);
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header().map_err(Error::argument)?;
    writer.write_image_data(samples).and_then(|()| writer.finish()).map_err(Error::argument)?;
    Ok(encoded)
}
