//! Launching `step.sh` on a host and following it to its end.

use std::fmt::{Display, Write as _};
use std::time::Duration;

use funicular_core::{Failure, Result, Version};
use funicular_engine::{Context, Seen};
use funicular_ssh::Script;

use super::Acting;
use crate::action::{FIREWALL_RULE, HOST_UNIT, Restart};
use crate::manifest::{Component, Manifest};
use crate::observe::all_of;
use crate::scripts::{self, staged_path};
use crate::snapshot::{ControlPlane, Host};
use crate::{HOSTS_AT_ONCE, each};

/// What `kubeadm certs renew all` rewrites, besides kubeconfigs.
const RENEWED: [&str; 7] = [
    "apiserver",
    "apiserver-etcd-client",
    "apiserver-kubelet-client",
    "front-proxy-client",
    "etcd/healthcheck-client",
    "etcd/peer",
    "etcd/server",
];

/// What one run of `step.sh` is to do.
#[derive(Default)]
pub struct HostStep<'a> {
    pub restart: Option<Restart>,
    pub manifests: Vec<(Component, &'a Manifest)>,
    pub upgrades_kubelet: bool,
    /// It gives the last etcd member a new minor, after which the old one may no longer start.
    pub is_one_way: bool,
}

/// The inputs of `step.sh` and `launch.sh`.
#[derive(Default)]
struct Inputs {
    settings: String,
    /// By name within the step's folder.
    files: Vec<(String, String)>,
    /// Lines for `sha256sum --check`.
    unchanged: String,
    /// Paths to save, and to put back on a revert.
    saved: Vec<String>,
}

impl Inputs {
    /// A later value overrides an earlier one.
    fn set(&mut self, name: &'static str, value: impl Display) {
        self.settings.push_str(&Script::assignment(name, value));
    }

    fn expect(&mut self, sha256: &str, path: &str) {
        let _ = writeln!(self.unchanged, "{sha256}  {path}");
    }
}

impl Acting<'_> {
    pub(super) async fn run_host_step(
        &self,
        host: &Host,
        step: &HostStep<'_>,
        cx: &Context,
    ) -> Result<()> {
        let Inputs { settings, mut files, unchanged, .. } = self.inputs(host, step, cx)?;
        files.push(("settings".into(), settings));
        files.push(("step.sh".into(), scripts::STEP.into()));
        let id = self.step_id(cx);
        let launch = Script::new(
            "launch the step",
            &[scripts::COMMON, scripts::LAUNCHED, scripts::FENCE, scripts::LAUNCH],
        )
        .set("ID", &id)
        .set("UNCHANGED", unchanged)
        .arguments(files.iter().flat_map(|(name, content)| [name, content]));

        let turns_away = step.restart.is_some_and(|restart| restart.turn_connections_away);
        let changes = &[HOST_UNIT, FIREWALL_RULE][..if turns_away { 2 } else { 1 }];
        cx.stop.check()?;
        for change in changes {
            cx.will_change(change).await?;
        }
        let ssh = self.platform.host(&host.name)?;
        ssh.run(&self.claim.fenced(launch)).await?;
        let record = follow(ssh, cx).await.map_err(|failure| {
            failure.or_remedy(format!("The step finishes or reverts without funicular; see `journalctl -u funicular-step` on {}.", host.name))
        })?;
        for change in changes {
            cx.undid(change).await;
        }
        outcome(&host.name, &id, &record)
    }

    /// Tells this run's launch of the current step from every other.
    pub(super) fn step_id(&self, cx: &Context) -> String {
        format!("{} {}", self.claim.holder, cx.step().map(ToString::to_string).unwrap_or_default())
    }

    fn inputs(&self, host: &Host, step: &HostStep, cx: &Context) -> Result<Inputs> {
        let mut inputs = Inputs::default();
        for name in ["KUBELET_VERSION", "BINARIES", "CONTROL_PLANE", "FIREWALL", "RENEW"] {
            inputs.set(name, "");
        }
        inputs.set("ONE_WAY", if step.is_one_way { "yes" } else { "" });
        inputs.set("NODE", &host.node);
        inputs.set("PATIENCE", cx.patience.idle.as_secs());
        inputs.set("POD_LOGS", host.kubelet.setting("podLogsDir").unwrap_or("/var/log/pods"));
        inputs.set("KUBEADM", host.kubeadm(self.goal.version()));
        if step.upgrades_kubelet {
            kubelet_inputs(&mut inputs, host, self.goal.version())?;
        }
        if let (Some(plane), Some(restart)) = (&host.control_plane, step.restart) {
            control_plane_inputs(&mut inputs, plane, restart, &step.manifests);
            let others =
                self.snapshot.control_planes().filter(|(other, _)| other.name != host.name);
            let peers = others.filter_map(|(_, other)| {
                other
                    .manifests
                    .get(&Component::Etcd)?
                    .flag("advertise-client-urls")?
                    .split(',')
                    .next()
            });
            inputs.set("ETCD_PEERS", peers.collect::<Vec<_>>().join("\n"));
            if step.manifests.iter().any(|&(component, _)| component == Component::ApiServer) {
                let config = self.snapshot.config.clone().at_version(self.goal.version());
                let folder = config.certificates_dir();
                inputs.set("RENEW", "yes");
                inputs.saved.extend(
                    RENEWED.iter().flat_map(|name| {
                        ["crt", "key"].map(|kind| format!("{folder}/{name}.{kind}"))
                    }),
                );
                inputs.files.push(("kubeadm.yaml".into(), config.file_for(&host.place(plane))));
            }
            // Both `certs renew` and `upgrade node` may rewrite these.
            inputs.saved.extend(
                ["admin", "super-admin", "controller-manager", "scheduler"]
                    .map(|name| format!("/etc/kubernetes/{name}.conf")),
            );
        }
        let saved = inputs.saved.join("\n");
        inputs.set("FILES", saved);
        Ok(inputs)
    }
}

fn kubelet_inputs(inputs: &mut Inputs, host: &Host, version: Version) -> Result<()> {
    let mut binaries = Vec::new();
    for (name, installed) in &host.binaries {
        let staged = staged_path(version, name);
        let sha256 = host
            .staged
            .get(&staged)
            .ok_or_else(|| Failure::new(format!("{}: {name} is not staged", host.name)))?;
        inputs.expect(sha256, &staged);
        binaries.push(format!("{staged}={}", installed.path));
    }
    let health =
        host.kubelet.health_endpoint().map(|endpoint| endpoint.url("http")).unwrap_or_default();
    inputs.set("KUBELET_VERSION", version);
    inputs.set("KUBELET_HEALTH", format!("{health}/healthz"));
    inputs.set("BINARIES", binaries.join("\n"));
    inputs.saved.extend(
        [
            scripts::KUBELET_CONFIG,
            "/var/lib/kubelet/kubeadm-flags.env",
            "/etc/kubernetes/kubelet.conf",
        ]
        .map(str::to_owned),
    );
    Ok(())
}

fn control_plane_inputs(
    inputs: &mut Inputs,
    plane: &ControlPlane,
    restart: Restart,
    new: &[(Component, &Manifest)],
) {
    let mut probes = Vec::new();
    for (&component, on_disk) in &plane.manifests {
        let next =
            new.iter().find(|(written, _)| *written == component).map(|&(_, manifest)| manifest);
        // Only what is rewritten has a version to prove: an earlier step of this stage may have
        // changed the rest since it was observed.
        let version = next.and_then(Manifest::version);
        let url = next.unwrap_or(on_disk).endpoint(component).url("https");
        probes.push(format!(
            "{component} {url} {}",
            version.map_or("any".into(), |version| version.to_string())
        ));
        let Some(next) = next else { continue };
        inputs.expect(&on_disk.sha256(), &component.path());
        inputs.files.push((format!("new/{component}.yaml"), next.text.clone()));
    }
    let [authority, certificate, key] = plane.etcd_credentials();
    let data = plane
        .manifests
        .get(&Component::Etcd)
        .and_then(|etcd| etcd.flag("data-dir"))
        .unwrap_or_default();
    inputs.set("CONTROL_PLANE", probes.join("\n"));
    inputs.set("API_PORT", plane.api_server().endpoint(Component::ApiServer).port);
    inputs.set(
        "FIREWALL",
        plane.firewall.as_deref().filter(|_| restart.turn_connections_away).unwrap_or_default(),
    );
    inputs.set("ETCD_MARK", format!("--data-dir={data}"));
    inputs.set("ETCD_AUTHORITY", authority);
    inputs.set("ETCD_CERTIFICATE", certificate);
    inputs.set("ETCD_KEY", key);
}

/// Waits until no host has a step under way, and returns whether one had.
pub async fn settle(hosts: &[funicular_ssh::Host], cx: &Context) -> Result<bool> {
    let settle = async |host: &funicular_ssh::Host| {
        if matches!(look(host).await?, Seen::Done(_)) {
            return Ok(false);
        }
        let cx = cx.about(host.name());
        cx.note("an earlier run left a step under way; waiting for it").await;
        follow(host, &cx).await.map(|_| true)
    };
    Ok(all_of(each(HOSTS_AT_ONCE, hosts, settle).await)?.contains(&true))
}

/// Returns the record of the host's last step, once there is none under way.
async fn follow(host: &funicular_ssh::Host, cx: &Context) -> Result<String> {
    // The step has the same patience as we do, and needs time to revert after that.
    let mut cx = cx.clone();
    cx.patience.idle += Duration::from_mins(3);
    cx.wait("the step on the host", async || look(host).await).await
}

async fn look(host: &funicular_ssh::Host) -> Result<Seen<String>> {
    let script = Script::new("follow the step", &[scripts::COMMON, scripts::FOLLOW])
        .timeout(Duration::from_secs(20));
    let output = host.run(&script).await?.text();
    Ok(match output.strip_prefix("running\n").map(str::trim) {
        Some("") => Seen::NotYet("it is starting".into()),
        Some(activity) => Seen::Doing(activity.to_owned()),
        None => Seen::Done(output),
    })
}

/// Reads `last-step`: its version, the step's id, the outcome, the cause, then evidence.
fn outcome(host: &str, id: &str, record: &str) -> Result<()> {
    let mut lines = record.splitn(5, '\n');
    let [version, recorded, outcome, cause, evidence] =
        [(); 5].map(|()| lines.next().unwrap_or_default());
    let failed = |state: &str| Failure::new(format!("{host}: {cause}; {state}")).detail(evidence);
    match outcome {
        _ if (version, recorded) != ("v1", id) => Err(Failure::new(format!("{host}: the step left no record of how it ended"))),
        "done" => Ok(()),
        "reverted" => Err(failed("the host was put back as it was").remedy("Mend the cause. No other host was touched after this one.")),
        _ => Err(failed("the host was NOT brought back to health").remedy(format!(
            "Mend {host} first: `journalctl -u funicular-step` there tells what happened, and its earlier files are under {}/undo.",
            scripts::ROOT
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_steps_own_success_counts() {
        assert_eq!(outcome("cp1", "run a", "v1\nrun a\ndone\n"), Ok(()));
        for record in ["", "v1\nrun b\ndone\n", "v2\nrun a\ndone\n", "v1\nrun a\n"] {
            assert!(outcome("cp1", "run a", record).is_err(), "{record:?}");
        }
    }

    #[test]
    fn a_revert_carries_the_cause_and_the_last_lines() {
        let failure =
            outcome("cp1", "a", "v1\na\nreverted\netcd keeps crashing\none\ntwo\n").unwrap_err();
        assert_eq!(failure.message, "cp1: etcd keeps crashing; the host was put back as it was");
        assert_eq!(failure.detail, ["one", "two"]);
    }
}
