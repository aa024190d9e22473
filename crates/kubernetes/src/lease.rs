//! The Lease that says which of the operator's replicas does more than failover.

use std::time::Duration;

use k8s_openapi::api::coordination::v1 as coordination;
use kube::{Api, Client};
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::client::call;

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
            let mut lease = open(&client, &identity).await;
            loop {
                // Starting again now and then leaves behind a request that will never be answered.
                let changed = timeout(Duration::from_secs(DURATION_SECONDS), lease.changed());
                let waits = !*sender.borrow();
                let changed = tokio::select! {
                    changed = changed => Some(changed),
                    () = given_up(&client), if waits => None,
                    _ = &mut stopped => break,
                };
                match changed {
                    Some(Ok(Ok(leads))) => {
                        tracing::info!(leads, "the Lease has changed hands");
                        sender.send_replace(leads);
                    }
                    Some(Ok(Err(error))) => {
                        tracing::warn!(%error, "cannot renew or take the Lease");
                        sleep(RETRY).await;
                    }
                    Some(Err(_)) => {}
                    // The library reads a Lease again only once it would have run out.
                    None => lease = open(&client, &identity).await,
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

async fn open(client: &Client, identity: &str) -> LeaseManager {
    loop {
        let builder = LeaseManagerBuilder::new(client.clone(), NAME)
            .with_namespace(client.default_namespace())
            .with_identity(identity)
            .with_duration(DURATION_SECONDS)
            .with_grace(RENEW_AHEAD_SECONDS);
        match call("read the Lease", async { Ok(builder.build().await) }).await {
            Ok(Ok(lease)) => return lease,
            Ok(Err(error)) => tracing::warn!(%error, "cannot read the Lease"),
            Err(failure) => tracing::warn!("{failure}"),
        }
        sleep(RETRY).await;
    }
}

/// Returns once the Lease has been seen with a holder, and then without one.
async fn given_up(client: &Client) {
    let api = Api::<coordination::Lease>::default_namespaced(client.clone());
    let mut was_held = false;
    loop {
        if let Ok(lease) = api.get(NAME).await {
            let is_held = lease.spec.is_some_and(|spec| spec.holder_identity.is_some());
            if std::mem::replace(&mut was_held, is_held) && !is_held {
                return;
            }
        }
        sleep(RETRY).await;
    }
}
