//! The extension module of the Python package. It converts arguments, calls the library without
//! the GIL, and converts the result.

mod audio;
mod call;
mod cameras;
mod chat;
mod clips;
mod context;
mod engine;
mod error;
mod ffi;
mod file;
mod frames;
mod json;
mod keywords;
mod loader;
mod logging;
mod plan;
mod processor;
mod request;
mod result;
mod sampler;
mod sanitizer;
mod source;
mod tensor;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::audio::{AudioChunks, decode_audio, log_mel};
    #[pymodule_export]
    use crate::cameras::{is_invalid_matrix, latent_keys, mask_to_png, to_file};
    #[pymodule_export]
    use crate::clips::{Clipper, clips};
    #[pymodule_export]
    use crate::context::Deadline;
    #[pymodule_export]
    use crate::frames::Frames;
    #[pymodule_export]
    use crate::loader::load_image;
    #[pymodule_export]
    use crate::plan::Plan;
    #[pymodule_export]
    use crate::processor::Processor;
    #[pymodule_export]
    use crate::sampler::{Sampler, Window};
    #[pymodule_export]
    use crate::sanitizer::{Sanitizer, check_allocation, list_metadata_keys};
    #[pymodule_export]
    use crate::source::Video;
    #[pymodule_export]
    use crate::tensor::Tensor;

    /// The version of the FFmpeg that decodes video.
    #[pyfunction]
    fn ffmpeg_version() -> String {
        framefeed::ffmpeg_version().to_string()
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::logging::install_warning_subscriber();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
