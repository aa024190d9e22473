//! Timeouts that allow for a frozen agent, and the formulas for pauses.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

/// The time between two ticks while anything is in progress.
pub(crate) const FAST_TICK: Duration = Duration::from_millis(50);

/// A tick that is this late means that the agent was not running.
const FREEZE_THRESHOLD: Duration = Duration::from_millis(250);

/// The longest extra time that a peer gets to answer after the agent was not running.
const GRACE_AFTER_FREEZE: Duration = Duration::from_secs(1);

/// Notices when the agent itself was frozen or had no CPU, so that it does not blame a peer.
pub(crate) struct Clock {
    last_tick: Cell<Instant>,
    interval: Cell<Duration>,
    running_since: Cell<Instant>,
}

impl Clock {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        Self { last_tick: now.into(), interval: FAST_TICK.into(), running_since: now.into() }
    }

    /// Sleeps for `interval`, and records a tick.
    pub(crate) async fn tick_after(&self, interval: Duration) {
        self.interval.set(interval);
        tokio::time::sleep(interval).await;
        self.tick();
    }

    fn tick(&self) {
        let now = Instant::now();
        if now - self.last_tick.replace(now) > self.interval.get() + FREEZE_THRESHOLD {
            self.running_since.set(now);
        }
    }

    /// The end of a timeout of `limit` that began at `since`. It is later if the agent was frozen.
    pub(crate) fn deadline(&self, since: Instant, limit: Duration) -> Instant {
        self.tick();
        (since + limit).max(self.running_since.get() + limit.min(GRACE_AFTER_FREEZE))
    }

    pub(crate) fn is_overdue(&self, since: Instant, limit: Duration) -> bool {
        self.deadline(since, limit) <= Instant::now()
    }
}

/// Keeps in `since` the time from which a condition has held in every call, and returns that time.
pub(crate) fn track(since: &mut Option<Instant>, holds: bool) -> Option<Instant> {
    *since = holds.then(|| since.unwrap_or_else(Instant::now));
    *since
}

/// How often to poll while nothing is in progress. Each poll takes CPU time from the servers.
pub(crate) fn idle_interval(detect_after: Duration) -> Duration {
    (detect_after / 8).clamp(FAST_TICK, Duration::from_millis(250))
}

/// The pause before polling again for something that has been awaited from `since`. It is short at
/// first, and grows to `longest`.
pub(crate) fn poll_interval(since: Instant, longest: Duration) -> Duration {
    (since.elapsed() / 20).max(Duration::from_millis(2)).min(longest)
}

/// `first`, doubled `times` times, but at most `most_times` times.
pub(crate) fn doubled(first: Duration, times: u32, most_times: u32) -> Duration {
    first * (1 << times.min(most_times))
}

/// The pause after that many failures in a row: none after the first, then from 250 ms to 8 s.
pub(crate) fn back_off(failures: u32) -> Duration {
    match failures {
        0 | 1 => Duration::ZERO,
        _ => doubled(Duration::from_millis(250), failures - 2, 5),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(2);

    /// The clock of an agent that had been running for a long time when it last ticked.
    fn clock(last_tick: Instant) -> Clock {
        Clock {
            last_tick: last_tick.into(),
            interval: FAST_TICK.into(),
            running_since: (last_tick - LIMIT * 10).into(),
        }
    }

    #[test]
    fn a_timeout_ends_at_its_limit() {
        let heard = Instant::now() - LIMIT;
        assert_eq!(clock(Instant::now() + LIMIT * 5).deadline(heard, LIMIT), heard + LIMIT);
    }

    #[test]
    fn an_agent_that_was_frozen_gives_its_peer_more_time() {
        let woke = Instant::now();
        let heard = woke - LIMIT * 5;
        assert!(clock(heard).deadline(heard, LIMIT) >= woke + GRACE_AFTER_FREEZE);
    }

    #[test]
    fn the_first_retry_is_at_once_and_later_pauses_double_up_to_a_limit() {
        let pauses = [1, 2, 3, 7, u32::MAX].map(|failures| back_off(failures).as_millis());
        assert_eq!(pauses, [0, 250, 500, 8000, 8000]);
    }
}
