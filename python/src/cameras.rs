//! `Clipper.cameras`, and the native functions behind `framefeed.cameras`.

use framefeed::{
    CameraClip, CameraKind, DType, EngineConfig, Limits, Loader, MediaData, TimeWindow,
};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyMapping};

use crate::call::Call;
use crate::context::detach;
use crate::engine::get_engine;
use crate::error::{Result, argument_error, catch_panic, invalid_argument_error};
use crate::keywords::{Keywords, extract_list};
use crate::source::{convert_samples, convert_source};

/// A time and a camera.
type FrameKey<'py> = (i64, Bound<'py, PyAny>);

pub fn gather_clips<'py>(
    clipper: &framefeed::Clipper,
    frames: &Bound<'py, PyAny>,
    mut kwargs: Keywords<'py>,
) -> Result<Bound<'py, PyDict>> {
    let (py, mut clipper, loader) = (frames.py(), clipper.clone(), &clipper.loader);
    let items = frames.cast::<PyMapping>().ok().and_then(|map| map.items().ok()?.extract().ok());
    let items: Vec<(FrameKey<'py>, Bound<'py, PyAny>)> = items.ok_or_else(|| {
        invalid_argument_error("frames", "a dict with keys of (integer time, camera)", frames)
    })?;
    let first_time = items.iter().map(|((time, _), _)| *time).min();
    let window = TimeWindow {
        start: kwargs.take_value("start", "an integer")?.or(first_time).unwrap_or(0),
        end: kwargs.take_value("end", "an integer")?.unwrap_or(i64::MAX),
        stride: kwargs.take_unsigned("stride")?.unwrap_or(1),
        length: kwargs.take_unsigned("length")?.unwrap_or(1),
    };
    // The library identifies a camera by its index in `names`.
    let (indices, names) = (PyDict::new(py), PyList::empty(py));
    let intern_camera = |camera: &Bound<'py, PyAny>| -> PyResult<usize> {
        if !indices.contains(camera)? {
            indices.set_item(camera, names.len())?;
            names.append(camera)?;
        }
        indices.as_any().get_item(camera)?.extract()
    };
    let frames =
        items.iter().map(|((time, name), frame)| Ok(((*time, intern_camera(name)?), frame)));
    let frames = frames.collect::<PyResult<Vec<_>>>()?;
    let sort_names = || py.import("builtins")?.call_method1("sorted", (&names,));
    let cameras = kwargs.take_object("cameras").map_or_else(sort_names, Ok)?;
    let cameras = extract_list("cameras", "a list of names", &cameras, &Limits::default())?;
    let cameras = cameras.iter().map(intern_camera).collect::<PyResult<Vec<_>>>()?;
    let takes = window.gather(frames, &cameras, &loader.limits)?;

    let kinds = [("rgb", CameraKind::Rgb), ("depth", CameraKind::Depth)];
    let (kind, unit) =
        (kwargs.take_choice("kind", &kinds)?.unwrap_or_default(), kwargs.take_float("unit")?);
    if let Some(out) = kwargs.take_object("out") {
        // A bfloat16 `out` is a request for that type, which is not the default for depth.
        if out.getattr("dtype").is_ok_and(|dtype| dtype.to_string().ends_with("bfloat16")) {
            clipper.depth_dtype.get_or_insert(DType::BFloat16);
        }
        kwargs.insert("out", out);
    }
    let is_depth = kind == CameraKind::Depth;
    let dtype = if is_depth { clipper.resolve_depth_dtype() } else { clipper.dtype };
    let mut call = Call::new(py, &loader.engine, &loader.limits).with_output(dtype, &mut kwargs)?;
    call.channels_first = kwargs.take_bool("channels_first")?;
    kwargs.reject_unknown()?;
    let (convert, mut clips) =
        (if is_depth { convert_samples } else { convert_source }, Vec::new());
    for ((frames, times), camera) in takes.frames.iter().zip(&takes.times).zip(&takes.cameras) {
        let name = format!("camera {}", names.get_item(*camera)?);
        clips.push(CameraClip::new(&name, times, |index| {
            let frame = convert(&mut call, frames[index]);
            frame.map_err(|error| error.about(format_args!("{name} at {}", times[index])))
        })?);
    }

    let result = PyDict::new(py);
    let output = (!clips.is_empty()).then(|| {
        call.run_detached(|target| {
            let plan = clipper.plan_cameras(&clips, kind, unit)?;
            target.write_tensor(
                &plan.shape(),
                |execution| Ok((plan.execute(execution)?, ())),
                |buffer, execution| plan.execute_into(buffer, execution),
            )
        })
    });
    result.set_item("clips", output.transpose()?.map(|(tensor, ())| tensor))?;
    for (key, cameras) in [("cameras", takes.cameras), ("missing", takes.missing)] {
        let cameras = cameras.iter().map(|&index| names.get_item(index));
        result.set_item(key, cameras.collect::<PyResult<Vec<_>>>()?)?;
    }
    result.set_item("times", takes.times)?;
    let stand_ins = takes.stand_ins.into_iter().map(|pairs| pairs.into_py_dict(py));
    result.set_item("stand_ins", stand_ins.collect::<PyResult<Vec<_>>>()?)?;
    Ok(result)
}

/// The time and the camera index for each of `rows` rows of latents.
#[pyfunction]
pub fn latent_keys(start: i64, cameras: usize, rows: usize) -> Result<Vec<(i64, usize)>> {
    catch_panic(|| Ok(framefeed::latent_keys(start, &Vec::from_iter(0..cameras), rows)?))
}

/// Whether `values` contains a NaN or an infinity, or only zeros.
#[pyfunction]
pub fn is_invalid_matrix(values: Vec<f64>) -> bool {
    framefeed::is_invalid_matrix(&values)
}

/// A mask as a grey PNG file.
#[pyfunction]
pub fn mask_to_png(mask: &Bound<'_, PyAny>) -> Result<Vec<u8>> {
    encode_image(mask, |data, loader| {
        Ok(framefeed::mask_to_png(&data.to_raster(&loader.limits)?, loader)?)
    })
}

/// An image as a "jpeg" or "png" file.
#[pyfunction]
pub fn to_file(image: &Bound<'_, PyAny>, format: &str, quality: i64) -> Result<Vec<u8>> {
    encode_image(image, |data, loader| {
        let image = loader.image(data.into_source()?)?;
        match &*format.to_ascii_lowercase() {
            "jpeg" | "jpg" => match quality.try_into() {
                Ok(quality) => Ok(framefeed::to_jpeg(&image, quality)?),
                Err(_) => {
                    Err(argument_error(format!("quality must be between 1 and 100, got {quality}")))
                }
            },
            "png" => Ok(framefeed::to_png(&image)?),
            _ => Err(argument_error(format!("format must be 'jpeg' or 'png', got {format:?}"))),
        }
    })
}

/// Runs `encode` without the GIL, with a loader on the device of `object`.
fn encode_image(
    object: &Bound<'_, PyAny>,
    encode: impl FnOnce(MediaData<'_>, &Loader) -> Result<Vec<u8>> + Send,
) -> Result<Vec<u8>> {
    catch_panic(|| {
        let (py, mut loader) = (object.py(), Loader::default());
        let mut call = Call::new(py, &loader.engine, &loader.limits);
        let data = convert_source(&mut call, object)?;
        if let Some(stream) = call.target.scope.inputs().iter().find_map(|array| array.stream()) {
            loader.engine = get_engine(py, EngineConfig::new(stream.device()))?;
        }
        // The result is on the host, so the source has been read when this returns.
        detach(py, || encode(data, &loader))
    })
}
