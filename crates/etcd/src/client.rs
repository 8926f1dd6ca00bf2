//! A connection to one etcd member.

use std::time::Duration;

use funicular_core::{Failure, Result};
use http::Uri;
use http::uri::PathAndQuery;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::{Request, Streaming};
use tonic_prost::ProstCodec;
use tower::util::BoxCloneSyncService;

use crate::wire;

const TIMEOUT: Duration = Duration::from_secs(5);

type Transport =
    BoxCloneSyncService<http::Request<Body>, http::Response<hyper::body::Incoming>, legacy::Error>;

/// PEM text. It has no `Debug`, so that it cannot be printed by accident.
pub struct Credentials {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

#[derive(Clone)]
pub struct Client {
    grpc: Grpc<Transport>,
}

impl Client {
    /// `connector` makes the connections; `url` is what the member's certificate is checked against.
    pub fn new<C>(connector: C, url: &str, credentials: &Credentials) -> Result<Self>
    where
        HttpsConnector<C>: legacy::connect::Connect + Clone + Send + Sync + 'static,
    {
        let origin: Uri =
            url.parse().map_err(|e| Failure::cannot(format!("use the etcd URL {url}"), &e))?;
        let tls =
            tls(credentials).map_err(|e| Failure::cannot("use etcd's client certificate", &*e))?;
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http2()
            .wrap_connector(connector);
        let transport = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .http2_only(true)
            .build::<_, Body>(connector);
        Ok(Self { grpc: Grpc::with_origin(BoxCloneSyncService::new(transport), origin) })
    }

    pub(crate) async fn status(&self) -> Result<wire::Status> {
        self.call("/etcdserverpb.Maintenance/Status", wire::Empty {}).await
    }

    pub(crate) async fn members(&self) -> Result<Vec<wire::Member>> {
        let list: wire::MemberList =
            self.call("/etcdserverpb.Cluster/MemberList", wire::Empty {}).await?;
        Ok(list.members)
    }

    /// A linearizable read succeeds only if a quorum answers and this member has caught up.
    pub async fn read_through_quorum(&self) -> Result<()> {
        let range = wire::Range { key: b"health".to_vec() };
        self.call("/etcdserverpb.KV/Range", range).await.map(|wire::Empty {}| ())
    }

    /// Hands leadership to another member. Only the leader accepts this.
    pub async fn move_leadership_to(&self, member: u64) -> Result<()> {
        let request = wire::MoveLeader { target_id: member };
        let moved = self.call("/etcdserverpb.Maintenance/MoveLeader", request).await;
        moved
            .map(|wire::Empty {}| ())
            .map_err(|failure| failure.about("cannot move etcd's leadership"))
    }

    pub(crate) async fn snapshot(&self) -> Result<Streaming<wire::SnapshotChunk>> {
        let path = PathAndQuery::from_static("/etcdserverpb.Maintenance/Snapshot");
        let mut grpc = self.ready().await?;
        let stream =
            grpc.server_streaming(Request::new(wire::Empty {}), path, ProstCodec::default());
        Ok(within(TIMEOUT, stream).await?.into_inner())
    }

    async fn call<Ask, Answer>(&self, path: &'static str, ask: Ask) -> Result<Answer>
    where
        Ask: Message + 'static,
        Answer: Message + Default + 'static,
    {
        let mut grpc = self.ready().await?;
        let answer =
            grpc.unary(Request::new(ask), PathAndQuery::from_static(path), ProstCodec::default());
        Ok(within(TIMEOUT, answer).await?.into_inner())
    }

    async fn ready(&self) -> Result<Grpc<Transport>> {
        let mut grpc = self.grpc.clone();
        grpc.ready()
            .await
            .map_err(|error| Failure::cannot("reach etcd", &error).into_transient())?;
        Ok(grpc)
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, tonic::Status>>,
) -> Result<T> {
    match tokio::time::timeout(limit, call).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(status)) if std::error::Error::source(&status).is_some() => {
            Err(Failure::cannot("reach etcd", &status).into_transient())
        }
        Ok(Err(status)) => Err(Failure::transient(status.message())),
        Err(_) => Err(Failure::transient(format!("no answer from etcd in {}s", limit.as_secs()))),
    }
}

fn tls(credentials: &Credentials) -> Result<rustls::ClientConfig, Box<dyn std::error::Error>> {
    let certificates =
        |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let mut roots = rustls::RootCertStore::empty();
    for authority in certificates(&credentials.authority)? {
        roots.add(authority)?;
    }
    // The parser's own error quotes the line that it could not read.
    let key = PrivateKeyDer::from_pem_slice(credentials.key.as_bytes())
        .map_err(|_| "its key is not in PEM form")?;
    Ok(rustls::ClientConfig::builder_with_provider(funicular_tls::provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(certificates(&credentials.certificate)?, key)?)
}
