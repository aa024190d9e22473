//! What is left to do for a change of the spec, and what holds it up.

use quorate_api::Step;
use quorate_protocol::Preparation;

use crate::primary::context::Context;
use crate::primary::rollout::{self, Blocker};
use crate::primary::{switchover, voters};
use crate::shared::forecast::leavers;
use crate::shared::trouble::{Trouble, progress};
use crate::shared::wait::names;
use crate::shared::{canary, updates};

/// The switchover or the change of voters that is left to do when every member is healthy.
pub(super) fn change_of_voters(cluster: &str, context: &Context) -> Option<Trouble> {
    let (goal, record) = (context.view.goal, context.record);
    let leavers = leavers(context);
    let has_wanted_quorum = record.quorum == voters::quorum_for(goal, goal.members.len());
    match record.step() {
        Some(Step::CatchUp { to }) => {
            let to = to.name(cluster);
            progress(match switchover::preparation(context) {
                Some(Preparation::Checkpoint) => {
                    format!("The primary writes a checkpoint before {to} takes over.")
                }
                Some(Preparation::Transactions) => {
                    format!("Open transactions get a few seconds to end before {to} takes over.")
                }
                None => format!("{to} catches up before it takes over."),
            })
        }
        _ if !leavers.is_empty() => progress(format!("Removing {}.", names(cluster, &leavers))),
        None if has_wanted_quorum && record.bootstrapped => None,
        _ => progress("Waiting for the replicas to hold every write so far.".to_owned()),
    }
}

/// The members that a rollout has still to update, and why the next one waits.
pub(super) fn rollout(cluster: &str, context: &Context) -> Option<Trouble> {
    let state = &context.record.rollout;
    if state.settings != context.view.goal.settings && canary::refusal(context).is_none() {
        return progress(match &state.canary {
            Some(canary) => {
                format!("{} tries the new settings first.", canary.member.name(cluster))
            }
            None if context.has_quarantine() => {
                "New settings wait while a member is quarantined.".to_owned()
            }
            None => "The new settings wait for a replica that can try them.".to_owned(),
        });
    }
    let mut waiting = rollout::order(context);
    waiting.retain(|&member| {
        updates::is_unfinished(context, member) && state.action_of(member).is_none()
    });
    let Some(&next) = waiting.first() else {
        // The last update keeps the cluster from being ready, and its member's trouble describes it.
        return state.update.as_ref().and_then(|_| progress(String::new()));
    };
    let why = match rollout::blocker(context, next) {
        Some(Blocker::ExpiredCertificate) => ", once the expired certificate is renewed",
        Some(Blocker::Quarantine) => ", but nothing is restarted while a member is quarantined",
        _ if state.update.is_some() || context.record.step().is_some() => "",
        _ if rollout::restarts_as_primary(context, next) => {
            ". It restarts once every replica has caught up"
        }
        _ if context.is_primary(next) => ". It hands over once every replica has caught up",
        _ => ". The next goes once enough other replicas have caught up to do without it",
    };
    progress(format!("Still to do: {}{why}.", names(cluster, &waiting)))
}
