//! The pauses between attempts at something that keeps failing.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Pauses that double, with jitter, so that many clusters do not all retry at the same moment.
pub(crate) struct Backoff {
    policy: ExponentialBuilder,
    pauses: ExponentialBackoff,
    longest: Duration,
}

impl Backoff {
    /// The first pause is at most `first`, and none is longer than `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        // Jitter adds up to the whole pause again, so both bounds are halved.
        let policy = ExponentialBuilder::new()
            .with_min_delay(first / 2)
            .with_max_delay(longest / 2)
            .with_jitter()
            .without_max_times();
        Self { policy, pauses: policy.build(), longest }
    }

    /// How long to pause after one more failure.
    pub fn next_pause(&mut self) -> Duration {
        self.pauses.next().unwrap_or(self.longest)
    }

    /// Starts from the first pause again.
    pub fn reset(&mut self) {
        self.pauses = self.policy.build();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_the_limit_and_are_short_again_after_a_reset() {
        let (first, longest) = (Duration::from_millis(10), Duration::from_millis(500));
        let mut backoff = Backoff::new(first, longest);
        let pauses: Vec<_> = (0..50).map(|_| backoff.next_pause()).collect();
        assert!(pauses[0] <= first);
        assert!(pauses[6..].iter().all(|pause| (longest / 2..=longest).contains(pause)));
        backoff.reset();
        assert!(backoff.next_pause() <= first);
    }
}
