//! The manifests of a registry+v1 bundle.

use funicular_core::fields::{items, name, word};
use funicular_core::{Failure, Result, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const CSV: &str = "ClusterServiceVersion";

/// It has no `Debug`, as a bundle may hold Secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    pub csv: Value,
    pub crds: Vec<Value>,
    pub others: Vec<Value>,
}

impl Contents {
    /// `place` is for errors.
    pub fn new(place: &str, mut objects: Vec<Value>) -> Result<Self> {
        let bad = |why: String| {
            Failure::new(format!("{place}: {why}"))
                .remedy("Correct the bundle, or choose another version.")
        };
        objects.retain(|it| it["kind"].is_string());
        // These become parts of a request's path.
        let is_plain = |word: &str| {
            !matches!(word, "" | "." | "..")
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-._:+".contains(c))
        };
        let is_usable = |it: &&Value| {
            is_plain(&name(it)) && word(&it["apiVersion"]).splitn(2, '/').all(is_plain)
        };
        if let Some(odd) = objects.iter().filter(|it| it["kind"] != CSV).find(|it| !is_usable(it)) {
            return Err(bad(format!(
                "the {} {:?} has no usable name or apiVersion",
                word(&odd["kind"]),
                name(odd)
            )));
        }
        let (csvs, rest): (Vec<_>, Vec<_>) = objects.into_iter().partition(|it| it["kind"] == CSV);
        let [csv] = <[Value; 1]>::try_from(csvs).map_err(|all| {
            bad(format!("it has {}, and must have one", text::count(all.len(), CSV)))
        })?;
        let (crds, others) =
            rest.into_iter().partition(|it| it["kind"] == "CustomResourceDefinition");
        let contents = Self { csv, crds, others };
        match contents
            .deployments()
            .iter()
            .find(|it| !is_plain(&word(&it["name"])) || !it["spec"]["template"]["spec"].is_object())
        {
            Some(odd) => Err(bad(format!(
                "the Deployment {:?} has no usable name or pod template",
                word(&odd["name"])
            ))),
            None => Ok(contents),
        }
    }

    /// Some catalogs carry a bundle's ClusterServiceVersion alone.
    pub fn lacks_a_crd(&self) -> bool {
        let owned = items(&self.csv["spec"]["customresourcedefinitions"]["owned"]);
        owned
            .iter()
            .any(|owned| self.crds.iter().all(|crd| crd["metadata"]["name"] != owned["name"]))
    }

    /// Each has a `name` and a `spec`.
    pub fn deployments(&self) -> &[Value] {
        items(&self.csv["spec"]["install"]["spec"]["deployments"])
    }

    pub fn webhooks(&self) -> &[Value] {
        items(&self.csv["spec"]["webhookdefinitions"])
    }

    /// Those that its pods run.
    pub fn images(&self) -> Vec<String> {
        let pods = self.deployments().iter().map(|it| &it["spec"]["template"]["spec"]);
        let containers = pods
            .flat_map(|pod| items(&pod["initContainers"]).iter().chain(items(&pod["containers"])));
        let mut images: Vec<_> = containers.map(|it| word(&it["image"])).collect();
        images.sort();
        images.dedup();
        images
    }

    pub fn digest(&self) -> String {
        text::sha256(&serde_json::to_vec(self).expect("JSON can be written as JSON"))
    }
}
