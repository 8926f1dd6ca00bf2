//! Who is answered.

use std::net::{IpAddr, SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use funicular_core::{Failure, Result, text};
use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use http::uri::Authority;
use subtle::ConstantTimeEq;

use crate::arguments::serve::Door;

const VARIABLE: &str = "FUNICULAR_TOKEN";
const SHORTEST_TOKEN: usize = 16;

pub struct Guard {
    is_local: bool,
    names: Vec<String>,
    /// Its checksum, so that a comparison does not even tell its length.
    token: Option<String>,
}

impl Guard {
    pub fn new(address: SocketAddr, door: &Door) -> Result<Self> {
        let token = match &door.token_file {
            Some(file) => Some(funicular_files::read_text(file, 4096)?),
            None => std::env::var(VARIABLE).ok().filter(|it| !it.is_empty()),
        };
        let (token, is_local) =
            (token.as_deref().map(str::trim), address.ip().to_canonical().is_loopback());
        let make = "Make one with `openssl rand -hex 24`";
        match token {
            None if !is_local => Err(Failure::new(format!(
                "{address} can be reached from other machines, and no token is set"
            ))
            .remedy(format!(
                "{make}, and pass it with --token-file or in {VARIABLE}. Or listen on 127.0.0.1."
            ))),
            Some(token)
                if token.len() < SHORTEST_TOKEN
                    || !token.bytes().all(|it| it.is_ascii_graphic()) =>
            {
                Err(Failure::new(format!(
                    "the token must be one word of at least {SHORTEST_TOKEN} characters"
                ))
                .remedy(format!("{make}.")))
            }
            _ => Ok(Self {
                is_local,
                names: door
                    .allow_host
                    .iter()
                    .map(|it| bare(it))
                    .chain(["localhost".into()])
                    .collect(),
                token: token.map(|it| text::sha256(it.as_bytes())),
            }),
        }
    }

    /// A page elsewhere can point a name of its own at this address, and then read what it likes.
    /// It cannot do that with an address, or with a name that it does not own.
    pub fn knows_host(&self, request: &Parts) -> bool {
        let mut hosts = request.headers.get_all(HOST).iter();
        let (Some(host), None) = (hosts.next().and_then(|it| it.to_str().ok()), hosts.next())
        else {
            return false;
        };
        let name = bare(host);
        let is_ours = |address: IpAddr| address.is_loopback() || !self.is_local;
        !host.contains('@') && (self.names.contains(&name) || name.parse().is_ok_and(is_ours))
    }

    /// Programs send the token as a bearer's. Browsers ask for it, as the password of any user.
    pub fn admits(&self, request: &Parts) -> bool {
        let Some(token) = &self.token else { return true };
        let given = || {
            let (scheme, value) =
                request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            if scheme.eq_ignore_ascii_case("bearer") {
                return Some(value.trim().to_owned());
            }
            let login = BASE64_STANDARD
                .decode(value.trim())
                .ok()
                .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
            Some(String::from_utf8(login).ok()?.split_once(':')?.1.to_owned())
        };
        given()
            .is_some_and(|it| text::sha256(it.as_bytes()).as_bytes().ct_eq(token.as_bytes()).into())
    }
}

/// Without a port, brackets or capitals. The port is whatever a tunnel has made it.
fn bare(host: &str) -> String {
    let authority = host.parse::<Authority>().ok();
    authority.as_ref().map_or(host, Authority::host).trim_matches(['[', ']']).to_lowercase()
}
