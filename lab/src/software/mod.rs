//! Everything that runs in a lab: where it comes from and how it is packed.

pub mod debian;
pub mod etcd;
pub mod helm;
pub mod images;
pub mod kubernetes;
pub mod oc;
mod oci;
mod operators;
pub mod prometheus;
mod upstream;

/// The versions in every mirror and registry, oldest first. Adding one here is all it takes.
pub const KUBERNETES_VERSIONS: &[&str] = &["1.33.4", "1.34.0", "1.34.3"];

/// Oldest first. A lab has one of these only if it starts there or earlier.
pub const OLDER_KUBERNETES_VERSIONS: &[&str] = &["1.29.4", "1.30.3", "1.31.4", "1.32.3"];

pub const DEFAULT_KUBERNETES: &str = "1.33.4";
pub const DEFAULT_ETCD: &str = "3.5.16-0";
