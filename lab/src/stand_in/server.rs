//! HTTP/1.1 over TLS with client certificates, on one thread for each connection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;

use anyhow::{Context, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::{Fault, World, api, lock};

const GARBAGE: &str = "<html>\u{1b}[2J<script>alert(1)</script>Log in to use this network";

type Stream = BufReader<StreamOwned<ServerConnection, TcpStream>>;

pub struct Request {
    pub method: String,
    path: String,
    pub query: String,
    pub body: Value,
}

enum Reply {
    Whole(u16, String),
    HangUp,
    Silence,
    Endless,
}

/// `keys` is a folder that `pki::create` has filled.
pub fn start(listener: TcpListener, keys: &Path, world: Arc<World>) -> Result<()> {
    let (provider, mut roots) = (crate::http::cryptography(), RootCertStore::empty());
    roots.add(CertificateDer::from_pem_file(keys.join("ca.crt"))?)?;
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    let tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(
            vec![CertificateDer::from_pem_file(keys.join("server.crt"))?],
            PrivateKeyDer::from_pem_file(keys.join("server.key"))?,
        )?;
    let tls = Arc::new(tls);
    thread::spawn(move || {
        for socket in
            listener.incoming().flatten().take_while(|_| !world.is_over.load(Ordering::SeqCst))
        {
            let (tls, world) = (tls.clone(), world.clone());
            // Every connection ends in an error: that of its client going away.
            thread::spawn(move || serve(socket, tls, &world).ok());
        }
    });
    Ok(())
}

fn serve(socket: TcpStream, tls: Arc<ServerConfig>, world: &World) -> Result<()> {
    socket.set_nodelay(true)?;
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls)?, socket));
    loop {
        match reply(world, &read(&mut stream)?) {
            Reply::Whole(code, body) => {
                let head = format!(
                    "HTTP/1.1 {code} \r\nContent-Type: application/json\r\nContent-Length: {}",
                    body.len()
                );
                stream.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
                stream.get_mut().flush()?;
            }
            Reply::HangUp => return Ok(()),
            Reply::Silence => {}
            Reply::Endless => {
                stream.get_mut().write_all(b"HTTP/1.1 200 \r\n\r\n")?;
                loop {
                    stream.get_mut().write_all(&[b' '; 16_000])?;
                }
            }
        }
    }
}

fn read(stream: &mut Stream) -> Result<Request> {
    let mut head =
        stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = head.next().context("the client has gone")?;
    let length =
        |line: String| line.to_lowercase().strip_prefix("content-length: ")?.parse::<usize>().ok();
    let mut body = vec![0; head.filter_map(length).sum()];
    stream.read_exact(&mut body)?;
    let mut words = first.split(' ');
    let (method, target) = words.next().zip(words.next()).context("that is no HTTP")?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let body = serde_json::from_slice(&body).unwrap_or_default();
    Ok(Request { method: method.into(), path: path.into(), query: query.into(), body })
}

fn reply(world: &World, request: &Request) -> Reply {
    let path: Vec<_> = request.path.split('/').filter(|part| !part.is_empty()).collect();
    let (code, body) = match &path[..] {
        // A route is a host alone, so all the clusters share their monitoring.
        ["api", "v1", "alerts"] => (200, json!({ "status": "success", "data": { "alerts": [] } })),
        ["clusters", name, path @ ..] if let Some(cluster) = world.clusters.get(*name) => {
            let cluster = &mut *lock(cluster);
            cluster.requests += 1;
            match cluster.fault {
                Some(Fault::Hangs) => return Reply::Silence,
                Some(Fault::SpeaksGarbage) => return Reply::Whole(200, GARBAGE.into()),
                Some(Fault::NeverStops) => return Reply::Endless,
                _ => {}
            }
            if cluster.misses_request() {
                return Reply::HangUp;
            }
            let was_updating = cluster.is_updating();
            let answer = api::answer(cluster, request, path, world.address);
            world.count_update(was_updating, cluster.is_updating());
            answer
        }
        _ => api::unknown(),
    };
    Reply::Whole(code, body.to_string())
}
