//! What has been read from a self-managed server.

use std::collections::BTreeSet;
use std::time::Duration;

use quorate_api::{Settings, StartupConfig};
use quorate_engines::Health;
use tokio::time::Instant;

use crate::server::ServerStatus;

/// How long a reading counts as the present state of the server. A server that collects its garbage
/// is silent for seconds.
pub(super) const FRESH_FOR: Duration = Duration::from_secs(10);

pub(super) type Status = ServerStatus<Readings>;

/// What is known of the running server process.
#[derive(Default)]
pub(super) struct Readings {
    /// The startup configuration that the server was started with.
    pub startup_config: StartupConfig,
    /// The last reading, and its time. Absent until the server answers.
    pub health: Option<(Instant, Health)>,
    /// When the server was last part of the cluster.
    pub live_at: Option<Instant>,
    /// Once the settings have been read back: nothing, or how they differ from what was given.
    pub settings_check: Option<Result<(), String>>,
}

impl Status {
    pub(super) fn fresh_health(&self, now: Instant) -> Option<&Health> {
        let (at, health) = self.readings.health.as_ref()?;
        (now - *at < FRESH_FOR).then_some(health)
    }

    pub(super) fn record_health(&mut self, health: Health) {
        let now = Instant::now();
        self.version = health.version.clone().or(self.version.take());
        self.problem = None;
        if health.live {
            self.readings.live_at = Some(now);
        }
        self.readings.health = Some((now, health));
    }

    /// Makes a server that is about to be stopped count as down.
    pub(super) fn forget_health(&mut self) {
        self.readings.health = None;
        self.readings.live_at = None;
    }
}

/// The names of the parameters that differ between two sets of settings.
pub(super) fn changed_parameters(old: &Settings, new: &Settings) -> Vec<String> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    names.into_iter().filter(|name| old.get(*name) != new.get(*name)).cloned().collect()
}
