//! Everything that runs in a lab: where it comes from and how it is packed.

pub mod debian;
pub mod etcd;
pub mod images;
pub mod kubernetes;
mod oci;
mod upstream;

/// The versions in the mirror and the registry, oldest first. Adding one here is all it takes.
pub const KUBERNETES_VERSIONS: &[&str] = &["1.33.4", "1.34.0", "1.34.3"];

pub const DEFAULT_KUBERNETES: &str = "1.33.4";
pub const DEFAULT_ETCD: &str = "3.5.16-0";
