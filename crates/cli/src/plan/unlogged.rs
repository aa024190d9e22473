//! Warns before a change empties unlogged tables. An engine that has them empties them whenever the
//! primary stops or changes.

use std::time::Duration;

use quorate_api::{DatabaseCluster, OperationSpec};
use quorate_engines::{Dialect, unlogged_tables};

use crate::error::Error;
use crate::lookup;
use crate::target::Target;
use crate::terminal::{confirm, note};

const DEADLINE: Duration = Duration::from_secs(30);

/// Asks before a change that would lose unlogged rows, unless `yes` is set.
pub async fn confirm_loss(
    yes: bool,
    target: &dyn Target,
    stored: &DatabaseCluster,
    next: &DatabaseCluster,
    action: Option<&OperationSpec>,
) -> Result<(), Error> {
    if yes {
        return Ok(());
    }
    lost_by(target, stored, next, action).await.map_or(Ok(()), |loss| confirm(yes, &loss))
}

/// Asks before the primary is stopped with unlogged rows, unless `yes` is set.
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

/// Describes the unlogged rows that going from `stored` to `next` would lose, if any.
pub async fn lost_by(
    target: &dyn Target,
    stored: &DatabaseCluster,
    next: &DatabaseCluster,
    action: Option<&OperationSpec>,
) -> Option<String> {
    let stored = &lookup::with_accepted_spec(stored);
    if !stops_primary(target, stored, next, action).await {
        return None;
    }
    lost_by_stopping(target, stored).await
}

/// Describes the unlogged rows that the cluster would lose if its primary stopped, if any.
async fn lost_by_stopping(target: &dyn Target, cluster: &DatabaseCluster) -> Option<String> {
    running_primary(cluster)?;
    let name = &cluster.metadata.name;
    let search = async {
        let keys = lookup::keyring(&*target.store(), cluster).await?;
        let (address, _) = target.primary_address(cluster, lookup::profile(cluster)?).await?;
        unlogged_tables(&address, &keys).await.map_err(Error::failed)
    };
    match tokio::time::timeout(DEADLINE, search)
        .await
        .unwrap_or_else(|late| Err(Error::failed(late)))
    {
        Ok(tables) => describe(name, &tables),
        // An unhealthy primary may be the reason for the change, so this failure does not block it.
        Err(error) => {
            note(format!(
                "note: any unlogged tables of {name} will be emptied; cannot list them: {error}"
            ));
            None
        }
    }
}

/// The primary's name, if it is running and its engine has unlogged tables.
fn running_primary(cluster: &DatabaseCluster) -> Option<&str> {
    let is_affected = Dialect::of(&cluster.spec.engine).is_some_and(Dialect::has_unlogged_tables);
    cluster.status.as_ref()?.primary.as_deref().filter(|_| is_affected && !cluster.spec.stopped)
}

async fn stops_primary(
    target: &dyn Target,
    stored: &DatabaseCluster,
    next: &DatabaseCluster,
    action: Option<&OperationSpec>,
) -> bool {
    let (Some(primary), Ok(profile)) = (running_primary(stored), lookup::profile(next)) else {
        return false;
    };
    if let Some(action) = action {
        let names_primary = action.named_members().iter().any(|(_, member)| *member == primary);
        if action.switchover.is_some() {
            return !names_primary;
        }
        if action.rebuild.is_some() || action.resolve.is_some() {
            return names_primary;
        }
        if action.restart.is_some() {
            return true;
        }
    }
    let stays = next.members().iter().any(|member| member.name(&next.metadata.name) == primary);
    if next.spec.stopped || !stays || target.replaces_members(stored, next, profile) {
        return true;
    }
    if next.spec.parameters == stored.spec.parameters {
        return false;
    }
    let seen = lookup::observe(target, stored).await.unwrap_or_default();
    let effects = super::preview_settings(target, stored, next, &seen).await;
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
