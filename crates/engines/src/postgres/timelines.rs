//! WAL as a [`History`]: each timeline is a source, and its bytes are numbered by where they end.
//!
//! The primary of epoch `n` writes timeline `2n + 1`, so no two primaries share a timeline, and a
//! server with any WAL of that timeline holds the epoch's marker. A standby that someone promotes
//! by hand takes the next number, which is even and so belongs to no epoch.

use std::collections::BTreeMap;

use quorate_api::{History, Source};

use super::rows::{Row, column, optional};
use crate::Error;

/// The size of a WAL segment. It is the default of `initdb`, and no setting changes it.
pub(super) const SEGMENT: u64 = 16 << 20;

/// Lists each timeline of which a server has WAL, with its oldest segment and its history file.
pub(super) const ON_DISK: &str = "WITH files AS (SELECT name FROM pg_ls_waldir()) \
    SELECT min(name) AS oldest, (SELECT encode(pg_read_binary_file('pg_wal/' || name), 'escape') \
    FROM files WHERE name = timeline || '.history') AS history, \
    (SELECT system_identifier FROM pg_control_system()) AS system \
    FROM (SELECT name, left(name, 8) AS timeline FROM files WHERE name ~ '^[0-9A-F]{24}$') AS segments \
    GROUP BY timeline";

pub(super) fn of_epoch(epoch: u64) -> Result<u32, Error> {
    let timeline = epoch.checked_mul(2).and_then(|even| u32::try_from(even + 1).ok());
    timeline.ok_or_else(|| Error::Configure(format!("epoch {epoch} is beyond the last timeline")))
}

fn epoch_of(timeline: u32) -> Option<u64> {
    (timeline % 2 == 1 && timeline > 1).then_some((timeline / 2).into())
}

/// A position in the WAL, as the server writes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lsn(pub u64);

impl std::str::FromStr for Lsn {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let half = |digits| u32::from_str_radix(digits, 16).map(u64::from).map_err(drop);
        let (high, low) = text.split_once('/').ok_or(())?;
        Ok(Self(half(high)? << 32 | half(low)?))
    }
}

impl std::fmt::Display for Lsn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 & 0xffff_ffff)
    }
}

pub(super) fn segment_name(timeline: u32, byte: u64) -> String {
    format!("{timeline:08X}{:08X}{:08X}", byte >> 32, (byte & 0xffff_ffff) / SEGMENT)
}

/// The timeline of a segment's file, and the position of its first byte.
pub(super) fn segment_of(name: &str) -> Option<(u32, u64)> {
    let part = |at: usize| u32::from_str_radix(name.get(at..at + 8)?, 16).ok();
    let start = (u64::from(part(8)?) << 32) + u64::from(part(16)?) * SEGMENT;
    (name.len() == 24).then_some((part(0)?, start))
}

pub(super) fn history_name(timeline: u32) -> String {
    format!("{timeline:08X}.history")
}

/// A timeline and its ancestors, oldest first, each with the position at which it began.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Lineage(Vec<(u32, Lsn)>);

impl Lineage {
    /// Parses a history file. Each line names an ancestor, and the position at which that ancestor
    /// ended.
    pub(super) fn read(timeline: u32, history: &str) -> Option<Self> {
        let (mut begun, mut begin) = (Vec::new(), Lsn(0));
        for line in
            history.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
        {
            let mut words = line.split_whitespace();
            begun.push((words.next()?.parse().ok()?, begin));
            begin = words.next()?.parse().ok()?;
        }
        begun.push((timeline, begin));
        (timeline == 1 || begun.len() > 1).then_some(Self(begun))
    }

    /// The lineage of a server that holds `held`.
    pub(super) fn of(held: &History) -> Self {
        Self(wal_ranges(held).into_iter().map(|(timeline, begin, _)| (timeline, begin)).collect())
    }

    pub(super) fn timeline(&self) -> u32 {
        self.0.last().map_or(1, |(timeline, _)| *timeline)
    }

    /// Where the newest timeline began.
    pub(super) fn beginning(&self) -> Lsn {
        self.0.last().map_or(Lsn(0), |(_, begin)| *begin)
    }

    pub(super) fn has(&self, timeline: u32) -> bool {
        self.0.iter().any(|(own, _)| *own == timeline)
    }

    /// The history file of `timeline`. It is empty for a timeline that is not in this lineage.
    pub(super) fn file_of(&self, timeline: u32) -> String {
        let ends = self.0.windows(2).filter(|pair| self.has(timeline) && pair[1].0 <= timeline);
        ends.map(|pair| format!("{}\t{}\tpromoted\n", pair[0].0, pair[1].1)).collect()
    }
}

/// The WAL that a server has.
pub(super) struct Timelines {
    /// The system identifier, which distinguishes data from different runs of `initdb`.
    system: u32,
    lineages: BTreeMap<u32, Lineage>,
    /// Where the oldest segment begins.
    pub oldest: Lsn,
}

impl Timelines {
    /// Parses the rows of [`ON_DISK`]. They must have been read after any position that is looked
    /// up in them.
    pub(super) fn read(rows: &[Row]) -> Result<Self, Error> {
        let mut all = Self { system: 0, lineages: BTreeMap::new(), oldest: Lsn(u64::MAX) };
        for row in rows {
            let name: String = column(row, "oldest")?;
            let (timeline, start) = segment_of(&name).ok_or(Error::Parse(name))?;
            let history: String = optional(row, "history").unwrap_or_default();
            all.lineages
                .extend(Lineage::read(timeline, &history).map(|lineage| (timeline, lineage)));
            all.system = column::<i64>(row, "system")? as u32;
            all.oldest = all.oldest.min(Lsn(start));
        }
        Ok(all)
    }

    /// The lineage of the newest timeline, up to `latest`, that began before `end`. A server has
    /// segments of a later timeline only once it has begun to follow that timeline.
    pub(super) fn lineage_at(&self, end: Lsn, latest: u32) -> Result<&Lineage, Error> {
        let mut lineages = self.lineages.range(..=latest).rev().map(|(_, lineage)| lineage);
        let found =
            lineages.find(|lineage| lineage.0.last().is_some_and(|(_, begin)| *begin < end));
        found.ok_or_else(|| Error::Parse(format!("no timeline in pg_wal leads to {end}")))
    }

    pub(super) fn source(&self, timeline: u32, begin: Lsn) -> Source {
        source(self.system, timeline, begin)
    }

    /// The history up to `end`. Timelines from manual promotions count only with `include_manual`.
    pub(super) fn history(&self, lineage: &Lineage, end: Lsn, include_manual: bool) -> History {
        let ends = lineage.0.iter().skip(1).map(|(_, begin)| *begin).chain([end]);
        let mut ranges = Vec::new();
        for (&(timeline, begin), last) in lineage.0.iter().zip(ends) {
            let last = last.min(end);
            if begin < last && (include_manual || timeline % 2 == 1) {
                ranges.push((self.source(timeline, begin), begin.0 + 1, last.0));
                ranges.extend(epoch_of(timeline).map(|epoch| (Source::Markers, epoch, epoch)));
            }
        }
        ranges.into_iter().collect()
    }
}

/// The source for a timeline. Two servers that are promoted by hand can get the same timeline
/// number, so such a source also names the position at which it began.
pub(super) fn source(system: u32, timeline: u32, begin: Lsn) -> Source {
    let suffix = if timeline.is_multiple_of(2) { &format!("-{:X}", begin.0) } else { "" };
    Source::Server(format!("timeline-{timeline}-{system:08x}{suffix}"))
}

/// The ranges of WAL in a history, in order: each one's timeline, and where it begins and ends.
pub(super) fn wal_ranges(history: &History) -> Vec<(u32, Lsn, Lsn)> {
    let timeline = |source: &Source| {
        source.to_string().strip_prefix("timeline-")?.split('-').next()?.parse::<u32>().ok()
    };
    let each = history.sources().filter_map(|(source, bytes)| Some((timeline(source)?, bytes)));
    let mut all: Vec<_> = each
        .flat_map(|(timeline, bytes)| {
            bytes
                .ranges()
                .iter()
                .map(move |&(first, last)| (timeline, Lsn(first.saturating_sub(1)), Lsn(last)))
        })
        .collect();
    all.sort();
    all
}

/// The position at which the WAL in a history ends.
pub(super) fn end_of(history: &History) -> Option<Lsn> {
    wal_ranges(history).iter().map(|(.., end)| *end).max()
}

pub(super) fn print(history: &History) -> Result<String, Error> {
    let each = wal_ranges(history).into_iter();
    let each =
        each.map(|(timeline, begin, end)| format!("timeline {timeline} from {begin} to {end}"));
    Ok(each.collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timelines(files: &[(u32, &str)]) -> Timelines {
        let lineages = files.iter().filter_map(|(n, text)| Some((*n, Lineage::read(*n, text)?)));
        Timelines { system: 7, lineages: lineages.collect(), oldest: Lsn(0) }
    }

    fn held(all: &Timelines, end: u64) -> History {
        all.history(all.lineage_at(Lsn(end), u32::MAX).unwrap(), Lsn(end), true)
    }

    #[test]
    fn a_marker_is_held_from_the_first_byte_of_its_timeline() {
        let all = timelines(&[(3, "1\t0/10\tx\n"), (7, "1\t0/10\tx\n\n3\t0/20\tx\n")]);
        assert_eq!([0x20, 0x21].map(|end| held(&all, end).last_marker()), [1, 3]);
        assert!(held(&all, 0x21).contains(&held(&all, 0x20)));

        let deposed = held(&timelines(&[(3, "1\t0/10\tx\n")]), 0x28);
        let tail = deposed.without(&held(&all, 0x30));
        assert_eq!(print(&tail).unwrap(), "timeline 3 from 0/20 to 0/28");
    }

    #[test]
    fn a_promotion_by_hand_is_no_marker_and_was_received_from_nobody() {
        let all = timelines(&[(4, "1\t0/10\tx\n3\t0/20\tx\n")]);
        let received = all.history(all.lineage_at(Lsn(0x30), 4).unwrap(), Lsn(0x30), false);
        assert_eq!(held(&all, 0x30).last_marker(), 1);
        assert_eq!(held(&all, 0x30).without(&received).count(), 0x10);
    }

    #[test]
    fn history_files_are_made_for_ancestors_and_left_empty_for_other_timelines() {
        let lineage = Lineage::read(7, "1\t0/10\tx\n3\t1/20\tx\n").unwrap();
        assert_eq!(Lineage::read(7, &lineage.file_of(7)), Some(lineage.clone()));
        assert_eq!([3, 5].map(|timeline| lineage.file_of(timeline)), ["1\t0/10\tpromoted\n", ""]);
        assert_eq!([Lineage::read(5, ""), Lineage::read(5, "1 nowhere")], [None, None]);
    }

    #[test]
    fn a_segment_is_named_as_the_server_names_it() {
        let name = segment_name(11, 0x2_FF00_0123);
        assert_eq!(name, "0000000B00000002000000FF");
        assert_eq!(segment_of(&name), Some((11, 0x2_FF00_0000)));
    }
}
