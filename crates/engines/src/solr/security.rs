//! Logins and certificates.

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
pub(super) const AGENT: &str = "quorate-agent";

const ROLE: &str = "admin";

const KEY_STORE: &str = "key.p12";
const TRUST_STORE: &str = "trust.p12";

/// The format needs one. What protects a store is the mode of its file.
const STORE_PASSWORD: &str = "quorate";

fn credential(password: &Password, salt: &[u8]) -> String {
    let once = digest(&SHA256, &[salt, password.0.as_bytes()].concat());
    let twice = digest(&SHA256, once.as_ref());
    format!("{} {}", BASE64_STANDARD.encode(twice), BASE64_STANDARD.encode(salt))
}

fn fresh(password: &Password) -> Value {
    credential(password, &rand::random::<[u8; 32]>()).into()
}

fn has(users: &Map<String, Value>, user: &str, password: &Password) -> bool {
    let known = users.get(user).and_then(Value::as_str).unwrap_or_default();
    let salt = known.split_once(' ').and_then(|(_, salt)| BASE64_STANDARD.decode(salt).ok());
    salt.is_some_and(|salt| credential(password, &salt) == known)
}

/// Gives the administrator and the agents' account their present passwords.
pub(super) fn set_passwords(security: &mut Map<String, Value>, keys: &Keyring) {
    let Some(users) = table(security, "authentication", "credentials") else { return };
    let Login { username, password } = &keys.administrator;
    for (user, password) in [(username.as_str(), password), (AGENT, &keys.peer_password)] {
        if !has(users, user, password) {
            users.insert(user.into(), fresh(password));
        }
    }
}

/// Fills an empty `security.json`. One that users have made their own only gets the agents' account.
pub(super) fn admit(security: &mut Map<String, Value>, keys: &Keyring) {
    let Login { username: administrator, password } = &keys.administrator;
    if !security.contains_key("authentication") {
        let authentication = json!({
            "class": "solr.BasicAuthPlugin",
            "blockUnknown": true,
            "credentials": {administrator: fresh(password)},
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
        && !keys.peer_passwords().any(|it| has(users, AGENT, it))
    {
        users.insert(AGENT.into(), fresh(&keys.peer_password));
    }
    if let Some(roles) = table(security, "authorization", "user-role") {
        roles.entry(AGENT).or_insert(json!([ROLE]));
    }
}

fn table<'a>(
    security: &'a mut Map<String, Value>,
    plugin: &str,
    name: &str,
) -> Option<&'a mut Map<String, Value>> {
    security.get_mut(plugin)?.get_mut(name)?.as_object_mut()
}

/// Has the server speak HTTPS alone.
pub(super) fn use_tls(command: &mut Command, data: &Path, keys: &Keyring) -> Result<(), Error> {
    write_identity(data, keys)?;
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

/// A server that runs notices the new file by itself.
pub(super) fn write_identity(data: &Path, keys: &Keyring) -> Result<(), Error> {
    Ok(replace_private(&data.join(KEY_STORE), key_store(keys).map_err(unusable)?)?)
}

type Failure = Box<dyn std::error::Error>;

fn unusable(error: Failure) -> Error {
    Error::Configure(format!("its certificate is of no use: {error}"))
}

fn certificates(pem: &str) -> Result<Vec<Certificate>, Failure> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .map(|it| Ok(Certificate::from_der(&it?)?))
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

/// It takes the place of Java's own, with which the server reaches object stores.
fn trust_store(keys: &Keyring) -> Result<Vec<u8>, Failure> {
    let public =
        webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().flat_map(|it| Certificate::from_der(it));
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
        admit(&mut security, &keys);
        security["authentication"]["credentials"]["ann"] = "changed".into();
        let theirs = security.clone();
        admit(&mut security, &keys);
        assert_eq!(security, theirs);
        security["authentication"]["credentials"][AGENT] = "wrong".into();
        admit(&mut security, &keys);
        assert_ne!(security["authentication"]["credentials"][AGENT], "wrong");
        set_passwords(&mut security, &keys);
        let users = table(&mut security, "authentication", "credentials").unwrap();
        assert!(has(users, "ann", &keys.administrator.password));
    }
}
