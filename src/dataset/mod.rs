//! Preparation of training data: samplers, cameras, depth and image encoding.

mod camera_plan;
mod cameras;
mod image_encode;
mod raster_plan;
mod raster_png;
mod sampler;

pub use camera_plan::{CameraClip, CameraKind, CameraPlan};
pub use cameras::{Takes, TimeWindow, is_invalid_matrix, latent_keys};
pub use image_encode::{mask_to_png, to_jpeg, to_png};
pub use raster_plan::RasterPlan;
pub use sampler::{RateControl, Sampler, Window};
