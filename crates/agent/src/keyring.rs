//! Reads the member's Secret, and follows changes of the keyring in it.

use std::convert::Infallible;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use quorate_api::secret_keys;
use quorate_protocol::Keyring;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::error::Error;

/// How often the keyring's file is read.
const POLL: Duration = Duration::from_secs(1);

/// How often the keyring's file is read during a rotation.
pub(crate) const ROTATION_POLL: Duration = Duration::from_millis(200);

/// The longest pause between two attempts to give a server the keyring.
pub(crate) const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// The latest keyring.
pub(crate) type KeyringWatch = watch::Receiver<Arc<Keyring>>;

pub(crate) fn read_secret(folder: &Path, key: &str) -> Result<String, Error> {
    let path = folder.join(key);
    fs::read_to_string(&path).map_err(|source| Error::ReadSecret { path, source })
}

pub(crate) fn read(secrets: &Path) -> Result<Keyring, Error> {
    Keyring::parse(&read_secret(secrets, secret_keys::KEYRING)?).map_err(Error::Keyring)
}

/// Sends each new version of the keyring to `latest`.
pub(crate) async fn follow(secrets: &Path, latest: &watch::Sender<Arc<Keyring>>) -> Infallible {
    let mut last_text = String::new();
    loop {
        let is_rotating = latest.borrow().pending.is_some();
        sleep(if is_rotating { ROTATION_POLL } else { POLL }).await;
        let Ok(text) = read_secret(secrets, secret_keys::KEYRING) else { continue };
        if text == last_text {
            continue;
        }
        match Keyring::parse(&text) {
            Ok(keyring) if keyring.serial != latest.borrow().serial => {
                latest.send_replace(keyring.into());
            }
            Ok(_) => {}
            Err(reason) => tracing::warn!("keeping the earlier keyring: {reason}"),
        }
        last_text = text;
    }
}
