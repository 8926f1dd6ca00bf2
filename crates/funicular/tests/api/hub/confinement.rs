//! What a namespace's resources cannot make the controller do.

use anyhow::Result;
use funicular_lab::StandIn;
use serde_json::{Value, json};

use super::{Hub, kubeconfig_of, member, object, secret};
use crate::client::{items, text};
use crate::desk::Desk;

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_rollout_keeps_to_its_namespace_and_runs_no_command_unless_that_is_allowed() -> Result<()> {
    let (desk, played) = (Desk::start()?, StandIn::start(2)?);
    let hub = Hub::install(&desk)?;
    hub.add_namespace("other")?;
    hub.create(member("theirs", &kubeconfig_of(&played, 1)?).map(|mut it| {
        it["metadata"]["namespace"] = "other".into();
        it
    }))?;

    let ran = |name: &str| hub.path(&format!("ran-{name}")).display().to_string();
    let with_user = |user: Value| {
        let mut config: Value = serde_json::from_str(&kubeconfig_of(&played, 2)?)?;
        config["users"][0]["user"] = user;
        anyhow::Ok(config.to_string())
    };
    let plugin = json!({ "apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [ran("plugin")] });
    hub.create(member("plugin", &with_user(json!({ "exec": plugin }))?))?;
    hub.create(member("token-file", &with_user(json!({ "tokenFile": hub.path("kubeconfig") }))?))?;
    let (host, proxy) = ("cp1 ansible_host=127.0.0.1 ansible_port=1", |name| {
        format!("ProxyCommand=touch {}", ran(name))
    });
    let specs = [
        ("borrower", json!({ "kubeconfig": { "secret": "theirs" } })),
        ("climber", json!({ "kubeconfig": { "secret": "../../other/secrets/theirs" } })),
        (
            "hook",
            json!({ "kubeconfig": { "secret": "plugin" }, "config": { "hooks": { "beforeRun": "true" } } }),
        ),
        (
            "inventory",
            json!({ "sshSecret": "ssh", "inventory": format!("{host} ansible_ssh_common_args='-o \"{}\"'", proxy("inventory")) }),
        ),
        (
            "ssh-config",
            json!({ "sshSecret": "ssh", "inventory": host, "sshConfig": proxy("ssh-config") }),
        ),
    ];
    hub.create([secret("ssh", &json!({ "ssh-privatekey": "hunter2", "known_hosts": "" }))])?;
    hub.create(specs.iter().map(|(name, spec)| object("FleetMember", name, spec)))?;
    hub.create([object("FleetRollout", "r", &json!({ "to": "1.34.3" }))])?;
    hub.create([object(
        "FleetRollout",
        "charts",
        &json!({ "release": "docker://127.0.0.1:1/r@sha256:0" }),
    )])?;

    // Deeper than a parser follows, in the first list of the hub that the controller makes.
    let deep =
        object("FleetRollout", "deep", &json!({ "to": "1.34", "config": "DEEP" })).to_string();
    let deep = deep.replace("\"DEEP\"", &format!("{}1{}", "{\"a\":".repeat(200), "}".repeat(200)));
    hub.server.kubectl_with_input(&["create", "-f", "-"], &deep)?;

    std::fs::create_dir_all(hub.path("mirror/release"))?;
    let replica = hub.replica("--binaries mirror")?;
    hub.until("charts", &["Invalid", "trusts no key"])?;
    hub.until("r", &["Partial", "7 unknown"])?;
    assert!(hub.kubectl("get fleetrollout deep")?.contains("nested too deeply"));
    let runs = hub.get("memberruns")?;
    let reasons = [
        "the Secret theirs does not exist",
        "is no Secret's name",
        "spec.config.hooks would run",
        "arguments of ssh for cp1",
        "names a command",
        "sshConfig could run",
        "a file to read",
    ];
    for (run, reason) in items(&runs["items"]).iter().zip(reasons) {
        assert!(text(&run["status"]["note"]).contains(reason), "{run}");
    }
    let has_run =
        || ["plugin", "inventory", "ssh-config"].map(|it| std::path::Path::new(&ran(it)).exists());
    assert_eq!((has_run(), played.cluster(1).requests), ([false; 3], 0));
    assert!(!format!("{runs}{}", replica.said()?).contains("hunter2"));
    let may = |what: &str| {
        hub.kubectl(&format!(
            "auth can-i {what} --as=system:serviceaccount:funicular-system:funicular"
        ))
        .is_ok()
    };
    assert_eq!(
        ["get secrets", "list secrets", "get secrets -n kube-system", "patch fleetrollouts"]
            .map(may),
        [true, false, false, false]
    );

    drop(replica);
    hub.kubectl("delete leases --all -n funicular-system")?;
    hub.kubectl("delete fleetrollout charts deep")?;
    let _replica = hub.replica("--binaries mirror --allow-commands fleet")?;
    hub.edit("r", &json!({ "retry": "1" }))?;
    hub.until("r", &["Partial"])?;
    assert_eq!((has_run(), played.cluster(1).requests), ([true; 3], 0));
    Ok(())
}
