//! Measures how full the volume is, and publishes that.

use std::cell::Ref;
use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use quorate_api::Ordinal;
use tokio::sync::watch;

use crate::member::Member;
use crate::state::{Published, Reader};
use crate::volume::files;

/// The space that the temporary server of a copy takes, and some to spare.
const COPY_OVERHEAD: u64 = 256 << 20;

/// With less than this percentage free, the user is warned.
pub(crate) const LOW_PERCENT: u64 = 20;

/// The warning ends with this percentage free. The gap keeps the warning from flapping.
const RECOVERED_PERCENT: u64 = 25;

/// The size of the volume and its free space in bytes, for the metrics.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub size: u64,
    pub free: u64,
}

/// One measurement of the volume, in bytes.
pub(crate) struct Space {
    /// The requested size, or the size of the file system if that is smaller.
    size: u64,
    used: u64,
    /// The part of `used` that is in the data folder.
    data: u64,
    /// What the file system has left, whatever size was requested.
    available: u64,
}

impl Space {
    /// Walks the member's volume on another thread. Returns `None` if that fails.
    pub(crate) async fn measure(member: &Member, requested_bytes: u64) -> Option<Self> {
        let root = member.volume().root().to_owned();
        let data = member.data_folder();
        let walk = move || Self::walk(&root, &data, requested_bytes);
        tokio::task::spawn_blocking(walk).await.ok()?.ok()
    }

    fn walk(root: &Path, data: &Path, requested_bytes: u64) -> io::Result<Self> {
        let system = rustix::fs::statvfs(root)?;
        let bytes = |blocks: u64| blocks.saturating_mul(system.f_frsize);
        let mut space = Self {
            size: requested_bytes.min(bytes(system.f_blocks)),
            available: bytes(system.f_bavail),
            used: 0,
            data: 0,
        };
        files::walk(root, &mut |path, metadata| {
            space.used += metadata.blocks() * 512;
            space.data += if path.starts_with(data) { metadata.blocks() * 512 } else { 0 };
            Ok(())
        })?;
        Ok(space)
    }

    /// That percentage of the volume's size, in bytes.
    pub(crate) fn percent(&self, percent: u64) -> u64 {
        self.size / 100 * percent
    }

    pub(crate) fn has_free(&self, percent: u64) -> bool {
        self.usage().free >= self.percent(percent)
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage { size: self.size, free: self.available.min(self.size.saturating_sub(self.used)) }
    }
}

/// What an observation says about the volume.
#[derive(Default)]
pub(crate) struct SpaceStatus {
    /// Whether a second copy of the data would not fit beside the first.
    pub lacks_room_for_copy: bool,
    /// Present while the volume is nearly full: the members for which logs have to be kept.
    pub filling: Option<BTreeSet<Ordinal>>,
}

/// Owns what is known of the volume's space.
pub(crate) struct SpaceMonitor {
    status: Published<SpaceStatus>,
    usage: watch::Sender<Option<Usage>>,
}

impl SpaceMonitor {
    pub(crate) fn new(member: &Member) -> Self {
        Self { status: member.published(), usage: watch::Sender::new(None) }
    }

    pub(crate) fn status(&self) -> Ref<'_, SpaceStatus> {
        self.status.get()
    }

    pub(crate) fn reader(&self) -> Reader<SpaceStatus> {
        self.status.reader()
    }

    pub(crate) fn usage(&self) -> watch::Receiver<Option<Usage>> {
        self.usage.subscribe()
    }

    /// Publishes a measurement. `lagging` are the members that still need logs which could else be
    /// purged. A measurement that failed removes the metrics, and leaves the status as it was.
    pub(crate) fn publish(&self, space: Option<&Space>, lagging: BTreeSet<Ordinal>) {
        self.usage.send_replace(space.map(Space::usage));
        let Some(space) = space else { return };
        self.status.update(|status| {
            // Without data, erasing would make no room, so the member never counts as lacking it.
            status.lacks_room_for_copy =
                space.data > 0 && space.available < space.data + COPY_OVERHEAD;
            let needed = if status.filling.is_some() { RECOVERED_PERCENT } else { LOW_PERCENT };
            status.filling = (!space.has_free(needed)).then_some(lagging);
        });
    }
}
