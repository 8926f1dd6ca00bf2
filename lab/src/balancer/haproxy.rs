//! haproxy, on the hub.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Balancer;
use crate::lab::Lab;
use crate::network::HUB;
use crate::software::debian;
use crate::wait::wait_for;
use crate::{files, http};

pub const ENDPOINT: SocketAddrV4 = SocketAddrV4::new(HUB, 6443);
const STATUS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8404);

/// Files in the lab's folder. The socket is named relative to it, because its path must be short.
const SOCKET: &str = "haproxy.sock";
const HOOK: &str = "haproxy-hook.sh";

pub fn start(lab: &Lab) -> Result<()> {
    let control_planes = lab.nodes.iter().filter(|node| node.is_control_plane);
    let servers: Vec<_> =
        control_planes.map(|cp| format!("server {} {}:6443", cp.name, cp.address())).collect();
    let retries = match lab.spec.balancer {
        Balancer::Retrying => "retries 3\n  option redispatch 1",
        _ => "retries 0",
    };
    let config = format!(
        include_str!("../../assets/haproxy.cfg"),
        socket = SOCKET,
        api = ENDPOINT,
        status = STATUS,
        retries = retries,
        servers = servers.join("\n  "),
    );
    files::write(&lab.sandbox.path("haproxy.cfg"), config)?;
    write_hook(lab)?;
    let mut haproxy = lab.network.debian_command("usr/sbin/haproxy")?;
    lab.sandbox.spawn("haproxy", haproxy.args(["-db", "-f", "haproxy.cfg"]))?;
    wait_for("haproxy", 30, || lab.network.connect(STATUS))
        .with_context(|| lab.sandbox.log("haproxy"))?;
    Ok(())
}

/// The control planes that new connections go to.
pub fn in_service(lab: &Lab) -> Result<Vec<String>> {
    let status = http::get(&lab.network, STATUS, "/;csv")?;
    // A server that is "UP 1/2" has failed a check, and is on its way down.
    let up = status.lines().filter(|row| row.contains(",UP,"));
    let names = up.filter_map(|row| row.strip_prefix("api,")?.split(',').next());
    Ok(names.filter(|name| *name != "BACKEND").map(str::to_owned).collect())
}

pub fn check(lab: &Lab) -> Result<()> {
    let in_service = in_service(lab)?;
    for node in lab.nodes.iter().filter(|node| node.is_control_plane) {
        ensure!(in_service.contains(&node.name), "haproxy does not use {} yet", node.name);
    }
    Ok(())
}

/// A shell line that applies `verb` to the server that `FUNICULAR_HOST` names.
pub fn hook(lab: &Lab, verb: &str) -> Result<String> {
    ensure!(lab.spec.balancer != Balancer::MovingAddress, "this lab has no haproxy to tell");
    Ok(format!("sh {} {verb}", quoted(&lab.sandbox.path(HOOK))))
}

fn write_hook(lab: &Lab) -> Result<()> {
    let script = format!(
        r#"set -eu
cd {dir}
answer=$(echo "$1 server api/$FUNICULAR_HOST" | {socat} -t 5 - UNIX-CONNECT:{SOCKET})
# haproxy says nothing when it obeys.
[ -z "$answer" ] || {{ echo "haproxy: $answer" >&2; exit 1; }}
"#,
        dir = quoted(lab.sandbox.dir()),
        socat = debian::program("usr/bin/socat")?.map(|word| quoted(&word)).join(" "),
    );
    files::write(&lab.sandbox.path(HOOK), script)
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
