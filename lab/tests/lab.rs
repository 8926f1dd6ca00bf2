//! The lab's own tests.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use funicular_lab::{Balancer, KUBERNETES_VERSIONS, Lab, Spec, etcd_tags, newest_etcd, wait_for};

const KUBERNETES_SERVICE: &str = "kubernetes.default.svc.cluster.local";

fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// One cluster serves all these checks, because starting it takes longer than they do.
#[test]
#[ignore = "lab tier: run `cargo xtask test` as root"]
fn a_highly_available_cluster_offers_what_tests_rely_on() -> Result<()> {
    let lab = Lab::start("lab-basics", &Spec::new("3+2")?)?;
    nothing_is_lost_from_the_first_moment(&lab)?;
    every_component_runs_at_the_starting_version(&lab)?;
    dns_answers_only_for_names_that_exist(&lab)?;
    ops_can_log_in_and_use_sudo(&lab)?;
    a_command_keeps_its_pid(&lab)?;
    mirror_and_registry_hold_every_version(&lab)?;
    an_image_can_be_hidden(&lab)?;
    the_registry_can_be_throttled(&lab)?;
    a_hook_takes_a_server_out_and_puts_it_back(&lab)?;
    assert!(Lab::start("lab-basics", lab.spec()).is_err(), "two labs shared a name");
    Ok(())
}

fn nothing_is_lost_from_the_first_moment(lab: &Lab) -> Result<()> {
    let probe = lab.probe()?;
    thread::sleep(Duration::from_secs(2));
    let report = probe.stop();
    // Writes and reads through the Service go at half the rate of the others.
    let (fast, slow) = ([&report.api, &report.workload], [&report.writes, &report.service]);
    for (tally, least) in fast.map(|it| (it, 15)).into_iter().chain(slow.map(|it| (it, 8))) {
        assert!(tally.sent >= least && tally.lost == 0, "{report:?}");
    }
    assert!(report.evictions.is_empty() && report.drains.values().all(|n| *n == 0), "{report:?}");
    Ok(())
}

fn a_hook_takes_a_server_out_and_puts_it_back(lab: &Lab) -> Result<()> {
    let run = |line: String, host: &str| {
        output(lab.command("sh").args(["-c", &line]).env("FUNICULAR_HOST", host))
    };
    let all = lab.servers_in_service()?;
    run(lab.disable_server_hook()?, "cp1")?;
    assert_eq!(lab.servers_in_service()?, all[1..]);
    assert!(run(lab.disable_server_hook()?, "w1").is_err());
    run(lab.enable_server_hook()?, "cp1")?;
    wait_for("haproxy to use cp1", 10, || {
        ensure!(lab.servers_in_service()? == all, "it does not yet");
        Ok(())
    })
}

fn every_component_runs_at_the_starting_version(lab: &Lab) -> Result<()> {
    let running = lab.running()?;
    for host in lab.hosts() {
        let count = running.iter().filter(|process| process.host == host.name()).count();
        assert_eq!(count, if host.is_control_plane() { 6 } else { 2 }, "{running:?}");
    }
    for process in running {
        let expected = if process.component == "etcd" { "3.5.16" } else { "1.33.4" };
        assert_eq!(process.version, expected, "{process:?}");
    }
    Ok(())
}

fn dns_answers_only_for_names_that_exist(lab: &Lab) -> Result<()> {
    assert_eq!(lab.resolve(KUBERNETES_SERVICE)?.to_string(), "10.96.0.1");
    assert!(lab.resolve("absent.default.svc.cluster.local").is_err());
    Ok(())
}

fn ops_can_log_in_and_use_sudo(lab: &Lab) -> Result<()> {
    let mut ssh = lab.command("ssh");
    ssh.arg("-F").arg(lab.ssh_config()).arg(format!("ops@{}", lab.host("w1").address()));
    assert_eq!(output(ssh.arg("whoami; sudo -n whoami 2>&1; hostname"))?, "ops\nroot\nw1");
    Ok(())
}

fn a_command_keeps_its_pid(lab: &Lab) -> Result<()> {
    let child = lab.command("sh").args(["-c", "echo $$"]).stdout(Stdio::piped()).spawn()?;
    let pid = child.id().to_string();
    assert_eq!(String::from_utf8(child.wait_with_output()?.stdout)?.trim(), pid);
    Ok(())
}

fn has_image(lab: &Lab, name: &str, tag: &str) -> Result<bool> {
    let url = format!("http://{}/v2/{name}/manifests/{tag}", lab.registry());
    let accept = "Accept: application/vnd.oci.image.manifest.v1+json";
    let curl = format!("curl -s -o /dev/null -w '%{{http_code}}' -H '{accept}' {url}");
    Ok(lab.host("cp1").run(&curl)? == "200")
}

fn mirror_and_registry_hold_every_version(lab: &Lab) -> Result<()> {
    assert_eq!(fs::read_to_string(lab.mirror().join("release/stable-1.34.txt"))?, "v1.34.3");
    for version in KUBERNETES_VERSIONS {
        let check = "cd release/v$0/bin/*/* && sha256sum kubelet | grep -f kubelet.sha256";
        output(Command::new("sh").args(["-c", check, version]).current_dir(lab.mirror()))?;
        assert!(has_image(lab, "kube-apiserver", &format!("v{version}"))?, "{version}");
    }
    assert!(etcd_tags()?.contains(&newest_etcd()?));
    for tag in etcd_tags()? {
        assert!(has_image(lab, "etcd", &tag)?, "{tag}");
    }
    Ok(())
}

fn an_image_can_be_hidden(lab: &Lab) -> Result<()> {
    lab.hide_image("kube-proxy", "v1.34.3")?;
    assert!(!has_image(lab, "kube-proxy", "v1.34.3")?);
    lab.reveal_image("kube-proxy", "v1.34.3")?;
    assert!(has_image(lab, "kube-proxy", "v1.34.3")?);
    Ok(())
}

fn the_registry_can_be_throttled(lab: &Lab) -> Result<()> {
    // No worker has this image yet, and it is over 30 MB.
    let pull = |host: &str| -> Result<Duration> {
        let began = Instant::now();
        let image = format!("{}/etcd:3.5.16-0", lab.registry());
        lab.host(host).run(&format!("ctr content fetch --plain-http {image} >/dev/null"))?;
        Ok(began.elapsed())
    };
    lab.throttle_registry(Some(15_000_000))?;
    let slow = pull("w1")?;
    lab.throttle_registry(None)?;
    let fast = pull("w2")?;
    assert!(slow > Duration::from_secs(2) && fast < slow, "{slow:?} against {fast:?}");
    Ok(())
}

mod long {
    use std::env;
    use std::io::{BufRead, BufReader};

    use anyhow::Context;

    use super::*;

    /// How many processes are in the cgroups of the lab that `owner` started under `name`.
    fn processes_of(name: &str, owner: u32) -> Result<usize> {
        let cgroup = format!("/funicular-lab-{name}-{owner}/");
        let processes = fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
        // A dead process lingers, without an executable, until the machine's init collects it.
        let alive = processes.filter(|process| process.join("exe").read_link().is_ok());
        let memberships =
            alive.filter_map(|process| fs::read_to_string(process.join("cgroup")).ok());
        Ok(memberships.filter(|membership| membership.contains(&cgroup)).count())
    }

    #[test]
    #[ignore = "lab tier: run `cargo xtask test --all` as root"]
    fn a_host_comes_back_from_a_reboot_and_from_a_power_cut() -> Result<()> {
        let lab = Lab::start("lab-reboot", &Spec::new("1")?)?;
        let host = lab.host("cp1");
        host.run("touch /etc/lasting /var/lasting /run/fleeting")?;
        host.reboot()?;
        host.run("test -e /etc/lasting -a -e /var/lasting -a ! -e /run/fleeting")?;
        lab.wait_until_healthy()?;

        let probe = lab.probe()?;
        host.power_off()?;
        thread::sleep(Duration::from_secs(1));
        let report = probe.stop();
        assert!(report.api.lost > 0 && report.workload.lost > 0, "{report:?}");
        host.power_on()?;
        lab.wait_until_healthy()
    }

    #[test]
    #[ignore = "lab tier: run `cargo xtask test --all` as root"]
    fn a_limited_disk_fills_up_and_survives_a_reboot() -> Result<()> {
        let lab = Lab::start("lab-disk", &Spec::new("1")?.disk_limit("cp1", 2048))?;
        let host = lab.host("cp1");
        host.run("fallocate --length 10M /var/small")?;
        host.reboot()?;
        host.run("test -s /var/small")?;
        for dir in ["/var", "/usr/bin"] {
            let fill = format!("fallocate --length 2G {dir}/large 2>&1; rm {dir}/large");
            assert!(host.run(&fill)?.contains("No space left"), "{dir}");
        }
        Ok(())
    }

    #[test]
    #[ignore = "lab tier: run `cargo xtask test --all` as root"]
    fn two_clusters_are_apart_from_each_other_and_from_the_world() -> Result<()> {
        let spec = Spec::new("1")?;
        let (one, other) = (Lab::start("lab-one", &spec)?, Lab::start("lab-other", &spec)?);
        one.kubectl(&["create", "namespace", "mine"])?;
        one.hide_image("kube-proxy", "v1.34.3")?;
        assert!(other.kubectl(&["get", "namespace", "mine"]).is_err());
        assert!(has_image(&other, "kube-proxy", "v1.34.3")?);

        // The hub is each host's only neighbour, and has nowhere else to send a packet.
        let links = output(one.command("ip").args(["-brief", "link"]))?;
        let up = links.lines().filter(|link| !link.contains(" DOWN "));
        let names: BTreeSet<_> = up.filter_map(|link| link.split(['@', ' ']).next()).collect();
        assert_eq!(names, BTreeSet::from(["br0", "cp1", "lo"]));
        let routes = output(one.command("ip").arg("route"))?;
        assert!(routes.lines().all(|route| route.starts_with("10.77.0.0/24 dev br0")), "{routes}");
        assert_eq!(output(one.command("cat").arg("/proc/sys/net/ipv4/ip_forward"))?, "0");

        drop(one);
        assert_eq!(processes_of("lab-one", std::process::id())?, 0);
        other.wait_until_healthy()
    }

    #[test]
    #[ignore = "lab tier: run `cargo xtask test --all` as root"]
    fn a_killed_lab_is_cleared_away_by_the_next() -> Result<()> {
        let spec = Spec::new("1")?;
        // The test runs itself again, to have an owner that it can kill.
        if env::var_os("PLAY_THE_OWNER").is_some() {
            let lab = Lab::start("lab-killed", &spec)?;
            lab.host("cp1").run("touch /etc/changed")?;
            println!("\nup");
            std::io::stdin().read_line(&mut String::new())?;
            return Ok(());
        }
        let mut owner = Command::new(env::current_exe()?)
            .args(["--ignored", "--nocapture", "a_killed_lab_is_cleared_away_by_the_next"])
            .env("PLAY_THE_OWNER", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let stdout = owner.stdout.take().context("no pipe")?;
        let mut lines = BufReader::new(stdout).lines().map_while(Result::ok);
        lines.find(|line| line == "up").context("the owner failed")?;
        owner.kill()?;
        owner.wait()?;
        assert!(processes_of("lab-killed", owner.id())? > 10);

        let next = Lab::start("lab-next", &spec)?;
        assert_eq!(processes_of("lab-killed", owner.id())?, 0);
        assert!(Lab::attach("lab-killed").is_err());
        next.host("cp1").run("test ! -e /etc/changed")?;
        Ok(())
    }

    #[test]
    #[ignore = "lab tier: run `cargo xtask test --all` as root"]
    fn a_spec_chooses_versions_and_kubelet_settings() -> Result<()> {
        let etcd = newest_etcd()?;
        let spec = Spec::new("1+2")?.kubernetes("1.34.0").etcd(&etcd);
        let lab = Lab::start("lab-spec", &spec.kubelet_setting("serverTLSBootstrap: true"))?;
        let versions: BTreeSet<_> = lab.running()?.into_iter().map(|p| p.version).collect();
        assert_eq!(Vec::from_iter(versions), ["1.34.0", etcd.trim_end_matches("-0")]);
        // The API server fetches logs from the kubelet, which needs its serving certificate.
        let log = lab.kubectl(&["logs", "--namespace=kube-system", "deployment/coredns"])?;
        assert!(log.contains("CoreDNS"), "{log}");
        Ok(())
    }

    fn starts_at(version: &str, balancer: Balancer) -> Result<Lab> {
        let spec = Spec::new("1+1")?.kubernetes(version).balancer(balancer);
        let lab = Lab::start("lab-older", &spec)?;
        let versions: BTreeSet<_> = lab.running()?.into_iter().map(|p| p.version).collect();
        assert_eq!(Vec::from_iter(versions), [version, "3.5.16"]);
        for offered in spec.versions() {
            let minor = offered.rsplit_once('.').context("no minor")?.0;
            assert!(lab.mirror().join(format!("release/stable-{minor}.txt")).exists(), "{minor}");
            assert!(has_image(&lab, "kube-proxy", &format!("v{offered}"))?, "{offered}");
        }
        nothing_is_lost_from_the_first_moment(&lab)?;
        Ok(lab)
    }

    #[test]
    #[ignore = "lab tier: run `cargo xtask test --all` as root"]
    fn a_cluster_starts_at_1_29() -> Result<()> {
        starts_at("1.29.4", Balancer::Retrying).map(drop)
    }

    #[test]
    #[ignore = "lab tier: run `cargo xtask test --all` as root"]
    fn a_cluster_starts_at_1_31_behind_health_checks_alone() -> Result<()> {
        let lab = starts_at("1.31.4", Balancer::HealthChecksOnly)?;
        a_hook_takes_a_server_out_and_puts_it_back(&lab)
    }

    #[test]
    #[ignore = "lab tier: run `cargo xtask test --all` as root"]
    fn the_address_leaves_a_host_whose_api_server_stops() -> Result<()> {
        let lab = Lab::start("lab-address", &Spec::new("3")?.balancer(Balancer::MovingAddress))?;
        nothing_is_lost_from_the_first_moment(&lab)?;
        let first = lab.servers_in_service()?;
        let running = lab.running()?;
        let server = running.iter().find(|p| p.host == first[0] && p.component == "kube-apiserver");
        let pid = server.context("the holder has no API server")?.pid;

        let probe = lab.probe()?;
        lab.host(&first[0]).run(&format!("systemctl stop kubelet; kill -KILL {pid}"))?;
        wait_for("the address to move", 30, || {
            let holders = lab.servers_in_service()?;
            ensure!(holders.len() == 1 && holders != first, "it is held by {holders:?}");
            lab.kubectl(&["get", "namespace", "default"])
        })?;
        let report = probe.stop();
        assert!(report.api.lost > 0 && report.writes.lost > 0, "{report:?}");
        Ok(())
    }

    #[test]
    #[ignore = "lab tier: run `cargo xtask test --all` as root"]
    fn nine_hosts_make_one_cluster() -> Result<()> {
        let lab = Lab::start("lab-large", &Spec::new("3+6")?)?;
        assert_eq!(lab.kubectl(&["get", "nodes", "--output=name"])?.lines().count(), 9);
        assert_eq!(lab.running()?.iter().filter(|p| p.component == "kubelet").count(), 9);
        Ok(())
    }
}
