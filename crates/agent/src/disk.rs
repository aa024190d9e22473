//! Finds out whether the member's disk takes writes. A server can answer every probe while it cannot
//! commit, so the agent writes to the disk itself.
//!
//! This runs on two threads of its own, because a hung disk blocks whichever thread touches it. One
//! thread writes, and the other judges by what the first has finished.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use quorate_protocol::{DiskFault, DiskFaultKind};
use tokio::sync::mpsc::{self, error::TrySendError};

use crate::orphans;
use crate::volume::reserve::Reserve;

/// The pause between two checks.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Time is counted in ticks, so that an agent that was frozen does not blame its disk afterwards.
const TICK: Duration = Duration::from_millis(500);

/// After this many ticks with no finished write, the disk is hung.
const HUNG_TICKS: u32 = 7;

/// After this many more ticks, a fault is lasting. Members with the same fault report it within two
/// checks of each other.
const LASTING_TICKS: u32 = 5;

/// After this many ticks in which the agent has not read its messages, it is blocked on the disk.
const BLOCKED_TICKS: u32 = 3;

/// With less room than this, the disk is full. A server's log files take 16 MiB each.
const FULL_BYTES: u64 = 20 << 20;

/// The disk stays full until it has this much room, so that the fault does not come and go.
const RECOVERED_BYTES: u64 = 2 * FULL_BYTES;

/// Delivers a disk's fault when it changes, and again and again while there is one.
pub type DiskFaults = mpsc::Receiver<Option<DiskFault>>;

/// What the agent and the judging thread tell each other, also while the agent is blocked.
#[derive(Default)]
pub struct DiskFlags {
    is_hung: AtomicBool,
    /// Whether the member is a primary that others could take over from.
    pub(crate) is_replaceable: AtomicBool,
}

impl DiskFlags {
    pub(crate) fn is_hung(&self) -> bool {
        self.is_hung.load(Ordering::Relaxed)
    }

    /// Publishes the disk's present fault.
    pub fn set_fault(&self, fault: Option<DiskFault>) {
        let is_hung = fault.is_some_and(|fault| fault.kind == DiskFaultKind::Hung);
        self.is_hung.store(is_hung, Ordering::Relaxed);
    }
}

/// Watches the disk of a volume, until the result is dropped.
pub(crate) fn watch(volume: &Path, flags: Arc<DiskFlags>) -> io::Result<DiskFaults> {
    let device = fs::metadata(volume)?.dev();
    let (to_judge, checks) = channel();
    let (to_agent, faults) = mpsc::channel(1);
    let volume = volume.to_owned();
    thread::Builder::new().spawn(move || {
        let mut reserve = None;
        while check(&volume, &mut reserve).is_none_or(|room| to_judge.send(room).is_ok()) {
            thread::sleep(CHECK_INTERVAL);
        }
    })?;
    thread::Builder::new().spawn(move || judge(device, &checks, &to_agent, &flags))?;
    Ok(faults)
}

/// Writes to the disk, and returns how many bytes are free. Returns `None` if the write fails.
fn check(volume: &Path, reserve: &mut Option<Reserve>) -> Option<u64> {
    let mut write = || {
        let reserve = match reserve {
            Some(open) => open,
            None => reserve.insert(Reserve::open(volume)?),
        };
        reserve.overwrite()?;
        let room = reserve.room_beside()?;
        if room >= RECOVERED_BYTES {
            reserve.refill()?;
        }
        io::Result::Ok(room)
    };
    match write() {
        Ok(room) => Some(room),
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            Some(0)
        }
        Err(error) => {
            // The file is opened again, because its handle may stay stale after the storage is back.
            if reserve.take().is_some() {
                tracing::warn!("cannot write to the disk: {error}");
            }
            None
        }
    }
}

/// How many writes a block device has finished. Network and stacked file systems have no such count.
fn finished_writes(device: u64) -> Option<u64> {
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    let counters = fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/stat")).ok()?;
    counters.split_whitespace().nth(4)?.parse().ok()
}

fn judge(
    device: u64,
    checks: &Receiver<u64>,
    agent: &mpsc::Sender<Option<DiskFault>>,
    flags: &DiskFlags,
) {
    let mut health = Health::default();
    let (mut sent, mut unread_ticks) = (None, 0);
    while !agent.is_closed() {
        thread::sleep(TICK);
        let fault = health.tick(checks.try_iter().last(), finished_writes(device));
        flags.set_fault(fault);
        if fault.is_none() && sent.is_none() {
            continue;
        }
        match agent.try_send(fault) {
            Err(TrySendError::Full(_)) => unread_ticks += 1,
            _ => (sent, unread_ticks) = (fault, 0),
        }
        // On a network file system even a read can block. A blocked agent can neither report the
        // fault nor fence its server, and the other members would go on hearing from that server.
        let is_hung = fault == Some(DiskFault { kind: DiskFaultKind::Hung, is_lasting: true });
        if is_hung && unread_ticks >= BLOCKED_TICKS && flags.is_replaceable.load(Ordering::Relaxed)
        {
            orphans::kill_descendants();
        }
    }
}

/// What is known of a disk from the ticks so far.
#[derive(Default)]
struct Health {
    device_writes: Option<u64>,
    ticks_without_write: u32,
    /// Present while the disk is full.
    full_ticks: Option<u32>,
}

impl Health {
    /// `room` is the result of a check that has succeeded since the last tick.
    fn tick(&mut self, room: Option<u64>, device_writes: Option<u64>) -> Option<DiskFault> {
        // On a slow disk a check can queue behind the server's writes, which finish all the same.
        let device_has_written =
            std::mem::replace(&mut self.device_writes, device_writes) != device_writes;
        let has_written = room.is_some() || device_has_written;
        self.ticks_without_write = if has_written { 0 } else { self.ticks_without_write + 1 };
        self.full_ticks = match (self.full_ticks, room) {
            (None, Some(..FULL_BYTES)) => Some(0),
            (Some(ticks), None | Some(..RECOVERED_BYTES)) => Some(ticks + 1),
            _ => None,
        };
        let (kind, ticks) = match self.ticks_without_write.checked_sub(HUNG_TICKS) {
            Some(ticks) => (DiskFaultKind::Hung, ticks),
            None => (DiskFaultKind::Full, self.full_ticks?),
        };
        Some(DiskFault { kind, is_lasting: ticks >= LASTING_TICKS })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOMY: Option<u64> = Some(1 << 30);

    #[test]
    fn a_hung_disk_is_reported_within_four_seconds_and_is_lasting_after_six() {
        let mut health = Health::default();
        assert_eq!(health.tick(ROOMY, Some(7)), None);
        let faults = Vec::from_iter((0..20).map(|_| health.tick(None, Some(7))));
        let time_of = |is_lasting| {
            let fault = Some(DiskFault { kind: DiskFaultKind::Hung, is_lasting });
            TICK * (faults.iter().position(|found| *found == fault).unwrap() as u32 + 1)
        };
        assert_eq!([time_of(false), time_of(true)], [3500, 6000].map(Duration::from_millis));
        assert_eq!(health.tick(ROOMY, Some(8)), None);
    }

    #[test]
    fn a_disk_that_finishes_other_writes_is_slow_and_not_hung() {
        let mut health = Health::default();
        for tick in 0..100 {
            assert_eq!(health.tick(None, Some(tick / 6)), None);
        }
    }

    #[test]
    fn a_full_disk_stays_full_until_it_has_some_room() {
        let mut health = Health::default();
        let kinds = [FULL_BYTES, 0, FULL_BYTES, RECOVERED_BYTES]
            .map(|room| health.tick(Some(room), None).map(|fault| fault.kind));
        assert_eq!(kinds, [None, Some(DiskFaultKind::Full), Some(DiskFaultKind::Full), None]);
    }
}
