//! The login and the CA certificate with which a cluster's servers reach their ensemble. The ensemble
//! is either the cluster's own, or an external one that `connectionString` names.

use quorate_api::{DatabaseCluster, EngineProfile, Key, Kind, Password, Secret, secret_keys};
use quorate_planner::Obstacle;
use quorate_planner::keys::{self, EnsembleAccess};
use quorate_protocol::{Keyring, Login};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::ClusterSecrets;
use crate::StoreError;

const CA_REMOVED: &str = "spec.solr.zookeeper.secretName no longer gives a ca.crt, and the servers \
    keep the one that they have. Put it back. To reach the ensemble without TLS, give an empty one.";

/// The CA certificate in the user's Secret for an external ensemble. An empty `ca.crt` gives none:
/// that is how a user turns TLS off.
pub(super) fn ca_certificate(secret: &Secret) -> Option<&str> {
    secret.expose(secret_keys::CA).filter(|pem| !pem.is_empty())
}

fn login_in(secret: &Secret) -> Option<Login> {
    let username = secret.expose(secret_keys::USERNAME)?.to_owned();
    Some(Login { username, password: Password(secret.expose(secret_keys::PASSWORD)?.to_owned()) })
}

fn unusable(secret: &Key, problem: &str) -> Obstacle {
    let name = &secret.name;
    Obstacle::Blocked(format!("Secret {name} (spec.solr.zookeeper.secretName) {problem}."))
}

/// What the user's Secret says about an external ensemble.
#[derive(Default)]
struct UserSecret {
    login: Option<Login>,
    ca_certificate: Option<String>,
    /// Whether the Secret has the key `ca.crt`, even if that is empty.
    has_ca_key: bool,
}

impl ClusterSecrets<'_> {
    /// Adds the access to the cluster's ensemble to its first keyring. The Secrets of its own
    /// ensemble are created here, because that ensemble does not exist yet.
    pub(super) async fn add_ensemble_access(
        &self,
        profile: &EngineProfile,
        keyring: &mut Keyring,
    ) -> Result<(), Obstacle> {
        if let Some(ensemble) = &self.cluster.own_ensemble(profile) {
            let of_ensemble = ClusterSecrets { cluster: ensemble, ..*self };
            let (_, login) = of_ensemble.ensure_admin(profile, None).await?;
            keyring.ensemble = Some(login);
            keyring.ensemble_authority = Some(of_ensemble.ensure_authority().await?.certificate);
        } else if matches!(profile.kind, Kind::Shards { .. }) {
            let UserSecret { login, ca_certificate, .. } = self.user_secret().await?;
            keyring.ensemble = Some(match login {
                Some(login) => login,
                // The user may have given the administrator's login its rights in the ensemble.
                None if self.cluster.spec.brings_password() => keyring.administrator.clone(),
                None => self.ensure_ensemble_login(profile).await?,
            });
            keyring.is_ensemble_foreign = ca_certificate.is_some();
            keyring.ensemble_authority = ca_certificate;
        }
        Ok(())
    }

    /// The access to the cluster's ensemble that its keyring is to have now.
    pub async fn ensemble_access(
        &self,
        profile: &EngineProfile,
        keyring: &Keyring,
    ) -> Result<EnsembleAccess, Obstacle> {
        if !matches!(profile.kind, Kind::Shards { .. }) {
            return Ok(EnsembleAccess::Foreign { login: None, authority: None });
        }
        // The workers' copy of the cluster has the present spec, but no record.
        let stored = self.store.get::<DatabaseCluster>(&self.cluster.metadata.key()).await?;
        let Some(ensemble) = self.cluster.own_ensemble(profile) else {
            let record = stored.as_ref().and_then(DatabaseCluster::record);
            let is_bootstrapped = record.is_some_and(|record| record.bootstrapped);
            return self.external_access(keyring, is_bootstrapped).await;
        };
        let of_ensemble = ClusterSecrets { cluster: &ensemble, ..*self };
        let passwords = if stored.is_some_and(|stored| keys::can_follow_ensemble(&stored, keyring))
        {
            of_ensemble.accepted_passwords().await?
        } else {
            Vec::new()
        };
        Ok(EnsembleAccess::Own { authority: of_ensemble.ca_for_clients().await?, passwords })
    }

    async fn external_access(
        &self,
        keyring: &Keyring,
        is_bootstrapped: bool,
    ) -> Result<EnsembleAccess, Obstacle> {
        let UserSecret { login, ca_certificate, has_ca_key } = self.user_secret().await?;
        let changes_login = login.is_some() && login != keyring.ensemble;
        if let Some(key) = self.cluster.ensemble_secret()
            && is_bootstrapped
            && changes_login
        {
            let problem = "has another login than the one that the cluster's state in the ensemble \
                belongs to. Put that back, or leave out username and password";
            return Err(unusable(&key, problem));
        }
        // A key that is removed by mistake must not turn TLS off.
        if !has_ca_key && keyring.ensemble_authority.is_some() {
            return Err(Obstacle::Blocked(CA_REMOVED.to_owned()));
        }
        Ok(EnsembleAccess::Foreign { login, authority: ca_certificate })
    }

    /// This ensemble's CA certificate, once each of its members takes clients over TLS.
    async fn ca_for_clients(&self) -> Result<Option<String>, StoreError> {
        let stored = self.store.get::<DatabaseCluster>(&self.cluster.metadata.key()).await?;
        let ensemble = stored.filter(|stored| stored.owner() == self.cluster.owner());
        let state = ensemble.as_ref().and_then(|ensemble| ensemble.record()?.self_managed.as_ref());
        if state.is_none_or(|state| !state.startup_config.protection.is_used()) {
            return Ok(None);
        }
        // The ensemble reports a missing Secret itself, and that must not hold up its owner.
        let secret = self.store.secret(&self.cluster.authority_secret()).await?;
        Ok(secret.and_then(|secret| Some(secret.expose(secret_keys::CERTIFICATE)?.to_owned())))
    }

    /// The passwords that this ensemble's members have or are about to get, the one in force first.
    async fn accepted_passwords(&self) -> Result<Vec<Password>, StoreError> {
        // A password moves from this Secret to the keyring, so reading in this order misses none.
        let admin = self.store.secret(&self.cluster.admin_secret()).await?.unwrap_or_default();
        let Some(keyring) = super::keyring(self.store, self.cluster).await? else {
            return Ok(Vec::new());
        };
        let in_force = keyring.administrator.password;
        let next = admin.expose(secret_keys::PASSWORD).map(|text| Password(text.to_owned()));
        let next = next.filter(|password| *password != in_force);
        Ok([in_force].into_iter().chain(keyring.earlier_passwords).chain(next).collect())
    }

    async fn user_secret(&self) -> Result<UserSecret, Obstacle> {
        let Some(key) = self.cluster.ensemble_secret() else { return Ok(UserSecret::default()) };
        let secret = self.store.secret(&key).await?;
        let secret = secret.ok_or_else(|| unusable(&key, "does not exist. Create it"))?;
        let has = |key| secret.expose(key).is_some();
        let login = login_in(&secret);
        let has_ca_key = has(secret_keys::CA);
        let has_only_ca = has_ca_key && !has(secret_keys::USERNAME) && !has(secret_keys::PASSWORD);
        if login.is_none() && !has_only_ca {
            return Err(unusable(
                &key,
                "needs the keys username and password, or ca.crt, or all three",
            ));
        }
        let pem = ca_certificate(&secret);
        if pem.is_some_and(|pem| CertificateDer::from_pem_slice(pem.as_bytes()).is_err()) {
            return Err(unusable(&key, "has no certificate in PEM under ca.crt"));
        }
        Ok(UserSecret { login, ca_certificate: pem.map(str::to_owned), has_ca_key })
    }

    /// A generated login for an external ensemble, named after the engine. It opens nothing else,
    /// because it may travel without TLS.
    async fn ensure_ensemble_login(&self, profile: &EngineProfile) -> Result<Login, Obstacle> {
        let key = self.cluster.generated_ensemble_secret();
        if let Some(login) = self.generated(&key).await?.as_ref().and_then(login_in) {
            return Ok(login);
        }
        let login = Login { username: profile.name.to_owned(), password: Password::generate() };
        self.create_login(&key, login.clone()).await?;
        Ok(login)
    }
}
