//! Puts the planner's report and the platform's facts into the form of a status.

use jiff::Timestamp;
use quorate_api::{
    ArchiveStatus, ClusterStatus, Condition, DatabaseCluster, EngineProfile, Invalid, Kind,
    MemberRole, MemberStatus, Phase, Pids,
};
use quorate_planner::{ClusterReport, View};

use crate::{Obstacle, Placement};

/// What the operator knows beyond the planner's view.
pub(crate) struct Circumstances<'a> {
    pub cluster: &'a DatabaseCluster,
    pub profile: &'a EngineProfile,
    pub placement: &'a Placement,
    /// The most serious first.
    pub problems: &'a [Obstacle],
    /// Whether the endpoints lead where they should, and nothing is left to remove.
    pub carried_out: bool,
    pub archive: Option<ArchiveStatus>,
}

pub(crate) fn compose(known: &Circumstances, view: &View, report: &ClusterReport) -> ClusterStatus {
    let cluster = known.cluster;
    let name = &cluster.metadata.name;
    let members = members(known, view, report);
    let (phase, message) = headline(known, report);
    let blocked = known.problems.iter().any(|problem| matches!(problem, Obstacle::Blocked(_)));
    let needs_user = report.stuck
        || report.undecided
        || report.refusal.is_some()
        || blocked
        || cluster.is_paused();
    let stalled = phase != Phase::Ready && needs_user;
    let filling = report.filling.as_deref();
    let room = if filling.is_some() { "NearlyFull" } else { "Room" };
    let (word, why) = (format!("{phase:?}"), message.as_str());
    let conditions = [
        (Condition::READY, phase == Phase::Ready, word.as_str(), why),
        (Condition::AVAILABLE, report.available, &word, if report.available { "" } else { why }),
        (Condition::DURABLE, report.durable.holds, report.durable.reason, &report.durable.message),
        (Condition::STALLED, stalled, &word, if stalled { why } else { "" }),
        (Condition::VOLUME_FILLING, filling.is_some(), room, filling.unwrap_or_default()),
    ];
    let behind = known.archive.as_ref().and_then(|archive| archive.problem.as_deref());
    let archive = cluster.spec.backup.as_ref().map(|_| {
        let reason = if behind.is_some() { "Failing" } else { "Archiving" };
        (Condition::ARCHIVE_STALLED, behind.is_some(), reason, behind.unwrap_or_default())
    });
    let offline = report.offline.as_deref();
    let shards = matches!(known.profile.kind, Kind::Shards { .. }).then(|| {
        (Condition::SHARD_OFFLINE, offline.is_some(), word.as_str(), offline.unwrap_or_default())
    });
    let primary = members.iter().find(|member| member.role == MemberRole::Primary);
    ClusterStatus {
        phase,
        observed_generation: cluster.metadata.generation,
        version: Some(cluster.version(known.profile).to_owned()),
        primary: primary.map(|member| member.name.clone()),
        successor: quorate_planner::routes(view).successor.map(|member| member.name(name)),
        replicas: members.len() as u16,
        ready_members: members.iter().filter(|member| member.ready).count() as u16,
        endpoints: known.placement.endpoints.clone(),
        backup: known.archive.clone(),
        conditions: conditions
            .into_iter()
            .chain(archive)
            .chain(shards)
            .map(|it| condition(cluster, it))
            .collect(),
        accepted_spec: Some(cluster.spec.clone()),
        record: view.record.cloned(),
        members,
        message,
    }
}

/// The status of a cluster that has never had a spec to run.
pub(crate) fn refused(cluster: &DatabaseCluster, invalid: &Invalid) -> ClusterStatus {
    let message = format!("The spec is refused: {invalid}.");
    let conditions = [(Condition::READY, false), (Condition::STALLED, true)];
    ClusterStatus {
        observed_generation: cluster.metadata.generation,
        conditions: conditions
            .map(|(kind, holds)| condition(cluster, (kind, holds, "Invalid", &message)))
            .into(),
        record: cluster.record().cloned(),
        message,
        ..ClusterStatus::default()
    }
}

/// The status of a cluster whose deletion has not finished.
pub(crate) fn deleting(cluster: &DatabaseCluster, why: &str) -> ClusterStatus {
    let message = format!("It is being deleted. {why}");
    let conditions = [Condition::READY, Condition::AVAILABLE];
    ClusterStatus {
        phase: Phase::Unavailable,
        observed_generation: cluster.metadata.generation,
        conditions: conditions
            .map(|kind| condition(cluster, (kind, false, "Deleting", &message)))
            .into(),
        ready_members: 0,
        message,
        ..cluster.status.clone().unwrap_or_default()
    }
}

fn headline(known: &Circumstances, report: &ClusterReport) -> (Phase, String) {
    let is_fault = |problem: &&Obstacle| !matches!(problem, Obstacle::Waiting(_));
    let faulty = known.problems.iter().any(|problem| is_fault(&problem));
    // What merely takes time is worth a word only when nothing else is said.
    let told = known
        .problems
        .iter()
        .filter(|problem| is_fault(problem) || !faulty && report.message.is_empty());
    let mut sentences: Vec<_> = told.map(ToString::to_string).collect();
    let phase = match report.phase {
        Phase::Ready | Phase::Updating if faulty => Phase::Degraded,
        Phase::Ready if !sentences.is_empty() => Phase::Updating,
        Phase::Ready if !known.carried_out && !known.cluster.is_paused() => {
            sentences.push("Bringing endpoints and members in line with the record.".to_owned());
            Phase::Updating
        }
        Phase::Stopped if !known.carried_out && !known.cluster.is_paused() => {
            sentences.push("Stopping the members.".to_owned());
            Phase::Updating
        }
        Phase::Stopped => {
            let name = &known.cluster.metadata.name;
            sentences.push(format!("The data is kept. \"quorate start {name}\" starts it again."));
            Phase::Stopped
        }
        phase => phase,
    };
    let was = known.cluster.status.as_ref().map(|status| status.phase);
    // Until it has been Ready once, there is nothing to update.
    let creating = phase == Phase::Updating && was == Some(Phase::Creating);
    let phase = if creating { Phase::Creating } else { phase };
    if known.cluster.is_paused() {
        sentences.push(paused());
    }
    sentences.extend(Some(report.message.clone()).filter(|message| !message.is_empty()));
    let warnings = [
        &report.expiry,
        &report.filling,
        &report.differing,
        &report.size_warning,
        &report.old_agents,
    ];
    sentences.extend(warnings.into_iter().flatten().cloned());
    (phase, sentences.join(" "))
}

pub(crate) fn paused() -> String {
    let annotation = DatabaseCluster::RECONCILE_ANNOTATION;
    format!("Nothing is done, not even failover, while {annotation} is false.")
}

fn members(known: &Circumstances, view: &View, report: &ClusterReport) -> Vec<MemberStatus> {
    let earlier = known.cluster.status.iter().flat_map(|status| &status.members);
    let members = report.members.iter().map(|(member, health)| {
        let name = member.name(&known.cluster.metadata.name);
        let (seen, placed) = (view.observations.get(member), known.placement.members.get(member));
        let earlier = earlier.clone().find(|earlier| earlier.name == name);
        // A frozen member does not answer, but its processes are still those last reported.
        let pids = placed.and_then(|placed| placed.agent_pid).map(|agent| {
            let before = earlier.and_then(|e| e.pids).filter(|pids| pids.agent == agent);
            Pids {
                agent,
                server: seen.map_or(before.and_then(|pids| pids.server), |seen| seen.pid),
            }
        });
        MemberStatus {
            role: health.role,
            ready: health.ready,
            quarantined: health.quarantined,
            data_may_differ: health.differs,
            superseded_at: match seen {
                Some(seen) => seen.membership.as_ref().and_then(|it| it.superseded),
                None => earlier.and_then(|earlier| earlier.superseded_at),
            },
            pending_restart: health.pending_restart,
            volume_size: placed.and_then(|placed| placed.volume_size.clone()),
            address: placed.map(|placed| placed.server.clone()),
            version: seen
                .and_then(|seen| seen.version.clone())
                .or_else(|| earlier?.version.clone()),
            pids,
            name,
        }
    });
    members.collect()
}

fn condition(cluster: &DatabaseCluster, parts: (&str, bool, &str, &str)) -> Condition {
    let (kind, holds, reason, message) = parts;
    let status = if holds { "True" } else { "False" };
    let mut earlier = cluster.status.iter().flat_map(|status| &status.conditions);
    let unchanged = earlier.find(|earlier| earlier.kind == kind && earlier.status == status);
    // Whole seconds, as Kubernetes stores it.
    let now = || Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
    Condition {
        kind: kind.to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message: message.to_owned(),
        observed_generation: cluster.metadata.generation,
        last_transition_time: unchanged.map_or_else(now, |earlier| earlier.last_transition_time),
    }
}
