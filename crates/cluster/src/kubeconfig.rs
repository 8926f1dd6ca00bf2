//! Where a login comes from: a file, one context of a file, or a Secret of a hub.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use funicular_core::fields::{name, word};
use funicular_core::{Failure, Labels, Result, text};
use futures::future::LocalBoxFuture;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig as File, KubeconfigError};
use serde_json::Value;

use crate::{Api, Login, Query, Secrets, Source, is_unserved};

const REMEDY: &str =
    "Pass an inventory, as in -i inventory.ini, or a working kubeconfig with --kubeconfig.";
const MANAGED_CLUSTER: Query =
    Query::new("cluster.open-cluster-management.io/v1", "ManagedCluster", "managedclusters");
const SECRET: Query = Query::new("v1", "Secret", "secrets");
/// Hive's, and the Cluster API's.
const USUAL_KEYS: [&str; 2] = ["kubeconfig", "value"];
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
    /// One that a custom resource names.
    Named {
        secrets: Secrets,
        name: String,
        key: Option<String>,
        context: Option<String>,
        is_trusted: bool,
    },
    /// The service account of this process's pod.
    Pod,
}

impl Kubeconfig {
    pub fn file(path: Option<&Path>, context: Option<&str>) -> Self {
        let (path, context) = (path.map(Path::to_owned), context.map(str::to_owned));
        Self(Origin::File { path, context, excerpt: None })
    }

    /// As [`Self::file`]. In a pod for which no file is named, its service account.
    pub fn file_or_pod(path: Option<&Path>, context: Option<&str>) -> Self {
        let is_set = |name| std::env::var_os(name).is_some();
        let names_file = path.is_some() || context.is_some() || is_set("KUBECONFIG");
        if is_set("KUBERNETES_SERVICE_HOST") && !names_file {
            return Self(Origin::Pod);
        }
        Self::file(path, context)
    }

    /// Unless it `is_trusted`, one that names a command or a file is refused.
    pub fn in_secret(
        secrets: Secrets,
        name: &str,
        key: Option<&str>,
        context: Option<&str>,
        is_trusted: bool,
    ) -> Self {
        let [key, context] = [key, context].map(|it| it.map(str::to_owned));
        Self(Origin::Named { secrets, name: name.to_owned(), key, context, is_trusted })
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
                Origin::Named { secrets, name, key, context, is_trusted } => {
                    let secret = secrets.read(name).await?;
                    let text =
                        secret.text(&key.as_deref().map_or(USUAL_KEYS.into(), |it| vec![it]))?;
                    let file = File::from_yaml(text).map_err(|_| malformed())?;
                    let names = || file.contexts.iter().map(|it| &it.name);
                    if let Some(context) =
                        context.as_ref().filter(|it| !names().any(|name| name == *it))
                    {
                        return Err(Failure::new(format!(
                            "the kubeconfig has no context {context}"
                        ))
                        .remedy(format!(
                            "Set the member's `context` to one of {}.",
                            text::list(names())
                        )));
                    }
                    (if *is_trusted { file } else { confined(&file)? }, context.clone())
                }
                Origin::Pod => {
                    let mut config = kube::Config::incluster().map_err(|error| {
                        Failure::cannot("log in as the pod's service account", &error)
                    })?;
                    config.default_retry = false;
                    return Ok(config);
                }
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
            Origin::Named { name, .. } => write!(f, "the Secret {name}"),
            Origin::Pod => f.write_str("the pod's service account"),
        }
    }
}

fn parse(path: Option<&Path>) -> Result<File> {
    path.map_or_else(File::read, File::read_from).map_err(|error| match error {
        KubeconfigError::ReadConfig(cause, path) => {
            Failure::cannot(format!("read the kubeconfig {}", path.display()), &cause)
                .remedy(REMEDY)
        }
        _ => malformed(),
    })
}

/// The parser's errors quote the text, which holds credentials.
fn malformed() -> Failure {
    Failure::new("the kubeconfig is missing or malformed").remedy(REMEDY)
}

/// As [`only_embedded`], but it says what it would have to drop, and keeps a proxy.
fn confined(file: &File) -> Result<File> {
    let mut users = file.auth_infos.iter().filter_map(|it| it.auth_info.as_ref());
    let mut clusters = file.clusters.iter().filter_map(|it| it.cluster.as_ref());
    let is_local = |it: &AuthInfo| {
        it.exec.is_some()
            || it.auth_provider.is_some()
            || [&it.token_file, &it.client_certificate, &it.client_key]
                .iter()
                .any(|it| it.is_some())
    };
    if users.any(is_local) || clusters.any(|it| it.certificate_authority.is_some()) {
        return Err(Failure::new("the kubeconfig names a command to run or a file to read").remedy(
            "Embed a certificate or a token, as `kubectl config view --minify --flatten` does, or \
             start the controller with --allow-commands for this namespace.",
        ));
    }
    let mut kept = only_embedded(file.clone());
    for (kept, given) in kept.clusters.iter_mut().zip(&file.clusters) {
        if let (Some(kept), Some(given)) = (&mut kept.cluster, &given.cluster) {
            kept.proxy_url.clone_from(&given.proxy_url);
            kept.insecure_skip_tls_verify = given.insecure_skip_tls_verify;
        }
    }
    Ok(kept)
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
