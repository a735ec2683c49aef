//! Images and video to the tensors that vision-language models take, on CUDA and on the CPU,
//! bit-identical to a named Python reference.
//!
//! ```no_run
//! use framefeed::{Options, Processor};
//!
//! let processor = Processor::new("qwen3-vl")?;
//! let images = processor.images(["photo.jpg"], &Options::default())?;
//! let videos = processor.videos(["clip.mp4"], &Options::default().fps(1.0))?;
//! println!("{:?} and {:?}", images.pixel_values, videos.pixel_values_videos);
//! # Ok::<(), framefeed::Error>(())
//! ```
//!
//! - [`Processor`] makes patches, and [`Processor::plan`] tells their cost from headers alone.
//! - A [`Source`] is a path, encoded bytes, an array, or a [`Frame`] on the host or on a device.
//! - A [`Clipper`] makes clips for video models.
//! - [`load_image`] and [`Video`] give plain RGB.
//! - [`decode_audio`] and [`audio_chunks`] give samples, and [`LogMel`] Whisper's features of them.
//! - An [`Engine`] owns the threads, the memory and the device, and can work in the caller's CUDA
//!   context. [`Execution`] and [`Buffer`] bring the caller's stream and memory.
//! - [`Limits`] bound what a request may cost, and a [`Deadline`] how long it may take.

#[macro_use]
mod types;

mod api;
mod backend;
#[cfg(feature = "cli")]
mod cli;
mod cuda;
mod dataset;
mod decode;
mod error;
mod frame;
mod limits;
mod model;
mod pipeline;
mod plan;
mod runtime;
mod tensor;
#[cfg(feature = "text")]
mod text;

pub use api::*;
pub use backend::cpu::CpuLevel;
#[cfg(feature = "cli")]
pub use cli::run_command;
pub use cuda::{DeviceMemory, GpuInfo, Stream};
pub use dataset::*;
pub use decode::image::ImageInfo;
pub use decode::video::{Decoding, StandIn, VideoInfo, ffmpeg_version};
pub use decode::{HeaderlessFormat, keep_ffmpeg_log_callback, take_ffmpeg_message};
pub use error::{Error, InputName, Printable, Result};
pub use frame::*;
pub use limits::Limits;
pub use model::*;
pub use pipeline::*;
pub use plan::*;
pub use runtime::check_allocation;
pub use runtime::deadline::{Deadline, interruptible};
pub use tensor::*;
#[cfg(feature = "text")]
pub use text::*;
pub use types::*;
pub use {cudarc, dlpark, half, ndarray, serde_json};

/// Has the examples in the manual compiled and run with the tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/rust.md")]
#[doc = include_str!("../docs/video.md")]
struct Manual;
