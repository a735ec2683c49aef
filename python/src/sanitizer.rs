//! What the transformers drop-in needs to treat messages as `Processor` does.

use framefeed::Chat;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::chat::create_python_prompt;
use crate::error::{Result, catch_panic};

/// Keeps the control tokens in one conversation as plain text, through any template engine.
///
/// `added_tokens` have a flag for special tokens, `declared_tokens` is the tokenizer's
/// `chat_control_tokens`, and `strings` are all strings of the conversation.
#[pyclass(frozen, module = "framefeed._native")]
pub struct Sanitizer(framefeed::Sanitizer);

#[pymethods]
impl Sanitizer {
    #[new]
    fn new(
        added_tokens: Vec<(PyBackedStr, bool)>,
        declared_tokens: Option<Vec<String>>,
        template: &str,
        strings: Vec<PyBackedStr>,
    ) -> Result<Self> {
        catch_panic(|| {
            let added_tokens =
                added_tokens.iter().map(|(token, is_special)| (&**token, *is_special));
            let (declared, strings) =
                (declared_tokens.as_deref(), strings.iter().map(|text| &**text));
            Ok(Self(framefeed::Sanitizer::new(added_tokens, declared, template, strings)?))
        })
    }

    /// Returns `text` with sentinels around its control tokens, or `None` if it needs none.
    fn mark_text(&self, text: &str, is_assistant: bool) -> Result<Option<String>> {
        catch_panic(|| {
            framefeed::check_allocation(4 * text.len())?;
            let marked = self.0.mark_text(text, is_assistant);
            Ok((marked.len() != text.len()).then(|| marked.into_owned()))
        })
    }

    /// Returns `marked` without its sentinels.
    fn remove_sentinels(&self, marked: &str) -> Result<String> {
        catch_panic(|| Ok(self.0.remove_sentinels(marked)))
    }

    /// Returns the `Prompt` for a template's output from the marked and the original strings.
    fn resolve<'py>(
        &self,
        py: Python<'py>,
        marked: &str,
        unmarked: Option<&str>,
    ) -> Result<Bound<'py, PyAny>> {
        catch_panic(|| create_python_prompt(py, self.0.resolve(marked, unmarked)?))
    }
}

/// Returns the keys that clients add to a part of a message, and that cannot change the result.
#[pyfunction]
pub fn list_metadata_keys() -> Vec<&'static str> {
    Chat::METADATA_KEYS.into()
}

/// Raises `OutOfMemoryError` unless `nbytes` of host memory can be allocated.
#[pyfunction]
pub fn check_allocation(nbytes: usize) -> Result<()> {
    Ok(framefeed::check_allocation(nbytes)?)
}
