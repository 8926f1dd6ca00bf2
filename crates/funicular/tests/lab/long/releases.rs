//! Whole releases on real hosts.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use funicular_lab::{Spec, helm_binary};
use rustix::process::Signal;
use serde_json::json;

use crate::proof;
use crate::site::Site;

const SERVE: &str = "busybox mkdir /tmp/w; echo $0 >/tmp/w/index.html; trap 'exit 0' TERM; busybox httpd -f -h /tmp/w -p 8080 & wait";
const HOST: &str = "
files:
  - {path: /etc/site.conf, content: 'release {{ version }}'}
units:
  - name: site.service
    content: |
      [Service]
      Type=oneshot
      RemainAfterExit=yes
      ExecStart=/bin/sh -c 'cat /proc/sys/kernel/random/boot_id >>/var/log/boots; cp /etc/site.conf /run/site'
      [Install]
      WantedBy=multi-user.target
";

/// It runs `before` first, then serves `word`.
fn server(name: &str, image: &str, before: &str, word: &str) -> String {
    let (labels, probe) =
        (json!({ "app": name }), json!({ "httpGet": { "port": 8080 }, "periodSeconds": 1 }));
    let container = json!({ "name": name, "image": image, "command": ["sh", "-c", format!("{before}{SERVE}"), word], "readinessProbe": probe });
    let template =
        json!({ "metadata": { "labels": labels }, "spec": { "containers": [container] } });
    let object = |api: &str, kind: &str, spec| json!({ "apiVersion": api, "kind": kind, "metadata": { "name": name }, "spec": spec });
    let deployment = object(
        "apps/v1",
        "Deployment",
        json!({ "selector": { "matchLabels": labels }, "template": template }),
    );
    format!(
        "{deployment:#}\n---\n{:#}",
        object("v1", "Service", json!({ "selector": labels, "ports": [{ "port": 8080 }] }))
    )
}

/// Writes the folder `name`: a store, a shop that dies unless the store has its version, and a chart.
fn add_ons(site: &Site, name: &str) -> Result<()> {
    let image = "{{ images.box }}";
    let check = "until seen=$(busybox timeout 2 busybox wget -qO- http://$STORE_SERVICE_HOST:8080); do busybox sleep 1; done; \
                 [ $seen = $0 ] || { echo \"the store says $seen\"; exit 1; }; ";
    for (file, content) in [
        ("manifests/0000_10_store_a.yaml", server("store", image, "", "v{{ version }}")),
        ("manifests/0000_30_shop_a.yaml", server("shop", image, check, "v{{ version }}")),
        ("charts/sign/Chart.yaml", "{apiVersion: v2, name: sign, version: 1.0.0}".into()),
        (
            "charts/sign/templates/a.yaml",
            server("sign", "{{ .Values.image }}", "", "{{ .Values.word }}"),
        ),
    ] {
        site.write(&format!("{name}/{file}"), &content)?;
    }
    let chart = format!(
        "charts:\n  sign: {{level: 90, namespace: default, values: {{image: '{image}', word: 'v{{{{ version }}}}'}} }}\n"
    );
    let own = format!("images:\n  box: {}/busybox:1\n", site.lab.registry());
    site.edit(&format!("{name}/release.yaml"), |text| text.replace("images:\n", &own) + &chart)
        .map(drop)
}

fn start(shape: &str) -> Result<Site> {
    let site = Site::start(&Spec::new(shape)?)?;
    let config = json!({ "releases": { "helm": helm_binary()? }, "operators": { "plainHttp": site.lab.registry() } });
    site.write("funicular.yaml", &config.to_string())?;
    Ok(site)
}

fn words(site: &Site) -> Result<String> {
    site.lab.kubectl(&[
        "get",
        "deployments",
        "store",
        "shop",
        "sign",
        "-o",
        "jsonpath={.items[*].spec.template.spec.containers[0].command[3]}",
    ])
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn one_signed_archive_moves_the_whole_cluster_without_a_registry() -> Result<()> {
    let site = start("3+2")?;
    let lab = &site.lab;
    site.expect("release new one --name 1", 0, &["for Kubernetes 1.33.4"])?;
    site.expect("release new two --name 2 --previous 1 --to 1.34.3", 0, &[])?;
    ["one", "two"].into_iter().try_for_each(|name| add_ons(&site, name))?;
    site.write("two/machine-config/10-site.yaml", HOST)?;
    site.expect("upgrade --release one --yes", 0, &["The cluster is at release 1"])?;
    assert_eq!(words(&site)?, "v1 v1 v1");

    ["ours", "theirs"]
        .into_iter()
        .try_for_each(|key| site.expect(&format!("release keygen {key}"), 0, &[]).map(drop))?;
    site.expect("release pack two --key ours.key --out two.tar", 0, &["6 binaries and 8 images"])?;
    let artifact = format!("{}/releases/site:2", lab.registry());
    site.expect(&format!("release push two.tar {artifact}"), 0, &[])?;
    site.expect(
        &format!("release verify docker://{artifact} --trusted-key ours.pub"),
        0,
        &["signed with the trusted key"],
    )?;
    lab.stop_registry()?;
    std::fs::remove_dir_all(lab.mirror().join("release/v1.34.3"))?;
    std::fs::remove_dir_all(site.path("state/downloads"))?;

    let before = proof::fingerprint(lab)?;
    std::fs::copy(site.path("two.tar"), site.path("flipped.tar"))?;
    let flipped = std::fs::OpenOptions::new().write(true).open(site.path("flipped.tar"))?;
    std::os::unix::fs::FileExt::write_all_at(&flipped, b"flipped", 200 << 20)?;
    site.expect(
        "upgrade --release flipped.tar --trusted-key ours.pub --yes",
        3,
        &["release-altered"],
    )?;
    site.expect(
        "upgrade --release two.tar --trusted-key theirs.pub --yes",
        3,
        &["release-untrusted"],
    )?;
    assert_eq!(proof::fingerprint(lab)?, before);
    std::fs::remove_file(site.path("flipped.tar"))?;
    rustix::fs::sync();

    let (upgrade, probe) = ("upgrade --release two.tar --trusted-key ours.pub --yes", lab.probe()?);
    site.expect(upgrade, 0, &["The cluster is at release 2"])?;
    let served = probe.stop();
    // The other two series start on hosts, which reboot.
    for tally in [&served.api, &served.writes] {
        println!("{tally}: {:?}", tally.losses);
    }
    proof::lost_nothing(&[&served.api, &served.writes])?;
    assert_eq!(
        served.drains,
        lab.hosts().iter().map(|host| (host.name().to_owned(), 1)).collect::<BTreeMap<_, _>>()
    );
    for host in lab.hosts() {
        let boots = host.run("cat /var/log/boots /run/site")?;
        assert_eq!(
            boots,
            host.run("cat /proc/sys/kernel/random/boot_id")? + "\nrelease 2",
            "{}",
            host.name()
        );
    }
    assert_eq!((words(&site)?, proof::running(lab, "1.34.3")?.len()), ("v2 v2 v2".into(), 19));
    proof::hosts_are_tidy(lab)?;
    assert_eq!(
        lab.kubectl(&[
            "get",
            "clusterrelease",
            "cluster",
            "-o",
            "jsonpath={.status.history[*].version}"
        ])?,
        "2 1"
    );
    site.expect(upgrade, 0, &["already at release 2"])?;
    site.expect("status", 0, &["Release 2.", "sign       90"]).map(drop)
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn a_release_is_resumed_after_a_kill_in_each_new_step_and_stopped_by_a_failing_add_on() -> Result<()>
{
    let site = start("1+2")?;
    let lab = &site.lab;
    lab.offer_image("ballast", "1", 100 << 20)?;
    site.expect("release new one --name 1 --to 1.34.3", 0, &[])?;
    add_ons(&site, "one")?;
    site.edit("one/release.yaml", |text| {
        text.replace("images:\n", &format!("images:\n  ballast: {}/ballast:1\n", lab.registry()))
    })?;
    site.write("one/machine-config/10-site.yaml", HOST)?;
    site.write(
        "one/manifests/0000_30_shop_b.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: dropped}}",
    )?;
    site.expect("release pack one --out one.tar", 0, &[])?;
    lab.stop_registry()?;

    let kill_at = |upgrade: &str, moment: &[&str]| {
        let mut run = site.begin(upgrade)?;
        run.until(moment)?;
        run.signal(Signal::KILL)?;
        run.finish().map(drop)
    };
    for moment in [
        &["sending ballast"][..],
        &["step-started", "stage-machine/"],
        &["step-started", "begin-release/"],
        &["apply-component/store", "making sure"],
        &["upgrade-kubelet/cp1", "rebooting"],
        &["upgrade-kubelet/w1", "writing rendered-"],
        &["upgrade-kubelet/w2", "rebooting"],
        &["step-started", "apply-component/sign"],
        &["step-started", "complete-release/"],
    ] {
        kill_at("upgrade --release one.tar", moment)?;
    }
    site.expect("upgrade --release one.tar --yes", 0, &["at release 1"])?;
    for host in lab.hosts() {
        assert_eq!(host.run("wc -l </var/log/boots")?, "1", "{}", host.name());
    }
    let configs = lab.kubectl(&[
        "get",
        "nodes",
        "-o",
        r"jsonpath={.items[*].metadata.annotations.funicular\.dev/current-config}",
    ])?;
    assert_eq!((configs.matches("rendered-").count(), proof::cordoned(lab)?), (3, String::new()));

    // The shop of this one comes before its store, and so meets the old one.
    let next = |version: &str| {
        site.edit("one/release.yaml", |text| {
            let rest = text
                .lines()
                .filter(|line| !line.starts_with("version:"))
                .collect::<Vec<_>>()
                .join("\n");
            format!("version: '{version}'\n{rest}\n")
        })
    };
    let (right, wrong) = (
        site.path("one/manifests/0000_10_store_a.yaml"),
        site.path("one/manifests/0000_40_store_a.yaml"),
    );
    site.write("one/machine-config/10-site.yaml", &HOST.replace("{{ version }}", "1"))?;
    std::fs::remove_file(site.path("one/manifests/0000_30_shop_b.yaml"))?;
    std::fs::rename(&right, &wrong)?;
    next("2")?;
    site.expect(
        "upgrade --release one --yes",
        1,
        &["shop: pod default/shop-", "keeps crashing", "the store says v1"],
    )?;
    assert_eq!(words(&site)?, "v1 v2 v1");
    std::fs::rename(&wrong, &right)?;
    next("3")?;
    site.expect("upgrade --release one --yes", 3, &["component-degraded-shop"])?;

    // A hook holds Helm up, so that the kill leaves its release pending.
    let job = json!({ "restartPolicy": "Never", "containers": [{ "name": "c", "image": "{{ .Values.image }}", "command": ["busybox", "sleep", "8"] }] });
    let hook = json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": "hook", "annotations": { "helm.sh/hook": "pre-upgrade" } }, "spec": { "template": { "spec": job } } });
    site.write("one/charts/sign/templates/hook.yaml", &format!("{hook:#}"))?;
    let upgrade = "upgrade --release one --accept component-degraded-shop";
    let mut run = site.begin(upgrade)?;
    run.until(&["helm upgrade is running"])?;
    funicular_lab::wait_for("Helm's hook", 60, || lab.kubectl(&["get", "job", "hook"]))?;
    run.signal(Signal::KILL)?;
    run.finish()?;
    let mut run = site.begin(upgrade)?;
    run.until(&["an interrupted run left pending"])?;
    run.until(&["step-started", "prune-component/"])?;
    run.signal(Signal::KILL)?;
    run.finish()?;
    site.expect(&format!("{upgrade} --yes"), 0, &["The cluster is at release 3"])?;
    assert_eq!(
        (words(&site)?, lab.kubectl(&["get", "configmap", "dropped", "--ignore-not-found"])?),
        ("v3 v3 v3".into(), String::new())
    );
    let history = site.json("status")?["release"]["history"]
        .as_array()
        .context("no history")?
        .iter()
        .map(|it| it["state"].clone())
        .collect::<Vec<_>>();
    assert_eq!(history, ["Completed", "Partial", "Completed"]);
    Ok(())
}
