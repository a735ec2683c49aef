//! The keywords that configure an engine and a loader, and an engine's usage as a dict.

use framefeed::{Device, Engine, EngineConfig, Loader};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::error::Result;
use crate::keywords::Keywords;

/// Takes `device`, `nvdec`, `threads` and the memory limits.
pub fn take_engine_config(kwargs: &mut Keywords<'_>, default: Device) -> Result<EngineConfig> {
    let mut config = take_device(kwargs, default)?;
    config.nvdec = kwargs.take_bool("nvdec")?.unwrap_or(false);
    config.threads = kwargs.take_unsigned("threads")?;
    config.device_memory = kwargs.take_unsigned("device_memory")?;
    config.pinned_memory = kwargs.take_unsigned("pinned_memory")?;
    config.decoder_memory = kwargs.take_unsigned("decoder_memory")?;
    Ok(config)
}

pub fn take_device(kwargs: &mut Keywords<'_>, default: Device) -> Result<EngineConfig> {
    Ok(EngineConfig::new(kwargs.take_parsed("device")?.unwrap_or(default)))
}

/// Releases the GIL only if the engine must be created.
pub fn get_engine(py: Python<'_>, config: EngineConfig) -> Result<Engine> {
    Ok(config.find_shared().map_or_else(|| py.detach(|| config.get_or_build()), Ok)?)
}

/// Takes `corrections` and `limits`.
pub fn take_loader(kwargs: &mut Keywords<'_>, engine: Engine) -> Result<Loader> {
    let mut loader = Loader::default();
    loader.corrections = kwargs.take_bool("corrections")?.unwrap_or(loader.corrections);
    (loader.engine, loader.limits) = (engine, kwargs.take_limits()?);
    Ok(loader)
}

pub fn convert_usage<'py>(py: Python<'py>, engine: &Engine) -> PyResult<Bound<'py, PyDict>> {
    let usage = engine.usage();
    [
        ("host_bytes", usage.host_bytes),
        ("device_bytes", usage.device_bytes),
        ("pinned_bytes", usage.pinned_bytes),
        ("device_allocations", usage.device_allocations),
        ("launches", usage.launches),
        ("threads", engine.threads()),
    ]
    .into_py_dict(py)
}
