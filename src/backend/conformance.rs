//! Generated cases that compare a backend with the oracle, on frames of every kind.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

use super::cuda::{Cuda, DeviceCopy};
use super::oracle::Oracle;
use super::{FrameJobs, Job, Output, Sink};
use crate::cuda::DeviceMemory;
use crate::error::Result;
use crate::frame::{Channels, Colour, Frame, Matrix, Plane, Transfer, YuvFormat};
use crate::plan::{
    Layout, LookupTable, Normalization, Patching, PillowVersion, Reference, Resize,
    ResizeArithmetic,
};
use crate::runtime::OutputMemory;
use crate::types::{DType, Orientation, Size};

/// The bytes before and after the output that reveal a stray write.
const GUARD_BYTES: usize = 64;

/// Runs the case of `seed` on `sink`, and describes the first byte that differs from the oracle's.
/// `cuda` is the backend of a `sink` that works on a device.
pub(crate) fn find_mismatch(
    seed: u64,
    sink: &dyn Sink,
    cuda: Option<&Cuda>,
) -> Result<Option<String>> {
    let case = Case::new(&mut Rng::with_seed(seed));
    // The oracle resizes a full frame for each strip, so its jobs are not split.
    let (actual, expected) = (case.run(sink, cuda, true)?, case.run(&Oracle, None, false)?);
    let index = actual.iter().zip(&expected).position(|(actual, expected)| actual != expected);
    Ok(index.map(|index| {
        format!(
            "gives {:#04x} for {:#04x} at byte {} of case {seed}: {:?}, {}, {:?}",
            actual[index],
            expected[index],
            index as isize - case.start as isize,
            case.layout,
            case.table.dtype,
            case.frames.iter().map(|test_frame| &test_frame.spec).collect::<Vec<_>>(),
        )
    }))
}

/// Several frames that go to the backend together, and into one output.
struct Case {
    layout: Layout,
    table: Arc<LookupTable>,
    /// The byte offset of the output in its buffer.
    start: usize,
    frames: Vec<TestFrame>,
}

struct TestFrame {
    spec: FrameSpec,
    /// Each plane ends with its last sample, so that a read past it is out of bounds.
    planes: Vec<Vec<u8>>,
}

#[derive(Debug)]
struct FrameSpec {
    format: Format,
    stored: Size,
    orientation: Orientation,
    /// The offset and pitch of each plane.
    planes: Vec<(usize, usize)>,
    on_device: bool,
    scaled: Size,
    target: Size,
    arithmetic: ResizeArithmetic,
    slots: Range<usize>,
    /// The stored rows that a strip may read, where the job is cut into strips.
    strip_rows: usize,
}

#[derive(Clone, Copy, Debug)]
enum Format {
    Packed(Channels),
    /// RGB with this many bytes from pixel to pixel, which may run backwards.
    Spaced(isize),
    Planar,
    Yuv(YuvFormat),
    SemiPlanar(YuvFormat),
}

fn choose<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Case {
    fn new(rng: &mut Rng) -> Self {
        let (patch, merge) = choose(
            rng,
            &[(16, 2), (16, 2), (14, 2), (14, 2), (16, 1), (8, 3), (5, 3), (32, 2), (1, 1)],
        );
        let patching = Patching { patch, merge, temporal: choose(rng, &[2, 2, 1, 3]) };
        let (layout, dtype) = match rng.u8(..8) {
            0 => (Layout::Pixels, DType::Uint8),
            1 | 2 => (Layout::Clip(4), choose(rng, DType::ALL)),
            _ => (Layout::Patches(patching), choose(rng, DType::ALL)),
        };
        let table =
            LookupTable::new(Normalization::CLIP.to_normalizer(Reference::default()), dtype);
        let frames = (0..rng.usize(1..4)).map(|_| TestFrame::new(rng, layout)).collect();
        Self {
            layout,
            table,
            start: GUARD_BYTES + choose(rng, &[0, 0, 0, 1, 2]) * dtype.size(),
            frames,
        }
    }

    /// Returns the output with its guard bytes, after `sink` has written it.
    fn run(&self, sink: &dyn Sink, cuda: Option<&Cuda>, uses_strips: bool) -> Result<Vec<u8>> {
        let Self { layout, ref table, start, .. } = *self;
        let count_elements = |spec: &FrameSpec| layout.count_elements(spec.target, spec.slots.end);
        let element_count: usize =
            self.frames.iter().map(|test_frame| count_elements(&test_frame.spec)).sum();
        let byte_len = element_count * table.dtype.size();
        let mut words = vec![0xa5a5_a5a5_u32; (start + byte_len + GUARD_BYTES).div_ceil(4)];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);

        let copy = |bytes: &[u8]| cuda.map(|cuda| DeviceCopy::new(cuda, bytes)).transpose();
        let mut copies = Vec::new();
        for TestFrame { spec, planes } in &self.frames {
            let planes = planes
                .iter()
                .filter(|_| spec.on_device)
                .filter_map(|plane| copy(plane).transpose());
            copies.push(planes.collect::<Result<Vec<_>>>()?);
        }
        let borrowed: Vec<Vec<_>> = copies
            .iter()
            .map(|planes| planes.iter().map(|plane| plane.borrow_from(0)).collect())
            .collect();
        let mut device_output = copy(bytes)?;
        let mut memory = match &mut device_output {
            Some(copy) => copy.as_output_memory(start),
            None => OutputMemory::from_host(&mut bytes[start..]),
        };
        let mut output = Output { memory: &memory.reborrow(byte_len), offset: 0, layout, table };
        let mut batch = Vec::new();
        for (test_frame, borrowed) in self.frames.iter().zip(&borrowed) {
            let (frame, spec) = (test_frame.as_frame(borrowed)?, &test_frame.spec);
            let sizes = [spec.scaled, spec.target];
            let resize =
                Resize::new(frame.stored_size(), frame.orientation(), sizes, spec.arithmetic);
            let jobs: Vec<_> = Job::for_slots(output, resize, spec.slots.clone()).collect();
            let max_rows = if uses_strips { spec.strip_rows } else { usize::MAX };
            batch.push(FrameJobs::new(
                frame,
                jobs.iter().flat_map(|job| job.split_into_strips(max_rows)).collect(),
            ));
            output.offset += count_elements(spec);
        }
        sink.write(&batch)?;
        device_output.map_or(Ok(()), |copy| copy.download(bytes))?;
        Ok(bytes.to_vec())
    }
}

impl TestFrame {
    fn new(rng: &mut Rng, layout: Layout) -> Self {
        let cell = layout.patching().cell();
        let choose_lengths = |rng: &mut Rng, extreme: bool| {
            // Rows of a clip are stored faster if they are whole words.
            let cell = if matches!(layout, Layout::Clip(_)) { choose(rng, &[1, 8]) } else { cell };
            let output = cell * rng.usize(1..=(if extreme { 8 } else { 150 } / cell).max(1));
            let input = match rng.u8(..8) {
                _ if extreme => rng.usize(30 * output..=70 * output).min(2500),
                0 | 1 => output,
                2 => rng.usize(1..=8),
                3 => rng.usize(output..=5 * output),
                _ => rng.usize(output.div_ceil(2)..=2 * output),
            };
            (input, output)
        };
        let extreme = choose(
            rng,
            &[[true, true], [true, false], [true, false], [false, true], [false, true]],
        );
        let extreme = if rng.u8(..10) == 0 { extreme } else { [false; 2] };
        let ((width, target_width), (height, target_height)) =
            (choose_lengths(rng, extreme[0]), choose_lengths(rng, extreme[1]));
        let orientation = Orientation::from_exif(if rng.bool() { 1 } else { rng.u32(1..=8) });
        let (stored, format) = (orientation.turn(Size::new(width, height)), Format::new(rng));

        let aligned = rng.bool();
        let (mut planes, mut plane_layouts) = (Vec::new(), Vec::new());
        for Size { width: row, height: rows } in format.compute_plane_sizes(stored) {
            let (offset, pitch) = match aligned {
                true => (4 * rng.usize(..3), row.next_multiple_of(4) + 4 * rng.usize(..3)),
                false => (rng.usize(..4), row + rng.usize(..4)),
            };
            let mut bytes = vec![0; offset + (rows - 1) * pitch + row];
            rng.fill(&mut bytes);
            match rng.u8(..4) {
                // Hard edges make the filter overshoot at both ends of the range.
                0 => bytes.iter_mut().for_each(|byte| *byte = if *byte < 128 { 0 } else { 255 }),
                1 => bytes
                    .chunks_mut(rng.usize(1..=2 * pitch))
                    .for_each(|run| run.fill(choose(rng, &[0, 255, 100]))),
                _ => {}
            }
            planes.push(bytes);
            plane_layouts.push((offset, pitch));
        }
        let first = rng.usize(..3);
        let [extra_width, extra_height] = choose(rng, &[[0, 0], [0, 0], [0, 0], [1, 0], [0, 1]])
            .map(|side| side * rng.usize(..300));
        let spec = FrameSpec {
            format,
            stored,
            orientation,
            planes: plane_layouts,
            on_device: rng.bool(),
            scaled: Size::new(target_width + extra_width, target_height + extra_height),
            target: Size::new(target_width, target_height),
            arithmetic: choose(rng, Reference::ALL).get_arithmetic(choose(rng, PillowVersion::ALL)),
            slots: first..first + rng.usize(1..=2),
            strip_rows: choose(rng, &[usize::MAX, usize::MAX, 1, 80]),
        };
        Self { spec, planes }
    }

    /// Returns the frame in the planes `borrowed` on the device, or else in those on the host.
    fn as_frame<'a>(&'a self, borrowed: &'a [DeviceMemory<'a>]) -> Result<Frame<'a>> {
        let FrameSpec { format, stored, orientation, ref planes, .. } = self.spec;
        let plane = |index: usize| match (borrowed.get(index), planes[index]) {
            (Some(memory), (offset, pitch)) => Plane::device(memory, offset, pitch),
            (None, (offset, pitch)) => Plane::host(&self.planes[index][offset..], pitch),
        };
        let frame = match format {
            Format::Packed(channels) => Frame::packed(plane(0), stored, channels),
            Format::Planar => Frame::planar([0, 1, 2].map(plane), stored),
            Format::Yuv(format) => Frame::yuv([0, 1, 2].map(plane), stored, format),
            Format::SemiPlanar(format) => Frame::semi_planar(plane(0), plane(1), stored, format),
            Format::Spaced(step) => {
                let flip = Orientation { flip_x: step < 0, ..Orientation::UPRIGHT };
                let frame =
                    Frame::from_pixel_step(plane(0), stored, Channels::Rgb, step.unsigned_abs());
                frame.map(|frame| frame.oriented(flip))
            }
        };
        Ok(frame?.oriented(orientation))
    }
}

impl Format {
    fn new(rng: &mut Rng) -> Self {
        use Channels::{Bgr, Bgra, Grey, GreyAlpha, Rgb, Rgba, Rgbx};
        let matrix = choose(rng, &[Matrix::Bt601, Matrix::Bt709, Matrix::Bt2020]);
        let common =
            YuvFormat::yuv420(Colour { matrix, full_range: rng.bool(), transfer: Transfer::Sdr });
        let transfer = choose(rng, &[Transfer::Sdr, Transfer::Sdr, Transfer::Pq, Transfer::Hlg]);
        let rare = YuvFormat {
            chroma_shift: choose(rng, &[(1, 1), (1, 0), (0, 0), (0, 1), (2, 0), (2, 2)]),
            depth: choose(rng, &[8, 8, 10, 12, 16]),
            colour: Colour { transfer, ..common.colour },
        };
        let yuv = choose(rng, &[common, common, rare]);
        match rng.u8(..10) {
            0 | 1 => Self::Packed(Rgb),
            2 | 3 => Self::Packed(choose(rng, &[Bgr, Bgra, Grey, GreyAlpha, Rgba, Rgbx])),
            4 => Self::Spaced(choose(rng, &[-3, 4, 6, -7])),
            5 => Self::Planar,
            6 | 7 => Self::Yuv(yuv),
            _ => Self::SemiPlanar(yuv),
        }
    }

    /// Returns the width in bytes and the height of each plane.
    fn compute_plane_sizes(self, size: Size) -> Vec<Size> {
        let to_bytes = |size: Size, bytes: usize| Size::new(size.width * bytes, size.height);
        match self {
            Self::Packed(channels) => vec![to_bytes(size, channels.count())],
            Self::Spaced(step) => vec![to_bytes(size, step.unsigned_abs())],
            Self::Planar => vec![size; 3],
            Self::Yuv(format) | Self::SemiPlanar(format) => {
                let [luma, chroma] = [size, format.chroma_size(size)]
                    .map(|size| to_bytes(size, format.sample_bytes()));
                if let Self::Yuv(_) = self {
                    vec![luma, chroma, chroma]
                } else {
                    vec![luma, to_bytes(chroma, 2)]
                }
            }
        }
    }
}
