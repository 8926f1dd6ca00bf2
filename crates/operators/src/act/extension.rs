//! Driving OLM v1.

use funicular_catalog::Version;
use funicular_cluster::{Query, Source};
use funicular_core::{Failure, Result, fields};
use funicular_engine::Context;
use serde_json::json;

use super::hold::{self, existing};
use super::{Acting, rollout};
use crate::kinds;
use crate::observe::state;
use crate::site::Site;
use crate::state::{Extension, OWNER_LABELS};

impl Acting<'_> {
    /// Pinned in the same request, so that OLM does not go on to what the new channel has.
    pub(super) async fn switch_extension(
        &self,
        name: &str,
        channel: &str,
        cx: &Context,
    ) -> Result<()> {
        hold::pin(
            &self.api().await?,
            name,
            None,
            json!({ "channels": [channel] }),
            self.snapshot.wish.run(),
            cx,
        )
        .await
    }

    pub(super) async fn pin(
        &self,
        site: &Site,
        package: &str,
        bundle: &str,
        version: &Version,
        cx: &Context,
    ) -> Result<()> {
        let (api, name) = (self.api().await?, site.subject(package));
        let is_pinned = Extension::of(&existing(&api, kinds::EXTENSION, &name).await?).range
            == version.to_string();
        if let Some(contents) = self.snapshot.contents(site, bundle).filter(|_| !is_pinned) {
            let state = state::read(Source::Live(&api)).await?;
            self.check_again(&api, &state, site, bundle, contents.clone()).await?;
        }
        hold::pin(&api, &name, Some(version), json!({}), self.snapshot.wish.run(), cx).await
    }

    pub(super) async fn await_extension(
        &self,
        name: &str,
        version: &Version,
        cx: &Context,
    ) -> Result<()> {
        let objection = async || {
            let api = self.api().await?;
            let extension = Extension::of(&existing(&api, kinds::EXTENSION, name).await?);
            match extension.trouble().filter(|_| extension.is_current) {
                Some(it) if it.reason == "Blocked" => {
                    return Err(Failure::new(format!("OLM has given {name} up: {}", it.why())));
                }
                Some(it) => return Ok(Some(it.why().to_owned())),
                None if extension
                    .installed
                    .as_ref()
                    .is_none_or(|it| it.1.cmp_precedence(version).is_ne()) =>
                {
                    return Ok(Some("OLM has not installed it yet".into()));
                }
                None => {}
            }
            let (labels, mut own) = ([(OWNER_LABELS[1], name)], Vec::new());
            let query = Query {
                labels: &labels,
                ..kinds::DEPLOYMENT.within(&extension.namespace).metadata()
            };
            Source::Live(&api).each(query, |it| own.push(fields::name(&it))).await?;
            rollout::lack(&api, &extension.namespace, &own).await
        };
        rollout::steadily(cx, &format!("{name} {version}"), objection).await
    }
}
