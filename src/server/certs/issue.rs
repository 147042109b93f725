//! Issues a CA and one certificate under it. The CA's key is thrown away, so it can sign nothing else.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};

/// Certificates start this early, for an API server whose clock is behind ours.
pub const BACKDATE: Duration = Duration::from_secs(3600);

/// PEM text, named as in a Kubernetes TLS Secret.
pub struct Issued {
    pub ca_crt: String,
    pub tls_crt: String,
    pub tls_key: String,
}

pub fn issue(names: &[String], now: SystemTime, lifetime: Duration) -> Result<Issued, rcgen::Error> {
    let params = |names: &[String], common_name: &str| {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.not_before = time::OffsetDateTime::from(now - BACKDATE);
        params.not_after = time::OffsetDateTime::from(now + lifetime);
        Ok::<_, rcgen::Error>(params)
    };
    let mut ca = params(&[], "runner-gate CA")?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)?;

    let mut leaf = params(names, "runner-gate")?;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Old and new CAs share a name while they overlap, so the key identifier tells them apart.
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    Ok(Issued { ca_crt: ca.pem(), tls_crt: leaf.signed_by(&key, &ca)?.pem(), tls_key: key.serialize_pem() })
}
