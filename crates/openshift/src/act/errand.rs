//! Running a command on a node, in a privileged pod.

use funicular_cluster::{Api, Query, Source};
use funicular_core::{Failure, Result, Version, text};
use funicular_engine::{Context, Seen};
use serde_json::{Value, json};

use crate::action::PRIVILEGED_POD;
use crate::observe::Reader;
use crate::{OpenShift, kinds};
use funicular_core::fields::{name, prose, word};

/// That namespace admits privileged pods, on any node.
const PODS: Query =
    Query { labels: &[kinds::ERRAND_MARK], ..kinds::POD.within(kinds::MACHINE_CONFIG_NAMESPACE) };
/// A worker runs little of a release but its system and its daemon sets.
const FOR_WORKERS: &str = "machine-config|machine-os|coreos|^pod$|^cli$|ovn|sdn|multus|network|coredns|kube-rbac-proxy|node-";

pub struct Errand<'a> {
    node: &'a str,
    command: Vec<String>,
    variables: Vec<(&'static str, &'a str)>,
}

pub fn backup_folder(before: Version) -> String {
    format!("/home/core/assets/backup/before-{before}")
}

impl<'a> Errand<'a> {
    /// OpenShift's own script, which also checks the snapshot.
    pub fn backup(node: &'a str, before: Version) -> Self {
        Self {
            node,
            command: vec!["/usr/local/bin/cluster-backup.sh".into(), backup_folder(before)],
            variables: Vec::new(),
        }
    }

    pub fn pull(node: &'a str, release: &'a str, whole: bool) -> Self {
        let command =
            ["/bin/sh", "-c", include_str!("../scripts/pull.sh")].map(str::to_owned).into();
        Self {
            node,
            command,
            variables: vec![("RELEASE", release), ("NAMES", if whole { "." } else { FOR_WORKERS })],
        }
    }

    /// `image` needs only `chroot`. The machine-config operator's is on every node already.
    pub async fn run(&self, platform: &OpenShift, image: Option<&str>, cx: &Context) -> Result<()> {
        let image = image.ok_or_else(|| {
            Failure::new(
                "the machine-config operator's Deployment names no image to run a pod with",
            )
        })?;
        // One that an earlier run left may be long over, and would pass for a fresh backup.
        platform.login.with(async |api| discard(api, Some(self.node)).await).await?;
        cx.will_change(PRIVILEGED_POD).await?;
        let name = format!(
            "funicular-{}",
            &text::sha256(format!("{} {}", self.node, cx.events.now()).as_bytes())[..12]
        );
        let pod = self.pod(&name, image, cx.patience.limit.as_secs());
        platform.login.with(async |api| api.create(PODS, &pod).await).await?;

        let look = async || {
            let list = async |api: &Api| {
                Reader::new(Source::Live(api)).list(PODS.named(&name), Some).await
            };
            let pod = platform.login.with(list).await?.pop();
            let status = &pod.ok_or_else(|| {
                Failure::new(format!("{}: somebody deleted the pod {name}", self.node))
            })?["status"];
            let state = &status["containerStatuses"][0]["state"];
            match status["phase"].as_str() {
                Some("Succeeded") => Ok(Seen::Done(())),
                Some("Failed") => Err(Failure::new(format!(
                    "{}: the pod failed {}",
                    self.node,
                    prose(&status["message"])
                ))
                .detail(&word(&state["terminated"]["message"]))
                .remedy("Mend the cause, or go without this step.")),
                Some("Running") => Ok(Seen::Queued("it is running".into())),
                _ => Ok(Seen::NotYet(format!(
                    "it has not started {}",
                    prose(&state["waiting"]["message"])
                ))),
            }
        };
        cx.stop.or(cx.wait(&format!("the pod {name}"), look)).await?;
        finish(platform, self.node, cx).await
    }

    fn pod(&self, name: &str, image: &str, seconds: u64) -> Value {
        // Kubernetes expands $(NAME) in a command, and turns $$ into $.
        let command = self.command.iter().map(|word| word.replace('$', "$$"));
        let variables: Vec<_> = self
            .variables
            .iter()
            .map(|(name, value)| json!({ "name": name, "value": value }))
            .collect();
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": name, "labels": { kinds::ERRAND_MARK.0: kinds::ERRAND_MARK.1 } },
            "spec": {
                "nodeName": self.node,
                "hostNetwork": true,
                "hostPID": true,
                "restartPolicy": "Never",
                "activeDeadlineSeconds": seconds.clamp(1, i32::MAX.unsigned_abs().into()),
                "automountServiceAccountToken": false,
                "tolerations": [{ "operator": "Exists" }],
                "containers": [{
                    "name": "errand",
                    "image": image,
                    "command": ["chroot", "/host"],
                    "args": command.collect::<Vec<_>>(),
                    "env": variables,
                    "securityContext": { "privileged": true, "runAsUser": 0 },
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "volumeMounts": [{ "name": "host", "mountPath": "/host" }],
                }],
                "volumes": [{ "name": "host", "hostPath": { "path": "/", "type": "Directory" } }],
            },
        })
    }
}

pub async fn finish(platform: &OpenShift, node: &str, cx: &Context) -> Result<()> {
    platform.login.with(async |api| discard(api, Some(node)).await).await?;
    cx.undid(PRIVILEGED_POD).await;
    Ok(())
}

/// Deletes our pods on one node or on all, and returns the nodes that had one.
pub async fn discard(api: &Api, node: Option<&str>) -> Result<Vec<String>> {
    let lives = |pod: Value| {
        pod["metadata"]["deletionTimestamp"]
            .is_null()
            .then(|| (name(&pod), word(&pod["spec"]["nodeName"])))
    };
    let pods = Reader::new(Source::Live(api)).list(Query { node, ..PODS }, lives).await?;
    for (name, _) in &pods {
        api.delete(PODS, name).await?;
    }
    Ok(pods.into_iter().map(|(_, node)| node).collect())
}
