//! Decodes packets to pictures, each tagged with the sample index of its packet.

use std::ffi::c_int;
use std::ptr::null;
use std::sync::Arc;

use ffmpeg_next::ffi;
use ffmpeg_next::packet::Mut;

use super::allocation::{AllocationPolicy, PictureHeader, get_buffer, get_cuda_format};
use super::codec::{Codec, CodecContext};
use super::frame_pool::FrameBufferPool;
use super::hwaccel::{self, HwDeviceContext};
use super::log::{self, suppress_logs};
use super::picture::ColourTags;
use super::pixel_format::ignore_alpha_layer;
use super::raw::{read_enum, to_size};
use super::{CodecId, Packet, Picture};
use crate::error::Result;
use crate::limits::Limits;
use crate::runtime::{HostPool, check_allocation, out_of_memory_error};

/// The lowest estimate for any decoder. With it, `limits.working_bytes` bounds a picture's pixels.
pub(crate) const MIN_DECODER_BYTES_PER_PIXEL: usize = 6;

/// The resource limits of a CPU decoder.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct DecoderLimits {
    pub thread_count: usize,
    /// A picture of this many bytes or more is reported in [`DecoderOutput::oversized_header`].
    pub oversized_picture_bytes: usize,
}

#[derive(Default)]
pub(crate) struct DecoderOutput {
    /// In display order. They may come from earlier packets.
    pub pictures: Vec<Picture>,
    /// With several threads, the error may be in an earlier packet.
    pub has_error: bool,
    /// The header of a picture that exceeds the [`DecoderLimits`]. The decoder is then unusable.
    pub oversized_header: Option<PictureHeader>,
}

impl DecoderOutput {
    pub(super) fn append(&mut self, other: Self) {
        self.pictures.extend(other.pictures);
        self.has_error |= other.has_error;
        self.oversized_header = self.oversized_header.or(other.oversized_header);
    }
}

pub(crate) struct Decoder {
    // Declared before the policy, which must outlive its threads.
    pub(super) context: CodecContext,
    policy: Arc<AllocationPolicy>,
    thread_count: usize,
    /// The number of pixels per picture that the container declares.
    declared_pixel_count: usize,
    /// The width, height and pixel format that were last checked against the [`DecoderLimits`].
    checked_format: (c_int, c_int, u32),
}

impl Decoder {
    pub fn new(codec: &Codec, limits: &Limits) -> Result<Self> {
        Self::open(codec, 1, AllocationPolicy::new(limits, usize::MAX))
    }

    /// A CPU decoder. The common codecs allocate their pictures from `pool`.
    pub fn with_limits(
        DecoderLimits { thread_count, oversized_picture_bytes }: DecoderLimits,
        codec: &Codec,
        limits: &Limits,
        pool: &HostPool,
    ) -> Result<Self> {
        use CodecId::*;
        let is_common = matches!(codec.id(), AV_CODEC_ID_H264 | AV_CODEC_ID_HEVC | AV_CODEC_ID_VP9);
        let mut policy = AllocationPolicy::new(limits, oversized_picture_bytes);
        policy.frame_pool = is_common.then(|| FrameBufferPool::new(pool));
        Ok(Self::open(codec, thread_count, policy)?.with_corrupt_output())
    }

    /// An NVDEC decoder, whose pictures stay on the device. A packet that `device` rejects fails.
    pub(super) fn with_hardware(
        codec: &Codec,
        device: Arc<HwDeviceContext>,
        limits: &Limits,
    ) -> Result<Self> {
        let mut policy = AllocationPolicy::new(limits, usize::MAX);
        policy.device = Some(device);
        Ok(Self::open(codec, 1, policy)?.with_corrupt_output().without_cropping())
    }

    /// Makes H.264's decoder flag the pictures that may be corrupt, instead of dropping them. When
    /// started at an open GOP and stopped early, it would drop valid ones.
    fn with_corrupt_output(mut self) -> Self {
        if self.context.codec_id == CodecId::AV_CODEC_ID_H264 {
            self.context.flags |= ffi::AV_CODEC_FLAG_OUTPUT_CORRUPT as c_int;
        }
        self
    }

    /// Makes pictures keep their coded size, with the crop as metadata.
    pub(super) fn without_cropping(mut self) -> Self {
        self.context.apply_cropping = 0;
        self
    }

    /// Sets the colour tags that apply where FFmpeg reads none from the bitstream.
    pub(super) fn set_colour_tags(&mut self, tags: ColourTags) {
        let context = self.context.as_ptr();
        // SAFETY: `self` owns the context, and each field is a C enum of this size.
        unsafe {
            (&raw mut (*context).color_range).cast::<u32>().write(tags.range);
            (&raw mut (*context).colorspace).cast::<u32>().write(tags.matrix);
            (&raw mut (*context).color_trc).cast::<u32>().write(tags.transfer);
        }
    }

    pub fn is_hardware(&self) -> bool {
        self.policy.device.is_some()
    }

    /// Whether [`DecoderOutput::has_error`] always refers to the packet that was just decoded.
    pub fn has_per_packet_errors(&self) -> bool {
        self.thread_count == 1
    }

    /// Whether [`Self::decode_packet`] accepts a `sample_index` of `None`, which saves NVDEC a host
    /// wait and a copy. A CPU picture must be output to be checked for corruption, and in VP9 and
    /// AV1 a later packet can display a discarded picture.
    pub fn can_discard_output(&self) -> bool {
        use CodecId::*;
        self.is_hardware() && matches!(self.context.codec_id, AV_CODEC_ID_H264 | AV_CODEC_ID_HEVC)
    }

    /// The header of the picture in a keyframe's packet. Most decoders stop before its pixels.
    pub fn peek_header(
        codec: &Codec,
        packet: Packet,
        limits: &Limits,
    ) -> Result<Option<PictureHeader>> {
        let mut decoder = Self::open(codec, 1, AllocationPolicy::new(limits, 0))?;
        let mut output = decoder.decode_packet(packet, Some(0))?;
        output.append(decoder.flush_pictures()?);
        let decoded = output.pictures.first().map(|picture| decoder.get_header(picture));
        Ok(decoder.policy.rejected_header.get().copied().or(decoded))
    }

    fn open(codec: &Codec, thread_count: usize, policy: AllocationPolicy) -> Result<Self> {
        let mut context = match &policy.device {
            Some(device) => device.create_codec_context(codec)?,
            None => codec.create_context(None)?,
        };
        let policy = Arc::new(policy);
        context.opaque = Arc::as_ptr(&policy).cast_mut().cast();
        context.get_buffer2 = Some(get_buffer);
        // This bounds the tables that are allocated before a picture is. It counts padding and
        // fails like corrupt data, so it is set loosely and the policy applies the limit itself.
        let Limits { pixels, working_bytes, .. } = policy.limits;
        let pixel_count =
            pixels.saturating_mul(2).min(working_bytes / MIN_DECODER_BYTES_PER_PIXEL as u64);
        context.max_pixels = pixel_count.clamp(1 << 26, c_int::MAX as u64) as i64;
        // Otherwise a crop on the left is rounded down to keep rows aligned.
        context.flags |= ffi::AV_CODEC_FLAG_UNALIGNED as c_int;
        context.thread_count = thread_count as c_int;
        match policy.device {
            Some(_) => context.get_format = Some(get_cuda_format),
            None => ignore_alpha_layer(&mut context),
        }
        match codec.id() {
            // By default these skip a corrupt slice and report no error.
            CodecId::AV_CODEC_ID_HEVC | CodecId::AV_CODEC_ID_MJPEG => {
                context.err_recognition |= ffi::AV_EF_EXPLODE;
            }
            // Frame threads lose the flag that reports error concealment. For H.264 the sentinels
            // in each picture detect corruption instead, unless concealment overwrites them.
            CodecId::AV_CODEC_ID_H264 if thread_count > 1 => context.error_concealment = 0,
            _ => {}
        }
        let declared_pixel_count = codec.size().area();
        let mut decoder =
            Self { context, policy, thread_count, declared_pixel_count, checked_format: (0, 0, 0) };
        let mut open = || codec.open_context(&mut decoder.context);
        log::with_silent_threads(|| {
            if thread_count > 1 { with_batch_scheduling(open) } else { open() }
        })?;
        Ok(decoder)
    }

    /// Decodes a packet. Its picture is output with `sample_index`, or discarded if that is `None`.
    pub fn decode_packet(
        &mut self,
        mut packet: Packet,
        sample_index: Option<usize>,
    ) -> Result<DecoderOutput> {
        self.policy.device.iter().for_each(|device| device.clear_frame_addresses());
        // FFmpeg treats an empty packet as the end of the stream.
        if packet.bytes().is_empty() {
            return Ok(DecoderOutput::default());
        }
        packet.set_pts(sample_index.map(|index| index as i64));
        packet.set_dts(None);
        // SAFETY: the packet is valid and not shared.
        let raw = unsafe { &mut *packet.as_mut_ptr() };
        // The demuxer sets this flag for pictures outside the edit list.
        raw.flags &= !ffi::AV_PKT_FLAG_DISCARD;
        if sample_index.is_none() {
            raw.flags |= ffi::AV_PKT_FLAG_DISCARD;
        }
        self.send_and_receive(raw)
    }

    /// Outputs the buffered pictures, and flushes the decoder so that it can start at any keyframe.
    pub fn flush_pictures(&mut self) -> Result<DecoderOutput> {
        let output = self.send_and_receive(null());
        // SAFETY: the decoder is open.
        suppress_logs(|| unsafe { ffi::avcodec_flush_buffers(self.context.as_ptr()) });
        output
    }

    /// Whether [`Self::flush_pictures`] would make FFmpeg recreate the NVDEC decoder.
    pub(super) fn must_drain_with_idr(&self) -> bool {
        self.is_hardware() && hwaccel::flush_recreates_decoder(self.context.codec_id)
    }

    /// Like [`Self::flush_pictures`], but keeps an NVDEC decoder alive, if necessary by decoding
    /// `keyframe` once per buffered picture. It and the next packet must then be IDR pictures.
    pub fn drain_pictures(&mut self, keyframe: &Packet) -> Result<DecoderOutput> {
        if !self.must_drain_with_idr() {
            return self.flush_pictures();
        }
        let mut output = DecoderOutput::default();
        for _ in 0..self.context.has_b_frames {
            output.append(self.decode_packet(keyframe.clone_reference()?, None)?);
        }
        Ok(output)
    }

    /// The header of a picture that has just been output.
    pub fn get_header(&self, picture: &Picture) -> PictureHeader {
        PictureHeader { size: picture.size(), ..PictureHeader::from_context(&self.context) }
    }

    fn find_oversized_header(&mut self) -> Option<PictureHeader> {
        // dav1d bypasses `get_buffer2`, so the context is checked too, whenever its format changes.
        let format = (self.context.width, self.context.height, read_enum(&self.context.pix_fmt));
        let has_changed = std::mem::replace(&mut self.checked_format, format) != format;
        let get_current = || has_changed.then(|| PictureHeader::from_context(&self.context));
        let header = self.policy.rejected_header.get().copied().or_else(get_current);
        header.filter(|header| header.byte_count >= self.policy.oversized_picture_bytes)
    }

    fn send_and_receive(&mut self, packet: *const ffi::AVPacket) -> Result<DecoderOutput> {
        /// More errors than the threads of a decoder can have pending.
        const MAX_ERROR_COUNT: usize = 64;
        let context = self.context.as_ptr();
        // SAFETY: the decoder is open, and the packet is valid or null.
        let status = suppress_logs(|| unsafe { ffi::avcodec_send_packet(context, packet) });
        let (mut pictures, mut error_count) = (Vec::new(), usize::from(status < 0));
        while error_count < MAX_ERROR_COUNT {
            let picture = Picture::new()?;
            let frame = picture.0.as_ptr();
            // SAFETY: the decoder is open, and the frame is empty.
            match suppress_logs(|| unsafe { ffi::avcodec_receive_frame(context, frame) }) {
                0.. => pictures.push(picture),
                ffi::AVERROR_EOF => break,
                status if status == ffi::AVERROR(ffi::EAGAIN) => break,
                _ => error_count += 1,
            }
        }
        if let Some(&bytes) = self.policy.unallocated_bytes.get() {
            return Err(out_of_memory_error(bytes));
        }
        match self.policy.rejected_header.get() {
            Some(header) => self.policy.check_header(header)?,
            None if error_count > 0 => self.check_free_memory()?,
            None => {}
        }
        for size in pictures.iter().map(Picture::size) {
            self.policy.limits.check_pixels(size.width, size.height)?;
        }
        let oversized_header = self.find_oversized_header();
        Ok(DecoderOutput { pictures, has_error: error_count > 0, oversized_header })
    }

    /// Fails if the system lacks the memory for a decoder's tables and one more picture. Decoders
    /// report a failed allocation with the same codes as corrupt data.
    fn check_free_memory(&self) -> Result<()> {
        const MIN_BYTES: usize = 16 << 20;
        const BYTES_PER_PIXEL: usize = 12;
        let pixel_count = to_size(self.context.width, self.context.height).area();
        check_allocation(MIN_BYTES + BYTES_PER_PIXEL * pixel_count.max(self.declared_pixel_count))
    }
}

/// Runs `function` under `SCHED_BATCH`, which its new threads inherit, to stop wakeup preemption.
///
/// A frame thread wakes the threads of later frames after every row. Each would preempt it, decode
/// one row and wait again.
fn with_batch_scheduling<T>(function: impl FnOnce() -> T) -> T {
    // SAFETY: it changes only this thread's scheduling policy. A failure affects only speed.
    let set_policy = |policy| unsafe { libc::sched_setscheduler(0, policy, &std::mem::zeroed()) };
    // SAFETY: it only reads settings of this thread.
    let can_set_policy = unsafe {
        // A seccomp filter, such as systemd's, may kill the process for `sched_setscheduler`.
        libc::prctl(libc::PR_GET_SECCOMP) <= 0 && libc::sched_getscheduler(0) == libc::SCHED_OTHER
    };
    if !can_set_policy {
        return function();
    }
    set_policy(libc::SCHED_BATCH);
    let result = function();
    set_policy(libc::SCHED_OTHER);
    result
}
