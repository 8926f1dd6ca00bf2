//! A real cluster, as a store of objects of any kind.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use funicular_cluster::workload::Workload;
use funicular_cluster::{Api, Query, Reach, Source, is_unserved};
use funicular_core::{Failure, ObjectName, Resource, Result, fields};
use funicular_release::{Chart, Helm};
use serde_json::Value;

use crate::Store;

/// What the API says of an unknown field, or a value of the wrong type.
pub const MISFIT: &str = "failed to create typed patch object";
pub const UNSERVED: &str = "the cluster does not serve";

pub struct Live<'a> {
    cluster: &'a dyn Reach,
    helm: Helm,
    /// Only those that were found, by `apiVersion` and kind.
    kinds: RefCell<HashMap<(String, String), Kind>>,
}

#[derive(Clone)]
struct Kind {
    api_version: String,
    name: String,
    plural: String,
    is_namespaced: bool,
}

impl Kind {
    fn everywhere(&self) -> Query<'_> {
        Query::new(&self.api_version, &self.name, &self.plural)
    }

    fn around<'a>(&'a self, object: &'a ObjectName) -> Query<'a> {
        if self.is_namespaced {
            self.everywhere().within(object.key()[2])
        } else {
            self.everywhere()
        }
    }
}

/// What the server says at a path of its discovery, or null.
async fn discover(api: &Api, path: &str) -> Result<Value> {
    let root = if path == "v1" { "api" } else { "apis" };
    match api.get(&format!("/{root}/{path}")).await {
        Err(failure) if is_unserved(&failure) => Ok(Value::Null),
        answer => serde_json::from_str(&answer?)
            .map_err(|error| Failure::cannot(format!("read what {path} serves"), &error)),
    }
}

impl<'a> Live<'a> {
    pub fn new(cluster: &'a dyn Reach, helm: Helm) -> Self {
        Self { cluster, helm, kinds: RefCell::default() }
    }

    async fn kind(&self, api: &Api, api_version: &str, kind: &str) -> Result<Option<Kind>> {
        let key = (api_version.to_owned(), kind.to_owned());
        if let Some(known) = self.kinds.borrow().get(&key) {
            return Ok(Some(known.clone()));
        }
        let served = discover(api, api_version).await?;
        let is_it = |it: &&Value| it["kind"] == kind && !fields::word(&it["name"]).contains('/');
        let found = fields::items(&served["resources"]).iter().find(is_it).map(|it| Kind {
            api_version: api_version.to_owned(),
            name: kind.to_owned(),
            plural: fields::word(&it["name"]),
            is_namespaced: it["namespaced"] == true,
        });
        self.kinds.borrow_mut().extend(found.clone().map(|found| (key, found)));
        Ok(found)
    }

    async fn served(&self, api: &Api, name: &ObjectName) -> Result<Kind> {
        let unserved =
            || Failure::transient(format!("{UNSERVED} {} in {}", name.kind, name.api_version));
        self.kind(api, &name.api_version, &name.kind).await?.ok_or_else(unserved)
    }

    async fn write(&self, object: &Value, is_rehearsal: bool) -> Result<()> {
        let (api, name) = (self.cluster.reach().await?, ObjectName::of(object));
        let kind = self.served(&api, &name).await?;
        let query = kind.around(&name);
        let written = if is_rehearsal {
            api.rehearse(query, object).await
        } else {
            api.apply(query, object).await
        };
        written.map_err(|failure| {
            // Each API server learns of a new definition by itself. It calls a misfit with one an
            // internal error, though that never passes.
            let is_misfit = failure.message.contains(MISFIT);
            Failure {
                transient: !is_misfit && (failure.transient || is_unserved(&failure)),
                ..failure
            }
        })
    }
}

impl Store for Live<'_> {
    async fn read(&self, name: &ObjectName) -> Result<Option<Value>> {
        let api = self.cluster.reach().await?;
        let known = self.kind(&api, &name.api_version, &name.kind).await?;
        if let Some(kind) = &known
            && let Some(found) = api.read(kind.around(name), &name.name).await?
        {
            return Ok(Some(found));
        }
        // The object outlives the version of its API in which it was written.
        self.kinds.borrow_mut().remove(&(name.api_version.clone(), name.kind.clone()));
        if name.group().is_empty()
            || self.kind(&api, &name.api_version, &name.kind).await?.is_some()
        {
            return Ok(None);
        }
        for version in fields::items(&discover(&api, name.group()).await?["versions"]) {
            if let Some(kind) =
                self.kind(&api, &fields::word(&version["groupVersion"]), &name.kind).await?
            {
                return api.read(kind.around(name), &name.name).await;
            }
        }
        Ok(None)
    }

    async fn list(
        &self,
        api_version: &str,
        kind: &str,
        labels: &[(&str, &str)],
    ) -> Result<Vec<Value>> {
        let (api, mut found) = (self.cluster.reach().await?, Vec::new());
        let Some(served) = self.kind(&api, api_version, kind).await? else { return Ok(found) };
        let query = Query { labels, only_metadata: api_version == "v1", ..served.everywhere() };
        let keep = |mut object: Value| {
            (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
            found.push(object);
        };
        Source::Live(&api).each(query, keep).await.map(|()| found)
    }

    async fn apply(&self, object: &Value) -> Result<()> {
        self.write(object, false).await
    }

    async fn rehearse(&self, object: &Value) -> Result<()> {
        self.write(object, true).await
    }

    async fn merge(&self, name: &ObjectName, patch: &Value) -> Result<()> {
        let api = self.cluster.reach().await?;
        api.merge(self.served(&api, name).await?.around(name), &name.name, patch).await
    }

    async fn delete(&self, read: &Value) -> Result<()> {
        let (api, name) = (self.cluster.reach().await?, ObjectName::of(read));
        api.delete_as(self.served(&api, &name).await?.around(&name), read).await
    }

    async fn lacking(&self, resource: &Resource) -> Result<Option<String>> {
        for (server, api) in self.cluster.reach_each().await? {
            let served = discover(&api, &resource.api_version)
                .await
                .map_err(|failure| failure.about(&server))?;
            if fields::items(&served["resources"]).iter().all(|it| it["name"] != resource.plural) {
                return Ok(Some(server));
            }
        }
        Ok(None)
    }

    async fn explain(&self, workload: &Value) -> Result<Option<String>> {
        match Workload::of(workload) {
            Some(workload) => workload.laggard(&self.cluster.reach().await?).await,
            None => Ok(None),
        }
    }

    async fn helm(
        &self,
        arguments: &[&str],
        chart: Option<&Chart>,
        limit: Duration,
    ) -> Result<String> {
        // Helm 4 applies server-side, and would stop at a field that someone has changed.
        let forces = arguments.first() == Some(&"upgrade") && self.helm.major_version().await? > 3;
        let arguments =
            [arguments, if forces { &["--server-side=true", "--force-conflicts"] } else { &[] }]
                .concat();
        let api = self.cluster.reach().await?;
        api.relay(async |server| self.helm.run(&arguments, chart, Some(server), limit).await)
            .await?
    }
}
