//! Reading what is installed, from a cluster or from files.

use std::collections::BTreeSet;

use funicular_catalog::Platform;
use funicular_cluster::{Api, Query, Source};
use funicular_core::Result;
use funicular_core::fields::{self, items, label, name, word};
use serde_json::Value;

use crate::state::{
    CatalogSource, ClusterCatalog, Csv, Deployment, Extension, Group, InstallPlan, OWNER_LABELS,
    Record, State, Subscription, UnpackJob,
};
use crate::{crd, kinds};

/// CSVs, InstallPlans and CRDs can run to a megabyte each.
const LARGE_PAGE: u32 = 25;

struct Reader<'a> {
    source: Source<'a>,
    namespace: Option<&'a str>,
    unseen: Vec<String>,
}

/// Everything, with the cluster's id and version.
pub async fn read(source: Source<'_>) -> Result<State> {
    let mut state = Box::pin(within(source, None)).await?;
    let mut reader = Reader { source, namespace: None, unseen: Vec::new() };
    let mut openshift = None;
    if reader.serves(kinds::CLUSTER_VERSION).await? {
        let version = |it: Value| fields::version(&it["status"]["desired"]["version"]);
        openshift = reader.list(kinds::CLUSTER_VERSION, version).await?.pop();
    }
    state.platform = openshift.map(Platform::of);
    if let Source::Live(api) = source {
        state.platform = Some(Platform { kubernetes: api.version().await?, openshift });
        let id = |it: Value| Some(word(&it["metadata"]["uid"]));
        state.cluster_id = reader.list(kinds::NAMESPACE.named("kube-system"), id).await?.concat();
    }
    let owned = state.csvs.iter().filter(|it| !it.is_copy).flat_map(|it| it.crds.clone());
    let recorded =
        state.records.iter().flat_map(|it| &it.objects).filter(|it| it.kind == kinds::CRD.kind);
    let owned: BTreeSet<_> = owned.chain(recorded.map(|it| it.name.clone())).collect();
    if !owned.is_empty() {
        let converted = |it: Value| {
            Some((name(&it), crd::conversion_service(&it)?)).filter(|it| owned.contains(&it.0))
        };
        for (crd, service) in
            reader.list(Query { page: LARGE_PAGE, ..kinds::CRD }, converted).await?
        {
            state
                .dead_conversions
                .extend(dead_service(source, &service).await?.map(|service| (crd, service)));
        }
    }
    state.unseen.append(&mut reader.unseen);
    Ok(state)
}

/// Enough to follow the operators of one namespace. A list that fails is an error.
pub async fn glance(api: &Api, namespace: &str) -> Result<State> {
    let state = Box::pin(within(Source::Live(api), Some(namespace))).await?;
    state
        .unseen
        .first()
        .map_or(Ok(()), |why| Err(funicular_core::Failure::new(why)))
        .map(|()| state)
}

async fn within(source: Source<'_>, namespace: Option<&str>) -> Result<State> {
    let mut reader = Reader { source, namespace, unseen: Vec::new() };
    let mut state = State { is_live: matches!(source, Source::Live(_)), ..State::default() };
    let (has_v0, has_v1) = (
        reader.serves(kinds::SUBSCRIPTION).await?,
        namespace.is_none() && reader.serves(kinds::EXTENSION).await?,
    );
    if has_v0 {
        reader.olm(&mut state).await?;
    }
    if has_v1 {
        state.extensions = reader.list(kinds::EXTENSION, |it| Some(Extension::of(&it))).await?;
        state.cluster_catalogs =
            reader.list(kinds::CLUSTER_CATALOG, |it| ClusterCatalog::of(&it)).await?;
    }
    state.has_olm = if state.is_live { has_v0 || has_v1 } else { !state.is_empty() };
    if namespace.is_none() {
        let query =
            Query { hint: Some(Record::LABEL), ..kinds::CONFIG_MAP.within(Record::NAMESPACE) };
        for record in reader
            .list(query, |it| label(&it, Record::LABEL).is_string().then(|| Record::of(&it)))
            .await?
        {
            record.map_or_else(
                |failure| reader.unseen.push(failure.message),
                |it| state.records.push(it),
            );
        }
    }
    let are_needed =
        [!state.csvs.is_empty(), !state.extensions.is_empty(), !state.records.is_empty()];
    for (key, _) in OWNER_LABELS.into_iter().zip(are_needed).filter(|it| it.1) {
        let (query, mut found) =
            (Query { hint: Some(key), namespace, ..kinds::DEPLOYMENT }, Vec::new());
        let listed = source.each(query, |it| found.extend(Deployment::of(it))).await;
        reader.tolerate(listed)?;
        found.retain(|it| state.deployment(&it.meta.namespace, &it.meta.name).is_none());
        state.deployments.append(&mut found);
    }
    Ok(State { unseen: reader.unseen, ..state })
}

/// Its name, if it is known to have no ready endpoint.
pub async fn dead_service(
    source: Source<'_>,
    (namespace, name): &(String, String),
) -> Result<Option<String>> {
    let labels = [("kubernetes.io/service-name", name.as_str())];
    let (mut is_known, mut is_alive) = (matches!(source, Source::Live(_)), false);
    let look = |slice: Value| {
        is_known = true;
        is_alive |= items(&slice["endpoints"]).iter().any(|it| it["conditions"]["ready"] != false);
    };
    source.each(Query { labels: &labels, ..kinds::ENDPOINTS.within(namespace) }, look).await?;
    Ok((is_known && !is_alive).then(|| format!("{namespace}/{name}")))
}

impl Reader<'_> {
    async fn serves(&self, kind: Query<'_>) -> Result<bool> {
        match self.source {
            Source::Live(api) => api.serves(kind).await,
            Source::Files(_) => Ok(true),
        }
    }

    /// A list that is refused is recorded as unseen.
    fn tolerate(&mut self, listed: Result<()>) -> Result<()> {
        match listed {
            Err(failure) if !failure.transient && matches!(self.source, Source::Live(_)) => {
                self.unseen.push(failure.message)
            }
            other => return other,
        }
        Ok(())
    }

    async fn list<T>(
        &mut self,
        query: Query<'_>,
        mut keep: impl FnMut(Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (query, mut kept) =
            (Query { namespace: query.namespace.or(self.namespace), ..query }, Vec::new());
        let listed = self.source.each(query, |it| kept.extend(keep(it))).await;
        self.tolerate(listed).map(|()| kept)
    }

    async fn olm(&mut self, state: &mut State) -> Result<()> {
        state.subscriptions =
            self.list(kinds::SUBSCRIPTION, |it| Some(Subscription::of(&it))).await?;
        // There can be a copy of every CSV in every namespace.
        let (csvs, read) = (Query { page: LARGE_PAGE, ..kinds::CSV }, |it: Value| {
            Csv::of(&it, &state.subscriptions)
        });
        let mut found = self
            .list(Query { hint: Some("!olm.copiedFrom"), ..csvs }, |it| {
                Some(read(it)).filter(|it| !it.is_copy)
            })
            .await?;
        let troubled: BTreeSet<_> = found
            .iter()
            .filter(|it| it.has_owner_conflict)
            .map(|it| it.meta.namespace.clone())
            .collect();
        for namespace in &troubled {
            found.extend(
                self.list(csvs.within(namespace), |it| Some(read(it)).filter(|it| it.is_copy))
                    .await?,
            );
        }
        state.csvs = found;
        state.plans = self
            .list(Query { page: LARGE_PAGE, ..kinds::INSTALL_PLAN }, |it| {
                Some(InstallPlan::of(&it))
            })
            .await?;
        state.groups = self.list(kinds::GROUP, |it| Some(Group::of(&it))).await?;
        state.sources = self.list(kinds::CATALOG_SOURCE, |it| Some(CatalogSource::of(&it))).await?;
        if state.subscriptions.iter().all(|it| it.condition("BundleUnpackFailed").is_none()) {
            return Ok(());
        }
        // The bundle may be that of a dependency, from any catalog.
        let named = state.subscriptions.iter().filter_map(|it| it.catalog.split('/').next());
        for namespace in
            named.chain(state.sources.iter().map(|it| &*it.meta.namespace)).collect::<BTreeSet<_>>()
        {
            state.unpacks.extend(
                self.list(kinds::JOB.within(namespace), |it| UnpackJob::unfinished(&it)).await?,
            );
        }
        Ok(())
    }
}
