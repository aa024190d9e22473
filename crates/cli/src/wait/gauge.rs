//! The bytes and the rate of a backup or a restore. They come from the members, as a status that
//! moved with them would keep the store busy.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use quorate_api::{DatabaseBackup, DatabaseCluster, OperationPhase, Stage};
use quorate_protocol::{BackupProgress, RestoreProgress, TaskStatus};

use super::Goal;
use crate::{Target, lookup};

#[derive(Default)]
pub(super) struct Gauge {
    read_at: Option<Instant>,
    /// By member, at the last reading.
    bytes: BTreeMap<String, u64>,
    lines: Vec<String>,
}

/// The cluster whose members move data for that goal.
async fn busy(target: &dyn Target, goal: &Goal) -> Option<DatabaseCluster> {
    let store = target.store();
    match goal {
        Goal::BackedUp(key) => {
            let backup = store
                .get::<DatabaseBackup>(key)
                .await
                .ok()?
                .filter(|it| it.phase() == OperationPhase::Running)?;
            store.get::<DatabaseCluster>(&backup.cluster()).await.ok()?
        }
        Goal::Ready(key) => store.get::<DatabaseCluster>(key).await.ok()?.filter(|cluster| {
            cluster.record().is_some_and(|it| {
                it.restored.is_some() && matches!(it.stage, Stage::Creating { .. })
            })
        }),
        _ => None,
    }
}

fn line(member: &str, news: &TaskStatus, rate: impl Fn(u64) -> String) -> Option<(u64, String)> {
    Some(match (news.restore, &news.backup) {
        (Some(RestoreProgress { fetched, total }), _) if fetched >= total => {
            (fetched, format!("{member} has fetched all {}, and recovers", HumanBytes(total)))
        }
        (Some(RestoreProgress { fetched, total }), _) => {
            let (part, all) = (HumanBytes(fetched), HumanBytes(total));
            (fetched, format!("{member} has fetched {part} of {all}{}", rate(fetched)))
        }
        (_, &Some((_, BackupProgress::Running(bytes)))) => {
            (bytes, format!("{member} has copied {}{}", HumanBytes(bytes), rate(bytes)))
        }
        _ => return None,
    })
}

impl Gauge {
    /// A line for each member that moves data, no older than `pace`.
    pub async fn read(
        &mut self,
        target: &dyn Target,
        goals: &[Goal],
        pace: Duration,
    ) -> Vec<String> {
        let elapsed = self.read_at.get_or_insert_with(Instant::now).elapsed();
        if elapsed < pace {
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
                if let Some((bytes, line)) = seen.tasks.and_then(|news| line(&name, &news, rate)) {
                    self.lines.extend(self.bytes.insert(name, bytes).is_none().then_some(line));
                }
            }
        }
        self.lines.clone()
    }
}
