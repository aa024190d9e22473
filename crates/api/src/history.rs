//! What a member has committed, in a form that says nothing about its engine.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The origin of a sequence of numbered transactions. Quorate numbers markers and barriers itself,
/// and does not interpret the name of a server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub enum Source {
    /// Epoch markers: the first write of the primary of epoch `n` is number `n`.
    Markers,
    /// Barriers, numbered by the revision of the record that asked for them.
    Barriers,
    /// A server, as its engine names it. A fresh copy of the data is a new server.
    Server(String),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Markers => "markers",
            Self::Barriers => "barriers",
            Self::Server(name) => name,
        })
    }
}

impl From<Source> for String {
    fn from(source: Source) -> Self {
        source.to_string()
    }
}

impl From<String> for Source {
    fn from(text: String) -> Self {
        match text.as_str() {
            "markers" => Self::Markers,
            "barriers" => Self::Barriers,
            _ => Self::Server(text),
        }
    }
}

/// A set of numbers, as sorted inclusive ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>")]
pub struct Intervals(Vec<(u64, u64)>);

impl From<Vec<(u64, u64)>> for Intervals {
    fn from(mut ranges: Vec<(u64, u64)>) -> Self {
        ranges.retain(|(first, last)| first <= last);
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1.saturating_add(1);
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self(ranges)
    }
}

impl Intervals {
    /// The ranges, lowest first, each with its first and last number.
    pub fn ranges(&self) -> &[(u64, u64)] {
        &self.0
    }

    fn covers(&self, first: u64, last: u64) -> bool {
        let at = self.0.partition_point(|range| range.1 < first);
        self.0.get(at).is_some_and(|range| range.0 <= first && last <= range.1)
    }

    fn without(&self, other: &Self) -> Self {
        let mut kept = Vec::new();
        for &(first, last) in &self.0 {
            let mut from = Some(first);
            let start = other.0.partition_point(|cut| cut.1 < first);
            for cut in other.0[start..].iter().take_while(|cut| cut.0 <= last) {
                kept.extend(from.filter(|&from| from < cut.0).map(|from| (from, cut.0 - 1)));
                from = cut.1.checked_add(1);
            }
            kept.extend(from.filter(|&from| from <= last).map(|from| (from, last)));
        }
        Self(kept)
    }
}

/// A set of transactions: for each source, which of its numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Source, Intervals>")]
pub struct History(BTreeMap<Source, Intervals>);

impl From<BTreeMap<Source, Intervals>> for History {
    fn from(mut sources: BTreeMap<Source, Intervals>) -> Self {
        sources.retain(|_, numbers| !numbers.0.is_empty());
        Self(sources)
    }
}

impl FromIterator<(Source, u64, u64)> for History {
    fn from_iter<I: IntoIterator<Item = (Source, u64, u64)>>(ranges: I) -> Self {
        let mut sources = BTreeMap::<Source, Vec<_>>::new();
        for (source, first, last) in ranges {
            sources.entry(source).or_default().push((first, last));
        }
        let sources = sources.into_iter().map(|(source, ranges)| (source, ranges.into()));
        sources.collect::<BTreeMap<_, _>>().into()
    }
}

impl History {
    /// Each source, with the numbers of its transactions.
    pub fn sources(&self) -> impl Iterator<Item = (&Source, &Intervals)> {
        self.0.iter()
    }

    fn ranges(&self) -> impl Iterator<Item = (&Source, u64, u64)> {
        self.0.iter().flat_map(|(source, numbers)| {
            numbers.0.iter().map(move |&(first, last)| (source, first, last))
        })
    }

    /// Whether the history has no transaction.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of transactions.
    pub fn count(&self) -> u64 {
        self.ranges()
            .map(|(_, first, last)| (last - first).saturating_add(1))
            .fold(0, u64::saturating_add)
    }

    /// Whether the history has this one transaction.
    pub fn holds(&self, source: &Source, number: u64) -> bool {
        self.0.get(source).is_some_and(|numbers| numbers.covers(number, number))
    }

    /// Whether the history has every transaction of `other`.
    pub fn contains(&self, other: &Self) -> bool {
        other.ranges().all(|(source, first, last)| {
            self.0.get(source).is_some_and(|numbers| numbers.covers(first, last))
        })
    }

    /// The epoch of the newest marker, or 0 if there is none.
    pub fn last_marker(&self) -> u64 {
        self.last(&Source::Markers)
    }

    /// The highest transaction number from `source`, or 0 if there is none.
    pub fn last(&self, source: &Source) -> u64 {
        self.0.get(source).and_then(|numbers| numbers.0.last()).map_or(0, |range| range.1)
    }

    /// The transactions that are in either history.
    pub fn union(&self, other: &Self) -> Self {
        let both = self.ranges().chain(other.ranges());
        both.map(|(source, first, last)| (source.clone(), first, last)).collect()
    }

    /// The transactions that this history has and `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        let left = self.0.iter().map(|(source, numbers)| {
            let rest = other
                .0
                .get(source)
                .map_or_else(|| numbers.clone(), |removed| numbers.without(removed));
            (source.clone(), rest)
        });
        left.collect::<BTreeMap<_, _>>().into()
    }

    /// The transactions that are in both histories.
    pub fn shared_with(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }

    /// Each transaction, in the order of sources and then of numbers.
    pub fn each(&self) -> impl Iterator<Item = (&Source, u64)> {
        self.ranges()
            .flat_map(|(source, first, last)| (first..=last).map(move |number| (source, number)))
    }

    /// The history without its markers and barriers, which change no data.
    pub fn writes(&self) -> Self {
        self.clone().only(|source| matches!(source, Source::Server(_)))
    }

    /// The transactions whose source satisfies `keep`.
    pub fn only(mut self, keep: impl Fn(&Source) -> bool) -> Self {
        self.0.retain(|source, _| keep(source));
        self
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (source, numbers)) in self.0.iter().enumerate() {
            write!(f, "{}{source}", if index == 0 { "" } else { "," })?;
            for &(first, last) in &numbers.0 {
                write!(f, ":{first}")?;
                if last > first {
                    write!(f, "-{last}")?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn history() -> impl Strategy<Value = History> {
        let source = prop_oneof![Just(Source::Markers), Just(Source::Server("a".into()))];
        let base = prop_oneof![Just(0), Just(u64::MAX - 24)];
        let range = (source, base, 0..20u64, 0..6u64)
            .prop_map(|(source, base, first, more)| (source, base + first, base + first + more));
        prop::collection::vec(range, 0..8).prop_map(History::from_iter)
    }

    fn each(history: &History) -> BTreeSet<(Source, u64)> {
        history.each().map(|(source, number)| (source.clone(), number)).collect()
    }

    fn from_each(set: BTreeSet<(Source, u64)>) -> History {
        set.into_iter().map(|(source, number)| (source, number, number)).collect()
    }

    proptest! {
        #[test]
        fn algebra_agrees_with_plain_sets(a in history(), b in history()) {
            prop_assert_eq!(a.union(&b), from_each(&each(&a) | &each(&b)));
            prop_assert_eq!(a.without(&b), from_each(&each(&a) - &each(&b)));
            prop_assert_eq!(a.shared_with(&b), from_each(&each(&a) & &each(&b)));
            prop_assert_eq!(a.contains(&b), each(&a).is_superset(&each(&b)));
            prop_assert_eq!(a.count(), each(&a).len() as u64);
        }

        #[test]
        fn json_gives_back_the_same_history(a in history()) {
            let json = serde_json::to_string(&a).unwrap();
            prop_assert_eq!(serde_json::from_str::<History>(&json).unwrap(), a);
        }
    }
}
