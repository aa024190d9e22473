//! Which spec a cluster runs. A store may hold a spec that fails validation, and the cluster then
//! goes on with the last spec that was accepted.

use std::sync::Arc;

use quorate_api::{DatabaseCluster, EngineProfile, Invalid};

use crate::Obstacle;

/// A cluster with the spec that it is to run.
#[derive(Clone, Debug)]
pub struct Admitted {
    /// The stored cluster, with the last accepted spec in place of a refused one.
    pub cluster: Arc<DatabaseCluster>,
    /// The cluster's engine.
    pub profile: &'static EngineProfile,
    /// Why the stored spec is refused, if it is.
    pub refusal: Option<Obstacle>,
}

impl Admitted {
    /// Admits a later version of the same cluster. If its spec is refused and its status has lost
    /// the accepted one, the spec that runs now stays in force.
    pub fn readmit(
        &self,
        stored: &Arc<DatabaseCluster>,
        profiles: &[&'static EngineProfile],
    ) -> Self {
        admit(stored, profiles).unwrap_or_else(|invalid| {
            let spec = self.cluster.spec.clone();
            let cluster = DatabaseCluster { spec, unreadable: None, ..(**stored).clone() };
            Self::in_place_of_refused(cluster, self.profile, &invalid)
        })
    }

    fn in_place_of_refused(
        cluster: DatabaseCluster,
        profile: &'static EngineProfile,
        invalid: &Invalid,
    ) -> Self {
        let message =
            format!("The spec is refused, and the earlier one stays in force: {invalid}.");
        Self { cluster: cluster.into(), profile, refusal: Some(Obstacle::Blocked(message)) }
    }
}

/// Chooses the spec that a stored cluster runs. Fails only if no spec of it was ever accepted.
pub fn admit(
    stored: &Arc<DatabaseCluster>,
    profiles: &[&'static EngineProfile],
) -> Result<Admitted, Invalid> {
    let accepted_spec = stored.status.as_ref().and_then(|status| status.accepted_spec.clone());
    let accepted =
        accepted_spec.map(|spec| DatabaseCluster { spec, unreadable: None, ..(**stored).clone() });
    let validated = stored.validate(profiles).and_then(|profile| {
        if let Some(accepted) = &accepted {
            stored.validate_change(accepted, profile)?;
        }
        Ok(profile)
    });
    let invalid = match validated {
        Ok(profile) => return Ok(Admitted { cluster: stored.clone(), profile, refusal: None }),
        Err(invalid) => invalid,
    };
    let Some(accepted) = accepted else { return Err(invalid) };
    match profiles.iter().find(|profile| profile.name == accepted.spec.engine) {
        Some(profile) => Ok(Admitted::in_place_of_refused(accepted, profile, &invalid)),
        None => Err(invalid),
    }
}
