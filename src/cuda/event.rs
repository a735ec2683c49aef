//! CUDA events. A host wait on one sleeps instead of spinning, so it does not occupy a core.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
use cudarc::driver::{DriverError, result, sys};

use super::Context;
use super::context::Handle;
use crate::cuda::Stream;
use crate::error::Result;

/// A point in a stream. An event that was never recorded is complete.
pub(crate) struct Event(Handle<sys::CUevent_st>);

impl Context {
    pub fn create_event(self: &Arc<Self>) -> Result<Event> {
        self.create_event_with_flags(CU_EVENT_DISABLE_TIMING as u32)
    }

    pub fn create_timed_event(self: &Arc<Self>) -> Result<Event> {
        self.create_event_with_flags(0)
    }

    fn create_event_with_flags(self: &Arc<Self>, flags: u32) -> Result<Event> {
        let (mut raw, flags) = (std::ptr::null_mut(), flags | CU_EVENT_BLOCKING_SYNC as u32);
        // SAFETY: the pointer is valid.
        self.call(|| unsafe { sys::cuEventCreate(&mut raw, flags) }.result())?;
        Ok(Event(self.wrap_handle(raw, result::event::destroy)))
    }

    /// Creates an event and records it after the work queued on `stream`.
    pub fn record_event(self: &Arc<Self>, stream: &Stream) -> Result<Event> {
        let event = self.create_event()?;
        event.record(stream).map(|()| event)
    }
}

impl Event {
    pub fn record(&self, stream: &Stream) -> Result<()> {
        let Handle { context, raw, .. } = &self.0;
        // SAFETY: both handles are live.
        context.call_on_stream(stream, || unsafe { result::event::record(*raw, stream.raw()) })
    }

    /// Makes `stream` wait for the event. Does not block the host.
    pub fn make_stream_wait(&self, stream: &Stream) -> Result<()> {
        let Handle { context, raw, .. } = &self.0;
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: both handles are live.
        context.call_on_stream(stream, || unsafe {
            result::stream::wait_event(stream.raw(), *raw, flags)
        })
    }

    /// Blocks until the event is complete.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is live.
        self.0.context.call(|| unsafe { result::event::synchronize(self.0.raw) })
    }

    pub fn is_complete(&self) -> Result<bool> {
        // SAFETY: the handle is live.
        self.0.context.call(|| match unsafe { result::event::query(self.0.raw) } {
            Err(DriverError(sys::CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
            status => status.map(|()| true),
        })
    }

    /// Waits for the event and returns the time since `start`. Both must be timed events.
    pub fn measure_time_since(&self, start: &Self) -> Result<Duration> {
        self.synchronize()?;
        // SAFETY: both handles are live.
        let milliseconds =
            self.0.context.call(|| unsafe { result::event::elapsed(start.0.raw, self.0.raw) })?;
        Ok(Duration::from_secs_f32(milliseconds / 1000.0))
    }
}
