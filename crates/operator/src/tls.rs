//! A cluster's certificate authority, and the certificates that it signs.

mod user_certificate;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use quorate_api::{Password, Secret, secret_keys};
use quorate_planner::keys;
use quorate_protocol::{AGENT_TLS_NAME, Identity};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

pub(crate) use self::user_certificate::user_certificate;

#[derive(Debug, thiserror::Error)]
pub(crate) enum TlsError {
    #[error("it has no key {0}")]
    Missing(&'static str),
    #[error("a certificate could not be signed with it: {0}")]
    Sign(#[from] rcgen::Error),
    #[error("it holds no valid PEM")]
    Decode(#[from] rustls::pki_types::pem::Error),
    #[error("TLS could not be set up with it: {0}")]
    Configure(#[from] rustls::Error),
}

/// A server certificate is valid from this long ago, for clocks that are behind the operator's.
const BACKDATING: Duration = Duration::from_hours(24);

/// A host name that only a certificate for this name or wildcard is valid for.
pub(crate) fn host_matching(pattern: &str) -> String {
    pattern.replace('*', "member")
}

/// Makes a P-256 key. The default curve is several times slower in every handshake, and socat does not support it.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn identity(certificate: &Certificate, key: &KeyPair, authority: &str) -> Identity {
    let (chain, key) = (certificate.pem(), Password(key.serialize_pem()));
    Identity { chain, key, authority: authority.to_owned(), ..Identity::default() }
}

fn params_for(names: Vec<String>) -> Result<CertificateParams, TlsError> {
    let first = names.first().cloned().unwrap_or_default();
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, first);
    Ok(params)
}

/// The self-signed certificate with which the servers of a group are each other's clients. The
/// cluster's CA must not sign it, because an agent would then accept a server as the operator.
pub(crate) fn group_identity() -> Result<Identity, TlsError> {
    let key = new_key()?;
    let certificate = params_for(vec![Identity::GROUP_NAME.to_owned()])?.self_signed(&key)?;
    Ok(identity(&certificate, &key, &certificate.pem()))
}

/// Creates a cluster's CA.
pub(crate) fn new_authority(cluster: &str) -> Result<Identity, TlsError> {
    let key = new_key()?;
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, format!("Quorate cluster {cluster}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(identity(&params.self_signed(&key)?, &key, ""))
}

/// A cluster's CA, with its key.
pub(crate) struct Authority {
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn read(secret: &Secret) -> Result<Self, TlsError> {
        let value = |key| secret.expose(key).ok_or(TlsError::Missing(key));
        let certificate = value(secret_keys::CERTIFICATE)?.to_owned();
        let key = KeyPair::from_pem(value(secret_keys::KEY)?)?;
        Ok(Self { issuer: Issuer::from_ca_cert_pem(&certificate, key)?, certificate })
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<Identity, TlsError> {
        let key = new_key()?;
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        Ok(identity(&params.signed_by(&key, &self.issuer)?, &key, &self.certificate))
    }

    /// The agents' certificate. It is valid for serving only, so that a member cannot give assignments to the others.
    pub fn agent_identity(&self) -> Result<Identity, TlsError> {
        self.sign(params_for(vec![AGENT_TLS_NAME.to_owned()])?, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// The servers' certificate, for these host names and for `localhost`.
    pub fn server_identity(&self, names: &[String]) -> Result<Identity, TlsError> {
        let local = ["localhost", "127.0.0.1"].map(str::to_owned);
        let mut params = params_for([&local, names].concat())?;
        let expires = Timestamp::now() + keys::LIFETIME;
        params.not_before = (SystemTime::now() - BACKDATING).into();
        params.not_after = (SystemTime::now() + keys::LIFETIME.unsigned_abs()).into();
        let signed = self.sign(params, ExtendedKeyUsagePurpose::ServerAuth)?;
        Ok(Identity { expires, names: names.to_vec(), ..signed })
    }

    /// The TLS client for this cluster's agents. Its certificate is never stored.
    pub fn connector(&self) -> Result<TlsConnector, TlsError> {
        let identity = self.sign(
            params_for(vec!["operator.quorate.dev".to_owned()])?,
            ExtendedKeyUsagePurpose::ClientAuth,
        )?;
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.certificate.as_bytes())?)?;
        let mut config = ClientConfig::builder_with_provider(quorate_tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(
                vec![CertificateDer::from_pem_slice(identity.chain.as_bytes())?],
                PrivateKeyDer::from_pem_slice(identity.key.0.as_bytes())?,
            )?;
        // A stream is held for as long as its agent lives, and a cache of sessions is large.
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config).into())
    }
}
