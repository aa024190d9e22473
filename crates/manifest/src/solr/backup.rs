//! A `SolrBackup` becomes a `DatabaseBackup`, or its cluster's `spec.backup` if it recurs.

use quorate_api::{
    BackupPolicy, BackupSpec, DatabaseBackup, DatabaseCluster, Destination, Invalid, Metadata,
    Period, Repository, Retention,
};
use quorate_engines::PROFILES;

use super::{repositories, schedule};
use crate::foreign::{Field, Section};

/// Converts a `SolrBackup`. `cloud` is the cluster named `cluster`, if it is in the same input.
pub fn convert(
    root: &Section<'_>,
    metadata: Metadata,
    cluster: String,
    cloud: Option<&mut DatabaseCluster>,
) -> Result<Option<DatabaseBackup>, Invalid> {
    let spec = root.get("spec").section()?;
    let recurrence = spec.get("recurrence");
    let name = spec.get("repositoryName");
    let location = spec.get("location");
    let collections = spec.get("collections");
    let collections: Vec<String> = collections.read()?.unwrap_or_default();
    let recurring = recurrence.section()?;
    recurring.ignore(&["schedule", "maxSaved"]);
    if recurring.get("disabled").is_on()? {
        recurrence.drop_with_note("it is disabled, so one backup is taken");
    } else if recurrence.is_given() {
        let written_metadata = root.get("metadata").section()?;
        const MERGED: &str = "a schedule is part of its cluster, and no resource of its own";
        for (key, own) in [("labels", &metadata.labels), ("annotations", &metadata.annotations)] {
            if !own.is_empty() {
                written_metadata.get(key).drop_with_note(MERGED);
            }
        }
        return add_schedule(&spec, &cluster, cloud).map(|()| None);
    }

    let mut ours = BackupSpec { cluster, collections, ..BackupSpec::default() };
    name.becomes("spec.repository");
    if let Some(cloud) = cloud {
        let usual = repository(&name, cloud)?.clone();
        ours.repository = Some(locate(&usual, &location, &metadata.name, cloud)?);
    } else {
        let together = format!("convert it together with the SolrCloud {}", ours.cluster);
        if location.text()?.is_some() {
            return Err(location.refusal(format!("its repository is not known; {together}")));
        }
        let unnamed = || name.refusal(format!("is required, unless you {together}"));
        ours.repository = Some(name.text()?.ok_or_else(unnamed)?);
    }
    Ok(Some(DatabaseBackup::new(metadata, ours)))
}

/// The repository that `name` names, or with no name the cloud's only repository.
fn repository<'a>(name: &Field<'_>, cloud: &'a DatabaseCluster) -> Result<&'a Repository, Invalid> {
    let all = cloud.spec.solr.as_ref().map_or(&[][..], |solr| &solr.repositories);
    let found = match (name.text()?, all) {
        (None, [only]) => Some(only),
        (wanted, _) => all.iter().find(|repository| Some(&repository.name) == wanted.as_ref()),
    };
    found.ok_or_else(|| {
        let names: Vec<_> = all.iter().map(|repository| repository.name.as_str()).collect();
        let cloud = &cloud.metadata.name;
        name.refusal(match names[..] {
            [] => format!("{cloud} has no backupRepositories; add one"),
            _ => format!("name one of the backupRepositories of {cloud}: {}", names.join(", ")),
        })
    })
}

/// Returns the name of the repository at `location`. Members write only where their spec says, so a
/// new location is added to the spec as another repository.
fn locate(
    usual: &Repository,
    location: &Field<'_>,
    backup: &str,
    cloud: &mut DatabaseCluster,
) -> Result<String, Invalid> {
    let destination = repositories::relocate(&usual.destination, location)?;
    let all = &mut cloud.spec.solr.get_or_insert_default().repositories;
    let mut known = std::iter::once(usual).chain(all.iter());
    if let Some(same) = known.find(|repository| repository.destination == destination) {
        return Ok(same.name.clone());
    }
    let name = format!("{}.{backup}", usual.name);
    all.push(Repository { name: name.clone(), destination });
    let change = format!("becomes the repository {name} of {}", cloud.metadata.name);
    cloud.validate(PROFILES).map_err(|invalid| location.refusal(format!("{change}: {invalid}")))?;
    location.note(change);
    Ok(name)
}

fn add_schedule(
    spec: &Section<'_>,
    cluster: &str,
    cloud: Option<&mut DatabaseCluster>,
) -> Result<(), Invalid> {
    let recurrence = spec.get("recurrence");
    let recurring = recurrence.section()?;
    let when = recurring.get("schedule");
    let saved = recurring.get("maxSaved");
    let (schedule, time_zone) = schedule::convert(&when)?;
    let Some(cloud) = cloud else {
        return Err(recurrence.refusal(format!(
            "a schedule is part of its cluster; convert this together with the SolrCloud \
             {cluster}, in one namespace, or give the DatabaseCluster a spec.backup with the \
             schedule {schedule:?}"
        )));
    };
    if cloud.spec.backup.is_some() {
        let problem =
            format!("another SolrBackup of {cluster} recurs, and it has one schedule; keep one");
        return Err(recurrence.refusal(problem));
    }
    let count = saved.read()?.unwrap_or(5);
    if count == 0 {
        return Err(saved.refusal("the last good backup is always kept; use 1 or more"));
    }
    let location = spec.get("location");
    let repository = repository(&spec.get("repositoryName"), cloud)?;
    let place = repositories::relocate(&repository.destination, &location)?;
    // Retention applies to a whole archive. Scheduled backups get their own, so that it never
    // deletes the one-off backups in the repository.
    let destination = Destination { url: format!("{place}/{cluster}-scheduled"), ..place };
    destination.validate("").map_err(|invalid| location.refusal(invalid.problem))?;
    // Quorate expires backups by age, but keeps the newest `min_count`. With the smallest age, only
    // that count matters.
    let max_age = Period::try_from("1s".to_owned()).ok();
    let retention = Some(Retention { max_age, min_count: Some(count) });
    let policy = BackupPolicy { destination, schedule: Some(schedule), time_zone, retention };
    policy.schedule().map_err(|invalid| when.refusal(invalid.problem))?;
    spec.get("collections").drop_with_note("a schedule backs up every collection");
    recurrence.note(format!("becomes spec.backup of {cluster}, into {}", policy.destination));
    cloud.spec.backup = Some(policy);
    Ok(())
}
