//! Notices a server that goes on sleeping after its full disk has room again.

use std::time::{Duration, Instant};

use quorate_protocol::{DiskFaultKind, Role};

use super::context::Context;

/// The server may find the disk full this much sooner than the agent does.
const HEAD_START: Duration = Duration::from_secs(5);

/// Returns when the disk has room again, if this run of the server paused while it was full and can
/// be killed with no loss.
pub(super) async fn wait_for_needless_pause(context: &Context) {
    let (member, started) = (&context.member, Instant::now());
    let is_full = || member.disk_fault().is_some_and(|fault| fault.kind == DiskFaultKind::Full);
    loop {
        member.wait_until(is_full).await;
        let full_since = Instant::now();
        member.wait_until(|| member.disk_fault().is_none()).await;
        let paused_at = context.engine.paused_for_room_at();
        let has_paused = paused_at.is_some_and(|at| at > started && at + HEAD_START > full_since);
        if has_paused && !failover_could_lose_writes(context) {
            return;
        }
    }
}

fn failover_could_lose_writes(context: &Context) -> bool {
    context.member.assignment().is_some_and(|assignment| match &assignment.role {
        Role::Primary(leadership) => {
            !leadership.quorum.is_lossless() && !leadership.voters.is_empty()
        }
        _ => false,
    })
}
