//! Carrying out a restore's steps.

use std::collections::BTreeSet;

use funicular_cluster::{Cordon, Lease, Node, Pulse, Servers, Source, cordon, steer};
use funicular_core::{Failure, Minor, Result, text};
use funicular_engine::{Actor, Context, Seen};
use funicular_policy::Objects;
use funicular_ssh::Script;
use futures::future::join_all;
use serde_json::json;

use super::Restoring;
use super::plan::{Action, COPY, POD};
use super::scene::{Etcd, Scene, Seat};
use crate::act::safety::etcd_fault;
use crate::act::{Launch, pull};
use crate::action::HOST_UNIT;
use crate::cri::Runtime;
use crate::manifest::Component;
use crate::observe::all_of;
use crate::scripts;

/// From this minor on only etcdutl restores. Before it, not every image has etcdutl.
const ETCDUTL: Minor = Minor(3, 6);

const CLEAR_WORK: &str = r#"
[ ! -d "$STEP" ] || die "a step is under way on this host"
rm -rf "$WORK""#;
const RESTART_KUBELET: &str = r#"
systemctl restart kubelet 9>&-
[ -z "$HEALTH" ] || curl --silent --show-error --fail --globoff --noproxy '*' --max-time 5 \
    --retry 60 --retry-delay 1 --retry-connrefused --output /dev/null "$HEALTH/healthz""#;

pub struct Acting<'a> {
    restoring: &'a Restoring<'a>,
    scene: &'a Scene,
    /// A restore has no gates.
    nowhere: Servers,
}

impl Restoring<'_> {
    /// Whatever a step has not used up holds every Secret, and takes room from etcd.
    pub(super) async fn discard_copies(&self, cx: &Context) -> Result<()> {
        let copies = std::mem::take(&mut self.progress.borrow_mut().copies);
        let discard = async |(host, work): (String, String)| {
            let script = Script::new(
                format!("remove {work}"),
                &[scripts::COMMON, scripts::FENCE, CLEAR_WORK],
            );
            self.run(&host, script.set("WORK", work)).await?;
            cx.about(&host).undid(COPY).await;
            Ok(())
        };
        all_of(join_all(copies.into_iter().map(discard)).await).map(drop)
    }

    async fn run(&self, host: &str, script: Script) -> Result<()> {
        let script = self.cluster.claim.borrow().fenced(script);
        self.cluster.host(host)?.run(&script).await.map(drop)
    }
}

impl<'a> Acting<'a> {
    pub fn new(restoring: &'a Restoring<'a>, scene: &'a Scene) -> Self {
        Self { restoring, scene, nowhere: Servers::default() }
    }

    fn members(&self) -> impl Iterator<Item = (&'a Seat, Etcd<'a>)> {
        self.scene.seats.iter().filter_map(|seat| Some((seat, seat.etcd()?)))
    }

    fn member(&self, host: &str) -> Result<(&'a Seat, Etcd<'a>)> {
        let member = self.members().find(|(seat, _)| seat.host.name == host);
        member.ok_or_else(|| Failure::new(format!("{host} has no member of etcd")))
    }

    async fn copy(&self, host: &str, cx: &Context) -> Result<()> {
        let (restoring, work) = (self.restoring, self.member(host)?.1.work());
        cx.will_change(COPY).await?;
        restoring.progress.borrow_mut().copies.insert(host.into(), work.clone());
        let parts = [scripts::COMMON, scripts::FENCE, CLEAR_WORK, r#"mkdir -p "$WORK""#];
        restoring.run(host, Script::new(format!("make {work}"), &parts).set("WORK", &work)).await?;
        let (ssh, target) = (restoring.cluster.host(host)?, format!("{work}/etcd.db"));
        let snapshot = funicular_release::Blob::file(&self.scene.backup.snapshot)?;
        cx.stop.or(ssh.upload(snapshot.reader(), &target, cx.patience.limit)).await
    }

    async fn launch(
        &self,
        host: &str,
        own: &[(&'static str, String)],
        mut launch: Launch<'_>,
        cx: &Context,
    ) -> Result<()> {
        let (seat, etcd) = self.member(host)?;
        let common = [
            ("NODE", seat.host.node.clone()),
            ("PATIENCE", cx.patience.idle.as_secs().to_string()),
            ("POD_LOGS", seat.host.kubelet.pod_logs().to_owned()),
            ("WORK", etcd.work()),
            ("DATA", etcd.data),
        ];
        let unused = ["FILES", "BINARIES", "STAGED", "ONE_WAY"].map(|name| (name, String::new()));
        let settings = common
            .iter()
            .chain(&unused)
            .chain(own)
            .map(|(name, value)| Script::assignment(name, value));
        launch.files.extend([
            ("settings".into(), settings.collect()),
            ("step.sh".into(), scripts::RESTORE_STEP.into()),
        ]);
        let cluster = self.restoring.cluster;
        let claim = cluster.claim.borrow().clone();
        launch.run(cluster.host(host)?, &claim, &cx.about(host)).await
    }

    async fn unpack(&self, host: &str, cx: &Context) -> Result<()> {
        let (_, etcd) = self.member(host)?;
        let peers = self.members().flat_map(|(_, it)| {
            it.peer_urls.split(',').map(move |url| format!("{}={url}", it.name))
        });
        // As the token, it gives the new cluster an id that no old member has.
        let name = format!("funicular-restore-{}", self.scene.began.as_second());
        let is_new = etcd.manifest.version().is_none_or(|version| version.minor >= ETCDUTL);
        let (image, mounts) =
            (&etcd.manifest.image, json!([{ "name": "work", "mountPath": "/restore" }]));
        let command = json!([
            if is_new { "etcdutl" } else { "etcdctl" },
            "snapshot",
            "restore",
            "/restore/etcd.db",
            "--data-dir=/restore/data",
            format!("--name={}", etcd.name),
            format!("--initial-advertise-peer-urls={}", etcd.peer_urls),
            format!("--initial-cluster={}", peers.collect::<Vec<_>>().join(",")),
            format!("--initial-cluster-token={name}"),
            format!("--bump-revision={}", self.scene.bump()),
            "--mark-compacted",
        ]);
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": name, "namespace": "kube-system" },
            "spec": {
                "hostNetwork": true,
                "priorityClassName": "system-node-critical",
                "terminationGracePeriodSeconds": 1,
                "initContainers": [{ "name": "unpack", "image": image, "command": command, "volumeMounts": mounts }],
                "containers": [{ "name": "unpacked", "image": image, "command": ["etcd", "--version"] }],
                "volumes": [{ "name": "work", "hostPath": { "path": etcd.work(), "type": "Directory" } }],
            },
        });
        let files = vec![("pod.yaml".into(), pod.to_string())];
        let launch = Launch { files, unchanged: String::new(), changes: &[HOST_UNIT, POD] };
        self.launch(host, &[("JOB", "unpack".into()), ("POD", name)], launch, cx).await?;
        self.restoring.progress.borrow_mut().unpacked.insert(host.into(), self.scene.members());
        Ok(())
    }

    async fn switch(&self, seat: &Seat, etcd: &Etcd<'_>, cx: &Context) -> Result<()> {
        let others = || self.members().filter(|(other, _)| other.host.name != seat.host.name);
        let servers =
            others().map(|(other, _)| other.next[&Component::ApiServer].advertised().url("https"));
        let peers = others().filter_map(|(_, it)| it.manifest.client_url());
        let probes = seat.next.iter().map(|(&part, it)| it.probe(part, it.version()));
        let server = &seat.next[&Component::ApiServer];
        let credential =
            |flag| server.flag(flag).and_then(|path| server.on_host(path)).unwrap_or_default();
        let running = seat.present.get(&Component::Etcd).unwrap_or(etcd.manifest);
        let kept = format!("{}/{}", etcd.data, self.scene.kept());
        let settings = [
            ("JOB", "switch".into()),
            ("KEPT", kept.clone()),
            ("CONTROL_PLANE", probes.collect::<Vec<_>>().join("\n")),
            ("API_PEERS", servers.collect::<Vec<_>>().join("\n")),
            ("ETCD_PEERS", peers.collect::<Vec<_>>().join("\n")),
            ("ETCD_MARK", running.mark().into()),
            ("ETCD_AUTHORITY", credential("etcd-cafile")),
            ("ETCD_CERTIFICATE", credential("etcd-certfile")),
            ("ETCD_KEY", credential("etcd-keyfile")),
        ];
        let files =
            seat.next.iter().map(|(part, it)| (format!("new/{part}.yaml"), it.text.clone()));
        let unchanged =
            seat.present.iter().map(|(part, it)| [&it.sha256, "  ", &part.path(), "\n"].concat());
        let launch = Launch {
            files: files.collect(),
            unchanged: unchanged.collect(),
            changes: &[HOST_UNIT],
        };
        self.launch(&seat.host.name, &settings, launch, cx).await?;
        cx.about(&seat.host.name)
            .note(format!("its earlier data and manifests are in {kept}"))
            .await;
        Ok(())
    }

    async fn switch_all(&self, cx: &Context) -> Result<()> {
        cx.stop.check()?;
        self.restoring.progress.borrow_mut().has_switched = true;
        let switch = async |(seat, etcd): (&Seat, Etcd)| self.switch(seat, &etcd, cx).await;
        all_of(join_all(self.members().map(switch)).await).map_err(|failure| {
            failure.remedy("Mend the cause, and restore again: that starts afresh on every host.")
        })?;

        let cluster = self.restoring.cluster;
        let is_whole = async || {
            self.restoring.reconnect().await?;
            let links = cluster.links.borrow().clone();
            let survey = links.survey_etcd().await;
            let is_new = |&(_, report): &(_, &funicular_etcd::Report)| {
                report.revision.unsigned_abs() > self.scene.bump()
            };
            let lacking =
                self.scene.seats.len().saturating_sub(survey.answers().filter(is_new).count());
            let old = (lacking > 0)
                .then(|| format!("the new revision is not on {}", text::count(lacking, "member")));
            Ok(Seen::unless(etcd_fault(&survey).or(old)))
        };
        cx.wait("the new etcd", is_whole).await?;
        cx.note("the data is restored; to restore again would undo every write from now on").await;

        let elects = |seat: &Seat| seat.next[&Component::ControllerManager].elects_leader();
        let (links, leader) = (cluster.links.borrow().clone(), Pulse::default());
        let is_led = async || {
            let is_led = !self.scene.seats.iter().any(elects)
                || leader.beats(links.servers.any().await?).await?;
            Ok(Seen::unless(
                (!is_led).then(|| "the lease in the snapshot has yet to run out".into()),
            ))
        };
        cx.wait("a leading controller-manager", is_led).await
    }

    async fn clear_marks(&self, cx: &Context) -> Result<Seen<()>> {
        let links = self.restoring.cluster.links.borrow().clone();
        let api = links.servers.any().await?;
        let nodes = Node::all(Source::Live(api)).await?;
        for node in nodes.iter().filter(|node| node.cordon == Cordon::Ours) {
            cordon::lift(api, &node.name).await?;
        }
        steer::away_from(api, &BTreeSet::new()).await?;
        Lease::discard(api).await?;

        let known: BTreeSet<_> = self.scene.hosts.iter().map(|host| &host.node).collect();
        let others: Vec<_> =
            nodes.iter().map(|node| &node.name).filter(|it| !known.contains(it)).collect();
        if !others.is_empty() {
            cx.note(format!(
                "these nodes were not reached; restart their kubelets yourself: {}",
                text::list(others)
            ))
            .await;
        }
        Ok(Seen::Done(()))
    }

    async fn restart_kubelet(&self, name: &str) -> Result<()> {
        let host = self.scene.hosts.iter().find(|host| host.name == name);
        let health = host.and_then(|host| host.kubelet.health_endpoint()).map(|it| it.url("http"));
        let script =
            Script::new("restart its kubelet", &[scripts::COMMON, scripts::FENCE, RESTART_KUBELET]);
        self.restoring
            .run(name, script.set("HEALTH", health.unwrap_or_default()))
            .await
            .map_err(|failure| failure.remedy("See `journalctl -u kubelet` there."))
    }
}

/// No step is ever found done: each is safe to repeat, and a host never launches a step twice.
impl Actor for Acting<'_> {
    type Action = Action;

    fn objects(&self) -> &impl Objects {
        &self.nowhere
    }

    async fn may_start(&self, _: &Action) -> Result<Seen<()>> {
        Ok(Seen::Done(()))
    }

    async fn perform(&self, action: &Action, cx: &Context) -> Result<()> {
        match action {
            Action::PullImages { host, images } => {
                let endpoint = self.member(host)?.0.host.kubelet.runtime();
                let runtime = Runtime { host: self.restoring.cluster.host(host)?, endpoint };
                pull(&runtime, images.iter().collect(), cx).await
            }
            Action::CopySnapshot { host, .. } => self.copy(host, cx).await,
            Action::UnpackSnapshot { host, .. } => self.unpack(host, cx).await,
            Action::SwitchData { .. } => self.switch_all(cx).await,
            Action::ClearMarks => cx.wait("the API", async || self.clear_marks(cx).await).await,
            Action::RestartKubelet { host } => self.restart_kubelet(host).await,
        }
    }

    /// The hosts put themselves back, and the copies go when the run ends.
    async fn undo(&self, _: &Action, _: &Context) -> Result<()> {
        Ok(())
    }
}
