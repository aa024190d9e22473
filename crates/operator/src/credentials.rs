//! The Secrets of a cluster: made once, and adopted again by a cluster of the same name.

mod ensemble;

use std::fmt::Display;

use quorate_api::{DatabaseCluster, EngineProfile, Key, Metadata, Password, Secret, secret_keys};
use quorate_protocol::{Identity, Keyring, Login};
use tokio_rustls::TlsConnector;

use crate::tls::{self, Authority};
use crate::{Hosts, Obstacle, Store, StoreError};

impl From<StoreError> for Obstacle {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Refused(reason) => Self::Blocked(reason),
            other => Self::Failed(other.to_string()),
        }
    }
}

pub(crate) fn unusable<E: Display>(secret: &Key) -> impl Fn(E) -> StoreError {
    move |error| StoreError::Refused(format!("Secret {} is unusable: {error}.", secret.name))
}

/// The means to dial a cluster's agents, once it has an authority.
pub(crate) async fn connector(
    store: &dyn Store,
    cluster: &DatabaseCluster,
) -> Result<Option<TlsConnector>, StoreError> {
    let key = cluster.authority_secret();
    let secret = store.secret(&key).await?.filter(|secret| is_ours(cluster, secret));
    secret.map(|secret| Authority::read(&secret)?.connector()).transpose().map_err(unusable(&key))
}

/// A cluster's keyring, if it has one that can be read.
pub(crate) async fn keyring(
    store: &dyn Store,
    cluster: &DatabaseCluster,
) -> Result<Option<Keyring>, StoreError> {
    Ok(store.secret(&cluster.agent_secret()).await?.and_then(|secret| Keyring::of(&secret).ok()))
}

pub(crate) fn is_ours(cluster: &DatabaseCluster, secret: &Secret) -> bool {
    secret.metadata.labels.get(Metadata::CLUSTER_LABEL) == Some(&cluster.metadata.name)
}

pub(crate) struct Credentials<'a> {
    pub store: &'a dyn Store,
    pub cluster: &'a DatabaseCluster,
    /// Volumes were made with the Secrets as they were, so new ones would not open them.
    pub has_volumes: bool,
}

type Values = Vec<(&'static str, String)>;

impl Credentials<'_> {
    pub async fn authority(&self) -> Result<Authority, Obstacle> {
        let key = self.cluster.authority_secret();
        let secret = match self.own(&key).await? {
            Some(secret) => secret,
            None => {
                let made =
                    tls::new_authority(&self.cluster.metadata.name).map_err(unusable(&key))?;
                let values =
                    vec![(secret_keys::CERTIFICATE, made.chain), (secret_keys::KEY, made.key.0)];
                self.create(&key, values).await?
            }
        };
        Ok(Authority::read(&secret).map_err(unusable(&key))?)
    }

    /// Makes the agents' Secret, with the first keyring. From then on that is the locksmith's.
    pub async fn ensure_agent(
        &self,
        authority: &Authority,
        profile: &EngineProfile,
        hosts: &Hosts,
    ) -> Result<(), Obstacle> {
        let key = self.cluster.agent_secret();
        if self.own(&key).await?.is_some() {
            return Ok(());
        }
        let administrator = self.administrator(profile, None).await?.1;
        let server = match self.brought_certificate(hosts).await? {
            Some(brought) => brought,
            None => authority.server_identity(&hosts.all).map_err(unusable(&key))?,
        };
        let mut keys = Keyring {
            format: Keyring::FORMAT,
            serial: 1,
            agent_password: Password::generate(),
            peer_password: Password::generate(),
            server_name: tls::sample(&hosts.members),
            trusted: [server.authority.clone()].into(),
            group: tls::group_identity().map_err(unusable(&key))?,
            requires_tls: self.cluster.spec.requires_tls(),
            administrator,
            server,
            ..Keyring::default()
        };
        self.add_ensemble(profile, &mut keys).await?;
        let identity = authority.agent_identity().map_err(unusable(&key))?;
        let values = vec![
            (secret_keys::CA, identity.authority),
            (secret_keys::CERTIFICATE, identity.chain),
            (secret_keys::KEY, identity.key.0),
            (secret_keys::KEYRING, serde_json::json!(keys).to_string()),
        ];
        self.create(&key, values).await.map(drop)
    }

    /// The administrator's Secret, and what it says. A generated one that is missing is made, with
    /// the login that the servers are `known` to have.
    pub async fn administrator(
        &self,
        profile: &EngineProfile,
        known: Option<&Login>,
    ) -> Result<(Secret, Login), Obstacle> {
        let (key, is_brought) = (self.cluster.admin_secret(), self.cluster.spec.brings_password());
        let field = if is_brought { " (spec.adminSecretName)" } else { "" };
        let blocked = |problem| Obstacle::Blocked(format!("Secret {}{field} {problem}.", key.name));
        let found = match is_brought {
            true => self.store.secret(&key).await?,
            false => Self { has_volumes: false, ..*self }.own(&key).await?,
        };
        let secret = match found {
            Some(secret) => secret,
            None if is_brought => {
                return Err(blocked("does not exist. Create it with a password".into()));
            }
            None => {
                let username = profile.administrator.to_owned();
                let Login { username, password } =
                    known.cloned().unwrap_or(Login { username, password: Password::generate() });
                let values =
                    vec![(secret_keys::USERNAME, username), (secret_keys::PASSWORD, password.0)];
                self.create(&key, values).await?
            }
        };
        if let Some(reason) = secret.refuse_as_administrator(profile, known.map(|it| &*it.username))
        {
            return Err(blocked(format!("cannot be used: {reason}")));
        }
        let password =
            Password(secret.expose(secret_keys::PASSWORD).unwrap_or_default().to_owned());
        let login = Login { username: secret.administrator(profile).to_owned(), password };
        Ok((secret, login))
    }

    /// The user's certificate, if the spec names one.
    pub async fn brought_certificate(&self, hosts: &Hosts) -> Result<Option<Identity>, Obstacle> {
        let Some(key) = self.cluster.tls_secret() else { return Ok(None) };
        let blocked = |problem| {
            Obstacle::Blocked(format!("Secret {} (spec.tls.secretName) {problem}.", key.name))
        };
        let secret = self.store.secret(&key).await?;
        let secret = secret.ok_or_else(|| blocked("does not exist. Create it".into()))?;
        let identity = tls::brought(&secret, &hosts.members);
        identity.map(Some).map_err(|reason| blocked(format!("cannot be used: {reason}")))
    }

    /// One of the Secrets that the operator makes, unless that is still to be done.
    pub async fn own(&self, key: &Key) -> Result<Option<Secret>, Obstacle> {
        let name = &key.name;
        match self.store.secret(key).await? {
            Some(secret) if !is_ours(self.cluster, &secret) => Err(Obstacle::Blocked(format!(
                "Secret {name} exists and does not belong to this cluster. Give the cluster another \
                     name, or remove the Secret once you know that nothing needs it."
            ))),
            None if self.has_volumes => Err(Obstacle::Blocked(format!(
                "Secret {name} is missing, and the cluster's volumes were made with it. Restore the \
                 Secret, and keep the volumes: their data is whole. For an empty cluster, use \
                 another name."
            ))),
            found => Ok(found),
        }
    }

    async fn create(&self, key: &Key, values: Values) -> Result<Secret, Obstacle> {
        let mut metadata = Metadata::named(key.clone());
        let owner = self.cluster.metadata.name.clone();
        metadata.labels.insert(Metadata::CLUSTER_LABEL.to_owned(), owner);
        let data = values.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect();
        let secret = Secret { metadata, data };
        self.store.create_secret(&secret).await?;
        Ok(secret)
    }
}
