//! One task: streams rows from the frame through both passes, and stores them a band at a time.

use std::ops::Range;
use std::sync::Arc;

use fearless_simd::Level;

use super::filter::Taps;
use super::lines::{PlanarRows, STRIP_LINES, VECTOR_BYTES};
use super::store::Store;
use super::unpack::unpack_row;
use crate::backend::Job;
use crate::error::Result;
use crate::frame::Frame;
use crate::runtime::{HostPool, deadline};

/// Computes and stores `rows` of the job's result, which are whole bands.
pub(super) fn process_bands(
    level: Level,
    pool: &HostPool,
    [horizontal, vertical]: [Option<Arc<Taps>>; 2],
    frame: &Frame<'_>,
    job: &Job<'_>,
    rows: Range<usize>,
) -> Result<()> {
    let (resize, band) = (&job.resize, job.output.layout.band_height());
    let (first_horizontal_pass, last_horizontal_pass) = match resize.y_first && vertical.is_some() {
        true => (None, horizontal.as_deref()),
        false => (horizontal.as_deref(), None),
    };
    let (input_width, output_width) = (resize.x.input, resize.x.output);
    let ring_width = if last_horizontal_pass.is_some() { input_width } else { output_width };
    let band_lines = band.next_multiple_of(STRIP_LINES);
    let count_ring_lines = |taps: &Taps| (taps.len() + STRIP_LINES).next_multiple_of(STRIP_LINES);
    let ring_lines = vertical.as_deref().map_or(0, count_ring_lines);

    let shapes = [
        (input_width, first_horizontal_pass.map_or(0, |_| STRIP_LINES)),
        (ring_width, ring_lines),
        (input_width, last_horizontal_pass.map_or(0, |_| band_lines)),
        (output_width, band_lines),
        (band, if resize.orientation.transpose { band_lines } else { 0 }),
    ];
    let padding_bytes = (horizontal.as_ref().map_or(0, |taps| taps.len()) + 2 * VECTOR_BYTES)
        .next_multiple_of(VECTOR_BYTES);
    let count_bytes = |(width, lines): (usize, usize)| {
        3 * PlanarRows::compute_pitch(width) * lines + padding_bytes
    };
    let buffer_bytes: usize = shapes.map(count_bytes).iter().sum();
    let mut scratch = pool.acquire(buffer_bytes + Store::compute_scratch_bytes(job))?;
    let mut rest = &mut scratch[..];
    let [strip, mut ring, mut unresized, mut result, mut transposed] = shapes.map(|shape| {
        let data =
            rest.split_off_mut(..count_bytes(shape)).expect("the scratch holds every buffer");
        PlanarRows { data, width: shape.0 }
    });
    let mut store = Store::new(level, job, rest);
    let mut reader = RowReader { level, frame, horizontal: first_horizontal_pass, strip };

    let source_rows = resize.y.input_range(rows.clone());
    let (mut next_row, mut offsets) = (source_rows.start, Vec::new());
    for first_row in rows.clone().step_by(band) {
        deadline::check()?;
        let rows = first_row..(first_row + band).min(rows.end);
        if let Some(vertical) = &vertical {
            let lines = if last_horizontal_pass.is_some() { &mut unresized } else { &mut result };
            for (line, row) in rows.clone().enumerate() {
                // Rows past the last required one have zero weight, so any line can replace them.
                while next_row < (vertical.start(row) + vertical.len()).min(source_rows.end) {
                    let read_count = next_row - source_rows.start;
                    if read_count % (8 * STRIP_LINES) == 7 * STRIP_LINES {
                        // One band of a large downscale reads most of the frame.
                        deadline::check()?;
                    }
                    let next = next_row..(next_row + STRIP_LINES).min(source_rows.end);
                    reader.read_rows(next, ring.skip_lines(read_count % ring_lines));
                    next_row += STRIP_LINES;
                }
                let oldest = (vertical.start(row) - source_rows.start) % ring_lines;
                let window = (oldest..ring_lines).chain(0..oldest).take(vertical.len());
                offsets.clear();
                offsets.extend(window.map(|line| line * ring.stride()));
                vertical.filter_vertical(level, row, ring.data, &offsets, lines.line(line));
            }
            if let Some(horizontal) = last_horizontal_pass {
                horizontal.filter_horizontal(level, &unresized, rows.len(), &mut result);
            }
        } else {
            reader.read_rows(rows.clone(), result.skip_lines(0));
        }

        if resize.orientation.flip_x {
            result.flip_x(level, rows.len());
        }
        if resize.orientation.flip_y {
            result.flip_y(rows.len());
        }
        let upright_rows = resize.map_rows_upright(rows);
        if resize.orientation.transpose {
            transposed.width = upright_rows.len();
            for y in (0..output_width).step_by(band) {
                let count = band.min(output_width - y);
                result.transpose_into(level, y, count, &mut transposed);
                store.store_rows(&transposed, upright_rows.start, y..y + count);
            }
        } else {
            store.store_rows(&result, 0, upright_rows);
        }
    }
    Ok(())
}

/// Reads rows of the frame as RGB, and resizes them horizontally if that pass comes first.
struct RowReader<'a> {
    level: Level,
    frame: &'a Frame<'a>,
    horizontal: Option<&'a Taps>,
    strip: PlanarRows<'a>,
}

impl RowReader<'_> {
    fn read_rows(&mut self, rows: Range<usize>, mut output: PlanarRows<'_>) {
        for first_row in rows.clone().step_by(STRIP_LINES) {
            let (mut output, count) =
                (output.skip_lines(first_row - rows.start), STRIP_LINES.min(rows.end - first_row));
            for line in 0..count {
                let row = match self.horizontal {
                    Some(_) => self.strip.line(line),
                    None => output.line(line),
                };
                unpack_row(self.level, self.frame, first_row + line, row);
            }
            if let Some(horizontal) = self.horizontal {
                horizontal.filter_horizontal(self.level, &self.strip, count, &mut output);
            }
        }
    }
}
