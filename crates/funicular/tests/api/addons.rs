//! A release's add-ons on a real API server, with the real Helm. There are no hosts, so the stages are
//! run here, and a stand-in plays the kubelets.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use funicular_addons::{Addons, Live};
use funicular_cluster::{Api, Login, Reach};
use funicular_core::{Finding, Goal, Knowledge};
use funicular_engine::{Context, Events, Patience, Stop, run_stage};
use funicular_lab::helm_binary;
use funicular_release::{Helm, Opener, TrustedKeys};
use futures::future::LocalBoxFuture;
use serde_json::{Value, json};

use crate::client::Client;
use crate::desk::Desk;
use crate::operators::pods;

const NAMESPACE: &str = "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}";

struct Yard {
    desk: Desk,
    /// A second API server, which is never upgraded.
    stale: Option<Desk>,
    accepted: RefCell<Vec<String>>,
}

struct Servers(Vec<Login>);

impl Reach for Servers {
    fn reach(&self) -> LocalBoxFuture<'_, funicular_core::Result<Api>> {
        self.0[0].reach()
    }

    fn reach_each(&self) -> LocalBoxFuture<'_, funicular_core::Result<Vec<(String, Api)>>> {
        Box::pin(async {
            Ok(["cp1", "cp2"]
                .iter()
                .zip(&self.0)
                .map(|(name, it)| ((*name).to_owned(), it.api()))
                .collect())
        })
    }
}

fn deployment(name: &str, argument: &str) -> String {
    let labels = json!({ "app": name });
    let container = json!({ "name": "c", "image": "r.example/a:1", "args": [argument] });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name },
        "spec": { "replicas": 1, "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": { "containers": [container] } } },
    })
    .to_string()
}

fn config_map(name: &str) -> String {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": { "a": "b" } }).to_string()
}

fn claim(name: &str) -> String {
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": name }, "spec": spec }).to_string()
}

fn definition(kind: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let version = json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": { "type": "object" } } });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": { "name": format!("{plural}.a.example") },
        "spec": { "group": "a.example", "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": [version] },
    })
    .to_string()
}

impl Yard {
    fn start() -> Result<Self> {
        Ok(Self { desk: Desk::start()?, stale: None, accepted: RefCell::default() })
    }

    fn kubectl(&self, line: &str) -> Result<String> {
        self.desk.server.kubectl(&line.split(' ').collect::<Vec<_>>())
    }

    /// Those of `objects` that exist and are not being deleted.
    fn standing(&self, objects: &str) -> Result<String> {
        let template = "go-template={{range .items}}{{if not .metadata.deletionTimestamp}}{{.metadata.name}},{{end}}{{end}}";
        let mut arguments = vec!["get", "--ignore-not-found", "-o", template];
        arguments.extend(objects.split(' '));
        self.desk.server.kubectl(&arguments)
    }

    /// Returns the names of the stages that it ran, and then why it stopped, if it did.
    fn upgrade(&self, keys: &str, files: &[(&str, &str)]) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let definition = format!("kubernetes: 1.34.3\n{keys}");
        for (name, content) in files.iter().chain(&[("release.yaml", definition.as_str())]) {
            let file = folder.path().join(if name.contains(['/', '.']) {
                (*name).to_owned()
            } else {
                format!("manifests/0000_{name}.yaml")
            });
            std::fs::create_dir_all(file.parent().context("no folder")?)?;
            std::fs::write(file, content)?;
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let said = runtime.block_on(async {
            let client = Client::new(&self.desk.server.kubeconfig()).await?;
            let kubelets = async {
                loop {
                    let _ = pods::round(&client).await;
                    tokio::time::sleep(Duration::from_millis(150)).await;
                }
            };
            tokio::select! {
                said = Box::pin(self.run(folder.path())) => said,
                never = kubelets => never,
            }
        })?;
        println!("{said}");
        Ok(said)
    }

    async fn run(&self, folder: &std::path::Path) -> Result<String> {
        let (helm, knowledge, registries) =
            (Helm::new(Some(helm_binary()?)), Knowledge::built_in(), <_>::default());
        let opener = Opener {
            keys: TrustedKeys::default(),
            helm: &helm,
            registries: &registries,
            knowledge: &knowledge,
            cache: folder.join("cache"),
        };
        let release = opener.open(&folder.to_string_lossy()).await?;
        let payload = Rc::new(release.payload.with_context(|| format!("{:#?}", release.findings))?);
        let mut servers = Servers(Vec::new());
        for desk in [&self.desk].into_iter().chain(&self.stale) {
            servers.0.push(Login::new(Some(&desk.server.kubeconfig()), None).await?);
        }
        let (goal, addons) =
            (Goal::new(payload.release()), Addons::new(Live::new(&servers, helm), Some(payload)));
        let events = Events::new(jiff::Timestamp::now, |event| {
            println!("{:?} {:?}", event.subject, event.what)
        });
        let idle = Duration::from_secs(if self.stale.is_some() { 15 } else { 120 });
        let (cx, mut said) = (
            Context::new(events, Patience { idle, ..Patience::default() }, Stop::default()),
            Vec::new(),
        );
        loop {
            let snapshot = addons.look(Some(&goal), Some(goal.version())).await?;
            let findings = Finding::weigh(
                funicular_addons::check(&snapshot, Some(&goal)),
                &self.accepted.borrow().iter().cloned().collect(),
            );
            if let Some(finding) = findings.iter().find(|it| it.stands_in_the_way()) {
                said.push(format!("{}: {}", finding.id, finding.message));
                break;
            }
            let stages = funicular_addons::stages(&snapshot, &goal);
            let Some(stage) =
                stages.levels.into_iter().map(|(_, stage)| stage).chain(stages.last).next()
            else {
                break;
            };
            addons.begin();
            said.push(stage.name.clone());
            ensure!(said.len() < 20, "it goes on for ever: {said:?}");
            if let Err(failure) =
                run_stage(&stage, &[].into(), &addons.actor(&snapshot, &goal), &cx).await
            {
                said.push(failure.message);
                break;
            }
        }
        Ok(said.join(", "))
    }

    fn status(&self) -> Result<Value> {
        Ok(self.desk.json("status", 0)?["release"].take())
    }
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn levels_go_in_order_drift_is_mended_and_what_is_dropped_goes_but_for_its_data() -> Result<()> {
    let yard = Yard::start()?;
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {a: hunter2}}";
    let (base, web, moved) = (
        format!("{NAMESPACE}\n---\n{}", definition("Widget")),
        deployment("web", "1"),
        config_map("moved"),
    );
    let widget = "{apiVersion: a.example/v1, kind: Widget, metadata: {name: one, namespace: shop}}";
    let first = [
        ("10_base", &*base),
        ("30_web_a", &web),
        ("30_web_b", secret),
        ("30_web_c", &moved),
        ("30_old_a", widget),
        ("30_old_b", &claim("data")),
        ("90_late", &config_map("late")),
    ];
    let keys = "version: '1'\ncomponents: {old: {requires: [a.example/v1/widgets]}}";
    assert_eq!(yard.upgrade(keys, &first)?, "release, level 10, level 30, level 90, release");
    assert_eq!(yard.upgrade(keys, &first)?, "");
    let table = yard.kubectl("get funicular")?.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        table.contains("/cluster 1 1 1.34.3 True False False")
            && table.contains("/30-web 1 True False False"),
        "{table}"
    );

    yard.kubectl("set image deployment/web c=r.example/a:2")?;
    yard.kubectl(r#"patch secret key -p {"stringData":{"a":"other"}}"#)?;
    yard.kubectl("label configmap moved theirs=yes")?;
    yard.kubectl("delete configmap late")?;
    let drifts = |status: Value| {
        status["components"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it["drift"].clone())
            .collect::<Value>()
    };
    assert_eq!(
        drifts(yard.status()?),
        json!([
            [],
            [],
            [
                "Deployment web was changed by kubectl-set",
                "Secret key was changed by kubectl-patch"
            ],
            ["ConfigMap late was deleted"]
        ])
    );
    assert_eq!(yard.upgrade(keys, &first)?, "level 30, level 90");
    assert_eq!(drifts(yard.status()?), json!([[], [], [], []]));
    assert_eq!(
        yard.desk.field("deployment/web", ".spec.template.spec.containers[0].image")?,
        "r.example/a:1"
    );

    let moved = moved.replace(r#""name":"moved""#, r#""name":"moved","namespace":"default""#);
    let second = [("30_web_a", &*web), ("90_late", &moved)];
    assert!(
        yard.upgrade("version: '2'\nprevious: ['0.9']", &second)?
            .starts_with("release-not-reachable")
    );
    assert_eq!(
        yard.upgrade("version: '2'\nprevious: ['1']", &second)?,
        "release, level 30, level 90, release"
    );
    let all = "crd/widgets.a.example namespace/shop pvc/data deployment/web configmap/moved configmap/late secret/key";
    assert_eq!(yard.standing(all)?, "widgets.a.example,shop,data,web,moved,");
    assert_eq!(
        yard.kubectl("get widgets,releasecomponents -A -o name")?
            .replace("releasecomponent.funicular.dev/", ""),
        "30-web\n90-late"
    );
    assert_eq!(
        yard.desk.field("clusterrelease/cluster", ".status.history[*].state")?,
        "Completed Completed"
    );
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_failing_add_on_stops_later_levels_and_blocks_the_next_release_until_it_is_accepted()
-> Result<()> {
    let yard = Yard::start()?;
    let (late, crashing, sound) =
        (config_map("late"), deployment("web", "crash"), deployment("web", "2"));
    for stages in ["release, level 30", "level 30"] {
        let said = yard.upgrade("version: '1'", &[("30_web", &crashing), ("40_late", &late)])?;
        assert!(
            said.starts_with(&format!("{stages}, web: pod default/web-"))
                && said.ends_with("keeps crashing"),
            "{said}"
        );
    }
    assert_eq!(yard.kubectl("get configmap late --ignore-not-found")?, "");
    for object in ["clusterrelease/cluster", "releasecomponent/30-web"] {
        assert!(
            yard.desk
                .field(object, r#".status.conditions[?(@.type=="Degraded")].message"#)?
                .ends_with("keeps crashing")
        );
    }
    yard.desk.expect("check", 3, &["component-degraded-web", "keeps crashing"])?;

    let mended = [("30_web", &*sound), ("40_late", &late)];
    assert!(yard.upgrade("version: '2'", &mended)?.starts_with("component-degraded-web"));
    yard.accepted.borrow_mut().push("component-degraded-web".into());
    assert_eq!(yard.upgrade("version: '2'", &mended)?, "release, level 30, level 40, release");
    assert_eq!(
        yard.desk.field("clusterrelease/cluster", ".status.history[*].state")?,
        "Completed Partial"
    );

    let immutable = sound.replace(r#""app":"web""#, r#""app":"other""#);
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: key}, data: {a: [hunter2]}}";
    let (field, kind) =
        (sound.replace("replicas", "replikas"), sound.replace("Deployment", "Deploymnt"));
    for refused in [&immutable, &field, &kind, secret] {
        let said = yard.upgrade("version: '3'", &[("30_web", refused)])?;
        assert!(said.starts_with("component-refused") && !said.contains("hunter2"), "{said}");
    }
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn f1_a_component_waits_until_every_api_server_serves_what_it_requires() -> Result<()> {
    let yard = Yard { stale: Some(Desk::start()?), ..Yard::start()? };
    let keys = "version: '1'\ncomponents: {user: {requires: [a.example/v1/widgets]}}";
    let (user, widgets) = (config_map("user"), definition("Widget"));
    assert!(yard.upgrade(keys, &[("30_user", &user)])?.starts_with("component-api-missing"));
    let said = yard.upgrade(keys, &[("10_base", &widgets), ("30_user", &user)])?;
    assert!(said.ends_with("the API server on cp2 does not serve a.example/v1/widgets"), "{said}");
    assert_eq!(yard.kubectl("get configmap user --ignore-not-found")?, "");

    yard.stale
        .as_ref()
        .context("no second server")?
        .server
        .kubectl_with_input(&["apply", "-f", "-"], &widgets)?;
    assert_eq!(
        yard.upgrade(keys, &[("10_base", &widgets), ("30_user", &user)])?,
        "level 30, release"
    );
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_chart_is_a_component_through_the_real_helm() -> Result<()> {
    let yard = Yard::start()?;
    let keys = |version: &str| {
        format!(
            "version: '{version}'\ncharts: {{shop: {{namespace: default, values: {{word: 'v{{{{ version }}}}'}} }} }}"
        )
    };
    let (web, data, extra, gadgets) = (
        deployment("web", "{{ .Values.word }}"),
        claim("data"),
        config_map("extra"),
        definition("Gadget"),
    );
    let chart = [
        ("charts/shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}"),
        ("charts/shop/crds/a.yaml", &gadgets),
        ("charts/shop/crds/b.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: beside}}"),
        ("charts/shop/templates/web.yaml", &web),
        ("charts/shop/templates/data.yaml", &data),
        ("charts/shop/templates/extra.yaml", &extra),
    ];
    let word = || yard.desk.field("deployment/web", ".spec.template.spec.containers[0].args[0]");
    assert_eq!(yard.upgrade(&keys("1"), &chart)?, "release, level 50, release");
    assert_eq!((word()?, yard.upgrade(&keys("1"), &chart)?), ("v1".into(), String::new()));
    assert_eq!(
        yard.standing("crd/gadgets.a.example namespace/beside")?,
        "gadgets.a.example,beside,"
    );

    yard.kubectl(r#"patch configmap extra -p {"data":{"a":"c"}}"#)?;
    assert_eq!(
        yard.status()?["components"][0]["drift"],
        json!(["ConfigMap default/extra was changed by kubectl-patch"])
    );
    assert_eq!(yard.upgrade(&keys("1"), &chart)?, "level 50");
    assert_eq!(yard.desk.field("configmap/extra", ".data.a")?, "b");

    let all = "crd/gadgets.a.example pvc/data deployment/web configmap/extra";
    assert_eq!(yard.upgrade(&keys("2"), &chart[..4])?, "release, level 50, release");
    assert_eq!((word()?, yard.standing(all)?), ("v2".into(), "gadgets.a.example,data,web,".into()));
    assert_eq!(
        yard.kubectl("get secrets -l owner=helm,status=deployed -o name")?,
        "secret/sh.helm.release.v1.shop.v3"
    );

    // Dropped with a volume in it, and then without.
    for (files, version) in [(&chart[..5], "3"), (&chart[..4], "4")] {
        yard.upgrade(&keys(version), files)?;
        assert_eq!(yard.upgrade(&format!("version: '{version}.1'"), &[])?, "release, release");
        assert_eq!(
            (yard.standing(all)?, yard.kubectl("get secrets -o name")?),
            ("gadgets.a.example,data,".into(), String::new())
        );
    }
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn pruning_spares_what_was_only_amended_has_moved_is_marked_or_leads_to_a_volume() -> Result<()> {
    let yard = Yard::start()?;
    let charts = |version: &str, chart: &str| {
        format!("version: '{version}'\ncharts: {{{chart}: {{namespace: shop, chart: charts/a}} }}")
    };
    let role =
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: moved}}";
    let maps = ["amended", "elder", "plain"].map(config_map).join("\n---\n");
    yard.kubectl("create configmap amended --from-literal theirs=yes")?;
    yard.upgrade(
        "version: '1'",
        &[("10_base", NAMESPACE), ("30_old_a", &maps), ("30_old_b", role)],
    )?;

    let own = |object: &str, owner: &str| {
        let uid = yard.desk.field(&format!("configmap/{owner}"), ".metadata.uid")?;
        let owners =
            json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": owner, "uid": uid }]);
        yard.kubectl(&format!(
            "patch {object} -p {}",
            json!({ "metadata": { "ownerReferences": owners } })
        ))
    };
    yard.desk
        .server
        .kubectl_with_input(&["apply", "-f", "-"], &(claim("data") + &config_map("parent")))?;
    own("configmap/parent", "elder")?;
    own("pvc/data", "parent")?;
    let hand_over = |chart: &str| {
        yard.kubectl("label clusterrole moved app.kubernetes.io/managed-by=Helm")?;
        yard.kubectl(&format!("annotate --overwrite clusterrole moved meta.helm.sh/release-name={chart} meta.helm.sh/release-namespace=shop"))
    };
    let marked = config_map("marked");
    let chart = [
        ("charts/a/Chart.yaml", "{apiVersion: v2, name: a, version: 1.0.0}"),
        ("charts/a/templates/role.yaml", role),
        ("charts/a/templates/marked.yaml", &marked),
    ];
    hand_over("one")?;
    assert_eq!(yard.upgrade(&charts("2", "one"), &chart)?, "release, level 50, release");
    let all = "configmap/amended configmap/elder configmap/plain clusterrole/moved pvc/data";
    assert_eq!(yard.standing(all)?, "amended,elder,moved,data,");

    hand_over("two")?;
    assert_eq!(yard.upgrade(&charts("3", "two"), &chart[..2])?, "release, level 50, release");
    assert_eq!(yard.standing("clusterrole/moved configmap/marked -n shop")?, "moved,");

    yard.upgrade(&charts("4", "two"), &chart)?;
    yard.kubectl("annotate -n shop configmap marked helm.sh/resource-policy=keep")?;
    assert_eq!(yard.upgrade("version: '5'", &[])?, "release, release");
    assert_eq!(yard.standing("clusterrole/moved configmap/marked -n shop")?, "marked,");

    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: key}, data: {a: [hunter2]}}";
    let said =
        yard.upgrade(&charts("6", "two"), &[chart[0], ("charts/a/templates/key.yaml", secret)])?;
    assert!(said.contains("helm upgrade failed") && !said.contains("hunter2"), "{said}");
    Ok(())
}
