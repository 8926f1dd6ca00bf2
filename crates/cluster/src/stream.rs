//! Long answers from servers inside the cluster, by way of its API.

use std::io::Write;

use funicular_core::{Failure, Result};
use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Api;
use crate::api::call;

impl Api {
    /// A connection to a pod's port, as `kubectl port-forward` makes.
    pub async fn forward(
        &self,
        namespace: &str,
        pod: &str,
        port: u16,
    ) -> Result<impl AsyncRead + AsyncWrite + Unpin + Send + use<>> {
        let (pods, action) = (
            kube::Api::<Pod>::namespaced(self.client.clone(), namespace),
            format!("forward a port of pod {namespace}/{pod}"),
        );
        let mut forwarder = call(&action, pods.portforward(pod, &[port])).await?;
        forwarder.take_stream(port).ok_or_else(|| Failure::new(format!("cannot {action}")))
    }

    /// Writes out what a path answers. The deadline is for each part of it.
    pub async fn download(&self, path: &str, to: &mut impl Write) -> Result<()> {
        let action = &format!("get {path}");
        let request = http::Request::get(path)
            .extension(crate::restraint::Download)
            .body(Vec::new())
            .map_err(|error| Failure::cannot(action, &error))?;
        let mut answer = Box::pin(call(action, self.client.request_stream(request)).await?);
        let mut buffer = vec![0; 64 << 10];
        loop {
            match call(action, async {
                answer.read(&mut buffer).await.map_err(kube::Error::ReadEvents)
            })
            .await?
            {
                0 => return Ok(()),
                length => to
                    .write_all(&buffer[..length])
                    .map_err(|error| Failure::cannot(action, &error))?,
            }
        }
    }
}
