//! A file system for each of the first members, and the faults of those disks.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, bail, ensure};
use quorate_harness::{Cluster, Disk, Process, eventually};

use super::inject::Injection;
use super::plan::{Fault, Kind};

/// A slow disk stands still for the first time, and then works for the second, again and again.
const SLOW_CYCLE: [Duration; 2] = [Duration::from_millis(400), Duration::from_millis(50)];

/// The disks by member. A disk has one fault at a time.
pub struct Disks<'a> {
    cluster: &'a Cluster<'a>,
    by_member: BTreeMap<String, Mutex<Disk>>,
}

fn lock(disk: &Mutex<Disk>) -> MutexGuard<'_, Disk> {
    disk.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Disks<'a> {
    /// Stops the cluster, moves each member to a disk, and starts the cluster again.
    pub fn under(cluster: &'a Cluster<'a>) -> Result<Self> {
        Disk::install_tools()?;
        let members = cluster.status()?.members;
        cluster.platform().run(&["down", "--yes"])?;
        let disks = members.into_iter().map(|member| {
            let disk = Disk::under(&cluster.volume(&member.name))?;
            Ok((member.name, disk.into()))
        });
        let by_member = disks.collect::<Result<_>>()?;
        cluster.platform().run(&["up", "--detach"])?;
        Ok(Self { cluster, by_member })
    }

    pub fn prepare<'b>(&'b self, fault: Fault, member: &'b str) -> Result<Injection<'b>> {
        let operator = self.cluster.platform().operator()?;
        Ok(Box::new(move || {
            // A member that the soak has added has no disk of its own.
            let Some(disk) = self.by_member.get(member) else { return Ok(false) };
            match fault.kind {
                Kind::HangDisk => hang(&lock(disk), fault.lasts)?,
                Kind::FillDisk => {
                    let disk = lock(disk);
                    let _filler = disk.fill()?;
                    thread::sleep(fault.lasts);
                }
                Kind::SlowDisk => {
                    let (disk, began) = (lock(disk), Instant::now());
                    while began.elapsed() < fault.lasts {
                        hang(&disk, SLOW_CYCLE[0])?;
                        thread::sleep(SLOW_CYCLE[1]);
                    }
                }
                Kind::PowerLoss => self.cut_power(operator, |name| name == member)?,
                Kind::Blackout => self.cut_power(operator, |_| true)?,
                other => bail!("{other:?} is no fault of a disk"),
            }
            Ok(true)
        }))
    }

    fn cut_power(&self, operator: Process, is_hit: impl Fn(&str) -> bool) -> Result<()> {
        let hit = self.by_member.iter().filter(|(member, _)| is_hit(member));
        let hit = Vec::from_iter(hit.map(|(member, disk)| (member, lock(disk))));
        let processes =
            || Vec::from_iter(hit.iter().flat_map(|(member, _)| self.processes(member)));
        // The operator would start an agent on the folder that the mount hides.
        operator.freeze()?;
        // Frozen first, so that none can act on the errors of its disk.
        processes().iter().for_each(|process| drop(process.signal(rustix::process::Signal::STOP)));
        hit.iter().try_for_each(|(_, disk)| disk.cut_power())?;
        eventually("the members to end", || {
            let left = processes();
            left.iter().for_each(|process| drop(process.kill()));
            left.iter().try_for_each(|process| process.wait_for_exit())?;
            ensure!(processes().is_empty(), "some have started meanwhile");
            Ok(())
        })?;
        hit.iter().try_for_each(|(_, disk)| eventually("a remount", || disk.restore_power()))?;
        operator.resume()
    }

    /// The member's agent and all that it has started.
    fn processes(&self, member: &str) -> Vec<Process> {
        let volume = self.cluster.volume(member);
        let path = volume.to_string_lossy();
        let mut all = self.cluster.platform().processes();
        all.retain(|process| {
            fs::read_link(process.working_folder()).is_ok_and(|folder| folder.starts_with(&volume))
                || process.arguments().iter().any(|argument| argument.contains(&*path))
        });
        all
    }
}

fn hang(disk: &Disk, time: Duration) -> Result<()> {
    disk.freeze()?;
    thread::sleep(time);
    disk.thaw()
}
