//! `clips` and `Clipper`.

use framefeed::{Device, Limits, MediaKind, Options, Size, ValueRange};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::call::Call;
use crate::cameras::gather_clips;
use crate::context::detach;
use crate::engine::{convert_usage, get_engine, take_engine_config, take_loader};
use crate::error::{Result, argument_error, catch_panic};
use crate::keywords::{INDICES, Keywords, copy_keywords, extract_argument, extract_list};
use crate::source::{SourceBatch, convert_sources};

/// Videos as one tensor of the shape (batch, channel, time, height, width).
///
/// A source is a path, encoded bytes, a file object, a `Video`, an array of four axes or a list of
/// frames. All frames are taken, unless `indices` (one list, or one for each source) or `fps`,
/// `num_frames`, `start` and `end` select some. `size` is (height, width); with `crop=True` frames
/// cover it and keep their aspect ratio. Floats are scaled to `value_range`, (0, 1) or (-1, 1), or are
/// standardised by `mean` and `std`. The other keywords are as in `Processor` and its `images`.
/// With `on_error="skip"` the result is {"clips", "errors"}, and "clips" is None if all fail.
#[pyfunction]
#[pyo3(
    signature = (sources, **keywords),
    text_signature = "(sources, *, indices=None, fps=None, num_frames=None, start=None, end=None, \
        size=None, crop=False, dtype='bfloat16', device='cpu', value_range=None, mean=None, \
        std=None, nvdec=False, threads=None, device_memory=None, pinned_memory=None, \
        decoder_memory=None, corrections=True, limits=None, channels_first=None, \
        on_error='fail', out=None, stream=None, return_tensors=None)"
)]
pub fn clips<'py>(
    sources: &Bound<'py, PyAny>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    catch_panic(|| {
        let mut kwargs = Keywords::new(keywords);
        create_clips(&take_clipper(sources.py(), &mut kwargs)?, sources, kwargs)
    })
}

/// The settings of `clips`, kept for many calls. Calling it takes the sources and the rest.
#[pyclass(frozen, module = "framefeed")]
pub struct Clipper {
    pub clipper: framefeed::Clipper,
    /// The constructor's keywords, for pickling.
    keywords: Py<PyDict>,
}

#[pymethods]
impl Clipper {
    #[new]
    #[pyo3(
        signature = (**keywords),
        text_signature = "(*, size=None, crop=False, dtype='bfloat16', device='cpu', \
            value_range=None, mean=None, std=None, nvdec=False, threads=None, \
            device_memory=None, pinned_memory=None, decoder_memory=None, corrections=True, \
            limits=None)"
    )]
    fn new(py: Python<'_>, keywords: Option<&Bound<'_, PyDict>>) -> Result<Self> {
        catch_panic(|| {
            let mut kwargs = Keywords::new(keywords);
            let clipper = take_clipper(py, &mut kwargs)?;
            kwargs.reject_unknown()?;
            Ok(Self { clipper, keywords: copy_keywords(py, keywords)? })
        })
    }

    #[pyo3(signature = (sources, **keywords))]
    fn __call__<'py>(
        &self,
        sources: &Bound<'py, PyAny>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyAny>> {
        catch_panic(|| create_clips(&self.clipper, sources, Keywords::new(keywords)))
    }

    /// One clip for each camera, from frames that are keyed by (time, camera):
    /// {"clips", "cameras", "missing", "times", "stand_ins"}.
    ///
    /// It takes the times from `start` to before `end` at `stride`, in order. A camera's previous
    /// frame fills a time that it dropped, which "stand_ins" lists, and its last frame is repeated
    /// up to `length`. Cameras without frames are "missing"; if all are, "clips" is None.
    /// `kind="depth"` gives one channel, by nearest sample, in float32 unless a `dtype` was given.
    /// Samples are divided by `unit`: by default 255 for uint8, 65535 for uint16 and 1 for floats.
    #[pyo3(
        signature = (frames, **keywords),
        text_signature = "($self, frames, *, cameras=None, start=None, end=None, stride=1, \
            length=1, kind='rgb', unit=None, channels_first=None, out=None, stream=None, \
            return_tensors=None)"
    )]
    fn cameras<'py>(
        &self,
        frames: &Bound<'py, PyAny>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyDict>> {
        catch_panic(|| gather_clips(&self.clipper, frames, Keywords::new(keywords)))
    }

    /// Its resources, as {"host_bytes", "device_bytes", "pinned_bytes", "threads"}, and its counts
    /// of "device_allocations" and "launches".
    fn usage<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        convert_usage(py, &self.clipper.loader.engine)
    }

    /// Frees the memory and the GPU's decoders that are kept for reuse.
    fn trim(&self, py: Python<'_>) {
        py.detach(|| self.clipper.loader.engine.trim());
    }

    fn __getnewargs_ex__(&self, py: Python<'_>) -> PyResult<(Py<PyTuple>, Py<PyDict>)> {
        Ok((PyTuple::empty(py).unbind(), self.keywords.bind(py).copy()?.unbind()))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("Clipper(**{})", self.keywords.bind(py))
    }
}

fn take_clipper(py: Python<'_>, kwargs: &mut Keywords<'_>) -> Result<framefeed::Clipper> {
    let mut clipper = framefeed::Clipper::default();
    let engine = get_engine(py, take_engine_config(kwargs, Device::Cpu)?)?;
    clipper.loader = take_loader(kwargs, engine)?;
    let size = kwargs.take_value::<[usize; 2]>("size", "(height, width)")?;
    clipper.size = size.map(|[height, width]| Size::new(width, height));
    clipper.crop = kwargs.take_bool("crop")?.unwrap_or(false);
    clipper.depth_dtype = kwargs.take_parsed("dtype")?;
    clipper.dtype = clipper.depth_dtype.unwrap_or_default();
    let mut take_channels = |name| {
        let extract = |value: Bound<'_, PyAny>| {
            let extract_scalar = |_| extract_argument(name, "one or three numbers", &value);
            value.extract().or_else(|error| extract_scalar(error).map(|scalar: f32| [scalar; 3]))
        };
        kwargs.take_object(name).map(extract).transpose()
    };
    let (mean, std) = (take_channels("mean")?, take_channels("std")?);
    let value_range = kwargs.take_value::<[f64; 2]>("value_range", "(0, 1) or (-1, 1)")?;
    clipper.range = match (value_range, mean, std) {
        (None | Some([0.0, 1.0]), None, None) => ValueRange::Unit,
        (Some([-1.0, 1.0]), None, None) => ValueRange::Signed,
        (None, Some(mean), Some(std)) => ValueRange::Standardized { mean, std },
        _ => {
            return Err(argument_error(
                "set value_range to (0, 1) or (-1, 1), or both mean and std",
            ));
        }
    };
    Ok(clipper.check().map(|()| clipper)?)
}

fn create_clips<'py>(
    clipper: &framefeed::Clipper,
    sources: &Bound<'py, PyAny>,
    mut kwargs: Keywords<'py>,
) -> Result<Bound<'py, PyAny>> {
    let (py, loader) = (sources.py(), &clipper.loader);
    let mut call =
        Call::new(py, &loader.engine, &loader.limits).with_output(clipper.dtype, &mut kwargs)?;
    call.channels_first = kwargs.take_bool("channels_first")?;
    let (options, skips_errors) = (kwargs.take_frame_selection()?, kwargs.take_on_error()?);
    let indices = kwargs.take_object("indices");
    kwargs.reject_unknown()?;
    if indices.is_some() && options != Options::default() {
        return Err(argument_error("set indices, or fps, num_frames, start and end, not both"));
    }
    let SourceBatch { mut sources, errors } =
        convert_sources(&mut call, sources, MediaKind::Video, skips_errors)?;
    if let Some(indices) = indices {
        let lists = extract_index_lists(&indices, &loader.limits)?;
        if ![1, sources.len()].contains(&lists.len()) {
            let message = format!("{} lists of indices for {} videos", lists.len(), sources.len());
            return Err(argument_error(message));
        }
        let pairs = sources.into_iter().zip(lists.iter().cycle());
        sources = pairs.map(|(source, indices)| source.select(&indices[..])).collect();
    }
    let Some(mut errors) = errors else {
        let (clips, _) = call.run_detached(|target| {
            let plan = clipper.plan(sources, &options)?;
            target.write_tensor(
                &plan.shape(),
                |execution| plan.execute(execution),
                |buffer, execution| plan.execute_into(buffer, execution),
            )
        })?;
        return Ok(clips);
    };
    let execution = call.target.reject_outputs("on_error='skip'")?;
    let salvaged = detach(py, || Ok(clipper.salvage(sources, &options, execution)?))?;
    errors.add_skipped(salvaged.skipped);
    let (result, clips) = (PyDict::new(py), salvaged.rest.map(|(_, clips, _)| clips));
    result.set_item("clips", clips.map(|clips| call.convert_tensor(clips)).transpose()?)?;
    result.set_item("errors", errors)?;
    Ok(result.into_any())
}

/// Extracts one list of indices, or one for each source.
fn extract_index_lists(object: &Bound<'_, PyAny>, limits: &Limits) -> Result<Vec<Vec<usize>>> {
    let extract_indices = |list: &Bound<'_, PyAny>| extract_list("indices", INDICES, list, limits);
    let items: Vec<Bound<'_, PyAny>> = extract_list("indices", INDICES, object, limits)?;
    match items.first().is_some_and(|first| first.try_iter().is_ok()) {
        true => items.iter().map(extract_indices).collect(),
        false => Ok(vec![extract_indices(&items.into_pyobject(object.py())?)?]),
    }
}
