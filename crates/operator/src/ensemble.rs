//! The ensemble that a cluster makes for itself. It is a cluster like any other, with a conductor of
//! its own, and only its spec is written here.

use std::collections::HashMap;
use std::sync::Arc;

use quorate_api::{
    ClusterSpec, Condition, DatabaseCluster, EventType, Key, Patch, Phase, Resource,
};
use quorate_planner::{EventDraft, View};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::Obstacle;
use crate::admission::Admitted;
use crate::announcer::Announcer;
use crate::dispatch::Context;
use crate::worker::Worker;

/// The cluster's own part of the ensemble's tree.
const ROOT: &str = "/solr";

/// Every such ensemble as last seen, by its owner.
pub(crate) type Ensembles = watch::Sender<HashMap<Key, Arc<DatabaseCluster>>>;

#[derive(Clone, PartialEq)]
struct Wish {
    wanted: Box<DatabaseCluster>,
    /// Somebody else's change to the ensemble makes it a new wish.
    found: Option<(String, Option<i64>)>,
}

/// Keeps one cluster's ensemble as that cluster's spec says.
pub(crate) struct Patron {
    all: Ensembles,
    worker: Worker<Wish>,
    wanted: Option<Box<DatabaseCluster>>,
    found: Option<Arc<DatabaseCluster>>,
}

impl Patron {
    pub fn start(context: &Context) -> Self {
        let shared = context.clone();
        let worker = Worker::start(move |Wish { wanted, .. }| {
            let context = shared.clone();
            async move { ensure(&context, *wanted).await }
        });
        Self { all: context.ensembles.clone(), worker, wanted: None, found: None }
    }

    /// Looks at the ensemble afresh, and gives its connection string while it is as it should be.
    pub fn look(&mut self, Admitted { cluster, profile, .. }: &Admitted) -> Option<String> {
        self.wanted = cluster.own_ensemble(profile).map(Box::new);
        self.found =
            self.wanted.as_ref().and(self.all.borrow().get(&cluster.metadata.key()).cloned());
        let status = self.found.as_ref()?.status.as_ref().filter(|_| self.is_in(Phase::Ready))?;
        let hosts: Option<Vec<_>> =
            status.members.iter().map(|it| Some(it.address.as_ref()?.to_string())).collect();
        Some(hosts?.join(",") + ROOT)
    }

    /// It is made once the owner has members, because from then on that is not deleted unnoticed.
    /// It stops after they have.
    pub fn give(&mut self, view: &View, acts: bool) {
        let Some(wanted) = &mut self.wanted else { return };
        wanted.spec.stopped =
            view.goal.stopped && view.existing.values().all(|it| it.instance.is_none());
        let found = self.found.as_ref().map(|it| (it.metadata.uid.clone(), it.metadata.generation));
        let is_due = acts && (found.is_some() || !view.existing.is_empty());
        self.worker.wish(is_due.then(|| Wish { wanted: wanted.clone(), found }));
    }

    fn is_in(&self, phase: Phase) -> bool {
        self.wanted.as_ref().zip(self.found.as_ref()).is_some_and(|(wanted, found)| {
            let status = found
                .status
                .as_ref()
                .filter(|it| it.observed_generation == found.metadata.generation);
            let spec = ClusterSpec { stopped: phase == Phase::Stopped, ..wanted.spec.clone() };
            status.is_some_and(|it| it.phase == phase) && edit(&found.spec, &spec).is_empty()
        })
    }

    /// What keeps the ensemble from being as its owner needs it.
    pub fn problem(&self, stopped: bool) -> Option<Obstacle> {
        let name = &self.wanted.as_ref()?.metadata.name;
        if stopped && self.found.is_none()
            || self.is_in(if stopped { Phase::Stopped } else { Phase::Ready })
        {
            return None;
        }
        self.worker.problem(|wish| self.worker.wishes(wish)).or_else(|| {
            let status = self.found.as_ref().and_then(|it| it.status.as_ref());
            let Some(status) =
                status.filter(|it| !matches!(it.phase, Phase::Ready | Phase::Stopped))
            else {
                return Some(Obstacle::Waiting(format!("Waiting for its ensemble {name}.")));
            };
            let words = format!("Its ensemble {name} is {:?}: {}", status.phase, status.message);
            Some(match status.phase {
                _ if status.is(Condition::STALLED) => Obstacle::Blocked(words),
                Phase::Degraded | Phase::Unavailable => Obstacle::Failed(words),
                _ => Obstacle::Waiting(words),
            })
        })
    }
}

/// The merge patch from one value to another.
fn difference(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return new.clone() };
    let changed = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    let at = |all: &Patch, key: &str| all.get(key).cloned().unwrap_or_default();
    changed.map(|key| (key.clone(), difference(&at(old, key), &at(new, key)))).collect()
}

/// The other fields, such as its parameters, are the user's.
fn edit(stored: &ClusterSpec, wanted: &ClusterSpec) -> Patch {
    let mut patch: Patch =
        serde_json::from_value(difference(&json!(stored), &json!(wanted))).unwrap_or_default();
    patch.retain(|field, _| DatabaseCluster::OWNED_FIELDS.contains(&field.as_str()));
    patch
}

/// Says which fields were set from the owner's spec, since that may undo an edit by hand. A stop and
/// a start have their own events.
fn notice(owner: &str, patch: &Patch) -> Option<EventDraft> {
    let fields: Vec<_> =
        patch.keys().map(String::as_str).filter(|field| *field != "stopped").collect();
    let message = format!(
        "Set {} as spec.solr.zookeeper of {owner} says. Make such changes there.",
        fields.join(", ")
    );
    (!fields.is_empty()).then_some(EventDraft {
        kind: EventType::Normal,
        reason: "OwnerApplied",
        message,
    })
}

async fn ensure(context: &Context, wanted: DatabaseCluster) -> Result<(), Obstacle> {
    let store = &context.store;
    let Some(stored) = store.get::<DatabaseCluster>(&wanted.metadata.key()).await? else {
        return Ok(store.apply(&Resource::Cluster(wanted)).await.map(drop)?);
    };
    if stored.owner() != wanted.owner() {
        return Err(Obstacle::Blocked(format!(
            "Cluster {} exists, and is not this one's ensemble. Name it in \
             spec.solr.zookeeper.connectionString, or give this cluster another name.",
            stored.metadata.name
        )));
    }
    let patch = edit(&stored.spec, &wanted.spec);
    if !patch.is_empty() && stored.metadata.deletion_timestamp.is_none() {
        store.swap_spec(&stored, &patch).await?;
        if let Some(notice) = wanted.owner().and_then(|owner| notice(&owner.name, &patch)) {
            Announcer::start(context, &stored).say(notice);
        }
    }
    Ok(())
}

/// Takes one step toward deleting the ensemble of a deleted cluster, and names it while it is there.
/// Until now its data was to be kept, whoever deleted it.
pub(crate) async fn remove(
    context: &Context,
    owner: &DatabaseCluster,
) -> Result<Option<String>, Obstacle> {
    let found = context.store.get::<DatabaseCluster>(&owner.ensemble_key()).await?;
    let Some(found) = found.filter(|it| it.owner() == Some(owner.metadata.key())) else {
        return Ok(None);
    };
    if found.spec.deletes_data() != owner.spec.deletes_data() {
        let patch =
            Patch::from_iter([("deletionPolicy".to_owned(), json!(owner.spec.deletion_policy))]);
        context.store.swap_spec(&found, &patch).await?;
    } else if found.metadata.deletion_timestamp.is_none() {
        context.store.delete(&found).await?;
    }
    Ok(Some(found.metadata.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_owner_drops_goes_and_what_a_user_set_stays() {
        let spec = |fields| serde_json::from_value::<ClusterSpec>(fields).unwrap();
        let stored = spec(
            json!({"engine": "zookeeper", "parameters": {"snapCount": 9}, "podTemplate": {"a": 1, "b": 2}}),
        );
        let wanted = spec(json!({"engine": "zookeeper", "podTemplate": {"b": 2}}));
        assert_eq!(json!(edit(&stored, &wanted)), json!({"podTemplate": {"a": null}}));
        let said = notice("search", &edit(&stored, &wanted)).unwrap().message;
        assert!(said.starts_with("Set podTemplate as spec.solr.zookeeper of search"), "{said}");
    }
}
