//! Conversion of the driver's status codes.

use std::ffi::CStr;

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult::*;

use crate::error::Error;

pub(super) fn convert_error(error: DriverError) -> Error {
    let text = error.error_string().map_or("unknown error".into(), CStr::to_string_lossy);
    let cause = format!("{text} ({:?})", error.0);
    match error.0 {
        // After any of these, every later call in the context fails too.
        CUDA_ERROR_ASSERT
        | CUDA_ERROR_CONTEXT_IS_DESTROYED
        | CUDA_ERROR_DEINITIALIZED
        | CUDA_ERROR_ECC_UNCORRECTABLE
        | CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUDA_ERROR_INVALID_PC
        | CUDA_ERROR_LAUNCH_FAILED
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_MISALIGNED_ADDRESS
        | CUDA_ERROR_NVLINK_UNCORRECTABLE => Error::DeviceLost(cause),
        _ => Error::Device(format!("CUDA failed: {cause}")),
    }
}
