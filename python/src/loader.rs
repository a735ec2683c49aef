//! `load_image` and the methods of `Video`: media as RGB pixels.

use std::ffi::CString;

use framefeed::{DType, Decoding, Device, Options};
use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::Call;
use crate::context::detach;
use crate::engine::{get_engine, take_device, take_loader};
use crate::error::{Result, argument_error, catch_panic};
use crate::keywords::{Keywords, copy_keywords, extract_list};
use crate::result::map_stand_ins;
use crate::source::{Video, convert_encoded, convert_source};

/// An image as uint8 of the shape (height, width, 3): upright, and composited over white.
///
/// The source and the keywords are as in `Processor` and `Processor.images`.
#[pyfunction]
#[pyo3(
    signature = (source, **keywords),
    text_signature = "(source, *, device='cpu', corrections=True, limits=None, \
        channels_first=None, out=None, stream=None, return_tensors=None)"
)]
pub fn load_image<'py>(
    source: &Bound<'py, PyAny>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    catch_panic(|| {
        let (py, mut kwargs) = (source.py(), Keywords::new(keywords));
        let engine = get_engine(py, take_device(&mut kwargs, Device::Cpu)?)?;
        let loader = take_loader(&mut kwargs, engine)?;
        let mut call =
            Call::new(py, &loader.engine, &loader.limits).with_output(DType::Uint8, &mut kwargs)?;
        call.channels_first = kwargs.take_bool("channels_first")?;
        kwargs.reject_unknown()?;
        let source = convert_source(&mut call, source)?.into_source()?;
        let (pixels, ()) = call.run_detached(|target| {
            let image = loader.image(source)?;
            target.write_tensor(
                &[image.size().height, image.size().width, 3],
                |execution| Ok((image.load(execution)?, ())),
                |buffer, execution| image.load_into(buffer, execution),
            )
        })?;
        Ok(pixels)
    })
}

#[pymethods]
impl Video {
    #[new]
    #[pyo3(
        signature = (source, **keywords),
        text_signature = "(source, *, device='cpu', nvdec=False, corrections=True, limits=None, \
            on_damage='fail')"
    )]
    fn new(source: Bound<'_, PyAny>, keywords: Option<&Bound<'_, PyDict>>) -> Result<Self> {
        catch_panic(|| {
            let (py, mut kwargs) = (source.py(), Keywords::new(keywords));
            let mut config = take_device(&mut kwargs, Device::Cpu)?;
            config.nvdec = kwargs.take_bool("nvdec")?.unwrap_or(false);
            let mut loader = take_loader(&mut kwargs, get_engine(py, config)?)?;
            loader.on_damage = kwargs.take_on_damage()?;
            kwargs.reject_unknown()?;
            let encoded = convert_encoded(&source, &loader.limits)?.ok_or_else(|| {
                argument_error("a Video reads a file or encoded bytes, not pixels")
            })?;
            let video = detach(py, || Ok(loader.video(encoded)?))?;
            Ok(Self {
                video,
                loader,
                constructor_args: (source.unbind(), copy_keywords(py, keywords)?),
            })
        })
    }

    /// The average number of frames in a second.
    #[getter]
    fn fps(&self) -> f64 {
        self.video.fps()
    }

    /// The width of the upright frames.
    #[getter]
    fn width(&self) -> usize {
        self.video.size().width
    }

    /// The height of the upright frames.
    #[getter]
    fn height(&self) -> usize {
        self.video.size().height
    }

    /// The seconds from the first frame to each one, as a new list.
    #[getter]
    fn times(&self) -> &[f64] {
        self.video.times()
    }

    /// FFmpeg's name for the codec, such as "h264".
    #[getter]
    fn codec(&self) -> &str {
        &self.video.info().codec
    }

    /// The indices of the frames that are displayed at `times`, or else of those from `start` to
    /// `end` seconds: all of them, `fps` for each second, or `num_frames` uniformly.
    #[pyo3(
        signature = (**keywords),
        text_signature = "($self, *, times=None, fps=None, num_frames=None, start=None, end=None)"
    )]
    fn indices(&self, keywords: Option<&Bound<'_, PyDict>>) -> Result<Vec<usize>> {
        catch_panic(|| self.select_frames(None, Keywords::new(keywords)))
    }

    /// Frames as uint8 of the shape (frames, height, width, 3), in the requested order.
    ///
    /// They are those at `indices`, where -1 is the last, or those that the method `indices`
    /// selects. `out`, `stream` and `return_tensors` are as in `Processor.images`. A replaced
    /// corrupt frame issues a warning here; `read` lists it instead.
    #[pyo3(
        signature = (indices=None, **keywords),
        text_signature = "($self, indices=None, *, times=None, fps=None, num_frames=None, \
            start=None, end=None, out=None, stream=None, return_tensors=None)"
    )]
    fn frames<'py>(
        &self,
        py: Python<'py>,
        indices: Option<&Bound<'py, PyAny>>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyAny>> {
        catch_panic(|| {
            let (frames, _, Decoding { stand_ins, .. }) =
                self.decode_frames(py, indices, Keywords::new(keywords))?;
            if !stand_ins.is_empty() {
                let message =
                    format!("damaged frames were replaced: {:?}", map_stand_ins(&stand_ins));
                let message = CString::new(message).expect("the message has no NUL");
                PyErr::warn(py, &py.get_type::<PyUserWarning>(), &message, 1)?;
            }
            Ok(frames)
        })
    }

    /// Like `frames`, as {"frames", "frame_indices", "timestamps", "stand_ins"}.
    #[pyo3(
        signature = (indices=None, **keywords),
        text_signature = "($self, indices=None, *, times=None, fps=None, num_frames=None, \
            start=None, end=None, out=None, stream=None, return_tensors=None)"
    )]
    fn read<'py>(
        &self,
        py: Python<'py>,
        indices: Option<&Bound<'py, PyAny>>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyDict>> {
        catch_panic(|| {
            let (frames, indices, decoding) =
                self.decode_frames(py, indices, Keywords::new(keywords))?;
            let times: Vec<_> = indices.iter().map(|&index| self.times()[index]).collect();
            let result = PyDict::new(py);
            result.set_item("frames", frames)?;
            result.set_item("frame_indices", indices)?;
            result.set_item("timestamps", times)?;
            result.set_item("stand_ins", map_stand_ins(&decoding.stand_ins))?;
            if self.loader.engine.uses_nvdec() {
                result.set_item("nvdec_frames", decoding.nvdec_frames)?;
            }
            Ok(result)
        })
    }

    fn __len__(&self) -> usize {
        self.video.len()
    }

    fn __getnewargs_ex__(&self, py: Python<'_>) -> PyResult<((&Py<PyAny>,), Py<PyDict>)> {
        let (source, keywords) = &self.constructor_args;
        Ok(((source,), keywords.bind(py).copy()?.unbind()))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.video)
    }
}

impl Video {
    fn select_frames(
        &self,
        indices: Option<&Bound<'_, PyAny>>,
        mut kwargs: Keywords<'_>,
    ) -> Result<Vec<usize>> {
        let (times, options) = (kwargs.take_object("times"), kwargs.take_frame_selection()?);
        kwargs.reject_unknown()?;
        let (limits, frame_count) = (&self.loader.limits, self.video.len());
        let resolve_index = |index: isize| {
            let resolved = usize::try_from(index).ok().or(frame_count.checked_add_signed(index));
            resolved.ok_or_else(|| {
                argument_error(format!("there is no frame {index} among {frame_count}"))
            })
        };
        match (indices, times, options == Options::default()) {
            (None, None, _) => {
                Ok(self.video.sample(options.sampling, options.start, options.end)?)
            }
            (None, Some(times), true) => {
                let times = extract_list("times", "a list of seconds", &times, limits)?;
                Ok(self.video.indices_at(&times)?)
            }
            (Some(indices), None, true) => {
                let indices = extract_list("indices", "a list of integers", indices, limits)?;
                indices.into_iter().map(resolve_index).collect()
            }
            _ => Err(argument_error(
                "select frames in one way: by indices, by times, or by fps, num_frames, start and end",
            )),
        }
    }

    fn decode_frames<'py>(
        &self,
        py: Python<'py>,
        indices: Option<&Bound<'py, PyAny>>,
        mut kwargs: Keywords<'py>,
    ) -> Result<(Bound<'py, PyAny>, Vec<usize>, Decoding)> {
        let call = Call::new(py, &self.loader.engine, &self.loader.limits);
        let call = call.with_output(DType::Uint8, &mut kwargs)?;
        let indices = self.select_frames(indices, kwargs)?;
        let (frames, decoding) = call.run_detached(|target| {
            target.write_tensor(
                &[indices.len(), self.height(), self.width(), 3],
                |execution| self.video.read(&indices, execution),
                |buffer, execution| self.video.read_into(&indices, buffer, execution),
            )
        })?;
        Ok((frames, indices, decoding))
    }
}
