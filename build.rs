//! Compiles the CUDA kernels and the C shim for libjpeg-turbo.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

fn main() -> Result<()> {
    compile_kernels()?;
    compile_jpeg_shim()
}

/// Compiles the kernels to PTX, which the driver JIT-compiles for the installed GPU.
/// clang needs no CUDA toolkit for this.
fn compile_kernels() -> Result<()> {
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rerun-if-env-changed=CLANG_PATH");
    let clang = env::var_os("CLANG_PATH").unwrap_or("clang".into());
    let ptx_path = PathBuf::from(env::var("OUT_DIR")?).join("framefeed.ptx");
    let status = Command::new(&clang)
        .args(["-x", "cuda", "--cuda-device-only", "-nocudainc", "-nocudalib"])
        .args(["--cuda-gpu-arch=sm_75", "-Xclang", "-target-feature", "-Xclang", "+ptx70"])
        // An installed toolkit would raise the PTX version, and so the minimum driver version.
        .args(["--cuda-path=/nonexistent", "-Wno-unknown-cuda-version"])
        // Fused multiply-add would change the output bits of tone mapping.
        .args([
            "-std=c++17",
            "-O3",
            "-ffp-contract=off",
            "-Wall",
            "-S",
            "kernels/framefeed.cu",
            "-o",
        ])
        .arg(ptx_path)
        .status()
        .with_context(|| format!("cannot run {clang:?}; scripts/setup installs it"))?;
    ensure!(status.success(), "{clang:?} failed to compile kernels/framefeed.cu: {status}");
    Ok(())
}

/// Compiles the shim against the headers of the libjpeg-turbo that `turbojpeg-sys` has built.
fn compile_jpeg_shim() -> Result<()> {
    const SHIM_PATH: &str = "src/decode/image/jpeg/shim.c";
    println!("cargo::rerun-if-changed={SHIM_PATH}");
    let include_paths =
        env::var("DEP_TURBOJPEG_INCLUDE").context("DEP_TURBOJPEG_INCLUDE is not set")?;
    Ok(cc::Build::new()
        .file(SHIM_PATH)
        .includes(include_paths.split(','))
        .try_compile("framefeed_jpeg")?)
}
