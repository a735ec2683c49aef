//! Template values of a known, bounded depth. [`super::guard`] explains why.

use std::cell::Cell;
use std::sync::Arc;

use minijinja::value::{
    DynObject, Enumerator, Object, ObjectRepr, Serde, Tuple, Value, ValueOrKwargs,
};
use minijinja::{Environment, Error, ErrorKind, State};

/// The filter for a value that is bound to a variable.
pub(super) const VARIABLE_FILTER: &str = "framefeed_variable";

/// The filter for a value that is stored in a namespace, where it could form a cycle.
pub(super) const ATTRIBUTE_FILTER: &str = "framefeed_attribute";

/// The maximum depth of lists and maps. It exceeds that of any accepted message.
const MAX_DEPTH: usize = 300;

/// minijinja's mutable or callable objects, which hold values that cannot be inspected.
const OPAQUE_TYPES: [&str; 5] = ["::Namespace", "::Loop", "::Macro", "::Module", "::BoxedFunction"];

/// The reads of a container's elements that count as one of `Limits::template_steps`.
const READS_PER_STEP: u64 = 4;

thread_local! {
    /// The reads of containers that the template on this thread may still make.
    static REMAINING_READS: Cell<u64> = const { Cell::new(u64::MAX) };
}

/// Runs `render`, and returns `None` if it read containers more often than `step_count` allows.
///
/// minijinja charges no fuel for the elements that a comparison visits, and lists that share their
/// elements can have exponentially many. Once the reads are used up, every container is empty.
pub(super) fn run_with_read_limit<T>(step_count: u64, render: impl FnOnce() -> T) -> Option<T> {
    let outer =
        REMAINING_READS.replace(step_count.saturating_mul(READS_PER_STEP).saturating_add(1));
    let result = render();
    (REMAINING_READS.replace(outer) > 0).then_some(result)
}

/// An immutable list or map of scalars, tuples and containers, so it has to be checked only once.
#[derive(Debug)]
struct Container {
    content: Value,
    depth: usize,
    /// Whether it is an item of `groupby`, whose two elements are also attributes.
    is_group: bool,
}

impl Container {
    /// Counts a read, and returns the content unless the reads are used up.
    fn read_content(&self) -> Option<&DynObject> {
        REMAINING_READS.set(REMAINING_READS.get().checked_sub(1)?);
        self.content.as_object()
    }
}

impl Object for Container {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        self.content.as_object().map_or(ObjectRepr::Plain, |object| object.repr())
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let object = self.read_content()?;
        match key.as_str().filter(|_| self.is_group) {
            Some("grouper") => object.get_value(&Value::from(0)),
            Some("list") => object.get_value(&Value::from(1)),
            _ => object.get_value(key),
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.read_content().map_or(Enumerator::Empty, |object| object.enumerate())
    }
}

pub(super) fn register_guards(environment: &mut Environment<'_>) {
    environment.add_filter(VARIABLE_FILTER, |state: &State, value: Value| {
        if is_opaque(&value) { Ok(value) } else { check_value(state, value) }
    });
    environment.add_filter(ATTRIBUTE_FILTER, check_value);
    environment.add_function("namespace", create_namespace);
}

/// Converts JSON whose depth has been checked, with `convert_string` applied to strings and keys.
pub fn convert_json(json: &serde_json::Value, convert_string: &dyn Fn(&str) -> Value) -> Value {
    let convert = |item: &serde_json::Value| convert_json(item, convert_string);
    match json {
        serde_json::Value::String(text) => convert_string(text),
        serde_json::Value::Array(items) => create_list(items.iter().map(convert).collect()),
        serde_json::Value::Object(fields) => create_map(
            fields.iter().map(|(key, item)| (convert_string(key), convert(item))).collect(),
        ),
        scalar => Serde(scalar).into(),
    }
}

pub fn create_list(items: Vec<Value>) -> Value {
    let depth = 1 + items.iter().map(get_depth).max().unwrap_or(0);
    Value::from_object(Container { content: items.into(), depth, is_group: false })
}

fn create_map(pairs: Vec<(Value, Value)>) -> Value {
    let depths = pairs.iter().map(|(key, item)| get_depth(key).max(get_depth(item)));
    let depth = 1 + depths.max().unwrap_or(0);
    Value::from_object(Container { content: Value::from_pairs(pairs), depth, is_group: false })
}

fn get_depth(checked: &Value) -> usize {
    match checked.downcast_object_ref::<Tuple>() {
        Some(tuple) => 1 + tuple.iter().map(get_depth).max().unwrap_or(0),
        None => checked.downcast_object_ref::<Container>().map_or(0, |container| container.depth),
    }
}

fn is_opaque(value: &Value) -> bool {
    let type_name = value.as_object().map_or("", |object| object.type_name());
    OPAQUE_TYPES.iter().any(|suffix| type_name.ends_with(suffix))
}

fn check_value(state: &State, value: Value) -> Result<Value, Error> {
    materialize(state, value, MAX_DEPTH)
}

/// Copies `value` into containers. A lazy slice or view may hide any number of others behind it.
fn materialize(state: &State, value: Value, max_depth: usize) -> Result<Value, Error> {
    let Some(object) = value.as_object() else { return Ok(value) };
    let container = value.downcast_object_ref::<Container>();
    if container.map_or(1, |container| container.depth) > max_depth {
        let reason = format!("a value is nested more than {MAX_DEPTH} deep");
        return Err(Error::new(ErrorKind::InvalidOperation, reason));
    }
    if container.is_some() {
        return Ok(value);
    }
    if is_opaque(&value) {
        let reason = "a namespace, macro or function cannot be stored in a list, map or namespace";
        return Err(Error::new(ErrorKind::InvalidOperation, reason));
    }
    let copy_item = |item| {
        state.consume_fuel(1)?;
        materialize(state, item, max_depth - 1)
    };
    if object.repr() == ObjectRepr::Map {
        let pairs = object.try_iter_pairs().into_iter().flatten();
        let pairs = pairs.map(|(key, item)| Ok((copy_item(key)?, copy_item(item)?)));
        return pairs.collect::<Result<_, Error>>().map(create_map);
    }
    let items = value.try_iter()?.map(copy_item).collect::<Result<Vec<_>, _>>()?;
    Ok(if value.is_tuple() {
        Tuple::from(items).into()
    } else if object.type_name().ends_with("::GroupTuple") {
        let content = create_list(items);
        Value::from_object(Container { depth: get_depth(&content), content, is_group: true })
    } else {
        create_list(items)
    })
}

fn create_namespace(state: &State, fields: Option<ValueOrKwargs>) -> Result<Value, Error> {
    let fields = fields.map(|fields| check_value(state, fields.into())).transpose()?;
    minijinja::functions::namespace(fields.map(ValueOrKwargs::from))
}
