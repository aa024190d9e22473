//! Decides from the members' readings which objects differ.
//!
//! One reading can mislead: a table may be altered while it is read, and a member may miss the
//! primary's snapshot. So a difference counts only if the next snapshot shows exactly the same one.
//! Checksums are sums, so writes that reach every member leave the gap between two of them as it is.

use std::collections::{BTreeMap, BTreeSet};

use quorate_protocol::comparison::{Fingerprint, Object};

use super::members::Readings;

/// What is known of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Equal,
    Different,
    /// A member could not read it, or it has not yet differed in the same way twice.
    Undecided,
}

/// An object's verdict, and its latest reading.
pub struct Finding {
    pub verdict: Verdict,
    /// Each member's name and fingerprint, the primary first. A member that lacks the object has
    /// `None`.
    pub members: Vec<(String, Option<Fingerprint>)>,
}

/// How a replica's copy of an object differs from the primary's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    /// Only the primary has the object.
    Missing,
    /// Only the replica has the object.
    Extra,
    Definition,
    /// The replica's count and checksum, minus the primary's.
    Rows(u64, u64),
}

fn gap(primary: Option<&Fingerprint>, replica: Option<&Fingerprint>) -> Option<Gap> {
    let (primary, replica) = match (primary, replica) {
        (None, None) => return None,
        (Some(_), None) => return Some(Gap::Missing),
        (None, Some(_)) => return Some(Gap::Extra),
        (Some(primary), Some(replica)) => (primary, replica),
    };
    if primary.definition != replica.definition {
        return Some(Gap::Definition);
    }
    let ours = primary.rows.unwrap_or_default();
    let theirs = replica.rows.unwrap_or_default();
    let count = theirs.count.wrapping_sub(ours.count);
    (ours != theirs).then(|| Gap::Rows(count, theirs.checksum.wrapping_sub(ours.checksum)))
}

impl Finding {
    /// The replicas that differ from the primary, and how.
    pub fn gaps(&self) -> Vec<(&str, Gap)> {
        let Some(((_, primary), replicas)) = self.members.split_first() else { return Vec::new() };
        let gaps = replicas.iter().filter_map(|(name, replica)| {
            Some((name.as_str(), gap(primary.as_ref(), replica.as_ref())?))
        });
        gaps.collect()
    }

    /// The first member that could not read the object, and its reason.
    pub fn problem(&self) -> Option<(&str, &str)> {
        let mut members = self.members.iter();
        members.find_map(|(name, found)| Some((name.as_str(), found.as_ref()?.problem.as_deref()?)))
    }

    fn judge(&self, earlier: Option<&Self>) -> Verdict {
        let gaps = self.gaps();
        if self.problem().is_some() {
            Verdict::Undecided
        } else if gaps.is_empty() {
            Verdict::Equal
        } else if earlier.is_some_and(|last| last.problem().is_none() && last.gaps() == gaps) {
            Verdict::Different
        } else {
            Verdict::Undecided
        }
    }
}

/// The findings so far.
#[derive(Default)]
pub struct Verdicts(pub BTreeMap<Object, Finding>);

impl Verdicts {
    /// Takes in a reading of the `doubtful` objects, or a first one, and returns those still in doubt.
    pub fn judge(
        &mut self,
        mut readings: Readings,
        doubtful: Option<&BTreeSet<Object>>,
    ) -> BTreeSet<Object> {
        let all = || readings.iter().flat_map(|(_, found)| found.keys().cloned()).collect();
        let mut objects: BTreeSet<Object> = doubtful.cloned().unwrap_or_else(all);
        objects.retain(|object| {
            let members =
                readings.iter_mut().map(|(name, found)| (name.clone(), found.remove(object)));
            let mut finding = Finding { verdict: Verdict::Undecided, members: members.collect() };
            finding.verdict = finding.judge(self.0.remove(object).as_ref());
            let is_doubtful = finding.verdict == Verdict::Undecided;
            if finding.members.iter().any(|(_, found)| found.is_some()) {
                self.0.insert(object.clone(), finding);
            }
            is_doubtful
        });
        objects
    }
}

#[cfg(test)]
mod tests {
    use quorate_protocol::comparison::Rows;

    use super::*;

    fn rows(count: u64, checksum: u64) -> Option<Fingerprint> {
        Some(Fingerprint { rows: Some(Rows { count, checksum }), ..Fingerprint::default() })
    }

    /// The verdict on one table after these readings of a primary and a replica.
    fn verdict(rounds: &[[Option<Fingerprint>; 2]]) -> Option<Verdict> {
        let table = Object { database: "shop".into(), name: "orders".into(), kind: "table".into() };
        let mut verdicts = Verdicts::default();
        let mut doubtful = None;
        for round in rounds {
            let readings = ["shop-0", "shop-1"].into_iter().zip(round).map(|(name, found)| {
                (
                    name.to_owned(),
                    found.iter().map(|found| (table.clone(), found.clone())).collect(),
                )
            });
            doubtful = Some(verdicts.judge(readings.collect(), doubtful.as_ref()));
        }
        verdicts.0.get(&table).map(|finding| finding.verdict)
    }

    #[test]
    fn a_difference_counts_once_a_second_snapshot_shows_the_same_gap_despite_new_writes() {
        let first = [rows(10, 500), rows(9, 470)];
        assert_eq!(verdict(std::slice::from_ref(&first)), Some(Verdict::Undecided));
        assert_eq!(
            verdict(&[first, [rows(12, 10), rows(11, u64::MAX - 19)]]),
            Some(Verdict::Different)
        );
    }

    #[test]
    fn a_missed_snapshot_is_no_difference() {
        let first = [rows(10, 500), rows(11, 530)];
        let second = [rows(20, 900), rows(21, 970)];
        assert_eq!(verdict(&[first.clone(), second.clone()]), Some(Verdict::Undecided));
        assert_eq!(verdict(&[first, second, [rows(30, 7), rows(30, 7)]]), Some(Verdict::Equal));
    }

    #[test]
    fn a_table_that_one_member_lacks_differs_however_its_rows_change() {
        assert_eq!(verdict(&[[rows(1, 1), None], [rows(2, 5), None]]), Some(Verdict::Different));
        assert_eq!(verdict(&[[None, rows(0, 0)], [None, rows(0, 0)]]), Some(Verdict::Different));
    }

    #[test]
    fn a_table_that_was_being_dropped_is_forgotten() {
        assert_eq!(verdict(&[[None, rows(1, 1)], [None, None]]), None);
    }

    #[test]
    fn a_table_that_no_member_can_read_is_never_equal() {
        let locked = Some(Fingerprint { problem: Some("locked".into()), ..Fingerprint::default() });
        let round = [locked.clone(), locked];
        assert_eq!(verdict(&[round.clone(), round]), Some(Verdict::Undecided));
    }
}
