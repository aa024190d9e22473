//! Shows the bytes and the rate of a backup or a restore. They are read from the members, because
//! writing them to the status would keep the store busy.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use quorate_api::{DatabaseBackup, DatabaseCluster, OperationPhase, Stage};
use quorate_protocol::{BackupProgress, RestoreProgress, TaskStatus};

use super::Goal;
use crate::lookup;
use crate::target::Target;

#[derive(Default)]
pub(super) struct TransferMeter {
    read_at: Option<Instant>,
    /// The bytes that each member had transferred at the last reading.
    bytes: BTreeMap<String, u64>,
    lines: Vec<String>,
}

/// The cluster whose members are transferring data for `goal`, if any are.
async fn busy(target: &dyn Target, goal: &Goal) -> Option<DatabaseCluster> {
    let store = target.store();
    match goal {
        Goal::BackedUp(key) => {
            let backup = store
                .get::<DatabaseBackup>(key)
                .await
                .ok()?
                .filter(|backup| backup.phase() == OperationPhase::Running)?;
            store.get::<DatabaseCluster>(&backup.cluster()).await.ok()?
        }
        Goal::Ready(key) => store.get::<DatabaseCluster>(key).await.ok()?.filter(|cluster| {
            cluster.record().is_some_and(|record| {
                record.restored.is_some() && matches!(record.stage, Stage::Creating { .. })
            })
        }),
        _ => None,
    }
}

fn line(member: &str, tasks: &TaskStatus, rate: impl Fn(u64) -> String) -> Option<(u64, String)> {
    Some(match (tasks.restore, &tasks.backup) {
        (Some(RestoreProgress { fetched, total }), _) if fetched >= total => {
            (fetched, format!("{member} has fetched all {}, and is recovering", HumanBytes(total)))
        }
        (Some(RestoreProgress { fetched, total }), _) => {
            let part = HumanBytes(fetched);
            let all = HumanBytes(total);
            (fetched, format!("{member} has fetched {part} of {all}{}", rate(fetched)))
        }
        (_, &Some((_, BackupProgress::Running(bytes)))) => {
            (bytes, format!("{member} has copied {}{}", HumanBytes(bytes), rate(bytes)))
        }
        _ => return None,
    })
}

impl TransferMeter {
    /// One line for each member that is transferring data. The members are asked at most once per
    /// `interval`.
    pub async fn read(
        &mut self,
        target: &dyn Target,
        goals: &[Goal],
        interval: Duration,
    ) -> Vec<String> {
        let elapsed = self.read_at.get_or_insert_with(Instant::now).elapsed();
        if elapsed < interval {
            return self.lines.clone();
        }
        let earlier =
            std::mem::replace(self, Self { read_at: Some(Instant::now()), ..Self::default() });
        for goal in goals {
            let Some(cluster) = busy(target, goal).await else { continue };
            for (member, seen) in lookup::observe(target, &cluster).await.unwrap_or_default() {
                let name = member.name(&cluster.metadata.name);
                let rate = |bytes: u64| {
                    let moved =
                        earlier.bytes.get(&name).and_then(|before| bytes.checked_sub(*before));
                    let rate = moved.map(|moved| (moved as f64 / elapsed.as_secs_f64()) as u64);
                    rate.map(|rate| format!(", at {}/s", HumanBytes(rate))).unwrap_or_default()
                };
                if let Some((bytes, line)) = seen.tasks.and_then(|tasks| line(&name, &tasks, rate))
                {
                    self.lines.extend(self.bytes.insert(name, bytes).is_none().then_some(line));
                }
            }
        }
        self.lines.clone()
    }
}
