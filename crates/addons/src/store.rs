//! All that add-ons need of a cluster. The simulation answers from a model.

use std::time::Duration;

use funicular_core::{ObjectName, Resource, Result};
use funicular_release::Chart;
use serde_json::Value;

pub trait Store {
    /// `None` too if nothing serves its kind.
    async fn read(&self, name: &ObjectName) -> Result<Option<Value>>;
    /// Every object of a kind that has these labels. Of a Secret, only the metadata.
    async fn list(
        &self,
        api_version: &str,
        kind: &str,
        labels: &[(&str, &str)],
    ) -> Result<Vec<Value>>;
    /// Server-side. It fails transiently while nothing serves the object's kind.
    async fn apply(&self, object: &Value) -> Result<()>;
    /// Fails as `apply` would, and changes nothing.
    async fn rehearse(&self, object: &Value) -> Result<()>;
    async fn merge(&self, name: &ObjectName, patch: &Value) -> Result<()>;
    /// Only as it was read.
    async fn delete(&self, read: &Value) -> Result<()>;
    /// An API server that does not serve it, asked directly.
    async fn lacking(&self, resource: &Resource) -> Result<Option<String>>;
    /// What holds a pod of this workload up. One that keeps crashing is a failure, with its last lines.
    async fn explain(&self, workload: &Value) -> Result<Option<String>>;
    async fn helm(
        &self,
        arguments: &[&str],
        chart: Option<&Chart>,
        limit: Duration,
    ) -> Result<String>;
}
