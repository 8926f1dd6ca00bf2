use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use funicular_etcd::{Client, Credentials, Survey};
use funicular_lab::{etcd_binary, etcdctl_binary, wait_for};
use hyper_util::client::legacy::connect::HttpConnector;

struct Member {
    name: String,
    url: String,
    client: Client,
    process: Child,
}

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn start_three(folder: &Path) -> Result<Vec<Member>> {
    let listeners: Vec<_> =
        (0..6).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<_, _>>()?;
    let urls: Vec<_> = listeners
        .into_iter()
        .map(|free| free.local_addr().map(|at| format!("http://{at}")))
        .collect::<Result<_, _>>()?;
    let (clients, peers) = urls.split_at(3);
    let everyone: Vec<_> =
        peers.iter().enumerate().map(|(n, peer)| format!("m{n}={peer}")).collect();
    // These members speak plain HTTP; the lab tier covers TLS.
    let unused = rcgen::generate_simple_self_signed(["unused".to_owned()])?;
    let credentials = Credentials {
        authority: unused.cert.pem(),
        certificate: unused.cert.pem(),
        key: unused.signing_key.serialize_pem(),
    };

    let mut members = Vec::new();
    for (n, (url, peer)) in clients.iter().zip(peers).enumerate() {
        let name = format!("m{n}");
        let process = Command::new(etcd_binary()?)
            .args(["--name", &name, "--initial-cluster", &everyone.join(",")])
            .args(["--listen-client-urls", url, "--advertise-client-urls", url])
            .args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer])
            .current_dir(folder)
            .stderr(Stdio::null())
            .spawn()?;
        members.push(Member {
            name,
            url: url.clone(),
            client: Client::new(HttpConnector::new(), url, &credentials)?,
            process,
        });
    }
    for member in &members {
        wait_for("etcd", 60, || {
            etcdctl(&["--endpoints", &member.url, "put", "greeting", "hello"])
        })?;
    }
    Ok(members)
}

fn etcdctl(arguments: &[&str]) -> Result<String> {
    let output = Command::new(etcdctl_binary()?).args(arguments).output()?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

async fn survey(members: &[Member]) -> Survey {
    Survey::take(
        &members.iter().map(|member| (member.name.as_str(), &member.client)).collect::<Vec<_>>(),
    )
    .await
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn leadership_moves_and_a_dead_member_is_named() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut members = start_three(folder.path())?;
    let before = survey(&members).await;
    assert_eq!((before.faults(), before.survives_a_restart()), (vec![], true));

    members.sort_by_key(|member| !before.is_leader(&member.name));
    members[0]
        .client
        .move_leadership_to(before.report(&members[1].name).context("no report")?.member)
        .await?;
    assert!(survey(&members).await.is_leader(&members[1].name));

    let subjects = |survey: Survey| {
        survey.faults().into_iter().map(|(subject, _)| subject).collect::<Vec<_>>()
    };
    assert_eq!(subjects(survey(&members[1..]).await), [members[0].name.clone()]);
    members[0].process.kill()?;
    members[0].process.wait()?;
    assert_eq!(subjects(survey(&members).await), [members[0].name.clone()]);
    Ok(())
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn a_snapshot_is_private_restorable_and_refused_once_damaged() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let members = start_three(folder.path())?;
    let (file, restored) = (folder.path().join("etcd.db"), folder.path().join("restored"));
    let backup = members[2].client.save_snapshot(&file).await?;

    assert_eq!(fs::metadata(&file)?.permissions().mode() & 0o777, 0o600);
    assert_eq!(funicular_etcd::verify(&file)?, backup);
    etcdctl(&[
        "snapshot",
        "restore",
        &file.to_string_lossy(),
        "--data-dir",
        &restored.to_string_lossy(),
    ])?;
    assert!(fs::read(restored.join("member/snap/db"))?.windows(5).any(|bytes| bytes == b"hello"));

    let whole = fs::read(&file)?;
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&flipped[..], &whole[..whole.len() - 512], &whole[..10], &[0; 4096]] {
        fs::write(&file, damaged)?;
        assert!(funicular_etcd::verify(&file).is_err());
    }
    Ok(())
}
