//! The Lease that says which of the operator's replicas does more than failover.

use std::time::Duration;

use kube::Client;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// The name of the Lease, in the operator's own namespace.
pub(crate) const NAME: &str = "quorate-operator";

/// Nothing's safety rests on these: two leaders for a moment only repeat each other's work.
const DURATION_SECONDS: u64 = 15;
const RENEW_AHEAD_SECONDS: u64 = 10;

const RETRY: Duration = Duration::from_secs(1);

/// One replica's claim on the Lease.
pub struct Lease {
    leads: watch::Receiver<bool>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Lease {
    /// Competes for the Lease in the client's default namespace, under a name of this replica's own.
    pub fn compete(client: Client, identity: String) -> Self {
        let (sender, leads) = watch::channel(false);
        let (stop, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let lease = loop {
                let builder = LeaseManagerBuilder::new(client.clone(), NAME)
                    .with_namespace(client.default_namespace())
                    .with_identity(&identity)
                    .with_duration(DURATION_SECONDS)
                    .with_grace(RENEW_AHEAD_SECONDS);
                match builder.build().await {
                    Ok(lease) => break lease,
                    Err(error) => tracing::warn!(%error, "cannot read the Lease"),
                }
                sleep(RETRY).await;
            };
            loop {
                // Starting again now and then leaves behind a request that will never be answered.
                let changed = timeout(Duration::from_secs(DURATION_SECONDS), lease.changed());
                match tokio::select! { changed = changed => changed, _ = &mut stopped => break } {
                    Ok(Ok(leads)) => {
                        tracing::info!(leads, "the Lease has changed hands");
                        sender.send_replace(leads);
                    }
                    Ok(Err(error)) => {
                        tracing::warn!(%error, "cannot renew or take the Lease");
                        sleep(RETRY).await;
                    }
                    Err(_) => {}
                }
            }
            if let Err(error) = lease.release().await {
                tracing::warn!(%error, "cannot release the Lease");
            }
        });
        Self { leads, stop, task }
    }

    /// Whether this replica holds it.
    pub fn leads(&self) -> watch::Receiver<bool> {
        self.leads.clone()
    }

    /// Gives it up, so that the other replica need not wait for it to run out.
    pub async fn release(self) {
        drop(self.stop);
        timeout(3 * RETRY, self.task).await.ok();
    }
}
