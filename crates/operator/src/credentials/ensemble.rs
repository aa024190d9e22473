//! How a cluster's servers log in to their ZooKeeper ensemble, and what they verify it by.

use quorate_api::{DatabaseCluster, EngineProfile, Key, Kind, Password, Secret, secret_keys};
use quorate_planner::keys::{self, EnsembleAccess};
use quorate_protocol::{Keyring, Login};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{Credentials, keyring};
use crate::{Obstacle, StoreError};

/// The name in the login that is generated for an ensemble in `connectionString`.
const GENERATED_USER: &str = "solr";

const LOST_AUTHORITY: &str = "spec.solr.zookeeper.secretName no longer gives a ca.crt, and the servers \
    keep the one that they have. Put it back. To reach the ensemble without TLS, give an empty one.";

fn unusable(secret: &Key, problem: &str) -> Obstacle {
    let name = &secret.name;
    Obstacle::Blocked(format!("Secret {name} (spec.solr.zookeeper.secretName) {problem}."))
}

/// What the user's Secret says of an ensemble in `connectionString`.
#[derive(Default)]
struct Brought {
    login: Option<Login>,
    /// An empty one turns TLS off.
    authority: Option<String>,
}

fn login_of(secret: &Secret) -> Option<Login> {
    let username = secret.expose(secret_keys::USERNAME)?.to_owned();
    Some(Login { username, password: Password(secret.expose(secret_keys::PASSWORD)?.to_owned()) })
}

impl Credentials<'_> {
    /// Gives a first keyring the way to the cluster's ensemble, if it has one. The Secrets of its own
    /// are made here, because that ensemble is still to be.
    pub(super) async fn add_ensemble(
        &self,
        profile: &EngineProfile,
        keys: &mut Keyring,
    ) -> Result<(), Obstacle> {
        if let Some(cluster) = &self.cluster.own_ensemble(profile) {
            let of_ensemble = Credentials { cluster, ..*self };
            keys.ensemble = Some(of_ensemble.administrator(profile, None).await?.1);
            keys.ensemble_authority = Some(of_ensemble.authority().await?.certificate);
        } else if matches!(profile.kind, Kind::Shards { .. }) {
            let Brought { login, authority } = self.brought_access().await?;
            keys.ensemble = Some(match login {
                Some(login) => login,
                // The user may have given that login its rights in the ensemble.
                None if self.cluster.spec.brings_password() => keys.administrator.clone(),
                None => self.generated_login().await?,
            });
            keys.ensemble_authority = authority.filter(|pem| !pem.is_empty());
            keys.is_ensemble_foreign = keys.ensemble_authority.is_some();
        }
        Ok(())
    }

    /// What a keyring is to say of the cluster's ensemble now.
    pub async fn ensemble_access(
        &self,
        profile: &EngineProfile,
        keys: &Keyring,
    ) -> Result<EnsembleAccess, Obstacle> {
        if !matches!(profile.kind, Kind::Shards { .. }) {
            return Ok(EnsembleAccess::Foreign { login: None, authority: None });
        }
        // The copy that workers are given has the present spec, but no record.
        let stored = self.store.get::<DatabaseCluster>(&self.cluster.metadata.key()).await?;
        let Some(ensemble) = self.cluster.own_ensemble(profile) else {
            let has_served =
                stored.iter().any(|it| it.record().is_some_and(|record| record.bootstrapped));
            let Brought { login, authority } = self.brought_access().await?;
            if let Some(key) = self.cluster.ensemble_secret()
                && has_served
                && login.is_some()
                && login != keys.ensemble
            {
                let problem = "has another login than the one that the cluster's state in the \
                    ensemble belongs to. Put that back, or leave out username and password";
                return Err(unusable(&key, problem));
            }
            if authority.is_none() && keys.ensemble_authority.is_some() {
                return Err(Obstacle::Blocked(LOST_AUTHORITY.to_owned()));
            }
            return Ok(EnsembleAccess::Foreign {
                login,
                authority: authority.filter(|pem| !pem.is_empty()),
            });
        };
        let of_ensemble = Credentials { cluster: &ensemble, ..*self };
        let passwords = if stored.is_some_and(|stored| keys::can_follow_ensemble(&stored, keys)) {
            of_ensemble.passwords().await?
        } else {
            Vec::new()
        };
        Ok(EnsembleAccess::Own { authority: of_ensemble.offered_authority().await?, passwords })
    }

    /// This ensemble's authority, once each of its members takes clients over TLS.
    async fn offered_authority(&self) -> Result<Option<String>, StoreError> {
        let stored = self.store.get::<DatabaseCluster>(&self.cluster.metadata.key()).await?;
        let own = stored.filter(|stored| stored.owner() == self.cluster.owner());
        let fleet = own.as_ref().and_then(|ensemble| ensemble.record()?.self_managed.as_ref());
        if fleet.is_none_or(|fleet| !fleet.startup_config.protection.is_used()) {
            return Ok(None);
        }
        // A missing Secret is the ensemble's fault to report, and must not hold up its owner.
        let secret = self.store.secret(&self.cluster.authority_secret()).await?;
        Ok(secret.and_then(|secret| Some(secret.expose(secret_keys::CERTIFICATE)?.to_owned())))
    }

    /// The passwords that this ensemble's members have or are about to get, the one in force first.
    async fn passwords(&self) -> Result<Vec<Password>, StoreError> {
        // A password goes from this Secret to the keyring, so in this order none is missed.
        let admin = self.store.secret(&self.cluster.admin_secret()).await?.unwrap_or_default();
        let Some(keys) = keyring(self.store, self.cluster).await? else { return Ok(Vec::new()) };
        let next = admin.expose(secret_keys::PASSWORD).map(|text| Password(text.to_owned()));
        let next = next.filter(|password| *password != keys.administrator.password);
        let present = [keys.administrator.password];
        Ok(present.into_iter().chain(keys.earlier_passwords).chain(next).collect())
    }

    async fn brought_access(&self) -> Result<Brought, Obstacle> {
        let Some(key) = self.cluster.ensemble_secret() else { return Ok(Brought::default()) };
        let secret = self.store.secret(&key).await?;
        let secret = secret.ok_or_else(|| unusable(&key, "does not exist. Create it"))?;
        let (login, authority) = (login_of(&secret), secret.expose(secret_keys::CA));
        let has_half_a_login = login.is_none()
            && [secret_keys::USERNAME, secret_keys::PASSWORD]
                .iter()
                .any(|key| secret.expose(key).is_some());
        let problem = if has_half_a_login || login.is_none() && authority.is_none() {
            "needs the keys username and password, or ca.crt, or all three"
        } else if authority.is_some_and(|pem| {
            !pem.is_empty() && CertificateDer::from_pem_slice(pem.as_bytes()).is_err()
        }) {
            "has no certificate in PEM under ca.crt"
        } else {
            return Ok(Brought { login, authority: authority.map(str::to_owned) });
        };
        Err(unusable(&key, problem))
    }

    /// A login that opens nothing but the ensemble, which may get it in the clear.
    async fn generated_login(&self) -> Result<Login, Obstacle> {
        let key = self.cluster.generated_ensemble_secret();
        if let Some(login) = self.own(&key).await?.as_ref().and_then(login_of) {
            return Ok(login);
        }
        let login = Login { username: GENERATED_USER.to_owned(), password: Password::generate() };
        let values = vec![
            (secret_keys::USERNAME, login.username.clone()),
            (secret_keys::PASSWORD, login.password.0.clone()),
        ];
        self.create(&key, values).await.map(|_| login)
    }
}
