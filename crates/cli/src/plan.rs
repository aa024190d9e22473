//! Describes what a change would do to a running cluster, before it is made.

pub mod unlogged;

use std::collections::BTreeMap;
use std::time::Duration;

use quorate_api::{DatabaseCluster, EngineProfile, ErrantPolicy, Kind, OperationSpec, Resolve};
use quorate_operator::AgentStream;
use quorate_planner::{Goal, View, forecast};
use quorate_protocol::{Answer, Effects, Question, Server};

use crate::error::Error;
use crate::lookup::{self, Observations};
use crate::target::Target;

/// Describes the data that going from `stored` to `next` would delete or protect less well, if any.
pub fn destruction(
    stored: &DatabaseCluster,
    next: &DatabaseCluster,
    action: Option<&OperationSpec>,
) -> Option<String> {
    if let Some(rebuild) = action.and_then(|action| action.rebuild.as_ref()) {
        return Some(format!("The data of {} will be replaced by a fresh copy.", rebuild.member));
    }
    if let Some(Resolve { member, policy }) = action.and_then(|action| action.resolve.as_ref()) {
        return Some(match policy {
            ErrantPolicy::InjectEmpty => format!(
                "{member} will keep changes that the other members never get. That cannot be undone."
            ),
            _ => {
                format!(
                    "The data of {member} will be replaced. Its errant transactions are saved first, as far as its logs hold them."
                )
            }
        });
    }
    let removed = &stored.members() - &next.members();
    let removed: Vec<_> = removed.iter().map(|member| member.name(&stored.metadata.name)).collect();
    let deletion = (next.spec.deletes_data() && !removed.is_empty()).then(|| {
        format!("The volume of {} will be deleted, by deletionPolicy Delete.", removed.join(", "))
    });
    let has_durability = lookup::profile(next).is_ok_and(|profile| !profile.kind.is_self_managed());
    let lowering = next.spec.implied_loss_of_durability(&stored.spec).filter(|_| has_durability);
    let consequences: Vec<_> = deletion.into_iter().chain(lowering).collect();
    (stored.record().is_some() && !consequences.is_empty()).then(|| consequences.join(" "))
}

/// The plan of a change, one step a line. Fails if a server would refuse the new settings.
pub async fn steps(
    target: &dyn Target,
    stored: &DatabaseCluster,
    next: &DatabaseCluster,
    action: Option<&OperationSpec>,
) -> Result<Vec<String>, Error> {
    let mut lines = member_steps(target, stored, next, action).await?;
    lines.extend(unlogged::lost_by(target, stored, next, action).await);
    Ok(lines)
}

async fn member_steps(
    target: &dyn Target,
    stored: &DatabaseCluster,
    next: &DatabaseCluster,
    action: Option<&OperationSpec>,
) -> Result<Vec<String>, Error> {
    let stored = &lookup::with_accepted_spec(stored);
    let profile = lookup::profile(next)?;
    if let Some(lines) =
        action.and_then(|action| steps_without_spec_change(stored, profile, action))
    {
        return Ok(lines);
    }
    let Some(record) = stored.record() else { return Ok(Vec::new()) };
    let seen = lookup::observe(target, stored).await.unwrap_or_default();
    let mut lines = Vec::new();
    let mut restart_reasons = Vec::new();
    // The reason to restart the primary before the replicas, if there is one.
    let mut primary_first_reason = None;
    if action.is_some_and(|action| action.restart.is_some()) {
        restart_reasons.push("as asked".to_owned());
    }
    if target.replaces_members(stored, next, profile) {
        restart_reasons.push("recreated for the new spec".to_owned());
    }
    if let Some((old, new)) = stored.own_ensemble(profile).zip(next.own_ensemble(profile))
        && old.spec != new.spec
    {
        lines.push(format!("Its ensemble {} is changed, a member at a time.", new.metadata.name));
        restart_reasons.extend(
            (old.spec.members != new.spec.members)
                .then(|| "for the ensemble's new members".to_owned()),
        );
    }
    if next.spec.parameters != record.rollout.settings {
        match preview_settings(target, stored, next, &seen).await {
            Some(Effects { refusal: Some(words), .. }) if restart_reasons.is_empty() => {
                return Err(Error::Refused(format!(
                    "the server would refuse the settings: {words}"
                )));
            }
            Some(Effects { mut at_once, at_restart, primary_first, refusal: None }) => {
                // The server also lists unchanged settings, which it only sets again.
                at_once.retain(|name| {
                    next.spec.parameters.get(name) != record.rollout.settings.get(name)
                });
                primary_first_reason = (!primary_first.is_empty())
                    .then(|| format!("for {}", primary_first.join(", ")));
                if !at_once.is_empty() {
                    lines.push(format!("With no restart: {}.", at_once.join(", ")));
                }
                if !at_restart.is_empty() {
                    restart_reasons.push(format!("for {}", at_restart.join(", ")));
                }
            }
            _ => {
                restart_reasons.push("if a setting needs it, which no server could say".to_owned())
            }
        }
    }
    let old = stored.spec.volume_size();
    let new = next.spec.volume_size();
    if new.units() > old.units() {
        lines.push(format!("The volumes grow to {}, with no restart.", new.as_str()));
    }
    lines.extend(destruction(stored, next, action));
    let view = View {
        goal: &Goal::of(next, profile),
        record: Some(record),
        // An agent's record may be newer than the one that was read before it.
        observations: &seen
            .into_iter()
            .filter(|(_, observation)| observation.record.as_ref() == Some(record))
            .collect(),
        existing: &BTreeMap::new(),
        request: None,
        stage_age: Duration::ZERO,
    };
    let why = Some(restart_reasons.join("; ")).filter(|why| !why.is_empty());
    let steps =
        forecast(&stored.metadata.name, &view, why.as_deref(), primary_first_reason.as_deref());
    if steps.is_empty() {
        let name = &stored.metadata.name;
        let ensemble =
            |cluster: &DatabaseCluster| cluster.own_ensemble(profile).map(|own| own.spec);
        lines.push(if ensemble(stored) == ensemble(next) {
            "No member restarts, and writes do not pause.".to_owned()
        } else {
            format!("No member of {name} itself restarts.")
        });
    }
    Ok([lines, steps].concat())
}

/// The plan of an operation that leaves the cluster's spec as it is, or `None` for any other.
fn steps_without_spec_change(
    cluster: &DatabaseCluster,
    profile: &EngineProfile,
    action: &OperationSpec,
) -> Option<Vec<String>> {
    let status = cluster.status.clone().unwrap_or_default();
    let named = action.named_members().pop().map(|(_, member)| member.to_owned());
    let switchover = |to: Option<String>| {
        let from = status.primary.as_deref().unwrap_or("the primary");
        let to = to.or(status.successor.clone()).unwrap_or("a replica".to_owned());
        format!("Switch over from {from} to {to}. Writes pause once, for that.")
    };
    let is_primary = named.is_some() && named == status.primary;
    let no_pause = || "Writes do not pause.".to_owned();
    match action {
        OperationSpec { rotate_passwords: Some(_), .. } => {
            let whose = if cluster.spec.brings_password() {
                "Only Quorate's own"
            } else {
                "The administrator's and Quorate's own"
            };
            let how = match profile.kind {
                Kind::Ensemble if !cluster.spec.brings_password() => {
                    "Each member restarts in its turn."
                }
                _ => "Nothing restarts, and writes do not pause.",
            };
            Some(vec![format!("{whose} passwords change."), how.to_owned()])
        }
        OperationSpec { switchover: Some(_), .. } if is_primary => Some(vec![no_pause()]),
        OperationSpec { switchover: Some(_), .. } => Some(vec![switchover(named)]),
        OperationSpec { rebuild: Some(_), .. } | OperationSpec { resolve: Some(_), .. } => {
            let first_step = match profile.kind {
                Kind::Shards { .. } => {
                    "Its replicas are moved to the others first. Writes pause for a shard \
                    that it leads, while that elects another."
                        .to_owned()
                }
                Kind::Ensemble if is_primary => {
                    "Writes pause while a new leader is elected.".to_owned()
                }
                _ if is_primary => switchover(None),
                _ => no_pause(),
            };
            Some(
                [Some(first_step), destruction(cluster, cluster, Some(action))]
                    .into_iter()
                    .flatten()
                    .collect(),
            )
        }
        OperationSpec { recover: Some(recover), .. } => Some(vec![format!(
            "Continue from {} alone. Writes that it lacks are lost.",
            recover.from
        )]),
        _ => None,
    }
}

/// Asks a running server what the settings of `next` would take. Returns `None` if none answers.
async fn preview_settings(
    target: &dyn Target,
    stored: &DatabaseCluster,
    next: &DatabaseCluster,
    seen: &Observations,
) -> Option<Effects> {
    let member = seen.values().rfind(|seen| seen.server == Server::Running)?.member;
    let mut stream =
        AgentStream::reach(&*target.store(), &*target.access(), stored, member).await.ok()?;
    match stream.ask(Question::PreviewSettings(next.spec.parameters.clone())).await.ok()? {
        Answer::SettingsPreview(effects) => Some(effects),
        _ => None,
    }
}
