//! Resizes a still image one strip at a time while the next strip decodes, so that a large image is
//! never entirely in memory. A file that can be sliced is decoded by several threads.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::Engine;
use crate::backend::{FrameJobs, Job, Sink};
use crate::decode::image::{ImageDecoder, ImageInfo, ImageReader};
use crate::error::Result;
use crate::frame::{Channels, Frame, Plane};
use crate::runtime::{HostBlock, Lease, Reservation, deadline, lock};
use crate::types::Size;

/// Large enough that strips share few rows, and small enough to stay in cache.
const STRIP_BYTES: usize = 2 << 20;

/// The decoded bytes of small images that reach the backend together, and so share a launch.
pub(super) const MAX_BATCH_BYTES: usize = 7 << 20;

/// Whether `image` is decoded in full, in a batch with others.
pub(super) fn is_small_image(image: &ImageReader<'_>) -> bool {
    // A crop or a tile can make the decoder much larger than the image.
    3 * image.info().stored.area() <= STRIP_BYTES && image.decoder_bytes() <= 4 * STRIP_BYTES
}

/// Returns the maximum number of stored rows in a strip, unless one band needs more.
pub(super) fn compute_max_strip_rows(pitch: usize, height: usize) -> usize {
    // No decoding overlaps the last strip, so it should be a small part of the image.
    (pitch * height / 12).clamp(STRIP_BYTES / 16, STRIP_BYTES) / pitch
}

pub(super) struct DecodedRows {
    block: Lease<HostBlock>,
    rows: Range<usize>,
    info: ImageInfo,
    channels: Channels,
}

impl DecodedRows {
    pub fn as_frame(&self) -> Result<Frame<'_>> {
        let (stored, channels) = (self.info.stored, self.channels);
        let plane = Plane::host(&self.block, stored.width * channels.count());
        let frame = Frame::packed(plane, Size::new(stored.width, self.rows.len()), channels)?;
        Ok(frame.into_strip(self.rows.start, stored.height).oriented(self.info.orientation))
    }
}

pub(super) struct StripWriter<'a> {
    pub engine: &'a Engine,
    pub sink: &'a dyn Sink,
    pub corrections: bool,
}

impl StripWriter<'_> {
    pub fn decode_all_rows(&self, image: &ImageReader<'_>) -> Result<DecodedRows> {
        let info = *image.info();
        image.decode(|decoder| {
            let mut decoder = decoder.with_tone_mapping(self.corrections);
            self.decode_rows(&mut decoder, info, 0..info.stored.height, None)
        })
    }

    /// Decodes `image` and runs `jobs` on it. The decoder keeps `reservation` while it holds memory.
    pub fn write_image(
        &self,
        image: &ImageReader<'_>,
        jobs: &[Job<'_>],
        reservation: Option<Arc<Reservation>>,
    ) -> Result<()> {
        let (info, height) = (*image.info(), image.info().stored.height);
        let max_rows = compute_max_strip_rows(image.pitch(), height);
        let mut strips: Vec<Job<'_>> =
            jobs.iter().flat_map(|job| job.split_into_strips(max_rows)).collect();
        strips.sort_by_key(|strip| strip.source_rows().end);
        image.decode(|decoder| {
            let mut decoder = decoder.with_tone_mapping(self.corrections);
            if let Some(reservation) = &reservation {
                decoder.set_reservation(reservation.clone());
            }
            let max_slice_count = self.engine.threads().min(strips.len());
            let slices = (max_slice_count > 1).then(|| image.find_slices()).flatten();
            let slice_count = slices
                .as_ref()
                .map_or(1, |slices| max_slice_count.min(height / (4 * slices.max_overlap_rows())));
            let Some(slices) = slices.filter(|_| slice_count > 1) else {
                return self.write_strips(&strips, decoder, info, 0);
            };
            self.engine.thread_pool().for_each(slice_count, |index| {
                let [start, end] = [index, index + 1].map(|edge| edge * strips.len() / slice_count);
                let strips = &strips[start..end];
                let rows =
                    strips.iter().map(Job::source_rows).reduce(|a, b| a.start.min(b.start)..b.end);
                let (decoder, first_row) =
                    slices.open_decoder(rows.expect("each slice has a strip"))?;
                self.write_strips(strips, decoder, info, first_row)
            })
        })
    }

    /// Runs `strips`, which are sorted by their last row, from a `decoder` that is at `first_row`.
    fn write_strips(
        &self,
        strips: &[Job<'_>],
        decoder: ImageDecoder<'_>,
        info: ImageInfo,
        first_row: usize,
    ) -> Result<()> {
        let decoder = Mutex::new(decoder);
        let decode_strip = |index: usize, previous: Option<&DecodedRows>| {
            // A decoder can neither seek back nor skip, so rows that a later strip reads are kept.
            let starts = strips[index..].iter().map(|strip| strip.source_rows().start);
            let start =
                previous.map_or(first_row, |previous| starts.fold(previous.rows.end, usize::min));
            self.decode_rows(
                &mut lock(&decoder),
                info,
                start..strips[index].source_rows().end,
                previous,
            )
        };
        let mut current = decode_strip(0, None)?;
        for (index, strip) in strips.iter().enumerate() {
            let write_strip =
                || self.sink.write(&[FrameJobs::new(current.as_frame()?, vec![strip.clone()])]);
            if index + 1 == strips.len() {
                return write_strip();
            }
            let next = self.engine.thread_pool().map(2, |task| match task {
                0 => decode_strip(index + 1, Some(&current)).map(Some),
                _ => write_strip().map(|()| None),
            })?;
            current = next.into_iter().flatten().next().expect("task 0 returns rows");
        }
        Ok(())
    }

    /// Returns `rows`, which start no later than `previous` ends, and end no earlier.
    fn decode_rows(
        &self,
        decoder: &mut ImageDecoder<'_>,
        info: ImageInfo,
        rows: Range<usize>,
        previous: Option<&DecodedRows>,
    ) -> Result<DecodedRows> {
        let channels = decoder.channels();
        let pitch = info.stored.width * channels.count();
        let mut block = self.engine.host_pool().acquire(rows.len() * pitch)?;
        let overlap = previous.map_or(&[][..], |previous| {
            &previous.block[(rows.start - previous.rows.start) * pitch..previous.rows.len() * pitch]
        });
        let (copied, decoded) = block[..rows.len() * pitch].split_at_mut(overlap.len());
        copied.copy_from_slice(overlap);
        // A few encoded bytes can hold any number of rows, so checking at reads is not enough.
        for chunk in decoded.chunks_mut((4 * STRIP_BYTES).next_multiple_of(pitch)) {
            deadline::check().and_then(|()| decoder.read_rows(chunk))?;
        }
        Ok(DecodedRows { block, rows, info, channels })
    }
}
