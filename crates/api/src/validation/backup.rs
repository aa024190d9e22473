//! What backups and restores must meet.

use std::time::Duration;

use super::{Invalid, names};
use crate::cluster::given;
use crate::destination::{is_word, plain_url};
use crate::{BackupSpec, DatabaseBackup, DatabaseCluster, Destination, EngineProfile, Kind, Stage};

const MAX_COLLECTIONS: usize = 1000;

impl Destination {
    /// Checks the destination at that path.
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
            let url = plain_url(endpoint, FORM).map_err(|problem| refuse("endpoint", &problem))?;
            let is_http = ["http", "https"].contains(&url.scheme());
            Invalid::when(!is_http, &format!("{path}.endpoint"), FORM)
        });
        let is_odd_region =
            self.region().is_some_and(|region| region.len() > 64 || !is_word(region));
        Invalid::all([
            scheme.map(drop).map_err(|problem| refuse("url", &problem)),
            endpoint,
            Invalid::when(is_odd_region, &format!("{path}.region"), "write it like eu-west-1"),
            self.secret_name()
                .map_or(Ok(()), |name| names::object(&format!("{path}.secretName"), name)),
        ])
    }

    /// Whether both name one archive, whatever opens it.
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
        let mut checks = Vec::new();
        const TIME: &str = "spec.restore.time";
        let Some(restore) = &self.spec.restore else { return Ok(()) };
        checks.push(restore.source.validate("spec.restore.source"));
        checks.push(
            restore.backup().map_or(Ok(()), |name| names::object("spec.restore.backup", name)),
        );
        checks.push(restore.time().map(drop).map_err(|problem| Invalid::new(TIME, problem)));
        if given(&restore.time).is_some() && !profile.log.replays {
            let title = profile.title;
            let problem =
                format!("{title} is restored to a backup, not to a time; name the backup");
            checks.push(Err(Invalid::new(TIME, problem)));
        }
        if self.spec.backup.as_ref().is_some_and(|it| it.destination.is_same_place(&restore.source))
        {
            let problem = "it is the archive that is restored from, which belongs to another \
                cluster; give the new cluster a path of its own";
            checks.push(Err(Invalid::new("spec.backup.destination.url", problem)));
        }
        Invalid::all(checks)
    }

    /// Refuses a `spec.restore` that the data of the cluster with this status did not come from.
    pub fn check_restored(&self, stored: &Self) -> Result<(), Invalid> {
        let made = stored.record().filter(|it| !matches!(it.stage, Stage::Creating { .. }));
        match (&self.spec.restore, made) {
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
        // It becomes a part of a file's name.
        if self.metadata.name.len() > 200 {
            checks.push(Err(Invalid::new("metadata.name", "use at most 200 characters")));
        }
        checks.push(names::metadata(&self.metadata));
        checks.push(names::cluster("spec.cluster", &self.spec.cluster));
        if self.spec.destination.is_some() && given(&self.spec.repository).is_some() {
            checks
                .push(Err(Invalid::new("spec.repository", "give this or a destination, not both")));
        }
        let is_name = |it: &String| {
            (1..=200).contains(&it.len()) && is_word(it) && !it.starts_with(['.', '-'])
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

    /// Checks that the backup which is `stored` can become this one.
    pub fn validate_change(&self, stored: &Self) -> Result<(), Invalid> {
        if (BackupSpec { cancel: self.spec.cancel, ..stored.spec.clone() }) == self.spec {
            return Ok(());
        }
        Err(Invalid::new("spec", "only cancel may change; give a new backup a new name"))
    }

    /// What the cluster's spec has yet to name, before its servers can write the backup.
    pub fn lacks_repository(
        &self,
        cluster: &DatabaseCluster,
        profile: &EngineProfile,
    ) -> Option<Invalid> {
        let is_known = |wanted: &Destination| {
            wanted.is_folder()
                || cluster.spec.destinations().any(|(_, it)| it.is_same_repository(wanted))
        };
        match self.destination(cluster, profile) {
            _ if !matches!(profile.kind, Kind::Shards { .. }) => None,
            Ok(wanted) => (!is_known(wanted)).then(|| {
                let problem = format!(
                    "{wanted} is not in spec.solr.repositories of {}",
                    cluster.metadata.name
                );
                Invalid::new("spec.destination", problem)
            }),
            Err(invalid) => Some(invalid).filter(|it| it.field == "spec.repository"),
        }
    }

    /// Where it goes, if that cluster can take it.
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
        if let Some(wanted) = given(&self.spec.repository) {
            let mut known = cluster.spec.solr.iter().flat_map(|solr| &solr.repositories);
            return known.find(|it| it.name == wanted).map(|it| &it.destination).ok_or_else(|| {
                let problem = format!("{wanted:?} is not in spec.solr.repositories of {name}");
                Invalid::new("spec.repository", problem)
            });
        }
        let usual = cluster.spec.backup.as_ref().map(|policy| &policy.destination);
        let destination = self.spec.destination.as_ref().or(usual).ok_or_else(|| {
            Invalid::new("spec.destination", format!("{name} has no destination; name one"))
        })?;
        destination.check_reach("spec.destination", profile).map(|()| destination)
    }
}
