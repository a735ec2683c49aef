//! Safe wrappers of FFmpeg's objects, and all `unsafe` calls into FFmpeg.

#![allow(unsafe_code)]

mod allocation;
mod audio_decoder;
mod codec;
mod container;
mod converter;
mod decoder;
mod demuxer;
mod frame_pool;
mod headerless;
mod hw_decoder;
mod hwaccel;
mod io_context;
mod log;
mod packet;
mod parser;
mod picture;
mod pixel_format;
mod raw;
mod resampler;
mod size_patch;
mod still_picture;
mod stream;

pub(super) use allocation::PictureHeader;
pub(super) use audio_decoder::{AudioDecoder, AudioFrame};
pub(super) use codec::{Codec, CodecParameters};
pub(super) use container::Container;
pub(super) use converter::Converter;
pub(super) use decoder::{Decoder, DecoderLimits, DecoderOutput, MIN_DECODER_BYTES_PER_PIXEL};
pub(super) use demuxer::Demuxer;
pub(super) use ffmpeg_next::ffi::AVCodecID as CodecId;
pub use headerless::HeaderlessFormat;
pub(super) use hw_decoder::{HwDecoder, ReferenceKeyframe};
pub(super) use hwaccel::{Rejection, find_nvdec_decoder, flush_recreates_decoder, load_nvdec};
pub use log::{keep_ffmpeg_log_callback, take_ffmpeg_message};
pub(super) use packet::{Packet, SideDataKind};
pub(super) use parser::{Field, Parser};
pub(super) use picture::{Crop, Picture};
pub use raw::ffmpeg_version;
pub(super) use resampler::Resampler;
pub(super) use still_picture::{PlanarFormat, StillPicture, StillPictureError};
pub(super) use stream::{Stream, TimeBase};
