//! Checks a manifest's Secrets: they must not replace the operator's own, and an administrator's
//! must be usable.

use quorate_api::{DatabaseCluster, EngineProfile, Invalid, Metadata, Secret};
use quorate_engines::PROFILES;
use quorate_manifest::{Document, Refusal};
use quorate_protocol::Keyring;

use super::{Stored, same_namespace};

impl Stored {
    pub(super) fn admit_secret(
        &self,
        document: &Document,
        secret: &Secret,
        outcome: &[DatabaseCluster],
    ) -> Result<(), Refusal> {
        let name = &secret.metadata.name;
        let stored = self.secret(name);
        let reserved = |owner: &str| {
            let problem = format!(
                "{name} is a Secret that the operator makes for {owner}; use another name, \
                 and put it in spec.adminSecretName to bring your own password"
            );
            Err(document.refuse(Invalid::new("metadata.name", problem)))
        };
        // The label outlives a deleted cluster, whose retained data still needs these passwords.
        if let Some(owner) =
            stored.and_then(|stored| stored.metadata.labels.get(Metadata::CLUSTER_LABEL))
        {
            return reserved(owner);
        }
        if let Some(stored) = stored {
            same_namespace(&secret.metadata, &stored.metadata)
                .map_err(|invalid| document.refuse(invalid))?;
        }
        for cluster in outcome {
            let owner = &cluster.metadata.name;
            let is_administrator = cluster.admin_secret().name == *name;
            let is_user_supplied = cluster.spec.admin_secret_name.as_ref() == Some(name);
            let is_internal = [cluster.agent_secret(), cluster.authority_secret()]
                .iter()
                .any(|key| key.name == *name);
            if is_internal || (is_administrator && !is_user_supplied) {
                return reserved(owner);
            }
            let Some(profile) = cluster.validate(PROFILES).ok().filter(|_| is_user_supplied) else {
                continue;
            };
            if let Some(reason) = self.administrator_problem(secret, cluster, profile) {
                return Err(document.refuse_values(unusable(name, cluster, &reason)));
            }
        }
        Ok(())
    }

    /// Why `secret` cannot be the cluster's administrator Secret, if it cannot. The administrator's
    /// name is fixed once there is data, and the agents' Secret records it for exactly as long as
    /// the data exists, even after the cluster is deleted.
    pub(super) fn administrator_problem(
        &self,
        secret: &Secret,
        cluster: &DatabaseCluster,
        profile: &EngineProfile,
    ) -> Option<String> {
        let keys =
            self.secret(&cluster.agent_secret().name).and_then(|secret| Keyring::of(secret).ok());
        secret.refuse_as_administrator(
            profile,
            keys.as_ref().map(|keys| &*keys.administrator.username),
        )
    }
}

pub(super) fn unusable(secret: &str, cluster: &DatabaseCluster, reason: &str) -> String {
    format!("{secret} cannot be the administrator's Secret of {}: {reason}", cluster.metadata.name)
}
