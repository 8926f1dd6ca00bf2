//! Telling API servers apart behind a balancer, by the certificates that they show.

use std::sync::Arc;
use std::time::Duration;

use funicular_core::{Failure, Result};
use hyper_util::rt::TokioIo;
use kube::client::ConfigExt;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tower::ServiceExt;

use crate::Credentials;

const TIMEOUT: Duration = Duration::from_secs(2);

impl Credentials {
    /// The certificate of whichever API server a new connection leads to.
    pub async fn server_behind<C>(&self, connector: C) -> Result<Vec<u8>>
    where
        C: tower::Service<
                http::Uri,
                Error = Failure,
                Response: hyper::rt::Read + hyper::rt::Write + Unpin,
            >,
    {
        let cannot = |error: &dyn std::error::Error| {
            Failure::cannot("greet an API server", error).into_transient()
        };
        let tls = self.0.rustls_client_config().map_err(|error| cannot(&error))?;
        let name = ServerName::try_from("kubernetes").map_err(|error| cannot(&error))?;
        let greet = async {
            let stream = TokioIo::new(connector.oneshot(http::Uri::default()).await?);
            TlsConnector::from(Arc::new(tls))
                .connect(name, stream)
                .await
                .map_err(|error| cannot(&error))
        };
        let stream =
            tokio::time::timeout(TIMEOUT, greet).await.map_err(|error| cannot(&error))??;
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        Ok(shown.map(|certificate| certificate.to_vec()).unwrap_or_default())
    }
}
