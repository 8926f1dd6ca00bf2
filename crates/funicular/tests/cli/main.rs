//! The binary, on input that needs no cluster.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod release;

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

struct Said {
    status: i32,
    stdout: String,
    stderr: String,
}

/// Runs in a home of its own that holds `files`, so that no default can lead anywhere.
fn funicular(files: &[(&str, impl AsRef<[u8]>)], arguments: &str) -> Said {
    let home = tempfile::tempdir().unwrap();
    for (name, content) in files {
        std::fs::write(home.path().join(name), content).unwrap();
    }
    funicular_in(home.path(), arguments)
}

fn funicular_in(home: &Path, arguments: &str) -> Said {
    std::fs::create_dir_all(home.join("mirror/release")).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_funicular"))
        .args(arguments.split(' '))
        .args(["--binaries", "mirror", "--ssh-config", "/dev/null"])
        .current_dir(home)
        .env("HOME", home)
        .env_remove("XDG_STATE_HOME")
        .env_remove("KUBECONFIG")
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Said {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

#[test]
fn inventory_shows_the_same_hosts_from_ini_and_yaml() {
    let ini =
        "[kube_control_plane]\ncp1 ansible_host=192.0.2.1 ansible_user=ops\n[kube_node]\nw1:2222\n";
    let yaml = "kube_control_plane:\n  hosts:\n    cp1: {ansible_host: 192.0.2.1, ansible_user: ops}\n\
                kube_node:\n  hosts:\n    w1: {ansible_port: 2222}\n";
    for file in [("hosts.ini", ini), ("hosts.yaml", yaml)] {
        let said = funicular(&[file], &format!("inventory -i {} -o json", file.0));
        assert_eq!(
            serde_json::from_str::<Value>(&said.stdout).unwrap(),
            json!({ "schema": 1, "hosts": [
                { "name": "cp1", "address": "192.0.2.1", "port": null, "user": "ops",
                  "groups": ["kube_control_plane"], "roles": ["control-plane"] },
                { "name": "w1", "address": "w1", "port": 2222, "user": null,
                  "groups": ["kube_node"], "roles": ["worker"] },
            ] })
        );
    }
}

#[test]
fn the_config_file_can_name_the_inventory_and_its_groups() {
    let files = [
        ("hosts", "[brains]\ncp1\n"),
        ("funicular.yaml", "inventory: hosts\r\ngroups: {controlPlane: brains}\r\n"),
    ];
    assert_eq!(
        funicular(&files, "inventory").stdout,
        "HOST  ADDRESS  PORT  USER  ROLES          GROUPS\ncp1   cp1      -     -     control-plane  brains\n"
    );
}

#[test]
fn bad_input_exits_2_and_names_the_cause() {
    let closed_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let hosts = format!("[masters]\ncp1 ansible_host=127.0.0.1 ansible_port={closed_port}\n");
    let files = [
        ("hosts", hosts.as_str()),
        ("empty", ""),
        ("typo.yaml", "inventroy: x"),
        ("secret", "users: [hunter2"),
    ];
    for (arguments, cause) in [
        ("upgrade -i hosts", "--to"),
        ("upgrade -i hosts --to latest", "write 1.34.3, v1.34.3 or 1.34"),
        ("upgrade -i hosts --to 1.99", "unknown version 1.99"),
        ("upgrade -i hosts --to 1.34.3 --etcd-version newest", "like 3.5.21-0"),
        ("upgrade -i hosts --to 1.34.3 --force", "--force"),
        ("upgrade -i hosts --to 1.34.3 --accept etcd-unhealthy", "cannot be accepted"),
        ("upgrade -i hosts --to 1.34.3 --accept everything", "no finding has the id"),
        ("upgrade -i hosts --to 1.34.3 --yes", "cannot reach cp1 over SSH"),
        ("status -i hosts", "Connection refused"),
        ("plan --to 1.34.3", "-i inventory.ini"),
        ("check -i absent", "absent"),
        ("check -i empty", "lists no hosts"),
        ("check --config typo.yaml", "inventroy"),
        ("check", "cannot read the kubeconfig"),
        ("check --kubeconfig secret", "malformed"),
    ] {
        let said = funicular(&files, arguments);
        assert_eq!((said.status, said.stdout.as_str()), (2, ""), "{arguments}: {}", said.stderr);
        assert!(
            said.stderr.contains(cause) && !said.stderr.contains("hunter2"),
            "{arguments}: {}",
            said.stderr
        );
    }
}

#[test]
fn with_json_an_error_is_a_document_too() {
    let said = funicular(&[("unused", "")], "explain nonsense -o json");
    let document: Value = serde_json::from_str(&said.stdout).unwrap();
    assert_eq!((said.status, &document["schema"]), (2, &json!(1)));
    assert_eq!(document["error"]["message"], "no finding has the id \"nonsense\"");
}

const SHOP: &str = include_str!("../../../../examples/shop.yaml");
const LAB: &str = include_str!("../../../../examples/lab.json");

fn findings(said: &Said) -> Vec<String> {
    let report: Value = serde_json::from_str(&said.stdout).unwrap();
    let findings = report["findings"].as_array().unwrap().iter();
    findings
        .map(|it| format!("{} {}", it["id"].as_str().unwrap(), it["subject"].as_str().unwrap()))
        .collect()
}

#[test]
fn the_example_is_checked_alike_however_it_was_saved() {
    let expected = [
        "budget-allows-nothing shop/db",
        "hosts-not-seen cluster",
        "api-in-manifest FlowSchema batch-jobs",
        "pod-has-nowhere-to-go shop/db-0",
    ];
    let windows = format!("\u{feff}{}", SHOP.replace('\n', "  \r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [SHOP.as_bytes(), windows.as_bytes(), &utf16] {
        let said = funicular(&[("shop.yaml", content)], "check --from shop.yaml --to 1.32 -o json");
        assert_eq!((said.status, findings(&said)), (3, expected.map(String::from).into()));
    }
}

#[test]
fn a_minor_that_ends_in_zero_keeps_it() {
    let files = [
        ("shop.yaml", SHOP),
        (
            "more.yaml",
            "removedApis: [{apiVersion: policy/v1, kinds: [PodDisruptionBudget], removedIn: 1.40}]",
        ),
    ];
    assert!(
        funicular(&files, "check --from shop.yaml --to 1.30")
            .stdout
            .contains("1.30 would be a downgrade")
    );
    let check = |to| {
        funicular(&files, &format!("check --from shop.yaml --knowledge more.yaml --to {to}")).stdout
    };
    assert!(check("1.40").contains("policy/v1") && !check("1.39").contains("policy/v1"));
}

#[test]
fn a_name_stays_text_in_markdown_and_junit() {
    let shop = SHOP.replace("batch-jobs", "'<b>&|[x](y)'");
    let report = |format| {
        funicular(&[("shop.yaml", &shop)], &format!("check --from shop.yaml --to 1.32 -o {format}"))
            .stdout
    };
    let (markdown, junit) = (report("markdown"), report("junit"));
    assert!(
        markdown.contains("budget-allows-nothing") && !markdown.contains("[x](y)"),
        "{markdown}"
    );
    assert!(
        junit.contains("<failure") && junit.contains("&#60;b&#62;&#38;") && !junit.contains("<b>"),
        "{junit}"
    );
}

/// The file is of format 1, and must go on opening.
#[test]
fn a_saved_cluster_is_checked_and_planned_offline() {
    let files = [
        ("lab.json", LAB),
        ("cut.json", &LAB[..LAB.len() / 2]),
        ("new.json", &LAB.replacen(": 1,", ": 2,", 1)),
    ];
    let said = funicular(&files, "plan --from lab.json --to 1.34");
    assert_eq!(said.status, 0, "{}", said.stderr);
    assert!(
        said.stdout.contains("+ --audit-log-path=") && said.stdout.contains("kubelet to 1.34.3"),
        "{}",
        said.stdout
    );
    assert!(
        funicular(&files, "check --from lab.json --to 1.35")
            .stdout
            .contains("not tried against 1.35")
    );
    assert!(
        funicular(&files, "plan --from lab.json --to 1.35").stderr.contains("with --to 1.34.3,")
    );
    let paused = [("lab.json", LAB), ("funicular.yml", "pools: [{name: workers, paused: true}]")];
    assert!(funicular(&paused, "plan --from lab.json --to 1.34").stdout.contains("pool-paused"));
    assert!(funicular(&files, "check --from cut.json").stderr.contains("the snapshot is damaged"));
    assert!(funicular(&files, "check --from new.json").stderr.contains("format 2"));
}

#[test]
fn without_a_journal_there_is_no_history_and_no_report() {
    let none: [(&str, &str); 0] = [];
    let said = funicular(&none, "history -o json");
    assert_eq!(
        serde_json::from_str::<Value>(&said.stdout).unwrap(),
        json!({ "schema": 1, "runs": [] })
    );
    let said = funicular(&none, "report");
    assert_eq!((said.status, said.stderr.contains("funicular history")), (2, true));
}

#[test]
fn a_faulty_channel_names_its_file_and_package_and_spares_the_rest() {
    use funicular_lab::Bundle;
    let (sound, first) = (Bundle::new("lathe", "1.0.0"), Bundle::new("kiln", "1.0.0"));
    let second = first.next("2.0.0");
    let cycle = first.clone().with(|it| it.csv["spec"]["replaces"] = second.name().into());
    let bad_range = second
        .clone()
        .with(|it| it.csv["metadata"]["annotations"]["olm.skipRange"] = ">=one".into());
    let faults = [
        ([cycle, second], "has a cycle"),
        ([first.clone(), Bundle::new("kiln", "2.0.0")], "has 2 heads"),
        ([first, bad_range], "skipRange"),
    ];
    for (bundles, fault) in faults {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("oven.json"), Bundle::catalog(&bundles, false)).unwrap();
        std::fs::write(
            folder.path().join("other.json"),
            Bundle::catalog(std::slice::from_ref(&sound), false),
        )
        .unwrap();
        let run = |arguments: &str| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_funicular"));
            let output = command
                .args(arguments.split(' '))
                .args(["--catalog", ".", "-o", "json"])
                .current_dir(&folder)
                .output()
                .unwrap();
            (output.status.code(), String::from_utf8(output.stdout).unwrap())
        };
        for (arguments, status) in [
            ("operators catalog", 3),
            ("operators path --package kiln --installed 1.0.0", 2),
            ("operators plan kiln --cluster-version 1.34", 3),
        ] {
            let (ended, said) = run(arguments);
            assert!(
                ended == Some(status)
                    && ["oven.json:", "kiln", fault].iter().all(|it| said.contains(it)),
                "{arguments}: {said}"
            );
        }
        assert_eq!(run("operators path lathe --installed 1.0.0").0, Some(0));
    }
}

#[test]
fn the_example_catalog_plans_as_the_manual_says() {
    let catalog = [("catalog.yaml", include_str!("../../../../examples/catalog.yaml"))];
    let plan = |arguments: &str| {
        funicular(&catalog, &format!("operators plan {arguments} --catalog catalog.yaml"))
    };
    let hops = |arguments: &str| {
        let said = plan(&format!("{arguments} -o json"));
        let hops = serde_json::from_str::<Value>(&said.stdout).unwrap()["hops"].take();
        hops.as_array().unwrap().iter().map(|it| it["bundle"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(hops("mesh --cluster-version 1.34"), ["tracer.v2.0.0", "mesh.v3.0.0"]);
    assert_eq!(hops("mesh --cluster-version 1.33"), ["tracer.v2.0.0", "mesh.v2.0.0"]);

    let said = plan("mesh@2.0.0 tracer@1.0.0 --cluster-version 1.34");
    let manual = include_str!("../../../../docs/operators.md");
    let quoted = manual.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(said.status == 3 && said.stdout.contains(quoted), "{}", said.stdout);
}
