//! Must-gathers, Insights archives, and states that the real cluster version operator wrote.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::{blockers, data, entries, findings, funicular};

fn pack(folder: &Path, flag: &str, archive: PathBuf) -> PathBuf {
    let mut tar = Command::new("tar");
    tar.arg(flag)
        .arg(&archive)
        .arg("-C")
        .arg(folder.parent().unwrap())
        .arg(folder.file_name().unwrap());
    assert!(tar.status().unwrap().success());
    archive
}

#[test]
fn every_sample_reads_the_same_packed_and_the_healthy_ones_are_ready() {
    let (Some(gathers), Some(insights)) =
        (data("openshift/must-gather"), data("openshift/insights"))
    else {
        return;
    };
    let (samples, scratch) =
        ([entries(&gathers), entries(&insights)].concat(), tempfile::tempdir().unwrap());
    assert_eq!(samples.len(), 6);
    for sample in samples {
        let (exit, check) = funicular("check", &sample);
        assert_eq!(
            funicular("check", &pack(&sample, "-czf", scratch.path().join("packed"))),
            (exit, check.clone())
        );
        if sample.ends_with("operator-docs-sample") {
            let found = findings(&check, |_| true);
            for known in [
                "operator-degraded ingress",
                "operator-not-upgradeable etcd",
                "operator-not-upgradeable authentication",
            ] {
                assert!(exit == 3 && found.contains(&known.into()), "{found:?}");
            }
        } else {
            assert_eq!((exit, blockers(&check)), (0, Vec::new()), "{}", sample.display());
            let (_, status) = funicular("status", &sample);
            assert!(
                status["target"].is_null() && status["operators"]["updated"].as_u64() > Some(25),
                "{status}"
            );
            assert_eq!(
                (&status["pools"][0]["updated"], &status["pools"][0]["total"]),
                (&3.into(), &3.into())
            );
        }
    }
}

#[test]
fn an_archive_that_is_cut_damaged_or_of_something_else_is_refused() {
    let scratch = tempfile::tempdir().unwrap();
    let (tree, archive) = (scratch.path().join("tree"), scratch.path().join("archive"));
    let refusal = |bytes: &[u8]| {
        fs::write(&archive, bytes).unwrap();
        let (exit, said) = funicular("check", &archive);
        assert!(exit == 2 && said["error"]["remedy"].is_string(), "{said}");
        said["error"]["message"].as_str().unwrap().to_owned()
    };
    fs::create_dir_all(tree.join("config")).unwrap();
    fs::write(tree.join("log"), (0..9000).map(|line| line.to_string()).collect::<String>())
        .unwrap();
    let packed = |flag| fs::read(pack(&tree, flag, archive.clone())).unwrap();
    assert!(refusal(&packed("-czf")).contains("is no must-gather"));
    assert!(refusal(b"PK\x03\x04rest").contains("packed with zip"));

    fs::write(
        tree.join("config/version.json"),
        r#"{"metadata":{"name":"version"},"status":{"desired":{"version":"4.16.1"}}}"#,
    )
    .unwrap();
    let (plain, mut gzip) = (packed("-cf"), packed("-czf"));
    assert_eq!(funicular("status", &archive).1["version"], "4.16.1");
    let end = plain.iter().rposition(|&byte| byte != 0).unwrap().next_multiple_of(512);
    for cut in [
        &gzip[..20],
        &gzip[..gzip.len() / 2],
        &gzip[..gzip.len() - 1],
        &plain[..1024],
        &plain[..end - 700],
        &plain[..end],
    ] {
        assert!(refusal(cut).contains("cut short"), "{}", cut.len());
    }
    let checksum = gzip.len() - 6;
    gzip[checksum] ^= 1;
    assert!(refusal(&gzip).contains("damaged"));
}

#[test]
fn each_recorded_state_of_the_real_operator_gets_its_diagnosis() {
    let Some(folder) = data("captured") else { return };
    let expected: [(_, &[&str]); 12] = [
        ("completed-forced", &[]),
        ("completed", &[]),
        ("idle", &[]),
        ("invalid", &["update-refused version"]),
        ("partial-degraded", &["update-unfinished version", "operator-degraded console"]),
        ("partial-failing", &["update-unfinished version", "operator-unavailable console"]),
        ("partial", &["update-unfinished version"]),
        ("refused-downgrade", &["update-refused version"]),
        ("refused-operator-not-upgradeable", &["update-refused version"]),
        ("refused-precondition", &["update-refused version"]),
        ("refused-signature", &["update-refused version"]),
        ("refused-skipped-minor", &["update-refused version"]),
    ];
    for (state, expected) in expected {
        let (exit, check) = funicular("check", &folder.join(format!("cvo-{state}.yaml")));
        assert_eq!(blockers(&check), expected, "{state}");
        // These files hold no pools and no nodes, which is no pass.
        assert_eq!(exit, if expected.is_empty() { 4 } else { 3 }, "{state}");
    }
}

#[test]
fn f4_an_image_list_of_another_release_is_the_root_of_an_empty_image() {
    let Some(sample) = data("openshift/must-gather/ci-4.18") else { return };
    let scratch = tempfile::tempdir().unwrap();
    let copy = scratch.path().join("copy");
    assert!(
        Command::new("cp")
            .args(["-r", "--no-preserve=mode"])
            .arg(&sample)
            .arg(&copy)
            .status()
            .unwrap()
            .success()
    );
    let replace = |path: &Path, from: &str, to: &str| {
        let text = fs::read_to_string(path).unwrap();
        assert!(text.contains(from), "{from}");
        fs::write(path, text.replacen(from, to, 1)).unwrap();
    };
    let configs =
        copy.join("cluster-scoped-resources/machineconfiguration.openshift.io/machineconfigs");
    let rendered = entries(&configs)
        .into_iter()
        .find(|it| it.to_str().unwrap().contains("rendered-master"))
        .unwrap();
    let pod = "apiVersion%3A%20v1%0Akind%3A%20Pod%0Aspec%3A%0A%20containers%3A%0A%20-%20name%3A%20etcd-member%0A%20%20%20image%3A%20%22%22";
    let file = format!(
        "  config:\n    storage: {{files: [{{path: /etc/kubernetes/manifests/etcd-member.yaml, contents: {{source: 'data:,{pod}'}}}}]}}\n"
    );
    replace(&rendered, "  config:\n", &file);
    let (exit, check) = funicular("check", &copy);
    assert_eq!((exit, blockers(&check)), (3, vec!["rendered-image-empty master".to_owned()]));
    assert_eq!(
        check["findings"][0]["detail"][0],
        "/etc/kubernetes/manifests/etcd-member.yaml: container etcd-member"
    );

    let maps = copy.join("namespaces/openshift-machine-config-operator/core/configmaps.yaml");
    replace(&maps, "4.18.0-0.ci.test", "4.17.9-0.ci.test");
    let (_, check) = funicular("check", &copy);
    assert_eq!(
        blockers(&check),
        ["release-images-mismatch machine-config-operator-images", "rendered-image-empty master"]
    );
    assert_eq!(check["findings"][1]["caused_by"]["id"], Value::from("release-images-mismatch"));
}

#[test]
fn a_real_cluster_is_planned_on_a_real_graph_and_mistakes_are_named() {
    let Some(data) = data("openshift") else { return };
    let graph = data.join("cincinnati-graphs/all-channels-all-arches-2021-11-24.json");
    let plan = |flags: &str| {
        funicular(
            &format!("plan --graph {} {flags}", graph.display()),
            &data.join("must-gather/azure-4.8.11"),
        )
    };
    // Newer ones are in the graph, but not yet in the stable channel.
    assert_eq!(plan("--to 4.9").1["target"], "4.9.7");
    assert_eq!(plan("--to 4.9 --channel candidate-4.9").1["target"], "4.9.9");
    for (flags, cause) in [
        ("--to 4.9 --channel stabel-4.9", "a channel like stabel-4.9"),
        ("--to 4.9 --via 4.8.999", "to --via 4.8.999"),
        ("--to 4.9 --via 4.5.1", "to --via 4.5.1"),
        ("--to 4.7", "is newer than 4.7"),
        ("--to 4.9 --accept risk-*", "no single finding"),
    ] {
        let (exit, said) = plan(flags);
        assert!(exit == 2 && said["error"]["message"].as_str().unwrap().contains(cause), "{said}");
    }
}
