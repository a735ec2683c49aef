//! Distributes the GOPs of a request over the workers, and finds substitutes for corrupt frames.

use std::cmp::{Reverse, max_by_key};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::gop::{Gop, GopDecoder, GopOutcome};
use super::index::Index;
use super::nvdec::{self, Nvdec, NvdecRequest};
use super::output::{Sink, StandIn, corrupt_frame_error, no_frames_error};
use super::thread_allocation::{CpuBudget, DecoderFootprint, ThreadAllocation};
use super::track::Track;
use crate::decode::ffmpeg::DecoderLimits;
use crate::error::Result;
use crate::limits::Limits;
use crate::runtime::{HostPool, Reservation, ThreadPool, lock};
use crate::types::OnDamage;

/// The maximum number of earlier keyframes that are tried after a keyframe fails.
const MAX_KEYFRAME_RETRY_COUNT: usize = 16;

/// The resources that a decode request may use.
#[derive(Clone, Copy)]
pub(crate) struct DecodeResources<'a> {
    pub workers: &'a ThreadPool,
    pub pool: &'a HostPool,
    /// The number of cores available to this video, which bounds the codec's own threads.
    pub core_count: usize,
    /// The memory budget of all its CPU decoders together.
    pub max_decoder_bytes: usize,
    /// The limits of the call, which also apply to pictures that grow within the stream.
    pub limits: &'a Limits,
    /// Its reservation in the shared memory budget, if it needs one.
    pub reservation: Option<&'a Arc<Reservation>>,
    /// Frames that NVDEC decodes are delivered on the device. The CPU decodes the others.
    pub nvdec: Option<&'a Nvdec>,
}

pub(super) fn decode_frames(
    track: &Track<'_>,
    requested: &[usize],
    on_damage: OnDamage,
    resources: DecodeResources<'_>,
    sink: &Sink<'_>,
) -> Result<Vec<StandIn>> {
    let request = Request {
        track,
        on_damage,
        resources,
        idle_decoders: Mutex::default(),
        corruption: Mutex::default(),
        footprint: track.footprint.into(),
    };
    // Each unresolved index into `requested`, and the step of its search: 0, -1, +1, -2 and so on.
    let mut unresolved = BTreeMap::from_iter((0..requested.len()).map(|index| (index, 0)));
    let mut stand_ins = Vec::new();
    while !unresolved.is_empty() {
        // For each frame to decode, the indices into `requested` that it would resolve.
        let mut candidates = BTreeMap::<usize, Vec<usize>>::new();
        for (&index, step) in &mut unresolved {
            let corruption = lock(&request.corruption);
            let frame = corruption.find_nearest_candidate(&track.index, requested[index], step)?;
            candidates.entry(frame).or_default().push(index);
        }
        let failed = request.decode_frames(candidates.keys().copied(), &|frame, picture| {
            candidates[&frame].iter().try_for_each(|&index| sink(index, picture))
        })?;
        for (used, indices) in candidates.into_iter().filter(|(frame, _)| !failed.contains(frame)) {
            for index in indices {
                unresolved.remove(&index);
                let stand_in = StandIn { wanted: requested[index], used };
                stand_ins.extend((stand_in.wanted != used).then_some(stand_in));
            }
        }
    }
    stand_ins.sort_unstable_by_key(|stand_in| stand_in.wanted);
    Ok(stand_ins)
}

/// Estimates the peak memory of the CPU decoders that [`decode_frames`] runs at the same time.
pub(super) fn estimate_decoder_bytes(
    track: &Track<'_>,
    requested: &[usize],
    budget: CpuBudget,
) -> usize {
    let gops = group_by_keyframe(&track.index, requested.iter().copied());
    let lengths = Vec::from_iter(gops.iter().map(Gop::sample_count));
    let allocation = ThreadAllocation::new(&lengths, track.footprint, budget);
    let gops = allocation.thread_counts.into_iter().zip(lengths);
    let mut peaks = Vec::from_iter(gops.map(|(thread_count, packet_count)| {
        track.footprint.estimate_peak_bytes(thread_count, packet_count)
    }));
    peaks.sort_unstable();
    peaks.into_iter().rev().take(allocation.decoder_count).sum()
}

/// The corruption that a request has found.
#[derive(Default)]
struct KnownCorruption {
    frames: BTreeSet<usize>,
    /// For a keyframe's sample, the sample from which on its GOP cannot be decoded.
    first_corrupt_samples: BTreeMap<usize, usize>,
}

impl KnownCorruption {
    /// The frame nearest to `requested` that is not known to be corrupt, searching on from `step`.
    fn find_nearest_candidate(
        &self,
        index: &Index,
        requested: usize,
        step: &mut usize,
    ) -> Result<usize> {
        while *step <= 2 * index.frame_count() {
            let distance = step.div_ceil(2);
            let frame = match *step % 2 {
                1 => requested.checked_sub(distance),
                _ => Some(requested + distance).filter(|&frame| frame < index.frame_count()),
            };
            if let Some(frame) = frame.filter(|&frame| !self.contains_frame(index, frame)) {
                return Ok(frame);
            }
            *step += 1;
        }
        Err(no_frames_error())
    }

    fn contains_frame(&self, index: &Index, frame: usize) -> bool {
        let first_corrupt = self.first_corrupt_samples.get(&index.get_frame_keyframe(frame));
        self.frames.contains(&frame)
            || first_corrupt.is_some_and(|&sample| sample <= index.get_frame_sample(frame))
    }
}

/// The state that the workers of one request share.
struct Request<'t, 'a> {
    track: &'t Track<'a>,
    on_damage: OnDamage,
    resources: DecodeResources<'t>,
    idle_decoders: Mutex<Vec<GopDecoder<'t, 'a>>>,
    corruption: Mutex<KnownCorruption>,
    /// The footprint for the largest pictures so far.
    footprint: Mutex<DecoderFootprint>,
}

impl Request<'_, '_> {
    /// Passes the valid ones of `frames` to `sink` with their indices, and returns the others.
    fn decode_frames(
        &self,
        frames: impl Iterator<Item = usize>,
        sink: &Sink<'_>,
    ) -> Result<BTreeSet<usize>> {
        let DecodeResources { workers, core_count, nvdec, .. } = self.resources;
        let mut gops = group_by_keyframe(&self.track.index, frames);
        if let Some(nvdec) = nvdec.filter(|_| self.track.alpha_layer.is_none())
            && let Some(request) = NvdecRequest::new(nvdec, self.track)?
        {
            let decode_gop = |decoder: &mut GopDecoder<'_, '_>, index: usize, stop: &AtomicBool| {
                let mut gop = gops[index].clone();
                request.decode_gop(&mut decoder.cursor, &mut gop, stop, sink)?;
                Ok(gop.frames.into_values().collect())
            };
            let remaining = self.decode_in_parallel(&gops, nvdec::MAX_DECODER_COUNT, decode_gop)?;
            gops = group_by_keyframe(&self.track.index, remaining.into_iter());
        }
        let max_bytes = self.resources.max_decoder_bytes;
        let budget = CpuBudget { worker_count: workers.thread_count(), core_count, max_bytes };
        loop {
            let footprint = *lock(&self.footprint);
            let lengths = Vec::from_iter(gops.iter().map(Gop::sample_count));
            let allocation = ThreadAllocation::new(&lengths, footprint, budget);
            let oversized_picture_bytes = footprint.oversized_picture_bytes();
            let decode_gop = |decoder: &mut GopDecoder<'_, '_>, index: usize, stop: &AtomicBool| {
                let thread_count = allocation.thread_counts[index];
                let limits = DecoderLimits { thread_count, oversized_picture_bytes };
                self.decode_gop_on_cpu(decoder, gops[index].clone(), limits, stop, sink)
            };
            let remaining = self.decode_in_parallel(&gops, allocation.decoder_count, decode_gop)?;
            if lock(&self.footprint).oversized_picture_bytes() == oversized_picture_bytes {
                return Ok(remaining);
            }
            // The pictures have grown, so the threads are allocated again.
            gops = group_by_keyframe(&self.track.index, remaining.into_iter());
        }
    }

    /// Calls `decode_gop` for each index into `gops` in order, up to `decoder_count` at once, and
    /// returns the frames that were not delivered.
    fn decode_in_parallel(
        &self,
        gops: &[Gop],
        decoder_count: usize,
        decode_gop: impl Fn(&mut GopDecoder<'_, '_>, usize, &AtomicBool) -> Result<Vec<usize>> + Sync,
    ) -> Result<BTreeSet<usize>> {
        let (stop, next_index) = (AtomicBool::new(false), AtomicUsize::new(0));
        let run_worker = || {
            let (mut decoder, mut remaining) = (lock(&self.idle_decoders).pop(), Vec::new());
            while let index = next_index.fetch_add(1, Ordering::Relaxed)
                && let Some(gop) = gops.get(index)
            {
                if stop.load(Ordering::Relaxed) {
                    remaining.extend(gop.frames.values());
                    continue;
                }
                let decoder = match &mut decoder {
                    Some(decoder) => decoder,
                    none => none.insert(GopDecoder::new(self.track, self.resources.pool)?),
                };
                remaining.extend(decode_gop(decoder, index, &stop)?);
            }
            // The search for substitutes will need the demuxer again.
            let reusable = decoder.filter(|_| !lock(&self.corruption).frames.is_empty());
            lock(&self.idle_decoders).extend(reusable.map(GopDecoder::without_decoder));
            Ok(remaining)
        };
        let remaining = self.resources.workers.map(decoder_count.min(gops.len()), |_| {
            run_worker().inspect_err(|_| stop.store(true, Ordering::Relaxed))
        })?;
        Ok(remaining.into_iter().flatten().collect())
    }

    /// Returns the frames of `gop` that were not delivered.
    fn decode_gop_on_cpu(
        &self,
        decoder: &mut GopDecoder<'_, '_>,
        mut gop: Gop,
        limits: DecoderLimits,
        stop: &AtomicBool,
        sink: &Sink<'_>,
    ) -> Result<Vec<usize>> {
        let keyframe_sample = gop.keyframe_sample;
        let mut outcome = decoder.decode_gop(&mut gop, limits, stop, sink)?;
        // A keyframe that fails may be mislabelled, and valid when decoded from an earlier one.
        for _ in 0..MAX_KEYFRAME_RETRY_COUNT {
            let GopOutcome::CorruptFrom(sample) = outcome else { break };
            if sample != gop.keyframe_sample || gop.frames.is_empty() {
                break;
            }
            let Some(earlier) = self.track.index.find_previous_keyframe(sample) else { break };
            gop.keyframe_sample = earlier;
            let limits = DecoderLimits { thread_count: 1, ..limits };
            outcome = decoder.decode_gop(&mut gop, limits, stop, sink)?;
        }
        let remaining = Vec::from_iter(gop.frames.into_values());
        let first_corrupt_sample = match outcome {
            GopOutcome::Complete => None,
            GopOutcome::CorruptFrom(sample) => Some((keyframe_sample, sample)),
            GopOutcome::Oversized(header) => {
                stop.store(true, Ordering::Relaxed);
                let mut footprint = lock(&self.footprint);
                let larger = self.track.estimate_footprint(&header);
                self.resources.limits.check_pixels(header.size.width, header.size.height)?;
                self.resources.limits.check_working_bytes(larger.required_bytes())?;
                *footprint = max_by_key(*footprint, larger, |each| each.oversized_picture_bytes());
                return Ok(remaining);
            }
            GopOutcome::Stopped => return Ok(remaining),
        };
        if let (Some(&frame), OnDamage::Fail) = (remaining.iter().min(), self.on_damage) {
            return Err(corrupt_frame_error(frame));
        }
        let mut corruption = lock(&self.corruption);
        corruption.frames.extend(&remaining);
        corruption.first_corrupt_samples.extend(first_corrupt_sample);
        Ok(remaining)
    }
}

/// The GOPs that contain `frames`, longest first.
fn group_by_keyframe(index: &Index, frames: impl Iterator<Item = usize>) -> Vec<Gop> {
    let mut gops = BTreeMap::new();
    for frame in frames {
        let keyframe_sample = index.get_frame_keyframe(frame);
        let empty_gop = Gop { keyframe_sample, last_sample: 0, frames: BTreeMap::new() };
        let gop = gops.entry(keyframe_sample).or_insert(empty_gop);
        gop.last_sample = gop.last_sample.max(index.get_frame_last_sample(frame));
        gop.frames.insert(index.get_frame_sample(frame), frame);
    }
    let mut gops = Vec::from_iter(gops.into_values());
    gops.sort_by_key(|gop| Reverse(gop.sample_count()));
    gops
}
