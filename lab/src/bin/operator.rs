//! A small operator, run as `operator RESOURCE VERSION [webhook] [crash]`.
//!
//! It writes its version to the status of each of its resources. With `webhook` it converts them, and
//! refuses any whose size is 13. It needs only the standard library: kubectl and openssl speak TLS for it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

const CERTIFICATES: &str = "/tmp/k8s-webhook-server/serving-certs";
const COLUMNS: &str = r#"jsonpath={.metadata.namespace} {.metadata.name} {.metadata.generation} {.status.observedGeneration} {.status.operator}{"\n"}"#;

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [resource, version, options @ ..] = &arguments[..] else {
        return Err(io::Error::other("usage: operator RESOURCE VERSION [webhook] [crash]"));
    };
    if options.iter().any(|it| it == "crash") {
        return Err(io::Error::other(format!("version {version} cannot start")));
    }
    if options.iter().any(|it| it == "webhook") {
        thread::spawn(|| {
            eprintln!("the webhook has ended: {:?}", serve());
            std::process::exit(1)
        });
    }
    // Listing them may need this pod's own conversions, which nobody asks for until it is ready.
    while !Command::new("kubectl")
        .args(["auth", "can-i", "list", resource, "-A"])
        .status()?
        .success()
    {
        thread::sleep(Duration::from_secs(1));
    }
    // The readiness probe connects to this.
    let ready = TcpListener::bind("0.0.0.0:8080")?;
    thread::spawn(move || ready.incoming().for_each(drop));
    loop {
        reconcile(resource, version)?;
        thread::sleep(Duration::from_secs(1));
    }
}

/// Until the watch ends, or a write fails.
fn reconcile(resource: &str, version: &str) -> io::Result<()> {
    let mut watch = Command::new("kubectl")
        .args(["get", resource, "-A", "--watch", "-o", COLUMNS])
        .stdout(Stdio::piped())
        .spawn()?;
    for line in watch.stdout.take().into_iter().flat_map(|it| BufReader::new(it).lines()) {
        let line = line?;
        let [namespace, name, generation, observed, by] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        if (observed, by) != (generation, version) {
            let status = format!(
                r#"{{"status":{{"observedGeneration":{generation},"operator":"{version}"}}}}"#
            );
            let patch = [
                "patch",
                resource,
                name,
                "-n",
                namespace,
                "--subresource=status",
                "--type=merge",
                "-p",
                &status,
            ];
            if !Command::new("kubectl").args(patch).status()?.success() {
                break;
            }
        }
    }
    watch.kill().and_then(|()| watch.wait()).map(drop)
}

fn serve() -> io::Result<()> {
    let mut server = Command::new("openssl")
        .args(["s_server", "-quiet", "-accept", "9443", "-cert", "tls.crt", "-key", "tls.key"])
        .current_dir(CERTIFICATES)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut answers, requests) =
        server.stdin.take().zip(server.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let (mut requests, mut length) = (BufReader::new(requests), 0);
    loop {
        let mut line = String::new();
        if requests.read_line(&mut line)? == 0 {
            return server.wait().map(drop);
        } else if let Some(value) = line.strip_prefix("Content-Length:") {
            length = value.trim().parse().map_err(io::Error::other)?;
        } else if line.trim().is_empty() {
            let mut review = String::new();
            requests.by_ref().take(length).read_to_string(&mut review)?;
            let body = answer(&review);
            // One connection is served at a time, so none may stay open.
            let head = format!(
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: {}",
                body.len()
            );
            answers.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
        }
    }
}

/// The API server writes its JSON in one way, so no parser is needed.
fn answer(review: &str) -> String {
    let after = |key: &str| review.split_once(&format!(r#""{key}":"#)).map(|it| it.1);
    let word = |key| after(key).and_then(|it| it.split('"').nth(1));
    let uid = word("uid").unwrap_or_default();
    let (group, kind, verdict) = match (word("desiredAPIVersion"), after("objects")) {
        (Some(wanted), Some(objects)) => {
            let stem = wanted.trim_end_matches(|c: char| c.is_ascii_digit());
            // An empty response follows them, and has no array.
            let objects = &objects[..objects.rfind(']').map_or(0, |end| end + 1)];
            let converted =
                objects.replace(&format!("{stem}1"), wanted).replace(&format!("{stem}2"), wanted);
            (
                "apiextensions",
                "Conversion",
                format!(r#""result":{{"status":"Success"}},"convertedObjects":{converted}"#),
            )
        }
        _ => {
            let allowed = !review.contains(r#""size":13}"#);
            (
                "admission",
                "Admission",
                format!(r#""allowed":{allowed},"status":{{"message":"13 is unlucky"}}"#),
            )
        }
    };
    format!(
        r#"{{"apiVersion":"{group}.k8s.io/v1","kind":"{kind}Review","response":{{"uid":"{uid}",{verdict}}}}}"#
    )
}
