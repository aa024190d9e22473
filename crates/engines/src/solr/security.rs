//! Solr's logins in `security.json`, and its TLS key stores.

use std::path::Path;
use std::process::Command;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use quorate_api::Password;
use quorate_protocol::{Keyring, Login};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Map, Value, json};

use crate::Error;
use crate::files::replace_private;

/// The agents' own account, so that a user may change the administrator's password.
pub(super) const AGENT_USER: &str = "quorate-agent";

const ROLE: &str = "admin";

const KEY_STORE: &str = "key.p12";
const TRUST_STORE: &str = "trust.p12";

/// PKCS #12 requires a password. This one is no secret: the file's mode protects a store.
const STORE_PASSWORD: &str = "quorate";

/// A password's entry in `security.json`: its double SHA-256 hash, and the salt.
fn credential(password: &Password, salt: &[u8]) -> String {
    let once = digest(&SHA256, &[salt, password.0.as_bytes()].concat());
    let twice = digest(&SHA256, once.as_ref());
    format!("{} {}", BASE64_STANDARD.encode(twice), BASE64_STANDARD.encode(salt))
}

fn new_credential(password: &Password) -> Value {
    credential(password, &rand::random::<[u8; 32]>()).into()
}

fn has_password(users: &Map<String, Value>, user: &str, password: &Password) -> bool {
    let known = users.get(user).and_then(Value::as_str).unwrap_or_default();
    let salt = known.split_once(' ').and_then(|(_, salt)| BASE64_STANDARD.decode(salt).ok());
    salt.is_some_and(|salt| credential(password, &salt) == known)
}

/// Gives the administrator and the agents' account their present passwords.
pub(super) fn set_passwords(security: &mut Map<String, Value>, keys: &Keyring) {
    let Some(users) = table(security, "authentication", "credentials") else { return };
    let Login { username, password } = &keys.administrator;
    for (user, password) in [(username.as_str(), password), (AGENT_USER, &keys.peer_password)] {
        if !has_password(users, user, password) {
            users.insert(user.into(), new_credential(password));
        }
    }
}

/// Fills an empty `security.json`. In one that has logins already, which users may have edited, it
/// only makes sure that the agents' account works.
pub(super) fn ensure_logins(security: &mut Map<String, Value>, keys: &Keyring) {
    let Login { username: administrator, password } = &keys.administrator;
    if !security.contains_key("authentication") {
        let authentication = json!({
            "class": "solr.BasicAuthPlugin",
            "blockUnknown": true,
            "credentials": {administrator: new_credential(password)},
        });
        let authorization = json!({
            "class": "solr.RuleBasedAuthorizationPlugin",
            "permissions": [{"name": "all", "role": ROLE}],
            "user-role": {administrator: [ROLE]},
        });
        security.extend([
            ("authentication".into(), authentication),
            ("authorization".into(), authorization),
        ]);
    }
    if let Some(users) = table(security, "authentication", "credentials")
        && !keys.peer_passwords().any(|password| has_password(users, AGENT_USER, password))
    {
        users.insert(AGENT_USER.into(), new_credential(&keys.peer_password));
    }
    if let Some(roles) = table(security, "authorization", "user-role") {
        roles.entry(AGENT_USER).or_insert(json!([ROLE]));
    }
}

fn table<'a>(
    security: &'a mut Map<String, Value>,
    plugin: &str,
    name: &str,
) -> Option<&'a mut Map<String, Value>> {
    security.get_mut(plugin)?.get_mut(name)?.as_object_mut()
}

/// Makes the server use only HTTPS.
pub(super) fn use_tls(command: &mut Command, data: &Path, keys: &Keyring) -> Result<(), Error> {
    write_key_store(data, keys)?;
    replace_private(&data.join(TRUST_STORE), trust_store(keys).map_err(unusable)?)?;
    for (variable, name) in
        [("SOLR_SSL_KEY_STORE", KEY_STORE), ("SOLR_SSL_TRUST_STORE", TRUST_STORE)]
    {
        command.env(variable, data.join(name));
        command.env(format!("{variable}_TYPE"), "PKCS12");
        command.env(format!("{variable}_PASSWORD"), STORE_PASSWORD);
    }
    command.env("SOLR_SSL_ENABLED", "true").env("SOLR_SSL_CHECK_PEER_NAME", "true");
    Ok(())
}

/// Writes the server's certificate and key. A running server notices the new file by itself.
pub(super) fn write_key_store(data: &Path, keys: &Keyring) -> Result<(), Error> {
    Ok(replace_private(&data.join(KEY_STORE), key_store(keys).map_err(unusable)?)?)
}

type Failure = Box<dyn std::error::Error>;

fn unusable(error: Failure) -> Error {
    Error::Configure(format!("the certificate cannot be used: {error}"))
}

fn certificates(pem: &str) -> Result<Vec<Certificate>, Failure> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .map(|der| Ok(Certificate::from_der(&der?)?))
        .collect()
}

fn key_store(keys: &Keyring) -> Result<Vec<u8>, Failure> {
    let key = PrivateKeyDer::from_pem_slice(keys.server.key.0.as_bytes())?;
    let (key, chain) = (PrivateKey::from_der(key.secret_der())?, certificates(&keys.server.chain)?);
    let mut store = KeyStore::new();
    store.add_entry(
        "server",
        KeyStoreEntry::PrivateKeyChain(PrivateKeyChain::new("server", key, chain)),
    );
    Ok(store.writer(STORE_PASSWORD).write()?)
}

/// The cluster's CA certificates, and the public ones. The store replaces Java's default, which the
/// server would otherwise use to verify object stores.
fn trust_store(keys: &Keyring) -> Result<Vec<u8>, Failure> {
    let public =
        webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().flat_map(|der| Certificate::from_der(der));
    let mut store = KeyStore::new();
    for (number, authority) in public.chain(certificates(&keys.authorities())?).enumerate() {
        store.add_entry(&number.to_string(), KeyStoreEntry::Certificate(authority));
    }
    Ok(store.writer(STORE_PASSWORD).write()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_users_made_of_the_logins_is_kept_until_passwords_are_set() {
        let administrator = Login { username: "ann".into(), password: Password("first".into()) };
        let keys = Keyring { administrator, ..Keyring::default() };
        let mut security = Map::new();
        ensure_logins(&mut security, &keys);
        security["authentication"]["credentials"]["ann"] = "changed".into();
        let edited = security.clone();
        ensure_logins(&mut security, &keys);
        assert_eq!(security, edited);
        security["authentication"]["credentials"][AGENT_USER] = "wrong".into();
        ensure_logins(&mut security, &keys);
        assert_ne!(security["authentication"]["credentials"][AGENT_USER], "wrong");
        set_passwords(&mut security, &keys);
        let users = table(&mut security, "authentication", "credentials").unwrap();
        assert!(has_password(users, "ann", &keys.administrator.password));
    }
}
