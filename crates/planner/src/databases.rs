//! A cluster's `LogicalDatabase`s: which resource gets a database, what may be created or dropped,
//! and what the status says.
//!
//! A resource's claim is stored before anything is created. So a later pass can finish the work, and
//! a database or a user that belongs to somebody else is never changed or dropped.

mod ownership;
mod secret;

use jiff::Timestamp;
use quorate_api::{
    Condition, DatabaseAndOwner, DatabaseCluster, DatabaseState, EngineProfile, LogicalDatabase,
    Ordinal,
};

pub use self::ownership::{check_names, password_source, valid_others};
pub use self::secret::{SecretWrite, choose_password, is_generated, secret_write};
use crate::Obstacle;
use crate::conditions::Conditions;
use crate::shared::events::{EventDraft, normal, warning};

/// Why a `LogicalDatabase` is not ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotReady {
    /// The database was created in this cluster's data, and is gone. The text says what to do.
    Missing(String),
    /// Anything else.
    Obstacle(Obstacle),
}

impl From<Obstacle> for NotReady {
    fn from(obstacle: Obstacle) -> Self {
        Self::Obstacle(obstacle)
    }
}

/// Checks that the operator may run SQL on the cluster now.
pub fn check_running(cluster: &DatabaseCluster) -> Result<(), Obstacle> {
    let name = &cluster.metadata.name;
    if cluster.spec.stopped {
        Err(Obstacle::Waiting(format!("Waiting until {name} is started.")))
    } else if cluster.is_paused() {
        Err(Obstacle::Waiting(format!("Waiting until {name} is no longer paused.")))
    } else {
        Ok(())
    }
}

/// The member whose agent runs the SQL.
pub fn primary(cluster: &DatabaseCluster) -> Option<Ordinal> {
    cluster.record().filter(|record| record.bootstrapped)?.primary()
}

/// Checks that the database and its owner may be created or adopted, given what was `found` on the
/// server. `has_secret` says whether the password in `wanted` was in the resource's Secret already.
pub fn check_can_create(
    database: &LogicalDatabase,
    others: &[LogicalDatabase],
    cluster: &DatabaseCluster,
    wanted: &DatabaseAndOwner,
    found: &DatabaseState,
    has_secret: bool,
) -> Result<(), NotReady> {
    check_not_dropped(database, cluster, found)?;
    // Whoever has a Secret that logs in owns the database, as after a deletion that kept both.
    let is_ours = database.is_claimed() || database.spec.adopt || has_secret && found.logs_in;
    // A user that another resource has claimed is shared with it, and is no stranger's.
    let is_owner_shared = ownership::co_owner(database, others).is_some();
    let foreign = DatabaseState { has_owner: found.has_owner && !is_owner_shared, ..*found };
    match foreign.refuse_creation(wanted, is_ours, "spec.adopt") {
        Some(why) => Err(Obstacle::Blocked(format!("On {}, {why}", cluster.metadata.name)).into()),
        None => Ok(()),
    }
}

/// A database is created only once in the same data. An empty one in its place would hide the loss,
/// and applications would begin to write into it.
fn check_not_dropped(
    database: &LogicalDatabase,
    cluster: &DatabaseCluster,
    found: &DatabaseState,
) -> Result<(), NotReady> {
    let was_created_here = created_in(database)
        .is_some_and(|identity| data_identity(cluster).as_deref() == Some(identity));
    if found.has_database || !was_created_here {
        return Ok(());
    }
    let (resource, cluster) = (&database.metadata.name, &cluster.metadata.name);
    Err(NotReady::Missing(format!(
        "The database {:?} of LogicalDatabase {resource} was dropped or renamed, and is not made \
         again. To get its data back, restore a backup from before that into a new cluster, and \
         copy the database here. To go on with an empty one, run CREATE DATABASE through \
         \"quorate connect {cluster}\".",
        database.database()
    )))
}

/// Whether a deleted resource's database is to be dropped.
pub fn should_drop(database: &LogicalDatabase, profiles: &[&EngineProfile]) -> bool {
    database.deletes_data() && database.is_claimed() && database.validate(profiles).is_ok()
}

/// Tells a cluster's data from that of another cluster of the same name. It outlasts failovers, and
/// a deletion that keeps the volumes.
pub fn data_identity(cluster: &DatabaseCluster) -> Option<String> {
    Some(cluster.record()?.origin?.to_string())
}

fn created_in(database: &LogicalDatabase) -> Option<&str> {
    database.status.as_ref()?.created_in.as_deref()
}

fn stored_conditions(database: &LogicalDatabase) -> &[Condition] {
    database.status.as_ref().map_or(&[], |status| &status.conditions)
}

/// Whether the resource is Ready without a `status.createdIn`, as an earlier release left it.
pub fn is_ready_without_created_in(database: &LogicalDatabase) -> bool {
    created_in(database).is_none()
        && stored_conditions(database).iter().any(|ready| ready.status == "True")
}

/// The resource's Ready condition after a pass with this outcome.
pub fn ready_condition(
    database: &LogicalDatabase,
    outcome: &Result<(), NotReady>,
    now: Timestamp,
) -> Condition {
    let (reason, message) = match outcome.clone() {
        Ok(()) => {
            let (owner, name, secret) = (database.owner(), database.database(), database.secret());
            ("Ready", format!("{owner:?} logs in to {name:?} with the Secret {}.", secret.name))
        }
        Err(NotReady::Missing(why)) => (LogicalDatabase::MISSING, why),
        Err(NotReady::Obstacle(Obstacle::Blocked(why))) => (LogicalDatabase::REFUSED, why),
        Err(NotReady::Obstacle(Obstacle::Failed(why))) => ("Failed", why),
        Err(NotReady::Obstacle(Obstacle::Waiting(why))) => ("Waiting", why),
    };
    let stored = stored_conditions(database);
    let conditions = Conditions { stored, generation: database.metadata.generation, now };
    conditions.condition(Condition::READY, outcome.is_ok(), reason, &message)
}

/// The warning that a database is gone, unless its stored status says so already.
pub fn missing_event(database: &LogicalDatabase, not_ready: &NotReady) -> Option<EventDraft> {
    let NotReady::Missing(message) = not_ready else { return None };
    let is_known =
        stored_conditions(database).iter().any(|ready| ready.reason == LogicalDatabase::MISSING);
    (!is_known).then(|| warning("DatabaseMissing", message.clone()))
}

/// The event that says what the operator has changed on a server that it `found` in this state.
pub fn created_event(database: &LogicalDatabase, found: &DatabaseState) -> EventDraft {
    let (resource, name, owner) = (&database.metadata.name, database.database(), database.owner());
    let existed_before = created_in(database).is_some();
    let say = |what: String| format!("LogicalDatabase {resource}: {what}.");
    if !found.has_database && existed_before {
        let what = format!("the cluster has new data without {name:?}, so that was made, empty");
        warning("DatabaseCreated", say(what))
    } else if !found.has_database {
        normal("DatabaseCreated", say(format!("made the database {name:?} for {owner:?}")))
    } else if !found.has_owner && existed_before {
        warning("DatabaseOwnerSet", say(format!("the user {owner:?} was gone, and was made again")))
    } else {
        let secret = database.secret().name;
        let what = format!("gave {owner:?} its rights, and the password of the Secret {secret}");
        normal("DatabaseOwnerSet", say(what))
    }
}
