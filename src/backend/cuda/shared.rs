//! The state that the engines of one CUDA context share: the loaded kernels, and the staging rings
//! of those without a memory limit. Each is freed with the last engine that uses it.

use std::sync::{Arc, Mutex, Weak};

use super::staging::Staging;
use crate::cuda::{Context, DeviceAllocator, Function, MemoryLimits};
use crate::error::Result;
use crate::runtime::lock;

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/framefeed.ptx"));

/// The kernels for one precision.
pub(super) struct Kernels {
    pub downscale: Function,
    pub fused: Function,
}

/// The kernels in `context`, indexed by [`Precision`](crate::plan::Precision).
pub(super) fn get_kernels(context: &Context) -> Result<Arc<[Kernels; 2]>> {
    static REGISTRY: Registry<[Kernels; 2]> = Registry::new();
    REGISTRY.get_or_create(context, |context| {
        let module = context.load_module(PTX)?;
        let get_pair = |downscale, fused| -> Result<_> {
            Ok(Kernels {
                downscale: module.get_function(downscale)?,
                fused: module.get_function(fused)?,
            })
        };
        Ok([get_pair(c"downscale16", c"fused16")?, get_pair(c"downscale22", c"fused22")?])
    })
}

/// The staging rings for the engine that owns `allocator`. They are private if it has a memory
/// limit, so that they count against that limit.
pub(super) fn get_staging(allocator: &Arc<DeviceAllocator>) -> Result<Arc<Staging>> {
    static REGISTRY: Registry<Staging> = Registry::new();
    if allocator.context().limits() != MemoryLimits::UNLIMITED {
        return Staging::new(allocator).map(Arc::new);
    }
    REGISTRY
        .get_or_create(allocator.context(), |context| Staging::new(&DeviceAllocator::new(context)?))
}

/// One value for each `CUcontext` address. A live value keeps its context alive, so the address
/// cannot be reused while its entry is valid.
struct Registry<T>(Mutex<Vec<(usize, Weak<T>)>>);

impl<T> Registry<T> {
    const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Holds the lock during `create`, so that concurrent callers share one value.
    fn get_or_create(
        &self,
        context: &Context,
        create: impl FnOnce(&Arc<Context>) -> Result<T>,
    ) -> Result<Arc<T>> {
        let (key, mut entries) = (context.raw().addr(), lock(&self.0));
        entries.retain(|(_, value)| value.strong_count() > 0);
        let mut matches = entries.iter().filter(|(other_key, _)| *other_key == key);
        if let Some(value) = matches.find_map(|(_, value)| value.upgrade()) {
            return Ok(value);
        }
        let value = Arc::new(create(&context.clone_without_limits()?)?);
        entries.push((key, Arc::downgrade(&value)));
        Ok(value)
    }
}
