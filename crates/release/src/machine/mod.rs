//! Machine configuration, as pure logic: merging fragments, and the least that a host must do.

mod change;
mod effects;
mod found;
pub(crate) mod fragment;
#[cfg(test)]
mod tests;

pub use change::{Change, Rebooting};
pub use effects::{KUBELET, KUBERNETES_PACKAGES, RUNTIME_PACKAGES};
pub use found::{Found, FoundFile, FoundUnit};
