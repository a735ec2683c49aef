//! Loaded PTX modules, and kernel launches.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use cudarc::driver::{result, sys};

use super::Context;
use super::context::Handle;
use crate::cuda::Stream;
use crate::error::Result;

pub(crate) struct Module(Arc<Handle<sys::CUmod_st>>);

impl Context {
    /// Loads `ptx`, which the driver compiles for the GPU or finds in its JIT cache.
    pub fn load_module(self: &Arc<Self>, ptx: &str) -> Result<Module> {
        let ptx = CString::new(ptx).expect("PTX has no zero byte");
        // SAFETY: the image is PTX that ends in a zero byte.
        let raw = self.call(|| unsafe { result::module::load_data(ptx.as_ptr().cast()) })?;
        Ok(Module(Arc::new(self.wrap_handle(raw, result::module::unload))))
    }
}

impl Module {
    pub fn get_function(&self, name: &CStr) -> Result<Function> {
        let Handle { context, raw, .. } = &*self.0;
        // SAFETY: the module is loaded.
        let raw = context.call(|| unsafe { result::module::get_function(*raw, name.into()) })?;
        Ok(Function { raw: raw.expose_provenance(), module: self.0.clone() })
    }
}

#[derive(Clone)]
pub(crate) struct Function {
    raw: usize,
    module: Arc<Handle<sys::CUmod_st>>,
}

pub(crate) struct KernelLaunch {
    pub function: Function,
    /// The block count, the threads per block, and the bytes of shared memory per block.
    pub shape: [u32; 3],
    /// The first two kernel arguments.
    pub addresses: [u64; 2],
}

impl KernelLaunch {
    /// # Safety
    ///
    /// The kernel must take exactly `addresses` and then `offsets`, and all memory that it reaches
    /// through them must be valid until it is complete.
    pub unsafe fn enqueue(&self, offsets: [u64; 2], stream: &Stream) -> Result<()> {
        let Self { ref function, shape: [block_count, thread_count, shared_bytes], addresses } =
            *self;
        let mut values = [addresses[0], addresses[1], offsets[0], offsets[1]];
        let mut arguments = values.each_mut().map(|value| std::ptr::from_mut(value).cast());
        let raw = std::ptr::with_exposed_provenance_mut(function.raw);
        let (grid, block) = ((block_count, 1, 1), (thread_count, 1, 1));
        // SAFETY: as required above.
        function.module.context.call(|| unsafe {
            result::launch_kernel(raw, grid, block, shared_bytes, stream.raw(), &mut arguments)
        })
    }
}
