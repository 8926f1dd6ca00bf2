//! Templates, in Jinja's syntax. What is not defined is an error, never an empty text.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use funicular_core::{Finding, Problem, text};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, ObjectRepr, Serde, Value};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};

use crate::Definition;
use crate::rules::{IMAGE_EMPTY, TEMPLATE};

/// As a line among a file's first, it says that the file is no template.
const VERBATIM: &str = "# funicular: verbatim";
/// Around the key of an empty image, in what is rendered. No text file holds it.
const EMPTY: char = '\0';
const MOST_INSTRUCTIONS: u64 = 5_000_000;

pub struct Templates {
    environment: Environment<'static>,
    values: Value,
    /// The keys of `images` that Jinja would take for a subtraction.
    dashed: Vec<String>,
}

/// False in a condition, and noticed if it is written out.
#[derive(Debug)]
struct EmptyImage(String);

impl Object for EmptyImage {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        false
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{EMPTY}{}{EMPTY}", self.0)
    }
}

/// A key without a value would be rendered as "none".
fn without_nulls(value: &serde_json::Value) -> serde_json::Value {
    match value.as_object() {
        Some(fields) => fields
            .iter()
            .filter(|(_, it)| !it.is_null())
            .map(|(key, it)| (key.clone(), without_nulls(it)))
            .collect(),
        None => value.clone(),
    }
}

impl Templates {
    pub fn new(definition: &Definition) -> Self {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(MOST_INSTRUCTIONS));
        environment.set_debug(true);
        environment.set_syntax(
            SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default(),
        );
        let image = |(key, image): (&String, &Option<String>)| {
            let image = image.as_deref().map(str::trim).filter(|it| !it.is_empty());
            (
                key.clone(),
                image.map_or_else(|| Value::from_object(EmptyImage(key.clone())), Value::from),
            )
        };
        let values = BTreeMap::from([
            ("version", Value::from(&definition.version)),
            ("kubernetes", Value::from(definition.kubernetes.to_string())),
            (
                "images",
                Value::from(definition.images.iter().map(image).collect::<BTreeMap<_, _>>()),
            ),
            ("values", Value::from(Serde(without_nulls(&serde_json::json!(definition.values))))),
        ]);
        let dashed = definition.images.keys().filter(|key| key.contains('-')).cloned().collect();
        Self { environment, values: values.into(), dashed }
    }

    pub fn render(&self, name: &str, source: &str) -> Result<String, Box<Finding>> {
        if source.lines().take(5).any(|line| line.trim_end() == VERBATIM) {
            return Ok(source.to_owned());
        }
        let source = self.dashed.iter().fold(source.to_owned(), |source, key| {
            source
                .replace(&format!("{{{{ images.{key} }}}}"), &format!("{{{{ images[{key:?}] }}}}"))
        });
        let rendered = self.environment.render_named_str(name, &source, self.values.clone()).map_err(|error| {
            let place = error.line().map_or_else(|| name.to_owned(), |line| format!("{name}:{line}"));
            let (message, remedy) = if error.kind() == ErrorKind::UndefinedError {
                let tag = error.range().and_then(|at| {
                    let start = source.get(..at.start)?.rfind('{')?;
                    let length = source[start..].find('}')?;
                    Some(source[start..start + length].trim_matches(['{', '%', '-', ' ']))
                });
                let what = tag.map_or_else(|| "a value".into(), |tag| format!("`{}`", text::shorten(tag, 80)));
                (format!("{what} is not defined"), "Define it under `images` or `values` in release.yaml.".to_owned())
            } else {
                let cause = error.detail().map_or_else(|| error.kind().to_string(), |it| text::shorten(it, 120));
                (format!("the template is not valid: {cause}"), format!("Correct it. Put braces that are meant for another program between {{% raw %}} and {{% endraw %}}, or start the file with `{VERBATIM}`."))
            };
            TEMPLATE.found(Problem::new(&place, message, remedy))
        })?;
        // As JSON, the mark is escaped.
        match rendered
            .split(EMPTY)
            .nth(1)
            .or_else(|| rendered.split("\\u0000").nth(1).filter(|key| self.has_image(key)))
        {
            None => Ok(rendered),
            Some(key) => Err(IMAGE_EMPTY
                .found(Problem::new(
                    name,
                    format!("it uses the image {key}, which is empty"),
                    format!("Give `images.{key}` a value in release.yaml."),
                ))
                .into()),
        }
    }

    fn has_image(&self, key: &str) -> bool {
        self.values
            .get_attr("images")
            .and_then(|images| images.get_attr(key))
            .is_ok_and(|it| !it.is_undefined())
    }
}
