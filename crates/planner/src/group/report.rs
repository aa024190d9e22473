//! What is particular to a group in a cluster's message and events.

use quorate_api::{Cause, DesiredState, Kind, MemberRecord, Ordinal, Record, Stage, Vote};
use quorate_protocol::{GroupState, Observation, Server};

use crate::Wait;
use crate::primary::report::{Trouble, fault, progress};
use crate::shared::events::{EventDraft, normal, warning};
use crate::shared::facts::Facts;
use crate::shared::wait::names;

/// What keeps a member that answers from being a ready voter.
pub(crate) fn trouble(
    name: &str,
    facts: &Facts,
    seat: &MemberRecord,
    seen: &Observation,
) -> Option<Trouble> {
    let is_new = seat.vote == Vote::None || facts.is_disrupted(seen.member);
    let step = |what: &str| if is_new { progress } else { fault }(format!("{name} {what}."));
    match (facts.group_state(seen.member), &seen.problem) {
        (_, Some(problem)) => fault(format!("{name} has a problem: {problem}.")),
        _ if facts.record.primary() == Some(seen.member) => None,
        _ if seat.desired_state == DesiredState::Hold => step("waits for its turn to join"),
        (Some(GroupState::Outside), _) => fault(format!("{name} cannot reach the other members.")),
        (Some(GroupState::Donor), _) => progress(format!(
            "{name} gives a copy or was told to fall behind, and gets no new clients meanwhile."
        )),
        (Some(GroupState::Synced), _)
            if seat.vote == Vote::Counted && facts.is_receiving(seen.member) =>
        {
            None
        }
        (Some(GroupState::Synced), _) => progress(format!("{name} is taking up its role.")),
        _ if seen.server == Server::Empty => step("is joining, and copies the data"),
        _ => step("is joining, and fetches what it lacks"),
    }
}

/// Why a writer that does not report is not replaced.
pub(crate) fn unheard_writer(cluster: &str, facts: &Facts, writer: Ordinal) -> String {
    let mut voters = facts.record.voters().map(|(member, _)| member);
    if voters.any(|member| facts.is_inside(member)) {
        let name = writer.name(cluster);
        return format!("The primary {name} does not report, but it is in the group, so it stays.");
    }
    let voters = facts.record.voters().map(|(member, _)| member);
    let silent = voters.filter(|it| *it == writer || !facts.view.observations.contains_key(it));
    Wait::ForPositions(silent.collect()).explain(cluster, facts.view.stage_age)
}

/// Why writes, and whatever would stop a member, are waiting.
pub(crate) fn schema_change(cluster: &str, facts: &Facts) -> Option<Trouble> {
    let members = Some(facts.changing_schema()).filter(|members| !members.is_empty())?;
    progress(format!(
        "A schema change is running on {}. Writes wait for it, and so does any switchover, restart \
         or stop.",
        names(cluster, &members)
    ))
}

/// A reminder of the members whose earlier data was set aside.
pub(crate) fn superseded(cluster: &str, facts: &Facts) -> Option<String> {
    let keeps =
        |member: &&Ordinal| facts.membership(**member).is_some_and(|it| it.superseded.is_some());
    let members: Vec<_> = facts.record.members.keys().filter(keeps).collect();
    (!members.is_empty()).then(|| {
        format!(
            "A copy replaced data of {} that may have rows which the group lacks. It is in the \
             folder \"superseded\" on the volume: recover what you need from there. This \
             message ends when the folder is gone.",
            names(cluster, members)
        )
    })
}

/// A warning of a size at which half of the members can stop the rest.
pub fn size_warning(kind: Kind, size: usize) -> Option<String> {
    (matches!(kind, Kind::Group | Kind::Ensemble) && size.is_multiple_of(2)).then(|| {
        format!(
            "{size} members survive no more crashes than {}, and an even split stops both halves. \
             Use an odd number.",
            size - 1
        )
    })
}

/// What happened to the group between one stored record and the next.
pub(crate) fn events(cluster: &str, old: &Record, new: &Record) -> Vec<EventDraft> {
    let (Some(was), Some(is)) = (&old.group, &new.group) else { return Vec::new() };
    // A switchover needs no halt, so one that ends in a halt has lost its majority on the way.
    let is_fault = matches!(
        new.stage,
        Stage::Fencing {
            cause: Cause::Stopped
                | Cause::DiskLost
                | Cause::Refused
                | Cause::Silent
                | Cause::Switchover { .. }
        }
    );
    let mut events = Vec::new();
    if was.generation != is.generation && is_fault {
        let message =
            "No majority is left. Every server stops, so that the positions can be compared.";
        events.push(warning("GroupHalted", message.to_owned()));
    }
    for (member, seat) in
        new.members.iter().filter(|(_, seat)| seat.desired_state == DesiredState::Follow)
    {
        let name = member.name(cluster);
        if old.members.get(member).is_some_and(|it| it.desired_state == DesiredState::Follow) {
            continue;
        }
        events.push(match was.bootstrap_disk {
            Some(_) => normal("MemberJoining", format!("{name} has its turn to join.")),
            None if is.starts_new_history => {
                normal("GroupFounded", format!("{name} starts the group."))
            }
            None if is.bootstrap_disk == Some(seat.disk) => normal(
                "GroupFounded",
                format!(
                    "{name} starts the group again: every voter has reported, and none has more."
                ),
            ),
            None => continue,
        });
    }
    events
}

#[cfg(test)]
mod tests {
    use quorate_api::{Group, Quorum};

    use super::*;

    fn fencing(era: u64, cause: Cause) -> Record {
        Record {
            format: Record::FORMAT,
            epoch: era,
            revision: era,
            stage: Stage::Fencing { cause },
            quorum: Quorum { acks: 1, synchronous: true },
            members: Default::default(),
            terms: Vec::new(),
            bootstrapped: true,
            request: None,
            rollout: Default::default(),
            group: Some(Group::halted(era, false)),
            self_managed: None,
            origin: None,
            restored: None,
        }
    }

    #[test]
    fn a_halt_is_a_warning_unless_it_was_asked_for() {
        let reasons = |cause| -> Vec<_> {
            let events = events("shop", &fencing(1, cause), &fencing(2, cause));
            events.iter().map(|notice| notice.reason).collect()
        };
        assert_eq!(reasons(Cause::Silent), ["GroupHalted"]);
        assert_eq!(reasons(Cause::Switchover { to: Ordinal(1) }), ["GroupHalted"]);
        assert!(reasons(Cause::Restart).is_empty());
    }
}
