//! Lending the API to another program, without lending it the credentials.

use std::net::Ipv4Addr;

use funicular_core::{Failure, Result, text};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use ring::rand::SystemRandom;
use tokio::net::TcpListener;

use crate::Api;

impl Api {
    /// Gives `work` a URL on loopback that leads to this API for as long as it runs. Its path is a
    /// secret, so that other users of the machine cannot follow. Clients of Kubernetes send no
    /// header of that kind without TLS.
    pub async fn relay<T>(&self, work: impl AsyncFnOnce(&str) -> T) -> Result<T> {
        let cannot = |error| Failure::cannot("listen on loopback", &error);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot)?;
        let secret = ring::rand::generate::<[u8; 24]>(&SystemRandom::new());
        let secret =
            &text::hex(&secret.map_err(|_| Failure::new("cannot get random numbers"))?.expose());
        let url = format!("http://{}/{secret}", listener.local_addr().map_err(cannot)?);
        let serve = async {
            let mut connections = FuturesUnordered::new();
            loop {
                tokio::select! {
                    accepted = listener.accept() => match accepted {
                        Ok((stream, _)) => {
                            let service = service_fn(|request| Box::pin(self.pass_on(secret, request)));
                            connections.push(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
                        }
                        Err(error) => return cannot(error),
                    },
                    Some(_) = connections.next() => {}
                }
            }
        };
        tokio::select! {
            result = work(&url) => Ok(result),
            failure = serve => Err(failure),
        }
    }

    async fn pass_on(
        &self,
        secret: &str,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, hyper::Error> {
        let refuse = |status, why: String| {
            let mut response = Response::new(Body::from(why.into_bytes()));
            *response.status_mut() = status;
            Ok(response)
        };
        let (mut head, body) = request.into_parts();
        let asked = head.uri.path_and_query().and_then(|it| it.as_str().get(1..)?.split_once('/'));
        // Their hashes are compared, so that the time it takes says nothing.
        let allowed = asked
            .filter(|(given, _)| text::sha256(given.as_bytes()) == text::sha256(secret.as_bytes()));
        let Some(uri) = allowed.and_then(|(_, path)| format!("/{path}").parse().ok()) else {
            return refuse(StatusCode::FORBIDDEN, String::new());
        };
        head.uri = uri;
        for own in [http::header::HOST, http::header::CONNECTION, http::header::TRANSFER_ENCODING] {
            head.headers.remove(own);
        }
        let body = Body::from(body.collect().await?.to_bytes());
        match self.client.send(Request::from_parts(head, body)).await {
            Ok(response) => Ok(response),
            Err(error) => {
                refuse(StatusCode::BAD_GATEWAY, Failure::cannot("reach the API", &error).message)
            }
        }
    }
}
