//! Hazards that only a real host can have.

use anyhow::Result;
use funicular_lab::{Spec, wait_for};
use serde_json::json;

use crate::proof;
use crate::site::Site;

const CHECK: &str = "check --to 1.34.3";

fn certificate(last_year: i32) -> Result<String> {
    let mut params = rcgen::CertificateParams::default();
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    Ok(params.self_signed(&rcgen::KeyPair::generate()?)?.pem())
}

#[test]
#[ignore = "lab tier: run `cargo xtask test`"]
fn k4_k5_k6_k10_k16_each_is_named_with_its_host_and_file() -> Result<()> {
    let site = Site::start(&Spec::new("1")?)?;
    let (lab, cp1) = (&site.lab, site.lab.host("cp1"));
    let before = proof::fingerprint(lab)?;
    assert_eq!(site.json(CHECK)?["findings"], json!([]));
    let by_nodes = format!("{CHECK} --ssh-user ops --kubeconfig {}", lab.kubeconfig().display());
    assert_eq!(site.json(&by_nodes)?["findings"], json!([]));
    assert_eq!(proof::fingerprint(lab)?, before);

    // From here on the inventory has a name of its own for the host.
    site.edit("inventory.ini", |_| {
        format!("[masters]\nfirst ansible_host={} ansible_user=root\n", cp1.address())
    })?;
    let says = |message: &str| -> Result<()> {
        let findings = site.json(CHECK)?["findings"].to_string();
        anyhow::ensure!(
            findings.contains(message) && findings.contains(r#""subject":"first""#),
            "nothing says {message}"
        );
        Ok(())
    };
    cp1.run("mount -t tmpfs -o size=50m none /var/lib/funicular")?;
    says("/var/lib/funicular needs 576")?;
    cp1.run("umount /var/lib/funicular; mkdir /etc/machine-config-daemon")?;
    site.expect(CHECK, 2, &["first runs OpenShift 4"])?;

    cp1.run(
        "rmdir /etc/machine-config-daemon; cd /etc/kubernetes/manifests
         echo 'KUBELET_EXTRA_ARGS=--register-schedulable=true --v 1 --cloud-config=' >/etc/default/kubelet
         echo 'featureGates: {DevicePluginCDIDevices: true}' >>/var/lib/kubelet/config.yaml
         sed -i 's/- --leader-elect=true/&\\n    - --feature-gates=DevicePluginCDIDevices=true/
                 s/^    name: kube-scheduler/&\\n    env: [{name: VAULT, value: hunter2}]/' kube-scheduler.yaml",
    )?;
    cp1.run_with_input("cat >/etc/kubernetes/pki/front-proxy-client.crt", &certificate(2020)?)?;
    let live = wait_for("the edited scheduler", 90, || {
        cp1.run("pgrep -f 'kube-scheduler.*CDI[D]evices'")?;
        let report = site.json(CHECK)?;
        let is_settled =
            report["findings"].is_array() && !report.to_string().contains("-unhealthy");
        anyhow::ensure!(is_settled, "the control plane is starting");
        Ok(report)
    })?;
    for message in [
        "kube-scheduler 1.34.3 refuses the feature gate DevicePluginCDIDevices in /etc/kubernetes/manifests/kube-scheduler.yaml",
        "kubelet 1.34.3 refuses the feature gate DevicePluginCDIDevices in /var/lib/kubelet/config.yaml",
        "kubelet 1.34.3 refuses the flag --register-schedulable in /etc/default/kubelet",
        "kubelet 1.34.3 refuses the flag --cloud-config in /etc/default/kubelet",
        "the certificate in /etc/kubernetes/pki/front-proxy-client.crt expired",
    ] {
        assert!(live.to_string().contains(message), "nothing says {message}");
    }

    site.expect("snapshot --to 1.34.3 --out saved.json", 0, &[])?;
    assert_eq!(site.json("check --from saved.json")?, live);
    let saved = std::fs::read_to_string(site.path("saved.json"))?;
    assert!(
        saved.contains("VAULT")
            && !format!("{saved}{live}").contains("hunter2")
            && !saved.contains("PRIVATE KEY")
    );
    site.expect("upgrade --to 1.34.3 --yes", 3, &["[setting-refused] first"])?;
    assert_eq!(proof::running(lab, "1.34.3")?.len(), 0);

    // A running kubelet would switch between the two at random, and restart etcd each time.
    cp1.run("systemctl stop kubelet; cd /etc/kubernetes/manifests; cp etcd.yaml etcd.yaml.backup")?;
    let stray = "/etc/kubernetes/manifests/etcd.yaml.backup is a second manifest of etcd";
    says(stray)?;
    cp1.run("pkill -KILL -x kube-apiserver")?;
    site.expect(CHECK, 2, &["no API server is ready", stray])?;
    Ok(())
}
