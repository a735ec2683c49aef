//! Python's file objects as sources.

use std::io::{self, Cursor, Read};
use std::path::PathBuf;

use framefeed::{Error, Limits, Source};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyIterator;

use crate::context::detach;
use crate::error::Result;
use crate::ffi::duplicate_descriptor;

/// A regular file and a `BytesIO` are read without a copy. Any other file is spooled.
pub fn convert_file(file: &Bound<'_, PyAny>, limits: &Limits) -> Result<Source<'static>> {
    let py = file.py();
    let content = py.import("framefeed._files")?.call_method1("get_content", (file,))?;
    if let Ok(blocks) = content.cast::<PyIterator>() {
        let mut reader = BlockReader { blocks: blocks.clone().unbind(), block: None, error: None };
        let source = detach(py, || Ok(Source::spooled(&mut reader, limits)?));
        return reader.error.map_or(source, |error| Err(error.into()));
    }
    let Ok(descriptor) = content.extract() else {
        return Ok(Source::shared(content.extract::<PyBackedBytes>().map_err(PyErr::from)?));
    };
    let duplicate = duplicate_descriptor(py, descriptor).map_err(Error::from)?;
    let source = detach(py, || Ok(Source::from_file(duplicate, limits)?))?;
    Ok(match file.getattr("name").and_then(|name| name.extract::<PathBuf>()) {
        Ok(name) => source.named(name.display().to_string()),
        Err(_) => source,
    })
}

/// Reads the blocks of a Python file, and keeps the exception that it raises.
struct BlockReader {
    blocks: Py<PyIterator>,
    block: Option<Cursor<PyBackedBytes>>,
    error: Option<PyErr>,
}

impl Read for BlockReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let count @ 1.. = self.block.as_mut().map_or(Ok(0), |block| block.read(buffer))? {
            return Ok(count);
        }
        Python::attach(|py| {
            let Some(block) = self.blocks.bind(py).clone().next() else { return Ok(0) };
            match block.and_then(|block| Ok(block.extract::<PyBackedBytes>()?)) {
                // No data has arrived. The caller checks the deadline and retries.
                Ok(bytes) if bytes.is_empty() => Err(io::ErrorKind::Interrupted.into()),
                Ok(bytes) => self.block.insert(Cursor::new(bytes)).read(buffer),
                Err(error) => {
                    self.error = Some(error);
                    Err(io::ErrorKind::Other.into())
                }
            }
        })
    }
}
