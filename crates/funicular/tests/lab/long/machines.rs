//! Machine configuration and reboots. Hosts share the machine's kernel, so the only sysctl here is one
//! of a host's own network, and no module is loaded.

use anyhow::Result;
use funicular_lab::{Lab, Spec};
use rustix::process::Signal;

use crate::proof;
use crate::site::Site;

const APPLY: &str = "nodes apply --release r --yes";
const UNIT: &str = "units:
  - name: tick
    content: |
      [Service]
      ExecStart=/bin/sleep infinity
      ExecReload=/bin/touch /run/reloaded
      [Install]
      WantedBy=multi-user.target
";
/// A repository on the host, in which `tool` and `other` have the versions 1 and 2.
const REPOSITORY: &str = r#"set -e; mkdir /srv/repo; cd /srv/repo
for name in tool other kubectl; do for version in 1 2; do
    mkdir -p tree/DEBIAN
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: lab\nDescription: x\n' $name $version >tree/DEBIAN/control
    [ $name != tool ] || echo 'Provides: virtual' >>tree/DEBIAN/control
    [ $name$version != other2 ] || printf '#!/bin/sh\ntouch /run/reboot-required\n' | install /dev/stdin tree/DEBIAN/postinst
    deb=$name-$version.deb; dpkg-deb -Znone --build tree $deb
    printf '%s\nFilename: %s\nSize: %s\nSHA256: %s\n\n' "$(cat tree/DEBIAN/control)" $deb $(stat -c %s $deb) $(sha256sum <$deb | cut -c-64) >>Packages
    rm -r tree
done; done
rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] copy:/srv/repo/ /' >/etc/apt/sources.list
dpkg -i other-1.deb kubectl-1.deb"#;

/// In place of systemd's own service, which the lab masks because it would set the machine's.
const OWN_SYSCTLS: &str = r"mkdir -p /etc/systemd/system/ssh.service.d
printf '[Service]\nExecStartPre=-/sbin/sysctl -p /etc/sysctl.d/zz-funicular.conf\n' >/etc/systemd/system/ssh.service.d/a.conf";

fn start(shape: &str) -> Result<Site> {
    let site = Site::start(&Spec::new(shape)?)?;
    site.write("r/release.yaml", "{version: a, kubernetes: 1.33.4}")?;
    Ok(site)
}

fn on_each(lab: &Lab, line: &str) -> Result<Vec<String>> {
    lab.hosts().into_iter().map(|host| host.run(line)).collect()
}

/// The hosts whose answer to `line` is not what it was `before`.
fn changed(lab: &Lab, line: &str, before: &mut Vec<String>) -> Result<String> {
    let earlier = std::mem::replace(before, on_each(lab, line)?);
    let hosts = lab.hosts().into_iter().zip(earlier.iter().zip(before.iter()));
    Ok(hosts
        .filter(|(_, (was, is))| was != is)
        .map(|(host, _)| host.name())
        .collect::<Vec<_>>()
        .join(" "))
}

const BOOT: &str = "cat /proc/sys/kernel/random/boot_id";

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn each_change_costs_the_least_and_one_that_fails_is_put_back() -> Result<()> {
    let site = start("1+2")?;
    let (lab, w1) = (&site.lab, site.lab.host("w1"));
    on_each(lab, REPOSITORY)?;
    on_each(lab, OWN_SYSCTLS)?;
    w1.run("echo hunter1 >/root/open; chmod 700 /root")?;
    let (mut boots, motd) = (on_each(lab, BOOT)?, w1.run("cat /etc/motd")?);
    let all = |word: &str| {
        let files = format!(
            "files: [{{path: /etc/tick.conf, content: {word}, onChange: reload tick}}, {{path: /etc/motd, content: ours}}, {{path: /root/open, content: ours}}, {{path: /etc/key, content: hunter2, mode: 0600, onChange: nothing}}]"
        );
        site.write("r/machine-config/a.yaml", &format!("{UNIT}{files}\nsysctls: {{net.ipv4.tcp_fin_timeout: 41}}\npackages: [{{name: tool, version: '1'}}]"))
    };
    let workers = |fragment: &str| site.write("r/machine-config/workers/b.yaml", fragment);

    all("one")?;
    let said = site.expect(APPLY, 0, &["machine-file-replaced", "+ ours", "install tool"])?;
    assert!(!said.stdout.contains("drain") && !(said.stdout + &said.stderr).contains("hunter"));
    let state = "cat /etc/tick.conf; stat -c ' %a' /etc/key; sysctl -n net.ipv4.tcp_fin_timeout; dpkg-query -W tool; systemctl is-active tick";
    assert_eq!(on_each(lab, state)?, ["one 600\n41\ntool\t1\nactive"; 3]);
    site.expect(APPLY, 0, &["Nothing was changed"])?;
    let (pid, mut pids) = ("systemctl show -p MainPID tick kubelet containerd", Vec::new());
    changed(lab, pid, &mut pids)?;
    all("two")?;
    site.expect(APPLY, 0, &["write /etc/tick.conf, reload tick.service"])?;
    assert_eq!(
        (w1.run("ls /run/reloaded")?, changed(lab, pid, &mut pids)?),
        ("/run/reloaded".into(), String::new())
    );

    w1.run("echo theirs >/etc/motd; echo hunter3 >/etc/key; systemctl stop tick")?;
    site.expect("status", 0, &["drift: /etc/key, /etc/motd, tick.service"])?;
    let said =
        site.expect(APPLY, 3, &["machine-edited", "- theirs", "+ ours", "/etc/key was edited"])?;
    assert!(!format!("{}{}", said.stdout, said.stderr).contains("hunter"));
    site.expect(&format!("{APPLY} --accept machine-edited"), 0, &[])?;
    assert_eq!(
        w1.run(
            "cat /var/lib/funicular/machine/edited/etc/motd /etc/motd; systemctl is-active tick"
        )?,
        "theirs\noursactive"
    );

    // Each of these fails on w1, which puts itself back. w2 is never begun.
    site.write("funicular.yaml", "timeouts: {idle: 45s}")?;
    let crashing = "units: [{name: bad, content: \"[Service]\\nExecStart=/bin/false\\nRestart=always\\n[Install]\\nWantedBy=multi-user.target\"}]\npackages: [{name: tool, version: '2'}]";
    let kubelet = "units: [{name: kubelet, onChange: reboot, dropIns: {99-bad.conf: \"[Service]\\nExecStart=\\nExecStart=/bin/false\"}}]";
    let own = "printf '[Service]\\nExecStartPre=/bin/grep -q good /etc/own\\nExecStart=/bin/sleep 99d' >/etc/systemd/system/own.service";
    w1.run(&format!("{own}; echo good >/etc/own; systemctl start own"))?;
    workers("files: [{path: /etc/own, content: bad, onChange: restart own}]")?;
    site.expect(APPLY, 1, &["own.service does not start", "the host was put back as it was"])?;
    assert_eq!(
        w1.run("systemctl is-active own; grep -c own /var/lib/funicular/machine/adopted || true")?,
        "active\n0"
    );
    for (fragment, cause, rebooted) in [
        (crashing, "bad.service does not stay up", ""),
        ("packages: [{name: virtual}]", "the host then has none of that name", ""),
        (
            "files: [{path: /etc/containerd/config.toml, content: '['}]",
            "containerd.service does not start",
            "",
        ),
        (kubelet, "the kubelet does not become healthy", "w1"),
    ] {
        workers(fragment)?;
        site.expect(APPLY, 1, &[cause, "the host was put back as it was"])?;
        assert_eq!(changed(lab, BOOT, &mut boots)?, rebooted);
        assert_eq!(on_each(lab, state)?, ["two 600\n41\ntool\t1\nactive"; 3]);
        assert_eq!(w1.run("find /etc/systemd/system -name '*bad*'")?, "");
        lab.wait_until_healthy()?;
        assert_eq!(proof::cordoned(lab)?, "");
    }

    // The system's updates leave what is pinned and what is Kubernetes', and only w2 then needs a reboot.
    w1.run("dpkg -i /srv/repo/other-2.deb && rm /run/reboot-required")?;
    workers("osUpdates: june")?;
    site.expect(APPLY, 0, &["drain, update the system, reboot if that needs it"])?;
    assert_eq!(changed(lab, BOOT, &mut boots)?, "w2");
    assert_eq!(lab.host("w2").run("dpkg-query -W -f '${Version}' kubectl other tool")?, "121");

    // What is dropped gives way to what was there.
    site.write(
        "r/machine-config/a.yaml",
        "sysctls: {net.ipv4.tcp_fin_timeout: 41}\npackages: [{name: tool, absent: true}]",
    )?;
    site.expect(APPLY, 0, &[])?;
    assert_eq!(w1.run("ls /etc/key /etc/systemd/system/*/tick* 2>/dev/null; pgrep -f 'sleep infinit[y]'; dpkg-query -W tool 2>/dev/null; cat /etc/motd")?, motd);
    assert_eq!(changed(lab, BOOT, &mut boots)?, "");
    Ok(())
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn reboots_keep_the_quorum_resume_and_stop_at_a_host_that_stays_away() -> Result<()> {
    let site = start("3+2")?;
    let (lab, ledger) = (&site.lab, site.lab.ledger()?);
    let mut boots = on_each(lab, BOOT)?;
    site.expect("nodes reboot --if-required --yes", 0, &["No node needs a reboot"])?;

    lab.host("cp3").run(
        "mv /etc/kubernetes/manifests/etcd.yaml /root; while pgrep -x etcd; do sleep 1; done",
    )?;
    site.expect("nodes reboot --yes", 3, &["etcd"])?;
    lab.host("cp3").run("mv /root/etcd.yaml /etc/kubernetes/manifests")?;
    lab.wait_until_healthy()?;

    // A change that restarts the runtime of a control plane, and a reboot of one.
    site.write(
        "r/machine-config/control-plane/a.yaml",
        "units: [{name: containerd, dropIns: {a.conf: '[Service]'}}]",
    )?;
    site.expect(APPLY, 0, &["restart containerd.service, restart control plane"])?;
    ["cp2", "w1"]
        .into_iter()
        .try_for_each(|host| lab.host(host).run("touch /run/reboot-required").map(drop))?;
    site.expect("nodes reboot --if-required --yes", 0, &["Done: reboot the nodes that need it."])?;
    assert_eq!(changed(lab, BOOT, &mut boots)?, "cp2 w1");

    site.write("funicular.yaml", "timeouts: {idle: 40s}")?;
    let mut run = site.begin("nodes reboot --only nodes")?;
    run.until(&["configure-node/w1", "rebooting"])?;
    lab.host("w1").power_off()?;
    run.until(&["step-failed", "w1 has not come back"])?;
    assert_eq!((run.finish()?, proof::cordoned(lab)?), (Some(1), "w1".into()));
    site.write("funicular.yaml", "")?;
    let mut run = site.begin("nodes reboot --only nodes")?;
    // Long enough for a run that did not wait for the host to have given up.
    std::thread::sleep(std::time::Duration::from_secs(15));
    lab.host("w1").power_on()?;
    run.until(&["configure-node/w2", "rebooting"])?;
    run.signal(Signal::KILL)?;
    run.finish()?;
    let first = lab.host("w1").run(BOOT)?;
    site.expect("nodes reboot --only nodes --yes", 0, &["lift the cordon"])?;
    assert_eq!(
        (changed(lab, BOOT, &mut boots)?, lab.host("w1").run(BOOT)?),
        ("w1 w2".into(), first)
    );
    assert_eq!(proof::cordoned(lab)?, "");
    proof::kept(ledger, lab)?;
    proof::hosts_are_tidy(lab)
}
