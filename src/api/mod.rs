//! The public entry points. Each builds a plan for the pipeline's executor.

mod audio;
mod clip;
mod loader;
mod mel;
#[cfg(feature = "text")]
mod messages;
mod processor;
mod salvage;

pub use audio::{Audio, AudioChunks, AudioOptions, audio_chunks, decode_audio};
pub(crate) use clip::CLIP_NAME;
pub use clip::{ClipPlan, Clipper, Frames, ValueRange};
pub use loader::{Image, Loader, Video, load_image};
pub use mel::{LogMel, pad_or_trim};
#[cfg(feature = "text")]
pub use messages::{Access, Fetch};
pub use processor::{Images, OutputOptions, Plan, Processor, ProcessorBuilder, Videos};
#[cfg(feature = "text")]
pub use processor::{Inputs, Request, RequestPlan};
