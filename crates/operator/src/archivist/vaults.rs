//! Destinations with their credentials. Secrets are not watched, so they are read again and again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use quorate_api::{ArchiveAccess, DatabaseCluster, Destination};
use tokio::time::Instant;

use crate::{Store, StoreError};

const AT_EASE: Duration = Duration::from_secs(30);

/// While a user may be mending it.
const ALERT: Duration = Duration::from_secs(1);

pub(super) struct Vaults {
    store: Arc<dyn Store>,
    known: HashMap<Destination, (Instant, Result<ArchiveAccess, String>)>,
}

impl Vaults {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, known: HashMap::new() }
    }

    /// The destination with what opens it, or why that cannot be had.
    pub async fn open(
        &mut self,
        cluster: &DatabaseCluster,
        destination: &Destination,
        afresh: bool,
    ) -> Result<Result<ArchiveAccess, String>, StoreError> {
        self.known.retain(|_, (read, _)| read.elapsed() < AT_EASE);
        let known = self.known.get(destination);
        if let Some((_, vault)) =
            known.filter(|(read, it)| it.is_ok() && !afresh || read.elapsed() < ALERT)
        {
            return Ok(vault.clone());
        }
        let secret = match destination.secret_name() {
            Some(name) => self.store.secret(&cluster.metadata.sibling(name.to_owned())).await?,
            None => None,
        };
        let vault = ArchiveAccess::of(destination, secret.as_ref());
        self.known.insert(destination.clone(), (Instant::now(), vault.clone()));
        Ok(vault)
    }

    /// For work that is about to begin, and would fail on a Secret as it was a moment ago.
    pub fn forget(&mut self, destination: &Destination) {
        self.known.remove(destination);
    }
}
