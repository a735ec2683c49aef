//! Decodes GOPs with NVDEC. Creating a decoder takes longer than decoding a second of video, so an
//! engine caches them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::bitstream::Syntax;
use super::cursor::Cursor;
use super::gop::{Gop, GopOutcome, decode_packets};
use super::output::Sink;
use super::track::Track;
use crate::cuda::Context;
use crate::decode::ffmpeg::{
    self, CodecParameters, Decoder, HwDecoder, Packet, ReferenceKeyframe, Rejection,
};
use crate::error::Result;
use crate::limits::Limits;
use crate::runtime::lock;
use crate::types::Size;

/// About two for each NVDEC engine of the largest GPUs. A decoder uses one engine, with idle gaps.
pub(super) const MAX_DECODER_COUNT: usize = 16;

/// The maximum number of decoder keys that are cached as unsupported by the GPU.
const MAX_UNSUPPORTED_KEY_COUNT: usize = 64;

/// FFmpeg reports an unsupported stream and a temporary lack of device memory identically.
const CREATION_RETRY_INTERVAL: Duration = Duration::from_secs(300);

/// The configuration of a decoder. Only a GOP with an equal key can reuse it.
#[derive(Clone, PartialEq)]
struct DecoderKey {
    parameters: CodecParameters,
    /// The global headers in force at the keyframe, which hold the crop and the colour.
    headers: Vec<u8>,
    /// The sequence headers in the keyframe's packet.
    in_band_headers: Vec<u8>,
    /// The size and bytes of the keyframe, for VP9, which has no sequence header.
    vp9_format: Option<(Size, usize)>,
    limits: Limits,
}

struct CachedDecoder {
    key: DecoderKey,
    /// The [`Track::id`] of the video whose pixels the surfaces hold.
    track_id: u64,
    decoder: HwDecoder,
}

/// The NVDEC decoders of one engine.
pub(crate) struct Nvdec {
    context: Arc<Context>,
    is_available: OnceLock<bool>,
    has_warned: AtomicBool,
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    /// Least recently used first.
    idle_decoders: Vec<CachedDecoder>,
    leased_count: usize,
    /// The keys for which the driver could not create a decoder, and when. Newest first.
    unsupported_keys: VecDeque<(DecoderKey, Instant)>,
}

impl Nvdec {
    pub fn new(context: Arc<Context>) -> Self {
        let (is_available, has_warned, state) = Default::default();
        Self { context, is_available, has_warned, state }
    }

    /// Destroys the idle decoders, and lets unsupported streams be tried again.
    pub fn trim(&self) {
        // This fails in a forked child, which must not call the driver.
        if let Ok(_capture_mode) = self.context.relax_capture_mode() {
            let mut state = lock(&self.state);
            state.unsupported_keys.clear();
            let idle_decoders = std::mem::take(&mut state.idle_decoders);
            drop(state);
            drop(idle_decoders);
        }
    }

    fn warn_once(&self, cause: std::fmt::Arguments<'_>) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "nvdec is enabled, but the CPU decodes instead: {cause}. In a container, \
                 NVIDIA_DRIVER_CAPABILITIES must include `video`."
            );
        }
    }

    /// Reserves a slot in the pool, with an idle decoder for `key` if there is one.
    fn acquire_lease(
        &self,
        key: &DecoderKey,
        track_id: u64,
    ) -> Result<DecoderLease<'_>, Rejection> {
        let mut state = lock(&self.state);
        if state.leased_count == MAX_DECODER_COUNT {
            return Err(Rejection::NoIdleDecoder);
        }
        let (idle, budget) = (&state.idle_decoders, &self.context.device_budget);
        let matching =
            idle.iter().rposition(|cached| cached.track_id == track_id && cached.key == *key);
        let matching = matching.or_else(|| idle.iter().position(|cached| cached.key == *key));
        let is_recent_failure = |(other_key, time): &(DecoderKey, Instant)| {
            other_key == key && time.elapsed() < CREATION_RETRY_INTERVAL
        };
        if matching.is_none() && state.unsupported_keys.iter().any(is_recent_failure) {
            return Err(Rejection::RejectedEarlier);
        }
        // A new decoder replaces the least recently used one, and takes its share of the budget.
        let is_full = state.leased_count + idle.len() == MAX_DECODER_COUNT
            || budget.allocated_bytes() > budget.limit / 2;
        let index = matching.or((is_full && !idle.is_empty()).then_some(0));
        let removed = index.map(|index| state.idle_decoders.remove(index));
        state.leased_count += 1;
        drop(state);
        Ok(DecoderLease { nvdec: self, cached: removed.filter(|_| matching.is_some()) })
    }
}

impl Drop for Nvdec {
    fn drop(&mut self) {
        self.trim();
        // Decoders remain only in a forked child.
        if self.context.check_process().is_err() {
            std::mem::forget(std::mem::take(&mut self.state));
        }
    }
}

/// A slot in the pool. On drop, also after a panic, its decoder becomes idle.
struct DecoderLease<'a> {
    nvdec: &'a Nvdec,
    cached: Option<CachedDecoder>,
}

impl Drop for DecoderLease<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.nvdec.state);
        state.leased_count -= 1;
        state.idle_decoders.extend(self.cached.take());
    }
}

/// The NVDEC state that the workers of one request share.
pub(super) struct NvdecRequest<'t, 'a> {
    nvdec: &'t Nvdec,
    track: &'t Track<'a>,
    /// The keyframe that overwrites the surfaces of decoders with this key.
    reference: Mutex<Option<(DecoderKey, Arc<ReferenceKeyframe>)>>,
    /// Set by a rejection that other GOPs would repeat.
    is_rejected: AtomicBool,
}

impl<'t, 'a> NvdecRequest<'t, 'a> {
    /// Returns `None` if NVDEC is unavailable or does not support the codec.
    pub fn new(nvdec: &'t Nvdec, track: &'t Track<'a>) -> Result<Option<Self>> {
        let _capture_mode = nvdec.context.relax_capture_mode()?;
        let try_load = || {
            let loaded = ffmpeg::load_nvdec(&nvdec.context);
            loaded.map_err(|error| nvdec.warn_once(format_args!("{error}"))).is_ok()
        };
        if !nvdec.is_available.get_or_init(try_load) {
            return Ok(None);
        }
        if let Err(reason) = ffmpeg::find_nvdec_decoder(track.codec.id()) {
            tracing::debug!(codec = track.codec.name(), "NVDEC declined a video: {reason}");
            return Ok(None);
        }
        Ok(Some(Self { nvdec, track, reference: Mutex::default(), is_rejected: false.into() }))
    }

    /// Passes the frames that NVDEC decodes to `sink`, and leaves the others in `gop`.
    pub fn decode_gop(
        &self,
        cursor: &mut Cursor<'_, '_>,
        gop: &mut Gop,
        stop: &AtomicBool,
        sink: &Sink<'_>,
    ) -> Result<()> {
        use Rejection::*;
        let _capture_mode = self.nvdec.context.relax_capture_mode()?;
        let reason = match self.try_decode_gop(cursor, gop, stop, sink) {
            Ok(()) => return Ok(()),
            Err(Failed(error)) => return Err(error),
            Err(reason) => reason,
        };
        let concerns_only_gop = matches!(reason, OpenGop | IncompleteKeyframe | Packet(_))
            || matches!(
                reason,
                NoIdleDecoder | MemoryBudget(_) | DecoderCreation | RejectedEarlier
            );
        self.is_rejected.fetch_or(!concerns_only_gop, Ordering::Relaxed);
        let (keyframe, remaining_frames) = (gop.keyframe_sample, gop.frames.len());
        tracing::debug!(keyframe, remaining_frames, "NVDEC declined a GOP: {reason}");
        Ok(())
    }

    fn try_decode_gop(
        &self,
        cursor: &mut Cursor<'_, '_>,
        gop: &mut Gop,
        stop: &AtomicBool,
        sink: &Sink<'_>,
    ) -> Result<(), Rejection> {
        if self.is_rejected.load(Ordering::Relaxed) {
            return Err(Rejection::RejectedEarlier);
        }
        let (track, sample) = (self.track, gop.keyframe_sample);
        let mut keyframe = cursor.peek_packet(sample)?.ok_or(Rejection::IncompleteKeyframe)?;
        track.restore_side_data(&mut keyframe, sample)?;
        let key = create_decoder_key(track, sample, &keyframe)?;

        let mut lease = self.nvdec.acquire_lease(&key, track.id)?;
        // Any early return destroys the decoder, whose state is then unknown.
        let mut decoder = match lease.cached.take_if(|cached| cached.track_id == track.id) {
            Some(cached) => cached.decoder,
            None => self.prepare_decoder(&mut lease, &key, &keyframe)?,
        };
        let HwDecoder { decoder: packet_decoder, pending_pictures: pending, .. } = &mut decoder;
        let deliver = |index, picture| pending.deliver(picture, |frame| sink(index, frame));
        match decode_packets(track, cursor, packet_decoder, gop, stop, deliver)? {
            GopOutcome::Complete => {}
            GopOutcome::CorruptFrom(sample) => {
                return Err(decoder.take_rejection().unwrap_or(Rejection::Packet(sample)));
            }
            GopOutcome::Oversized(_) | GopOutcome::Stopped => return Ok(()),
        }
        decoder.take_rejection().map_or(Ok(()), Err)?;
        lease.cached = Some(CachedDecoder { key, track_id: track.id, decoder });
        gop.frames.keys().next().map_or(Ok(()), |&sample| Err(Rejection::Packet(sample)))
    }

    /// Takes the decoder of `lease`, or creates one, and overwrites its surfaces.
    fn prepare_decoder(
        &self,
        lease: &mut DecoderLease<'_>,
        key: &DecoderKey,
        keyframe: &Packet,
    ) -> Result<HwDecoder, Rejection> {
        let Track { codec, limits, .. } = self.track;
        let reference = match &mut *lock(&self.reference) {
            Some((reference_key, reference)) if reference_key == key => reference.clone(),
            slot => {
                let reference = Arc::new(ReferenceKeyframe::decode(codec, keyframe, limits)?);
                slot.insert((key.clone(), reference)).1.clone()
            }
        };
        let is_new = lease.cached.is_none();
        let span = tracing::debug_span!("overwrite NVDEC surfaces", is_new);
        let mut decoder = match lease.cached.take() {
            Some(cached) => cached.decoder,
            None => HwDecoder::new(&self.nvdec.context, codec, limits)?,
        };
        let result = span.in_scope(|| decoder.overwrite_surfaces(&reference));
        if let Err(reason @ Rejection::DecoderCreation) = &result {
            let Size { width, height } = reference.coded_size;
            self.nvdec.warn_once(format_args!("{reason} ({}, {width}x{height})", codec.name()));
            let unsupported_keys = &mut lock(&self.nvdec.state).unsupported_keys;
            unsupported_keys.push_front((key.clone(), Instant::now()));
            unsupported_keys.truncate(MAX_UNSUPPORTED_KEY_COUNT);
        }
        result.map(|()| decoder)
    }
}

/// Checks that NVDEC supports the headers of the GOP at `sample`, and returns its decoder key.
fn create_decoder_key(
    track: &Track<'_>,
    sample: usize,
    keyframe: &Packet,
) -> Result<DecoderKey, Rejection> {
    let (syntax, headers) = (track.get_syntax(sample), track.get_extradata(sample));
    let bytes = keyframe.bytes();
    let in_band_headers = syntax.find_sequence_headers(bytes);
    for header in syntax.find_global_sequence_headers(headers).iter().chain(&in_band_headers) {
        // FFmpeg reports monochrome H.264 as 4:2:0.
        if syntax.is_monochrome(header) {
            return Err(Rejection::Monochrome);
        }
        // Such a picture takes a second surface, which cannot be read back for comparison.
        if syntax.has_film_grain(header) {
            return Err(Rejection::FilmGrain);
        }
    }
    if track.index.has_second_field(sample) {
        return Err(Rejection::IncompleteKeyframe);
    } else if ffmpeg::flush_recreates_decoder(track.codec.id()) && !syntax.is_idr(bytes) {
        return Err(Rejection::OpenGop);
    }
    let vp9_format = match syntax {
        Syntax::Vp9 => {
            let header =
                Decoder::peek_header(&track.codec, keyframe.clone_reference()?, &track.limits)?;
            let header = header.ok_or(Rejection::IncompleteKeyframe)?;
            Some((header.size, header.byte_count))
        }
        _ => None,
    };
    Ok(DecoderKey {
        parameters: track.codec.parameters(),
        headers: headers.into(),
        in_band_headers: in_band_headers.concat(),
        vp9_format,
        limits: track.limits,
    })
}
