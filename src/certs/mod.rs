//! Serving certificates: issuing them, reading them, and when to replace one.

mod issue;
pub mod rotation;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use x509_parser::prelude::{FromDer, X509Certificate};

pub use issue::issue;

use crate::text;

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
        let chain = CertificateDer::pem_slice_iter(text::decode(certificate).context("the certificate")?.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .context("the certificate is not valid PEM")?;
        let Some((not_before, not_after)) = chain.first().and_then(validity) else {
            bail!("no X.509 certificate found")
        };
        // The parser's own error could quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(text::decode(key).context("the key")?.as_bytes()).ok();
        let key = key.context("no unencrypted PEM private key found")?;
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let key =
            CertifiedKey::from_der(chain, key, &provider).context("the key does not belong to the certificate")?;
        Ok(Self { key: Arc::new(key), not_before, not_after })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert
    }

    pub fn covers(&self, name: &str) -> bool {
        let (Some(leaf), Ok(name)) = (self.leaf(), ServerName::try_from(name)) else { return false };
        rustls::client::verify_server_name(&leaf, &name).is_ok()
    }

    fn leaf(&self) -> Option<ParsedCertificate<'_>> {
        ParsedCertificate::try_from(self.key.cert.first()?).ok()
    }
}

impl Bundle {
    /// Keeps what parses, as the API server does.
    pub fn from_pem(pem: &[u8]) -> Self {
        let text = text::decode(pem).unwrap_or_default();
        Self(CertificateDer::pem_slice_iter(text.as_bytes()).flatten().filter(|der| validity(der).is_some()).collect())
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

fn validity(der: &CertificateDer<'_>) -> Option<(SystemTime, SystemTime)> {
    let (_, certificate) = X509Certificate::from_der(der).ok()?;
    let at = |seconds: i64| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.try_into().unwrap_or(0));
    Some((at(certificate.validity().not_before.timestamp()), at(certificate.validity().not_after.timestamp())))
}
