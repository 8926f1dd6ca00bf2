//! Where a login comes from: a file, one context of a file, or a Secret of a hub.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use funicular_core::fields::{name, word};
use funicular_core::{Failure, Labels, Result};
use futures::future::LocalBoxFuture;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig as File, KubeconfigError};
use serde_json::Value;

use crate::{Api, Login, Query, Source, is_unserved};

const REMEDY: &str =
    "Pass an inventory, as in -i inventory.ini, or a working kubeconfig with --kubeconfig.";
const MANAGED_CLUSTER: Query =
    Query::new("cluster.open-cluster-management.io/v1", "ManagedCluster", "managedclusters");
const SECRET: Query = Query::new("v1", "Secret", "secrets");
/// Hive's Secret has this label, and a name with a random part.
const OF_HIVE: (&str, &str) = ("hive.openshift.io/secret-type", "kubeconfig");

#[derive(Clone)]
pub struct Kubeconfig(Origin);

#[derive(Clone)]
enum Origin {
    File {
        /// Without one, as kubectl would: `$KUBECONFIG`, else `~/.kube/config`.
        path: Option<PathBuf>,
        context: Option<String>,
        /// What the context needs of the file, so that a thousand members do not each parse it all.
        excerpt: Option<Arc<File>>,
    },
    Secret {
        hub: Arc<Login>,
        cluster: String,
    },
}

impl Kubeconfig {
    pub fn file(path: Option<&Path>, context: Option<&str>) -> Self {
        let (path, context) = (path.map(Path::to_owned), context.map(str::to_owned));
        Self(Origin::File { path, context, excerpt: None })
    }

    /// Each context of a file, by its name.
    pub fn contexts(path: Option<&Path>) -> Result<Vec<(String, Self)>> {
        let file = parse(path)?;
        // In reverse, because the first of a name counts.
        let clusters: HashMap<_, _> = file.clusters.iter().rev().map(|it| (&it.name, it)).collect();
        let users: HashMap<_, _> = file.auth_infos.iter().rev().map(|it| (&it.name, it)).collect();
        let each = file.contexts.iter().map(|named| {
            let context = named.context.as_ref();
            let cluster = context.and_then(|it| clusters.get(&it.cluster).copied());
            let user = context.and_then(|it| users.get(it.user.as_ref()?).copied());
            let excerpt = File {
                contexts: vec![named.clone()],
                clusters: cluster.into_iter().cloned().collect(),
                auth_infos: user.into_iter().cloned().collect(),
                ..File::default()
            };
            let (path, context) = (path.map(Path::to_owned), Some(named.name.clone()));
            (
                named.name.clone(),
                Self(Origin::File { path, context, excerpt: Some(excerpt.into()) }),
            )
        });
        Ok(each.collect())
    }

    /// Each of a hub's `ManagedCluster`s, with its name and labels. Its Secret is read when needed.
    pub async fn managed_by(hub: Login) -> Result<Vec<(String, Labels, Self)>> {
        let (hub, mut all) = (Arc::new(hub), Vec::new());
        let keep = |object: Value| {
            let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
            let labels = labels.map(|(key, value)| (key.clone(), word(value))).collect();
            let origin = Origin::Secret { hub: hub.clone(), cluster: name(&object) };
            all.push((name(&object), labels, Self(origin)));
        };
        match Source::Live(&hub.api()).each(MANAGED_CLUSTER.metadata(), keep).await {
            Err(failure) if is_unserved(&failure) => {
                Err(Failure::new(format!("{} is no hub: it has no ManagedClusters", hub.host()))
                    .remedy("Name the hub with --kubeconfig or --context."))
            }
            listed => listed.map(|()| all),
        }
    }

    /// For a failure to use it, where the usual advice is for one cluster.
    pub fn as_member(&self, failure: Failure) -> Failure {
        if failure.remedy.as_deref() != Some(REMEDY) {
            return failure;
        }
        failure.remedy(format!("Mend {self}, or leave the member out with --except."))
    }

    /// `afresh` passes over what was read earlier. Boxed, since a hub's login comes through here too.
    pub(crate) fn read(&self, afresh: bool) -> LocalBoxFuture<'_, Result<kube::Config>> {
        Box::pin(async move {
            let (file, context) = match &self.0 {
                Origin::File { context, excerpt: Some(excerpt), .. } if !afresh => {
                    (File::clone(excerpt), context.clone())
                }
                Origin::File { path, context, .. } => (parse(path.as_deref())?, context.clone()),
                Origin::Secret { hub, cluster } => (in_secret(hub, cluster).await?, None),
            };
            let options = KubeConfigOptions { context, ..Default::default() };
            let config = kube::Config::from_custom_kubeconfig(file, &options).await;
            let mut config = config.map_err(|error| unusable(&error))?;
            config.default_retry = false;
            Ok(config)
        })
    }
}

impl fmt::Display for Kubeconfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Origin::File { path, context, .. } => {
                context.iter().try_for_each(|context| write!(f, "the context {context} of "))?;
                match path {
                    Some(path) => path.display().fmt(f),
                    None => f.write_str("the kubeconfig"),
                }
            }
            Origin::Secret { cluster, .. } => write!(f, "the hub's Secret for {cluster}"),
        }
    }
}

fn parse(path: Option<&Path>) -> Result<File> {
    path.map_or_else(File::read, File::read_from).map_err(|error| match error {
        KubeconfigError::ReadConfig(cause, path) => {
            Failure::cannot(format!("read the kubeconfig {}", path.display()), &cause)
                .remedy(REMEDY)
        }
        // The parser's errors quote the text, which holds credentials.
        _ => Failure::new("the kubeconfig is missing or malformed").remedy(REMEDY),
    })
}

pub(crate) fn unusable(error: &dyn std::error::Error) -> Failure {
    Failure::cannot("use the kubeconfig", error).remedy(REMEDY)
}

async fn in_secret(hub: &Login, cluster: &str) -> Result<File> {
    let (secrets, usual) = (SECRET.within(cluster), format!("{cluster}-admin-kubeconfig"));
    let find = async |api: &Api| {
        let mut found = api.read(secrets, &usual).await?;
        if found.is_none() {
            let query = Query { labels: &[OF_HIVE], ..secrets };
            Source::Live(api).each(query, |secret| found = Some(secret)).await?;
        }
        Ok(found)
    };
    let secret = hub.with(find).await.map_err(|failure| failure.about("the hub"))?;
    let text = secret
        .and_then(|it| BASE64_STANDARD.decode(it["data"]["kubeconfig"].as_str()?).ok())
        .and_then(|bytes| File::from_yaml(str::from_utf8(&bytes).ok()?).ok());
    text.map(only_embedded).ok_or_else(|| {
        Failure::new(format!("the hub has no usable kubeconfig in the Secret {cluster}/{usual}"))
            .remedy(
                "Put one there, under the key kubeconfig, or leave the cluster out with --except.",
            )
    })
}

/// It comes from another machine, so it must not name a command to run or a file to read on this one.
pub(crate) fn only_embedded(mut file: File) -> File {
    for named in &mut file.auth_infos {
        let given = named.auth_info.take().unwrap_or_default();
        let kept = named.auth_info.insert(AuthInfo::default());
        kept.client_certificate_data = given.client_certificate_data;
        kept.client_key_data = given.client_key_data;
        kept.token = given.token;
    }
    for named in &mut file.clusters {
        let given = named.cluster.take().unwrap_or_default();
        let kept = named.cluster.insert(Cluster::default());
        kept.server = given.server;
        kept.tls_server_name = given.tls_server_name;
        kept.certificate_authority_data = given.certificate_authority_data;
    }
    file
}
