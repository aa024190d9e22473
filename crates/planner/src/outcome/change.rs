//! How far an operation has come that changes the members, and when its result counts as read back.

use quorate_api::{ErrantPolicy, OperationPhase, OperationStatus, Ordinal, Phase, Rollout};

use super::Groundwork;
use crate::facts::Facts;
use crate::wait::names;
use crate::{Act, Report, Request, View, progress, quarantine, report, requests};

use OperationPhase::{Cancelled, Failed, Pending, Running, Succeeded};

type Verdict = (OperationPhase, String);

pub(super) fn outcome(
    cluster: &str,
    view: &View,
    request: &Request,
    report: &Report,
    groundwork: &Groundwork,
) -> OperationStatus {
    let facts = Facts::of(view);
    let is_taken_up = view.accepted().is_some()
        || !matches!(
            request.act,
            Act::Restart | Act::Rebuild(_) | Act::Resolve(..) | Act::Reconfigure
        );
    let (phase, message) = match (request.act, groundwork, &facts) {
        _ if request.cancelled => (Cancelled, cancelled(cluster, facts.as_ref(), request.act)),
        (Act::Rebuild(member), _, Some(facts))
            if !(requests::can_rebuild(facts, member)
                || is_taken_up && view.goal.members.contains(&member)) =>
        {
            let name = member.name(cluster);
            (Failed, format!("{name} is not a member, or there is no other to copy from."))
        }
        (Act::Resolve(member, policy), _, Some(facts))
            if let Some(why) = unresolvable(cluster, facts, member, policy) =>
        {
            (Failed, why)
        }
        _ if !is_taken_up => (Pending, format!("Not begun yet. {}", report.message)),
        (Act::Rebuild(member) | Act::Resolve(member, _), _, Some(facts)) => {
            rebuilt(cluster, facts, member, report, groundwork)
        }
        (_, Groundwork::Blocked(why), _) => (Failed, why.clone()),
        (Act::Expand, Groundwork::Done, _) => (Succeeded, "Every volume has the size.".to_owned()),
        (Act::Rotate, Groundwork::Done, _) => {
            (Succeeded, "Every server was read back with the new passwords.".to_owned())
        }
        (Act::Expand | Act::Rotate, Groundwork::Pending(why), _) => (Running, why.clone()),
        (_, Groundwork::Done, _) if report.phase == Phase::Stopped => {
            (Succeeded, "Every member is stopped, and the data is kept.".to_owned())
        }
        (act, _, Some(facts)) => reached(cluster, facts, act, report, groundwork),
        _ => running(report, groundwork),
    };
    let all = if matches!(request.act, Act::Rebuild(_) | Act::Resolve(..)) {
        1
    } else {
        view.goal.members.len()
    };
    let done = match (phase, &facts) {
        (Succeeded, _) => all,
        (_, Some(facts))
            if is_taken_up && all > 1 && !matches!(request.act, Act::Expand | Act::Rotate) =>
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
            && facts.tuning(**member).is_some()
            && !progress::awaits_restart(facts, **member)
            && facts.record.rollout.settings == goal.settings
            && report::trouble(cluster, facts, **member).is_none()
    });
    done.filter(|_| !goal.stopped).count()
}

fn running(report: &Report, groundwork: &Groundwork) -> Verdict {
    match groundwork {
        Groundwork::Pending(why) | Groundwork::Blocked(why) => {
            (Running, format!("{} {why}", report.message).trim_start().to_owned())
        }
        Groundwork::Done => (Running, report.message.clone()),
    }
}

fn cancelled(cluster: &str, facts: Option<&Facts>, act: Act) -> String {
    let rebuild = facts.and_then(|facts| facts.record.rollout.rebuild.as_ref());
    match (act, rebuild) {
        (Act::Restart, _) => "No more members are restarted.".to_owned(),
        (Act::Rotate, _) => "A change of passwords that has begun is still finished.".to_owned(),
        (Act::Resolve(_, ErrantPolicy::InjectEmpty), _) => {
            "Empty transactions that were ordered are still written, and the member then rejoins."
                .to_owned()
        }
        (Act::Rebuild(_) | Act::Resolve(..), Some(rebuild)) => {
            format!(
                "The volume of {} is given up, so it is still copied.",
                rebuild.member.name(cluster)
            )
        }
        (Act::Rebuild(_) | Act::Resolve(..), None) => {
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
    let is_taken_up = facts.view.accepted().is_some();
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
    report: &Report,
    groundwork: &Groundwork,
) -> Verdict {
    let leaves = !facts.view.goal.members.contains(&member) && facts.errant(member).is_none();
    let is_well = report.available
        && !facts.is_taken(member)
        && (leaves || report::trouble(cluster, facts, member).is_none());
    match is_well && (*groundwork == Groundwork::Done || !report.settled) {
        true if facts.differs(member) => {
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
            false => running(report, groundwork),
        },
        true => (Succeeded, format!("{} has a fresh copy, and votes.", member.name(cluster))),
        false => running(report, groundwork),
    }
}

fn reached(
    cluster: &str,
    facts: &Facts,
    act: Act,
    report: &Report,
    groundwork: &Groundwork,
) -> Verdict {
    match &report.refusal {
        // The member that tried them is put back first.
        Some(refusal) if act == Act::Reconfigure => {
            return (if has_rolled_back(facts) { Failed } else { Running }, refusal.clone());
        }
        // New settings may be the cure.
        _ if report.stuck && act != Act::Reconfigure => return (Failed, report.message.clone()),
        _ if !report.settled || *groundwork != Groundwork::Done => {
            return running(report, groundwork);
        }
        _ => {}
    }
    let primary = names(cluster, facts.record.primary().iter());
    let version = &facts.view.goal.version;
    let result = match act {
        Act::Restart => "Every member has restarted".to_owned(),
        Act::Reconfigure => "The settings were read back from every member".to_owned(),
        Act::Upgrade => match other_version(facts) {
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
        let is_busy = facts.is_taken(member) || progress::awaits_restart(facts, member);
        !is_busy && (facts.tuning(member).is_some() || facts.seated(member).is_none())
    })
}

fn other_version<'a>(facts: &Facts<'a>) -> Option<(Ordinal, &'a str)> {
    let wanted = &facts.view.goal.version;
    facts.view.goal.members.iter().find_map(|member| {
        let runs =
            facts.seated(*member).and_then(|seen| seen.version.as_deref()).unwrap_or("nothing");
        let rest = runs.strip_prefix(wanted.as_str());
        rest.is_none_or(|rest| !rest.is_empty() && !rest.starts_with('.'))
            .then_some((*member, runs))
    })
}
