//! Engines that calls share, since creating one on CUDA takes longer than most calls.

use std::sync::LazyLock;

use crate::error::Result;
use crate::pipeline::Engine;
use crate::runtime::{ForkSafe, lock};
use crate::types::Device;

static ENGINES: LazyLock<ForkSafe<Vec<(EngineConfig, Engine)>>> = LazyLock::new(ForkSafe::default);

/// The settings of an [`EngineBuilder`](crate::EngineBuilder) as plain data. `None` is the default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct EngineConfig {
    pub device: Device,
    pub nvdec: bool,
    pub threads: Option<usize>,
    pub device_memory: Option<usize>,
    pub pinned_memory: Option<usize>,
    pub decoder_memory: Option<usize>,
}

impl EngineConfig {
    /// The default settings on `device`.
    pub fn new(device: Device) -> Self {
        Self { device, ..Self::default() }
    }

    /// Creates an engine that is not shared.
    pub fn build(&self) -> Result<Engine> {
        let builder = Engine::builder().device(self.device).nvdec(self.nvdec);
        let builder = builder.device_memory(self.device_memory.unwrap_or(usize::MAX));
        let builder = builder.pinned_memory(self.pinned_memory.unwrap_or(usize::MAX));
        let builder =
            self.threads.into_iter().fold(builder, |builder, count| builder.threads(count));
        self.decoder_memory
            .into_iter()
            .fold(builder, |builder, bytes| builder.decoder_memory(bytes))
            .build()
    }

    /// Returns the process's shared engine with these settings, if there is one.
    pub fn find_shared(&self) -> Option<Engine> {
        if self.is_shareable() && self.device == Device::Cpu {
            return Some(Engine::shared().clone());
        }
        lock(&ENGINES).iter().find(|(config, _)| config == self).map(|(_, engine)| engine.clone())
    }

    /// Like [`Self::find_shared`], but creates a missing engine. One with `threads` or a memory
    /// limit is never shared.
    pub fn get_or_build(&self) -> Result<Engine> {
        if let Some(engine) = self.find_shared() {
            return Ok(engine);
        }
        let engine = self.build()?;
        lock(&ENGINES).extend(self.is_shareable().then(|| (*self, engine.clone())));
        Ok(engine)
    }

    fn is_shareable(&self) -> bool {
        *self == Self { nvdec: self.nvdec, ..Self::new(self.device) }
    }
}
