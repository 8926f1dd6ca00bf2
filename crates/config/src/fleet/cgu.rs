//! A `ClusterGroupUpgrade` of OpenShift's Topology Aware Lifecycle Manager, read as a policy.
//!
//! Each field is taken out of the document as it is read, so whatever is left can be named.

use std::path::Path;
use std::time::Duration;

use funicular_core::fields::{items, name, some_word, word};
use funicular_core::{Canaries, Failure, Finding, Problem, Result, Rule, Selector, text};
use funicular_files::mistake::Mistake;
use funicular_fleet::rules::{NOT_HONOURED, UNKNOWN_FIELD};
use funicular_fleet::{Policy, Selection};
use serde_json::Value;

use crate::LARGEST_FILE;

pub(super) const KIND: &str = "ClusterGroupUpgrade";
const PARTIAL: &str = "ran.openshift.io/blocking-cgu-completion-mode";
const USUAL_MINUTES: u64 = 240;

const ON_THE_HUB: &str = "funicular changes no ManagedCluster";
const RELABEL: &str = "Change them yourself, as from `funicular fleet status -o csv`.";
const NAME_TARGET: &str = "Say what to upgrade with --to or --operator.";
/// Each with what happens instead, and what to do about it.
const NOT_DONE: [(&str, &str, &str); 14] = [
    ("managedPolicies", "ACM's policies are neither read nor enforced", NAME_TARGET),
    ("manifestWorkTemplates", "no ManifestWork is applied", NAME_TARGET),
    (
        "preCachingConfigRef",
        "only the release's own images are pulled",
        "Pull any others yourself.",
    ),
    ("actions/beforeEnable/addClusterLabels", ON_THE_HUB, RELABEL),
    ("actions/beforeEnable/deleteClusterLabels", ON_THE_HUB, RELABEL),
    ("actions/beforeEnable/removeClusterLabels", ON_THE_HUB, RELABEL),
    ("actions/beforeEnable/addClusterAnnotations", ON_THE_HUB, RELABEL),
    ("actions/beforeEnable/removeClusterAnnotations", ON_THE_HUB, RELABEL),
    ("actions/afterCompletion/addClusterLabels", ON_THE_HUB, RELABEL),
    ("actions/afterCompletion/deleteClusterLabels", ON_THE_HUB, RELABEL),
    ("actions/afterCompletion/removeClusterLabels", ON_THE_HUB, RELABEL),
    ("actions/afterCompletion/addClusterAnnotations", ON_THE_HUB, RELABEL),
    ("actions/afterCompletion/removeClusterAnnotations", ON_THE_HUB, RELABEL),
    (
        "actions/afterCompletion/deleteObjects",
        "nothing is made on the hub, to keep or to delete",
        "Nothing is needed.",
    ),
];

#[derive(Debug)]
pub struct Cgu {
    pub selection: Selection,
    pub is_enabled: bool,
    pub pre_pulls: bool,
    pub backs_up: bool,
    /// One for each field that is not honoured.
    pub findings: Vec<Finding>,
}

struct Spec(Value);

impl Cgu {
    /// Sets what it says in `policy`. Of several in the file, `wanted` names one.
    pub fn load(path: &Path, wanted: Option<&str>, policy: &mut Policy) -> Result<Self> {
        Self::parse(&funicular_files::read_text(path, LARGEST_FILE)?, path, wanted, policy)
    }

    pub fn parse(
        text: &str,
        path: &Path,
        wanted: Option<&str>,
        policy: &mut Policy,
    ) -> Result<Self> {
        let help = "`oc explain clustergroupupgrade.spec` describes every field";
        let options = serde_saphyr::options! { with_snippet: false };
        let documents: Vec<Value> =
            serde_saphyr::from_multiple_with_options(&funicular_files::untabify(text), options)
                .map_err(|error| Mistake::from(&error).in_file(path, help))?;
        let objects =
            documents.iter().flat_map(|it| it.get("items").map_or(std::slice::from_ref(it), items));
        let (all, others): (Vec<_>, Vec<_>) =
            objects.filter(|it| !it.is_null()).partition(|it| it["kind"] == KIND);
        let is_wanted =
            |it: &&&Value| all.len() == 1 || wanted == Some(&full_name(&it["metadata"]));
        let object = all.iter().find(is_wanted).ok_or_else(|| match all.len() {
            0 => Failure::new(format!("{} holds no {KIND}", path.display()))
                .remedy("Pass one, or describe the rollout in the file of --fleet."),
            _ => {
                let names = text::list(all.iter().map(|it| full_name(&it["metadata"])));
                Failure::new(format!("{} holds several: {names}", path.display()))
                    .remedy("Choose one with --name.")
            }
        })?;
        let mut cgu = Self::read(object, policy)
            .map_err(|message| Mistake { line: 0, message }.in_file(path, help))?;
        for other in others {
            let subject = format!("{} {}", word(&other["kind"]), name(other));
            cgu.note(
                &NOT_HONOURED,
                &subject,
                "it is no ClusterGroupUpgrade, and is not read",
                "Take it out of the file.",
            );
        }
        Ok(cgu)
    }

    fn read(object: &Value, policy: &mut Policy) -> Result<Self, String> {
        let mut spec = Spec(object["spec"].clone());
        let selector =
            |text: &str| text.parse().map_err(|why| format!("spec.clusterSelector: {why}"));
        let mut selectors = spec
            .words("clusterSelector")?
            .iter()
            .map(|it| selector(it))
            .collect::<Result<Vec<_>, _>>()?;
        for it in spec.list("clusterLabelSelectors")? {
            selectors.push(
                Selector::read(&it).map_err(|why| format!("spec.clusterLabelSelectors: {why}"))?,
            );
        }
        let mut cgu = Self {
            selection: Selection { names: spec.words("clusters")?, selectors },
            is_enabled: spec.flag("enable")?.unwrap_or(true),
            pre_pulls: spec.flag("preCaching")?.unwrap_or(false),
            backs_up: spec.flag("backup")?.unwrap_or(false),
            findings: Vec::new(),
        };
        if cgu.selection.names.is_empty() && cgu.selection.selectors.is_empty() {
            return Err("it selects no cluster: it has neither spec.clusters nor a selector".into());
        }

        let named = |it: &Value| funicular_fleet::name(&full_name(it));
        policy.name =
            Some(named(&object["metadata"]).map_err(|why| format!("metadata.name: {why}"))?);
        for it in spec.list("blockingCRs")? {
            policy.after.push(named(&it).map_err(|why| format!("spec.blockingCRs: {why}"))?);
        }
        spec.pace(policy)?;

        let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        for (key, value) in annotations.filter(|(key, _)| key.starts_with("ran.openshift.io/")) {
            if key == PARTIAL && (value == "partial" || value == "full") {
                policy.after_any_end = value == "partial";
            } else {
                cgu.note(
                    &NOT_HONOURED,
                    key,
                    "the annotation has no effect",
                    "For a soak, pass --soak.",
                );
            }
        }
        if cgu.backs_up {
            let instead = "etcd is backed up with OpenShift's own script, and no recovery partition is written";
            cgu.note(&NOT_HONOURED, "spec.backup", instead, "To go back, restore that backup.");
        }
        for (path, instead, remedy) in NOT_DONE {
            if !spec.take(path).is_null() {
                cgu.note(&NOT_HONOURED, &field(path), instead, remedy);
            }
        }
        // A field that has lost its indentation ends up here.
        let outer = object.as_object().into_iter().flatten().map(|(key, _)| key.clone());
        let stray = outer.filter(|key| {
            !["apiVersion", "kind", "metadata", "spec", "status"].contains(&key.as_str())
        });
        for path in left(&spec.0, "spec").into_iter().chain(stray) {
            cgu.note(
                &UNKNOWN_FIELD,
                &path,
                "the field is not known, and would have no effect",
                "Correct it.",
            );
        }
        Ok(cgu)
    }

    fn note(&mut self, rule: &Rule, subject: &str, message: &str, remedy: &str) {
        self.findings.push(rule.found(Problem::new(subject, message, remedy)));
    }
}

impl Spec {
    fn pace(&mut self, policy: &mut Policy) -> Result<(), String> {
        const CANARIES: &str = "remediationStrategy/canaries";
        if self.0.pointer(&format!("/{CANARIES}")).is_some_and(|it| !it.is_null()) {
            (policy.canaries, policy.canaries_take_turns) =
                (Canaries::Named(self.words(CANARIES)?), true);
        }
        let at_once =
            self.number("remediationStrategy/maxConcurrency")?.and_then(|it| it.try_into().ok());
        policy.max_concurrency =
            at_once.ok_or("spec.remediationStrategy.maxConcurrency is missing")?;
        // It is for the whole run, so it is also the most that one cluster can have.
        policy.timeout = Duration::from_mins(
            self.number("remediationStrategy/timeout")?.unwrap_or(USUAL_MINUTES),
        );
        policy.starts_within = Some(policy.timeout);
        policy.halts_on_timeout = match some_word(&self.take("batchTimeoutAction")).as_deref() {
            None | Some("Continue") => false,
            Some("Abort") => true,
            Some(_) => return Err("spec.batchTimeoutAction is Continue or Abort".into()),
        };
        Ok(())
    }

    fn take(&mut self, path: &str) -> Value {
        self.0.pointer_mut(&format!("/{path}")).map(Value::take).unwrap_or_default()
    }

    fn typed<T>(
        &mut self,
        path: &str,
        what: &str,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let value = Some(self.take(path)).filter(|it| !it.is_null());
        value
            .map(|it| read(&it).ok_or_else(|| format!("{}: expected {what}", field(path))))
            .transpose()
    }

    fn flag(&mut self, path: &str) -> Result<Option<bool>, String> {
        self.typed(path, "true or false", Value::as_bool)
    }

    fn number(&mut self, path: &str) -> Result<Option<u64>, String> {
        self.typed(path, "a whole number from 1 to 1000000", |it| {
            it.as_u64().filter(|it| (1..=1_000_000).contains(it))
        })
    }

    fn list(&mut self, path: &str) -> Result<Vec<Value>, String> {
        self.typed(path, "a list", |it| it.as_array().cloned()).map(Option::unwrap_or_default)
    }

    fn words(&mut self, path: &str) -> Result<Vec<String>, String> {
        let read = |it: &Value| it.as_array()?.iter().map(some_word).collect();
        self.typed(path, "a list of texts", read).map(Option::unwrap_or_default)
    }
}

fn field(path: &str) -> String {
    format!("spec.{}", path.replace('/', "."))
}

/// The paths of the values that have not been taken.
fn left(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, it)| left(it, &format!("{path}.{key}"))).collect()
        }
        _ => vec![path.to_owned()],
    }
}

/// From `name` and `namespace`. The default namespace goes without saying.
fn full_name(reference: &Value) -> String {
    let name = word(&reference["name"]);
    match word(&reference["namespace"]).as_str() {
        namespace if name.is_empty() || ["", "default"].contains(&namespace) => name,
        namespace => format!("{namespace}/{name}"),
    }
}
