//! What follows from a record for one member.
//!
//! An agent acts on this and never reads the record, so a record may gain variants, except in the
//! [`SelfManaged`] that is passed on here. Fields are only added to an order, each with a default that
//! means what agents did before it.

use std::collections::BTreeMap;

use quorate_api::{
    Accepted, Cause, DesiredState, DiskId, Group, History, Ordinal, Record, SelfManaged, Settings,
    Stage, Stamp, Step, Term, UpdateAction, Vote,
};
use serde::{Deserialize, Serialize};

/// What one member's agent has to know of the cluster, beside its [`crate::Role`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    /// The record's epoch.
    pub epoch: u64,
    /// The record's revision.
    pub revision: u64,
    /// The latest primary, of this epoch or of an earlier one.
    pub last_primary: Option<Term>,
    /// Every member, this one too.
    pub members: BTreeMap<Ordinal, Member>,
    /// Whether each commit waits for replicas.
    pub is_synchronous: bool,

    /// Whether the members are being fenced, before a primary is chosen.
    pub is_fencing: bool,
    /// Whether the primary of this epoch has served clients.
    pub has_served: bool,
    /// Whether clients cannot write until there is a later order.
    pub pauses_writes: bool,
    /// Whether the operator waits for the members' positions, so that they should be read often.
    pub awaits_positions: bool,
    /// Whether the cluster has once been as durable as asked.
    #[serde(rename = "formed")]
    pub bootstrapped: bool,

    /// The settings that this member runs on.
    pub settings: Settings,
    /// The settings that new data is made with. They are never on trial.
    pub accepted_settings: Settings,
    /// The last operation that was taken up. Each has the settings read back again.
    pub request: Option<Accepted>,
    /// What the cluster's first data is restored from.
    pub restored: Option<String>,

    /// Whether this member may let readers in.
    pub may_serve_reads: bool,
    /// Whether this member may start a server that joins its group.
    pub may_join: bool,
    /// Whether another member copies this one's data.
    pub is_donor: bool,
    /// What this member has and the primary lacks, while it is quarantined.
    pub errant: Option<History>,
    /// Whether this member's data is to be replaced.
    pub is_rebuilt: bool,
    /// Whether this member pauses because the cluster stops, so that no successor follows it.
    pub pauses_to_stop: bool,
    /// A server that was started under a lower revision than this is to restart.
    pub restart_below: Option<u64>,
    /// Whether this member's next server may start as a primary.
    pub starts_as_primary: bool,
    /// Whether other members can take over from this one's server, and so should get the machine first.
    pub yields_to_failover: bool,

    /// The group that the servers form, if they are of that kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    /// The state of a Solr or ZooKeeper cluster, whose servers elect their own leaders.
    #[serde(rename = "fleet", default, skip_serializing_if = "Option::is_none")]
    pub self_managed: Option<Box<SelfManaged>>,
}

/// What an agent knows of a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The ID of the member's disk.
    pub disk: DiskId,
    /// Whether it is one of the voters.
    pub votes: bool,
    /// Whether it holds the cluster's data, and acknowledges commits.
    pub acknowledges: bool,
}

impl Order {
    /// The order for a member under that record.
    pub fn of(record: &Record, member: Ordinal) -> Self {
        let duty = record.members.get(&member).map(|seat| &seat.desired_state);
        let copies_member =
            |duty: &DesiredState| matches!(duty, DesiredState::Copy(copy) if copy.donor == member);
        let was_last_primary = record.terms.last().is_some_and(|reign| reign.member == member);
        let members = record.members.iter().map(|(ordinal, seat)| {
            let (votes, acknowledges) = (seat.vote != Vote::None, seat.vote.acknowledges());
            (*ordinal, Member { disk: seat.disk, votes, acknowledges })
        });
        Self {
            epoch: record.epoch,
            revision: record.revision,
            last_primary: record.terms.last().cloned(),
            members: members.collect(),
            is_synchronous: record.quorum.synchronous,
            is_fencing: matches!(record.stage, Stage::Fencing { .. }),
            has_served: matches!(record.stage, Stage::Serving { .. }),
            pauses_writes: record.pauses_writes(),
            awaits_positions: matches!(record.step(), Some(Step::Pause { .. } | Step::Barrier(_))),
            bootstrapped: record.bootstrapped,
            settings: record.rollout.settings_of(member).clone(),
            accepted_settings: record.rollout.settings.clone(),
            request: record.request.clone(),
            restored: record.restored.clone(),
            may_serve_reads: matches!(duty, Some(DesiredState::Hold | DesiredState::Follow)),
            may_join: duty == Some(&DesiredState::Follow),
            is_donor: record.members.values().any(|seat| copies_member(&seat.desired_state)),
            errant: match duty {
                Some(DesiredState::Quarantine { errant }) => Some(errant.clone()),
                _ => None,
            },
            is_rebuilt: record.rollout.rebuild.iter().any(|rebuild| rebuild.member == member),
            pauses_to_stop: record.step() == Some(&Step::Pause { to: member }),
            restart_below: restart_below(record, member),
            // Once another has been chosen, what it writes as it starts would be a tail.
            starts_as_primary: was_last_primary
                && matches!(
                    record.rollout.action_of(member),
                    Some(UpdateAction::RestartAsPrimary(_))
                ),
            yields_to_failover: yields_to_failover(record, member),
            group: record.group.clone(),
            self_managed: record.self_managed.clone(),
        }
    }

    /// Its place in the order of records.
    pub fn stamp(&self) -> Stamp {
        Stamp { epoch: self.epoch, revision: self.revision }
    }

    /// The term of this epoch's primary, once that is chosen.
    pub fn term(&self) -> Option<&Term> {
        self.last_primary.as_ref().filter(|reign| reign.epoch == self.epoch)
    }

    /// The primary of this epoch, once it is chosen.
    pub fn primary(&self) -> Option<Ordinal> {
        self.term().map(|reign| reign.member)
    }

    /// The voters.
    pub fn voters(&self) -> impl Iterator<Item = Ordinal> {
        self.members.iter().filter(|(_, member)| member.votes).map(|(ordinal, _)| *ordinal)
    }
}

fn restart_below(record: &Record, member: Ordinal) -> Option<u64> {
    let (revision, may_lead) = match record.rollout.action_of(member)? {
        UpdateAction::Restart(revision) => (*revision, record.voters().count() == 1),
        UpdateAction::RestartAsPrimary(revision) => (*revision, true),
        _ => return None,
    };
    // A failover may need the member, and may have made it the primary since it got its turn.
    let is_serving = matches!(record.stage, Stage::Serving { .. });
    (is_serving && (record.primary() != Some(member) || may_lead)).then_some(revision)
}

fn yields_to_failover(record: &Record, member: Ordinal) -> bool {
    // A primary's server starts only after a crash, which a failover is about to follow.
    let is_failing_over = match record.stage {
        Stage::Serving { step: None } => record.primary() == Some(member),
        Stage::Fencing { cause } | Stage::Promoting { cause } => {
            matches!(cause, Cause::Stopped | Cause::Refused | Cause::Silent)
        }
        _ => false,
    };
    is_failing_over
        && record.group.is_none()
        && record.voters().count() > 2
        && record.rollout.update.is_none()
}
