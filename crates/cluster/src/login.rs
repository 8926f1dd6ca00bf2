//! Reaching a cluster through a kubeconfig, for longer than its token may last.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use funicular_core::{Failure, Result};
use funicular_policy::{ObjectQuery, Objects};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde_json::Value;
use x509_parser::pem::Pem;

use crate::Api;
use crate::api::NOT_LOGGED_IN;

const REMEDY: &str =
    "Pass an inventory, as in -i inventory.ini, or a working kubeconfig with --kubeconfig.";

/// kube renews the tokens of plugins and token files. One that stands in the kubeconfig is renewed
/// by a person, so the file is read again when the server refuses it.
pub struct Login {
    path: Option<PathBuf>,
    context: Option<String>,
    server: http::Uri,
    api: Mutex<Api>,
}

pub(crate) async fn read(path: Option<&Path>, context: Option<&str>) -> Result<kube::Config> {
    let file =
        path.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(|error| match error {
            KubeconfigError::ReadConfig(cause, path) => {
                Failure::cannot(format!("read the kubeconfig {}", path.display()), &cause)
                    .remedy(REMEDY)
            }
            // The parser's errors quote the text, which holds credentials.
            _ => Failure::new("the kubeconfig is missing or malformed").remedy(REMEDY),
        })?;
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    let mut config = kube::Config::from_custom_kubeconfig(file, &options)
        .await
        .map_err(|error| unusable(&error))?;
    config.default_retry = false;
    Ok(config)
}

pub(crate) fn connect(config: kube::Config) -> Result<Api> {
    Ok(Api { client: config.try_into().map_err(|error: kube::Error| unusable(&error))? })
}

fn unusable(error: &dyn std::error::Error) -> Failure {
    Failure::cannot("use the kubeconfig", error).remedy(REMEDY)
}

impl Login {
    pub async fn new(path: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let config = read(path, context).await?;
        Ok(Self {
            path: path.map(Path::to_owned),
            context: context.map(str::to_owned),
            server: config.cluster_url.clone(),
            api: Mutex::new(connect(config)?),
        })
    }

    pub fn host(&self) -> &str {
        self.server.host().unwrap_or_default()
    }

    pub fn api(&self) -> Api {
        self.api.lock().unwrap_or_else(PoisonError::into_inner).clone()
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
        let api = connect(self.read_again().await?)?;
        *self.api.lock().unwrap_or_else(PoisonError::into_inner) = api.clone();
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
        let mut config = self.read_again().await?;
        let url = http::Uri::builder().scheme("https").authority(host).path_and_query("/").build();
        config.cluster_url =
            url.map_err(|error| Failure::cannot(format!("reach {host}"), &error))?;
        (config.tls_server_name, config.root_cert_file) = (None, None);
        for authority in Pem::iter_from_buffer(authorities.as_bytes()).map_while(Result::ok) {
            config.root_cert.get_or_insert_default().push(authority.contents);
        }
        connect(config)
    }

    /// Logging in to another cluster moves the current context, which a run must not follow.
    async fn read_again(&self) -> Result<kube::Config> {
        let config = read(self.path.as_deref(), self.context.as_deref())
            .await
            .map_err(Failure::into_transient)?;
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
