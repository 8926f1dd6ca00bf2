//! Kubernetes objects in YAML or JSON text, as `kubectl get` prints them or as people write them.

use funicular_core::{Failure, Result, text};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::layout::Layout;
use crate::source::{Query, group};

const DEEPEST: usize = 100;

#[derive(Default)]
pub struct Documents(Vec<Document>);

pub(crate) struct Document {
    /// A file, with the line if it is known.
    pub place: String,
    pub api_version: String,
    pub kind: String,
    /// Without `apiVersion` and `kind`, so that an old version reads as the present one does.
    pub object: Value,
}

impl Document {
    fn is_a(&self, query: &Query) -> bool {
        self.kind == query.kind && group(&self.api_version) == group(query.api_version)
    }
}

impl Documents {
    /// Adds the objects of one file. Documents that are no objects are passed over.
    pub fn add(&mut self, file: &str, content: &str) -> Result<()> {
        self.add_of(None, file, content)
    }

    /// The same, where objects in JSON that do not say what they are count as the `usual` kind.
    pub fn add_of(&mut self, usual: Option<&Query>, file: &str, content: &str) -> Result<()> {
        let json = || serde_json::Deserializer::from_str(content).into_iter().collect();
        let looks_like_json = content.trim_start().starts_with(['{', '[']);
        let json: Option<serde_json::Result<Vec<Value>>> = looks_like_json.then(json);
        let (line, cause) = match json {
            Some(Ok(values)) => {
                self.take(file, values.into(), usual.map(|it| (it.api_version, it.kind)), &[]);
                return Ok(());
            }
            json => match (self.add_yaml(file, content), json) {
                (Ok(()), _) => return Ok(()),
                (_, Some(Err(error))) => (error.line() as u64, format!("not valid JSON: {error}")),
                (Err(mistake), _) => mistake,
            },
        };
        let cause = text::shorten(cause.split(" at line ").next().unwrap_or_default(), 200);
        Err(Failure::new(format!("{file}:{line}: {cause}")).remedy(
            "Correct the file, or leave it out. Render templates first, as with `helm template`.",
        ))
    }

    fn add_yaml(&mut self, file: &str, content: &str) -> Result<(), (u64, String)> {
        let layout = Layout::of(content);
        for &(lines_before, part) in &layout.parts {
            let values = yaml(part).map_err(|error| {
                let line = error.location().map_or(1, |at| at.line());
                (lines_before + line, format!("not valid YAML: {error}"))
            })?;
            for Spanned { value, referenced, .. } in values {
                let line = lines_before + referenced.line();
                let places: Vec<_> =
                    layout.items_from(line).iter().map(|line| format!("{file}:{line}")).collect();
                self.take(&format!("{file}:{line}"), value, None, &places);
            }
        }
        Ok(())
    }

    /// The items of a `PodList` do not say what they are, so the list's word is `implied`.
    fn take(
        &mut self,
        place: &str,
        value: Value,
        implied: Option<(&str, &str)>,
        item_places: &[String],
    ) {
        let mut fields = match value {
            Value::Object(fields) => fields,
            Value::Array(items) => {
                let are_placed = items.len() == item_places.len();
                for (n, item) in items.into_iter().enumerate() {
                    self.take(if are_placed { &item_places[n] } else { place }, item, implied, &[]);
                }
                return;
            }
            _ => return,
        };
        let mut word = |key, implied: Option<&str>| match fields.remove(key) {
            Some(Value::String(word)) => Some(word),
            _ => implied.map(str::to_owned),
        };
        let (version, kind) = implied.unzip();
        let (Some(api_version), Some(kind)) = (word("apiVersion", version), word("kind", kind))
        else {
            return;
        };
        match kind.strip_suffix("List").filter(|_| fields.contains_key("items")) {
            Some(item) => {
                let implied = Some((api_version.as_str(), item)).filter(|_| !item.is_empty());
                self.take(place, fields.remove("items").unwrap_or_default(), implied, item_places);
            }
            None => self.0.push(Document {
                place: place.into(),
                api_version,
                kind,
                object: fields.into(),
            }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those of the query's kind, also if they repeat one another.
    pub fn of_kind<'a>(&'a self, query: &'a Query) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter(|document| document.is_a(query)).map(|document| &document.object)
    }

    /// Takes over the objects of `other`, as `edit` leaves them.
    pub fn absorb(&mut self, mut other: Self, edit: impl FnMut(&mut Value)) {
        other.0.iter_mut().map(|document| &mut document.object).for_each(edit);
        self.0.append(&mut other.0);
    }

    pub(crate) fn all(&self) -> &[Document] {
        &self.0
    }

    pub(crate) fn each<K: DeserializeOwned>(
        &self,
        query: &Query,
        mut visit: impl FnMut(K),
    ) -> Result<()> {
        let is_wanted = |document: &&Document| {
            let metadata = &document.object["metadata"];
            document.is_a(query)
                && query.name.is_none_or(|name| metadata["name"] == name)
                && query.node.is_none_or(|name| document.object["spec"]["nodeName"] == name)
                && query.namespace.is_none_or(|name| metadata["namespace"] == name)
                && query.labels.iter().all(|&(key, value)| metadata["labels"][key] == value)
        };
        // Dumps often overlap, and an object that counted twice would take twice the room.
        let mut seen = std::collections::HashSet::new();
        for Document { place, kind, object, .. } in self.0.iter().filter(is_wanted) {
            let [namespace, name] =
                ["namespace", "name"].map(|key| object["metadata"][key].as_str());
            if !seen.insert((namespace, name)) {
                continue;
            }
            visit(serde_path_to_error::deserialize(object).map_err(|error| {
                // The rest of the message quotes the value, which may be a secret.
                let cause = error.inner().to_string();
                let fault = match (
                    cause.strip_prefix("missing field "),
                    cause.rsplit_once(", expected "),
                ) {
                    (Some(key), _) => format!("lacks {key}"),
                    (_, Some((_, expected))) => format!("should be {expected}"),
                    _ => "should be another value".into(),
                };
                let (name, field) = (name.unwrap_or_default(), error.path());
                Failure::new(format!("{place}: {kind} {name}: {field} {fault}"))
                    .remedy("Correct the file. A text that looks like a number needs quotes.")
            })?);
        }
        Ok(())
    }
}

fn yaml(content: &str) -> Result<Vec<Spanned<Value>>, Box<serde_saphyr::Error>> {
    // The size of the file bounds what is written out. Aliases keep the parser's own bounds.
    let options = serde_saphyr::options! {
        with_snippet: false,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: content.len().saturating_add(64 << 20),
        },
    };
    Ok(serde_saphyr::from_multiple_with_options(&funicular_files::untabify(content), options)?)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn nodes(content: &str) -> Result<Vec<String>> {
        let (mut documents, mut names) = (Documents::default(), Vec::new());
        documents.add("f", content)?;
        documents.each(&Query::of::<Node>(), |node: Node| names.extend(node.metadata.name))?;
        Ok(names)
    }

    #[test]
    fn every_way_of_listing_objects_reads_alike() {
        let node = |name| {
            format!(r#"{{"apiVersion": "v1", "kind": "Node", "metadata": {{"name": "{name}"}}}}"#)
        };
        let (a, b) = (node("a"), node("b"));
        for content in [
            format!("{a}\n{b}\n{a}"),
            format!("[{a}, {b}]"),
            format!(
                "apiVersion: v1\nitems:\n- {a}\nkind: List\napiVersion: v1\nitems:\n- {b}\nkind: List"
            ),
            format!("---\n{a}\n---\n# nothing\n---\nvalues: 1\n---\n{b}"),
            format!("apiVersion: v1\nkind: List\nitems:\n\t- {a}\n\t- {b}  \n"),
            "{apiVersion: v1, kind: NodeList, items: [metadata: {name: a}, metadata: {name: b}]}"
                .into(),
        ] {
            assert_eq!(nodes(&content).unwrap(), ["a", "b"], "{content}");
        }
    }

    #[test]
    fn a_mistake_has_its_place_and_never_its_value() {
        let laughs = (1..12).fold("a0: &a0 [x, x]".to_owned(), |text, n| {
            format!("{text}\na{n}: &a{n} [{}]", vec![format!("*a{}", n - 1); 9].join(", "))
        });
        for (content, said) in [
            ("kind: Node\ndata: [hunter2\nother: 1\n", "f:3: not valid YAML"),
            ("{\"kind\": \"Node\",\n\"data\": \"hunter2", "f:2: not valid JSON"),
            (
                "a: 1\n---\napiVersion: v1\nkind: Node\nmetadata: {name: n1}\nspec: {taints: hunter2}",
                "f:3: Node n1: spec.taints should be a sequence",
            ),
            (
                "apiVersion: v1\nkind: Pod\napiVersion: v1\nkind: NodeList\nitems:\n- metadata:\n    finalizers:\n    - a\n- {metadata: {name: n2}, spec: hunter2}",
                "f:9: Node n2: spec should be",
            ),
            (&format!("a: {}", "[".repeat(200)), "f:1: not valid YAML"),
            (&laughs, "not valid YAML"),
        ] {
            let message = nodes(content).unwrap_err().message;
            assert!(message.contains(said) && !message.contains("hunter2"), "{message}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_is_read_or_refused_with_its_file(
            parts in prop::collection::vec(prop::sample::select(&[
                "apiVersion: v1", "kind: Node", "kind: List", "items:", "metadata:", "name: ", "- ",
                "\n", "\n  ", "\n\t", "---", "{", "}", "[", "]", ",", "\"", "&a ", "*a", "1.30", "é",
            ][..]), 0..30)
        ) {
            if let Err(failure) = nodes(&parts.concat()) {
                prop_assert!(failure.message.starts_with("f:"), "{failure}");
            }
        }
    }
}
