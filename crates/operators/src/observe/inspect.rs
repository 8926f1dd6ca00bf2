//! What a bundle would meet in the cluster. Each move is judged as those before it leave things.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use funicular_catalog::{Bundle, Contents, Limits, Platform};
use funicular_cluster::{Api, Query, Source};
use funicular_core::Result;
use funicular_core::fields::{items, label, name, some_word, word};
use funicular_oci::Presence;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, json};

use super::in_plan;
use super::state::dead_service;
use crate::Wish;
use crate::crd::{self, Change, Schema};
use crate::kinds::{self, Reference};
use crate::render::{self, Certificate, Placement};
use crate::site::Site;
use crate::state::{self, State};

#[derive(Default)]
pub struct Evidence {
    pub contents: Option<Arc<Contents>>,
    /// Why there are no contents.
    pub unseen: Option<String>,
    /// Why the cluster's version is not one for it.
    pub unsupported: Option<String>,
    /// Those that exist, and would change.
    pub crds: Vec<Change>,
    /// The Deployments whose selector changes.
    pub recreated: Vec<String>,
    pub images: Vec<(String, Presence)>,

    // These are only for what funicular installs itself.
    pub placement: Placement,
    /// Why it cannot be rendered.
    pub refusal: Option<String>,
    pub unserved: Vec<Reference>,
    /// Its objects that exist and are not its own, each with who manages it, if anyone says so.
    pub foreign: Vec<(Reference, Option<String>)>,
    /// The CRDs that it would leave without their conversion webhook.
    pub orphaned: Vec<String>,
}

pub struct Inspector<'a> {
    source: Option<Source<'a>>,
    state: &'a State,
    wish: &'a Wish,
    crds: HashMap<String, Value>,
    selectors: HashMap<(String, String), LabelSelector>,
    owners: BTreeMap<Reference, String>,
}

/// What the bundles of failed InstallPlans would meet now.
pub async fn failed_plans(
    source: Source<'_>,
    state: &State,
) -> Result<Vec<((Site, String), Evidence)>> {
    let (wish, mut found) = (Wish::default(), Vec::new());
    for subscription in &state.subscriptions {
        let Some(plan) = state.plan_of(subscription).filter(|it| it.has_failed()) else { continue };
        let site = Site::Namespace(plan.meta.namespace.clone());
        for name in &plan.bundles {
            let Some(contents) = in_plan(source, &plan.meta, name).await? else { continue };
            let bundle =
                Bundle::bare(name, &subscription.package, funicular_catalog::Version::new(0, 0, 0));
            let evidence = Inspector::new(Some(source), state, &wish)
                .inspect(&site, &bundle, Ok(Arc::new(contents)), None)
                .await?;
            found.push(((site.clone(), name.clone()), evidence));
        }
    }
    Ok(found)
}

/// With the resources that exist under `live`, which may be an earlier definition than `before`.
pub async fn change(
    source: Source<'_>,
    live: Option<&Value>,
    before: Value,
    after: Value,
) -> Result<Change> {
    let mut change = Change { before, after, ..Change::default() };
    let Some(live) = live else { return Ok(change) };
    if let Some(service) = crd::conversion_service(live) {
        change.dead_webhook = dead_service(source, &service).await?;
    }
    let [group, kind, plural] = ["/spec/group", "/spec/names/kind", "/spec/names/plural"]
        .map(|it| live.pointer(it).map(word).unwrap_or_default());
    let mut misfits = BTreeSet::new();
    // Without a webhook, the next write keeps only what the new storage version has a place for.
    let kept_at = Some(crd::storage(&change.after)).filter(|_| !crd::has_webhook(&change.after));
    for version in crd::served(live) {
        let schemas = [Some(&version), kept_at.as_ref()].map(|version| {
            let source = crd::schema(&change.after, version?);
            source.is_object().then(|| Schema::new(source))
        });
        let (own, kept) = match schemas.map(Option::transpose) {
            [Ok(own), Ok(kept)] => (own, kept),
            [Err(why), _] | [_, Err(why)] => {
                let unread = Some(format!("its new schema cannot be used: {why}"));
                return Ok(Change { unread, ..change });
            }
        };
        let mut count = 0;
        let look = |resource: Value| {
            count += 1;
            let judge = |schema: &Schema| schema.misfits(resource.clone());
            misfits.extend(
                own.iter()
                    .flat_map(judge)
                    .chain(kept.iter().flat_map(judge).filter(|it| it.is_loss)),
            );
        };
        match source.each(Query::new(&format!("{group}/{version}"), &kind, &plural), look).await {
            Err(failure) if !failure.transient || crd::has_webhook(live) => {
                change.unread = Some(failure.message)
            }
            listed => listed?,
        }
        change.resources = change.resources.max(count);
    }
    Ok(Change { misfits: misfits.into_iter().collect(), ..change })
}

/// Who says that an object is theirs.
pub fn manager(object: &Value) -> Option<String> {
    let said = |key| some_word(label(object, key));
    let is_olms = ["olm.owner", "olm.managed", "olm.operatorframework.io/owner-name"]
        .into_iter()
        .any(|key| said(key).is_some());
    let is_helms =
        !funicular_core::fields::annotation(object, "meta.helm.sh/release-name").is_null();
    said(kinds::OWNER).or(is_olms.then(|| "OLM".into())).or(is_helms.then(|| "Helm".into()))
}

impl<'a> Inspector<'a> {
    pub fn new(source: Option<Source<'a>>, state: &'a State, wish: &'a Wish) -> Self {
        Self {
            source,
            state,
            wish,
            crds: HashMap::new(),
            selectors: HashMap::new(),
            owners: BTreeMap::new(),
        }
    }

    pub async fn inspect(
        &mut self,
        site: &Site,
        bundle: &Bundle,
        contents: Result<Arc<Contents>>,
        platform: Option<Platform>,
    ) -> Result<Evidence> {
        let contents = match contents {
            Err(failure) if failure.transient => return Err(failure),
            Err(failure) => {
                return Ok(Evidence { unseen: Some(failure.message), ..Evidence::default() });
            }
            Ok(contents) => contents,
        };
        let limits = Limits {
            min_kubernetes: some_word(&contents.csv["spec"]["minKubeVersion"]),
            ..Limits::default()
        };
        let mut evidence = Evidence {
            unsupported: platform.and_then(|it| limits.against(it)),
            ..Evidence::default()
        };
        let (mut crds, namespace) =
            (contents.crds.clone(), site.namespace_of(self.state, self.wish, &bundle.package));
        if *site == Site::Cluster {
            let watched = if self.wish.packages.contains_key(&bundle.package) {
                &self.wish.watched[..]
            } else {
                &[]
            };
            evidence.placement =
                match self.state.record(&bundle.package).filter(|it| it.current.is_some()) {
                    Some(record) => {
                        Placement { namespace: namespace.clone(), watched: record.watched.clone() }
                    }
                    None => Placement::choose(&namespace, watched, &contents),
                };
            match render::render(&contents, &evidence.placement) {
                Err(why) => evidence.refusal = Some(why),
                Ok(mut objects) => {
                    for deployment in render::serving_deployments(&contents) {
                        render::secure(
                            &mut objects,
                            &namespace,
                            &deployment,
                            &Certificate::default(),
                        );
                    }
                    crds = objects
                        .iter()
                        .filter(|it| it["kind"] == kinds::CRD.kind)
                        .cloned()
                        .collect();
                    self.claim(&bundle.package, &objects, &mut evidence).await?;
                }
            }
        } else {
            // OLM adds the conversion itself.
            let converted: Vec<_> =
                contents.webhooks().iter().flat_map(|it| items(&it["conversionCRDs"])).collect();
            for crd in crds
                .iter_mut()
                .filter(|it| converted.contains(&&it["metadata"]["name"]) && it["spec"].is_object())
            {
                crd["spec"]["conversion"] = json!({ "strategy": "Webhook" });
            }
        }
        for crd in crds.into_iter().filter(|it| it["apiVersion"] == kinds::CRD.api_version) {
            evidence.crds.extend(self.change_to(crd).await?);
        }
        for described in contents.deployments() {
            let (name, selector) =
                (word(&described["name"]), state::selector(&described["spec"]["selector"]));
            let live = self.state.deployment(&namespace, &name).map(|it| it.selector.clone());
            if self
                .selectors
                .insert((namespace.clone(), name.clone()), selector.clone())
                .or(live)
                .is_some_and(|it| it != selector)
            {
                evidence.recreated.push(name);
            }
        }
        Ok(Evidence { contents: Some(contents), ..evidence })
    }

    async fn change_to(&mut self, after: Value) -> Result<Option<Change>> {
        let (name, mut live) = (name(&after), None);
        if let Some(source) = self.source {
            source.each(kinds::CRD.named(&name), |it: Value| live = Some(it)).await?;
        }
        let Some(before) = self.crds.get(&name).or(live.as_ref()).cloned() else {
            self.crds.insert(name, Change { after, ..Change::default() }.outcome());
            return Ok(None);
        };
        if ["versions", "scope"].iter().all(|&key| before["spec"][key] == after["spec"][key]) {
            return Ok(None);
        }
        let change = match self.source {
            Some(source) => change(source, live.as_ref(), before, after).await?,
            None => Change { before, after, ..Change::default() },
        };
        self.crds.insert(name, change.outcome());
        Ok(Some(change))
    }

    async fn claim(
        &mut self,
        package: &str,
        objects: &[Value],
        evidence: &mut Evidence,
    ) -> Result<()> {
        let references: Vec<_> = objects.iter().map(Reference::to).collect();
        for reference in &references {
            match (self.owners.insert(reference.clone(), package.to_owned()), self.source) {
                (Some(other), _) if other != package => {
                    evidence.foreign.push((reference.clone(), Some(other)))
                }
                (_, Some(Source::Live(api))) if !api.serves(reference.query()).await? => {
                    evidence.unserved.push(reference.clone())
                }
                (None, Some(Source::Live(api))) => {
                    let manager =
                        api.read(reference.query(), &reference.name).await?.map(|it| manager(&it));
                    evidence.foreign.extend(
                        manager
                            .filter(|it| it.as_deref() != Some(package))
                            .map(|it| (reference.clone(), it)),
                    );
                }
                _ => {}
            }
        }
        if let Some(Source::Live(api)) = self.source {
            evidence.orphaned = self.orphaned(api, package, &references).await?;
        }
        Ok(())
    }

    /// A CRD that a version drops stays, but the Service that it converts with does not.
    async fn orphaned(&self, api: &Api, package: &str, kept: &[Reference]) -> Result<Vec<String>> {
        let recorded = self.state.record(package).into_iter().flat_map(|it| &it.objects);
        let mut orphaned = Vec::new();
        for dropped in recorded.filter(|it| it.kind == kinds::CRD.kind && !kept.contains(it)) {
            let service = api
                .read(kinds::CRD, &dropped.name)
                .await?
                .and_then(|it| crd::conversion_service(&it));
            if service.is_some_and(|(_, name)| {
                !kept.iter().any(|it| it.kind == "Service" && it.name == name)
            }) {
                orphaned.push(dropped.name.clone());
            }
        }
        Ok(orphaned)
    }
}
