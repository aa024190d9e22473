//! Reads and writes the files in which PostgreSQL exports a snapshot.

use std::collections::BTreeSet;

use crate::Error;

/// The lines that name the exporting transaction. An import needs it to be running on that server.
const EXPORTER_FIELDS: [&str; 5] = ["vxid", "pid", "dbid", "iso", "ro"];

/// Which transactions a snapshot sees.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Snapshot {
    xmin: u32,
    xmax: u32,
    /// The transactions and subtransactions that were in progress.
    running: BTreeSet<u32>,
    /// Whether `running` is incomplete, because a transaction had over 64 subtransactions.
    pub overflowed: bool,
}

/// Whether one transaction ID comes before another. The IDs wrap around.
fn precedes(earlier: u32, later: u32) -> bool {
    earlier.wrapping_sub(later).cast_signed() < 0
}

impl Snapshot {
    pub(super) fn parse(file: &str) -> Result<Self, Error> {
        let malformed = || Error::Parse("an exported snapshot has an unknown format".to_owned());
        let numbers = |field: &str| -> Result<Vec<u32>, Error> {
            let values =
                file.lines().filter_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
            values.map(|value| value.parse().map_err(|_| malformed())).collect()
        };
        let number = |field| numbers(field)?.pop().ok_or_else(malformed);
        Ok(Self {
            xmin: number("xmin")?,
            xmax: number("xmax")?,
            running: numbers("xip")?.into_iter().chain(numbers("sxp")?).collect(),
            overflowed: number("sof")? != 0,
        })
    }

    /// Whether the newest transaction that had ended for `other` is not ahead of this snapshot.
    pub(super) fn has_reached(&self, other: &Self) -> bool {
        !precedes(self.xmax, other.xmax)
    }

    /// Whether every transaction that had ended for `other` has ended for this snapshot too.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let is_unseen_by_other = |xid: &u32| {
            !precedes(*xid, other.xmax)
                || other.running.contains(xid) && !precedes(*xid, other.xmin)
        };
        !self.overflowed && self.has_reached(other) && self.running.iter().all(is_unseen_by_other)
    }

    /// The lines of a file that lets a standby import this snapshot. They name the transaction that
    /// exported the standby's own file, `exported`. A standby lists all running transactions as
    /// subtransactions.
    pub(super) fn lines_for_standby(&self, exported: &str) -> Vec<String> {
        let names_exporter = |line: &&str| {
            line.split_once(':').is_some_and(|(field, _)| EXPORTER_FIELDS.contains(&field))
        };
        let mut lines: Vec<_> =
            exported.lines().filter(names_exporter).map(str::to_owned).collect();
        lines.extend([format!("xmin:{}", self.xmin), format!("xmax:{}", self.xmax)]);
        lines.extend(["xcnt:0".into(), "sof:0".into(), format!("sxcnt:{}", self.running.len())]);
        lines.extend(self.running.iter().map(|xid| format!("sxp:{xid}")));
        lines.push("rec:1".into());
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot(xmin: u32, xmax: u32, running: &[u32]) -> Snapshot {
        Snapshot { xmin, xmax, running: running.iter().copied().collect(), overflowed: false }
    }

    #[test]
    fn a_standby_covers_a_snapshot_only_once_it_has_replayed_every_commit_in_it() {
        let primary = snapshot(10, 15, &[10, 12]);
        assert!(snapshot(10, 15, &[10, 12]).covers(&primary));
        assert!(snapshot(12, 20, &[12, 15, 17]).covers(&primary));
        assert!(!snapshot(10, 14, &[10, 12]).covers(&primary));
        assert!(!snapshot(10, 20, &[10, 13]).covers(&primary));
        assert!(!snapshot(9, 20, &[9]).covers(&snapshot(10, 15, &[9])));
        assert!(!Snapshot { overflowed: true, ..snapshot(10, 20, &[]) }.covers(&primary));
    }

    #[test]
    fn transaction_ids_are_compared_across_the_wraparound() {
        let primary = snapshot(u32::MAX - 1, u32::MAX, &[u32::MAX - 1]);
        assert!(snapshot(4, 6, &[4]).covers(&primary));
        assert!(!primary.covers(&snapshot(4, 6, &[4])));
    }

    #[test]
    fn the_primarys_snapshot_is_written_in_the_name_of_the_standbys_transaction() {
        let primary = "vxid:3/7\npid:41\ndbid:5\niso:2\nro:1\nxmin:10\nxmax:15\nxcnt:1\nxip:10\n\
            sof:0\nsxcnt:1\nsxp:12\nrec:0\n";
        let standby = "vxid:9/2\npid:77\ndbid:5\niso:2\nro:1\nxmin:8\nxmax:8\nxcnt:0\nsof:0\n\
            sxcnt:0\nrec:1\n";
        assert_eq!(
            Snapshot::parse(primary).unwrap().lines_for_standby(standby).join(" "),
            "vxid:9/2 pid:77 dbid:5 iso:2 ro:1 xmin:10 xmax:15 xcnt:0 sof:0 sxcnt:2 sxp:10 sxp:12 rec:1"
        );
        assert!(Snapshot::parse("xmin:10\nxmax:x\nsof:0").is_err());
    }
}
