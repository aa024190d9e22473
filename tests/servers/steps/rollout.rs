//! Changing a running cluster, under load.

use anyhow::{Result, ensure};
use quorate_harness::{Cluster, Platform};

/// Runs `change` under load, and checks that it restarted each member once, the primary last, with
/// one switchover and no failover, and lost nothing.
pub fn expect_rollout<P: Platform>(
    cluster: &Cluster<P>,
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (old, epoch, earlier) = (cluster.primary()?, cluster.epoch()?, cluster.restarted()?.len());
    let (server, writer) = (cluster.server(&old).ok(), cluster.writer(2)?);
    change()?;

    // No waiting here: the command's success promises that this holds already.
    let status = cluster.status()?;
    let mut writable = status.members.clone();
    writable.retain(|member| cluster.direct(&member.name).is_ok_and(|login| login.takes_writes()));
    ensure!(writable.len() == 1, "{writable:?} take writes");
    assert_eq!(status.ready_members, status.replicas);

    assert_ne!(cluster.verify(&writer.finish()?)?.primary.as_ref(), Some(&old));
    assert_eq!(cluster.epoch()?, epoch + 1);
    let mut restarted = cluster.restarted()?.split_off(earlier);
    if cluster.platform().engine().restarts_to_hand_over() && !restarted.contains(&old) {
        assert!(cluster.server(&old).ok().is_none_or(|now| Some(now) != server));
        restarted.push(old.clone());
    }
    assert_eq!(restarted.last(), Some(&old));
    restarted.sort();
    assert_eq!(restarted, Vec::from_iter(status.members.into_iter().map(|member| member.name)));
    Ok(())
}
