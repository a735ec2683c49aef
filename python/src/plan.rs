//! `Plan`, and the dict that its execution returns.

use std::collections::BTreeMap;
use std::sync::Arc;

use framefeed::{ForeignArray, ItemPlan, MediaKind, OnDamage, Processor, RequestPlan};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::call::Call;
use crate::clips::Clipper;
use crate::context::detach;
use crate::error::{Result, argument_error, catch_panic};
use crate::keywords::Keywords;
use crate::request::plan_request;
use crate::result::{add_frame_metadata, convert_tensors};

/// The cost and the output shapes of a request, from headers alone. It keeps the sources alive, and
/// can be executed any number of times.
#[pyclass(frozen, module = "framefeed")]
pub struct Plan {
    plan: RequestPlan<'static>,
    on_damage: OnDamage,
    /// The arrays that each execution reads.
    arrays: Vec<Arc<ForeignArray>>,
    processor: Processor,
}

/// The keywords that shape the result of a request.
pub struct ResultOptions<'py> {
    /// The arrays to write to, by the name of their tensor.
    out: Option<Bound<'py, PyDict>>,
    clipper: Option<Bound<'py, Clipper>>,
    return_metadata: bool,
}

impl<'py> ResultOptions<'py> {
    pub fn from_keywords(kwargs: &mut Keywords<'py>) -> Result<Self> {
        Ok(Self {
            out: kwargs.take_value("out", "a dict of arrays")?,
            clipper: kwargs.take_value("clip", "a Clipper")?,
            return_metadata: kwargs.take_bool("return_metadata")?.unwrap_or(true),
        })
    }
}

#[pymethods]
impl Plan {
    /// The vision tokens of all images and videos together.
    #[getter]
    fn tokens(&self) -> usize {
        self.plan.tokens()
    }

    /// The bytes of all patches together.
    #[getter]
    fn nbytes(&self) -> usize {
        self.plan.output_bytes()
    }

    /// The estimated peak of host memory that executing it takes beyond `nbytes`.
    #[getter]
    fn working_bytes(&self) -> usize {
        self.plan.working_bytes()
    }

    /// The shapes of "pixel_values", "pixel_values_videos" and "input_ids", where there are any.
    #[getter]
    fn shapes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let patches =
            self.plan.tensor_specs().map(|spec| (spec.name, (spec.shape[0], spec.shape[1])));
        let text = self.plan.text.as_ref().map(|text| ("input_ids", text.input_ids.dim()));
        patches.chain(text).into_py_dict(py)
    }

    /// For each image, a dict of "name", "source_size", "size" (both as height and width),
    /// "grid_thw" and "tokens".
    #[getter]
    fn images<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let items = self.plan.images.items().iter();
        items.map(|item| describe_item(py, item, MediaKind::Image)).collect()
    }

    /// For each video, that and "frame_indices", "timestamps", "total_frames", "fps" and
    /// "corrections".
    #[getter]
    fn videos<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let items = self.plan.videos.items().iter();
        items.map(|item| describe_item(py, item, MediaKind::Video)).collect()
    }

    /// {"images", "videos"}: for each, a hash of its content and of every setting that shapes its
    /// patches. This reads the sources in full.
    fn cache_keys(&self, py: Python<'_>) -> Result<BTreeMap<&'static str, Vec<String>>> {
        let compute_keys = |plan: &framefeed::Plan<'_>| {
            let format_hex = |key: [u8; 32]| key.map(|byte| format!("{byte:02x}")).concat();
            (0..plan.items().len())
                .map(|index| Ok(format_hex(plan.cache_key(index)?)))
                .collect::<Result<_>>()
        };
        let RequestPlan { images, videos, .. } = &self.plan;
        let compute_all =
            || Ok([("images", compute_keys(images)?), ("videos", compute_keys(videos)?)]);
        catch_panic(|| detach(py, compute_all).map(BTreeMap::from))
    }

    /// Returns what calling the processor would, without reading the headers again.
    #[pyo3(signature = (**keywords), text_signature = "($self, *, out=None, stream=None, return_tensors=None, return_metadata=True, clip=None)")]
    fn execute<'py>(
        &self,
        py: Python<'py>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyDict>> {
        catch_panic(|| {
            let (processor, mut kwargs) = (&self.processor, Keywords::new(keywords));
            let result_options = ResultOptions::from_keywords(&mut kwargs)?;
            let call = Call::new(py, processor.engine(), processor.limits());
            let mut call = call.with_output(processor.dtype(), &mut kwargs)?;
            kwargs.reject_unknown()?;
            self.arrays.iter().try_for_each(|array| call.target.scope.add_input(array))?;
            self.execute_in_call(call, result_options)
        })
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("Plan(tokens={}, shapes={})", self.tokens(), self.shapes(py)?))
    }
}

impl Plan {
    pub fn new<'py>(
        call: &mut Call<'py>,
        processor: &Processor,
        kwargs: Keywords<'py>,
    ) -> Result<Self> {
        let (plan, options) = plan_request(call, processor, kwargs)?;
        let arrays = call.target.scope.inputs().into();
        Ok(Self { plan, on_damage: options.on_damage, arrays, processor: processor.clone() })
    }

    pub fn execute_in_call<'py>(
        &self,
        mut call: Call<'py>,
        ResultOptions { out, clipper, return_metadata }: ResultOptions<'py>,
    ) -> Result<Bound<'py, PyDict>> {
        let (RequestPlan { images, videos, .. }, mut out) =
            (&self.plan, Keywords::new(out.as_ref()));
        let outputs = [images, videos].map(|plan| (plan, out.take_object(plan.tensor_spec().name)));
        out.reject_unknown().map_err(|error| error.about("out"))?;
        for (plan, output) in outputs {
            if let Some(output) = output.filter(|_| !plan.items().is_empty()) {
                call.target.borrow_output(plan.tensor_spec().name, output)?;
            }
            if clipper.is_some() && std::ptr::eq(plan, images) {
                call.target.reject_outputs("clip")?;
            }
        }
        let (target, clipper) = (&call.target, clipper.as_ref().map(|clip| &clip.get().clipper));
        let outputs = detach(call.py, || {
            target.write_outputs(|mut options, execution| {
                options.clip = clipper;
                self.plan.execute_named(options, execution)
            })
        })?;
        let result = convert_tensors(&call, outputs.tensors, &[images, videos])?;
        if result.is_empty() {
            return Err(argument_error("there is no text, image or video"));
        }
        let (image_decoding, video_decoding) = outputs.decoding.split_at(images.items().len());
        let parts = [
            (MediaKind::Image, images, image_decoding),
            (MediaKind::Video, videos, video_decoding),
        ];
        for part in parts.into_iter().filter(|(_, _, decoding)| !decoding.is_empty()) {
            add_frame_metadata(&result, &call, part, self.on_damage, return_metadata)?;
        }
        Ok(result)
    }
}

fn describe_item<'py>(
    py: Python<'py>,
    item: &ItemPlan,
    kind: MediaKind,
) -> PyResult<Bound<'py, PyDict>> {
    let mut fields = vec![
        ("name", item.name.as_str().into_bound_py_any(py)?),
        ("source_size", (item.source_size.height, item.source_size.width).into_bound_py_any(py)?),
        ("size", (item.size.height, item.size.width).into_bound_py_any(py)?),
        ("grid_thw", <(_, _, _)>::from(item.grid_thw).into_bound_py_any(py)?),
        ("tokens", item.tokens.into_bound_py_any(py)?),
    ];
    if kind == MediaKind::Video {
        fields.extend([
            ("frame_indices", item.frame_indices.clone().into_bound_py_any(py)?),
            ("timestamps", item.timestamps.clone().into_bound_py_any(py)?),
            ("total_frames", item.total_frames.into_bound_py_any(py)?),
            ("fps", item.fps.into_bound_py_any(py)?),
            ("corrections", item.corrections.names().into_bound_py_any(py)?),
        ]);
    }
    fields.into_py_dict(py)
}
