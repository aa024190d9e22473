//! PostgreSQL empties its unlogged tables whenever the primary stops or changes.

use std::time::Duration;

use quorate_api::{DatabaseCluster, OperationSpec};
use quorate_engines::{Dialect, unlogged_tables};

use crate::error::Error;
use crate::terminal::{confirm, note};
use crate::{Target, TargetError, lookup};

const DEADLINE: Duration = Duration::from_secs(30);

/// Asks before a change that would lose unlogged rows, unless the answer is known to be `yes`.
pub async fn confirm_loss(
    yes: bool,
    target: &dyn Target,
    stored: &DatabaseCluster,
    next: &DatabaseCluster,
    act: Option<&OperationSpec>,
) -> Result<(), Error> {
    if yes {
        return Ok(());
    }
    lost_by(target, stored, next, act).await.map_or(Ok(()), |loss| confirm(yes, &loss))
}

/// Asks before the primary is stopped with unlogged rows, unless the answer is known to be `yes`.
pub async fn confirm_stop(
    yes: bool,
    target: &dyn Target,
    cluster: &DatabaseCluster,
) -> Result<(), Error> {
    if yes {
        return Ok(());
    }
    lost_by_stopping(target, cluster).await.map_or(Ok(()), |loss| confirm(yes, &loss))
}

/// The unlogged rows that going from `stored` to `next` by that act would lose, in a sentence.
pub async fn lost_by(
    target: &dyn Target,
    stored: &DatabaseCluster,
    next: &DatabaseCluster,
    act: Option<&OperationSpec>,
) -> Option<String> {
    let stored = &lookup::in_force(stored);
    if !stops_primary(target, stored, next, act).await {
        return None;
    }
    lost_by_stopping(target, stored).await
}

/// The unlogged rows that the cluster would lose if its primary stopped, in a sentence.
async fn lost_by_stopping(target: &dyn Target, cluster: &DatabaseCluster) -> Option<String> {
    running_primary(cluster)?;
    let name = &cluster.metadata.name;
    let search = async {
        let keys = lookup::keyring(&*target.store(), cluster).await?;
        let (address, _) = target.way_to_primary(cluster, lookup::profile(cluster)?).await?;
        Ok::<_, TargetError>(unlogged_tables(&address, &keys).await?)
    };
    match tokio::time::timeout(DEADLINE, search).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(tables) => describe(name, &tables),
        // A sick primary may be the very reason for the change, so this does not stop it.
        Err(error) => {
            note(format!(
                "note: any unlogged tables of {name} will be emptied; cannot list them: {error}"
            ));
            None
        }
    }
}

fn running_primary(cluster: &DatabaseCluster) -> Option<&str> {
    let is_affected = Dialect::of(&cluster.spec.engine).is_some_and(Dialect::has_unlogged_tables);
    cluster.status.as_ref()?.primary.as_deref().filter(|_| is_affected && !cluster.spec.stopped)
}

async fn stops_primary(
    target: &dyn Target,
    stored: &DatabaseCluster,
    next: &DatabaseCluster,
    act: Option<&OperationSpec>,
) -> bool {
    let (Some(primary), Ok(profile)) = (running_primary(stored), lookup::profile(next)) else {
        return false;
    };
    if let Some(act) = act {
        let names_primary = act.named_members().iter().any(|(_, member)| *member == primary);
        if act.switchover.is_some() {
            return !names_primary;
        }
        if act.rebuild.is_some() || act.resolve.is_some() {
            return names_primary;
        }
        if act.restart.is_some() {
            return true;
        }
    }
    let stays = next.members().iter().any(|member| member.name(&next.metadata.name) == primary);
    if next.spec.stopped || !stays || target.replaces(stored, next, profile) {
        return true;
    }
    if next.spec.parameters == stored.spec.parameters {
        return false;
    }
    let seen = lookup::observe(target, stored).await.unwrap_or_default();
    let effects = super::weigh(target, stored, next, &seen).await;
    effects
        .is_none_or(|effects| !effects.at_restart.is_empty() || !effects.primary_first.is_empty())
}

fn describe(cluster: &str, tables: &[String]) -> Option<String> {
    let list = quorate_engines::dump::some_of(tables);
    (!tables.is_empty()).then(|| {
        format!(
            "These unlogged tables of {cluster} have rows, and will be emptied: {list}. \
             To keep a table's rows, run \"ALTER TABLE … SET LOGGED\" first."
        )
    })
}
