//! Lists of objects, from a cluster's API or from files, so that one reader serves both.

use funicular_core::{Failure, Result};
use kube::api::ListParams;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::api::{PAGE, call};
use crate::{Api, Documents};

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Live(&'a Api),
    Files(&'a Documents),
}

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub plural: &'a str,
    pub namespace: Option<&'a str>,
    /// With one, no other object is read.
    pub name: Option<&'a str>,
    /// With one, only the pods of that node.
    pub node: Option<&'a str>,
    /// Each must have its value.
    pub labels: &'a [(&'a str, &'a str)],
    /// A label selector that spares a server from sending the rest. Files are not filtered by it.
    pub hint: Option<&'a str>,
    /// The server then sends nothing else, and so no Secret's data.
    pub only_metadata: bool,
    pub page: u32,
    /// Whatever lies beyond so many pages is not read.
    pub most_pages: usize,
}

#[derive(Deserialize)]
struct Page<K> {
    items: Option<Vec<K>>,
    #[serde(default)]
    metadata: kube::core::ListMeta,
}

impl<'a> Query<'a> {
    pub const fn new(api_version: &'a str, kind: &'a str, plural: &'a str) -> Self {
        Self {
            api_version,
            kind,
            plural,
            namespace: None,
            name: None,
            node: None,
            labels: &[],
            hint: None,
            only_metadata: false,
            page: PAGE,
            most_pages: usize::MAX,
        }
    }

    pub const fn of<K: k8s_openapi::Resource>() -> Self {
        Self::new(K::API_VERSION, K::KIND, K::URL_PATH_SEGMENT)
    }

    pub const fn metadata(self) -> Self {
        Self { only_metadata: true, ..self }
    }

    pub const fn within(self, namespace: &'a str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    pub const fn named(self, name: &'a str) -> Self {
        Self { name: Some(name), ..self }
    }

    pub(crate) fn path(&self) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let within = self.namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        format!("/{root}/{}{within}/{}", self.api_version, self.plural)
    }
}

impl Source<'_> {
    /// Shows `visit` each object in turn, and holds no more than a page of them.
    pub async fn each<K: DeserializeOwned>(
        self,
        query: Query<'_>,
        mut visit: impl FnMut(K),
    ) -> Result<()> {
        let api = match self {
            Self::Live(api) => api,
            Self::Files(documents) => return documents.each(&query, visit),
        };
        let labels: Vec<_> = query
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .chain(query.hint.map(str::to_owned))
            .collect();
        let mut params = ListParams::default().limit(query.page);
        params.label_selector = (!labels.is_empty()).then(|| labels.join(","));
        let name = query.name.map(|name| format!("metadata.name={name}"));
        params.field_selector = name.or(query.node.map(|node| format!("spec.nodeName={node}")));
        let (action, resource) =
            (format!("list {}", query.plural), kube::core::Request::new(query.path()));
        for _ in 0..query.most_pages {
            let request = if query.only_metadata {
                resource.list_metadata(&params)
            } else {
                resource.list(&params)
            };
            let request = request.map_err(|error| Failure::cannot(&action, &error))?;
            let page: Page<K> = call(&action, api.client.request(request)).await?;
            page.items.into_iter().flatten().for_each(&mut visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// What `keep` makes of each object of a built-in kind.
    pub(crate) async fn list<K: k8s_openapi::Resource + DeserializeOwned, T>(
        self,
        mut keep: impl FnMut(K) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut kept = Vec::new();
        self.each(Query::of::<K>(), |object| kept.extend(keep(object))).await.map(|()| kept)
    }
}

/// The group of an `apiVersion`; empty for the core group.
pub(crate) fn group(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}
