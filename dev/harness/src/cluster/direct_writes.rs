//! A client at every member, past the routes, so that a second writer cannot go unseen.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::{Cluster, Platform};
use crate::{Login, Session, Timeouts, eventually, next_row};

const PACE: Duration = Duration::from_millis(50);
/// Long enough for a server that was frozen to give its late answer.
const TIMEOUTS: Timeouts =
    Timeouts { connect: Duration::from_secs(1), read: Duration::from_secs(10) };

struct Accepted {
    member: usize,
    row: u64,
    sent: Instant,
    answered: Instant,
}

/// The writes that members took from clients of their own.
pub struct DirectWrites(Vec<Accepted>);

impl DirectWrites {
    /// The acknowledged rows that are not among `present`.
    pub fn missing_from(&self, present: &BTreeSet<u64>) -> Vec<u64> {
        self.0.iter().map(|write| write.row).filter(|row| !present.contains(row)).collect()
    }

    /// How often a member took a write that was sent after another had answered one. With one
    /// writer at a time, that is at most how often a primary was chosen.
    pub fn handovers(&self) -> u64 {
        let mut all = Vec::from_iter(&self.0);
        all.sort_by_key(|write| write.answered);
        all.dedup_by(|next, last| next.sent <= last.answered);
        all.windows(2).filter(|pair| pair[0].member != pair[1].member).count() as u64
    }
}

fn write_until_stopped(
    member: usize,
    mut login: Login,
    find: impl Fn() -> Result<Login>,
    stop: &AtomicBool,
) -> Vec<Accepted> {
    let (mut accepted, mut open, mut found) = (Vec::new(), None::<Session>, Instant::now());
    while !stop.load(Ordering::Relaxed) {
        thread::sleep(PACE);
        let Some(mut session) = open.take().or_else(|| login.connect_within(TIMEOUTS).ok()) else {
            // A pod comes back at another address.
            if found.elapsed() > TIMEOUTS.connect {
                (login, found) = (find().unwrap_or(login), Instant::now());
            }
            continue;
        };
        let (row, sent) = (next_row(), Instant::now());
        let is_accepted = session.insert(row).is_ok();
        accepted.extend(is_accepted.then(|| Accepted {
            member,
            row,
            sent,
            answered: Instant::now(),
        }));
        // After a time-out, the late answer could be taken for that to the next row.
        let is_usable = is_accepted || sent.elapsed() < TIMEOUTS.read && !session.is_closed();
        open = is_usable.then_some(session);
    }
    accepted
}

impl<P: Platform + Sync> Cluster<'_, P> {
    /// Offers rows to every member while `work` runs, and then until each of them answers.
    pub fn with_direct_writes<T>(
        &self,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(T, DirectWrites)> {
        let members = self.status()?.members;
        let logins =
            members.iter().map(|member| self.direct(&member.name)).collect::<Result<Vec<_>>>()?;
        let stop = &AtomicBool::new(false);
        thread::scope(|scope| {
            let spawn = |(member, login): (usize, Login)| {
                let name = &members[member].name;
                scope.spawn(move || write_until_stopped(member, login, || self.direct(name), stop))
            };
            let threads = Vec::from_iter(logins.into_iter().enumerate().map(spawn));
            // An old primary that comes back is the likeliest second writer.
            let answers = |name: &str| self.direct(name)?.connect().map(drop);
            let outcome = work().and_then(|done| {
                eventually("every member to answer", || {
                    self.status()?.members.iter().try_for_each(|member| answers(&member.name))
                })?;
                Ok(done)
            });
            stop.store(true, Ordering::Relaxed);
            let mut all = Vec::new();
            for thread in threads {
                all.extend(thread.join().map_err(|_| anyhow!("a direct writer panicked"))?);
            }
            Ok((outcome?, DirectWrites(all)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_answer_is_no_handover_and_a_write_after_the_successors_is() {
        let start = Instant::now();
        let handovers = |writes: &[(usize, u64, u64)]| {
            let at = |millis| start + Duration::from_millis(millis);
            let accepted = |&(member, sent, answered)| Accepted {
                member,
                row: sent,
                sent: at(sent),
                answered: at(answered),
            };
            DirectWrites(writes.iter().map(accepted).collect()).handovers()
        };
        assert_eq!(handovers(&[(0, 0, 1), (0, 2, 9), (1, 4, 5), (1, 10, 11)]), 1);
        assert_eq!(handovers(&[(0, 0, 1), (0, 6, 9), (1, 4, 5), (1, 10, 11)]), 3);
    }
}
