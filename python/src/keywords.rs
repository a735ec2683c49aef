//! Keyword arguments, taken one at a time so that calls can share them and errors can name them.

use std::fmt;
use std::str::FromStr;

use framefeed::{Error, Limits, OnDamage, OptionValues, Options, Scalar};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyType};

use crate::error::{Result, argument_error, invalid_argument_error};

const BOOLEAN: &str = "True or False";
const NUMBER: &str = "a number";
const UNSIGNED: &str = "a non-negative integer";
pub const INDICES: &str = "a list of non-negative integers";

/// The keywords that have not been taken. A value of `None` counts as omitted.
pub struct Keywords<'py> {
    remaining: Vec<(String, Bound<'py, PyAny>)>,
    known_names: Vec<&'static str>,
}

impl<'py> Keywords<'py> {
    pub fn new(keywords: Option<&Bound<'py, PyDict>>) -> Self {
        let entries = keywords.into_iter().flatten().map(|(name, value)| (name.to_string(), value));
        Self { remaining: entries.collect(), known_names: Vec::with_capacity(32) }
    }

    pub fn insert(&mut self, name: &str, value: Bound<'py, PyAny>) {
        self.remaining.push((name.to_owned(), value));
    }

    pub fn take_object(&mut self, name: &'static str) -> Option<Bound<'py, PyAny>> {
        self.known_names.push(name);
        let index = self.remaining.iter().position(|(key, _)| key == name)?;
        Some(self.remaining.swap_remove(index).1).filter(|value| !value.is_none())
    }

    /// `expected` completes the message "`name` must be …".
    pub fn take_value<T: FromPyObjectOwned<'py>>(
        &mut self,
        name: &'static str,
        expected: &str,
    ) -> Result<Option<T>> {
        self.take_object(name).map(|value| extract_argument(name, expected, &value)).transpose()
    }

    pub fn take_bool(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.take_value(name, BOOLEAN)
    }

    pub fn take_float(&mut self, name: &'static str) -> Result<Option<f64>> {
        self.take_value(name, NUMBER)
    }

    pub fn take_unsigned<T: FromPyObjectOwned<'py>>(
        &mut self,
        name: &'static str,
    ) -> Result<Option<T>> {
        self.take_value(name, UNSIGNED)
    }

    pub fn take_indices(
        &mut self,
        name: &'static str,
        limits: &Limits,
    ) -> Result<Option<Vec<usize>>> {
        self.take_object(name).map(|list| extract_list(name, INDICES, &list, limits)).transpose()
    }

    /// Parses a string, or an object such as `torch.float16`, `numpy.float16` or a `torch.device`.
    pub fn take_parsed<T: FromStr<Err = Error>>(
        &mut self,
        name: &'static str,
    ) -> Result<Option<T>> {
        let Some(value) = self.take_object(name) else { return Ok(None) };
        let text = value.cast::<PyType>().map_or_else(|_| value.str(), |class| class.name())?;
        Ok(Some(text.to_str()?.trim_start_matches("torch.").parse()?))
    }

    pub fn take_choice<T: Copy>(
        &mut self,
        name: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let Some(value) = self.take_object(name) else { return Ok(None) };
        let text = value.extract::<&str>().ok();
        if let Some(&(_, choice)) = choices.iter().find(|(key, _)| Some(*key) == text) {
            return Ok(Some(choice));
        }
        let keys: Vec<_> = choices.iter().map(|(key, _)| format!("'{key}'")).collect();
        Err(invalid_argument_error(name, &keys.join(" or "), &value))
    }

    pub fn take_on_damage(&mut self) -> Result<OnDamage> {
        let choices = [("fail", OnDamage::Fail), ("nearest", OnDamage::Nearest)];
        Ok(self.take_choice("on_damage", &choices)?.unwrap_or_default())
    }

    /// Returns whether sources that fail are skipped.
    pub fn take_on_error(&mut self) -> Result<bool> {
        Ok(self.take_choice("on_error", &[("fail", false), ("skip", true)])?.unwrap_or(false))
    }

    /// Takes the fields of [`OptionValues`] for which `is_accepted` is true.
    pub fn take_options(&mut self, is_accepted: impl Fn(&str) -> bool) -> Result<Options> {
        let take_scalar = |key| is_accepted(key).then(|| self.take_object(key))?.map(PyScalar);
        Ok(framefeed::deserialize_scalars::<OptionValues, _>(take_scalar)?.validate()?)
    }

    pub fn take_frame_selection(&mut self) -> Result<Options> {
        self.take_options(|key| matches!(key, "fps" | "num_frames" | "start" | "end"))
    }

    pub fn take_limits(&mut self) -> Result<Limits> {
        let mut limits = Limits::default();
        let Some(fields) = self.take_value("limits", "a dict")? else { return Ok(limits) };
        let mut fields = Self::new(Some(&fields));
        for name in Limits::NAMES {
            fields.take_unsigned(name)?.map_or(Ok(()), |value| limits.set(name, value))?;
        }
        fields.reject_unknown().map(|()| limits).map_err(|error| error.about("limits"))
    }

    pub fn reject_unknown(self) -> Result<()> {
        let Some((name, _)) = self.remaining.first() else { return Ok(()) };
        let choices = self.known_names.join(", ");
        Err(argument_error(format!("unknown keyword {name:?}; the choices are {choices}")))
    }
}

struct PyScalar<'py>(Bound<'py, PyAny>);

impl Scalar for PyScalar<'_> {
    fn to_bool(&self) -> Result<bool, &'static str> {
        self.0.extract().map_err(|_| BOOLEAN)
    }

    fn to_u64(&self) -> Result<u64, &'static str> {
        self.0.extract().map_err(|_| UNSIGNED)
    }

    fn to_f64(&self) -> Result<f64, &'static str> {
        self.0.extract().map_err(|_| NUMBER)
    }
}

impl fmt::Display for PyScalar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

pub fn extract_argument<'py, T: FromPyObjectOwned<'py>>(
    name: &str,
    expected: &str,
    value: &Bound<'py, PyAny>,
) -> Result<T> {
    value.extract().map_err(|_| invalid_argument_error(name, expected, value))
}

/// Extracts the items of any iterable, such as a range or an array, up to `limits.frames`.
pub fn extract_list<'py, T: FromPyObjectOwned<'py>>(
    name: &str,
    expected: &str,
    items: &Bound<'py, PyAny>,
    limits: &Limits,
) -> Result<Vec<T>> {
    let type_error = || invalid_argument_error(name, expected, items);
    let check_count = |count: usize| limits.check_frames(count).map_err(|error| error.about(name));
    check_count(items.len().unwrap_or(0))?;
    // The items of a tensor are tensors, which convert to numbers whatever their type.
    let list = items.call_method0("tolist").unwrap_or_else(|_| items.clone());
    let extract_item = |(item, count): (PyResult<Bound<'py, PyAny>>, _)| {
        let item = check_count(count).map(|()| item)??;
        // A boolean mask would convert to the indices 0 and 1.
        item.extract().ok().filter(|_| !item.is_instance_of::<PyBool>()).ok_or_else(type_error)
    };
    list.try_iter().map_err(|_| type_error())?.zip(1..).map(extract_item).collect()
}

/// Copies the keywords of a constructor, for pickling.
pub fn copy_keywords(py: Python<'_>, keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Py<PyDict>> {
    keywords.map_or(Ok(PyDict::new(py).unbind()), |dict| dict.copy().map(Bound::unbind))
}
