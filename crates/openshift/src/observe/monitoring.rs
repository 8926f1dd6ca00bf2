//! Asking the cluster's Prometheus for alerts, and for the truth of a risk's query.

use funicular_cluster::{Api, Login, Source};
use funicular_core::{Failure, Result};
use funicular_policy::{Endpoint, Promql};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{Reader, alerts};
use crate::graph::Exposure;
use crate::kinds;
use crate::snapshot::Alert;
use funicular_core::fields::{items, some_word, word};

pub enum Monitoring<'a> {
    Given(&'a Endpoint),
    /// As `oc` does it: the route, with the kubeconfig's token.
    Route(Api),
}

impl<'a> Monitoring<'a> {
    pub async fn find(login: &Login, given: Option<&'a Endpoint>) -> Result<Self> {
        if let Some(endpoint) = given {
            return Ok(Self::Given(endpoint));
        }
        let api = login.api();
        let reader = Reader::new(Source::Live(&api));
        let host = |route: Value| some_word(&route["status"]["ingress"][0]["host"]);
        let host = reader
            .list(kinds::ROUTE.within("openshift-monitoring").named("thanos-querier"), host)
            .await?
            .pop();
        let host = host.ok_or_else(|| Failure::new("the cluster has no route thanos-querier"))?;
        let ingress = reader
            .one(kinds::CONFIG_MAP.within(kinds::MANAGED_NAMESPACE).named("default-ingress-cert"))
            .await?;
        login.at(&host, &word(&ingress["data"]["ca-bundle.crt"])).await.map(Self::Route)
    }

    pub async fn alerts(&self) -> Result<Vec<Alert>> {
        alerts::firing(&self.get("/api/v1/alerts", None).await?)
            .ok_or_else(|| Failure::new("it does not answer as Prometheus does"))
    }

    /// A query must give exactly one sample: 1 for exposed, or 0.
    pub async fn exposure(&self, query: &str) -> Exposure {
        let answer: Value = match self.get("/api/v1/query", Some(query)).await {
            Ok(json) => serde_json::from_str(&json).unwrap_or_default(),
            Err(failure) => return Exposure::Unknown(failure.message),
        };
        let is_partial =
            items(&answer["warnings"]).iter().any(|it| Promql::doubts_samples(&word(it)));
        match items(&answer["data"]["result"]) {
            _ if is_partial => Exposure::Unknown("the answer to its query may be partial".into()),
            [sample] if sample["value"][1] == "0" => Exposure::Clear,
            [sample] if sample["value"][1] == "1" => Exposure::Exposed,
            [_] => Exposure::Unknown("its query gives neither 0 nor 1".into()),
            samples => {
                Exposure::Unknown(format!("its query gives {} samples, not one", samples.len()))
            }
        }
    }

    async fn get(&self, path: &str, query: Option<&str>) -> Result<String> {
        match (self, query) {
            (Self::Given(endpoint), _) => {
                endpoint.fetch(path, query.map(|it| ("query", it)).as_slice()).await
            }
            (Self::Route(api), None) => api.get(path).await,
            (Self::Route(api), Some(query)) => {
                api.get(&format!("{path}?query={}", utf8_percent_encode(query, NON_ALPHANUMERIC)))
                    .await
            }
        }
    }
}
