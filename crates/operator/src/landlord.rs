//! One cluster's `LogicalDatabase`s, one at a time and apart from its conductor. The primary's agent
//! runs the SQL.

mod visit;

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use quorate_api::{Condition, LogicalDatabase};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use self::visit::Visit;
use crate::dispatch::{Context, is_newer};
use crate::{Obstacle, StoreError};

/// Secrets are not watched, and neither is what users do in SQL.
const AT_EASE: Duration = Duration::from_secs(60);
const ALERT: Duration = Duration::from_secs(2);

type Known = watch::Sender<Vec<LogicalDatabase>>;

pub(crate) struct Landlord {
    known: Known,
    _task: AbortOnDropHandle<()>,
}

/// Only a new spec or a deletion is worth a round. The status is our own.
fn note(known: &Known, new: LogicalDatabase) {
    known.send_if_modified(|all| {
        let Some(old) = all.iter_mut().find(|it| it.metadata.uid == new.metadata.uid) else {
            all.push(new);
            return true;
        };
        let asked = |it: &LogicalDatabase| (it.metadata.generation, it.metadata.deletion_timestamp);
        is_newer(&new.metadata, &old.metadata) && asked(&new) != asked(&std::mem::replace(old, new))
    });
}

impl Landlord {
    pub fn start(context: Context) -> Self {
        let known = Known::default();
        let (shared, mut changes) = (known.clone(), known.subscribe());
        let task = tokio::spawn(async move {
            loop {
                context.leads.clone().wait_for(|leads| *leads).await.ok();
                let (all, mut pause) = (changes.borrow_and_update().clone(), AT_EASE);
                for it in all {
                    match AssertUnwindSafe(see_to(&context, &shared, &it)).catch_unwind().await {
                        Ok(Ok(true)) => continue,
                        Ok(Ok(false) | Err(StoreError::Conflict(_))) => {}
                        failed => {
                            tracing::warn!(database = it.metadata.name, error = ?failed.ok(), "cannot reconcile the LogicalDatabase")
                        }
                    }
                    pause = ALERT;
                }
                timeout(pause, changes.changed()).await.ok();
            }
        });
        Self { known, _task: AbortOnDropHandle::new(task) }
    }

    pub fn insert(&self, database: LogicalDatabase) {
        note(&self.known, database);
    }

    /// Says whether any are left.
    pub fn remove(&self, uid: &str) -> bool {
        self.known
            .send_if_modified(|all| all.extract_if(.., |it| it.metadata.uid == uid).count() > 0);
        !self.known.borrow().is_empty()
    }
}

/// Says whether there is nothing more to do for it.
async fn see_to(
    context: &Context,
    known: &Known,
    listed: &LogicalDatabase,
) -> Result<bool, StoreError> {
    // Data is dropped on this reading, so it is the store's own.
    let stored = context.store.get::<LogicalDatabase>(&listed.metadata.key()).await?;
    let Some(own) = stored.filter(|it| it.metadata.uid == listed.metadata.uid) else {
        return Ok(true);
    };
    let all = known.borrow().clone();
    let before = own.status.clone();
    let mut visit = Visit { context, all: &all, own, is_missing: false };
    let outcome = match visit.own.metadata.deletion_timestamp {
        None => visit.provide().await,
        Some(_) => match visit.clear().await {
            Ok(()) => return context.store.set_finalizer(&visit.own, false).await.map(|_| true),
            failure => failure,
        },
    };
    let (holds, reason, message) = match outcome {
        Ok(()) => (
            true,
            "Ready",
            format!(
                "{:?} logs in to {:?} with the Secret {}.",
                listed.owner(),
                listed.database(),
                listed.secret().name
            ),
        ),
        Err(Obstacle::Blocked(why)) if visit.is_missing => (false, LogicalDatabase::MISSING, why),
        Err(Obstacle::Blocked(why)) => (false, LogicalDatabase::REFUSED, why),
        Err(Obstacle::Failed(why)) => (false, "Failed", why),
        Err(Obstacle::Waiting(why)) => (false, "Waiting", why),
    };
    let (mut own, status) = (visit.own, if holds { "True" } else { "False" });
    let observed_generation = own.metadata.generation;
    let conditions = &mut own.status.get_or_insert_default().conditions;
    let since = conditions.iter().find(|it| it.status == status).map(|it| it.last_transition_time);
    let last_transition_time =
        since.unwrap_or(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default());
    let [kind, status, reason] = [Condition::READY, status, reason].map(str::to_owned);
    *conditions = vec![Condition {
        kind,
        status,
        reason,
        message,
        observed_generation,
        last_transition_time,
    }];
    if own.status != before {
        own = context.store.swap_status(&own).await?;
    }
    note(known, own);
    Ok(holds)
}
