//! The decisions for a primary and the replicas that are told to follow it.
//!
//! ```text
//! choice      which fenced voter becomes the primary
//! backlog     when a chosen primary is too slow to apply what it received
//! divergence  whether a member is behind, has an unacknowledged tail, or is errant
//! members     whether each replica follows, copies or is quarantined
//! copy        from whom a member copies, and whether it is rewound or erased first
//! voters      who votes, and what a commit waits for
//! quarantine  how a quarantine is resolved
//! rebuild     when a member's volume may be deleted
//! ```

mod backlog;
mod choice;
mod copy;
mod divergence;
mod members;
mod quarantine;
mod rebuild;
mod report;
mod voters;

use quorate_api::{Cause, DesiredState, Ordinal, Record, Stage};
use quorate_protocol::DiskFaultKind;

pub(crate) use self::report::why_unresolvable;
use crate::primary::{self, Context, Rules, canary, disks, failover, origin, rollout, switchover};
use crate::shared::platform_actions::SavedTransfer;
use crate::shared::wait::Wait;

/// The rules of a replicated cluster.
pub(crate) struct ReplicatedRules;

impl Rules for ReplicatedRules {
    fn decide(&self, context: &Context) -> Result<Option<Record>, Wait> {
        match context.record.stage {
            Stage::Creating { first } => origin::await_first_data(context, first).map(Some),
            Stage::Fencing { cause } => {
                let voters = context.record.voters().map(|(member, _)| member);
                match origin::create_again(context, voters) {
                    Some(record) => Ok(Some(record)),
                    None => choice::choose(context, cause).map(Some),
                }
            }
            Stage::Promoting { .. } | Stage::Serving { .. } => Ok(most_urgent_step(context)),
        }
    }

    fn writes_markers(&self) -> bool {
        true
    }

    /// Ends the term, and holds every member until it has been compared with the next primary.
    fn depose(&self, next: &mut Record) {
        if let Some(ended) = next.terms.last_mut() {
            ended.lossy |= !next.quorum.is_lossless();
        }
        for entry in next.members.values_mut() {
            if !matches!(entry.desired_state, DesiredState::Quarantine { .. }) {
                entry.desired_state = DesiredState::Hold;
            }
        }
    }

    fn reopen_after_record_loss(&self, rebuilt: Record) -> Record {
        primary::open_epoch(self, voters::allow_for_lost_changes(rebuilt), Cause::RecordLost)
    }

    /// Nothing more is needed, because every member is held already.
    fn begin_recovery(&self, _next: &mut Record) {}

    fn has_write_quorum(&self, context: &Context) -> bool {
        let receiving = context.acknowledgers().filter(|(member, _)| context.is_receiving(*member));
        receiving.count() >= context.record.quorum.acks
    }

    fn is_unfit_as_primary(&self, context: &Context, primary: Ordinal) -> bool {
        disks::should_leave_out(context, primary, DiskFaultKind::Full)
    }

    fn delays_stop(&self, _context: &Context) -> bool {
        false
    }

    fn saved_transfer(&self, context: &Context) -> Option<SavedTransfer> {
        let (from, errant) = rebuild::errant_to_transfer(context)?;
        context.observation(from).filter(|seen| seen.saved.contains(errant))?;
        Some(SavedTransfer { from, to: context.record.primary()?, transactions: errant.clone() })
    }
}

/// The most urgent change to a cluster that has a primary.
fn most_urgent_step(context: &Context) -> Option<Record> {
    failover::suspect(context)
        .or_else(|| cannot_commit(context).then(|| disks::cause(context)))
        .or_else(|| backlog::reason_to_choose_again(context))
        .map(|cause| context.open_epoch(cause))
        .or_else(|| failover::serve(context))
        .or_else(|| switchover::advance(context))
        .or_else(|| primary::rebuild::advance(context, rebuild::replace_data))
        .or_else(|| members::review(context))
        .or_else(|| voters::go_on_alone(context))
        .or_else(|| voters::finish_change(context))
        .or_else(|| quarantine::finish_inject_empty(context))
        .or_else(|| quarantine::accept_request(context))
        .or_else(|| quarantine::apply_policy(context))
        .or_else(|| canary::advance(context))
        .or_else(|| rollout::advance_update(context))
        .or_else(|| switchover::begin(context))
        .or_else(|| voters::begin_change(context))
        .or_else(|| rollout::begin_update(context))
        .or_else(|| quarantine::inject_for_harmless(context))
        .or_else(|| members::forget_old_terms(context))
}

/// Whether the primary has to be replaced for its disk. One with a full disk may still be committing.
/// So if a failover could lose those commits, that primary hands over in a switchover instead.
fn cannot_commit(context: &Context) -> bool {
    context.record.primary().is_some_and(|primary| {
        let has = |kind| disks::should_leave_out(context, primary, kind);
        has(DiskFaultKind::Hung) || has(DiskFaultKind::Full) && context.record.quorum.is_lossless()
    })
}
