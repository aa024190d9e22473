//! Which resource gets a database, a Secret or an owner's password when several name the same one.

use quorate_api::{EngineProfile, LogicalDatabase};

use crate::Obstacle;

/// The lower rank wins: a resource that has stored its claim, and then the oldest.
fn rank(database: &LogicalDatabase) -> impl Ord {
    (!database.is_claimed(), database.metadata.creation_timestamp, &database.metadata.name)
}

/// The `others` of the decisions about `database`: the other valid resources among `all` those of
/// its cluster.
pub fn valid_others(
    database: &LogicalDatabase,
    mut all: Vec<LogicalDatabase>,
    profiles: &[&EngineProfile],
) -> Vec<LogicalDatabase> {
    all.retain(|other| {
        other.metadata.uid != database.metadata.uid && other.validate(profiles).is_ok()
    });
    all
}

/// Checks that no resource of lower rank has the same database, or the same Secret for another owner.
pub fn check_names(database: &LogicalDatabase, others: &[LogicalDatabase]) -> Result<(), Obstacle> {
    for other in others.iter().filter(|other| rank(other) < rank(database)) {
        let taken = if other.database() == database.database() {
            format!("the database {:?}", database.database())
        } else if other.secret() == database.secret() && other.owner() != database.owner() {
            format!("the Secret {}", database.secret().name)
        } else {
            continue;
        };
        let winner = &other.metadata.name;
        return Err(Obstacle::Blocked(format!("LogicalDatabase {winner} has {taken} already.")));
    }
    Ok(())
}

/// The first other resource that has claimed the same owner.
pub(super) fn co_owner<'a>(
    database: &LogicalDatabase,
    others: &'a [LogicalDatabase],
) -> Option<&'a LogicalDatabase> {
    others
        .iter()
        .filter(|other| other.is_claimed() && other.owner() == database.owner())
        .min_by_key(|other| rank(other))
}

/// The resource whose password this one has to use, because they share an owner and a user has only
/// one password.
pub fn password_source<'a>(
    database: &LogicalDatabase,
    others: &'a [LogicalDatabase],
) -> Option<&'a LogicalDatabase> {
    co_owner(database, others).filter(|other| rank(other) < rank(database))
}
