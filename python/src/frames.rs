//! `Frames`.

use std::path::PathBuf;

use framefeed::Loader;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::context::detach;
use crate::error::{Result, catch_panic, invalid_argument_error};
use crate::keywords::{Keywords, extract_argument};
use crate::source::{LazyFrame, convert_encoded, is_sequence};

/// Frames that a model receives as independent images. They are decoded on use.
///
/// `source` is a video or a list of image files. Up to `max_frames` are sampled uniformly, with
/// each index rounded down. `limits` are as in `Processor`, and apply to opening the video.
#[pyclass(frozen, module = "framefeed")]
pub struct Frames(framefeed::Frames<'static>);

#[pymethods]
impl Frames {
    #[new]
    #[pyo3(signature = (source, max_frames=None, **keywords), text_signature = "(source, max_frames=None, *, limits=None)")]
    fn new(
        source: &Bound<'_, PyAny>,
        max_frames: Option<&Bound<'_, PyAny>>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> Result<Self> {
        catch_panic(|| {
            let (mut loader, mut kwargs) = (Loader::default(), Keywords::new(keywords));
            loader.limits = kwargs.take_limits()?;
            kwargs.reject_unknown()?;
            let max_frames = max_frames
                .map_or(Ok(usize::MAX), |count| extract_argument("max_frames", "above 0", count))?;
            let expected = "an encoded video or a list of paths";
            if is_sequence(source) {
                let paths: Vec<PathBuf> = extract_argument("source", expected, source)?;
                return Ok(Self(framefeed::Frames::of_files(&paths, max_frames)?));
            }
            let video = convert_encoded(source, &loader.limits)?
                .ok_or_else(|| invalid_argument_error("source", expected, source))?;
            let open = || Ok(framefeed::Frames::of_video(&loader.video(video)?, max_frames)?);
            detach(source.py(), open).map(Self)
        })
    }

    /// The frames, as sources for `images`.
    #[getter]
    fn images(&self) -> Vec<LazyFrame> {
        self.0.images.iter().cloned().map(LazyFrame).collect()
    }

    /// The index of each frame in the video or in the list.
    #[getter]
    fn indices(&self) -> &[usize] {
        &self.0.indices
    }

    /// "frame_000012.png" for frame 12 of a video, and a file's own name.
    #[getter]
    fn names(&self) -> Vec<String> {
        self.0.names.clone()
    }

    /// The parts of a message for the frames, each with `max_pixels` if that is given.
    #[pyo3(signature = (*, max_pixels=None))]
    fn content<'py>(
        &self,
        py: Python<'py>,
        max_pixels: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let create_part = |image: LazyFrame| {
            let part = PyDict::new(py);
            part.set_item("type", "image")?;
            part.set_item("image", image)?;
            max_pixels.iter().try_for_each(|pixels| part.set_item("max_pixels", pixels))?;
            Ok(part)
        };
        self.images().into_iter().map(create_part).collect()
    }

    fn __len__(&self) -> usize {
        self.0.indices.len()
    }

    fn __repr__(&self) -> String {
        format!("Frames({:?})", self.0.names)
    }
}
