//! Sources, the engine, and the one executor that every entry point uses.

mod borrow_scope;
mod destination;
mod engine;
mod engine_builder;
mod engine_cache;
mod executor;
mod fence;
mod fill;
mod frame_router;
mod image_strips;
mod input;
mod media_data;
mod salvage;
mod scheduler;
mod source;
mod working_memory;

pub use borrow_scope::BorrowScope;
pub(crate) use destination::Buffers;
pub use engine::{Engine, Usage};
pub use engine_builder::EngineBuilder;
pub use engine_cache::EngineConfig;
pub(crate) use executor::Executor;
pub use executor::Outputs;
pub use fence::Fence;
pub(crate) use input::{Input, Media};
pub use media_data::MediaData;
pub(crate) use salvage::SalvageBatch;
pub use salvage::Salvaged;
pub use scheduler::{Execution, Progress};
pub(crate) use source::Content;
pub use source::Source;
