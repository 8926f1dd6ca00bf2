//! Just enough HTTP to poll and probe: one connection for each request, and no retries.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, SocketAddrV4, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;

use crate::network::Network;

pub const TIMEOUT: Duration = Duration::from_secs(2);

pub fn get(network: &Network, address: SocketAddrV4, path: &str) -> Result<String> {
    exchange(network.connect(address)?, "GET", address, path, "")
}

/// With P-256 alone. rustls would choose P-384, which no API server asks for, and which costs
/// more than all the rest of a short connection.
pub(crate) fn cryptography() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "the lab has no use for post-quantum key exchange")]
    let usual = ring::default_provider();
    Arc::new(CryptoProvider { kx_groups: vec![ring::kx_group::SECP256R1], ..usual })
}

/// The Kubernetes API, at one address. Far cheaper to poll than kubectl.
pub struct ApiClient {
    network: Network,
    address: SocketAddrV4,
    tls: Arc<ClientConfig>,
}

impl ApiClient {
    pub fn new(network: &Network, address: SocketAddrV4, kubeconfig: &str) -> Result<Self> {
        let field = |key: &str| -> Result<Vec<u8>> {
            let value = kubeconfig.lines().find_map(|line| line.trim().strip_prefix(key));
            let value = value.with_context(|| format!("the kubeconfig lacks `{key}`"))?;
            Ok(BASE64_STANDARD.decode(value.trim())?)
        };
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(&field("certificate-authority-data:")?)?)?;
        let tls = ClientConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(
                vec![CertificateDer::from_pem_slice(&field("client-certificate-data:")?)?],
                PrivateKeyDer::from_pem_slice(&field("client-key-data:")?)?,
            )?;
        Ok(Self { network: network.clone(), address, tls: Arc::new(tls) })
    }

    /// The same credentials, used from another place and at another address.
    pub fn at(&self, network: Network, address: SocketAddrV4) -> Self {
        Self { network, address, tls: Arc::clone(&self.tls) }
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.request("GET", path, "")?)?)
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path)?["items"].take())?)
    }

    /// `content` is JSON, and for `PATCH` a merge patch.
    pub fn request(&self, method: &str, path: &str, content: &str) -> Result<String> {
        let name = ServerName::from(*self.address.ip());
        let session = ClientConnection::new(Arc::clone(&self.tls), name)?;
        let stream = StreamOwned::new(session, self.network.connect(self.address)?);
        exchange(stream, method, self.address, path, content)
    }
}

fn exchange(
    mut stream: impl Read + Write,
    method: &str,
    address: SocketAddrV4,
    path: &str,
    content: &str,
) -> Result<String> {
    let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
    // In HTTP/1.0 the body is never chunked, and ends with the connection.
    let request = format!(
        "{method} {path} HTTP/1.0\r\nHost: {address}\r\nContent-Length: {}\r\n\
         Content-Type: application/{kind}\r\n\r\n{content}",
        content.len(),
    );
    let mut response = String::new();
    stream
        .write_all(request.as_bytes())
        .and_then(|()| stream.read_to_string(&mut response))
        // A socket reports its timeout as "Resource temporarily unavailable".
        .map_err(|e| if e.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { e })
        .with_context(|| format!("{address} did not answer {method} {path}"))?;
    let (head, body) = response.split_once("\r\n\r\n").unwrap_or_default();
    let status = head.split(' ').nth(1).unwrap_or("nothing");
    if !matches!(status, "200" | "201") {
        let refusal: Value = serde_json::from_str(body).unwrap_or_default();
        let reason = refusal["message"].as_str().map(|m| format!(": {m}")).unwrap_or_default();
        bail!("{address} answered {status} to {method} {path}{reason}");
    }
    Ok(body.to_owned())
}

pub struct Answer {
    pub status: u16,
    /// In small letters.
    pub head: String,
    pub body: String,
}

/// One request on loopback, whatever its answer. `line` is as in `GET /path`.
pub fn ask(address: SocketAddr, line: &str, headers: &[&str], content: &str) -> Result<Answer> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_mins(2)))?;
    let host =
        (!headers.iter().any(|it| it.starts_with("Host:"))).then(|| format!("Host: {address}"));
    let length = format!("Content-Length: {}", content.len());
    let headers: Vec<_> = headers
        .iter()
        .copied()
        .chain(host.as_deref())
        .chain([&*length, "Connection: close"])
        .collect();
    write!(stream, "{line} HTTP/1.1\r\n{}\r\n\r\n{content}", headers.join("\r\n"))?;

    let mut stream = BufReader::new(stream);
    let head = stream.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
    let head = head.collect::<Vec<_>>().join("\n").to_lowercase();
    // chromedriver keeps the connection open regardless.
    let length =
        head.lines().find_map(|it| it.strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = Vec::new();
    stream.take(length.unwrap_or(0)).read_to_end(&mut body)?;
    let status = head.split(' ').nth(1).context("there is no answer")?.parse()?;
    Ok(Answer { status, head, body: String::from_utf8_lossy(&body).into_owned() })
}
