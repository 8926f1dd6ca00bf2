//! Writing objects of kinds that have no type here.

use funicular_core::{Failure, Result};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use serde_json::Value;

use crate::api::call;
use crate::{Api, Query};

impl Api {
    /// A merge patch. The server refuses a field that it does not know, instead of dropping it.
    pub async fn merge(&self, kind: Query<'_>, name: &str, patch: &Value) -> Result<()> {
        let params =
            PatchParams { field_manager: Some("funicular".into()), ..PatchParams::default() };
        let request = Request::new(kind.path()).patch(
            name,
            &params.validation_strict(),
            &Patch::Merge(patch),
        );
        self.send(format!("change {} {name}", kind.kind), request).await
    }

    pub async fn create(&self, kind: Query<'_>, object: &Value) -> Result<()> {
        let request =
            Request::new(kind.path()).create(&PostParams::default(), object.to_string().into());
        self.send(format!("create a {}", kind.kind), request).await
    }

    pub async fn delete(&self, kind: Query<'_>, name: &str) -> Result<()> {
        let request = Request::new(kind.path()).delete(name, &DeleteParams::default());
        self.send(format!("delete {} {name}", kind.kind), request).await
    }

    async fn send(
        &self,
        action: String,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<()> {
        let request = request.map_err(|error| Failure::cannot(&action, &error))?;
        call(action, self.client.request_text(request)).await.map(drop)
    }
}
