//! A template's `tojson`, which is Python's `json.dumps`. minijinja's own escapes HTML and uses
//! other separators, and the model was trained on Python's output.

use minijinja::value::{Kwargs, Value, ValueKind};
use minijinja::{Error, ErrorKind};

// The limits of a template apply only to the finished result, so these bound its construction.
const MAX_INDENT: usize = 64;
const MAX_DEPTH: usize = 128;
const MAX_OUTPUT_BYTES: usize = 64 << 20;

struct JsonFormatter {
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<usize>,
    /// Between items, and after a key.
    separators: [String; 2],
    /// An estimate of the bytes that have been written.
    byte_count: usize,
}

pub(super) fn format_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    if indent > Some(MAX_INDENT) {
        return Err(invalid_operation_error(format!("tojson indents by at most {MAX_INDENT}")));
    }
    let default_separators = [if indent.is_some() { "," } else { ", " }, ": "].map(String::from);
    let separators = options.get::<Option<Vec<String>>>("separators")?.map(TryInto::try_into);
    let mut formatter = JsonFormatter {
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")?.unwrap_or(false),
        sort_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
        indent,
        byte_count: 0,
        separators: separators
            .unwrap_or(Ok(default_separators))
            .map_err(|_| invalid_operation_error("tojson takes two separators"))?,
    };
    options.assert_all_used()?;
    formatter.format_value(value, 0)
}

impl JsonFormatter {
    fn format_value(&mut self, value: &Value, depth: usize) -> Result<String, Error> {
        if depth > MAX_DEPTH {
            let reason = format!("tojson accepts values nested at most {MAX_DEPTH} deep");
            return Err(invalid_operation_error(reason));
        }
        let overhead_bytes = 32
            + self.separators.iter().map(String::len).sum::<usize>()
            + 2 * depth * self.indent.unwrap_or(0);
        self.byte_count += overhead_bytes + value.as_str().map_or(0, str::len);
        if self.byte_count > MAX_OUTPUT_BYTES {
            let reason = format!("tojson writes at most about {MAX_OUTPUT_BYTES} bytes");
            return Err(invalid_operation_error(reason));
        }
        let ([open, close], items) = match value.kind() {
            ValueKind::None => return Ok("null".into()),
            ValueKind::Bool => return Ok(value.is_true().to_string()),
            ValueKind::Number if value.is_integer() => return Ok(value.to_string()),
            ValueKind::Number => return Ok(format_float(value.clone().try_into()?)),
            ValueKind::String => return Ok(self.format_string(&value.to_string())),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?.map(|item| self.format_value(&item, depth + 1));
                (['[', ']'], items.collect::<Result<Vec<_>, _>>()?)
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                let items = keys.iter().map(|key| {
                    let item = self.format_value(&value.get_item(key)?, depth + 1)?;
                    let key = self.format_value(&key.to_string().into(), depth)?;
                    Ok(key + &self.separators[1] + &item)
                });
                (['{', '}'], items.collect::<Result<_, Error>>()?)
            }
            kind => {
                let reason = format!("tojson cannot write a value of type {kind}");
                return Err(invalid_operation_error(reason));
            }
        };
        let indent = self.indent.filter(|_| !items.is_empty());
        let [inner_newline, outer_newline] = [depth + 1, depth].map(|depth| {
            indent.map_or(String::new(), |width| format!("\n{}", " ".repeat(width * depth)))
        });
        let body = items.join(&format!("{}{inner_newline}", self.separators[0]));
        Ok(format!("{open}{inner_newline}{body}{outer_newline}{close}"))
    }

    fn format_string(&self, text: &str) -> String {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return quoted;
        }
        let escape = |unit: u16| match unit {
            ..0x7f => char::from(unit as u8).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        quoted.encode_utf16().map(escape).collect()
    }
}

/// Python uses an exponent for the same values as Rust, but with a sign and two digits.
fn format_float(number: f64) -> String {
    let text = format!("{number:?}");
    let exponent =
        text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
    exponent.map_or(text.clone(), |(digits, exponent)| format!("{digits}e{exponent:+03}"))
}

fn invalid_operation_error(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.into())
}
