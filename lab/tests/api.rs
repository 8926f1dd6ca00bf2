//! The API tier's own tests.

use std::env;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use funicular_lab::{ApiServer, etcdctl_binary, wait_for};
use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::json;

fn is_listening(url: &str) -> bool {
    TcpStream::connect(url.trim_start_matches("http://")).is_ok()
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn the_control_plane_works_until_it_is_dropped() -> Result<()> {
    // The thread that starts a server need not be the one that keeps it.
    let server = std::thread::spawn(ApiServer::start).join().unwrap()?;

    server.kubectl(&["create", "deployment", "web", "--image=web"])?;
    wait_for("the controllers to make a pod, and the scheduler to judge it", 30, || {
        let reason = "--output=jsonpath={.items[0].status.conditions[0].reason}";
        ensure!(server.kubectl(&["get", "pods", reason])? == "Unschedulable");
        Ok(())
    })?;

    let stored = Command::new(etcdctl_binary()?)
        .args(["--endpoints", server.etcd_url(), "get", "--keys-only"])
        .arg("/registry/deployments/default/web")
        .output()?;
    assert_eq!(String::from_utf8(stored.stdout)?.trim(), "/registry/deployments/default/web");

    let etcd = server.etcd_url().to_owned();
    drop(server);
    assert!(!is_listening(&etcd));
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_nodes_approved_request_is_signed() -> Result<()> {
    let server = ApiServer::start()?;
    let mut subject = CertificateParams::new(["w1".to_owned()])?;
    subject.distinguished_name.push(DnType::CommonName, "system:node:w1");
    subject.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    let request = json!({
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"name": "w1"},
        "spec": {
            "signerName": "kubernetes.io/kubelet-serving",
            "usages": ["digital signature", "server auth"],
            "request": BASE64_STANDARD.encode(subject.serialize_request(&KeyPair::generate()?)?.pem()?),
        },
    });
    let create = ["create", "--filename=-", "--as=system:node:w1", "--as-group=system:nodes"];
    server.kubectl_with_input(&create, &request.to_string())?;
    server.kubectl(&["certificate", "approve", "w1"])?;

    let field = |path: &str| server.kubectl(&["get", "csr/w1", &format!("-ojsonpath={{{path}}}")]);
    assert_eq!(field(".spec.username")?, "system:node:w1");
    wait_for("the certificate", 30, || {
        ensure!(!field(".status.certificate")?.is_empty());
        Ok(())
    })
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn the_control_plane_dies_with_its_owner() -> Result<()> {
    // The test runs itself again, to have an owner that it can kill.
    if env::var_os("PLAY_THE_OWNER").is_some() {
        let server = ApiServer::start()?;
        println!("\n{}", server.etcd_url());
        std::io::stdin().read_line(&mut String::new())?;
        return Ok(());
    }
    let leftovers = tempfile::tempdir()?;
    let mut owner = Command::new(env::current_exe()?)
        .args(["--ignored", "--nocapture", "--exact", "the_control_plane_dies_with_its_owner"])
        .env("PLAY_THE_OWNER", "1")
        .env("TMPDIR", leftovers.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(owner.stdout.take().unwrap()).lines().map_while(Result::ok);
    let etcd = lines.find(|line| line.starts_with("http://")).context("the owner failed")?;
    assert!(is_listening(&etcd));

    owner.kill()?;
    owner.wait()?;
    wait_for("etcd to die", 10, || {
        ensure!(!is_listening(&etcd));
        Ok(())
    })
}
