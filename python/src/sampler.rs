//! `Sampler` and `Window`.

use std::ops::RangeInclusive;

use framefeed::RateControl;
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyRange, PyTuple, PyType};

use crate::error::{Result, argument_error, catch_panic};
use crate::keywords::Keywords;

/// A strategy that draws a `Window` from a video. Each class method creates one.
///
/// `length` is the number of frames in a clip, by default as many as the video has. A window stays
/// inside one chunk of `chunk_size` frames. The clip's rate is drawn from the integers in
/// `draw_fps`, a pair of the lowest and the highest, with the weight 1 / rate ** `low_fps_bias`;
/// by default it is the video's. A video whose rate is outside the pair `accept_fps` is rejected.
#[pyclass(frozen, eq, module = "framefeed")]
pub struct Sampler {
    sampler: framefeed::Sampler,
    /// The class method that created it, and its keywords.
    constructor_args: (&'static str, Py<PyDict>),
}

impl PartialEq for Sampler {
    fn eq(&self, other: &Self) -> bool {
        self.sampler == other.sampler
    }
}

#[pymethods]
impl Sampler {
    /// Draws a chunk, a rate and a start. It rejects a video that is too short.
    #[classmethod]
    #[pyo3(
        signature = (**keywords),
        text_signature = "($cls, *, length=None, chunk_size=None, draw_fps=None, low_fps_bias=0, \
            accept_fps=None)"
    )]
    fn controlled_rate(
        class: &Bound<'_, PyType>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> Result<Self> {
        Self::create(class, "controlled_rate", keywords, |kwargs| {
            let (length, chunk_size) =
                (kwargs.take_unsigned("length")?, kwargs.take_unsigned("chunk_size")?);
            Ok(framefeed::Sampler::ControlledRate {
                length,
                chunk_size,
                rate: take_rate_control(kwargs)?,
            })
        })
    }

    /// Draws a chunk and a start, at the lowest rate that fits and is within the pair `fps`, or at
    /// the next with a probability of 1%.
    #[classmethod]
    #[pyo3(signature = (**keywords), text_signature = "($cls, *, fps, length=None, chunk_size=None)")]
    fn lower_rate(class: &Bound<'_, PyType>, keywords: Option<&Bound<'_, PyDict>>) -> Result<Self> {
        Self::create(class, "lower_rate", keywords, |kwargs| {
            let (length, chunk_size) =
                (kwargs.take_unsigned("length")?, kwargs.take_unsigned("chunk_size")?);
            let fps = require_argument("fps", take_range(kwargs, "fps", "numbers")?)?;
            Ok(framefeed::Sampler::LowerRate { length, chunk_size, fps })
        })
    }

    /// Draws a rate and a start, and repeats the last frame taken if the video ends too soon.
    #[classmethod]
    #[pyo3(
        signature = (**keywords),
        text_signature = "($cls, *, length=None, draw_fps=None, low_fps_bias=0, accept_fps=None)"
    )]
    fn basic(class: &Bound<'_, PyType>, keywords: Option<&Bound<'_, PyDict>>) -> Result<Self> {
        Self::create(class, "basic", keywords, |kwargs| {
            Ok(framefeed::Sampler::Basic {
                length: kwargs.take_unsigned("length")?,
                rate: take_rate_control(kwargs)?,
            })
        })
    }

    /// Like `basic`, but a video of fewer than `length` frames is taken in full, whatever its rate,
    /// and padded with its last frame.
    #[classmethod]
    #[pyo3(
        signature = (**keywords),
        text_signature = "($cls, *, length=None, draw_fps=None, low_fps_bias=0, accept_fps=None)"
    )]
    fn still_padding(
        class: &Bound<'_, PyType>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> Result<Self> {
        Self::create(class, "still_padding", keywords, |kwargs| {
            let length = kwargs.take_unsigned("length")?;
            Ok(framefeed::Sampler::StillPadding { length, rate: take_rate_control(kwargs)? })
        })
    }

    /// Every frame of a video, which must have `length` frames and the rate `fps` if they are given.
    #[classmethod]
    #[pyo3(signature = (**keywords), text_signature = "($cls, *, length=None, fps=None)")]
    fn whole_clip(class: &Bound<'_, PyType>, keywords: Option<&Bound<'_, PyDict>>) -> Result<Self> {
        Self::create(class, "whole_clip", keywords, |kwargs| {
            let (length, fps) = (kwargs.take_unsigned("length")?, kwargs.take_unsigned("fps")?);
            Ok(framefeed::Sampler::WholeClip { length, fps })
        })
    }

    /// The first frame alone.
    #[classmethod]
    fn first_frame(class: &Bound<'_, PyType>) -> Result<Self> {
        Self::create(class, "first_frame", None, |_| Ok(framefeed::Sampler::FirstFrame))
    }

    /// The window for a video of `frames` frames, at `fps` frames a second.
    ///
    /// The same arguments give the same window on every machine. A video that does not suit the
    /// sampler raises an `ArgumentError` with the reason.
    #[pyo3(signature = (frames, fps, *, seed))]
    fn window<'py>(
        &self,
        frames: Bound<'py, PyAny>,
        fps: Bound<'py, PyAny>,
        seed: Bound<'py, PyAny>,
    ) -> Result<Window> {
        catch_panic(|| {
            let mut kwargs = Keywords::new(None);
            for (name, value) in [("frames", frames), ("fps", fps), ("seed", seed)] {
                kwargs.insert(name, value);
            }
            let frames = require_argument("frames", kwargs.take_unsigned("frames")?)?;
            let fps = require_argument("fps", kwargs.take_float("fps")?)?;
            let seed = kwargs.take_value("seed", "an integer from 0 to 2**64 - 1")?;
            Ok(Window(self.sampler.window(frames, fps, require_argument("seed", seed)?)?))
        })
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        self.constructor_args.0.into_pyobject(py)?.hash()
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        let (name, keywords) = &self.constructor_args;
        let partial = py.import("functools")?.getattr("partial")?;
        let constructor = py.get_type::<Self>().getattr(name)?;
        Ok((partial.call((constructor,), Some(keywords.bind(py)))?, PyTuple::empty(py)))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format_call(
            &format!("Sampler.{}", self.constructor_args.0),
            self.constructor_args.1.bind(py),
        )
    }
}

impl Sampler {
    fn create(
        class: &Bound<'_, PyType>,
        name: &'static str,
        keywords: Option<&Bound<'_, PyDict>>,
        convert: impl FnOnce(&mut Keywords<'_>) -> Result<framefeed::Sampler>,
    ) -> Result<Self> {
        catch_panic(|| {
            let (py, mut kwargs) = (class.py(), Keywords::new(keywords));
            let sampler = convert(&mut kwargs)?;
            kwargs.reject_unknown()?;
            sampler.check()?;
            // The caller may modify a list in `keywords` later.
            let keywords = keywords.cloned().unwrap_or_else(|| PyDict::new(py));
            let copy = py.import("copy")?.call_method1("deepcopy", (keywords,))?;
            Ok(Self { sampler, constructor_args: (name, copy.extract().map_err(PyErr::from)?) })
        })
    }
}

/// The frames of one clip: `count` from `start` on, `stride` apart, and then the last of them
/// `padding` more times.
///
/// It is the sequence of their indices, so pass it as `indices`, also to read the same frames of a
/// depth video or of another camera.
#[pyclass(frozen, eq, sequence, module = "framefeed")]
#[derive(PartialEq)]
pub struct Window(framefeed::Window);

#[pymethods]
impl Window {
    #[new]
    #[pyo3(
        signature = (**keywords),
        text_signature = "(*, count, start=0, stride=1, padding=0, chunk=0, fps=None)"
    )]
    fn new(keywords: Option<&Bound<'_, PyDict>>) -> Result<Self> {
        catch_panic(|| {
            let mut kwargs = Keywords::new(keywords);
            let (start, stride) = (kwargs.take_unsigned("start")?, kwargs.take_unsigned("stride")?);
            let (count, padding) =
                (kwargs.take_unsigned("count")?, kwargs.take_unsigned("padding")?);
            let (chunk, fps) = (kwargs.take_unsigned("chunk")?, kwargs.take_float("fps")?);
            kwargs.reject_unknown()?;
            let count = require_argument("count", count)?;
            let window = framefeed::Window::new(start.unwrap_or(0), stride.unwrap_or(1), count)?;
            let window = window.padded(padding.unwrap_or(0))?.in_chunk(chunk.unwrap_or(0));
            Ok(Self(fps.map_or(Ok(window), |fps| window.at_fps(fps))?))
        })
    }

    /// The index of the first frame.
    #[getter]
    fn start(&self) -> usize {
        self.0.start()
    }

    /// The index one stride after the last frame. It may be past the end of the video.
    #[getter]
    fn stop(&self) -> usize {
        self.0.stop()
    }

    /// The step from one index to the next.
    #[getter]
    fn stride(&self) -> usize {
        self.0.stride()
    }

    /// The number of frames without the padding.
    #[getter]
    fn count(&self) -> usize {
        self.0.count()
    }

    /// How often the last frame is repeated.
    #[getter]
    fn padding(&self) -> usize {
        self.0.padding()
    }

    /// The index of its chunk in the video.
    #[getter]
    fn chunk(&self) -> usize {
        self.0.chunk()
    }

    /// The rate of the clip. A sampler gives the video's, rounded, divided by the stride.
    #[getter]
    fn fps(&self) -> Option<f64> {
        self.0.fps()
    }

    fn __len__(&self) -> usize {
        self.0.indices().len()
    }

    fn __getitem__(&self, index: isize) -> PyResult<usize> {
        let position = usize::try_from(index).ok().or(self.__len__().checked_add_signed(index));
        let frame_index = position.and_then(|position| self.0.get(position));
        frame_index
            .ok_or_else(|| PyIndexError::new_err(format!("window index {index} is out of range")))
    }

    fn __iter__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let positions = PyRange::new(slf.py(), 0, slf.get().__len__() as isize)?;
        slf.py().import("builtins")?.call_method1("map", (slf.getattr("__getitem__")?, positions))
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        (self.start(), self.stride(), self.count(), self.padding()).into_pyobject(py)?.hash()
    }

    fn __getnewargs_ex__<'py>(
        slf: &Bound<'py, Self>,
    ) -> PyResult<(Bound<'py, PyTuple>, Bound<'py, PyDict>)> {
        let fields = PyDict::new(slf.py());
        for name in ["start", "stride", "count", "padding", "chunk", "fps"] {
            fields.set_item(name, slf.getattr(name)?)?;
        }
        Ok((PyTuple::empty(slf.py()), fields))
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        Ok(format_call("Window", &Self::__getnewargs_ex__(slf)?.1))
    }
}

fn take_rate_control(kwargs: &mut Keywords<'_>) -> Result<RateControl> {
    Ok(RateControl {
        draw_fps: take_range(kwargs, "draw_fps", "integers")?,
        low_fps_bias: kwargs.take_float("low_fps_bias")?.unwrap_or_default(),
        accept_fps: take_range(kwargs, "accept_fps", "integers")?,
    })
}

fn take_range<'py, T: FromPyObjectOwned<'py>>(
    kwargs: &mut Keywords<'py>,
    name: &'static str,
    element_type: &str,
) -> Result<Option<RangeInclusive<T>>> {
    let bounds = kwargs
        .take_value::<[T; 2]>(name, &format!("two {element_type}, the lowest and the highest"))?;
    Ok(bounds.map(|[lowest, highest]| lowest..=highest))
}

fn require_argument<T>(name: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| argument_error(format!("{name} must be given")))
}

fn format_call(function: &str, keywords: &Bound<'_, PyDict>) -> String {
    let keywords: Vec<_> =
        keywords.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
    format!("{function}({})", keywords.join(", "))
}
