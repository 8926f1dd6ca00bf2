//! What `cargo xtask dist` makes, used as its users would.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use funicular_lab::{Lab, Spec, wait_for, wait_until};
use serde_json::{Value, json};

use crate::proof;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let said =
        format!("{}{}", String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    println!("{command:?}\n{said}");
    ensure!(output.status.success(), "{command:?} failed");
    Ok(said)
}

/// Of the binary under test, unless `FUNICULAR_TEST_DIST` names a folder that `dist` has filled.
fn package(folder: &Path, ending: &str) -> Result<PathBuf> {
    let given = std::env::var_os("FUNICULAR_TEST_DIST").map(PathBuf::from);
    if given.is_none() {
        let funicular = Path::new(env!("CARGO_BIN_EXE_funicular"));
        let mut dist = Command::new(funicular.with_file_name("xtask"));
        output(dist.args(["dist", "--funicular"]).arg(funicular).arg("--out").arg(folder))
            .context("run this with `cargo xtask test`")?;
    }
    let folder = given.as_deref().unwrap_or(folder);
    output(Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(folder))?;
    let mut files = folder.read_dir()?.filter_map(|it| Some(it.ok()?.path()));
    files.find(|it| it.to_string_lossy().ends_with(ending)).context("dist has not made it")
}

/// The JSON of the controller's dashboard, reached as the manual says.
fn forwarded(hub: &Lab, path: &str) -> Result<Value> {
    wait_for("the dashboard", 120, || {
        let mut forward = hub.kubectl_command()?;
        forward.args(["-n", "funicular-system", "port-forward", "statefulset/funicular", "8080"]);
        let mut forward = forward.stdout(Stdio::null()).spawn()?;
        let answer = wait_for("the port", 10, || {
            let mut get = hub.command(funicular_lab::kubectl_binary()?);
            output(get.args([
                "--kubeconfig=/dev/null",
                "-s",
                "http://127.0.0.1:8080",
                "get",
                "--raw",
                path,
            ]))
        });
        forward.kill()?;
        forward.wait()?;
        Ok(serde_json::from_str(&answer?)?)
    })
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn the_debian_package_upgrades_a_cluster_as_a_plugin_of_kubectl() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (deb, root) = (package(folder.path(), ".deb")?, folder.path().join("root"));
    // With this machine's list of packages, so that dpkg really checks what it depends on.
    let database = root.join("var/lib/dpkg");
    fs::create_dir_all(database.join("info"))?;
    fs::copy("/var/lib/dpkg/status", database.join("status"))?;
    let mut dpkg = Command::new("dpkg");
    dpkg.arg("--root")
        .arg(&root)
        .args(["--no-triggers", "--path-include=*", "--log=/dev/null", "--install"])
        .arg(deb);
    ensure!(dpkg.output()?.status.success(), "{dpkg:?} failed");
    for file in [
        "man/man1/funicular-fleet-upgrade.1.gz",
        "bash-completion/completions/funicular",
        "doc/funicular/deploy/crds.yaml",
    ] {
        assert!(root.join("usr/share").join(file).metadata()?.len() > 0);
    }

    let lab = Lab::start("test", &Spec::new("1")?)?;
    let plugin = |arguments: &str| {
        let mut kubectl = lab.command(funicular_lab::kubectl_binary()?);
        kubectl
            .env("PATH", format!("{}:/usr/bin:/bin", root.join("usr/bin").display()))
            .current_dir(&folder);
        kubectl
            .arg("funicular")
            .args(arguments.split(' '))
            .args(["--state-dir", "state", "-i"])
            .arg(lab.inventory());
        output(
            kubectl.arg("--ssh-config").arg(lab.ssh_config()).arg("--binaries").arg(lab.mirror()),
        )
    };
    assert!(plugin("upgrade --help")?.contains("Usage: kubectl funicular upgrade"));
    plugin("upgrade --to 1.34.3 --yes")?;
    proof::upgraded(&lab, "1.34.3", "3.5.16-0")
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn the_image_runs_on_a_hub_and_upgrades_a_second_cluster_although_its_pod_is_killed() -> Result<()>
{
    let folder = tempfile::tempdir()?;
    let image = package(folder.path(), ".oci.tar")?;
    let (hub, member) = (
        Lab::start("test", &Spec::new("1")?)?,
        Lab::start("east", &Spec::new("1")?.kubelet_setting("maxPods: 101"))?,
    );
    output(hub.host("cp1").ssh().arg("ctr -n k8s.io images import -").stdin(File::open(image)?))?;
    let (sshd, mirror) = (hub.relay_ssh(2222, member.host("cp1"))?, hub.serve_mirror(8000)?);

    let credential = |name| fs::read_to_string(member.kubeconfig().with_file_name(name));
    let known_hosts =
        credential("known_hosts")?.replacen("cp1", &format!("[{}]:{}", sshd.ip(), sshd.port()), 1);
    let object = |api: &str, kind: &str, name: &str| json!({ "apiVersion": api, "kind": kind, "metadata": { "name": name, "namespace": "fleet" } });
    let with = |mut object: Value, key: &str, value: Value| {
        object[key] = value;
        object
    };
    let inventory =
        format!("[masters]\ncp1 ansible_host={} ansible_port={}", sshd.ip(), sshd.port());
    let mut objects = vec![
        with(
            object("v1", "Secret", "east"),
            "stringData",
            json!({ "ssh-privatekey": credential("id_ed25519")?, "known_hosts": known_hosts }),
        ),
        with(
            object("funicular.dev/v1", "FleetMember", "east"),
            "spec",
            json!({ "sshSecret": "east", "inventory": inventory }),
        ),
        with(
            object("funicular.dev/v1", "FleetRollout", "r"),
            "spec",
            json!({ "to": "1.34", "config": { "binaries": "http://127.0.0.1:1" } }),
        ),
    ];
    // The lab has no storage class.
    for name in ["first", "second"] {
        hub.host("cp1").run(&format!("install -d -o 65532 /var/lib/{name}"))?;
        let volume = json!({ "capacity": { "storage": "20Gi" }, "accessModes": ["ReadWriteOnce"], "hostPath": { "path": format!("/var/lib/{name}") } });
        objects.push(with(object("v1", "PersistentVolume", name), "spec", volume));
    }
    let kubectl = |arguments: &str| {
        hub.kubectl(&["-n", "fleet"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
    };
    hub.kubectl(&["apply", "-k", &format!("{ROOT}/deploy")])?;
    kubectl(&format!("wait --for=condition=Established -f {ROOT}/deploy/crds.yaml"))?;
    kubectl("create namespace fleet")?;
    kubectl(
        "create rolebinding funicular-secrets --clusterrole=funicular-secrets --serviceaccount=funicular-system:funicular",
    )?;
    hub.kubectl_with_input(
        &["create", "-f", "-"],
        &json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string(),
    )?;

    let story = || {
        let parts = [
            "get funicular -o wide",
            "events",
            "get pods -n funicular-system",
            "logs -n funicular-system -l app.kubernetes.io/name=funicular --tail=50 --prefix",
        ];
        parts.map(|it| kubectl(it).unwrap_or_default()).join("\n\n")
    };
    wait_until("the dead mirror to be named", 400, || {
        Ok(kubectl("get memberruns")?.contains("[download-failed]"))
    })
    .with_context(story)?;
    let mend = json!({ "spec": { "config": { "binaries": mirror } } });
    kubectl(&format!("patch fleetrollout/r --type=merge -p {mend}"))?;
    wait_for("a step on the member", 400, || {
        member.host("cp1").run("sleep 1; test -d /var/lib/funicular/step")
    })
    .with_context(story)?;
    let replica = kubectl("get memberruns -o jsonpath={.items[0].status.replica}")?;
    let pod = replica
        .trim_start_matches("funicular-system/replica-")
        .rsplit_once('-')
        .context("no replica has it")?
        .0;
    hub.host("cp1").run(&format!("pid=$(for it in $(pgrep -x funicular); do grep -qa HOSTNAME={pod} /proc/$it/environ && echo $it; done); kill -KILL $pid"))?;
    kubectl("wait fleetrollout/r --for=condition=Ready --timeout=600s").with_context(story)?;

    println!("{}", story());
    assert!(
        story().contains("east: resumed") && kubectl("get fleetmember east")?.contains("1.34.3")
    );
    assert_eq!(forwarded(&hub, "/api/fleet")?["state"], "done");
    hub.host("cp1").run("ls /var/lib/*/namespaces/fleet/backups/*/*/etcd.db")?;
    proof::upgraded(&member, "1.34.3", "3.5.16-0")
}
