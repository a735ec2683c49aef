//! Converts jobs to the kernels' parameters, and groups them so that they share launches.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{NoUninit, cast_slice};

use super::abi::{
    self, BLOCK_SIDE, Divisor, DownscaleJob, FusedJob, THREAD_COUNT, TileDescriptor, TileRange,
};
use super::shared::Kernels;
use super::source::Source;
use super::taps::{self, Taps};
use super::tiles::{Extent, Tile};
use super::upload_batch::{UploadBatch, relocate_address};
use crate::backend::Job;
use crate::backend::weight_cache::WeightCache;
use crate::cuda::{Function, KernelLaunch};
use crate::error::{Error, Result};
use crate::frame::{Encoding, ToneMap};
use crate::plan::{AxisResize, AxisStrides};

/// The jobs of one launch, and the parameters of each of its thread blocks.
struct Launch<J, B> {
    jobs: Vec<J>,
    thread_blocks: Vec<B>,
    shared_bytes: usize,
}

impl<J, B> Default for Launch<J, B> {
    fn default() -> Self {
        Self { jobs: Vec::new(), thread_blocks: Vec::new(), shared_bytes: 0 }
    }
}

impl<J: NoUninit, B: NoUninit> Launch<J, B> {
    /// The bytes that the launch adds to an upload batch, including the alignment of both arrays.
    fn byte_count(&self) -> usize {
        size_of_val(&self.jobs[..]) + size_of_val(&self.thread_blocks[..]) + 64
    }

    /// Adds both arrays to `upload`, whose device address is `base`.
    fn create_launch(
        &self,
        function: &Function,
        upload: &mut UploadBatch<'_>,
        base: usize,
    ) -> Option<KernelLaunch> {
        let arrays: [&[u8]; 2] = [cast_slice(&self.jobs), cast_slice(&self.thread_blocks)];
        (!self.jobs.is_empty()).then(|| {
            let mut addresses = arrays.map(|bytes| upload.add_bytes(bytes.to_vec()) as u64);
            addresses.iter_mut().for_each(|address| relocate_address(address, base));
            let shape = [self.thread_blocks.len(), THREAD_COUNT, self.shared_bytes]
                .map(|value| value as u32);
            KernelLaunch { function: function.clone(), shape, addresses }
        })
    }
}

/// The launches for one precision, in the order in which they run.
#[derive(Default)]
struct Launches {
    downscales: [Launch<DownscaleJob, u32>; 2],
    fused: Launch<FusedJob, TileDescriptor>,
}

#[derive(Default)]
pub(super) struct Batch<'a> {
    pub upload: UploadBatch<'a>,
    /// Indexed by [`Precision`](crate::plan::Precision).
    launches: [Launches; 2],
}

/// The pass along one stored axis of a job.
struct AxisPass {
    axis: AxisResize,
    along_y: bool,
    /// The upright indices of the outputs.
    outputs: Range<usize>,
}

impl AxisPass {
    /// Splits the outputs into tile ranges of at most `length`.
    fn split_tiles(&self, length: usize) -> Vec<TileRange> {
        let create_range = |first: usize| {
            let (end, total) = ((first + length).min(self.outputs.end), self.axis.output);
            let stored = if self.axis.mirrored { total - end..total - first } else { first..end };
            let blocks = taps::to_block_range(self.axis.input_range(stored));
            let [first, count, first_block, block_count] =
                [first, end - first, blocks.start, blocks.len()].map(|number| number as u32);
            TileRange { first, count, first_block, block_count }
        };
        self.outputs.clone().step_by(length).map(create_range).collect()
    }
}

impl<'a> Batch<'a> {
    /// An upper bound on the size of the upload batch after the launches are added to it.
    pub fn byte_count(&self) -> usize {
        let count_bytes = |Launches { downscales, fused }: &Launches| {
            fused.byte_count() + downscales[0].byte_count() + downscales[1].byte_count()
        };
        self.upload.len() + self.launches.iter().map(count_bytes).sum::<usize>()
    }

    pub fn add_job(
        &mut self,
        cache: &WeightCache<(), Taps>,
        mut source: Source,
        job: &Job<'a>,
    ) -> Result<()> {
        let (resize, table) = (&job.resize, job.output.table);
        let get_taps = |axis| cache.get_or_create(axis, (), || Taps::new(axis));
        let mut passes = [
            AxisPass { axis: resize.x, along_y: false, outputs: 0..resize.x.output },
            AxisPass {
                axis: resize.y,
                along_y: true,
                outputs: resize.map_rows_upright(job.rows.clone()),
            },
        ];
        if resize.y_first {
            passes.reverse();
        }
        let transposed = resize.y_first != resize.orientation.transpose;
        let patch = job.output.layout.patching().patch;

        // Each round moves one pass to the downscale kernel, until a tile of the fused kernel fits.
        for round in 0.. {
            let [first, second] = &passes;
            let is_direct = first.axis.is_identity()
                && !first.axis.mirrored
                && first.outputs.start % BLOCK_SIDE == 0;
            let weights = [(!is_direct).then(|| get_taps(first.axis)), Some(get_taps(second.axis))];
            let extents = [0, 1].map(|index| Extent {
                outputs: passes[index].outputs.len(),
                scale: passes[index].axis.scale(),
                step_count: weights[index].as_ref().map_or(0, |taps| taps.step_count),
            });
            if let Some(tile) = Tile::choose(extents, patch, transposed, table.bytes.len()) {
                let abi_passes =
                    [0, 1].map(|i| self.describe_pass(&passes[i], weights[i].as_ref()));
                return self.add_fused(&source, job, &passes, abi_passes, &tile, transposed);
            }
            let pass = passes.iter_mut().find(|pass| !pass.axis.is_identity());
            let pass = pass.expect("a tile fits if neither axis is resized");
            source = self.add_downscale(round, &source, pass, &get_taps(pass.axis))?;
            pass.axis =
                AxisResize::uncropped(pass.axis.output, pass.axis.output, pass.axis.precision);
        }
        unreachable!()
    }

    /// Whether the launches can be reused with address offsets. The outputs of the downscale kernel
    /// are in the upload batch, so an offset would not apply to them.
    pub fn is_reusable(&self) -> bool {
        let mut downscales = self.launches.iter().flat_map(|group| &group.downscales);
        downscales.all(|launch| launch.jobs.is_empty())
    }

    /// Returns the upload batch for the device address `base`, and the launches that read it.
    pub fn finalize(
        mut self,
        base: usize,
        kernels: &[Kernels; 2],
    ) -> (UploadBatch<'a>, Vec<KernelLaunch>) {
        self.relocate_jobs(base);
        let (mut upload, mut kernel_launches) = (self.upload, Vec::new());
        for (Launches { downscales, fused }, kernels) in self.launches.iter().zip(kernels) {
            for launch in downscales {
                kernel_launches.extend(launch.create_launch(&kernels.downscale, &mut upload, base));
            }
            kernel_launches.extend(fused.create_launch(&kernels.fused, &mut upload, base));
        }
        (upload, kernel_launches)
    }

    /// Replaces each provisional address in the jobs with its address in the buffer at `base`.
    fn relocate_jobs(&mut self, base: usize) {
        let relocate = |address: &mut u64| relocate_address(address, base);
        let relocate_inputs = |source: &mut abi::Source, passes: &mut [&mut abi::Pass]| {
            source.channels.iter_mut().for_each(|channel| relocate(&mut channel.address));
            relocate(&mut source.tone_map);
            for pass in passes {
                relocate(&mut pass.windows);
                relocate(&mut pass.weights);
            }
        };
        for Launches { downscales, fused } in &mut self.launches {
            for job in downscales.iter_mut().flat_map(|launch| &mut launch.jobs) {
                relocate_inputs(&mut job.source, &mut [&mut job.pass]);
                relocate(&mut job.address);
            }
            for job in &mut fused.jobs {
                relocate_inputs(&mut job.source, &mut [&mut job.first, &mut job.second]);
                relocate(&mut job.destination.table);
            }
        }
    }

    fn describe_source(&mut self, source: &Source) -> Result<abi::Source> {
        let tone_map = match source.encoding {
            Encoding::Yuv(format) => ToneMap::from_transfer(format.colour.transfer),
            Encoding::Rgb { .. } => None,
        };
        source.describe(tone_map.map_or(0, |map| self.upload.add_table(bytemuck::bytes_of(map))))
    }

    fn describe_pass(&mut self, pass: &AxisPass, taps: Option<&Arc<Taps>>) -> abi::Pass {
        let unfiltered = abi::Pass { along_y: pass.along_y.into(), ..abi::Pass::default() };
        let Some(taps) = taps else { return unfiltered };
        let weights = self.upload.add_taps(taps) as u64;
        let windows = weights + (taps.step_count * taps.step_bytes) as u64;
        let (step_bytes, shift) = (taps.step_bytes as u32, taps.shift);
        abi::Pass { windows, weights, step_bytes, shift, ..unfiltered }
    }

    /// Adds `pass` as a job of the downscale kernel, and returns its output.
    fn add_downscale(
        &mut self,
        round: usize,
        source: &Source,
        pass: &AxisPass,
        taps: &Arc<Taps>,
    ) -> Result<Source> {
        let (cross_pixels, width, rows) = match pass.along_y {
            true => (0..source.width, source.width, pass.outputs.clone()),
            false => (source.rows.clone(), pass.axis.output, source.rows.clone()),
        };
        let blocks = taps::to_block_range(cross_pixels);
        let padded_rows = BLOCK_SIDE * blocks.start..BLOCK_SIDE * blocks.end;
        let written_rows = if pass.along_y { rows.clone() } else { padded_rows };
        let pitch = Source::compute_line_pitch(width);
        let address = self.upload.reserve(3 * pitch * written_rows.len());
        let (output_bytes, line_bytes) = if pass.along_y { (3 * pitch, 1) } else { (1, 3 * pitch) };
        let (source, abi_pass) =
            (self.describe_source(source)?, self.describe_pass(pass, Some(taps)));
        let Launch { jobs, thread_blocks, .. } =
            &mut self.launches[pass.axis.precision as usize].downscales[round];
        let job = DownscaleJob {
            source,
            pass: abi_pass,
            address: address as u64,
            first_thread_block: thread_blocks.len() as u32,
            first: pass.outputs.start as u32,
            count: pass.outputs.len() as u32,
            first_block: blocks.start as u32,
            block_count: blocks.len() as u32,
            output_bytes: output_bytes as u32,
            line_bytes: line_bytes as u32,
            channel_bytes: pitch as u32,
            unused: [0; 2],
        };
        let count = (blocks.len() * pass.outputs.len()).div_ceil(THREAD_COUNT / 32);
        thread_blocks.extend(std::iter::repeat_n(jobs.len() as u32, count));
        jobs.push(job);
        Ok(Source::from_planar_rows(address, written_rows.start, width, rows))
    }

    fn add_fused(
        &mut self,
        source: &Source,
        job: &Job<'a>,
        passes: &[AxisPass; 2],
        [first, second]: [abi::Pass; 2],
        tile: &Tile,
        transposed: bool,
    ) -> Result<()> {
        let (source, destination) =
            (self.describe_source(source)?, self.describe_destination(job, tile, transposed)?);
        let table_bytes = job.output.table.bytes.len();
        let second_inner = if transposed { tile.sides[1] } else { tile.sides[0] / BLOCK_SIDE };
        let tiling = abi::Tiling {
            chunk_rows: tile.chunk_rows as u32,
            intermediate_pitch: tile.intermediate_pitch as u32,
            intermediate_tile: table_bytes as u32,
            input_tile: (table_bytes + tile.intermediate_bytes) as u32,
            first_inner: Divisor::new(tile.sides[0]),
            second_inner: Divisor::new(second_inner),
            result_pitch: tile.result_pitch as u32,
            result_plane_bytes: tile.result_plane_bytes as u32,
            transposed: transposed.into(),
            unused: 0,
        };
        let launch = &mut self.launches[job.resize.arithmetic.precision as usize].fused;
        launch.shared_bytes = launch.shared_bytes.max(tile.shared_bytes);
        let ([first_ranges, second_ranges], job) =
            ([0, 1].map(|i| passes[i].split_tiles(tile.sides[i])), launch.jobs.len() as u32);
        for second in second_ranges {
            let describe_tile = |&first| TileDescriptor { first, second, job, unused: [0; 3] };
            launch.thread_blocks.extend(first_ranges.iter().map(describe_tile));
        }
        launch.jobs.push(FusedJob { source, first, second, tiling, destination });
        Ok(())
    }

    fn describe_destination(
        &mut self,
        job: &Job<'a>,
        tile: &Tile,
        transposed: bool,
    ) -> Result<abi::Destination> {
        let (target, table) = (job.resize.target(), job.output.table);
        let (strides, element_bytes) =
            (job.output.layout.compute_strides(target), table.dtype.size());
        let (patch, merge) = (strides.patching.patch, strides.patching.merge);
        if strides.group.max(strides.channel * element_bytes) > u32::MAX as usize
            || target.width.max(target.height) * patch * merge >= 1 << 31
        {
            return Err(Error::argument(format!(
                "{target} is too large for CUDA: a frame, or a clip's channel, must be under 4 GiB"
            )));
        }
        let [width, height] = if transposed { [tile.sides[1], tile.sides[0]] } else { tile.sides };
        let fits = |vector_width: &usize| {
            (strides.run_len | width).is_multiple_of(*vector_width)
                && job.address().is_multiple_of(vector_width * element_bytes)
        };
        let vector_width = [(16 / element_bytes).min(8), 2].into_iter().find(fits).unwrap_or(1);
        let run = if patch > 1 && width.is_multiple_of(patch) { patch } else { width };
        let convert_strides = |axis: AxisStrides| abi::AxisStrides {
            pixel: axis.pixel as u32,
            per_patch: axis.patch.wrapping_sub(patch * axis.pixel) as u32,
            per_block: axis.block.wrapping_sub(merge * axis.patch) as u32,
        };
        Ok(abi::Destination {
            address: job.address() as u64,
            table: self.upload.add_table(&table.bytes) as u64,
            patch: Divisor::new(patch),
            merge: Divisor::new(merge),
            x: convert_strides(strides.x),
            y: convert_strides(strides.y),
            channel_bytes: (strides.channel * element_bytes) as u32,
            copy_bytes: (strides.frame * element_bytes) as u32,
            copy_count: job.slots.len() as u32,
            element_bytes: element_bytes as u32,
            store_vector_width: vector_width as u32,
            store_vector_count: (width / vector_width * height) as u32,
            contiguous_vectors: Divisor::new(run / vector_width),
            row_count: Divisor::new(height),
        })
    }
}
