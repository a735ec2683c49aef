//! Model families: their checkpoints, per-call options, and rules for size and frame sampling.

mod checkpoint;
mod config;
mod family;
mod fields;
#[cfg(feature = "hub")]
mod hub;
mod hub_options;
mod item;
mod message_bounds;
mod options;
mod sampling;
mod selection;
mod sizing;
mod timeline;

pub use checkpoint::Checkpoint;
pub use family::{Model, PixelRange, PromptRules, Treatment};
pub use fields::{Scalar, deserialize_scalars};
pub use hub_options::HubOptions;
pub(crate) use item::ItemPlanner;
pub use item::{Corrections, ItemPlan};
pub use options::{FramePixels, OptionValues, Options};
pub(crate) use sampling::compute_linspace_value;
pub use sampling::{FrameRule, Sampling, VideoRules};
pub(crate) use selection::{FrameSelector, MediaInfo, SourceFormat};
pub(crate) use timeline::Timeline;
#[cfg(feature = "text")]
pub(crate) use {
    checkpoint::{Document, check_parse_allocation, count_json_values},
    fields::Fields,
};
