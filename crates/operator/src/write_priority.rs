//! Lets the writes that a failover waits for go first. Many clusters fail over at once when a node
//! dies, and the store then has more to do than it can do in time.

use std::time::Duration;

use tokio::sync::watch;

/// The limit on a wait, so that a store which does not answer holds nothing else up for long.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Counts the urgent writes that are under way: each holds a receiver of the channel.
#[derive(Clone, Default)]
pub(crate) struct WritePriority(watch::Sender<()>);

impl WritePriority {
    /// Runs a write that others are to wait for.
    pub async fn urgent<T>(&self, write: impl Future<Output = T>) -> T {
        let _under_way = self.0.subscribe();
        write.await
    }

    /// Waits until no urgent write is under way.
    pub async fn yield_to_urgent(&self) {
        tokio::time::timeout(LONGEST_WAIT, self.0.closed()).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn others_wait_only_while_an_urgent_write_is_under_way() {
        let priority = WritePriority::default();
        let during_write = priority.urgent(async { priority.yield_to_urgent().now_or_never() });
        assert!(during_write.await.is_none());
        assert!(priority.yield_to_urgent().now_or_never().is_some());
    }
}
