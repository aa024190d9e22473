//! Finds out whether the voters are still receiving a commit that waits for them.
//!
//! A large transaction, or one behind a replica's backlog, is acknowledged only when all of it has
//! arrived. Until then only the replicas' offsets tell it from a commit that is stuck.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{Address, Ordinal};
use quorate_engines::{LogOffset, ReplicatedEngine};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::replicated::remote::RemoteServer;

/// How far a voter has received.
#[derive(Clone, Copy)]
struct Receipt {
    offset: LogOffset,
    /// When the offset was last seen to have grown.
    advanced_at: Option<Instant>,
}

/// Asks the voters for their offsets, until it is dropped.
pub(super) struct ReceiptWatch {
    receipts: Rc<RefCell<BTreeMap<Ordinal, Receipt>>>,
    _tasks: JoinSet<()>,
}

impl ReceiptWatch {
    pub(super) fn start(
        engine: &Rc<dyn ReplicatedEngine>,
        voters: impl Iterator<Item = (Ordinal, Address)>,
        interval: Duration,
    ) -> Self {
        let receipts = Rc::<RefCell<BTreeMap<Ordinal, Receipt>>>::default();
        let mut tasks = JoinSet::new();
        for (voter, address) in voters {
            let (engine, receipts) = (engine.clone(), receipts.clone());
            tasks.spawn_local(async move {
                let mut server = RemoteServer::default();
                loop {
                    if let Ok(Some(offset)) = server.received_offset(&*engine, &address).await {
                        let mut receipts = receipts.borrow_mut();
                        let receipt =
                            receipts.entry(voter).or_insert(Receipt { offset, advanced_at: None });
                        if offset > receipt.offset {
                            *receipt = Receipt { offset, advanced_at: Some(Instant::now()) };
                        }
                    }
                    sleep(interval).await;
                }
            });
        }
        Self { receipts, _tasks: tasks }
    }

    /// When a commit that needs `acks` acknowledgements last came closer to having them.
    pub(super) fn advanced_at(&self, acks: usize) -> Option<Instant> {
        last_advance(self.receipts.borrow().values().copied().collect(), acks)
    }
}

/// The `acks - 1` voters that are furthest ahead cannot finish a commit by themselves. So only an
/// advance of one of the others counts.
fn last_advance(mut receipts: Vec<Receipt>, acks: usize) -> Option<Instant> {
    receipts.sort_by_key(|receipt| Reverse(receipt.offset));
    receipts.iter().skip(acks.saturating_sub(1)).filter_map(|receipt| receipt.advanced_at).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_voter_that_the_commit_needs_counts() {
        let now = Some(Instant::now());
        let at = |bytes, advanced_at| Receipt { offset: LogOffset { file: 1, bytes }, advanced_at };
        assert_eq!(last_advance(vec![at(50, None), at(10, now)], 1), now);
        assert_eq!(last_advance(vec![at(10, now), at(100, None), at(5, None)], 2), now);
        assert_eq!(last_advance(vec![at(10, None), at(100, now), at(5, None)], 2), None);
    }
}
