//! Follows a kind of object through restarts of the API servers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::http::ApiClient;
use crate::wait::wait_for;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Is shown every version of some objects, and may be shown one more than once.
pub trait Observer {
    /// The path that lists the objects, ending in `?` or `&`.
    const LIST: &str;

    /// Takes an object as it was before the watch began.
    fn find(&mut self, object: &Value);

    fn see(&mut self, object: &Value);
}

pub struct Watch<O> {
    observer: O,
    version: String,
}

impl<O: Observer> Watch<O> {
    pub fn begin(api: &ApiClient, mut observer: O) -> Result<Self> {
        let version = wait_for("the API", 10, || list(api, O::LIST, |o| observer.find(o)))?;
        Ok(Self { observer, version })
    }

    pub fn follow(mut self, api: &ApiClient, over: &AtomicBool) -> O {
        while !over.load(Ordering::Relaxed) {
            if self.advance(api).is_err() {
                thread::sleep(RETRY_PAUSE);
            }
        }
        // If the API is down now, then nothing has changed that could be seen.
        self.catch_up(api).ok();
        self.observer
    }

    /// Each watch lasts a second and resumes the one before, so that the probe never keeps an
    /// API server from shutting down.
    fn advance(&mut self, api: &ApiClient) -> Result<()> {
        let path = format!("{}watch=1&timeoutSeconds=1&resourceVersion={}", O::LIST, self.version);
        for line in api.request("GET", &path, "")?.lines() {
            let event: Value = serde_json::from_str(line)?;
            // A server that has just started has no history to resume from.
            if event["type"] == "ERROR" {
                return self.catch_up(api);
            }
            self.observer.see(&event["object"]);
            self.version = version(&event["object"])?;
        }
        Ok(())
    }

    fn catch_up(&mut self, api: &ApiClient) -> Result<()> {
        self.version = list(api, O::LIST, |object| self.observer.see(object))?;
        Ok(())
    }
}

fn list(api: &ApiClient, path: &str, each: impl FnMut(&Value)) -> Result<String> {
    let list = api.get(path)?;
    list["items"].as_array().into_iter().flatten().for_each(each);
    version(&list)
}

fn version(object: &Value) -> Result<String> {
    let version = object["metadata"]["resourceVersion"].as_str();
    Ok(version.context("the API gave no resource version")?.to_owned())
}
