//! Typed access to the fields of a JSON object, and to the options of any front end by their keys.

use std::fmt;

use serde::de::value::{Error as SerdeError, MapDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::{Map, Value};

use crate::error::{Error, Result};

/// A JSON object and its name in errors. A null field counts as absent.
pub(crate) struct Fields<'a> {
    name: &'a str,
    fields: &'a Map<String, Value>,
}

impl<'a> Fields<'a> {
    pub fn new(name: &'a str, value: &'a Value) -> Result<Self> {
        let fields =
            value.as_object().ok_or_else(|| Error::argument("not a JSON object").about(name))?;
        Ok(Self { name, fields })
    }

    pub fn name(&self) -> &'a str {
        self.name
    }

    /// Returns an [`Error::Argument`] that names this object.
    pub fn create_error(&self, reason: impl fmt::Display) -> Error {
        Error::argument(reason).about(self.name)
    }

    pub fn get(&self, key: &str) -> Option<&'a Value> {
        self.fields.get(key).filter(|value| !value.is_null())
    }

    /// Converts the value of `key`. `expected` describes the values that `convert` accepts.
    pub fn get_with<T>(
        &self,
        key: &str,
        expected: &str,
        convert: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let type_error = |value| self.create_error(format_type_error(key, expected, value));
        self.get(key).map(|value| convert(value).ok_or_else(|| type_error(value))).transpose()
    }

    pub fn get_str(&self, key: &str) -> Result<Option<&'a str>> {
        self.get_with(key, "a string", Value::as_str)
    }

    /// Converts the value of `key` to a `bool`, a positive `u64` or `usize`, or an `f64`.
    pub fn get_scalar<T: DeserializeOwned>(&self, key: &'static str) -> Result<Option<T>> {
        let scalar = self.get(key).map(|value| T::deserialize(Entry(key, value)));
        scalar.transpose().map_err(|error| self.create_error(error))
    }

    /// Deserializes a struct of optional scalars, and ignores the other keys.
    #[cfg(feature = "text")]
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T> {
        deserialize_scalars(|key| self.get(key)).map_err(|error| error.about(self.name))
    }
}

impl Scalar for &Value {
    fn to_bool(&self) -> Result<bool, &'static str> {
        self.as_bool().ok_or("true or false")
    }

    /// Accepts `1e6` and `4.0`. Rejects 0, which is valid for no integer in a config or a message.
    fn to_u64(&self) -> Result<u64, &'static str> {
        let integer = self.as_f64().filter(|number| *number >= 1.0 && number.fract() == 0.0);
        integer.map(|number| number as u64).ok_or("a positive integer")
    }

    fn to_f64(&self) -> Result<f64, &'static str> {
        self.as_f64().ok_or("a number")
    }
}

/// The value of one option in a front end's own representation, such as JSON or a Python object.
///
/// The error of a conversion describes what it accepts, and completes "KEY must be …".
pub trait Scalar: fmt::Display {
    /// Converts it to a boolean.
    fn to_bool(&self) -> Result<bool, &'static str>;
    /// Converts it to an unsigned integer.
    fn to_u64(&self) -> Result<u64, &'static str>;
    /// Converts it to a floating-point number.
    fn to_f64(&self) -> Result<f64, &'static str>;
}

/// Deserializes a struct whose fields are `Option`s of `bool`, `u64`, `usize` or `f64`.
///
/// `get_value` is called once with the name of each field. An error names the key and its value.
pub fn deserialize_scalars<T: DeserializeOwned, S: Scalar>(
    get_value: impl FnMut(&'static str) -> Option<S>,
) -> Result<T> {
    T::deserialize(StructDeserializer(get_value)).map_err(Error::argument)
}

/// Returns the message for a `value` of `key` that is not what `expected` describes.
fn format_type_error(key: &str, expected: &str, value: impl fmt::Display) -> String {
    format!("{key} must be {expected}, got {:.80}", value.to_string())
}

struct StructDeserializer<F>(F);

impl<'de, S: Scalar, F: FnMut(&'static str) -> Option<S>> Deserializer<'de>
    for StructDeserializer<F>
{
    type Error = SerdeError;

    fn deserialize_struct<T: Visitor<'de>>(
        mut self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: T,
    ) -> Result<T::Value, SerdeError> {
        let entries = keys.iter().filter_map(|&key| Some((key, Entry(key, self.0(key)?))));
        visitor.visit_map(MapDeserializer::new(entries))
    }

    fn deserialize_any<T: Visitor<'de>>(self, _: T) -> Result<T::Value, SerdeError> {
        Err(SerdeError::custom("only a struct can be deserialized from scalars"))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// A key and its value.
struct Entry<S>(&'static str, S);

impl<S: Scalar> Entry<S> {
    fn convert<T>(&self, convert: fn(&S) -> Result<T, &'static str>) -> Result<T, SerdeError> {
        convert(&self.1)
            .map_err(|expected| SerdeError::custom(format_type_error(self.0, expected, &self.1)))
    }
}

impl<S: Scalar> IntoDeserializer<'_> for Entry<S> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de, S: Scalar> Deserializer<'de> for Entry<S> {
    type Error = SerdeError;

    fn deserialize_option<T: Visitor<'de>>(self, visitor: T) -> Result<T::Value, SerdeError> {
        visitor.visit_some(self)
    }

    fn deserialize_bool<T: Visitor<'de>>(self, visitor: T) -> Result<T::Value, SerdeError> {
        visitor.visit_bool(self.convert(S::to_bool)?)
    }

    fn deserialize_u64<T: Visitor<'de>>(self, visitor: T) -> Result<T::Value, SerdeError> {
        visitor.visit_u64(self.convert(S::to_u64)?)
    }

    fn deserialize_any<T: Visitor<'de>>(self, visitor: T) -> Result<T::Value, SerdeError> {
        visitor.visit_f64(self.convert(S::to_f64)?)
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
