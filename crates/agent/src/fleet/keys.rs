//! Brings a running server to the keyring, as far as that takes no restart.

use std::convert::Infallible;

use tokio::time::{Instant, sleep};

use super::peer::Peer;
use crate::keys::RETRY;
use crate::pulse::soon;

fn life(peer: &Peer) -> Option<(Option<u32>, u64)> {
    peer.facts().life.as_ref().map(|life| (life.pid, life.keys.applied))
}

pub(super) async fn keep(peer: &Peer) -> Infallible {
    let due = || {
        let (keys, (pid, applied)) = (peer.keys.borrow().clone(), life(peer)?);
        // Also one that is not live, which a certificate that has expired may be the cause of.
        (applied != keys.serial && peer.engine.needs_restart_for().is_none()).then_some((pid, keys))
    };
    loop {
        peer.when(due).await;
        let since = Instant::now();
        while let Some((pid, keys)) = due() {
            let outcome = tokio::select! {
                biased;
                () = peer.until(|| life(peer).is_none_or(|(now, _)| now != pid)) => break,
                outcome = async { Ok(keys.pending.is_none() || peer.engine.apply_keyring().await?) } => outcome,
            };
            let is_done = matches!(outcome, Ok(true));
            let problem = outcome
                .err()
                .filter(|_| peer.is_live())
                .map(|it: quorate_engines::Error| it.to_string());
            peer.note(|facts| {
                if let Some(life) = &mut facts.life {
                    life.keys.problem = problem;
                    life.keys.applied = if is_done { keys.serial } else { life.keys.applied };
                }
            });
            if !is_done {
                sleep(soon(since, RETRY).max(RETRY / 8)).await;
            }
        }
    }
}
