//! Reaching a cluster through a kubeconfig, for longer than its token may last.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use funicular_core::{Failure, Result};
use funicular_policy::{ObjectQuery, Objects};
use serde_json::Value;
use x509_parser::pem::Pem;

use crate::api::NOT_LOGGED_IN;
use crate::kubeconfig::unusable;
use crate::restraint::restrain;
use crate::{Api, Kubeconfig};

/// More than one cluster's work has use for.
const CONNECTIONS: usize = 32;

/// kube renews the tokens of plugins and token files. One that stands in the kubeconfig is renewed
/// by a person, so the kubeconfig is read again when the server refuses it.
pub struct Login {
    kubeconfig: Kubeconfig,
    connections: usize,
    server: http::Uri,
    present: Mutex<(kube::Config, Api)>,
}

async fn connect(config: kube::Config, connections: usize) -> Result<Api> {
    let has_plugin = config.auth_info.exec.is_some() || config.auth_info.auth_provider.is_some();
    let build = move || config.try_into().map_err(|error: kube::Error| unusable(&error));
    // kube waits for a plugin without yielding, and one that hangs must hold up nothing else.
    let client = if has_plugin { funicular_engine::apart(build).await } else { build() };
    Ok(Api::distant(restrain(client?, connections)))
}

impl Login {
    pub async fn new(path: Option<&Path>, context: Option<&str>) -> Result<Self> {
        Self::over(CONNECTIONS, Kubeconfig::file(path, context)).await
    }

    /// With at most so many requests under way at once.
    pub async fn over(connections: usize, kubeconfig: Kubeconfig) -> Result<Self> {
        let config = kubeconfig.read(false).await?;
        let (server, api) =
            (config.cluster_url.clone(), connect(config.clone(), connections).await?);
        Ok(Self { kubeconfig, connections, server, present: Mutex::new((config, api)) })
    }

    pub fn host(&self) -> &str {
        self.server.host().unwrap_or_default()
    }

    pub fn server(&self) -> String {
        funicular_core::text::scrub(&self.server.to_string())
    }

    pub fn api(&self) -> Api {
        self.present().1.clone()
    }

    fn present(&self) -> MutexGuard<'_, (kube::Config, Api)> {
        self.present.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether this is the server's refusal of the credentials.
    pub fn has_lapsed(failure: &Failure) -> bool {
        failure.message.ends_with(NOT_LOGGED_IN)
    }

    /// Runs `work`, which must be safe to repeat. A lapsed login is a transient failure.
    pub async fn with<T>(&self, work: impl AsyncFn(&Api) -> Result<T>) -> Result<T> {
        match work(&self.api()).await {
            Err(failure) if Self::has_lapsed(&failure) => {}
            result => return result,
        }
        let config = self.read_again().await?;
        let api = connect(config.clone(), self.connections).await?;
        *self.present() = (config, api.clone());
        work(&api).await.map_err(|failure| {
            if !Self::has_lapsed(&failure) {
                return failure;
            }
            Failure::transient(format!("{NOT_LOGGED_IN}; log in again with the same kubeconfig"))
                .remedy("On OpenShift, run `oc login`.")
        })
    }

    /// The same user at another of the cluster's servers, for which `authorities` (PEM) vouch too.
    pub async fn at(&self, host: &str, authorities: &str) -> Result<Api> {
        let mut config = self.present().0.clone();
        let url = http::Uri::builder().scheme("https").authority(host).path_and_query("/").build();
        config.cluster_url =
            url.map_err(|error| Failure::cannot(format!("reach {host}"), &error))?;
        (config.tls_server_name, config.root_cert_file) = (None, None);
        for authority in Pem::iter_from_buffer(authorities.as_bytes()).map_while(Result::ok) {
            config.root_cert.get_or_insert_default().push(authority.contents);
        }
        connect(config, self.connections).await
    }

    /// Logging in to another cluster moves the current context, which a run must not follow.
    async fn read_again(&self) -> Result<kube::Config> {
        let config = self.kubeconfig.read(true).await.map_err(Failure::into_transient)?;
        if config.cluster_url != self.server {
            return Err(Failure::transient(format!(
                "the kubeconfig now leads to another cluster; log in to {} again",
                self.server
            )));
        }
        Ok(config)
    }
}

impl Objects for Login {
    async fn find(&self, query: &ObjectQuery) -> Result<Vec<Value>> {
        self.api().find(query).await
    }
}
