//! Measures a replica's lag against the primary. The server's own figure covers only what it has
//! received, so it reads as zero on a replica that receives slowly or not at all. MySQL's also
//! includes the time that a statement ran on the primary.

use std::collections::VecDeque;
use std::time::Duration;

use quorate_api::{History, Source};
use tokio::time::Instant;

/// Past this many samples every second one is dropped, which makes a long lag less precise.
const MAX_SAMPLES: usize = 1024;

/// The primary's latest write at some time.
struct Sample {
    at: Instant,
    source: Source,
    number: u64,
}

/// How far a replica is behind, in whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lag {
    /// The replica has everything that the primary had this long ago.
    Known(Duration),
    /// The replica has lacked some of this primary's writes ever since it first asked.
    AtLeast(Duration),
}

/// The lag behind one primary.
#[derive(Default)]
pub(super) struct LagMeter {
    /// The samples that the replica has not applied, oldest first.
    unapplied: VecDeque<Sample>,
    /// The time of the latest sample that the replica has applied.
    current_at: Option<Instant>,
}

impl LagMeter {
    pub(super) fn record(&mut self, (source, number): (Source, u64)) {
        if self.unapplied.len() == MAX_SAMPLES {
            let mut keeps = false;
            self.unapplied.retain(|_| {
                keeps = !keeps;
                keeps
            });
        }
        self.unapplied.push_back(Sample { at: Instant::now(), source, number });
    }

    /// The lag of a replica that has applied this history, and may have received more. Returns
    /// `None` if there has been no sample.
    pub(super) fn measure(&mut self, applied: &History, has_backlog: bool) -> Option<Lag> {
        let is_applied = |sample: &mut Sample| applied.holds(&sample.source, sample.number);
        while let Some(sample) = self.unapplied.pop_front_if(is_applied) {
            self.current_at = Some(sample.at);
        }
        let age = |at: Instant| Duration::from_secs(at.elapsed().as_secs());
        match (self.unapplied.front(), self.current_at) {
            (None, Some(_)) if !has_backlog => Some(Lag::Known(Duration::ZERO)),
            (_, Some(current_at)) => Some(Lag::Known(age(current_at))),
            (oldest, None) => oldest.map(|sample| Lag::AtLeast(age(sample.at))),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn write(number: u64) -> (Source, u64) {
        (Source::Server("primary".to_owned()), number)
    }

    fn up_to(number: u64) -> History {
        History::from_iter([(write(number).0, 1, number)])
    }

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[tokio::test(start_paused = true)]
    async fn the_time_in_which_the_replica_did_not_ask_counts_until_it_has_caught_up() {
        let mut meter = LagMeter::default();
        meter.record(write(10));
        assert_eq!(meter.measure(&up_to(10), false), Some(Lag::Known(seconds(0))));
        advance(seconds(20)).await;
        meter.record(write(9000));
        assert_eq!(meter.measure(&up_to(500), false), Some(Lag::Known(seconds(20))));
        assert_eq!(meter.measure(&up_to(9000), false), Some(Lag::Known(seconds(0))));
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_that_starts_behind_has_no_known_lag_and_a_long_one_takes_little_memory() {
        let mut meter = LagMeter::default();
        for number in 2..10_002 {
            meter.record(write(number));
            advance(seconds(1)).await;
        }
        assert!(meter.unapplied.len() <= MAX_SAMPLES);
        assert_eq!(meter.measure(&up_to(1), false), Some(Lag::AtLeast(seconds(10_000))));
        assert_eq!(meter.measure(&up_to(9997), false), Some(Lag::Known(seconds(5))));
    }
}
