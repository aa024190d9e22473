//! Which of a cluster's `LogicalDatabase`s gets a name that several want, and what is said of one
//! whose database or owner is gone.

use quorate_api::{DatabaseCluster, DatabaseState, EngineProfile, LogicalDatabase};

use crate::shared::events::{EventDraft, normal, warning};

/// One that has made its claim comes first, and then the oldest.
fn rank(it: &LogicalDatabase) -> impl Ord {
    (!it.is_claimed(), it.metadata.creation_timestamp, &it.metadata.name)
}

fn others<'a>(
    own: &'a LogicalDatabase,
    all: &'a [LogicalDatabase],
    profiles: &'a [&'a EngineProfile],
) -> impl Iterator<Item = &'a LogicalDatabase> {
    all.iter().filter(|it| it.metadata.uid != own.metadata.uid && it.validate(profiles).is_ok())
}

/// Why it cannot have its database or its Secret, if another has.
pub fn rival(
    own: &LogicalDatabase,
    all: &[LogicalDatabase],
    profiles: &[&EngineProfile],
) -> Option<String> {
    others(own, all, profiles).filter(|it| rank(it) < rank(own)).find_map(|it| {
        let taken = match () {
            () if it.database() == own.database() => format!("the database {:?}", own.database()),
            () if it.secret() == own.secret() && it.owner() != own.owner() => {
                format!("the Secret {}", own.secret().name)
            }
            () => return None,
        };
        Some(format!("LogicalDatabase {} has {taken} already.", it.metadata.name))
    })
}

/// The first other one that has the same owner. A user has one password.
pub fn partner<'a>(
    own: &'a LogicalDatabase,
    all: &'a [LogicalDatabase],
    profiles: &'a [&'a EngineProfile],
) -> Option<&'a LogicalDatabase> {
    others(own, all, profiles)
        .filter(|it| it.is_claimed() && it.owner() == own.owner())
        .min_by_key(|it| rank(it))
}

/// The partner whose password it has to use.
pub fn senior<'a>(
    own: &'a LogicalDatabase,
    all: &'a [LogicalDatabase],
    profiles: &'a [&'a EngineProfile],
) -> Option<&'a LogicalDatabase> {
    partner(own, all, profiles).filter(|it| rank(it) < rank(own))
}

/// Tells a cluster's data from that of another cluster of the same name. It outlasts failovers, and
/// a deletion that keeps the volumes.
pub fn data_identity(cluster: &DatabaseCluster) -> Option<String> {
    Some(cluster.record()?.origin?.to_string())
}

/// Whether it is Ready, though its status does not say in which data the database was made.
pub fn was_ready_unrecorded(own: &LogicalDatabase) -> bool {
    own.status.as_ref().is_some_and(|status| {
        status.created_in.is_none() && status.conditions.iter().any(|ready| ready.status == "True")
    })
}

/// The fault of a database that was made in this cluster's data and is gone. An empty one in its
/// place would hide the loss, and applications would begin to write into it.
pub fn missing(
    own: &LogicalDatabase,
    cluster: &DatabaseCluster,
    found: &DatabaseState,
) -> Option<EventDraft> {
    let created_in = own.status.as_ref()?.created_in.as_ref()?;
    if found.has_database || data_identity(cluster).as_ref() != Some(created_in) {
        return None;
    }
    let (resource, cluster) = (&own.metadata.name, &cluster.metadata.name);
    let message = format!(
        "The database {:?} of LogicalDatabase {resource} was dropped or renamed, and is not made \
         again. To get its data back, restore a backup from before that into a new cluster, and \
         copy the database here. To go on with an empty one, run CREATE DATABASE through \
         \"quorate connect {cluster}\".",
        own.database()
    );
    Some(warning("DatabaseMissing", message))
}

/// What the operator has changed on a server that it `found` so, in order that the owner logs in.
pub fn provided(own: &LogicalDatabase, found: &DatabaseState) -> EventDraft {
    let (resource, database, owner) = (&own.metadata.name, own.database(), own.owner());
    let was_made = own.status.as_ref().is_some_and(|status| status.created_in.is_some());
    let say = |what: String| format!("LogicalDatabase {resource}: {what}.");
    if !found.has_database && was_made {
        let what =
            format!("the cluster has new data without {database:?}, so that was made, empty");
        warning("DatabaseCreated", say(what))
    } else if !found.has_database {
        normal("DatabaseCreated", say(format!("made the database {database:?} for {owner:?}")))
    } else if !found.has_owner && was_made {
        warning("DatabaseOwnerSet", say(format!("the user {owner:?} was gone, and was made again")))
    } else {
        let secret = own.secret().name;
        let what = format!("gave {owner:?} its rights, and the password of the Secret {secret}");
        normal("DatabaseOwnerSet", say(what))
    }
}
