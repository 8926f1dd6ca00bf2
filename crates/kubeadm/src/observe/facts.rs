//! What a host says of itself.

use std::collections::{BTreeMap, BTreeSet};

use funicular_cluster::csr::Machine;
use funicular_core::{Result, Version};
use funicular_release::machine::Found;
use funicular_ssh::Script;
use serde_json::Value;

use super::{Depth, condition};
use crate::cri::Runtime;
use crate::manifest::{Component, Manifest, flag, flag_names, parse_yaml};
use crate::snapshot::{Binary, ControlPlane, EtcdService, Firewall, Host, Kubelet, Package};
use crate::{scripts, unit};

pub async fn gather(ssh: &funicular_ssh::Host, depth: Depth) -> Result<Host> {
    let more = if depth == Depth::Thorough { scripts::CONDITION } else { "" };
    let (script, before) =
        (Script::new("read its state", &[scripts::COMMON, scripts::FACTS, more]), condition::now());
    let output = ssh.run(&script).await?.text();
    let facts = Facts::parse(&output);
    if let Some(distribution) = facts.all("distribution").next() {
        return Err(crate::foreign(ssh.name(), distribution));
    }
    let host =
        facts.host(ssh.name(), ssh.address()).map_err(|failure| failure.about(ssh.name()))?;
    Ok(Host { condition: condition::read(&facts, &(before..=condition::now())), ..host })
}

/// From a number of blocks and their size.
pub fn bytes_in(blocks: &str) -> u64 {
    blocks.trim().split(' ').map(|number| number.parse().unwrap_or(0)).fold(1, u64::saturating_mul)
}

/// `None` for a host whose runtime cannot be asked, for a reason that is a finding already.
pub async fn images(ssh: &funicular_ssh::Host, host: &Host) -> Option<Result<BTreeSet<String>>> {
    if !host.missing_tools.is_empty() || host.kubelet.running.is_none() {
        return None;
    }
    Some(Runtime { host: ssh, endpoint: host.kubelet.runtime() }.images().await)
}

/// The output of `facts.sh`. A key can occur many times.
pub struct Facts<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Facts<'a> {
    pub fn parse(output: &'a str) -> Self {
        let mut fields = output.split('\0');
        Self(std::iter::from_fn(|| Some((fields.next()?, fields.next()?))).collect())
    }

    pub fn all(&self, wanted: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| *key == wanted).map(|(_, value)| value.trim())
    }

    pub fn get(&self, key: &str) -> &'a str {
        self.all(key).next().unwrap_or_default()
    }

    /// The rest of each key that starts with `prefix`, and its value, untrimmed.
    pub fn under(&self, prefix: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter_map(move |&(key, value)| Some((key.strip_prefix(prefix)?, value)))
    }

    fn host(&self, name: &str, address: &str) -> Result<Host> {
        let read = |path: &str| {
            self.under("environment/").find(|&(known, _)| known == path).map(|(_, text)| text)
        };
        let drop_in = |(path, text): (&str, &str)| {
            Some((path.to_owned(), parse_yaml(text).ok().filter(Value::is_object)?))
        };
        let kubelet = Kubelet {
            next_command: unit::command(self.get("kubelet-unit"), read),
            drop_ins: self.under("drop-in/").filter_map(drop_in).collect(),
            running: Version::reported(self.get("kubelet-running")),
            command: self.get("kubelet-command").lines().map(str::to_owned).collect(),
            config: parse_yaml(self.get("kubelet-config")).unwrap_or_default(),
        };
        let hostname = self.get("hostname");
        let node = kubelet
            .flag("hostname-override")
            .filter(|name| !name.is_empty())
            .unwrap_or(hostname)
            .to_lowercase();
        let arch = match self.get("arch") {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "armv7l" => "arm",
            same => same,
        };
        Ok(Host {
            name: name.to_owned(),
            hostname: hostname.to_owned(),
            address: address.to_owned(),
            groups: Vec::new(),
            labels: BTreeMap::new(),
            boot_id: self.get("boot-id").to_owned(),
            arch: arch.chars().filter(char::is_ascii_alphanumeric).collect(),
            machine: self.machine(&[name, address, hostname, &node]),
            missing_tools: self.all("missing-tool").map(str::to_owned).collect(),
            binaries: ["kubeadm", "kubelet", "kubectl"]
                .into_iter()
                .filter_map(|name| self.binary(name))
                .collect(),
            staged: self
                .under("staged/")
                .map(|(path, sum)| (path.to_owned(), sum.trim().to_owned()))
                .collect(),
            free_bytes: bytes_in(self.get("free-blocks")),
            images: None,
            kube_proxy: None,
            step_is_running: !self.get("step-running").is_empty(),
            fence: self
                .get("fence")
                .split(' ')
                .nth(1)
                .and_then(|number| number.parse().ok())
                .unwrap_or(0),
            control_plane: self.control_plane()?,
            strays: self.strays(),
            etcd: self.etcd_service(),
            has_etcd_pod: self.under("manifest/etcd.y").next().is_some(),
            condition: None,
            setup: Found {
                current: super::machines::record(self.get("machine"))?,
                ..Found::default()
            },
            has_ctr: !self.get("ctr").is_empty() && kubelet.runtime().contains("containerd"),
            kubelet,
            node,
        })
    }

    fn binary(&self, name: &str) -> Option<(String, Binary)> {
        let path = self.all(&format!("{name}-path")).next()?;
        let package = match self.get(&format!("package/{path}")).split(' ').collect::<Vec<_>>()[..]
        {
            [manager, name, version] => Some(Package {
                manager: manager.into(),
                name: name.into(),
                version: Version::reported(version),
            }),
            _ => None,
        };
        let version = Version::reported(self.get(&format!("{name}-installed")));
        Some((name.to_owned(), Binary { path: path.into(), version, package }))
    }

    /// `None` too for a member whose settings are in a file of etcd's own.
    fn etcd_service(&self) -> Option<EtcdService> {
        let words = || self.get("etcd-settings").lines();
        let setting = |name: &str| {
            let variable = format!("ETCD_{}=", name.to_uppercase().replace('-', "_"));
            flag(words(), name).or_else(|| words().find_map(|word| word.strip_prefix(&variable)))
        };
        Some(EtcdService {
            urls: setting("advertise-client-urls")?.split(',').map(str::to_owned).collect(),
            credentials: ["trusted-ca-file", "cert-file", "key-file"]
                .map(|name| setting(name).unwrap_or_default().into()),
            quota: setting("quota-backend-bytes").and_then(|bytes| bytes.parse().ok()),
            flags: flag_names(words()).map(str::to_owned).collect(),
            binaries: self
                .under("etcd-binary/")
                .map(|(name, path)| (name.into(), path.into()))
                .collect(),
            is_packaged: !self.get("etcd-packaged").is_empty(),
        })
    }

    fn machine(&self, names: &[&str]) -> Machine {
        // In IPVS mode every Service's address is on one interface of every node. A certificate for
        // one of those would let a node pose as that Service.
        let own = self.get("addresses").lines().filter_map(|line| {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [_, interface, _, address, ..] if interface != "kube-ipvs0" => {
                    address.split('/').next()
                }
                _ => None,
            }
        });
        Machine {
            names: names.iter().map(|name| name.to_lowercase()).collect(),
            addresses: own
                .chain(names.iter().copied())
                .filter_map(|address| address.parse().ok())
                .collect(),
        }
    }

    fn firewall(&self, program: &str) -> Option<Firewall> {
        // Kubernetes and its network plugins put these in every host's way.
        let is_usual = |rule: &str| {
            rule == "-P INPUT ACCEPT"
                || ["-j KUBE-", "-j CILIUM_", "-j cali-", "-j ACCEPT", "--comment funicular"]
                    .iter()
                    .any(|usual| rule.contains(usual))
        };
        let rules = self.all(&format!("{program}-input")).next()?;
        // The other chains on that hook, such as firewalld's, show only in nft's own list.
        let mut table = "";
        let mut chains = self.get("nft-chains").lines().filter(|line| {
            table = line
                .strip_prefix("table ")
                .and_then(|rest| rest.split(' ').nth(1))
                .unwrap_or(table);
            line.contains("hook input") && (line.contains("policy drop") || table == "firewalld")
        });
        Some(Firewall {
            program: program.into(),
            has_nat: self.all("nat").any(|working| working == program),
            filters_input: !rules.lines().all(is_usual) || chains.next().is_some(),
        })
    }

    fn strays(&self) -> Vec<(String, Component)> {
        let is_own =
            |file: &str| Component::ALL.iter().any(|component| file == format!("{component}.yaml"));
        let stray = |(file, text): (&str, &str)| {
            let pod = parse_yaml(text).ok()?;
            let twin =
                Component::ALL.into_iter().find(|it| pod["metadata"]["name"] == it.name())?;
            Some((file.to_owned(), twin))
        };
        self.under("manifest/").filter(|(file, _)| !is_own(file)).filter_map(stray).collect()
    }

    fn control_plane(&self) -> Result<Option<ControlPlane>> {
        let mut manifests = BTreeMap::new();
        for (file, text) in self.under("manifest/") {
            if let Some(component) =
                Component::ALL.into_iter().find(|component| file == format!("{component}.yaml"))
            {
                let manifest = Manifest::parse(component, text.to_owned());
                manifests.insert(
                    component,
                    manifest.map_err(|failure| {
                        failure.about(component.path()).remedy("Mend that file first.")
                    })?,
                );
            }
        }
        let Some(api_server) = manifests.get(&Component::ApiServer) else { return Ok(None) };
        let advertised = api_server.advertised();
        // Loopback is not enough: a balancer can listen there, on another port.
        let own_urls =
            [advertised.url("https"), api_server.endpoint(Component::ApiServer).url("https")];
        // While the host forwards, only root's connections stay on it.
        let is_root = |pod: &Value| {
            [&pod["spec"], &pod["spec"]["containers"][0]]
                .iter()
                .all(|part| part["securityContext"]["runAsUser"].as_u64().unwrap_or(0) == 0)
        };
        let run_as_root = manifests
            .iter()
            .all(|(component, manifest)| !component.is_controller() || is_root(&manifest.pod));
        Ok(Some(ControlPlane {
            controllers_are_local: run_as_root
                && self.all("controller-server").all(|url| own_urls.iter().any(|own| own == url)),
            firewall: self.firewall(if advertised.is_ipv6() { "ip6tables" } else { "iptables" }),
            endpoint_address: self.get("endpoint-address").parse().ok(),
            manifests,
            ..ControlPlane::default()
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model;

    fn host(facts: &[(&str, &str)]) -> Result<Host> {
        Facts(facts.to_vec()).host("web-1", "203.0.113.9")
    }

    #[test]
    fn a_node_is_named_by_its_kubelet_not_by_the_inventory() {
        assert_eq!(host(&[("hostname", "Box.Example")]).unwrap().node, "box.example");
        let command = "/usr/bin/kubelet\n--hostname-override=node-7";
        assert_eq!(
            host(&[("hostname", "box"), ("kubelet-command", command)]).unwrap().node,
            "node-7"
        );
    }

    #[test]
    fn a_machine_owns_its_interfaces_but_not_the_services_on_them() {
        let addresses = "2: eth0    inet 10.0.0.5/24 scope global eth0\n7: kube-ipvs0    inet 10.96.0.1/32 scope global";
        let machine = host(&[("addresses", addresses)]).unwrap().machine;
        assert_eq!(
            machine.addresses,
            ["10.0.0.5", "203.0.113.9"].map(|a| a.parse().unwrap()).into()
        );
    }

    #[test]
    fn tells_strays_from_other_static_pods_and_a_balancer_from_the_own_server() {
        let api = model::manifest(Component::ApiServer, "v1.33.4").text;
        let with = |server| {
            let facts = [
                ("manifest/kube-apiserver.yaml", api.as_str()),
                ("manifest/kube-apiserver.yaml.bak", api.as_str()),
                ("manifest/kube-vip.yaml", "metadata: {name: kube-vip}"),
                ("controller-server", server),
            ];
            host(&facts).unwrap()
        };
        assert_eq!(with("").strays, [("kube-apiserver.yaml.bak".to_owned(), Component::ApiServer)]);
        assert!(with("https://10.0.0.1:6443").control_plane.unwrap().controllers_are_local);
        assert!(!with("https://127.0.0.1:8443").control_plane.unwrap().controllers_are_local);
    }

    #[test]
    fn tells_the_owners_input_filter_from_what_kubernetes_adds() {
        let filters = |rules, chains| {
            let facts = Facts(vec![("iptables-input", rules), ("nft-chains", chains)]);
            facts.firewall("iptables").unwrap().filters_input
        };
        let usual = "-P INPUT ACCEPT\n-A INPUT -j KUBE-FIREWALL";
        assert!(!filters(
            usual,
            "table ip filter {\n type filter hook input priority 0; policy accept;"
        ));
        assert!(filters(
            usual,
            "table inet firewalld {\n type filter hook input priority 10; policy accept;"
        ));
        assert!(filters("-P INPUT DROP", ""));
        assert!(filters("-P INPUT ACCEPT\n-A INPUT -j ufw-before-input", ""));
    }

    #[test]
    fn a_broken_manifest_is_named() {
        let failure = host(&[("manifest/etcd.yaml", "spec: [")]).err().unwrap();
        assert!(
            failure
                .message
                .starts_with("/etc/kubernetes/manifests/etcd.yaml: it is not valid YAML")
        );
    }
}
