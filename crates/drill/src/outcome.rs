//! Measures one fault from the times of acknowledged rows and of the members' changes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use quorate_api::Ordinal;
use serde::Serialize;

use crate::fault::Fault;
use crate::load::{Acknowledgement, longest_gap};
use crate::monitor::{MemberState, Role, Timeline};

/// A gap of fewer seconds than this is the load's own pause between writes, and not an outage.
const SHORTEST_OUTAGE: f64 = 0.05;

/// The steps of a failover, in seconds. They add up to the gap in writes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Phases {
    pub detect: f64,
    pub fence: f64,
    pub promote: f64,
    pub route: f64,
}

impl Phases {
    pub fn named(self) -> [(&'static str, f64); 4] {
        let Self { detect, fence, promote, route } = self;
        [("detect", detect), ("fence", fence), ("promote", promote), ("route", route)]
    }
}

/// The moments that frame one fault.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub from: Instant,
    pub injected_at: Instant,
    /// When the cluster was back at full strength, if the drill saw that.
    pub recovered_at: Option<Instant>,
    pub until: Instant,
}

/// What one fault cost. Times are in seconds, and moments are counted from the injection.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FaultOutcome {
    pub(crate) fault: Fault,
    /// The member that was the primary before the fault.
    pub(crate) member: String,
    /// The longest time without an acknowledged write.
    pub(crate) gap: f64,
    pub(crate) gap_from: f64,
    /// Whether a write ended the gap. If not, the drill ended first and the real gap is longer.
    pub(crate) gap_ended: bool,
    /// The steps of the failover, or `None` if no primary was chosen during the gap.
    pub(crate) phases: Option<Phases>,
    /// When the cluster was back at full strength, or `None` if the drill ended first.
    pub(crate) full_strength: Option<f64>,
    pub(crate) acknowledged: usize,
    /// The clients' logins and transactions that failed from the injection on.
    pub(crate) errors: u64,
    /// The number of lost rows, or `None` if the rows could not be read.
    pub(crate) lost: Option<usize>,
    /// The spans of time in which rows were acknowledged without an outage.
    pub(crate) writes: Vec<(f64, f64)>,
    /// The spans of time in which the lost rows were acknowledged.
    pub(crate) lost_writes: Vec<(f64, f64)>,
    /// Each member's roles, with the moment at which each began.
    pub(crate) roles: BTreeMap<String, Vec<(f64, Role)>>,
    pub(crate) from: f64,
    pub(crate) until: f64,
}

/// The seconds from `from` to `to`, rounded to milliseconds. Negative if `to` is earlier.
fn seconds(from: Instant, to: Instant) -> f64 {
    let exact = (to - from).as_secs_f64() - (from - to).as_secs_f64();
    (exact * 1000.0).round() / 1000.0
}

/// Joins the times of `rows` into spans that have no outage in them.
fn spans(rows: &[Acknowledgement], origin: Instant) -> Vec<(f64, f64)> {
    let mut spans: Vec<(f64, f64)> = Vec::new();
    for row in rows {
        let at = seconds(origin, row.at);
        match spans.last_mut() {
            Some((_, end)) if at - *end < SHORTEST_OUTAGE => *end = at,
            _ => spans.push((at, at)),
        }
    }
    spans
}

/// Splits a gap at the moments when the first agent reported each step of the failover.
fn phases(timeline: &Timeline, from: Instant, to: Instant) -> Option<Phases> {
    let changes = || timeline.values().flatten();
    let first = |holds: &dyn Fn(&MemberState) -> bool| {
        changes().filter(|(_, state)| holds(state)).map(|(at, _)| *at).min()
    };
    let old_epoch = changes()
        .filter(|(at, state)| *at <= from && state.role == Role::Primary)
        .map(|(_, state)| state.epoch)
        .max()?;
    let new_epoch_began = first(&|state| state.epoch > old_epoch).filter(|at| *at <= to)?;
    // The old epoch began with a pause of its own, so only a pause after it first served counts.
    let first_served = changes()
        .filter(|(_, state)| state.epoch == old_epoch && !state.pauses_writes)
        .map(|(_, state)| state.revision)
        .min()?;
    let paused = first(&|state| {
        state.epoch == old_epoch && state.pauses_writes && state.revision > first_served
    });
    let detected = paused.unwrap_or(new_epoch_began).clamp(from, to);
    let chosen = first(&|state| state.epoch > old_epoch && state.primary_is_chosen)
        .filter(|at| (from..=to).contains(at))?
        .max(detected);
    let promoted = first(&|state| state.epoch > old_epoch && state.role == Role::Primary)
        .unwrap_or(to)
        .clamp(chosen, to);
    Some(Phases {
        detect: seconds(from, detected),
        fence: seconds(detected, chosen),
        promote: seconds(chosen, promoted),
        route: seconds(promoted, to),
    })
}

impl FaultOutcome {
    /// Measures a fault from the rows that were `acknowledged` since the previous one. Lost rows
    /// are counted later, by [`Self::count_lost`].
    pub(crate) fn measure(
        cluster: &str,
        fault: Fault,
        primary: Ordinal,
        window: Window,
        acknowledged: &[Acknowledgement],
        timeline: &Timeline,
    ) -> Self {
        let Window { from, injected_at, recovered_at, until } = window;
        let (gap_start, gap_end) = longest_gap(acknowledged, injected_at, until);
        let gap_ended = gap_end < until;
        let roles = timeline.iter().map(|(member, changes)| {
            let current = changes.iter().rposition(|(at, _)| *at <= from).unwrap_or(0);
            let mut roles: Vec<_> = changes[current..]
                .iter()
                .map(|(at, state)| (seconds(injected_at, from.max(*at)), state.role))
                .collect();
            roles.dedup_by_key(|(_, role)| *role);
            (member.name(cluster), roles)
        });
        Self {
            fault,
            member: primary.name(cluster),
            gap: seconds(gap_start, gap_end),
            gap_from: seconds(injected_at, gap_start),
            gap_ended,
            phases: phases(timeline, gap_start, gap_end).filter(|_| gap_ended),
            full_strength: recovered_at.map(|at| seconds(injected_at, at)),
            acknowledged: acknowledged.len(),
            errors: 0,
            lost: None,
            writes: spans(acknowledged, injected_at),
            lost_writes: Vec::new(),
            roles: roles.collect(),
            from: seconds(injected_at, from),
            until: seconds(injected_at, until),
        }
    }

    /// Counts the `expected` rows that are not `present`, and removes them so that each counts once.
    pub(crate) fn count_lost(
        &mut self,
        injected_at: Instant,
        expected: &mut Vec<Acknowledgement>,
        present: &BTreeSet<u64>,
    ) {
        let lost = Vec::from_iter(expected.extract_if(.., |write| !present.contains(&write.row)));
        self.lost = Some(lost.len());
        self.lost_writes = spans(&lost, injected_at);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;
    use std::time::Duration;

    use super::*;

    fn at(millis: u64) -> Instant {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        *START + Duration::from_millis(millis)
    }

    /// Member 0 is the primary until 100 ms, and member 1 from 260 ms.
    fn failover() -> Timeline {
        let change = |millis, role, epoch, revision, pauses_writes, primary_is_chosen| {
            let away = MemberState::default();
            let state =
                MemberState { role, epoch, revision, pauses_writes, primary_is_chosen, ..away };
            (at(millis), state)
        };
        let old = vec![
            change(0, Role::Waiting, 1, 1, true, true),
            change(1, Role::Primary, 1, 2, false, true),
        ];
        let new = vec![
            change(0, Role::Replica, 1, 2, false, true),
            change(150, Role::Replica, 2, 3, true, false),
            change(170, Role::Waiting, 2, 4, true, true),
            change(260, Role::Primary, 2, 4, true, true),
        ];
        Timeline::from([(Ordinal(0), old), (Ordinal(1), new)])
    }

    /// Rows that are numbered by the millisecond in which they were acknowledged.
    fn rows(times: &[u64]) -> Vec<Acknowledgement> {
        times.iter().map(|&millis| Acknowledgement { row: millis, at: at(millis) }).collect()
    }

    fn crash(acknowledged: &[Acknowledgement]) -> FaultOutcome {
        let window =
            Window { from: at(80), injected_at: at(100), recovered_at: None, until: at(315) };
        FaultOutcome::measure("a", Fault::Crash, Ordinal(0), window, acknowledged, &failover())
    }

    #[test]
    fn a_gap_is_split_where_the_first_agent_reports_each_step() {
        let outcome = crash(&rows(&[90, 100, 300, 310]));
        let phases = Phases { detect: 0.05, fence: 0.02, promote: 0.09, route: 0.04 };
        assert_eq!(outcome.phases, Some(phases));
        assert_eq!(outcome.gap, 0.2);
        assert_eq!(outcome.writes, [(-0.01, 0.0), (0.2, 0.21)]);
    }

    #[test]
    fn writes_that_never_resume_are_a_gap_that_has_not_ended() {
        let outcome = crash(&rows(&[90, 100]));
        assert_eq!((outcome.gap, outcome.gap_ended, outcome.phases), (0.215, false, None));
    }

    #[test]
    fn a_gap_after_the_failover_has_no_phases() {
        assert_eq!(phases(&failover(), at(200), at(250)), None);
    }

    #[test]
    fn a_lost_row_counts_once() {
        let mut expected = rows(&[90, 100, 300, 310]);
        let mut outcome = crash(&expected);
        for lost in [1, 0] {
            outcome.count_lost(at(100), &mut expected, &[90, 300, 310, 999].into());
            assert_eq!(outcome.lost, Some(lost));
        }
    }
}
