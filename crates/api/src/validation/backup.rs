//! Validation of backups and restores.

use std::time::Duration;

use super::{Invalid, names};
use crate::destination::parse_url_without_secrets;
use crate::text::{is_word, non_empty};
use crate::{BackupSpec, DatabaseBackup, DatabaseCluster, Destination, EngineProfile, Kind, Stage};

const MAX_COLLECTIONS: usize = 1000;

impl Destination {
    /// Checks the destination. `path` is the path of its field, for errors.
    pub fn validate(&self, path: &str) -> Result<(), Invalid> {
        let refuse = |field: &str, problem: &str| Invalid::new(format!("{path}.{field}"), problem);
        let scheme = self.place().map(|(scheme, _)| scheme);
        if scheme == Ok(crate::Scheme::File) {
            let others = [
                ("secretName", self.secret_name()),
                ("endpoint", self.endpoint()),
                ("region", self.region()),
            ];
            let problem = "a folder has none; for a store, begin the URL like s3://";
            let given = others.iter().filter(|(_, value)| value.is_some());
            return Invalid::all(given.map(|(field, _)| Err(refuse(field, problem))));
        }
        let endpoint = self.endpoint().map_or(Ok(()), |endpoint| {
            const FORM: &str = "write it like https://store.example.com:9000";
            let url = parse_url_without_secrets(endpoint, FORM)
                .map_err(|problem| refuse("endpoint", &problem))?;
            let is_http = ["http", "https"].contains(&url.scheme());
            Invalid::when(!is_http, &format!("{path}.endpoint"), FORM)
        });
        let is_invalid_region =
            self.region().is_some_and(|region| region.len() > 64 || !is_word(region));
        Invalid::all([
            scheme.map(drop).map_err(|problem| refuse("url", &problem)),
            endpoint,
            Invalid::when(is_invalid_region, &format!("{path}.region"), "write it like eu-west-1"),
            self.secret_name()
                .map_or(Ok(()), |name| names::object(&format!("{path}.secretName"), name)),
        ])
    }

    /// Whether both destinations name the same archive, whatever their credentials.
    pub fn is_same_place(&self, other: &Self) -> bool {
        self.to_string() == other.to_string() && self.endpoint() == other.endpoint()
    }
}

impl DatabaseCluster {
    pub(super) fn check_backup(&self) -> Result<(), Invalid> {
        let mut checks = Vec::new();
        let Some(policy) = &self.spec.backup else { return Ok(()) };
        checks.push(policy.destination.validate("spec.backup.destination"));
        checks.push(policy.schedule().map(drop));
        let retention = policy.retention.clone().unwrap_or_default();
        if retention.min_count == Some(0) {
            let problem = "the last good backup is always kept; use 1 or more";
            checks.push(Err(Invalid::new("spec.backup.retention.minCount", problem)));
        }
        if retention.max_age.is_some_and(|age| age.duration() < Duration::from_secs(1)) {
            checks.push(Err(Invalid::new("spec.backup.retention.maxAge", "use an age such as 7d")));
        }
        Invalid::all(checks)
    }

    pub(super) fn check_restore(&self, profile: &EngineProfile) -> Result<(), Invalid> {
        const TIME: &str = "spec.restore.time";
        let mut checks = Vec::new();
        let Some(restore) = &self.spec.restore else { return Ok(()) };
        checks.push(restore.source.validate("spec.restore.source"));
        checks.push(
            restore.backup().map_or(Ok(()), |name| names::object("spec.restore.backup", name)),
        );
        checks.push(restore.time().map(drop).map_err(|problem| Invalid::new(TIME, problem)));
        if non_empty(&restore.time).is_some() && !profile.log.replays {
            let title = profile.title;
            let problem =
                format!("{title} is restored to a backup, not to a time; name the backup");
            checks.push(Err(Invalid::new(TIME, problem)));
        }
        if self
            .spec
            .backup
            .as_ref()
            .is_some_and(|policy| policy.destination.is_same_place(&restore.source))
        {
            let problem = "it is the archive that is restored from, which belongs to another \
                cluster; give the new cluster a path of its own";
            checks.push(Err(Invalid::new("spec.backup.destination.url", problem)));
        }
        Invalid::all(checks)
    }

    /// Refuses a `spec.restore` if the `stored` cluster has data that did not come from that
    /// restore.
    pub fn check_restored(&self, stored: &Self) -> Result<(), Invalid> {
        let with_data =
            stored.record().filter(|record| !matches!(record.stage, Stage::Creating { .. }));
        match (&self.spec.restore, with_data) {
            (Some(asked), Some(record)) if record.restored != Some(asked.describe()) => {
                Err(Invalid::new(
                    "spec.restore",
                    format!(
                        "{} has data already, and a restore never replaces any; leave this out, or \
                         restore under a name that has not been used",
                        self.metadata.name
                    ),
                ))
            }
            _ => Ok(()),
        }
    }
}

impl DatabaseBackup {
    /// Checks the name and the spec.
    pub fn validate(&self) -> Result<(), Invalid> {
        let mut checks = Vec::new();
        self.unreadable.clone().map_or(Ok(()), Err)?;
        checks.push(names::object("metadata.name", &self.metadata.name));
        // The name becomes part of a file name in the archive.
        if self.metadata.name.len() > 200 {
            checks.push(Err(Invalid::new("metadata.name", "use at most 200 characters")));
        }
        checks.push(names::metadata(&self.metadata));
        checks.push(names::cluster("spec.cluster", &self.spec.cluster));
        if self.spec.destination.is_some() && non_empty(&self.spec.repository).is_some() {
            checks
                .push(Err(Invalid::new("spec.repository", "give this or a destination, not both")));
        }
        let is_name = |name: &String| {
            (1..=200).contains(&name.len()) && is_word(name) && !name.starts_with(['.', '-'])
        };
        if self.spec.collections.len() > MAX_COLLECTIONS
            || !self.spec.collections.iter().all(is_name)
        {
            let problem = format!(
                "name at most {MAX_COLLECTIONS}, each by letters, digits, \".\", \"-\" and \"_\""
            );
            checks.push(Err(Invalid::new("spec.collections", problem)));
        }
        checks.extend(self.spec.destination.iter().map(|place| place.validate("spec.destination")));
        Invalid::all(checks)
    }

    /// Checks that the `stored` backup may be changed to this one.
    pub fn validate_change(&self, stored: &Self) -> Result<(), Invalid> {
        if (BackupSpec { cancel: self.spec.cancel, ..stored.spec.clone() }) == self.spec {
            return Ok(());
        }
        Err(Invalid::new("spec", "only cancel may change; give a new backup a new name"))
    }

    /// An error if the backup needs a repository that the cluster's spec does not name yet. Servers
    /// learn of repositories only when they start.
    pub fn lacks_repository(
        &self,
        cluster: &DatabaseCluster,
        profile: &EngineProfile,
    ) -> Option<Invalid> {
        if !matches!(profile.kind, Kind::Shards { .. }) {
            return None;
        }
        let wanted = match self.destination(cluster, profile) {
            Ok(wanted) => wanted,
            Err(invalid) => return (invalid.field == "spec.repository").then_some(invalid),
        };
        let is_known = wanted.is_folder()
            || cluster.spec.destinations().any(|(_, known)| known.is_same_repository(wanted));
        let name = &cluster.metadata.name;
        let problem = format!("{wanted} is not in spec.solr.repositories of {name}");
        (!is_known).then(|| Invalid::new("spec.destination", problem))
    }

    /// Where the backup is stored, or why this cluster cannot take it.
    pub fn destination<'a>(
        &'a self,
        cluster: &'a DatabaseCluster,
        profile: &EngineProfile,
    ) -> Result<&'a Destination, Invalid> {
        let (name, title) = (&cluster.metadata.name, profile.title);
        if profile.kind == Kind::Ensemble {
            return Err(Invalid::new(
                "spec.cluster",
                format!("Quorate takes no backups of {title}"),
            ));
        }
        if !self.spec.collections.is_empty() && !profile.kind.is_self_managed() {
            let problem = format!("{title} has no collections, and is backed up whole");
            return Err(Invalid::new("spec.collections", problem));
        }
        if let Some(wanted) = non_empty(&self.spec.repository) {
            let mut known = cluster.spec.solr.iter().flat_map(|solr| &solr.repositories);
            return known
                .find(|repository| repository.name == wanted)
                .map(|repository| &repository.destination)
                .ok_or_else(|| {
                    let problem = format!("{wanted:?} is not in spec.solr.repositories of {name}");
                    Invalid::new("spec.repository", problem)
                });
        }
        let default = cluster.spec.backup.as_ref().map(|policy| &policy.destination);
        let destination = self.spec.destination.as_ref().or(default).ok_or_else(|| {
            Invalid::new("spec.destination", format!("{name} has no destination; name one"))
        })?;
        destination.check_supported_by("spec.destination", profile).map(|()| destination)
    }
}
