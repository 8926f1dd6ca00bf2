//! keepalived, on the control planes.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::lab::Lab;
use crate::process::{Run, announce};
use crate::software::debian;
use crate::spec::Node;
use crate::{cache, disk, files};

pub const ENDPOINT: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 77, 0, 10), 6443);

/// keepalived, and the libraries of its that a host lacks.
const PACKAGES: [&str; 8] = [
    "keepalived",
    "libglib2.0-0",
    "libnl-3-200",
    "libnl-genl-3-200",
    "libpci3",
    "libperl5.36",
    "libsensors5",
    "libsnmp40",
];

/// Not `/`, where the packages' `lib` folder would hide the link of that name beneath it.
const PREFIX: &str = "opt/keepalived";

/// A layer for the hosts' root filesystem, so that other labs need not fetch it.
pub fn layer() -> Result<PathBuf> {
    cache::entry("keepalived", |dir| {
        announce("fetching keepalived");
        debian::unpack(debian::HOST_SUITE, &PACKAGES, &dir.join(PREFIX))
    })
}

/// Sets keepalived up on the disk of a control plane that has never booted.
pub fn install(disk: &Path, node: &Node) -> Result<()> {
    let etc = disk::etc(disk);
    let config = format!(
        include_str!("../../assets/keepalived.conf"),
        address = ENDPOINT.ip(),
        priority = 200 - node.number,
    );
    files::write(&etc.join("keepalived/keepalived.conf"), config)?;
    let libraries = debian::library_dir();
    let unit = format!(
        include_str!("../../assets/keepalived.service"),
        prefix = PREFIX,
        libraries = libraries.trim_start_matches("usr/"),
    );
    let units = etc.join("systemd/system");
    files::write(&units.join("keepalived.service"), unit)?;
    let wanted = units.join("multi-user.target.wants/keepalived.service");
    files::symlink("../keepalived.service", &wanted)
}

/// The control planes that hold the address. A host that is off holds nothing.
pub fn in_service(lab: &Lab) -> Result<Vec<String>> {
    let mut holders = Vec::new();
    for host in lab.hosts().into_iter().filter(|host| host.is_control_plane()) {
        let Ok(network) = host.network() else { continue };
        let address = ENDPOINT.ip().to_string();
        if !network.command("ip").args(["address", "show", "to", &address]).run()?.is_empty() {
            holders.push(host.name().to_owned());
        }
    }
    Ok(holders)
}

pub fn check(lab: &Lab) -> Result<()> {
    let holders = in_service(lab)?;
    ensure!(holders.len() == 1, "{} is held by {holders:?}", ENDPOINT.ip());
    for host in lab.hosts().into_iter().filter(|host| host.is_control_plane()) {
        host.run("systemctl is-active keepalived")?;
    }
    Ok(())
}
