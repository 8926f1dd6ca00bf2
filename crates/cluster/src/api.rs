//! A connection to one Kubernetes server. Every request has a deadline, and none is retried here.

use std::fmt::{Debug, Display};
use std::time::Duration;

use funicular_core::{Failure, Result, Version, text};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::api::ListParams;
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::DeserializeOwned;

use crate::kubeconfig::only_embedded;

const TIMEOUT: Duration = Duration::from_secs(30);
/// For questions that a healthy process answers from memory.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// A refusal that is no `Status` is quoted, and may be any page at all.
const LONGEST_REFUSAL: usize = 8000;
pub(crate) const NOT_LOGGED_IN: &str = "the credentials are expired or unknown";
pub(crate) const PAGE: u32 = 500;

#[derive(Clone)]
pub struct Api {
    pub(crate) client: kube::Client,
    probe_timeout: Duration,
}

/// A client certificate and the authority to trust. It has no `Debug`, so that it cannot be
/// printed by accident.
#[derive(Clone)]
pub struct Credentials(pub(crate) kube::Config);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// The server proves that it is this cluster's API server.
    ApiServer,
    /// The controller-manager and the scheduler sign their own certificates, so these can only be
    /// trusted for being on the host's loopback, at the end of a verified SSH connection.
    Loopback,
    /// Plain HTTP, as kube-proxy serves on loopback.
    Plain,
}

impl Credentials {
    /// Takes only the embedded certificates from a kubeconfig.
    pub async fn embedded_in(kubeconfig: &str) -> Result<Self> {
        // The parser's errors quote the text, which holds a private key.
        let unusable =
            || Failure::new("it does not hold an embedded client certificate and authority");
        let mut file = only_embedded(Kubeconfig::from_yaml(kubeconfig).map_err(|_| unusable())?);
        for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
            (cluster.server, cluster.tls_server_name) = (Some("https://kubernetes".into()), None);
        }
        let config =
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
        let complete = |config: &kube::Config| {
            config.root_cert.is_some() && config.auth_info.client_key_data.is_some()
        };
        config.ok().filter(complete).map(Self).ok_or_else(unusable)
    }
}

impl Api {
    /// Talks to whatever `connector` leads to.
    pub fn through<C>(connector: C, credentials: &Credentials, trust: Trust) -> Result<Self>
    where
        HttpsConnector<C>: legacy::connect::Connect + Clone + Send + Sync + 'static,
    {
        let mut config = credentials.0.clone();
        config.accept_invalid_certs = trust == Trust::Loopback;
        if trust == Trust::Plain {
            config.cluster_url = http::Uri::from_static("http://localhost");
        }
        let connector = config
            .rustls_https_connector_with_connector(connector)
            .map_err(|error| Failure::cannot("use the cluster's client certificate", &error))?;
        let transport = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Duration::from_secs(20))
            .build::<_, Body>(connector);
        let service =
            tower::ServiceBuilder::new().layer(config.base_uri_layer()).service(transport);
        Ok(Self { client: kube::Client::new(service, "default"), probe_timeout: PROBE_TIMEOUT })
    }

    /// A kubeconfig's server may be across a slow link, and one of hundreds being greeted at once.
    pub(crate) fn distant(client: kube::Client) -> Self {
        Self { client, probe_timeout: TIMEOUT }
    }

    /// For kinds that have a type elsewhere. Bound each request with [`call`].
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// What this API server says it is.
    pub async fn version(&self) -> Result<Version> {
        let info =
            within(self.probe_timeout, "ask for its version", self.client.apiserver_version())
                .await?;
        Version::reported(&info.git_version)
            .ok_or_else(|| Failure::new(format!("it calls its version {:?}", info.git_version)))
    }

    /// What any other Kubernetes component says it is, in its metrics.
    pub async fn build_version(&self) -> Result<Version> {
        let metrics = self.probe("/metrics").await?;
        let line = metrics.lines().find(|line| line.starts_with("kubernetes_build_info{"));
        line.and_then(|line| {
            Version::reported(line.split("git_version=\"").nth(1)?.split('"').next()?)
        })
        .ok_or_else(|| Failure::new("its metrics name no version"))
    }

    /// Succeeds if this API server is ready for requests, and otherwise names the failing checks.
    pub async fn readiness(&self) -> Result<()> {
        self.probe("/readyz").await.map(drop).map_err(|failure| {
            let failing = failure.message.split("[-]").skip(1);
            let failing: Vec<_> = failing.filter_map(|check| check.split(' ').next()).collect();
            match failing.as_slice() {
                [] => failure.clone(),
                names => Failure::transient(format!("its checks fail: {}", text::list(names))),
            }
        })
    }

    /// An API server's, which run to megabytes.
    pub(crate) async fn metrics(&self) -> Result<String> {
        self.text("/metrics", TIMEOUT).await
    }

    /// What a path, which may have a query, answers.
    pub async fn get(&self, path: &str) -> Result<String> {
        self.text(path, TIMEOUT).await
    }

    async fn probe(&self, path: &str) -> Result<String> {
        self.text(path, self.probe_timeout).await
    }

    async fn text(&self, path: &str, limit: Duration) -> Result<String> {
        let action = format!("get {}", path.split('?').next().unwrap_or(path));
        let request = http::Request::get(path)
            .body(Vec::new())
            .map_err(|error| Failure::cannot(&action, &error))?;
        within(limit, action, self.client.request_text(request)).await
    }
}

/// Whether a list failed because the server has no such kind.
pub fn is_unserved(failure: &Failure) -> bool {
    ["could not find the requested resource", "404 page not found"]
        .iter()
        .any(|sign| failure.message.contains(sign))
}

/// Lists page by page, keeping only what `keep` makes of each object.
pub(crate) async fn list<K, T>(
    api: &kube::Api<K>,
    params: ListParams,
    keep: impl FnMut(K) -> Option<T>,
) -> Result<Vec<T>>
where
    K: kube::Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    list_as(&K::plural(&()), api, params, keep).await
}

/// Like `list`, for a kind that is known only at run time.
pub(crate) async fn list_as<K: Clone + DeserializeOwned + Debug, T>(
    plural: &str,
    api: &kube::Api<K>,
    params: ListParams,
    mut keep: impl FnMut(K) -> Option<T>,
) -> Result<Vec<T>> {
    let (mut params, mut kept) = (params.limit(PAGE), Vec::new());
    loop {
        let page = call(format!("list {plural}"), api.list(&params)).await?;
        kept.extend(page.items.into_iter().filter_map(&mut keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

/// Bounds a request, and words its failure as "cannot `action`: cause".
pub async fn call<T>(
    action: impl Display,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T> {
    within(TIMEOUT, action, request).await
}

async fn within<T>(
    limit: Duration,
    action: impl Display,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T> {
    let cause = match tokio::time::timeout(limit, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(status))) if status.code == 401 => {
            return Err(Failure::new(format!("cannot {action}: {NOT_LOGGED_IN}")));
        }
        Ok(Err(kube::Error::Api(status))) => {
            let transient = matches!(status.code, 408..=410 | 429 | 500..);
            return Err(Failure {
                transient,
                ..Failure::new(format!(
                    "cannot {action}: {}",
                    text::shorten(&status.message, LONGEST_REFUSAL)
                ))
            });
        }
        Ok(Err(error)) => Failure::cannot(&action, &error).message,
        Err(_) => format!("cannot {action}: no answer in {}s", limit.as_secs()),
    };
    // Through a tunnel, a refused connection looks like one that closed at once.
    let closed = ["tls handshake eof", "Broken pipe", "Connection reset", "close_notify"]
        .iter()
        .any(|sign| cause.contains(sign));
    Err(Failure::transient(if closed {
        format!("cannot {action}: connection refused or closed")
    } else {
        cause
    }))
}
