//! The static pods of a control plane.

use std::fmt;
use std::path::{Path, PathBuf};

use funicular_core::{Failure, Image, Result, Version, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::scripts::MANIFESTS;
use crate::secrets::redacting;

/// In the order in which they start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Component {
    #[serde(rename = "etcd")]
    Etcd,
    #[serde(rename = "kube-apiserver")]
    ApiServer,
    #[serde(rename = "kube-controller-manager")]
    ControllerManager,
    #[serde(rename = "kube-scheduler")]
    Scheduler,
}

/// It has no `Debug`, because flags and variables can hold secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    #[serde(skip)]
    pub text: String,
    /// Of the text.
    pub sha256: String,
    #[serde(serialize_with = "redacting")]
    pub pod: Value,
    pub image: Image,
}

/// An address and port on a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: String,
    pub port: u16,
}

impl Component {
    pub const ALL: [Self; 4] =
        [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    pub fn is_controller(self) -> bool {
        matches!(self, Self::ControllerManager | Self::Scheduler)
    }

    /// Its part of kubeadm's configuration.
    pub fn section(self) -> &'static [&'static str] {
        match self {
            Self::Etcd => &["etcd", "local"],
            Self::ApiServer => &["apiServer"],
            Self::ControllerManager => &["controllerManager"],
            Self::Scheduler => &["scheduler"],
        }
    }

    pub fn path(self) -> String {
        format!("{MANIFESTS}/{self}.yaml")
    }
}

impl Manifest {
    /// Accepts only a pod of the component's name, with a command and a well-formed image.
    pub fn parse(component: Component, text: String) -> Result<Self> {
        let pod = parse_yaml(&text)?;
        let container = &pod["spec"]["containers"][0];
        if pod["kind"] != "Pod" || pod["metadata"]["name"] != component.name() {
            return Err(Failure::new(format!("it is not a pod named {component}")));
        }
        if container["command"].as_array().is_none_or(Vec::is_empty) {
            return Err(Failure::new("its container has no command"));
        }
        let image =
            container["image"].as_str().unwrap_or_default().parse().map_err(Failure::new)?;
        Ok(Self { sha256: text::sha256(text.as_bytes()), text, pod, image })
    }

    /// Its command and arguments.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        let container = &self.pod["spec"]["containers"][0];
        let lists = ["command", "args"].into_iter().filter_map(|list| container[list].as_array());
        lists.flatten().filter_map(Value::as_str)
    }

    /// The version that its image's tag names.
    pub fn version(&self) -> Option<Version> {
        Some(self.image.tag()?.version)
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        flag(self.words(), name)
    }

    pub fn elects_leader(&self) -> bool {
        self.flag("leader-elect") != Some("false")
    }

    /// Where other hosts reach this etcd.
    pub fn client_url(&self) -> Option<&str> {
        self.flag("advertise-client-urls")?.split(',').next()
    }

    /// The line that tells a host step where to ask this process, and which version must answer.
    pub fn probe(&self, component: Component, version: Option<Version>) -> String {
        let version = version.map_or("any".into(), |version| version.to_string());
        format!("{component} {} {version}", self.endpoint(component).url("https"))
    }

    /// A word of etcd's command line that tells its process from any other etcd's.
    pub fn mark(&self) -> &str {
        let joined = self.words().filter(|word| word.starts_with("--data-dir=")).last();
        joined.or(self.flag("data-dir")).unwrap_or("--data-dir=")
    }

    /// Where its host has what its container sees at `path`.
    pub fn on_host(&self, path: &str) -> Option<String> {
        let spec = &self.pod["spec"];
        let through = |mount: &Value| {
            let rest = Path::new(path).strip_prefix(mount["mountPath"].as_str()?).ok()?;
            let volume =
                spec["volumes"].as_array()?.iter().find(|it| it["name"] == mount["name"])?;
            let within = Path::new(volume["hostPath"]["path"].as_str()?)
                .join(mount["subPath"].as_str().unwrap_or_default());
            Some((rest.components().count(), within.join(rest).components().collect::<PathBuf>()))
        };
        let mounts = spec["containers"][0]["volumeMounts"].as_array()?;
        Some(mounts.iter().filter_map(through).min()?.1.to_str()?.to_owned())
    }

    /// Its `*_proxy` variables as `NAME=value`. kubeadm copies those from its own environment.
    pub fn proxy_variables(&self) -> Vec<String> {
        let variables = self.pod["spec"]["containers"][0]["env"].as_array().into_iter().flatten();
        variables
            .filter_map(|variable| Some((variable["name"].as_str()?, variable["value"].as_str()?)))
            .filter(|(name, value)| {
                name.to_ascii_lowercase().ends_with("_proxy")
                    && !name.starts_with('-')
                    && !value.contains('\n')
            })
            .map(|(name, value)| format!("{name}={value}"))
            .collect()
    }

    /// Where this very process listens, as seen from its host. The address that it advertises will
    /// not do: that can be a virtual one, which leads to another server.
    pub fn endpoint(&self, component: Component) -> Endpoint {
        let (address, port) = (self.flag("bind-address"), self.flag("secure-port"));
        let usual_port = match component {
            Component::Etcd => {
                return Endpoint::of_etcd(self.flag("listen-client-urls").unwrap_or_default());
            }
            Component::ApiServer => 6443,
            Component::ControllerManager => 10257,
            Component::Scheduler => 10259,
        };
        Endpoint::local(address, port.and_then(|port| port.parse().ok()).unwrap_or(usual_port))
    }

    /// An API server's address for the rest of the cluster.
    pub fn advertised(&self) -> Endpoint {
        let annotation = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
        let recorded = self.pod["metadata"]["annotations"][annotation].as_str();
        let recorded = recorded.and_then(|text| text.parse::<std::net::SocketAddr>().ok());
        recorded.map_or_else(
            || {
                Endpoint::local(
                    self.flag("advertise-address"),
                    self.endpoint(Component::ApiServer).port,
                )
            },
            |place| Endpoint { address: place.ip().to_string(), port: place.port() },
        )
    }
}

impl Endpoint {
    /// For a process bound to `address`; one bound to every address is reached on loopback.
    pub fn local(address: Option<&str>, port: u16) -> Self {
        let address = match address.map(|address| address.trim_matches(['[', ']'])) {
            None | Some("" | "0.0.0.0" | "::") => "127.0.0.1",
            Some(address) => address,
        };
        Self { address: address.to_owned(), port }
    }

    /// The first of a list of etcd's URLs.
    pub fn of_etcd(urls: &str) -> Self {
        let url = urls.split(',').next().and_then(|url| url.split_once("://"));
        let (address, port) = url.and_then(|(_, place)| place.rsplit_once(':')).unzip();
        let port = port.and_then(|port| port.trim_end_matches('/').parse().ok());
        Self::local(address, port.unwrap_or(2379))
    }

    pub fn is_ipv6(&self) -> bool {
        self.address.contains(':')
    }

    pub fn url(&self, scheme: &str) -> String {
        let Self { address, port } = self;
        if self.is_ipv6() {
            format!("{scheme}://[{address}]:{port}")
        } else {
            format!("{scheme}://{address}:{port}")
        }
    }
}

/// The last value that a command line gives `--name`, as `--name=value` or `--name value`.
pub fn flag<'a>(words: impl IntoIterator<Item = &'a str>, name: &str) -> Option<&'a str> {
    let (mut words, mut value) = (words.into_iter(), None);
    while let Some(word) = words.next() {
        match word.strip_prefix("--").and_then(|rest| rest.strip_prefix(name)) {
            Some("") => value = words.next(),
            Some(rest) => value = rest.strip_prefix('=').or(value),
            None => {}
        }
    }
    value
}

/// The names of the long flags among `words`.
pub fn flag_names<'a>(words: impl IntoIterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    words.into_iter().filter_map(|word| word.strip_prefix("--")?.split('=').next())
}

/// Reads YAML as Kubernetes does: of two values for one key, the last wins. Errors give the line
/// but never quote it.
pub fn parse_yaml(text: &str) -> Result<Value> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
    };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| Failure::new(format!("it is not valid YAML: {error}")))
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn etcd(container: &str) -> Result<Manifest> {
        let text =
            format!("kind: Pod\nmetadata: {{name: etcd}}\nspec:\n  containers:\n  - {container}\n");
        Manifest::parse(Component::Etcd, text)
    }

    #[test]
    fn refuses_a_pod_that_could_not_start() {
        assert!(etcd("{command: [etcd], image: 'r.example/etcd:3.5.21-0'}").is_ok());
        for broken in ["{command: [etcd], image: ''}", "{command: [etcd]}", "{image: etcd}", "{"] {
            assert!(etcd(broken).is_err(), "{broken}");
        }
    }

    #[test]
    fn finds_the_listener_on_this_host() {
        let url = |urls: &str| {
            let manifest =
                etcd(&format!("{{image: etcd, command: [etcd, '--listen-client-urls={urls}']}}"));
            manifest.unwrap().endpoint(Component::Etcd).url("https")
        };
        assert_eq!(url("https://[::1]:2379,https://[fd00::1]:2379"), "https://[::1]:2379");
        assert_eq!(url("https://0.0.0.0:12379"), "https://127.0.0.1:12379");
    }

    #[test]
    fn reads_flags_as_go_does() {
        let words = ["kubelet", "--config-dir=/d", "--config=/a", "--config", "/b", "--v=2"];
        assert_eq!(flag(words, "config"), Some("/b"));
        assert_eq!(flag(words, "node-ip"), None);
    }
}
