//! Caches the credentials of archives. The operator cannot watch Secrets, so it polls them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use quorate_api::{ArchiveAccess, DatabaseCluster, Destination};
use quorate_planner::backups::Access;
use tokio::time::Instant;

use crate::{Store, StoreError};

const MAX_AGE: Duration = Duration::from_secs(30);

/// The greatest age of a Secret that a user may be correcting right now.
const MAX_AGE_WHILE_FAILING: Duration = Duration::from_secs(1);

/// How recently a Secret must have been read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Freshness {
    /// Within [`MAX_AGE`], if the Secret was usable.
    Any,
    /// Within [`MAX_AGE_WHILE_FAILING`].
    Recent,
    /// By this call, for work that is about to start and would fail on an outdated Secret.
    Uncached,
}

pub(super) struct AccessCache {
    store: Arc<dyn Store>,
    /// The access to each archive, and when its Secret was read.
    entries: HashMap<Destination, (Instant, Access)>,
}

impl AccessCache {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, entries: HashMap::new() }
    }

    pub async fn get(
        &mut self,
        cluster: &DatabaseCluster,
        destination: &Destination,
        freshness: Freshness,
    ) -> Result<Access, StoreError> {
        self.entries.retain(|_, (read_at, _)| read_at.elapsed() < MAX_AGE);
        if freshness == Freshness::Uncached {
            self.entries.remove(destination);
        }
        if let Some((read_at, access)) = self.entries.get(destination) {
            let is_any_age_enough = freshness == Freshness::Any && access.is_ok();
            if is_any_age_enough || read_at.elapsed() < MAX_AGE_WHILE_FAILING {
                return Ok(access.clone());
            }
        }
        let secret = match destination.secret_name() {
            Some(name) => self.store.secret(&cluster.metadata.sibling(name.to_owned())).await?,
            None => None,
        };
        let access = ArchiveAccess::of(destination, secret.as_ref());
        self.entries.insert(destination.clone(), (Instant::now(), access.clone()));
        Ok(access)
    }
}
