//! Images on a host, through the runtime interface that its kubelet uses.
//!
//! Asking the runtime itself means that its mirrors and credentials apply, whichever runtime it is.
//! The calls are made by curl on the host: the socket is root's alone, and crictl is often absent.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use funicular_core::{Failure, Goal, Image, Result};
use funicular_ssh::{Host, Script};
use prost::Message;
use serde_json::Value;

use crate::scripts;

/// A flag byte and a length come before each gRPC message.
const FRAME_HEADER: usize = 5;

/// A runtime leaves what it unpacks in memory. The kernel would write many images at once, at a
/// moment of its own choosing, and hold up etcd's writes for seconds. On a busy disk it is not waited
/// for to the end, so that it is never taken for a pull that hangs.
const FLUSH: &str = "
sync --file-system /var/lib/containerd /var/lib/containers >/dev/null 2>&1 3<&- &
flush=$! looks=0
while [ -e /proc/$flush/exe ] && [ $((looks += 1)) -le 400 ]; do sleep 0.05; done";

#[derive(Message)]
struct Nothing {}

#[derive(Message)]
struct ImageList {
    #[prost(message, repeated, tag = "1")]
    images: Vec<ListedImage>,
}

#[derive(Message)]
struct ListedImage {
    #[prost(string, repeated, tag = "2")]
    tags: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    digests: Vec<String>,
}

#[derive(Message)]
#[prost(skip_debug)]
struct Pull {
    #[prost(message, optional, tag = "1")]
    spec: Option<ImageSpec>,
    #[prost(message, optional, tag = "2")]
    login: Option<Login>,
}

#[derive(Message)]
#[prost(skip_debug)]
struct Login {
    #[prost(string, tag = "1")]
    user: String,
    #[prost(string, tag = "2")]
    password: String,
}

/// The kubelet's own logins, in the form of Docker's `config.json`. It has no `Debug`.
pub struct Logins(Value);

#[derive(Message)]
struct ImageSpec {
    #[prost(string, tag = "1")]
    image: String,
}

pub struct Runtime<'a> {
    pub host: &'a Host,
    pub endpoint: &'a str,
}

impl ListedImage {
    /// With `NAME:TAG@DIGEST` for each tag, which tells what that tag leads to.
    fn names(self) -> Vec<String> {
        let digests = || self.digests.iter().filter_map(|name| Some(name.split_once('@')?.1));
        let pinned =
            self.tags.iter().flat_map(|tag| digests().map(move |digest| format!("{tag}@{digest}")));
        [pinned.collect(), self.tags.clone(), self.digests.clone()].concat()
    }
}

/// Whether a runtime with these `names` has the image, and with the digest that the release has for it.
pub fn lists(names: &BTreeSet<String>, goal: &Goal, image: &Image) -> bool {
    let pinned = goal.contents().and_then(|it| it.image(image)?.digest.as_ref());
    match pinned.filter(|_| image.digest().is_none()) {
        Some(digest) => names.contains(&format!("{}@{digest}", image.canonical())),
        None => names.contains(&image.canonical()),
    }
}

impl Runtime<'_> {
    /// The checksums of the blobs that containerd has.
    pub async fn blobs(&self) -> Result<BTreeSet<String>> {
        let list = Script::new(
            "list its layers",
            &[r#"ctr --address "$1" --namespace k8s.io content list --quiet"#],
        );
        let listed = self.host.run(&list.arguments([self.socket()])).await?.text();
        Ok(listed
            .lines()
            .filter_map(|line| line.strip_prefix("sha256:"))
            .map(str::to_owned)
            .collect())
    }

    /// Hands containerd an OCI archive. The runtime interface has no call for that.
    pub async fn import(&self, image: &Image, archive: impl Read, limit: Duration) -> Result<()> {
        let import = r#"PATH=$PATH:/usr/local/bin:/opt/bin ctr --address "$1" --namespace k8s.io images import -"#;
        self.host
            .feed(&format!("import {image}"), import, &[self.socket()], archive, limit)
            .await?;
        self.host.run(&Script::new("flush its images", &[FLUSH])).await.map(drop)
    }

    fn socket(&self) -> &str {
        self.endpoint.trim_start_matches("unix://")
    }

    pub async fn images(&self) -> Result<BTreeSet<String>> {
        let list: ImageList = self
            .call("list its images", "ListImages", &Nothing {}, "", Duration::from_secs(30))
            .await?;
        Ok(list.images.into_iter().flat_map(ListedImage::names).collect())
    }

    /// From the first place where the kubelet would find any.
    pub async fn logins(&self) -> Result<Logins> {
        let read = "cat /var/lib/kubelet/config.json 2>/dev/null || cat /root/.docker/config.json 2>/dev/null || cat /.docker/config.json 2>/dev/null || true";
        let output = self.host.run(&Script::new("read the kubelet's logins", &[read])).await?;
        Ok(Logins(serde_json::from_slice(&output.stdout).unwrap_or_default()))
    }

    pub async fn pull(&self, image: &Image, logins: &Logins, limit: Duration) -> Result<()> {
        let pull =
            Pull { spec: Some(ImageSpec { image: image.to_string() }), login: logins.of(image) };
        self.call(&format!("pull {image}"), "PullImage", &pull, FLUSH, limit)
            .await
            .map(|Nothing {}| ())
    }

    /// The bytes of unfinished downloads. The interface reports no progress, but containerd's
    /// folder shows it; with another runtime this stays at zero.
    pub async fn downloaded(&self) -> Result<u64> {
        let measure = "du -sb /var/lib/containerd/io.containerd.content.v1.content/ingest 2>/dev/null || true";
        let output = self.host.run(&Script::new("measure its downloads", &[measure])).await?.text();
        Ok(output.split_whitespace().next().and_then(|bytes| bytes.parse().ok()).unwrap_or(0))
    }

    async fn call<Reply: Message + Default>(
        &self,
        purpose: &str,
        method: &str,
        request: &impl Message,
        afterwards: &'static str,
        limit: Duration,
    ) -> Result<Reply> {
        let body = request.encode_to_vec();
        let length = u32::try_from(body.len()).unwrap_or(u32::MAX);
        let framed = [&[0][..], &length.to_be_bytes(), &body].concat();
        let script = Script::new(purpose, &[scripts::CRI, afterwards])
            .set("SOCKET", self.socket())
            .set("METHOD", method)
            .set("REQUEST", STANDARD.encode(framed))
            .set("SECONDS_ALLOWED", limit.as_secs())
            .timeout(limit + Duration::from_secs(10));
        let output = self.host.run(&script).await?;

        let header =
            |name| output.stderr.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let cannot =
            |cause: &str| Failure::new(format!("{}: cannot {purpose}: {cause}", self.host.name()));
        match header("grpc-status:") {
            Some("0") => Reply::decode(output.stdout.get(FRAME_HEADER..).unwrap_or_default())
                .map_err(|error| cannot(&error.to_string())),
            // 5 is "not found". Anything else may be a passing fault of the network or registry.
            Some(code) => Err(Failure {
                transient: code != "5",
                ..cannot(header("grpc-message:").unwrap_or(code))
            }),
            None => Err(cannot(output.stderr.trim())),
        }
    }
}

impl Logins {
    /// That of the longest entry that is the image's registry, or a folder of it.
    fn of(&self, image: &Image) -> Option<Login> {
        let name = image.canonical();
        let covers = |(place, entry): (&String, _)| {
            let place = place.split("://").last().unwrap_or_default().trim_end_matches('/');
            let place = place
                .trim_end_matches("/v1")
                .trim_end_matches("/v2")
                .replace("index.docker.io", "docker.io");
            name.strip_prefix(&place)?.starts_with('/').then_some((place.len(), entry))
        };
        let (_, entry): (_, &Value) = self.0["auths"]
            .as_object()?
            .iter()
            .filter_map(covers)
            .max_by_key(|&(length, _)| length)?;
        let joined =
            entry["auth"].as_str().and_then(|auth| STANDARD.decode(auth).ok()).unwrap_or_default();
        let joined = String::from_utf8_lossy(&joined);
        let (user, password) = joined
            .split_once(':')
            .or(entry["username"].as_str().zip(entry["password"].as_str()))?;
        Some(Login { user: user.into(), password: password.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let logins = Logins(serde_json::json!({ "auths": {
            "https://r.example/v1/": { "auth": STANDARD.encode("all:pass:word") },
            "r.example/team": { "username": "team", "password": "x" },
        } }));
        let login = |image: &str| {
            logins.of(&image.parse().unwrap()).map(|it| format!("{} {}", it.user, it.password))
        };
        assert_eq!(login("r.example/etcd:1").unwrap(), "all pass:word");
        assert_eq!(login("r.example/team/etcd:1").unwrap(), "team x");
        assert_eq!((login("r.example.net/etcd:1"), login("r.example:5000/etcd:1")), (None, None));
    }
}
