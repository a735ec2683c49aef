//! The benchmark's workloads. Pixel inputs are crops of a real photo.

use std::path::{Path, PathBuf};

use anyhow::Result;
use framefeed::ndarray::{ArrayView3, Ix3, s};
use framefeed::{
    Channels, Colour, DeviceMemory, Engine, Frame, MediaKind, Model, Options, Plane, Processor,
    Reference, Size, Source, load_image,
};

pub struct Workload {
    pub name: &'static str,
    pub kind: MediaKind,
    pub options: Options,
    model_spec: ModelSpec,
    input: Input,
}

/// A preset and a reference.
type ModelSpec = (&'static str, Reference);

const QWEN3: ModelSpec = ("qwen3-vl", Reference::Transformers);
const PATCH_14: ModelSpec = ("qwen2-vl", Reference::Transformers);
const PILLOW: ModelSpec = ("qwen3-vl", Reference::MlxVlm);

enum Input {
    /// Concatenated frames: RGB for images, and NV12 for a video.
    Pixels {
        bytes: Vec<u8>,
        size: Size,
        frame_count: usize,
    },
    File(PathBuf),
}

pub fn create_workloads(media_directory: &Path) -> Result<Vec<Workload>> {
    use MediaKind::{Image, Video};
    let photo = load_image(media_directory.join("photo-12mp.jpg"))?;
    let photo = photo.view::<u8>()?.into_dimensionality::<Ix3>()?;
    let crop_pixels = |pack: fn(ArrayView3<'_, u8>) -> Vec<u8>, width, height, frame_count| {
        let crop_frame =
            |offset| pack(photo.slice(s![offset..offset + height, offset..offset + width, ..]));
        Input::Pixels {
            bytes: (0..frame_count).flat_map(crop_frame).collect(),
            size: Size::new(width, height),
            frame_count,
        }
    };
    let file = |name| Input::File(media_directory.join(name));
    let (default, small) = (Options::default(), Options::default().max_pixels(1_310_720));
    let tiny = default.max_pixels(32 * 210_000);
    let entries = [
        ("1080p RGB, full size", Image, default, QWEN3, crop_pixels(pack_rgb, 1920, 1080, 1)),
        ("1080p RGB, patch 14", Image, default, PATCH_14, crop_pixels(pack_rgb, 1920, 1080, 1)),
        ("1080p RGB, 22-bit", Image, default, PILLOW, crop_pixels(pack_rgb, 1920, 1080, 1)),
        ("4K RGB to 1.3 MP", Image, small, QWEN3, crop_pixels(pack_rgb, 3840, 2160, 1)),
        ("640×427 RGB", Image, default, QWEN3, crop_pixels(pack_rgb, 640, 427, 1)),
        ("256 of 320×240 RGB", Image, default, QWEN3, crop_pixels(pack_rgb, 320, 240, 256)),
        ("32 of 1080p RGB", Image, default, QWEN3, crop_pixels(pack_rgb, 1920, 1080, 32)),
        ("32 of 1080p NV12 to 608×320", Video, tiny, QWEN3, crop_pixels(pack_nv12, 1920, 1080, 32)),
        ("32 of 1080p NV12, 22-bit", Video, tiny, PILLOW, crop_pixels(pack_nv12, 1920, 1080, 32)),
        ("12 MP JPEG to 1.3 MP", Image, small, QWEN3, file("photo-12mp.jpg")),
        ("1024×768 JPEG", Image, default, QWEN3, file("photo-1024.jpg")),
        ("10 s of 720p H.264, 2 fps", Video, default, QWEN3, file("720p-10s.mp4")),
        ("10 s of 1080p H.264, 2 fps", Video, default, QWEN3, file("1080p-10s.mp4")),
        ("60 s of 1080p H.264, 2 fps", Video, default, QWEN3, file("1080p-60s.mp4")),
        (
            "10 min of 720p H.264, 32 frames",
            Video,
            default.num_frames(32),
            QWEN3,
            file("720p-10min.mp4"),
        ),
    ];
    let mut workloads = Vec::new();
    for (name, kind, options, model_spec, input) in entries {
        match &input {
            Input::File(path) if !path.exists() => {
                println!("{name}: skipped, {} does not exist", path.display())
            }
            _ => workloads.push(Workload { name, kind, options, model_spec, input }),
        }
    }
    Ok(workloads)
}

fn pack_rgb(pixels: ArrayView3<'_, u8>) -> Vec<u8> {
    pixels.iter().copied().collect()
}

/// Uses green as luma, and red and blue as chroma: only the texture affects the timing.
fn pack_nv12(pixels: ArrayView3<'_, u8>) -> Vec<u8> {
    let (luma, chroma) = (pixels.slice(s![.., .., 1]), pixels.slice(s![..;2, ..;2, ..;2]));
    luma.iter().copied().chain(chroma.iter().map(|sample| 96 + sample / 4)).collect()
}

impl Workload {
    pub fn create_processor(&self, engine: &Engine) -> Result<Processor> {
        let (model, reference) = (Model::preset(self.model_spec.0)?, self.model_spec.1);
        Ok(Processor::builder(model).reference(reference).engine(engine).build()?)
    }

    pub fn pixels(&self) -> Option<&[u8]> {
        let Input::Pixels { bytes, .. } = &self.input else { return None };
        Some(bytes)
    }

    /// Returns sources on the host, or in `device`, which contains a copy of [`Self::pixels`].
    pub fn create_sources<'a>(
        &'a self,
        device: Option<&'a DeviceMemory<'a>>,
    ) -> Result<Vec<Source<'a>>> {
        let (bytes, size, frame_count) = match &self.input {
            Input::File(path) => return Ok(vec![path.into()]),
            Input::Pixels { bytes, size, frame_count } => (bytes, *size, *frame_count),
        };
        let plane = |offset: usize, pitch| match device {
            Some(memory) => Plane::device(memory, offset, pitch),
            None => Plane::host(&bytes[offset..], pitch),
        };
        let frames = (0..frame_count).map(|index| index * bytes.len() / frame_count).map(
            |offset| match self.kind {
                MediaKind::Image => {
                    Frame::packed(plane(offset, 3 * size.width), size, Channels::Rgb)
                }
                MediaKind::Video => {
                    let [luma, chroma] =
                        [offset, offset + size.area()].map(|offset| plane(offset, size.width));
                    Frame::nv12(luma, chroma, size, Colour::default())
                }
            },
        );
        let frames = frames.collect::<framefeed::Result<Vec<_>>>()?;
        Ok(match self.kind {
            MediaKind::Image => frames.into_iter().map(Source::from).collect(),
            MediaKind::Video => vec![frames.into()],
        })
    }
}
