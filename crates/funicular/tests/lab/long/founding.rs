//! Two real failures that funicular exists to prevent.

use anyhow::{Result, ensure};
use funicular_lab::{Spec, wait_for};

use crate::proof;
use crate::site::Site;

/// Masters got new packages and were never restarted. Roles and nodes moved on regardless, and
/// the new nodes died asking the old API for what it did not serve.
#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn f1_nothing_moves_while_an_api_server_still_runs_the_old_version() -> Result<()> {
    let site = Site::start(&Spec::new("3+2")?)?;
    let (lab, cp3) = (&site.lab, site.lab.host("cp3"));
    // On cp3, everything that is installed says 1.34.3: the image's tag, the manifest and so the
    // pod. Only the process knows better.
    let image = format!("{}/kube-apiserver", lab.registry());
    cp3.run(&format!("ctr -n k8s.io images tag {image}:v1.33.4 {image}:v1.34.3"))?;
    cp3.run("sed -i 's/v1.33.4/v1.34.3/' /etc/kubernetes/manifests/kube-apiserver.yaml")?;
    wait_for("the pod to claim the new version", 180, || {
        let shown = r#"jsonpath={.spec.containers[0].image} {.status.conditions[?(@.type=="Ready")].status}"#;
        ensure!(
            lab.kubectl(&["-n", "kube-system", "get", "pod", "kube-apiserver-cp3", "-o", shown])?
                .ends_with("v1.34.3 True")
        );
        Ok(())
    })?;
    lab.wait_until_healthy()?;

    site.expect(
        "upgrade --to 1.34.3 --yes",
        1,
        &["cp3: kube-apiserver reports version 1.33.4, not 1.34.3", "put back"],
    )?;
    site.expect("upgrade --to 1.34.3 --only nodes --yes", 3, &["[control-plane-behind]"])?;
    let moved = proof::running(lab, "1.34.3")?;
    assert!(
        moved.iter().all(|process| !["cp3", "kubelet", "kube-proxy"]
            .iter()
            .any(|word| process.contains(word))),
        "{moved:?}"
    );
    assert!(proof::kubeadm_config(lab)?.contains("kubernetesVersion: v1.33.4"));
    proof::tidy(lab)?;

    // With the real image there, the same command restarts that server, then roles, then nodes.
    cp3.run(&format!("ctr -n k8s.io images rm {image}:v1.34.3"))?;
    let mut run = site.begin("upgrade --to 1.34.3")?;
    run.until(&["step-finished", "swap-control-plane/cp3"])?;
    run.until(&["step-started", "reconcile"])?;
    assert_eq!(
        proof::running(lab, "1.34.3")?
            .iter()
            .filter(|process| process.ends_with("kube-apiserver"))
            .count(),
        3
    );
    run.until(&["step-started", "upgrade-kubelet"])?;
    assert!(proof::kubeadm_config(lab)?.contains("kubernetesVersion: v1.34.3"));
    Ok(())
}

/// An upgrade gave up on a node that was only slow: images were pulled on the critical path, and
/// approving certificates raced with the node's request.
#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn f2_a_slow_registry_and_a_late_certificate_request_only_take_longer() -> Result<()> {
    let site = Site::start(&Spec::new("1+2")?.kubelet_setting("serverTLSBootstrap: true"))?;
    let lab = &site.lab;
    site.edit("funicular.yaml", |_| "timeouts: {idle: 45s}".into())?;
    let untouched = proof::fingerprint(lab)?;

    // At this rate no image arrives within the idle time, so only its progress keeps the run going.
    lab.throttle_registry(Some(400_000))?;
    let mut run = site.begin("upgrade --to 1.34.3")?;
    let waiting = ["\"waiting\"", "\"cp1\"", "the pull of", "downloaded"];
    let began: jiff::Timestamp = run.until(&waiting)?["at"].as_str().unwrap_or_default().parse()?;
    while run.until(&waiting)?["at"]
        .as_str()
        .unwrap_or_default()
        .parse::<jiff::Timestamp>()?
        .duration_since(began)
        .as_secs()
        < 50
    {}
    assert_eq!(proof::fingerprint(lab)?, untouched);
    lab.throttle_registry(None)?;

    // From here on, nothing needs the registry.
    run.until(&["stage-started", "control plane"])?;
    lab.throttle_registry(Some(1))?;

    // The last kubelet to restart finds no certificate, and asks for one at the end of its stage.
    run.until(&["step-started", "upgrade-kubelet/w2"])?;
    lab.host("w2").run("rm /var/lib/kubelet/pki/kubelet-server-*")?;
    run.until(&["\"w2\"", "approved its kubelet's certificate request"])?;
    assert_eq!(run.finish()?, Some(0));

    proof::upgraded(lab, "1.34.3", "3.5.16-0")?;
    let on_w2 = [
        "-n",
        "kube-system",
        "get",
        "pods",
        "-l",
        "k8s-app=kube-proxy",
        "--field-selector",
        "spec.nodeName=w2",
        "-o",
        "name",
    ];
    assert!(!lab.kubectl(&["-n", "kube-system", "logs", &lab.kubectl(&on_w2)?])?.is_empty());
    Ok(())
}
