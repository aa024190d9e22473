//! Keeps a cluster's keyring as its spec and the users' Secrets ask, and brings it to the members.

use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use quorate_api::{DatabaseCluster, EngineProfile, Password, secret_keys};
use quorate_planner::keys::{self, CredentialStatuses, KeyringStep, WantedCredentials};
use quorate_protocol::{Identity, Keyring};

use crate::announcer::Announcer;
use crate::credentials::{Credentials, is_ours, keyring, unusable};
use crate::dispatch::Context;
use crate::worker::Worker;
use crate::{Obstacle, Store, StoreError, tls};

/// A reason to look at the Secrets.
#[derive(Clone, PartialEq)]
pub(crate) struct Round {
    pub cluster: Arc<DatabaseCluster>,
    /// Rises with time, since the operator may not watch Secrets.
    pub number: u64,
    /// The UID of the operation that asks for new passwords.
    pub rotation: Option<String>,
    pub uptake: CredentialStatuses,
    /// The version of the cluster's own ensemble, whose status changes when its password is to.
    pub ensemble: Option<String>,
}

/// Starts the locksmith. It has succeeded only when the keyring is at rest.
pub(crate) fn start(
    context: Context,
    profile: &'static EngineProfile,
    announcer: Announcer,
) -> Worker<Round> {
    Worker::start(move |round: Round| {
        let (context, announcer) = (context.clone(), announcer.clone());
        async move {
            let _turn = context.securing.enter().await;
            let credentials =
                Credentials { store: &*context.store, cluster: &round.cluster, has_volumes: true };
            let locksmith =
                Locksmith { context: &context, profile, round: &round, credentials, announcer };
            while locksmith.step().await? {}
            Ok(())
        }
    })
}

/// Whether a cluster's servers were read back with what its Secrets say now, or will start on that.
pub async fn credentials_are_applied(
    store: &dyn Store,
    cluster: &DatabaseCluster,
) -> Result<bool, StoreError> {
    let Some(keys) = keyring(store, cluster).await? else { return Ok(cluster.spec.stopped) };
    let admin = store.secret(&cluster.admin_secret()).await?.unwrap_or_default();
    let mut is_same = admin.expose(secret_keys::PASSWORD) == Some(&keys.administrator.password.0);
    if let Some(key) = cluster.tls_secret() {
        let brought =
            tls::brought(&store.secret(&key).await?.unwrap_or_default(), &keys.server_name);
        is_same &= brought.is_ok_and(|it| it == keys.server);
    }
    if let Some(key) = cluster.ensemble_secret() {
        let brought = store.secret(&key).await?.unwrap_or_default();
        is_same &= brought.expose(secret_keys::CA).filter(|pem| !pem.is_empty())
            == keys.ensemble_authority.as_deref();
    }
    Ok(is_same && (keys.pending.is_none() || cluster.spec.stopped))
}

struct Locksmith<'a> {
    context: &'a Context,
    profile: &'static EngineProfile,
    round: &'a Round,
    credentials: Credentials<'a>,
    announcer: Announcer,
}

impl Locksmith<'_> {
    /// Says whether it has stored a keyring, from which more may follow.
    async fn step(&self) -> Result<bool, Obstacle> {
        let (Round { cluster, rotation, uptake, .. }, platform) =
            (self.round, &self.context.platform);
        let key = cluster.agent_secret();
        let mut secret = self.credentials.own(&key).await?.unwrap_or_default();
        let keys = Keyring::of(&secret).map_err(unusable(&key))?;
        if rotation.is_some() && *rotation != keys.rotation {
            self.owner().await?;
        }
        let own_authority = secret.expose(secret_keys::CA).unwrap_or_default();
        // One Secret that cannot be used holds up neither the others nor a renewal.
        let (password, server) =
            (self.password(&keys).await, self.certificate(&keys, own_authority).await);
        let ensemble = self.credentials.ensemble_access(self.profile, &keys).await;
        // Or the rotation would go on, and succeed, without the administrator's.
        if keys::is_rotating_now(&keys, uptake) {
            password.clone()?;
        }
        let wanted = WantedCredentials {
            password: password.clone().unwrap_or_else(|_| keys.administrator.password.clone()),
            server: server.clone().unwrap_or_else(|_| keys.server.clone()),
            requires_tls: cluster.spec.requires_tls(),
            ensemble: ensemble.clone().ok(),
            rotation: rotation
                .clone()
                .filter(|_| password.is_ok() && server.is_ok())
                .map(|id| (id, Password::generate())),
        };
        match keys::step(&cluster.metadata.name, &keys, &wanted, uptake) {
            KeyringStep::Rest => password.and(server).and(ensemble).map(|_| false),
            KeyringStep::Wait(why) => {
                let lacking = uptake.lacking(&keys).into_iter();
                try_join_all(lacking.map(|it| platform.refresh_secrets(cluster, it))).await?;
                password.and(server).and(ensemble).and(Err(Obstacle::Waiting(why)))
            }
            KeyringStep::Store(next) => {
                let text = serde_json::json!(next).to_string();
                secret.data.insert(secret_keys::KEYRING.to_owned(), text.into());
                self.context.store.swap_secret(&secret).await?;
                keys::event(&keys, &next).into_iter().for_each(|it| self.announcer.say(it));
                let members = uptake.0.keys();
                try_join_all(members.map(|it| platform.refresh_secrets(cluster, *it))).await?;
                Ok(true)
            }
        }
    }

    /// The administrator's password. A rotation changes the Secret first, so that it always leads.
    async fn password(&self, keys: &Keyring) -> Result<Password, Obstacle> {
        let (cluster, known) = (&self.round.cluster, &keys.administrator);
        let (mut secret, login) = self.credentials.administrator(self.profile, Some(known)).await?;
        if login != *known {
            self.await_owner(&login.password).await?;
        }
        if cluster.spec.brings_password() && login != *known {
            self.retire(&known.password).await?;
        }
        if cluster.spec.brings_password()
            || login != *known
            || !keys::is_rotating_now(keys, &self.round.uptake)
        {
            return Ok(login.password);
        }
        let fresh = Password::generate();
        secret.data.insert(secret_keys::PASSWORD.to_owned(), fresh.0.as_str().into());
        self.context.store.swap_secret(&secret).await?;
        self.await_owner(&fresh).await?;
        Ok(fresh)
    }

    /// The cluster that owns this ensemble, with its keyring. It fails if that cluster's servers could
    /// not follow a change of the password.
    async fn owner(&self) -> Result<Option<(DatabaseCluster, Keyring)>, Obstacle> {
        let store = &*self.context.store;
        let Some(key) = self.round.cluster.owner() else { return Ok(None) };
        let Some(owner) = store.get::<DatabaseCluster>(&key).await? else { return Ok(None) };
        let keys = keyring(store, &owner).await?.unwrap_or_default();
        match keys::refuse_ensemble_password(&owner, &keys) {
            Some(refusal) => Err(Obstacle::Blocked(refusal)),
            None => Ok(Some((owner, keys))),
        }
    }

    /// An ensemble takes a new password only once the cluster that owns it can log in with that.
    async fn await_owner(&self, password: &Password) -> Result<(), Obstacle> {
        match self.owner().await? {
            Some((owner, keys)) if !keys::has_ensemble_password(&owner, &keys, password) => {
                let name = owner.metadata.name;
                Err(Obstacle::Waiting(format!(
                    "Waiting for the members of {name} to get the new password."
                )))
            }
            _ => Ok(()),
        }
    }

    /// Or it would come back into force when the spec names no Secret again.
    async fn retire(&self, password: &Password) -> Result<(), StoreError> {
        let (cluster, store) = (&self.round.cluster, &self.context.store);
        let Some(mut generated) = store.secret(&cluster.generated_secret()).await? else {
            return Ok(());
        };
        if is_ours(cluster, &generated)
            && generated.expose(secret_keys::PASSWORD) == Some(&password.0)
        {
            generated.data.insert(secret_keys::PASSWORD.to_owned(), Password::generate().0.into());
            store.swap_secret(&generated).await?;
        }
        Ok(())
    }

    async fn certificate(&self, keys: &Keyring, own_authority: &str) -> Result<Identity, Obstacle> {
        let cluster = &self.round.cluster;
        let hosts = self.context.platform.hosts(cluster);
        if let Some(brought) = self.credentials.brought_certificate(&hosts).await? {
            return Ok(brought);
        }
        if keys.server.authority == own_authority
            && !keys::is_due(&keys.server, &hosts.all, Timestamp::now())
        {
            return Ok(keys.server.clone());
        }
        let issued = self.credentials.authority().await?.server_identity(&hosts.all);
        let issued = issued.map_err(unusable(&cluster.authority_secret()))?;
        // It would be issued again and again.
        if issued.authority != own_authority {
            let (key, why) =
                (cluster.authority_secret(), "it is not the one that the agents trust");
            return Err(unusable(&key)(why).into());
        }
        Ok(issued)
    }
}
