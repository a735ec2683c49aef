//! Chat templates, rendered with the Jinja settings of transformers.

mod guard;
mod json;
mod value;

use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, ErrorKind, Value};
pub(super) use value::{convert_json, create_list};

use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::runtime::{check_allocation, deadline, out_of_memory_error};

const TEMPLATE_NAME: &str = "chat template";

/// The working memory of compilation for each byte of a template that consists only of tags.
const COMPILE_BYTES_PER_BYTE: usize = 128;

pub(super) struct Template {
    environment: Environment<'static>,
    pub source: String,
}

impl Template {
    pub fn new(source: &str) -> Result<Self> {
        check_allocation(source.len().saturating_mul(COMPILE_BYTES_PER_BYTE))?;
        // Jinja reads any line ending as a line feed.
        let mut source = source.replace("\r\n", "\n").replace('\r', "\n");
        // transformers' tag for the assistant's part of a training example writes its body.
        for open in ["{% ", "{%- "] {
            source = source.replace(&format!("{open}generation "), &format!("{open}if true "));
            source = source.replace(&format!("{open}endgeneration "), &format!("{open}endif "));
        }
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        let syntax = syntax.map_err(convert_error)?;
        let guarded = guard::insert_guards(&source, syntax.clone()).map_err(convert_error)?;
        value::register_guards(&mut environment);
        environment.set_syntax(syntax);
        environment.set_debug(false);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", json::format_json);
        environment.add_function("raise_exception", |message: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_template_owned(TEMPLATE_NAME, guarded).map_err(convert_error)?;
        Ok(Self { environment, source })
    }

    pub fn render(&self, variables: Value, limits: &Limits) -> Result<String> {
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(limits.template_steps));
        let mut writer = BoundedWriter { text: Vec::new(), limits, error: None };
        let template = environment.get_template(TEMPLATE_NAME).map_err(convert_error)?;
        let render = || template.render_captured_to(variables, &mut writer).map(drop);
        let result = value::run_with_read_limit(limits.template_steps, render);
        if let Err(error) = result.unwrap_or_else(|| Err(ErrorKind::OutOfFuel.into())) {
            if error.kind() == ErrorKind::OutOfFuel {
                limits.check_template_steps(limits.template_steps.saturating_add(1))?;
            }
            return Err(writer.error.unwrap_or_else(|| convert_error(error)));
        }
        Ok(String::from_utf8(writer.text).expect("a template writes text"))
    }
}

/// A template's output, and the error that stopped it.
struct BoundedWriter<'a> {
    text: Vec<u8>,
    limits: &'a Limits,
    error: Option<Error>,
}

impl io::Write for BoundedWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.text.len() + bytes.len();
        let allowed = self.limits.check_prompt_bytes(length).and(deadline::check());
        let reserve =
            |()| self.text.try_reserve(bytes.len()).map_err(|_| out_of_memory_error(length));
        self.error = allowed.and_then(reserve).err();
        match self.error {
            Some(_) => Err(io::ErrorKind::Other.into()),
            None => self.text.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn convert_error(error: minijinja::Error) -> Error {
    let line = error.line().map(|line| format!(", line {line}")).unwrap_or_default();
    let cause = error.detail().map_or_else(|| error.kind().to_string(), String::from);
    Error::argument(format!("{TEMPLATE_NAME}{line}: {cause}"))
}
