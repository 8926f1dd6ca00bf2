//! Asking a web server, without showing its credentials to anyone else.

use std::fmt;
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use funicular_core::{Failure, Result};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Client, Response, Url};

/// Ample for a bundle of certificates, and an end to reading a device by mistake.
const FILE_BYTES: u64 = 4 << 20;
const FETCH_BYTES: usize = 64 << 20;
const FETCH_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub(crate) address: Address,
    headers: Vec<Header>,
    ca_file: Option<PathBuf>,
    /// Kept between tries, because reading the trust store is slow.
    client: Arc<OnceLock<Client>>,
}

/// An HTTP or HTTPS URL, shown without its login or query.
#[derive(Clone)]
pub struct Address(pub(crate) Url);

#[derive(Clone, Debug)]
pub struct Header {
    name: HeaderName,
    prefix: &'static str,
    value: Secret,
}

/// Read at every try, so that a token can be rotated during a run.
#[derive(Clone)]
pub enum Secret {
    Env(String),
    File(PathBuf),
    Value(String),
}

pub(crate) struct Body {
    pub bytes: Vec<u8>,
    pub whole: bool,
}

impl Endpoint {
    /// With a `ca_file`, only its authorities are trusted.
    pub fn new(address: Address, headers: Vec<Header>, ca_file: Option<PathBuf>) -> Self {
        Self { address, headers, ca_file, client: Arc::default() }
    }

    /// Whether it takes anything from this machine's files or environment.
    pub fn reads_this_machine(&self) -> bool {
        self.ca_file.is_some()
            || self.headers.iter().any(|it| !matches!(it.value, Secret::Value(_)))
    }

    /// Whether its secrets and authorities can be read. It sends nothing.
    pub fn vet(&self) -> Result<()> {
        self.headers().and(self.client()).map(drop)
    }

    /// The text at `path` beneath the address, which must come whole and with a status of success.
    pub async fn fetch(&self, path: &str, query: &[(&str, &str)]) -> Result<String> {
        let mut url = self.address.0.clone();
        if !path.is_empty() {
            url.set_path(&format!("{}{path}", self.address.0.path().trim_end_matches('/')));
        }
        url.query_pairs_mut().extend_pairs(query);
        let fetch = async {
            let response = self.get(url).await?;
            let status = response.status();
            match self.body(response, FETCH_BYTES).await? {
                _ if !status.is_success() => Err(Failure::new(self.answered(status))),
                Body { bytes, whole: true } => Ok(String::from_utf8_lossy(&bytes).into_owned()),
                _ => Err(Failure::new(format!("{} with over 64 MiB", self.answered(status)))),
            }
        };
        let late = |_| {
            Failure::new(format!("{} did not answer in {}s", self.address, FETCH_TIME.as_secs()))
        };
        tokio::time::timeout(FETCH_TIME, fetch).await.map_err(late)?
    }

    /// Sends JSON to a webhook. A failure names only its host, since the path is often its secret.
    pub async fn post(&self, json: String, limit: Duration) -> Result<()> {
        let host = self.address.0.origin().ascii_serialization();
        let request = self.client()?.post(self.address.0.clone()).timeout(limit);
        let request = request.header(CONTENT_TYPE, "application/json").headers(self.headers()?);
        match request.body(json).send().await.map(|response| response.status()) {
            Ok(status) if status.is_success() => Ok(()),
            Ok(status) => Err(Failure {
                transient: status.is_server_error() || status.as_u16() == 429,
                ..Failure::new(format!("{host} answered {}", status.as_u16()))
            }),
            Err(error) => {
                Err(Failure::cannot(format!("reach {host}"), &error.without_url()).into_transient())
            }
        }
    }

    /// `url` is the endpoint's own, or one beneath it.
    pub(crate) async fn get(&self, url: Url) -> Result<Response> {
        let request = self.client()?.get(url).headers(self.headers()?);
        request.send().await.map_err(|error| self.unreachable(error))
    }

    fn headers(&self) -> Result<HeaderMap> {
        self.headers.iter().map(|header| Ok((header.name.clone(), header.read()?))).collect()
    }

    pub(crate) async fn body(&self, mut response: Response, most: usize) -> Result<Body> {
        let mut bytes = Vec::new();
        while bytes.len() <= most
            && let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(error))?
        {
            bytes.extend(chunk);
        }
        let whole = bytes.len() <= most;
        bytes.truncate(most);
        Ok(Body { bytes, whole })
    }

    pub(crate) fn answered(&self, status: reqwest::StatusCode) -> String {
        let note = if status.is_redirection() { " (redirects are not followed)" } else { "" };
        format!("{} answered {}{note}", self.address, status.as_u16())
    }

    fn unreachable(&self, error: reqwest::Error) -> Failure {
        Failure::cannot(format!("ask {}", self.address), &error.without_url())
    }

    fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        funicular_tls::install();
        // A redirect could carry a header elsewhere, or end at a login page that answers 200.
        // A kept connection would say nothing of whether new ones are taken.
        let mut builder = Client::builder()
            .user_agent("funicular")
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(0);
        if let Some(file) = &self.ca_file {
            builder = builder.tls_certs_only(authorities(file)?);
        } else if self.address.0.scheme() == "http" {
            // Plain HTTP must work on a machine that has no trust store.
            builder = builder.tls_certs_only([]);
        }
        if self.address.is_loopback() {
            builder = builder.no_proxy();
        }
        let client =
            builder.build().map_err(|error| Failure::cannot("set up an HTTP client", &error))?;
        Ok(self.client.get_or_init(|| client))
    }
}

fn authorities(file: &Path) -> Result<Vec<Certificate>> {
    let found = Certificate::from_pem_bundle(read(file)?.as_bytes()).ok();
    found
        .filter(|found| !found.is_empty())
        .ok_or_else(|| Failure::new(format!("{} holds no PEM certificate", file.display())))
}

fn read(file: &Path) -> Result<String> {
    let text = std::fs::File::open(file).and_then(|file| io::read_to_string(file.take(FILE_BYTES)));
    text.map(|text| text.trim_start_matches('\u{feff}').to_owned())
        .map_err(|error| Failure::cannot(format!("read {}", file.display()), &error))
}

impl Address {
    fn is_loopback(&self) -> bool {
        let host = self.0.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self).ok_or("expected a URL that starts with http:// or https://")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0.origin().ascii_serialization(), self.0.path())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Header {
    /// `None` if no header can have this name.
    pub fn new(name: &str, value: Secret) -> Option<Self> {
        Some(Self { name: name.parse().ok()?, prefix: "", value })
    }

    pub fn bearer(token: Secret) -> Self {
        Self { name: AUTHORIZATION, prefix: "Bearer ", value: token }
    }

    fn read(&self) -> Result<HeaderValue> {
        let unfit = |why| Failure::new(format!("header {}: {:?} {why}", self.name, self.value));
        let text = match &self.value {
            Secret::Env(name) => std::env::var(name).map_err(|_| unfit("is not set"))?,
            Secret::File(file) => read(file)?,
            Secret::Value(text) => text.clone(),
        };
        if text.trim().is_empty() {
            return Err(unfit("is empty"));
        }
        let mut value = HeaderValue::try_from(format!("{}{}", self.prefix, text.trim()))
            .map_err(|_| unfit("is not one line of text"))?;
        value.set_sensitive(true);
        Ok(value)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(f, "the variable {name}"),
            Self::File(file) => write!(f, "the file {}", file.display()),
            Self::Value(_) => f.write_str("the value"),
        }
    }
}
