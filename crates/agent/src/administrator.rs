//! The administrator's account is made once, with the data. Data that was kept from an earlier
//! cluster may have another password than the Secret, so each server is asked.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use quorate_api::secret_keys;
use quorate_engines::Administrator;

use crate::agent::Agent;
use crate::{Error, read_secret};

pub(crate) const REFUSED: &str = "it does not accept the administrator's name and password from \
    the Secret. Put back those that its data was made with";

const RETRY: Duration = Duration::from_secs(2);

pub(crate) fn read(secrets: &Path) -> Result<Administrator, Error> {
    let named = secrets.join(secret_keys::USERNAME).exists();
    Ok(Administrator {
        username: named.then(|| read_secret(secrets, secret_keys::USERNAME)).transpose()?,
        password: read_secret(secrets, secret_keys::PASSWORD)?.into(),
    })
}

/// Logs in to each life of the server, until that has worked once.
pub(crate) async fn check(agent: &Agent, secrets: &Path) -> Infallible {
    let is_due = || {
        let facts = agent.facts();
        facts
            .life
            .as_ref()
            .is_some_and(|life| life.report.is_some() && life.accepts_login != Some(true))
    };
    loop {
        agent.until(is_due).await;
        let data = agent.volume.borrow().data();
        let accepted = match read(secrets) {
            Ok(administrator) => agent.engine.accepts(&data, &administrator).await.ok(),
            Err(_) => None,
        };
        agent.note(|facts| {
            facts
                .life
                .iter_mut()
                .for_each(|life| life.accepts_login = accepted.or(life.accepts_login));
        });
        if accepted != Some(true) {
            tokio::time::sleep(RETRY).await;
        }
    }
}
