//! The compressed bytes of one picture or audio frame, with the container's metadata.

use std::ops::{Deref, DerefMut};

use ffmpeg_next::ffi::{self, AVPacketSideDataType};
use ffmpeg_next::packet::{Mut, Ref};

use super::raw::{check_pointer, check_status, to_slice};
use crate::error::Result;

/// Side data that also applies to all later packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SideDataKind {
    /// The codec's global headers, such as H.264's parameter sets.
    Extradata,
    Palette,
}

impl SideDataKind {
    pub const ALL: [Self; 2] = [Self::Extradata, Self::Palette];

    fn to_raw(self) -> AVPacketSideDataType {
        match self {
            Self::Extradata => AVPacketSideDataType::AV_PKT_DATA_NEW_EXTRADATA,
            Self::Palette => AVPacketSideDataType::AV_PKT_DATA_PALETTE,
        }
    }
}

pub(crate) struct Packet {
    inner: ffmpeg_next::Packet,
    /// The payload was not read, so the buffer is uninitialized.
    pub is_payload_skipped: bool,
    /// The reader skipped corrupt data before this packet.
    pub is_after_loss: bool,
}

impl Packet {
    pub(super) fn new() -> Self {
        let inner = ffmpeg_next::Packet::empty();
        Self { inner, is_payload_skipped: false, is_after_loss: false }
    }

    /// Returns a packet that shares this one's buffer, which `clone` would copy.
    pub fn clone_reference(&self) -> Result<Self> {
        let mut inner = ffmpeg_next::Packet::empty();
        // SAFETY: both packets are valid, and the destination is empty.
        let status = unsafe { ffi::av_packet_ref(inner.as_mut_ptr(), self.as_ptr()) };
        check_status(status, "cannot reference a packet").map(|()| Self { inner, ..*self })
    }

    /// The payload, or an empty slice if it was skipped. FFmpeg's padding follows it.
    pub fn bytes(&self) -> &[u8] {
        if self.is_payload_skipped { &[] } else { self.inner.data().unwrap_or_default() }
    }

    /// The payload, which is copied first if another packet shares it.
    pub fn get_bytes_mut(&mut self) -> Result<&mut [u8]> {
        // SAFETY: the packet is valid.
        let status = unsafe { ffi::av_packet_make_writable(self.as_mut_ptr()) };
        check_status(status, "cannot copy a packet")?;
        Ok(self.inner.data_mut().unwrap_or_default())
    }

    pub fn size(&self) -> u32 {
        self.inner.size() as u32
    }

    /// The file offset of the packet, or of the page that it starts in.
    pub fn offset(&self) -> Option<i64> {
        Some(self.inner.position() as i64).filter(|&offset| offset >= 0)
    }

    /// The file offset after the packet, in a format that stores its bytes contiguously.
    pub fn end_offset(&self) -> Option<u64> {
        self.offset().map(|offset| offset as u64 + u64::from(self.size()))
    }

    /// Returns the index of the first byte after the AC-3 or E-AC-3 frames, if there is such a byte.
    pub fn find_end_of_ac3_frames(&self) -> Option<usize> {
        unsafe extern "C" {
            fn av_ac3_parse_header(data: *const u8, len: usize, id: &mut u8, size: &mut u16)
            -> i32;
        }
        let (mut end, mut id, mut size) = (0, 0, 0);
        loop {
            let rest = self.bytes().get(end..).filter(|rest| !rest.is_empty())?;
            // SAFETY: `rest` is followed by FFmpeg's padding.
            match unsafe { av_ac3_parse_header(rest.as_ptr(), rest.len(), &mut id, &mut size) } {
                0.. if size > 0 => end += usize::from(size),
                _ => return Some(end),
            }
        }
    }

    /// Adds `ticks` to the presentation timestamp, if there is one.
    pub fn shift_pts(&mut self, ticks: i64) {
        self.inner.set_pts(self.inner.pts().map(|pts| pts.saturating_add(ticks)));
    }

    /// Whether an edit list excludes the packet from presentation.
    pub fn is_discarded(&self) -> bool {
        // SAFETY: the packet is valid.
        unsafe { (*self.as_ptr()).flags & ffi::AV_PKT_FLAG_DISCARD != 0 }
    }

    /// Returns an empty slice if the packet has no side data of this `kind`.
    pub fn get_side_data(&self, kind: SideDataKind) -> &[u8] {
        self.get_raw_side_data(kind.to_raw())
    }

    fn get_raw_side_data(&self, kind: AVPacketSideDataType) -> &[u8] {
        let mut size = 0;
        // SAFETY: side data lives as long as its packet, and has the reported size.
        unsafe { to_slice(ffi::av_packet_get_side_data(self.as_ptr(), kind, &mut size), size) }
    }

    /// The coded alpha of a WebM packet, which is its block addition with the ID 1, if it has one.
    pub fn get_alpha_bytes(&self) -> &[u8] {
        let addition =
            self.get_raw_side_data(AVPacketSideDataType::AV_PKT_DATA_MATROSKA_BLOCKADDITIONAL);
        addition.strip_prefix(&1_u64.to_be_bytes()).unwrap_or_default()
    }

    /// Returns a packet whose payload is [`Self::get_alpha_bytes`].
    pub fn copy_alpha_packet(&self) -> Result<Self> {
        let (bytes, mut packet) = (self.get_alpha_bytes(), Self::new());
        // SAFETY: the packet is empty.
        let status = unsafe { ffi::av_new_packet(packet.as_mut_ptr(), bytes.len() as _) };
        check_status(status, "cannot allocate a packet")?;
        packet.get_bytes_mut()?.copy_from_slice(bytes);
        Ok(packet)
    }

    pub fn set_side_data(&mut self, kind: SideDataKind, bytes: &[u8]) -> Result<()> {
        // SAFETY: FFmpeg allocates `bytes.len()` bytes, replacing any side data of this kind.
        unsafe {
            let data = ffi::av_packet_new_side_data(self.as_mut_ptr(), kind.to_raw(), bytes.len());
            check_pointer(data)?.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        Ok(())
    }

    /// Removes all side data, such as the number of samples that the decoder is to trim.
    pub fn clear_side_data(&mut self) {
        // SAFETY: the packet is valid.
        unsafe { ffi::av_packet_free_side_data(self.as_mut_ptr()) }
    }
}

impl Deref for Packet {
    type Target = ffmpeg_next::Packet;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl DerefMut for Packet {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.inner
    }
}
