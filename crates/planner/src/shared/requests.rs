//! Taking up the operations that the record has to know of, but for those that move the primary.

use quorate_api::{Accepted, ErrantPolicy, Ordinal, Rebuild, Record};

use crate::shared::facts::Facts;
use crate::{RequestedAction, replicated::quarantine};

pub(crate) fn accept(facts: &Facts) -> Option<Record> {
    let request = facts.view.pending_request()?;
    let is_cure = match request.action {
        RequestedAction::Rebuild(member) | RequestedAction::Resolve(member, _) => {
            facts.errant(member).is_some()
        }
        _ => false,
    };
    if !(facts.is_steady() || is_cure && facts.can_resolve_quarantine()) {
        return None;
    }
    let mut next = facts.next_revision();
    let mut member = facts.record.primary()?;
    match request.action {
        RequestedAction::Restart => next.rollout.restart_after = Some(next.revision),
        // Whoever asks again may have mended the cause of a refusal.
        RequestedAction::Reconfigure => {
            drop(next.rollout.canary.take_if(|trial| trial.refusal.is_some()))
        }
        RequestedAction::Rebuild(asked) if is_cure => {
            (next, member) = (quarantine::cure(facts, asked, ErrantPolicy::Rebuild, false)?, asked);
        }
        RequestedAction::Rebuild(asked)
            if next.rollout.rebuild.is_none() && can_rebuild(facts, asked) =>
        {
            member = asked;
            let disk = next.members.get(&member)?.disk;
            next.rollout.rebuild = Some(Rebuild { member, disk, volume: None, automatic: false });
        }
        RequestedAction::Resolve(asked, policy) => {
            (next, member) = (quarantine::cure(facts, asked, policy, false)?, asked);
        }
        _ => return None,
    }
    next.request = Some(Accepted { id: request.id.clone(), member });
    Some(next)
}

/// Whether it stays a member and has another to copy from. One that is quarantined cannot leave.
pub(crate) fn can_rebuild(facts: &Facts, member: Ordinal) -> bool {
    let members = &facts.view.goal.members;
    members.contains(&member) && members.len() > 1 || facts.errant(member).is_some()
}
