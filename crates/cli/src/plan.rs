//! What a change would do to a running cluster, before it is made.

pub mod unlogged;

use std::collections::BTreeMap;
use std::time::Duration;

use quorate_api::{DatabaseCluster, EngineProfile, ErrantPolicy, Kind, OperationSpec, Resolve};
use quorate_operator::AgentStream;
use quorate_planner::{Goal, View, forecast};
use quorate_protocol::{Answer, Effects, Question, Server};

use crate::error::Error;
use crate::render::Observations;
use crate::{Target, lookup};

/// The data that going from `stored` to `next` by that act would delete, or protect less.
pub fn destruction(
    stored: &DatabaseCluster,
    next: &DatabaseCluster,
    act: Option<&OperationSpec>,
) -> Option<String> {
    if let Some(rebuild) = act.and_then(|act| act.rebuild.as_ref()) {
        return Some(format!("The data of {} will be replaced by a fresh copy.", rebuild.member));
    }
    if let Some(Resolve { member, policy }) = act.and_then(|act| act.resolve.as_ref()) {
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
    let leavers = &stored.members() - &next.members();
    let leavers: Vec<_> = leavers.iter().map(|member| member.name(&stored.metadata.name)).collect();
    let deletion = (next.spec.deletes_data() && !leavers.is_empty()).then(|| {
        format!("The volume of {} will be deleted, by deletionPolicy Delete.", leavers.join(", "))
    });
    let has_durability = lookup::profile(next).is_ok_and(|profile| !profile.kind.is_self_managed());
    let lowering = next.spec.implied_loss_of_durability(&stored.spec).filter(|_| has_durability);
    let consequences: Vec<_> = deletion.into_iter().chain(lowering).collect();
    (stored.record().is_some() && !consequences.is_empty()).then(|| consequences.join(" "))
}

/// The plan, a line at a time. It fails if a server says that it would refuse the settings.
pub async fn steps(
    target: &dyn Target,
    stored: &DatabaseCluster,
    next: &DatabaseCluster,
    act: Option<&OperationSpec>,
) -> Result<Vec<String>, Error> {
    let mut lines = members_steps(target, stored, next, act).await?;
    lines.extend(unlogged::lost_by(target, stored, next, act).await);
    Ok(lines)
}

async fn members_steps(
    target: &dyn Target,
    stored: &DatabaseCluster,
    next: &DatabaseCluster,
    act: Option<&OperationSpec>,
) -> Result<Vec<String>, Error> {
    let (stored, profile) = (&lookup::in_force(stored), lookup::profile(next)?);
    if let Some(lines) = act.and_then(|act| one_off(stored, profile, act)) {
        return Ok(lines);
    }
    let Some(record) = stored.record() else { return Ok(Vec::new()) };
    let seen = lookup::observe(target, stored).await.unwrap_or_default();
    let (mut lines, mut reasons, mut first) = (Vec::new(), Vec::new(), None);
    if act.is_some_and(|act| act.restart.is_some()) {
        reasons.push("as asked".to_owned());
    }
    if target.replaces(stored, next, profile) {
        reasons.push("made anew for the new spec".to_owned());
    }
    if let Some((old, new)) = stored.own_ensemble(profile).zip(next.own_ensemble(profile))
        && old.spec != new.spec
    {
        lines.push(format!("Its ensemble {} is changed, a member at a time.", new.metadata.name));
        reasons.extend(
            (old.spec.members != new.spec.members)
                .then(|| "for the ensemble's new members".to_owned()),
        );
    }
    if next.spec.parameters != record.rollout.settings {
        match weigh(target, stored, next, &seen).await {
            Some(Effects { refusal: Some(words), .. }) if reasons.is_empty() => {
                return Err(Error::Refused(format!(
                    "the server would refuse the settings: {words}"
                )));
            }
            Some(Effects { mut at_once, at_restart, primary_first, refusal: None }) => {
                // The others are only set again, to make sure of them.
                at_once
                    .retain(|it| next.spec.parameters.get(it) != record.rollout.settings.get(it));
                first = (!primary_first.is_empty())
                    .then(|| format!("for {}", primary_first.join(", ")));
                if !at_once.is_empty() {
                    lines.push(format!("With no restart: {}.", at_once.join(", ")));
                }
                if !at_restart.is_empty() {
                    reasons.push(format!("for {}", at_restart.join(", ")));
                }
            }
            _ => reasons.push("if a setting needs it, which no server could say".to_owned()),
        }
    }
    let (old, new) = (stored.spec.volume_size(), next.spec.volume_size());
    if new.units() > old.units() {
        lines.push(format!("The volumes grow to {}, with no restart.", new.as_str()));
    }
    lines.extend(destruction(stored, next, act));
    let view = View {
        goal: &Goal::of(next, profile),
        record: Some(record),
        // An agent's record may be newer than the one that was read before it.
        observations: &seen
            .into_iter()
            .filter(|(_, it)| it.record.as_ref() == Some(record))
            .collect(),
        existing: &BTreeMap::new(),
        request: None,
        stage_age: Duration::ZERO,
    };
    let why = Some(reasons.join("; ")).filter(|why| !why.is_empty());
    let steps = forecast(&stored.metadata.name, &view, why.as_deref(), first.as_deref());
    if steps.is_empty() {
        let name = &stored.metadata.name;
        lines.push(
            match stored.own_ensemble(profile).map(|it| it.spec)
                == next.own_ensemble(profile).map(|it| it.spec)
            {
                true => "No member restarts, and writes do not pause.".to_owned(),
                false => format!("No member of {name} itself restarts."),
            },
        );
    }
    Ok([lines, steps].concat())
}

/// The plan of an act that is about one member.
fn one_off(
    cluster: &DatabaseCluster,
    profile: &EngineProfile,
    act: &OperationSpec,
) -> Option<Vec<String>> {
    let status = cluster.status.clone().unwrap_or_default();
    let named = act.named_members().pop().map(|(_, member)| member.to_owned());
    let moves = |to: Option<String>| {
        let (from, to) = (status.primary.as_deref(), to.or(status.successor.clone()));
        let (from, to) = (from.unwrap_or("the primary"), to.unwrap_or("a replica".to_owned()));
        format!("Switch over from {from} to {to}. Writes pause once, for that.")
    };
    let is_primary = named.is_some() && named == status.primary;
    let quiet = || "Writes do not pause.".to_owned();
    match act {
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
        OperationSpec { switchover: Some(_), .. } if is_primary => Some(vec![quiet()]),
        OperationSpec { switchover: Some(_), .. } => Some(vec![moves(named)]),
        OperationSpec { rebuild: Some(_), .. } | OperationSpec { resolve: Some(_), .. } => {
            let first = match profile.kind {
                Kind::Shards { .. } => {
                    "Its replicas are moved to the others first. Writes pause for a shard \
                    that it leads, while that elects another."
                        .to_owned()
                }
                Kind::Ensemble if is_primary => {
                    "Writes pause while a new leader is elected.".to_owned()
                }
                _ if is_primary => moves(None),
                _ => quiet(),
            };
            Some(
                [Some(first), destruction(cluster, cluster, Some(act))]
                    .into_iter()
                    .flatten()
                    .collect(),
            )
        }
        OperationSpec { recover: Some(it), .. } => {
            Some(vec![format!("Go on from {} alone. Writes that it lacks are lost.", it.from)])
        }
        _ => None,
    }
}

async fn weigh(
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
