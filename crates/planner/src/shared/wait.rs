//! Why a cluster has no primary, and what its user can do.

use std::collections::BTreeSet;
use std::time::Duration;

use quorate_api::{Ordinal, Record};

/// Why no primary can be chosen yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The record was written by a later release.
    NewerFormat(u32),
    /// Until these answer, the cluster cannot be known to be new.
    ForAgents(BTreeSet<Ordinal>),
    /// These have data, and nobody has a record of it.
    DataWithoutRecord(BTreeSet<Ordinal>),
    /// This member is making the first data.
    ForFirstData(Ordinal),
    /// This member is restoring it.
    ForRestore(Ordinal),
    /// The record is lost, and these may have stored a later one than the others.
    ForStoredRecords(BTreeSet<Ordinal>),
    /// Too few voters are fenced to be sure of every acknowledged write.
    ForFencedVoters {
        /// The fenced voters that count.
        have: BTreeSet<Ordinal>,
        /// R.
        needed: usize,
        /// The voters that may still come.
        missing: BTreeSet<Ordinal>,
        /// The one of them that would suffice alone.
        last_primary: Option<Ordinal>,
    },
    /// This asynchronous primary cannot be reached, and may not have fenced itself yet.
    ForSelfFence(Ordinal),
    /// A choice would be safe, but this member would make it better.
    ForMember(Ordinal),
    /// Each of these has transactions that the other lacks.
    Unordered(Ordinal, Ordinal),
    /// Only this member holds the newest writes, and it is errant or cannot apply them.
    BestCannotLead(Ordinal),
    /// No component of the group is known, and these voters have not said what they hold.
    ForPositions(BTreeSet<Ordinal>),
    /// This member is starting the group.
    ForFounder(Ordinal),
    /// The servers of the group are finding each other again, or catching up.
    ForReunion,
    /// This member was the writer, and is neither closed nor out of the component.
    ForOldWriter(Ordinal),
    /// Most voters of the group have lost their data. This one has the most of what is left.
    DisksLost(Option<Ordinal>),
}

/// "a", "a and b", "a, b and c".
pub(crate) fn names<'a>(cluster: &str, members: impl IntoIterator<Item = &'a Ordinal>) -> String {
    let mut names: Vec<_> = members.into_iter().map(|member| member.name(cluster)).collect();
    match names.pop() {
        None => "no member".to_owned(),
        Some(last) if names.is_empty() => last,
        Some(last) => format!("{} and {last}", names.join(", ")),
    }
}

/// How long a wait lasts before giving up on members, and their writes, is worth mentioning.
const LONG: Duration = Duration::from_secs(10);

/// What more it takes when every member is being placed anew, as on volumes that were kept.
const FRESH_START: Duration = Duration::from_secs(110);

/// The way out that gives up writes. It never stands before a cure that loses nothing.
fn recover_hint(cluster: &str, from: Option<Ordinal>) -> String {
    let from = from.map_or("MEMBER".to_owned(), |member| member.name(cluster));
    format!(
        "compare the members with \"quorate recover {cluster} --dry-run\". Then \
         \"quorate recover {cluster} --from {from} --accept-data-loss\" continues from one, and \
         gives up the writes that it lacks."
    )
}

/// What a user can do about a long wait for members. An ordinary start never gets it.
pub(crate) fn last_resort(cluster: &str, from: Option<Ordinal>, waited: Duration) -> String {
    if waited < LONG {
        return String::new();
    }
    format!(
        " Bring the missing members back with their volumes, and nothing is lost. Only if their \
         data is gone for good, {}",
        recover_hint(cluster, from)
    )
}

/// What a user can do when too many members have come back without their data.
fn lost_disks(cluster: &str, from: Option<Ordinal>) -> String {
    format!(
        "If the lost volumes still exist, put them back. Otherwise {}",
        recover_hint(cluster, from)
    )
}

impl Wait {
    /// Whether only a user can end it.
    pub fn needs_user(&self) -> bool {
        match self {
            Self::NewerFormat(_) | Self::DataWithoutRecord(_) | Self::DisksLost(_) => true,
            Self::ForFencedVoters { missing, .. } => missing.is_empty(),
            _ => false,
        }
    }

    /// What is blocked, on whom, and what the user can do.
    pub fn explain(&self, cluster: &str, waited: Duration) -> String {
        let name = |member: &Ordinal| member.name(cluster);
        let recover = recover_hint(cluster, None);
        match self {
            Self::NewerFormat(format) => format!(
                "The record has format {format}, and this release reads up to {}. Upgrade quorate.",
                Record::FORMAT
            ),
            Self::ForAgents(members) => {
                format!("Waiting for {} to start.", names(cluster, members))
            }
            Self::DataWithoutRecord(members) => format!(
                "There is data on {}, but no record of who led. Nothing was touched. Keep a copy of \
                 the volumes, and {recover}",
                names(cluster, members)
            ),
            Self::ForFirstData(member) => format!("{} is creating the database.", name(member)),
            Self::ForRestore(member) => format!("{} is restoring the data.", name(member)),
            Self::ForStoredRecords(members) => format!(
                "Rebuilding the record from the members: waiting for {}, which may know of a later \
                 primary.{}",
                names(cluster, members),
                last_resort(cluster, None, waited.saturating_sub(FRESH_START))
            ),
            Self::ForFencedVoters { have, missing, .. } if missing.is_empty() => format!(
                "No primary: too many disks are lost to be sure of every acknowledged write. {}",
                lost_disks(cluster, have.first().copied())
            ),
            Self::ForFencedVoters { have, needed, missing, last_primary } => format!(
                "No primary: waiting for {}, which may hold acknowledged writes. Choosing one takes \
                 {needed} of the voters{}, and {} reported.{}",
                names(cluster, missing),
                last_primary.map(|last| format!(", or {} alone", name(&last))).unwrap_or_default(),
                names(cluster, have),
                last_resort(cluster, have.first().copied(), waited)
            ),
            Self::ForSelfFence(member) => format!(
                "{} cannot be reached, and its commits wait for nobody. Waiting until it must have \
                 stopped taking writes.",
                name(member)
            ),
            Self::ForMember(member) => {
                format!("Waiting a moment for {} to report its position.", name(member))
            }
            Self::Unordered(one, other) => format!(
                "No primary: {} and {} each have transactions that the other lacks. Keep a copy of \
                 both volumes, and {recover}",
                name(one),
                name(other)
            ),
            Self::ForPositions(members) => format!(
                "No primary: the group has no majority, and only the member with the newest writes \
                 may start it again. Waiting for {} to report what it holds.{}",
                names(cluster, members),
                last_resort(cluster, None, waited)
            ),
            Self::ForFounder(member) => format!("{} is starting the group.", name(member)),
            Self::ForReunion => {
                "Waiting a moment for the servers to unite and catch up.".to_owned()
            }
            Self::ForOldWriter(member) => format!(
                "Waiting until {0} has closed its clients, or the others have dropped it. If this \
                 lasts, its agent does not answer: restart its pod or process, and keep its volume.",
                name(member)
            ),
            Self::DisksLost(best) => format!(
                "No primary: too many disks are lost to be sure of the newest writes. {}",
                lost_disks(cluster, *best)
            ),
            Self::BestCannotLead(member) => format!(
                "No primary: only {} has the newest writes, and it is diverged or cannot apply \
                 them. Waiting for another member that has them.{}",
                name(member),
                last_resort(cluster, None, waited)
            ),
        }
    }
}
