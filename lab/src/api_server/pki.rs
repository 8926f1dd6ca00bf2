//! The keys, certificates and kubeconfig of one API-tier control plane.

use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde_json::json;

use crate::files;

/// Writes `ca`, `server` and `tokens` key pairs and `kubeconfig` into `dir`.
pub fn create(dir: &Path, api_port: u16) -> Result<()> {
    let mut authority = subject("kubernetes", &[])?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    let authority_key = key_pair()?;
    let authority_pem = authority.self_signed(&authority_key)?.pem();
    files::write(&dir.join("ca.crt"), &authority_pem)?;
    files::write(&dir.join("ca.key"), authority_key.serialize_pem())?;
    let issuer = Issuer::new(authority, authority_key);
    let issue = |mut subject: CertificateParams, usage| -> Result<(String, String)> {
        let key = key_pair()?;
        subject.extended_key_usages = vec![usage];
        Ok((subject.signed_by(&key, &issuer)?.pem(), key.serialize_pem()))
    };

    let server = subject("kube-apiserver", &["127.0.0.1", "localhost"])?;
    let (certificate, key) = issue(server, ExtendedKeyUsagePurpose::ServerAuth)?;
    files::write(&dir.join("server.crt"), certificate)?;
    files::write(&dir.join("server.key"), key)?;

    let tokens = key_pair()?;
    files::write(&dir.join("tokens.pub"), tokens.public_key_pem())?;
    files::write(&dir.join("tokens.key"), tokens.serialize_pem())?;

    let mut admin = subject("admin", &[])?;
    admin.distinguished_name.push(DnType::OrganizationName, "system:masters");
    let (certificate, key) = issue(admin, ExtendedKeyUsagePurpose::ClientAuth)?;
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "clusters": [{"name": "lab", "cluster": {
            "server": format!("https://127.0.0.1:{api_port}"),
            "certificate-authority-data": BASE64_STANDARD.encode(authority_pem),
        }}],
        "users": [{"name": "admin", "user": {
            "client-certificate-data": BASE64_STANDARD.encode(certificate),
            "client-key-data": BASE64_STANDARD.encode(key),
        }}],
    });
    files::write(&dir.join("kubeconfig"), format!("{kubeconfig:#}"))
}

/// rcgen's own choice is P-384, which clusters seldom have, and whose handshakes cost many times as much.
fn key_pair() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn subject(common_name: &str, addresses: &[&str]) -> Result<CertificateParams> {
    let addresses: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    let mut subject = CertificateParams::new(addresses)?;
    subject.distinguished_name.push(DnType::CommonName, common_name);
    Ok(subject)
}
