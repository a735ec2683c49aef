//! Tells the owner of borrowed memory when a call has finished with it.

use crate::cuda::{Event, Stream};
use crate::error::Result;
use crate::pipeline::Engine;

/// A point in a stream. Memory that earlier work uses can be freed once it is reached.
pub struct Fence(Event);

impl Fence {
    /// Records a fence after the work queued on `stream`, which is on the device of `engine`.
    pub fn new(engine: &Engine, stream: &Stream) -> Result<Self> {
        engine.device().check_matches("the stream", stream.device())?;
        let cuda = engine.cuda().expect("a stream is on a CUDA device");
        cuda.context().record_event(stream).map(Self)
    }

    /// Whether the work before the fence is complete.
    pub fn is_reached(&self) -> Result<bool> {
        self.0.is_complete()
    }

    /// Blocks until the work before the fence is complete.
    pub fn wait(&self) -> Result<()> {
        self.0.synchronize()
    }
}
