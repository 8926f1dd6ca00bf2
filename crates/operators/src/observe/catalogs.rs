//! The catalogs that the user named, or else the cluster's own. Each is read once.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use funicular_catalog::{Catalog, Contents, read};
use funicular_cluster::Api;
use funicular_core::{Failure, Image, Result};
use funicular_oci::{Presence, Registries};
use tempfile::TempDir;

use super::registry_api;
use crate::site::Site;
use crate::state::{CatalogSource, ClusterCatalog, State};

const CONFIGS_LABEL: &str = "operators.operatorframework.io.index.configs.v1";

#[derive(Default)]
pub struct Library {
    /// Folders, files or images.
    named: Vec<String>,
    pub(super) registries: Registries,
    read: RefCell<HashMap<String, Arc<Catalog>>>,
    /// A catalog's files hold its bundles' manifests, so they stay for as long as it does.
    folders: RefCell<Vec<TempDir>>,
    /// By catalog, and bundle.
    pub(super) fetched: RefCell<HashMap<(String, String), Arc<Contents>>>,
    images: RefCell<HashMap<String, Presence>>,
}

impl Library {
    pub fn new(named: Vec<String>, registries: Registries) -> Self {
        Self { named, registries, ..Self::default() }
    }

    pub fn has_named(&self) -> bool {
        !self.named.is_empty()
    }

    pub async fn named(&self) -> Result<Vec<Arc<Catalog>>> {
        let mut catalogs = Vec::new();
        for name in &self.named {
            catalogs.push(self.once(name, self.of_user(name)).await?);
        }
        Ok(catalogs)
    }

    /// The preferred first, and the names of those that could not be read, each with why.
    pub(super) async fn catalogs(
        &self,
        api: Option<&Api>,
        state: &State,
    ) -> Result<(Vec<Arc<Catalog>>, BTreeMap<String, String>)> {
        let Some(api) = api.filter(|_| self.named.is_empty()) else {
            return Ok((self.named().await?, BTreeMap::new()));
        };
        let mut outcomes = Vec::new();
        let sites: BTreeSet<_> = state
            .subscriptions
            .iter()
            .map(|it| Site::Namespace(it.meta.namespace.clone()))
            .collect();
        for source in state
            .sources
            .iter()
            .filter(|it| sites.iter().any(|site| site.sees(state, &it.full_name())))
        {
            let name = source.full_name();
            outcomes.push((
                Reverse(source.priority),
                self.once(&name, self.of_source(api, source, state)).await,
                name,
            ));
        }
        for catalog in state.cluster_catalogs.iter().filter(|_| !state.extensions.is_empty()) {
            outcomes.push((
                Reverse(catalog.priority),
                self.once(&catalog.name, self.of_cluster(api, catalog)).await,
                catalog.name.clone(),
            ));
        }
        outcomes.sort_by_key(|it| it.0);
        let (mut catalogs, mut unread) = (Vec::new(), BTreeMap::new());
        for (_, outcome, name) in outcomes {
            outcome.map_or_else(
                |failure| drop(unread.insert(name, failure.message)),
                |it| catalogs.push(it),
            );
        }
        Ok((catalogs, unread))
    }

    pub(super) fn at_hand(&self) -> Vec<Arc<Catalog>> {
        self.read.borrow().values().cloned().collect()
    }

    /// Those that are not known to be there. With registries off, that is only the malformed.
    pub(crate) async fn images(
        &self,
        names: impl Iterator<Item = String>,
    ) -> Vec<(String, Presence)> {
        let mut doubtful = Vec::new();
        for name in names {
            let known = self.images.borrow().get(&name).cloned();
            let presence = match (known, name.parse::<Image>()) {
                (Some(known), _) => known,
                (_, Err(_)) => Presence::Missing,
                _ if self.registries.are_off => continue,
                (_, Ok(image)) => self.registries.presence(&image).await,
            };
            self.images.borrow_mut().insert(name.clone(), presence.clone());
            doubtful.extend((presence != Presence::There).then_some((name, presence)));
        }
        doubtful
    }

    async fn once(
        &self,
        name: &str,
        load: impl Future<Output = Result<Catalog>>,
    ) -> Result<Arc<Catalog>> {
        if let Some(known) = self.read.borrow().get(name) {
            return Ok(known.clone());
        }
        let catalog = Arc::new(Box::pin(load).await?);
        self.read.borrow_mut().insert(name.to_owned(), catalog.clone());
        Ok(catalog)
    }

    async fn of_user(&self, name: &str) -> Result<Catalog> {
        // A mistyped folder must not become a request to a public registry.
        let is_image = |it: &Image| {
            it.location().0.is_some()
                && name.rsplit('/').next().is_some_and(|it| it.contains([':', '@']))
        };
        match name.strip_prefix("docker://").unwrap_or(name).parse().ok().filter(is_image) {
            _ if Path::new(name).exists() => read_apart(name, Path::new(name)).await,
            Some(image) => self.of_image(name, &image).await,
            None => Err(Failure::new(format!("the catalog {name} is no file or folder"))
                .remedy("Check the path. An image needs its registry and a tag, as in registry.example.com/catalog:v1.")),
        }
    }

    async fn of_image(&self, name: &str, image: &Image) -> Result<Catalog> {
        let opened = self.registries.open(image).await?;
        let folder = opened.labels.get(CONFIGS_LABEL).ok_or_else(|| {
            Failure::new(format!("{image} is no file-based catalog"))
                .remedy("Convert a SQLite index with `opm migrate`, and name the folder.")
        })?;
        let folder = opened.unpack(folder).await?;
        let catalog = read_apart(name, folder.path()).await;
        self.folders.borrow_mut().push(folder);
        catalog
    }

    /// What the cluster serves may be older than the image's tag, so it comes first.
    async fn or_image(
        &self,
        served: Result<Catalog>,
        name: &str,
        image: Option<&String>,
    ) -> Result<Catalog> {
        match (served, image.and_then(|it| it.parse().ok())) {
            (Err(first), Some(image)) => self
                .of_image(name, &image)
                .await
                .map_err(|second| Failure::new(format!("{first}; {second}"))),
            (served, _) => served,
        }
    }

    async fn of_source(&self, api: &Api, source: &CatalogSource, state: &State) -> Result<Catalog> {
        let name = &source.full_name();
        let served = registry_api::read(api, source, state, &self.registries.plain).await.map(
            |(catalog, contents)| {
                self.fetched.borrow_mut().extend(
                    contents.into_iter().map(|(bundle, it)| ((name.clone(), bundle), Arc::new(it))),
                );
                catalog
            },
        );
        self.or_image(served, name, source.image.as_ref()).await
    }

    async fn of_cluster(&self, api: &Api, catalog: &ClusterCatalog) -> Result<Catalog> {
        let served = async {
            let path = catalog
                .url
                .as_deref()
                .and_then(proxy_path)
                .ok_or_else(|| Failure::new("it is not served"))?;
            let no_room = |error| Failure::cannot("keep the catalog in a file", &error);
            let folder = funicular_files::private_folder().map_err(no_room)?;
            let file = folder.path().join("catalog.json");
            api.download(&path, &mut std::fs::File::create(&file).map_err(no_room)?).await?;
            self.folders.borrow_mut().push(folder);
            read_apart(&catalog.name, &file).await
        };
        self.or_image(served.await, &catalog.name, catalog.image.as_ref()).await
    }
}

/// A large one takes seconds, in which other clusters' runs and a replica's Lease must go on.
async fn read_apart(name: &str, path: &Path) -> Result<Catalog> {
    let (name, path) = (name.to_owned(), path.to_owned());
    funicular_engine::apart(move || read::catalog(&name, &path)).await
}

/// From `https://NAME.NAMESPACE.svc/PATH`, the API server's way to all that catalogd serves there.
fn proxy_path(url: &str) -> Option<String> {
    let url: http::Uri = url.parse().ok()?;
    let (scheme, [service, namespace, "svc", ..]) =
        (url.scheme_str()?, &url.host()?.split('.').collect::<Vec<_>>()[..])
    else {
        return None;
    };
    let port = url.port_u16().unwrap_or(if scheme == "http" { 80 } else { 443 });
    let path = Some(url.path().trim_end_matches('/')).filter(|it| !it.contains(".."))?;
    Some(format!(
        "/api/v1/namespaces/{namespace}/services/{scheme}:{service}:{port}/proxy{path}/api/v1/all"
    ))
}
