//! Certificates, keys and CA bundles, read from PEM.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use x509_parser::prelude::{FromDer, X509Certificate};

/// A certificate chain and the key that matches it.
#[derive(Clone, Debug)]
pub struct Pair {
    pub key: Arc<CertifiedKey>,
    pub not_before: SystemTime,
    pub not_after: SystemTime,
}

/// The CAs of a `caBundle`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bundle(Vec<CertificateDer<'static>>);

impl Pair {
    pub fn from_pem(certificate: &[u8], key: &[u8]) -> anyhow::Result<Self> {
        // The parser's own errors could quote a line of the key.
        let chain = certificates(certificate).ok().context("the certificate is not valid PEM")?;
        let (not_before, not_after) = chain.first().and_then(validity).context("no X.509 certificate found")?;
        let mut blocks =
            pem::parse_many(key).into_iter().flatten().filter(|block| block.tag().ends_with("PRIVATE KEY"));
        let key = blocks.find_map(|block| PrivateKeyDer::try_from(block.into_contents()).ok());
        let key = key.context("no unencrypted PEM private key found")?;
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let key =
            CertifiedKey::from_der(chain, key, &provider).ok().context("the key does not belong to the certificate")?;
        Ok(Self { key: Arc::new(key), not_before, not_after })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert
    }

    pub fn covers(&self, name: &str) -> bool {
        let leaf = self.key.cert.first().map(ParsedCertificate::try_from);
        let (Some(Ok(leaf)), Ok(name)) = (leaf, ServerName::try_from(name)) else { return false };
        rustls::client::verify_server_name(&leaf, &name).is_ok()
    }
}

impl Bundle {
    pub fn from_pem(pem: &[u8]) -> Self {
        Self(certificates(pem).into_iter().flatten().filter(|der| validity(der).is_some()).collect())
    }

    pub fn to_pem(&self) -> String {
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        self.0.iter().map(|der| pem::encode_config(&pem::Pem::new("CERTIFICATE", der.to_vec()), config)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains_all(&self, other: &Self) -> bool {
        other.0.iter().all(|der| self.0.contains(der))
    }

    /// Adds the CAs of `other` that have not expired.
    pub fn keep_from(&mut self, other: &Self, now: SystemTime) {
        for der in &other.0 {
            if !self.0.contains(der) && validity(der).is_some_and(|(_, not_after)| now < not_after) {
                self.0.push(der.clone());
            }
        }
    }

    /// The CAs that vouch for this certificate.
    pub fn issuers_of(&self, chain: &[CertificateDer<'_>]) -> Self {
        let vouches = |ca: &&CertificateDer<'_>| {
            let Ok((_, parsed)) = X509Certificate::from_der(ca) else { return false };
            chain.iter().any(|link| {
                link == *ca
                    || X509Certificate::from_der(link)
                        .is_ok_and(|(_, link)| link.verify_signature(Some(parsed.public_key())).is_ok())
            })
        };
        Self(self.0.iter().filter(vouches).cloned().collect())
    }

    pub fn trusts(&self, pair: &Pair) -> bool {
        !self.issuers_of(&pair.key.cert).is_empty()
    }

    /// When the last of them expires.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.0.iter().filter_map(validity).map(|(_, not_after)| not_after).max()
    }
}

fn certificates(text: &[u8]) -> pem::Result<Vec<CertificateDer<'static>>> {
    let blocks = pem::parse_many(text)?.into_iter().filter(|block| block.tag() == "CERTIFICATE");
    Ok(blocks.map(|block| block.into_contents().into()).collect())
}

fn validity(der: &CertificateDer<'_>) -> Option<(SystemTime, SystemTime)> {
    let (_, certificate) = X509Certificate::from_der(der).ok()?;
    let at = |seconds: i64| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.try_into().unwrap_or(0));
    Some((at(certificate.validity().not_before.timestamp()), at(certificate.validity().not_after.timestamp())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::certs::issue;

    #[test]
    fn bytes_around_the_blocks_do_not_matter() {
        let issued = issue(&["localhost".into()], SystemTime::now(), Duration::from_secs(60)).unwrap();
        for lead in [&b"# Soci\xe9t\xe9\n"[..], b"\xef\xbb\xbf"] {
            let saved = |pem: &str| [lead, pem.replace('\n', "\r\n").as_bytes()].concat();
            let pair = Pair::from_pem(&saved(&issued.tls_crt), &saved(&issued.tls_key)).unwrap();
            assert!(Bundle::from_pem(&saved(&issued.ca_crt)).trusts(&pair));
        }
    }
}
