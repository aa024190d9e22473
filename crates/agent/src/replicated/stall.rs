//! Notices a copy that neither fails nor makes progress.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

use crate::clock::doubled;
use crate::volume::files;

const FIRST_TIMEOUT: Duration = Duration::from_secs(30);
const INTERVAL: Duration = Duration::from_secs(5);

/// How long a copy may write nothing after that many failed attempts. It doubles, so that a donor that
/// needs long to begin gets enough time in the end.
pub(super) fn timeout_after(failed: u32) -> Duration {
    doubled(FIRST_TIMEOUT, failed, 10)
}

/// Returns once nothing has been written into `folder` for `limit`, with the length of the pause.
pub(super) async fn in_folder(folder: &Path, limit: Duration) -> Duration {
    let progress = async || {
        let folder = folder.to_owned();
        tokio::task::spawn_blocking(|| written(folder)).await.ok().flatten()
    };
    until_unchanged(progress, limit).await
}

/// The bytes in a folder, and the time of the last write, which also shows pages that are replaced.
fn written(folder: PathBuf) -> Option<(u64, SystemTime)> {
    let mut bytes = 0;
    let mut latest = SystemTime::UNIX_EPOCH;
    let outcome = files::walk(&folder, &mut |_, file| {
        bytes += file.len();
        latest = latest.max(file.modified()?);
        Ok(())
    });
    outcome.ok().map(|()| (bytes, latest))
}

/// A copy may also pause for as long as it has worked, because the final flush of a large one is slow.
async fn until_unchanged<T: PartialEq>(progress: impl AsyncFn() -> T, limit: Duration) -> Duration {
    let began = Instant::now();
    let mut last = progress().await;
    let mut changed = began;
    while changed.elapsed() < limit.max(changed - began) {
        sleep(INTERVAL).await;
        let now = progress().await;
        if now != last {
            changed = Instant::now();
            last = now;
        }
    }
    changed.elapsed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_copy_may_pause_longer_the_longer_it_has_worked_and_the_more_often_it_was_tried() {
        for (works, failed, pause) in [(0, 0, 30), (10, 0, 30), (10, 2, 120), (3600, 0, 3600)] {
            let began = Instant::now();
            let progress = async || began.elapsed().as_secs().min(works);
            assert_eq!(until_unchanged(progress, timeout_after(failed)).await.as_secs(), pause);
            assert_eq!(began.elapsed().as_secs(), works + pause);
        }
    }
}
