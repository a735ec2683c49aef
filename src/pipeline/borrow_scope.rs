//! The arrays that one call borrows, and their retention until the GPU has used them.

use std::sync::{Arc, LazyLock};

use crate::error::{Error, Result};
use crate::pipeline::{Engine, Fence};
use crate::runtime::{ForkSafe, lock};
use crate::tensor::ForeignArray;

type PendingArray = (Fence, Arc<ForeignArray>);

static PENDING_ARRAYS: LazyLock<ForkSafe<Vec<PendingArray>>> = LazyLock::new(ForkSafe::default);

/// The [`ForeignArray`]s of one call. It rejects an output that overlaps another array.
///
/// An owner's allocator may reuse memory as soon as it is released, even if kernels that read it
/// are still queued. Drop the scope after the call, whatever its result: each array on a device is
/// then retained until the work queued on its stream is complete. The host does not wait.
#[derive(Debug)]
pub struct BorrowScope {
    engine: Engine,
    inputs: Vec<Arc<ForeignArray>>,
    outputs: Vec<Arc<ForeignArray>>,
}

impl BorrowScope {
    /// An empty scope for a call on `engine`.
    pub fn new(engine: &Engine) -> Self {
        Self { engine: engine.clone(), inputs: Vec::new(), outputs: Vec::new() }
    }

    /// The engine of the call.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The arrays that the call reads.
    pub fn inputs(&self) -> &[Arc<ForeignArray>] {
        &self.inputs
    }

    /// Adds an array that the call reads.
    pub fn add_input(&mut self, array: &Arc<ForeignArray>) -> Result<()> {
        if self.outputs.iter().any(|output| output.overlaps(array)) {
            return Err(Error::argument("the source shares memory with out"));
        }
        self.inputs.push(array.clone());
        Ok(())
    }

    /// Adds an array that the call writes.
    pub fn add_output(&mut self, array: &Arc<ForeignArray>) -> Result<()> {
        if self.inputs.iter().chain(&self.outputs).any(|other| other.overlaps(array)) {
            return Err(Error::argument("out shares memory with a source or another output"));
        }
        self.outputs.push(array.clone());
        Ok(())
    }

    /// Releases the retained arrays whose work is complete. Dropping a scope does so too, and no
    /// thread does it in the background.
    pub fn release_completed() {
        let is_complete = |(fence, _): &mut PendingArray| {
            matches!(fence.is_reached(), Ok(true) | Err(Error::DeviceLost(_)))
        };
        // They are dropped after the lock is released, since an owner's destructor may make a call.
        let _completed: Vec<_> = lock(&PENDING_ARRAYS).extract_if(.., is_complete).collect();
    }
}

impl Drop for BorrowScope {
    fn drop(&mut self) {
        for array in self.inputs.drain(..).chain(self.outputs.drain(..)) {
            match array.stream().map(|stream| Fence::new(&self.engine, stream)) {
                Some(Ok(fence)) => lock(&PENDING_ARRAYS).push((fence, array)),
                // The array is on the host, its stream was rejected, or no kernel can run.
                None | Some(Err(Error::Argument { .. } | Error::DeviceLost(_))) => {}
                // A kernel may still read it, and there is no event to tell for how long.
                Some(Err(_)) => std::mem::forget(array),
            }
        }
        Self::release_completed();
    }
}
