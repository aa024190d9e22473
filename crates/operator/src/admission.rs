//! A store may hold a spec that cannot be accepted. Its cluster goes on with the last one that was.

use std::sync::Arc;

use quorate_api::{DatabaseCluster, EngineProfile, Invalid};

use crate::Obstacle;

/// A cluster with the spec to run.
pub(crate) struct Admitted {
    pub cluster: Arc<DatabaseCluster>,
    pub profile: &'static EngineProfile,
    /// Why that is not the stored spec.
    pub refusal: Option<Obstacle>,
}

impl Admitted {
    /// For a cluster whose spec is refused and whose status no longer has the accepted one.
    pub fn standing_in_for(&self, stored: &DatabaseCluster, invalid: &Invalid) -> Self {
        let spec = self.cluster.spec.clone();
        let cluster = Arc::new(DatabaseCluster { spec, unreadable: None, ..stored.clone() });
        Self { cluster, profile: self.profile, refusal: Some(refusal(invalid)) }
    }
}

fn refusal(invalid: &Invalid) -> Obstacle {
    Obstacle::Blocked(format!(
        "The spec is refused, and the earlier one stays in force: {invalid}."
    ))
}

/// Fails only for a cluster that never had a spec to run.
pub(crate) fn admit(
    stored: &Arc<DatabaseCluster>,
    profiles: &[&'static EngineProfile],
) -> Result<Admitted, Invalid> {
    let accepted = stored.status.as_ref().and_then(|status| status.accepted_spec.clone());
    let earlier =
        accepted.map(|spec| DatabaseCluster { spec, unreadable: None, ..(**stored).clone() });
    let checked = stored.validate(profiles).and_then(|profile| {
        earlier.iter().try_for_each(|earlier| stored.validate_change(earlier, profile))?;
        Ok(profile)
    });
    let invalid = match checked {
        Ok(profile) => return Ok(Admitted { cluster: stored.clone(), profile, refusal: None }),
        Err(invalid) => invalid,
    };
    let runnable = |cluster: DatabaseCluster| {
        let profile = profiles.iter().find(|profile| profile.name == cluster.spec.engine)?;
        Some(Admitted { cluster: cluster.into(), profile, refusal: Some(refusal(&invalid)) })
    };
    earlier.and_then(runnable).ok_or(invalid)
}
