//! The command lines of `serve` and `controller`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use funicular_config::fleet::time;

use super::fleet::{Members, Order};

#[derive(Args)]
pub struct Serve {
    /// The address and port of the dashboard; any but loopback needs a token
    #[arg(long, value_name = "ADDRESS", value_parser = address, default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub door: Door,
    /// How long to rest between screenings of the members
    #[arg(long, value_name = "TIME", value_parser = time::<1>, default_value = "10m")]
    pub every: Duration,
    #[command(flatten)]
    pub order: Order,
    #[command(flatten)]
    pub members: Members,
}

#[derive(Args)]
pub struct Controller {
    /// Serve only this namespace [default: all]
    #[arg(short, long, value_name = "NAME", value_parser = super::operators::name)]
    pub namespace: Option<String>,
    /// Where the replicas keep their Leases [default: the pod's namespace, or the context's]
    #[arg(long, value_name = "NAME", value_parser = super::operators::name)]
    pub lease_namespace: Option<String>,
    /// How long a replica may be silent before the others take its members over
    #[arg(long, value_name = "TIME", value_parser = time::<5>, default_value = "45s")]
    pub lease_duration: Duration,
    /// Let this namespace's resources run commands and read files here; * is all; may be repeated
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',')]
    pub allow_commands: Vec<String>,
    /// The address and port of the dashboard; any but loopback needs a token [default: none]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub door: Door,
}

/// Who may see the dashboard.
#[derive(Args)]
pub struct Door {
    /// A file with the token that every request must bring [default: the variable `FUNICULAR_TOKEN`]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// A name by which the dashboard may be reached, beside localhost; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = host)]
    pub allow_host: Vec<String>,
}

/// A port alone is on loopback.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let local = port.parse().map(|port: u16| SocketAddr::from(([127, 0, 0, 1], port)));
    local
        .or_else(|_| text.parse())
        .map_err(|_| "write an IP address and a port, as in 127.0.0.1:8080")
}

fn host(text: &str) -> Result<String, &'static str> {
    let is_name = text.parse::<http::uri::Authority>().is_ok();
    is_name.then(|| text.to_owned()).ok_or("write only the name, as in fleet.example.com")
}
