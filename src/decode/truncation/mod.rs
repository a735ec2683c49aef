//! Detects a truncated file from the sizes and end markers of its container.
//!
//! Most of FFmpeg's demuxers return an ordinary end of stream for such a file. These checks read
//! only headers and the end of the file, and do not depend on the FFmpeg version.

mod chunks;
mod packets;

use std::io;

use super::Reader;
use super::ffmpeg::Container;

/// Whether the file is shorter than its container declares. Returns false if that is unknown, as
/// when the file was written to a pipe and its sizes are placeholders.
pub(super) fn is_truncated(reader: &Reader<'_>, container: Container) -> io::Result<bool> {
    match container.name() {
        "aiff" => chunks::AIFF.is_truncated(reader),
        "asf" => chunks::ASF.is_truncated(reader),
        "au" => chunks::is_au_truncated(reader),
        "avi" => chunks::AVI.is_truncated(reader),
        "caf" => chunks::CAF.is_truncated(reader),
        "flv" | "live_flv" => packets::is_flv_truncated(reader),
        "matroska" => chunks::is_matroska_truncated(reader),
        "mov" => chunks::is_mp4_truncated(reader),
        "mpeg" => packets::is_program_stream_truncated(reader),
        "mpegts" => packets::is_transport_stream_truncated(reader),
        "mxf" => chunks::is_mxf_truncated(reader),
        "ogg" => packets::is_ogg_truncated(reader),
        "w64" => chunks::WAVE64.is_truncated(reader),
        "wav" | "qcp" | "xwma" => chunks::is_wave_truncated(reader),
        _ => Ok(false),
    }
}
