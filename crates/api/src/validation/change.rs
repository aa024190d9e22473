//! What an existing cluster cannot become.

use super::Invalid;
use crate::cluster::given;
use crate::{DatabaseCluster, EngineProfile, MemberStatus};

fn numbers(version: &str) -> Vec<u32> {
    version.split('.').map_while(|number| number.parse().ok()).collect()
}

impl DatabaseCluster {
    /// Checks that the cluster which is `stored` can become this one. Both are valid.
    pub fn validate_change(&self, stored: &Self, profile: &EngineProfile) -> Result<(), Invalid> {
        let fixed = |field: &str, old: &str, new: &str| {
            let problem = format!(
                "cannot change from {old:?} to {new:?} on an existing cluster; \
                 put {old:?} back, or make a cluster with another name"
            );
            if old == new { Ok(()) } else { Err(Invalid::new(field, problem)) }
        };
        let topology = |spec| given(spec).unwrap_or(profile.topologies[0]);
        fixed("spec.engine", &stored.spec.engine, &self.spec.engine)?;
        // The other rules compare two specs of one engine.
        let version = given(&self.spec.version);
        let has_new_restore = self.spec.restore != stored.spec.restore;
        Invalid::all([
            fixed("spec.topology", topology(&stored.spec.topology), topology(&self.spec.topology)),
            version.map_or(Ok(()), |version| stored.check_upgrade(version, profile)),
            stored.check_growth(self),
            self.check_fleet_change(stored, profile),
            if has_new_restore { self.check_restored(stored) } else { Ok(()) },
        ])
    }

    fn listed(&self) -> impl Iterator<Item = &MemberStatus> {
        self.status.iter().flat_map(|status| &status.members)
    }

    /// Judged by what the members run, so that an upgrade which never began can be taken back.
    fn check_upgrade(&self, new: &str, profile: &EngineProfile) -> Result<(), Invalid> {
        let (old, title) = (self.version(profile), profile.title);
        let series = numbers(self.series(profile));
        let running = self.listed().filter_map(|member| member.version.as_deref());
        let newest = running.max_by_key(|version| numbers(version));
        let downgrade = |from: &str| {
            format!(
                "{new} would be a downgrade from {from}, and data that a later {title} has written \
                 may not open in an earlier one; stay on {from} or later"
            )
        };
        let asked = numbers(new);
        let problem = match newest {
            _ if new == old || asked.len() < series.len() => return Ok(()),
            _ if asked < series => downgrade(old),
            _ if !asked.starts_with(&series) => format!(
                "{old} to {new} is a major upgrade, which changes the data for good and cannot be \
                 tried on one replica first; make a new cluster on {new}, and copy the data into it"
            ),
            Some(newest) if asked != series && asked < numbers(newest) => downgrade(newest),
            _ => return Ok(()),
        };
        Err(Invalid::new("spec.version", problem))
    }

    /// Judged by what the volumes have, so that a size which was refused can be taken back.
    fn check_growth(&self, new: &Self) -> Result<(), Invalid> {
        let (old, new) = (self.spec.volume_size(), new.spec.volume_size());
        let sizes = self.listed().filter_map(|member| member.volume_size.as_ref());
        match sizes.min_by_key(|size| size.units()) {
            Some(has) if new.units() < has.units().min(old.units()) => Err(Invalid::new(
                "spec.storage.size",
                format!("a volume cannot shrink; ask for {} or more", has.as_str()),
            )),
            _ => Ok(()),
        }
    }
}
