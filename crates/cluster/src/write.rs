//! Reading and writing single objects of kinds that have no type here.

use funicular_core::{Failure, Result, fields};
use http::header::{CONTENT_TYPE, HeaderValue};
use kube::api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use serde_json::{Value, json};

use crate::api::call;
use crate::{Api, Query, is_unserved};

const MANAGER: &str = "funicular";

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// Whether a write was refused because the object is no longer the one that was read.
pub fn is_conflict(failure: &Failure) -> bool {
    failure.message.contains("Operation cannot be fulfilled")
}

/// The server refuses a field that it does not know, instead of dropping it.
fn strictly() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
        .validation_strict()
}

impl Api {
    /// Whether the cluster has the kind. Every user may ask.
    pub async fn serves(&self, kind: Query<'_>) -> Result<bool> {
        let root = if kind.api_version.contains('/') { "apis" } else { "api" };
        match self.get(&format!("/{root}/{}", kind.api_version)).await {
            Err(failure) if is_unserved(&failure) => Ok(false),
            answer => Ok(answer?.contains(&format!("\"{}\"", kind.plural))),
        }
    }

    pub async fn read(&self, kind: Query<'_>, name: &str) -> Result<Option<Value>> {
        let action = format!("read {} {name}", kind.kind);
        let request = Request::new(kind.path()).get(name, &GetParams::default());
        let request = request.map_err(|error| Failure::cannot(&action, &error))?;
        let read = async {
            match self.client.request(request).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                answer => answer.map(Some),
            }
        };
        call(&action, read).await
    }

    /// A merge patch. With a `resourceVersion` in it, it applies only to that.
    pub async fn merge(&self, kind: Query<'_>, name: &str, patch: &Value) -> Result<()> {
        let request = Request::new(kind.path()).patch(name, &strictly(), &Patch::Merge(patch));
        self.send(format!("change {} {name}", kind.kind), request).await
    }

    /// Sets a field of the specification, unless that has changed since the object was `read`. It
    /// gets through while a controller writes to the status without pause, which `merge` would not.
    pub async fn amend(
        &self,
        kind: Query<'_>,
        read: &Value,
        field: &str,
        value: Value,
    ) -> Result<()> {
        let name = fields::name(read);
        let same = |key| json!({ "op": "test", "path": format!("/metadata/{key}"), "value": read["metadata"][key] });
        let set = json!({ "op": "add", "path": format!("/spec/{field}"), "value": value });
        let operations = Patch::Merge([same("uid"), same("generation"), set]);
        let request =
            Request::new(kind.path()).patch(&name, &strictly(), &operations).map(|mut it| {
                it.headers_mut()
                    .insert(CONTENT_TYPE, HeaderValue::from_static("application/json-patch+json"));
                it
            });
        self.send(format!("change {} {name} as it was read", kind.kind), request).await
    }

    pub async fn merge_status(&self, kind: Query<'_>, name: &str, patch: &Value) -> Result<()> {
        let request = Request::new(kind.path()).patch_subresource(
            "status",
            name,
            &strictly(),
            &Patch::Merge(patch),
        );
        self.send(format!("change the status of {} {name}", kind.kind), request).await
    }

    /// Server-side, taking over any field that another manager has.
    pub async fn apply(&self, kind: Query<'_>, object: &Value) -> Result<()> {
        self.apply_with(kind, object, PatchParams::apply(MANAGER).force()).await
    }

    /// Fails as `apply` would, and changes nothing.
    pub async fn rehearse(&self, kind: Query<'_>, object: &Value) -> Result<()> {
        self.apply_with(kind, object, PatchParams::apply(MANAGER).force().dry_run()).await
    }

    async fn apply_with(&self, kind: Query<'_>, object: &Value, params: PatchParams) -> Result<()> {
        let name = fields::name(object);
        let request = Request::new(kind.path()).patch(&name, &params, &Patch::Apply(object));
        self.send(format!("apply {} {name}", kind.kind), request).await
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

    /// Deletes it and what it owns, unless it has changed since it was `read`.
    pub async fn delete_as(&self, kind: Query<'_>, read: &Value) -> Result<()> {
        let (name, uid) = (fields::name(read), fields::word(&read["metadata"]["uid"]));
        let unchanged =
            Preconditions { uid: Some(uid), resource_version: Some(fields::revision(read)) };
        let request = Request::new(kind.path())
            .delete(&name, &DeleteParams::background().preconditions(unchanged));
        self.send(format!("delete {} {name}", kind.kind), request).await
    }

    async fn send(&self, action: String, request: Built) -> Result<()> {
        let request = request.map_err(|error| Failure::cannot(&action, &error))?;
        call(action, self.client.request_text(request)).await.map(drop)
    }
}
