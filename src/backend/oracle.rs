//! The fused step, unfused: one full image after another, a value at a time, in the order of
//! the references. Both backends must equal this to the bit.

use ndarray::{Array3, Axis as Dimension, s};

use super::{FrameJobs, Output, Sink};
use crate::error::Result;
use crate::frame::Frame;
use crate::plan::{AxisResize, Resize, Weights};
use crate::types::Size;

pub(crate) struct Oracle;

impl Sink for Oracle {
    fn write(&self, batch: &[FrameJobs<'_>]) -> Result<()> {
        for FrameJobs { frame, jobs } in batch {
            for job in jobs {
                let Output { memory, offset, layout, table } = job.output;
                let (strides, size) =
                    (layout.compute_strides(job.resize.target()), table.dtype.size());
                let rows = job.resize.map_rows_upright(job.rows.clone());
                for ((y, x, channel), &byte) in
                    resize_image(convert_to_upright_rgb(frame), &job.resize).indexed_iter()
                {
                    if rows.contains(if job.resize.orientation.transpose { &x } else { &y }) {
                        let element = table.values[channel][usize::from(byte)].to_le_bytes();
                        for slot in job.slots.clone() {
                            let index =
                                offset + strides.slot_offset(slot) + strides.offset(channel, x, y);
                            memory.write(index * size, &element[..size]);
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// The frame as RGB, (y, x, channel). Rows that a strip lacks are black.
fn convert_to_upright_rgb(frame: &Frame<'_>) -> Array3<u8> {
    let (size, pixel) = (frame.size(), frame.pixel_reader());
    let pixels = (0..size.area()).flat_map(|index| {
        let (x, y) =
            frame.orientation().locate(index % size.width, index / size.width, frame.stored_size());
        if frame.rows().contains(&y) { pixel(x, y) } else { [0; 3] }
    });
    Array3::from_shape_vec((size.height, size.width, 3), pixels.collect())
        .expect("three values a pixel")
}

fn resize_image(image: Array3<u8>, resize: &Resize) -> Array3<u8> {
    let scaled = resize.orientation.turn(Size::new(resize.x.scaled, resize.y.scaled));
    let mut passes = [(Dimension(1), scaled.width), (Dimension(0), scaled.height)];
    if resize.arithmetic.order.is_height_first(Size::new(image.dim().1, image.dim().0), scaled) {
        passes.reverse();
    }
    let image = passes.into_iter().fold(image, |image, (dimension, output)| {
        let axis =
            AxisResize::uncropped(image.len_of(dimension), output, resize.arithmetic.precision);
        if axis.is_identity() { image } else { filter_axis(&image, dimension, axis) }
    });
    let [x, y] =
        if resize.orientation.transpose { [resize.y, resize.x] } else { [resize.x, resize.y] };
    image.slice_move(s![
        y.crop_offset()..y.crop_offset() + y.output,
        x.crop_offset()..x.crop_offset() + x.output,
        ..
    ])
}

fn filter_axis(image: &Array3<u8>, dimension: Dimension, axis: AxisResize) -> Array3<u8> {
    let weights = Weights::new(axis, 1, 1);
    let mut shape = image.raw_dim();
    shape[dimension.0] = axis.output;
    let mut result = Array3::zeros(shape);
    for (input_lane, mut output_lane) in
        image.lanes(dimension).into_iter().zip(result.lanes_mut(dimension))
    {
        let input = input_lane.to_vec();
        for (index, value) in output_lane.iter_mut().enumerate() {
            let window = input[weights.starts[index] as usize..].iter().zip(weights.row(index));
            let sum: i32 = window.map(|(&byte, weight)| i32::from(byte) * weight).sum();
            *value = ((sum + (1 << (weights.shift - 1))) >> weights.shift).clamp(0, 255) as u8;
        }
    }
    result
}
