//! A model of an API for tests. It keeps objects, and makes each Deployment healthy a while after it changes.

#![allow(clippy::unwrap_used, reason = "only tests use it")]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use funicular_core::{Failure, ObjectName, Resource, Result};
use funicular_release::Chart;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::Store;

const ROLLOUT: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Shelf {
    /// Each with the time of its last change.
    objects: RefCell<BTreeMap<[String; 4], (Value, Instant)>>,
}

/// A way to a shelf that can fail like a network.
pub trait Wire {
    async fn send<T>(&self, request: impl FnOnce(&Shelf) -> T) -> Result<T>;
    /// Is told of every write, before it is made.
    fn notice(&self, _object: &Value) {}
}

fn key(name: &ObjectName) -> [String; 4] {
    name.key().map(str::to_owned)
}

fn with_status((object, changed): &(Value, Instant)) -> Value {
    let mut object = object.clone();
    if object["kind"] == "Deployment" {
        let pods = u8::from(changed.elapsed() >= ROLLOUT);
        object["status"] =
            json!({ "replicas": 1, "updatedReplicas": pods, "availableReplicas": pods });
    } else if object["kind"] == "CustomResourceDefinition" {
        object["status"] = json!({ "conditions": [{ "type": "Established", "status": "True" }] });
    }
    object
}

impl Shelf {
    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.objects
            .borrow()
            .iter()
            .filter(|(key, _)| key[1] == kind)
            .map(|(_, it)| with_status(it))
            .collect()
    }

    fn put(&self, object: &Value) {
        let (mut object, key) = (object.clone(), key(&ObjectName::of(object)));
        object["metadata"]["uid"] = key.join("/").into();
        object["metadata"]["managedFields"] =
            json!([{ "manager": "funicular", "operation": "Apply", "fieldsV1": {} }]);
        let mut objects = self.objects.borrow_mut();
        if objects.get(&key).is_none_or(|(known, _)| *known != object) {
            objects.insert(key, (object, Instant::now()));
        }
    }
}

impl<W: Wire> Store for W {
    async fn read(&self, name: &ObjectName) -> Result<Option<Value>> {
        self.send(|shelf| shelf.objects.borrow().get(&key(name)).map(with_status)).await
    }

    async fn list(&self, _: &str, kind: &str, _: &[(&str, &str)]) -> Result<Vec<Value>> {
        self.send(|shelf| shelf.all(kind)).await
    }

    async fn apply(&self, object: &Value) -> Result<()> {
        self.send(|shelf| {
            self.notice(object);
            shelf.put(object);
        })
        .await
    }

    async fn rehearse(&self, _: &Value) -> Result<()> {
        self.send(|_| ()).await
    }

    async fn merge(&self, _: &ObjectName, _: &Value) -> Result<()> {
        Err(Failure::new("bug: only charts need this, and Helm is not modelled"))
    }

    async fn delete(&self, read: &Value) -> Result<()> {
        self.send(|shelf| drop(shelf.objects.borrow_mut().remove(&key(&ObjectName::of(read)))))
            .await
    }

    async fn lacking(&self, _: &Resource) -> Result<Option<String>> {
        self.send(|_| None).await
    }

    async fn explain(&self, _: &Value) -> Result<Option<String>> {
        self.send(|_| None).await
    }

    async fn helm(&self, _: &[&str], _: Option<&Chart>, _: Duration) -> Result<String> {
        Err(Failure::new("bug: Helm is not modelled"))
    }
}
