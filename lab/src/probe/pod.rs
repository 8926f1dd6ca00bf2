//! A network namespace whose traffic is a pod's, but which no drain can evict.

use anyhow::Result;

use crate::lab::Lab;
use crate::network::Network;
use crate::process::Run;

const GROUP: &str = "probe";

/// The host's end of the link.
const LINK: &str = "lab-probe";

/// Wired to the first worker, or to cp1 if there is none. The link goes when that host does, and
/// the next call makes it again.
pub fn network(lab: &Lab) -> Result<Network> {
    let pod = match lab.sandbox.member(GROUP) {
        Some(_) => Network::held_by(&lab.sandbox, GROUP)?,
        None => Network::empty(&lab.sandbox, GROUP)?,
    };
    let host = lab.host(if lab.spec.shape.has_workers() { "w1" } else { "cp1" });
    let outside = host.network()?;
    if outside.command("ip").args(["link", "show", LINK]).run().is_ok() {
        return Ok(pod);
    }
    // The kernel frees a dead host's interfaces only some time later.
    pod.configure("link delete eth0\n").ok();
    // Routed rather than bridged, because a host has no bridge until it has had a pod.
    let (address, gateway) = (host.node.last_pod_address(), host.address());
    outside.configure(&format!(
        "link add {LINK} type veth peer name eth0 netns {}\n\
         link set {LINK} up\n\
         route add {address}/32 dev {LINK}\n",
        pod.namespace().display(),
    ))?;
    pod.configure(&format!(
        "address add {address}/32 dev eth0\n\
         link set eth0 up\n\
         route add default via {gateway} dev eth0 onlink\n"
    ))?;
    Ok(pod)
}
