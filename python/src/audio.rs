//! The native functions behind `framefeed/_audio.py`.

use std::sync::{Mutex, PoisonError};

use framefeed::{Audio, AudioOptions, Device, Error, Limits, LogMel, Source};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::Call;
use crate::context::detach;
use crate::engine::{get_engine, take_device};
use crate::error::{
    BindingError, Result, argument_error, catch_panic, get_type_name, invalid_argument_error,
};
use crate::keywords::{Keywords, extract_argument};
use crate::source::convert_encoded;
use crate::tensor::Tensor;

/// The samples, the corrupt ranges in seconds, and a warning about those.
type DecodedAudio = (Tensor, Vec<(f64, f64)>, Option<String>);

fn convert_audio(audio: Audio) -> DecodedAudio {
    let ranges = audio.skipped.iter().map(|range| (range.start, range.end)).collect();
    let warning = audio.warning();
    (Tensor::new(audio.samples), ranges, warning)
}

/// See `framefeed.decode_audio`.
#[pyfunction]
#[pyo3(signature = (source, **keywords))]
pub fn decode_audio(
    source: &Bound<'_, PyAny>,
    keywords: Option<&Bound<'_, PyDict>>,
) -> Result<DecodedAudio> {
    catch_panic(|| {
        let options = convert_options(Keywords::new(keywords))?;
        let encoded = convert_audio_source(source, &options.limits)?;
        detach(source.py(), || Ok(framefeed::decode_audio(encoded, &options)?)).map(convert_audio)
    })
}

/// See `framefeed.audio_chunks`.
#[pyclass(frozen, module = "framefeed._native")]
pub struct AudioChunks(Mutex<framefeed::AudioChunks<'static>>);

#[pymethods]
impl AudioChunks {
    #[new]
    #[pyo3(signature = (source, seconds, **keywords))]
    fn new(
        source: &Bound<'_, PyAny>,
        seconds: &Bound<'_, PyAny>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> Result<Self> {
        catch_panic(|| {
            let seconds = extract_argument("seconds", "a number", seconds)?;
            let options = convert_options(Keywords::new(keywords))?;
            let encoded = convert_audio_source(source, &options.limits)?;
            let open = || Ok(framefeed::audio_chunks(encoded, seconds, &options)?);
            Ok(Self(Mutex::new(detach(source.py(), open)?)))
        })
    }

    /// The next chunk, or `None` at the end.
    fn read(&self, py: Python<'_>) -> Result<Option<DecodedAudio>> {
        let read_chunk = || self.0.lock().unwrap_or_else(PoisonError::into_inner).next();
        catch_panic(|| Ok(detach(py, || Ok(read_chunk().transpose()?))?.map(convert_audio)))
    }
}

/// See `framefeed.log_mel`. Unless `batched`, there is one recording and no axis for it.
#[pyfunction]
#[pyo3(signature = (recordings, batched, **keywords))]
pub fn log_mel<'py>(
    py: Python<'py>,
    recordings: Vec<Bound<'py, PyAny>>,
    batched: bool,
    keywords: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    catch_panic(|| {
        let mut kwargs = Keywords::new(keywords);
        let mut mel = LogMel::new(kwargs.take_unsigned("n_mels")?.unwrap_or(80));
        mel.engine = get_engine(py, take_device(&mut kwargs, Device::Cpu)?)?;
        mel.whole = kwargs.take_bool("whole")?.unwrap_or(mel.whole);
        mel.dtype = kwargs.take_parsed("dtype")?.unwrap_or(mel.dtype);
        mel.limits = kwargs.take_limits()?;
        let mut call =
            Call::new(py, &mel.engine, &mel.limits).with_output(mel.dtype, &mut kwargs)?;
        kwargs.reject_unknown()?;
        let borrow = |object| {
            let array = call.target.borrow_input(object)?;
            array.ok_or_else(|| invalid_argument_error("samples", "floats", object))
        };
        let arrays = recordings.iter().map(borrow).collect::<Result<Vec<_>>>()?;
        let (features, ()) = call.run_detached(|target| {
            let batch = arrays.iter().map(|array| array.as_floats());
            let batch = batch.collect::<framefeed::Result<Vec<_>>>()?;
            target.write_tensor(
                &mel.shape(&batch)[usize::from(!batched)..],
                |execution| match batch[..] {
                    [samples] if !batched => Ok((mel.features_with(samples, execution)?, ())),
                    _ => Ok((mel.batch(&batch, execution)?, ())),
                },
                |buffer, execution| mel.batch_into(&batch, buffer, execution),
            )
        })?;
        Ok(features)
    })
}

fn convert_options(mut kwargs: Keywords<'_>) -> Result<AudioOptions> {
    let mut options = AudioOptions::default();
    options.sampling_rate = kwargs.take_unsigned("sampling_rate")?.unwrap_or(options.sampling_rate);
    options.split_stereo = kwargs.take_bool("split_stereo")?.unwrap_or(options.split_stereo);
    options.track = kwargs.take_unsigned("track")?;
    options.headerless = kwargs.take_parsed("headerless")?;
    (options.start, options.end) = (kwargs.take_float("start")?, kwargs.take_float("end")?);
    options.limits = kwargs.take_limits()?;
    kwargs.reject_unknown().map(|()| options)
}

fn convert_audio_source(object: &Bound<'_, PyAny>, limits: &Limits) -> Result<Source<'static>> {
    match convert_encoded(object, limits) {
        Ok(Some(source)) => Ok(source),
        Ok(None) | Err(BindingError::Library(Error::Argument { .. })) => {
            Err(argument_error(format!(
                "audio is read from a path, encoded bytes or a file object, not this {}",
                get_type_name(object)
            )))
        }
        Err(error) => Err(error),
    }
}
