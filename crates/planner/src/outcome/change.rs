//! How far an operation has come that changes the members, and when its result counts as read back.

use quorate_api::{ErrantPolicy, OperationPhase, OperationStatus, Ordinal, Phase, Rollout};

use super::Precondition;
use crate::shared::facts::Facts;
use crate::shared::wait::names;
use crate::{
    ClusterReport, Request, RequestedAction, View, primary::progress, primary::report,
    replicated::quarantine, shared::requests,
};

use OperationPhase::{Cancelled, Failed, Pending, Running, Succeeded};

type Verdict = (OperationPhase, String);

pub(super) fn outcome(
    cluster: &str,
    view: &View,
    request: &Request,
    report: &ClusterReport,
    precondition: &Precondition,
) -> OperationStatus {
    let facts = Facts::of(view);
    let is_taken_up = view.accepted_member().is_some()
        || !matches!(
            request.action,
            RequestedAction::Restart
                | RequestedAction::Rebuild(_)
                | RequestedAction::Resolve(..)
                | RequestedAction::Reconfigure
        );
    let (phase, message) = match (request.action, precondition, &facts) {
        _ if request.cancelled => (Cancelled, cancelled(cluster, facts.as_ref(), request.action)),
        (RequestedAction::Rebuild(member), _, Some(facts))
            if !(requests::can_rebuild(facts, member)
                || is_taken_up && view.goal.members.contains(&member)) =>
        {
            let name = member.name(cluster);
            (Failed, format!("{name} is not a member, or there is no other to copy from."))
        }
        (RequestedAction::Resolve(member, policy), _, Some(facts))
            if let Some(why) = unresolvable(cluster, facts, member, policy) =>
        {
            (Failed, why)
        }
        _ if !is_taken_up => (Pending, format!("Not begun yet. {}", report.message)),
        (
            RequestedAction::Rebuild(member) | RequestedAction::Resolve(member, _),
            _,
            Some(facts),
        ) => rebuilt(cluster, facts, member, report, precondition),
        (_, Precondition::Blocked(why), _) => (Failed, why.clone()),
        (RequestedAction::Expand, Precondition::Done, _) => {
            (Succeeded, "Every volume has the size.".to_owned())
        }
        (RequestedAction::Rotate, Precondition::Done, _) => {
            (Succeeded, "Every server was read back with the new passwords.".to_owned())
        }
        (RequestedAction::Expand | RequestedAction::Rotate, Precondition::Pending(why), _) => {
            (Running, why.clone())
        }
        (_, Precondition::Done, _) if report.phase == Phase::Stopped => {
            (Succeeded, "Every member is stopped, and the data is kept.".to_owned())
        }
        (action, _, Some(facts)) => reached(cluster, facts, action, report, precondition),
        _ => running(report, precondition),
    };
    let all =
        if matches!(request.action, RequestedAction::Rebuild(_) | RequestedAction::Resolve(..)) {
            1
        } else {
            view.goal.members.len()
        };
    let done = match (phase, &facts) {
        (Succeeded, _) => all,
        (_, Some(facts))
            if is_taken_up
                && all > 1
                && !matches!(request.action, RequestedAction::Expand | RequestedAction::Rotate) =>
        {
            finished(cluster, facts)
        }
        _ => 0,
    };
    let message = message.trim_end().to_owned();
    OperationStatus { phase, progress: format!("{done}/{all}"), message, ..Default::default() }
}

/// How many members are known to be as the goal has them.
fn finished(cluster: &str, facts: &Facts) -> usize {
    let (goal, left) = (facts.view.goal, progress::left(facts));
    let done = goal.members.iter().filter(|member| {
        !left.contains(member)
            && facts.settings_state(**member).is_some()
            && !progress::awaits_restart(facts, **member)
            && facts.record.rollout.settings == goal.settings
            && report::trouble(cluster, facts, **member).is_none()
    });
    done.filter(|_| !goal.stopped).count()
}

fn running(report: &ClusterReport, precondition: &Precondition) -> Verdict {
    match precondition {
        Precondition::Pending(why) | Precondition::Blocked(why) => {
            (Running, format!("{} {why}", report.message).trim_start().to_owned())
        }
        Precondition::Done => (Running, report.message.clone()),
    }
}

fn cancelled(cluster: &str, facts: Option<&Facts>, action: RequestedAction) -> String {
    let rebuild = facts.and_then(|facts| facts.record.rollout.rebuild.as_ref());
    match (action, rebuild) {
        (RequestedAction::Restart, _) => "No more members are restarted.".to_owned(),
        (RequestedAction::Rotate, _) => {
            "A change of passwords that has begun is still finished.".to_owned()
        }
        (RequestedAction::Resolve(_, ErrantPolicy::InjectEmpty), _) => {
            "Empty transactions that were ordered are still written, and the member then rejoins."
                .to_owned()
        }
        (RequestedAction::Rebuild(_) | RequestedAction::Resolve(..), Some(rebuild)) => {
            format!(
                "The volume of {} is given up, so it is still copied.",
                rebuild.member.name(cluster)
            )
        }
        (RequestedAction::Rebuild(_) | RequestedAction::Resolve(..), None) => {
            "No volume is given up. A copy that has begun goes on.".to_owned()
        }
        _ => {
            "The spec keeps the change, and the cluster goes on toward it. To take it back, change \
              the spec."
                .to_owned()
        }
    }
}

fn unresolvable(
    cluster: &str,
    facts: &Facts,
    member: Ordinal,
    policy: ErrantPolicy,
) -> Option<String> {
    let name = member.name(cluster);
    let is_taken_up = facts.view.accepted_member().is_some();
    match facts.errant(member) {
        None if is_taken_up => None,
        None => Some(format!("{name} is not quarantined. Nothing was changed.")),
        Some(errant) if is_taken_up && quarantine::is_covered(facts, errant) => None,
        Some(errant) => match progress::why_uncoverable(facts, errant) {
            Some(why) if policy == ErrantPolicy::InjectEmpty => Some(format!(
                "{why} \"quorate errant {cluster} {name}\" shows them: repeat any that matter on the \
                 primary, and then use rebuild."
            )),
            _ => {
                let Rollout { inject_empty: cover, rebuild, .. } = &facts.record.rollout;
                let mut cured =
                    cover.iter().map(|it| it.member).chain(rebuild.iter().map(|it| it.member));
                (is_taken_up && !cured.any(|it| it == member))
                    .then(|| format!("{name} is quarantined again, with new transactions."))
            }
        },
    }
}

/// Judged by that member alone, so that one of two broken members can be rebuilt.
fn rebuilt(
    cluster: &str,
    facts: &Facts,
    member: Ordinal,
    report: &ClusterReport,
    precondition: &Precondition,
) -> Verdict {
    let leaves = !facts.view.goal.members.contains(&member) && facts.errant(member).is_none();
    let is_well = report.available
        && !facts.is_disrupted(member)
        && (leaves || report::trouble(cluster, facts, member).is_none());
    match is_well && (*precondition == Precondition::Done || !report.settled) {
        true if facts.may_differ(member) => {
            let name = member.name(cluster);
            (
                Succeeded,
                format!("{name} has rejoined. Its data may differ from the other members'."),
            )
        }
        true if !facts.view.goal.members.contains(&member) => {
            (Succeeded, format!("{} is out of quarantine, and may leave.", member.name(cluster)))
        }
        true if facts.record.self_managed.is_some() => match report.settled {
            true => (
                Succeeded,
                format!("{} has a new volume, and is in service.", member.name(cluster)),
            ),
            false => running(report, precondition),
        },
        true => (Succeeded, format!("{} has a fresh copy, and votes.", member.name(cluster))),
        false => running(report, precondition),
    }
}

fn reached(
    cluster: &str,
    facts: &Facts,
    action: RequestedAction,
    report: &ClusterReport,
    precondition: &Precondition,
) -> Verdict {
    match &report.refusal {
        // The member that tried them is put back first.
        Some(refusal) if action == RequestedAction::Reconfigure => {
            return (if has_rolled_back(facts) { Failed } else { Running }, refusal.clone());
        }
        // New settings may be the cure.
        _ if report.stuck && action != RequestedAction::Reconfigure => {
            return (Failed, report.message.clone());
        }
        _ if !report.settled || *precondition != Precondition::Done => {
            return running(report, precondition);
        }
        _ => {}
    }
    let primary = names(cluster, facts.record.primary().iter());
    let version = &facts.view.goal.version;
    let result = match action {
        RequestedAction::Restart => "Every member has restarted".to_owned(),
        RequestedAction::Reconfigure => "The settings were read back from every member".to_owned(),
        RequestedAction::Upgrade => match other_version(facts) {
            Some((member, runs)) => {
                return (Failed, format!("{} runs {runs}, not {version}.", member.name(cluster)));
            }
            None => format!("Every member runs {version}"),
        },
        _ => format!("Ready: {}", names(cluster, &facts.view.goal.members)),
    };
    if facts.record.self_managed.is_some() {
        return (Succeeded, format!("{result}. All that the members hold is in service."));
    }
    (Succeeded, format!("{result}. {primary} is the primary and takes writes."))
}

fn has_rolled_back(facts: &Facts) -> bool {
    facts.record.rollout.canary.as_ref().is_none_or(|trial| {
        let member = trial.member;
        let is_busy = facts.is_disrupted(member) || progress::awaits_restart(facts, member);
        !is_busy && (facts.settings_state(member).is_some() || facts.observation(member).is_none())
    })
}

fn other_version<'a>(facts: &Facts<'a>) -> Option<(Ordinal, &'a str)> {
    let wanted = &facts.view.goal.version;
    facts.view.goal.members.iter().find_map(|member| {
        let runs = facts
            .observation(*member)
            .and_then(|seen| seen.version.as_deref())
            .unwrap_or("nothing");
        let rest = runs.strip_prefix(wanted.as_str());
        rest.is_none_or(|rest| !rest.is_empty() && !rest.starts_with('.'))
            .then_some((*member, runs))
    })
}
