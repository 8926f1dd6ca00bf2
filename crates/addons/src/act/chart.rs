//! A component's chart, through the real Helm, so that `helm list` and `helm rollback` go on working.

use funicular_core::{Failure, HelmRelease, ObjectName, Result, fields};
use funicular_engine::{Context, Seen};
use funicular_release::Chart;
use serde_json::{Value, json};

use super::Acting;
use crate::Store;
use crate::record::Entry;

impl<S: Store> Acting<'_, S> {
    /// Returns what Helm then looks after.
    pub(super) async fn apply_chart(
        &self,
        chart: &Chart,
        recorded: &[Entry],
        was_under_way: bool,
        cx: &Context,
    ) -> Result<Vec<Entry>> {
        let HelmRelease { name, namespace } = &chart.release;
        let revisions = self.revisions(&chart.release, cx).await?;
        // Helm that was cut off leaves a revision that shuts every later one out.
        for revision in revisions.iter().filter(|it| {
            was_under_way && fields::word(fields::label(it, "status")).starts_with("pending")
        }) {
            cx.note(format!(
                "removing {}, which an interrupted run left pending",
                fields::name(revision)
            ))
            .await;
            self.delete(&ObjectName::of(revision), cx).await?;
        }
        let mut earlier = recorded.iter().filter(|it| it.by_helm).cloned().collect::<Vec<_>>();
        if revisions.iter().any(|it| fields::label(it, "status") == "deployed") {
            earlier.extend(self.objects_of(&chart.release, cx).await?);
        }
        self.shield_from_helm(&earlier, &chart.release, cx).await?;

        cx.stop.check()?;
        let timeout = format!("--timeout={}s", cx.patience.idle.as_secs());
        let arguments = [
            "upgrade",
            "--install",
            "--create-namespace",
            "--skip-crds",
            "--reset-values",
            &timeout,
            name,
        ];
        self.run_helm(&arguments, Some(chart), cx).await.map_err(|failure| {
            failure.or_remedy(format!("Correct the chart or its values; `helm history -n {namespace} {name}` shows what Helm did."))
        })?;
        self.objects_of(&chart.release, cx).await
    }

    /// Helm's hooks can take long, and it says nothing meanwhile.
    pub(super) async fn run_helm(
        &self,
        arguments: &[&str],
        chart: Option<&Chart>,
        cx: &Context,
    ) -> Result<String> {
        let mut helm = Box::pin(self.addons.store.helm(arguments, chart, cx.patience.limit));
        let look = async || match tokio::time::timeout(std::time::Duration::from_secs(2), &mut helm)
            .await
        {
            Ok(ended) => Ok(Seen::Done(ended)),
            Err(_) => Ok(Seen::Queued(format!("helm {} is running", arguments[0]))),
        };
        cx.wait("Helm", look).await.flatten()
    }

    /// Their metadata.
    pub(super) async fn revisions(
        &self,
        release: &HelmRelease,
        cx: &Context,
    ) -> Result<Vec<Value>> {
        let list = async |store: &S| {
            store.list("v1", "Secret", &[("owner", "helm"), ("name", &release.name)]).await
        };
        let mut revisions = self.ask("Helm's history", cx, list).await?;
        revisions.retain(|it| fields::namespace(it) == release.namespace);
        Ok(revisions)
    }

    pub(super) async fn objects_of(
        &self,
        HelmRelease { name, namespace }: &HelmRelease,
        cx: &Context,
    ) -> Result<Vec<Entry>> {
        let manifest =
            self.run_helm(&["get", "manifest", name, "--namespace", namespace], None, cx).await?;
        let names = Chart::objects_in(&manifest, namespace)
            .ok_or_else(|| Failure::new("what Helm has installed cannot be read"))?;
        Ok(names.into_iter().map(|it| Entry::new(it, true)).collect())
    }

    /// Helm deletes whatever a chart drops, unless the live object asks it not to.
    async fn shield_from_helm(
        &self,
        entries: &[Entry],
        own: &HelmRelease,
        cx: &Context,
    ) -> Result<()> {
        let keep = json!({ "metadata": { "annotations": { "helm.sh/resource-policy": "keep" } } });
        for live in self.precious(entries, Some(own), cx).await? {
            if fields::annotation(&live, "helm.sh/resource-policy") != "keep" {
                self.ask("a mark for Helm", cx, async |store| {
                    store.merge(&ObjectName::of(&live), &keep).await
                })
                .await?;
            }
        }
        Ok(())
    }
}
