//! The life of the operation that runs now: its start, its patch of the spec, its timeout and its end.
//!
//! A patch is worked out once, and stored in the operation's status before it is applied. So an
//! operator that takes over applies the same patch, and never a second one.

use std::time::Duration;

use jiff::Timestamp;
use quorate_api::{
    DatabaseOperation, OperationPhase, OperationSpec, OperationStatus, Ordinal, Patch, Settings,
};

use super::{NOTHING_CHANGED, has_started, in_phase, with_status};
use crate::{
    Admitted, ClusterReport, Obstacle, Precondition, Request, RequestedAction, View, outcome,
    status,
};

/// The operation that runs now, on its cluster.
#[derive(Clone, Copy, Debug)]
pub struct CurrentOperation<'a> {
    /// The operation as it is stored.
    pub operation: &'a DatabaseOperation,
    /// The cluster that it acts on.
    pub admitted: &'a Admitted,
    /// The time by the wall clock.
    pub now: Timestamp,
}

/// What the operator is to do for the current operation.
#[derive(Debug, PartialEq)]
pub enum NextAction {
    /// Store the status that this copy of the operation has.
    StoreStatus(Box<DatabaseOperation>),
    /// Merge this patch into the cluster's spec.
    PatchSpec(Patch),
    /// Nothing, until something changes.
    Wait,
}

/// How far the operator has come with the work that an operation may wait for. Each part is `None`
/// until its result is known.
#[derive(Clone, Debug, Default)]
pub struct PlatformProgress {
    /// Whether the members and the endpoints are as the spec and the record say.
    pub members: Option<Result<(), Obstacle>>,
    /// Whether the volumes have the spec's size.
    pub volumes: Option<Result<(), Obstacle>>,
    /// Whether the passwords that the current operation asked for are in force.
    pub rotation: Option<Result<(), Obstacle>>,
    /// Whether the endpoints lead exactly where the latest routes say.
    pub are_routes_applied: bool,
}

/// Where an operation is in its life.
enum Step {
    /// The operator can act without a look at the members.
    Act(NextAction),
    /// A canary tries the new settings, and the spec does not have them yet.
    AwaitCanary,
    /// The spec is as the operation wants it, and the cluster is on its way there.
    AwaitOutcome,
}

impl CurrentOperation<'_> {
    /// The settings that a canary is to try before the spec gets them. If the server refuses them,
    /// the spec stays as it was.
    pub fn canary_settings(&self) -> Option<Settings> {
        if self.operation.spec.reconfigure.is_none() || self.is_abandoned() {
            return None;
        }
        let status = self.status();
        let unapplied_patch = status.patch().filter(|_| status.cluster_generation.is_none())?;
        Some(self.admitted.cluster.spec.patched(&unapplied_patch).ok()?.parameters)
    }

    /// What the operation asks of [`crate::plan`], once its start is stored.
    pub fn request(&self) -> Option<Request> {
        if !has_started(self.operation) {
            return None;
        }
        let spec = &self.operation.spec;
        let member =
            spec.named_members().pop().and_then(|(_, name)| Ordinal::of(&spec.cluster, name));
        let action = match spec {
            OperationSpec { switchover: Some(_), .. } => RequestedAction::Switchover(member),
            OperationSpec { recover: Some(_), .. } => RequestedAction::Recover(member?),
            OperationSpec { rebuild: Some(_), .. } => RequestedAction::Rebuild(member?),
            OperationSpec { resolve: Some(resolve), .. } => {
                RequestedAction::Resolve(member?, resolve.policy)
            }
            OperationSpec { restart: Some(_), .. } => RequestedAction::Restart,
            OperationSpec { reconfigure: Some(_), .. } => RequestedAction::Reconfigure,
            OperationSpec { upgrade: Some(_), .. } => RequestedAction::Upgrade,
            OperationSpec { expand_volume: Some(_), .. } => RequestedAction::Expand,
            OperationSpec { rotate_passwords: Some(_), .. } => RequestedAction::Rotate,
            // The rest only edit the cluster's spec. Every field is named, so that a new operation
            // does not compile until it is mapped.
            OperationSpec {
                cluster: _,
                cancel: _,
                timeout: _,
                scale: _,
                set_resources: _,
                stop: _,
                start: _,
                switchover: None,
                recover: None,
                rebuild: None,
                resolve: None,
                restart: None,
                reconfigure: None,
                upgrade: None,
                expand_volume: None,
                rotate_passwords: None,
            } => RequestedAction::Converge,
        };
        let id = self.operation.metadata.uid.clone();
        Some(Request { id, action, cancelled: self.is_abandoned() })
    }

    /// Decides what to do next. The view must be one for which there is nothing to plan.
    pub fn next_action(
        &self,
        view: &View,
        report: &ClusterReport,
        platform: &PlatformProgress,
    ) -> NextAction {
        if self.admitted.cluster.is_paused() {
            let is_cancelled = self.operation.spec.cancel;
            let phase =
                if is_cancelled { OperationPhase::Cancelled } else { self.operation.phase() };
            return self.store(in_phase(self.operation, phase, status::paused_message()));
        }
        let precondition = match self.step() {
            Err(why) => return self.end(OperationPhase::Failed, why),
            Ok(Step::Act(action)) => return action,
            Ok(Step::AwaitOutcome) => precondition(view, platform),
            // The operation must not succeed before the spec has its settings.
            Ok(Step::AwaitCanary) => match precondition(view, platform) {
                Precondition::Done => Precondition::Pending(String::new()),
                unfinished => unfinished,
            },
        };
        let cluster = &self.admitted.cluster.metadata.name;
        let Some(outcome) = outcome(cluster, view, report, &precondition) else {
            return NextAction::Wait;
        };
        // Whoever waits for the operation connects next, and has to reach the right member.
        if outcome.phase == OperationPhase::Succeeded && !platform.are_routes_applied {
            return NextAction::Wait;
        }
        self.store(self.with_outcome(outcome))
    }

    /// The operation as it is to be stored after the store has refused its patch for good.
    pub fn after_refused_patch(&self, why: String) -> DatabaseOperation {
        in_phase(self.operation, OperationPhase::Failed, why)
    }

    fn status(&self) -> OperationStatus {
        self.operation.status.clone().unwrap_or_default()
    }

    /// Whether the user has cancelled the operation, or its time is up.
    fn is_abandoned(&self) -> bool {
        let age = |start| Duration::try_from(self.now.duration_since(start)).ok();
        let age = self.status().started_at.and_then(age);
        self.operation.spec.cancel || age.is_some_and(|age| age > self.operation.spec.time_limit())
    }

    fn store(&self, next: DatabaseOperation) -> NextAction {
        if next.status == self.operation.status {
            NextAction::Wait
        } else {
            NextAction::StoreStatus(next.into())
        }
    }

    fn end(&self, phase: OperationPhase, message: String) -> NextAction {
        self.store(self.with_outcome(OperationStatus { phase, message, ..self.status() }))
    }

    /// An error is the reason why the operation fails.
    fn step(&self) -> Result<Step, String> {
        self.check_can_run()?;
        if !has_started(self.operation) {
            return self.start().map(Step::Act);
        }
        let status = self.status();
        let Some(patch) = status.patch() else { return Ok(Step::AwaitOutcome) };
        let cluster = &self.admitted.cluster;
        if status.cluster_generation.is_none() {
            self.apply(patch)
        } else if status.cluster_generation > cluster.metadata.generation {
            // The patch is stored, and the watch has yet to deliver the cluster that has it.
            Ok(Step::Act(NextAction::Wait))
        } else if cluster.spec.has(&patch) {
            Ok(Step::AwaitOutcome)
        } else {
            Err("A later change of the spec has replaced this one.".to_owned())
        }
    }

    fn start(&self) -> Result<NextAction, String> {
        let patch = self.checked_patch()?.map(|patch| serde_json::json!(patch).to_string());
        Ok(self.store(with_status(self.operation, |status| {
            status.started_at = Some(self.now);
            status.patch = patch;
            status.message.clear();
        })))
    }

    /// The next step toward a spec that has `patch`, and a status that says so.
    fn apply(&self, patch: Patch) -> Result<Step, String> {
        let cluster = &self.admitted.cluster;
        if cluster.spec.has(&patch) {
            let generation = cluster.metadata.generation;
            let next = with_status(self.operation, |status| status.cluster_generation = generation);
            return Ok(Step::Act(self.store(next)));
        }
        if self.is_abandoned() {
            let message = "The spec was not changed.".to_owned();
            return Ok(Step::Act(self.end(OperationPhase::Cancelled, message)));
        }
        let proven_settings = cluster.record().map(|record| &record.rollout.settings);
        if self.canary_settings().is_some_and(|settings| Some(&settings) != proven_settings) {
            return Ok(Step::AwaitCanary);
        }
        // The cluster may have changed since the start, so the patch is checked again.
        self.checked_patch()?;
        Ok(Step::Act(NextAction::PatchSpec(patch)))
    }

    fn check_can_run(&self) -> Result<(), String> {
        let (spec, cluster) = (&self.operation.spec, &self.admitted.cluster);
        let needs_servers =
            spec.start.is_none() && spec.stop.is_none() && spec.expand_volume.is_none();
        // If the operation waited instead, it would hold up the `start` that is queued behind it.
        if cluster.spec.stopped && needs_servers {
            let name = &cluster.metadata.name;
            return Err(format!(
                "{name} is stopped. Start it with \"quorate start {name}\" first."
            ));
        }
        let is_running_switchover =
            spec.switchover.is_some() && self.operation.phase() == OperationPhase::Running;
        let accepted = cluster.record().and_then(|record| record.request.as_ref());
        let is_overtaken =
            accepted.is_some_and(|accepted| accepted.id != self.operation.metadata.uid);
        if is_running_switchover && is_overtaken {
            return Err("A recovery overtook it.".to_owned());
        }
        Ok(())
    }

    /// The operation's patch of the spec, if it has one. Fails if the operator may not apply the
    /// patch, or would refuse the spec that results.
    fn checked_patch(&self) -> Result<Option<Patch>, String> {
        let Admitted { cluster, profile, refusal } = self.admitted;
        let edit = self.operation.edit(cluster, profile);
        let Some((patch, _)) = edit.map_err(|invalid| format!("{invalid}. {NOTHING_CHANGED}"))?
        else {
            return Ok(None);
        };
        if let Some(refusal) = refusal {
            return Err(format!("{refusal} Correct it first."));
        }
        match cluster.metadata.refuse_patch(&patch) {
            Some(refusal) if !cluster.spec.has(&patch) => Err(refusal),
            _ => Ok(Some(patch)),
        }
    }

    /// A copy of the operation with this outcome, and with what the outcome means for the spec.
    fn with_outcome(&self, outcome: OperationStatus) -> DatabaseOperation {
        let OperationStatus { mut phase, mut message, mut progress, .. } = outcome;
        let (spec, cluster) = (&self.operation.spec, &self.admitted.cluster);
        let stored = self.status();
        // An abandoned operation has no members left to update, so its new count would read as if
        // it had updated them all.
        if phase == OperationPhase::Cancelled && !stored.progress.is_empty() {
            progress = stored.progress;
        }
        let mut members = cluster.status.iter().flat_map(|status| &status.members);
        let volumes_have_sizes = members.any(|member| member.volume_size.is_some());
        match phase {
            OperationPhase::Cancelled if !spec.cancel => {
                let (limit, last_message) = (spec.time_limit(), stored.message);
                phase = OperationPhase::Failed;
                message =
                    format!("It timed out after {limit:?}. {message} It was at: {last_message}");
            }
            OperationPhase::Failed if self.canary_settings().is_some() => {
                message += " The spec is unchanged.";
            }
            OperationPhase::Failed if stored.cluster_generation.is_some() => {
                message += " The spec keeps the change until you take it back.";
            }
            OperationPhase::Succeeded if spec.expand_volume.is_some() && !volumes_have_sizes => {
                message =
                    "The spec has the size. No volume here has one of its own to grow.".into();
            }
            OperationPhase::Succeeded
                if spec.rotate_passwords.is_some() && cluster.spec.brings_password() =>
            {
                let secret = cluster.admin_secret().name;
                message += &format!(
                    " The administrator's is as you gave it: change it in Secret {secret}."
                );
            }
            _ => {}
        }
        with_status(self.operation, |status| {
            status.phase = phase;
            status.message = message;
            status.progress = progress;
        })
    }
}

/// Picks the part of the platform's work that the view's request waits for. So a volume that does
/// not grow, or a Secret that is refused, holds up no unrelated operation.
fn precondition(view: &View, platform: &PlatformProgress) -> Precondition {
    let progress = match view.request.map(|request| request.action) {
        Some(RequestedAction::Expand) => &platform.volumes,
        Some(RequestedAction::Rotate) => &platform.rotation,
        _ => &platform.members,
    };
    match progress.clone() {
        None => Precondition::Pending(String::new()),
        Some(Ok(())) => Precondition::Done,
        Some(Err(Obstacle::Blocked(why))) => Precondition::Blocked(why),
        Some(Err(Obstacle::Failed(why) | Obstacle::Waiting(why))) => Precondition::Pending(why),
    }
}
