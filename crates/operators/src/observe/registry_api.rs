//! A CatalogSource's own server, asked over gRPC as OLM v0 asks it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use funicular_catalog::read::{self, Builder};
use funicular_catalog::{Bundle, Catalog, Contents, Entry, Property};
use funicular_cluster::{Api, Query, Source};
use funicular_core::fields::{items, word};
use funicular_core::{Failure, Result, text};
use http::uri::PathAndQuery;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::body::Body;
use tonic_prost::ProstCodec;

use crate::kinds;
use crate::state::{CatalogSource, State};

const PORT: u16 = 50051;
/// For each message.
const TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST: usize = 64 << 20;

/// Only the fields that we use.
#[derive(Clone, PartialEq, Message)]
struct Served {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    package: String,
    #[prost(string, tag = "3")]
    channel: String,
    #[prost(string, tag = "4")]
    csv: String,
    #[prost(string, repeated, tag = "5")]
    objects: Vec<String>,
    #[prost(string, tag = "6")]
    image: String,
    #[prost(string, tag = "10")]
    skip_range: String,
    #[prost(message, repeated, tag = "11")]
    dependencies: Vec<Words>,
    #[prost(message, repeated, tag = "12")]
    properties: Vec<Words>,
    #[prost(string, tag = "13")]
    replaces: String,
    #[prost(string, repeated, tag = "14")]
    skips: Vec<String>,
    #[prost(message, optional, tag = "15")]
    deprecation: Option<Words>,
}

/// Every request, and every small part of an answer, is a few strings in a row.
#[derive(Clone, PartialEq, Message)]
struct Words {
    #[prost(string, tag = "1")]
    first: String,
    #[prost(string, tag = "2")]
    second: String,
    #[prost(string, tag = "3")]
    third: String,
}

#[derive(Clone, PartialEq, Message)]
struct Package {
    #[prost(string, tag = "3")]
    default_channel: String,
    #[prost(message, optional, tag = "4")]
    deprecation: Option<Words>,
}

struct Client(http2::SendRequest<Body>);

/// With the manifests of those bundles that it has them for, and that a Subscription may come to.
pub async fn read(
    api: &Api,
    source: &CatalogSource,
    state: &State,
    allowed: &[String],
) -> Result<(Catalog, Vec<(String, Contents)>)> {
    let (name, client) = (&source.full_name(), Client::connect(api, source, allowed).await?);
    let mut channels: BTreeMap<String, BTreeMap<String, Vec<Entry>>> = BTreeMap::new();
    let (mut builder, mut bundles, mut manifests) =
        (Builder::default(), HashMap::new(), Vec::new());
    let take = |it: Served| {
        // OLM passes over a range that it cannot read.
        let (replaces, skip_range) =
            (Some(it.replaces.clone()).filter(|it| !it.is_empty()), it.skip_range.parse().ok());
        let entry = Entry { name: it.name.clone(), replaces, skips: it.skips.clone(), skip_range };
        channels
            .entry(it.package.clone())
            .or_default()
            .entry(it.channel.clone())
            .or_default()
            .push(entry);
        bundles.insert((it.package.clone(), it.name.clone()), Served { objects: Vec::new(), ..it });
    };
    client.each("ListBundles", ["", "", ""], take).await?;

    for (package, channels) in channels {
        let described: Package = client.one("GetPackage", [&package, "", ""]).await?;
        builder.package(name, &package, &described.default_channel);
        described
            .deprecation
            .iter()
            .for_each(|it| builder.deprecate(&package, "olm.package", "", &it.first));
        for (channel, entries) in channels {
            builder.channel(name, &package, &channel, entries);
        }
    }
    for ((package, _), mut served) in bundles {
        // The list leaves manifests out, and with them the version of Kubernetes that a bundle needs.
        let installed = state
            .csvs
            .iter()
            .filter(|it| it.bundle.package == package)
            .map(|it| &it.bundle.version)
            .min();
        if served
            .bundle()
            .is_ok_and(|it| installed.is_some_and(|installed| it.version > *installed))
        {
            let whole: Served =
                client.one("GetBundle", [&package, &served.channel, &served.name]).await?;
            let objects =
                whole.objects.iter().flat_map(|it| read::objects(name, it).unwrap_or_default());
            let contents = Contents::new(name, objects.collect()).ok().filter(|it| {
                !it.lacks_a_crd() && (served.image.is_empty() || !it.deployments().is_empty())
            });
            manifests.extend(contents.map(|it| (served.name.clone(), it)));
            served.csv = whole.csv;
        }
        served
            .deprecation
            .iter()
            .for_each(|it| builder.deprecate(&package, "olm.bundle", &served.name, &it.first));
        match served.bundle() {
            Ok(bundle) => builder.bundle(name, bundle, None),
            Err(why) => builder.fault(name, &package, format!("bundle {}: {why}", served.name)),
        }
    }
    Ok((builder.finish(name), manifests))
}

impl Served {
    fn bundle(&self) -> Result<Bundle, String> {
        let needs = self.dependencies.iter().filter(|it| it.first != "olm.constraint");
        let needs =
            needs.map(|it| Property::from_json(&format!("{}.required", it.first), &it.second));
        let properties =
            self.properties.iter().map(|it| Property::from_json(&it.first, &it.second));
        let csv = serde_json::from_str(&self.csv).ok().map(|it| Property::metadata_of(&it));
        let image = Some(self.image.clone()).filter(|it| !it.is_empty());
        Bundle::new(&self.name, properties.chain(needs).chain(csv)).map(|it| Bundle { image, ..it })
    }
}

/// A name, and a namespace if it has one.
fn service_at(address: &str) -> Option<(&str, Option<&str>)> {
    let labels: Vec<_> = address.split(':').next()?.split('.').collect();
    let is_plain =
        |it: &&str| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    match labels[..] {
        _ if !labels.iter().all(is_plain) => None,
        [name] => Some((name, None)),
        [name, namespace] | [name, namespace, "svc", ..] => Some((name, Some(namespace))),
        _ => None,
    }
}

async fn in_time<T, E: std::error::Error>(work: impl Future<Output = Result<T, E>>) -> Result<T> {
    let answer = tokio::time::timeout(TIMEOUT, work).await;
    answer
        .map_err(|_| Failure::new("its server does not answer"))?
        .map_err(|error| Failure::cannot("ask its server", &error))
}

impl Client {
    /// A server inside the cluster is reached through the API. Whoever may write a CatalogSource
    /// must not choose what this machine connects to, so any other has to be `allowed`.
    async fn connect(api: &Api, source: &CatalogSource, allowed: &[String]) -> Result<Self> {
        let (mut namespace, mut service) =
            (source.meta.namespace.clone(), source.meta.name.replace('.', "-"));
        if let Some(address) = source.address.as_ref().filter(|_| source.image.is_none()) {
            if allowed.contains(address) {
                return Self::over(in_time(tokio::net::TcpStream::connect(address)).await?).await;
            }
            let remedy = format!(
                "; to connect to it from here, pass --plain-http {}",
                text::shell_word(address)
            );
            let (name, within) = service_at(address)
                .ok_or_else(|| Failure::new(format!("its address is no Service{remedy}")))?;
            (namespace, service) = (within.map_or(namespace, str::to_owned), name.to_owned());
        }
        let (labels, mut found) = ([("kubernetes.io/service-name", service.as_str())], None);
        let look = |slice: Value| {
            let ready =
                items(&slice["endpoints"]).iter().find(|it| it["conditions"]["ready"] != false);
            let port = slice["ports"][0]["port"]
                .as_u64()
                .and_then(|it| it.try_into().ok())
                .unwrap_or(PORT);
            found = found.take().or(ready.map(|it| (word(&it["targetRef"]["name"]), port)));
        };
        Source::Live(api)
            .each(Query { labels: &labels, ..kinds::ENDPOINTS.within(&namespace) }, look)
            .await?;
        let (pod, port) = found.ok_or_else(|| {
            Failure::new(format!("Service {namespace}/{service} has no ready pod"))
        })?;
        Self::over(api.forward(&namespace, &pod, port).await?).await
    }

    async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Self> {
        let (sender, connection) =
            in_time(http2::handshake(TokioExecutor::new(), TokioIo::new(stream))).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    async fn each<T: Message + Default + 'static>(
        &self,
        method: &str,
        words: [&str; 3],
        mut visit: impl FnMut(T),
    ) -> Result<()> {
        let [first, second, third] = words.map(str::to_owned);
        let service = tower::service_fn(|request| self.0.clone().send_request(request));
        let mut grpc =
            tonic::client::Grpc::with_origin(service, http::Uri::from_static("http://catalog"))
                .max_decoding_message_size(LARGEST);
        let path = PathAndQuery::try_from(format!("/api.Registry/{method}"))
            .expect("a method's name is a path");
        let request = tonic::Request::new(Words { first, second, third });
        let mut answers = in_time(grpc.server_streaming(request, path, ProstCodec::default()))
            .await?
            .into_inner();
        while let Some(answer) = in_time(answers.message()).await? {
            visit(answer);
        }
        Ok(())
    }

    async fn one<T: Message + Default + 'static>(
        &self,
        method: &str,
        words: [&str; 3],
    ) -> Result<T> {
        let mut last = T::default();
        self.each(method, words, |answer| last = answer).await.map(|()| last)
    }
}

#[cfg(test)]
mod tests {
    use super::service_at;

    #[test]
    fn only_a_name_of_the_clusters_dns_is_a_service() {
        assert_eq!(service_at("ours:50051"), Some(("ours", None)));
        for address in ["ours.olm:50051", "ours.olm.svc:50051", "ours.olm.svc.cluster.local"] {
            assert_eq!(service_at(address), Some(("ours", Some("olm"))));
        }
        for address in ["127.0.0.1:1", "[::1]:1", "catalog.example.com:1", "a./b:1", ""] {
            assert_eq!(service_at(address), None, "{address}");
        }
    }
}
