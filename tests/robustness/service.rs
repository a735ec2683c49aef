//! Every entry point that takes an encoded input, on one engine.

use blake3::{Hash, Hasher};
use framefeed::serde_json::json;
use framefeed::{
    Access, AudioOptions, Chat, Checkpoint, Clipper, Device, Engine, Execution, HubOptions, Inputs,
    Limits, LogMel, OnDamage, Options, Processor, ProcessorBuilder, Raster, Result, Size, Source,
    Tensor, audio_chunks, decode_audio,
};
use test_support::CHECKPOINT;

/// Processes one source, and returns a hash of the result.
pub type Call = fn(&Service, Source<'_>) -> Result<Hash>;

pub const IMAGE_CALLS: &[Call] =
    &[Service::request_patches, Service::request_pixels, Service::request_image_clip];
pub const VIDEO_CALLS: &[Call] =
    &[Service::request_chat, Service::request_frames, Service::request_clip];
pub const AUDIO_CALLS: &[Call] =
    &[Service::request_samples, Service::request_chunks, Service::request_features];

pub struct Service {
    pub processor: Processor,
    clipper: Clipper,
    audio: AudioOptions,
    mel: LogMel,
}

/// Returns limits low enough that an accepted but invalid header costs only milliseconds.
pub fn create_limits() -> Limits {
    let mut limits = Limits::default();
    (limits.pixels, limits.output_bytes) = (1 << 20, 1 << 24);
    limits
}

impl Service {
    pub fn new(device: Device, thread_count: usize) -> Self {
        let engine = Engine::builder().device(device).threads(thread_count).build().unwrap();
        let checkpoint = Checkpoint::open(CHECKPOINT, &HubOptions::default()).unwrap();
        let builder = ProcessorBuilder::from_checkpoint(&checkpoint).unwrap();
        let processor = builder.engine(&engine).limits(create_limits()).build().unwrap();
        let (mut clipper, mut audio, mut mel) =
            (Clipper::default(), AudioOptions::default(), LogMel::new(80));
        (clipper.size, clipper.crop) = (Some(Size::new(24, 16)), true);
        (clipper.loader.engine, clipper.loader.limits) = (engine.clone(), create_limits());
        (audio.limits, mel.engine, mel.whole) = (create_limits(), engine, true);
        Self { processor, clipper, audio, mel }
    }

    pub fn request_patches(&self, source: Source<'_>) -> Result<Hash> {
        hash_tensors([self.processor.images([source], &Options::default())?.pixel_values])
    }

    pub fn request_pixels(&self, source: Source<'_>) -> Result<Hash> {
        hash_tensors([self.clipper.loader.image(source)?.load(Execution::default())?])
    }

    pub fn request_image_clip(&self, source: Source<'_>) -> Result<Hash> {
        hash_tensors([self.clipper.clips([Source::stills([source])], &Options::default())?])
    }

    pub fn request_depth(&self, source: Source<'_>) -> Result<Hash> {
        let clips = vec![vec![Raster::read_png(source, &create_limits())?]];
        hash_tensors([self.clipper.plan_depth(clips, None)?.execute(Execution::default())?])
    }

    /// Sends a message with `source` as an image or a video, according to its detected kind.
    pub fn request_chat(&self, mut source: Source<'_>) -> Result<Hash> {
        let kind = format!("{:?}", source.kind()?).to_lowercase();
        let content = json!([{kind: 0}, {"text": "What is this?"}]);
        let mut access = Access::default();
        access.attachments.push(source);
        let chat = Chat::new(json!([{"role": "user", "content": content}]));
        hash_inputs(self.processor.inputs(self.processor.apply_chat_template(&chat, &access)?)?)
    }

    pub fn request_frames(&self, source: Source<'_>) -> Result<Hash> {
        let mut loader = self.clipper.loader.clone();
        loader.on_damage = OnDamage::Nearest;
        let video = loader.video(source)?;
        assert!(video.times().is_sorted() && video.fps() > 0.0, "{:?}", video.info());
        hash_tensors([video.frames(&[video.len() - 1, 0, video.len() / 2])?])
    }

    pub fn request_clip(&self, source: Source<'_>) -> Result<Hash> {
        hash_tensors([self.clipper.clips([source], &Options::default().num_frames(2))?])
    }

    pub fn request_samples(&self, source: Source<'_>) -> Result<Hash> {
        hash_tensors([decode_audio(source, &self.audio)?.samples])
    }

    /// Starts late enough to require a seek.
    pub fn request_chunks(&self, source: Source<'_>) -> Result<Hash> {
        let chunks = audio_chunks(source, 0.2, &self.audio.split_stereo(true).between(1.3..2.0))?;
        hash_tensors(chunks.map(|chunk| Ok(chunk?.samples)).collect::<Result<Vec<_>>>()?)
    }

    pub fn request_features(&self, source: Source<'_>) -> Result<Hash> {
        let mut samples = decode_audio(source, &self.audio.between(0.0..0.2))?.as_slice().to_vec();
        samples.resize(3200, 0.0);
        hash_tensors([self.mel.features(&samples)?])
    }
}

fn hash_tensors(tensors: impl IntoIterator<Item = Tensor>) -> Result<Hash> {
    let mut hasher = Hasher::new();
    for tensor in tensors {
        hasher.update(bytemuck::cast_slice(tensor.shape()));
        hasher.update(tensor.into_host()?.as_bytes()?);
    }
    Ok(hasher.finalize())
}

pub fn hash_inputs(Inputs { text, images, videos, .. }: Inputs) -> Result<Hash> {
    let images = images.map(|images| images.pixel_values);
    let pixels =
        hash_tensors(images.into_iter().chain(videos.map(|videos| videos.pixel_values_videos)))?;
    let ids = Vec::from_iter(text.into_iter().flat_map(|text| text.input_ids));
    Ok(blake3::keyed_hash(pixels.as_bytes(), bytemuck::cast_slice(&ids)))
}
