//! The certificate that an operator's webhooks serve with.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use funicular_cluster::Api;
use funicular_core::{Failure, Result};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, date_time_ymd,
};
use serde_json::Value;

use crate::kinds;
use crate::render::{Certificate, service_name};

/// No agent is there to renew it, so it lasts long, and any change in its last year brings a new one.
const YEARS: i32 = 10;
const YEAR: i64 = 365 * 86_400;

/// The one in the cluster, or else a new one.
pub async fn provide(
    api: &Api,
    namespace: &str,
    deployment: &str,
    now: Timestamp,
) -> Result<Certificate> {
    let secret =
        api.read(kinds::SECRET.within(namespace), &Certificate::secret_name(deployment)).await?;
    match secret.and_then(|it| usable(&it, now)) {
        Some(kept) => Ok(kept),
        None => make(&format!("{}.{namespace}.svc", service_name(deployment)), now)
            .map_err(|error| Failure::cannot("make a certificate", &error)),
    }
}

fn usable(secret: &Value, now: Timestamp) -> Option<Certificate> {
    let part = |key: &str| {
        String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok()
    };
    let kept =
        Certificate { authority: part("ca.crt")?, leaf: part("tls.crt")?, key: part("tls.key")? };
    let (_, pem) = x509_parser::pem::parse_x509_pem(kept.leaf.as_bytes()).ok()?;
    (pem.parse_x509().ok()?.validity().not_after.timestamp() > now.as_second() + YEAR)
        .then_some(kept)
}

/// The authority's key signs this one certificate, and is thrown away.
fn make(host: &str, now: Timestamp) -> Result<Certificate, rcgen::Error> {
    let year = i32::from(jiff::tz::Offset::UTC.to_datetime(now).year());
    let params = |names: Vec<String>, common_name: &str| {
        let mut params = CertificateParams::new(names)?;
        (params.not_before, params.not_after) =
            (date_time_ymd(year - 1, 12, 1), date_time_ymd(year + YEARS, 12, 31));
        params.distinguished_name.push(DnType::CommonName, common_name);
        Ok::<_, rcgen::Error>(params)
    };
    let mut authority = params(Vec::new(), "funicular webhook authority")?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (mut server, key) = (
        params(vec![host.to_owned(), format!("{host}.cluster.local")], "webhook")?,
        KeyPair::generate()?,
    );
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    Ok(Certificate {
        authority: authority.pem(),
        leaf: server.signed_by(&key, &authority)?.pem(),
        key: key.serialize_pem(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_kept_until_its_last_year() {
        let at = |year: u16| format!("{year}-06-01T00:00:00Z").parse().unwrap();
        let (made, mut objects) = (make("mesh-service.mesh.svc", at(2030)).unwrap(), Vec::new());
        crate::render::secure(&mut objects, "mesh", "mesh", &made);
        assert!(usable(&objects[0], at(2039)).is_some_and(|kept| kept.key == made.key));
        assert!(usable(&objects[0], at(2040)).is_none());
    }
}
