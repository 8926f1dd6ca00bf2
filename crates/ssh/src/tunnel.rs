//! A port on a host, as a connector for HTTP clients.

use std::pin::Pin;
use std::task::{Context, Poll};

use funicular_core::Failure;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use crate::Host;

/// Every connection leads to one address and port, whatever the request's URI says. The local end
/// is a socket in a private folder, so other users of this machine cannot use it.
#[derive(Clone)]
pub struct Tunnel {
    pub(crate) host: Host,
    pub(crate) address: String,
    pub(crate) port: u16,
}

impl tower::Service<http::Uri> for Tunnel {
    type Response = TokioIo<UnixStream>;
    type Error = Failure;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Failure>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Uri) -> Self::Future {
        let Self { host, address, port } = self.clone();
        Box::pin(async move {
            let stream = UnixStream::connect(host.forward(&address, port).await?).await;
            let lost =
                |error| Failure::cannot(format!("use the tunnel to {}", host.name()), &error);
            stream.map(TokioIo::new).map_err(lost)
        })
    }
}
