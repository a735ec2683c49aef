//! Whisper's log-mel features.

mod filters;
mod spectrum;

use std::sync::Mutex;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use ndarray::{Array, ArrayView, Axis, Dimension, Slice};
use tracing::debug_span;

use self::filters::{Filter, SAMPLE_RATE_HZ};
use self::spectrum::{HOP_SAMPLES, Lanes, Signal, TILE_FRAMES};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::pipeline::{Engine, Execution};
use crate::plan::OutputPlan;
use crate::runtime::deadline::run_stage;
use crate::runtime::lock;
use crate::tensor::{Buffer, Tensor};
use crate::types::{DType, TensorSpec};

/// The number of samples in the 30-second window that the encoder takes.
const WINDOW_SAMPLES: usize = 30 * SAMPLE_RATE_HZ;

/// The powers of ten that are kept below the loudest value of a recording.
const DYNAMIC_RANGE: f32 = 8.0;

/// The work of one task, in each of the two passes: about a tenth of a millisecond, and less.
const TASK_TILES: usize = 8;
const TASK_BANDS: usize = 8;

/// The settings with which 16 kHz mono samples become the input of a Whisper model.
///
/// ```
/// let second_of_a_tone: Vec<f32> = (0..16_000).map(|i| (i as f32 * 0.2).sin()).collect();
/// let features = framefeed::LogMel::new(80).features(&second_of_a_tone)?;
/// assert_eq!(features.shape(), [80, 3000]);
/// # Ok::<(), framefeed::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LogMel {
    /// The number of bands: 80, or 128 for large-v3 and its successors.
    pub n_mels: usize,
    /// Whether there is a frame for every 160 samples of the longest recording. By default each
    /// is cut or padded with silence to 30 seconds, which are 3000 frames.
    pub whole: bool,
    /// Any type but [`DType::Uint8`]. The default is [`DType::Float32`].
    pub dtype: DType,
    /// Its threads do the work, and its device gets the result. The default is [`Engine::shared`].
    pub engine: Engine,
    /// The limit on the result.
    pub limits: Limits,
}

impl LogMel {
    /// The default settings for `n_mels` bands.
    pub fn new(n_mels: usize) -> Self {
        let (engine, limits) = (Engine::shared().clone(), Limits::default());
        Self { n_mels, whole: false, dtype: DType::Float32, engine, limits }
    }

    /// The features of one recording, of the shape (bands, frames).
    pub fn features(&self, samples: &[f32]) -> Result<Tensor> {
        self.features_with(samples, Execution::default())
    }

    /// Like [`Self::features`], delivered on the stream of `execution`.
    pub fn features_with(&self, samples: &[f32], execution: Execution<'_>) -> Result<Tensor> {
        let plan = self.plan_output(self.shape(&[samples])[1..].into())?;
        self.engine.fill_new_tensor(&plan, execution.stream, &|_, runs| {
            self.write_batch(&[samples], runs[0])
        })
    }

    /// The shape of the features of `recordings`: (recordings, bands, frames).
    pub fn shape(&self, recordings: &[&[f32]]) -> [usize; 3] {
        [recordings.len(), self.n_mels, self.compute_padded_len(recordings) / HOP_SAMPLES]
    }

    /// The features of several recordings, each scaled by its task_peak loudest value.
    pub fn batch(&self, recordings: &[&[f32]], execution: Execution<'_>) -> Result<Tensor> {
        let plan = self.plan_output(self.shape(recordings).into())?;
        self.engine.fill_new_tensor(&plan, execution.stream, &|_, runs| {
            self.write_batch(recordings, runs[0])
        })
    }

    /// Like [`Self::batch`], into the caller's memory.
    pub fn batch_into(
        &self,
        recordings: &[&[f32]],
        buffer: Buffer<'_>,
        execution: Execution<'_>,
    ) -> Result<()> {
        let plan = self.plan_output(self.shape(recordings).into())?;
        self.engine.fill_buffer(&plan, buffer, execution.stream, &|_, runs| {
            self.write_batch(recordings, runs[0])
        })
    }

    /// The number of samples to which each recording is cut or padded.
    fn compute_padded_len(&self, recordings: &[&[f32]]) -> usize {
        let max_len = recordings.iter().map(|samples| samples.len()).max();
        if self.whole { max_len.unwrap_or(0) } else { WINDOW_SAMPLES }
    }

    fn plan_output(&self, shape: Vec<usize>) -> Result<OutputPlan> {
        filters::get_filter_bank(self.n_mels)?;
        if self.dtype == DType::Uint8 {
            return Err(Error::argument("log-mel features are floats, and cannot be uint8"));
        }
        OutputPlan::from_fill(
            TensorSpec { name: "input_features", shape, dtype: self.dtype },
            &self.limits,
        )
    }

    fn write_batch(&self, recordings: &[&[f32]], bytes: &mut [u8]) -> Result<()> {
        let (bank, length) =
            (filters::get_filter_bank(self.n_mels)?, self.compute_padded_len(recordings));
        let write = |index: usize, bytes: &mut [u8]| {
            let samples = &recordings[index][..recordings[index].len().min(length)];
            let result = self.write_recording(Signal { samples, length }, bank, bytes);
            result.map_err(|error| error.about(format_args!("recording {index}")))
        };
        let span = debug_span!("log_mel", recordings = recordings.len());
        run_stage(span, || self.for_each_chunk(bytes, bytes.len() / recordings.len(), write))
    }

    fn write_recording(&self, signal: Signal<'_>, bank: &[Filter], bytes: &mut [u8]) -> Result<()> {
        let values = signal.nonzero_frame_count().div_ceil(TILE_FRAMES) * bank.len();
        let mut scratch = self.engine.host_pool().acquire(values * size_of::<Lanes>())?;
        let logs: &mut [Lanes] =
            bytemuck::cast_slice_mut(&mut scratch[..values * size_of::<Lanes>()]);
        let (level, silence) =
            (self.engine.cpu_level().token(), spectrum::compute_clamped_log10(0.0));
        let peak = Mutex::new(silence);
        self.for_each_chunk(logs, TASK_TILES * bank.len(), |task, logs| {
            let task_peak =
                spectrum::compute_log_bands(level, signal, bank, task * TASK_TILES, logs);
            let mut peak = lock(&peak);
            *peak = peak.max(task_peak);
            Ok(())
        })?;
        let peak = *lock(&peak);
        if peak > f32::MAX_10_EXP as f32 {
            return Err(Error::argument("a sample is infinite, far too large or not a number"));
        }

        let scale = |log: f32| (log.max(peak - DYNAMIC_RANGE) + 4.0) / 4.0;
        let (logs, row_bytes) = (&*logs, bytes.len() / bank.len());
        self.for_each_chunk(bytes, TASK_BANDS * row_bytes, |task, rows| {
            for (band, row) in (task * TASK_BANDS..).zip(rows.chunks_exact_mut(row_bytes)) {
                let mut tiles = logs.iter().skip(band).step_by(bank.len());
                for part in row.chunks_mut(TILE_FRAMES * self.dtype.size()) {
                    let values = tiles.next().unwrap_or(&[silence; TILE_FRAMES]).map(scale);
                    store_lanes(&values, self.dtype, part);
                }
            }
            Ok(())
        })
    }

    /// Runs `task` on each chunk of `chunk_len` of `values`, on the engine's threads.
    fn for_each_chunk<T: Send>(
        &self,
        values: &mut [T],
        chunk_len: usize,
        task: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let chunks: Vec<_> = values.chunks_mut(chunk_len).map(Mutex::new).collect();
        self.engine
            .thread_pool()
            .for_each(chunks.len(), |index| task(index, &mut lock(&chunks[index])))
    }
}

/// Writes as many of `values` as fit, rounded to the nearest even value of a float type.
#[inline]
fn store_lanes(values: &Lanes, dtype: DType, to: &mut [u8]) {
    let values = &values[..to.len() / dtype.size()];
    match dtype {
        DType::BFloat16 => bytemuck::cast_slice_mut::<_, bf16>(to).convert_from_f32_slice(values),
        DType::Float16 => bytemuck::cast_slice_mut::<_, f16>(to).convert_from_f32_slice(values),
        _ => to.copy_from_slice(bytemuck::cast_slice(values)),
    }
}

/// A copy of `array` whose `axis` is cut, or padded with zeros, to `length`.
///
/// ```
/// use framefeed::ndarray::{Axis, array};
///
/// let rows = array![[1, 2], [3, 4]];
/// assert_eq!(framefeed::pad_or_trim(rows.view(), 3, Axis(1))?, array![[1, 2, 0], [3, 4, 0]]);
/// assert_eq!(framefeed::pad_or_trim(rows.view(), 1, Axis(0))?, array![[1, 2]]);
/// # Ok::<(), framefeed::Error>(())
/// ```
pub fn pad_or_trim<T: Clone + Default, D: Dimension>(
    array: ArrayView<'_, T, D>,
    length: usize,
    axis: Axis,
) -> Result<Array<T, D>> {
    let (mut shape, axis_count) = (array.raw_dim(), array.ndim());
    if axis.index() >= axis_count {
        return Err(Error::argument(format!(
            "there is no axis {} among {axis_count}",
            axis.index()
        )));
    }
    let overlap = Slice::from(..length.min(array.len_of(axis)));
    shape[axis.index()] = length;
    let bytes = shape.slice().iter().copied().fold(size_of::<T>(), usize::saturating_mul);
    Limits::default().check_output_bytes(bytes)?;
    let mut output = Array::default(shape);
    output.slice_axis_mut(axis, overlap).assign(&array.slice_axis(axis, overlap));
    Ok(output)
}
