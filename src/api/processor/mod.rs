//! Images and video to a vision-language model's patches.

mod builder;
mod plan;
#[cfg(feature = "text")]
mod request;
mod results;

pub use builder::{Processor, ProcessorBuilder};
pub use plan::{OutputOptions, Plan};
#[cfg(feature = "text")]
pub use request::{Inputs, Request, RequestPlan};
pub use results::{Images, Videos};
