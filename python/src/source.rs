//! Converts Python objects to sources that own their memory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use framefeed::{
    Engine, Frame, Limits, Loader, MediaData, MediaKind, OptionValues, Orientation, Source,
};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyIterator, PyList, PySequence, PyString, PyTuple};

use crate::call::Call;
use crate::error::{BindingError, Result, argument_error, get_type_name};
use crate::ffi::{has_buffer, import_pillow_array};
use crate::file::convert_file;
use crate::keywords::Keywords;

/// A video whose frames can be read in any order, from any thread and after a fork.
///
/// `source` is a path, encoded bytes or a file object. Frame i is the i-th that a player displays.
/// With `on_damage="nearest"` the nearest valid frame replaces a corrupt one. The other keywords
/// are as in `Processor`.
#[pyclass(frozen, module = "framefeed")]
pub struct Video {
    pub video: framefeed::Video<'static>,
    pub loader: Loader,
    pub constructor_args: (Py<PyAny>, Py<PyDict>),
}

/// An image source for one frame of a `Frames`, which is decoded on use.
#[pyclass(frozen, module = "framefeed")]
pub struct LazyFrame(pub Source<'static>);

/// The sources of one call.
#[derive(Default)]
pub struct SourceBatch {
    pub sources: Vec<Source<'static>>,
    /// With `on_error="skip"`, the sources that could not be converted. A source without frames,
    /// which the library skips, has the index of each.
    pub errors: Option<SourceErrors>,
}

/// Exceptions by the index of their source in the call.
#[derive(Default, IntoPyObject)]
pub struct SourceErrors(BTreeMap<usize, PyErr>);

impl SourceErrors {
    /// Adds the sources that the library has skipped.
    pub fn add_skipped(&mut self, skipped: Vec<(usize, framefeed::Error)>) {
        for (index, error) in skipped {
            self.0.entry(index).or_insert_with(|| BindingError::from(error).into());
        }
    }
}

/// Converts the items of a sequence or an iterator, or else `objects` as one source.
pub fn convert_sources(
    call: &mut Call<'_>,
    objects: &Bound<'_, PyAny>,
    kind: MediaKind,
    skips_errors: bool,
) -> Result<SourceBatch> {
    let (py, noun) = (objects.py(), kind.noun());
    if kind == MediaKind::Image && is_nested_sequence(objects) {
        // transformers takes one list for each prompt.
        let chain = py.import("itertools")?.getattr("chain")?;
        let objects = chain.call_method1("from_iterable", (objects,))?;
        return convert_sources(call, &objects, kind, skips_errors);
    }
    let defer_error = |error: BindingError| match skips_errors {
        true => error.into_input_error(py),
        false => Err(error),
    };
    let mut convert = |object: &Bound<'_, PyAny>, name: &dyn std::fmt::Display| {
        convert_item(call, object, kind)
            .map(Ok)
            .or_else(|error| defer_error(error.about(name)).map(Err))
    };
    let is_collection = is_sequence(objects)
        || objects.is_instance_of::<PyIterator>() && !objects.hasattr(intern!(py, "read"))?;
    let mut items = Vec::new();
    if is_collection {
        for (index, object) in objects.try_iter()?.enumerate() {
            items.push(convert(&object?, &format_args!("{noun} {index}"))?);
        }
    } else {
        items.push(convert(objects, &noun)?);
    }

    let mut batch =
        SourceBatch { sources: Vec::new(), errors: skips_errors.then(Default::default) };
    // A single frame is not a video, so a list of them is the frames of one.
    let is_frame =
        |item: &PyResult<MediaData<'_>>| item.as_ref().is_ok_and(MediaData::is_single_frame);
    if kind == MediaKind::Video && is_collection && !items.is_empty() && items.iter().all(is_frame)
    {
        let video = MediaData::create_video(&Vec::from_iter(items.drain(..).flatten()));
        let video = video.map(|video| Ok(MediaData::Source(video)));
        items.push(video.or_else(|error| defer_error(error.about("video 0").into()).map(Err))?);
    }
    for item in items {
        let index = batch.sources.len();
        let error = match item.map(|data| append_sources(&mut batch.sources, data, kind)) {
            Ok(Ok(())) => continue,
            Ok(Err(error)) => defer_error(error.about(format_args!("{noun} {index}")))?,
            Err(error) => error,
        };
        batch.errors.get_or_insert_default().0.insert(index, error);
        batch.sources.push(Vec::<Frame<'_>>::new().into());
    }
    Ok(batch)
}

/// An array of four axes is one video, or several images.
fn append_sources<'a>(
    sources: &mut Vec<Source<'a>>,
    data: MediaData<'a>,
    kind: MediaKind,
) -> Result<()> {
    match (&data, kind) {
        (MediaData::Pixels { .. }, MediaKind::Image) => {
            sources.extend(data.to_frames()?.into_iter().map(Source::from));
        }
        _ if data.is_single_frame() => {
            return Err(argument_error(
                "a video must be an array of four axes or a list of frames",
            ));
        }
        _ => sources.push(data.into_source()?),
    }
    Ok(())
}

/// Converts a source, the list of a video's frames, or a dict of a "source" and its own options.
fn convert_item(
    call: &mut Call<'_>,
    object: &Bound<'_, PyAny>,
    kind: MediaKind,
) -> Result<MediaData<'static>> {
    if let Ok(fields) = object.cast::<PyDict>() {
        let mut fields = Keywords::new(Some(fields));
        let source = fields.take_object("source").filter(|value| !value.is_instance_of::<PyDict>());
        let source = source.ok_or_else(|| argument_error("a dict needs a \"source\""))?;
        let options = fields.take_options(|key| OptionValues::applies_to(key, kind))?;
        let indices = match kind {
            MediaKind::Video => fields.take_indices("frame_indices", &call.limits)?,
            MediaKind::Image => None,
        };
        fields.reject_unknown()?;
        let source = convert_item(call, &source, kind)?.into_source()?.with_options(options);
        return Ok(MediaData::Source(indices.into_iter().fold(source, Source::select)));
    }
    if kind == MediaKind::Video && is_sequence(object) {
        let frames = object.try_iter()?.map(|frame| convert_source(call, &frame?));
        let frames = frames.collect::<Result<Vec<_>>>()?;
        return Ok(MediaData::Source(MediaData::create_video(&frames)?));
    }
    convert_source(call, object)
}

pub fn convert_source(
    call: &mut Call<'_>,
    object: &Bound<'_, PyAny>,
) -> Result<MediaData<'static>> {
    let py = object.py();
    let convert_path = || object.extract::<PathBuf>().map(Source::from).map_err(argument_error);
    Ok(MediaData::Source(if object.is_instance_of::<PyString>() {
        convert_path()?
    } else if let Ok(video) = object.cast::<Video>() {
        Source::from(&video.get().video)
    } else if let Ok(frame) = object.cast::<LazyFrame>() {
        frame.get().0.clone()
    } else if let Some(array) = call.target.borrow_input(object)? {
        return Ok(MediaData::from_array(array, call.channels_first)?);
    } else if is_pillow_image(object, &call.limits)? {
        return convert_pillow_image(call, object);
    } else if object.hasattr(intern!(py, "read"))? {
        convert_file(object, &call.limits)?
    } else if object.hasattr(intern!(py, "__fspath__"))? {
        convert_path()?
    } else {
        let expected = "a path, bytes, a file object, a PIL image or an array";
        return Err(argument_error(format!(
            "a source must be {expected}, not {}",
            get_type_name(object)
        )));
    }))
}

/// Returns `None` if `object` is decoded pixels.
pub fn convert_encoded(
    object: &Bound<'_, PyAny>,
    limits: &Limits,
) -> Result<Option<Source<'static>>> {
    match convert_source(&mut Call::new(object.py(), Engine::shared(), limits), object)? {
        MediaData::Source(source) => Ok(Some(source)),
        MediaData::Pixels { .. } => Ok(None),
    }
}

/// Like [`convert_source`], but a PIL image keeps its sample type.
pub fn convert_samples(
    call: &mut Call<'_>,
    object: &Bound<'_, PyAny>,
) -> Result<MediaData<'static>> {
    if !is_pillow_image(object, &call.limits)? {
        return convert_source(call, object);
    }
    let array = object.py().import("numpy")?.call_method1("asarray", (object,))?;
    let array = call.target.borrow_input(&array)?.expect("asarray returns an array");
    Ok(MediaData::from_array(array, Some(false))?)
}

/// Also checks the size of a PIL image, which is known before it is decoded.
fn is_pillow_image(object: &Bound<'_, PyAny>, limits: &Limits) -> Result<bool> {
    if !object.hasattr(intern!(object.py(), "getbands"))? {
        return Ok(false);
    }
    let (width, height) = object.getattr(intern!(object.py(), "size"))?.extract()?;
    Ok(limits.check_pixels(width, height).map(|()| true)?)
}

fn convert_pillow_image(
    call: &mut Call<'_>,
    image: &Bound<'_, PyAny>,
) -> Result<MediaData<'static>> {
    let module = image.py().import(intern!(image.py(), "framefeed._pillow"))?;
    let (pixels, exif): (Bound<'_, PyAny>, _) =
        module.call_method1("get_pixels", (image,))?.extract()?;
    let array = match pixels.extract::<(Bound<'_, PyCapsule>, _, _, _)>() {
        Ok((capsule, height, width, channels)) => {
            Arc::new(import_pillow_array(capsule, [height, width, channels])?)
        }
        Err(_) => call.target.borrow_input(&pixels)?.expect("_pillow returns an array"),
    };
    let orientation = Orientation::from_exif(exif);
    Ok(MediaData::Pixels { array, channels_first: Some(false), orientation })
}

pub fn is_sequence(object: &Bound<'_, PyAny>) -> bool {
    if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        return true;
    }
    // Strings and bytes are sequences too.
    !object.is_instance_of::<PyString>()
        && !has_buffer(object)
        && object.is_instance_of::<PySequence>()
}

pub fn is_nested_sequence(object: &Bound<'_, PyAny>) -> bool {
    is_sequence(object) && object.get_item(0).is_ok_and(|first| is_sequence(&first))
}
