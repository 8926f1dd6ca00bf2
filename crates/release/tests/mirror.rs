//! The same behaviour from a folder and from a web server on loopback.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;

use funicular_core::{Version, text};
use funicular_release::Mirror;
use tempfile::TempDir;

const VERSION: Version = Version::new(1, 34, 3);

/// Serves the files under `root`, and returns a URL with a password in it.
fn serve(root: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://ops:hunter2@{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let file = fs::read_to_string(root.join(&head[0].split(' ').nth(1).unwrap()[1..]));
            let (status, body) = file.map_or((404, String::new()), |body| (200, body));
            write!(stream, "HTTP/1.0 {status} \r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        }
    });
    url
}

fn mirrors() -> (TempDir, [Mirror; 2]) {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("release/v1.34.3/bin/linux/arm64");
    fs::create_dir_all(&folder).unwrap();
    fs::write(root.path().join("release/stable-1.34.txt"), "v1.34.3\n").unwrap();
    let checksum = text::sha256(b"whole");
    for (name, content, listed) in [
        ("kubelet", "whole", format!("{}  kubelet\r\n", checksum.to_uppercase())),
        ("kubeadm", "tampered", checksum.clone()),
        ("kubectl", "whole", "<html>Sign in</html>".to_owned()),
    ] {
        fs::write(folder.join(name), content).unwrap();
        fs::write(folder.join(format!("{name}.sha256")), listed).unwrap();
    }
    let locations = [root.path().display().to_string(), serve(root.path().to_owned())];
    let mirrors = locations.map(|at| Mirror::new(Some(&at), root.path().join("cache")).unwrap());
    (root, mirrors)
}

#[tokio::test]
async fn finds_the_newest_patch_and_fetches_a_whole_binary() {
    let (_root, mirrors) = mirrors();
    for mirror in mirrors {
        assert_eq!(mirror.resolve("1.34".parse().unwrap()).await, Ok(VERSION));
        let kubelet = mirror.artifact(VERSION, "arm64", "kubelet").await.unwrap();
        assert_eq!(mirror.fetch(&kubelet).await.unwrap().to_vec().unwrap(), b"whole");
    }
}

#[tokio::test]
async fn names_what_is_wrong_without_giving_away_the_password() {
    let (root, mirrors) = mirrors();
    for mirror in mirrors {
        let tampered = mirror.artifact(VERSION, "arm64", "kubeadm").await.unwrap();
        for (failure, expected) in [
            (mirror.fetch(&tampered).await.err(), "wrong checksum for"),
            (mirror.artifact(VERSION, "arm64", "kubectl").await.err(), "is not a SHA-256"),
            (
                mirror.artifact(VERSION, "s390x", "kubelet").await.err(),
                "unknown version 1.34.3 for s390x",
            ),
            (mirror.resolve("1.99".parse().unwrap()).await.err(), "unknown version 1.99"),
        ] {
            let message = failure.unwrap().message;
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }
    assert_eq!(fs::read_dir(root.path().join("cache")).unwrap().count(), 0);
}
