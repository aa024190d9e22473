//! A certificate from a user's Secret. Members verify each other by it, so one that they would
//! reject must never reach a server.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use quorate_api::secret_keys::{CA, CERTIFICATE, KEY};
use quorate_api::{Password, Secret};
use quorate_protocol::Identity;
use rcgen::KeyPair;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, SignatureVerificationAlgorithm, UnixTime, alg_id,
};
use rustls::{CertificateError, RootCertStore};
use x509_parser::prelude::{FromDer, X509Certificate};

/// The agents' Secret holds a few copies, and has to stay below Kubernetes' limit.
const MAX_BYTES: usize = 64 << 10;

/// Reads a Secret in cert-manager's layout, or says why it cannot be used. `host` may begin with `*`.
pub(crate) fn user_certificate(secret: &Secret, host: &str) -> Result<Identity, String> {
    let value = |key| match secret.expose(key) {
        None | Some("") => Err(format!("it has no key {key}; add one")),
        Some(text) if text.len() > MAX_BYTES => Err(format!("{key} has over {MAX_BYTES} bytes")),
        Some(text) => Ok(text),
    };
    let (chain, roots) = (certificates(value(CERTIFICATE)?), certificates(value(CA)?));
    let unreadable = || format!("{CERTIFICATE} holds no certificate in PEM");
    let leaf = chain.first().and_then(|der| parse(der)).ok_or_else(unreadable)?;
    // The servers' TLS library ends a chain only at a self-signed CA certificate.
    let is_root =
        |der: &CertificateDer| parse(der).is_some_and(|parsed| parsed.subject() == parsed.issuer());
    let roots = Vec::from_iter(roots.into_iter().filter(is_root));
    verify(&chain, &roots, host)?;
    Ok(Identity {
        key: private_key(&leaf, value(KEY)?)?,
        expires: Timestamp::from_second(leaf.validity().not_after.timestamp())
            .unwrap_or(Timestamp::MAX),
        chain: as_pem(&chain),
        authority: as_pem(&roots),
        names: Vec::new(),
    })
}

fn certificates(text: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(text.as_bytes()).map_while(Result::ok).collect()
}

fn as_pem(certificates: &[CertificateDer]) -> String {
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let encode =
        |der: &CertificateDer| pem::encode_config(&pem::Pem::new("CERTIFICATE", &**der), style);
    certificates.iter().map(encode).collect()
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509Certificate::from_der(der).ok().map(|(_, certificate)| certificate)
}

/// The TLS provider, limited to the signatures that the agents of every release can verify.
fn members_provider() -> Arc<CryptoProvider> {
    use alg_id::{ECDSA_P256, ECDSA_P384, ECDSA_SHA512, ED25519, RSA_ENCRYPTION};
    static ALGORITHMS: LazyLock<Vec<&dyn SignatureVerificationAlgorithm>> = LazyLock::new(|| {
        let mut algorithms = quorate_tls::provider().signature_verification_algorithms.all.to_vec();
        algorithms.retain(|algorithm| {
            let keys = [RSA_ENCRYPTION, ECDSA_P256, ECDSA_P384, ED25519];
            keys.contains(&algorithm.public_key_alg_id())
                && algorithm.signature_alg_id() != ECDSA_SHA512
        });
        algorithms
    });
    let mut provider = Arc::unwrap_or_clone(quorate_tls::provider());
    provider.signature_verification_algorithms.all = &ALGORITHMS;
    Arc::new(provider)
}

fn verify(chain: &[CertificateDer], roots: &[CertificateDer], host: &str) -> Result<(), String> {
    use CertificateError::*;
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().cloned());
    let verifier = WebPkiServerVerifier::builder_with_provider(store.into(), members_provider());
    let verifier = (verifier.build()).map_err(|_| {
        format!("{CA} holds no root authority in PEM; put the top of the chain there")
    })?;
    let name =
        ServerName::try_from(super::host_matching(host)).map_err(|error| error.to_string())?;
    match verifier.verify_server_cert(&chain[0], &chain[1..], &name, &[], UnixTime::now()) {
        Ok(_) => Ok(()),
        Err(rustls::Error::InvalidCertificate(fault)) => Err(match fault {
            NotValidForName | NotValidForNameContext { .. } => {
                format!("members verify each other as {host}; add that to the certificate's names")
            }
            Expired | ExpiredContext { .. } => "the certificate has expired; renew it".to_owned(),
            NotValidYet | NotValidYetContext { .. } => {
                "the certificate is not valid yet".to_owned()
            }
            UnknownIssuer | BadSignature => format!("{CERTIFICATE} does not lead to {CA}"),
            UnsupportedSignatureAlgorithmContext { .. }
            | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
                "its chain must be signed with RSA, or with P-256 or P-384 and SHA-256 or SHA-384"
                    .to_owned()
            }
            _ if parse(&chain[0]).is_some_and(|leaf| leaf.is_ca()) => {
                format!("{CERTIFICATE} is an authority's; make it with basicConstraints=CA:FALSE")
            }
            other => format!("it is no certificate for a server ({other})"),
        }),
        Err(other) => Err(other.to_string()),
    }
}

/// The private key in PKCS #8, if it is usable and belongs to `leaf`.
fn private_key(leaf: &X509Certificate, text: &str) -> Result<Password, String> {
    let unusable = || {
        format!("{KEY} must be an unencrypted key in PEM: RSA of 2048 bits or more, P-256 or P-384")
    };
    let wrapped = match PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| unusable())? {
        PrivateKeyDer::Pkcs8(key) => key.secret_pkcs8_der().to_vec(),
        bare => wrap(leaf.public_key().raw, bare.secret_der()).map_err(|_| unusable())?,
    };
    // PostgreSQL's clients cannot log in to a server that has an Ed25519 certificate, and not every
    // release's agents can verify one with P-521.
    let accepted =
        [&rcgen::PKCS_RSA_SHA256, &rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_ECDSA_P384_SHA384];
    let key = KeyPair::try_from(wrapped).ok().filter(|key| accepted.contains(&key.algorithm()));
    let key = key.ok_or_else(unusable)?;
    if *key.public_key_raw() != *leaf.public_key().subject_public_key.data {
        return Err(format!("{KEY} is not the key of {CERTIFICATE}"));
    }
    Ok(Password(key.serialize_pem()))
}

/// Wraps a bare key in PKCS #8. cert-manager writes a bare key by default, which Java cannot read.
fn wrap(public_key_info: &[u8], bare: &[u8]) -> yasna::ASN1Result<Vec<u8>> {
    let (algorithm, _) = yasna::parse_der(public_key_info, |reader| {
        reader.read_sequence(|fields| Ok((fields.next().read_der()?, fields.next().read_der()?)))
    })?;
    Ok(yasna::construct_der(|writer| {
        writer.write_sequence(|fields| {
            fields.next().write_u8(0);
            fields.next().write_der(&algorithm);
            fields.next().write_bytes(bare);
        });
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tls::{Authority, new_authority};

    const HOST: &str = "*.shop-members.default.svc";

    fn secret<const N: usize>(values: [(&str, &str); N]) -> Secret {
        let data = values.map(|(key, value)| (key.to_owned(), value.into())).into();
        Secret { data, ..Secret::default() }
    }

    #[test]
    fn only_a_certificate_that_members_would_accept_is_taken() {
        let issue = |name: &str| {
            let made = new_authority("shop").unwrap();
            let authority =
                Authority::read(&secret([(CERTIFICATE, &made.chain), (KEY, &made.key.0)]));
            authority.unwrap().server_identity(&[name.to_owned()]).unwrap()
        };
        let read = |chain: &str, key: &str, authority: &str| {
            user_certificate(&secret([(CERTIFICATE, chain), (KEY, key), (CA, authority)]), HOST)
        };
        let (good, other) = (issue(HOST), issue("shop-0.shop-members.default.svc"));
        let with_key = good.bundle().replace('\n', "\r\n");
        let taken = read(&with_key, &with_key, &good.authority).unwrap();
        assert_eq!((&taken.chain, &taken.key), (&good.chain, &good.key));
        assert!(taken.expires.as_second().abs_diff(good.expires.as_second()) < 60);
        let wrapped = pem::parse(&good.key.0).unwrap();
        let (_, _, bare) = yasna::parse_der(wrapped.contents(), |reader| {
            reader.read_sequence(|fields| {
                Ok((
                    fields.next().read_u8()?,
                    fields.next().read_der()?,
                    fields.next().read_bytes()?,
                ))
            })
        })
        .unwrap();
        let bare = pem::encode(&pem::Pem::new("EC PRIVATE KEY", bare));
        assert_eq!(read(&good.chain, &bare, &good.authority).unwrap().key, good.key);
        for (chain, key, authority, words) in [
            (&*good.chain, &*good.key.0, "", "no key ca.crt"),
            ("none", &good.key.0, &good.authority, "no certificate"),
            (&good.chain, "none", &good.authority, "unencrypted key"),
            (&good.chain, &other.key.0, &good.authority, "not the key"),
            (&good.chain, &good.key.0, &other.authority, "does not lead"),
            (&good.chain, &good.key.0, &good.chain, "no root authority"),
            (&good.authority, &good.key.0, &good.authority, "CA:FALSE"),
            (&other.chain, &other.key.0, &other.authority, HOST),
        ] {
            let refusal = read(chain, key, authority).unwrap_err();
            assert!(refusal.contains(words), "{refusal}");
        }
    }

    #[test]
    fn p521_is_refused_as_a_key_and_as_a_signer() {
        use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa};
        use rcgen::{PKCS_ECDSA_P384_SHA384 as P384, PKCS_ECDSA_P521_SHA512 as P521};
        let read = |key_algorithm, ca_algorithm| {
            let mut ca = CertificateParams::default();
            ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            ca.distinguished_name.push(DnType::CommonName, "ca");
            let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate_for(ca_algorithm).unwrap());
            let (ca, key) = (ca.unwrap(), KeyPair::generate_for(key_algorithm).unwrap());
            let leaf = CertificateParams::new([HOST.to_owned()]).unwrap().signed_by(&key, &ca);
            let (chain, key, ca) = (leaf.unwrap().pem(), key.serialize_pem(), ca.pem());
            user_certificate(&secret([(CERTIFICATE, &chain), (KEY, &key), (CA, &ca)]), HOST)
        };
        assert!(read(&P384, &P384).is_ok());
        assert!(read(&P521, &P384).unwrap_err().contains("P-256 or P-384"));
        assert!(read(&P384, &P521).unwrap_err().contains("must be signed with"));
    }
}
