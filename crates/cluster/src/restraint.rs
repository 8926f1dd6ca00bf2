//! Bounds on what one server can cost this process: so many connections, and so large an answer.

use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use tokio::sync::Semaphore;

/// Several times a page of the largest objects, and an end to a server that never stops talking.
const LARGEST_ANSWER: usize = 128 << 20;

/// Marks a request whose answer is written out as it comes.
#[derive(Clone)]
pub(crate) struct Download;

/// At most `connections` requests are under way at once, apart from those that last.
pub(crate) fn restrain(client: kube::Client, connections: usize) -> kube::Client {
    let (turns, namespace) =
        (Arc::new(Semaphore::new(connections)), client.default_namespace().to_owned());
    let send = move |request: http::Request<Body>| {
        let (client, turns) = (client.clone(), turns.clone());
        let lasts = request.extensions().get::<Download>().is_some()
            || request.headers().contains_key(http::header::UPGRADE)
            || request.uri().query().is_some_and(|query| query.contains("watch=true"));
        async move {
            let turn = if lasts { None } else { turns.acquire_owned().await.ok() };
            let response = client.send(request).await?;
            Ok::<_, kube::Error>(response.map(|body| {
                // The connection is busy until the body has been read, so the body keeps the turn.
                let body = body.map_frame(move |frame| {
                    let _kept = &turn;
                    frame
                });
                Limited::new(body, if lasts { usize::MAX } else { LARGEST_ANSWER })
            }))
        }
    };
    kube::Client::new(tower::service_fn(send), namespace)
}
