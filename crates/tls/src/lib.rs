//! The cryptography of every TLS connection that funicular makes.

use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};

pub fn provider() -> CryptoProvider {
    #[expect(deprecated, reason = "kube uses ring too, and one provider is enough")]
    let usual = rustls::crypto::ring::default_provider();
    // rustls would offer P-384 first, which takes a third of the processor time of a fleet's check.
    // Every server takes P-256, also in FIPS mode, so none has to ask for another.
    CryptoProvider { kx_groups: vec![SECP256R1, X25519, SECP384R1], ..usual }
}

/// For the libraries that take the process's provider. Calling it again does nothing.
pub fn install() {
    let _ = provider().install_default();
}
