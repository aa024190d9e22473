//! Why a cluster has no primary, and what its user can do.

use std::collections::BTreeSet;
use std::time::Duration;

use quorate_api::{Ordinal, Record};

/// Why no primary can be chosen yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The record was written by a later release.
    NewerFormat(u32),
    /// Until these members answer, the cluster cannot be known to be new.
    ForAgents(BTreeSet<Ordinal>),
    /// These members have data, and nobody has a record.
    DataWithoutRecord(BTreeSet<Ordinal>),
    /// This member is creating the first data.
    ForFirstData(Ordinal),
    /// This member is restoring the first data from a backup.
    ForRestore(Ordinal),
    /// The record is lost, and these members may have stored a later one than the others.
    ForStoredRecords(BTreeSet<Ordinal>),
    /// Too few voters are fenced to be sure of every acknowledged write.
    ForFencedVoters {
        /// The fenced voters that count toward R.
        have: BTreeSet<Ordinal>,
        /// R, the number of fenced voters that a choice needs.
        needed: usize,
        /// The voters that may still be fenced.
        missing: BTreeSet<Ordinal>,
        /// The last primary, if it is missing. Its fence alone would be enough.
        last_primary: Option<Ordinal>,
    },
    /// This asynchronous primary cannot be reached, and may not have fenced itself yet.
    ForSelfFence(Ordinal),
    /// A choice would be safe already, but this member's position may lead to a better one.
    ForMember(Ordinal),
    /// Each of these two members has transactions that the other lacks.
    Unordered(Ordinal, Ordinal),
    /// Only this member holds the newest writes, and it is errant or cannot apply them.
    BestCannotLead(Ordinal),
    /// No component of the group is known, and these voters have not said what they hold.
    ForPositions(BTreeSet<Ordinal>),
    /// This member is starting the group.
    ForBootstrap(Ordinal),
    /// The servers of the group are finding each other again, or catching up.
    ForReconnect,
    /// This member was the writer, and is neither closed nor out of the component.
    ForOldWriter(Ordinal),
    /// Most voters of the group have lost their data. This member has the most of what is left.
    DisksLost(Option<Ordinal>),
}

/// Lists members by name, as in "a", "a and b" or "a, b and c".
pub(crate) fn names<'a>(cluster: &str, members: impl IntoIterator<Item = &'a Ordinal>) -> String {
    let mut names: Vec<_> = members.into_iter().map(|member| member.name(cluster)).collect();
    match names.pop() {
        None => "no member".to_owned(),
        Some(last) if names.is_empty() => last,
        Some(last) => format!("{} and {last}", names.join(", ")),
    }
}

/// How long a wait lasts before its message mentions `recover`, which can lose writes.
const LONG_WAIT: Duration = Duration::from_secs(10);

/// Added to [`LONG_WAIT`] when every member has to start first, as on volumes that were kept.
const FRESH_START: Duration = Duration::from_secs(110);

/// Explains `recover`, which can lose writes. A message always names a fix that loses nothing first.
fn recover_hint(cluster: &str, from: Option<Ordinal>) -> String {
    let from = from.map_or("MEMBER".to_owned(), |member| member.name(cluster));
    format!(
        "compare the members with \"quorate recover {cluster} --dry-run\". Then \
         \"quorate recover {cluster} --from {from} --accept-data-loss\" continues from that member, \
         and loses the writes that it lacks."
    )
}

/// What a user can do about a long wait for members. It is empty during an ordinary start.
pub(crate) fn last_resort(cluster: &str, from: Option<Ordinal>, waited: Duration) -> String {
    if waited < LONG_WAIT {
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
    /// Whether only a user can end the wait.
    pub fn needs_user(&self) -> bool {
        match self {
            Self::NewerFormat(_) | Self::DataWithoutRecord(_) | Self::DisksLost(_) => true,
            Self::ForFencedVoters { missing, .. } => missing.is_empty(),
            _ => false,
        }
    }

    /// Says what is blocked, which members it waits for, and what the user can do.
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
                "There is data on {}, but no record of the primary. Nothing was touched. Keep a \
                 copy of the volumes, and {recover}",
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
                "{} cannot be reached, and its commits wait for no replica. Waiting until it must \
                 have stopped taking writes.",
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
            Self::ForBootstrap(member) => format!("{} is starting the group.", name(member)),
            Self::ForReconnect => {
                "Waiting a moment for the servers to reconnect and catch up.".to_owned()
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
