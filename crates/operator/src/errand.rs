//! The operation at the head of the queue: its edit of the spec, and its request to the planner.
//!
//! An edit is worked out once and stored in the operation's status before it is made, so an
//! operator that takes over makes the same one, and never a second.

use jiff::Timestamp;
use quorate_api::{
    DatabaseOperation, OperationPhase, OperationSpec, OperationStatus, Ordinal, Patch, Settings,
};
use quorate_planner::{Request, RequestedAction};

use crate::admission::Admitted;
use crate::queue::{UNCHANGED, amended, has_begun, told};

pub(crate) struct Errand<'a> {
    pub operation: &'a DatabaseOperation,
    pub admitted: &'a Admitted,
}

/// What the operation needs next.
pub(crate) enum Need {
    /// To be stored like this.
    Status(Box<DatabaseOperation>),
    /// Its edit, to be made.
    Edit(Patch),
    /// The planner's word on its settings, before the spec gets them.
    Trial,
    /// The planner's word on its result.
    Outcome,
    /// News of the cluster that is on its way.
    News,
}

impl Errand<'_> {
    fn status(&self) -> OperationStatus {
        self.operation.status.clone().unwrap_or_default()
    }

    fn has_expired(&self) -> bool {
        let since = |start| Timestamp::now().duration_since(start);
        let taken = self.status().started_at.and_then(|start| since(start).try_into().ok());
        taken.is_some_and(|taken: std::time::Duration| taken > self.operation.spec.time_limit())
    }

    fn is_given_up(&self) -> bool {
        self.operation.spec.cancel || self.has_expired()
    }

    /// Its patch, while the spec has not had it.
    fn unmade(&self) -> Option<Patch> {
        let status = self.status();
        status.patch().filter(|_| status.cluster_generation.is_none())
    }

    /// Settings that are tried before the spec gets them, so that a refusal leaves it as it was.
    pub fn trial(&self) -> Option<Settings> {
        let tries = self.operation.spec.reconfigure.is_some() && !self.is_given_up();
        let patch = self.unmade().filter(|_| tries)?;
        Some(self.admitted.cluster.spec.patched(&patch).ok()?.parameters)
    }

    pub fn request(&self) -> Option<Request> {
        let spec = &self.operation.spec;
        let member = spec.named_members().pop().and_then(|(_, it)| Ordinal::of(&spec.cluster, it));
        let action = match spec {
            OperationSpec { switchover: Some(_), .. } => RequestedAction::Switchover(member),
            OperationSpec { recover: Some(_), .. } => RequestedAction::Recover(member?),
            OperationSpec { rebuild: Some(_), .. } => RequestedAction::Rebuild(member?),
            OperationSpec { resolve: Some(it), .. } => RequestedAction::Resolve(member?, it.policy),
            OperationSpec { restart: Some(_), .. } => RequestedAction::Restart,
            OperationSpec { reconfigure: Some(_), .. } => RequestedAction::Reconfigure,
            OperationSpec { upgrade: Some(_), .. } => RequestedAction::Upgrade,
            OperationSpec { expand_volume: Some(_), .. } => RequestedAction::Expand,
            OperationSpec { rotate_passwords: Some(_), .. } => RequestedAction::Rotate,
            _ => RequestedAction::Converge,
        };
        let id = self.operation.metadata.uid.clone();
        has_begun(self.operation).then(|| Request { id, action, cancelled: self.is_given_up() })
    }

    pub fn need(&self) -> Need {
        self.next().unwrap_or_else(|why| self.ended(OperationPhase::Failed, why))
    }

    fn ended(&self, phase: OperationPhase, message: String) -> Need {
        let status = OperationStatus { phase, message, ..self.status() };
        Need::Status(self.with_outcome(status).into())
    }

    fn next(&self) -> Result<Need, String> {
        let (cluster, status) = (&self.admitted.cluster, self.status());
        let store = |change: &dyn Fn(&mut OperationStatus)| {
            Ok(Need::Status(amended(self.operation, change).into()))
        };
        self.check_standing()?;
        if !has_begun(self.operation) {
            let patch = self.edit()?.map(|patch| serde_json::json!(patch).to_string());
            return store(&|status| {
                (status.started_at, status.patch) = (Some(Timestamp::now()), patch.clone());
                status.message.clear();
            });
        }
        let Some(patch) = status.patch() else { return Ok(Need::Outcome) };
        let generation = cluster.metadata.generation;
        match (status.cluster_generation, cluster.spec.has(&patch)) {
            (None, true) => store(&|status| status.cluster_generation = generation),
            (None, false) if self.is_given_up() => {
                Ok(self.ended(OperationPhase::Cancelled, "The spec was not changed.".to_owned()))
            }
            (None, false) if self.trial().is_some_and(|tried| !self.has_passed(&tried)) => {
                Ok(Need::Trial)
            }
            (None, false) => self.edit().map(|_| Need::Edit(patch)),
            (made, _) if made > generation => Ok(Need::News),
            (_, false) => Err("A later change of the spec has replaced this one.".to_owned()),
            (_, true) => Ok(Need::Outcome),
        }
    }

    fn has_passed(&self, settings: &Settings) -> bool {
        self.admitted.cluster.record().is_some_and(|record| record.rollout.settings == *settings)
    }

    /// Waiting for a start would block the operation that brings one.
    fn check_standing(&self) -> Result<(), String> {
        let (spec, cluster) = (&self.operation.spec, &self.admitted.cluster);
        let name = &cluster.metadata.name;
        let needs_servers =
            spec.start.is_none() && spec.stop.is_none() && spec.expand_volume.is_none();
        let accepted = cluster.record().and_then(|record| record.request.as_ref());
        if cluster.spec.stopped && needs_servers {
            Err(format!("{name} is stopped. Start it with \"quorate start {name}\" first."))
        } else if spec.switchover.is_some()
            && self.operation.phase() == OperationPhase::Running
            && accepted.is_some_and(|accepted| accepted.id != self.operation.metadata.uid)
        {
            Err("A recovery overtook it.".to_owned())
        } else {
            Ok(())
        }
    }

    /// Its patch, if the operator may make it and would accept the result.
    fn edit(&self) -> Result<Option<Patch>, String> {
        let Admitted { cluster, profile, refusal } = self.admitted;
        let edit = self.operation.edit(cluster, profile);
        let Some((patch, _)) = edit.map_err(|invalid| format!("{invalid}. {UNCHANGED}"))? else {
            return Ok(None);
        };
        match (refusal, cluster.metadata.refuse_patch(&patch)) {
            (Some(refusal), _) => Err(format!("{refusal} Correct it first.")),
            (_, Some(refusal)) if !cluster.spec.has(&patch) => Err(refusal),
            _ => Ok(Some(patch)),
        }
    }

    /// The operation with the planner's word on it.
    pub fn with_outcome(&self, outcome: OperationStatus) -> DatabaseOperation {
        let OperationStatus { mut phase, mut message, mut progress, .. } = outcome;
        let mut members = self.admitted.cluster.status.iter().flat_map(|status| &status.members);
        let has_sizes = members.any(|member| member.volume_size.is_some());
        // One that is given up has no member left to do, which is not the same as having done them.
        if phase == OperationPhase::Cancelled && !self.status().progress.is_empty() {
            progress = self.status().progress;
        }
        match phase {
            OperationPhase::Cancelled if !self.operation.spec.cancel => {
                let (limit, last) = (self.operation.spec.time_limit(), self.status().message);
                phase = OperationPhase::Failed;
                message = format!("It timed out after {limit:?}. {message} It was at: {last}");
            }
            OperationPhase::Failed if self.trial().is_some() => {
                message += " The spec is unchanged."
            }
            OperationPhase::Failed if self.status().cluster_generation.is_some() => {
                message += " The spec keeps the change until you take it back."
            }
            OperationPhase::Succeeded
                if self.operation.spec.expand_volume.is_some() && !has_sizes =>
            {
                message =
                    "The spec has the size. No volume here has one of its own to grow.".into();
            }
            OperationPhase::Succeeded
                if self.operation.spec.rotate_passwords.is_some()
                    && self.admitted.cluster.spec.brings_password() =>
            {
                let name = self.admitted.cluster.admin_secret().name;
                message +=
                    &format!(" The administrator's is as you gave it: change it in Secret {name}.");
            }
            _ => {}
        }
        amended(&told(self.operation, phase, message), |status| status.progress = progress)
    }
}
