use funicular_core::machine::MachineConfig;

use super::{Change, Found, FoundFile, FoundUnit};
use crate::Payload;

const UNIT: &str = "units: [{name: a, content: '[Install] ONE'}]";

fn rendered(fragments: &[(&str, &str)], pool: &str) -> MachineConfig {
    let names: Vec<_> =
        fragments.iter().map(|(name, _)| format!("machine-config/{name}.yaml")).collect();
    let mut files: Vec<_> =
        names.iter().zip(fragments).map(|(name, (_, text))| (name.as_str(), *text)).collect();
    files.push(("release.yaml", "{version: a, kubernetes: 1.34.3}"));
    Payload::of_texts(&files).contents.machine(pool).unwrap().clone()
}

fn config(fragment: &str) -> MachineConfig {
    rendered(&[("a", fragment)], "workers")
}

/// A host that has exactly this.
fn host_with(fragment: &str) -> Found {
    let config = config(fragment);
    let root = ["root", "0"].map(String::from);
    let file = |(path, it): (&String, &funicular_core::machine::File)| {
        (
            path.clone(),
            FoundFile {
                sha256: it.sha256.clone(),
                mode: it.mode,
                user: root.clone(),
                group: root.clone(),
                ..FoundFile::default()
            },
        )
    };
    let unit = |(name, &on): (&String, &bool)| {
        (name.clone(), FoundUnit { is_enabled: Some(on), is_active: on, has_done_its_job: false })
    };
    Found {
        files: config.files.iter().map(file).collect(),
        units: config.units.iter().map(unit).collect(),
        sysctls: config.sysctls.clone(),
        modules: config.modules.clone(),
        packages: config
            .packages
            .iter()
            .map(|(name, it)| (name.clone(), it.version.clone().unwrap_or("1".into())))
            .collect(),
        current: Some(config).filter(|it| !it.is_empty()),
        ..Found::default()
    }
}

fn work(found: &Found, fragment: &str) -> String {
    let Some(change) = Change::between(found, &config(fragment)) else { return String::new() };
    format!("{}{}", if change.disrupts() { "drain, " } else { "" }, change.words().join(", "))
}

#[test]
fn a_change_costs_the_least_that_it_needs() {
    let file = |path: &str, more: &str| format!("files: [{{path: {path}, content: x{more}}}]");
    let other_unit = UNIT.replace("ONE", "TWO");
    for (before, after, expected) in [
        ("", "", ""),
        (UNIT, UNIT, ""),
        ("", &file("/etc/motd", ""), "write /etc/motd"),
        ("", &file("/etc/a", ""), "drain, write /etc/a, reboot"),
        ("", &file("/etc/a", ", onChange: reload a"), "write /etc/a, reload a.service"),
        (
            "",
            &file("/etc/a", ", onChange: reload etcd"),
            "drain, write /etc/a, reload etcd.service",
        ),
        (&file("/etc/a", ""), &file("/etc/a", ", mode: 0600"), "write /etc/a"),
        (
            &file("/etc/a", ""),
            &file("/etc/a", ", onChange: nothing"),
            "note that it has its configuration",
        ),
        (&file("/etc/a", ", onChange: restart a"), "", "remove /etc/a, restart a.service"),
        (
            "",
            &file("/etc/containerd/config.toml", ""),
            "drain, write /etc/containerd/config.toml, restart containerd.service",
        ),
        (
            "",
            &file("/etc/containerd/certs.d/a/hosts.toml", ""),
            "write /etc/containerd/certs.d/a/hosts.toml",
        ),
        ("", UNIT, "write /etc/systemd/system/a.service, enable a.service"),
        (UNIT, &other_unit, "write /etc/systemd/system/a.service, restart a.service"),
        (UNIT, "", "remove /etc/systemd/system/a.service, disable a.service"),
        (
            "",
            "units: [{name: kubelet, dropIns: {a.conf: x}}]",
            "drain, write /etc/systemd/system/kubelet.service.d/a.conf, restart kubelet.service",
        ),
        (
            "sysctls: {a.b: 1}",
            "sysctls: {a.b: 2}",
            "write /etc/sysctl.d/zz-funicular.conf, set a.b",
        ),
        ("sysctls: {a.b: 1}", "", "drain, remove /etc/sysctl.d/zz-funicular.conf, reboot"),
        ("", "kernelModules: [a-b]", "write /etc/modules-load.d/funicular.conf, load a_b"),
        ("", "packages: [{name: jq}]", "install jq"),
        ("packages: [{name: jq}]", "packages: [{name: jq, absent: true}]", "uninstall jq"),
        (
            "",
            "packages: [{name: containerd, version: '2', onChange: nothing}]",
            "drain, install containerd, restart containerd.service",
        ),
        ("", "packages: [{name: linux-image-amd64}]", "drain, install linux-image-amd64, reboot"),
        ("osUpdates: may", "osUpdates: june", "drain, update the system, reboot if that needs it"),
    ] {
        assert_eq!(work(&host_with(before), after), expected, "from {before} to {after}");
    }
}

#[test]
fn drift_is_named_and_undone() {
    let fragment = format!("{UNIT}\nsysctls: {{a.b: 1}}\nfiles: [{{path: /etc/motd, content: x}}]");
    let mut found = host_with(&fragment);
    assert_eq!(found.drift(), [""; 0]);
    found.files.get_mut("/etc/motd").unwrap().sha256 = "other".into();
    found.units.get_mut("a.service").unwrap().is_active = false;
    found.sysctls.insert("a.b".into(), "0".into());
    assert_eq!(found.drift(), ["/etc/motd", "a.service", "sysctl a.b"]);
    assert_eq!(work(&found, &fragment), "write /etc/motd, enable a.service, set a.b");
}

#[test]
fn fragments_merge_by_name_and_the_result_is_named_by_its_hash() {
    let fragments = [
        ("all/10", "sysctls: {a: all, b: all, c: all}"),
        ("workers/10", "sysctls: {a: workers, b: workers}"),
        ("gpu/05", "sysctls: {a: early, d: gpu}"),
        ("gpu/10", "sysctls: {b: gpu}"),
    ];
    let values =
        |pool| rendered(&fragments, pool).sysctls.into_values().collect::<Vec<_>>().join(" ");
    assert_eq!(
        ["control-plane", "workers", "other", "gpu"].map(values),
        ["all all all", "workers workers all", "workers workers all", "workers gpu all gpu"]
    );
    assert_eq!(
        config("sysctls: {a: 1, b: 2}").name,
        rendered(&[("x", "sysctls: {b: 2}"), ("y", "sysctls: {a: '1'}")], "workers").name
    );
    assert_ne!(config("sysctls: {a: 1}").name, config("sysctls: {a: 2}").name);
}

/// Hosts keep this, so it must always be read.
#[test]
fn a_record_of_format_1_is_read_and_written_as_it_always_was() {
    let stored = serde_json::json!({
        "name": "n",
        "files": { "/a": { "sha256": "s", "mode": 420, "owner": "a:b", "onChange": { "reload": "u" } }, "/b": { "sha256": "s", "mode": 0, "owner": "a:b", "onChange": "reboot" } },
        "units": { "u": true },
        "sysctls": { "k": "v" },
        "modules": ["m"],
        "packages": { "p": { "isPresent": true, "version": "1", "file": null, "onChange": { "restart": "u" } } },
        "osUpdates": "may",
    });
    assert_eq!(
        serde_json::json!(serde_json::from_value::<MachineConfig>(stored.clone()).unwrap()),
        stored
    );
}
