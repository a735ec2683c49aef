//! Decodes the images that `generate.py` writes, unmodified and with injected errors.

mod corruption;
mod jpeg2000;
mod jpeg_xl;
mod quirks;
mod reading;
mod tiff;

use std::path::PathBuf;

use framefeed::{Error, Limits, Loader, Result, Source};
use ndarray::Array3;
use safetensors::SafeTensors;

const PILLOW_OUTPUTS: &[u8] = include_bytes!("expected.safetensors");

fn get_path(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/images", name].iter().collect()
}

fn read_fixture(name: &str) -> Vec<u8> {
    std::fs::read(get_path(name)).unwrap()
}

fn list_fixtures() -> Vec<String> {
    let tensors = SafeTensors::deserialize(PILLOW_OUTPUTS).unwrap();
    let mut names: Vec<_> = tensors.names().into_iter().map(String::from).collect();
    names.sort();
    names
}

/// Returns Pillow's output for the fixture `name`.
fn load_expected(name: &str) -> Array3<u8> {
    let tensor = SafeTensors::deserialize(PILLOW_OUTPUTS).unwrap().tensor(name).unwrap();
    let shape: [usize; 3] = tensor.shape().try_into().unwrap();
    Array3::from_shape_vec(shape, tensor.data().to_vec()).unwrap()
}

fn create_loader(pixel_limit: usize) -> Loader {
    let mut loader = Loader::default();
    loader.limits.pixels = pixel_limit as u64;
    loader
}

fn decode_source<'a>(loader: &Loader, source: impl Into<Source<'a>>) -> Result<Array3<u8>> {
    let tensor = loader.image(source)?.load(Default::default())?;
    Ok(tensor.view::<u8>()?.into_dimensionality().unwrap().to_owned())
}

fn decode_rgb(bytes: &[u8]) -> Result<Array3<u8>> {
    decode_source(&Loader::default(), bytes)
}

/// Returns the message of `error` without the name of the input.
fn get_message(error: Error) -> String {
    let (Error::Media { input, .. } | Error::Limit { input, .. }) = &error else {
        return error.to_string();
    };
    error.to_string()[input.to_string().len()..].to_owned()
}

#[track_caller]
fn get_error(bytes: &[u8]) -> String {
    get_message(decode_rgb(bytes).map(|pixels| pixels.dim()).expect_err("the file was accepted"))
}

#[track_caller]
fn find_offset(bytes: &[u8], pattern: &[u8]) -> usize {
    memchr::memmem::find(bytes, pattern).expect("the pattern occurs")
}

/// Returns the fixture `name` with `patch` written `offset` bytes after the first `pattern` starts.
#[track_caller]
fn patch_bytes(name: &str, pattern: &[u8], offset: usize, patch: &[u8]) -> Vec<u8> {
    let mut bytes = read_fixture(name);
    let start = find_offset(&bytes, pattern) + offset;
    bytes[start..][..patch.len()].copy_from_slice(patch);
    bytes
}

/// Returns the fixture `name` with `patch` inserted before the first `pattern`.
#[track_caller]
fn insert_bytes(name: &str, pattern: &[u8], patch: &[u8]) -> Vec<u8> {
    let bytes = read_fixture(name);
    let (before, after) = bytes.split_at(find_offset(&bytes, pattern));
    [before, patch, after].concat()
}
