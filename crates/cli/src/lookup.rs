//! Finds a stored cluster, and what belongs to it.

use std::collections::BTreeMap;

use quorate_api::{DatabaseCluster, EngineProfile, Key, Ordinal, Secret, suggest};
use quorate_engines::PROFILES;
use quorate_operator::{Store, observe_members};
use quorate_protocol::Observation;

use crate::error::Error;
use crate::target::Target;

/// The latest observation of each member that answered.
pub type Observations = BTreeMap<Ordinal, Observation>;

/// The cluster with that key, if there is one. An invalid name is never sent to the store, where it
/// would become part of a request's path.
pub async fn find_cluster(
    target: &dyn Target,
    key: &Key,
) -> Result<Option<DatabaseCluster>, Error> {
    if quorate_api::check_namespace("", &key.name).is_err() {
        return Ok(None);
    }
    Ok(target.store().get::<DatabaseCluster>(key).await?)
}

/// The cluster with that key, which must exist.
pub async fn cluster_in(target: &dyn Target, key: &Key) -> Result<DatabaseCluster, Error> {
    if let Some(cluster) = find_cluster(target, key).await? {
        return Ok(cluster);
    }
    let name = &key.name;
    let clusters = target.store().list::<DatabaseCluster>().await?;
    let names: Vec<_> = clusters.iter().map(|cluster| cluster.metadata.name.as_str()).collect();
    let fix = if names.is_empty() { "it has none".into() } else { suggest(name, &names) };
    Err(Error::Failed(format!("there is no cluster {name:?} in {}; {fix}", target.name())))
}

/// The cluster with the last spec that the operator accepted. kubectl can store one that it
/// refuses.
pub fn with_accepted_spec(cluster: &DatabaseCluster) -> DatabaseCluster {
    match cluster.status.as_ref().and_then(|status| status.accepted_spec.clone()) {
        Some(spec) => DatabaseCluster { spec, unreadable: None, ..cluster.clone() },
        None => cluster.clone(),
    }
}

/// The profile of a stored cluster's engine, whatever else is wrong with the cluster.
pub fn profile(cluster: &DatabaseCluster) -> Result<&'static EngineProfile, Error> {
    let known = PROFILES.iter().find(|profile| profile.name == cluster.spec.engine);
    Ok(known.copied().map_or_else(|| cluster.validate(PROFILES), Ok)?)
}

/// Asks the members for their observations. Fails if this user may not connect to them.
pub async fn observe(
    target: &dyn Target,
    cluster: &DatabaseCluster,
) -> Result<Observations, Error> {
    target.check_member_access(cluster).await?;
    Ok(observe_members(&*target.store(), &*target.access(), cluster).await?)
}

/// The ordinal of one of the cluster's members, or else why `name` is not one.
pub fn member(cluster: &DatabaseCluster, name: &str) -> Result<Ordinal, String> {
    let own = &cluster.metadata.name;
    let mut names: Vec<_> = cluster.members().iter().map(|member| member.name(own)).collect();
    for member in cluster.status.iter().flat_map(|status| &status.members) {
        if !names.contains(&member.name) {
            names.push(member.name.clone());
        }
    }
    let found = Ordinal::of(own, name).filter(|_| names.iter().any(|known| known == name));
    found.ok_or_else(|| {
        format!("{name:?} is not a member of {own}; use one of: {}", names.join(", "))
    })
}

/// The cluster's keyring, which must exist.
pub async fn keyring(
    store: &dyn Store,
    cluster: &DatabaseCluster,
) -> Result<quorate_protocol::Keyring, Error> {
    let key = cluster.agent_secret();
    let lacking = || Error::Failed(format!("{} has no certificate yet", cluster.metadata.name));
    let keys = quorate_protocol::Keyring::of(&store.secret(&key).await?.ok_or_else(lacking)?);
    keys.map_err(|why| Error::Failed(format!("the Secret {} is unusable: {why}", key.name)))
}

/// The Secret with the administrator's password, which must exist.
pub async fn admin_secret(store: &dyn Store, cluster: &DatabaseCluster) -> Result<Secret, Error> {
    let key = cluster.admin_secret();
    store.secret(&key).await?.ok_or_else(|| {
        Error::Failed(format!(
            "{} has no password yet: the Secret {} does not exist. Its status says why.",
            cluster.metadata.name, key.name
        ))
    })
}
