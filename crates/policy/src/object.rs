//! The gate that looks at objects in the cluster.

use std::fmt;
use std::str::FromStr;

use funicular_core::{Failure, Result, text};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectQuery {
    pub api_version: String,
    pub kind: String,
    /// Without one, every namespace.
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// A label selector, as for `kubectl -l`.
    pub selector: Option<String>,
}

pub trait Objects {
    fn find(&self, query: &ObjectQuery) -> impl Future<Output = Result<Vec<Value>>>;
}

#[derive(Clone, Debug)]
pub struct Object {
    pub query: ObjectQuery,
    pub requirement: Requirement,
}

#[derive(Clone, Debug)]
pub enum Requirement {
    Condition { name: String, status: String },
    Field { path: FieldPath, any_of: Vec<String> },
}

/// Keys and list positions, as in `status.members[0].state`. `\.` is a dot within a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPath(Vec<String>);

impl Object {
    pub(crate) async fn ask(&self, objects: &impl Objects) -> Result<()> {
        let found = objects.find(&self.query).await?;
        if found.is_empty() {
            return Err(Failure::new(format!("found no {}", self.query)));
        }
        let mut faults = found.iter().filter_map(|object| Some((object, self.fault(object)?)));
        let Some((object, fault)) = faults.next() else { return Ok(()) };
        let name = ["namespace", "name"].iter().filter_map(|key| object["metadata"][key].as_str());
        let name = name.collect::<Vec<_>>().join("/");
        let more = match faults.count() {
            0 => String::new(),
            more => format!(" (and {more} more of {})", found.len()),
        };
        Err(Failure::new(format!("{} {name}{more}: {fault}", self.query.kind)))
    }

    fn fault(&self, object: &Value) -> Option<String> {
        match &self.requirement {
            Requirement::Condition { name, status } => condition_fault(object, name, status),
            Requirement::Field { path, any_of } => {
                let found = match path.follow(object) {
                    None | Some(Value::Null) => return Some(format!("{path} is not set")),
                    Some(Value::Array(_) | Value::Object(_)) => {
                        return Some(format!("{path} is not a single value"));
                    }
                    Some(Value::String(text)) => text.clone(),
                    Some(other) => other.to_string(),
                };
                let shown = if self.is_secret() { text::REDACTED } else { &found };
                let fault =
                    format!("{path} is {}, not {}", text::shorten(shown, 100), self.either(any_of));
                (!any_of.iter().any(|wanted| is_same(wanted, &found))).then_some(fault)
            }
        }
    }

    pub(crate) fn describe(&self) -> String {
        let wanted = match &self.requirement {
            Requirement::Condition { name, status } => format!("condition {name} {status}"),
            Requirement::Field { path, any_of } => format!("{path} {}", self.either(any_of)),
        };
        let every = if self.query.name.is_some() { "" } else { "every " };
        format!("{every}{} has {wanted}", self.query)
    }

    fn is_secret(&self) -> bool {
        self.query.kind.eq_ignore_ascii_case("Secret")
    }

    fn either(&self, values: &[String]) -> String {
        if self.is_secret() { "the given value".into() } else { values.join(" or ") }
    }
}

/// YAML reads a bare `True` as a boolean and forgets its spelling.
fn is_same(wanted: &str, found: &str) -> bool {
    wanted == found || (matches!(wanted, "true" | "false") && wanted.eq_ignore_ascii_case(found))
}

fn condition_fault(object: &Value, name: &str, wanted: &str) -> Option<String> {
    let reads =
        |value: &Value, text| value.as_str().is_some_and(|it| it.eq_ignore_ascii_case(text));
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let Some(condition) = conditions.find(|condition| reads(&condition["type"], name)) else {
        return Some(format!("there is no condition {name}"));
    };
    // A controller that has not seen the newest spec is reporting on an older one.
    let observed = condition["observedGeneration"].as_i64();
    if let Some(observed) = observed.or(object["status"]["observedGeneration"].as_i64())
        && let Some(generation) = object["metadata"]["generation"].as_i64()
        && observed < generation
    {
        return Some(format!("{name} is about generation {observed}, not {generation}"));
    }
    if reads(&condition["status"], wanted) {
        return None;
    }
    let status = condition["status"].as_str().unwrap_or("not set");
    let why = ["reason", "message"].iter().filter_map(|key| condition[key].as_str());
    let fault = format!("{name} is {status}, not {wanted}");
    Some(why.filter(|why| !why.is_empty()).fold(fault, |fault, why| format!("{fault}: {why}")))
}

impl fmt::Display for ObjectQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        for (word, part) in [("", &self.name), ("with ", &self.selector), ("in ", &self.namespace)]
        {
            if let Some(part) = part {
                write!(f, " {word}{part}")?;
            }
        }
        Ok(())
    }
}

impl FieldPath {
    fn follow<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(object, |value, key| match value {
            Value::Array(items) => items.get(key.parse::<usize>().ok()?),
            _ => value.get(key),
        })
    }
}

impl FromStr for FieldPath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const MISTAKE: &str = "expected a path such as status.phase or status.members[0].state";
        let text = text.strip_prefix('.').unwrap_or(text).replace("\\.", "\0");
        let mut keys = Vec::new();
        for part in text.split('.') {
            let mut pieces = part.split('[');
            let key = pieces.next().unwrap_or_default();
            // These belong to JSONPath, and would only ever find nothing.
            if key.is_empty() || key.contains([']', '{', '}', '*', '$']) {
                return Err(MISTAKE);
            }
            keys.push(key.replace('\0', "."));
            for piece in pieces {
                let position = piece.strip_suffix(']').filter(|it| it.parse::<usize>().is_ok());
                keys.push(position.ok_or(MISTAKE)?.to_owned());
            }
        }
        Ok(Self(keys))
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}
