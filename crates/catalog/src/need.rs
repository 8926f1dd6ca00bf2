//! What a bundle asks of one other bundle.

use std::fmt;
use std::sync::Arc;

use funicular_core::fields::{items, some_word, word};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Bundle, Range, Version};

/// The parser of CEL recurses, so a rule's length bounds its use of the stack.
const LONGEST_RULE: usize = 1024;
const MOST_BRACKETS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Api {
    pub group: String,
    pub version: String,
    pub kind: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Need {
    pub test: Test,
    /// The publisher's words for when it is not met.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// The whole of it is asked of a single bundle, so `Not` forbids nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Test {
    Package { name: String, range: Range },
    Api(Api),
    Label(String),
    Cel(String),
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Vec<Self>),
}

impl Api {
    pub fn read(value: &Value) -> Self {
        Self {
            group: word(&value["group"]),
            version: word(&value["version"]),
            kind: word(&value["kind"]),
        }
    }

    /// Whatever the version, one package owns it.
    pub fn unversioned(&self) -> String {
        format!("{}.{}", self.kind, self.group)
    }
}

impl Need {
    /// From an `olm.constraint`.
    pub(crate) fn constraint(value: &Value) -> Result<Self, String> {
        Ok(Self { test: Test::constraint(value)?, message: some_word(&value["failureMessage"]) })
    }

    pub fn is_met_by(&self, bundle: &Bundle) -> bool {
        self.test.matcher()(bundle)
    }
}

impl Test {
    pub(crate) fn package(value: &Value) -> Result<Self, String> {
        let either =
            |one: &str, other: &str| some_word(&value[one]).or_else(|| some_word(&value[other]));
        let name = either("packageName", "name").ok_or("a required package has no name")?;
        Ok(Self::Package {
            name,
            range: either("versionRange", "version").unwrap_or_default().parse()?,
        })
    }

    fn constraint(value: &Value) -> Result<Self, String> {
        let parts = |inner: &Value| {
            items(&inner["constraints"]).iter().map(Self::constraint).collect::<Result<_, _>>()
        };
        let read = |(key, inner): (&String, &Value)| {
            Some(match key.as_str() {
                "package" => Self::package(inner),
                "gvk" => Ok(Self::Api(Api::read(inner))),
                "cel" => compile(&word(&inner["rule"])).map(|_| Self::Cel(word(&inner["rule"]))),
                "all" => parts(inner).map(Self::All),
                "any" => parts(inner).map(Self::Any),
                "not" => parts(inner).map(Self::Not),
                _ => return None,
            })
        };
        let mut fields =
            value.as_object().into_iter().flatten().filter(|(_, inner)| !inner.is_null());
        fields
            .find_map(read)
            .ok_or("a constraint has none of package, gvk, cel, all, any and not")?
    }

    /// For asking many bundles, with any rule compiled once.
    pub(crate) fn matcher(&self) -> Box<dyn Fn(&Bundle) -> bool + '_> {
        match self {
            Self::Package { name, range } => {
                Box::new(move |it| it.package == *name && range.contains(&it.version))
            }
            Self::Api(api) => Box::new(move |it| it.provides.contains(api)),
            Self::Label(label) => Box::new(move |it| {
                it.others
                    .iter()
                    .any(|other| other.kind == "olm.label" && other.value["label"] == *label)
            }),
            Self::Cel(rule) => {
                let (program, context) = (compile(rule), cel_context());
                Box::new(move |it| {
                    let mut context = context.new_inner_scope();
                    context.add_variable("properties", it.properties()).is_ok()
                        && program
                            .as_ref()
                            .is_ok_and(|program| program.execute(&context) == Ok(true.into()))
                })
            }
            Self::All(parts) | Self::Any(parts) | Self::Not(parts) => {
                let parts: Vec<_> = parts.iter().map(Self::matcher).collect();
                Box::new(move |it| {
                    let mut answers = parts.iter().map(|part| part(it));
                    match self {
                        Self::All(_) => answers.all(|is_met| is_met),
                        _ => answers.any(|is_met| is_met) == matches!(self, Self::Any(_)),
                    }
                })
            }
        }
    }
}

fn compile(rule: &str) -> Result<cel::Program, String> {
    if rule.len() > LONGEST_RULE || rule.matches(['(', '[', '{']).count() > MOST_BRACKETS {
        return Err(format!(
            "a CEL rule has over {LONGEST_RULE} bytes or {MOST_BRACKETS} brackets"
        ));
    }
    cel::Program::compile(rule).map_err(|_| format!("{rule:?} is no CEL expression"))
}

fn cel_context() -> cel::Context<'static, 'static> {
    let tolerantly = |text: &str| {
        let text = text.trim().trim_start_matches('v');
        let version = ["", ".0", ".0.0"]
            .iter()
            .find_map(|rest| format!("{text}{rest}").parse::<Version>().ok());
        version.ok_or_else(|| cel::ExecutionError::function_error("semver_compare", "no version"))
    };
    let compare = move |one: Arc<String>, other: Arc<String>| -> Result<i64, cel::ExecutionError> {
        Ok(tolerantly(&one)?.cmp_precedence(&tolerantly(&other)?) as i64)
    };
    let mut context = cel::Context::default();
    context.add_function("semver_compare", compare).expect("the name is free");
    context
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined =
            |parts: &[Self], word| parts.iter().map(Self::to_string).collect::<Vec<_>>().join(word);
        match self {
            Self::Package { name, range } => write!(f, "{name} {range}"),
            Self::Api(Api { group, version, kind }) => {
                write!(f, "the API {kind} of {group}/{version}")
            }
            Self::Label(label) => write!(f, "an operator labelled {label}"),
            Self::Cel(rule) => write!(f, "an operator for which {rule}"),
            Self::All(parts) => write!(f, "({})", joined(parts, " and ")),
            Self::Any(parts) => write!(f, "({})", joined(parts, " or ")),
            Self::Not(parts) => write!(f, "not ({})", joined(parts, " or ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Property;

    #[test]
    fn a_constraint_is_asked_of_one_bundle_as_a_whole() {
        let gvk = json!({ "group": "g", "version": "v1", "kind": "K" });
        let properties = [
            Property::new("olm.package", json!({ "packageName": "p", "version": "1.2.0" })),
            Property::new("olm.gvk", gvk.clone()),
            Property::new("certified", json!(true)),
        ];
        let bundle = Bundle::new("p.v1", properties).unwrap();
        let package =
            |name| json!({ "package": { "packageName": name, "versionRange": ">=1.0.0" } });
        let newer_than = |version| {
            let rule = format!(
                "properties.exists(p, p.type == 'olm.package' && semver_compare(p.value.version, '{version}') > 0)"
            );
            json!({ "cel": { "rule": rule } })
        };
        for (constraint, is_met) in [
            (json!({ "all": { "constraints": [package("p"), { "gvk": gvk }] } }), true),
            (json!({ "all": { "constraints": [package("p"), package("q")] } }), false),
            (json!({ "any": { "constraints": [package("q"), package("p")] } }), true),
            (json!({ "not": { "constraints": [package("q"), package("p")] } }), false),
            (json!({ "not": { "constraints": [package("q")] } }), true),
            (json!({ "cel": { "rule": "properties.exists(p, p.type == 'certified')" } }), true),
            (newer_than("1.1"), true),
            (newer_than("1.10.0"), false),
        ] {
            assert_eq!(
                Need::constraint(&constraint).unwrap().is_met_by(&bundle),
                is_met,
                "{constraint}"
            );
        }
        for rule in ["1 +".to_owned(), "(".repeat(900)] {
            assert!(Need::constraint(&json!({ "cel": { "rule": rule } })).is_err());
        }
    }
}
