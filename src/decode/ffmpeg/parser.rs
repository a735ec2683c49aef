//! Parses the slice headers of H.264 and HEVC, which give the output order without decoding.

use std::ffi::c_int;
use std::ptr::null_mut;

use ffmpeg_next::ffi::{self, AVPictureStructure, AVPictureType};

use super::codec::CodecContext;
use super::raw::{Owned, read_enum};
use super::{Codec, Packet, log};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    Top,
    Bottom,
}

/// The header of a packet's first slice.
pub(crate) struct SliceHeader {
    /// The picture order count, which restarts at each closed GOP.
    pub order_count: i32,
    /// Whether decoding can start here and output a complete picture immediately.
    pub is_keyframe: bool,
    pub is_b_frame: bool,
    pub field: Option<Field>,
}

pub(crate) struct Parser {
    raw: Owned<ffi::AVCodecParserContext>,
    context: CodecContext,
}

impl Parser {
    pub fn new(codec: &Codec) -> Result<Self> {
        unsafe extern "C" fn close_parser(parser: *mut *mut ffi::AVCodecParserContext) {
            // SAFETY: `Owned` passes the parser that it owns.
            unsafe { ffi::av_parser_close(*parser) }
        }
        let context = codec.create_context(None)?;
        // SAFETY: the parser is newly allocated.
        let mut raw = unsafe { Owned::new(ffi::av_parser_init(codec.id() as _), close_parser) }?;
        raw.flags |= ffi::PARSER_FLAG_COMPLETE_FRAMES;
        Ok(Self { raw, context })
    }

    /// Returns `None` if the packet has no valid slice header.
    pub fn parse_packet(&mut self, packet: &Packet) -> Option<SliceHeader> {
        const TOP_FIELD: u32 = AVPictureStructure::AV_PICTURE_STRUCTURE_TOP_FIELD as u32;
        const BOTTOM_FIELD: u32 = AVPictureStructure::AV_PICTURE_STRUCTURE_BOTTOM_FIELD as u32;
        let bytes = Some(packet.bytes()).filter(|bytes| !bytes.is_empty())?;
        // Parsers report no errors, but leave this field unchanged after one.
        self.raw.output_picture_number = c_int::MIN;
        let (raw, context, none) = (self.raw.as_ptr(), self.context.as_ptr(), ffi::AV_NOPTS_VALUE);
        // SAFETY: a packet's payload is padded as parsers require. The output is not used.
        log::suppress_logs(|| unsafe {
            let (data, size) = (bytes.as_ptr(), bytes.len() as c_int);
            ffi::av_parser_parse2(raw, context, &mut null_mut(), &mut 0, data, size, none, none, 0);
        });
        let has_type = |picture_type: AVPictureType| self.raw.pict_type == picture_type as c_int;
        (self.raw.output_picture_number != c_int::MIN).then(|| SliceHeader {
            order_count: self.raw.output_picture_number,
            is_keyframe: self.raw.key_frame == 1 && has_type(AVPictureType::AV_PICTURE_TYPE_I),
            is_b_frame: has_type(AVPictureType::AV_PICTURE_TYPE_B),
            // For frame doubling or tripling, the HEVC parser stores a value outside the enum.
            field: match read_enum(&self.raw.picture_structure) {
                TOP_FIELD => Some(Field::Top),
                BOTTOM_FIELD => Some(Field::Bottom),
                _ => None,
            },
        })
    }
}
